"""``mean``, ``quantile`` and their kin: worked out once, then constants of the model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from pyjm.errors import InputError
from pyjm.formula.values import Floats

Learner = Callable[..., dict[str, list[float]]]


def summary(statistic: Callable[..., Any]) -> Learner:
    """The learner of a statistic. Missing values are skipped, as with ``na.rm = TRUE``."""

    def learn(*columns: Floats, na_rm: bool = True, **options: Any) -> dict[str, list[float]]:
        x = np.concatenate(columns)
        missing = np.isnan(x)
        if missing.all():
            raise InputError("there are no values to summarise.")
        if missing.any() and not na_rm:
            raise InputError("some values are missing. Write na.rm = TRUE.")
        return {"values": np.atleast_1d(statistic(x[~missing], **options)).tolist()}

    return learn


def recall(values: list[float]) -> Floats:
    """The statistic as it was learnt."""
    return np.array(values, dtype=np.float64)


def variance(x: Floats) -> float:
    """With R's divisor, n - 1."""
    if len(x) < 2:
        raise InputError("at least two values are needed.")
    return float(x.var(ddof=1))


def quantile(x: Floats, probs: tuple[float, ...] = (0, 0.25, 0.5, 0.75, 1)) -> Floats:
    """R's default quantiles, type 7."""
    if not all(0 <= p <= 1 for p in probs):
        raise InputError("probs must lie between 0 and 1.")
    return np.quantile(x, probs)
