"""The sampler is exact for skewed, heavy-tailed errors and links."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from made_fits import unsampled
from numpyro.infer import MCMC, NUTS
from scipy import stats
from scipy.special import softmax

import pyjm
from pyjm.inference import target
from pyjm.inference.anchor import anchor
from pyjm.inference.diagnostics import diagnose, monte_carlo_error
from pyjm.inference.link_moves import LinkMove
from pyjm.inference.sampler import Settings, sample

N, J = 30, 3
BLOCKS = ["betas", "thetas", "nu", "Sigma", "D", "gammas", "alphas", "delta", "nu_link"]
PRIORS = {"autoscale": False, "betas_var": 1, "gammas_var": 0.25, "alphas_var": 1}
PRIORS |= {"D_wishart": (8, 5), "Sigma_wishart": (8, 10), "thetas_var": 2.25, "delta_var": 9}
PRIORS |= {"nu_shape": 4, "nu_rate": 0.8, "nu_link_shape": 3, "nu_link_rate": 1}


def from_the_prior(rng):
    """An SGTN-SGTN study and its parameters, with none of pyjm's code."""

    def degrees(shape, rate):
        law = stats.gamma(shape, scale=1 / rate)
        return law.isf(rng.uniform(0, law.sf(1)))

    def skews(*size):
        return np.abs(rng.standard_normal(size)) - np.sqrt(2 / np.pi)

    D, Sigma = (stats.invwishart(8, s * np.eye(2)).rvs(random_state=rng) for s in (5, 10))
    betas, thetas, alphas = rng.normal(size=(3, 2)) * [[1], [1.5], [1]]
    gamma, delta = rng.normal(0, [0.5, 3])
    nu, nu_link = degrees(4, 0.8), degrees(3, 1)
    b = rng.multivariate_normal([0, 0], D, N)
    errors = rng.multivariate_normal([0, 0], Sigma, (N, J)) / rng.chisquare(nu, (N, J, 1)) ** 0.5
    visits = pd.DataFrame(product(range(N), range(J)), columns=["id", "t"])
    visits[["a", "b"]] = (betas + b[:, None] + thetas * skews(N, J, 2) + errors).reshape(-1, 2)
    visits.loc[::7, "a"] = np.nan
    latent = delta * skews(N) + rng.normal(size=N) / rng.chisquare(nu_link, N) ** 0.5
    events = pd.DataFrame({"id": range(N), "s": gamma + b @ alphas + latent >= 0})
    lower = np.tril_indices(2)
    truth = np.hstack([betas, thetas, nu, Sigma[lower], D[lower], gamma, alphas, delta, nu_link])
    return visits, events, truth


def sgtn(visits, events, priors=PRIORS, **sampling):
    errors = pyjm.JointErrors("t", "half_normal")
    mixed = pyjm.mvglmer(["a ~ (1 | id)", "b ~ (1 | id)"], visits, errors=errors)
    event = pyjm.binary_fit("s ~ 1", events, "t", "half_normal")
    return pyjm.mv_joint_model_bayes(
        mixed, event, "t", at=1, priors=priors, progress=False, **sampling
    )


def with_sizes(draws):
    """The sizes of θ and δ too, since a wrong one could hide behind the two signs."""
    return np.concatenate([draws, np.abs(draws[..., [2, 3, -2]])], axis=-1)


def flat(draws):
    return with_sizes(np.concatenate([draws[block] for block in BLOCKS], axis=-1))


@pytest.mark.slow
@pytest.mark.parametrize("costly", [target._COSTLY, 0], ids=["exact forces", "rounded forces"])
def test_simulation_based_calibration(costly, monkeypatch):
    """The truth's rank among the draws is uniform (Talts et al. 2018)."""
    monkeypatch.setattr(target, "_COSTLY", costly)
    rng, models, truths = np.random.default_rng([1, costly]), [], []
    while len(models) < 100:
        visits, events, truth = from_the_prior(rng)
        if 0 < events.s.mean() < 1:  # a condition on the data alone leaves the ranks uniform
            with warnings.catch_warnings(action="ignore", category=pyjm.DataWarning):
                models.append(unsampled(sgtn, visits, events)._model)
            truths.append(with_sizes(truth))

    def ranks(j):
        run = sample(models[j], Settings(j, chains=1, draws=120, warmup=80, progress=False))
        return (flat(run.draws)[0, ::5] < truths[j]).sum(axis=0)

    with ThreadPoolExecutor(2) as pool:
        found = np.array([ranks(0), *pool.map(ranks, range(1, len(models)))])
    uniform = (found + rng.uniform(size=found.shape)) / 25
    # The first test sees a bias, and the second a posterior that is too wide or too narrow.
    p = [stats.kstest(u, "uniform").pvalue for u in (*uniform.T, *np.abs(2 * uniform.T - 1))]
    central = (abs(uniform - 0.5) < 0.4).mean()
    print(f"smallest of {len(p)} p-values {min(p):.3f}; in the central 80%: {central:.3f}")
    assert min(p) > 0.01 / len(p)


