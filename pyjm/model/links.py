"""Link functions: η = g(μ)."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from scipy import special

from pyjm.model.linear import Array


@dataclass(frozen=True)
class Link:
    name: str
    function: Callable[[Array], Array]
    inverse: Callable[[Array], Array]


@dataclass(frozen=True)
class ProbabilityLink(Link):
    # η to (log μ, log(1 - μ)), in JAX and accurate in the tails.
    log_chances: Callable[[Array], tuple[Array, Array]]


def _logit_chances(eta: Array) -> tuple[Array, Array]:
    failure = -jnp.logaddexp(0.0, eta)
    return eta + failure, failure


def _cloglog_chances(eta: Array) -> tuple[Array, Array]:
    rate = jnp.exp(jnp.minimum(eta, 300))  # finite, as it may be multiplied by no failures
    return jnp.log(-jnp.expm1(-rate)), -rate


IDENTITY = Link("identity", lambda mu: mu, lambda eta: eta)
LOG = Link("log", np.log, np.exp)
LOGIT = ProbabilityLink("logit", special.logit, special.expit, _logit_chances)
PROBIT = ProbabilityLink(
    "probit", special.ndtri, special.ndtr, lambda eta: (log_ndtr(eta), log_ndtr(-eta))
)
CLOGLOG = ProbabilityLink(
    "cloglog",
    lambda mu: np.log(-np.log1p(-mu)),
    lambda eta: -np.expm1(-np.exp(eta)),
    _cloglog_chances,
)
