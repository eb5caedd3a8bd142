"""The scores of joint and Cox fits: who is at risk, which risks are used, and no leaks."""

import numpy as np
import pandas as pd
import pytest
from brute_force import interval_fit, rich_fit, rich_tables
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt

import pyjm
from pyjm import InputError, auc_jm, prederr_jm
from pyjm.analysis import accuracy

PBC = pyjm.load_data("pbc2")
SOME = PBC[PBC.id <= 60]


def risks(fit, visits, ids, start, times, **keywords):
    known = visits[visits.id.isin(ids) & (visits.year <= start)]
    table = pyjm.survfit_jm(fit, known, times, start, **keywords).table
    return 1 - table["mean"].to_numpy().reshape(len(ids), -1)


def test_each_measure_is_the_array_function_of_the_predicted_risks(fit1, pbc2_id):
    at_risk = pbc2_id[(pbc2_id.id <= 60) & (pbc2_id.years > 5)]
    window = accuracy.Window(at_risk.years, at_risk.status != "alive", 5, 8)
    risk, horizons = risks(fit1, SOME, at_risk.id, 5, 8)[:, 0], np.linspace(5.1, 8, 30)
    over_time = risks(fit1, SOME, at_risk.id, 5, horizons)
    pairs = [
        (auc_jm(fit1, SOME, 5, 8, level=0.8), accuracy.auc(window, risk, 0.8)),
        (prederr_jm(fit1, SOME, 5, 8), accuracy.brier(window, risk)),
        (pyjm.cindex_jm(fit1, SOME, 5, 8), accuracy.concordance_index(window, risk)),
        (
            prederr_jm(fit1, SOME, 5, 8, integrated=True),
            accuracy.integrated_brier(window, horizons, over_time),
        ),
    ]
    for found, expected in pairs:
        assert found.counts == expected.counts
        for name in ("estimate", "lower", "upper"):
            assert getattr(found, name) == pytest.approx(getattr(expected, name), rel=1e-9)
    for found, expected in [
        (pyjm.roc_jm(fit1, SOME, 5, 8), accuracy.roc(window, risk)),
        (pyjm.calibration_jm(fit1, SOME, 5, 8, groups=3), accuracy.calibration(window, risk, 3)),
    ]:
        pd.testing.assert_frame_equal(found.table, expected.table)
        assert len(found.plot().axes) == 1
    plt.close("all")


def six(years=(2, 3, 4, 5, 6, 7)):
    """An event at the landmark 2, and one at the horizon 5. Risk rises with age."""
    status = ["dead", "dead", "alive", "dead", "alive", "dead"]
    columns = {"years": years, "status": status, "age": [80, 70, 60, 40, 50, 30]}
    return pd.DataFrame(columns).assign(id=range(6), year=0.0, serBilir=2.0, drug="placebo")


@pytest.mark.parametrize("model", ["fit1", "cox"])
@pytest.mark.parametrize("rounding", [0, 1e-15])
def test_by_hand_with_events_on_the_edges(request, model, rounding):
    fit, data = request.getfixturevalue(model), six(np.arange(2, 8) * (1 + rounding))
    found = auc_jm(fit, data, 2, 5)
    assert found.counts == {"at_risk": 5, "cases": 2, "controls": 2, "competing": 0, "censored": 1}
    # One of four is censored at 4, so the case at 5 weighs 4/3. It outranks one control of two.
    assert found.estimate == pytest.approx((1 + 4 / 3 / 2) / (1 + 4 / 3))
    assert auc_jm(fit, data, 2, 5, event_data=data).estimate == found.estimate
    # The case at 3 outranks all four who outlast it.
    assert pyjm.cindex_jm(fit, data, 2, 5).estimate == pytest.approx((4 + 16 / 9) / (4 + 32 / 9))


