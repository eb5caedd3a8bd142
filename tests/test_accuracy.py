"""Accuracy measures and Cox risks: by hand, against R and scikit-survival, and by their laws."""

import json
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pyjm import InputError
from pyjm.analysis import accuracy, cox_risks
from pyjm.analysis.accuracy import (
    Window,
    auc,
    brier,
    calibration,
    concordance_index,
    integrated_brier,
    roc,
)
from pyjm.analysis.cox_risks import cox_window_risks
from pyjm.plots import scores as plots

REFERENCE = Path(__file__).parent / "reference"
R = json.loads((REFERENCE / "accuracy_r.json").read_text())
SKSURV = json.loads((REFERENCE / "accuracy_sksurv.json").read_text())
MEASURES = {"auc": auc, "brier": brier, "concordance": concordance_index}
both_ties = pytest.mark.parametrize("ties", ["untied", "tied"])
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)


def close(actual, expected, tolerance=1e-12):
    assert_allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=False)


def cohort(subjects, ties):
    d, tied = subjects.copy(), ties == "tied"
    d["time"] = np.ceil(d.years) if tied else d.years + d.id.astype(int) * 1e-6
    d["rate"] = 0.03 * (np.ceil(d.serBilir) if tied else d.serBilir * d.age / 50)
    d["risk"] = 1 - np.exp(-5 * d.rate)
    d["competing"] = (d.status == "dead") + 2 * (d.status == "transplanted")
    d["single"] = d.status != "alive"
    d["entry"] = d.time * (d.id.astype(int) % 4) / 8
    return d


# By hand. G is 4/5 after the censoring at 2, which follows the event at 2, and 8/15 after the
# censoring at the horizon. So the weights are 1, 1, 0, 5/4, 0, 15/8 and 15/8.
TIME = [1, 2, 2, 4, 4, 5, 6]
RISK = np.array([0.9, 0.4, 0.5, 0.6, 0.7, 0.6, 0.2])
SINGLE = Window(TIME, [1, 1, 0, 1, 0, 1, 0], 0, 4)
COMPETING = Window(TIME, [1, 2, 0, 1, 0, 1, 0], 0, 4)


def test_weights_and_counts_with_an_event_and_a_censoring_at_the_horizon():
    close(SINGLE.weights, [1, 1, 0, 5 / 4, 0, 15 / 8, 15 / 8])
    assert SINGLE.counts == {"at_risk": 7, "cases": 3, "controls": 2, "competing": 0, "censored": 2}
    assert list(COMPETING.counts.values()) == [7, 2, 3, 1, 2]


def test_scores_by_hand():
    close(auc(SINGLE, RISK).estimate, (1 + 1 / 2 + 5 / 4 * 3 / 4) / (13 / 4))
    close(brier(SINGLE, RISK).estimate, (0.01 + 0.36 + 5 / 4 * 0.16 + 15 / 8 * 0.4) / 7)
    uno = (6 + 1 + 25 / 16 * 1.5) / (6 + 5 + 25 / 16 * 3)
    close(concordance_index(SINGLE, RISK).estimate, uno)
    early = (0.55**2 + 0.8**2 + 5 / 4 * (0.3**2 + 0.35**2 + 0.3**2 + 0.1**2)) / 7
    integrated = integrated_brier(SINGLE, [2, 4], np.c_[RISK / 2, RISK])
    close(integrated.estimate, early / 2 + brier(SINGLE, RISK).estimate / 4)


def test_scores_by_hand_under_competing_risks():
    close(auc(COMPETING, RISK).estimate, (1 + 5 / 4 * (1 + 1.5 * 15 / 8) / (19 / 4)) / (9 / 4))
    close(brier(COMPETING, RISK).estimate, (0.01 + 0.16 + 5 / 4 * 0.16 + 15 / 8 * 0.4) / 7)
    wolbers = (6 + 25 / 16 * 1.5 + 5 / 4) / (6 + 25 / 16 * 3 + 5 / 4)
    close(concordance_index(COMPETING, RISK).estimate, wolbers)
    close(calibration(COMPETING, RISK, 1).table["observed"], [1 / 7 + 5 / 7 / 4])
    other = Window(TIME, COMPETING.cause, 0, 4, of_cause=2)
    close(auc(other, RISK).estimate, 15 / 8 / 6)


