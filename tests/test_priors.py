"""The priors are the documented ones, and do not depend on units."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpyro import handlers
from scipy import stats

import pyjm
from pyjm.model.bases import orthonormal_basis
from pyjm.model.covariance import correlated_pairs, correlation_root

pytestmark = pytest.mark.usefixtures("unsampled")

B = "log(serBilir)"
PATTERNS = [(2, ()), (4, ()), (2, ((1, 0),)), (4, ((1, 0), (3, 2))), (4, ((2, 1), (3, 1), (3, 2)))]


@pytest.fixture(autouse=True)
def double_precision():
    with jax.enable_x64(True):
        yield


@pytest.mark.parametrize(("q", "zeros"), PATTERNS)
def test_correlations_have_the_lkj_density_given_their_zeros(q, zeros):
    free = tuple(np.array(correlated_pairs(q, zeros), dtype=int).reshape(-1, 2).T)

    def correlation(u):
        root, _ = correlation_root(u, q, zeros, 1.5)
        return root @ root.T

    gaps = []
    for u in np.random.default_rng(1).normal(size=(3, len(free[0]))):
        R = np.asarray(correlation(u))
        np.testing.assert_allclose(np.diagonal(R), 1)
        np.testing.assert_allclose([R[pair] for pair in zeros], 0, atol=1e-14)
        jacobian = np.linalg.slogdet(jax.jit(jax.jacfwd(lambda u: correlation(u)[free]))(u))[1]
        lkj = 0.5 * np.linalg.slogdet(R)[1]
        gaps.append(correlation_root(u, q, zeros, 1.5)[1] - lkj - jacobian)
    assert np.ptp(gaps) < 1e-10


def random_sites(fit, seed):
    """Each site's value and log density, at arbitrary values."""
    rng = np.random.default_rng(seed)
    values = {name: rng.normal(0, 0.3, value.shape) for name, value in fit._model.start.items()}
    positive = ("sd", "error_precision", "smoothing", "precisions")
    values |= {name: np.exp(values[name]) for name in positive if name in values}
    trace = handlers.trace(handlers.substitute(fit._model.__call__, values)).get_trace()
    samples = {name: site for name, site in trace.items() if site["type"] == "sample"}
    return (
        {name: np.asarray(site["value"]) for name, site in trace.items()},
        {name: float(site["fn"].log_prob(site["value"]).sum()) for name, site in samples.items()},
    )


def log_spline_prior(coefficients, tau):
    """Without the level and trend, which are checked to be vague."""
    differences = np.diff(coefficients, n=2)
    return len(differences) / 2 * np.log(tau) - tau / 2 * differences @ differences


def test_priors_as_written(mixed1, cox):
    """With autoscale off, the log prior is the documented one in user units, up to a constant."""
    priors = {"autoscale": False, "shrink_alphas": True, "baseline_var": 1e14, "gammas_var": 4}
    priors |= {"normal": {"age": (0.03, 0.02), f"{B}: year": (0.1, 0.5)}, "betas_var": 9}
    fit = pyjm.mv_joint_model_bayes(
        mixed1, cox, "year", formulas={B: ["value", "slope"]}, priors=priors
    )
    gaps = []
    for seed in range(3):
        p, log_densities = random_sites(fit, seed)
        sd, tau, (overall, *local) = np.sqrt(p["D"][[0, 2]]), p["tau_bs_gammas"][0], p["precisions"]
        r = p["D"][1] / sd.prod()
        terms = [
            stats.norm.logpdf(p["betas"], [0, 0.1], [3, 0.5]),
            stats.gamma.logpdf(p["sigmas"] ** -2, 0.01, scale=100),
            stats.t.logpdf(sd, 3, scale=2.5),
            1.5 * np.log(1 - r**2),  # LKJ(1.5), and Fisher's z
            stats.norm.logpdf(p["gammas"], [0, 0.03], [2, 0.02]),
            stats.norm.logpdf(p["alphas"], 0, (overall * np.array(local)) ** -0.5),
            stats.gamma.logpdf(overall, 0.1, scale=10),
            stats.gamma.logpdf(local, 1, scale=100),
            stats.lomax.logpdf(tau, 0.001, scale=0.001) - np.log1p(tau / 1e6),
            log_spline_prior(p["bs_gammas"], tau),
        ]
        prior = sum(
            v for name, v in log_densities.items() if name not in ("b", "marker_1", "event")
        )
        gaps.append(prior - sum(np.sum(term) for term in terms))
    assert np.ptp(gaps) < 1e-8


