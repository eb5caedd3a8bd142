"""cox_fit and survreg against the answers that reference/event_models.R recorded."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import pyjm
from pyjm import DataWarning, InputError, cox_fit, survreg

R = json.loads((Path(__file__).parent / "reference" / "event_models.json").read_text())


@pytest.fixture
def tables(pbc2, pbc2_id):
    years, kind = pbc2_id.years, pbc2_id.status2 * (1 + pbc2_id.id % 3)
    subjects = pbc2_id.assign(
        whole=np.ceil(years),
        centre=pbc2_id.id % 20,
        kind=kind,
        lower=years.where(kind != 2),
        upper=(years + (kind == 3)).where(kind != 0),
    )
    stop = pbc2.groupby("id").year.shift(-1)
    rows = pbc2.assign(stop=stop.fillna(pbc2.years), event=pbc2.status2 * stop.isna())
    return {"subjects": subjects, "rows": rows}


def assert_agrees(actual, expected):
    assert_allclose(actual, np.array(expected, float), rtol=1e-6, atol=1e-200)


@pytest.mark.parametrize("case", R["cox"])
def test_cox_fit_matches_coxph(case, tables):
    r = R["cox"][case]
    fit = cox_fit(r["formula"], tables[r["table"]])
    if r["n"] < len(tables[r["table"]]):
        with pytest.warns(DataWarning, match="left out"):
            fit.coef()
    summary = fit.summary()
    assert f"n = {r['n']}," in str(summary)
    assert_agrees(fit._estimates.log_likelihoods, [r["loglik"][0], r["loglik"][-1]])
    assert_agrees(fit.concordance(), r["concordance"])
    assert list(fit.coef().index) == r.get("names", [])
    if "names" in r:
        assert list(summary.coefficients) == r["columns"]
        assert_agrees(summary.coefficients, r["coefficients"])
        assert_agrees(summary.conf_int, r["conf_int"])
        assert_agrees(summary.tests.statistic, r["tests"])


@pytest.mark.parametrize("case", R["survreg"])
def test_survreg_matches_r(case, tables):
    r = R["survreg"][case]
    fit = survreg(r["formula"], tables["subjects"], dist=r["dist"])
    summary = fit.summary()
    assert list(summary.coefficients) == r["columns"]
    # z and p follow from the rest, and a p of 1e-100 magnifies R's own rounding.
    assert_agrees(summary.coefficients.iloc[:, :-2], np.array(r["coefficients"])[:, :-2])
    assert_agrees(fit._estimates.log_likelihoods, r["loglik"])
    assert f"Loglik(model) = {r['loglik'][1]:.1f}" in str(summary)


EVENT = "Surv(years, status2) ~ drug + age"


def test_survreg_tests_and_time_ratios(pbc2_id):
    r = R["survreg"]["weibull right"]
    summary = survreg(EVENT, pbc2_id).summary(level=0.9)
    assert_agrees(summary.coefficients, r["coefficients"])
    assert_agrees(summary.tests.statistic, 2 * np.diff(r["loglik"]))
    value, error = np.array(r["coefficients"])[1:3, :2].T
    assert_agrees(summary.conf_int["upper .9"], np.exp(value + 1.644853627 * error))


@pytest.mark.parametrize("dist", ["weibull", "exponential", "lognormal", "loglogistic"])
@pytest.mark.parametrize("width", [1e-8, 1e-12])
def test_a_vanishing_interval_is_an_observed_event(dist, width, pbc2_id):
    interval = f'Surv(years, years + {width}, 3 * status2, type = "interval") ~ drug + age'
    narrow, exact = survreg(interval, pbc2_id, dist), survreg(EVENT, pbc2_id, dist)
    assert_agrees(narrow.coef(), exact.coef())
    assert_agrees(narrow.vcov(), exact.vcov())


def test_two_clusters_give_no_wald_test_of_two_coefficients(pbc2_id):
    summary = cox_fit(EVENT + " + cluster(sex)", pbc2_id).summary()
    assert "Wald test = nan on 2 df, p = nan" in str(summary)


def test_a_risk_set_by_hand():
    # The likelihood r / (2r + 1) × 1 / (r + 1) is highest at r² = 1/2.
    data = pd.DataFrame({"t": [1, 2, 3], "x": [1, 0, 1]})
    assert cox_fit("Surv(t) ~ x", data).coef()["x"] == pytest.approx(-np.log(2) / 2)


def test_an_outlier_that_leaves_before_any_event_changes_nothing(pbc2_id):
    outlier = pbc2_id[:1].assign(years=0.01, status2=0, age=99999.0)
    fit = cox_fit(EVENT, pd.concat([pbc2_id, outlier]))
    assert_agrees(fit.coef(), cox_fit(EVENT, pbc2_id).coef())


def test_a_far_censoring_time_ties_no_others(pbc2_id):
    far = pbc2_id.assign(years=pbc2_id.years.replace(pbc2_id.years.max(), 1e12))
    assert_agrees(cox_fit(EVENT, far).coef(), cox_fit(EVENT, pbc2_id).coef())


@pytest.mark.parametrize("fitter", [cox_fit, survreg])
def test_incomplete_rows_are_named_when_results_are_asked_for(fitter, pbc2_id):
    fit = fitter(EVENT, pbc2_id.assign(age=pbc2_id.age.drop(4)))
    with pytest.warns(DataWarning, match=r"age is missing in 1 row .*\(id 5; iloc 4\)"):
        assert "1 row deleted" in str(fit.summary())
    assert_agrees(fit.coef(), fitter(EVENT, pbc2_id.drop(4)).coef())


@pytest.mark.parametrize("fitter", [cox_fit, survreg])
@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("years ~ age", "must start as 'Surv"),
        ("Surv(years, 0 * status2) ~ age", "no events.*312 rows"),
        ("Surv(0 * years, status2) ~ age", "Every time.*is zero"),
        ("Surv(years - 0.12, status2) ~ age", r"negative in 1 row.*\(id 281;"),
        ("Surv(years / (id != 3), status2) ~ age", r"infinite in 1 row.*\(id 3;"),
        ("Surv(years, histologic) ~ age", "values 1, 2, 3, 4.*histologic == 4"),
        ("Surv(status2, years) ~ age", "status years has the values"),
        ("Surv(years, as.factor(ifelse(status2, 'dead', 'living'))) ~ age", "Say which are events"),
        ("Surv(sex, status2) ~ age", "sex must be one column of numbers"),
        ("Surv(years, status2, type = 'rigth') ~ age", "Did you mean 'right'"),
        ("Surv(years, status2) ~ age + (1 | id)", "random effects"),
        ("Surv(years, status2) ~ age:years", "years is part of the outcome"),
        ("Surv(years, status2) ~ age + I(2 * age)", r"I\(2 \* age\) is collinear with age"),
        ("Surv(years, status2) ~ age + status", "status.* separates"),
        ("Surv(years, status2) ~ age + I(id == 2)", r"I\(id == 2\)TRUE separates"),
        ("Surv(years, status2) ~ frailty(id)", "frailty"),
    ],
)
def test_both_refuse(fitter, formula, message, pbc2_id):
    with pytest.raises(InputError, match=message):
        fitter(formula, pbc2_id)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(years, status2, type = 'left') ~ age", "Use survreg"),
        ("Surv(1 + year, years, status2) ~ age", "stop time is not after the start"),
        ("Surv(years, status2) ~ sex + strata(sex)", "within strata.*sexfemale is constant"),
        ("Surv(years, status2 * (id != 281)) ~ age + first", "at risk.*is constant"),
        ("Surv(20 * (id > 99), 20 * (id > 99) + years, status2) ~ age + late", "not vary"),
    ],
)
def test_cox_fit_refuses(formula, message, pbc2_id):
    with pytest.raises(InputError, match=message):
        cox_fit(formula, pbc2_id.assign(first=pbc2_id.id == 281, late=pbc2_id.id > 99)).coef()


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        (EVENT, {"dist": "Weibull"}, "Did you mean 'weibull'"),
        (EVENT, {"distribution": "weibull"}, "Unknown keyword"),
        (EVENT + " - 1", {}, "needs its intercept"),
        (EVENT + " + strata(sex)", {"dist": "exponential"}, "has none"),
        (EVENT + " + strata(id == 2)", {}, "no events in the stratum id == 2=TRUE"),
        ("Surv(year, years, status2) ~ age", {}, "Use cox_fit"),
        ("Surv(years * (id != 1), status2) ~ age", {}, r"at time 0 in 1 row.*\(id 1;"),
        ("Surv(years, years / 2, type = 'interval2') ~ age", {}, "ends before it starts"),
        ("Surv(years, years, histologic, type = 'interval') ~ age", {}, r"must be 0 \(right"),
        ("Surv(years, 0 * status2, type = 'left') ~ 1", {}, "no finite estimate"),
        ("Surv(years, years, 2 * (years > 5), type = 'interval') ~ 1", {}, "no maximum"),
        ("Surv(1 + 0 * years) ~ age", {}, "no maximum"),
    ],
)
def test_survreg_refuses(formula, options, message, pbc2_id):
    with pytest.raises(InputError, match=message):
        survreg(formula, pbc2_id, **options).coef()


def test_r_spellings(pbc2_id):
    with pytest.raises(InputError, match="Unknown keyword 'ties'"):
        cox_fit(EVENT, pbc2_id, ties="breslow")
    with pytest.raises(InputError, match="'level'"):
        cox_fit(EVENT, pbc2_id).summary(**{"conf.int": 0.9})
    with pytest.raises(AttributeError, match="cox_fit"):
        pyjm.coxph  # noqa: B018
