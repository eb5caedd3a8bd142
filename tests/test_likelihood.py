"""The model's log likelihood against plain SciPy, written from the equations."""

from types import SimpleNamespace

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro import handlers
from scipy import stats
from scipy.integrate import quad
from scipy.interpolate import BSpline
from scipy.special import expit

import pyjm

pytestmark = pytest.mark.usefixtures("unsampled")

BILIRUBIN = "log(serBilir) ~ year + (year | id)"
COX = "Surv(years, status2) ~ drug + age"


@pytest.fixture
def visits(pbc2):
    return pbc2[pbc2.id <= 14].copy()


@pytest.fixture
def events(pbc2_id):
    return pbc2_id[pbc2_id.id <= 14].copy()


def joint(mixed, event, **options):
    return pyjm.mv_joint_model_bayes(mixed, event, "year", **{"quadrature_nodes": 180} | options)


def at_random_values(fit, **given):
    """Run the NumPyro model at arbitrary values, and read off the parameters in user units."""
    rng = np.random.default_rng(0)
    model = fit._model
    values = {name: rng.normal(0, 0.15, value.shape) for name, value in model.start.items()}
    values |= {n: np.exp(values[n]) for n in ("sd", "error_precision", "smoothing") if n in values}
    values |= given
    with jax.enable_x64(True):
        trace = handlers.trace(handlers.substitute(fit._model.__call__, values)).get_trace()
        sites = {name: np.asarray(site["value"]) for name, site in trace.items()}
        sites |= {
            n: np.asarray(s["fn"].log_factor) for n, s in trace.items() if s.get("is_observed")
        }
        sites["log_prior_b"] = float(trace["b"]["fn"].log_prob(values["b"]))
    sites["b"] = model.longitudinal.random_basis @ sites["b"]
    return SimpleNamespace(**sites)


def log_baseline(coefficients, first, last):
    knots = first + (last - first) * np.arange(-3, 18) / 14
    return BSpline(knots, coefficients, 3)


def cumulative(log_hazard, start, stop, breaks=()):
    inside = [t for t in breaks if start < t < stop] or None
    return quad(
        lambda t: np.exp(log_hazard(t)), start, stop, points=inside, limit=500, epsabs=1e-11
    )[0]


def right_censored(p, events, association, breaks=lambda row: ()):
    """Each subject's log likelihood under ~ drug + age, plus association(i, row, t)."""
    spline = log_baseline(p.bs_gammas, 0, events.years.max())
    result = []
    for i, row in enumerate(events.itertuples()):

        def log_hazard(t, i=i, row=row):
            return (
                spline(t) + p.gammas @ [row.drug == "D-penicil", row.age] + association(i, row, t)
            )

        survived = cumulative(log_hazard, 0, row.years, [*breaks(row), *spline.t])
        result.append(row.status2 * log_hazard(row.years) - survived)
    return result


def line(p, i, t):
    return p.betas[0] + p.b[0, i] + (p.betas[1] + p.b[1, i]) * t


def test_three_families_and_the_event(visits, events):
    visits["trials"] = 4
    formulas = [
        BILIRUBIN,
        "spiders ~ year + (1 | id)",
        "platelets ~ year + offset(log(albumin)) + (1 | id)",
        "cbind(histologic, trials - histologic) ~ 1 + (1 | id)",
    ]
    mixed = pyjm.mvglmer(formulas, visits, ["gaussian", "binomial", "poisson", "binomial"])
    p = at_random_values(joint(mixed, pyjm.cox_fit(COX, events), formulas={"platelets": []}))

    i, t = visits.id.to_numpy() - 1, visits.year.to_numpy()
    spiders = visits.spiders.map({"No": 0, "Yes": 1}).astype(float)

    def log_odds(i, t):
        return p.betas[2] + p.betas[3] * t + p.b[2, i]

    rate = visits.albumin * np.exp(p.betas[4] + p.betas[5] * t + p.b[3, i])
    expected = [
        stats.norm.logpdf(np.log(visits.serBilir), line(p, i, t), p.sigmas[0]),
        stats.bernoulli.logpmf(spiders, expit(log_odds(i, t))),
        stats.poisson.logpmf(visits.platelets, rate),
        stats.binom.logpmf(visits.histologic, 4, expit(p.betas[6] + p.b[4, i])),
    ]
    found = [p.marker_1, p.marker_2, p.marker_3, p.marker_4]
    np.testing.assert_allclose(found, [np.nansum(values) for values in expected], rtol=1e-11)

    def association(i, row, t):
        return p.alphas @ [line(p, i, t), log_odds(i, t), p.betas[6] + p.b[4, i]]

    np.testing.assert_allclose(p.event, right_censored(p, events, association), atol=1e-6)


