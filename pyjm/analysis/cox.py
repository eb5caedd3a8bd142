"""The Cox model with Efron's ties, and what R's ``summary.coxph`` reports of it."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from pyjm.analysis.concordance import concordance
from pyjm.design.events import Events
from pyjm.design.identifiability import require_full_rank
from pyjm.errors import InputError, listing
from pyjm.model.linear import Array


@dataclass(frozen=True)
class CoxEstimates:
    coefficients: Array
    covariance: Array
    robust_covariance: Array | None  # if there is a cluster() term
    log_likelihoods: tuple[float, float]  # at zero and at the estimate
    tests: dict[str, float]  # chi-squared statistics
    concordance: tuple[float, float]


class _Derivatives(NamedTuple):
    log_likelihood: float
    residuals: Array  # each row's part of the score
    information: Array

    @property
    def score(self) -> Array:
        return self.residuals.sum(axis=0)


def fit_cox(events: Events) -> CoxEstimates:
    events = events.take(np.less(*events.risk_sets()))  # the rest are at risk at no event time
    # Only differences within a stratum matter. Orthonormal columns make units and origins moot.
    centred = pd.DataFrame(events.W)
    centred -= centred.groupby(events.stratum).transform("mean")
    require_full_rank(centred.to_numpy(), events.names, "the rows at risk at an event time")
    columns, root = np.linalg.qr(centred.to_numpy() / np.sqrt(len(centred)))
    X, to_user = columns * np.sqrt(len(columns)), np.linalg.inv(root)
    event, (first, last) = events.times.is_exact, events.risk_sets()
    risk_sets = RiskSets(first, last)

    def derivatives(beta: Array) -> _Derivatives:
        eta = pd.Series(X @ beta + events.offset)
        eta -= eta.groupby(events.stratum).transform("max")
        return _efron(X, eta.to_numpy(), risk_sets, last - 1, event)

    null = derivatives(np.zeros(X.shape[1]))
    _require_information(null.information, to_user * centred.std().to_numpy()[:, None], events)
    beta, fitted = _newton(derivatives, np.zeros(X.shape[1]))

    cluster = events.clusters()
    covariance = np.linalg.inv(fitted.information)
    robust = covariance @ clustered_variance(fitted.residuals, cluster) @ covariance
    is_robust = events.formula.cluster is not None
    tests = {
        "Likelihood ratio test": 2 * (fitted.log_likelihood - null.log_likelihood),
        "Wald test": _chi_squared(beta, robust if is_robust else covariance),
        "Score (logrank) test": _chi_squared(null.score, null.information),
    }
    if is_robust:
        tests["Robust score test"] = _chi_squared(
            null.score, clustered_variance(null.residuals, cluster)
        )
    return CoxEstimates(
        coefficients=to_user @ beta,
        covariance=to_user @ covariance @ to_user.T,
        robust_covariance=to_user @ robust @ to_user.T if is_robust else None,
        log_likelihoods=(null.log_likelihood, fitted.log_likelihood),
        tests=tests,
        concordance=concordance(
            (events.W * (to_user @ beta)).sum(axis=1) + events.offset, first, last, event, cluster
        ),
    )


def clustered_variance(scores: Array, cluster: Array) -> Array:
    totals = pd.DataFrame(scores).groupby(cluster).sum().to_numpy()
    return totals.T @ totals


def _chi_squared(value: Array, variance: Array) -> float:
    if len(value) and np.linalg.cond(variance) > 1e12:  # too few clusters for so many columns
        return np.nan
    return float(value @ np.linalg.solve(variance, value))


def _require_information(information: Array, to_columns: Array, events: Events) -> None:
    values, vectors = np.linalg.eigh(information)
    if len(values) and values[0] < 1e-12 * max(values[-1], 1):
        weights = np.abs(to_columns @ vectors[:, 0])
        names = np.array(events.names)[weights > 1e-3 * weights.max()]
        raise InputError(
            f"In the event model, {listing(names)} does not vary among those at risk at any event "
            "time, so it cannot be estimated. Remove it from the formula."
        )


def _newton(
    derivatives: Callable[[Array], _Derivatives], beta: Array
) -> tuple[Array, _Derivatives]:
    here, share = derivatives(beta), 1.0
    for _ in range(500):
        step = np.linalg.lstsq(here.information, here.score)[0]
        trial = beta + share * step / max(1.0, float(np.linalg.norm(step)))
        there = derivatives(trial)
        if abs(step @ here.score) < 1e-14:
            return trial, there
        # The slack is for rounding, which near the maximum exceeds what a step gains.
        if there.log_likelihood >= here.log_likelihood - 1e-11 * (1 - here.log_likelihood):
            beta, here, share = trial, there, 1.0
        else:
            share /= 2
    raise InputError(
        "The Cox model did not converge. Look for extreme values in the covariates and the offset."
    )


class RiskSets:
    """Sums over who is at risk when, by addition alone.

    A difference of running totals would lose small risks behind large ones. So each row's span of
    event times, first to last - 1, is cut into blocks that are nodes of a binary tree.
    """

    def __init__(self, first: Array, last: Array) -> None:
        times, depth = int(last.max()), int(last.max()).bit_length()
        low, high, rows, nodes = first + 2**depth, last + 2**depth, [], []
        for _ in range(depth):
            for edge, node in ((low, low), (high, high - 1)):
                rows.append(np.flatnonzero((low < high) & (edge % 2 == 1)))
                nodes.append(node[rows[-1]])
            low, high = (low + 1) // 2, high // 2
        ancestors = (np.arange(times) + 2**depth) >> np.arange(depth)[:, None]
        size = 2 ** (depth + 1)
        self._rows = _incidence(np.concatenate(rows), np.concatenate(nodes), (len(first), size))
        self._times = _incidence(np.tile(np.arange(times), depth), ancestors.ravel(), (times, size))

    def over_rows(self, values: Array) -> Array:
        """At each event time, the total over the rows at risk."""
        return self._times @ (self._rows.T @ values)

    def over_times(self, values: Array) -> Array:
        """For each row, the total over the event times at which it is at risk."""
        return self._rows @ (self._times.T @ values)


def _incidence(rows: Array, columns: Array, shape: tuple[int, int]) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape=shape)


@np.errstate(all="ignore")  # a trial step may underflow, and is then turned down
def _efron(X: Array, eta: Array, risk_sets: RiskSets, exit: Array, event: Array) -> _Derivatives:
    """The k-th of d events at one time is set against the risk set less k/d of those d."""
    risk, when = np.exp(eta), np.sort(exit[event])
    weighted = np.c_[risk, risk[:, None] * X]

    def by_time(index: Array, values: Array) -> Array:
        return np.column_stack([np.bincount(index, column) for column in values.T])

    ties = np.bincount(when)[when]
    fraction = ((np.arange(len(when)) - when.searchsorted(when)) / ties)[:, None]
    tied = by_time(exit[event], weighted[event])
    sums = risk_sets.over_rows(weighted)[when] - fraction * tied[when]
    mean = sums[:, 1:] / sums[:, :1]

    # The steps of the baseline hazard that each row was exposed to, also times the mean of X.
    steps = np.c_[np.ones(len(when)), mean] / sums[:, :1]
    exposure = risk_sets.over_times(by_time(when, steps))
    exposure[event] -= by_time(when, fraction * steps)[exit[event]]
    expected = risk[:, None] * exposure[:, :1] * X
    residuals = risk[:, None] * exposure[:, 1:] - expected
    residuals[event] += X[event] - by_time(when, np.c_[ties, mean] / ties[:, None])[exit[event], 1:]
    log_likelihood = float(eta[event].sum() - np.log(sums[:, 0]).sum())
    if not np.isfinite(residuals).all():
        log_likelihood = -np.inf
    return _Derivatives(log_likelihood, residuals, X.T @ expected - mean.T @ mean)
