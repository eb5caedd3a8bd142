"""Competing risks, from a factor status and from a row per cause."""

import json
from pathlib import Path

import histories
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_model
from event_checks import (
    DRAWS,
    ByHand,
    assert_likelihood,
    assert_near,
    assert_usable,
    joint,
    pinned,
    up_to,
)

import pyjm
from pyjm import InputError

R = json.loads((Path(__file__).parent / "reference" / "competing_risks.json").read_text())
FACTOR = "Surv(stop, status) ~ treated"
LONG = "Surv(years, status2) ~ (age + drug):strata(CR)"
BY_CAUSE = {"log(serBilir)": "~ 0 + CR"}


@pytest.fixture
def cohort():
    """The visits, a row per cause, and a row per subject."""
    visits, rows = histories.competing(40)
    wide = rows.drop_duplicates("id").drop(columns=["kind", "event"])
    status = wide.id.map(rows[rows.event == 1].set_index("id").kind.astype(str)).fillna("alive")
    return visits, rows, wide.assign(status=pd.Categorical(status, ["alive", "relapse", "dead"]))


class TestCriskSetup:
    def test_rows_by_hand(self):
        data = pd.DataFrame({"id": [7, 8, 9, 10], "s": ["b", "no", "a", None]}, index=[3, 3, 1, 0])
        expected = pd.DataFrame(
            {
                "id": [7, 7, 8, 8, 9, 9, 10, 10],
                "s": data.s.repeat(2).array,
                "CR": pd.Categorical(["a", "b"] * 4),
                "status2": [0, 1, 0, 0, 1, 0, np.nan, np.nan],
            }
        )
        pd.testing.assert_frame_equal(pyjm.crisk_setup(data, "s", "no"), expected)
        assert list(data) == ["id", "s"]

    def test_numbers_as_causes_and_other_names(self):
        rows = pyjm.crisk_setup(pd.DataFrame({"s": [10.0, 0.0, 2.0]}), "s", 0, "cause", "d")
        assert rows.cause.tolist() == ["2", "10"] * 3
        assert rows.d.tolist() == [0, 1, 0, 0, 1, 0]

    @pytest.mark.parametrize(
        ("arguments", "message"),
        [
            (("status", "Alive"), "alive"),
            (("status", None), "level of status"),
            (("status", ["alive"]), "level of status"),
            (("Status", "alive"), "status"),
            ((["status"], "alive"), "names of columns"),
            (("status", "alive", "x", "x"), "must differ"),
            (("year", 0), "no events"),
        ],
    )
    def test_refusals(self, pbc2_id, arguments, message):
        with pytest.raises(InputError, match=message):
            pyjm.crisk_setup(pbc2_id, *arguments)


class TestCox:
    def test_both_layouts_equal_rs_multi_state_fit(self, pbc2_id):
        wide = pyjm.cox_fit("Surv(years, status) ~ age + drug", pbc2_id)
        long = pyjm.cox_fit(LONG, pyjm.crisk_setup(pbc2_id, "status", "alive"))
        robust = pyjm.cox_fit("Surv(years, status) ~ age + drug + cluster(id)", pbc2_id)
        assert list(wide.coef().index[:3]) == [
            "age:transplanted",
            "age:dead",
            "drugD-penicil:transplanted",
        ]
        for fit, errors in ((wide, "se"), (long, "se"), (robust, "robust_se")):
            found = np.array([fit.coef(), np.sqrt(np.diag(fit.vcov()))])[:, [0, 2, 1, 3]]
            np.testing.assert_allclose(found, [R["factor"]["coef"], R["factor"][errors]], rtol=1e-6)
            assert fit.log_lik() == pytest.approx(R["factor"]["loglik"], rel=1e-9)
        assert "Reference levels: drug = placebo\n" in str(long.summary())

    @pytest.mark.parametrize("formula", R["long"])
    def test_strata_in_interactions_equal_r(self, pbc2_id, formula):
        fit = pyjm.cox_fit(formula, pyjm.crisk_setup(pbc2_id, "status", "alive"))
        expected = R["long"][formula]
        assert list(fit.coef().index) == expected["names"]
        np.testing.assert_allclose(fit.coef(), expected["coef"], rtol=1e-6)
        np.testing.assert_allclose(np.sqrt(np.diag(fit.vcov())), expected["robust_se"], rtol=1e-6)

    def test_text_and_numbered_causes(self, pbc2_id):
        expected = pyjm.cox_fit("Surv(years, status) ~ age", pbc2_id).coef().to_numpy()
        data = pbc2_id.assign(text=pbc2_id.status.astype(str), code=pbc2_id.status.cat.codes)
        np.testing.assert_allclose(
            pyjm.cox_fit("Surv(years, text) ~ age", data).coef(), expected[::-1]
        )
        numbered = pyjm.cox_fit("Surv(years, factor(code)) ~ age", data)
        np.testing.assert_allclose(numbered.coef()[["age:1", "age:2"]], expected)
        with pytest.raises(InputError, match=r"factor\(code\)"):
            pyjm.cox_fit("Surv(years, code) ~ age", data)

    def test_a_second_level_of_censoring_is_not_a_cause(self, pbc2_id):
        pbc2_id["status"] = pbc2_id.status.cat.rename_categories({"transplanted": "censored"})
        with pytest.raises(InputError, match="Say which are events"):
            pyjm.cox_fit("Surv(years, status) ~ age", pbc2_id)

    def test_new_data_keep_the_meaning_of_each_level(self, pbc2_id):
        pbc2_id["status"] = pbc2_id.status.cat.rename_categories({"alive": "waiting"})
        cox = pyjm.cox_fit("Surv(years, status) ~ age", pbc2_id)

        def auc(status):
            return pyjm.auc_jm(cox, pbc2_id.assign(status=status), 2, 8, cause="dead").estimate

        text = pbc2_id.status.astype(str)
        assert auc(text) == auc(text.astype("category")) == auc(pbc2_id.status)
        with pytest.raises(InputError, match="does not know: 'lost'"):
            auc(text.mask(pbc2_id.id == 3, "lost"))

    def test_scores_without_covariates_or_censoring_are_those_of_the_proportions(self, pbc2_id):
        data = pbc2_id[pbc2_id.status != "alive"]
        data = data.assign(years=data.years + 1e-6 * data.id)
        at_risk = data[data.years > 2]
        share = ((at_risk.years <= 6) & (at_risk.status == "dead")).mean()
        cox = pyjm.cox_fit("Surv(years, status) ~ 1", data)
        brier = pyjm.prederr_jm(cox, data, 2, 6, cause="dead").estimate
        assert brier == pytest.approx(share * (1 - share), abs=1e-4)


