"""Fitted values, residuals, trajectories, simulation and the predictive checks."""

import numpy as np
import pandas as pd
import pytest
from brute_force import (
    assert_forecasts_bilirubin,
    cumulative,
    given_bilirubin,
    interval_fit,
    normalised,
    rich_fit,
    rich_tables,
    value_hazard,
)
from matplotlib import pyplot as plt
from scipy.special import expit

import pyjm
from pyjm import InputError
from pyjm.analysis.product_limit import kaplan_meier

PBC, PBC_ID = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
END = PBC.years.max()


def hazard_of(s, row):
    return value_hazard(s, [row.drug == "D-penicil", row.age], END)


def test_fitted_values_and_residuals(fit2):
    beta, b = fit2.fixef().to_numpy(), fit2.ranef().loc[PBC.id].to_numpy().T
    population = beta[0] + beta[1] * PBC.year
    subject = population + b[0] + b[1] * PBC.year
    p = expit(beta[2] + beta[3] * PBC.year + b[2])[PBC.spiders.notna()]
    y, spiders = np.log(PBC.serBilir), PBC.spiders.dropna() == "Yes"
    for found, expected in [
        (fit2.fitted(), subject),
        (fit2.fitted(type="population"), population),
        (fit2.fitted("spiders"), p),
        (fit2.residuals(type="population"), y - population),
        (fit2.residuals(standardised=True), (y - subject) / fit2.draws("sigmas").mean().item()),
        (fit2.residuals(1, standardised=True), (spiders - p) / np.sqrt(p * (1 - p))),
    ]:
        pd.testing.assert_series_equal(found, expected, check_names=False, atol=1e-10)


def test_trajectories_and_martingale_residuals_equal_brute_force(fit1):
    residuals = fit1.martingale_residuals()
    for row in PBC_ID[:3].itertuples():
        s, event = given_bilirubin(fit1, PBC[PBC.id == row.id], 200_000), row.status != "alive"
        total = cumulative(hazard_of(s, row), 0, row.years, [5])
        weights = normalised(event * hazard_of(s, row)(np.array([row.years]))[..., 0] - total)
        for _, found in fit1.trajectories([0, row.years], row.id).iterrows():
            assert_forecasts_bilirubin(found, s, weights, 500)
        mean = (weights * total).sum()
        error = np.sqrt((weights * (total - mean) ** 2).sum() / 500)
        assert abs(residuals[row.id] - (event - mean)) < 4 * error
    # The level of the baseline hazard is free, so they sum to zero up to its Monte Carlo error.
    assert abs(residuals.sum()) < 4 * np.sqrt((PBC_ID.status != "alive").sum() / 400)


def test_the_baseline_hazard(fit1):
    times = np.array([0, 3, 12.0])
    draws = np.exp(given_bilirubin(fit1, PBC[:0], 0).spline(times, 0, END))[:, 0]
    found = fit1.baseline_hazard(times, level=0.8)
    np.testing.assert_allclose(found["mean"], draws.mean(axis=0))
    np.testing.assert_allclose(found["lower"], np.quantile(draws, 0.1, axis=0))


def test_new_subjects_have_the_models_distribution(fit1):
    size = 2000
    simulated = fit1.simulate(size)
    events, s = simulated.events, given_bilirubin(fit1, PBC[:0], 200_000)
    # These are censored when they were in the data, and so not before the times in question.
    for row in PBC_ID[(PBC_ID.status == "alive") & (PBC_ID.years > 12)][:3].itertuples():
        own = events[events.id == row.id]
        assert (own.time[~own.event] == row.years).all()
        for time in (1, 5, 12):
            p = np.exp(-cumulative(hazard_of(s, row), 0, time)).mean()
            assert abs((own.time > time).mean() - p) < 4 * np.sqrt(p * (1 - p) / size)

    visits = simulated.measurements.merge(events, on=["replicate", "id"], suffixes=("", "_end"))
    assert (visits.time <= visits.time_end).all()
    assert (PBC.year[visits.row].to_numpy() == visits.time).all()
    first = visits[visits.time == 0].groupby("replicate").value
    variance = fit1.draws("D").iloc[:, 0] + fit1.draws("sigmas").iloc[:, 0] ** 2
    for found, expected in [(first.mean(), fit1.fixef().iloc[0]), (first.var(), variance.mean())]:
        assert abs(found.mean() - expected) < 4 * found.sem()


