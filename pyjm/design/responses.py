"""A marker's family, and its response read as that family wants it."""

from dataclasses import replace
from typing import Any

import numpy as np

from pyjm.design.tables import Table
from pyjm.errors import InputError, count, listing, unknown
from pyjm.formula import (
    Call,
    Expr,
    Factor,
    Name,
    as_factor,
    constant,
    deparse,
    evaluate,
    is_missing,
    match_arguments,
    parse_expression,
)
from pyjm.formula.evaluation import Memory
from pyjm.formula.values import with_levels
from pyjm.model.families import FAMILIES, Family, Response
from pyjm.model.linear import Array

MAX_LEVELS = 30


def read_family(text: Any) -> Family:
    """A name, or a call as in R: ``binomial(link = "probit")``."""
    call = parse_expression(text) if isinstance(text, str) and "(" in text else None
    name = call.function if isinstance(call, Call) else text
    if not isinstance(name, str) or name not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    family = FAMILIES[name]
    if not (isinstance(call, Call) and (given := match_arguments(call, ["link"]).get("link"))):
        return family
    links = {link.name: link for link in (family.link, *family.other_links)}
    link = str(given.name if isinstance(given, Name) else constant(given))
    if link not in links:
        raise unknown(f"link for the {name} family", link, links)
    return replace(family, link=links[link])


def learn_levels(response: Expr, family: Family, table: Table, memory: Memory) -> tuple[str, ...]:
    """The levels of a response that has them, in order."""
    name = deparse(response)
    with table.blamed():
        value = evaluate(response, table.frame, memory)
        if family.response is Response.LEVELS:
            value = as_factor(value)
    if not isinstance(value, Factor):
        return ()
    levels = value.levels if value.logical else value.used_levels()
    found = f"{name} is a factor with {count(len(levels), 'level')} ({listing(levels)})"
    if family.response is Response.LEVELS:
        if table.is_text(response) or len(levels) > MAX_LEVELS:
            raise InputError(
                f"{found}, but {_wanted(family)}, with at most {MAX_LEVELS} levels. Text has no "
                "order: use pd.Categorical(column, categories=[...])."
            )
    elif not (value.logical or family.response is Response.SUCCESSES) or len(levels) > 2:
        raise InputError(
            f"{found}, but {_wanted(family)}. Check families=, or compare it with a level, as in "
            f'I({name} == "{"".join(levels[-1:])}").'
        )
    return levels


def read_response(
    response: Expr, family: Family, levels: tuple[str, ...], table: Table, memory: Memory
) -> tuple[Array, Array]:
    """(y, extra) for each row, with NaN where y is missing."""
    name = deparse(response)
    with table.blamed():
        value = evaluate(response, table.frame, memory)
        y = with_levels(as_factor(value), levels, name).codes if levels else value
    # A gap in the data is a missing value. The log of a negative number is a mistake.
    is_gap = is_missing(value) & table.gaps(response).any(axis=1).to_numpy()
    y, extra = np.asarray(y, float), np.ones(len(table))
    if levels:
        is_ordinal = family.response is Response.LEVELS
        y, extra = np.where(y < 0, np.nan, y + is_ordinal), extra * len(levels) ** is_ordinal
    if y.shape[1:] == (2,) and family.response is Response.SUCCESSES:
        is_gap |= (y == 0).all(axis=1)  # no trials, no information
        y, extra = y[:, 0], y.sum(axis=1)
    elif y.shape[1:] == (2,) and family.response is Response.CENSORED:
        y, extra = y.T
    elif y.ndim > 1 or family.response is Response.CENSORED:
        raise InputError(f"{name} has {count(y[0].size, 'column')}, but {_wanted(family)}.")

    table.take(~is_gap).require_finite((y + extra)[~is_gap], [name])
    is_invalid = ~is_gap & ~family.is_valid(y, extra)
    if is_invalid.any():
        raise InputError(
            f"{name} is {listing(f'{v:g}' for v in np.unique(y[is_invalid]))} in "
            f"{table.where(is_invalid)}, but {_wanted(family)}. Correct those values, or choose "
            "another family."
        )
    return np.where(is_gap, np.nan, y), extra


def _wanted(family: Family) -> str:
    return f"a {family.name} outcome must be {family.valid_values}"
