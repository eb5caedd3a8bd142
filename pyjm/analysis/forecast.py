"""Predictions for subjects under a fitted model: where they will be, and what their markers do."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from pyjm.analysis.parameters import centre, parameters
from pyjm.analysis.paths import Path
from pyjm.analysis.posterior import Posterior, tail_probabilities
from pyjm.analysis.replicates import joint_errors, levels_at
from pyjm.analysis.strays import warn_of_strays
from pyjm.design.binary_newdata import BinarySubjects
from pyjm.design.cohort import Cohort, Visits
from pyjm.design.curves import Curve, History
from pyjm.design.hazard import HazardModel
from pyjm.design.intervals import Intervals
from pyjm.design.joint_errors import ErrorsModel
from pyjm.design.newdata import NewSubjects, outlook
from pyjm.design.outcomes import MarkerModel
from pyjm.design.timeline import moments
from pyjm.errors import DataWarning, InputError, check_seed, check_whole_number, warn
from pyjm.inference.effects import Conditioner, Effects, Known
from pyjm.inference.integration import Integrator
from pyjm.inference.visits import VisitTable
from pyjm.model.binary_links import BinaryLink
from pyjm.model.families import Response
from pyjm.model.hazard import Hazard
from pyjm.model.linear import Array
from pyjm.model.tiles import NODES, Parameters, Tiles
from pyjm.model.transforms import OUTSIDE_DOMAIN

BATCH = 2000  # subjects whose arrays are held at once
SUMMARIES = ("mean", "median", "lower", "upper")
_MAX_UNDEFINED = 0.2
T = TypeVar("T")


@dataclass(frozen=True)
class Options:
    level: float
    draws: int
    seed: int

    def __post_init__(self) -> None:
        tail_probabilities(self.level)
        check_whole_number("draws", self.draws, 1, 100_000)
        check_seed(self.seed)


@dataclass(frozen=True)
class Future:
    """Time at risk in panels. A subject's transitions all have the same panels."""

    intervals: Intervals
    tiles: Tiles
    ends: list[Array]  # for each subject, the start and then the end of each panel


