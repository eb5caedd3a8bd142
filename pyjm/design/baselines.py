"""The bases in which a log baseline hazard can be written. Each stratum has its own."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from pyjm.design.intervals import Intervals
from pyjm.errors import InputError, check_choice, check_whole_number, listing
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
    describe: Callable[[Array], str]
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
    if not (isinstance(knots, Real) and knots == 2):
        raise InputError("A Weibull baseline hazard has no knots. Leave out baseline_knots.")
    return np.array([first, last])


def _weibull_band(times: Array, knots: Array) -> tuple[Array, Array]:
    log_time = np.log(np.maximum(times / knots[-1], 1e-30))
    return np.zeros(len(times), int), np.c_[np.ones_like(times), log_time]


def _weibull_shapes(draws: Array) -> str:
    shapes = [f"{shape.mean():.3f} (SD {shape.std():.3f})" for shape in 1 + draws.T[1::2]]
    return f"Weibull, with shape {'; '.join(shapes)}"


def _between_events(first: float, last: float, events: Array, knots: Any) -> Array:
    if np.asarray(knots, object).ndim:
        return _at_times(first, last, events, knots)
    check_whole_number("baseline_knots", knots, 2, MAX_KNOTS)
    cuts = np.quantile(events, np.linspace(0, 1, knots)[1:-1], method="inverted_cdf")
    # Tied gap times differ by rounding, and would leave a piece with no time in it.
    margin = 1e-9 * last
    is_new = np.diff(cuts, prepend=first) > margin
    return np.r_[first, cuts[is_new & (cuts < events.max() - margin)], last]


def _at_times(first: float, last: float, events: Array, knots: Any) -> Array:
    if len(knots) > MAX_KNOTS or not all(isinstance(t, Real) and float(t) >= 0 for t in knots):
        raise InputError(f"baseline_knots must be a number of knots, or up to {MAX_KNOTS} times.")
    cuts = np.unique(np.array(knots, float))
    placed = np.r_[first, cuts[(cuts > first) & (cuts < last * (1 - 1e-9))], last]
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
        default_knots=15,
        place=_evenly,
        band=_spline_band,
        level=lambda knots: np.ones(len(knots) + 2),
        describe=lambda draws: "penalised spline",
        is_penalised=True,
    ),
    "weibull": Kind(
        default_knots=2,
        place=_ends,
        band=_weibull_band,
        level=lambda knots: np.array([1.0, 0.0]),
        describe=_weibull_shapes,
        root=4,  # t^(shape - 1) may be infinite at 0, but is smooth enough in this root of time
    ),
    "piecewise": Kind(
        default_knots=7,
        place=_between_events,
        band=_step_band,
        level=lambda knots: np.ones(len(knots) - 1),
        describe=lambda draws: "piecewise constant",
        jumps_at_knots=True,
    ),
}


@dataclass(frozen=True)
class Baseline:
    name: str
    knots: tuple[tuple[float, ...], ...]  # of each stratum, from its first time at risk to its last

    @classmethod
    def over(cls, intervals: Intervals, stratum: Array, name: str, knots: Any) -> "Baseline":
        check_choice("baseline hazard", name, KINDS)
        kind, placed = KINDS[name], []
        knots = kind.default_knots if knots is None else knots
        for s in range(stratum.max() + 1):
            own = intervals[stratum == s]
            start, stop = own.start - own.origin, own.stop - own.origin
            times = kind.place(start.min(), stop.max(), stop[own.event | own.window], knots)
            placed.append(tuple(times.tolist()))
        if np.ndim(knots) and max(map(len, placed)) == 2:
            raise InputError(
                "None of baseline_knots falls within follow-up. Check their unit; or for a "
                "constant hazard, pass baseline_knots=2."
            )
        return cls(name, tuple(placed))

    @property
    def kind(self) -> Kind:
        return KINDS[self.name]

    @property
    def levels(self) -> Sequence[Array]:
        """For each stratum, the coefficients of a log hazard of 1."""
        return [self.kind.level(np.array(knots)) for knots in self.knots]

    @property
    def steps(self) -> Sequence[Array]:
        """For each stratum, the times at which the hazard jumps."""
        return [np.array(knots[1:-1] if self.kind.jumps_at_knots else []) for knots in self.knots]

    @property
    def spans(self) -> Array:
        return np.array([knots[-1] - knots[0] for knots in self.knots])

    def basis(self, times: Array, stratum: Array) -> BandedBasis:
        stratum = np.broadcast_to(stratum, times.shape)
        starts = np.cumsum([0, *map(len, self.levels)])
        bands = {
            s: self.kind.band(times[stratum == s], np.array(self.knots[s]))
            for s in np.unique(stratum)
        }
        width = max(values.shape[1] for _, values in bands.values())
        first, values = np.empty(times.shape, np.int32), np.empty((*times.shape, width))
        for s, (own_first, own_values) in bands.items():
            first[stratum == s], values[stratum == s] = starts[s] + own_first, own_values
        return BandedBasis(int(starts[-1]), first, values)
