"""The arrays of the relative-risk model, at the quadrature nodes of a cohort's follow-up."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from pyjm.design.cohort import Cohort
from pyjm.design.curves import Curve, History
from pyjm.design.intervals import Baseline, Intervals, quadrature, risk_intervals
from pyjm.design.modifiers import (
    Modifier,
    TimeVaryingEffect,
    covariates_of,
    interaction_terms,
    learn_modifier,
)
from pyjm.design.terms import FORMS, Term
from pyjm.errors import DataWarning, InputError, listing, warn
from pyjm.model.hazard import Association, Hazard
from pyjm.model.hazard_priors import HazardInput
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.transforms import TRANSFORMS

MAX_STRATA = 30


@dataclass(frozen=True)
class HazardDesign:
    terms: tuple[Term, ...]
    modifiers: tuple[Modifier, ...]
    baseline: Baseline
    carried_forward: tuple[str, ...]  # the markers' covariates that change between visits
    arrays: Hazard
    gamma_names: tuple[str, ...]

    @property
    def alpha_names(self) -> list[str]:
        return [name for modifier in self.modifiers for name in modifier.names]

    @property
    def time_varying(self) -> list[tuple[TimeVaryingEffect, Array]]:
        """Each effect, with the positions of its coefficients in α."""
        starts = accumulate((len(modifier.names) for modifier in self.modifiers), initial=0)
        return [
            (effect, start + np.array(effect.columns))
            for modifier, start in zip(self.modifiers, starts, strict=False)
            for effect in modifier.effects
        ]

    def model_input(self) -> HazardInput:
        splines = [columns for _, columns in self.time_varying]
        strata = len(self.baseline.ranges)
        return HazardInput(self.arrays, self.gamma_names, self.alpha_names, strata, splines)


def design_hazard(cohort: Cohort, terms: Sequence[Term], knots: int, nodes: int) -> HazardDesign:
    events = cohort.events
    _check_strata(cohort)
    columns = [name for t in terms for name in covariates_of(interaction_terms(t), cohort)]
    intervals = risk_intervals(cohort, columns)
    baseline = Baseline.over(intervals, events.stratum[intervals.row], knots)
    modifiers = [learn_modifier(term, cohort, intervals) for term in terms]
    curves = [_curve(cohort, term) for term in terms]

    jumps = [np.array([], complex), *(m.jumps(events.table, intervals) for m in modifiers)]
    for term, curve in zip(terms, curves, strict=True):
        jumps.append(curve.jumps() + 1j * term.lag)
    intervals, times, weights = quadrature(intervals.cut(np.concatenate(jumps)), nodes)

    associations = [
        Association(
            term.outcome,
            TRANSFORMS[term.transform],
            _predictor(cohort, term, curve, intervals, times),
            _finite(modifier.at(events.table, intervals.row, times), term, cohort, intervals),
        )
        for term, curve, modifier in zip(terms, curves, modifiers, strict=True)
    ]
    arrays = Hazard(
        subject=None if len(intervals) == len(cohort.ids) else intervals.subject,
        weights=weights,
        event=intervals.event.astype(float),
        window=intervals.window.astype(float) if intervals.window.any() else None,
        baseline=baseline.basis(times, events.stratum[intervals.row]),
        W=events.W[intervals.row].T,
        offset=events.offset[intervals.row],
        associations=tuple(associations),
    )
    changing = tuple(dict.fromkeys(n for curve in curves for n in curve.history.changing_columns))
    _warn_of_clocks(cohort, changing)
    return HazardDesign(
        tuple(terms), tuple(modifiers), baseline, changing, arrays, events.design.names
    )


def _check_strata(cohort: Cohort) -> None:
    events = cohort.events
    if len(events.strata) > MAX_STRATA:
        raise InputError(
            f"There are {len(events.strata)} strata, each with its own baseline hazard; the limit "
            f"in a joint model is {MAX_STRATA}."
        )
    informative = events.times.has_event & (events.times.end > 0)
    if len(empty := np.setdiff1d(events.stratum, events.stratum[informative])):
        raise InputError(
            f"There are no events in the stratum {listing(events.strata[s] for s in empty)}, so "
            "its baseline hazard cannot be estimated. Merge it with another."
        )


def _curve(cohort: Cohort, term: Term) -> Curve:
    designs = (term.fixed, *term.random)
    columns = dict.fromkeys(name for design in designs for name in design.terms.columns)
    columns.pop(cohort.time_var, None)
    history = History.of(cohort, cohort.visits[term.outcome], list(columns))
    return Curve(designs, history, cohort.time_var, cohort.end)


def _predictor(
    cohort: Cohort, term: Term, curve: Curve, intervals: Intervals, times: Array
) -> LinearPredictor:
    """The term's columns, placed against all of its outcome's β and b."""
    middle = (intervals.start + intervals.stop) / 2
    lagged = [np.maximum(time - term.lag, 0) for time in (times, middle)]
    try:
        columns = FORMS[term.form].columns(curve, intervals.subject, *lagged, **term.options)
    except InputError as error:
        raise InputError(f"{term.name} cannot be computed between visits. {error}") from None
    columns = _finite(columns, term, cohort, intervals)
    outcome, p = cohort.visits[term.outcome].outcome, len(term.fixed_index)
    to_fixed = np.eye(len(outcome.fixed.names))[:, list(term.fixed_index)]
    to_random = np.eye(len(outcome.random_names))[:, list(term.random_index)]
    return LinearPredictor(
        np.tensordot(to_fixed, columns[:p], axes=1),
        np.tensordot(to_random, columns[p:-1], axes=1),
        columns[-1],
    )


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
        if (
            is_later.any()
            and (np.diff(visits.outcome.table.codes(name)[order])[is_later] > 0).all()
        ):
            warn(
                f"{name} rises at every visit, but is held constant between visits, because only "
                f"{cohort.time_var} runs with the clock. If it is a function of time, write that "
                f"function in the formula, as in I({cohort.time_var}^2).",
                DataWarning,
            )
