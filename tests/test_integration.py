"""Likelihoods and predictions under joint errors and a binary event, against brute force.

The fits have two values of θ that take turns, so each answer is worked out just twice.
"""

from functools import cache
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from made_fits import (
    SKEWS,
    by_plain_monte_carlo,
    chance,
    log_total,
    on_a_grid,
    unsampled,
    weighted_mean,
    with_draws,
)
from scipy import stats
from scipy.linalg import block_diag
from scipy.special import exprel, logsumexp, softmax

import pyjm
from pyjm.analysis.parameters import centre
from pyjm.fits.comparison import log_likelihoods
from pyjm.inference.chances import LinkTable
from pyjm.inference.integration import Integrator

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto k:pyjm.DataWarning")

LAWS = list(product(["normal", "t"], [None, *SKEWS]))
SGTN = ("t", "half_normal")
N, AT = 12, 3.0
ORDINARY, PARTLY_SEEN, OUTLIER, ONE_VISIT = 0, 1, 2, 3


@cache
def tables():
    rng = np.random.default_rng(4)
    visits = pd.DataFrame(product(range(N), range(3)), columns=["id", "visit"])
    visits["t"] = visits.visit + rng.uniform(0, 0.4, len(visits))
    for name, slope in [("a", 1.0), ("b", -0.5)]:
        visits[name] = slope * visits.t + rng.normal(size=N)[visits.id] + rng.normal(size=3 * N)
    visits["c"] = rng.poisson(3, 3 * N)
    visits.loc[3, "a"] = visits.loc[5, "b"] = np.nan
    visits.loc[7, "a"] += 25
    subjects = pd.DataFrame(
        {"id": range(N), "x": rng.normal(size=N), "s": np.arange(N) % 2, "end": 2.5 + rng.random(N)}
    )
    return visits.drop([10, 11]).merge(subjects[["id", "x"]]), subjects


def points(law, outcomes=2, slopes=False):
    """Two values of θ. The second outcome's skewness changes sign between them."""
    tails, skew = law
    q = outcomes + 2 * slopes

    def point(change, theta):
        nu, sds = 4 * change, np.array([1.0, 0.7]) * change
        sizes = np.array([1.1, 0.4, 0.9, 0.3, 0.5][:q] if slopes else [1.1, 0.9, 0.5][:q])
        S = np.outer(sds, sds) * (0.5 + 0.5 * np.eye(2))
        return {
            "betas": np.array([0.1, 1, 0, -0.5, 1, 0][: 2 * outcomes]) + (change - 1) / 2,
            "sigmas": sds,
            "D": np.outer(sizes, sizes) * (0.4 + 0.6 * np.eye(q)) / change,
            "Sigma": np.array([S * c for c in (0.7, 1, 1.4)]) * (nu if tails == "t" else 1),
            "nu": nu,
            "gammas": np.array([-0.6, 0.5]) * change,
            "alphas": np.array([1.0, -0.7, 0.8][:outcomes]) * change,
            "delta": -2.5 * change,
            "nu_link": 1.5 * change,
        } | ({"thetas": np.array([1.8 * change, theta])} if skew else {})

    return [point(1.0, -0.6), point(1.15, 0.5)]


def mixed(law, outcomes=2, slopes=False):
    random = ["(t | id)" if slopes else "(1 | id)"] * 2 + ["(1 | id)"]
    formulas = [f"{y} ~ t + {own}" for y, own in zip("abc"[:outcomes], random, strict=False)]
    families = ["gaussian", "gaussian", "poisson"][:outcomes]
    errors = law and pyjm.JointErrors(*law, by="visit")
    return pyjm.mvglmer(formulas, tables()[0], families, errors=errors)


@cache
def binary(law, link, outcomes=2, slopes=False):
    event = unsampled(pyjm.binary_fit, "s ~ x", tables()[1], *link)
    fit = unsampled(pyjm.mv_joint_model_bayes, mixed(law, outcomes, slopes), event, "t", at=AT)
    return with_draws(fit, points(law or ("normal", None), outcomes, slopes) * 125)


def visits_of(i):
    return tables()[0].query("id == @i")


def residuals(point, own):
    return (
        own[["a", "b"]].to_numpy()
        - np.c_[own.t * 0 + 1, own.t] @ point["betas"][:4].reshape(2, 2).T
    )


