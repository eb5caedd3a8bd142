"""Predictions for new subjects, against brute force and under every way of giving the input."""

import jax
import numpy as np
import pandas as pd
import pytest
import simulation
from brute_force import (
    assert_forecasts_bilirubin,
    assert_summarises,
    cumulative,
    given_bilirubin,
    interval_fit,
    normalised,
    rich_fit,
    rich_hazard,
    rich_tables,
    short,
    value_hazard,
)
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib import pyplot as plt
from scipy.special import expit

import pyjm
from pyjm import DataWarning, InputError, survfit_jm
from pyjm.analysis import forecast

DRAWS = 4000
PBC = pyjm.load_data("pbc2")
END = PBC.years.max()
EARLY = PBC[PBC.id.isin([2, 4, 7, 10]) & (PBC.year < 4)]
NUMBERS = ["time", "mean", "median", "lower", "upper"]


def assert_same(first, second):
    np.testing.assert_allclose(first[NUMBERS], second[NUMBERS], rtol=1e-9, atol=1e-12)


def assert_predicts_survival(table, log_hazard, last, weights, breaks=()):
    for _, row in table.iterrows():
        survival = np.exp(-cumulative(log_hazard, last, row["time"], breaks))
        assert_summarises(row, survival, weights, DRAWS)


@pytest.mark.parametrize(("id", "until", "last"), [(2, 6, 7.0), (1, 0, 1.0), (42, 11, 11.0)])
def test_survival_markers_and_event_times_equal_brute_force(fit1, id, until, last):
    visits = PBC[(PBC.id == id) & (PBC.year <= until)]
    s = given_bilirubin(fit1, visits)
    log_hazard = value_hazard(s, [visits.drug.iloc[0] == "D-penicil", visits.age.iloc[0]], END)
    weights = normalised(-cumulative(log_hazard, 0, last))
    table = survfit_jm(fit1, visits, [last + 1, 14], last, draws=DRAWS).table
    assert_predicts_survival(table, log_hazard, last, weights)
    for _, row in fit1.predict(visits, [0.5, last + 2], last_time=last, draws=DRAWS).iterrows():
        assert_forecasts_bilirubin(row, s, weights, DRAWS)

    grid = np.linspace(last, 14, 131)
    hazards = np.exp(log_hazard((grid[1:] + grid[:-1]) / 2)) * np.diff(grid)
    survival = np.exp(-np.pad(hazards.cumsum(axis=-1), [(0, 0), (0, 0), (1, 0)]))
    row = pyjm.expected_event_time(fit1, visits, 14, last, draws=DRAWS).iloc[0]
    assert_summarises(row.drop("median"), last + np.trapezoid(survival, grid), weights, DRAWS)
    at_median = np.interp(row["median"], grid, np.tensordot(weights, survival, 2))
    assert at_median > 0.5 if np.isinf(row["median"]) else abs(at_median - 0.5) < 2 / DRAWS**0.5


@pytest.mark.parametrize("source", ["event_data", "visits", "visits with a start"])
@pytest.mark.parametrize("id", ["patient-2", "patient-7"])
def test_every_kind_of_term_strata_entry_and_a_changing_covariate(source, id):
    fit, (visits, _) = rich_fit(), rich_tables()
    visits = visits[(visits.id == id) & visits.year.between(0.4, 5)]
    drug, change, last = visits.drug.iloc[0], visits.year.iloc[2], 5.5
    entry, keywords = visits.year.min() if source == "visits" else 0.25, {"draws": DRAWS}
    if source == "event_data":  # the last row is not yet known
        rows = {"start": [entry, change, 6], "stop": [change, 6, 9], "dose": [0.5, 2, 9]}
        keywords["event_data"] = pd.DataFrame(rows).assign(id=id, drug=drug, status2=[0, 0, 1])
    else:
        visits = visits.assign(dose=np.where(visits.year < change, 0.5, 2))
        visits = visits if source == "visits" else visits.assign(start=entry)

    s = given_bilirubin(fit, visits, 40_000)
    log_hazard = rich_hazard(s, drug, lambda t: np.where(t < change, 0.5, 2))
    weights = normalised(s.log_spiders(visits) - cumulative(log_hazard, entry, last, [change]))
    table = survfit_jm(fit, visits, [7, 11], last, **keywords).table
    assert_predicts_survival(table, log_hazard, last, weights, [8])
    markers = fit.predict(visits, 7, last_time=last, **keywords)
    assert_forecasts_bilirubin(markers.iloc[0], s, weights, DRAWS)
    assert_summarises(markers.iloc[1], expit(s.log_odds(7))[..., 0], weights, DRAWS)
    assert set(markers.iloc[1][["prediction_lower", "prediction_upper"]]) <= {0, 1}


