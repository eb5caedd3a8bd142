"""Short fits of awkward models, and random effects integrated out with none of pyjm's code."""

from dataclasses import dataclass
from functools import cache
from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import BSpline
from scipy.special import expit

import pyjm

BILIRUBIN = "log(serBilir) ~ year + (year | id)"
SHORT = {"draws": 20, "warmup": 20, "progress": False}


def short(fitter, *arguments, **keywords):
    with pytest.warns(pyjm.ConvergenceWarning):
        return fitter(*arguments, **keywords | SHORT)


def rich_tables():
    """Subjects with ids in text, who enter late and whose dose changes once."""
    visits, events = (pyjm.load_data(name).query("id <= 160") for name in ("pbc2", "pbc2.id"))
    first = events.assign(start=0.1 * events.years, stop=0.4 * events.years, status2=0, dose=1.0)
    second = events.assign(start=first.stop, stop=events.years, dose=events.albumin / 3)
    rows = pd.concat([first, second], ignore_index=True)
    return tuple(table.assign(id="patient-" + table.id.astype(str)) for table in (visits, rows))


@cache
def rich_fit():
    visits, rows = rich_tables()
    return short(
        pyjm.mv_joint_model_bayes,
        pyjm.mvglmer([BILIRUBIN, "spiders ~ year + (1 | id)"], visits, ["gaussian", "binomial"]),
        pyjm.cox_fit("Surv(start, stop, status2) ~ dose + strata(drug) + cluster(id)", rows),
        "year",
        formulas={"log(serBilir)": ["value", "slope"], "spiders": ["value", "area"]},
        interactions={"log(serBilir)_value": "~ 0 + tve(stop, df = 4)"},
        trans_funs={"spiders_value": "expit"},
    )


@cache
def interval_fit():
    """Events are known to the whole year, and the subjects are in a column called subject."""
    visits, events = (
        pyjm.load_data(name).rename(columns={"id": "subject"}).query("subject <= 160")
        for name in ("pbc2", "pbc2.id")
    )
    events["lower"] = np.where(events.status2, np.floor(events.years), events.years)
    events["upper"] = np.where(events.status2, events.lower + 1, np.nan)
    events["code"] = 3 * events.status2
    mixed = pyjm.mvglmer(BILIRUBIN.replace("id", "subject"), visits)
    event = pyjm.survreg('Surv(lower, upper, code, type = "interval") ~ age', events)
    return short(pyjm.mv_joint_model_bayes, mixed, event, "year"), visits, events


@dataclass
class Sample:
    """(θ, b) given one subject's bilirubin. Arrays broadcast to (draws, b's, times)."""

    theta: dict
    lines: np.ndarray  # β + b: bilirubin's intercept and slope, then those of spiders
    log_marginal: np.ndarray  # of the bilirubin, for each θ

    def bilirubin(self, t):
        return self.lines[0] + self.lines[1] * t

    def log_odds(self, t):
        return self.lines[2] + self.lines[3] * t

    def log_spiders(self, visits):
        seen = visits.dropna(subset="spiders")
        p = expit(self.log_odds(seen.year.to_numpy()))
        return np.log(np.where(seen.spiders == "Yes", p, 1 - p)).sum(axis=-1)

    def spline(self, t, first, last, stratum=0):
        knots = first + (last - first) * np.arange(-3, 18) / 14
        coefficients = self.theta["bs_gammas"][:, 17 * stratum : 17 * stratum + 17]
        return BSpline(knots, coefficients.T, 3)(np.clip(t, first, last)).T[:, None]

    def __getitem__(self, block):
        return self.theta[block].T[..., None, None]