@cache
def gridded(law, which, i):
    point, own = points(law)[which], visits_of(i)
    return on_a_grid(point, law, residuals(point, own), own.visit)


@cache
def by_quadrature(law, link, i):
    """For each θ: P(S = 1 | y); log p(S | y) and log p(y); and E(b | y, S)."""
    chances, logs, means = [], [], []
    for which, point in enumerate(points(law)):
        b, log_weights = gridded(law, which, i)
        p = chance(point, link, predictor(point, i, b))
        own = softmax(log_weights) * (p if tables()[1].s[i] else 1 - p)
        chances.append(softmax(log_weights) @ p)
        logs.append([np.log(own.sum()), logsumexp(log_weights)])
        means.append(own @ b / own.sum())
    return chances, logs, means


def rows(t, q):
    """Each outcome's row of Z, when the first two have slopes."""
    return np.array([[1, t, 0, 0, 0], [0, 0, 1, t, 0], [0, 0, 0, 0, 1]])[: q - 2, :q]


def sampled(point, law, own):
    """Draws of b given all the markers, for a model with slopes."""
    q = len(point["D"])
    if law is None:
        point, law = point | {"Sigma": [np.diag(point["sigmas"] ** 2)] * 3}, ("normal", None)
    Z = np.array([rows(t, q)[:2] for t in own.t]).reshape(-1, 2, q)
    b, log_weights = by_plain_monte_carlo(point, law, residuals(point, own), Z, own.visit)
    if q == 5:
        eta = point["betas"][4] + point["betas"][5] * own.t.to_numpy() + b[:, 4:]
        log_weights = log_weights + stats.poisson.logpmf(own.c, np.exp(eta)).sum(axis=1)
    return b, log_weights


def predictor(point, i, deviations):
    return point["gammas"] @ [1, tables()[1].x[i]] + deviations @ point["alphas"]


def assert_agrees(found, i, expected, errors=0.0):
    """The mean over θ is within its stated error, and the two values are as far apart as due."""
    values = found.by_draw[:2, i]
    error = np.hypot(found.error[i] / 2, np.max(errors))
    assert error < 0.03
    assert logsumexp(values) == pytest.approx(logsumexp(expected), abs=4 * error + 1e-3)
    assert np.ptp(values) == pytest.approx(np.ptp(expected), abs=0.05 + 8 * error)


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_the_marginal_likelihood_equals_quadrature(law):
    (found,) = log_likelihoods(with_draws(mixed(law), points(law) * 125), 250, 1)
    for i in (ORDINARY, PARTLY_SEEN, OUTLIER, ONE_VISIT):
        assert_agrees(found, i, [logsumexp(gridded(law, which, i)[1]) for which in (0, 1)])


def test_noise_does_not_pass_for_posterior_variance():
    fit = with_draws(mixed(SGTN), points(SGTN)[:1] * 250)
    table = pyjm.compare_jm(fit, draws=250).iloc[0]
    assert abs(table["pWAIC"]) < 1e-9
    assert abs(table["pD"]) < 4 * table["mc_error"] < 1


def test_independent_errors_are_the_same_model_as_diagonal_joint_errors():
    law = ("normal", None)
    values = [p | {"Sigma": [np.diag(p["sigmas"] ** 2)] * 3} for p in points(law)] * 125
    fits = [with_draws(mixed(errors), values) for errors in (None, law)]
    table = pyjm.compare_jm(*fits, draws=250)
    assert np.ptp(table["WAIC"]) < 4 * np.linalg.norm(table["mc_error"]) < 1


@pytest.mark.parametrize(
    ("law", "link"), [(SGTN, SGTN), (("normal", "exponential"), ("probit", "exponential"))], ids=str
)
def test_a_binary_fit_equals_quadrature(law, link):
    fit, visits = binary(law, link), tables()[0]
    whole, of_event = log_likelihoods(fit, 250, 1)
    predicted, effects = fit.predict_event(visits), fit.ranef().to_numpy()
    for i in (ORDINARY, PARTLY_SEEN, OUTLIER, ONE_VISIT):
        chances, joint, means = by_quadrature(law, link, i)
        assert_agrees(whole, i, np.sum(joint, axis=1))
        assert_agrees(of_event, i, np.array(joint)[:, 0])
        row = predicted.iloc[i]
        assert row["mean"] == pytest.approx(np.mean(chances), abs=0.01)
        assert [row["lower"], row["upper"]] == pytest.approx(sorted(chances), abs=0.025)
        assert effects[i] == pytest.approx(np.mean(means, axis=0), abs=0.08)