class TestWithoutSampling:
    def test_the_likelihood_of_both_layouts(self, cohort):
        visits, rows, wide = cohort
        by_status = joint(visits, wide, FACTOR, quadrature_nodes=180)
        assert_likelihood(by_status, rows, atol=1e-5)
        assert_same_model(by_status, joint(visits, rows, quadrature_nodes=180))

    def test_start_stop_rows_and_a_time_varying_effect_per_cause(self, cohort):
        visits, _, wide = cohort
        early = wide.assign(stop=wide.stop / 3)
        early.loc[:, "status"] = "alive"
        split = pd.concat([early, wide.assign(start=early.stop)])
        options = {"interactions": {"y": "~ 0 + tve(stop, df = 2)"}}
        whole = joint(visits, wide, FACTOR, **options)
        assert_same_model(
            whole, joint(visits, split, "Surv(start, stop, status) ~ treated", **options)
        )
        effects = [effect.name for effect, _ in whole._record.hazard.time_varying]
        assert effects == ["y_value:relapse", "y_value:dead"]

    def test_a_stratum_that_changes_with_time_is_not_a_cause(self, cohort):
        visits, rows, _ = cohort
        early = rows.assign(stop=rows.stop.clip(upper=4), event=rows.event * (rows.stop <= 4))
        split = pd.concat([early.assign(late=0), rows[rows.stop > 4].assign(start=4.0, late=1)])
        fit = joint(visits, split, "Surv(start, stop, event) ~ strata(kind, late)")
        assert [t.name for t in fit._record.hazard.process.transitions] == ["relapse", "dead"]

    def test_malformed_rows(self, cohort):
        visits, rows, wide = cohort
        both = rows.assign(event=rows.event | (rows.id == 5))
        with pytest.raises(InputError, match=r"two competing events.*\(id 5\)"):
            joint(visits, both)
        with pytest.raises(InputError, match=r"overlap.*\(id 5\)"):
            joint(visits, pd.concat([rows, rows[rows.id == 5].head(1)]))
        with pytest.raises(InputError, match=r"more than one row.*strata\(\)"):
            joint(visits, rows, "Surv(stop, event) ~ treated")
        with pytest.raises(InputError, match=r"more than one row.*\(id 5\)"):
            joint(visits, pd.concat([wide, wide[wide.id == 5]]), FACTOR)
        dead = wide[wide.status == "dead"].head(1)
        later = dead.assign(start=dead.stop, stop=dead.stop + 1)
        later.loc[:, "status"] = "alive"
        with pytest.raises(InputError, match=rf"after an event.*\(id {dead.id.item()}\)"):
            joint(visits, pd.concat([wide, later]), "Surv(start, stop, status) ~ treated")
        with pytest.raises(InputError, match="no events in the stratum kind=dead"):
            joint(
                visits,
                rows.assign(event=rows.event * (rows.kind != "dead")),
                "Surv(stop, event) ~ strata(kind)",
            )

    @pytest.mark.parametrize("spread", [1e-4, 1])
    def test_cumulative_incidences(self, cohort, spread):
        visits, rows, wide = cohort
        fit, p = pinned(joint(visits, wide, FACTOR), spread)
        new, past = up_to(3, visits, rows, rows.id[rows.stop.idxmax()])
        times = [3, 3.7, 6, 9]
        found = pyjm.survfit_jm(fit, new, times, 3, draws=DRAWS)
        expected = ByHand(rows, p).forward(new, past, 3, times, {"relapse": (0, 1), "dead": (0, 2)})
        assert_near([found.table, found.cumulative_incidence], *expected)
        assert found.states is None
        total = (
            found.cumulative_incidence.groupby("time")["mean"].sum() + found.table["mean"].values
        )
        np.testing.assert_allclose(total, 1, atol=1e-12)

    @pytest.mark.parametrize("labels", [["relapse", "dead"], [2, 1]])
    def test_both_layouts_predict_alike(self, cohort, labels):
        visits, rows, wide = cohort
        new = visits[(visits.id < 6) & (visits.time < 2)]
        rows["kind"] = rows.kind.cat.rename_categories(labels)
        first, second = (
            pyjm.survfit_jm(pinned(fit)[0], new, [4, 8]).cumulative_incidence
            for fit in (joint(visits, wide, FACTOR), joint(visits, rows))
        )
        assert list(second.cause.unique()) == list(map(str, labels))
        pd.testing.assert_frame_equal(first.drop(columns="cause"), second.drop(columns="cause"))

    def test_the_long_layout_is_usable(self, cohort, tmp_path):
        visits, rows, _ = cohort
        assert_usable(pinned(joint(visits, rows), noise=0.01)[0], visits, rows, tmp_path)

    def test_scores_by_hand_without_censoring(self, cohort):
        visits, rows, wide = cohort
        fit, _ = pinned(joint(visits, wide, FACTOR))
        at_risk = wide[wide.stop > 1]
        assert at_risk.stop[at_risk.status == "alive"].min() > 4
        is_case = ((at_risk.stop <= 4) & (at_risk.status == "dead")).to_numpy()
        assert ((at_risk.stop <= 4) & ~is_case).any()
        new = visits[visits.id.isin(at_risk.id) & (visits.time <= 1)]
        risk = pyjm.survfit_jm(fit, new, [4], 1).cumulative_incidence.query("cause == 'dead'")
        risk = risk["mean"].to_numpy()
        expected = [(risk[is_case, None] > risk[~is_case]).mean(), np.mean((is_case - risk) ** 2)]
        for own, table in ((fit, wide), (pinned(joint(visits, rows))[0], rows)):
            found = [
                score(own, visits, 1, 4, cause="dead", event_data=table).estimate
                for score in (pyjm.auc_jm, pyjm.prederr_jm)
            ]
            np.testing.assert_allclose(found, expected, rtol=1e-6)
        with pytest.raises(InputError, match="relapse, dead"):
            pyjm.auc_jm(fit, visits, 1, 4, event_data=wide)


