"""Scores of a binary event, by hand and against SciPy, and cross-validation."""

import numpy as np
import pandas as pd
import pytest
from made_fits import with_draws
from scipy import special, stats
from true_fits import true_fit

import pyjm
from data.fetal_growth import simulate
from pyjm import InputError
from pyjm.analysis import binary_accuracy
from pyjm.analysis.binary_accuracy import Outcomes

BIRTHS = pyjm.load_data("fetal.id")
TRAIN, TEST = (BIRTHS[BIRTHS["set"] == part] for part in ("train", "test"))
GAMMAS = np.random.default_rng(0).normal([-1.2, -0.6, 0.02], [0.1, 0.2, 0.02], (50, 3))
MEASURES = (pyjm.auc_jm, pyjm.roc_jm, pyjm.prederr_jm, pyjm.calibration_jm)


def mann_whitney(event, risk):
    cases, controls = risk[..., event == 1], risk[..., event == 0]
    pairs = cases.shape[-1] * controls.shape[-1]
    return stats.mannwhitneyu(cases, controls, axis=-1).statistic / pairs


@pytest.fixture(scope="module")
def alone():
    fit = pyjm.binary_fit("macrosomia ~ SGA + Age", TRAIN)
    return with_draws(fit, [{"gammas": gammas} for gammas in GAMMAS])


def test_by_hand():
    outcomes = Outcomes(np.array([1, 1, 0, 0, 0]) == 1, "y = 1")
    chances = np.array([[1, 0.5, 0.25, 0.5, 0], [0.5, 0.25, 0.5, 0.5, 0.25]])
    # The means are 0.75 and 0.375 against 0.375, 0.5 and 0.125: 4 pairs won and 1 tied, of 6.
    curve = binary_accuracy.roc(outcomes, chances, 0.95, 1)
    assert curve.estimate == pytest.approx(4.5 / 6)
    assert curve.across_draws == pytest.approx((8 / 12, 0.25, 2.5 / 6, 5.5 / 6))
    assert curve.counts == {"subjects": 5, "cases": 2, "controls": 3}
    assert curve.table["sensitivity"].tolist() == [0.5, 0.5, 1, 1]
    np.testing.assert_allclose(curve.table["specificity"], [1, 2 / 3, 1 / 3, 0])

    error = binary_accuracy.mean_squared_error(outcomes, chances, 0.95, 1)
    assert error.estimate == pytest.approx((4 + 25 + 9 + 16 + 1) / 64 / 5)
    assert error.across_draws.mean == pytest.approx((9 + 22) / 16 / 10)


def test_perfect_ranking_keeps_an_honest_interval():
    outcomes = Outcomes(np.arange(8) > 4, "y = 1")
    score = binary_accuracy.auc(outcomes, np.linspace(0, 1, 8)[None], 0.95, 1)
    assert (score.estimate, score.lower) == pytest.approx((1, 0.025 ** (1 / 3)))
    assert "bootstrap" not in str(score)


def test_scores_and_bootstrap_intervals_equal_scipys(alone):
    event = TEST["macrosomia"].to_numpy()
    chances = special.ndtr(GAMMAS @ np.c_[np.ones(len(TEST)), TEST[["SGA", "Age"]]].T)
    risk = chances.mean(axis=0)

    def area(cases, controls, axis):
        return stats.mannwhitneyu(cases, controls, axis=axis).statistic / (93 * 497)

    references = {
        pyjm.auc_jm: ((risk[event == 1], risk[event == 0]), area, mann_whitney(event, chances)),
        pyjm.prederr_jm: (((event - risk) ** 2,), np.mean, ((event - chances) ** 2).mean(axis=1)),
    }
    for measure, (samples, statistic, by_draw) in references.items():
        score = measure(alone, TEST, draws=len(GAMMAS), level=0.9)
        assert score.estimate == pytest.approx(statistic(*samples, axis=-1), abs=1e-6)
        assert score.across_draws[:2] == pytest.approx((by_draw.mean(), by_draw.std()), 1e-4)
        lower, upper = score.across_draws[2:]
        assert np.mean((lower - 1e-6 < by_draw) & (by_draw < upper + 1e-6)) >= 0.9

        settings = {"n_resamples": 2000, "method": "percentile", "confidence_level": 0.9}
        found = stats.bootstrap(samples, statistic, rng=np.random.default_rng(1), **settings)
        # Between two bootstraps of 2,000, a 5% quantile has an SD of 0.067 standard errors.
        assert (score.lower, score.upper) == pytest.approx(
            found.confidence_interval, abs=4 * 0.067 * found.standard_error
        )
        assert score.standard_error == pytest.approx(found.standard_error, rel=0.09)
    assert "Mean squared error for macrosomia = 1" in str(score)
    assert "90% bootstrap CI" in str(score)
    assert "90% HPD interval" in score._repr_html_()


def test_calibration_groups_hold_plain_shares(alone):
    found = pyjm.calibration_jm(alone, TEST, groups=3)
    table = found.table
    assert (table["size"].sum(), table["cases"].sum()) == (590, 93)
    np.testing.assert_allclose(table["observed"], table["cases"] / table["size"])
    mean = alone.predict_event(TEST)["mean"].mean()
    assert np.average(table["predicted"], weights=table["size"]) == pytest.approx(mean)
    assert "censored" not in str(found)


