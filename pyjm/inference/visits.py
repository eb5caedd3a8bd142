"""One subject's visits under joint errors, as a likelihood for their random effects.

Given each visit's weight w, and with each ξ taken to be normal, that likelihood is a normal one.
It proposes b, and then ξ is drawn to make the importance weights exact.

This is NumPy, so that no number of visits needs a program of its own. Arrays have the axes
(outcomes, visits, proposals, draws of θ), or the last few of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from scipy.special import erfcx

from pyjm.inference.normals import Normal, Quadratic
from pyjm.model.linear import Array, in_double
from pyjm.model.markers import Measurements
from pyjm.model.sites import log_weight_density
from pyjm.model.tiles import Parameters
from pyjm.model.visit_errors import ErrorLaw, ErrorsInput, Visit, observed_precision

_MAX_STAND_IN = 20.0  # variance; far from zero an exponential ξ would ask for an infinite one


@dataclass(frozen=True)
class VisitTable:
    """Everyone's joined measurements, with zeros for those that were not made."""

    law: ErrorLaw
    outcomes: tuple[int, ...]
    starts: Array  # (n + 1,) each subject's first visit
    level: Array  # (V,)
    is_observed: Array  # (K, V)
    y: Array  # (K, V), net of the offset
    X: tuple[Array, ...]  # each (V, p)
    Z: Array  # (K, V, q), with a column for every random effect of the model

    @classmethod
    def of(
        cls, errors: ErrorsInput, markers: Sequence[Measurements], sizes: Sequence[int], n: int
    ) -> "VisitTable":
        shape, ends = (len(errors.outcomes), len(errors.subject)), np.cumsum(sizes)
        is_observed, y, X, Z = np.zeros(shape), np.zeros(shape), [], np.zeros((*shape, ends[-1]))
        for row, (k, visit) in enumerate(zip(errors.outcomes, errors.visits, strict=True)):
            eta = markers[k].predictor
            is_observed[row, visit], y[row, visit] = 1, markers[k].y - eta.offset
            Z[row, visit, ends[k] - sizes[k] : ends[k]] = eta.Z.T
            X.append(np.zeros((shape[1], len(eta.X))))
            X[-1][visit] = eta.X.T
        starts = errors.subject.searchsorted(np.arange(n + 1))
        return cls(errors.law, errors.outcomes, starts, errors.level, is_observed, y, tuple(X), Z)

    def latents(self, i: int) -> tuple[int, int]:
        """How many ξ each of subject i's visits has, and the number of those visits."""
        return len(self.y) * bool(self.law.skew), int(self.starts[i + 1] - self.starts[i])


class ErrorDraws:
    """Some draws of θ, with what all subjects' visits share."""

    def __init__(self, theta: Parameters) -> None:
        assert theta.errors is not None
        self.betas, self.errors = theta.betas, theta.errors
        self._known: dict[tuple[int, bytes], tuple[Array, Array]] = {}

    @cached_property
    def at_unit_weight(self) -> Array:
        """The log density of log w at 0."""
        with in_double():
            return np.asarray(jax.jit(log_weight_density)(self.errors.nu, 0.0))

    def precision(self, level: int, is_observed: Array) -> tuple[Array, Array]:
        key = level, is_observed.tobytes()
        if key not in self._known:
            S = np.ascontiguousarray(self.errors.S[:, level].T)
            self._known[key] = observed_precision(S, is_observed[:, None])
        return self._known[key]


class Given(NamedTuple):
    """The visits given their weights."""

    visit: Visit
    rows: Array  # see Visit.as_normal
    precision: Array  # of the errors, with ξ taken to be normal
    quadratic: Quadratic


