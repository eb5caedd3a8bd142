"""What a fit predicted for a window of time, beside what happened: the input to every score."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.analysis.cox_risks import cox_window_risks
from pyjm.analysis.forecast import Options
from pyjm.analysis.paths import Path
from pyjm.design.cohort import name_subjects
from pyjm.design.curves import History
from pyjm.design.events import Events, rows_by_cause
from pyjm.design.hazard import HazardModel
from pyjm.design.newdata import NewSubjects, is_after, read_new
from pyjm.design.subjects import match_subjects
from pyjm.design.surv import Times
from pyjm.design.tables import Table
from pyjm.design.transitions import SAME_TIME, Process, learn_process, with_columns
from pyjm.errors import InputError, count, unknown
from pyjm.fits.arguments import hazard_of, read_times
from pyjm.fits.event import CoxFit
from pyjm.fits.joint import JointFit
from pyjm.fits.prediction import panels_for
from pyjm.fits.validation import CrossValidation, cox_id_column
from pyjm.formula import Factor, read_column
from pyjm.model.linear import Array

Chooser = Callable[[pd.Index], Array]  # which of these subjects a fit is to predict for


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
    options: Options


class Answers(NamedTuple):
    """For each subject at risk, the time and kind of their next event, and their risks."""

    time: Array
    kind: Array  # 0 if censored, 1 for the cause in question, 2 for another
    risks: Array  # (subjects, horizons)


class _Rows(NamedTuple):
    """The rows that say what happened."""

    subject: Array
    times: Times
    transition: Array
    may_differ: bool  # or are they one outcome, repeated at each visit?


class _Covariates(NamedTuple):
    table: Table
    subject: Array
    since: Array
    columns: Sequence[str]


def require_scorable(fit: Any) -> None:
    if not isinstance(fit, JointFit | CoxFit | CrossValidation):
        raise InputError(
            "Only the result of mv_joint_model_bayes(), cox_fit(), binary_fit() or "
            f"cross_validate() can be scored, not a {type(fit).__name__}."
        )


def answers(fit: Any, newdata: Any, question: Question) -> Answers:
    if isinstance(fit, CrossValidation):
        question = replace(question, id_var=question.id_var or fit.folds.index.name)
        parts = [
            _answers(own, newdata, question, partial(fit.leaves_out, j))
            for j, own in enumerate(fit.fits)
        ]
        found = Answers(*map(np.concatenate, zip(*parts, strict=True)))
    else:
        found = _answers(fit, newdata, question, lambda ids: np.ones(len(ids), bool))
    if not len(found.time):
        raise InputError(f"Nobody in newdata is at risk after t_start = {question.t_start:g}.")
    return found


def _answers(fit: Any, newdata: Any, question: Question, is_wanted: Chooser) -> Answers:
    if isinstance(fit, CoxFit):
        return _of_cox(fit, newdata, question, is_wanted)
    return _of_joint(fit, newdata, question, is_wanted)


def _of_joint(fit: JointFit, newdata: Any, question: Question, is_wanted: Chooser) -> Answers:
    hazard, group = hazard_of(fit), fit._record.markers[0].group
    if question.id_var not in (None, group) or question.time_var not in (None, hazard.time_var):
        raise InputError(f"This fit's id_var is {group!r}, and its time_var {hazard.time_var!r}.")
    markers, also = fit._record.markers, fit._record.columns
    new = read_new(markers, hazard.time_var, hazard, newdata, question.event_data, also)
    wanted = _place_of_cause([t.name for t in hazard.process.transitions], question.cause)
    is_chosen, time, kind = _outcomes(_event_rows(hazard, new), wanted, question, new.ids)
    is_chosen &= is_wanted(new.ids)
    for covariates in _visit_covariates(hazard, new):
        _refuse_hindsight(covariates, is_chosen, question.t_start, new.ids)
    horizons, last = (
        read_times(question.horizons, hazard),
        np.full(is_chosen.sum(), question.t_start),
    )

    def risk(path: Path) -> Array:
        return path.at(path.first_event()[1 + wanted], horizons) @ path.effects.weights

    chosen, panels = new.only(is_chosen), panels_for(hazard)
    risks = fit._forecaster.paths(chosen, last, horizons, panels, question.options, risk)
    by_horizon = np.reshape(risks, (-1, len(horizons))).clip(0, 1)
    return Answers(time[is_chosen], kind[is_chosen], by_horizon)


def _event_rows(hazard: HazardModel, new: NewSubjects) -> _Rows:
    surv, process = hazard.event.surv, hazard.process
    if new.events:
        return _Rows(new.event_subject, new.events.times, process.of_rows(new.events), True)
    if process.transitions[0].columns or process.has_history:
        raise InputError("Pass event_data: the outcomes, laid out like the fitted event table.")
    visits = new.visits[0]
    if absent := [name for name in surv.columns if name not in visits.outcome.table.frame]:
        raise InputError(
            f"To be scored, newdata needs the column {absent[0]!r} of the outcome. Add it, or pass "
            "the event table as event_data."
        )
    _, times, cause = rows_by_cause(surv, visits.outcome.table, hazard.event.causes)
    return _Rows(visits.subject.repeat(len(process.transitions)), times, cause, surv.is_start_stop)


def _visit_covariates(hazard: HazardModel, new: NewSubjects) -> list[_Covariates]:
    """What a prediction reads from each table of visits, besides the measurements."""
    found = []
    for visits in new.visits:
        table = visits.outcome.table
        names = [*visits.outcome.covariates, *([] if new.events else hazard.covariates)]
        columns = [name for name in names if name != new.time_var and name in table.frame]
        found.append(_Covariates(table, visits.subject, visits.time, columns))
    return found


def _refuse_hindsight(known: _Covariates, is_chosen: Array, start: float, ids: pd.Index) -> None:
    """A first row stands in for the time before it, which only a constant covariate can do."""
    for name in known.columns:
        codes = known.table.codes(name)
        subject, since, codes = (
            values[codes >= 0] for values in (known.subject, known.since, codes)
        )
        late = np.setdiff1d(subject[is_chosen[subject]], subject[~is_after(since, start)])
        if len(late) and (pd.Series(codes).groupby(subject).nunique() > 1).any():
            raise InputError(
                f"{name} changes between visits, and is first known after t_start for "
                f"{name_subjects(ids, late)}. Leave them out, or choose a later t_start."
            )


def _outcomes(
    rows: _Rows, wanted: int, question: Question, ids: pd.Index
) -> tuple[Array, Array, Array]:
    """Who is at risk of the wanted transition at t_start; the time and kind of what is next."""
    start, n = question.t_start, len(ids)
    subject, times, transition, _ = rows = _known(rows, ids)
    end = _ends(rows, question, ids)
    is_open = (transition == wanted) & ~is_after(times.entry, start) & (start < end)
    next_event, last = np.full(n, np.inf), np.zeros(n)
    is_ahead = times.has_event & (end > start)
    np.minimum.at(next_event, subject[is_ahead], end[is_ahead])
    np.maximum.at(last, subject, end)
    kind = 2 * np.isfinite(next_event)
    kind[subject[is_ahead & (end == next_event[subject]) & (transition == wanted)]] = 1
    return np.isin(np.arange(n), subject[is_open]), np.minimum(next_event, last), kind


def _known(rows: _Rows, ids: pd.Index) -> _Rows:
    """The rows that are complete. Everyone must have one, and a subject's must agree."""
    is_known = ~rows.times.is_missing
    subject, times, transition = (
        rows.subject[is_known],
        rows.times[is_known],
        rows.transition[is_known],
    )
    if len(absent := np.setdiff1d(np.arange(len(ids)), subject)):
        raise InputError(f"The event time or status is missing for {name_subjects(ids, absent)}.")
    distinct = pd.DataFrame(np.c_[subject, transition, times.lower, times.upper]).drop_duplicates()
    if not rows.may_differ and len(varying := distinct.index[distinct.duplicated([0, 1])]):
        raise InputError(
            "The event time or status differs between the rows of "
            f"{name_subjects(ids, subject[varying])}. Pass the event table as event_data."
        )
    return _Rows(subject, times, transition, rows.may_differ)