def test_brier_scores_by_hand(fit1, cox, pbc2_id):
    beta = cox.coef().to_numpy()
    ratios = np.exp(np.c_[pbc2_id.drug == "D-penicil", pbc2_id.age] @ beta)
    is_event, baseline = pbc2_id.status != "alive", 0
    for time in pbc2_id.years[is_event & (pbc2_id.years > 2) & (pbc2_id.years <= 5)].unique():
        tied = ratios[is_event & (pbc2_id.years == time)]
        at_risk = ratios[pbc2_id.years >= time].sum()
        baseline += (1 / (at_risk - np.arange(len(tied)) * tied.mean())).sum()
    of_cox = 1 - np.exp(-baseline * np.exp(beta[1] * six().age[1:]))
    for fit, risk in [(cox, of_cox), (fit1, risks(fit1, six(), range(1, 6), 2, 5)[:, 0])]:
        expected = np.dot([1, 0, 4 / 3, 4 / 3, 4 / 3], ([1, 0, 1, 0, 0] - risk) ** 2) / 5
        assert prederr_jm(fit, six(), 2, 5).estimate == pytest.approx(expected)


def test_a_window_with_no_events(fit1):
    with pytest.raises(InputError, match=r"no cases.*At risk: 4; cases: 0"):
        auc_jm(fit1, six(), 3, 4.5)
    assert prederr_jm(fit1, six(), 3, 4.5).counts["cases"] == 0


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.lists(st.tuples(st.integers(1, 7), st.booleans()), min_size=1, max_size=12))
def test_the_counts_follow_the_definition(cox, outcomes):
    time, is_event = map(np.array, zip(*outcomes, (9, False), strict=True))
    data = pd.DataFrame({"years": time, "status": np.where(is_event, "dead", "alive")})
    found = prederr_jm(cox, data.assign(id=data.index, drug="placebo", age=50), 2, 5).counts
    assert found["at_risk"] == (time > 2).sum()
    assert found["cases"] == ((time > 2) & (time <= 5) & is_event).sum()
    assert found["controls"] == (time > 5).sum()


def test_nothing_after_the_landmark_leaks(fit2):
    changed = SOME.copy()
    changed.loc[SOME.year > 5, ["serBilir", "spiders", "age"]] = [99.0, "Yes", 99.0]
    expected = prederr_jm(fit2, SOME[SOME.year <= 5], 5, 8).estimate
    assert prederr_jm(fit2, changed[::-1], 5, 8).estimate == pytest.approx(expected, rel=1e-9)


def test_nor_does_a_later_row_of_the_event_table():
    visits, rows = (table[table.id.str.len() < 11] for table in rich_tables())
    changed = rows.assign(dose=rows.dose.where(rows.start <= 3, 50))
    cox = pyjm.cox_fit("Surv(start, stop, status2) ~ dose + strata(drug)", rows)
    for fit in (rich_fit(), cox):
        found, expected = (prederr_jm(fit, visits, 3, 7, event_data=r) for r in (changed, rows))
        assert found.estimate == pytest.approx(expected.estimate, rel=1e-9)
        assert found.counts["at_risk"] == ((rows.start <= 3) & (rows.stop > 3)).sum()


def test_a_cox_fit_uses_the_last_value_known(pbc2_id):
    cox = pyjm.cox_fit("Surv(years, status2) ~ log(serBilir)", pbc2_id)
    expected = auc_jm(cox, PBC[PBC.year <= 5].groupby("id").tail(1), 5, 8).estimate
    assert expected > auc_jm(cox, pbc2_id, 5, 8).estimate
    assert auc_jm(cox, PBC, 5, 8, time_var="year").estimate == expected
    visits = PBC[["id", "year", "serBilir"]]
    assert auc_jm(cox, visits, 5, 8, time_var="year", event_data=pbc2_id).estimate == expected
    with pytest.raises(InputError, match="give time_var="):
        auc_jm(cox, PBC, 5, 8)
    with pytest.raises(InputError, match="id_var="):
        auc_jm(cox, PBC.drop(columns="id"), 5, 8)
    with pytest.raises(InputError, match=r"first known after t_start for 1 subject \(id 2\)"):
        auc_jm(cox, PBC[(PBC.id != 2) | (PBC.year > 5)], 5, 8, time_var="year")


