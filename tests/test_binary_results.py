"""Summaries, draws and files of fits with a binary event or joint errors."""

import json
import zipfile
from dataclasses import replace

import numpy as np
import pytest
from comparing import assert_same_model
from made_fits import unsampled
from messy import changed, refused, shuffled
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import stats

import pyjm
from pyjm import ConvergenceWarning, DataWarning, JointErrors, binary_fit, load_fit, mvglmer
from pyjm.analysis.posterior import interval_ends
from pyjm.fits.naming import block_names
from pyjm.inference.sampler import Draws

BRIEFLY = {"chains": 2, "draws": 20, "warmup": 20, "progress": False}


def with_any_draws(fit, **blocks):
    """Draws that no sampler made: each covariance is a multiple of I + 11'."""
    rng, draws = np.random.default_rng(0), {}
    for block, names in block_names(fit._record).items():
        draws[block] = rng.uniform(2.5, 3, (2, 20, len(names)))
        if block in ("D", "Sigma"):
            pairs = [name[len(block) + 1 : -1].split(" | ")[0].split(", ") for name in names]
            draws[block] = draws[block][..., :1] * [1 + (i == j) for i, j in pairs]
    draws |= {block: np.full_like(draws[block], value) for block, value in blocks.items()}
    q, stats = sum(len(m.random_names) for m in fit._record.markers), {}
    stats["diverging"], effects = np.zeros((2, 20), bool), np.ones((2, q, len(fit._data.ids)))
    fit._finished = Draws(draws, stats, 0, 0, "cpu", effects, judged=fit._model.judged)
    return fit


def test_the_blocks_are_named(sgtn):
    names = {block: list(sgtn.draws(block)) for block in block_names(sgtn._record)}
    assert names["gammas"] == ["(Intercept)", "Age", "BMI"]
    assert names["alphas"] == ["BPD_deviation", "MAD_deviation"]
    assert names["thetas"] == ["BPD: theta", "MAD: theta"]
    assert [names[b] for b in ("nu", "delta", "nu_link")] == [["nu"], ["delta"], ["nu_link"]]
    assert names["Sigma"][2:5] == [
        "Sigma[MAD, MAD | visit = 1]",
        "Sigma[BPD, BPD | visit = 2]",
        "Sigma[MAD, BPD | visit = 2]",
    ]
    assert set(names) == set(sgtn._run.draws)
    assert list(sgtn.coef().index) == names["gammas"] + names["alphas"]
    with refused("Unknown block 'bs_gammas'"):
        sgtn.draws("bs_gammas")


def test_the_names_of_the_covariances_mean_what_they_say(sgtn):
    D, Sigma, implied = (sgtn.draws(block) for block in ("D", "Sigma", "implied"))
    nu, (_, second, third, _) = sgtn.draws("nu").nu, sgtn._record.errors.level_means["ga"]

    def between(mad, bpd):
        return D["D[3, 1]"] + bpd * D["D[3, 2]"] + mad * D["D[4, 1]"] + mad * bpd * D["D[4, 2]"]

    within = Sigma["Sigma[MAD, BPD | visit = 2]"] / (nu - 2)
    found = implied["Cov[MAD at 2, BPD at 2]"]
    assert (nu > 2).mean() > 0.5
    # An outcome's mean time leaves out the visits at which it was not measured.
    assert_allclose(found[nu > 2], (between(second, second) + within)[nu > 2], atol=0.02)
    assert_allclose(implied["Cov[MAD at 3, BPD at 2]"], between(third, second), atol=0.02)
    squares = Sigma.filter(like="[BPD, BPD").mean(axis=1) / nu
    assert_allclose(sgtn.draws("sigmas")["BPD: sigma"], np.sqrt(squares))


def test_the_summary_has_the_papers_tables(sgtn):
    summary, thetas, nu = sgtn.summary(), sgtn.draws("thetas"), sgtn.draws("nu").nu
    assert summary.survival is None
    assert list(summary.binary.index) == [*sgtn.coef().index, "delta", "nu_link"]
    assert list(summary.longitudinal["MAD"].index[-2:]) == ["sigma", "theta"]
    assert_allclose(summary.longitudinal["MAD"].PostMean["theta"], thetas["MAD: theta"].mean())
    assert_allclose(summary.errors["P(>0)"], [*(thetas > 0).mean(), 1])
    assert_allclose(summary.errors.PostMean["nu"], nu.mean())

    ratio = sgtn.draws("alphas").MAD_deviation / sgtn.draws("delta").delta.abs()
    found = summary.ratios.loc["MAD_deviation", ["Median", "2.5%", "97.5%"]]
    assert_allclose(found, ratio.quantile([0.5, 0.025, 0.975]))

    bpd, both, mad = sgtn.draws("Sigma").filter(like="visit = 3").to_numpy().T
    expected = [np.sqrt(mad / nu).mean(), (both / np.sqrt(bpd * mad)).mean(), 1]
    assert_allclose(summary.error_scales.loc["visit = 3"].loc["MAD"], expected)
    for text in (str(summary), summary._repr_html_()):
        for phrase in ("Binary Outcome: macrosomia (link = t", "at ga = 39", "P(", "delta ~ N(0"):
            assert phrase in text
        assert "Weakly identified" not in text


