"""Coefficients that keep their meaning while a link changes shape.

The data fix the probabilities far better than δ and ν, so γ and α lie along a curved ridge. But
over the probabilities that occur, every link is nearly a probit: link(shift + stretch x) ≈ Φ(x).
The coefficients of x are what is sampled. That is a change of variables, so it need not be precise.
"""

import jax.numpy as jnp
import numpy as np
from numpy.polynomial.chebyshev import chebpts1
from numpy.polynomial.polynomial import polyvander2d
from scipy.special import ndtr, ndtri, stdtrit

from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array

_DEGREES = (12, 3)  # of the polynomial in the angle whose sine is the skew's share, and in 1/ν
_SAMPLE, _STRIDE = 10_946, 6765  # Fibonacci numbers, which make an even lattice of (η, ψ)


def learn_alignment(link: BinaryLink, event: Array, W: Array | None) -> Array | None:
    """Polynomials for the shift and the log of the stretch, both in units of the link's scale.

    ``W`` has the covariates in its rows, and is None if m has random effects too.
    """
    if not link.has_shape:
        return None
    typical = ndtri(np.clip(event.mean(), 0.01, 0.99))
    spread = 1.0 if W is None else _spread(event, W, typical)
    # The subjects who say most about the coefficients have about these values of x.
    x = (1 - 0.2 * spread**2) * typical + spread * np.linspace(-1, 1, 5)
    uniforms, psi = (np.arange(_SAMPLE) + 0.5) / _SAMPLE, np.zeros(_SAMPLE)
    if skew := link.skew:
        ordered = np.sort(skew.draw(np.random.default_rng(0), (20 * _SAMPLE,)))[10::20]
        psi = (ordered[np.arange(_SAMPLE) * _STRIDE % _SAMPLE] - skew.mean) / skew.variance**0.5
    points, lines = [], []
    for tail in np.linspace(0.05, 1, 5) if link.has_tails else [0.0]:
        eta = stdtrit(1 / tail, uniforms) if tail else ndtri(uniforms)
        for angle in np.pi / 2 * chebpts1(27) if skew else [0.0]:
            errors = np.sin(angle) * psi + np.cos(angle) * eta
            stretch, shift = np.polyfit(x, -np.quantile(errors, ndtr(-x)), 1)
            points.append((angle, tail))
            lines.append((shift, np.log(stretch)))
    angles, tails = np.transpose(points)
    return np.linalg.lstsq(polyvander2d(angles, tails, _DEGREES), lines)[0].T


def _spread(event: Array, W: Array, typical: float) -> float:
    """Roughly how far x lies on either side of its typical value, by least squares."""
    of_probability = np.std(np.linalg.lstsq(W.T, event)[0] @ W)
    return float(np.clip(of_probability * (4 * np.pi * np.exp(typical**2)) ** 0.5, 0.1, 1))


def aligned(
    link: BinaryLink, polynomials: Array | None, delta: Array, nu: Array
) -> tuple[Array, Array]:
    """The shift and the stretch, in units of the link's scale."""
    if polynomials is None:
        return 0.0, 1.0
    tail = 1 / nu if link.has_tails else 0.0
    angle = jnp.arctan(delta * link.skew.variance**0.5 / link.scale(0.0, nu)) if link.skew else 0.0
    powers = (
        jnp.array([x**j for j in range(top + 1)])
        for x, top in zip((angle, tail), _DEGREES, strict=True)
    )
    shift, log_stretch = polynomials @ jnp.kron(*powers)
    return shift, jnp.exp(log_stretch)
