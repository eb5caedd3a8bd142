"""What a fit gives back."""

import warnings

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

import pyjm

B = "log(serBilir)"


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def test_draws_are_named_and_ordered_as_in_the_summary(fit2):
    summary = fit2.summary()
    assert list(summary.survival.index) == ["drugD-penicil", "age", f"{B}_value", "spiders_value"]
    assert list(summary.longitudinal[B].index) == ["(Intercept)", "year", "sigma"]
    assert list(summary.longitudinal["spiders"].index) == ["(Intercept)", "year"]
    assert list(fit2.draws("D"))[:4] == ["D[1, 1]", "D[2, 1]", "D[2, 2]", "D[3, 1]"]
    assert fit2.draws("betas").index.names == ["chain", "draw"]
    means = [*summary.longitudinal[B].PostMean[:2], *summary.longitudinal["spiders"].PostMean]
    np.testing.assert_allclose(fit2.draws("betas").mean(), means)
    np.testing.assert_allclose(fit2.fixef(), means)
    assert fit2.fixef("spiders")["year"] == fit2.fixef()["spiders", "year"] == fit2.fixef(1)["year"]
    np.testing.assert_allclose(fit2.coef(), summary.survival.PostMean)


def test_the_summarys_columns(fit2):
    draws = fit2.draws("alphas")["spiders_value"]
    row = fit2.summary(hazard_ratios=True, level=0.9).survival.loc["spiders_value"]
    assert row.StDev == pytest.approx(draws.std())
    assert row["95%"] == pytest.approx(draws.quantile(0.95))
    assert pytest.approx(2 * (draws < 0).mean()) == row.P
    assert row.StErr == pytest.approx(row.StDev / np.sqrt(row.ESS_bulk), rel=0.1)
    np.testing.assert_allclose(
        row[["HR", "HR 5%", "HR 95%"]], np.exp(row[["PostMean", "5%", "95%"]])
    )
    D, table = fit2.draws("D"), fit2.summary().random_effects
    assert table.StdDev.iloc[2] == pytest.approx(np.sqrt(D["D[3, 3]"]).mean())
    assert table.iloc[2, 2] == pytest.approx(
        (D["D[3, 2]"] / np.sqrt(D["D[2, 2]"] * D["D[3, 3]"])).mean()
    )


def test_the_printed_summary(fit2):
    text = str(fit2.summary())
    parts = [
        "Number of Groups: 312        Number of events: 169 (54.2%)",
        "spiders: 1887 (58 missing)",
        "Random-effects covariance matrix:",
        "Survival Outcome:",
        "drug = placebo",
        "Longitudinal Outcome: spiders (family = binomial, link = logit)",
        "LKJ(1.5)",
        "converged: yes",
    ]
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)


def test_results_are_copies(fit1):
    draws = fit1.draws("alphas")
    draws.iloc[:] = 0
    assert (fit1.draws("alphas") > 0).all(axis=None)


def test_random_effects_of_a_normal_model_equal_their_closed_form(mixed1, pbc2):
    """Given θ each subject's b is normal, so its moments are averages over the draws of θ."""
    mean, sd = mixed1.ranef(), mixed1.ranef("sd")
    assert list(mean.columns) == [f"{B}: (Intercept)", f"{B}: year"]
    assert mean.index.name == "id"
    beta, sigma, D = (mixed1.draws(block).to_numpy() for block in ("betas", "sigmas", "D"))
    for subject, rows in pbc2[pbc2.id % 30 == 1].groupby("id"):
        Z, y = np.c_[np.ones(len(rows)), rows.year], np.log(rows.serBilir.to_numpy())
        precision = np.linalg.inv(D[:, [[0, 1], [1, 2]]]) + Z.T @ Z / sigma[..., None] ** 2
        covariance = np.linalg.inv(precision)
        centre = np.einsum("sij,sj->si", covariance, (y - beta @ Z.T) @ Z / sigma**2)
        spread = np.sqrt(centre.var(axis=0) + np.diagonal(covariance.mean(axis=0)))
        assert (np.abs(mean.loc[subject] - centre.mean(axis=0)) < 4 * spread / np.sqrt(1000)).all()
        np.testing.assert_allclose(sd.loc[subject], spread, rtol=4 / np.sqrt(2 * 1000))


def test_a_mixed_model_samples_only_when_asked(pbc2, cox, unsampled):
    mixed = pyjm.mvglmer("albumin ~ drug * year + (1 | id)", pbc2)
    pyjm.mv_joint_model_bayes(mixed, cox, "year")
    assert list(mixed.model_matrix("albumin"))[-1] == "drugD-penicil:year"
    assert "albumin" in repr(mixed)
    assert mixed._finished is None


def test_arviz(fit2):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz
    data = fit2.to_arviz()
    alphas = data.posterior["alphas"].sel(alphas_name="spiders_value")
    np.testing.assert_array_equal(alphas.values.ravel(), fit2.draws("alphas")["spiders_value"])
    np.testing.assert_allclose(arviz.rhat(data)["gammas"], fit2.summary().survival.Rhat[:2])
    assert data.sample_stats["diverging"].shape == alphas.shape


@pytest.mark.parametrize("which", ["trace", "density", "autocorr"])
def test_plots_of_chains(fit1, which):
    figure = fit1.plot(which)
    assert len(figure.axes) == 9
    assert figure.axes[2].get_title() == f"{B}_value"
    chosen = fit1.plot(which, parameters=["age", "sigmas"])
    assert [axes.get_title() for axes in chosen.axes] == ["age", f"{B}: sigma"]


