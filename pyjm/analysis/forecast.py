"""Predictions for subjects under a fitted model: where they will be, and what their markers do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TypeVar

import numpy as np
import pandas as pd

from pyjm.analysis.posterior import Posterior, tail_probabilities
from pyjm.analysis.states import occupancy
from pyjm.design.cohort import Cohort, Visits
from pyjm.design.curves import Curve, History, moments
from pyjm.design.hazard import HazardModel
from pyjm.design.intervals import Intervals
from pyjm.design.newdata import NewSubjects, Outlook, outlook
from pyjm.design.outcomes import MarkerModel
from pyjm.errors import DataWarning, InputError, warn
from pyjm.inference.effects import Conditioner, Effects
from pyjm.model.families import Response
from pyjm.model.linear import Array
from pyjm.model.markers import dispersions
from pyjm.model.tiles import NODES, Parameters, Tiles
from pyjm.model.transforms import OUTSIDE_DOMAIN

BATCH = 2000  # subjects whose arrays are held at once
T = TypeVar("T")


@dataclass(frozen=True)
class Future:
    """Time at risk in panels. A subject's transitions all have the same panels."""

    intervals: Intervals
    tiles: Tiles
    ends: list[Array]  # for each subject, the start and then the end of each panel


class Forecaster:
    """A fitted model, ready to be applied to subjects."""

    def __init__(
        self, markers: Sequence[MarkerModel], hazard: HazardModel | None, posterior: Posterior
    ) -> None:
        self.markers, self.hazard, self._posterior = markers, hazard, posterior
        has_frailty = bool(hazard and hazard.has_frailty)
        self.sizes = [len(marker.random_names) for marker in markers] + [1] * has_frailty
        self._conditioners: dict[int, Conditioner] = {}

    @cached_property
    def theta(self) -> Parameters:
        """Every draw, in the user's units."""
        draws = {name: np.vstack(values) for name, values in self._posterior.values.items()}
        q, size = sum(self.sizes), len(draws["D"])
        D, (rows, columns) = np.empty((size, q, q)), np.tril_indices(q)
        D[:, rows, columns] = D[:, columns, rows] = draws["D"]
        ends = np.cumsum([len(marker.fixed.names) for marker in self.markers])
        of_hazard = [draws[name] for name in ("bs_gammas", "gammas", "alphas") if self.hazard]
        return Parameters(
            betas=np.split(draws["betas"], ends, axis=1)[: len(self.sizes)],
            phis=dispersions(
                [m.family for m in self.markers], draws["sigmas"].T, draws["shapes"].T
            ),
            D=D,
            coefficients=np.hstack([np.zeros((size, 0)), *of_hazard]),
        )

    def conditioner(self, draws: int) -> Conditioner:
        if draws not in self._conditioners:
            self._conditioners[draws] = Conditioner(self.theta, self.sizes, draws)
        return self._conditioners[draws]

    def tiles(self, visits: Sequence[Visits], n: int) -> Tiles:
        """Of the measurements alone."""
        return Tiles.of(n, [v.outcome.measurements(v.subject) for v in visits], None)

    def tiles_at(
        self, cohort: Cohort, intervals: Intervals, last: Array, cuts: Array, panels: int
    ) -> tuple[Tiles, Future]:
        """All that is known up to ``last``; and the rest, in panels that also end at ``cuts``."""
        hazard, n = self.hazard, len(cohort.ids)
        assert hazard is not None
        curves = hazard.curves(cohort)
        intervals = intervals.cut(hazard.jumps(cohort, curves, intervals))
        is_past = (intervals.start < last[intervals.subject]) | intervals.event
        past, future = intervals[is_past], intervals[~is_past]
        past = past.divided(hazard.thirds(cohort, past, last))

        width = hazard.baseline.spans.min() / panels
        grid = (
            width
            * np.arange(
                future.start.min(initial=np.inf) // width, future.stop.max(initial=0) / width
            )
            if len(future)
            else []
        )
        future = future.cut(moments(np.arange(n)[:, None], np.r_[grid, cuts]).ravel())
        both = past.joined(future)
        arrays = replace(hazard.at_nodes(cohort, curves, both, NODES), subject=both.subject)

        measurements = [v.outcome.measurements(v.subject) for v in cohort.visits]
        # With a censoring window first, it falls within one tile.
        known = Tiles.of(n, measurements, arrays, np.argsort(~past.window, kind="stable"))
        ahead = Tiles.of(n, [], replace(arrays, window=None), np.arange(len(past), len(both)))
        first = future[cohort.transition[future.row] == 0]
        stops = np.split(first.stop, first.subject.searchsorted(np.arange(1, n)))
        return known, Future(
            future, ahead, [np.r_[start, own] for start, own in zip(last, stops, strict=True)]
        )

    def paths(
        self,
        new: NewSubjects,
        last: Array,
        cuts: Array,
        panels: int,
        draws: int,
        seed: int,
        use: Callable[["Path"], T],
    ) -> list[T]:
        """``use`` of each subject's predicted path from ``last`` to the last of ``cuts``."""
        hazard, conditioner = self.hazard, self.conditioner(draws)
        results: list[T] = []
        assert hazard is not None
        for is_kept in batches(len(new.ids)):
            subjects, landmark = new.only(is_kept), last[is_kept]
            view = outlook(
                hazard, subjects.until(landmark), landmark, np.full_like(landmark, cuts.max())
            )
            known, future = self.tiles_at(view.cohort, view.intervals, landmark, cuts, panels)

            def path(
                i: int, effects: Effects, view: Outlook = view, future: Future = future
            ) -> tuple[T, float]:
                increments = conditioner.cumulative_hazards(future.tiles, i, effects)
                increments = increments.reshape(
                    len(hazard.process.transitions), -1, len(effects.weights)
                )
                effects = _where_defined(effects, increments)
                return use(
                    Path(hazard, view.state[i], future.ends[i], np.nan_to_num(increments), effects)
                ), effects.efficiency

            own, efficiency = zip(*conditioner.each(known, seed, path), strict=True)
            check_efficiency(np.array(efficiency), subjects.name)
            results += own
        return results

    def trajectories(
        self, known: Tiles, new: NewSubjects, times: Array, level: float, draws: int, seed: int
    ) -> pd.DataFrame:
        """Each marker's mean at (subjects, times), with intervals for it and for a measurement."""
        conditioner, n = self.conditioner(draws), len(new.ids)
        theta, ends = conditioner.theta, np.cumsum(self.sizes)
        times = np.broadcast_to(times, (n, len(times)))
        designs = [_design_at(visits, new, times) for visits in new.visits]

        def of_subject(i: int, effects: Effects) -> tuple[Array, float]:
            rng, rows = np.random.default_rng(seed), []
            for k, (marker, (columns, extra)) in enumerate(zip(self.markers, designs, strict=True)):
                p, b = theta.betas[k].shape[1], effects.b[..., ends[k] - self.sizes[k] : ends[k]]
                eta = (
                    (theta.betas[k] @ columns[:p, i])[:, None]
                    + b @ columns[p:-1, i]
                    + columns[-1, i]
                )
                phi, family = [values[:, None, None] for values in theta.phis[k]], marker.family
                mean = family.mean(eta, phi).reshape(-1, times.shape[1]).T
                measured = family.observed(family.simulate(rng, extra[i], eta, phi), extra[i])
                measured = measured.reshape(-1, times.shape[1])[effects.resampled()]
                interval = np.quantile(
                    measured, tail_probabilities(level), axis=0, method="inverted_cdf"
                )
                rows.append(np.c_[summarise(mean, effects, level), interval.T])
            return np.vstack(rows), effects.efficiency

        values, efficiency = zip(*conditioner.each(known, seed, of_subject), strict=True)
        check_efficiency(np.array(efficiency), new.name)
        names = [marker.name for marker in self.markers]
        keys = {
            new.ids.name: new.ids.repeat(len(names) * times.shape[1]),
            "outcome": np.tile(np.repeat(names, times.shape[1]), n),
            "time": np.tile(times, len(names)).ravel(),
        }
        columns = [*SUMMARIES, "prediction_lower", "prediction_upper"]
        return pd.concat(
            [pd.DataFrame(keys), pd.DataFrame(np.vstack(values), columns=columns)], axis=1
        )


