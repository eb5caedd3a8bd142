"""One subject's random effects given their data, for each of many draws of θ.

For each θ, a Laplace approximation proposes b, and importance weights make the result exact. The
same weights give the subject's marginal likelihood. The random numbers do not depend on who else
is in the batch.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np
from scipy.special import ndtri

from pyjm.inference.laplace import Density, Laplace, regular, with_prior
from pyjm.inference.noise import stratified
from pyjm.inference.programs import COMPILER_OPTIONS
from pyjm.inference.threads import for_each_subject
from pyjm.inference.visits import VisitTable
from pyjm.model.binary import BinaryData
from pyjm.model.hazard import log_event_within
from pyjm.model.linear import Array, in_double
from pyjm.model.tiles import Packing, Parameters, Tiles

LANES = 250  # the values of θ in one call of a compiled program
_PER_DRAW = 4  # proposals of b for each θ
_FOR_LIKELIHOOD = 8
_WIDE, WIDE_SHARE = 2.0, 1 / 8  # some proposals are wider, to reach into heavy tails

T = TypeVar("T")
_compiled = partial(jax.jit, static_argnums=(0, 1), compiler_options=COMPILER_OPTIONS)


@_compiled
def _derivatives(
    packing: Packing, sizes: tuple[int, ...], tiles: Array, theta: Parameters, b: Array
) -> Array:
    """In each lane, a tile's log likelihood with its gradient and Hessian in b, as one vector."""

    def lane(packed: Array, theta: Parameters, b: Array) -> Array:
        tile = packing.unpack(packed)

        def log_likelihood(b: Array) -> Array:
            known, within = tile.log_likelihood(theta, b, sizes)
            return known + log_event_within(within, within > 0)

        def gradient(b: Array) -> tuple[Array, Array]:
            value, slope = jax.value_and_grad(log_likelihood)(b)
            return slope, jax.numpy.r_[value, slope]

        hessian, lower_orders = jax.jacfwd(gradient, has_aux=True)(b)
        return jax.numpy.r_[lower_orders, hessian.ravel()]

    return jax.vmap(lane)(tiles, theta, b)


def _over_draws(method: str) -> Any:
    """A tile's method, compiled for (draws,) θ and (draws, proposals, q) b."""

    def function(
        packing: Packing, sizes: tuple[int, ...], packed: Array, theta: Parameters, b: Array
    ) -> Array:
        one = partial(getattr(packing.unpack(packed), method), sizes=sizes)
        return jax.numpy.asarray(jax.vmap(jax.vmap(one, (None, 0)))(theta, b))

    return _compiled(function)


_log_likelihoods = _over_draws("log_likelihood")
_cumulative_hazards = _over_draws("cumulative_hazards")


class Batch:
    """Some draws of θ, on the host and on the device."""

    def __init__(self, theta: Parameters, sizes: Sequence[int]) -> None:
        self.theta, self.sizes = theta, tuple(sizes)
        self.precision = np.linalg.inv(theta.D)
        self.log_scale = np.linalg.slogdet(theta.D)[1] / 2
        with in_double():
            self._on_device = jax.device_put(theta._replace(errors=None, link=None))

    def run(self, program: Any, tiles: Tiles, packed: Array, b: Array) -> Array:
        with in_double():
            return np.asarray(program(tiles.packing, self.sizes, packed, self._on_device, b))

    def call(self, program: Any, event: BinaryData | None, b: Array) -> Array:
        with in_double():
            return np.asarray(program(self.sizes, event, self._on_device, b))

    def derivatives(self, tiles: Tiles, i: int, b: Array) -> Array:
        """Subject i's log likelihood at (draws, q) b, with its gradient and Hessian."""
        own = tiles.packed[tiles.of_subject(i)]
        lanes = [np.broadcast_to(tile, (LANES, len(tile))) for tile in own]
        return sum(self.run(_derivatives, tiles, tile, b) for tile in lanes)

    def log_likelihoods(self, tiles: Tiles, i: int, b: Array) -> Array:
        """Subject i's, at (draws, proposals, q) b."""
        parts = [self.run(_log_likelihoods, tiles, t, b) for t in tiles.packed[tiles.of_subject(i)]]
        known, within = np.sum(parts, axis=0)
        return known + log_event_within(within, within > 0)

    def cumulative_hazards(self, tiles: Tiles, i: int, b: Array) -> Array:
        """(intervals, draws × proposals), for subject i's intervals in their order."""
        own = tiles.of_subject(i)
        parts = [self.run(_cumulative_hazards, tiles, tile, b) for tile in tiles.packed[own]]
        values = np.concatenate(parts, axis=-1)[..., tiles.intervals[own].ravel() >= 0]
        return values.reshape(b[..., 0].size, -1).T


