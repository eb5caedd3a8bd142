"""Moves between the two signs of an outcome's skewness θ.

The data can fix |θ| better than its sign, and then leave a valley between two modes that no
trajectory crosses. Negating θ together with the noise of its ξ leaves the errors nearly as they were.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.model.linear import Array

_NEGLIGIBLE = 6.0  # log odds against a sign


class Flip(NamedTuple):
    """A proposal to negate one θ."""

    outcome: int
    sign: float  # before it
    gain: float  # in the log density


def thetas(target: Target, point: Point) -> Array:
    return point.values[target.layout.spans["theta"]]


def flipped(target: Target, point: Point, is_negated: Array) -> Point:
    layout, position = target.layout, point.position.copy()
    change = np.zeros(layout.theta.stop)
    change[layout.spans["theta"]] = -2 * thetas(target, point) * is_negated
    position[layout.theta] += np.linalg.solve(target.frame.scale, change)
    position[layout.spans["xi"]].reshape(len(is_negated), -1)[is_negated] *= -1
    return target.at(position)


def try_flip(target: Target, point: Point, rng: np.random.Generator) -> tuple[Point, Flip]:
    """A Metropolis step on one outcome's sign. The move is its own inverse, and keeps volume."""
    signs = np.sign(thetas(target, point))
    k = int(rng.integers(len(signs)))
    other = flipped(target, point, np.arange(len(signs)) == k)
    gain = float(other.log_density - point.log_density)
    return other if np.log(rng.uniform()) < gain else point, Flip(k, signs[k], gain)


def hopeless_signs(flips: Sequence[Flip], size: int) -> Array:
    """For each outcome, the sign that has next to no probability; or 0.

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