class Forecaster:
    """A fitted model, ready to be applied to subjects."""

    def __init__(
        self,
        markers: Sequence[MarkerModel],
        hazard: HazardModel | None,
        posterior: Posterior,
        errors: ErrorsModel | None = None,
        link: BinaryLink | None = None,
    ) -> None:
        self.markers, self.hazard, self._posterior = markers, hazard, posterior
        self.errors, self.link = errors, link
        self.joined = errors.outcomes if errors else ()
        has_frailty = bool(hazard and hazard.has_frailty)
        self.sizes = [len(marker.random_names) for marker in markers] + [1] * has_frailty
        self._conditioners: dict[int, Conditioner] = {}

    @cached_property
    def theta(self) -> Parameters:
        """Every draw, in the user's units."""
        return parameters(self._posterior, self.markers, self.sizes, len(self.joined), self.link)

    def conditioner(self, draws: int) -> Conditioner:
        if draws not in self._conditioners:
            given = self.theta, centre(self.theta, self.link), self.sizes, draws
            is_plain = self.errors is None and self.link is None
            self._conditioners[draws] = (
                Conditioner(*given) if is_plain else Integrator(*given, self.link)
            )
        return self._conditioners[draws]

    def known(
        self, visits: Sequence[Visits], n: int, hazard: Hazard | None = None, rows: Array = None
    ) -> Known:
        """The measurements, and these ``rows`` of a hazard."""
        markers = [v.outcome.measurements(v.subject) for v in visits]
        apart = {k: marker for k, marker in enumerate(markers) if k not in self.joined}
        known = Known(n, Tiles.of(n, apart, hazard, rows) if apart or hazard else None)
        if self.errors is None:
            return known
        table = VisitTable.of(self.errors.input(visits), markers, self.sizes, n)
        return known._replace(visits=table)

    def _check(self, new: NewSubjects) -> None:
        if self.errors or self.link:
            warn_of_strays(new, self.theta, self.sizes, self.errors)

    def chances(self, new: BinarySubjects, options: Options) -> Array:
        """(draws, n) values of P(S = 1 | y, θ)."""
        integrator, parts = self.conditioner(options.draws), []
        assert isinstance(integrator, Integrator)
        self._check(new)
        batch = np.arange(len(new.ids)) // BATCH
        for some in (new.only(batch == j) for j in np.unique(batch)):
            known = self.known(some.visits, len(some.ids))._replace(event=some.data)
            found = integrator.chances(known, options.seed)
            if (found.undefined > _MAX_UNDEFINED).any():
                raise InputError(OUTSIDE_DOMAIN)
            is_lost = np.isnan(found.by_draw).any(axis=0)
            check_efficiency(np.where(is_lost, np.nan, found.efficiency), some.name)
            parts.append(found.by_draw)
        return np.hstack(parts)

    def tiles_at(
        self, cohort: Cohort, intervals: Intervals, last: Array, cuts: Array, panels: int
    ) -> tuple[Known, Future]:
        """All that is known up to ``last``; and the rest, in panels that also end at ``cuts``."""
        hazard, n = self.hazard, len(cohort.ids)
        assert hazard is not None
        curves = hazard.curves(cohort)
        intervals = intervals.cut(hazard.jumps(cohort, curves, intervals))
        is_past = (intervals.start < last[intervals.subject]) | intervals.event
        past, future = intervals[is_past], intervals[~is_past]
        past = past.divided(hazard.thirds(cohort, past, last))

        if len(future):
            # The grid starts at 0, so that a subject's panels are the same in any batch.
            width = hazard.baseline.spans.min() / panels
            grid = width * np.arange(future.start.min() // width, future.stop.max() / width)
            future = future.cut(moments(np.arange(n)[:, None], np.r_[grid, cuts]).ravel())
        both = past.joined(future)
        arrays = replace(hazard.at_nodes(cohort, curves, both, NODES), subject=both.subject)

        # With a censoring window first, it falls within one tile.
        known = self.known(cohort.visits, n, arrays, np.argsort(~past.window, kind="stable"))
        ahead = Tiles.of(n, {}, replace(arrays, window=None), np.arange(len(past), len(both)))
        first = future[cohort.transition[future.row] == 0]
        stops = np.split(first.stop, first.subject.searchsorted(np.arange(1, n)))
        ends = [np.r_[start, own] for start, own in zip(last, stops, strict=True)]
        return known, Future(future, ahead, ends)

    def paths(
        self,
        new: NewSubjects,
        last: Array,
        cuts: Array,
        panels: int,
        options: Options,
        use: Callable[[Path], T],
    ) -> list[T]:
        """``use`` of each subject's predicted path from ``last`` to the last of ``cuts``."""
        self._check(new)
        return [
            result
            for batch in _batches(new, last)
            for result in self._paths(*batch, cuts, panels, options, use)
        ]

    def _paths(
        self,
        new: NewSubjects,
        last: Array,
        cuts: Array,
        panels: int,
        options: Options,
        use: Callable[[Path], T],
    ) -> Sequence[T]:
        hazard, conditioner = self.hazard, self.conditioner(options.draws)
        assert hazard is not None
        view = outlook(hazard, new, last, np.full_like(last, cuts.max()))
        known, future = self.tiles_at(view.cohort, view.intervals, last, cuts, panels)

        def of_subject(i: int, effects: Effects) -> tuple[T, float]:
            shape = len(hazard.process.transitions), -1, len(effects.weights)
            increments = conditioner.cumulative_hazards(future.tiles, i, effects).reshape(shape)
            effects = _where_defined(effects, increments)
            path = Path(hazard, view.state[i], future.ends[i], np.nan_to_num(increments), effects)
            return use(path), effects.efficiency

        results, efficiency = zip(*conditioner.each(known, options.seed, of_subject), strict=True)
        check_efficiency(np.array(efficiency), new.name)
        return results

    def forecasts(
        self, new: NewSubjects, last: Array, times: Array, options: Options
    ) -> pd.DataFrame:
        """``trajectories``, given the measurements and the survival up to ``last``."""
        self._check(new)
        tables = []
        for subjects, landmark in _batches(new, last):
            if self.hazard is None:
                known = self.known(subjects.visits, len(landmark))
            else:
                view = outlook(self.hazard, subjects, landmark, landmark)
                known, _ = self.tiles_at(view.cohort, view.intervals, landmark, np.zeros(0), 1)
            tables.append(self.trajectories(known, subjects, times, options))
        return pd.concat(tables, ignore_index=True)

    def trajectories(
        self, known: Known, new: NewSubjects, times: Array, options: Options
    ) -> pd.DataFrame:
        """Each marker's mean at these times, with intervals for it and for a measurement."""
        conditioner = self.conditioner(options.draws)
        designs = [_design_at(visits, new, times) for visits in new.visits]
        levels = levels_at(self.errors, new, times) if self.errors else None

        def of_subject(i: int, effects: Effects) -> tuple[Array, float]:
            rng, theta = np.random.default_rng(options.seed), conditioner.theta
            b, rows = np.split(effects.b, np.cumsum(self.sizes), axis=-1), []
            errors = {}
            if self.errors and levels is not None:
                drawn = joint_errors(self.errors, theta, levels[i], effects.b.shape[1], rng)
                errors = dict(zip(self.joined, drawn, strict=True))
            for k, (columns, extra) in enumerate(designs):
                X, Z, offset = np.split(columns[:, i], [theta.betas[k].shape[1], -1])
                eta = (theta.betas[k] @ X)[:, None] + b[k] @ Z + offset
                phi, family = [v[:, None, None] for v in theta.phis[k]], self.markers[k].family
                values = (
                    eta + errors[k] if k in errors else family.simulate(rng, extra[i], eta, phi)
                )
                measured = family.observed(values, extra[i])
                rows.append(_intervals(family.mean(eta, phi), measured, effects, options.level))
            return np.vstack(rows), effects.efficiency

        values, efficiency = zip(*conditioner.each(known, options.seed, of_subject), strict=True)
        check_efficiency(np.array(efficiency), new.name)
        names = np.array([marker.name for marker in self.markers])
        subject, outcome, time = np.indices((len(new.ids), len(names), len(times))).reshape(3, -1)
        labels = [*SUMMARIES, "prediction_lower", "prediction_upper"]
        columns = dict(zip(labels, np.vstack(values).T, strict=True))
        return with_ids(
            new.ids[subject], {"outcome": names[outcome], "time": times[time]} | columns
        )


def with_ids(ids: pd.Index, columns: Mapping[str, Any]) -> pd.DataFrame:
    """A table whose first column has the user's name for the subjects."""
    if ids.name in columns:
        raise InputError(f"The result has a column {ids.name!r} too. Give the ids another name.")
    return pd.DataFrame({ids.name: ids, **columns})


def summarise(values: Array, effects: Effects, level: float) -> Array:
    """The ``SUMMARIES`` of (..., samples) values, along a last axis."""
    ordered = np.sort(values[..., effects.resampled()], axis=-1)
    low, high = tail_probabilities(level)
    places = np.round(np.array([0.5, low, high]) * (values.shape[-1] - 1)).astype(int)
    # Measured from one sample, so that a value that is the same in all of them comes out exactly.
    mean = ordered[..., :1] + ((values - ordered[..., :1]) @ effects.weights)[..., None]
    return np.concatenate([mean, ordered[..., places]], axis=-1)


def _intervals(mean: Array, measured: Array, effects: Effects, level: float) -> Array:
    """From (draws, proposals, times) values: the mean's summaries, and a measurement's interval."""
    mean, measured = (values.reshape(len(effects.weights), -1) for values in (mean, measured))
    tails = tail_probabilities(level)
    interval = np.quantile(measured[effects.resampled()], tails, axis=0, method="inverted_cdf")
    return np.c_[summarise(mean.T, effects, level), interval.T]


def _batches(new: NewSubjects, last: Array) -> Iterator[tuple[NewSubjects, Array]]:
    """Some subjects at a time, as they were known at their landmarks."""
    batch = np.arange(len(last)) // BATCH
    for j in np.unique(batch):
        yield new.only(batch == j).until(last[batch == j]), last[batch == j]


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
    if weights.sum() < 1 - _MAX_UNDEFINED:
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
    curve = Curve(designs, history, new.time_var, np.full(n, times.max()), 1.0)
    columns = curve.value(np.arange(n)[:, None], times, times)
    if len(bad := np.flatnonzero(~np.isfinite(columns).all(axis=(0, 2)))):
        raise InputError(f"{outcome.name} is undefined at some of these times for {new.name(bad)}.")
    extra = np.ones(n)
    if outcome.family.response is Response.SUCCESSES:  # as many trials as at the last visit
        used = np.flatnonzero(outcome.is_used)[np.argsort(visits.time[outcome.is_used])]
        extra[visits.subject[used]] = outcome.extra[used]
    return columns, extra
