"""Errors that are correlated across the normal outcomes of a visit, with heavy tails and skew.

    y_j - η_j = θ ∘ (ξ_j - Eξ) + ε_j        ε_j | w_j ~ N_K(0, S_j / w_j)

With t tails, w_j ~ gamma(ν/2, ν/2) and Σ_j = ν S_j. Otherwise w_j = 1 and Σ_j = S_j. Outcomes lie
on the first axes of every array, and visits on the last. The arrays are JAX's in a fit, and NumPy's
for a new subject.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.scipy.special
import numpy as np
from scipy import special

from pyjm.model.linear import Array
from pyjm.model.skews import Skew


@dataclass(frozen=True)
class ErrorLaw:
    has_tails: bool
    skew: Skew | None


@dataclass(frozen=True)
class ErrorsInput:
    """Which measurements make up each of V visits."""

    law: ErrorLaw
    outcomes: tuple[int, ...]  # the places of the joined outcomes among the markers
    visits: Sequence[Array]  # for each of those, the visit of each of its measurements
    subject: Array  # (V,) in order
    level: Array  # (V,) which S the visit has
    levels: int
    is_schedule: bool  # nobody has two visits at one level


def observed_precision(S: Array, is_observed: Array) -> tuple[Array, Array]:
    """The inverse of the observed part of S, with zeros elsewhere; and the log of its normal
    density's constant. S is (K, K, ...), and ``is_observed`` is (K, ...) of ones and zeros.
    """
    K, xp = len(S), S.__array_namespace__()
    eye = np.eye(K, dtype=bool).reshape(K, K, *[1] * (S.ndim - 2))
    both = is_observed[:, None] * is_observed
    A, log_det = S * both + eye * (1 - is_observed), 0.0
    for k in range(K):  # the sweep operator, which leaves -A⁻¹
        row, log_det = xp.where(eye[k], -1.0, A[k]), log_det + xp.log(A[k, k])
        A = xp.where(eye[k] | eye[k][:, None], 0.0, A) - row[:, None] * row / A[k, k]
    return -A * both, -(log_det + is_observed.sum(axis=0) * np.log(2 * np.pi)) / 2


class Visit(NamedTuple):
    """The errors of visits, given their weights w."""

    precision: Array  # (K, K, ...): w S⁻¹ among the observed outcomes
    theta: Array  # (K, ...), broadcasting with the visits; not read without a skew

    def squares(self, skew: Skew | None, errors: Array, xi: Array) -> Array:
        """ε' precision ε for each visit, given its (K, ...) y - η and its ξ."""
        epsilon = errors if skew is None else errors - self.theta * (xi - skew.mean)
        return (epsilon * (self.precision * epsilon[:, None]).sum(axis=0)).sum(axis=0)

    def as_normal(self, skew: Skew | None, variance: Array = None) -> tuple[Array, Array]:
        """The precision of y - η if ξ were normal; and its row k if only the later ξ were.

        Those normals have ξ's own variance, unless one is given for each.
        """
        if skew is None:
            return self.precision, None
        added = self.theta**2 * (skew.variance if variance is None else variance)

        def widen(precision: Array, k: Array) -> tuple[Array, Array]:
            row = _part(precision, k)
            share = _part(added, k) / (1 + _part(added, k) * _part(row, k))
            return precision - row[:, None] * row * share, row

        return _scan(widen, self.precision, reverse=True)

    def skews_from_normal(
        self, skew: Skew, rows: Array, errors: Array, z: Array, mean: Array = None
    ) -> tuple[Array, Array]:
        """ξ with nearly its law given y - η if z is N(0, I); and each visit's log |dξ/dz|.

        This is Geweke, Hajivassiliou and Keane's map: each ξ is a truncated normal, given the
        earlier ones, and with the later ones taken to be the normals of ``rows``, about ``mean``.
        """
        xp, place = z.__array_namespace__(), np.arange(len(z)).reshape(-1, *[1] * (z.ndim - 1))
        mean = np.full(len(z), skew.mean).reshape(place.shape) if mean is None else mean

        def draw(left: Array, k: Array) -> tuple[Array, tuple[Array, Array]]:
            row, theta, centre = _part(rows, k), _part(self.theta, k), _part(xp.asarray(mean), k)
            precision = theta**2 * _part(row, k)
            linear = theta * (row * left).sum(axis=0) + precision * centre - skew.rate
            xi, slope = positive_from_normal(linear, precision + skew.precision, _part(z, k))
            return left - (place == k) * theta * (xi - centre), (xi, slope)

        _, (values, slopes) = _scan(draw, errors - self.theta * (mean - skew.mean))
        return values, xp.log(slopes).sum(axis=0)