def test_roc_by_hand():
    curve = roc(SINGLE, RISK)
    close(curve.table["threshold"], [0.9, 0.6, 0.4, 0.2])
    close(curve.table["sensitivity"], [4 / 13, 9 / 13, 1, 1])
    close(curve.table["specificity"], [1, 1 / 2, 1 / 2, 0])
    close(curve.table["ppv"], [1, 18 / 33, 26 / 41, 13 / 28])
    close(curve.table["npv"], [5 / 8, 15 / 23, 1, 1])
    close(curve.best.loc["Youden", ["threshold", "youden"]], [0.4, 1 / 2])
    close(curve.best.loc["F1", ["threshold", "f1"]], [0.4, 52 / 67])


def test_perfect_scores_keep_an_interval():
    window, risk = Window([1, 1, 3, 3, 3], [1, 1, 0, 0, 0], 0, 2), [1, 1, 0, 0, 0]
    area, error = auc(window, risk), brier(window, risk)
    close([area.lower, area.estimate, area.upper], [0.025 ** (1 / 2), 1, 1])
    close([error.lower, error.estimate, error.upper], [0, 0, 1 - 0.025 ** (1 / 5)])


def test_a_risk_group_whose_follow_up_ends_early_has_an_open_upper_limit():
    window = Window([1, 2, 2, 5, 5, 5], [1, 0, 0, 0, 0, 0], 0, 4)
    table = calibration(window, [0.8] * 3 + [0.1] * 3, groups=5).table
    close(table[["size", "observed", "upper"]], [[3, 0, 1 - 0.025 ** (1 / 3)], [3, 1 / 3, 1]])


@both_ties
def test_scores_equal_scikit_survival(pbc2_id, ties):
    d, expected = cohort(pbc2_id, ties).query("time > 2"), SKSURV[ties]
    window, horizons = Window(d.time, d.single, 2, 7), np.arange(3.0, 8.0)
    close(auc(window, d.risk).estimate, expected["auc"])
    close(concordance_index(window, d.risk).estimate, expected["concordance"])
    risks = 1 - np.exp(-np.outer(d.rate, horizons - 2))
    for horizon, risk, score in zip(horizons, risks.T, expected["brier"], strict=True):
        close(brier(Window(d.time, d.single, 2, horizon), risk).estimate, score)
    # scikit-survival's average starts at the first horizon, a year into the window.
    whole = (expected["brier"][0] / 2 + 4 * expected["integrated_brier"]) / 5
    close(integrated_brier(window, horizons, risks).estimate, whole)


@both_ties
@pytest.mark.parametrize("causes", ["single", "competing"])
def test_scores_equal_r(pbc2_id, ties, causes):
    d, expected = cohort(pbc2_id, ties).query("time > 2"), R[ties][causes]
    window = Window(d.time, d[causes], 2, 7)
    close(auc(window, d.risk).estimate, expected["auc"])
    close(brier(window, d.risk).estimate, expected["brier"])
    if causes == "single":  # R has no concordance for competing risks
        close(concordance_index(window, d.risk).estimate, expected["concordance"])
    table = calibration(window, d.risk, groups=4).table
    for column in ("observed", "lower", "upper"):
        close(table[column], expected[column])
    close(calibration(window, d.risk).estimate, expected["ici"])


def test_an_interpolated_calibration_curve_keeps_the_printed_digits(pbc2_id, monkeypatch):
    monkeypatch.setattr(accuracy, "_EXACT_POINTS", 0)
    d = cohort(pbc2_id, "untied").query("time > 2")
    index = calibration(Window(d.time, d.single, 2, 7), d.risk).estimate
    close(index, R["untied"]["single"]["ici"], tolerance=5e-5)


@both_ties
@pytest.mark.parametrize("model", ["plain", "delayed"])
def test_cox_risks_equal_survfit(pbc2_id, ties, model):
    d, expected = cohort(pbc2_id, ties), R[ties][model]
    eta = np.c_[d.age, np.log(d.serBilir)] @ expected["coefficients"]
    entry, stratum = np.full(len(d), -np.inf), np.zeros(len(d), int)
    if model == "delayed":
        entry, stratum, eta = d.entry, d.sex.to_numpy(str), eta - d.albumin.to_numpy()
    for shift in (0, 1000):
        new = stratum[:5, None], eta[:5, None] + shift
        risks = cox_window_risks(
            entry, d.time, d.single, stratum, eta + shift, *new, 2, [2, 3, 7, 20]
        )
        close(risks[:, 0], expected["risks"])