def test_random_effects_are_normal_with_the_reported_covariance(visits):
    fit = pyjm.mvglmer([BILIRUBIN, "albumin ~ year + (year || id)"], visits)
    p = at_random_values(fit)
    D = np.zeros((4, 4))
    D[np.tril_indices(4)] = p.D
    D += np.tril(D, -1).T
    assert D[3, 2] == 0
    assert np.count_nonzero(D) == 14
    jacobian = 14 * np.linalg.slogdet(fit._model.longitudinal.random_basis)[1]
    expected = stats.multivariate_normal(cov=D).logpdf(p.b.T).sum() + jacobian
    assert p.log_prior_b == pytest.approx(expected, rel=1e-10)


def test_the_default_rule_is_close_to_the_integral(visits, events):
    mixed, cox = pyjm.mvglmer(BILIRUBIN, visits), pyjm.cox_fit(COX, events)
    p = at_random_values(pyjm.mv_joint_model_bayes(mixed, cox, "year"))
    expected = right_censored(p, events, lambda i, row, t: p.alphas[0] * line(p, i, t))
    np.testing.assert_allclose(p.event, expected, rtol=0.02)


def area(p, i, start, stop):
    return quad(lambda s: line(p, i, s), start, stop)[0]


TERMS = {
    "slope": lambda p, i, t: p.betas[1] + p.b[1, i],
    "area": lambda p, i, t: area(p, i, 0, t),
    "area(average = TRUE)": lambda p, i, t: area(p, i, 0, t) / t,
    "area(window = 2)": lambda p, i, t: area(p, i, max(t - 2, 0), t),
    "area(2, TRUE)": lambda p, i, t: area(p, i, max(t - 2, 0), t) / min(t, 2),
    "value(lag = 1.5)": lambda p, i, t: line(p, i, max(t - 1.5, 0)),
    "area(lag = 1.5)": lambda p, i, t: area(p, i, 0, max(t - 1.5, 0)),
}


@pytest.mark.parametrize("term", TERMS)
def test_association_terms(visits, events, term):
    mixed, cox = pyjm.mvglmer(BILIRUBIN, visits), pyjm.cox_fit(COX, events)
    p = at_random_values(joint(mixed, cox, formulas={"log(serBilir)": term}))
    expected = right_censored(
        p, events, lambda i, row, t: p.alphas[0] * TERMS[term](p, i, t), lambda row: (1.5, 2)
    )
    np.testing.assert_allclose(p.event, expected, atol=1e-5)


def test_random_effects_as_terms(visits, events):
    mixed, cox = pyjm.mvglmer(BILIRUBIN, visits), pyjm.cox_fit(COX, events)
    p = at_random_values(joint(mixed, cox, formulas={"log(serBilir)": "ranef"}))
    expected = right_censored(p, events, lambda i, row, t: p.alphas @ p.b[:, i])
    np.testing.assert_allclose(p.event, expected, atol=1e-6)


FUNCTIONS = {"identity": float, "expit": expit, "exp": np.exp, "abs": abs, "sqrt": np.sqrt}
FUNCTIONS |= {"log": np.log, "log2": np.log2, "log10": np.log10}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_transformed_terms_with_an_interaction(visits, events, name):
    mixed, cox = pyjm.mvglmer("albumin ~ year + (year | id)", visits), pyjm.cox_fit(COX, events)
    options = {"trans_funs": {"albumin": name}, "interactions": {"albumin_value": "~ drug"}}
    p = at_random_values(joint(mixed, cox, **options))

    def association(i, row, t):
        return p.alphas @ [1, row.drug == "D-penicil"] * FUNCTIONS[name](line(p, i, t))

    assert p.domain == 0
    np.testing.assert_allclose(p.event, right_censored(p, events, association), atol=1e-6)


def test_the_log_of_a_negative_term_has_no_density(visits, events):
    mixed, cox = pyjm.mvglmer("albumin ~ year + (year | id)", visits), pyjm.cox_fit(COX, events)
    fit = joint(mixed, cox, trans_funs={"albumin": "log"})
    effects = np.zeros((2, 14))
    assert at_random_values(fit, b=effects).domain == 0
    effects[0, 3] = -20  # one subject's albumin, far below zero
    assert at_random_values(fit, b=effects).domain == -np.inf


def test_a_time_varying_effect(visits, events):
    mixed, cox = pyjm.mvglmer(BILIRUBIN, visits), pyjm.cox_fit(COX, events)
    interaction = {"log(serBilir)_value": "~ 0 + tve(years, df = 4)"}
    p = at_random_values(joint(mixed, cox, interactions=interaction))
    margin = 0.1 * events.years.std()
    first, last = events.years.min() - margin, events.years.max() + margin
    alpha = BSpline(first + (last - first) * np.arange(-2, 7) / 4, p.alphas, 2)

    def association(i, row, t):
        return alpha(max(t, first)) * line(p, i, t)

    np.testing.assert_allclose(p.event, right_censored(p, events, association), atol=1e-5)


