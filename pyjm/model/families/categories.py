"""Families for successes out of trials, and for ordered categories."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.nn import log_sigmoid, sigmoid
from numpy.random import Generator
from scipy import special

from pyjm.errors import listing
from pyjm.model.families.base import Family, Response, Shape, is_count, log_rising
from pyjm.model.linear import Array
from pyjm.model.links import CLOGLOG, LOGIT, PROBIT, ProbabilityLink

_FAR = 1e4  # a cut point at infinity, with finite gradients


class Binomial(Family):
    valid_values = "0 or 1, a two-level factor, or counts in cbind(successes, failures)"
    response = Response.SUCCESSES
    is_discrete = True

    link: ProbabilityLink

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        success, failure = self.link.log_chances(eta)
        return y * success + (extra - y) * failure

    def constant(self, y: Array, extra: Array) -> Array:
        return -np.log(extra + 1) - special.betaln(y + 1, extra - y + 1)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return is_count(y) & is_count(extra - y)

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (y == extra) - (y == 0)

    def working_response(self, y: Array, extra: Array) -> Array:
        return self.link.function((y + 0.5) / (extra + 1))

    def observed(self, y: Array, extra: Array) -> Array:
        return y / extra

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        # Positive even where μ rounds to 1, so that a residual of 0 stays 0 when standardised.
        failure = np.maximum(1 - self.mean(eta, phi), np.finfo(float).epsneg)
        return self.mean(eta, phi) * failure / extra

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return 1.0 * rng.binomial(np.asarray(extra, int), self.mean(eta, phi))


class BetaBinomial(Binomial):
    """Each visit's probability is beta, with mean μ and the given precision."""

    valid_values = "counts in cbind(successes, failures)"

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        a, b = phi[0] * sigmoid(eta), phi[0] * sigmoid(-eta)
        return log_rising(a, y) + log_rising(b, extra - y) - log_rising(phi[0], extra)

    def lacks(self, y: Array, extra: Array) -> str | None:
        need = 'more than one trial at some visits. For 0/1 data, use "binomial"'
        return need if extra.max() < 2 else None

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return super().variance(extra, eta, phi) * (phi[0] + extra) / (phi[0] + 1)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        probability = rng.beta(phi[0] * self.mean(eta, phi), phi[0] * self.mean(-eta, phi))
        return 1.0 * rng.binomial(np.asarray(extra, int), probability)


@dataclass(frozen=True)
class Ordinal(Family):
    """Proportional odds: logit P(y ≤ level k) = c_k - η, where c_1 = 0 as η has an intercept.

    y is the level's score.
    """

    valid_values = "a Categorical with its levels in order, or numeric scores"
    response = Response.LEVELS
    is_discrete = needs_intercept = True

    levels: tuple[str, ...] = ()

    @property
    def scores(self) -> Array:
        return self.level_values(self.levels)

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        cuts, place = jnp.array([-_FAR, 0.0, *phi, _FAR]), self._place(y)
        width = jnp.log(-jnp.expm1(-jnp.diff(cuts)))
        return log_sigmoid(cuts[place + 1] - eta) + log_sigmoid(eta - cuts[place]) + width[place]

    def shape_values(self, u: Array) -> list[Array]:
        return list(accumulate(super().shape_values(u)))

    def with_levels(self, levels: Sequence[str]) -> Self:
        cuts = (
            Shape(f"cut {low}|{high}", 0.0, u="log(each gap between cut points)")
            for low, high in pairwise(levels[1:])
        )
        return replace(self, levels=tuple(levels), shapes=tuple(cuts))

    def level_values(self, levels: Sequence[str]) -> Array:
        """The levels themselves if they are rising numbers, and otherwise 1, 2, ..."""
        try:
            scores = np.array(levels, float)
        except ValueError:
            scores = np.array([np.nan])
        is_rising = np.isfinite(scores).all() and (np.diff(scores) > 0).all()
        return scores if is_rising else 1 + super().level_values(levels)

    def lacks(self, y: Array, extra: Array) -> str | None:
        empty = listing(np.array(self.levels)[~np.isin(self.scores, y)])
        need = f"every level among the rows that are used, and none is {empty}. Merge levels"
        return need if empty else None

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (y == self.scores[-1]) - (y == self.scores[0])

    def working_response(self, y: Array, extra: Array) -> Array:
        return self._place(y) - 0.5  # the cut points start one apart

    def mean(self, eta: Array, phi: Array) -> Array:
        return self._expected(self.scores, eta, phi)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return self._expected(
            [(score - self.mean(eta, phi)) ** 2 for score in self.scores], eta, phi
        )

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        latent = rng.logistic(eta)
        return self.scores[sum(latent > cut for cut in (0, *phi))]

    def _place(self, y: Array) -> Array:
        return (y[..., None] >= self.scores[1:]).sum(axis=-1)

    def _expected(self, values: Array, eta: Array, phi: Array) -> Array:
        """The expectation of something that has these values at the levels."""
        at_least = (special.expit(eta - cut) for cut in (-np.inf, 0, *phi, np.inf))
        return sum(v * (p - q) for v, (p, q) in zip(values, pairwise(at_least), strict=True))


FAMILIES = [
    Binomial("binomial", LOGIT, other_links=(PROBIT, CLOGLOG), in_r=("bernoulli",)),
    BetaBinomial(
        "beta_binomial", LOGIT, (Shape("precision", 2.0),), in_r=("beta.binomial", "quasibinomial")
    ),
    Ordinal("ordinal", LOGIT, in_r=("cumulative", "polr")),
]
