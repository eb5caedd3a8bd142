"""What pyjm raises and warns with, and the phrases that its messages share."""

import difflib
import inspect
import warnings
from collections.abc import Collection, Iterable

import numpy as np

_OWN_FRAMES = ("pyjm", "functools", "contextlib")


class InputError(ValueError):
    """The data, a formula or an option cannot be used as given. The message says why."""


class ConvergenceWarning(UserWarning):
    """The chains stopped before they met the convergence rule."""


class DataWarning(UserWarning):
    """The data can be fitted as they stand, but look like a mistake."""


def warn(message: str, category: type[Warning]) -> None:
    """Warn, pointing at the user's own line."""
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").split(".")[0] in _OWN_FRAMES:
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def listing(items: Iterable[object], limit: int = 5) -> str:
    """The first few items for a message: ``3, 7, 12, 15, 20 and 41 more``."""
    shown = [str(item) for item in items]
    more = f" and {len(shown) - limit} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + more


def count(number: int, noun: str) -> str:
    """``1 row``, ``2 rows``."""
    return f"{number} {noun}{'' if number == 1 else 's'}"


def unknown(kind: str, name: object, valid: Iterable[object]) -> InputError:
    """The error for a name that is not among the valid ones. It offers the nearest."""
    names = [str(option) for option in valid]
    by_letters = {_letters(option): option for option in names}
    nearest = difflib.get_close_matches(_letters(str(name)), by_letters, n=1)
    hint = f" Did you mean {by_letters[nearest[0]]!r}?" if nearest else ""
    choices = f" Choose from: {listing(names, 30)}." if names else ""
    return InputError(f"Unknown {kind} {name!r}.{hint}{choices}")


def check_choice(kind: str, value: object, valid: Collection[str | None]) -> None:
    if not (isinstance(value, str | None) and value in valid):
        raise unknown(kind, value, valid)


def check_seed(seed: object) -> None:
    check_whole_number("seed", seed, 0, 2**128)


def check_switch(name: str, value: object) -> None:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name} must be True or False, not {value!r}.")


def check_whole_number(name: str, value: object, least: int, most: int) -> None:
    is_whole = isinstance(value, int | np.integer) and not isinstance(value, bool)
    if not (is_whole and least <= value <= most):  # type: ignore[operator]
        raise InputError(f"{name} must be a whole number from {least} to {most:,}, not {value!r}.")


def _letters(name: str) -> str:
    # So that R's timeVar and time.var both find time_var.
    return name.casefold().replace("_", "").replace(".", "")