@dataclass(frozen=True)
class Path:
    """One subject's future, for each of a weighted sample of (θ, b)."""

    hazard: HazardModel
    state: int  # where they are now
    times: Array  # the landmark, and the end of each panel
    increments: Array  # (transitions, panels, samples) of the cumulative hazards
    effects: Effects

    @property
    def _ends(self) -> Array:
        process = self.hazard.process
        return np.array(
            [[process.states.index(s) for s in (t.source, t.target)] for t in process.transitions]
        ).T

    def first_event(self) -> Array:
        """P(no event yet), then each transition's cumulative incidence as the next event."""
        is_open = self._ends[0] == self.state
        targets = 1 + np.arange(len(is_open))
        return occupancy(
            self.increments * is_open[:, None, None], 0 * targets, targets, 0, len(targets) + 1
        )

    def states(self) -> Array:
        """P(being in each state)."""
        source, target = self._ends
        return occupancy(
            self.increments, source, target, self.state, len(self.hazard.process.states)
        )

    def at(self, values: Array, times: Array) -> Array:
        """The (..., panels + 1, samples) values at these times; before the landmark, as at it."""
        place = self.times.searchsorted(times - 1e-12 * self.times[-1]).clip(
            max=len(self.times) - 1
        )
        return values[..., place, :]


