"""The positive variables that skew an error or a link: θ(ξ - Eξ) is added to a symmetric error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import numpyro.distributions as dist

from pyjm.model.linear import Array


@dataclass(frozen=True)
class Skew:
    """ξ > 0 has a density proportional to exp(-rate ξ - precision ξ² / 2)."""

    name: str
    rate: float
    precision: float
    mean: float
    variance: float
    distribution: Callable[..., dist.Distribution]
    draw: Callable[[np.random.Generator, tuple[int, ...]], Array]


EXPONENTIAL = Skew(
    "exponential", 1.0, 0.0, 1.0, 1.0, dist.Exponential, lambda rng, size: rng.exponential(1, size)
)
HALF_NORMAL = Skew(
    "half_normal",
    rate=0.0,
    precision=1.0,
    mean=float(np.sqrt(2 / np.pi)),
    variance=1 - 2 / np.pi,
    distribution=dist.HalfNormal,
    draw=lambda rng, size: np.abs(rng.standard_normal(size)),
)
SKEWS = {skew.name: skew for skew in (EXPONENTIAL, HALF_NORMAL)}
