"""Constant arguments, such as ``df = 3`` or ``knots = c(1, 5)``, as checked Python values."""

from collections.abc import Callable

import numpy as np

from pyjm.errors import InputError
from pyjm.formula.syntax import format_number
from pyjm.formula.values import Factor, Value, as_factor, as_vector, is_missing


def numbers(value: Value) -> list[float]:
    """Any count of numbers, which may be infinite."""
    if isinstance(value, Factor) or is_missing(value).any():
        raise InputError("numbers are needed, with none missing.")
    return as_vector(value).tolist()


def finite_numbers(value: Value) -> list[float]:
    """Any count of finite numbers."""
    found = numbers(value)
    if not np.isfinite(found).all():
        raise InputError("finite numbers are needed.")
    return found


def number(value: Value) -> float:
    """One finite number."""
    if isinstance(value, Factor) or value.shape != (1,) or not np.isfinite(value[0]):
        raise InputError("one finite number is needed.")
    return float(value[0])


def whole_number(lowest: int, highest: int) -> Callable[[Value], int]:
    """A reader of one whole number between two limits."""

    def read(value: Value) -> int:
        found = number(value)
        if found > highest:
            raise InputError(f"{format_number(found)} is too large: the limit is {highest:,}.")
        if found < lowest or not found.is_integer():
            raise InputError(f"a whole number of at least {lowest} is needed.")
        return int(found)

    return read


def flag(value: Value) -> bool:
    """TRUE or FALSE."""
    if not (isinstance(value, Factor) and value.logical) or value.codes.tolist() not in ([0], [1]):
        raise InputError("TRUE or FALSE is needed.")
    return bool(value.codes[0])


def flag_or_number(value: Value) -> bool | float:
    """TRUE, FALSE or one number."""
    return flag(value) if isinstance(value, Factor) else number(value)


def labels(value: Value) -> list[str]:
    """Any count of level names. Numbers are spelt as levels."""
    factor = as_factor(value)
    if is_missing(factor).any():
        raise InputError("a level cannot be NA.")
    return [factor.levels[code] for code in factor.codes]


def labels_or_false(value: Value) -> list[str] | bool:
    """Level names, or FALSE for none."""
    if isinstance(value, Factor) and value.logical and value.codes.tolist() == [0]:
        return False
    return labels(value)


def label_or_position(value: Value) -> str | float:
    """One level, by its name or by its position."""
    if len(value) != 1:
        raise InputError("one level is needed.")
    return labels(value)[0] if isinstance(value, Factor) else number(value)
