"""Fits whose draws are written down and not sampled, and likelihoods worked out without pyjm."""

from unittest.mock import patch

import numpy as np
from scipy import stats
from scipy.linalg import toeplitz
from scipy.special import logsumexp, softmax

from pyjm.fits.bayesian import BayesianFit
from pyjm.fits.naming import block_names
from pyjm.inference.sampler import Draws

SKEWS = {"exponential": stats.expon(), "half_normal": stats.halfnorm()}


def unsampled(fitter, *arguments, **keywords):
    with patch.object(BayesianFit, "_run", None):
        return fitter(*arguments, **keywords)


def with_draws(fit, points):
    """Give the fit these values of θ, each a dict by block. Blocks that are left out are ones."""

    def flat(name, values):
        values = np.asarray(values, float)
        if name in ("D", "Sigma"):
            return values[..., *np.tril_indices(values.shape[-1])].ravel()
        return values.ravel()

    draws = {
        name: np.array([[flat(name, p[name]) if name in p else np.ones(len(own)) for p in points]])
        for name, own in block_names(fit._record).items()
    }
    fit._finished = Draws(draws, {"diverging": np.zeros((1, len(points)), bool)}, 0, 0, "cpu", None)
    return fit


def error_parts(point, tails, level, seen):
    """The observed part of a visit's Σ, its skewness, and ν."""
    Sigma = point["Sigma"][level][np.ix_(seen, seen)]
    return Sigma, np.asarray(point.get("thetas", 0.0 * seen))[seen], point["nu"] if tails else None


def on_a_grid(point, law, residuals, levels, step=0.1):
    """Two random intercepts b, and log p(y, b) times the size of a cell, by quadrature.

    A visit's density is SciPy's normal or t, convolved with each skewing variable's. ``residuals``
    are (visits, 2), with NaN where nothing was measured.
    """
    tails, skew = law
    axis, shifts = step * np.arange(-90, 91), step * np.arange(501 if skew else 1)
    b = np.stack(np.meshgrid(axis, axis, indexing="ij"), axis=-1)
    log_joint = stats.multivariate_normal(cov=point["D"]).logpdf(b) + 2 * np.log(step)
    simpson = np.r_[1, np.resize([4, 2], len(shifts))[:-2], 1] * step / 3
    for own, level in zip(residuals, levels, strict=True):
        seen = ~np.isnan(own)
        Sigma, thetas, nu = error_parts(point, tails == "t", level, seen)
        errors, sums = [], []
        for residual, theta in zip(own[seen], thetas, strict=True):
            # b + θξ lies on the lattice of b, drawn out on the long side.
            side, places = np.sign(theta) or 1, np.arange(len(axis) + len(shifts) - 1)
            mean = theta * SKEWS[skew].mean() if skew else 0
            errors.append(residual + mean - side * (axis[0] + step * places))
            weights = simpson * SKEWS[skew].pdf(shifts / abs(theta)) / abs(theta) if skew else [1]
            rows = toeplitz(np.eye(len(axis))[0] * weights[0], np.r_[weights, axis[1:] * 0])
            sums.append(rows[:: int(side)])
        symmetric = (
            stats.multivariate_t(shape=Sigma / nu, df=nu)
            if nu
            else stats.multivariate_normal(cov=Sigma)
        )
        density = sums[0] @ symmetric.pdf(np.stack(np.meshgrid(*errors, indexing="ij"), axis=-1))
        density = density @ sums[1].T if seen.all() else np.expand_dims(density, int(seen[0]))
        with np.errstate(divide="ignore"):
            log_joint = log_joint + np.log(density)
    return b.reshape(-1, 2), log_joint.ravel()


def by_plain_monte_carlo(point, law, residuals, Z, levels, size=60_000):
    """Draws of b, and log weights that sum to p(y). λ and ξ are drawn from their priors.

    ``residuals`` are (visits, outcomes), and Z is (visits, outcomes, q).
    """
    (tails, skew), rng, D = law, np.random.default_rng(0), point["D"]
    seen = ~np.isnan(residuals)
    y, Z, ends = np.tile(residuals[seen], (size, 1)), Z[seen], np.cumsum(seen.sum(axis=1))
    V = np.tile(Z @ D @ Z.T, (size, 1, 1))
    for own, level, end in zip(seen, levels, ends, strict=True):
        Sigma, thetas, nu = error_parts(point, tails == "t", level, own)
        block = slice(end - own.sum(), end)
        V[:, block, block] += Sigma / (rng.chisquare(nu, (size, 1, 1)) if nu else 1)
        if skew:
            y[:, block] -= thetas * (SKEWS[skew].rvs(y[:, block].shape, rng) - SKEWS[skew].mean())
    inverse = np.linalg.inv(V)
    squares = np.einsum("si,sij,sj->s", y, inverse, y)
    gain = D @ Z.T @ inverse
    root = np.linalg.cholesky(D - gain @ Z @ D)
    b = gain @ y[..., None] + root @ rng.standard_normal((size, len(D), 1))
    return b[..., 0], -(squares + np.linalg.slogdet(2 * np.pi * V)[1]) / 2 - np.log(size)


def chance(point, link, m):
    """P(S = 1 | m), with ψ integrated out by the midpoint rule and η by SciPy."""
    name, skew = link
    eta = {"probit": stats.norm(), "logit": stats.logistic()}.get(name)
    eta = eta or stats.t(point["nu_link"], scale=point["nu_link"] ** -0.5)
    if skew is None:
        return eta.cdf(m)
    grid, psi = np.linspace(m.min(), m.max(), 300), SKEWS[skew].ppf((np.arange(600) + 0.5) / 600)
    shifted = grid[:, None] + point["delta"] * (psi - SKEWS[skew].mean())
    return np.interp(m, grid, eta.cdf(shifted).mean(axis=1))


def weighted_mean(values, log_weights):
    """With its standard error, if the weights are those of a random sample."""
    weights = softmax(log_weights)
    mean = weights @ values
    return mean, np.sqrt(weights**2 @ (values - mean) ** 2)


def log_total(log_weights):
    weights = softmax(log_weights)
    return logsumexp(log_weights), np.sqrt(weights @ weights - 1 / len(weights))