def test_neither_row_order_nor_ids_nor_the_table_that_has_the_outcome_matters(alone):
    def scored(*tables, **keywords):
        score = pyjm.auc_jm(alone, *tables, **keywords)
        return score.estimate, score.lower, score.upper, *score.across_draws

    expected, shuffled = pytest.approx(scored(TEST), 1e-12), TEST.sample(frac=1, random_state=0)
    assert scored(shuffled.drop(columns="id")) == expected
    visits = pyjm.load_data("fetal").query("set == 'test'")
    assert scored(visits, event_data=shuffled) == expected
    assert scored(visits.merge(TEST[["id", "macrosomia"]])) == expected
    with pytest.raises(InputError, match="only one of them has 1 subject"):
        pyjm.auc_jm(alone, visits, event_data=TEST.iloc[1:])


def test_a_joint_fit_scores_its_own_predictions():
    study = simulate(60, tails="normal", skew=None, link="probit", link_skew=None)
    fit, event = true_fit(study), study.births["macrosomia"].to_numpy()
    risk = fit.predict_event(study.scans, draws=50)["mean"].to_numpy()
    curve = pyjm.roc_jm(fit, study.scans, event_data=study.births, draws=50)
    assert curve.estimate == pytest.approx(mann_whitney(event, risk))
    assert curve.plot().axes
    merged = study.scans.merge(study.births[["id", "macrosomia"]])
    error = pyjm.prederr_jm(fit, merged, draws=50)
    assert error.estimate == pytest.approx(np.mean((event - risk) ** 2))
    with pytest.raises(InputError, match="macrosomia"):
        pyjm.auc_jm(fit, study.scans)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"t_start": 0, "t_horiz": 39}, "leave out t_start and t_horiz"),
        ({"cause": "dead"}, "leave out cause"),
        ({"interval_censored": "midpoint"}, "leave out interval_censored"),
        ({"id_var": "mother"}, r"cluster\(name\)"),
        ({"time_var": "ga"}, "time_var is None"),
        ({"level": 95}, "level must be"),
    ],
)
def test_what_does_not_apply_is_refused(alone, keywords, message):
    for measure in MEASURES:
        with pytest.raises(InputError, match=message):
            measure(alone, TEST, **keywords)


def test_other_refusals(alone, cox, pbc2):
    for call, message in [
        (lambda: pyjm.cindex_jm(alone, TEST), "Its concordance is auc_jm"),
        (lambda: pyjm.prederr_jm(alone, TEST, integrated=True), "no window"),
        (lambda: pyjm.auc_jm(alone, TEST.assign(macrosomia=0)), "590; cases: 0"),
        (lambda: pyjm.auc_jm(alone, TEST.assign(macrosomia=np.nan)), "is missing for 590"),
        (lambda: pyjm.auc_jm(cox, pbc2), "needs both t_start and t_horiz"),
        (lambda: pyjm.prederr_jm(cox, pbc2, 5), "needs both t_start and t_horiz"),
        (lambda: pyjm.auc_jm("fit", pbc2), "not a str"),
        (lambda: pyjm.cross_validate(alone.update(data=TRAIN.drop(columns="id"))), "cluster"),
    ]:
        with pytest.raises(InputError, match=message):
            call()


def test_each_subject_is_scored_by_the_fit_that_left_them_out(alone):
    folded, risks = pyjm.cross_validate(alone, folds=3), []
    for j, fit in enumerate(folded.fits):
        assert set(fit._data.ids) == set(folded.folds.index[folded.folds != j])
        with_draws(fit, [{"gammas": GAMMAS[j]}] * 2)
        risks.append(fit.predict_event(TRAIN[~TRAIN["id"].isin(fit._data.ids)]))
    scored = pd.concat(risks).merge(TRAIN)
    expected = ((scored["macrosomia"] - scored["mean"]) ** 2).mean()
    assert pyjm.prederr_jm(folded, TRAIN).estimate == pytest.approx(expected)


@pytest.mark.usefixtures("unsampled")
@pytest.mark.filterwarnings("ignore:x is missing")
@pytest.mark.parametrize("is_binary", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_folds_keep_joint_errors_and_partly_observed_visits(scans, births, is_binary):
    scans = scans.assign(x=np.where(np.arange(len(scans)) % 7 == 3, np.nan, scans["Age"]))
    errors = pyjm.JointErrors(tails="t", by="visit")
    mixed = pyjm.mvglmer(["BPD ~ ga + x + (1 | id)", "FL ~ ga + (1 | id)"], scans, errors=errors)
    if is_binary:
        event, at = pyjm.binary_fit("macrosomia ~ BMI", births, "t"), {"at": 39}
    else:
        births = births.assign(week=39 + births["id"] % 3)
        event, at = pyjm.cox_fit("Surv(week, macrosomia) ~ BMI", births), {}
    fit = pyjm.mv_joint_model_bayes(mixed, event, "ga", **at)
    folded = pyjm.cross_validate(fit, folds=3)
    for j, own in enumerate(folded.fits):
        assert type(own) is type(fit)
        assert own._record.errors.asked == errors
        assert list(own._data.ids) == list(folded.folds.index[folded.folds != j])
    counts = sum(np.array(own._record.errors.counts) for own in folded.fits)
    assert counts.tolist() == [2 * count for count in fit._record.errors.counts]
