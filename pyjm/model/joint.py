"""The NumPyro model: markers, their random effects and, in a joint model, the event.

The sampled sites are on a standardised scale (see ``standardise``). The deterministic sites are
what a fit reports, in the user's units.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro.distributions import constraints
from numpyro.handlers import reparam
from numpyro.infer.reparam import LocScaleReparam

from pyjm.model.binary import Binary
from pyjm.model.covariance import CovariancePrior, RandomEffects
from pyjm.model.joint_errors import Errors, Scatter
from pyjm.model.linear import STATIC, Array
from pyjm.model.markers import CrossProducts, Frailty, Joined, Measurements, dispersions
from pyjm.model.sites import Coefficients, flat, normal
from pyjm.model.survival import Survival

# The deterministic sites that a summary shows and that the convergence rule judges.
_OF_EVENT, _OF_ERRORS = ("gammas", "alphas", "delta", "nu_link"), ("thetas", "nu", "Sigma")
REPORTED = (*_OF_EVENT, "betas", "sigmas", "shapes", *_OF_ERRORS, "D")
# Sites with a value for each subject or visit, which offer ``infer["from_normal"]``.
_LATENT = ("nu_weights", "xi", "nu_link_weights")
# Sites that shape those. The posterior can have a mode at each sign of a skewness.
SKEWNESS, _DEGREES = ("theta", "skewness"), ("nu_excess", "nu_link_excess")

_OF_LINK = ("link", "precisions", "skewness", "nu_link_excess", "nu_link_weights")


class _Parameters(NamedTuple):
    betas: list[Array]
    phis: list[list[Array]]
    root: Array  # the Cholesky factor of D
    scatter: Scatter | None


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Longitudinal:
    """y_ik | b_i ~ family(x'β_k + z'b_ik, σ_k) and b_i ~ N(0, D)."""

    markers: tuple[Measurements | CrossProducts | Joined | Frailty, ...]
    errors: Errors | None
    n: int = field(metadata=STATIC)
    betas: Coefficients
    random_basis: Array  # (q, q): b in the user's units is random_basis b
    sigma_unit: Array  # of the outcomes that are not joined
    sigma_shape: Array
    sigma_rate: Array
    shapes_sd: Array
    D_prior: CovariancePrior

    def sample_parameters(self) -> _Parameters:
        scatter = self.errors.sample_scatter() if self.errors else None
        betas, phis = self.sample_betas(), self.sample_dispersions(scatter)
        root = self.sample_covariance()
        if self.errors and scatter:
            self.errors.report_implied(scatter, root)
        return _Parameters(betas, phis, root, scatter)

    def sample_betas(self) -> list[Array]:
        """Each outcome's β."""
        prior = self.betas
        beta = numpyro.sample("beta", normal(prior.mean, prior.precision))
        numpyro.deterministic("betas", prior.in_user_units(beta))
        return jnp.split(beta, np.cumsum([marker.p for marker in self.markers])[:-1])

    def sample_dispersions(self, scatter: Scatter | None) -> list[list[Array]]:
        """Each outcome's φ: its σ, if it has one, and then its shapes."""
        prior = dist.Gamma(self.sigma_shape, self.sigma_rate, validate_args=False)
        precision = numpyro.sample("error_precision", prior.to_event(1))
        sigmas = self.sigma_unit * jax.lax.rsqrt(precision)
        if self.errors and scatter:
            is_joined = [isinstance(m, Joined) for m in self.markers if m.family.has_sigma]
            order = np.argsort(np.argsort(is_joined, kind="stable"))
            sigmas = jnp.concatenate([sigmas, self.errors.sigmas(scatter)])[order]
        numpyro.deterministic("sigmas", sigmas)
        families = [marker.family for marker in self.markers]
        centres = np.array([shape.centre for family in families for shape in family.shapes])
        u = numpyro.sample("shape", normal(centres, self.shapes_sd**-2))
        parts = jnp.split(u, np.cumsum([len(family.shapes) for family in families])[:-1])
        shapes = [x for f, own in zip(families, parts, strict=True) for x in f.shape_values(own)]
        numpyro.deterministic("shapes", jnp.array(shapes))
        return dispersions(families, sigmas, shapes)

    def sample_covariance(self) -> Array:
        """The Cholesky factor of D."""
        prior, q = self.D_prior, len(self.random_basis)
        sd = flat("sd", constraints.positive, q)
        root, log_prior = prior.root(sd, flat("correlation", constraints.real, prior.correlations))
        numpyro.factor("D_prior", log_prior)
        user_root = self.random_basis @ root
        pairs = list(zip(*np.tril_indices(q), strict=True))
        is_free = np.array([pair not in prior.uncorrelated for pair in pairs])
        numpyro.deterministic("D", (user_root @ user_root.T)[np.tril_indices(q)] * is_free)
        return root

    def observe(self, parameters: _Parameters) -> list[Array]:
        """The measurements, and each outcome's (q, n) random effects."""
        betas, phis, root, scatter = parameters
        prior, sizes = RandomEffects(root, self.n), [marker.q for marker in self.markers]
        ends = np.cumsum(sizes)
        # Given the rest, the prior and the normal markers are exactly quadratic in b.
        P, r = prior.precision[..., None], jnp.zeros(prior.event_shape)
        for marker, beta, phi, end in zip(self.markers, betas, phis, ends, strict=True):
            if isinstance(marker, CrossProducts):
                P_k, r_k = marker.quadratic(beta, phi)
                margins = (end - marker.q, len(root) - end)
                P += jnp.pad(P_k, (margins, margins, (0, 0)))
                r += jnp.pad(r_k, (margins, (0, 0)))
        if self.errors and scatter:
            (P_k, r_k), of_joined = self.errors.given(scatter, betas, sizes, self.n)
            P, r = P + P_k, r + r_k
        b = jnp.split(numpyro.sample("b", prior, infer={"quadratic": (P, r)}), ends[:-1])
        for k, marker in enumerate(self.markers):
            numpyro.factor(f"marker_{k + 1}", marker.log_likelihood(betas[k], b[k], phis[k]))
        if self.errors:
            numpyro.factor("joined_markers", of_joined(b))
        return b

    @property
    def sites_for_effects(self) -> tuple[str, ...]:
        """Those on which the part of b's log density that is not quadratic depends."""
        expanded = [m.family for m in self.markers if isinstance(m, Measurements)]
        has_sigma = any(family.has_sigma for family in expanded)
        return (*["beta"] * bool(expanded), "shape", *["error_precision"] * has_sigma)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Model:
    """A NumPyro model that holds its data, and so is called with no arguments."""

    longitudinal: Longitudinal | None
    event: Survival | Binary | None
    start: dict[str, Array]  # a plausible value of each site, on its unconstrained scale
    # The visits are too few to tell D from the errors' covariances.
    is_weakly_identified: bool = field(default=False, metadata=STATIC)
    held: tuple[list[Array], list[Array]] | None = None  # each outcome's β and b, if not sampled

    def __call__(self) -> None:
        longitudinal, event = self.longitudinal, self.event
        of_markers = longitudinal.sample_parameters() if longitudinal else None
        of_event = event.sample_parameters() if event else None
        betas, b = self.held or ([], [])
        if longitudinal and of_markers:
            betas, b = of_markers.betas, longitudinal.observe(of_markers)
        if event:
            event.observe(of_event, betas, b)  # type: ignore[arg-type]

    def for_any_kernel(self) -> Callable[[], None]:
        """The same posterior without the spline's funnel, which pyjm's sampler removes itself."""
        if not (isinstance(self.event, Survival) and self.event.splines):
            return lambda: self()
        is_rough = self.event.governs[:, : self.event.splines].any(axis=1)
        decentred = {"hazard": LocScaleReparam(centered=1.0 - is_rough)}
        return lambda: reparam(self.__call__, decentred)()

    def without_domain(self) -> "Model":
        """The model with a finite density where a term is undefined, for a search to cross."""
        return replace(self, event=self.event and replace(self.event, undefined=0.0))

    @property
    def has_shaped_link(self) -> bool:
        return isinstance(self.event, Binary) and self.event.data.link.has_shape

    def link_alone(self, values: dict[str, Array]) -> "Model":
        """A binary event's model, given these values of the markers' sites."""
        if self.longitudinal is None:
            return self
        p, q = np.cumsum([(marker.p, marker.q) for marker in self.longitudinal.markers], 0)[:-1].T
        start = {name: value for name, value in self.start.items() if name in _OF_LINK}
        return Model(
            None, self.event, start, held=(np.split(values["beta"], p), np.split(values["b"], q))
        )

    @property
    def subjects(self) -> int:
        if isinstance(self.event, Binary):
            return len(self.event.data.event)
        return self.start["b"].shape[1]

    @property
    def judged(self) -> tuple[str, ...]:
        """The deterministic sites that must converge, of which a model has some."""
        if not self.is_weakly_identified:
            return REPORTED
        return (*(name for name in REPORTED if name not in ("sigmas", "Sigma", "D")), "implied")

    @property
    def nearly_normal(self) -> dict[str, tuple[str, ...]]:
        """The sites that are nearly normal given earlier ones, in the order they are sampled.

        Each offers its exactly quadratic part as ``infer["quadratic"]``. The rest of its log
        density depends on the sites listed here.
        """
        of_markers = ("beta", "shape", "error_precision", "sd", "correlation")
        parents: tuple[str, ...] = of_markers if isinstance(self.event, Survival) else ()
        sites = dict.fromkeys(self.event.nearly_normal if self.event else (), parents)
        if self.longitudinal is None:
            return sites
        of_event = self.event.sites_for_effects if self.event else ()
        return sites | {"b": tuple(dict.fromkeys(self.longitudinal.sites_for_effects + of_event))}

    @property
    def latent(self) -> tuple[str, ...]:
        return tuple(name for name in _LATENT if name in self.start)

    @property
    def non_normal(self) -> tuple[str, ...]:
        """The parameters that cannot be estimated without sampling the latent sites."""
        return tuple(name for name in (*SKEWNESS, *_DEGREES) if name in self.start)
