"""Families for counts, all with a log link."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jax.scipy.special import gammaln
from numpy.random import Generator
from scipy import special

from pyjm.model.families.base import Family, Shape, is_count
from pyjm.model.linear import Array
from pyjm.model.links import LOG

_MAX_RATE = 1e15  # NumPy cannot draw larger counts


class Poisson(Family):
    name = "poisson"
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
        return 1.0 * rng.poisson(np.exp(eta).clip(max=_MAX_RATE))

    def log_zero(self, eta: Array, phi: Array) -> Array:
        """log P(y = 0), in NumPy or JAX."""
        return -eta.__array_namespace__().exp(eta)

    def quantile(self, probability: Array, eta: Array, phi: Array) -> Array:
        from scipy.stats import poisson  # slow to import

        return poisson.ppf(probability, np.exp(eta))


class NegativeBinomial(Poisson):
    """Mean μ and variance μ + μ²/size."""

    name = "negative_binomial"

    def size(self, eta: Array, phi: Array) -> Array:
        return phi[0]

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        size = self.size(eta, phi)
        log_odds = eta - jnp.log(size)
        return (
            gammaln(y + size)
            - gammaln(size)
            + y * log_odds
            - (y + size) * jnp.logaddexp(0.0, log_odds)
        )

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return np.exp(eta) + np.exp(2 * eta) / self.size(eta, phi)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        size = self.size(eta, phi)
        return 1.0 * rng.poisson(rng.gamma(size, np.exp(eta) / size).clip(max=_MAX_RATE))

    def log_zero(self, eta: Array, phi: Array) -> Array:
        xp, size = eta.__array_namespace__(), self.size(eta, phi)
        return -size * xp.log1p(xp.exp(eta) / size)

    def quantile(self, probability: Array, eta: Array, phi: Array) -> Array:
        from scipy.stats import nbinom  # slow to import

        size = self.size(eta, phi)
        return nbinom.ppf(probability, size, size / (size + np.exp(eta)))


class OverdispersedPoisson(NegativeBinomial):
    """Mean μ and variance dispersion × μ, as in quasi-Poisson regression."""

    name = "overdispersed_poisson"

    def size(self, eta: Array, phi: Array) -> Array:
        return eta.__array_namespace__().exp(eta) / (phi[0] - 1)


@dataclass(frozen=True, kw_only=True)
class ZeroInflated(Poisson):
    """A zero with the probability that ends ``phi``, and otherwise one of ``counts``."""

    counts: Poisson

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"zero_inflated_{self.counts.name}"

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

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"hurdle_{self.counts.name}"

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        log_positive = jnp.log(-jnp.expm1(self.counts.log_zero(eta, phi)))
        counted = jnp.log1p(-phi[-1]) + self.counts.kernel(y, extra, eta, phi) - log_positive
        return jnp.where(y == 0, jnp.log(phi[-1]), counted)

    def share(self, eta: Array, phi: Array) -> Array:
        return (1 - phi[-1]) / -np.expm1(self.counts.log_zero(eta, phi))

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        beyond_zero = np.minimum(rng.uniform(np.exp(self.counts.log_zero(eta, phi)), 1), 1 - 1e-15)
        positive = self.counts.quantile(beyond_zero, eta, phi).clip(1)
        return positive * (rng.uniform(size=eta.shape) > phi[-1])


_POISSON, _NEGATIVE_BINOMIAL = Poisson(LOG), NegativeBinomial(LOG, (Shape("size", 1.0),))
_ZERO = Shape("zero probability", -1.0, lambda u, earlier: sigmoid(u))

FAMILIES = [
    _POISSON,
    _NEGATIVE_BINOMIAL,
    OverdispersedPoisson(LOG, (Shape("dispersion", 0.0, lambda u, earlier: 1 + jnp.exp(u)),)),
    *(
        kind(LOG, (*counts.shapes, _ZERO), counts=counts)
        for kind in (ZeroInflated, Hurdle)
        for counts in (_POISSON, _NEGATIVE_BINOMIAL)
    ),
]