@pytest.mark.parametrize("law", [("normal", None), None], ids=str)
def test_probit_normal_equals_its_closed_form(law):
    fit, visits = binary(law, ("probit", None), slopes=True), tables()[0]
    unmeasured = visits.assign(a=visits.a.where(visits.id != 5), b=visits.b.where(visits.id != 5))
    for i, row in fit.predict_event(unmeasured).iterrows():
        own, expected = unmeasured[unmeasured.id == i], []
        for point in points(("normal", None), slopes=True):
            y, D, slope = residuals(point, own).ravel(), point["D"], point["alphas"] @ rows(AT, 4)
            Z, seen = np.vstack([rows(t, 4) for t in own.t]), ~np.isnan(y)
            Sigmas = [
                point["Sigma"][j] if law else np.diag(point["sigmas"] ** 2) for j in own.visit
            ]
            V = (Z @ D @ Z.T + block_diag(*Sigmas))[np.ix_(seen, seen)]
            gain = D @ Z[seen].T @ np.linalg.inv(V)
            m = predictor(point, i, rows(AT, 4) @ gain @ y[seen])
            expected.append(
                stats.norm.cdf(m / np.sqrt(1 + slope @ (D - gain @ Z[seen] @ D) @ slope))
            )
        assert row["mean"] == pytest.approx(np.mean(expected), abs=1e-3)
        assert [row["lower"], row["upper"]] == pytest.approx(sorted(expected), abs=3e-3)


@pytest.mark.parametrize(
    ("law", "link"),
    [(SGTN, SGTN), pytest.param(None, ("logit", None), marks=pytest.mark.slow)],
    ids=str,
)
def test_with_slopes_and_a_count_against_plain_monte_carlo(law, link):
    fit, (visits, subjects) = binary(law, link, 3, True), tables()
    whole, _ = log_likelihoods(fit, 250, 1)
    predicted = fit.predict_event(visits[visits.id < 2])["mean"]
    for i in (ORDINARY, PARTLY_SEEN):
        chances, totals = [], []
        for point in points(law or ("normal", None), 3, True):
            b, log_weights = sampled(point, law, visits_of(i))
            p = chance(point, link, predictor(point, i, b @ rows(AT, 5).T))
            chances.append(weighted_mean(p, log_weights))
            totals.append(log_total(log_weights + np.log(p if subjects.s[i] else 1 - p)))
        assert_agrees(whole, i, *np.transpose(totals))
        assert predicted[i] == pytest.approx(np.mean(chances, axis=0)[0], abs=0.015)


def test_survival_under_joint_errors_against_plain_monte_carlo():
    law, (visits, subjects) = ("t", "exponential"), tables()
    cox = pyjm.cox_fit("Surv(end, s) ~ x", subjects)
    fit = unsampled(pyjm.mv_joint_model_bayes, mixed(law, slopes=True), cox, "t")
    # B-splines sum to 1, so the baseline hazard is constant.
    of_hazard = {"bs_gammas": np.full(17, -2.5), "gammas": [0.4], "alphas": np.array([0.4, -0.3])}
    values = [point | of_hazard for point in points(law, slopes=True)]
    (found,) = log_likelihoods(with_draws(fit, values * 125), 250, 1)
    table = pyjm.survfit_jm(fit, visits[visits.id < 2], 3.2, 2.4).table
    for i in (ORDINARY, PARTLY_SEEN):
        survival, totals, end = [], [], subjects.end[i]
        for point in values:
            b, log_weights = sampled(point, law, visits_of(i))
            level, slope = (point["alphas"] @ (point["betas"] + b).reshape(-1, 2, 2)).T
            level = level - 2.5 + 0.4 * subjects.x[i]
            H = [np.exp(level) * t * exprel(slope * t) for t in (2.4, 3.2, end)]
            survival.append(weighted_mean(np.exp(H[0] - H[1]), log_weights - H[0])[0])
            totals.append(log_total(log_weights - H[2] + subjects.s[i] * (level + slope * end)))
        assert_agrees(found, i, *np.transpose(totals))
        assert table["mean"][i] == pytest.approx(np.mean(survival), abs=0.015)


