"""What a family must say about itself."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import reduce
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np

from pyjm.model.linear import Array
from pyjm.model.links import Link

_SHIFT = 6  # then the series is right to 1e-13
_STIRLING = (1 / 156, -691 / 360360, 1 / 1188, -1 / 1680, 1 / 1260, -1 / 360, 1 / 12)


class Response(Enum):
    """How a response is written, and so what each measurement's ``extra`` number is."""

    NUMBER = auto()  # extra is 1
    SUCCESSES = auto()  # 0/1, a two-level factor, or cbind(y, failures); extra is the trials
    CENSORED = auto()  # cbind(y, code); extra is the code
    LEVELS = auto()  # a factor or scores; extra is 1


@dataclass(frozen=True)
class Shape:
    """A parameter other than η and σ. It is ``value(u)``, where u ~ N(centre, sd²)."""

    name: str
    centre: float
    value: Callable[[Array], Array] = jnp.exp
    u: str = "log({})"  # for a reader, with {} for the name


@dataclass(frozen=True)
class Family:
    """``phi`` is σ, if the family has one, and then its shapes.

    ``kernel`` and ``shape_values`` are JAX. The other methods are NumPy, and broadcast η against
    each entry of ``phi``. Saved fits depend on the name and on the order of the shapes.
    """

    valid_values: ClassVar[str]
    response: ClassVar[Response] = Response.NUMBER
    is_discrete: ClassVar[bool] = False
    has_sigma: ClassVar[bool] = False  # a scale in the units of y
    is_normal: ClassVar[bool] = False  # so that sufficient statistics serve
    has_outliers: ClassVar[bool] = False  # which must not set the scale of the priors
    needs_intercept: ClassVar[bool] = False

    name: str
    link: Link
    shapes: tuple[Shape, ...] = ()
    other_links: tuple[Link, ...] = ()
    in_r: tuple[str, ...] = ()  # what R's packages call it

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        """log p(y | η, φ), less ``constant``."""
        raise NotImplementedError

    def constant(self, y: Array, extra: Array) -> Array:
        """The part of the log density that no parameter enters."""
        return np.zeros_like(y)

    def shape_values(self, u: Array) -> list[Array]:
        return [shape.value(u[j]) for j, shape in enumerate(self.shapes)]

    # Reading a response

    def with_levels(self, levels: Sequence[str]) -> Self:
        """The family for a response that has these levels."""
        return self

    def level_values(self, levels: Sequence[str]) -> Array:
        """The y that stands for each level."""
        return np.arange(len(levels), dtype=float)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return np.isfinite(y)

    def lacks(self, y: Array, extra: Array) -> str | None:
        """What these measurements would need for φ to be estimated, and the way out."""
        return None

    def depends_on_eta(self, y: Array) -> Array:
        """Which measurements say anything about η."""
        return np.ones(len(y), bool)

    def edge(self, y: Array, extra: Array) -> Array:
        """-1 or +1 where the likelihood keeps rising as η goes to -∞ or +∞, and otherwise 0."""
        return np.zeros_like(y)

    def working_response(self, y: Array, extra: Array) -> Array:
        """y on the scale of η, pulled in from the edges: a place to start from."""
        return self.link.function(y)

    # Using a fit

    def observed(self, y: Array, extra: Array) -> Array:
        """y on the scale of ``mean``."""
        return y

    def mean(self, eta: Array, phi: Array) -> Array:
        return self.link.inverse(eta)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        """Of ``observed``."""
        raise NotImplementedError

    def residual(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        return self.observed(y, extra) - self.mean(eta, phi)

    def residual_scale(self, extra: Array, eta: Array, phi: Array) -> Array:
        """What a residual is divided by to standardise it."""
        return np.sqrt(self.variance(extra, eta, phi))

    def simulate(self, rng: np.random.Generator, extra: Array, eta: Array, phi: Array) -> Array:
        raise NotImplementedError

    def limits(self, y: Array, extra: Array) -> tuple[float, float]:
        """The range within which values can be told apart."""
        return -np.inf, np.inf


def is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.round(y))


def log_rising(x: Array, n: Array) -> Array:
    """log Γ(x + n) - log Γ(x), by Stirling's series once x is shifted up.

    Two calls of gammaln are several times slower, and cancel as a family nears its limit.
    """
    ratio, z = math.prod((x + k) / (x + n + k) for k in range(_SHIFT)), x + _SHIFT
    leading = (z - 0.5) * jnp.log1p(n / z) + n * (jnp.log(z + n) - 1)
    return jnp.log(ratio) + leading + _remainder(1 / (z + n)) - _remainder(1 / z)


def _remainder(r: Array) -> Array:
    """Of Stirling's approximation to log Γ(1/r)."""
    return r * reduce(lambda total, coefficient: total * r * r + coefficient, _STIRLING)
