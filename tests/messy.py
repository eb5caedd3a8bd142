"""Ways to spoil a table, and to expect the refusal."""

import pytest

from pyjm import InputError


def changed(table, ids, **values):
    is_chosen = table.id.isin(ids)
    return table.assign(**{name: table[name].mask(is_chosen, v) for name, v in values.items()})


def shuffled(table):
    return table.sample(frac=1, random_state=0).set_axis([0] * len(table))


def refused(*phrases):
    return pytest.raises(InputError, match="(?s)" + ".*".join(phrases))
