"""One subject's data in tiles of a fixed size, and the likelihood of a tile.

A subject with more visits just has more tiles, so a program that is compiled for one patient
serves every other. The likelihoods are the ones that the sampler uses, in the user's units.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.hazard import Hazard
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.markers import Measurements

VISITS = 8  # of each outcome in a tile
INTERVALS = 3
NODES = 5  # of each interval


class ErrorParameters(NamedTuple):
    S: Array  # (draws, levels, K, K): Σ, or with t tails Σ / ν
    thetas: Array | None
    nu: Array | None


class Parameters(NamedTuple):
    """Values of θ, along the first axis of each array. A frailty counts as a last outcome."""

    betas: list[Array]
    phis: list[list[Array]]
    D: Array
    coefficients: Array  # γ_h, γ and α
    errors: ErrorParameters | None = None
    link: tuple[Array, Array] | None = None  # a binary event's δ and ν; 0 and 1 if it has none

    def take(self, draws: Array) -> "Parameters":
        return jax.tree.map(lambda values: values[draws], self)


class Tile(NamedTuple):
    markers: dict[int, Measurements]  # by outcome; those with joint errors are not here
    is_measured: dict[int, Array]
    hazard: Hazard | None

    def log_likelihood(
        self, theta: Parameters, b: Array, sizes: Sequence[int]
    ) -> tuple[Array, Array]:
        """For one θ and one b: the known part, and the cumulative hazard of a censoring window."""
        effects, total = by_outcome(b, sizes), jnp.zeros(())
        for k, marker in self.markers.items():
            densities = marker.log_densities(theta.betas[k], effects[k], theta.phis[k])
            total += jnp.where(self.is_measured[k] > 0, densities, 0).sum()
        if self.hazard is None:
            return total, jnp.zeros(())
        etas = self.hazard.term_values(theta.betas, effects)
        known, within = self.hazard.by_interval(theta.coefficients, etas)
        return total + jnp.where(self.hazard.is_defined(etas), known.sum(), -np.inf), within.sum()

    def cumulative_hazards(self, theta: Parameters, b: Array, sizes: Sequence[int]) -> Array:
        """Over each interval; NaN if a term is undefined."""
        assert self.hazard is not None
        etas = self.hazard.term_values(theta.betas, by_outcome(b, sizes))
        cumulative = self.hazard.cumulative(self.hazard.log_hazard(theta.coefficients, etas))
        return jnp.where(self.hazard.is_defined(etas), cumulative, np.nan)


def by_outcome(b: Array, sizes: Sequence[int]) -> list[Array]:
    return jnp.split(b[:, None], np.cumsum(sizes)[:-1])


@dataclass(frozen=True)
class Packing:
    """How a tile lies in one vector, which is far quicker to hand to a device than its parts."""

    structure: Any
    leaves: tuple[tuple[tuple[int, ...], str], ...]

    def unpack(self, packed: Array) -> Tile:
        parts = jnp.split(packed, np.cumsum([math.prod(shape) for shape, _ in self.leaves])[:-1])
        arrays = [
            part.reshape(shape).astype(kind)
            for part, (shape, kind) in zip(parts, self.leaves, strict=True)
        ]
        return jax.tree.unflatten(self.structure, arrays)


@dataclass(frozen=True)
class Tiles:
    packing: Packing
    packed: Array  # (tiles, width), subject by subject
    starts: Array  # (n + 1,) each subject's first tile
    intervals: Array  # (tiles, INTERVALS) the hazard's rows, or -1
    is_normal: bool  # so that the log likelihood is quadratic in b

    @classmethod
    def of(
        cls, n: int, markers: Mapping[int, Measurements], hazard: Hazard | None, rows: Array = None
    ) -> "Tiles":
        """From the measurements, and from these ``rows`` of the hazard."""
        groups = [(own.subject, np.arange(len(own.y)), VISITS) for own in markers.values()]
        rows = np.zeros(0, int) if hazard is None else rows
        owner = rows if hazard is None or hazard.subject is None else hazard.subject[rows]
        groups.append((owner, rows, INTERVALS))
        needed = [-(-np.bincount(subject, minlength=n) // size) for subject, _, size in groups]
        starts = np.r_[0, np.cumsum(np.max(needed, axis=0).clip(1))]
        *visits, intervals = (_dealt(*group, starts) for group in groups)

        places = dict(zip(markers, visits, strict=True))
        tiles = Tile(
            {k: _measurements_at(markers[k], index) for k, index in places.items()},
            {k: 1.0 * (index >= 0) for k, index in places.items()},
            hazard and _hazard_at(hazard, intervals),
        )
        leaves, structure = jax.tree.flatten(tiles)
        packing = Packing(structure, tuple((leaf.shape[1:], leaf.dtype.name) for leaf in leaves))
        packed = np.hstack([leaf.reshape(len(leaf), leaf[0].size) for leaf in leaves])
        is_normal = hazard is None and all(own.family.is_normal for own in markers.values())
        return cls(packing, packed, starts, intervals, is_normal)

    def of_subject(self, i: int) -> slice:
        return slice(self.starts[i], self.starts[i + 1])


def _dealt(subject: Array, rows: Array, size: int, starts: Array) -> Array:
    """(tiles, size) of the rows, in order within each subject's tiles, and -1 for empty places."""
    order = np.argsort(subject, kind="stable")
    subject = subject[order]
    index = np.full(starts[-1] * size, -1)
    rank = np.arange(len(order)) - subject.searchsorted(subject)
    index[starts[subject] * size + rank] = rows[order]
    return index.reshape(-1, size)


def _at(values: Array, index: Array, blank: float = 0, axis: int = -1) -> Array:
    """The values with the given axis indexed, tile by tile. An index of -1 gives the blank."""
    axis %= values.ndim
    padding = np.full((*values.shape[:axis], 1, *values.shape[axis + 1 :]), blank, values.dtype)
    return np.moveaxis(np.concatenate([values, padding], axis).take(index, axis), axis, 0)


def _predictor_at(predictor: LinearPredictor, index: Array) -> LinearPredictor:
    return LinearPredictor(
        _at(predictor.X, index), _at(predictor.Z, index), _at(predictor.offset, index, 1)
    )


def _measurements_at(data: Measurements, index: Array) -> Measurements:
    # Every family's gradient is finite at these blanks.
    y, extra = _at(data.y, index, 0.5), _at(data.extra, index, 1)
    constant = _at(data.constant, index)
    return Measurements(data.family, None, y, extra, _predictor_at(data.predictor, index), constant)


def _hazard_at(hazard: Hazard, index: Array) -> Hazard:
    basis = hazard.baseline
    return Hazard(
        subject=None,
        weights=_at(hazard.weights, index),
        event=_at(hazard.event, index),
        window=None if hazard.window is None else _at(hazard.window, index),
        baseline=replace(
            basis, first=_at(basis.first, index), values=_at(basis.values, index, axis=-2)
        ),
        W=_at(hazard.W, index),
        offset=_at(hazard.offset, index),
        associations=tuple(
            replace(
                term,
                predictor=_predictor_at(term.predictor, index),
                modifiers=_at(term.modifiers, index),
                known=None if term.known is None else _at(term.known, index),
            )
            for term in hazard.associations
        ),
    )
