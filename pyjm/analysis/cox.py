"""The Cox model with Efron's ties, and what R's ``summary.coxph`` reports of it.

lifelines finds the estimate. It has no offset and no score test, and its clustered errors are
wrong on start/stop rows, so the partial likelihood's derivatives are worked out here.
"""

import warnings
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from pyjm.analysis.concordance import concordance
from pyjm.design.events import Events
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
    unit = events.W.std(axis=0)
    X, event = (events.W - events.W.mean(axis=0)) / unit, events.times.is_exact
    first, last = events.risk_sets()

    def derivatives(beta: Array) -> _Derivatives:
        return _efron(X, X @ beta + events.offset, first, last, event)

    null = derivatives(np.zeros(X.shape[1]))
    _require_information(null.information, events.design.names)
    beta = _lifelines_estimate(X, first, last, events) if X.size else np.zeros(0)
    fitted = derivatives(beta)
    for _ in range(100 * events.design.has_offset):  # Newton steps take in the offset
        step = np.linalg.solve(fitted.information, fitted.score)
        beta = beta + step / max(1, np.abs(step).sum())
        fitted = derivatives(beta)
        if np.abs(step).sum() < 1e-10:
            break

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
        coefficients=beta / unit,
        covariance=covariance / np.outer(unit, unit),
        robust_covariance=robust / np.outer(unit, unit) if is_robust else None,
        log_likelihoods=(null.log_likelihood, fitted.log_likelihood),
        tests=tests,
        concordance=concordance(
            (X * beta).sum(axis=1) + events.offset, first, last, event, cluster
        ),
    )


def clustered_variance(scores: Array, cluster: Array) -> Array:
    totals = pd.DataFrame(scores).groupby(cluster).sum().to_numpy()
    return totals.T @ totals


def _chi_squared(value: Array, variance: Array) -> float:
    return float(value @ np.linalg.pinv(variance) @ value)


def _require_information(information: Array, names: tuple[str, ...]) -> None:
    values, vectors = np.linalg.eigh(information)
    if len(values) and values[0] < 1e-12 * max(values[-1], 1):
        raise InputError(
            f"In the event model, {listing(np.array(names)[np.abs(vectors[:, 0]) > 1e-3])} does "
            "not vary among those at risk at any event time, so it cannot be estimated."
        )


def _lifelines_estimate(X: Array, first: Array, last: Array, events: Events) -> Array:
    from lifelines import CoxPHFitter, CoxTimeVaryingFitter  # a second, which a joint fit saves

    # Orthonormal columns and numbered event times leave lifelines nothing to misread.
    columns, root = np.linalg.qr(X)
    rows = pd.DataFrame(columns * np.sqrt(len(X))).add_prefix("x")
    rows = rows.assign(stop=last, event=events.times.is_exact)
    settings = {"event_col": "event", "fit_options": {"precision": 1e-11, "r_precision": 1e-15}}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about its use of pandas, and checks already made
        if events.surv.is_start_stop:
            fit = CoxTimeVaryingFitter().fit(rows.assign(start=first)[first < last], **settings)
        else:
            rows = rows.assign(stratum=events.stratum)[first < last]
            fit = CoxPHFitter().fit(rows, "stop", strata="stratum", **settings)
    return np.linalg.solve(root, fit.params_.to_numpy() * np.sqrt(len(X)))


def _efron(X: Array, eta: Array, first: Array, last: Array, event: Array) -> _Derivatives:
    """The k-th of d events at one time is set against the risk set less k/d of those d."""
    eta = eta - eta.mean()
    risk, times = np.exp(eta), last.max()
    weighted = np.c_[risk, risk[:, None] * X]

    def by_time(index: Array, values: Array) -> Array:
        return np.column_stack([np.bincount(index, column, times + 1) for column in values.T])

    at_risk = (by_time(last, weighted) - by_time(first, weighted))[::-1].cumsum(axis=0)[::-1]
    when = np.sort(last[event])
    ties = np.bincount(when)[when]
    fraction = ((np.arange(len(when)) - when.searchsorted(when)) / ties)[:, None]
    sums = at_risk[when] - fraction * by_time(last[event], weighted[event])[when]
    mean = sums[:, 1:] / sums[:, :1]

    # The steps of the baseline hazard that each row was exposed to, also times the mean of X.
    steps = np.c_[np.ones(len(when)), mean] / sums[:, :1]
    cumulative = by_time(when, steps).cumsum(axis=0)
    exposure = cumulative[last] - cumulative[first]
    exposure[event] -= by_time(when, fraction * steps)[last[event]]
    expected = risk[:, None] * exposure[:, :1] * X
    residuals = risk[:, None] * exposure[:, 1:] - expected
    residuals[event] += X[event] - by_time(when, np.c_[ties, mean] / ties[:, None])[last[event], 1:]
    log_likelihood = float(eta[event].sum() - np.log(sums[:, 0]).sum())
    return _Derivatives(log_likelihood, residuals, X.T @ expected - mean.T @ mean)
