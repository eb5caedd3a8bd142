"""Who is who: subjects are matched across tables by the value of their id, never by position."""

import re
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from pyjm.design.tables import Table
from pyjm.errors import InputError, listing
from pyjm.formula.columns import tidied
from pyjm.model.linear import Array

_NUMBER = re.compile(r"[+-]?[0-9]{1,40}(\.[0-9]{1,40})?(e[+-]?[0-9]{1,2})?", re.IGNORECASE)

Key = str | Decimal


def match_subjects(tables: Sequence[Table]) -> tuple[pd.Index, list[Array]]:
    """All the subjects' ids in natural order, and for each table its rows' places among them.

    Text is compared as text, unless a table holds numbers: then "7", "007" and 7.0 are all 7.
    """
    factorised = [_factorise(table) for table in tables]
    as_numbers = any(all(isinstance(label, Real) for label in labels) for _, labels in factorised)
    keys = [
        _keys(table, labels, as_numbers)
        for table, (_, labels) in zip(tables, factorised, strict=True)
    ]
    label_of: dict[Key, object] = {}
    for table_keys, (_, labels) in zip(keys, factorised, strict=True):
        for key, label in zip(table_keys, labels, strict=True):
            label_of.setdefault(key, label.strip() if isinstance(label, str) else label)
    place = {key: i for i, key in enumerate(sorted(label_of, key=_natural_order))}
    places = [
        np.array([place[key] for key in table_keys], dtype=np.int32)[codes]
        for table_keys, (codes, _) in zip(keys, factorised, strict=True)
    ]
    return pd.Index([label_of[key] for key in place], name=tables[0].id_column), places


def places_among(ids: pd.Index, wanted: Iterable[object], owner: str = "the prediction") -> Array:
    """Where each wanted id stands among the ids."""
    parts = [pd.DataFrame({"id": list(part)}) for part in (ids, wanted)]
    everyone, (own, places) = match_subjects([Table.of(part, "the ids", "id") for part in parts])
    place_of = np.full(len(everyone), -1)
    place_of[own] = np.arange(len(own))
    if (absent := place_of[places] < 0).any():
        raise InputError(f"There is no id {listing(everyone[places[absent]])} in {owner}.")
    return place_of[places]


def _factorise(table: Table) -> tuple[Array, list[object]]:
    assert table.id_column is not None
    is_missing = table.codes(table.id_column) < 0
    if is_missing.any():
        raise InputError(
            f"{table.id_column} is missing in {table.where(is_missing)}. Every row needs the id "
            "of its subject: fill it in, or remove those rows."
        )
    column = table.column(table.id_column)
    if pd.api.types.is_float_dtype(column):
        values = column.to_numpy(getattr(column.dtype, "numpy_dtype", column.dtype))
        is_rounded = ~(np.spacing(np.abs(values)) <= 1)
        if is_rounded.any():
            raise InputError(
                f"{table.id_column} is too large for its floating-point type to tell subjects "
                f"apart in {table.where(is_rounded)}. Read the ids as text or as integers."
            )
    codes, labels = pd.factorize(column)
    return codes, labels.tolist()


def _keys(table: Table, labels: Sequence[object], as_numbers: bool) -> list[Key]:
    texts = [
        tidied(str(int(label) if isinstance(label, float) and label.is_integer() else label))
        for label in labels
    ]
    keys: list[Key] = [
        Decimal(text) if as_numbers and _NUMBER.fullmatch(text) else text for text in texts
    ]
    spelling: dict[Key, str] = {}
    for key, text in zip(keys, texts, strict=True):
        if spelling.setdefault(key, text) != text:
            raise InputError(
                f"The ids {spelling[key]!r} and {text!r} in {table.title} are the same number, and "
                "another table holds its ids as numbers, so the match is ambiguous. Read the ids "
                "of all tables as text."
            )
    return keys


def _natural_order(key: Key) -> tuple:
    """Numbers by size, then text with its digits by size: 2, 10, P2, P10."""
    if isinstance(key, Decimal) or _NUMBER.fullmatch(key):
        return 0, Decimal(key), str(key)
    return 1, re.sub("[0-9]+", lambda digits: digits[0].zfill(40), key), key
