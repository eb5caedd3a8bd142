"""The plots that lay a model over its data, on fits whose draws are known."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from made_fits import with_draws
from matplotlib.text import Text
from scipy import special, stats
from true_fits import true_fit

import pyjm
from data.fetal_growth import COVARIATES, OUTCOMES, simulate, spline
from pyjm import InputError

SIMPLEST = {"tails": "normal", "skew": None, "link": "probit", "link_skew": None}


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def study():
    return simulate(60, **SIMPLEST)


@pytest.fixture(scope="module")
def fit(study):
    return true_fit(study)


def outside(values):
    return ~values["observed"].between(values["lower"], values["upper"])


def test_a_mean_curve_is_at_the_subjects_mean_covariates(study, fit):
    values = fit.plot("mean_curves", return_values=True)
    for betas, name in zip(study.truth.betas, OUTCOMES, strict=True):
        parts = values[values["outcome"] == name].groupby("part")
        curve, points = parts.get_group("curve"), parts.get_group("measured")
        expected = spline(curve["time"]) @ np.r_[betas[0], betas[5:]]
        np.testing.assert_allclose(
            curve["mean"], expected + study.births[COVARIATES].mean() @ betas[1:5]
        )
        assert sorted(points["mean"]) == sorted(study.scans[name].dropna())
    assert [axes.get_ylabel() for axes in fit.plot("mean_curves").axes] == OUTCOMES


def test_a_mean_curve_is_on_the_scale_of_the_response_and_has_its_offset(pbc2):
    mixed = pyjm.mvglmer("spiders ~ year + offset(year / 10) + (1 | id)", pbc2, "binomial")
    with_draws(mixed, [{"betas": [-1, 0.2]}, {"betas": [0, 0.1]}])
    curve = mixed.plot("mean_curves", time_var="year", return_values=True).query("part == 'curve'")
    draws = special.expit([-1 + 0.3 * curve["time"], 0.2 * curve["time"]])
    np.testing.assert_allclose(curve["mean"], draws.mean(axis=0))
    with pytest.raises(InputError, match="time_var="):
        mixed.plot("mean_curves")


def test_residuals_of_the_true_model_lie_in_the_envelope(study, fit):
    values = fit.plot("qq", level=0.99, return_values=True)
    assert values.groupby("outcome").size().to_dict() == study.scans[OUTCOMES].count().to_dict()
    assert outside(values).mean() < 0.01
    middle = values[abs(values["normal"]) < 2]
    np.testing.assert_allclose(middle["median"], middle["normal"], atol=0.06)
    assert len(fit.plot("qq").axes) == 3


@pytest.mark.slow
def test_the_envelope_follows_the_fitted_law_and_shows_a_wrong_one():
    study = simulate(400)
    values = true_fit(study).plot("qq", return_values=True)
    assert outside(values).mean() < 0.05
    assert (values["median"] - values["normal"]).abs().max() > 3

    lighter = {"nu": 50, "Sigma": study.truth.Sigma * 48 / (study.truth.nu - 2)}
    # The variance is still right, so it is the tails that must give it away.
    wrong = true_fit(study, **lighter).plot("qq", return_values=True)
    assert outside(wrong[wrong["normal"].abs() > 3]).all()


def test_the_t_link_over_its_scale_is_students(tmp_path):
    births = pyjm.load_data("fetal.id")
    alone = pyjm.binary_fit("macrosomia ~ SGA", births, "t")
    with_draws(alone, [{"gammas": [-0.5, -0.3], "nu_link": nu} for nu in (2, 6)])
    values = alone.plot("link", return_values=True)
    curve, rates = (values[values["part"] == part] for part in ("link", "observed"))
    links = stats.t.cdf(curve["predictor"], [[2], [6]])
    np.testing.assert_allclose(curve["mean"], links.mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(curve[["lower", "upper"]].T, np.sort(links, axis=0), atol=1e-4)
    np.testing.assert_allclose(curve["probit"], stats.norm.cdf(curve["predictor"]))

    # There are two distinct predictors, so two groups.
    for row, sga in zip(rates.itertuples(), (1, 0), strict=True):
        events = births.loc[births["SGA"] == sga, "macrosomia"]
        wilson = stats.binomtest(events.sum(), len(events)).proportion_ci(method="wilson")
        assert (row.mean, row.lower, row.upper) == pytest.approx((events.mean(), *wilson))

    alone.save(tmp_path / "fit")
    loaded = pyjm.load_fit(tmp_path / "fit")
    assert set(loaded.plot("link", return_values=True)["part"]) == {"link"}
    assert loaded.plot("link").axes


@pytest.mark.slow
def test_observed_rates_follow_the_true_link_and_not_the_probit():
    values = true_fit(simulate(1474)).plot("link", level=0.99, return_values=True)
    curve, rates = (values[values["part"] == part] for part in ("link", "observed"))
    fitted = np.interp(rates["predictor"], curve["predictor"], curve["mean"])
    assert ((rates["lower"] < fitted) & (fitted < rates["upper"])).all()
    assert abs(curve["mean"] - curve["probit"]).max() > 0.04


def test_a_joint_fits_rates_add_up_to_its_events(study, fit):
    rates = fit.plot("link", groups=4, return_values=True).query("part == 'observed'")
    assert rates["mean"].mean() == pytest.approx(study.births["macrosomia"].mean())
    assert rates["predictor"].is_monotonic_increasing


def test_the_forest_of_a_binary_event_has_plain_coefficients(study, fit):
    expected = np.r_[study.truth.gammas[1:], study.truth.alphas]
    np.testing.assert_allclose(fit.plot("forest", return_values=True)["mean"], expected)
    assert fit.plot("forest").axes[0].get_xscale() == "linear"


def test_the_chains_plots_show_the_errors_and_the_link():
    fit = true_fit(simulate(60))
    shown = fit.plot("trace", return_values=True).columns
    assert {"MAD: theta", "nu", "delta", "nu_link", "FL_deviation"} <= set(shown)
    assert fit.plot("autocorr", parameters="Sigma", return_values=True).shape[1] == 24


def test_users_text_stays_text(births):
    level = r"$\bad{x_1$"
    births = births.assign(y=np.where(births["macrosomia"], level, "$"))
    alone = with_draws(pyjm.binary_fit("y ~ BMI", births), [{"gammas": [-2, 0.05]}] * 2)
    figure = alone.plot("link")
    figure.canvas.draw()
    assert [t.get_parse_math() for t in figure.findobj(Text) if level in t.get_text()] == [False]


@pytest.mark.parametrize(
    ("which", "options", "message"),
    [
        ("link", {"groups": 0}, "groups must be"),
        ("qq", {"seed": -1}, "seed must be"),
        ("qq", {"level": 2}, "level must be"),
        ("mean_curves", {"time_var": "visit"}, "time_var is 'ga'"),
        ("baseline_hazard", {}, "Unknown plot"),
    ],
)
def test_refusals(fit, which, options, message):
    with pytest.raises(InputError, match=message):
        fit.plot(which, **options)