def test_both_layouts_score_alike_in_a_cox_model(pbc2_id):
    long = pyjm.crisk_setup(pbc2_id, "status", "alive")
    fits = pyjm.cox_fit("Surv(years, status) ~ age + drug", pbc2_id), pyjm.cox_fit(LONG, long)
    for score in (pyjm.auc_jm, pyjm.prederr_jm):
        first, second = (
            score(fit, table, 2, 8, cause="dead").estimate
            for fit, table in zip(fits, (pbc2_id, long), strict=True)
        )
        assert first == pytest.approx(second, rel=1e-6)


@pytest.fixture(scope="module")
def pbc_fit(mixed1):
    cox = pyjm.cox_fit("Surv(years, status) ~ age + drug", pyjm.load_data("pbc2.id"))
    return pyjm.mv_joint_model_bayes(mixed1, cox, "year", progress=False)


def test_pbc_agrees_with_jmbayes2(pbc_fit):
    assert pbc_fit.converged
    found = pbc_fit.coef()[["log(serBilir)_value:transplanted", "log(serBilir)_value:dead"]]
    np.testing.assert_array_less(np.abs(found - [1.18, 1.38]), 0.5 * np.array([0.20, 0.11]))
    assert "transplanted: 29\n  dead: 140" in str(pbc_fit.summary())


@pytest.mark.slow
def test_both_layouts_give_the_same_draws_on_pbc(pbc_fit, pbc2, pbc2_id, tmp_path):
    long = pyjm.cox_fit(LONG, pyjm.crisk_setup(pbc2_id, "status", "alive"))
    other = pbc_fit.update(event=long, interactions=BY_CAUSE)
    for block in ("gammas", "alphas", "betas", "D"):
        np.testing.assert_allclose(other.draws(block), pbc_fit.draws(block), rtol=1e-6)
    assert pyjm.compare_jm(pbc_fit, other, draws=250).LOO_diff.max() < 1e-6
    assert_usable(pbc_fit, pbc2, pbc2_id, tmp_path)
