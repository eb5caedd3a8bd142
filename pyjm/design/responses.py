"""A marker's family, and its response read as that family wants it."""

import re
from dataclasses import replace
from typing import Any

import numpy as np

from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, count, listing, unknown, warn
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
from pyjm.formula.values import Value, alphabetical, with_levels
from pyjm.model.families import FAMILIES, Family, Response
from pyjm.model.linear import Array

MAX_LEVELS = 30


def read_family(text: Any) -> Family:
    """A name, or a call as in R: ``binomial(link = "probit")``."""
    call = parse_expression(text) if isinstance(text, str) and "(" in text else None
    name = call.function if isinstance(call, Call) else text
    if not isinstance(name, str) or name not in FAMILIES:
        raise _unknown_family(name)
    family = FAMILIES[name]
    if not (isinstance(call, Call) and (given := match_arguments(call, ["link"]).get("link"))):
        return family
    links = {link.name: link for link in (family.link, *family.other_links)}
    link = str(given.name if isinstance(given, Name) else constant(given))
    if link not in links:
        raise unknown(f"link for the {name} family", link, links)
    return replace(family, link=links[link])


def _unknown_family(name: Any) -> InputError:
    """R's names are not taken as ours, as their defaults differ: Gamma has an inverse link."""

    def letters(text: Any) -> str:
        return re.sub(r"[\W_]", "", str(text).casefold())

    for family in FAMILIES.values():
        if letters(name) in map(letters, (family.name, *family.in_r)):
            return InputError(
                f"Unknown family {name!r}. Did you mean {family.name!r}, whose link is "
                f"{family.link.name}?"
            )
    return unknown("family", name, FAMILIES)


def learn_levels(
    response: Expr, family: Family, table: Table, memory: Memory, has_choice: bool = True
) -> tuple[str, ...]:
    """The levels of a response that has them, in order. ``has_choice``: of another family."""
    with table.blamed():
        value = evaluate(response, table.frame, memory)
    if family.response is Response.LEVELS:
        return _ordered_levels(response, value, family, table)
    if not isinstance(value, Factor):
        return ()
    name, levels = deparse(response), value.levels if value.logical else value.used_levels()
    if not (value.logical or family.response is Response.SUCCESSES) or len(levels) > 2:
        compare = "Check families=, or compare" if has_choice else "Compare"
        raise InputError(
            f"{name} is a factor with {count(len(levels), 'level')} ({listing(levels)}), but "
            f"{_wanted(family)}. {compare} it with a level, as in "
            f'I({name} == "{"".join(levels[-1:])}").'
        )
    return levels


def _ordered_levels(response: Expr, value: Value, family: Family, table: Table) -> tuple[str, ...]:
    name, is_factor = deparse(response), isinstance(value, Factor)
    remedy = f"Use pd.Categorical(column, categories=[...], ordered=True) for {name}."
    if not isinstance(value, Factor):
        _require_columns(value, 1, name, family)
        table.require_finite(np.where(np.isnan(value), 0, value), [name])
    levels = as_factor(value).used_levels()
    if table.is_text(response):
        raise InputError(f"{name} is text, which has no order, but {_wanted(family)}. {remedy}")
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"{name} has {len(levels)} levels, and the limit for the {family.name} family is "
            f"{MAX_LEVELS}. Merge levels, or choose a continuous family."
        )
    if is_factor and _is_order_by_chance(response, levels, table):
        warn(f"The levels are in alphabetical order: {' < '.join(levels)}. {remedy}", DataWarning)
    return levels


def _is_order_by_chance(response: Expr, levels: tuple[str, ...], table: Table) -> bool:
    """As after ``astype("category")`` or ``factor()``, which sort words by their spelling."""
    column = table.frame.get(response.name) if isinstance(response, Name) else None
    is_declared = column is not None and getattr(column.dtype, "ordered", False)
    is_sorted = list(levels) in (alphabetical(levels), sorted(levels))
    has_words = any(character.isalpha() for character in "".join(levels))
    return len(levels) > 2 and is_sorted and has_words and not is_declared


def read_response(
    response: Expr,
    family: Family,
    levels: tuple[str, ...],
    table: Table,
    memory: Memory,
    has_choice: bool = True,
) -> tuple[Array, Array]:
    """(y, extra) for each row, with NaN where y is missing."""
    name = deparse(response)
    with table.blamed():
        value = evaluate(response, table.frame, memory)
        written = _as_numbers(value, family, levels, name)
    # A gap in the data is a missing value. The log of a negative number is a mistake.
    is_gap = is_missing(value) & table.gaps(response).any(axis=1).to_numpy()
    y, extra = _split(written, family, name)
    if family.response is Response.SUCCESSES:
        is_gap |= (y == 0) & (extra == 0)  # no trials, no information

    table.take(~is_gap).require_finite((y + extra)[~is_gap], [name])
    is_invalid = ~is_gap & ~family.is_valid(y, extra)
    if is_invalid.any():
        otherwise = (
            "choose another family"
            if has_choice
            else f"say which are events, as in {name} == {np.nanmax(y):g}"
        )
        raise InputError(
            f"{name} is {listing(map(_shown, np.unique(written[is_invalid], axis=0)))} in "
            f"{table.where(is_invalid)}, but {_wanted(family)}. Correct those values, or "
            f"{otherwise}."
        )
    return np.where(is_gap, np.nan, y), extra


def _as_numbers(value: Value, family: Family, levels: tuple[str, ...], name: str) -> Array:
    if not (levels or isinstance(value, Factor)):
        return np.asarray(value, float)
    codes = with_levels(as_factor(value), levels, name).codes
    return np.append(family.level_values(levels), np.nan)[codes]


def _split(written: Array, family: Family, name: str) -> tuple[Array, Array]:
    if family.response is Response.CENSORED:
        _require_columns(written, 2, name, family)
        return written[:, 0], written[:, 1]
    if family.response is Response.SUCCESSES and written.shape[1:] == (2,):
        return written[:, 0], written.sum(axis=1)
    _require_columns(written, 1, name, family)
    return written, np.ones(len(written))


def _require_columns(written: Array, columns: int, name: str, family: Family) -> None:
    if written.shape[1:] != ((columns,) if columns > 1 else ()):
        found = count(written[0].size, "column")
        raise InputError(f"{name} has {found}, but {_wanted(family)}.")


def _shown(value: Array) -> str:
    numbers = ", ".join(f"{number:.15g}" for number in np.ravel(value))
    return f"({numbers})" if np.ndim(value) else numbers


def _wanted(family: Family) -> str:
    return f"for the {family.name} family it must be {family.valid_values}"