class OwnVisits:
    """One subject's visits, for some draws of θ and in terms of u, where b = basis u."""

    def __init__(self, table: VisitTable, i: int, draws: ErrorDraws, basis: Array) -> None:
        own, errors = slice(*table.starts[i : i + 2]), draws.errors
        self.skew, self.nu, self._draws = table.law.skew, errors.nu, draws
        self.Z = table.Z[:, own] @ basis
        self.counts = table.is_observed[:, own].sum(axis=0)[:, None, None]
        means = [X[own] @ draws.betas[k].T for X, k in zip(table.X, table.outcomes, strict=True)]
        self.residuals = (table.y[:, own, None] - means)[:, :, None]

        pairs = zip(table.level[own], table.is_observed[:, own].T, strict=True)
        precisions, constants = zip(*(draws.precision(*pair) for pair in pairs), strict=True)
        self._precision, self._constant = np.stack(precisions, axis=2)[..., None, :], sum(constants)
        self._products = np.einsum("kvi,lvj->ijklv", self.Z, self.Z).reshape(len(basis) ** 2, -1)
        if self.skew and errors.thetas is not None:
            self._theta = np.ascontiguousarray(errors.thetas.T)[:, None, None]
            # The normal distributions that stand in for the ξ
            self._mean = np.full(self.residuals.shape, self.skew.mean)
            self._variance = np.full(self.residuals.shape, self.skew.variance)

    def given(self, w: Array) -> Given:
        """For (visits, proposals, draws) weights."""
        visit, residuals, rows = Visit(self._precision * w, None), self.residuals, None
        precision = visit.precision
        if skew := self.skew:
            visit = visit._replace(theta=self._theta)
            precision, rows = visit.as_normal(skew, self._variance)
            residuals = residuals - self._theta * (self._mean - skew.mean)
        q, lanes = self.Z.shape[-1], precision.shape[3:]
        P = self._products @ precision.reshape(self._products.shape[1], -1)
        r = np.tensordot(self.Z, _times(precision, residuals), ([0, 1], [0, 1]))
        return Given(visit, rows, precision, Quadratic(P.reshape(q, q, *lanes), r))

    def log_likelihood(self, given: Given, u: Array, z: Array) -> tuple[Array, Array]:
        """The log of an unbiased estimate of p(y | u, w), less the Σ counts log(w) / 2 in it.

        The ξ are drawn from standard normal z. Also gives each visit's squares, w ε' S⁻¹ ε.
        """
        errors, xi, log_ratio = self._errors(u), None, 0.0
        if skew := self.skew:
            xi, log_slopes = given.visit.skews_from_normal(skew, given.rows, errors, z, self._mean)
            at_zero = np.log((skew.rate + skew.precision * skew.mean) * np.sqrt(2 * np.pi))
            of_xi = at_zero - (skew.rate + skew.precision / 2 * xi) * xi + z * z / 2
            log_ratio = (of_xi.sum(axis=0) + log_slopes).sum(axis=0)
        squares = given.visit.squares(self.skew, errors, xi)
        return self._constant + log_ratio - squares.sum(axis=0) / 2, squares

    def log_of_weights(self, log_w: Array) -> Array:
        """The log density of log w, with the part of the likelihood that was left out for it."""
        assert self.nu is not None
        # JAX gives only the value at w = 1, as it would compile again for each number of visits.
        change = self.nu * (log_w - np.expm1(log_w)) + self.counts * log_w
        return len(log_w) * self._draws.at_unit_weight + change.sum(axis=0) / 2

    def tune(self, prior: Quadratic, w: Array) -> Quadratic:
        """Fit the stand-ins to these data by expectation propagation, and give the likelihood.

        With ξ's prior moments, an outlier on the long side would drag the proposals after it.
        """
        given, before = self.given(w), None
        for step in range(30 if self.skew else 0):
            normal = Normal(prior.plus(given.quadratic))
            mean = normal.at(0.0)
            if before is not None and np.abs(normal.whitened(mean - before)).max() < 0.5:
                break
            self._match_moments(given, normal, mean, 1.0 if step < 4 else 0.5)
            given, before = self.given(w), mean
        return given.quadratic

    def _match_moments(self, given: Given, normal: Normal, u: Array, pace: float) -> None:
        skew, theta, mean, variance = self.skew, self._theta, self._mean, self._variance
        assert skew is not None
        # What the rest of the model says of each ξ: exp(linear ξ - precision ξ² / 2).
        pull = theta * _times(given.precision, self._errors(u) - theta * (mean - skew.mean))
        reach = normal.solved(np.einsum("klv...,lvi->ikv...", given.precision, self.Z))
        stiffness = theta**2 * (np.einsum("kk...->k...", given.precision) - _dot(reach, reach))
        free = (1 - variance * stiffness).clip(1e-12)
        linear, precision = (pull + mean * stiffness) / free, stiffness / free

        centre, spread = _positive_moments(linear - skew.rate, precision + skew.precision)
        own_precision = np.maximum(1 / spread - precision, 1 / _MAX_STAND_IN)
        own_linear = centre * (own_precision + precision) - linear
        self._variance = 1 / (pace * own_precision + (1 - pace) / variance)
        self._mean = self._variance * (pace * own_linear + (1 - pace) * mean / variance)

    def _errors(self, u: Array) -> Array:
        return self.residuals - np.tensordot(self.Z, u, 1)


def _dot(x: Array, y: Array) -> Array:
    return np.einsum("k...,k...->...", x, y)


def _times(A: Array, x: Array) -> Array:
    return np.einsum("kl...,l...->k...", A, x)


def _positive_moments(linear: Array, precision: Array) -> tuple[Array, Array]:
    """The mean and variance of exp(linear x - precision x²/2) on x > 0."""
    # With its mode 30 SDs below zero a truncated normal is as good as exponential.
    root = np.sqrt(np.maximum(precision, np.minimum(linear, 0) ** 2 / 900 + 1e-12))
    mode = linear / root
    hazard = np.sqrt(2 / np.pi) / erfcx(-mode / np.sqrt(2))
    return (mode + hazard) / root, (1 - hazard * (hazard + mode)) / root**2
