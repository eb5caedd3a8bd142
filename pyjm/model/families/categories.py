"""Families for successes out of trials, and for ordered categories."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from jax.scipy.special import gammaln
from numpy.random import Generator
from scipy import special

from pyjm.model.families.base import Family, Response, Shape, is_count
from pyjm.model.linear import Array
from pyjm.model.links import CLOGLOG, LOGIT, PROBIT

_FAR = 1e4  # a cut point at infinity, with finite gradients


class Binomial(Family):
    name = "binomial"
    valid_values = "0 or 1, a two-level factor, or counts in cbind(successes, failures)"
    response = Response.SUCCESSES
    is_discrete = True
    other_links = (PROBIT, CLOGLOG)

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        log_odds, log_failure = self.link.log_odds(eta)
        return y * log_odds + extra * log_failure

    def constant(self, y: Array, extra: Array) -> Array:
        return -np.log(extra + 1) - special.betaln(y + 1, extra - y + 1)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return is_count(y) & is_count(extra - y)

    def working_response(self, y: Array, extra: Array) -> Array:
        return self.link.function((y + 0.5) / (extra + 1))

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (y == extra) - (y == 0)

    def observed(self, y: Array, extra: Array) -> Array:
        return y / extra

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return self.mean(eta, phi) * (1 - self.mean(eta, phi)) / extra

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return 1.0 * rng.binomial(np.asarray(extra, int), self.mean(eta, phi))


class BetaBinomial(Binomial):
    """Each visit's probability is beta, with mean μ and the given precision."""

    name = "beta_binomial"
    valid_values = "counts in cbind(successes, failures), with more than one trial at some visits"
    other_links = ()  # type: ignore[assignment]

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        a, b = phi[0] * sigmoid(eta), phi[0] * sigmoid(-eta)
        rises = gammaln(a + y) - gammaln(a) + gammaln(b + extra - y) - gammaln(b)
        return rises + gammaln(phi[0]) - gammaln(phi[0] + extra)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return super().variance(extra, eta, phi) * (phi[0] + extra) / (phi[0] + 1)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        probability = rng.beta(phi[0] * self.mean(eta, phi), phi[0] * self.mean(-eta, phi))
        return 1.0 * rng.binomial(np.asarray(extra, int), probability)


def _next_cut(u: Array, earlier: Sequence[Array]) -> Array:
    return (earlier[-1] if earlier else 0.0) + jnp.exp(u)


class Ordinal(Family):
    """Proportional odds: logit P(y ≤ k) = c_k - η, where c_1 = 0 because η has an intercept."""

    name = "ordinal"
    valid_values = "a Categorical with its levels in order, or numeric scores"
    response = Response.LEVELS
    is_discrete = True

    def with_levels(self, levels: Sequence[str]) -> Self:
        cuts = [Shape(f"cut {low}|{high}", 0.0, _next_cut) for low, high in pairwise(levels[1:])]
        return replace(self, shapes=tuple(cuts))

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        cuts = jnp.array([-_FAR, 0.0, *phi, _FAR])
        below, above = cuts[y.astype(int) - 1], cuts[y.astype(int)]
        gap = jnp.log(-jnp.expm1(below - above))
        return log_sigmoid(above - eta) + log_sigmoid(eta - below) + gap

    def working_response(self, y: Array, extra: Array) -> Array:
        return y - 1.5  # the cut points start one apart

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (y == extra) - (y == 1)

    def mean(self, eta: Array, phi: Array) -> Array:
        """The mean of the level's number."""
        return 1 + sum(special.expit(eta - cut) for cut in (0, *phi))

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        steps = [(2 * k + 3) * special.expit(eta - cut) for k, cut in enumerate((0, *phi))]
        return 1 + sum(steps) - self.mean(eta, phi) ** 2

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        latent = rng.logistic(eta)
        return 1.0 + sum(latent > cut for cut in (0, *phi))


FAMILIES = [Binomial(LOGIT), BetaBinomial(LOGIT, (Shape("precision", 2.0),)), Ordinal(LOGIT)]
