"""The bases in which a log baseline hazard can be written. Each stratum has its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from pyjm.errors import InputError, check_whole_number, listing, unknown
from pyjm.model.hazard import BandedBasis
from pyjm.model.linear import Array

MAX_KNOTS = 100


@dataclass(frozen=True)
class Kind:
    default_knots: int  # counting both ends
    # From the first and last time at risk, the event times, and the user's ``baseline_knots``
    place: Callable[[float, float, Array, Any], Array]
    # From times and knots: the first function that is non-zero, and (times, width) values
    band: Callable[[Array, Array], tuple[Array, Array]]
    # From the knots: the coefficients that make the log hazard 1 throughout
    level: Callable[[Array], Array]
    # For the summary, from (draws, coefficients)
    describe: Callable[[Array], str] = lambda draws: "penalised spline"
    is_penalised: bool = False
    jumps_at_knots: bool = False
    root: int = 1  # the hazard is integrated in this root of time


def _evenly(first: float, last: float, events: Array, knots: Any) -> Array:
    check_whole_number("baseline_knots", knots, 2, MAX_KNOTS)
    return np.linspace(first, last, knots)


def _spline_band(times: Array, knots: Array) -> tuple[Array, Array]:
    position = np.interp(times, knots, np.arange(len(knots)))
    # Row by row, SciPy's sparse result holds the four splines that are non-zero.
    band = BSpline.design_matrix(position, np.arange(-3.0, len(knots) + 3), 3)
    return band.indices[::4], band.data.reshape(-1, 4)


def _ends(first: float, last: float, events: Array, knots: Any) -> Array:
    if not np.array_equal(knots, 2):
        raise InputError("A Weibull baseline hazard has no knots. Leave out baseline_knots.")
    if (events == 0).any():
        raise InputError("A Weibull baseline hazard has no finite density for an event at time 0.")
    return np.array([first, last])


def _weibull_band(times: Array, knots: Array) -> tuple[Array, Array]:
    log_time = np.log(np.maximum(times / knots[-1], 1e-30))
    return np.zeros(len(times), int), np.c_[np.ones_like(times), log_time]


def _weibull_shapes(draws: Array) -> str:
    shapes = [f"{shape.mean():.3f} (SD {shape.std():.3f})" for shape in 1 + draws.T[1::2]]
    return f"Weibull, with shape {'; '.join(shapes)}"


def _between_events(first: float, last: float, events: Array, knots: Any) -> Array:
    if np.ndim(knots) == 0:
        check_whole_number("baseline_knots", knots, 2, MAX_KNOTS)
        cuts = np.quantile(events, np.linspace(0, 1, knots)[1:-1], method="inverted_cdf")
        return np.unique(np.r_[first, cuts[cuts < events.max()], last])
    cuts = np.ravel(knots)
    if cuts.dtype.kind not in "iuf" or len(cuts) > MAX_KNOTS or not np.isfinite(cuts).all():
        raise InputError(f"baseline_knots must be a number of knots, or up to {MAX_KNOTS} times.")
    placed = np.unique(np.r_[first, cuts[(cuts > first) & (cuts < last)], last])
    if len(empty := np.setdiff1d(np.arange(len(placed) - 1), _step_band(events, placed)[0])):
        raise InputError(
            f"There are no events in the piece after {listing(f'{t:g}' for t in placed[empty])}, "
            "so its hazard cannot be estimated. Remove a time from baseline_knots."
        )
    return placed


def _step_band(times: Array, knots: Array) -> tuple[Array, Array]:
    # A time at a knot, to within rounding, belongs to the piece that it ends.
    return knots[1:-1].searchsorted(times - 1e-12 * knots[-1]), np.ones((len(times), 1))


KINDS = {
    "spline": Kind(
        15, _evenly, _spline_band, lambda knots: np.ones(len(knots) + 2), is_penalised=True
    ),
    # t^(shape - 1) may be infinite at 0, but is smooth enough in the cube root of time.
    "weibull": Kind(
        2, _ends, _weibull_band, lambda knots: np.array([1.0, 0.0]), _weibull_shapes, root=3
    ),
    "piecewise": Kind(
        7,
        _between_events,
        _step_band,
        lambda knots: np.ones(len(knots) - 1),
        lambda draws: "piecewise constant",
        jumps_at_knots=True,
    ),
}


@dataclass(frozen=True)
class Baseline:
    name: str
    knots: tuple[tuple[float, ...], ...]  # of each stratum, from its first time at risk to its last

    @classmethod
    def over(
        cls, name: str, knots: Any, stratum: Array, start: Array, stop: Array, event: Array
    ) -> "Baseline":
        """For intervals of time at risk, of which some end in or hold an event."""
        if not isinstance(name, str) or name not in KINDS:
            raise unknown("baseline hazard", name, KINDS)
        kind, placed = KINDS[name], []
        knots = kind.default_knots if knots is None else knots
        for s in range(stratum.max() + 1):
            own = stratum == s
            times = kind.place(start[own].min(), stop[own].max(), stop[own & event], knots)
            placed.append(tuple(times.tolist()))
        return cls(name, tuple(placed))

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def levels(self) -> Sequence[Array]:
        """For each stratum, the coefficients of a log hazard of 1."""
        return [self.kind.level(np.array(knots)) for knots in self.knots]

    @property
    def spans(self) -> Array:
        return np.array([knots[-1] - knots[0] for knots in self.knots])

    def basis(self, times: Array, stratum: Array) -> BandedBasis:
        stratum, size, bands = np.broadcast_to(stratum, times.shape), 0, []
        for s, (knots, level) in enumerate(zip(self.knots, self.levels, strict=True)):
            if (own := stratum == s).any():
                bands.append((own, size, *self.kind.band(times[own], np.array(knots))))
            size += len(level)
        first, values = (
            np.empty(times.shape, np.int32),
            np.empty((*times.shape, bands[0][3].shape[1])),
        )
        for own, start, band_first, band_values in bands:
            first[own], values[own] = start + band_first, band_values
        return BandedBasis(size, first, values)