def test_a_prediction_depends_on_the_subjects_own_markers_alone():
    fit, (visits, subjects) = binary(SGTN, SGTN), tables()
    visits = visits[visits.id < 5]
    expected = fit.predict_event(visits)
    assert list(expected) == ["id", "mean", "lower", "upper"]
    shuffled = visits.sample(frac=1, random_state=1).assign(s=1)
    pd.testing.assert_frame_equal(fit.predict_event(shuffled), expected)
    flipped = subjects.assign(s=1 - subjects.s)[:5]
    found = fit.predict_event(visits.drop(columns="x"), event_data=flipped)
    pd.testing.assert_frame_equal(found, expected)
    np.testing.assert_allclose(fit.predict_event(visits_of(3)).iloc[0], expected.iloc[3], rtol=1e-9)


def test_scores_reuse_a_prediction_only_for_the_same_question(monkeypatch):
    fit, (visits, subjects), calls = binary.__wrapped__(SGTN, SGTN, 3, True), tables(), []
    visits, subjects, integrate = visits[visits.id < 2], subjects[:2], Integrator._chances
    monkeypatch.setattr(Integrator, "_chances", lambda *a: calls.append(a) or integrate(*a))
    risk = fit.predict_event(visits)["mean"]
    error = pyjm.prederr_jm(fit, visits, event_data=subjects).estimate
    assert (len(calls), error) == (1, pytest.approx(((subjects.s - risk) ** 2).mean()))
    for column in ("a", "c", "x", "t"):
        assert fit.predict_event(visits)["mean"].equals(risk)
        changed = fit.predict_event(visits.assign(**{column: visits[column] + 1}))
        assert (changed["mean"] != risk).all()
    assert fit.predict_event(visits)["mean"].equals(risk)
    assert (fit.predict_event(visits, seed=2)["mean"] != risk).all()


def test_with_no_visit_the_prediction_is_the_populations():
    fit, subjects = binary(SGTN, SGTN), tables()[1]
    with pytest.warns(pyjm.DataWarning, match="covariates alone"):
        found = fit.predict_event(visits_of(0), event_data=subjects[:2]).iloc[1]
    z, expected = stats.norm.ppf((np.arange(2000) + 0.5) / 2000), []
    for point in points(SGTN):
        sd = np.sqrt(point["alphas"] @ point["D"] @ point["alphas"])
        expected.append(chance(point, SGTN, predictor(point, 1, np.zeros(2)) + sd * z).mean())
    assert found["mean"] == pytest.approx(np.mean(expected), abs=1e-3)
    with pytest.warns(pyjm.DataWarning, match="covariates alone"):
        alone = fit.predict_event(visits_of(0)[:0], event_data=subjects[1:2]).iloc[0]
    np.testing.assert_allclose(alone, found, rtol=1e-9)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("law", [SGTN, None], ids=str)
def test_another_unit_warns_but_an_outlier_does_not(law):
    fit = binary(law, SGTN) if law else binary(None, ("probit", None), slopes=True)
    own = visits_of(OUTLIER)
    assert len(fit.predict_event(own)) == 1
    with pytest.warns(pyjm.DataWarning, match=r"\(id 2\), every measurement of b is over 8 SDs"):
        fit.predict_event(own.assign(b=own.b + 50))
    with pytest.warns(pyjm.DataWarning, match="units that were fitted"):
        fit.predict(own.assign(b=own.b + 50), 3)


def test_many_visits_with_outliers_stay_precise():
    rng, t = np.random.default_rng(2), np.linspace(0, 2.4, 80)
    errors = rng.standard_t(3, (2, 80)) + 1e3 * (np.arange(80) == 40)
    many = pd.DataFrame({"id": 0, "visit": t.astype(int), "t": t, "x": 0.0})
    many = many.assign(a=t + errors[0], b=errors[1] - t / 2)
    means = [binary(SGTN, SGTN).predict_event(many, seed=seed)["mean"][0] for seed in (1, 2)]
    assert np.ptp(means) < 0.01


@pytest.mark.parametrize("link", [("probit", None), ("logit", None), SGTN], ids=str)
def test_binary_fit_alone(link):
    subjects, values = tables()[1], [point | {"alphas": []} for point in points(SGTN)]
    fit = with_draws(unsampled(pyjm.binary_fit, "s ~ x", subjects, *link), values * 125)
    p = np.array([chance(v, link, v["gammas"][0] + v["gammas"][1] * subjects.x) for v in values])
    found = fit.predict_event(subjects.drop(columns="s"))
    np.testing.assert_allclose(found.iloc[:, 1:].T, [p.mean(axis=0), *np.sort(p, 0)], atol=3e-4)
    cpo = 1 / (1 / np.where(subjects.s, p, 1 - p)).mean(axis=0)
    table = pyjm.compare_jm(fit, draws=250)
    assert table["LPML"].item() == pytest.approx(np.log(cpo).sum(), abs=5e-3)
    assert table["mc_error"].item() == 0


