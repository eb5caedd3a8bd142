"""What an exact posterior covers in the binary-event study: python -m validation.reference

It shares no code with pyjm. Given the true β, σ and D, a subject's deviation is N(m, v) given their
measurements, so P(event) = Φ((w'γ + αm) / √(1 + α²v)). The prior on γ and α is flat.
"""

import numpy as np
import pandas as pd
from scipy.special import log_ndtr, softmax

from tests import simulation as sim
from validation.coverage import AT, OF_LINK, SUBJECTS, binary_cohort, seeds

TRUTH = np.concatenate(list(OF_LINK.values()))
PAIRS, WIDER = 750, 1.25  # of the importance sample


def deviations(visits):
    """Each subject's m and v."""
    Z = np.c_[np.ones(len(visits)), visits.time]
    residuals, subject = visits.y.to_numpy() - Z @ sim.BETAS["y"], visits.id.to_numpy() - 1
    P, r = np.tile(np.linalg.inv(sim.D[:2, :2]), (SUBJECTS, 1, 1)), np.zeros((SUBJECTS, 2))
    np.add.at(P, subject, Z[:, :, None] * Z[:, None] / sim.SIGMA**2)
    np.add.at(r, subject, Z * residuals[:, None] / sim.SIGMA**2)
    gain = np.linalg.inv(P) @ [1, AT]
    return (gain * r).sum(axis=1), gain @ [1, AT]


def probit(X):
    """The estimate and its covariance, for rows that are negated where there was no event."""
    estimate = np.zeros(X.shape[1])
    for _ in range(10):
        m = X @ estimate
        score = np.exp(-(m**2 + np.log(2 * np.pi)) / 2 - log_ndtr(m))
        covariance = np.linalg.inv(X.T * score * (score + m) @ X)
        estimate += covariance @ (score @ X)
    return estimate, covariance


def is_covered(seed, rng):
    visits, table = binary_cohort(seed)
    m, v = deviations(visits)
    X = np.c_[np.ones(SUBJECTS), table.treated, table.age, m] * np.c_[2 * table.event - 1]
    estimate, covariance = probit(X)
    z = rng.standard_normal((PAIRS, len(TRUTH)))
    z = np.r_[z, -z]
    attenuation = np.sqrt(1 - estimate[-1] ** 2 * v.mean())
    draws = (estimate + WIDER * z @ np.linalg.cholesky(covariance).T) / attenuation
    log_likelihood = log_ndtr(draws @ X.T / np.sqrt(1 + draws[:, -1:] ** 2 * v)).sum(axis=1)
    below = softmax(log_likelihood + (z**2).sum(axis=1) / 2) @ (draws < TRUTH)
    return np.abs(below - 0.5) < 0.475


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    covered = np.array([is_covered(seed, rng) for seed in seeds("binary", 4800)])
    parts = {"The first 800 cohorts": covered[:800], "4,000 others": covered[800:]}
    shares = {name: part.mean(axis=0) for name, part in parts.items()}
    print(pd.DataFrame(shares, ["intercept", "treated", "age", "alpha"]).round(3))