def test_competing_cox_risks_equal_survfit(pbc2_id, monkeypatch):
    monkeypatch.setattr(cox_risks, "_CELLS", 100)
    d, expected = cohort(pbc2_id, "untied"), R["competing_cox"]
    eta = np.c_[d.age, np.log(d.serBilir)] @ np.reshape(expected["coefficients"], (2, 2)).T
    stratum = np.tile([1, 2], (len(d), 1))
    event, time = d.competing.to_numpy()[:, None] == stratum, np.repeat(d.time, 2)
    rows = np.full(len(time), -np.inf), time, event.ravel(), stratum.ravel(), eta.ravel()
    close(cox_window_risks(*rows, stratum[:5], eta[:5], 2, [3, 7, 20]), expected["risks"])
    close(cox_window_risks(*rows, stratum[:5], eta[:5], 15, [16]), np.zeros((5, 2, 1)))


def test_cox_risks_by_hand():
    # The event at the landmark is left out. The two at 2 add 1/4 + 1/(4 - 3/2).
    rows = [-np.inf] * 4, [1, 2, 2, 3], [1, 1, 1, 0], [0] * 4, np.log([5, 1, 2, 1])
    risks = cox_window_risks(*rows, [[0]], [[np.log(2)]], 1, [1.5, 2, 9])
    close(risks, [[[0, 1 - np.exp(-1.3), 1 - np.exp(-1.3)]]])
    with pytest.raises(InputError, match="no rows of stratum 3"):
        cox_window_risks(*rows, [[3]], [[0.0]], 1, [2])