def test_the_tabulated_link_is_the_link_far_into_its_tails():
    fit = binary(SGTN, SGTN)
    link, (delta, nu) = fit._record.binary.link, np.array([[-21.6, 0.01, 4, 60], [1.4, 1, 30, 5]])
    theta = fit._forecaster.theta.take(slice(4))._replace(link=(delta, nu))
    m = np.sinh(np.linspace(-5, 5, 101))[:, None] * (np.abs(delta) + nu**-0.5)
    with jax.enable_x64(True):
        no, yes = jax.jit(link.log_probability)(np.arange(2)[:, None, None], m, delta, nu)
    np.testing.assert_allclose(LinkTable(link, theta).log_odds(m), yes - no, rtol=5e-3, atol=1e-4)


def test_the_plug_in_is_not_between_two_modes_nor_off_the_ridge():
    first = points(SGTN)[0]
    sizes = np.geomspace(3, 30, 250)
    values = [
        first
        | {name: first[name] * size for name in ("gammas", "alphas", "delta")}
        | {"thetas": first["thetas"] * (-1 if j % 3 == 0 else 1)}
        for j, size in enumerate(sizes)
    ]
    fit = with_draws(binary.__wrapped__(SGTN, SGTN), values)
    theta = centre(fit._forecaster.theta, fit._record.binary.link)
    np.testing.assert_allclose(theta.errors.thetas[0], first["thetas"])
    ratios = np.r_[first["gammas"], first["alphas"]] / first["delta"]
    np.testing.assert_allclose(theta.coefficients[0] / theta.link[0], ratios, rtol=1e-3)


def test_the_criteria_of_the_event_are_given_apart():
    models = {"t": (SGTN, SGTN), "e": (("normal", "exponential"), ("probit", "exponential"))}
    fits = {name: binary(*model) for name, model in models.items()}
    table = pyjm.compare_jm(**fits, draws=250)
    assert list(table.filter(like="event_")) == ["event_" + name for name in table.iloc[:, :11]]
    for name, model in models.items():
        of_event, of_markers = np.array([by_quadrature(*model, i)[1] for i in range(N)]).T
        for prefix, logs in [("", of_event + of_markers), ("event_", of_event)]:
            expected = (np.log(2) - logsumexp(-logs, axis=0)).sum()
            row = table.loc[name]
            # mc_error is on the scale of a deviance, which is twice that of LPML.
            assert row[f"{prefix}LPML"] == pytest.approx(expected, abs=2 * row[f"{prefix}mc_error"])
    by_subject = pyjm.compare_jm(fits["e"], pointwise=True, draws=250)
    assert by_subject["event_LOO"].sum() == pytest.approx(table.loc["e", "event_LOO"])
    with pytest.raises(pyjm.InputError, match="different data"):
        pyjm.compare_jm(fits["t"], mixed(SGTN))


def error_draws(point, law, level, size=200_000):
    (tails, skew), rng = law, np.random.default_rng(0)
    errors = rng.multivariate_normal([0, 0], point["Sigma"][level], size)
    errors /= np.sqrt(rng.chisquare(point["nu"], (size, 1))) if tails == "t" else 1
    return errors + point["thetas"] * (SKEWS[skew].rvs((size, 2), rng) - SKEWS[skew].mean())


def test_a_future_measurement_has_the_errors_of_the_nearest_scheduled_visit():
    point, rng = points(SGTN)[0], np.random.default_rng(1)
    point = point | {"Sigma": point["Sigma"] * np.array([0.1, 1, 10])[:, None, None]}
    fit, own = with_draws(mixed(SGTN), [point] * 250), visits_of(ORDINARY)
    table = fit.predict(own, [0.3, 1.4, 9], time_var="t", draws=1000, level=0.8)
    b, log_weights = on_a_grid(point, SGTN, residuals(point, own), own.visit)
    b = b[rng.choice(len(b), 200_000, p=softmax(log_weights))] + rng.uniform(
        -0.05, 0.05, (200_000, 2)
    )
    for (k, level), row in zip(np.ndindex(2, 3), table.itertuples(), strict=True):
        true = point["betas"][2 * k : 2 * k + 2] @ [1, row.time] + b[:, k]
        measured = true + error_draws(point, SGTN, level)[:, k]
        shares = [(true < row.lower), (true < row.upper)]
        shares += [(measured < row.prediction_lower), (measured < row.prediction_upper)]
        assert np.mean(shares, axis=1) == pytest.approx([0.1, 0.9] * 2, abs=0.025)