def test_hpd_intervals_are_the_shortest(sgtn):
    values = stats.gamma(2).ppf(np.linspace(0, 1, 100_001)[1:-1, None])
    lower, upper = interval_ends(values, 0.9, "hpd")[:, 0]
    assert_allclose(stats.gamma(2).pdf(lower), stats.gamma(2).pdf(upper), rtol=1e-3)
    assert_allclose(np.diff(stats.gamma(2).cdf([lower, upper])), 0.9, atol=1e-4)

    row = sgtn.summary(level=0.8, interval="hpd").binary.loc["nu_link"]
    draws = np.sort(sgtn.draws("nu_link").nu_link)
    assert row["HPD upper"] - row["HPD lower"] == min(draws[80:] - draws[:20])
    with refused("Did you mean 'hpd'"):
        sgtn.summary(interval="HPD")


def test_hazard_ratios_follow_the_kind_of_interval(mixed1, cox):
    fit = with_any_draws(unsampled(pyjm.mv_joint_model_bayes, mixed1, cox, "year"))
    table = fit.summary(hazard_ratios=True, interval="hpd").survival
    assert_allclose(table[["HR lower", "HR upper"]], np.exp(table[["HPD lower", "HPD upper"]]))


def test_arviz_gets_every_block(sgtn):
    posterior = sgtn.to_arviz()["posterior"]
    theta = posterior["thetas"].sel(thetas_name="MAD: theta").to_numpy().ravel()
    assert_array_equal(theta, sgtn.draws("thetas")["MAD: theta"])
    assert {"Sigma", "implied", "nu", "delta", "nu_link"} < set(posterior.data_vars)


def test_a_weakly_identified_fit_says_so_and_remembers_it(scans, tmp_path):
    curve = "tps(ga, degree = 3, knots = c(19, 26, 34))"
    formulas = [f"{y} ~ {curve} + ({curve} | id)" for y in ("BPD", "MAD")]
    fit = with_any_draws(mvglmer(formulas, scans, errors=JointErrors("t", by="visit")), nu=1.5)
    fit.save(tmp_path / "weak")
    for own in (fit, load_fit(tmp_path / "weak")):
        text = " ".join(str(own.summary()).split())
        assert "Weakly identified" in text
        assert "judged on: betas, nu, implied" in text
        assert "In 100.0% of the draws nu is at most 2" in text
    with pytest.warns(
        ConvergenceWarning, match="at least 400 in betas, nu, implied, but"
    ) as caught:
        fit._finish(replace(fit._run))
    assert "Sigma[" not in str(caught[0].message)


def test_plain_errors_and_a_plain_link_have_no_extra_parts(scans, births):
    mixed = mvglmer(["BPD ~ ga + (1 | id)", "FL ~ ga + (1 | id)"], scans, errors=JointErrors())
    event = binary_fit("macrosomia ~ 1", births, "logit")
    fit = with_any_draws(unsampled(pyjm.mv_joint_model_bayes, mixed, event, "ga", at=39))
    summary = fit.summary()
    assert (summary.ratios, summary.errors, summary.implied) == (None, None, None)
    assert list(summary.Sigma.index) == ["Sigma[BPD, BPD]", "Sigma[FL, BPD]", "Sigma[FL, FL]"]
    assert list(summary.binary.index) == ["(Intercept)", "BPD_deviation", "FL_deviation"]
    assert str(summary).split("correlations:\n")[1].splitlines()[2].split()[::3] == ["2", "0.5000"]


def test_users_text_stays_text(scans, births):
    scans = scans.assign(visit=np.where(scans.visit > 2, "<b>x</b>", "a"))
    births = births.assign(y=np.where(births.macrosomia, "<i>z</i>", "<i>a</i>"))
    mixed = mvglmer("BPD ~ ga + (1 | id)", scans, errors=JointErrors(by="visit"))
    fit = unsampled(pyjm.mv_joint_model_bayes, mixed, binary_fit("y ~ 1", births), "ga", at=39)
    summary = with_any_draws(fit).summary()
    assert "The event is the value <i>z</i>" in str(summary)
    assert "visit = &lt;b&gt;x&lt;/b&gt;" in (html := summary._repr_html_())
    assert "<b>" not in html
    assert "<i>" not in html


