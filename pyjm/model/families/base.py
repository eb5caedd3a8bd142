"""What a family must say about itself."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from typing import ClassVar, Self

import jax.numpy as jnp
import numpy as np

from pyjm.model.linear import Array
from pyjm.model.links import Link


class Response(Enum):
    """How a response is written, and so what each measurement's ``extra`` number is."""

    NUMBER = auto()  # extra is 1
    SUCCESSES = (
        auto()
    )  # 0/1, a two-level factor, or cbind(successes, failures); extra is the trials
    CENSORED = auto()  # cbind(value, code); extra is the code
    LEVELS = auto()  # a factor or scores, coded from 1; extra is the number of levels


@dataclass(frozen=True)
class Shape:
    """A parameter other than η and σ: ``value(u, earlier shapes)``, where u ~ N(centre, sd²)."""

    name: str
    centre: float
    value: Callable[[Array, Sequence[Array]], Array] = lambda u, earlier: jnp.exp(u)


@dataclass(frozen=True)
class Family:
    """``phi`` is σ, if the family has one, and then its shapes.

    ``kernel`` is JAX. The other methods are NumPy, and broadcast η against each entry of ``phi``.
    """

    name: ClassVar[str]
    valid_values: ClassVar[str]
    other_links: ClassVar[tuple[Link, ...]] = ()
    response: ClassVar[Response] = Response.NUMBER
    is_discrete: ClassVar[bool] = False
    has_sigma: ClassVar[bool] = False  # a scale in the units of y
    is_normal: ClassVar[bool] = False  # so that sufficient statistics serve

    link: Link
    shapes: tuple[Shape, ...] = ()

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        """log p(y | η, φ), less ``constant``."""
        raise NotImplementedError

    def constant(self, y: Array, extra: Array) -> Array:
        """The part of the log density that no parameter enters."""
        return np.zeros_like(y)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return np.isfinite(y)

    def working_response(self, y: Array, extra: Array) -> Array:
        """y on the scale of η, pulled in from the edges: a place to start from."""
        return self.link.function(y)

    def edge(self, y: Array, extra: Array) -> Array:
        """-1 or +1 where the likelihood keeps rising as η goes to -∞ or +∞, and otherwise 0."""
        return np.zeros_like(y)

    def observed(self, y: Array, extra: Array) -> Array:
        """y on the scale of ``mean``."""
        return y

    def mean(self, eta: Array, phi: Array) -> Array:
        return self.link.inverse(eta)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        """Of ``observed``."""
        raise NotImplementedError

    def simulate(self, rng: np.random.Generator, extra: Array, eta: Array, phi: Array) -> Array:
        raise NotImplementedError

    def limits(self, y: Array, extra: Array) -> tuple[float, float]:
        """The range within which values can be told apart."""
        return -np.inf, np.inf

    def with_levels(self, levels: Sequence[str]) -> Self:
        """The family for a response that has these levels."""
        return self


def is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.round(y))