def test_off_a_schedule_the_last_level_is_carried_forward():
    visits = tables()[0]
    visits = visits.assign(device=np.where(visits.id % 2 + visits.visit > 1, "rough", "fine"))
    errors = pyjm.JointErrors(by="device")
    fit = pyjm.mvglmer("a ~ t + (1 | id)", visits, errors=errors)
    point = {"betas": [0, 1], "D": [[1e-8]], "Sigma": [[[1.0]], [[100.0]]]}
    new = visits[visits.id == 0]
    table = with_draws(fit, [point] * 250).predict(new, [-1, 1.5, 5], time_var="t", draws=1000)
    widths = table["prediction_upper"] - table["prediction_lower"]
    np.testing.assert_allclose(widths, 2 * 1.96 * np.array([1, 1, 10]), rtol=0.06)
    with pytest.raises(pyjm.InputError, match="device"):
        fit.predict(new.drop(columns="device"), 1, time_var="t")


def test_residuals_are_standardised_by_the_scale_of_their_visit():
    fit, visits = binary(SGTN, SGTN), tables()[0]
    scales = [
        np.sqrt(p["Sigma"][:, 1, 1] / p["nu"] + p["thetas"][1] ** 2 * (1 - 2 / np.pi))
        for p in points(SGTN)
    ]
    ratio = fit.residuals("b") / fit.residuals("b", standardised=True)
    np.testing.assert_allclose(ratio, np.mean(scales, axis=0)[visits.visit[visits.b.notna()]])


def test_replicates_have_the_models_errors_and_events():
    point, nsim, visits = points(SGTN)[0], 3000, tables()[0]
    fit = with_draws(binary.__wrapped__(SGTN, SGTN), [point])
    found = fit.simulate(nsim)
    values = found.measurements.pivot(index="replicate", columns=["row", "outcome"], values="value")
    assert values.shape == (nsim, visits[["a", "b"]].count().sum())

    # The difference between two of a subject's visits is free of b.
    change = (values[2] - values[0])[["a", "b"]].to_numpy()
    change = change - point["betas"][1::2] * (visits.t[2] - visits.t[0])
    expected = error_draws(point, SGTN, 2) - error_draws(point, SGTN, 0)[::-1]
    for contrast in ([1, 0], [0, 1], [1, -1], [1, 1]):
        assert stats.ks_2samp(change @ contrast, expected @ contrast).pvalue > 1e-3

    b = np.random.default_rng(0).multivariate_normal([0, 0], point["D"], 200_000)
    first = values[0, "a"] - point["betas"][:2] @ [1, visits.t[0]]
    expected = b[:, 0] + error_draws(point, SGTN, 0)[::-1, 0]
    assert stats.ks_2samp(first, expected).pvalue > 1e-3
    assert list(found.events) == ["replicate", "id", "event"]
    happened, p = (
        found.events.query("id == 0").event.to_numpy(),
        chance(point, SGTN, predictor(point, 0, b)),
    )
    assert happened.mean() == pytest.approx(p.mean(), abs=4 * 0.5 / nsim**0.5)
    high = (happened * (first > 0)).mean()
    assert high == pytest.approx((p * (expected > 0)).mean(), abs=4 * 0.5 / nsim**0.5)


def test_checks_of_a_binary_fit():
    fit = binary(SGTN, SGTN)
    values = fit.plot("ppc_markers", return_values=True)
    assert set(values["x_label"]) == {"Value", "t"}
    assert np.isfinite(values.select_dtypes("number")).all(axis=None)
    curve = fit.trajectories(0, ids=[4]).set_index("outcome")["mean"]
    expected = fit.fixef()[:, "(Intercept)"] + fit.ranef().loc[4].to_numpy()
    np.testing.assert_allclose(curve, expected, atol=0.01)
