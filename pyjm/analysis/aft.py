"""Accelerated failure time models by maximum likelihood: log T = x'β + σ ε, as in R's survreg."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import log_ndtr
from scipy.optimize import minimize

from pyjm.analysis.cox import clustered_variance
from pyjm.design.events import Events
from pyjm.errors import InputError, listing
from pyjm.model.linear import Array, in_double

_NARROW = 1e-5  # of an interval of log time: below this, its probability is density × width


@dataclass(frozen=True)
class Errors:
    """The distribution of ε."""

    title: str
    log_density: Callable[[Array], Array]
    log_survival: Callable[[Array], Array]
    has_scale: bool = True


DISTRIBUTIONS = {
    "weibull": Errors("Weibull", lambda z: z - jnp.exp(z), lambda z: -jnp.exp(z)),
    "exponential": Errors("Exponential", lambda z: z - jnp.exp(z), lambda z: -jnp.exp(z), False),
    "lognormal": Errors(
        "Log normal", lambda z: -(z**2 + np.log(2 * np.pi)) / 2, lambda z: log_ndtr(-z)
    ),
    "loglogistic": Errors(
        "Log logistic", lambda z: z - 2 * jax.nn.softplus(z), lambda z: -jax.nn.softplus(z)
    ),
}


@dataclass(frozen=True)
class AftEstimates:
    parameters: Array  # the intercept, the covariates' β, and each stratum's log σ
    covariance: Array
    robust_covariance: Array | None
    log_likelihoods: tuple[float, float]  # with the intercept alone, and with the covariates


def check_aft(events: Events) -> None:
    """Refuse what a model for log time cannot fit. Its strata share the intercept."""
    replace(events, stratum=np.zeros_like(events.stratum), strata=("",)).check_estimable()
    if (is_zero := events.times.upper == 0).any():
        raise InputError(
            f"An event is at time 0 in {events.table.where(is_zero)}, where a model for log time "
            "has no density. Give those rows a small positive time."
        )
    if len(empty := np.setdiff1d(events.stratum, events.stratum[events.times.has_event])):
        raise InputError(
            f"There are no events in the stratum {listing(events.strata[s] for s in empty)}, so "
            "its scale cannot be estimated. Merge it with another."
        )


def fit_aft(events: Events, errors: Errors) -> AftEstimates:
    times = events.times
    # Orthonormal columns of mean square one, the first of them the intercept.
    columns, root = np.linalg.qr(np.c_[np.ones(len(events.W)), events.W] / np.sqrt(len(events.W)))
    signs = np.sign(np.diagonal(root))
    X, p = columns * signs * np.sqrt(len(columns)), len(root)
    scales = len(events.strata) * errors.has_scale
    to_user = np.eye(p + scales)
    to_user[:p, :p] = np.linalg.inv(root * signs[:, None])
    derivatives = _derivatives(events, errors, X)

    def maximise(start: Array, free: Array) -> Array:
        def at(x: Array) -> Array:
            theta = start.copy()
            theta[free] = x
            return theta

        result = minimize(
            lambda x: -derivatives(at(x))[0],
            start[free],
            jac=lambda x: -derivatives(at(x))[1].sum(axis=0)[free],
            hess=lambda x: -derivatives(at(x))[2][np.ix_(free, free)],
            method="trust-exact",
            options={"gtol": 1e-9, "maxiter": 200},
        )
        is_curved = np.linalg.eigvalsh(result.hess)[0] > 1e-6  # not flat on the way to infinity
        if not (is_curved and result.jac @ np.linalg.pinv(result.hess) @ result.jac < 1e-8):
            raise InputError(
                "The survreg likelihood has no maximum: the times are too few or too alike to "
                'estimate the scale. Remove terms, or use dist="exponential".'
            )
        return at(result.x)

    start = np.zeros(p + scales)
    start[0] = np.log(np.mean(times.end * np.exp(-events.offset)))
    null = maximise(start, np.r_[0, p : p + scales])
    fitted = maximise(null, np.arange(p + scales))
    log_likelihood, scores, hessian = derivatives(fitted)
    covariance = np.linalg.inv(-hessian)
    robust = covariance @ clustered_variance(scores, events.clusters()) @ covariance
    return AftEstimates(
        parameters=to_user @ fitted,
        covariance=to_user @ covariance @ to_user.T,
        robust_covariance=to_user @ robust @ to_user.T if events.formula.cluster else None,
        log_likelihoods=(derivatives(null)[0], log_likelihood),
    )


def _derivatives(
    events: Events, errors: Errors, X: Array
) -> Callable[[Array], tuple[float, Array, Array]]:
    """A function from the parameters to the log likelihood, each row's score, and the Hessian."""
    times = events.times
    in_stratum = np.eye(len(events.strata))[events.stratum][
        :, : len(events.strata) * errors.has_scale
    ]
    # Each row depends on the parameters through its location and its log scale.
    chain = np.stack([np.c_[X, 0 * in_stratum], np.c_[0 * X, in_stratum]], axis=1)

    def derivatives(theta: Array) -> tuple[float, Array, Array]:
        location_scale = chain @ theta + np.c_[events.offset, np.zeros(len(X))]
        with in_double():
            results = _by_row(errors, location_scale, times.lower, times.upper)
        value, gradient, hessian = map(np.asarray, results)
        if not np.abs(hessian).max() < 1e100:  # a step too far, which the optimiser takes back
            return -np.inf, np.zeros((len(X), len(theta))), -np.eye(len(theta)) * 1e-100
        scores = np.einsum("na,nap->np", gradient, chain)
        return float(value.sum()), scores, np.einsum("nap,naq->pq", chain, hessian @ chain)

    return derivatives


@jax.jit(static_argnums=0)
def _by_row(errors: Errors, location_scale: Array, lower: Array, upper: Array) -> tuple[Array, ...]:
    def log_likelihood(parameters: Array, lower: Array, upper: Array) -> Array:
        location, log_scale = parameters

        def z(time: Array, is_used: Array) -> Array:
            return jnp.where(is_used, jnp.log(jnp.where(is_used, time, 1)) - location, 0) / jnp.exp(
                log_scale
            )

        is_narrow = upper - lower <= _NARROW * lower
        is_span = ~is_narrow & jnp.isfinite(upper)
        middle = jnp.where(is_narrow, (lower + upper) / 2, 1)
        width = jnp.where(is_narrow & (upper > lower), upper - lower, 1)
        density = errors.log_density(z(middle, is_narrow)) - log_scale + jnp.log(width / middle)
        survived = jnp.where(lower > 0, errors.log_survival(z(lower, lower > 0)), 0)
        fall = jnp.where(is_span, errors.log_survival(z(upper, is_span)) - survived, -1)
        return jnp.where(is_narrow, density, survived + is_span * jnp.log(-jnp.expm1(fall)))

    functions = (log_likelihood, jax.grad(log_likelihood), jax.hessian(log_likelihood))
    return tuple(jax.vmap(function)(location_scale, lower, upper) for function in functions)
