"""What a fit predicted for a window of time, beside what happened: the input to every score."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis.cox_risks import cox_window_risks
from pyjm.analysis.forecast import Path
from pyjm.design.cohort import name_subjects
from pyjm.design.curves import History
from pyjm.design.events import rows_by_cause
from pyjm.design.newdata import NewSubjects, read_new
from pyjm.design.subjects import match_subjects, places_among
from pyjm.design.surv import Times
from pyjm.design.tables import Table
from pyjm.errors import InputError, count, unknown
from pyjm.fits.event import CoxFit
from pyjm.fits.prediction import hazard_of, panels_for, read_times
from pyjm.fits.validation import CrossValidation, cox_id_column
from pyjm.formula import Factor, read_column
from pyjm.model.linear import Array


@dataclass(frozen=True)
class Question:
    """What is to be predicted, and how the tables are to be read."""

    t_start: float
    horizons: Array
    cause: str | None
    event_data: Any
    id_var: str | None
    time_var: str | None
    interval_censored: str
    draws: int
    seed: int


@dataclass(frozen=True)
class Answers:
    """For each subject at risk, the time and kind of their next event, and their risks."""

    time: Array
    kind: Array  # 0 if censored, 1 for the cause in question, 2 for another
    risks: Array  # (subjects, horizons)


def answers(fit: Any, newdata: Any, question: Question) -> Answers:
    if not isinstance(fit, CrossValidation):
        found = [_answers(fit, newdata, question, lambda ids: np.ones(len(ids), bool))]
    else:
        question = replace(question, id_var=question.id_var or fit.folds.index.name)
        found = [
            _answers(
                own,
                newdata,
                question,
                lambda ids, j=j: (
                    fit.folds.to_numpy()[places_among(fit.folds.index, ids, "the folds")] == j
                ),
            )
            for j, own in enumerate(fit.fits)
        ]
    time, kind, risks = (
        np.concatenate(parts) for parts in zip(*(vars(a).values() for a in found), strict=True)
    )
    if not len(time):
        raise InputError(f"Nobody in newdata is at risk after t_start = {question.t_start:g}.")
    return Answers(time, kind, risks)


def _answers(fit: Any, newdata: Any, question: Question, is_wanted: Any) -> Answers:
    return (_of_cox if isinstance(fit, CoxFit) else _of_joint)(fit, newdata, question, is_wanted)


def _of_joint(fit: Any, newdata: Any, question: Question, is_wanted: Any) -> Answers:
    hazard = hazard_of(fit)
    group = fit._record.markers[0].group
    if question.id_var not in (None, group) or question.time_var not in (None, hazard.time_var):
        raise InputError(f"This fit's id_var is {group!r}, and its time_var {hazard.time_var!r}.")
    new = read_new(fit._record.markers, hazard.time_var, hazard, newdata, question.event_data)
    wanted = _place_of_cause([t.name for t in hazard.process.transitions], question.cause)
    is_at_risk, time, kind = _outcomes(*_event_rows(fit, new), wanted, question, new.ids)
    is_at_risk &= is_wanted(new.ids)
    horizons = read_times(question.horizons, hazard)

    def risk(path: Path) -> Array:
        return path.at(path.first_event()[1 + wanted], horizons) @ path.effects.weights

    last = np.full(is_at_risk.sum(), question.t_start)
    risks = fit._forecaster.paths(
        new.only(is_at_risk),
        last,
        horizons,
        panels_for(hazard),
        question.draws,
        question.seed,
        risk,
    )
    return Answers(
        time[is_at_risk], kind[is_at_risk], np.reshape(risks, (-1, len(horizons))).clip(0, 1)
    )


def _event_rows(fit: Any, new: NewSubjects) -> tuple[Array, Times, Array, bool]:
    """The subject, times and transition of each row that says what happened."""
    hazard = hazard_of(fit)
    surv, process = hazard.event.surv, hazard.process
    if new.events:
        return new.event_subject, new.events.times, process.of_rows(new.events), True
    if process.transitions[0].columns or process.has_history:
        raise InputError("Pass event_data: the outcomes, laid out like the fitted event table.")
    visits = new.visits[0]
    if absent := [name for name in surv.columns if name not in visits.outcome.table.frame]:
        raise InputError(
            f"To be scored, newdata needs the column {absent[0]!r} of the outcome. Add it, or pass "
            "the event table as event_data."
        )
    _, times, cause = rows_by_cause(surv, visits.outcome.table, hazard.event.causes)
    return visits.subject.repeat(len(process.transitions)), times, cause, surv.is_start_stop


def _outcomes(
    subject: Array,
    times: Times,
    transition: Array,
    rows_differ: bool,
    wanted: int,
    question: Question,
    ids: pd.Index,
) -> tuple[Array, Array, Array]:
    """Who is at risk of the wanted transition at t_start; the time and kind of what is next."""
    start, n = question.t_start, len(ids)
    rows = pd.DataFrame(
        {"subject": subject, "transition": transition, "lower": times.lower, "upper": times.upper}
    )
    is_known = ~times.is_missing
    if len(unknown_ := np.setdiff1d(np.arange(n), subject[is_known])):
        raise InputError(f"The event time or status is missing for {name_subjects(ids, unknown_)}.")
    varies = rows[is_known].drop_duplicates().duplicated(["subject", "transition"])
    if not rows_differ and varies.any():
        raise InputError(
            "The event time or status differs between the rows of "
            f"{name_subjects(ids, subject[varies.index[varies]])}."
        )
    subject, times, transition = subject[is_known], times[is_known], transition[is_known]

    is_interval = times.has_event & ~times.is_exact
    edges = np.r_[start, question.horizons[-1]][:, None]
    is_unclear = is_interval & ((times.lower < edges) & (edges < times.upper)).any(axis=0)
    if is_unclear.any() and question.interval_censored == "error":
        raise InputError(
            f"The event of {name_subjects(ids, subject[is_unclear])} is known only to lie in an "
            "interval "
            'that spans t_start or t_horiz. Move those, or pass interval_censored="midpoint".'
        )
    end = np.where(is_interval, (times.lower + times.upper) / 2, times.lower)
    is_at_risk = np.isin(
        np.arange(n), subject[(transition == wanted) & (times.entry <= start) & (start < end)]
    )
    next_event, last = np.full(n, np.inf), np.zeros(n)
    is_ahead = times.has_event & (end > start)
    np.minimum.at(next_event, subject[is_ahead], end[is_ahead])
    np.maximum.at(last, subject, end)
    kind = 2 * np.isfinite(next_event)
    kind[subject[is_ahead & (end == next_event[subject]) & (transition == wanted)]] = 1
    return is_at_risk, np.minimum(next_event, last), kind


def _place_of_cause(names: list[str], cause: Any) -> int:
    if cause is None and len(names) > 1:
        raise InputError(
            f"The model has {count(len(names), 'cause')}. Give cause=, one of: {', '.join(names)}."
        )
    if cause is not None and str(cause) not in names:
        raise unknown("cause", cause, names)
    return 0 if cause is None else names.index(str(cause))


def _of_cox(fit: CoxFit, newdata: Any, question: Question, is_wanted: Any) -> Answers:
    """The covariates are those that were known at the landmark."""
    events, data = fit._events, newdata if question.event_data is None else question.event_data
    table = Table.of(data, "newdata")
    table = replace(table, id_column=cox_id_column(events, table, question.id_var))
    ids, subject = pd.Index(table.frame.index, name="row"), np.arange(len(table))
    if table.id_column:
        ids, (subject,) = match_subjects([table])
    _, times, cause = rows_by_cause(events.surv, table, events.causes)
    kinds, wanted = (
        max(len(events.causes), 1),
        _place_of_cause(list(events.causes) or ["event"], question.cause),
    )
    outcomes = subject.repeat(kinds), times, cause, events.surv.is_start_stop
    is_at_risk, time, kind = _outcomes(*outcomes, wanted, question, ids)
    chosen = np.flatnonzero(is_at_risk & is_wanted(ids))
    if not len(chosen):
        return Answers(time[:0], kind[:0], np.zeros((0, len(question.horizons))))

    since = times.entry[::kinds]
    if question.time_var and not events.surv.is_start_stop:
        since = read_column(table.frame, question.time_var)
        if isinstance(since, Factor):
            raise InputError(
                f"time_var must be a column of numbers, but {question.time_var!r} is not."
            )
    clock = question.time_var or "time (give time_var=)"
    history = History.of(
        table, subject, since, events.covariates, clock, lambda s: name_subjects(ids, s)
    )
    history.require(chosen, "The risk", lambda s: name_subjects(ids, s))
    at_start = replace(
        table, frame=history.at(chosen.repeat(kinds), question.t_start), id_column=None
    )
    rows = events.rows(at_start, times[:0], np.tile(np.arange(kinds), len(chosen)))

    beta, fitted = fit._estimates.coefficients, events.times
    risks = cox_window_risks(
        fitted.entry if events.surv.is_start_stop else np.full_like(fitted.entry, -np.inf),
        fitted.lower,
        fitted.is_exact,
        events.stratum,
        events.W @ beta + events.offset,
        rows.stratum.reshape(-1, kinds),
        (rows.W @ beta + rows.offset).reshape(-1, kinds),
        question.t_start,
        question.horizons,
    )
    return Answers(time[chosen], kind[chosen], risks[:, wanted])
