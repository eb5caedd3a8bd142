"""Every family and link, written in SciPy. The other tests of the families run down this table."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import simulation as sim
from scipy import stats
from scipy.special import expit, logsumexp

import pyjm
from pyjm.design.responses import read_family
from pyjm.model.families import FAMILIES

TRIALS = 8
SCORES = np.array([0, 0.5, 2, 5])


class Ordinal:
    def __init__(self, eta, *cuts):
        self.eta, self.cuts = eta, np.array([-np.inf, 0, *cuts, np.inf])

    def logpmf(self, y):
        k, latent = SCORES.searchsorted(y), stats.logistic(self.eta)
        low, high = self.cuts[k], self.cuts[k + 1]
        by_tail = latent.sf(low) - latent.sf(high), latent.cdf(high) - latent.cdf(low)
        return np.log(np.where(low > self.eta, *by_tail))

    def rvs(self, random_state):
        latent = stats.logistic(self.eta).rvs(random_state=random_state)
        return SCORES[self.cuts.searchsorted(latent) - 1]


@dataclass
class Inflated:
    counts: object
    zero: float

    def logpmf(self, y):
        counted = np.log1p(-self.zero) + self.counts.logpmf(y)
        return logsumexp([counted, np.where(y == 0, np.log(self.zero), -np.inf)], axis=0)

    def rvs(self, random_state):
        y = self.positive_part(random_state)
        return y * (random_state.uniform(size=y.shape) > self.zero)

    def positive_part(self, rng):
        return self.counts.rvs(random_state=rng)


class Hurdle(Inflated):
    def logpmf(self, y):
        counted = np.log1p(-self.zero) + self.counts.logpmf(y) - self.counts.logsf(0)
        return np.where(y == 0, np.log(self.zero), counted)

    def positive_part(self, rng):
        return self.counts.ppf(rng.uniform(self.counts.cdf(0), 1))


def poisson(eta):
    return stats.poisson(np.exp(eta))


def nbinom(eta, size):
    return stats.nbinom(size, size / (size + np.exp(eta)))


@dataclass
class Row:
    """``law(η, *φ)`` is a SciPy distribution."""

    family: str
    law: Callable
    phi: dict = field(default_factory=dict)
    response: str = "{0}"
    intercept: float = 0.5
    etas: tuple = (-12, -3, 0.3, 3, 12)  # as far out as SciPy itself is accurate
    ys: tuple = (0, 1, 2, 7, 150, 100_000)

    @property
    def ours(self):
        return read_family(self.family).with_levels([f"{score:g}" for score in SCORES])

    @property
    def trials(self):
        return TRIALS if str(TRIALS) in self.response else 1

    def at(self, eta):
        return self.law(eta, *self.phi.values())


def binomial(link, inverse, etas):
    def law(eta):
        return stats.binom(TRIALS, inverse(eta))

    return Row(f"binomial(link = {link})", law, etas=etas, intercept=-0.7, **SUCCESSES)


REAL = {"ys": (-1e6, -40, -1, 0, 0.3, 40, 1e6)}
SUCCESSES = {"response": f"cbind({{0}}, {TRIALS} - {{0}})", "ys": (0, 1, 7, 8)}
ZERO, SIZE = {"zero probability": 0.25}, {"size": 2.5}

ROWS = [
    Row("gaussian", stats.norm, {"sigma": 0.5}, **REAL),
    Row("censored_normal", stats.norm, {"sigma": 0.5}, "cbind({0}, {0}_code)", **REAL),
    Row("student_t", lambda eta, s, df: stats.t(df, eta, s), {"sigma": 0.5, "df": 5}, **REAL),
    Row(
        "gamma",
        lambda eta, shape: stats.gamma(shape, scale=np.exp(eta) / shape),
        {"shape": 4},
        ys=(1e-100, 1e-3, 1, 7, 1e9),
    ),
    Row(
        "beta",
        lambda eta, precision: stats.beta(precision * expit(eta), precision * expit(-eta)),
        {"precision": 12},
        intercept=-0.7,
        ys=(1e-100, 1e-3, 0.4, 1 - 1e-15),
    ),
    binomial("logit", expit, (-300, -3, 0.3, 12)),
    binomial("probit", stats.norm.cdf, (-30, -3, 0.3, 4.5)),
    binomial("cloglog", stats.gumbel_l.cdf, (-300, -3, 0.3, 2.5)),
    Row(
        "beta_binomial",
        lambda eta, size: stats.betabinom(TRIALS, size * expit(eta), size * expit(-eta)),
        {"precision": 6},
        **SUCCESSES,
    ),
    Row("ordinal", Ordinal, {"cut 0.5|2": 1, "cut 2|5": 2.5}, etas=(-300, 0.3, 300), ys=SCORES),
    Row("poisson", poisson),
    Row("negative_binomial", nbinom, SIZE),
    Row(
        "overdispersed_poisson",
        lambda eta, times: nbinom(eta, np.exp(eta) / (times - 1)),
        {"dispersion": 2.5},
    ),
    Row("zero_inflated_poisson", lambda eta, zero: Inflated(poisson(eta), zero), ZERO),
    Row(
        "zero_inflated_negative_binomial",
        lambda eta, size, zero: Inflated(nbinom(eta, size), zero),
        SIZE | ZERO,
        intercept=1.5,
    ),
    Row("hurdle_poisson", lambda eta, zero: Hurdle(poisson(eta), zero), ZERO),
    Row(
        "hurdle_negative_binomial",
        lambda eta, size, zero: Hurdle(nbinom(eta, size), zero),
        SIZE | ZERO,
    ),
]
TABLE = {row.family: row for row in ROWS}

SLOPE, SD, ALPHA = 0.1, 0.7, 0.8


def cohort(n, **rows):
    """(visits, events). Each keyword is a marker, and the hazard follows the first."""
    rng = np.random.default_rng(0)
    subjects = sim.draw_subjects(rng, n)
    b = rng.normal(0, SD, (len(rows), n))
    event = sim.draw_times(
        rng, lambda t: 1 + subjects.log_baseline(t) + ALPHA * (b[0, :, None] + SLOPE * t)
    )
    stop = np.minimum(event, rng.uniform(4, 10, n))
    visits = sim.draw_visits(rng, subjects, stop)[["id", "time"]]
    for (name, row), own in zip(rows.items(), b, strict=True):
        eta = (row.intercept + own[visits.id - 1] + SLOPE * visits.time).to_numpy()
        y = row.at(eta).rvs(random_state=rng)
        if "code" in row.response:
            y, visits[f"{name}_code"] = y.clip(0.2, 2), (y < 0.2) + 2 * (y > 2)
        visits[name] = y
    events = sim.baseline_table(subjects, stop=stop, event=event <= stop)
    return visits.merge(events[["id", "treated", "age"]]), events


def joint(visits, events, rows, independent=False, **options):
    formulas = [f"{row.response.format(name)} ~ time + (1 | id)" for name, row in rows.items()]
    families = [row.family for row in rows.values()]
    mixed = pyjm.mvglmer(formulas, visits, families, independent=independent)
    cox = pyjm.cox_fit("Surv(stop, event) ~ treated + age", events)
    return pyjm.mv_joint_model_bayes(mixed, cox, "time", progress=False, **options)


def assert_can_be_used(fit, visits, rows, folder):
    """Everything that is done with a fit, judged as far as a short run allows."""
    names = [row.response.format(name) for name, row in rows.items()]
    early = visits[(visits.id <= 3) & (visits.time < 3)]
    survival = pyjm.survfit_jm(fit, early, [4, 6], 3).table
    assert survival["mean"].between(0.01, 0.9999).all()
    forecast = fit.predict(early, [4, 6], last_time=3)
    assert np.isfinite(forecast.select_dtypes(float)).all(axis=None)
    assert (forecast.lower < forecast["mean"]).all()
    assert (forecast["mean"] < forecast.upper).all()
    assert (forecast.prediction_lower < forecast.prediction_upper).all()

    simulated = fit.simulate(2).measurements
    check = fit.plot("ppc_markers", level=0.99, return_values=True)
    for name, row in zip(names, rows.values(), strict=True):
        values = simulated.value[simulated.outcome == name].to_numpy()
        assert len(values) > len(visits)
        assert row.ours.is_valid(values, np.full(len(values), TRIALS * (row.trials > 1))).all()
        own = check[check.title == name]
        assert own.observed.between(own.lower - 1e-12, own.upper + 1e-12).mean() > 0.8
        assert list(fit.summary().longitudinal[name].index[2:]) == list(row.phi)
        residuals = fit.residuals(name, standardised=True)
        assert abs(residuals.mean()) < 0.15
        assert 0.7 < residuals.std() < 1.4

    fit.save(folder / "fit", include_data=True)
    loaded = pyjm.load_fit(folder / "fit")
    assert str(loaded.summary()) == str(fit.summary())
    pd.testing.assert_frame_equal(loaded.predict(early, [4, 6], last_time=3), forecast)
    criteria = pyjm.compare_jm(loaded, draws=250).iloc[0]
    assert np.isfinite(criteria).all()
    return criteria


def test_every_family_and_link_has_a_row():
    offered = {(f.name, link) for f in FAMILIES.values() for link in (f.link, *f.other_links)}
    assert {(row.ours.name, row.ours.link) for row in ROWS} == offered
