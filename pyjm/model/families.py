"""The distributions that a marker can have, given its linear predictor η."""

from collections.abc import Callable
from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from scipy.special import gammaln, logit

from pyjm.model.linear import Array


@dataclass(frozen=True)
class Family:
    """log p(y | η) = kernel(y, trials, η, σ) + constant(y, trials)."""

    name: str
    link: str
    kernel: Callable[[Array, Array, Array, Array], Array]
    constant: Callable[[Array, Array], Array]
    # y on the scale of η, pulled in from the edges: a place to start from.
    working_response: Callable[[Array, Array], Array]
    is_valid: Callable[[Array, Array], Array]
    valid_values: str
    # Whether a response can be a two-level factor or cbind(successes, failures).
    has_trials: bool = False
    # Whether y is normal about η, with a standard deviation σ in the units of y.
    is_normal: bool = False
    # -1 or +1 where y's likelihood keeps rising as η goes to -∞ or +∞, and otherwise 0.
    edge: Callable[[Array, Array], Array] = lambda y, trials: np.zeros_like(y)


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.round(y))


FAMILIES = {
    family.name: family
    for family in [
        Family(
            name="gaussian",
            link="identity",
            kernel=lambda y, trials, eta, sigma: -0.5 * ((y - eta) / sigma) ** 2 - jnp.log(sigma),
            constant=lambda y, trials: np.full_like(y, -0.5 * np.log(2 * np.pi)),
            working_response=lambda y, trials: y,
            is_valid=lambda y, trials: np.isfinite(y),
            valid_values="finite numbers",
            is_normal=True,
        ),
        Family(
            name="binomial",
            link="logit",
            kernel=lambda y, trials, eta, sigma: y * eta - trials * jnp.logaddexp(0.0, eta),
            constant=lambda y, trials: (
                gammaln(trials + 1) - gammaln(y + 1) - gammaln(trials - y + 1)
            ),
            working_response=lambda y, trials: logit((y + 0.5) / (trials + 1)),
            is_valid=lambda y, trials: _is_count(y) & _is_count(trials - y),
            valid_values="0 or 1, a two-level factor, or counts in cbind(successes, failures)",
            has_trials=True,
            edge=lambda y, trials: (y == trials) * 1.0 - (y == 0),
        ),
        Family(
            name="poisson",
            link="log",
            kernel=lambda y, trials, eta, sigma: y * eta - jnp.exp(eta),
            constant=lambda y, trials: -gammaln(y + 1),
            working_response=lambda y, trials: np.log(y + 0.5),
            is_valid=lambda y, trials: _is_count(y),
            valid_values="whole numbers from 0 up",
            edge=lambda y, trials: -1.0 * (y == 0),
        ),
    ]
}