def test_fitted_subjects_keep_their_random_effects(fit1):
    simulated = fit1.simulate(250, random_effects="fitted").measurements
    first = simulated[simulated.time == 0].groupby("id").value
    expected = fit1.trajectories(0).set_index("id")
    sd = (expected.prediction_upper - expected.prediction_lower) / 3.92
    errors = (first.mean() - expected["mean"]) / sd * np.sqrt(250)
    assert np.square(errors).mean() < 1 + 4 * np.sqrt(2 / len(errors))
    assert (first.std() / sd).mean() == pytest.approx(1, abs=0.03)


def test_simulation_is_seeded_and_respects_entry():
    rows = rich_tables()[1]
    first, again, other = (rich_fit().simulate(3, seed=seed) for seed in (1, 1, 2))
    pd.testing.assert_frame_equal(first.measurements, again.measurements)
    assert first.events.equals(again.events)
    assert not first.events.equals(other.events)
    assert (first.events.time > first.events.id.map(rows.groupby("id").start.min())).all()
    assert set(first.measurements.query("outcome == 'spiders'").value) == {0, 1}


def test_ids_that_are_called_subject():
    fit, visits, _ = interval_fit()
    simulated = fit.simulate(3).measurements
    assert list(simulated) == ["replicate", "subject", "outcome", "row", "time", "value"]
    assert (visits.subject[simulated.row].to_numpy() == simulated.subject).all()
    assert set(fit.plot("trajectories", ids=[2, 5], return_values=True).subject) == {2, 5}
    for check in (fit.martingale_residuals, lambda: fit.plot("ppc_survival")):
        with pytest.raises(InputError, match="interval censored"):
            check()


def test_a_mixed_model_has_no_events(mixed1):
    simulated = mixed1.simulate(2)
    assert simulated.events is None
    assert simulated.measurements.row.tolist().count(PBC.index[5]) == 2


def test_kaplan_meier_by_hand():
    entry, time, event = np.array([[0, 0, 0, 2], [1, 2, 3, 4], [1, 1, 0, 1]])
    found = kaplan_meier(entry, time, event == 1, np.arange(5))
    np.testing.assert_allclose(found, [1, 2 / 3, 1 / 3, 1 / 3, 0])


def test_the_predictive_checks(fit2):
    survival = fit2.plot("ppc_survival", return_values=True)
    events = PBC_ID.years.to_numpy(), (PBC_ID.status != "alive").to_numpy()
    np.testing.assert_allclose(survival.observed, kaplan_meier(0 * events[0], *events, survival.x))
    assert survival.observed.between(survival.lower, survival.upper).mean() > 0.9

    markers = fit2.plot("ppc_markers", return_values=True)
    shares = markers.query("title == 'log(serBilir)' and is_step")
    y = np.log(PBC.serBilir.to_numpy())
    np.testing.assert_allclose(
        shares.observed, (y <= shares.x.to_numpy()[:, None] + 1e-12).mean(axis=1)
    )
    spiders = markers.query("title == 'spiders'")
    assert spiders.observed.iloc[0] == pytest.approx((PBC.spiders.dropna() == "No").mean())
    assert spiders.lower.iloc[0] < spiders.observed.iloc[0] < spiders.upper.iloc[0]


def test_a_predictive_check_exposes_a_wrong_family():
    mixed = pyjm.mvglmer(
        "serBilir ~ year + (year | id)", PBC[PBC.id <= 60], draws=20, warmup=20, progress=False
    )
    with pytest.warns(pyjm.ConvergenceWarning):
        lowest = mixed.plot("ppc_markers", return_values=True).iloc[0]
    assert lowest.lower > 10 * lowest.observed  # normal errors make bilirubin negative


@pytest.mark.parametrize(
    ("which", "panels"),
    [("residuals", 4), ("trajectories", 12), ("ppc_markers", 4), ("ppc_survival", 1)],
)
def test_figures(which, panels):
    assert len(rich_fit().plot(which).axes) == panels
    plt.close("all")


BAD = [
    lambda fit: fit.fitted("albumin"),
    lambda fit: fit.fitted(type="marginal"),
    lambda fit: fit.residuals(type="population", standardised=True),
    lambda fit: fit.trajectories(1, ids=[999]),
    lambda fit: fit.trajectories(1, ids=[]),
    lambda fit: fit.trajectories(1, ids=[[1], [2, 3]]),
    lambda fit: fit.trajectories(1, time_var="age"),
    lambda fit: fit.baseline_hazard("3"),
    lambda fit: fit.simulate(0),
    lambda fit: fit.simulate(10**9),
    lambda fit: fit.simulate(random_effects="old"),
    lambda fit: fit.plot("trajectories", ids=range(1, 100)),
    lambda fit: fit.plot("ppc_survival", level=2),
]


@pytest.mark.parametrize("call", BAD)
def test_bad_input(fit1, call):
    with pytest.raises(InputError):
        call(fit1)
