"""What an expression evaluates to: numbers or a factor, and the conversions between them."""

import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from pyjm.errors import InputError, listing
from pyjm.formula.syntax import format_number

Floats = NDArray[np.float64]


@dataclass(frozen=True, eq=False)
class Factor:
    """Categories, text or logical values: ``codes`` index ``levels``, and -1 is missing."""

    codes: NDArray[np.intp]
    levels: tuple[str, ...]
    logical: bool = False

    def __len__(self) -> int:
        return len(self.codes)

    def used_levels(self) -> tuple[str, ...]:
        """The levels that occur, in their order."""
        counts = np.bincount(self.codes + 1, minlength=len(self.levels) + 1)[1:]
        return tuple(self.levels[code] for code in np.flatnonzero(counts))


Value = Floats | Factor


def is_missing(value: Value) -> NDArray[np.bool_]:
    """Which rows are missing. A row of a matrix is missing if any of its entries is."""
    if isinstance(value, Factor):
        return value.codes < 0
    return np.isnan(value if value.ndim == 1 else value.max(axis=1))


def logical(truth: NDArray[np.bool_], missing: NDArray[np.bool_] | bool = False) -> Factor:
    """Logical values as a factor."""
    return Factor(np.where(missing, -1, truth.astype(np.intp)), ("FALSE", "TRUE"), logical=True)


def labelled(
    codes: NDArray[np.intp], labels: Sequence[str | None], levels: Iterable[str]
) -> Factor:
    """The factor whose rows are ``labels[codes]``. A label that is not a level is missing."""
    position = {level: index for index, level in enumerate(dict.fromkeys(levels))}
    lookup = [-1 if label is None else position.get(label, -1) for label in labels]
    return Factor(np.array([*lookup, -1], dtype=np.intp)[codes], tuple(position))


def with_levels(factor: Factor, levels: Sequence[str], name: str) -> Factor:
    """The same values under the given levels. A value outside them is an error."""
    if factor.levels == tuple(levels):
        return factor
    known = set(levels)
    if unseen := [level for level in factor.used_levels() if level not in known]:
        raise InputError(
            f"{name} has a level that the model does not know: {listing(map(repr, unseen))}. "
            f"Its levels are {listing(map(repr, levels), 10)}."
        )
    return labelled(factor.codes, factor.levels, levels)


def as_numbers(value: Value) -> Floats:
    """Numbers for arithmetic, in which TRUE is 1 and FALSE is 0."""
    if not isinstance(value, Factor):
        return value
    if not value.logical:
        raise InputError(
            "numbers are needed, but this is a factor or text with the values "
            f"{listing(map(repr, value.levels))}."
        )
    return np.where(value.codes < 0, np.nan, value.codes)


def as_column(value: Value) -> Value:
    """Numbers or a factor, but not a matrix."""
    if not isinstance(value, Factor) and value.ndim > 1:
        raise InputError(f"one column is needed, but this has {value.shape[1]}.")
    return value


def as_vector(value: Value) -> Floats:
    """One column of numbers."""
    return as_numbers(as_column(value))


def as_factor(value: Value) -> Factor:
    """A factor. Numbers become levels in increasing order, spelt as R spells them."""
    if isinstance(value, Factor):
        return value
    codes, distinct = pd.factorize(as_vector(value), sort=True)
    labels = [format_number(number) for number in distinct.tolist()]
    return labelled(codes, labels, labels)


def label_of(item: object) -> str:
    """The level that stands for a Python value."""
    if isinstance(item, bool | np.bool_):
        return "TRUE" if item else "FALSE"
    if isinstance(item, float | np.floating):
        return format_number(float(item))
    return str(item)


_PUNCTUATION = " _-,;:!?.'\"()[]{}@*/\\&#%`^+<=>|~$"


def alphabetical(labels: Iterable[str]) -> list[str]:
    """The distinct labels, sorted as R sorts them in an English locale.

    Punctuation comes before digits, and digits before letters. Accents, then case, only break ties.
    """

    def key(label: str) -> tuple[list[int], str, str]:
        folded = unicodedata.normalize("NFD", label.casefold())
        return [_rank(c) for c in folded if not unicodedata.combining(c)], folded, label.swapcase()

    return sorted(set(labels), key=key)


def _rank(character: str) -> int:
    if character in _PUNCTUATION:
        return _PUNCTUATION.index(character) - len(_PUNCTUATION)
    return ord(character) if character.isalnum() else 0
