"""A yes/no event, and its part of the NumPyro model.

P(S_i = 1) = link(m_i),    m_i = offset + w_i'γ + Σ_l u_il'α_l f_l(η_il)
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import constraints

from pyjm.model.binary_links import BinaryLink
from pyjm.model.hazard import Association, is_defined, term_values, with_terms
from pyjm.model.linear import STATIC, Array, combine
from pyjm.model.link_alignment import aligned
from pyjm.model.sites import Shrinkable, Tails, flat, sample_normal


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BinaryData:
    """The terms are taken at one time, so they have a single node."""

    link: BinaryLink = field(metadata=STATIC)
    event: Array  # (n,) of ones and zeros
    W: Array  # (g, n), with the intercept's column
    offset: Array  # (n,)
    associations: tuple[Association, ...]

    def linear_predictor(
        self, coefficients: Array, betas: Sequence[Array], b: Sequence[Array]
    ) -> Array:
        """m, given γ and α as one vector, and each outcome's β and (q, n) random effects."""
        gammas, alphas = coefficients[: len(self.W)], coefficients[len(self.W) :]
        etas = term_values(self.associations, betas, b)
        base = self.offset[None] + combine(gammas, self.W)
        return with_terms(base, self.associations, alphas, etas)[0]

    def is_defined(self, betas: Sequence[Array], b: Sequence[Array]) -> Array:
        return is_defined(self.associations, term_values(self.associations, betas, b))


@dataclass(frozen=True)
class BinaryInput:
    data: BinaryData
    gamma_names: Sequence[str]
    alpha_names: Sequence[str]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Binary(Shrinkable):
    """The event, and the priors on γ, α, δ and ν. Those on γ and α are in the link's scale."""

    data: BinaryData
    is_absolute: Array  # (p,) 1 where the prior is in the user's units, and not in that scale
    intercept: Array  # (p,) the standardised coefficients that add 1 to m, or zeros
    alignment: Array | None
    delta_precision: Array
    tails: Tails
    uses_betas: bool = field(metadata=STATIC)
    # The log density added where a term is undefined.
    undefined: Array = -np.inf

    def sample_parameters(self) -> tuple[Array, Array, Array]:
        """γ and α as one vector, δ, and the variance of each subject's η."""
        link, delta, nu, variance = self.data.link, 0.0, None, 1.0
        if link.has_tails:
            nu, log_w = self.tails.sample("nu_link", len(self.data.event))
            variance = jnp.exp(-log_w) / nu
        if link.skew:
            # The link's shape changes quickly with δ near 0, and hardly at all far from it.
            u = flat("skewness", constraints.real, 1)
            (delta,) = numpyro.deterministic("delta", jnp.exp(u) - jnp.exp(-u))
            log_slope = jnp.log(delta**2 + 4) / 2
            numpyro.factor("delta_prior", log_slope - self.delta_precision * delta**2 / 2)
        scale, (shift, stretch) = link.scale(delta, nu), aligned(link, self.alignment, delta, nu)
        unit, shift = scale**self.is_absolute, shift * self.intercept
        precision = self.sample_precision(jnp.ones(0)) * (unit * stretch) ** 2
        c = sample_normal("link", (self.coefficients.mean / unit - shift) / stretch, precision)
        coefficients = self.coefficients.in_user_units(scale * (shift + stretch * c))
        numpyro.deterministic("gammas", coefficients[: len(self.data.W)])
        numpyro.deterministic("alphas", coefficients[len(self.data.W) :])
        return coefficients, delta, variance

    def observe(
        self, parameters: tuple[Array, Array, Array], betas: Sequence[Array], b: Sequence[Array]
    ) -> None:
        data, (coefficients, delta, variance) = self.data, parameters
        m = data.linear_predictor(coefficients, betas, b)
        numpyro.factor("event", data.link.log_given(data.event, m, delta, variance))
        numpyro.factor("domain", jnp.where(data.is_defined(betas, b), 0.0, self.undefined))

    @property
    def nearly_normal(self) -> tuple[str, ...]:
        """Shrinkage makes a funnel, which the sampler can take out."""
        return ("link",) if len(self.shapes) else ()

    @property
    def sites_for_effects(self) -> tuple[str, ...]:
        """A link with a shape is also moved on its own, and b must then stay where it is."""
        return (*["link"] * (not self.data.link.has_shape), *["beta"] * self.uses_betas)
