"""Families for counts, all with a log link."""

from dataclasses import dataclass
from types import ModuleType

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from numpy.random import Generator
from scipy import special

from pyjm.model.families.base import Family, Shape, is_count, log_rising
from pyjm.model.linear import Array
from pyjm.model.links import LOG

_MAX_RATE = 1e15  # NumPy cannot draw larger counts


class Poisson(Family):
    valid_values = "whole numbers from 0 up"
    is_discrete = True

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        return y * eta - jnp.exp(eta)

    def constant(self, y: Array, extra: Array) -> Array:
        return -special.gammaln(y + 1)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return is_count(y)

    def working_response(self, y: Array, extra: Array) -> Array:
        return np.log(y + 0.5)

    def edge(self, y: Array, extra: Array) -> Array:
        return -1.0 * (y == 0)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return np.exp(eta)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return _counts(rng, np.exp(eta))

    def log_zero(self, eta: Array, phi: Array, xp: ModuleType = np) -> Array:
        """log P(y = 0), in NumPy or JAX."""
        return -xp.exp(eta)

    def rate_left(self, rng: Generator, waited: Array, eta: Array, phi: Array) -> Array:
        """With y as a process in time: the Poisson mean of the arrivals after the first.

        The first came when -log P(none yet) had reached ``waited``.
        """
        return np.exp(eta) - waited


class NegativeBinomial(Poisson):
    """Mean μ and variance μ + μ²/size."""

    def size(self, eta: Array, phi: Array, xp: ModuleType = np) -> Array:
        return phi[0]

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        size = self.size(eta, phi, jnp)
        log_odds = eta - jnp.log(size)
        return log_rising(size, y) + y * log_odds - (y + size) * jnp.logaddexp(0.0, log_odds)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return np.exp(eta) + np.exp(2 * eta) / self.size(eta, phi)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        size = self.size(eta, phi)
        return _counts(rng, rng.gamma(size, np.exp(eta) / size))

    def log_zero(self, eta: Array, phi: Array, xp: ModuleType = np) -> Array:
        size = self.size(eta, phi, xp)
        return -size * xp.log1p(xp.exp(eta) / size)

    def rate_left(self, rng: Generator, waited: Array, eta: Array, phi: Array) -> Array:
        size = self.size(eta, phi)
        spent = size * np.expm1(waited / size)
        return rng.gamma(size + 1, 1 / (size + spent)) * (np.exp(eta) - spent)


class OverdispersedPoisson(NegativeBinomial):
    """Mean μ and variance dispersion × μ, as in quasi-Poisson regression."""

    def size(self, eta: Array, phi: Array, xp: ModuleType = np) -> Array:
        return xp.exp(eta) / (phi[0] - 1)


@dataclass(frozen=True, kw_only=True)
class ZeroInflated(Poisson):
    """A zero with the probability that ends ``phi``, and otherwise one of ``counts``."""

    counts: Poisson

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        counted = jnp.log1p(-phi[-1]) + self.counts.kernel(y, extra, eta, phi)
        return jnp.where(y == 0, jnp.logaddexp(jnp.log(phi[-1]), counted), counted)

    def share(self, eta: Array, phi: Array) -> Array:
        """P(y) over its probability under ``counts``, for y > 0."""
        return 1 - phi[-1]

    def mean(self, eta: Array, phi: Array) -> Array:
        return self.share(eta, phi) * np.exp(eta)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        square = self.counts.variance(extra, eta, phi) + np.exp(2 * eta)
        return self.share(eta, phi) * square - self.mean(eta, phi) ** 2

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return self.counts.simulate(rng, extra, eta, phi) * (rng.uniform(size=eta.shape) > phi[-1])


class Hurdle(ZeroInflated):
    """A zero with the probability that ends ``phi``, and otherwise a positive one of ``counts``."""

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        log_positive = jnp.log(-jnp.expm1(self.counts.log_zero(eta, phi, jnp)))
        counted = jnp.log1p(-phi[-1]) + self.counts.kernel(y, extra, eta, phi) - log_positive
        return jnp.where(y == 0, jnp.log(phi[-1]), counted)

    def lacks(self, y: Array, extra: Array) -> str | None:
        return 'some counts above 1. For 0/1 data, use "binomial"' if y.max() < 2 else None

    def depends_on_eta(self, y: Array) -> Array:
        return y > 0

    def edge(self, y: Array, extra: Array) -> Array:
        return -1.0 * (y == 1)

    def share(self, eta: Array, phi: Array) -> Array:
        return (1 - phi[-1]) / -np.expm1(self.counts.log_zero(eta, phi))

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        # Drawing the first arrival and then the rest stays exact however rare a positive count is.
        is_positive, first = rng.uniform(size=(2, *eta.shape))
        waited = -np.log1p(first * np.expm1(self.counts.log_zero(eta, phi)))
        rest = _counts(rng, self.counts.rate_left(rng, waited, eta, phi))
        return (1 + rest) * (is_positive > phi[-1])


def _counts(rng: Generator, rate: Array) -> Array:
    return 1.0 * rng.poisson(np.clip(rate, 0, _MAX_RATE))


_POISSON = Poisson("poisson", LOG)
_NEGATIVE_BINOMIAL = NegativeBinomial(
    "negative_binomial", LOG, (Shape("size", 1.0),), in_r=("negbinomial", "nbinom2", "nb")
)
_DISPERSION = Shape("dispersion", 0.0, lambda u: 1 + jnp.exp(u), "log({} - 1)")
_ZERO = Shape("zero probability", -1.0, sigmoid, "logit({})")


def _with_zeros(kind: type[ZeroInflated], prefix: str, counts: Poisson, *in_r: str) -> Family:
    return kind(f"{prefix}_{counts.name}", LOG, (*counts.shapes, _ZERO), in_r=in_r, counts=counts)


FAMILIES = [
    _POISSON,
    _NEGATIVE_BINOMIAL,
    OverdispersedPoisson(
        "overdispersed_poisson", LOG, (_DISPERSION,), in_r=("quasipoisson", "nbinom1")
    ),
    _with_zeros(ZeroInflated, "zero_inflated", _POISSON, "zi.poisson", "zip"),
    _with_zeros(ZeroInflated, "zero_inflated", _NEGATIVE_BINOMIAL, "zi.negative.binomial", "zinb"),
    _with_zeros(Hurdle, "hurdle", _POISSON),
    _with_zeros(Hurdle, "hurdle", _NEGATIVE_BINOMIAL, "hurdle_negbinomial"),
]