def test_an_effect_that_steps_in_time(visits, events):
    mixed, cox = pyjm.mvglmer(BILIRUBIN, visits), pyjm.cox_fit(COX, events)
    p = at_random_values(joint(mixed, cox, interactions={"log(serBilir)": "~ I(years > 3)"}))
    expected = right_censored(
        p, events, lambda i, row, t: p.alphas @ [1, t > 3] * line(p, i, t), lambda row: [3]
    )
    np.testing.assert_allclose(p.event, expected, atol=1e-6)


@pytest.mark.parametrize("term", ["value", "area", "value(lag = 0.3)"])
def test_covariates_are_carried_forward_and_steps_are_found(visits, events, term):
    formula = "log(serBilir) ~ year + albumin + I(year >= age / 20) + (year | id)"
    mixed, cox = pyjm.mvglmer(formula, visits), pyjm.cox_fit(COX, events)
    p = at_random_values(joint(mixed, cox, formulas={"log(serBilir)": term}))
    history = {
        i: (rows.year.to_numpy(), rows.albumin.to_numpy()) for i, rows in visits.groupby("id")
    }
    lag = 0.3 * ("lag" in term)

    def association(i, row, t):
        (times, albumin), t = history[row.id], max(t - lag, 0)
        if term == "area":
            held = np.diff(np.minimum(np.r_[times, np.inf], t))
            extra = [albumin @ held, max(t - row.age / 20, 0)]
            return p.alphas[0] * (line(p, i, t / 2) * t + p.betas[2:] @ extra)
        extra = [albumin[times <= t][-1], t >= row.age / 20]
        return p.alphas[0] * (line(p, i, t) + p.betas[2:] @ extra)

    def breaks(row):
        return np.r_[history[row.id][0], row.age / 20] + lag

    np.testing.assert_allclose(p.event, right_censored(p, events, association, breaks), atol=1e-6)


@pytest.mark.parametrize("width", [2.0, 1e-3, 1e-12])
def test_every_kind_of_censoring(visits, events, width):
    events["code"] = np.arange(14) % 4
    events["upper"] = np.where(events.code == 3, events.years + width, np.nan)
    model = pyjm.survreg('Surv(years, upper, code, type = "interval") ~ age', events)
    p = at_random_values(joint(pyjm.mvglmer(BILIRUBIN, visits), model))
    spline = log_baseline(p.bs_gammas, 0, events[["years", "upper"]].max(axis=None))
    expected = []
    for i, row in enumerate(events.itertuples()):

        def log_hazard(t, i=i, row=row):
            return spline(t) + p.gammas[0] * row.age + p.alphas[0] * line(p, i, t)

        survived = cumulative(log_hazard, 0, row.years, spline.t)
        if row.code == 3:
            within = cumulative(log_hazard, row.years, row.upper, spline.t)
            expected.append(-survived + np.log(-np.expm1(-within)))
        else:
            by_code = [-survived, log_hazard(row.years) - survived, np.log(1 - np.exp(-survived))]
            expected.append(by_code[row.code])
    np.testing.assert_allclose(p.event, expected, atol=1e-6)


def test_delayed_entry_changing_covariates_gaps_strata_and_an_offset(visits, events):
    first = events.assign(start=0.1 * events.years, stop=0.4 * events.years, status2=0, dose=1.0)
    second = events.assign(
        start=np.where(events.id > 4, 0.4, 0.6) * events.years, stop=events.years
    )
    rows = pd.concat([first, second.assign(dose=events.albumin)])
    cox = pyjm.cox_fit("Surv(start, stop, status2) ~ dose + offset(age / 50) + strata(drug)", rows)
    p = at_random_values(joint(pyjm.mvglmer(BILIRUBIN, visits), cox))
    expected = np.zeros(14)
    for s, (_, stratum) in enumerate(rows.groupby("drug", observed=True)):
        spline = log_baseline(
            p.bs_gammas.reshape(2, -1)[s], stratum.start.min(), stratum.stop.max()
        )
        for row in stratum.itertuples():

            def log_hazard(t, row=row, spline=spline):
                covariates = p.gammas[0] * row.dose + row.age / 50
                return spline(t) + covariates + p.alphas[0] * line(p, row.id - 1, t)

            survived = cumulative(log_hazard, row.start, row.stop, spline.t)
            expected[row.id - 1] += row.status2 * log_hazard(row.stop) - survived
    np.testing.assert_allclose(p.event, expected, atol=1e-6)
