"""Errors that are correlated across the normal outcomes of a visit, with heavy tails and skew.

    y_j - η_j = θ ∘ (ξ_j - Eξ) + ε_j        ε_j | w_j ~ N_K(0, S_j / w_j)

With t tails, w_j ~ gamma(ν/2, ν/2) and Σ_j = ν S_j. Otherwise w_j = 1 and Σ_j = S_j. Outcomes lie
on the first axes of every array, and visits on the last. The arrays are JAX's in a fit, and NumPy's
for a new subject.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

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
    theta: Array | None  # (K, ...), broadcasting with the visits

    def squares(self, skew: Skew | None, errors: Array, xi: Array | None) -> Array:
        """ε' precision ε for each visit, given its (K, ...) y - η and its ξ."""
        epsilon = errors if skew is None else errors - self.theta * (xi - skew.mean)
        return sum(epsilon * sum(self.precision * epsilon[:, None]))

    def as_normal(self, skew: Skew | None, variance: Array = None) -> tuple[Array, list[Array]]:
        """The precision of y - η if ξ were normal; and its row k if only the later ξ were."""
        precision, rows = self.precision, []
        variance = [skew.variance] * len(precision) if skew and variance is None else variance
        for k in reversed(range(len(precision))) if skew else ():
            row, added = precision[k], self.theta[k] ** 2 * variance[k]
            precision = precision - row[:, None] * row * (added / (1 + added * row[k]))
            rows.insert(0, row)
        return precision, rows

    def skews_from_normal(
        self, skew: Skew, rows: Sequence[Array], errors: Array, z: Array
    ) -> tuple[Array, Array]:
        """ξ with nearly its law given y - η if z is N(0, I); and each visit's log |dξ/dz|.

        This is Geweke, Hajivassiliou and Keane's map: each ξ is a truncated normal, given the
        earlier ones, and with the later ones taken to be normal.
        """
        errors, values, log_slopes = list(errors), [], 0.0
        for k, (row, theta) in enumerate(zip(rows, self.theta, strict=True)):
            precision = theta**2 * row[k]
            pull = theta * sum(row[m] * error for m, error in enumerate(errors))
            linear = pull + precision * skew.mean - skew.rate
            xi, log_slope = positive_from_normal(linear, precision + skew.precision, z[k])
            errors[k] = errors[k] - theta * (xi - skew.mean)
            values.append(xi)
            log_slopes += log_slope
        return z.__array_namespace__().stack(values), log_slopes


def positive_from_normal(linear: Array, precision: Array, z: Array) -> tuple[Array, Array]:
    """Nearly the quantile at Φ(z) of exp(linear x - precision x²/2) on x > 0; and its log slope."""
    # Far below zero a truncated normal is exponential, and one with its mode at -7 SDs will do.
    xp = z.__array_namespace__()
    sd = 1 / xp.sqrt(xp.sqrt(precision**2 + (xp.minimum(linear, 0) ** 2 / 50) ** 2 + 1e-24))
    above, slope = _truncated(linear * sd, z)[:2] if xp is np else _differentiable(linear * sd, z)
    return sd * above, xp.log(sd * slope)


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
    K, m, J, *rest = Z.shape
    weighted = Z[:, :, None] * precision[:, None]  # (K, m, K, J, ...)
    P = sum(weighted[:, :, :, None, j] * Z[:, :, j] for j in range(J))
    r = (weighted * residuals).sum(axis=(2, 3))
    return P.reshape(K * m, K * m, *rest), r.reshape(K * m, *rest)
