"""Information criteria, from each subject's log likelihood at each posterior draw.

Leave-one-out is by Pareto-smoothed importance sampling (Vehtari, Simpson, Gelman, Yao and Gabry),
with the draws taken as independent in choosing the length of the tail.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import exprel, logsumexp, softmax

from pyjm.errors import InputError, count
from pyjm.model.linear import Array

_LEAST_DRAWS = 25  # for a tail of five
_CELLS = 500_000  # of draws × subjects, worked on at once


@dataclass(frozen=True)
class Criteria:
    """DIC, WAIC and LOO are deviances, so lower is better. For LPML higher is better.

    ``totals`` has DIC, pD, WAIC, pWAIC, LPML, LOO, LOO_se and pLOO. ``pointwise`` has a row per
    subject, and the columns DIC, WAIC, LPML, LOO and pareto_k. A subject's LOO is unreliable if
    its pareto_k is over 0.7.
    """

    totals: dict[str, float]
    pointwise: pd.DataFrame


def criteria(log_likelihoods: Array, at_mean: Array) -> Criteria:
    """From (draws, subjects) log likelihoods, and (subjects,) of them at the posterior mean."""
    log_likelihoods, at_mean = np.asarray(log_likelihoods), np.asarray(at_mean, float)
    _check(log_likelihoods, at_mean)
    size = max(_CELLS // len(log_likelihoods), 1)
    blocks = [slice(start, start + size) for start in range(0, len(at_mean), size)]
    terms = pd.concat(
        [_terms(np.array(log_likelihoods[:, b].T, float, order="C"), at_mean[b]) for b in blocks],
        ignore_index=True,
    )
    # One subject says nothing of the spread between subjects.
    error = np.sqrt(len(terms) * terms["LOO"].var()) if len(terms) > 1 else np.inf
    sums = {**terms.drop(columns="pareto_k").sum(), "LOO_se": error}
    names = ("DIC", "pD", "WAIC", "pWAIC", "LPML", "LOO", "LOO_se", "pLOO")
    return Criteria(
        totals={name: float(sums[name]) for name in names},
        pointwise=terms.drop(columns=["pD", "pWAIC", "pLOO"]),
    )


def _check(log_likelihoods: Array, at_mean: Array) -> None:
    if log_likelihoods.ndim != 2 or log_likelihoods.shape[1:] != at_mean.shape or not at_mean.size:
        raise InputError(
            "The log likelihoods must have the shapes (draws, subjects) and (subjects,), not "
            f"{log_likelihoods.shape} and {at_mean.shape}."
        )
    if len(log_likelihoods) < _LEAST_DRAWS:
        raise InputError(
            f"The criteria need at least {_LEAST_DRAWS} draws, not {len(log_likelihoods)}."
        )
    if wrong := int((~(np.isfinite(log_likelihoods).all(axis=0) & np.isfinite(at_mean))).sum()):
        raise InputError(
            f"The log likelihood is not finite for {count(wrong, 'subject')}, so the criteria are "
            "undefined. Check that the fit has converged."
        )


def _terms(log_p: Array, at_mean: Array) -> pd.DataFrame:
    """Each subject's part of each criterion, from (subjects, draws) log likelihoods."""
    log_draws = np.log(log_p.shape[1])
    lppd = logsumexp(log_p, axis=1) - log_draws
    p_dic, p_waic = 2 * (at_mean - log_p.mean(axis=1)), log_p.var(axis=1, ddof=1)
    log_ratios = np.sort(-log_p, axis=1)
    log_weights, pareto_k = _smooth(log_ratios)
    elpd = logsumexp(log_weights - log_ratios, axis=1) - logsumexp(log_weights, axis=1)
    return pd.DataFrame(
        {
            "DIC": -2 * (at_mean - p_dic),
            "pD": p_dic,
            "WAIC": -2 * (lppd - p_waic),
            "pWAIC": p_waic,
            "LPML": log_draws - logsumexp(log_ratios, axis=1),  # CPO is the harmonic mean
            "LOO": -2 * elpd,
            "pLOO": lppd - elpd,
            "pareto_k": pareto_k,
        }
    )


def _smooth(log_ratios: Array) -> tuple[Array, Array]:
    """Replace the tail of each sorted row by the quantiles of a fitted Pareto distribution.

    A tail that cannot be fitted is left alone. Its shape is given as 0 if it is flat, which is
    harmless, and otherwise as infinite.
    """
    draws = log_ratios.shape[1]
    size = int(np.ceil(min(draws / 5, 3 * np.sqrt(draws))))
    log_weights = log_ratios - log_ratios[:, -1:]
    cutoff = np.exp(log_weights[:, [-size - 1]])
    excess = np.exp(log_weights[:, -size:]) - cutoff
    can_fit = _first_quartile(excess)[:, 0] > 1e-300
    shape, scale = _fit_pareto(excess[can_fit])
    exponential = -np.log1p(-(np.arange(size) + 0.5) / size)
    quantiles = scale * exponential * exprel(shape * exponential)  # σ ((1 − p)^−k − 1) / k
    log_weights[can_fit, -size:] = np.log(np.minimum(cutoff[can_fit] + quantiles, 1))
    pareto_k = np.where(excess[:, -1] > 1e-12, np.inf, 0)
    pareto_k[can_fit] = shape[:, 0]
    return log_weights, pareto_k


def _fit_pareto(x: Array) -> tuple[Array, Array]:
    """Zhang and Stephens's estimates of the shape k and scale σ of each sorted row, as columns.

    θ = −k/σ is averaged over a grid, weighted by its profile likelihood.
    """
    size = x.shape[1]
    points = 30 + int(np.sqrt(size))
    spacing = 1 - np.sqrt(points / (np.arange(points) + 0.5))
    grid = 1 / x[:, -1:] + spacing / (3 * _first_quartile(x))

    def profile(theta: Array) -> tuple[Array, Array]:
        k = np.log1p(-theta[:, :, None] * x[:, None, :]).mean(axis=2)
        exponential_scale = x.mean(axis=1, keepdims=True) + np.zeros_like(k)
        return k, np.divide(-k, theta, out=exponential_scale, where=k != 0)

    k, sigma = profile(grid)
    weights = softmax(-size * (np.log(sigma) + k + 1), axis=1)
    k, sigma = profile((weights * grid).sum(axis=1, keepdims=True))
    return (size * k + 10 * 0.5) / (size + 10), sigma  # a prior worth ten draws, at k = 0.5


def _first_quartile(x: Array) -> Array:
    return x[:, [int(x.shape[1] / 4 + 0.5) - 1]]