def test_binary_fit_alone_is_a_finished_fit(births, tmp_path):
    table = changed(births, [5], Age=np.nan)
    fit = binary_fit("macrosomia ~ Age", table, **BRIEFLY)
    assert fit._finished is None
    with pytest.warns(ConvergenceWarning), pytest.warns(DataWarning, match="Age is missing.*id 5"):
        summary = fit.summary()
    assert "Number of Subjects: 119" in str(summary)
    assert "(1 row deleted due to missingness)" in str(summary)
    assert (summary.D, summary.longitudinal, fit.converged) == (None, {}, False)
    assert list(fit.plot("trace", return_values=True)) == ["(Intercept)", "Age"]
    assert fit.update(link="logit")._record.binary.link.name == "logit"

    fit.save(tmp_path / "bare")
    fit.save(tmp_path / "whole", include_data=True)
    bare = load_fit(tmp_path / "bare")
    assert str(bare.summary()) == str(summary)
    assert_frame_equal(bare.predict_event(births), fit.predict_event(births))
    for loaded in (load_fit(tmp_path / "whole"), load_fit(tmp_path / "bare", shuffled(table))):
        assert isinstance(loaded, pyjm.BinaryFit)
        assert_same_model(loaded, fit, rtol=0)
    with pytest.warns(ConvergenceWarning):
        assert len(loaded.extend(5).draws("gammas")) == 50
    with refused("not the data"):
        load_fit(tmp_path / "bare", table.assign(macrosomia=1 - table.macrosomia))
    with refused("no use for event_data"):
        load_fit(tmp_path / "bare", event_data=table)


def test_a_joint_fit_is_saved_with_and_without_its_data(sgtn, scans, births, tmp_path):
    sgtn.save(tmp_path / "bare")
    sgtn.save(tmp_path / "whole", include_data=True)
    bare, patient = load_fit(tmp_path / "bare"), scans[scans.id == 3]
    assert isinstance(bare, pyjm.BinaryJointFit)
    assert str(bare.summary()) == str(sgtn.summary())
    assert_frame_equal(bare.predict_event(patient), sgtn.predict_event(patient))
    with refused("saved without them", "event_data=..."):
        bare.ranef()
    with zipfile.ZipFile(tmp_path / "bare") as archive:
        assert json.loads(archive.read("header.json"))["tables"] == []

    whole = load_fit(tmp_path / "whole")
    assert_frame_equal(whole.ranef(), sgtn.ranef())
    for loaded in (whole, load_fit(tmp_path / "bare", shuffled(scans), shuffled(births))):
        assert_same_model(loaded, sgtn, rtol=0)
    assert_same_model(unsampled(whole.update, seed=2), sgtn, rtol=0)


def test_other_levels_or_events_are_not_the_same_data(sgtn, scans, births, tmp_path):
    sgtn.save(tmp_path / "fit")
    swapped = scans.assign(visit=scans.visit.replace({1: 2, 2: 1}))
    flipped = changed(births, [1], macrosomia=1 - births.macrosomia)
    for tables in [(swapped, births), (scans, flipped)]:
        with refused("not the data"):
            load_fit(tmp_path / "fit", *tables)


def test_a_survival_fit_saves_its_errors(scans, births, tmp_path):
    scans = scans.assign(stage=np.where(scans.visit > 2, "late", "early"))
    formulas = ["BPD ~ ga + (1 | id)", "MAD ~ ga + (1 | id)"]
    mixed = mvglmer(formulas, scans, errors=JointErrors(skew="exponential", by="stage"))
    cox = pyjm.cox_fit("Surv(end, macrosomia) ~ Age", births.assign(end=35 + births.id % 7))
    fit = with_any_draws(unsampled(pyjm.mv_joint_model_bayes, mixed, cox, "ga", late_visits="drop"))
    fit.save(tmp_path / "fit", include_data=True)
    loaded = load_fit(tmp_path / "fit")
    assert_same_model(loaded, fit, rtol=0)
    assert str(loaded.summary()) == str(fit.summary())
    assert "theta" in loaded.summary().longitudinal["BPD"].index


def test_chains_can_be_continued(sgtn):
    with pytest.warns(ConvergenceWarning):
        longer = sgtn.extend(3)
    assert isinstance(longer, pyjm.BinaryJointFit)
    assert_array_equal(longer.draws("thetas").loc[1][:50], sgtn.draws("thetas").loc[1])
    assert len(longer.draws("implied")) == 106
