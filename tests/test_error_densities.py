"""The NumPyro model's joint errors and their priors, against SciPy."""

from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from made_fits import SKEWS, unsampled
from numpyro import handlers
from numpyro.infer.util import log_density
from scipy import integrate, stats
from scipy.special import logsumexp

import pyjm
from pyjm.model.sites import log_weight_from_normal
from pyjm.model.visit_errors import positive_from_normal

LAWS = list(product(["normal", "t"], [None, *SKEWS]))
N = 8
ORDINARY, PARTLY_SEEN, FAR_ABOVE, FAR_BELOW = range(4)


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


def model_of(law, **priors):
    visits = pd.DataFrame(product(range(N), range(2)), columns=["id", "visit"])
    visits[["a", "b"]] = np.random.default_rng(0).normal(size=(2 * N, 2)) * [1, 5]
    visits.loc[2 * PARTLY_SEEN, "a"] = np.nan
    visits.loc[[2 * FAR_ABOVE, 2 * FAR_BELOW], "a"] = [14, -14]
    errors = pyjm.JointErrors(*law, by="visit")
    formulas = ["a ~ (1 | id)", "b ~ (1 | id)"]
    fit = unsampled(pyjm.mvglmer, formulas, visits, errors=errors, priors=priors)
    return fit._model, visits


def arbitrary(model, seed=0):
    rng = np.random.default_rng(seed)
    values = {name: rng.normal(0, 0.3, value.shape) for name, value in model.start.items()}
    values["error_sd"] -= 1
    positive = {"sd", "error_sd", "nu_excess", "xi"} & values.keys()
    return values | {name: np.exp(values[name]) for name in positive}


def traced(model, values):
    return handlers.trace(handlers.substitute(model.__call__, values)).get_trace()


def matrices(trace):
    return np.asarray(trace["Sigma"]["value"]).reshape(2, 3)[:, [[0, 1], [1, 2]]]


def by_scipy(law, error, Sigma, thetas, nu):
    """The log density of one visit's error: a normal or t, convolved with the skews."""
    tails, skew = law
    seen = ~np.isnan(error)
    error, Sigma, thetas = error[seen], Sigma[np.ix_(seen, seen)], thetas[seen]
    symmetric = (
        stats.multivariate_t(shape=Sigma / nu, df=nu)
        if tails == "t"
        else stats.multivariate_normal(cov=Sigma)
    )
    if skew is None:
        return symmetric.logpdf(error)

    def log_integrand(xi):
        shifted = symmetric.logpdf(error - thetas * (xi - SKEWS[skew].mean()))
        return shifted + SKEWS[skew].logpdf(xi).sum(axis=-1)

    grid = np.array(list(product(np.linspace(0, 80, 161), repeat=len(error))))
    peak, ends = log_integrand(grid).max(), np.ones(len(error))
    found = integrate.cubature(lambda xi: np.exp(log_integrand(xi) - peak), 0 * ends, 80 * ends)
    return peak + np.log(found.estimate)


def nodes(low, high, size):
    x, w = np.polynomial.legendre.leggauss(size)
    return low + (high - low) * (x + 1) / 2, np.log(w * (high - low) / 2)


