"""Coefficients that keep their meaning while a link changes shape.

The data fix the probabilities far better than δ and ν, so γ and α lie along a curved ridge. But
over the probabilities that occur, every link is nearly a probit: link(shift + stretch x) ≈ Φ(x).
The coefficients of x are what is sampled. That is a change of variables, so it need not be precise.
"""

import jax.numpy as jnp
import numpy as np
from numpy.polynomial.polynomial import polyvander2d
from scipy.special import ndtr, ndtri, stdtrit

from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array

_DEGREES = (5, 2)  # of the polynomial in the skew's share of the scale, and in 1/ν
_SAMPLE = 20_000


def learn_alignment(link: BinaryLink, event_rate: float) -> Array | None:
    """Polynomials for the shift and the log of the stretch, both in units of the link's scale."""
    if not link.has_shape:
        return None
    # The subjects who say most about the coefficients have about these values of x.
    x = 0.8 * ndtri(np.clip(event_rate, 0.01, 0.99)) + np.linspace(-1, 1, 5)
    rng, uniforms = np.random.default_rng(0), (np.arange(_SAMPLE) + 0.5) / _SAMPLE
    skew = link.skew
    psi = (skew.draw(rng, (_SAMPLE,)) - skew.mean) / skew.variance**0.5 if skew else 0 * uniforms
    points, lines = [], []
    for tail in np.linspace(0.05, 1, 5) if link.has_tails else [0.0]:
        eta = stdtrit(1 / tail, uniforms) if tail else ndtri(uniforms)
        for share in np.cos(np.linspace(0.05, np.pi - 0.05, 15)) if skew else [0.0]:
            errors = share * psi + np.sqrt(1 - share**2) * eta
            stretch, shift = np.polyfit(x, -np.quantile(errors, ndtr(-x)), 1)
            points.append((share, tail))
            lines.append((shift, np.log(stretch)))
    shares, tails = np.transpose(points)
    return np.linalg.lstsq(polyvander2d(shares, tails, _DEGREES), lines)[0].T


def aligned(
    link: BinaryLink, polynomials: Array | None, delta: Array, nu: Array
) -> tuple[Array, Array]:
    """The shift and the stretch, in units of the link's scale."""
    if polynomials is None:
        return 0.0, 1.0
    share = delta * link.skew.variance**0.5 / link.scale(delta, nu) if link.skew else 0.0
    tail = 1 / nu if link.has_tails else 0.0
    powers = [share**i * tail**j for i in range(_DEGREES[0] + 1) for j in range(_DEGREES[1] + 1)]
    shift, log_stretch = polynomials @ jnp.array(powers)
    return shift, jnp.exp(log_stretch)
