"""The part of the NumPyro model that joins the normal outcomes' errors; see ``visit_errors``."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import constraints

from pyjm.model.covariance import CovariancePrior
from pyjm.model.linear import STATIC, Array, combine, gather
from pyjm.model.sites import Tails, flat, normal
from pyjm.model.visit_errors import ErrorLaw, Visit, effects_quadratic, observed_precision


class Scatter(NamedTuple):
    """The errors' parameters, with each outcome in its own unit."""

    S: Array  # (levels, K, K)
    theta: Array  # (K,)
    nu: Array | None
    log_w: Array | None  # (J, R)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Errors:
    """Visits in R rows of J. A subject has one row or several, and empty places are unobserved."""

    law: ErrorLaw = field(metadata=STATIC)
    outcomes: tuple[int, ...] = field(metadata=STATIC)
    subject: Array | None  # (R,), or None where row i is subject i
    y: Array  # (K, J, R), net of the offset
    X: tuple[Array, ...]  # (p, J, R) of each outcome
    Z: Array  # (K, m, J, R), each outcome's columns padded to m
    unit: Array  # (K,) in which each outcome is measured
    # Visits are of one kind if they have the same level and the same outcomes observed.
    kind: Array  # (J, R)
    kind_level: Array
    kind_observed: Array  # (K, kinds)
    kind_count: Array
    log_units: Array  # summed over the measurements
    scheduled: Array | None  # (levels, K, q): the mean row of Z at each level, if they are visits
    levels: int = field(metadata=STATIC)
    prior: CovariancePrior
    theta_precision: Array  # (K,)
    is_relative: Array  # 1 if that is in units of the outcome's smallest scale
    tails: Tails

    def sample_scatter(self) -> Scatter:
        K, law = len(self.unit), self.law
        nu, log_w = self.tails.sample("nu", *self.kind.shape) if law.has_tails else (None, None)
        theta, added = jnp.zeros((2, K))
        if law.skew:
            theta = jnp.asarray(flat("theta", constraints.real, K))
            numpyro.deterministic("thetas", self.unit * theta)
            added = theta**2 * law.skew.variance
        # The data know the total spread far better than the skew's share of it.
        total = flat("error_sd", constraints.positive, self.levels * K).reshape(-1, K)
        sd = total**2 * jax.lax.rsqrt(total**2 + added)
        log_slope = jnp.log(sd / total * (total**2 + 2 * added) / (total**2 + added))
        u = flat("error_correlation", constraints.real, self.levels * self.prior.correlations)
        df = 1.0 if nu is None else nu
        root, log_prior = jax.vmap(self.prior.root, (0, 0, None))(sd, u.reshape(len(sd), -1), df)
        numpyro.factor("Sigma_prior", log_prior.sum() + log_slope.sum())
        if law.skew:
            # Against the error's own scale, so that the skew cannot be all of an error.
            precision = self.theta_precision / sd.min(axis=0) ** (2 * self.is_relative)
            numpyro.factor("theta_prior", normal(np.zeros(K), precision).log_prob(theta))
        S = (root[:, :, None] * root[:, None]).sum(axis=-1)
        Sigma = df * S * self.unit * self.unit[:, None]
        numpyro.deterministic("Sigma", Sigma[:, *np.tril_indices(K)].ravel())
        return Scatter(S, theta, nu, log_w)

    def sigmas(self, scatter: Scatter) -> Array:
        """Each outcome's typical scale, in the user's units."""
        return self.unit * jnp.sqrt(jnp.diagonal(scatter.S.mean(axis=0)))

    def report_implied(self, scatter: Scatter, root: Array) -> None:
        """The covariance of a subject's measurements, if they come at each level's mean time."""
        if self.scheduled is None:
            return
        S, theta, nu, _ = scatter
        # The variance is infinite for ν ≤ 2; a very large one can be summarised and ranked.
        within = S if nu is None else S * nu / jnp.maximum(nu - 2, 1e-9)
        within += jnp.diag(theta**2 * self.law.skew.variance) if self.law.skew else 0.0
        between = self.scheduled.reshape(-1, len(root)) @ root
        covariance = between @ between.T + jax.scipy.linalg.block_diag(*within)
        unit = jnp.tile(self.unit, self.levels)
        lower = np.tril_indices(len(unit))
        numpyro.deterministic("implied", (covariance * unit * unit[:, None])[lower])

    def given(
        self, scatter: Scatter, betas: Sequence[Array], sizes: Sequence[int], n: int
    ) -> tuple[tuple[Array, Array], Callable[[Sequence[Array]], Array]]:
        """Nearly the log likelihood, as (P, r) in all the random effects; and the exact one.

        That is a function of each outcome's b, and samples ξ.
        """
        skew, (K, m, *_) = self.law.skew, self.Z.shape
        S = jnp.moveaxis(scatter.S, 0, -1)[..., self.kind_level]
        inverse, constants = observed_precision(S, self.kind_observed)
        precision = gather(inverse, self.kind)
        constant = constants @ self.kind_count - self.log_units
        if scatter.log_w is not None:
            precision *= jnp.exp(scatter.log_w)
            constant += (self.kind_observed.sum(axis=0)[self.kind] * scatter.log_w).sum() / 2
        visit = Visit(precision, scatter.theta[:, None, None])
        of_errors, rows = visit.as_normal(skew)
        fixed = [combine(betas[k], X) for k, X in zip(self.outcomes, self.X, strict=True)]
        residuals = self.y - jnp.stack(fixed)

        def log_likelihood(effects: Sequence[Array]) -> Array:
            b = jnp.stack([_padded(effects[k], m) for k in self.outcomes])
            b = b if self.subject is None else gather(b, self.subject)
            errors, xi = residuals - (self.Z * b[:, :, None]).sum(axis=1), None
            if skew:

                def from_normal(z: Array) -> tuple[Array, Array]:
                    values, log_slopes = visit.skews_from_normal(skew, rows, errors, z)
                    return values, log_slopes.sum()

                prior = skew.distribution(validate_args=False).expand(errors.shape).to_event(3)
                xi = numpyro.sample("xi", prior, infer={"from_normal": from_normal})
            return constant - visit.squares(skew, errors, xi).sum() / 2

        P, r = effects_quadratic(of_errors, self.Z, residuals)
        if self.subject is not None:
            P, r = (jnp.zeros((*x.shape[:-1], n)).at[..., self.subject].add(x) for x in (P, r))
        places = self.places(sizes)
        if places.tolist() != list(range(K * m)):
            is_joined = places[:, None] >= 0
            P, r = P[places][:, places] * is_joined * is_joined[:, None], r[places] * is_joined
        return (P, r), log_likelihood

    def places(self, sizes: Sequence[int]) -> Array:
        """Where each random effect stands among the padded columns; -1 if it has none."""
        m = self.Z.shape[1]
        own = {k: m * j + np.arange(sizes[k]) for j, k in enumerate(self.outcomes)}
        return np.concatenate([own.get(k, np.full(q, -1)) for k, q in enumerate(sizes)])


def _padded(b: Array, size: int) -> Array:
    return jnp.pad(b, ((0, size - len(b)), (0, 0)))