@pytest.mark.slow
def test_plain_nuts_agrees():
    fit = sgtn(*from_the_prior(np.random.default_rng(0))[:2], draws=1500)
    sizes = {"num_warmup": 500, "num_samples": 6000, "num_chains": 2}
    with jax.enable_x64(True):
        kernel = NUTS(fit.numpyro_model, target_accept_prob=0.9)
        nuts = MCMC(kernel, **sizes, chain_method="sequential", progress_bar=False)
        nuts.run(jax.random.key(1))
        theirs = flat(nuts.get_samples(group_by_chain=True))
    ours, gaps = flat(fit._run.draws), []
    assert diagnose(theirs).ess_bulk.min() > 200
    for quantile in np.quantile(np.vstack(ours), [0.1, 0.5, 0.9], axis=0):
        below = [1.0 * (draws < quantile) for draws in (ours, theirs)]
        shares = [own.mean(axis=(0, 1)) for own in below]
        gaps.append(np.subtract(*shares) / np.hypot(*map(monte_carlo_error, below)))
    print(f"largest gap {np.abs(gaps).max():.1f} Monte Carlo errors, of {np.size(gaps)}")
    assert np.abs(gaps).max() < 4


def test_a_link_with_two_modes_has_the_posterior_of_a_grid():
    rng = np.random.default_rng(0)
    x = np.repeat([-1.5, -0.5, 0.5, 1.5], 50)
    events = pd.DataFrame({"x": x, "s": 2 * x + 3 * rng.normal(size=200) > 1})
    priors = {"autoscale": False, "gammas_var": 4, "delta_var": 16}
    fit = pyjm.binary_fit("s ~ x", events, skew="half_normal", priors=priors, progress=False)

    grid = np.meshgrid(np.linspace(-5, 1, 41), np.linspace(0, 6, 41), np.linspace(-16, 16, 40))
    intercept, slope, delta = grid
    log_posterior = -(intercept**2 + slope**2) / 8 - delta**2 / 32
    for value, own in events.groupby("x").s:
        m = intercept + slope * value - delta * np.sqrt(2 / np.pi)
        p = stats.skewnorm.cdf(m / np.hypot(1, delta), -delta)
        log_posterior += stats.binom.logpmf(own.sum(), len(own), p.clip(0, 1))
    draws = [*np.moveaxis(fit._run.draws["gammas"], -1, 0), fit._run.draws["delta"][..., 0]]
    for statistic in (lambda g: g[0], lambda g: g[1], lambda g: g[2], lambda g: 1.0 * (g[2] > 0)):
        found, expected = statistic(draws), (softmax(log_posterior) * statistic(grid)).sum()
        assert abs(found.mean() - expected) < 4 * monte_carlo_error(found[..., None])[0]


def test_moving_the_link_alone_leaves_the_markers_and_keeps_the_densitys_differences():
    study = from_the_prior(np.random.default_rng(0))[:2]
    model = unsampled(sgtn, *study, priors={"shrink_alphas": True})._model
    rng = np.random.default_rng(0)
    whole = anchor(model, jax.devices()[0], rng)
    move, before = LinkMove.of(model, whole, 0.02), whole.at(rng.normal(0, 0.3, whole.layout.size))
    after = move(whole, before, rng)
    places = whole.layout.indices(move.target.layout.spans)
    assert (before.values[places] != after.values[places]).all()
    others = [np.delete(point.values, places) for point in (before, after)]
    np.testing.assert_allclose(*others, atol=1e-10)

    alone = move.target.of_model(model.link_alone(whole.layout.sites(before.values)))
    gaps = [
        point.log_density
        - alone.same_as(
            point._replace(position=point.position[places], values=point.values[places])
        ).log_density
        for point in (before, after)
    ]
    assert gaps[0] == pytest.approx(gaps[1], abs=1e-8)
