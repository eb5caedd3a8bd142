"""Association terms and the layout of follow-up, without sampling."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_model
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.differentiate import derivative
from scipy.integrate import quad_vec

import pyjm
from pyjm.design.intervals import _radau

pytestmark = pytest.mark.usefixtures("unsampled")

B = "log(serBilir)"
SLOPE = {"fixed": "~ 1", "random": "~ 1", "indFixed": 2, "indRandom": 2, "name": "slope"}
AREA = {
    "fixed": "~ 0 + year + I(year^2/2)",
    "random": "~ 0 + year",
    "indFixed": [1, 2],
    "indRandom": 1,
    "name": "area",
}


def joint(mixed, cox, **options):
    return pyjm.mv_joint_model_bayes(mixed, cox, "year", **options)


def test_hand_written_and_derived_terms_give_the_same_model(mixed2, cox):
    derived = joint(mixed2, cox, formulas={B: ["value", "slope"], "spiders": "area"})
    by_hand = joint(mixed2, cox, formulas={B: ["value", SLOPE], "spiders": AREA})
    assert_same_model(derived, by_hand)
    assert derived._record.hazard.alpha_names == by_hand._record.hazard.alpha_names


@pytest.mark.parametrize(
    "curve",
    [
        "ns(year, 3) * sex",
        "bs(year, 5, B = c(0, 12))",
        "poly(year, 3) * age",
        "sqrt(year)",
        "pmax(year - 2, 0)",
    ],
)
def test_slopes_and_areas_equal_scipys_derivatives_and_integrals(pbc2, cox, pbc2_id, curve):
    mixed = pyjm.mvglmer(f"{B} ~ {curve} + (ns(year, 2) | id)", pbc2)
    hazard = joint(mixed, cox, formulas={B: ["slope", "area"]})._record.hazard.arrays
    outcome = mixed._record.markers[0]
    longest = pbc2_id.years.argmax()  # whose last node is past every knot
    for i, node in [(0, 0), (2, 7), (longest, -1)]:
        time = pbc2_id.years[i] * (1 - _radau(15)[0][node])

        def design(t, i=i):
            eta = outcome.predictor(pbc2_id.iloc[[i] * np.size(t)].assign(year=np.ravel(t)))
            return np.vstack([eta.X, eta.Z]).reshape(-1, *np.shape(t))

        found = [
            np.r_[t.predictor.X[:, node, i], t.predictor.Z[:, node, i]] for t in hazard.associations
        ]
        slopes = [
            derivative(lambda t, j=j, x=x: design(t)[j] - x, time, initial_step=time / 1000).df
            for j, x in enumerate(design(time))  # less x, or SciPy's rounding tilts a constant
        ]
        np.testing.assert_allclose(found[0], slopes, rtol=1e-5, atol=1e-8)
        np.testing.assert_allclose(found[1], quad_vec(design, 0, time)[0], rtol=1e-6, atol=1e-7)


def test_terms_at_time_zero(pbc2, pbc2_id):
    pbc2_id.loc[9, "years"] = 0  # id 10 has only a first visit
    mixed = pyjm.mvglmer(f"{B} ~ year + I(year^2) + (year | id)", pbc2)
    cox = pyjm.cox_fit("Surv(years, status2) ~ 1", pbc2_id)
    fit = joint(mixed, cox, formulas={B: ["slope", "area", "area(average = TRUE)"]})
    found = [term.predictor.X[:, -1, 9] for term in fit._record.hazard.arrays.associations]
    np.testing.assert_allclose(found, [[0, 1, 0], [0, 0, 0], [1, 0, 0]], atol=1e-9)


@pytest.mark.parametrize(
    ("options", "names"),
    [
        ({"formulas": {"spiders": "area(window=2)"}}, [f"{B}_value", "spiders_area"]),
        (
            {"formulas": {"log( serBilir )": ["value", "value(lag=1)"], "spiders": []}},
            [f"{B}_value", f"{B}_value(lag = 1)"],
        ),
        ({"formulas": {B: "ranef", "spiders": []}}, [f"{B}_ranef_(Intercept)", f"{B}_ranef_year"]),
        (
            {"interactions": {"spiders": "~ 0 + sex"}},
            [f"{B}_value", "spiders_value:sexmale", "spiders_value:sexfemale"],
        ),
        ({"formulas": {B: [], "spiders": []}}, []),
    ],
)
def test_names(mixed2, cox, options, names):
    assert joint(mixed2, cox, **options)._record.hazard.alpha_names == names


def test_a_curve_for_each_column_that_multiplies_tve(mixed1, cox):
    fit = joint(mixed1, cox, interactions={B: "~ sex + tve(years, 3) + drug:tve(years, 3)"})
    curves = {effect.name: list(columns) for effect, columns in fit._record.hazard.time_varying}
    assert curves == {f"{B}_value": [1, 2, 3, 4, 5], f"{B}_value:drugD-penicil": [6, 7, 8, 9, 10]}


def test_the_visit_time_in_an_interaction_runs_like_the_event_time(mixed1, cox):
    assert_same_model(*(joint(mixed1, cox, interactions={B: f"~ {t}"}) for t in ("year", "years")))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"formulas": {"serBilir": "value"}}, r"Did you mean 'log\(serBilir\)'"),
        ({"formulas": {B: "slop"}}, "Did you mean 'slope'"),
        ({"formulas": {B: ["value", "value"]}}, "twice"),
        ({"formulas": {B: "value(lag = -1)"}}, "positive number"),
        ({"formulas": {B: "area(average = 1)"}}, "TRUE or FALSE"),
        ({"formulas": {B: "slope(window = 1)"}}, "Unknown argument"),
        ({"formulas": ["value"]}, "must be a dict"),
        ({"formulas": {B: SLOPE | {"indFixed": 0}}}, "count from 1"),
        ({"formulas": {B: SLOPE | {"indFixed": [1, 2]}}}, "2 positions.*1 column"),
        ({"formulas": {B: SLOPE | {"ind_fixed": 1}}}, "Did you mean 'indFixed'"),
        ({"formulas": {B: {"fixed": "~ 1"}}}, "lacks random"),
        ({"formulas": {B: SLOPE | {"fixed": "~ 0 + log(year - 1)"}}}, "undefined"),
        ({"formulas": {"spiders": "slope"}}, "cannot be told apart from the baseline"),
        ({"interactions": {f"{B}_slope": "~ drug"}}, "Unknown term"),
        ({"interactions": {B: "~ drug", f"{B}_value": "~ sex"}}, "two entries"),
        ({"interactions": {B: "y ~ drug"}}, "one-sided"),
        ({"interactions": {B: "~ status"}}, "part of the outcome"),
        ({"interactions": {B: "~ serChol"}}, "missing value.*id 14"),
        ({"interactions": {B: "~ dose"}}, "Unknown column 'dose'"),
        ({"interactions": {B: "~ tve(age)"}}, "event time"),
        ({"interactions": {B: "~ drug + I(drug == 'placebo')"}}, "cannot be told apart"),
        ({"trans_funs": {"spiders": "logistic"}}, "Unknown function"),
        ({"trans_funs": {"spiders": "sqrt"}}, "zero or negative"),
    ],
)
def test_bad_terms_are_refused(mixed2, cox, options, message):
    with pytest.raises(pyjm.InputError, match=message):
        joint(mixed2, cox, **options)


def test_a_factor_of_time_cannot_be_followed_between_visits(pbc2, cox):
    mixed = pyjm.mvglmer(f"{B} ~ factor(year) + (1 | id)", pbc2.assign(year=np.floor(pbc2.year)))
    with pytest.raises(pyjm.InputError, match="between visits"):
        joint(mixed, cox)


def test_a_precomputed_function_of_time_warns(pbc2, cox):
    mixed = pyjm.mvglmer(f"{B} ~ year + squared + (year | id)", pbc2.assign(squared=pbc2.year**2))
    with pytest.warns(pyjm.DataWarning, match="squared rises at every visit"):
        joint(mixed, cox)


@settings(derandomize=True, deadline=None, max_examples=8)
@given(st.lists(st.floats(0.05, 14), max_size=4, unique=True))
def test_splitting_follow_up_into_rows_changes_nothing(mixed1, cuts):
    events, edges = pyjm.load_data("pbc2.id"), [0, *sorted(cuts), np.inf]
    rows = pd.concat(
        events[events.years > start].assign(start=start, stop=events.years.clip(upper=stop))
        for start, stop in pairwise(edges)
    )
    rows["event"] = rows.status2 * (rows.stop == rows.years)
    whole = pyjm.cox_fit("Surv(years, status2) ~ age + strata(sex)", events)
    split = pyjm.cox_fit("Surv(start, stop, event) ~ age + strata(sex)", rows)
    options = {"interactions": {B: "~ drug + tve(year, 4)"}}
    assert_same_model(joint(mixed1, whole, **options), joint(mixed1, split, **options))


@pytest.mark.parametrize("size", [3, 5, 15, 40])
def test_the_quadrature_rule_is_exact_for_polynomials(size):
    x, w = _radau(size)
    powers = np.arange(2 * size - 1)
    np.testing.assert_allclose(w @ x[:, None] ** powers, 1 / (powers + 1))
    assert x[-1] == 0
