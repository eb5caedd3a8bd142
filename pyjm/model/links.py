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
    # If μ is a probability: η to (log μ/(1 - μ), log(1 - μ)), in JAX and accurate in the tails.
    log_odds: Callable[[Array], tuple[Array, Array]] = lambda eta: (np.nan, np.nan)


def _probit_log_odds(eta: Array) -> tuple[Array, Array]:
    failure = log_ndtr(-eta)
    return log_ndtr(eta) - failure, failure


def _cloglog_log_odds(eta: Array) -> tuple[Array, Array]:
    rate = jnp.exp(eta)
    return rate + jnp.log(-jnp.expm1(-rate)), -rate


IDENTITY = Link("identity", lambda mu: mu, lambda eta: eta)
LOG = Link("log", np.log, np.exp)
LOGIT = Link("logit", special.logit, special.expit, lambda eta: (eta, -jnp.logaddexp(0.0, eta)))
PROBIT = Link("probit", special.ndtri, special.ndtr, _probit_log_odds)
CLOGLOG = Link(
    "cloglog",
    lambda mu: np.log(-np.log1p(-mu)),
    lambda eta: -np.expm1(-np.exp(eta)),
    _cloglog_log_odds,
)
