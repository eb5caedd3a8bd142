"""log P(h + d ξ + Z ≥ 0), for a standard normal Z and ξ zero, exponential or half-normal.

Φ is the normal distribution function, φ its density, and R(x) = Φ(-x) / φ(x) the Mills ratio. Each
probability is written in terms of R at positive arguments, and held as exp(exponent) × rest, so
that nothing underflows or cancels in the tails and one logarithm is enough. Derivatives are in
closed form. The results have the precision of the arguments.
"""

from collections.abc import Callable
from functools import wraps

import jax
import jax.numpy as jnp
import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.special import erfcx

from pyjm.model.linear import Array

_PEAK = float(1 / np.sqrt(2 * np.pi))  # φ(0)
_PIVOT, _DEGREE = 3.0, 16  # of the polynomial for the mean excess, which gives R to 1e-11
_NO_SKEW = 1e-15  # a smaller d is taken to be this, as 1/d is needed
# Gauss-Legendre nodes and weights on (0, 1), for an even function.
_NODES = np.column_stack(np.polynomial.legendre.leggauss(8))[4:].tolist()

# The exponent, the rest, and the probability's derivatives divided by exp(exponent).
Parts = tuple[Array, Array, tuple[Array, ...]]


def _logarithm_of(parts: Callable[..., Parts]) -> Callable[..., Array]:
    """The log probability, as a JAX function of arguments of one shape."""

    def with_slopes(*arguments: Array) -> tuple[Array, list[Array]]:
        exponent, rest, derivatives = parts(*arguments)
        rest = jnp.maximum(rest, jnp.finfo(rest.dtype).tiny)
        return exponent + jnp.log(rest), [derivative / rest for derivative in derivatives]

    @jax.custom_jvp
    @wraps(parts)
    def logarithm(*arguments: Array) -> Array:
        return with_slopes(*arguments)[0]

    @logarithm.defjvp
    def _(arguments: tuple[Array, ...], changes: tuple[Array, ...]) -> tuple[Array, Array]:
        value, slopes = with_slopes(*arguments)
        return value, sum(slope * change for slope, change in zip(slopes, changes, strict=True))

    return logarithm


@_logarithm_of
def log_normal(h: Array) -> Parts:
    """P = Φ(h)."""
    exponent = jnp.where(h < 0, -h * h / 2, 0.0)
    density = _PEAK * jnp.exp(jnp.where(h < 0, 0.0, -h * h / 2))
    tail = density * _mills(jnp.abs(h))[0]
    return exponent, jnp.where(h < 0, tail, 1 - tail), (density,)


@_logarithm_of
def log_exponential(h: Array, d: Array) -> Parts:
    """P = Φ(h) ± φ(h) R(x), with the sign of d, k = 1/|d| and x = k ± h.

    For x < 0, φ(h) R(x) is exp((x² - h²) / 2) - φ(h) R(-x). The first term is the exponential's
    own tail.
    """
    sign, k = jnp.where(d < 0, -1.0, 1.0), 1 / jnp.maximum(jnp.abs(d), _NO_SKEW)
    x = k + sign * h
    (mills_h, excess_h), (mills_x, excess_x) = _mills(jnp.abs(h)), _mills(jnp.abs(x))
    own_tail = jnp.where(x < 0, k * (x - k / 2), -h * h / 2)

    exponent = jnp.where(h < 0, own_tail, 0.0)
    density = _PEAK * jnp.exp(-jnp.square(jnp.where(h < 0, jnp.minimum(x, 0), h)) / 2)
    reflected = jnp.exp(own_tail - exponent) - density * mills_x
    shift = jnp.where(x < 0, reflected, density * mills_x)
    rest = jnp.where(h < 0, density * mills_h, 1 - density * mills_h) + sign * shift
    # R(|h|) - R(|h| + k), without the subtraction.
    difference = mills_h * mills_x * (k + excess_x - excess_h)
    rest = jnp.where((h < 0) & (d < 0), density * difference, rest)
    by_d = k * jnp.where(x < 0, density - x * shift, excess_x * shift) * k
    return exponent, rest, (k * shift, by_d)