def given_bilirubin(fit, visits, size=100_000):
    """Exact draws from the normal distribution of b, for every θ."""
    blocks = ["betas", "sigmas", "D", *["gammas", "alphas", "bs_gammas"] * hasattr(fit, "coef")]
    theta = {block: fit.draws(block).to_numpy() for block in blocks}
    beta, q = theta["betas"], {3: 2, 6: 3}[theta["D"].shape[1]]
    D, (i, j) = np.zeros((len(beta), q, q)), np.tril_indices(q)
    D[:, i, j] = D[:, j, i] = theta["D"]
    Z = np.c_[np.ones(len(visits)), visits.year, np.zeros(len(visits))][:, :q]
    residuals = np.log(visits.serBilir.to_numpy()) - beta[:, :2] @ Z[:, :2].T
    V = Z @ D @ Z.T + theta["sigmas"][:, :, None] ** 2 * np.eye(len(visits))
    gain, solved = D @ Z.T, np.linalg.solve(V, residuals[..., None])
    root = np.linalg.cholesky(D - gain @ np.linalg.solve(V, gain.mT))
    noise = np.random.default_rng(0).normal(size=(len(beta), q, size // len(beta) // 2))
    b = gain @ solved + root @ np.concatenate([noise, -noise], axis=-1)
    lines = beta[..., None] + np.pad(b, [(0, 0), (0, beta.shape[1] - q), (0, 0)])
    squares = (residuals * solved[..., 0]).sum(axis=1)
    log_marginal = -(squares + np.linalg.slogdet(2 * np.pi * V)[1]) / 2
    return Sample(theta, lines.transpose(1, 0, 2)[..., None], log_marginal)


def cumulative(log_hazard, start, stop, breaks=()):
    x, w = np.polynomial.legendre.leggauss(12)
    cuts = np.unique([start, stop, *(t for t in breaks if start < t < stop)])
    pieces = [((a + b) / 2, (b - a) / 2) for a, b in pairwise(cuts)]
    return sum(np.exp(log_hazard(middle + half * x)) @ w * half for middle, half in pieces)


def value_hazard(s, covariates, end):
    """With the value of bilirubin, and a baseline from 0 to ``end``."""
    linear = np.tensordot(np.array(covariates, float), s["gammas"], 1)
    return lambda t: s.spline(t, 0, end) + linear + s["alphas"][0] * s.bilirubin(t)


def rich_hazard(s, drug, dose):
    rows = rich_tables()[1]
    own, margin = rows[rows.drug == drug], 0.1 * rows.stop.std()
    low, high = rows.stop.min() - margin, rows.stop.max() + margin
    tve = BSpline(low + (high - low) * np.arange(-2, 7) / 4, s.theta["alphas"][:, :6].T, 2)
    slope, value, area = s["alphas"][6:]

    def log_hazard(t):
        return (
            s.spline(t, own.start.min(), own.stop.max(), int(drug == "D-penicil"))
            + s["gammas"][0] * dose(t)
            + tve(t.clip(low, high)).T[:, None] * s.bilirubin(t)
            + slope * s.lines[1]
            + value * expit(s.log_odds(t))
            + area * s.log_odds(t / 2) * t
        )

    return log_hazard


def normalised(log_weights):
    """Each θ counts equally."""
    weights = np.exp(log_weights - log_weights.max(axis=1, keepdims=True))
    return weights / weights.sum(axis=1, keepdims=True) / len(weights)


def assert_summarises(row, values, weights, draws):
    """Within four Monte Carlo errors, counting just one independent sample for each draw."""
    mean = (weights * values).sum()
    assert abs(row["mean"] - mean) < 4 * np.sqrt((weights * (values - mean) ** 2).sum() / draws)
    for name, p in [("median", 0.5), ("lower", 0.025), ("upper", 0.975)]:
        if name in row:
            error = 4 * np.sqrt(p * (1 - p) / draws)
            # The two shares differ where survival underflows to 0.
            assert weights[values < row[name]].sum() - error < p
            assert weights[values <= row[name]].sum() + error > p


def assert_forecasts_bilirubin(row, s, weights, draws):
    values = s.bilirubin(row["time"])[..., 0]
    assert_summarises(row, values, weights, draws)
    for name, p in [("prediction_lower", 0.025), ("prediction_upper", 0.975)]:
        share = (weights * stats.norm.cdf(row[name], values, s.theta["sigmas"])).sum()
        assert abs(share - p) < 4 * np.sqrt(p * (1 - p) / draws)
