"""Metropolis moves between the two signs of a skewness: an outcome's θ, or the link's δ.

The data can fix its size better than its sign, and then leave a valley between two modes that
trajectories seldom cross. Each move is its own inverse, and keeps volume.
"""

from functools import partial

import numpy as np

from pyjm.inference import hmc
from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.model.linear import Array

_UNSTOPPABLE = 1e20  # a momentum that no force changes
_SELDOM = 0.02  # changes of sign per draw
_STEPS, _CHANCE = 200, 0.15  # of a crossing in the whole model


def moves_for(target: Target, step_size: float, draws: Array, settling: bool) -> list[hmc.Move]:
    """What suits the outcomes' skewnesses, given some (chains, draws, θ) values."""
    moves: list[hmc.Move] = []
    for k, j in enumerate(target.layout.error_skewness):
        signs = np.sign(draws[..., j])
        if np.ptp(signs):
            moves.append(partial(_flip, k))
            if not settling and (np.diff(signs) != 0).sum() < _SELDOM * signs.size:
                moves.append(partial(_now_and_then, j, step_size))
    return moves


def _flip(k: int, target: Target, point: Point, rng: np.random.Generator) -> Point:
    """Negating θ_k together with the noise of its ξ leaves the errors much as they were."""
    place = target.layout.error_skewness[[k]]
    position = target.with_theta(point, place, -point.values[place])
    target.layout.sites(position)["xi"][k] *= -1
    other = target.at(position)
    return other if np.log(rng.uniform()) < other.log_density - point.log_density else point


def _now_and_then(
    j: int, step_size: float, target: Target, point: Point, rng: np.random.Generator
) -> Point:
    return carry(j, step_size, _STEPS, target, point, rng) if rng.uniform() < _CHANCE else point


def carry(
    j: int, step_size: float, steps: int, target: Target, point: Point, rng: np.random.Generator
) -> Point:
    """Take entry j of θ to its negative at a steady pace, while the rest follows its dynamics.

    Done slowly, that gives back the energy that the valley took (Nilmeier et al. 2011).
    """
    is_j = np.arange(target.layout.theta.stop) == j
    scale = target.frame.scale * (is_j == is_j[:, None])  # so that j has a coordinate to itself
    apart = target.in_frame(target.frame._replace(scale=scale))
    start, squeeze = apart.same_as(point), hmc.squeeze(step_size)
    momentum = rng.standard_normal(len(point.position))
    push, sizes = momentum * squeeze, np.full_like(momentum, step_size)
    push[j], sizes[j] = _UNSTOPPABLE, -2 * point.values[j] / scale[j, j] / steps / _UNSTOPPABLE
    end, last = apart.leapfrog((start.position, start.gradient, push, sizes), steps)
    before = hmc.energy(start, np.delete(momentum, j))
    after = hmc.energy(end, np.delete(last, j) / squeeze)
    return target.same_as(end) if np.log(rng.uniform()) < before - after else point
