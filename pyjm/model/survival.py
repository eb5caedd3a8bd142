"""A time to an event, as a part of the NumPyro model."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from numpyro.distributions import constraints

from pyjm.model.hazard import Hazard
from pyjm.model.linear import STATIC, Array
from pyjm.model.sites import Shrinkable, flat, sample_normal

TYPICAL_SMOOTHING = 1000.0  # the unit of τ, so that any kernel starts from a tame baseline hazard


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Survival(Shrinkable):
    """The hazard, and the priors on its coefficients γ_h, γ and α."""

    nearly_normal = ("hazard",)
    sites_for_effects = ("beta", "hazard")

    hazard: Hazard
    splines: int = field(metadata=STATIC)  # the number of penalised baselines
    baseline_shape: Array
    baseline_hyper_shape: Array
    baseline_hyper_rate: Array
    baseline_max: Array
    # The log density added where a term is undefined.
    undefined: Array = -np.inf

    def sample_smoothing(self) -> Array:
        # Each stratum's τ | δ ~ gamma(a, δ) and δ ~ gamma(c, d), with δ integrated out.
        a, c, d = self.baseline_shape, self.baseline_hyper_shape, self.baseline_hyper_rate
        tau = TYPICAL_SMOOTHING * flat("smoothing", constraints.positive, self.splines)
        compound = (a - 1) * jnp.log(tau) - (a + c) * jnp.log(tau + d)
        # Past baseline_max every τ gives the same straight line, and the data cannot end the tail.
        numpyro.factor("smoothing_prior", (compound - jnp.log1p(tau / self.baseline_max)).sum())
        return numpyro.deterministic("tau_bs_gammas", tau)

    def sample_parameters(self) -> Array:
        precision = self.sample_precision(self.sample_smoothing())
        c = sample_normal("hazard", self.coefficients.mean, precision)
        coefficients = self.coefficients.in_user_units(c)
        blocks = zip(
            ("bs_gammas", "gammas", "alphas"), self.hazard.split(coefficients), strict=True
        )
        for name, block in blocks:
            numpyro.deterministic(name, block)
        return coefficients

    def observe(self, coefficients: Array, betas: Sequence[Array], b: Sequence[Array]) -> None:
        hazard = self.hazard
        etas = hazard.term_values(betas, b)
        numpyro.factor("event", hazard.log_densities(coefficients, etas, b[0].shape[1]))
        numpyro.factor("domain", jnp.where(hazard.is_defined(etas), 0.0, self.undefined))
