"""Cohorts drawn from a known joint model, with none of pyjm's code."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.integrate import cumulative_trapezoid
from scipy.special import expit

BETAS = {"y": (0.5, 0.2), "yes": (-1.6, 0.2), "count": (0.5, 0.1)}
SIGMA = 0.35
GAMMAS = {"treated": -0.4, "age": 0.04}
# Intercept and slope of y, then the intercepts of yes and count.
SDS = np.array([1.0, 0.2, 2.5, 0.6])
D = np.outer(SDS, SDS) * (0.4 + 0.6 * np.eye(4))


@dataclass
class Subjects:
    """The truth about each subject, as columns that broadcast against a row of times."""

    b: np.ndarray
    treated: np.ndarray
    age: np.ndarray

    def level(self, t):
        return BETAS["y"][0] + self.b[0] + self.slope() * t

    def slope(self):
        return BETAS["y"][1] + self.b[1]

    def area(self, t):
        return self.level(t / 2) * t

    def log_odds(self, t):
        return BETAS["yes"][0] + self.b[2] + BETAS["yes"][1] * t

    def log_rate(self, t):
        return BETAS["count"][0] + self.b[3] + BETAS["count"][1] * t

    def log_baseline(self, t):
        """With the covariates' effects."""
        return -4.0 + 0.05 * t + GAMMAS["treated"] * self.treated + GAMMAS["age"] * (self.age - 50)


def draw_subjects(rng, n):
    b = rng.multivariate_normal(np.zeros(4), D, n).T[..., None]
    return Subjects(b, rng.integers(2, size=(n, 1)), rng.normal(50, 10, (n, 1)))


def draw_times(rng, log_hazard, horizon=15.0):
    """Invert each subject's cumulative hazard on a fine grid. Past the horizon is infinity."""
    grid = np.linspace(0, horizon, 601)
    cumulative = cumulative_trapezoid(np.exp(log_hazard(grid)), grid, initial=0)
    return np.array([np.interp(rng.exponential(), row, grid, right=np.inf) for row in cumulative])


def draw_visits(rng, subjects, until, since=0.0):
    """About yearly visits, from ``since`` for as long as each subject is followed."""
    n = len(until)
    t = (
        np.reshape(since, (-1, 1))
        + np.arange(15)
        + np.c_[np.zeros(n), rng.uniform(-0.3, 0.3, (n, 14))]
    )
    columns = {
        "id": np.arange(1, n + 1)[:, None],
        "time": t,
        "treated": subjects.treated,
        "y": rng.normal(subjects.level(t), SIGMA),
        "yes": rng.binomial(1, expit(subjects.log_odds(t))),
        "count": rng.poisson(np.exp(subjects.log_rate(t))),
    }
    is_seen = t <= until[:, None]
    return pd.DataFrame({k: np.broadcast_to(v, t.shape)[is_seen] for k, v in columns.items()})


def baseline_table(subjects, **columns):
    covariates = {"treated": subjects.treated[:, 0], "age": subjects.age[:, 0]}
    return pd.DataFrame({"id": np.arange(1, len(subjects.age) + 1), **covariates, **columns})


def panel(n, markers=10, seed=0):
    """As ``cohort``, with normal markers y0, y1, ..., each with a random intercept and slope."""
    rng = np.random.default_rng(seed)
    subjects = draw_subjects(rng, n)
    correlation = np.kron(0.4 + 0.6 * np.eye(markers), 0.3 + 0.7 * np.eye(2))
    b = rng.multivariate_normal(np.zeros(2 * markers), correlation, n).reshape(n, markers, 2)
    lines, alphas = BETAS["y"] + b * SDS[:2], np.linspace(-0.3, 0.5, markers)
    level, slope = (alphas @ lines).T[..., None]
    event = draw_times(rng, lambda t: subjects.log_baseline(t) + level + slope * t)
    stop = np.minimum(event, rng.uniform(4, 14, n))
    visits = draw_visits(rng, subjects, stop)[["id", "time"]]
    own = lines[visits.id - 1]
    values = rng.normal(own[..., 0] + own[..., 1] * visits[["time"]].to_numpy(), SIGMA)
    visits = visits.assign(**{f"y{k}": column for k, column in enumerate(values.T)})
    return visits, baseline_table(subjects, stop=stop, event=event <= stop)


def cohort(n, association=lambda s, t: 1.2 * s.level(t), seed=0):
    """(visits, events) under right censoring. The event table has stop and event."""
    rng = np.random.default_rng(seed)
    subjects = draw_subjects(rng, n)
    event = draw_times(rng, lambda t: subjects.log_baseline(t) + association(subjects, t))
    stop = np.minimum(event, rng.uniform(4, 14, n))
    return draw_visits(rng, subjects, stop), baseline_table(
        subjects, stop=stop, event=event <= stop
    )
