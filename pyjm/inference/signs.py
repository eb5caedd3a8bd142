"""Moves between the two signs of a skewness: an outcome's θ, or the link's δ.

The data can fix its size better than its sign, and then leave a valley between two modes that no
trajectory crosses. Negating θ together with the noise of its ξ leaves the errors much as they were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.model.linear import Array

_NEGLIGIBLE = 6.0  # log odds against a sign


class Flip(NamedTuple):
    """A proposal to negate one skewness."""

    which: int
    sign: float  # before it
    gain: float  # in the log density


def signs_at(target: Target, point: Point) -> Array:
    return np.sign(point.values[target.layout.skewness])


def flipped(target: Target, point: Point, is_negated: Array) -> Point:
    layout, places = target.layout, target.layout.skewness[is_negated]
    position = target.with_theta(point, places, -point.values[places])
    if "xi" in layout.spans:
        outcomes = layout.shapes["xi"][0]
        position[layout.spans["xi"]].reshape(outcomes, -1)[is_negated[:outcomes]] *= -1
    return target.at(position)


def try_flip(k: int, target: Target, point: Point, rng: np.random.Generator) -> tuple[Point, Flip]:
    """A Metropolis step on one sign. The move is its own inverse, and keeps volume."""
    signs = signs_at(target, point)
    other = flipped(target, point, np.arange(len(signs)) == k)
    flip = Flip(k, signs[k], float(other.log_density - point.log_density))
    return other if np.log(rng.uniform()) < flip.gain else point, flip


def hopeless_signs(flips: Sequence[Flip], size: int) -> Array:
    """For each skewness, the sign that has next to no probability; or 0.

    Both ways, a flip loses the same through upsetting the latent variables. So half the difference
    of the mean gains is the log odds between the signs.
    """
    hopeless = np.zeros(size)
    for k in range(size):
        up, down = (
            np.array([f.gain for f in flips if f[:2] == (k, sign) and np.isfinite(f.gain)])
            for sign in (-1, 1)
        )
        if min(len(up), len(down)) > 1:
            log_odds = (up.mean() - down.mean()) / 2
            error = np.sqrt(up.var(ddof=1) / len(up) + down.var(ddof=1) / len(down)) / 2
            hopeless[k] = -np.sign(log_odds) * (abs(log_odds) > _NEGLIGIBLE + error)
    return hopeless