def test_an_interval_censored_fit():
    fit, visits, events = interval_fit()
    visits = visits[(visits.subject == 4) & (visits.year < 3)]
    s, last = given_bilirubin(fit, visits), visits.year.max()
    log_hazard = value_hazard(s, [visits.age.iloc[0]], events[["lower", "upper"]].max(axis=None))
    table = survfit_jm(fit, visits, [4, 8], draws=DRAWS).table
    assert_predicts_survival(table, log_hazard, last, normalised(-cumulative(log_hazard, 0, last)))
    own = events[events.subject == 4]
    assert_same(survfit_jm(fit, visits, [4, 8], last, event_data=own, draws=DRAWS).table, table)


def test_a_mixed_model_alone(mixed1):
    visits = EARLY[EARLY.id == 4]
    s = given_bilirubin(mixed1, visits)
    for _, row in mixed1.predict(visits, [1, 9], draws=DRAWS).iterrows():
        assert_forecasts_bilirubin(row, s, normalised(0 * s.lines[0][..., 0]), DRAWS)


@pytest.mark.slow
def test_a_large_cohort_is_predicted_as_under_the_true_parameters():
    visits, events = simulation.cohort(4000)
    mixed = pyjm.mvglmer("y ~ time + (time | id)", visits)
    cox = pyjm.cox_fit("Surv(stop, event) ~ treated + age", events)
    fit = pyjm.mv_joint_model_bayes(mixed, cox, "time", progress=False)
    visits, events = simulation.cohort(500, seed=1)
    events = events[events.stop > 3]
    visits = visits[visits.time <= 3].merge(events[["id", "age"]])
    found = survfit_jm(fit, visits, [5, 8], 3).table["mean"].to_numpy().reshape(-1, 2)

    rng, D, expected = np.random.default_rng(0), simulation.D[:2, :2], []
    for _, own in visits.groupby("id"):
        Z = np.c_[np.ones(len(own)), own.time]
        covariance = np.linalg.inv(np.linalg.inv(D) + Z.T @ Z / simulation.SIGMA**2)
        mean = covariance @ Z.T @ (own.y - Z @ simulation.BETAS["y"]) / simulation.SIGMA**2
        b = rng.multivariate_normal(mean, covariance, 10_000).T[..., None]
        truth = simulation.Subjects(b, own.treated.iloc[0], own.age.iloc[0])
        survival = [
            np.exp(
                -cumulative(lambda t, s=truth: s.log_baseline(t) + 1.2 * s.level(t), 0, u)
            ).mean()
            for u in (3, 5, 8)
        ]
        expected.append(np.array(survival[1:]) / survival[0])
    errors = np.abs(found - expected).mean(axis=0)
    print(len(found), "subjects; mean absolute errors", errors)
    assert errors.max() < 0.015


def test_row_order_and_the_batch_do_not_matter(fit2, monkeypatch):
    def both(data):
        return survfit_jm(fit2, data, [5, 9]).table, fit2.predict(data, [5, 9])

    shuffled = EARLY.sample(frac=1, random_state=0).set_axis([0] * len(EARLY))
    untouched, expected = shuffled.copy(), both(EARLY)
    monkeypatch.setattr(forecast, "BATCH", 3)
    for data in (shuffled, EARLY[EARLY.id == 7], EARLY[EARLY.id == 10]):
        for found, whole in zip(both(data), expected, strict=True):
            assert_same(found, whole[whole.id.isin(data.id)])
    pd.testing.assert_frame_equal(shuffled, untouched)


@pytest.mark.parametrize("kind", [str, float, "category", "Int64"])
def test_id_types_do_not_matter(fit2, kind):
    data, last = EARLY.assign(id=EARLY.id.astype(kind)), {2: 4, 4: 4.5, 7: 5, 10: 6}
    found = survfit_jm(fit2, data, 9, last).table
    assert_same(found, survfit_jm(fit2, EARLY, 9, pd.Series(last)[::-1]).table)
    assert found.id.tolist() == data.id.unique().tolist()


NEW_DATA = {
    "text": lambda d: d.astype({"drug": str, "spiders": str}),
    "one level": lambda d: d.assign(drug=d.drug.cat.remove_unused_categories()),
    "levels in another order": lambda d: d.assign(
        drug=d.drug.cat.reorder_categories(["D-penicil", "placebo"]),
        spiders=d.spiders.cat.reorder_categories(["Yes", "No"]),
    ),
    "no event columns": lambda d: d[["id", "year", "serBilir", "spiders", "drug", "age"]],
    "another outcome": lambda d: d.assign(years=0.1, status="dead"),
    "a table for each outcome": lambda d: [d.drop(columns="spiders"), d[["id", "year", "spiders"]]],
    "nullable": lambda d: d.convert_dtypes(),
}


