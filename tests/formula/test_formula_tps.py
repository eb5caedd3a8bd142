"""The truncated power spline."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy.interpolate import make_lsq_spline

import pyjm
from pyjm import InputError
from pyjm.formula import Design, learn_design, parse_formula
from pyjm.model.bases import orthonormal_basis

SCANS = pyjm.load_data("fetal").dropna()
KNOTS = np.array([18.86, 26.14, 33.71])


def design_of(text, data=SCANS):
    return learn_design(parse_formula(text).fixed, data)


def replayed(saved, data):
    return Design.from_json(json.loads(json.dumps(saved))).matrix(data)


@pytest.mark.parametrize(
    ("degree", "expected"),
    [
        (0, [[0, 0], [0, 0], [1, 0], [1, 1]]),
        (1, [[1, 0, 0], [2, 0, 0], [3, 1, 0], [6, 4, 2]]),
        (2, [[1, 1, 0, 0], [2, 4, 0, 0], [3, 9, 1, 0], [6, 36, 16, 4]]),
        (3, [[1, 1, 1, 0, 0], [2, 4, 8, 0, 0], [3, 9, 27, 1, 0], [6, 36, 216, 64, 8]]),
    ],
)
def test_by_hand(degree, expected):
    data = pd.DataFrame({"t": [1, 2, 3, 6, None]})
    basis = design_of(f"~ 0 + tps(t, {degree}, c(2, 4))", data).matrix(data)
    assert basis[:4].tolist() == expected
    assert np.isnan(basis[4]).all()


@pytest.mark.parametrize("degree", [0, 2, 3])
def test_df_places_knots_at_quantiles_and_they_are_replayed(degree):
    learnt = design_of(f"~ tps(ga, degree = {degree}, df = {degree + 3})")
    given = design_of(f"~ tps(ga, degree = {degree}, knots = quantile(ga, 1:3 / 4))")
    new = pd.DataFrame({"ga": [12.0, 30.0, 45.0]})
    assert len(learnt.names) == degree + 4
    np.testing.assert_array_equal(replayed(learnt.to_json(), new), given.matrix(new))


def test_a_design_saved_without_its_knots_replays_on_rows_that_do_not_span_them():
    design = design_of("~ tps(ga, knots = c(30, 20))")
    saved = design.to_json() | {"memory": {"ga": {"type": "numeric"}}}
    assert replayed(saved, pd.DataFrame({"ga": [21]})).tolist() == [[1, 21, 441, 9261, 0, 1]]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("tps(ga)", "give the knots, or df"),
        ("tps(ga, df = 2)", "df must be at least 3"),
        ("tps(ga, knots = 20, df = 6)", "these knots make df = 4"),
        ("tps(ga, knots = c(20, 25, 20))", "the knot 20 is given twice"),
        ("tps(ga, knots = c(20, 183))", "unlike 183. Are they in the same units"),
        ("tps(7 * ga, knots = c(20, 183))", "unlike 20. Are they in the same units"),
        ("tps(ga, knots = c(20, NA))", "none missing"),
        ("tps(ga, degree = -1, knots = 20)", "whole number of at least 0"),
        ("tps(visit, degree = 1, df = 9)", "two knots coincide"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(InputError, match=message):
        design_of(f"~ {call}")


@pytest.mark.parametrize("degree", [3, 5])
@pytest.mark.parametrize("unit", [1, 7, 604_800], ids=["weeks", "days", "seconds"])
def test_raw_powers_pass_the_rank_checks_and_keep_their_accuracy(degree, unit):
    scans = SCANS.assign(t=SCANS["ga"] * unit).sort_values("t")
    curve = f"tps(t, degree = {degree}, knots = c{tuple((KNOTS * unit).tolist())})"
    X = pyjm.mvglmer(f"BPD ~ {curve} + ({curve} | id)", scans).model_matrix("BPD").to_numpy()
    basis = orthonormal_basis(X, free=np.ones(degree + 4, bool))
    Q = X @ basis
    # Only the condition number of the scaled columns may cost digits: 1e5 for the cubic.
    rounding = len(basis) * np.finfo(float).eps * np.linalg.cond(X / np.linalg.norm(X, axis=0))
    np.testing.assert_allclose(Q.T @ Q, np.eye(degree + 4), atol=rounding)

    # B-splines span the same curves, and are well conditioned.
    t = scans["t"].to_numpy()
    knots = np.r_[[t[0]] * (degree + 1), KNOTS * unit, [t[-1]] * (degree + 1)]
    expected = make_lsq_spline(t, scans["BPD"], knots, degree)(t)
    np.testing.assert_allclose(
        X @ (basis @ np.linalg.lstsq(Q, scans["BPD"])[0]), expected, rtol=rounding
    )


@pytest.mark.usefixtures("unsampled")
def test_degree_zero_is_the_same_model_as_indicators(pbc2, cox):
    def joint(curve):
        mixed = pyjm.mvglmer(f"log(serBilir) ~ year + {curve} + (1 | id)", pbc2)
        forms = {"log(serBilir)": ["value", "area"]}
        return pyjm.mv_joint_model_bayes(mixed, cox, "year", formulas=forms)._record.hazard.arrays

    spline = joint("tps(year, degree = 0, knots = c(2.5, 6))")
    steps = joint("I(year > 2.5) + I(year > 6)")
    for found, expected in zip(spline.associations, steps.associations, strict=True):
        np.testing.assert_allclose(found.predictor.X, expected.predictor.X, atol=1e-9)
