"""The random numbers behind proposals, and a proposal for the weights of a subject's visits."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from pyjm.model.linear import Array

# The cells of log w: fine near 0, and reaching down to the weight of a gross outlier.
_EDGES = 0.2 * np.sinh(np.linspace(-6.5, 4.0, 351))
_MIDDLES, _WIDTHS = (_EDGES[1:] + _EDGES[:-1]) / 2, np.diff(_EDGES)
_COMPONENTS = 48
_ANYWHERE = 0.05  # the share of proposals with some weight drawn regardless of the data


class Noise(NamedTuple):
    """Each part has the last axes (proposals, draws of θ), and is stratified within a draw."""

    along: Array  # uniform, for the direction of b that matters most
    across: Array  # (q, ...) normal
    widths: Array  # uniform, to choose the wider proposals
    weights: Array  # (visits, ...) uniform
    skews: Array  # (outcomes, visits, ...) normal

    @classmethod
    def of(
        cls,
        key: tuple[int, int],
        turn: int,
        batch: int,
        shape: tuple[int, int, int],
        common: int,
        own: int,
        draws: int,
    ) -> "Noise":
        """The first ``common`` proposals are the same for every θ. ``shape`` is (q, K, V)."""
        shared, rng = (
            np.random.default_rng([*key, turn + 1, stream, own]) for stream in (0, batch + 1)
        )

        def joined(same: Array, others: Array) -> Array:
            return np.concatenate([np.repeat(same, draws, axis=-1), others], axis=-2)

        def uniform(*leading: int) -> Array:
            same = stratified(shared, (*leading, common, 1))
            return joined(same, stratified(rng, (*leading, own, draws)))

        # The common ones are the middles of their strata. The others are finer over all the draws.
        middles = (_shuffled(shared, (common, 1)) + 0.5) / common
        places = stratified(rng, (own, draws, 1))[..., 0]
        strata = _shuffled(rng, (own, draws))
        along = (strata + np.take_along_axis(places, strata, axis=0)) / own
        q, K, V = shape
        across = ndtri(stratified(shared, (q, common, 1))), rng.standard_normal((q, own, draws))
        widths, weights, skews = uniform(), uniform(V), ndtri(uniform(K, V))
        return cls(joined(middles, along), joined(*across), widths, weights, skews)


def _shuffled(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    return rng.permuted(np.broadcast_to(np.arange(shape[-2])[:, None], shape), axis=-2)


def stratified(rng: np.random.Generator, shape: tuple[int, ...]) -> Array:
    """Uniform, with one value in each stratum along the last axis but one."""
    return ((_shuffled(rng, shape) + rng.random(shape)) / shape[-2]).clip(1e-16, 1 - 1e-16)


class Weights:
    """Independent proposals for each visit's log w, with densities that are constant in cells."""

    def __init__(self, shapes: Array, means: Array) -> None:
        """Each is a mixture of gamma distributions with its shape and its (visits, any) means."""
        places = ((np.arange(_COMPONENTS) + 0.5) * means.shape[1] / _COMPONENTS).astype(int)
        self._shapes, self._means = shapes, np.sort(means)[:, places]
        centres = np.log(self._means).clip(_EDGES[1], _EDGES[-2])
        x = _MIDDLES - centres[..., None]
        mass = np.exp(shapes[:, None, None] * (x - np.expm1(x))).sum(axis=1) * _WIDTHS + 1e-300
        share = _ANYWHERE / len(shapes)
        mass = (1 - share) * mass / mass.sum(axis=1, keepdims=True) + share / len(_WIDTHS)
        self._below = np.c_[np.zeros(len(mass)), mass.cumsum(axis=1)]
        self._density = mass / _WIDTHS
        self.typical = np.exp(centres.mean(axis=1))[:, None, None]

    def refitted(self, log_w: Array, importance: Array) -> "Weights":
        """With half of a mixture moved to its (visits, any) weighted sample, if that is far off.

        An outlier may be a small w or a large ξ, and a short chain seldom weighs the two fairly.
        """
        shares = importance / importance.sum()
        is_off = np.abs(log_w @ shares - log_w.mean(axis=1)) > 0.3 * log_w.std(axis=1)
        # A handful of useful proposals cannot teach many visits anything.
        if not (is_off.any() and 3 * len(log_w) * (shares @ shares) < 1):
            return self
        chosen = shares[:-1].cumsum().searchsorted((np.arange(_COMPONENTS) + 0.5) / _COMPONENTS)
        moved = np.where(is_off[:, None], np.exp(log_w[:, chosen]), self._means)
        return Weights(self._shapes, np.c_[self._means, moved])

    def at(self, uniforms: Array) -> tuple[Array, Array]:
        """log w, and the log of its density over all the visits."""
        log_w, log_density = np.empty_like(uniforms), 0.0
        for j, (below, density, u) in enumerate(
            zip(self._below, self._density, uniforms, strict=True)
        ):
            cell = below[1:-1].searchsorted(u)
            log_w[j] = _EDGES[cell] + (u - below[cell]) / density[cell]
            log_density += np.log(density)[cell]
        return log_w, log_density