def test_a_window_without_cases_or_controls():
    no_cases, no_controls = Window([1, 5, 6], [0, 1, 0], 0, 4), Window([1, 2], [1, 1], 0, 4)
    for measure in (auc, roc, concordance_index):
        with pytest.raises(InputError, match=r"no cases.*cases: 0; controls: 2; censored: 1"):
            measure(no_cases, [0.1, 0.2, 0.4])
        with pytest.raises(InputError, match=r"no controls.*At risk: 2; cases: 2"):
            measure(no_controls, [0.1, 0.2])
    close(brier(no_cases, [0.1, 0.2, 0.4]).estimate, 0.1)
    close(brier(no_controls, [0.5, 1]).estimate, 0.125)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Window([1, 4], [1, 0], 0, 4), "Nobody is followed past t_horiz.*before 4"),
        (lambda: Window([], [], 0, 4), "Nobody is at risk"),
        (lambda: Window([1, 5], [1, 0], 1, 4), "Every time must be later"),
        (lambda: Window([1, 5], [1, 0], 0, 0), "must be later than t_start"),
        (lambda: Window([1, 5], [0.5, 0], 0, 4), "cause must be"),
        (lambda: Window([1, 5], [1], 0, 4), "one value per subject"),
        (lambda: auc(SINGLE, RISK[:3]), r"shape \(7,\)"),
        (lambda: brier(SINGLE, [np.nan, 2, *RISK[2:]]), "2 values missing or outside"),
        (lambda: auc(SINGLE, RISK, 95), "level must be"),
        (lambda: calibration(SINGLE, RISK, 0), "groups must be"),
        (lambda: integrated_brier(SINGLE, [2, 3], np.c_[RISK, RISK]), "end at t_horiz"),
        (lambda: integrated_brier(SINGLE, [5, 4], np.c_[RISK, RISK]), "must increase"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(InputError, match=message):
        call()


def test_reports_and_figures():
    curve, fit = roc(COMPETING, RISK, 0.9), calibration(COMPETING, RISK, 2)
    assert repr(curve).startswith("AUC for an event after 0 and by 4\nEstimate: 0.8904 (90% CI ")
    assert "cases: 2; controls: 3 (1 with a competing event); censored: 2" in repr(fit)
    assert all("<table" in report._repr_html_() for report in (curve, fit))
    figures = plots.roc(curve.table, curve.best, "AUC $x$"), plots.calibration(fit.table)
    x, y = figures[0].axes[0].lines[0].get_data()
    close(np.trapezoid(y, x), curve.estimate)
    assert not figures[0].axes[0].get_legend().get_texts()[0].get_parse_math()
    close(figures[1].axes[0].lines[0].get_xydata(), fit.table[["predicted", "observed"]])
    for figure in figures:
        figure.canvas.draw()
        plt.close(figure)


@st.composite
def samples(draw):
    """Heavily tied rows of time, cause and risk, always with a case and a control by time 4."""
    risk = st.integers(0, 8).map(lambda eighths: eighths / 8)
    rows = draw(st.lists(st.tuples(st.integers(1, 6), st.integers(0, 3), risk), max_size=20))
    rows += [(draw(st.integers(1, 4)), 1, draw(risk)), (5, draw(st.integers(0, 2)), draw(risk))]
    return np.array(rows).T


def from_definitions(time, cause, risk, v):
    """The three scores by sums over all pairs, with case weights v."""
    before, uncensored = np.ones(len(time), v.dtype), 1
    for u in range(1, 5):
        censored = v @ ((time == u) & (cause == 0))
        uncensored *= 1 - censored / (censored + v @ (time > u))
        before[time > u] = uncensored
    case, competing = (time <= 4) & (cause == 1), (time <= 4) & (cause > 1)
    control, w = competing | (time > 4), v / before
    wins = (np.sign(risk[:, None] - risk) + 1) / 2
    outlasts = (time[:, None] < time) | ((time[:, None] == time) & (cause == 0))
    pairs = (w * case)[:, None] * np.where(outlasts, v / before[:, None], w * competing)
    return {
        "auc": (w * case) @ wins @ (w * control) / (w @ case) / (w @ control),
        "brier": (w * (case | control)) @ (case - risk) ** 2 / v.sum(),
        "concordance": (pairs * wins).sum() / pairs.sum(),
    }


@seeded
@given(samples())
def test_scores_and_standard_errors_follow_from_the_definitions(sample):
    time, cause, risk = sample
    # A complex step gives each derivative to full precision.
    steps = [from_definitions(*sample, 1 + 1e-30j * row) for row in np.eye(len(time))]
    for name, measure in MEASURES.items():
        score = measure(Window(time, cause, 0, 4), risk)
        close(score.estimate, steps[0][name].real)
        close(score.standard_error, np.linalg.norm([step[name].imag * 1e30 for step in steps]))
        assert 0 <= score.lower <= score.estimate <= score.upper <= 1


@seeded
@given(samples(), st.randoms(use_true_random=False))
def test_the_order_of_subjects_and_the_units_of_time_do_not_matter(sample, random):
    def numbers(time, cause, risk, start, unit):
        window = Window(start + unit * time, cause, start, start + 4 * unit)
        horizons = start + unit * np.array([0, 2, 4])
        scores = [measure(window, risk) for measure in MEASURES.values()]
        scores.append(integrated_brier(window, horizons, np.outer(risk, [0, 0.5, 1])))
        curve, fit = roc(window, risk), calibration(window, risk, 3)
        parts = [[s.estimate, s.lower, s.upper] for s in scores]
        parts += [curve.table, curve.best, fit.table, fit.estimate]
        return np.concatenate([np.ravel(part) for part in parts])

    order = random.sample(range(sample.shape[1]), sample.shape[1])
    close(numbers(*sample[:, order], 100, 365.25), numbers(*sample, 0, 1))


@seeded
@given(samples())
def test_laws(sample):
    time, cause, risk = sample
    window = Window(time, cause, 0, 4)
    close(window.weights.mean(), 1)
    for measure in (auc, concordance_index):
        close(measure(window, 1 - risk**2).estimate, 1 - measure(window, risk).estimate)
    curve = roc(window, risk)
    x, y = np.append(0, 1 - curve.table["specificity"]), np.append(0, curve.table["sensitivity"])
    close(np.trapezoid(y, x), curve.estimate)
    # With one horizon the trapezoid is a triangle.
    half, whole = integrated_brier(window, [4], risk[:, None]), brier(window, risk)
    close([2 * half.estimate, 2 * half.standard_error], [whole.estimate, whole.standard_error])
    flat = calibration(window, np.full(len(time), 0.25))
    close(flat.estimate, abs(flat.table["observed"].item() - 0.25))


def test_intervals_cover():
    rng, horizons, runs = np.random.default_rng(1), np.linspace(0.25, 1, 4), 400

    def results(n, censoring):
        rate = 0.5 * np.exp(rng.normal(size=n))
        latent = rng.exponential(size=(n, 3)) / np.c_[np.full(n, censoring), rate, np.full(n, 0.2)]
        window = Window(latent.min(axis=1), latent.argmin(axis=1), 0, 1)
        risks = (rate / (rate + 0.2))[:, None] * -np.expm1(-np.outer(rate + 0.2, horizons))
        scores = {name: measure(window, risks[:, -1]) for name, measure in MEASURES.items()}
        return {**scores, "integrated": integrated_brier(window, horizons, risks)}

    truth = results(200_000, censoring=1e-12)
    covered = pd.DataFrame(
        {name: s.lower < truth[name].estimate < s.upper for name, s in results(200, 0.7).items()}
        for _ in range(runs)
    )
    close(covered.mean(), 0.95, tolerance=3 * np.sqrt(0.95 * 0.05 / runs))
