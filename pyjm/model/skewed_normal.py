"""log P(h + d ξ + Z ≥ 0) for a standard normal Z and a skewing variable ξ, accurate in the tails."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import erfc, log_ndtr, logsumexp

from pyjm.model.linear import Array

_C = float(0.5 * np.log(2 * np.pi))
_X, _W = np.polynomial.legendre.leggauss(16)


def log_normal(h: Array) -> Array:
    return log_ndtr(h)


def log_half_normal(h: Array, d: Array) -> Array:
    return _log_skewnorm_cdf(h / jnp.sqrt(1 + d**2), -d)


def log_exponential(h: Array, d: Array) -> Array:
    tiny = jnp.abs(d) < 1e-5
    k = 1 / jnp.where(tiny, 1.0, d)
    x = jnp.sign(k) * (h + k)
    xp, xn, hn = jnp.where(x > 0, x, 1.0), jnp.where(x > 0, 0.0, x), jnp.where(h < 0, -h, 1.0)
    extra = jnp.where(x > 0, _log_mills(xp) - h * h / 2 - _C, h * k + k * k / 2 + log_ndtr(-xn))
    base = jnp.where(h < 0, _log_mills(hn) - h * h / 2 - _C, log_ndtr(h))
    gap = jnp.where(h < 0, _log_mills(xp) - _log_mills(hn), extra - base)
    minus = base + _log1mexp(jnp.where(k < 0, jnp.minimum(gap, -1e-30), -1.0))
    out = jnp.where(k > 0, jnp.logaddexp(base, extra), minus)
    return jnp.where(tiny, log_ndtr(h + d), out)


def _log1mexp(x: Array) -> Array:
    return jnp.log(-jnp.expm1(x))


def _log_mills(x: Array) -> Array:
    lo, hi = jnp.where(x < 8, x, 8.0), jnp.where(x < 8, 8.0, x)
    cf = hi
    for k in range(12, 0, -1):
        cf = hi + k / cf
    return jnp.where(x < 8, jnp.log(erfc(lo / 2**0.5) / 2) + lo**2 / 2 + _C, -jnp.log(cf))


@jax.custom_jvp
def _log_skewnorm_cdf(h: Array, a: Array) -> Array:
    x, b = jnp.abs(h), jnp.abs(a)
    rate, curv = x + b * jnp.maximum(b * x, 0.8), 1 + b * b
    span = 48 / (rate + jnp.sqrt(rate**2 + 48 * curv))
    t = x[..., None] + span[..., None] * (_X + 1) / 2
    bt = b[..., None] * t
    terms = _log_mills(bt) - (t * t + bt * bt) / 2 + np.log(_W)
    thin = logsumexp(terms, -1) + jnp.log(span) - 2 * _C
    lq = _log_mills(x) - x * x / 2 - _C
    thick = lq + jnp.log(2 - jnp.exp(jnp.minimum(thin - lq, 0.0)))
    tail = jnp.where((h <= 0) == (a >= 0), thin, thick)
    return jnp.where(h <= 0, tail, _log1mexp(tail))


@_log_skewnorm_cdf.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple[Array, Array]:
    (h, a), (dh, da) = primals, tangents
    out = _log_skewnorm_cdf(h, a)
    gh = 2 * jnp.exp(jnp.minimum(log_ndtr(a * h) - h * h / 2 - _C - out, 300.0))
    ga = -jnp.exp(jnp.minimum(-h * h * (1 + a * a) / 2 - out, 300.0)) / (np.pi * (1 + a * a))
    return out, gh * dh + ga * da