@pytest.mark.parametrize("case", NEW_DATA)
def test_new_data_as_people_give_them(fit2, case):
    batch = survfit_jm(fit2, EARLY, [5, 9]).table
    found = survfit_jm(fit2, NEW_DATA[case](EARLY[EARLY.id == 4]), [5, 9]).table
    assert_same(found, batch[batch.id == 4])


def test_strata_in_a_batch_and_alone():
    visits = rich_tables()[0].query("year < 3").assign(dose=1.0)
    visits = visits[visits.id.isin(["patient-2", "patient-7"])]
    assert visits.drug.nunique() == 2
    alone = [survfit_jm(rich_fit(), own, 6).table for _, own in visits.groupby("id")]
    assert_same(pd.concat(alone), survfit_jm(rich_fit(), visits, 6).table)
    with pytest.raises(InputError, match="aspirin"):
        survfit_jm(rich_fit(), visits.assign(drug="aspirin"), 6)
    with pytest.raises(InputError, match=r"before the entry of 2 subjects"):
        survfit_jm(rich_fit(), visits.assign(start=4.0), 6)


def test_markers_that_were_never_measured(fit2):
    visits = EARLY[EARLY.id == 4].assign(spiders=np.nan, serBilir=np.nan)
    s = given_bilirubin(fit2, visits[:0], 200_000)

    def log_hazard(t):
        by_bilirubin = value_hazard(
            s, [visits.drug.iloc[0] == "D-penicil", visits.age.iloc[0]], END
        )
        return by_bilirubin(t) + s["alphas"][1] * s.log_odds(t)

    table = survfit_jm(fit2, visits, 6, 4, draws=DRAWS).table
    assert_predicts_survival(table, log_hazard, 4, normalised(-cumulative(log_hazard, 0, 4)))


def test_later_visits_are_left_out(fit2):
    with pytest.warns(DataWarning, match="leaves out 10 later measurements"):
        found = survfit_jm(fit2, PBC[PBC.id == 2], 9, 4).table
    assert_same(found, survfit_jm(fit2, EARLY[EARLY.id == 2], 9, 4).table)


def test_a_baseline_covariate_keeps_its_first_value(fit2):
    with pytest.warns(DataWarning, match="age changes between visits"):
        found = survfit_jm(fit2, EARLY.assign(age=EARLY.age + EARLY.year), 9).table
    assert_same(found, survfit_jm(fit2, EARLY, 9).table)


def test_subjects_who_are_only_in_event_data_are_named(fit2, pbc2_id):
    with pytest.warns(DataWarning, match=r"newdata has no row for 1 subject \(id 5\)"):
        found = survfit_jm(fit2, EARLY[EARLY.id == 4], 9, 4, event_data=pbc2_id[3:5]).table
    assert found.id.tolist() == [4, 5]


def test_a_further_patient_compiles_nothing(fit2, caplog):
    survfit_jm(fit2, PBC[PBC.id == 2], 12)
    assert {len(PBC[PBC.id == id]) for id in (10, 1, 32)} == {1, 2, 16}
    with jax.log_compiles():
        for id in (10, 1, 32):
            survfit_jm(fit2, PBC[PBC.id == id], np.linspace(0, 14.3, id))
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(1)
        assert "Compiling" in caplog.text


def test_prediction_times(fit2):
    assert (survfit_jm(fit2, EARLY, 4, 4).table[NUMBERS[1:]] == 1).all(axis=None)
    table = survfit_jm(fit2, EARLY[EARLY.id == 10], [9, 0, 9, -1]).table
    assert table.time.tolist() == [9, 0, 9, -1]
    assert table["mean"][0] == table["mean"][2] < table["mean"][1] == table["mean"][3] == 1
    with pytest.warns(DataWarning, match="extrapolation"):
        assert len(survfit_jm(fit2, EARLY, [14, 20]).table) == 8


