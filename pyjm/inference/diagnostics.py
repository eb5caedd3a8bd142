"""Rank R-hat and effective sample sizes (Vehtari et al. 2021, Bayesian Analysis 16:667).

Draws have shape (chains, draws, parameters). The results equal ArviZ's, which takes longer to
import than a small model takes to sample.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pyjm.model.linear import Array

MAX_RHAT = 1.01
MIN_ESS = 400
MIN_DRAWS = 4  # of a chain, for its halves to have a variance


class Diagnostics(NamedTuple):
    rhat: Array
    ess_bulk: Array
    ess_tail: Array

    @property
    def passed(self) -> Array:
        return (self.rhat <= MAX_RHAT) & (np.minimum(self.ess_bulk, self.ess_tail) >= MIN_ESS)


def diagnose(draws: Array) -> Diagnostics:
    halves = _halves(draws)
    bulk = _normal_scores(halves)
    folded = _normal_scores(np.abs(halves - np.median(np.vstack(halves), axis=0)))
    low, high = np.quantile(np.vstack(draws), [0.05, 0.95], axis=0)
    return Diagnostics(
        rhat=np.maximum(_rhat(bulk), _rhat(folded)),
        ess_bulk=_ess(bulk),
        ess_tail=np.minimum(_ess(1.0 * (halves <= low)), _ess(1.0 * (halves <= high))),
    )


def monte_carlo_error(draws: Array) -> Array:
    """The standard error of the posterior mean."""
    return draws.std(axis=(0, 1), ddof=1) / np.sqrt(_ess(_halves(draws)))


def _halves(draws: Array) -> Array:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _normal_scores(draws: Array) -> Array:
    size = draws.shape[0] * draws.shape[1]
    ranks = np.empty((size, draws.shape[2]))
    for j, column in enumerate(draws.reshape(ranks.shape).T):
        _, position, ties = np.unique(column, return_inverse=True, return_counts=True)
        ranks[:, j] = (np.cumsum(ties) - (ties - 1) / 2)[position]
    return ndtri((ranks - 3 / 8) / (size + 1 / 4)).reshape(draws.shape)


def _variances(draws: Array) -> tuple[Array, Array]:
    """The variance within chains, and the pooled estimate of the posterior's."""
    length = draws.shape[1]
    within = draws.var(axis=1, ddof=1).mean(axis=0)
    return within, within * (length - 1) / length + draws.mean(axis=1).var(axis=0, ddof=1)


@np.errstate(divide="ignore", invalid="ignore")
def _rhat(draws: Array) -> Array:
    within, pooled = _variances(draws)
    return np.sqrt(pooled / within)


@np.errstate(divide="ignore", invalid="ignore")
def _ess(draws: Array) -> Array:
    chains, length, size = draws.shape
    spectrum = np.fft.rfft(draws - draws.mean(axis=1, keepdims=True), n=2 * length, axis=1)
    covariance = np.fft.irfft((np.abs(spectrum) ** 2).mean(axis=0), axis=0)[:length] / length
    within, pooled = _variances(draws)
    rho = 1 - (within - covariance) / pooled
    rho[0] = 1

    # Geyer's estimate: sum pairs of lags while they are positive, and never let them rise.
    count = max((length - 1) // 2, 1)
    pairs = rho[: 2 * count].reshape(count, 2, size).sum(axis=1)
    is_summed = np.minimum.accumulate(pairs) > 0
    is_summed[-1] = False
    summed = (np.minimum.accumulate(pairs) * is_summed).sum(axis=0)
    next_even = rho[2 * is_summed.sum(axis=0), np.arange(size)]
    tau = 2 * summed - 1 + np.maximum(next_even, 0)
    return chains * length / np.maximum(tau, 1 / np.log10(chains * length))
