"""Weighted proposals of one subject's random effects, under joint errors or a binary event.

Each visit's weight w is drawn first. Given those, b is drawn from a normal distribution: its prior,
times the visits' likelihood, times a Laplace approximation of whatever else the subject has. The
mean of the importance weights is an unbiased estimate of the subject's likelihood.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from scipy.special import logit, softmax

from pyjm.inference import chances
from pyjm.inference.effects import WIDE_SHARE, Batch, Known
from pyjm.inference.laplace import Density, made_regular
from pyjm.inference.noise import Noise, Weights
from pyjm.inference.normals import Normal, Quadratic
from pyjm.inference.visits import ErrorDraws, OwnVisits
from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array

_LOGISTIC = 0.6  # the scale at which a logistic distribution stands in best for N(0, 1)


class Lanes:
    """Some batches of θ in terms of u, where b = basis u. A spline's b is ill conditioned."""

    def __init__(self, batches: Sequence[Batch], basis: Array, link: BinaryLink | None) -> None:
        self._batches, self.basis, self._link = batches, basis, link
        self._theta = theta = jax.tree.map(
            lambda *parts: np.concatenate(parts), *(batch.theta for batch in batches)
        )
        self.size = len(theta.D)
        whitener = np.linalg.inv(np.linalg.cholesky(theta.D)) @ basis
        self.precision = whitener.mT @ whitener
        self.log_scale = -np.linalg.slogdet(whitener)[1]
        self.prior = _quadratic(self.precision, np.zeros((self.size, len(basis))))
        self.errors = theta.errors and ErrorDraws(theta)

    @cached_property
    def table(self) -> chances.LinkTable:
        assert self._link is not None
        return chances.LinkTable(self._link, self._theta)

    def run(self, method: Callable[..., Array], first: Any, second: Any, b: Array) -> Array:
        """A method of each batch, at its share of b."""
        parts = zip(self._batches, np.split(b, len(self._batches)), strict=True)
        return np.vstack([method(batch, first, second, own) for batch, own in parts])

    def visits(self, known: Known, i: int) -> OwnVisits | None:
        table = known.visits
        if table is None or table.starts[i] == table.starts[i + 1]:
            return None
        assert self.errors is not None
        return OwnVisits(table, i, self.errors, self.basis)

    def effects(self, u: Array) -> Array:
        """From (q, proposals, draws) u to (draws, proposals, q) b."""
        return np.tensordot(u.T, self.basis.T, 1)


class Sample(NamedTuple):
    """Each part has the axes (proposals, draws)."""

    u: Array  # with q in front
    log_w: Array  # with the visits in front, if they have weights
    log_weights: Array  # for all but a binary event
    log_odds: Array  # of that event; NaN where a term is undefined


def learn_weights(lanes: Lanes, known: Known, i: int, rng: np.random.Generator) -> Weights | None:
    """A proposal for the visits' weights, from a short and rough Gibbs chain for each θ."""
    visits = lanes.visits(known, i)
    if visits is None or visits.nu is None:
        return None
    shapes, means, level = (visits.nu + visits.counts) / 2, [], np.inf
    w = np.exp(rng.standard_normal(shapes.shape))
    for sweep in range(60):
        given = visits.given(w)
        z = rng.standard_normal(given.quadratic.r.shape)
        u = Normal(lanes.prior.plus(given.quadratic)).at(z)
        squares = visits.log_likelihood(given, u, rng.normal(size=visits.residuals.shape))[1]
        means.append(np.nan_to_num(2 * shapes / (visits.nu + squares / w), nan=1).clip(1e-28))
        w = (means[-1] / shapes * rng.standard_gamma(shapes)).clip(1e-30)
        before, level = level, np.log(means[-1]).mean(axis=(1, 2))
        if sweep >= 4 and np.abs(level - before).max() < 0.15:
            break
    return Weights(np.quantile(shapes[:, 0], 0.25, axis=1), np.dstack(means[-2:])[:, 0])