def _ends(rows: _Rows, question: Question, ids: pd.Index) -> Array:
    """When each row ends: for an interval-censored event, in the middle of its interval."""
    times, edges = rows.times, np.r_[question.t_start, question.horizons[-1]]
    is_interval = times.has_event & ~times.is_exact
    is_across = is_after(edges[:, None], times.lower) & is_after(times.upper, edges[:, None])
    unclear = rows.subject[is_interval & is_across.any(axis=0)]
    if len(unclear) and question.interval_censored == "error":
        raise InputError(
            f"The event of {name_subjects(ids, unclear)} is known only to lie in an interval that "
            'spans t_start or t_horiz. Move those, or pass interval_censored="midpoint".'
        )
    end = np.where(is_interval, (times.lower + times.upper) / 2, times.lower)
    for edge in edges:  # rounding must not move a time across an edge
        end[np.abs(end - edge) <= SAME_TIME * edge] = edge
    return end


def _place_of_cause(names: list[str], cause: Any) -> int:
    if cause is None and len(names) > 1:
        raise InputError(
            f"The model has {count(len(names), 'cause')}. Give cause=, one of: {', '.join(names)}."
        )
    if cause is not None and str(cause) not in names:
        raise unknown("cause", cause, names)
    return 0 if cause is None else names.index(str(cause))