@_logarithm_of
def log_half_normal(h: Array, d: Array) -> Parts:
    """The skew-normal distribution function, which Owen's T would give as a difference.

    With s² = 1 + d², x = |h|/s and y = |d| x, let G be twice the normal probability of the wedge
    Z₁ > x, Z₂ > |d| Z₁. The tail beyond h is G on the short side, where h and d have one sign, and
    2Φ(-x) - G on the long side.
    """
    size, s = jnp.abs(d), jnp.sqrt(1 + d * d)
    x = jnp.abs(h) / s
    y, is_short = size * x, (h < 0) == (d < 0)
    (mills_x, _), (mills_y, excess_y) = _mills(x), _mills(y)
    # The ray through the corner (x, y) cuts its quadrant in two. Integrate the narrower part.
    narrower = _wedge(jnp.abs(h), jnp.minimum(size, 1) / (s + jnp.maximum(size, 1)))
    wedge = jnp.where(size > 1, narrower, mills_x * mills_y - narrower)

    exponent = jnp.where(h < 0, -jnp.square(jnp.where(is_short, h, x)) / 2, 0.0)
    at_x = 2 * _PEAK * jnp.exp(jnp.where(h < 0, 0.0, -x * x / 2))  # 2φ(x)
    at_corner = at_x * _PEAK * jnp.exp(jnp.where((h < 0) & is_short, 0.0, -y * y / 2))  # 2φ(x)φ(y)
    tail = jnp.where(is_short, at_corner * wedge, at_x * mills_x - at_corner * wedge)
    by_h = jnp.where(is_short, at_corner * mills_y, at_x - at_corner * mills_y) / s
    by_d = (at_corner * mills_y * excess_y + jnp.where(is_short, 0.0, at_x * y)) / (s * s)
    return exponent, jnp.where(h < 0, tail, 1 - tail), (by_h, by_d)


def _wedge(r: Array, tan_half_angle: Array) -> Array:
    """The normal probability of a wedge of up to 45°, over the density at its corner.

    The corner is r from the origin, and one edge points straight away from it. In polar
    coordinates about the corner this is ∫ (1 - u R(u)) da, where u = r cos a.
    """
    total = 0.0
    for node, weight in _NODES:
        half_da = 1 / (1 + jnp.square(node * tan_half_angle))
        mills, excess = _mills(r * (2 * half_da - 1))
        total += weight * half_da * mills * excess
    return 2 * tan_half_angle * total


def _mills(x: Array) -> tuple[Array, Array]:
    """R(x) and the mean excess c(x) = E(Z - x | Z > x), for x ≥ 0. R = 1/(x + c): 1 - xR = cR."""
    inverse = 1 / (x + _PIVOT)
    t, excess = 1 - 2 * _PIVOT * inverse, 0.0
    for coefficient in _EXCESS:
        excess = excess * t + coefficient
    excess *= inverse
    return 1 / (x + excess), excess


def _fit_excess() -> list[float]:
    """(x + pivot) c(x) as a polynomial in t = (x - pivot)/(x + pivot), highest power first."""

    def exact(t: Array) -> Array:
        x = _PIVOT * (1 + t) / (1 - t)
        fraction = np.zeros_like(x)  # Laplace's continued fraction, for where 1/R - x cancels
        for j in range(200, 0, -1):
            fraction = j / (x + fraction)
        return (x + _PIVOT) * np.where(x > 3, fraction, 2 * _PEAK / erfcx(x / np.sqrt(2)) - x)

    return Chebyshev.interpolate(exact, _DEGREE).convert(kind=Polynomial).coef[::-1].tolist()


_EXCESS = _fit_excess()
