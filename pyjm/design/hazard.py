"""The relative-risk model of a cohort: learnt once, and laid out as arrays at quadrature nodes."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import Any

import numpy as np

from pyjm.design.associations import placed, term_columns, term_curve
from pyjm.design.baselines import Baseline
from pyjm.design.cohort import Cohort
from pyjm.design.curves import Curve
from pyjm.design.events import MAX_BASELINES, EventModel, spread_by_cause
from pyjm.design.intervals import Intervals, quadrature, risk_intervals, thirds
from pyjm.design.modifiers import (
    Modifier,
    TimeVaryingEffect,
    covariates_of,
    interaction_terms,
    learn_modifier,
)
from pyjm.design.terms import Term
from pyjm.design.timeline import moments
from pyjm.design.transitions import Process, with_columns
from pyjm.errors import DataWarning, InputError, listing, warn
from pyjm.model.hazard import Association, Hazard
from pyjm.model.hazard_priors import HazardInput
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.transforms import TRANSFORMS


@dataclass(frozen=True)
class HazardModel:
    """What has been learnt about the hazard, and can be replayed on other subjects."""

    time_var: str
    event: EventModel
    process: Process
    terms: tuple[Term, ...]
    modifiers: tuple[Modifier, ...]
    baseline: Baseline
    follow_up: tuple[float, float]  # the first entry and the last time at risk
    has_delayed_entry: bool

    @property
    def covariates(self) -> list[str]:
        """The event table's columns that the hazard reads."""
        in_interactions = [name for modifier in self.modifiers for name in modifier.covariates]
        return list(dict.fromkeys([*self.event.covariates, *in_interactions]))

    @property
    def span(self) -> float:
        return self.follow_up[1] - self.follow_up[0]

    @property
    def has_frailty(self) -> bool:
        return self.process.recurrent is not None

    @property
    def gamma_names(self) -> list[str]:
        return list(self.event.names)

    @property
    def alpha_names(self) -> list[str]:
        terminal = [t for t in self.process.transitions if self.has_frailty and not t.is_recurrent]
        names = [name for modifier in self.modifiers for name in modifier.names]
        return names + [f"frailty:{transition.name}" for transition in terminal]

    @property
    def time_varying(self) -> list[tuple[TimeVaryingEffect, Array]]:
        """Each effect, with the positions of its coefficients in α."""
        starts = accumulate((len(modifier.names) for modifier in self.modifiers), initial=0)
        return [
            (effect, start + np.array(effect.columns))
            for modifier, start in zip(self.modifiers, starts, strict=False)
            for effect in modifier.effects
        ]

    def curves(self, cohort: Cohort) -> list[Curve]:
        """The marker's design that each term is made from, for this cohort."""
        return [term_curve(cohort, term, cohort.end, self.span) for term in self.terms]

    def jumps(self, cohort: Cohort, curves: Sequence[Curve], intervals: Intervals) -> Array:
        """The moments at which the hazard is not smooth."""
        jumps = [np.array([], complex)]
        jumps += [modifier.jumps(cohort.events.table, intervals) for modifier in self.modifiers]
        jumps += [curve.jumps() + 1j * t.lag for t, curve in zip(self.terms, curves, strict=True)]
        stratum = cohort.events.stratum[intervals.row]
        for s, steps in enumerate(self.baseline.steps):
            own = intervals[stratum == s]
            times = np.add.outer(steps, own.origin)
            jumps.append(moments(own.subject, times)[(own.start < times) & (times < own.stop)])
        return np.concatenate(jumps)

    def thirds(self, cohort: Cohort, intervals: Intervals, end: Array) -> Array:
        """Parts no longer than a third of the subject's follow-up, or of the baseline's range."""
        of_baseline = self.baseline.spans[cohort.events.stratum[intervals.row]]
        return thirds(intervals, np.minimum((end - cohort.entry)[intervals.subject], of_baseline))

    def at_nodes(
        self, cohort: Cohort, curves: Sequence[Curve], intervals: Intervals, nodes: int
    ) -> Hazard:
        """The arrays for intervals within each of which the hazard is smooth."""
        events, rows = cohort.events, intervals.row
        clock, weights = quadrature(intervals, nodes, self.baseline.kind.root)
        times, associations = clock + intervals.origin, []
        for term, curve, modifier in zip(self.terms, curves, self.modifiers, strict=True):
            columns = _finite(modifier.at(events.table, rows, times), term, cohort, intervals)
            columns = spread_by_cause(columns, events.cause[rows], events.causes)
            predictor = _predictor(cohort, term, curve, intervals, times)
            associations.append(
                Association(term.outcome, TRANSFORMS[term.transform], predictor, columns)
            )
        if self.has_frailty:
            associations.append(self._frailty(len(cohort.visits), cohort.transition[rows], nodes))
        return Hazard(
            subject=None if len(intervals) == len(cohort.ids) else intervals.subject,
            weights=weights,
            event=intervals.event.astype(float),
            window=intervals.window.astype(float) if intervals.window.any() else None,
            baseline=self.baseline.basis(clock, events.stratum[rows]),
            W=events.W[rows].T,
            offset=events.offset[rows],
            associations=tuple(associations),
        )

    def _frailty(self, outcome: int, transition: Array, nodes: int) -> Association:
        """It is added to the log hazard of a recurrence, and has a coefficient in each other."""
        is_recurrent = self.process.is_recurrent
        terminal = 1.0 * (np.flatnonzero(~is_recurrent)[:, None, None] == transition)
        ones = np.ones((1, nodes, len(transition)))
        frailty = LinearPredictor(ones[:0], ones, 0 * ones[0])
        return Association(
            outcome, TRANSFORMS["identity"], frailty, terminal, 1.0 * is_recurrent[transition]
        )


