"""R's operators and the functions that learn nothing, with R's rules for missing values."""

from collections.abc import Callable
from functools import reduce

import numpy as np
from scipy.special import expit, logit

from pyjm.errors import InputError, listing
from pyjm.formula.limits import MAX_VECTOR
from pyjm.formula.values import (
    Factor,
    Floats,
    Value,
    alphabetical,
    as_factor,
    as_numbers,
    as_vector,
    is_missing,
    labelled,
    logical,
)


def arithmetic(binary: np.ufunc, unary: np.ufunc = np.positive) -> Callable[..., Floats]:
    """An operator on numbers. A vector combines with each column of a matrix."""

    def apply(*operands: Floats) -> Floats:
        if len(operands) == 1:
            return unary(operands[0])
        widths = {operand.shape[1] for operand in operands if operand.ndim == 2}
        if len(widths) > 1:
            raise InputError("the matrices have different numbers of columns.")
        if widths:
            operands = tuple(x if x.ndim == 2 else x[:, None] for x in operands)
        return reduce(binary, operands)

    return apply


def comparison(compare: np.ufunc) -> Callable[[Floats, Floats], Factor]:
    """An operator that compares numbers."""
    return lambda left, right: logical(compare(left, right), np.isnan(left) | np.isnan(right))


def equal(left: Value, right: Value) -> Factor:
    """``==``, for numbers or for levels."""
    return comparison(np.equal)(*_comparable(left, right))


def unequal(left: Value, right: Value) -> Factor:
    """``!=``, for numbers or for levels."""
    return negate(as_numbers(equal(left, right)))


def is_in(x: Value, table: Value) -> Factor:
    """``%in%``, which is never missing."""
    values, candidates = _comparable(x, table)
    return logical(np.isin(values, candidates) | (np.isnan(values) & np.isnan(candidates).any()))


def _is_text(value: Value) -> bool:
    return isinstance(value, Factor) and not value.logical


def _comparable(left: Value, right: Value) -> tuple[Floats, Floats]:
    """Two vectors of numbers that are equal wherever the values are."""
    if not (_is_text(left) or _is_text(right)):
        return as_vector(left), as_vector(right)
    first, second = as_factor(left), as_factor(right)
    if first.levels and second.levels and set(first.levels).isdisjoint(second.levels):
        _refuse_near_miss(first, second)
        if not (_is_text(left) and _is_text(right)):
            _refuse_words(first if _is_text(left) else second)
    levels = first.levels + second.levels
    return (
        to_number(labelled(first.codes, first.levels, levels)),
        to_number(labelled(second.codes, second.levels, levels)),
    )


def _refuse_near_miss(first: Factor, second: Factor) -> None:
    # An absent level is normal in new data, but "Dead" for "dead" is a slip.
    spellings = {level.strip().casefold(): level for level in first.levels}
    for level in second.levels:
        if near := spellings.get(level.strip().casefold()):
            raise InputError(f"{level!r} never equals {near!r}. Spell them alike.")


def _refuse_words(text: Factor) -> None:
    if not any(level.lstrip("-.")[:1].isdigit() or level in _TRUTHS for level in text.levels):
        raise InputError(
            f"the text {listing(map(repr, text.levels))} never equals a number or a logical value."
        )


_TRUTHS = ("FALSE", "TRUE")


def negate(x: Floats) -> Factor:
    """``!``."""
    return logical(x == 0, np.isnan(x))


def both(left: Floats, right: Floats) -> Factor:
    """``&``. FALSE & NA is FALSE."""
    false = (left == 0) | (right == 0)
    return logical(~false, ~false & (np.isnan(left) | np.isnan(right)))


def either(left: Floats, right: Floats) -> Factor:
    """``|``. TRUE | NA is TRUE."""
    true = (np.abs(left) > 0) | (np.abs(right) > 0)
    return logical(true, ~true & (np.isnan(left) | np.isnan(right)))


