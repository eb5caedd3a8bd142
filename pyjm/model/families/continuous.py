"""Families for measurements on a continuous scale."""

import jax.numpy as jnp
import numpy as np
from jax.nn import sigmoid
from jax.scipy.special import gammaln, log_ndtr
from numpy.random import Generator
from scipy import special

from pyjm.model.families.base import Family, Response, Shape, log_rising
from pyjm.model.linear import Array
from pyjm.model.links import IDENTITY, LOG, LOGIT

_LOG_ROOT_2_PI = np.log(2 * np.pi) / 2


class Gaussian(Family):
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

    valid_values = "cbind(value, code), with code 0 (measured), 1 (below value) or 2 (above value)"
    response = Response.CENSORED
    is_normal = False

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        beyond = log_ndtr(self.edge(y, extra) * (eta - y) / phi[0])
        return jnp.where(extra == 0, super().kernel(y, extra, eta, phi), beyond)

    def constant(self, y: Array, extra: Array) -> Array:
        return super().constant(y, extra) * (extra == 0)

    def is_valid(self, y: Array, extra: Array) -> Array:
        return np.isin(extra, (0, 1, 2))

    def lacks(self, y: Array, extra: Array) -> str | None:
        need = "some measured values. Check the codes: 0 is measured, 1 below and 2 above"
        return need if extra.all() else None

    def edge(self, y: Array, extra: Array) -> Array:
        return 1.0 * (extra == 2) - 1.0 * (extra == 1)

    def residual(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        """Past a limit, the error that is to be expected there."""
        side = self.edge(y, extra)
        inverse_mills = np.sqrt(2 / np.pi) / special.erfcx(side * (y - eta) / phi[0] / np.sqrt(2))
        return np.where(extra == 0, y - eta, side * phi[0] * inverse_mills)

    def limits(self, y: Array, extra: Array) -> tuple[float, float]:
        return y[extra == 1].max(initial=-np.inf), y[extra == 2].min(initial=np.inf)


class StudentT(Family):
    """y = η + σ t_ν."""

    valid_values = "finite numbers"
    has_sigma = has_outliers = True

    def kernel(self, y: Array, extra: Array, eta: Array, phi: Array) -> Array:
        sigma, nu = phi
        height = log_rising(nu / 2, 0.5) - jnp.log(sigma * jnp.sqrt(nu * np.pi))
        return height - (nu + 1) / 2 * jnp.log1p(((y - eta) / sigma) ** 2 / nu)

    def variance(self, extra: Array, eta: Array, phi: Array) -> Array:
        sigma, nu = phi
        with np.errstate(divide="ignore"):
            return sigma**2 * nu / np.maximum(nu - 2, 0) * np.ones_like(eta)

    def residual_scale(self, extra: Array, eta: Array, phi: Array) -> Array:
        """σ, as the variance may be infinite."""
        return phi[0] * np.ones_like(eta)

    def simulate(self, rng: Generator, extra: Array, eta: Array, phi: Array) -> Array:
        return eta + phi[0] * rng.standard_t(np.broadcast_to(phi[1], eta.shape))


class Gamma(Family):
    """Mean μ and variance μ²/shape."""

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
    Gaussian("gaussian", IDENTITY, in_r=("normal",)),
    CensoredNormal("censored_normal", IDENTITY, in_r=("censored.normal", "tobit")),
    StudentT(
        "student_t", IDENTITY, (Shape("df", 2.0),), in_r=("students.t", "student", "t_family")
    ),
    Gamma("gamma", LOG, (Shape("shape", 2.0),), in_r=("Gamma.fam",)),
    Beta("beta", LOGIT, (Shape("precision", 2.0),), in_r=("beta.fam", "beta_family")),
]
