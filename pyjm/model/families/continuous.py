"""Families for measurements on a continuous scale."""

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jax.scipy.special import gammaln, log_ndtr
from numpy.random import Generator

from pyjm.model.families.base import Family, Response, Shape
from pyjm.model.linear import Array
from pyjm.model.links import IDENTITY, LOG, LOGIT

_LOG_ROOT_2_PI = np.log(2 * np.pi) / 2


class Gaussian(Family):
    name = "gaussian"
    valid_values = "finite numbers"
    has_sigma = is_normal = True

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        return -0.5 * ((y - eta) / phi[0]) ** 2 - jnp.log(phi[0])

    def constant(self, y: Array, extra: Array) -> Array:
        return np.full_like(y, -_LOG_ROOT_2_PI)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return phi[0] ** 2 * np.ones_like(eta)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return rng.normal(eta, phi[0])


class CensoredNormal(Gaussian):
    """A normal value that may be known only to lie past a detection limit."""

    name = "censored_normal"
    valid_values = "cbind(value, code), with code 0 (measured), 1 (below value) or 2 (above value)"
    response = Response.CENSORED
    is_normal = False

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        beyond = log_ndtr((3 - 2 * extra).clip(-1, 1) * (y - eta) / phi[0])
        return jnp.where(extra == 0, super().kernel(y, extra, eta, phi), beyond)

    def constant(self, y: Array, extra: Array) -> Array:
        return super().constant(y, extra) * (extra == 0)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return np.isin(extra, (0, 1, 2))

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (extra == 2) - (extra == 1)

    def limits(self, y: Array, extra: Array) -> tuple[float, float]:
        return y[extra == 1].max(initial=-np.inf), y[extra == 2].min(initial=np.inf)


class StudentT(Family):
    """y = η + σ t_ν."""

    name = "student_t"
    valid_values = "finite numbers"
    has_sigma = True

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        sigma, nu = phi
        height = gammaln((nu + 1) / 2) - gammaln(nu / 2) - jnp.log(sigma * jnp.sqrt(nu * np.pi))
        return height - (nu + 1) / 2 * jnp.log1p(((y - eta) / sigma) ** 2 / nu)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return phi[0] ** 2 * np.ones_like(eta)  # the squared scale, as a variance may not exist

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return eta + phi[0] * rng.standard_t(np.broadcast_to(phi[1], eta.shape))


class Gamma(Family):
    """Mean μ and variance μ²/shape."""

    name = "gamma"
    valid_values = "positive numbers"

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        (shape,) = phi
        log_ratio = jnp.log(y) - eta
        return shape * (jnp.log(shape) + log_ratio - jnp.exp(log_ratio)) - gammaln(shape)

    def constant(self, y: Array, extra: Array) -> Array:
        return -np.log(y)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return y > 0

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return np.exp(2 * eta) / phi[0]

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return rng.gamma(phi[0], np.exp(eta) / phi[0])


class Beta(Family):
    """Mean μ and variance μ(1 - μ)/(1 + precision)."""

    name = "beta"
    valid_values = "numbers strictly between 0 and 1"

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        a, b = phi[0] * sigmoid(eta), phi[0] * sigmoid(-eta)
        return a * jnp.log(y) + b * jnp.log1p(-y) + gammaln(phi[0]) - gammaln(a) - gammaln(b)

    def constant(self, y: Array, extra: Array) -> Array:
        return -np.log(y) - np.log1p(-y)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return (y > 0) & (y < 1)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        return self.mean(eta, phi) * self.mean(-eta, phi) / (1 + phi[0])

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        draws = rng.beta(phi[0] * self.mean(eta, phi), phi[0] * self.mean(-eta, phi))
        return draws.clip(np.finfo(float).tiny, 1 - np.finfo(float).epsneg)


FAMILIES = [
    Gaussian(IDENTITY),
    CensoredNormal(IDENTITY),
    StudentT(IDENTITY, (Shape("df", 2.0),)),
    Gamma(LOG, (Shape("shape", 2.0),)),
    Beta(LOGIT, (Shape("precision", 2.0),)),
]