def _common_type(values: tuple[Value, ...]) -> tuple[list[Floats], Callable[[Floats], Value]]:
    """The values as numbers, and the way back to their common type: text, number or logical."""
    if any(map(_is_text, values)):
        factors = [as_factor(value) for value in values]
        levels = alphabetical(level for factor in factors for level in factor.levels)
        positions = [to_number(labelled(f.codes, f.levels, levels)) for f in factors]
        return positions, lambda x: Factor(np.nan_to_num(x).astype(np.intp) - 1, tuple(levels))
    numbers = [as_vector(value) for value in values]
    if all(isinstance(value, Factor) for value in values):
        return numbers, lambda x: logical(x == 1, np.isnan(x))
    return numbers, lambda x: x


def if_else(test: Floats, yes: Value, no: Value) -> Value:
    """``ifelse``."""
    branches, restore = _common_type((yes, no))
    return restore(np.where(np.isnan(test), np.nan, np.where(test != 0, branches[0], branches[1])))


def combine(*values: Value) -> Value:
    """``c``."""
    _check_length(sum(map(len, values)))
    parts, restore = _common_type(values)
    return restore(np.concatenate(parts))


def bind_columns(*columns: Floats) -> Floats:
    """``cbind``."""
    return np.column_stack(np.broadcast_arrays(*columns))


def to_number(x: Value) -> Floats:
    """``as.numeric``. A factor gives the positions of its levels, from 1."""
    if isinstance(x, Factor) and not x.logical:
        return np.where(is_missing(x), np.nan, x.codes + 1.0)
    return as_numbers(x)


def logarithm(x: Floats, base: float | None = None) -> Floats:
    """``log``. Bases 2 and 10 are exact at their powers, so that floor(log(1000, 10)) is 3."""
    if base is None:
        return np.log(x)
    exact = {2.0: np.log2, 10.0: np.log10}
    return exact[base](x) if base in exact else np.log(x) / np.log(base)


def logistic(q: Floats, location: float = 0, scale: float = 1) -> Floats:
    """``plogis``."""
    return expit((q - location) / scale) if scale > 0 else q * np.nan


def logistic_quantile(p: Floats, location: float = 0, scale: float = 1) -> Floats:
    """``qlogis``."""
    return location + scale * logit(p) if scale >= 0 else p * np.nan


def parallel(keep_missing: np.ufunc, skip_missing: np.ufunc) -> Callable[..., Floats]:
    """``pmin`` or ``pmax``."""
    return lambda *xs, na_rm=False: arithmetic(skip_missing if na_rm else keep_missing)(*xs)


def round_to(x: Floats, digits: int = 0) -> Floats:
    """``round``: the nearer of the two candidates, and the even one in a tie (R's ?Round)."""
    if digits <= 0:
        return np.round(x, digits)
    power = 10.0**digits
    floor = np.floor(x * power)
    below, above = floor / power, np.ceil(x * power) / power
    tie = (x - below == above - x) & (floor % 2 == 0)
    return np.where((x - below < above - x) | tie, below, above)


def sequence(
    start: float | None = None,
    end: float | None = None,
    by: float | None = None,
    length: int | None = None,
) -> Floats:
    """``seq`` and ``:``."""
    if length is not None:
        return _sequence_of_length(start, end, by, length)
    if end is None and by is None:  # seq(5) is 1:5
        start, end = None, start
    start, end = 1.0 if start is None else start, 1.0 if end is None else end
    if by is None:
        by = 1.0 if end >= start else -1.0
    if by == 0 or (end - start) / by < 0:
        raise InputError("steps of 'by' never lead from 'from' to 'to'.")
    steps = (end - start) / by + 1e-10  # so that seq(0, 0.3, 0.1) reaches 0.3
    _check_length(np.floor(steps) + 1)
    return np.clip(start + by * np.arange(int(steps) + 1), min(start, end), max(start, end))


def _sequence_of_length(
    start: float | None, end: float | None, by: float | None, length: int
) -> Floats:
    if start is not None and end is not None:
        if by is not None:
            raise InputError("give at most three of from, to, by and length.out.")
        return np.linspace(start, end, length)
    offsets = (1.0 if by is None else by) * np.arange(length, dtype=np.float64)
    if end is not None:
        return end - offsets[::-1]
    return (1.0 if start is None else start) + offsets


def _check_length(length: float) -> None:
    if length > MAX_VECTOR:
        raise InputError(f"the vector is too long: the limit is {MAX_VECTOR:,} values.")