@pytest.mark.parametrize("law", LAWS, ids=str)
def test_each_density_equals_quadrature_tails_included(law):
    """Integrate the model over one visit's latent variables, and compare with SciPy's."""
    (tails, skew), (model, visits) = law, model_of(law)
    values = arbitrary(model) | ({"theta": np.array([0.5, -0.3])} if skew else {})
    trace = traced(model, values)
    b = model.longitudinal.random_basis @ values["b"]
    errors = visits[["a", "b"]].to_numpy() - np.asarray(trace["betas"]["value"]) - b.T[visits.id]
    thetas = np.asarray(trace["thetas"]["value"]) if skew else np.zeros(2)
    nu = float(trace["nu"]["value"][0]) if tails == "t" else None

    # Given its latent variables, each visit's error is normal.
    J = model.longitudinal.errors.kind.shape[0]
    assert J == 2
    w = np.exp(values["nu_weights"]) * nu if nu else np.ones((J, N))
    xi = values["xi"] - SKEWS[skew].mean() if skew else np.zeros((2, J, N))

    def given(i, j):
        error = errors[2 * i + j] - thetas * xi[:, j, i]
        seen = ~np.isnan(error)
        cov = matrices(trace)[j][np.ix_(seen, seen)] / w[j, i]
        return stats.multivariate_normal(cov=cov).logpdf(error[seen])

    total = sum(given(i, j) for i, j in product(range(N), range(J)))
    assert trace["joined_markers"]["fn"].log_factor == pytest.approx(total, rel=1e-10)

    @jax.jit
    def log_joint(i, log_w, xi_a, xi_b):
        own = jax.tree.map(jax.numpy.asarray, values)
        if nu:
            own["nu_weights"] = own["nu_weights"].at[0, i].set(log_w)
        if skew:
            own["xi"] = own["xi"].at[:, 0, i].set(jax.numpy.array([xi_a, xi_b]))
        return log_density(model.__call__, (), {}, own)[0]

    none = np.zeros(1), np.zeros(1)
    axes = [nodes(-14, 4, 48) if nu else none, *[nodes(0, 30, 48) if skew else none] * 2]
    points, log_weights = (np.array(list(product(*part))) for part in zip(*axes, strict=True))
    whole = log_density(model.__call__, (), {}, values)[0]
    for i in (ORDINARY, PARTLY_SEEN, FAR_ABOVE, FAR_BELOW):
        own = given(i, 0)
        own += stats.chi2.logpdf(w[0, i], nu) + np.log(w[0, i]) if nu else 0
        own += SKEWS[skew].logpdf(values["xi"][:, 0, i]).sum() if skew else 0
        logs = jax.vmap(log_joint, (None, 0, 0, 0))(i, *points.T) - (whole - own)
        expected = by_scipy(law, errors[2 * i], matrices(trace)[0], thetas, nu)
        assert logsumexp(logs + log_weights.sum(axis=1)) == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    "priors",
    [{}, {"autoscale": False}, {"autoscale": False, "Sigma_wishart": (5, 2.0)}],
    ids=str,
)
def test_the_priors_of_the_errors_are_as_documented(priors):
    model, _ = model_of(("t", "half_normal"), **priors)
    names = ["nu_excess", "theta", "error_sd", "error_correlation"]
    unit = 1.0 if priors else model.longitudinal.errors.unit

    def documented(x, values):
        """ν, θ, and Σ's own entries or else the scales and correlations of Σ / ν."""
        trace = traced(model, values | dict(zip(names, jax.numpy.split(x, [1, 3, 7]), strict=True)))
        nu, Sigma = trace["nu"]["value"], trace["Sigma"]["value"].reshape(2, 3)
        sds = jax.numpy.sqrt(Sigma[:, ::2] / nu)
        parts = [sds / unit, Sigma[:, 1] / nu / sds.prod(axis=1)]
        parts = [Sigma] if "Sigma_wishart" in priors else parts
        return jax.numpy.hstack([nu, trace["thetas"]["value"] / unit, *map(jax.numpy.ravel, parts)])

    gaps = []
    for seed in range(3):
        values = arbitrary(model, seed)
        trace, x = traced(model, values), np.hstack([values[name] for name in names])
        (nu,), thetas, rest = np.split(np.asarray(documented(x, values)), [1, 3])
        w = np.exp(values["nu_weights"])
        expected = stats.gamma.logpdf(nu, 1, scale=10) + np.log(w).sum()
        expected += stats.gamma.logpdf(w, nu / 2, scale=2 / nu).sum()
        smallest = 1 if priors else rest[:4].reshape(2, 2).min(axis=0)
        expected += stats.norm.logpdf(thetas, scale=3 * smallest).sum()
        if "Sigma_wishart" in priors:
            expected += sum(map(stats.invwishart(5, 2 * np.eye(2)).logpdf, matrices(trace)))
        else:
            expected += stats.t.logpdf(rest[:4], 3, scale=2.5).sum()
            expected += 0.5 * np.log(1 - rest[4:] ** 2).sum()
        found = sum(trace[f"{name}_prior"]["fn"].log_factor for name in ("nu", "theta", "Sigma"))
        gaps.append(found - expected - np.linalg.slogdet(jax.jacfwd(documented)(x, values))[1])
    assert np.ptp(gaps) < 1e-9


def test_an_improper_wishart_is_refused():
    with pytest.raises(pyjm.InputError, match=r"Sigma_wishart is improper.*more than 1"):
        model_of(("normal", None), Sigma_wishart=(1, 1.0))


@pytest.mark.parametrize("nu", [1.01, 3.0, 200.0])
def test_the_map_to_a_weight_states_its_own_slope(nu):
    z = np.linspace(-7, 7, 29)
    slopes = jax.grad(lambda z: log_weight_from_normal(nu, z)[0].sum())(z)
    assert log_weight_from_normal(nu, z)[1] == pytest.approx(np.log(slopes).sum())


def test_the_map_to_a_skew_is_the_truncated_normals_quantile():
    linear, z = (x.ravel() for x in np.meshgrid([-2, -0.5, 0.0, 1, 8], np.linspace(-5, 5, 11)))
    values, slopes = positive_from_normal(linear, 1.0, z)
    np.testing.assert_allclose(
        values, stats.truncnorm.ppf(stats.norm.cdf(z), -linear, np.inf, linear), rtol=0.01
    )
    up, down = (positive_from_normal(linear, 1.0, z + h)[0] for h in (1e-4, -1e-4))
    np.testing.assert_allclose(slopes, (up - down) / 2e-4, rtol=1e-4)