SUMMARIES = ("mean", "median", "lower", "upper")


def summarise(values: Array, effects: Effects, level: float) -> Array:
    """The ``SUMMARIES`` of (..., samples) values, along a last axis."""
    ordered = np.sort(values[..., effects.resampled()], axis=-1)
    low, high = tail_probabilities(level)
    places = np.round(np.array([0.5, low, high]) * (values.shape[-1] - 1)).astype(int)
    # Measured from one sample, so that a value that is the same in all of them comes out exactly.
    mean = ordered[..., :1] + ((values - ordered[..., :1]) @ effects.weights)[..., None]
    return np.concatenate([mean, ordered[..., places]], axis=-1)


def batches(n: int) -> list[Array]:
    return [np.arange(n) // BATCH == j for j in range(-(-n // BATCH))]


def check_efficiency(efficiency: Array, name: Callable[[Array], str]) -> None:
    if np.isnan(efficiency).any():
        raise InputError(
            f"The data of {name(np.flatnonzero(np.isnan(efficiency)))} have no probability under "
            "the fitted model. Check their units."
        )
    if (is_poor := efficiency < 0.03).any():
        warn(
            f"The random effects of {name(np.flatnonzero(is_poor))} are hard to sample, so their "
            "results are noisy. Check for extreme values, or raise draws=.",
            DataWarning,
        )


def _where_defined(effects: Effects, increments: Array) -> Effects:
    """As in the fit, a term under a log or a root is conditioned on staying positive."""
    is_undefined = np.isnan(increments).any(axis=(0, 1))
    if not is_undefined.any() or np.isnan(effects.efficiency):
        return effects
    weights = effects.weights * ~is_undefined
    if weights.sum() < 0.8:
        raise InputError(OUTSIDE_DOMAIN)
    return Effects(effects.b, weights / weights.sum())


def _design_at(visits: Visits, new: NewSubjects, times: Array) -> tuple[Array, Array]:
    """A marker's (columns, subjects, times) design, and the ``extra`` of a future measurement."""
    outcome, n = visits.outcome, len(new.ids)
    designs = (outcome.fixed, *outcome.random)
    history = History.of_marker(visits, designs, new.time_var, new.name)
    if new.events is not None:
        history = history.completed(new.events.table, new.event_subject)
    history.require(np.arange(n), outcome.name, new.name)
    columns = Curve(designs, history, new.time_var, times.max(axis=1), 1.0).value(
        np.arange(n)[:, None], times, times
    )
    if len(bad := np.flatnonzero(~np.isfinite(columns).all(axis=(0, 2)))):
        raise InputError(f"{outcome.name} is undefined at some of these times for {new.name(bad)}.")
    extra = np.ones(n)
    if outcome.family.response is Response.SUCCESSES:  # as many trials as at the last visit
        extra[visits.subject[outcome.is_used]] = outcome.extra[outcome.is_used]
    return columns, extra
