"""Weibull and piecewise-constant baseline hazards."""

import histories
import numpy as np
import pytest
from event_checks import (
    DRAWS,
    ByHand,
    assert_covers_baselines,
    assert_likelihood,
    assert_near,
    assert_recovers,
    assert_usable,
    event_likelihood,
    joint,
    pinned,
    up_to,
)

import pyjm
from pyjm import InputError

BOTH = pytest.mark.parametrize("baseline", ["weibull", "piecewise"])
ONE_KIND = {"dead": (lambda t: -3 + 0 * t, -0.4, 0.8)}


@pytest.fixture
def cohort():
    return histories.competing(30, ONE_KIND)


def knots_of(fit):
    return fit._record.hazard.baseline.knots[0]


class TestWithoutSampling:
    @BOTH
    def test_the_likelihood_with_delayed_entry(self, cohort, baseline):
        visits, rows = cohort
        rows["start"] = rows.stop * (rows.id % 3) / 4
        assert_likelihood(
            joint(visits, rows, baseline=baseline, quadrature_nodes=60), rows, baseline
        )

    @pytest.mark.parametrize("shape", [0.25, 0.3, 0.4, 0.7, 1, 1.5, 4])
    @pytest.mark.parametrize("rows_each", [1, 3])
    def test_the_default_rule_integrates_a_weibull_hazard(self, cohort, shape, rows_each):
        """With no association, H has a closed form. Short rows each get fewer nodes."""
        visits, rows = cohort
        split = rows.loc[rows.index.repeat(rows_each)].assign(part=list(range(rows_each)) * 30)
        split["start"], split["stop"] = (split.stop * (split.part + k) / rows_each for k in (0, 1))
        split["event"] *= split.part == rows_each - 1
        formula = "Surv(start, stop, event) ~ offset(1e-12 * part)"
        fit = joint(visits, split, formula, baseline="weibull", formulas={"y": "ranef"})
        found, p = event_likelihood(fit, [-2, shape - 1])
        rate = np.exp(-2 + p.alphas @ p.b) * (rows.stop / rows.stop.max()) ** (shape - 1)
        cumulative = rows.event * np.log(rate) - found
        print(shape, rows_each, np.abs(cumulative / (rate * rows.stop / shape) - 1).max())
        np.testing.assert_allclose(cumulative, rate * rows.stop / shape, rtol=2e-3)

    @BOTH
    def test_predictions(self, cohort, baseline):
        visits, rows = cohort
        fit, p = pinned(joint(visits, rows, baseline=baseline), 1e-4)
        new, past = up_to(3, visits, rows, rows.id[rows.stop.idxmax()])
        found = pyjm.survfit_jm(fit, new, [3.7, 6, 9], 3, draws=DRAWS)
        expected = ByHand(rows, p, baseline).forward(new, past, 3, [3.7, 6, 9], {"dead": (0, 1)})
        assert_near([found.table, found.cumulative_incidence], *expected)

    @BOTH
    def test_it_is_usable(self, cohort, baseline, tmp_path):
        visits, rows = cohort
        fit, _ = pinned(joint(visits, rows, baseline=baseline), noise=0.01)
        assert f"baseline hazard: {baseline}" in str(fit.summary()).lower()
        assert_usable(fit, visits, rows, tmp_path)

    def test_given_knots(self, cohort):
        visits, rows = cohort
        fit = joint(visits, rows, baseline="piecewise", baseline_knots=[5, 0, 2, 50])
        assert knots_of(fit) == (0, 2, 5, rows.stop.max())
        assert len(knots_of(joint(visits, rows, baseline="piecewise", baseline_knots=2))) == 2

    def test_gap_times_that_tie_but_for_rounding(self):
        visits, rows = histories.recurrent(30, "gap", False)
        waits = 0.1 * np.ceil(rows.stop - rows.start).clip(upper=3)
        rows["stop"] = waits.groupby(rows.id).cumsum()
        rows["start"] = rows.groupby("id").stop.shift(fill_value=0)
        visits["time"] /= 10
        fit = joint(visits, rows, recurrent="gap", baseline="piecewise", late_visits="keep")
        assert np.diff(knots_of(fit)).min() > 0.09

    @pytest.mark.parametrize(
        ("baseline", "knots", "message"),
        [
            ("Weibull", None, "weibull"),
            ("weibull", 5, "no knots"),
            ("spline", [1, 2], "baseline_knots"),
            ("piecewise", 1, "baseline_knots"),
            ("piecewise", 2.5, "baseline_knots"),
            ("piecewise", [1, np.nan], "baseline_knots"),
            ("piecewise", [1, [2]], "baseline_knots"),
            ("piecewise", ["1"], "baseline_knots"),
            ("piecewise", [365, 730], "None of baseline_knots"),
            ("piecewise", [2, 2.0001], "no events in the piece after 2,"),
        ],
    )
    def test_refusals(self, cohort, baseline, knots, message):
        with pytest.raises(InputError, match=message):
            joint(*cohort, baseline=baseline, baseline_knots=knots)

    def test_a_weibull_hazard_with_no_follow_up(self, cohort):
        visits, rows = cohort
        rows.loc[rows.id == 4, ["stop", "event"]] = 0
        options = {"formula": "Surv(stop, event) ~ 1", "baseline": "weibull", "late_visits": "drop"}
        assert event_likelihood(joint(visits, rows, **options), [-2, -0.5])[0][3] == 0
        rows.loc[rows.id == 4, "event"] = 1
        with pytest.raises(InputError, match=r"time 0.*\(id 4\)"):
            joint(visits, rows, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("baseline", "knots", "log_baseline"),
    [
        ("weibull", None, lambda t: -3.0 - 0.5 * np.log(t)),
        ("weibull", None, lambda t: -4.5 + 0.8 * np.log(t)),
        ("piecewise", [1.5, 5], lambda t: -3.0 - 1.0 * (t > 1.5) + 0.7 * (t > 5)),
    ],
    ids=["falling", "rising", "steps"],
)
def test_the_truth_is_recovered(baseline, knots, log_baseline):
    kinds = {"dead": (log_baseline, -0.4, 0.8)}
    fit = joint(*histories.competing(600, kinds), baseline=baseline, baseline_knots=knots)
    assert_recovers(fit, histories.truth(kinds))
    assert_covers_baselines(fit, kinds)