@settings(max_examples=15, derandomize=True, deadline=None)
@given(
    st.lists(st.tuples(st.floats(0, 8), st.floats(0.05, 200)), min_size=1, max_size=20),
    st.lists(st.floats(0, 14), min_size=1, max_size=6),
)
def test_survival_starts_at_one_and_never_rises(fit1, history, times):
    visits = pd.DataFrame(history, columns=["year", "serBilir"]).assign(
        id=1, drug="placebo", age=50
    )
    table = survfit_jm(fit1, visits, sorted([visits.year.max(), *times])).table
    values = table[NUMBERS[1:]].to_numpy()
    assert (values[table.time <= visits.year.max()] == 1).all()
    assert (np.diff(values, axis=0) <= 1e-12).all()
    assert (
        (table.lower >= 0) & (table.lower <= table["median"]) & (table["median"] <= table.upper)
    ).all()


BAD = [
    ({"newdata": EARLY.assign(drug="aspirin")}, "aspirin"),
    ({"newdata": EARLY.assign(spiders="Maybe")}, "Maybe"),
    ({"newdata": EARLY.drop(columns="age")}, "age"),
    ({"newdata": EARLY.drop(columns="id")}, "id"),
    ({"newdata": EARLY.assign(age=np.nan)}, "age"),
    ({"newdata": EARLY.assign(age=1e6)}, "units"),
    ({"newdata": EARLY.assign(age=1e300)}, "units"),
    ({"newdata": EARLY.assign(serBilir=0)}, "serBilir"),
    ({"newdata": EARLY.assign(year=np.nan)}, "year is missing"),
    ({"newdata": EARLY.assign(year=365 * EARLY.year)}, "Check the unit"),
    ({"newdata": EARLY[:0]}, "no rows"),
    ({"newdata": None}, "DataFrame"),
    *(({"times": t}, "times must") for t in ([], "5", [1, np.nan], [[1], [2, 3]], range(5000))),
    ({"times": 1e9}, "Check the unit"),
    *(({"last_time": t}, "last_time") for t in (-1, "5", [4, 5], True, np.nan, 1e12, {2: 5})),
    ({"last_time": EARLY.set_index("id").year}, "several times"),
    ({"event_data": pyjm.load_data("pbc2.id")[:3]}, "event_data has no row"),
    ({"level": 95}, "level"),
    ({"draws": 0}, "draws"),
    ({"seed": -1}, "seed"),
    ({"survTimes": 5}, "'times'"),
    ({"fit": "fit"}, "mv_joint_model_bayes"),
]


@pytest.mark.filterwarnings("ignore:year is missing")
@pytest.mark.parametrize(("change", "message"), BAD)
def test_bad_input(fit2, change, message):
    with pytest.raises(InputError, match=message):
        survfit_jm(**{"fit": fit2, "newdata": EARLY, "times": 9} | change)


def test_nothing_is_predicted_after_an_event(fit2, pbc2_id):
    with pytest.raises(InputError, match="nothing to predict"):
        survfit_jm(fit2, PBC[PBC.id == 1], 9, event_data=pbc2_id[:1])
    with pytest.raises(InputError, match="t_horiz is before"):
        pyjm.expected_event_time(fit2, EARLY, 2)


def test_the_pictures(fit2):
    prediction = survfit_jm(fit2, EARLY, [6, 9])
    assert "95% intervals" in str(prediction)
    values = prediction.plot(id=4, return_values=True)
    curve, last = values[values.part == "outlook"], prediction.last_time[4]
    assert values[values.part != "outlook"].time.max() == curve.time.min() == last
    assert curve["mean"].iloc[-1] == pytest.approx(prediction.table["mean"][3], rel=1e-4)
    panels = prediction.plot("visits", "4", return_values=True)
    assert panels.last_time.unique().tolist() == EARLY.year[EARLY.id == 4].tolist()
    assert len(prediction.plot(id=4).axes) == 3
    assert len(prediction.plot(id=[2, 4]).axes) == 6
    assert len(prediction.plot().axes) == 3 * EARLY.id.nunique()
    plt.close("all")
    for arguments in [{"which": "visits"}, {"id": 3}, {"id": []}, {"which": "trace", "id": 2}]:
        with pytest.raises(InputError):
            prediction.plot(**arguments)


def test_the_simplest_model(pbc2_id):
    mixed = pyjm.mvglmer("albumin ~ 1 + (1 | id)", PBC)
    fit = short(
        pyjm.mv_joint_model_bayes, mixed, pyjm.cox_fit("Surv(years, status2) ~ 1", pbc2_id), "year"
    )
    visits = pd.DataFrame({"id": ["low", "high"], "year": 1.0, "albumin": [2.5, 4.5]})
    prediction = survfit_jm(fit, visits, 8)
    survival = prediction.table.set_index("id")["mean"]
    assert 0 < survival["low"] < survival["high"] < 1
    assert prediction.plot(id="low", return_values=True)["mean"].notna().all()
