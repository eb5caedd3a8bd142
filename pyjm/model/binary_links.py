"""The links of a binary event: S = 1 if m + δ(ψ - Eψ) + η ≥ 0.

ψ is a skewing variable, or zero. Every η is normal given its variance, which is 1 for the probit,
1/χ²(ν) for the generalized t, and has the law that makes η logistic for the logit. So a link is
a skewed probit, averaged over that variance.
"""

from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logsumexp

from pyjm.errors import InputError, check_choice
from pyjm.model import skewed_normal
from pyjm.model.linear import Array
from pyjm.model.skews import EXPONENTIAL, HALF_NORMAL, SKEWS, Skew

_SKEWED = {EXPONENTIAL: skewed_normal.log_exponential, HALF_NORMAL: skewed_normal.log_half_normal}
_T_NODES = 64


@dataclass(frozen=True)
class BinaryLink:
    """The probit link, skewed or not. ``delta`` and ``nu`` are not read where they do not apply."""

    name: str
    skew: Skew | None = None
    has_tails: bool = False

    @property
    def has_shape(self) -> bool:
        return self.has_tails or self.skew is not None

    def scale(self, delta: Array, nu: Array) -> Array:
        """The typical spread of the latent error."""
        variance = 1 / nu if self.has_tails else 1.0
        return (variance + (delta**2 * self.skew.variance if self.skew else 0.0)) ** 0.5

    def log_given(self, s: Array, m: Array, delta: Array, variance: Array) -> Array:
        """log P(S = s | m), given the variance of η. ψ is integrated out."""
        # S = 0 is S = 1 with m and δ negated, as η is symmetric.
        unit = _sign(s) / jnp.sqrt(variance)
        if self.skew is None:
            return skewed_normal.log_normal(unit * m)
        h, d = jnp.broadcast_arrays(unit * (m - delta * self.skew.mean), unit * delta)
        return _SKEWED[self.skew](h, d)

    def log_probability(self, s: Array, m: Array, delta: Array, nu: Array, v: Array = 0.0) -> Array:
        """log P(S = s) when N(0, v) is added to m. All the latent variables are integrated out."""
        return self.log_given(s, m, delta, 1.0 + v)


@dataclass(frozen=True)
class _GeneralizedT(BinaryLink):
    def log_probability(self, s: Array, m: Array, delta: Array, nu: Array, v: Array = 0.0) -> Array:
        s, m, delta, nu, v = map(_with_nodes, (s, m, delta if self.skew else 0.0, nu, v))
        # The trapezoid rule in u = log λ. An unlikely outcome is explained by a small λ, so the
        # range reaches further down the further m and δ are from 0.
        reach = jnp.log1p((jnp.abs(m) + jnp.abs(delta)) ** 2)
        low = -reach - 32 / nu - jnp.minimum(8 / jnp.sqrt(nu), 1.0)
        high = jnp.log1p(32 / nu + 8 / jnp.sqrt(nu))
        steps = jnp.linspace(0, 1, _T_NODES, dtype=low.dtype)
        u = jax.lax.stop_gradient(jnp.log(nu) + low + (high - low) * steps)
        log_weights = jax.nn.log_softmax(nu * u / 2 - jnp.exp(u) / 2)
        return logsumexp(log_weights + self.log_given(s, m, delta, v + jnp.exp(-u)), axis=-1)


@dataclass(frozen=True)
class _Logit(BinaryLink):
    def scale(self, delta: Array, nu: Array) -> Array:
        return 1.7

    def log_given(self, s: Array, m: Array, delta: Array, variance: Array) -> Array:
        return jax.nn.log_sigmoid(_sign(s) * m)

    def log_probability(self, s: Array, m: Array, delta: Array, nu: Array, v: Array = 0.0) -> Array:
        m = _sign(s) * m
        # P(m) = exp(m + v/2) P(-m - v), which brings the far tail within reach of fixed nodes.
        is_far = m < -v / 2
        factor, near = jnp.where(is_far, m + v / 2, 0.0), jnp.where(is_far, -m - v, m)
        variances, log_weights = (jnp.asarray(part, near.dtype) for part in _logistic_mixture())
        given = skewed_normal.log_normal(_with_nodes(near) / jnp.sqrt(_with_nodes(v) + variances))
        return factor + logsumexp(log_weights + given, axis=-1)


def _logistic_mixture() -> tuple[Array, Array]:
    """Variances w, and log weights, of normals that mix to the logistic distribution.

    The density of w is Σ (-1)^(k+1) k² exp(-k² w / 2). This is the trapezoid rule in log w.
    """
    w, k = np.geomspace(0.2, 70, 24), np.arange(1, 40)[:, None]
    weights = w * ((-1) ** (k + 1) * k**2 * np.exp(-(k**2) * w / 2)).sum(axis=0)
    return w, np.log(weights / weights.sum())


def _sign(s: Array) -> Array:
    return jnp.where(s > 0, 1.0, -1.0)


def _with_nodes(values: Array) -> Array:
    return jnp.asarray(values)[..., None]


LINKS = {
    link.name: link
    for link in (BinaryLink("probit"), _GeneralizedT("t", has_tails=True), _Logit("logit"))
}


def binary_link(name: str, skew_name: str | None = None) -> BinaryLink:
    """The link that ``binary_fit(link=name, skew=skew_name)`` asks for."""
    check_choice("link", name, LINKS)
    check_choice("skew", skew_name, [None, *SKEWS])
    if skew_name is None:
        return LINKS[name]
    if isinstance(LINKS[name], _Logit):
        raise InputError('The logit link cannot be skewed. Use link="probit" or link="t".')
    return replace(LINKS[name], skew=SKEWS[skew_name])