class Proposal:
    """For subject i and one batch of θ. ``start`` is near the mode of b given their tiles."""

    def __init__(
        self, lanes: Lanes, known: Known, i: int, weights: Weights | None, start: Array
    ) -> None:
        self._lanes, self._tiles, self._i = lanes, known.tiles, i
        self._visits, self._base = lanes.visits(known, i), lanes.prior
        self._event = known.event and chances.one_subject(known.event, i)
        self._typical = np.ones((1, 1, 1)) if weights is None else weights.typical
        self._is_normal = (self._tiles is None or self._tiles.is_normal) and not (
            self._visits and self._visits.skew
        )

        whole = lanes.prior
        if self._visits:
            whole = whole.plus(self._visits.tune(lanes.prior, self._typical))
        if self._tiles:
            rest = self._expanded(whole, start)
            self._base, whole = self._base.plus(rest), whole.plus(rest)
        self._normal = Normal(whole)
        self._gradient, self._shift = self._slope_of_event(), 0.0
        if known.has_outcome:
            self._shift = self._pull_of_outcome()

    def draw(self, noise: Noise, weights: Weights | None) -> Sample:
        visits, normal, log_weights = self._visits, self._normal, -self._lanes.log_scale
        log_w = noise.weights[:0]
        if visits and weights:
            log_w, log_density = weights.at(noise.weights)
            given = visits.given(np.exp(log_w))
            normal = Normal(self._base.plus(given.quadratic))
            log_weights = log_weights + visits.log_of_weights(log_w) - log_density
        elif visits:
            given = visits.given(self._typical)

        z, log_density = self._spread(noise, self._direction(normal))
        u = normal.at(z)
        squares = (np.einsum("ij...,j...->i...", self._lanes.prior.P, u) * u).sum(axis=0)
        log_weights = log_weights + normal.log_volume - log_density - squares / 2
        if visits:
            log_weights += visits.log_likelihood(given, u, noise.skews)[0]
        if self._tiles:
            b = self._lanes.effects(u)
            log_weights += self._lanes.run(Batch.log_likelihoods, self._tiles, self._i, b).T
        log_odds = self._log_odds(u) if self._event else np.zeros_like(log_weights)
        return Sample(u, log_w, np.where(np.isfinite(log_weights), log_weights, -np.inf), log_odds)

    def _spread(self, noise: Noise, direction: Array) -> tuple[Array, Array]:
        """z, and its log density without 2π. Along the direction it is stratified."""
        scale, t = _LOGISTIC * np.sqrt(1 + self._shift**2 / 4), logit(noise.along)
        log_density = np.log(noise.along * (1 - noise.along) * np.sqrt(2 * np.pi) / scale)
        free, across = len(direction) - 1, noise.across
        wide = 1.0 if self._is_normal or not free else min(2, 1 + 1.7 / free**0.5)
        across = across * np.where(noise.widths < WIDE_SHARE, wide, 1)
        across -= direction * (direction * across).sum(axis=0)
        squares = np.square(across).sum(axis=0) / 2
        log_density += np.logaddexp(
            np.log1p(-WIDE_SHARE) - squares, np.log(WIDE_SHARE / wide**free) - squares / wide**2
        )
        return across + direction * (self._shift / 2 + scale * t), log_density

    def _direction(self, normal: Normal) -> Array:
        slope = normal.solved(self._gradient)
        return slope / np.sqrt(np.square(slope).sum(axis=0))

    def _slope_of_event(self) -> Array:
        """The direction in u in which the event's chance changes; any, if there is none."""
        lanes = self._lanes
        slope = np.zeros((lanes.size, len(lanes.basis)))
        if self._event:
            b = lanes.effects(self._normal.at(0.0))[:, 0]
            slope = lanes.run(Batch.call, chances.gradients, self._event, b) @ lanes.basis
        size = np.abs(slope).max(axis=1, keepdims=True)
        return np.where((size > 0) & np.isfinite(size), slope / size, 1.0).T[:, None]

    def _pull_of_outcome(self) -> Array:
        """How far the subject's own outcome moves z. Proposals go half way, to serve without it."""
        assert self._event is not None
        nodes = np.linspace(-4.2, 4.2, 8)[:, None]
        log_odds = self._log_odds(self._normal.at(self._direction(self._normal) * nodes))
        log_chances = np.nan_to_num(chances.log_chance(self._event.event, log_odds), nan=-1e300)
        return (nodes * softmax(log_chances - nodes**2 / 2, axis=0)).sum(axis=0)

    def _log_odds(self, u: Array) -> Array:
        lanes = self._lanes
        m = lanes.run(Batch.call, chances.predictors, self._event, lanes.effects(u))
        return lanes.table.log_odds(np.ascontiguousarray(m.T))

    def _expanded(self, rest: Quadratic, start: Array) -> Quadratic:
        """The tiles' log likelihood, about the mode of its product with the rest."""
        lanes, tiles, basis = self._lanes, self._tiles, self._lanes.basis
        assert tiles is not None
        precision, mean, q = rest.P[:, :, 0].T, Normal(rest).at(0.0)[:, 0].T, len(basis)

        def derivatives(x: Array) -> Array:
            packed = lanes.run(Batch.derivatives, tiles, self._i, (x + mean) @ basis.T)
            hessian = basis.T @ packed[:, q + 1 :].reshape(-1, q, q) @ basis
            return np.c_[packed[:, :1], packed[:, 1 : q + 1] @ basis, hessian.reshape(-1, q * q)]

        laplace = Density(derivatives, precision).laplace(np.linalg.solve(basis, start) - mean)
        inverse = np.linalg.inv(laplace.root)
        # Whatever the visits' weights turn out to be, the sum must stay positive definite.
        own = made_regular(inverse.mT @ inverse - precision + lanes.precision, lanes.precision)
        own = own - lanes.precision
        pull = own @ (laplace.centre + mean)[..., None] + precision @ laplace.centre[..., None]
        return _quadratic(own, pull[..., 0])


def _quadratic(P: Array, r: Array) -> Quadratic:
    """From arrays that have the draws first."""
    return Quadratic(*(np.ascontiguousarray(part.T)[..., None, :] for part in (P, r)))
