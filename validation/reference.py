"""What an exact posterior covers in the binary-event study: python -m validation.reference

It shares no code with pyjm. Given the true β, σ and D, a subject's deviation is N(m, v) given their
measurements, so P(event) = Φ((w'γ + αm) / √(1 + α²v)). The prior on γ and α is flat. The intervals
for β and σ cover exactly 95% in the long run, and so show what is the cohorts' chance.
"""

import numpy as np
import pandas as pd
from scipy import stats
from scipy.special import log_ndtr, softmax

from tests import simulation as sim
from validation.coverage import AT, OF_LINK, SUBJECTS, binary_cohort, seeds

COHORTS = 4800
TRUTH = np.concatenate(list(OF_LINK.values()))
PAIRS, WIDER = 750, 1.25  # of the importance sample


def information(visits):
    """Each subject's Z'Z, Z'e and e'e, where e is y less its true mean, over σ²."""
    Z = np.c_[np.ones(len(visits)), visits.time]
    columns = np.c_[Z, visits.y - Z @ sim.BETAS["y"]] / sim.SIGMA
    sums = np.zeros((SUBJECTS, 3, 3))
    np.add.at(sums, visits.id - 1, columns[:, :, None] * columns[:, None])
    return sums[:, :2, :2], sums[:, :2, 2:], sums[:, 2:, 2:]


def deviations(ZZ, Ze):
    """Each subject's m and v."""
    gain = np.linalg.inv(ZZ + np.linalg.inv(sim.D[:2, :2])) @ [1, AT]
    return (gain * Ze[..., 0]).sum(axis=1), gain @ [1, AT]


def place_of_beta(ZZ, Ze):
    """By generalised least squares, given the true σ and D."""
    shrink = np.linalg.inv(np.eye(2) + ZZ @ sim.D[:2, :2])
    covariance = np.linalg.inv((shrink @ ZZ).sum(axis=0))
    error = covariance @ (shrink @ Ze).sum(axis=0)[:, 0]
    return stats.norm.sf(error / np.sqrt(covariance.diagonal()))


def place_of_sigma(ZZ, Ze, ee, visits):
    """By the squares about each subject's own line."""
    squares = (ee - Ze.mT @ np.linalg.pinv(ZZ) @ Ze).sum()
    return stats.chi2.sf(squares, len(visits) - np.linalg.matrix_rank(ZZ).sum())


def probit(X):
    """The estimate and its covariance, for rows that are negated where there was no event."""
    estimate = np.zeros(X.shape[1])
    for _ in range(10):
        m = X @ estimate
        score = np.exp(-(m**2 + np.log(2 * np.pi)) / 2 - log_ndtr(m))
        covariance = np.linalg.inv(X.T * score * (score + m) @ X)
        estimate += covariance @ (score @ X)
    return estimate, covariance


def place_of_link(m, v, table, rng):
    """The posterior probability that each of γ and α is below its truth."""
    X = np.c_[np.ones(SUBJECTS), table.treated, table.age, m] * np.c_[2 * table.event - 1]
    estimate, covariance = probit(X)
    z = rng.standard_normal((PAIRS, len(TRUTH)))
    z = np.r_[z, -z]
    attenuation = np.sqrt(1 - estimate[-1] ** 2 * v.mean())
    draws = (estimate + WIDER * z @ np.linalg.cholesky(covariance).T) / attenuation
    log_likelihood = log_ndtr(draws @ X.T / np.sqrt(1 + draws[:, -1:] ** 2 * v)).sum(axis=1)
    return softmax(log_likelihood + (z**2).sum(axis=1) / 2) @ (draws < TRUTH)


def is_covered(seed, rng):
    visits, table = binary_cohort(seed)
    ZZ, Ze, ee = information(visits)
    of_link = place_of_link(*deviations(ZZ, Ze), table, rng)
    places = np.r_[of_link, place_of_beta(ZZ, Ze), place_of_sigma(ZZ, Ze, ee, visits)]
    return np.abs(places - 0.5) < 0.475


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    covered = [is_covered(seed, rng) for seed in seeds("binary", COHORTS)]
    names = ["intercept", "treated", "age", "alpha", "beta: intercept", "beta: time", "sigma"]
    print(pd.DataFrame(covered, columns=names).mean().round(3).to_string())
