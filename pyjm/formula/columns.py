"""A pandas column, however it was loaded, to numbers or a factor."""

import datetime
import decimal
import numbers
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable

import numpy as np
import pandas as pd

from pyjm.errors import InputError, count, listing, unknown
from pyjm.formula.values import Factor, Value, alphabetical, label_of, labelled, logical

_DIGITS = r"[+-]?(?:\d+(?:[.,' ]\d+)*\.?|[.,]\d+)(?:[eE][+-]?\d+)?"
_NUMBER = re.compile(rf"{_DIGITS}\s*%?")
_PLAIN_NUMBER = re.compile(r"[+-]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][+-]?\d+)?")
_IN_PLACE_OF_A_NUMBER = re.compile(rf"[<>≤≥]=?\s*{_DIGITS}|[.?-]+|n/?a|nan|null|-?inf", re.I)
_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE = re.compile(
    r"(?:\d{4}([-/.])\d\d?\1\d\d?|\d\d?([-/.])\d\d?\2\d\d(?:\d\d)?"
    rf"|\d\d?[- ]?{_MONTH}[- ]?\d\d(?:\d\d)?|{_MONTH} \d\d?,? \d{{4}})(?:[T ]\d\d?:.*)?",
    re.I,
)
_TIME_TYPES = (datetime.date, datetime.time, datetime.timedelta, np.datetime64, np.timedelta64)


def read_column(data: pd.DataFrame, name: str, *, trust_text: bool = False) -> Value:
    """Read one column as float64 numbers or as a factor. The table is never changed.

    Text that looks like numbers, dates or a misspelt level is refused, unless ``trust_text`` says
    that the user has asked for a factor.
    """
    column = _find(data, name)
    if isinstance(column.dtype, pd.ArrowDtype) and str(column.dtype).startswith("dictionary"):
        column = column.array.__arrow_array__().to_pandas()
    if isinstance(column.dtype, pd.CategoricalDtype):
        labels = [label_of(category) for category in column.cat.categories]
        return labelled(column.cat.codes.to_numpy(), labels, labels)
    if column.dtype.kind in "mM":
        raise _dates(name, "dates or time spans")
    if column.dtype.kind == "b":
        return logical(column.to_numpy(dtype=bool, na_value=False), column.isna().to_numpy())
    if column.dtype.kind in "iuf":
        return column.astype(np.float64).to_numpy(copy=True)
    return _read_objects(column, name, trust_text)


def tidied(text: str) -> str:
    """Without the differences that cannot be seen."""
    return unicodedata.normalize("NFC", text.strip())


def no_column(name: str, data: pd.DataFrame) -> InputError:
    """The error for a column that is not there, perhaps because its file was misread."""
    if len(named := [label for label in data if not str(label).startswith("Unnamed: ")]) == 1:
        return InputError(
            f"There is no column {name!r}: one column only, {named[0]!r}, has a name. Was the file "
            "read with the right sep= and skiprows=?"
        )
    return unknown("column", name, data.columns)


def _find(data: pd.DataFrame, name: str) -> pd.Series:
    if not isinstance(data, pd.DataFrame):
        raise InputError(f"The data must be a pandas DataFrame, not a {type(data).__name__}.")
    positions = [index for index, label in enumerate(data.columns) if str(label) == name]
    if not positions:
        raise no_column(name, data)
    if len(positions) > 1:
        raise InputError(
            f"The table has {len(positions)} columns called {name!r}. Rename or drop all but one."
        )
    return data[data.columns[positions[0]]]


def _read_objects(column: pd.Series, name: str, trust_text: bool) -> Value:
    """Text, or Python objects. Only the distinct values are looked at one by one."""
    try:
        codes, distinct = pd.factorize(column)
    except (TypeError, NotImplementedError):
        raise _unreadable(name, "lists or other collections") from None
    items = list(distinct)
    if any(isinstance(item, (*_TIME_TYPES, pd.Period)) for item in items):
        raise _dates(name, "dates or time spans")
    if items and all(isinstance(item, bool | np.bool_) for item in items):
        return logical(np.array([*items, False], dtype=bool)[codes], codes < 0)
    others = [item for item in items if not isinstance(item, numbers.Real | decimal.Decimal)]
    if not others:
        return np.array([*items, np.nan], dtype=np.float64)[codes]
    if strange := [item for item in others if not isinstance(item, str | np.bool_)]:
        raise _unreadable(name, f"values of type {type(strange[0]).__name__}")
    labels = [tidied(label_of(item)) for item in items]
    factor = labelled(codes, labels, alphabetical(filter(None, labels)))
    if not trust_text:
        _refuse_dates(factor, name)
        _refuse_numbers(factor, name)
        refuse_misspellings(factor.levels, name)
    return factor


def _refuse_dates(text: Factor, name: str) -> None:
    dates = [level for level in text.levels if _DATE.fullmatch(level)]
    if len(dates) > len(text.levels) / 2:
        raise _dates(name, f"dates written as text ({listing(map(repr, dates), 3)})")


def _refuse_numbers(text: Factor, name: str) -> None:
    # Bands such as "<50" and ">=50" are a true factor, so one bare number at least must occur.
    bare = np.array([bool(_NUMBER.fullmatch(level)) for level in text.levels])
    if not bare.any():
        return
    alike = bare | [bool(_IN_PLACE_OF_A_NUMBER.fullmatch(level)) for level in text.levels]
    rows = np.bincount(text.codes + 1)[1:]
    if alike.mean() <= 0.5 and rows[alike].sum() <= rows.sum() / 2:
        return
    odd = [code for code, level in enumerate(text.levels) if not _PLAIN_NUMBER.fullmatch(level)]
    shown = odd or list(range(len(text.levels)))
    values = listing(repr(text.levels[code]) for code in shown)
    remedy = "Correct or blank these, then convert" if odd else "Convert"
    raise InputError(
        f"The column {name!r} holds numbers stored as text: {values} in "
        f"{count(int(rows[shown].sum()), 'row')}. {remedy} the column with pd.to_numeric(), or "
        "load it with read_csv's decimal= and na_values=. If the values are categories, make the "
        "column a Categorical or wrap it in factor()."
    )


def refuse_misspellings(values: Iterable[str], name: str) -> None:
    spellings = defaultdict(list)
    for value in values:
        spellings[unicodedata.normalize("NFKC", value).casefold().rstrip(".")].append(repr(value))
    if clashes := [" and ".join(group) for group in spellings.values() if len(group) > 1]:
        raise InputError(
            f"The column {name!r} has values that differ only by a full stop, their script's width "
            f"or letter case: {listing(clashes)}. Spell them alike. If they really differ, make "
            "the column a Categorical."
        )


def _dates(name: str, what: str) -> InputError:
    return InputError(
        f"The column {name!r} holds {what}, but a model needs numbers. Convert it to the time "
        "since a start, such as (pd.to_datetime(date) - start).dt.days / 365.25."
    )


def _unreadable(name: str, what: str) -> InputError:
    return InputError(
        f"The column {name!r} holds {what}. It must hold numbers, logical values, text or "
        "categories."
    )