def test_interval_censored_events():
    fit, visits, events = interval_fit()
    data = visits.merge(events[["subject", "lower", "upper", "code"]][:50])
    expected = events[:50].query("code == 3 and lower >= 2 and upper <= 6")
    assert auc_jm(fit, data, 2, 6).counts["cases"] == len(expected)
    with pytest.raises(InputError, match="spans t_start or t_horiz"):
        auc_jm(fit, data, 2.2, 6)
    assert auc_jm(fit, data, 2.2, 6, interval_censored="midpoint").counts["cases"] == len(expected)


def test_cross_validation_of_a_cox_fit(cox, pbc2_id):
    validation = pyjm.cross_validate(cox, 3)
    assert validation.folds.value_counts().tolist() == [104] * 3
    for j, fit in enumerate(validation.fits):
        is_out = validation.folds.to_numpy() == j
        by_hand = pyjm.cox_fit('Surv(years, status != "alive") ~ drug + age', pbc2_id[~is_out])
        pd.testing.assert_series_equal(fit.coef(), by_hand.coef())
        held_out = pbc2_id[is_out]
        assert (
            prederr_jm(validation, held_out, 2, 5).estimate
            == prederr_jm(by_hand, held_out, 2, 5).estimate
        )
    with pytest.raises(InputError, match="no id 0 in the folds"):
        auc_jm(validation, six(), 2, 5)


@pytest.mark.slow
def test_cross_validation_of_a_joint_fit():
    visits, rows = rich_tables()
    with pytest.warns(pyjm.ConvergenceWarning):
        validation = pyjm.cross_validate(rich_fit(), 2)
    cox = pyjm.cox_fit("Surv(start, stop, status2) ~ dose", rows[::-1])
    pd.testing.assert_series_equal(validation.folds, pyjm.cross_validate(cox, 2).folds)
    for j, fit in enumerate(validation.fits):
        held_out = validation.folds.index[validation.folds == j]
        assert fit.ranef().index.tolist() == validation.folds.index.drop(held_out).tolist()
        own, events = (table[table.id.isin(held_out[:25])] for table in (visits, rows))
        found, expected = (prederr_jm(f, own, 2, 5, event_data=events) for f in (validation, fit))
        assert found.estimate == expected.estimate


BAD = [
    ({"t_horiz": 2}, "after t_start"),
    ({"t_start": "2"}, "t_start"),
    ({"t_horiz": [5, 6]}, "t_horiz"),
    ({"t_start": 8, "t_horiz": 9}, "Nobody"),
    ({"newdata": six().drop(columns="status")}, "status"),
    ({"newdata": six([2, 3, np.nan, 5, 6, 7])}, r"missing for 1 subject \(id 2\)"),
    ({"newdata": pd.concat([six(), six(range(3, 9))])}, "differs between the rows"),
    ({"newdata": six().assign(drug="aspirin")}, "aspirin"),
    ({"newdata": "pbc2"}, "DataFrame"),
    ({"cause": "dead"}, "cause"),
    ({"id_var": ["id"]}, "id_var"),
    ({"time_var": "drug"}, "time_var"),
    ({"interval_censored": "drop"}, "interval_censored"),
    ({"Tstart": 2}, "t_start"),
    ({"fit": None}, "can be scored"),
]


@pytest.mark.parametrize("model", ["fit1", "cox"])
@pytest.mark.parametrize(("change", "message"), BAD)
def test_bad_input(request, model, change, message):
    good = {"fit": request.getfixturevalue(model), "newdata": six(), "t_start": 2, "t_horiz": 5}
    with pytest.raises(InputError, match=message):
        auc_jm(**good | change)


def test_what_cannot_be_cross_validated(cox, mixed1):
    for fit, keywords in [(mixed1, {}), (cox, {"folds": 1}), (cox, {"id_var": "patient"})]:
        with pytest.raises(InputError):
            pyjm.cross_validate(fit, **keywords)