def _of_cox(fit: CoxFit, newdata: Any, question: Question, is_wanted: Chooser) -> Answers:
    """The covariates are those that were known at the landmark."""
    events = fit._events
    process = _cox_process(events, question.id_var)
    ids, rows, known = _read_for_cox(events, process, newdata, question)
    wanted = _place_of_cause([t.name for t in process.transitions], question.cause)
    is_chosen, time, kind = _outcomes(rows, wanted, question, ids)
    is_chosen &= is_wanted(ids)
    chosen, name = np.flatnonzero(is_chosen), partial(name_subjects, ids)
    if not len(chosen):
        return Answers(time[:0], kind[:0], np.zeros((0, len(question.horizons))))

    clock = question.time_var or "time (give time_var=)"
    history = History.of(known.table, known.subject, known.since, known.columns, clock, name)
    history.require(chosen, "The risk", name)
    _refuse_hindsight(known, is_chosen, question.t_start, ids)
    kinds = len(process.transitions)
    transition = np.tile(np.arange(kinds), len(chosen))
    frame = history.at(chosen.repeat(kinds), question.t_start * (1 + SAME_TIME))
    at_start = process.marked(replace(known.table, frame=frame, id_column=None), transition)
    cause = np.array([t.cause for t in process.transitions])[transition]
    new = events.rows(at_start, rows.times[:0], cause)
    return Answers(time[chosen], kind[chosen], _cox_risks(fit, new, kinds, question)[:, wanted])


def _cox_process(events: Events, id_var: str | None) -> Process:
    """The causes of a factor status, or those that strata tell apart in a row per cause."""
    name, subject = id_var or events.formula.cluster or "id", np.arange(len(events.table))
    if name in events.table.frame and not events.causes:
        subject = events.table.codes(name)
    process = with_columns(learn_process(events, subject, None), events, subject, events.covariates)
    if process.transitions[0].columns and (process.has_history or process.tied_columns):
        raise InputError(
            "A Cox model with several kinds of event can be scored only if they are competing "
            "risks, with the same covariates in each cause's row."
        )
    return process


def _read_for_cox(
    events: Events, process: Process, newdata: Any, question: Question
) -> tuple[pd.Index, _Rows, _Covariates]:
    """The outcomes' table gives the covariates too, unless time_var points to the visits."""
    tables = [Table.of(newdata, "newdata")]
    if question.event_data is not None:
        tables.append(Table.of(question.event_data, "event_data"))
    is_by_visit = question.time_var is not None and not events.surv.is_start_stop
    tables = tables if is_by_visit else tables[-1:]
    name = cox_id_column(events, tables[0], question.id_var)
    if name is None and len(tables) == 1:
        ids, subjects = pd.Index(tables[0].frame.index, name="row"), [np.arange(len(tables[0]))]
    else:
        tables = [replace(table, id_column=name or "id") for table in tables]
        ids, subjects = match_subjects(tables)
    table, times, cause = rows_by_cause(events.surv, tables[-1], events.causes)
    transition = process.of_rows(replace(events, table=table, cause=cause))
    if (transition < 0).any():
        raise InputError(f"The model has no cause for {table.where(transition < 0)}.")
    kinds = max(len(events.causes), 1)
    since = times.entry[::kinds]
    if question.time_var is not None and is_by_visit:
        since = read_column(tables[0].frame, question.time_var)
        if isinstance(since, Factor):
            raise InputError(
                f"time_var must be a column of numbers, but {question.time_var!r} is not."
            )
    rows = _Rows(subjects[-1].repeat(kinds), times, transition, events.surv.is_start_stop)
    columns = [name for name in events.covariates if name not in process.transitions[0].columns]
    return ids, rows, _Covariates(tables[0], subjects[0], since, columns)


def _cox_risks(fit: CoxFit, new: Events, kinds: int, question: Question) -> Array:
    fitted, beta = fit._events, fit._estimates.coefficients
    times = fitted.times
    return cox_window_risks(
        times.entry if fitted.surv.is_start_stop else np.full_like(times.entry, -np.inf),
        times.lower,
        times.is_exact,
        fitted.stratum,
        fitted.W @ beta + fitted.offset,
        new.stratum.reshape(-1, kinds),
        (new.W @ beta + new.offset).reshape(-1, kinds),
        question.t_start,
        question.horizons,
    )