def test_the_numbers_behind_the_plots(fit1):
    age = fit1.draws("gammas")["age"]
    pd.testing.assert_series_equal(fit1.plot("trace", return_values=True)["age"], age)
    curve = fit1.plot("density", parameters="age", return_values=True).query("chain == 0")
    assert np.trapezoid(curve.density, curve.value) == pytest.approx(1, abs=0.01)
    lagged = fit1.plot("autocorr", return_values=True)["age"]
    assert lagged[0, 1] == pytest.approx(age[0].autocorr(), abs=0.01)
    ratios = fit1.plot("forest", return_values=True)
    np.testing.assert_allclose(ratios.hazard_ratio, np.exp(fit1.coef()))
    labels = [label.get_text() for label in fit1.plot("forest").axes[0].get_yticklabels()]
    assert labels == list(ratios.index)
    (margin,) = fit1.plot("forest").axes[0].child_axes
    age = "{:.3f} ({:.3f}, {:.3f})".format(*ratios.loc["age"])
    assert age in [label.get_text() for label in margin.get_yticklabels()]
    hazard = fit1.plot("baseline_hazard", return_values=True)
    at_zero = np.exp(fit1.draws("bs_gammas").iloc[:, :3] @ [1 / 6, 4 / 6, 1 / 6])
    assert hazard["median"][0] == pytest.approx(at_zero.median())
    np.testing.assert_array_equal(
        fit1.plot("baseline_hazard").axes[0].lines[0].get_ydata(), hazard["median"]
    )


def test_a_time_varying_effect_with_a_constant_one_laid_over_it(fit_tve, fit1):
    assert fit_tve.converged
    assert fit_tve.draws("alphas").shape[1] == 10
    options = {"constant": fit1, "cut_time": 12}
    logs = fit_tve.plot("tv_effect", return_values=True, **options)
    ratios = fit_tve.plot("tv_effect", scale="hr", return_values=True, **options)
    np.testing.assert_allclose(ratios[["estimate", "upper"]], np.exp(logs[["estimate", "upper"]]))
    assert logs.time.max() == 12
    np.testing.assert_allclose(logs.query("effect == 'constant'").estimate, fit1.coef().iloc[-1])
    legend = fit_tve.plot("tv_effect", **options).axes[0].get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["time-varying", "constant"]
    assert list(fit_tve.plot("forest", return_values=True).index) == ["drugD-penicil", "age"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.draws("alpha"), "Did you mean 'alphas'"),
        (lambda fit: fit.fixef("albumin"), "Unknown outcome"),
        (lambda fit: fit.ranef("median"), "Unknown statistic"),
        (lambda fit: fit.summary(level=95), "between 0 and 1"),
        (lambda fit: fit.plot("traceplot"), "Did you mean 'trace'"),
        (lambda fit: fit.plot("trace", level=0.9), "Unknown keyword"),
        (lambda fit: fit.plot("trace", parameters="Age"), "Did you mean 'age'"),
        (lambda fit: fit.plot("trace", parameters=[]), "0 panels"),
        (lambda fit: fit.plot("tv_effect"), "no time-varying effect"),
        (lambda fit: fit.extend(0), "whole number"),
        (lambda fit: fit.update(Formulas={}), "Did you mean 'formulas'"),
    ],
)
def test_bad_requests_are_refused(fit1, call, message):
    with pytest.raises(pyjm.InputError, match=message):
        call(fit1)


@pytest.mark.parametrize("level", ["<b>x</b>", r"$\bad{x_1$"])
def test_users_text_stays_text(fit1, pbc2_id, level):
    pbc2_id["drug"] = pbc2_id.drug.cat.rename_categories([f"{level}0", level])
    event = pyjm.cox_fit('Surv(years, status != "alive") ~ drug + age', pbc2_id)
    with pytest.warns(pyjm.ConvergenceWarning):
        fit = fit1.update(event=event, draws=20, warmup=20)
    assert f"drug{level}" in str(fit.summary())
    assert "<b>" not in fit.summary()._repr_html_()
    assert "<table" in fit.summary()._repr_html_()
    for which in ("trace", "forest"):
        figure = fit.plot(which)
        figure.canvas.draw()
        texts = [text for text in figure.findobj(Text) if level in text.get_text()]
        assert {text.get_parse_math() for text in texts} == {False}


def test_a_marker_may_have_no_fixed_effects(pbc2, cox):
    mixed = pyjm.mvglmer("spiders ~ 0 + (1 | id)", pbc2, "binomial")
    fit = pyjm.mv_joint_model_bayes(mixed, cox, "year", progress=False)
    assert fit.summary().survival.loc["spiders_value", "2.5%"] > 0
    assert "spiders_value" in str(fit.summary())
    assert fit.fixef().empty
    assert fit.predict(pbc2[:2], 1)["mean"].item() > 0.5


def test_the_simplest_model_fits_and_plots(pbc2, pbc2_id):
    mixed = pyjm.mvglmer("hepatomegaly ~ (1 | id)", pbc2, "binomial")
    fit = pyjm.mv_joint_model_bayes(
        mixed, pyjm.cox_fit("Surv(years, status2) ~ 1", pbc2_id), "year", progress=False
    )
    assert fit.converged
    assert fit.draws("gammas").shape[1] == fit.draws("sigmas").shape[1] == 0
    assert fit.summary().survival.loc["hepatomegaly_value", "2.5%"] > 0
    assert "hepatomegaly_value" in str(fit.summary())
    assert [len(fit.plot(which).axes) for which in ("trace", "baseline_hazard")] == [3, 1]
    assert "gammas" not in fit.to_arviz().posterior