@dataclass(frozen=True)
class HazardDesign(HazardModel):
    carried_forward: tuple[str, ...]  # the markers' covariates that change between visits
    arrays: Hazard

    def model_input(self) -> HazardInput:
        return HazardInput(
            self.arrays,
            self.event.names,
            self.alpha_names,
            self.baseline.levels,
            self.baseline.kind.is_penalised,
            [columns for _, columns in self.time_varying],
            self.has_frailty,
        )


def design_hazard(
    cohort: Cohort, terms: Sequence[Term], baseline: str, knots: Any, nodes: int
) -> HazardDesign:
    _check_strata(cohort)
    columns = [name for t in terms for name in covariates_of(interaction_terms(t), cohort)]
    intervals, events = risk_intervals(cohort, columns), cohort.events
    model = HazardModel(
        time_var=cohort.time_var,
        event=events,
        process=with_columns(
            cohort.process, events, cohort.subject, [*events.covariates, *columns]
        ),
        terms=tuple(terms),
        modifiers=tuple(learn_modifier(term, cohort, intervals) for term in terms),
        baseline=Baseline.over(intervals, events.stratum[intervals.row], baseline, knots),
        follow_up=(float(cohort.entry.min()), float(cohort.end.max())),
        has_delayed_entry=bool(cohort.entry.any()),
    )
    _check_first_events(model, cohort, intervals)
    curves = model.curves(cohort)
    intervals = intervals.cut(model.jumps(cohort, curves, intervals))
    # Many short intervals each need only a share of the nodes.
    parts = model.thirds(cohort, intervals, cohort.end)
    if parts.sum() < 2.5 * len(intervals):
        intervals, nodes = intervals.divided(parts), max(-(-nodes // 3), 3)

    changing = tuple(dict.fromkeys(n for curve in curves for n in curve.history.changing_columns))
    _warn_of_clocks(cohort, changing)
    arrays = model.at_nodes(cohort, curves, intervals, nodes)
    return HazardDesign(**vars(model), carried_forward=changing, arrays=arrays)


def _check_strata(cohort: Cohort) -> None:
    events = cohort.events
    if len(events.strata) > MAX_BASELINES:
        raise InputError(
            f"There are {len(events.strata)} strata, each with its own baseline hazard; the limit "
            f"in a joint model is {MAX_BASELINES}."
        )
    informative = events.times.has_event & (events.times.end > 0)
    if len(empty := np.setdiff1d(events.stratum, events.stratum[informative])):
        raise InputError(
            f"There are no events in the stratum {listing(events.strata[s] for s in empty)}, so "
            "its baseline hazard cannot be estimated. Merge it with another."
        )


def _check_first_events(model: HazardModel, cohort: Cohort, intervals: Intervals) -> None:
    is_at_zero = intervals.event & (intervals.stop == 0)
    if model.baseline.kind.root > 1 and is_at_zero.any():
        raise InputError(
            f"With baseline={model.baseline.name!r}, an event at time 0 has no finite density: see "
            f"{cohort.name(intervals.subject[is_at_zero])}. Give the event a positive time."
        )


def _predictor(
    cohort: Cohort, term: Term, curve: Curve, intervals: Intervals, times: Array
) -> LinearPredictor:
    middle = (intervals.start + intervals.stop) / 2
    lagged = [np.maximum(time - term.lag, 0) for time in (times, middle)]
    columns = term_columns(term, curve, intervals.subject, *lagged)
    return placed(cohort, term, _finite(columns, term, cohort, intervals))


def _finite(columns: Array, term: Term, cohort: Cohort, intervals: Intervals) -> Array:
    is_bad = ~np.isfinite(columns).all(axis=(0, 1))
    if is_bad.any():
        raise InputError(
            f"{term.name} is infinite or undefined at some time at risk for "
            f"{cohort.name(intervals.subject[is_bad])}. Its formula must hold at every "
            f"{cohort.time_var} from the start of follow-up, and not just at the visits: look for "
            "a log of zero, a factor of time, or a missing covariate."
        )
    return columns


def _warn_of_clocks(cohort: Cohort, changing: Sequence[str]) -> None:
    """A column such as time² that was computed in the table cannot move between visits."""
    for name in changing:
        visits = next(v for v in cohort.visits if name in v.outcome.table.frame)
        order = np.lexsort([visits.time, visits.subject])
        is_later = (np.diff(visits.subject[order]) == 0) & (np.diff(visits.time[order]) > 0)
        rises = np.diff(visits.outcome.table.codes(name)[order])[is_later] > 0
        if len(rises) and rises.all():
            warn(
                f"{name} rises at every visit, but is held constant between visits, because only "
                f"{cohort.time_var} runs with the clock. If it is a function of time, write that "
                f"function in the formula, as in I({cohort.time_var}^2).",
                DataWarning,
            )