def test_the_prior_of_a_time_varying_effect(mixed1):
    cox = pyjm.cox_fit("Surv(years, status2) ~ 1", pyjm.load_data("pbc2.id"))
    priors = {"autoscale": False, "baseline_var": 1e14, "alphas_var": 1e14}
    fit = pyjm.mv_joint_model_bayes(
        mixed1, cox, "year", interactions={B: "~ tve(years)"}, priors=priors
    )
    gaps = []
    for seed in range(3):
        p, log_densities = random_sites(fit, seed)
        (smoothing,), (tau,) = p["precisions"], p["tau_bs_gammas"]
        expected = log_spline_prior(p["alphas"], smoothing) + log_spline_prior(p["bs_gammas"], tau)
        expected += stats.gamma.logpdf(smoothing, 1, scale=200)
        gaps.append(log_densities["hazard"] + log_densities["precisions"] - expected)
    assert np.ptp(gaps) < 1e-8


@pytest.mark.parametrize("shrink", [False, True])
def test_units_and_origins_change_the_density_by_a_constant(pbc2, pbc2_id, shrink):
    def fit(days, size, origin):
        def convert(table):
            scaled = {"year": table.year * days, "years": table.years * days}
            return table.assign(
                **scaled, age=table.age * size + origin, y=table.alkaline * size + origin
            )

        mixed = pyjm.mvglmer("y ~ year * age + I(year^2) + (year | id)", convert(pbc2))
        cox = pyjm.cox_fit("Surv(years, status2) ~ drug + age", convert(pbc2_id))
        return pyjm.mv_joint_model_bayes(
            mixed,
            cox,
            "year",
            formulas={"y": ["value", "slope"]},
            interactions={"y_slope": "~ tve(years, 4)"},
            priors={"shrink_alphas": shrink, "shrink_gammas": shrink},
        )

    years, days = fit(1, 1, 0), fit(365.25, 3e7, 6e10)
    gaps = []
    for seed in range(3):
        (p, first), (other, second) = random_sites(years, seed), random_sites(days, seed)
        np.testing.assert_allclose(other["gammas"] * [1, 3e7], p["gammas"], rtol=1e-6)
        np.testing.assert_allclose(other["alphas"][0] * 3e7, p["alphas"][0], rtol=1e-6)
        gaps.append(sum(first.values()) - sum(second.values()))
    assert np.ptp(gaps) < 1e-4


def test_a_joint_fit_inherits_the_mixed_models_priors(mixed1, cox):
    mixed = mixed1.update(priors={"D_lkj": 4, "betas_var": 10})
    fit = pyjm.mv_joint_model_bayes(mixed, cox, "year", priors={"betas_var": 20})
    assert (fit.priors["D_lkj"], fit.priors["betas_var"], fit.priors["D_df"]) == (4, 20, 3)
    assert fit.update(priors=fit.priors).priors == fit.priors


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        ({"shrinkAlphas": True}, "Did you mean 'shrink_alphas'"),
        ({"penalty_alphas": "ridge"}, '{"shrink_alphas": True}'),
        ({"shrink_alphas": 1}, "True or False"),
        ({"D_df": 0}, "positive number"),
        ({"betas_var": np.nan}, "positive number"),
        ({"normal": {"age": 1}}, r"\(mean, sd\)"),
        ({"normal": {"Age": (0, 1)}}, "Did you mean 'age'"),
        ("vague", "must be a dict"),
    ],
)
def test_bad_priors_are_refused(mixed1, cox, priors, message):
    with pytest.raises(pyjm.InputError, match=message):
        pyjm.mv_joint_model_bayes(mixed1, cox, "year", priors=priors)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.booleans(), min_size=1, max_size=6), st.integers(0, 1000))
def test_a_coefficient_with_its_own_prior_is_only_rescaled(free, seed):
    rng, free = np.random.default_rng(seed), np.array(free)
    columns = (rng.normal(size=(30, len(free))) + 1000) * 10.0 ** rng.integers(-6, 6, len(free))
    basis = orthonormal_basis(columns, free)
    products = (columns @ basis).T @ (columns @ basis)
    np.testing.assert_allclose(np.diagonal(products), 1)
    np.testing.assert_allclose(np.triu(products, 1)[free], 0, atol=1e-9)
    assert not np.triu(basis, 1)[~free].any()
