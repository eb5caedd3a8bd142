"""Whiten θ again, from where the chains are.

The anchor knows nothing of tails and skewness, since only sampled latent variables reveal them.
"""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pyjm.inference.anchor import NUDGE, nudged, positive_definite, symmetric_root
from pyjm.inference.hmc import Chain
from pyjm.inference.target import Target
from pyjm.inference.threads import in_threads
from pyjm.model.linear import Array

_FASTEST = 3.0  # a wide direction is given at most this many of its conditional SDs
_SLOWEST = 2.1


def curvature_root(target: Target, chains: Sequence[Chain]) -> Array:
    """A root of θ's covariance given the rest, from the mean Hessian at the chains' points."""
    theta = target.layout.theta

    def hessian(chain: Chain) -> Array:
        position, gradient = chain.point.position, chain.point.gradient[theta]
        moved = [target.at(nudged(position, j)).gradient[theta].copy() for j in range(theta.stop)]
        return (gradient - moved) / NUDGE

    mean = positive_definite(np.mean(in_threads(hessian, chains), axis=0), floor=0.05)
    return symmetric_root(target.frame.scale @ np.linalg.solve(mean, target.frame.scale.T))


def stretched_root(root: Array, values: Array, gradients: Array) -> tuple[Array, float]:
    """``root``, mended by draws of θ and of its gradient; and how much longer to make trajectories.

    Where θ spreads further than it can with the latent variables held, it moves only as they do.
    That takes longer, so the other directions are slowed down to make their usual turn meanwhile.
    """
    root = root @ symmetric_root(np.linalg.inv(_spikes(gradients @ root)))
    variances, axes = np.linalg.eigh(_spikes(np.linalg.solve(root, values.T).T))
    slowness = float(np.clip(np.sqrt(variances.max()) / 1.3, 1, _SLOWEST))
    wide = root @ axes * (variances**0.75 / slowness).clip(max=_FASTEST)
    return symmetric_root(wide @ wide.T), slowness


def _spikes(draws: Array) -> Array:
    """Their covariance, shrunk to I wherever so few draws of N(0, I) could have given it."""
    ratio = draws.shape[1] / len(draws)
    values, axes = np.linalg.eigh(np.atleast_2d(np.cov(draws.T)))
    # The inverse of the bias of a sample eigenvalue (Baik and Silverstein 2006).
    middle = (values + 1 - ratio) / 2
    is_real = values > (1 + ratio**0.5) ** 2
    spikes = np.where(is_real, middle + np.sqrt((middle**2 - values).clip(0)), 1)
    return axes * spikes @ axes.T


def reframed(target: Target, chains: Sequence[Chain], root: Array) -> tuple[Target, list[Chain]]:
    """The same chains, in a frame about their mean."""
    theta = target.layout.theta
    centre = np.mean([chain.point.values[theta] for chain in chains], axis=0)
    target = target.in_frame(target.frame._replace(centre=centre, scale=root))
    return target, [replace(chain, point=target.same_as(chain.point)) for chain in chains]