class Known(NamedTuple):
    """What is known of n subjects."""

    n: int
    tiles: Tiles | None
    visits: VisitTable | None = None  # the measurements that have joint errors
    event: BinaryData | None = None
    has_outcome: bool = False  # if not, the binary event is yet to be predicted


@dataclass(frozen=True)
class Effects:
    """A weighted sample of (θ, b) for one subject."""

    b: Array  # (draws, proposals, q)
    weights: Array  # (draws × proposals,)

    @property
    def efficiency(self) -> float:
        return float(1 / np.square(self.weights).sum() / len(self.weights))

    def resampled(self) -> Array:
        """Indices of an equally weighted sample."""
        size = len(self.weights)
        return np.cumsum(self.weights)[:-1].searchsorted((np.arange(size) + 0.5) / size)


class Marginal(NamedTuple):
    """Marginal log likelihoods, with subjects on the last axis."""

    by_draw: Array
    at_centre: Array  # of θ
    error: Array  # from the Monte Carlo integration

    @classmethod
    def of_all(cls, subjects: Sequence["Marginal"]) -> "Marginal":
        return cls(*(np.array(values).T for values in zip(*subjects, strict=True)))


class Conditioner:
    """Conditions subjects' random effects on their tiles, under a posterior for θ."""

    def __init__(
        self, theta: Parameters, centre: Parameters, sizes: Sequence[int], draws: int
    ) -> None:
        chosen = evenly(theta, draws)
        self.theta = theta.take(chosen)
        self.batches = [Batch(theta.take(part), sizes) for part in chosen.reshape(-1, LANES)]
        self._at_centre = Batch(centre.take(np.zeros(LANES, int)), sizes)
        self._q = sum(sizes)

    def each(
        self, known: Known, seed: int, use: Callable[[int, Effects], T], is_shared: bool = True
    ) -> list[T]:
        """``use(i, effects)`` for each subject i, who is then forgotten.

        With shared random numbers a subject's result does not depend on their place in the batch.
        """
        tiles = known.tiles
        assert tiles is not None
        modes, shape = self._modes(tiles), (len(self.theta.D), _PER_DRAW, self._q)
        shared = _proposals(np.random.default_rng(seed), *shape)

        def of_subject(i: int) -> T:
            noise = shared if is_shared else _proposals(np.random.default_rng([seed, i]), *shape)
            return use(i, self._effects(tiles, i, modes[i], *noise))

        return for_each_subject(of_subject, len(modes))

    def cumulative_hazards(self, tiles: Tiles, i: int, effects: Effects) -> Array:
        parts = zip(self.batches, np.split(effects.b, len(self.batches)), strict=True)
        return np.hstack([batch.cumulative_hazards(tiles, i, b) for batch, b in parts])

    def log_likelihoods(self, known: Known, seed: int) -> list[Marginal]:
        """log p(data_i | θ), with the random effects integrated out."""
        tiles = known.tiles
        assert tiles is not None
        modes = self._modes(tiles)

        def of_subject(i: int) -> Marginal:
            return self._marginal(tiles, i, modes[i], np.random.default_rng([seed, i]))

        return [Marginal.of_all(for_each_subject(of_subject, len(modes)))]

    def _marginal(self, tiles: Tiles, i: int, mode: Array, rng: np.random.Generator) -> Marginal:
        """Many proposals give the level at θ's centre, and a few give each θ's difference from it.

        Those few are the same for every θ, so that noise does not pass for posterior variance.
        """

        def estimates(batch: Batch, z: Array, log_density: Array) -> Array:
            laplace = _laplace(batch, tiles, i, mode)
            _, log_ratios = _log_ratios(batch, tiles, i, laplace, z, log_density)
            return laplace.log_evidence + np.log(np.exp(log_ratios).mean(axis=1))

        few = _proposals(rng, 1, _FOR_LIKELIHOOD, self._q)
        many = _proposals(rng, LANES - 1, _FOR_LIKELIHOOD, self._q)
        at_centre = estimates(self._at_centre, *map(np.vstack, zip(few, many, strict=True)))
        ratios = np.exp(at_centre[1:] - at_centre[0])
        by_draw = np.concatenate([estimates(batch, *few) for batch in self.batches])
        correction, error = np.log(ratios.mean()), ratios.std() / ratios.mean() / LANES**0.5
        return Marginal(by_draw + correction, at_centre[0] + correction, error)

    def _effects(self, tiles: Tiles, i: int, mode: Array, z: Array, log_density: Array) -> Effects:
        approximations = [_laplace(batch, tiles, i, mode) for batch in self.batches]

        def weighted(z: Array, log_density: Array) -> Effects:
            noise = (np.split(values, len(self.batches)) for values in (z, log_density))
            parts = [
                _log_ratios(batch, tiles, i, *rest)
                for batch, *rest in zip(self.batches, approximations, *noise, strict=True)
            ]
            b, log_ratios = map(np.concatenate, zip(*parts, strict=True))
            # Each θ counts equally, as a ratio to its own Laplace value hardly depends on θ.
            weights = np.exp(log_ratios - log_ratios.max()).ravel()
            return Effects(b, weights / weights.sum())

        effects = weighted(z, log_density)
        for _ in range(2):
            if effects.efficiency < 0.3:
                z, log_density = _matched(z, log_density, effects.weights)
                effects = weighted(z, log_density)
        return effects

    @np.errstate(all="ignore")
    def _modes(self, tiles: Tiles) -> Array:
        """Every subject's mode at the centre of θ, by damped Newton steps."""
        at_centre, n = self._at_centre, len(tiles.starts) - 1
        precision, owner = at_centre.precision[0], np.arange(n).repeat(np.diff(tiles.starts))
        b, step = np.zeros((2, n, len(precision)))
        best, active = np.full(n, -np.inf), np.arange(n)
        for _ in range(200):
            own = np.flatnonzero(np.isin(owner, active))
            padded = np.resize(own, (-(-len(own) // LANES), LANES))
            parts = [
                at_centre.run(_derivatives, tiles, tiles.packed[p], (b + step)[owner[p]])
                for p in padded
            ]
            sums = np.add.reduceat(np.vstack(parts)[: len(own)], owner[own].searchsorted(active))
            value, gradient, curvature = with_prior(sums, precision, (b + step)[active])
            # With no best yet there is nothing to step back to, so move on whatever the value.
            is_better = (value >= best[active]) | np.isinf(best[active])
            moved = active[is_better]
            b[moved], best[moved] = (b + step)[moved], value[is_better]
            step[active] /= 2
            gradient = np.nan_to_num(gradient[is_better], posinf=0, neginf=0)
            step[moved] = np.linalg.solve(
                regular(curvature[is_better], precision), gradient[..., None]
            )[..., 0]
            active = np.setdiff1d(active, moved[(gradient * step[moved]).sum(axis=1) < 1e-3])
            if not len(active):
                break
        return b


def evenly(theta: Parameters, draws: int) -> Array:
    """The places of at least this many draws, in whole batches, from all along the chains."""
    draws = -(-draws // LANES) * LANES
    return ((np.arange(draws) + 0.5) * len(theta.coefficients) / draws).astype(int)


def _laplace(draws: Batch, tiles: Tiles, i: int, mode: Array) -> Laplace:
    """From the mode at the centre of θ."""
    density = Density(partial(draws.derivatives, tiles, i), draws.precision, draws.log_scale)
    return density.laplace(np.broadcast_to(mode, (LANES, len(mode))))


def _log_ratios(
    draws: Batch, tiles: Tiles, i: int, laplace: Laplace, z: Array, log_density: Array
) -> tuple[Array, Array]:
    """Proposals of b, and the logs of their importance weights over the Laplace evidence."""
    b = laplace.centre[:, None] + z @ laplace.root.mT
    log_prior = -np.einsum("skq,skq->sk", b @ draws.precision, b) / 2
    log_target = draws.log_likelihoods(tiles, i, b) + log_prior
    log_ratios = log_target - log_density + (laplace.log_volume - laplace.log_evidence)[:, None]
    return b, np.where(np.isfinite(log_ratios), log_ratios, -np.inf)


def _proposals(rng: np.random.Generator, draws: int, each: int, q: int) -> tuple[Array, Array]:
    """Antithetic, stratified noise from a mixture of normals, and its log density without 2π."""
    pairs = draws * each // 2
    wide = max(round(pairs * WIDE_SHARE), 1)
    usual, wider = (ndtri(stratified(rng, (size, q))) for size in (pairs - wide, wide))
    half = rng.permutation(np.vstack([usual, _WIDE * wider]))
    z = np.stack([half, -half], axis=1).reshape(draws, each, q)
    squares, share = np.square(z).sum(axis=-1) / 2, wide / pairs
    of_wide = np.log(share) - squares / _WIDE**2 - q * np.log(_WIDE)
    return z, np.logaddexp(np.log1p(-share) - squares, of_wide)


def _matched(z: Array, log_density: Array, weights: Array) -> tuple[Array, Array]:
    """The proposals moved to the weighted sample's mean, and part of the way to its spread."""
    flat = z.reshape(len(weights), -1)
    mean = weights @ flat
    spread = np.atleast_2d(np.cov(flat.T))
    wanted = ((flat - mean).T * weights) @ (flat - mean)
    stretch = np.linalg.cholesky(wanted + spread / 3) @ np.linalg.inv(np.linalg.cholesky(spread))
    moved = mean + (z - flat.mean(axis=0)) @ stretch.T
    return moved, log_density - np.log(np.diagonal(stretch)).sum()