def _scan(step: Callable, state: Array, reverse: bool = False) -> tuple[Array, Any]:
    """``jax.lax.scan`` over the outcomes. Unrolled, XLA makes loops too large to vectorise."""
    if not isinstance(state, np.ndarray):
        return jax.lax.scan(step, state, np.arange(len(state)), reverse=reverse)
    results: list[Any] = [None] * len(state)
    for k in sorted(range(len(state)), reverse=reverse):
        state, results[k] = step(state, k)
    return state, jax.tree.map(lambda *parts: np.stack(parts), *results)


def _part(values: Array, k: Array) -> Array:
    if isinstance(values, np.ndarray):
        return values[k]
    return jax.lax.dynamic_index_in_dim(values, k, keepdims=False, allow_negative_indices=False)


def positive_from_normal(linear: Array, precision: Array, z: Array) -> tuple[Array, Array]:
    """Nearly the quantile at Φ(z) of exp(linear x - precision x²/2) on x > 0; and its slope."""
    # Far below zero a truncated normal is exponential, and one with its mode at -7 SDs will do.
    xp = z.__array_namespace__()
    sd = 1 / xp.sqrt(xp.sqrt(precision**2 + (xp.minimum(linear, 0) ** 2 / 50) ** 2 + 1e-24))
    above, slope = _truncated(linear * sd, z)[:2] if xp is np else _differentiable(linear * sd, z)
    return sd * above, sd * slope


def _truncated(a: Array, z: Array) -> tuple[Array, Array, Array, Array]:
    """a + x, where Φ(-x) = Φ(a) Φ(-z): N(a, 1)'s quantile above 0. Its slope in z; x; and Φ(a)."""
    xp = z.__array_namespace__()
    functions = special if xp is np else jax.scipy.special

    def tails(x: Array) -> tuple[Array, Array]:
        small = functions.erfc(xp.abs(x) / 2**0.5) / 2
        return xp.where(x < 0, small, 1 - small), xp.where(x < 0, 1 - small, small)

    (kept, lost), (below, above) = tails(a), tails(z)
    upper, lower = kept * above, lost + kept * below
    x = xp.where(upper < lower, -1, 1) * functions.ndtri(xp.minimum(upper, lower))
    return xp.maximum(a + x, 0), kept * xp.exp((x * x - z * z) / 2), x, kept


@jax.custom_jvp
def _differentiable(a: Array, z: Array) -> tuple[Array, Array]:
    return _truncated(a, z)[:2]


@_differentiable.defjvp
def _(primals: tuple[Array, Array], tangents: tuple[Array, Array]) -> tuple:
    (a, z), (da, dz), exp = primals, tangents, jax.numpy.exp
    value, slope, x, kept = _truncated(a, z)
    hazard = exp(-a * a / 2) / (2 * np.pi) ** 0.5 / kept
    above = jax.scipy.special.erfc(z / 2**0.5) / 2
    dx = slope * dz - above * exp((x * x - a * a) / 2) * da
    return (value, slope), (da + dx, slope * (hazard * da + x * dx - z * dz))


def effects_quadratic(precision: Array, Z: Array, residuals: Array) -> tuple[Array, Array]:
    """(P, r) such that visits with this precision have the log density r'b - b'Pb / 2 + constant.

    Z is (K, m, J, ...), with each outcome's columns padded to m, and ``residuals`` are the
    (K, J, ...) y - x'β. The J visits are summed over, and b runs outcome by outcome.
    """
    K, m, _, *rest = Z.shape
    weighted = Z[:, :, None] * precision[:, None]  # (K, m, K, J, ...)
    P = (weighted[:, :, :, None] * Z).sum(axis=4)
    r = (weighted * residuals).sum(axis=(2, 3))
    return P.reshape(K * m, K * m, *rest), r.reshape(K * m, *rest)
