"""Kinds of NumPyro site that the parts of a model share.

A site can tell pyjm's sampler how to whiten it, through ``infer``; other kernels ignore that.
``"quadratic"`` is the exactly quadratic part of its log density, and ``"from_normal"`` a map that
turns standard normal noise into nearly its posterior, with the map's log Jacobian.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from jax.scipy.special import gammaln
from numpyro.distributions import constraints

from pyjm.model.linear import Array


def normal(mean: Array, precision: Array) -> dist.Distribution:
    return dist.Normal(mean, jax.lax.rsqrt(precision), validate_args=False).to_event(1)


def flat(name: str, support: constraints.Constraint, *shape: int, **infer: object) -> Array:
    """A site whose prior is added as a factor, because NumPyro has no such distribution."""
    prior = dist.ImproperUniform(support, (), shape, validate_args=False)
    return numpyro.sample(name, prior, infer=infer)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Coefficients:
    """Regression coefficients ``centre + basis c``, with independent normal priors on c."""

    centre: Array  # (p,)
    basis: Array  # (p, p)
    mean: Array  # (p,)
    precision: Array  # (p,)

    def in_user_units(self, c: Array) -> Array:
        return self.centre + self.basis @ c


@dataclass(frozen=True)
class Shrinkable:
    """Coefficients whose prior precisions are products of hyperparameters."""

    coefficients: Coefficients
    governs: Array  # (p, hyperparameters): 1 where one multiplies a coefficient's precision
    # The gamma priors of the hyperparameters of shrinkage and of tve().
    shapes: Array
    rates: Array

    def sample_precision(self, smoothing: Array) -> Array:
        """The coefficients' prior precisions, given the hyperparameters that come first."""
        if len(self.shapes):
            prior = dist.Gamma(self.shapes, self.rates, validate_args=False).to_event(1)
            smoothing = jnp.concatenate([smoothing, numpyro.sample("precisions", prior)])
        return self.coefficients.precision * jnp.exp(self.governs @ jnp.log(smoothing))


def sample_normal(name: str, mean: Array, precision: Array) -> Array:
    quadratic = (jnp.diag(precision)[..., None], (precision * mean)[:, None])
    return numpyro.sample(name, normal(mean, precision), infer={"quadratic": quadratic})


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Tails:
    """A t variable is normal / √w, with w ~ gamma(ν/2, ν/2). ν ~ gamma(shape, rate), above 1."""

    shape: Array
    rate: Array

    def sample(self, name: str, *size: int) -> tuple[Array, Array]:
        """ν, and this many values of log w."""
        nu = numpyro.deterministic(name, 1 + flat(f"{name}_excess", constraints.positive, 1))[0]
        from_normal = partial(log_weight_from_normal, nu)
        log_w = flat(f"{name}_weights", constraints.real, *size, from_normal=from_normal)
        of_nu = (self.shape - 1) * jnp.log(nu) - self.rate * nu
        numpyro.factor(f"{name}_prior", of_nu + log_weight_density(nu, log_w).sum())
        return nu, log_w


def log_weight_density(nu: Array, log_w: Array) -> Array:
    """The log density of log w, where w ~ gamma(ν/2, ν/2)."""
    a = nu / 2
    return a * (jnp.log(a) - 1) - gammaln(a) + a * (log_w - jnp.expm1(log_w))


def log_weight_from_normal(nu: Array, z: Array) -> tuple[Array, Array]:
    """Nearly the quantile of log w at Φ(z), and the log of its slope, summed.

    It is a hyperbola with the centre, slope and bend of Wilson and Hilferty's approximation.
    """
    c = 2 / (9 * nu)
    bend, lean = jnp.sqrt(c) / (1 - c), 0.85
    width = lean / bend
    distance = jnp.sqrt(z * z + width**2)
    log_w = 3 * jnp.log1p(-c) + 3 * bend * (z - lean * z * z / (distance + width))
    return log_w, jnp.log(3 * bend * (1 - lean * z / distance)).sum()
