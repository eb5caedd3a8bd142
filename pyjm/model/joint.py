"""The NumPyro model: markers, their random effects and, in a joint model, the event.

The sampled sites are on a standardised scale (see ``standardise``). The deterministic sites are
what a fit reports, in the user's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.handlers import reparam
from numpyro.infer.reparam import LocScaleReparam

from pyjm.model.covariance import Pairs, RandomEffects, correlation_root
from pyjm.model.hazard import Hazard
from pyjm.model.linear import STATIC, Array
from pyjm.model.markers import CrossProducts, Frailty, Measurements, dispersions

# The deterministic sites that a summary shows and that the convergence rule judges.
REPORTED = ("gammas", "alphas", "betas", "sigmas", "shapes", "D")
TYPICAL_SMOOTHING = 1000.0  # the unit of τ, so that any kernel starts from a tame baseline hazard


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


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Longitudinal:
    """y_ik | b_i ~ family(x'β_k + z'b_ik, σ_k) and b_i ~ N(0, D)."""

    markers: tuple[Measurements | CrossProducts | Frailty, ...]
    n: int = field(metadata=STATIC)
    uncorrelated: Pairs = field(metadata=STATIC)
    betas: Coefficients
    random_basis: Array  # (q, q): b in the user's units is random_basis b
    sigma_unit: Array
    sigma_shape: Array
    sigma_rate: Array
    shapes_sd: Array
    D_df: Array
    D_scale: Array  # (q,)
    D_lkj: Array

    def sample_betas(self) -> list[Array]:
        """Each outcome's β."""
        prior = self.betas
        beta = numpyro.sample("beta", _normal(prior.mean, prior.precision))
        numpyro.deterministic("betas", prior.in_user_units(beta))
        return jnp.split(beta, np.cumsum([marker.p for marker in self.markers])[:-1])

    def sample_dispersions(self) -> list[list[Array]]:
        """Each outcome's φ: its σ, if it has one, and then its shapes."""
        prior = dist.Gamma(self.sigma_shape, self.sigma_rate, validate_args=False)
        precision = numpyro.sample("error_precision", prior.to_event(1))
        sigmas = numpyro.deterministic("sigmas", self.sigma_unit * jax.lax.rsqrt(precision))
        families = [marker.family for marker in self.markers]
        centres = np.array([shape.centre for family in families for shape in family.shapes])
        u = numpyro.sample("shape", _normal(centres, self.shapes_sd**-2))
        parts = jnp.split(u, np.cumsum([len(family.shapes) for family in families])[:-1])
        shapes = [x for f, own in zip(families, parts, strict=True) for x in f.shape_values(own)]
        numpyro.deterministic("shapes", jnp.array(shapes))
        return dispersions(families, sigmas, shapes)

    def sample_covariance(self) -> Array:
        """The Cholesky factor of D."""
        q = len(self.D_scale)
        sd = _flat("sd", constraints.positive, q)
        half_t = -(self.D_df + 1) / 2 * jnp.log1p((sd / self.D_scale) ** 2 / self.D_df)
        u = _flat("correlation", constraints.real, q * (q - 1) // 2 - len(self.uncorrelated))
        correlation, lkj = correlation_root(u, q, self.uncorrelated, self.D_lkj)
        numpyro.factor("D_prior", half_t.sum() + lkj)
        root = sd[:, None] * correlation
        user_root = self.random_basis @ root
        pairs = list(zip(*np.tril_indices(q), strict=True))
        is_free = np.array([pair not in self.uncorrelated for pair in pairs])
        numpyro.deterministic("D", (user_root @ user_root.T)[np.tril_indices(q)] * is_free)
        return root

    def sample_random_effects(
        self, root: Array, betas: list[Array], phis: list[list[Array]]
    ) -> list[Array]:
        """Each outcome's (q, n) random effects."""
        prior = RandomEffects(root, self.n)
        ends = np.cumsum([marker.q for marker in self.markers])
        # Given the rest, the prior and the normal markers are exactly quadratic in b.
        P, r = prior.precision[..., None], jnp.zeros(prior.event_shape)
        for marker, beta, phi, end in zip(self.markers, betas, phis, ends, strict=True):
            if isinstance(marker, CrossProducts):
                P_k, r_k = marker.quadratic(beta, phi)
                margins = (end - marker.q, len(root) - end)
                P += jnp.pad(P_k, (margins, margins, (0, 0)))
                r += jnp.pad(r_k, (margins, (0, 0)))
        return jnp.split(numpyro.sample("b", prior, infer={"quadratic": (P, r)}), ends[:-1])


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival:
    """The hazard, with priors whose precisions are products of hyperparameters."""

    hazard: Hazard
    coefficients: Coefficients  # γ_h, γ and α
    governs: Array  # (p, hyperparameters): 1 where one multiplies a coefficient's precision
    splines: int = field(metadata=STATIC)  # the number of penalised baselines
    baseline_shape: Array
    baseline_hyper_shape: Array
    baseline_hyper_rate: Array
    baseline_max: Array
    # The gamma priors of the other hyperparameters: those of shrinkage and of tve().
    shapes: Array
    rates: Array
    # The log density added where a term is undefined.
    undefined: Array = -np.inf

    def sample_hyperparameters(self) -> Array:
        # Each stratum's τ | δ ~ gamma(a, δ) and δ ~ gamma(c, d), with δ integrated out.
        a, c, d = self.baseline_shape, self.baseline_hyper_shape, self.baseline_hyper_rate
        tau = TYPICAL_SMOOTHING * _flat("smoothing", constraints.positive, self.splines)
        compound = (a - 1) * jnp.log(tau) - (a + c) * jnp.log(tau + d)
        # Past baseline_max every τ gives the same straight line, and the data cannot end the tail.
        numpyro.factor("smoothing_prior", (compound - jnp.log1p(tau / self.baseline_max)).sum())
        numpyro.deterministic("tau_bs_gammas", tau)
        if not len(self.shapes):
            return tau
        prior = dist.Gamma(self.shapes, self.rates, validate_args=False).to_event(1)
        return jnp.concatenate([tau, numpyro.sample("precisions", prior)])

    def sample_coefficients(self) -> Array:
        prior = self.coefficients
        precision = prior.precision * jnp.exp(self.governs @ jnp.log(self.sample_hyperparameters()))
        quadratic = (jnp.diag(precision)[..., None], (precision * prior.mean)[:, None])
        c = numpyro.sample("hazard", _normal(prior.mean, precision), infer={"quadratic": quadratic})
        coefficients = prior.in_user_units(c)
        blocks = zip(
            ("bs_gammas", "gammas", "alphas"), self.hazard.split(coefficients), strict=True
        )
        for name, block in blocks:
            numpyro.deterministic(name, block)
        return coefficients


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """A NumPyro model that holds its data, and so is called with no arguments."""

    longitudinal: Longitudinal
    survival: Survival | None
    start: dict[str, Array]  # a plausible value of each site, on its unconstrained scale

    def __call__(self) -> None:
        longitudinal, survival = self.longitudinal, self.survival
        betas = longitudinal.sample_betas()
        phis = longitudinal.sample_dispersions()
        root = longitudinal.sample_covariance()
        coefficients = survival.sample_coefficients() if survival else None
        b = longitudinal.sample_random_effects(root, betas, phis)

        for k, marker in enumerate(longitudinal.markers):
            numpyro.factor(f"marker_{k + 1}", marker.log_likelihood(betas[k], b[k], phis[k]))
        if survival:
            hazard = survival.hazard
            etas = hazard.term_values(betas, b)
            numpyro.factor("event", hazard.log_densities(coefficients, etas, longitudinal.n))
            numpyro.factor("domain", jnp.where(hazard.is_defined(etas), 0.0, survival.undefined))

    def for_any_kernel(self) -> Callable[[], None]:
        """The same posterior without the spline's funnel, which pyjm's sampler removes itself."""
        if self.survival is None or not self.survival.splines:
            return lambda: self()
        is_rough = self.survival.governs[:, : self.survival.splines].any(axis=1)
        decentred = {"hazard": LocScaleReparam(centered=1.0 - is_rough)}
        return lambda: reparam(self.__call__, decentred)()

    def without_domain(self) -> "Model":
        """The model with a finite density where a term is undefined, for a search to cross."""
        return replace(self, survival=self.survival and replace(self.survival, undefined=0.0))

    @property
    def nearly_normal(self) -> dict[str, tuple[str, ...]]:
        """The sites that are nearly normal given earlier ones, in the order they are sampled.

        Each offers its exactly quadratic part as ``infer["quadratic"]``. The rest of its log
        density depends on the sites listed here.
        """
        expanded = [m.family for m in self.longitudinal.markers if isinstance(m, Measurements)]
        of_markers = ("beta", "shape", *["error_precision"] * any(f.has_sigma for f in expanded))
        if self.survival is None:
            return {"b": of_markers}
        of_hazard = ("beta", "shape", "error_precision", "sd", "correlation")
        return {"hazard": of_hazard, "b": (*of_markers, "hazard")}


def _normal(mean: Array, precision: Array) -> dist.Distribution:
    return dist.Normal(mean, jax.lax.rsqrt(precision), validate_args=False).to_event(1)


def _flat(name: str, support: constraints.Constraint, size: int) -> Array:
    """A vector site whose prior is added as a factor, because NumPyro has no such distribution."""
    return numpyro.sample(name, dist.ImproperUniform(support, (), (size,), validate_args=False))
