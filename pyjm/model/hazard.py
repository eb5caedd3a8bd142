"""The relative-risk model, and the likelihood of the event times given the random effects.

    log h_i(t) = B(t)'γ_h + w_i(t)'γ + Σ_l u_il(t)'α_l f_l(η_il(t))

Follow-up is a table of R risk intervals, each with M quadrature nodes. The last node of an
interval is its end, so the hazard at an event is read off there.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.linear import STATIC, Array, LinearPredictor, combine, gather
from pyjm.model.transforms import Transform


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class BandedBasis:
    """A basis of which only a few neighbouring functions are non-zero at any point."""

    size: int = field(metadata=STATIC)
    first: Array  # (...) the first function that is non-zero
    values: Array  # (..., width)

    def __call__(self, coefficients: Array) -> Array:
        width = self.values.shape[-1]
        windows = coefficients[np.arange(self.size - width + 1)[:, None] + np.arange(width)]
        return (gather(windows, self.first, axis=0) * self.values).sum(axis=-1)

    def dense(self) -> Array:
        """The (..., size) basis with its zeros written out."""
        matrix = np.zeros((*self.first.shape, self.size))
        band = self.first[..., None] + np.arange(self.values.shape[-1])
        np.put_along_axis(matrix, band, self.values, axis=-1)
        return matrix


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Association:
    """One way in which a marker enters the hazard."""

    outcome: int = field(metadata=STATIC)
    transform: Transform = field(metadata=STATIC)
    predictor: LinearPredictor  # η at the nodes
    modifiers: Array  # (a, M or 1, R): u, a column for each coefficient
    known: Array | None = None  # (R,) a part of u'α that is not estimated, as a frailty's 1 is not


def term_values(
    terms: Sequence[Association], betas: Sequence[Array], b: Sequence[Array]
) -> list[Array]:
    """Each term's η at the nodes, given each outcome's β and its (q, R) random effects."""
    return [t.predictor(betas[t.outcome], b[t.outcome][:, None]) for t in terms]


def is_defined(terms: Sequence[Association], etas: Sequence[Array]) -> Array:
    """Whether every term that is logged or rooted is positive throughout."""
    pairs = zip(terms, etas, strict=True)
    return jnp.array([(eta > 0).all() for t, eta in pairs if t.transform.needs_positive]).all()


def with_terms(
    base: Array, terms: Sequence[Association], alphas: Array, etas: Sequence[Array]
) -> Array:
    """base + Σ_l u_l'α_l f_l(η_l), at the nodes."""
    for term, eta in zip(terms, etas, strict=True):
        alpha, alphas = alphas[: len(term.modifiers)], alphas[len(term.modifiers) :]
        strength = combine(alpha, term.modifiers)
        strength = strength if term.known is None else strength + term.known
        base += strength * term.transform(eta)
    return base


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Hazard:
    """Everything that the event likelihood needs, at the quadrature nodes."""

    subject: Array | None  # (R,), or None where interval i is subject i
    weights: Array  # (M, R)
    event: Array  # (R,) 1 where the interval ends in an event
    window: Array | None  # (R,) 1 where it is part of the span in which a censored event fell
    baseline: BandedBasis
    W: Array  # (g, R)
    offset: Array  # (R,)
    associations: tuple[Association, ...]

    def split(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """Cut one vector into the spline coefficients γ_h, γ and α."""
        gammas = slice(self.baseline.size, self.baseline.size + len(self.W))
        return coefficients[: gammas.start], coefficients[gammas], coefficients[gammas.stop :]

    def term_values(self, betas: Sequence[Array], b: Sequence[Array]) -> list[Array]:
        """Each term's η at the nodes, given each outcome's β and its (q, n) random effects."""
        b = [effects if self.subject is None else gather(effects, self.subject) for effects in b]
        return term_values(self.associations, betas, b)

    def is_defined(self, etas: Sequence[Array]) -> Array:
        return is_defined(self.associations, etas)

    def log_hazard(self, coefficients: Array, etas: Sequence[Array]) -> Array:
        """log h at the (M, R) nodes."""
        spline, gammas, alphas = self.split(coefficients)
        base = self.baseline(spline) + (self.offset + combine(gammas, self.W))
        return with_terms(base, self.associations, alphas, etas)

    def cumulative(self, log_hazard: Array) -> Array:
        """The hazard's integral over each interval."""
        return (self.weights * jnp.exp(log_hazard)).sum(axis=0)

    def by_interval(self, coefficients: Array, etas: Sequence[Array]) -> tuple[Array, Array]:
        """Each interval's log likelihood or, in a censoring window, its cumulative hazard."""
        log_hazard = self.log_hazard(coefficients, etas)
        cumulative = self.cumulative(log_hazard)
        within = jnp.zeros_like(cumulative) if self.window is None else self.window * cumulative
        survived = cumulative if self.window is None else (1 - self.window) * cumulative
        return self.event * log_hazard[-1] - survived, within

    def log_densities(self, coefficients: Array, etas: Sequence[Array], n: int) -> Array:
        """For each subject: survival to a time, times the hazard there or an event soon after."""

        def by_subject(values: Array) -> Array:
            return values if self.subject is None else jax.ops.segment_sum(values, self.subject, n)

        known, within = self.by_interval(coefficients, etas)
        if self.window is None:
            return by_subject(known)
        return by_subject(known) + log_event_within(by_subject(within), by_subject(self.window) > 0)


def log_event_within(cumulative: Array, has_window: Array) -> Array:
    """log(S(lower) - S(upper)) - log S(lower), which does not cancel however short the window."""
    xp = cumulative.__array_namespace__()
    return xp.where(has_window, xp.log(-xp.expm1(-xp.where(has_window, cumulative, 1.0))), 0.0)
