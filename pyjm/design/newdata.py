"""New subjects as of a landmark: their measurements so far, and their time at risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.cohort import Cohort, Visits, name_subjects, visit_times, visits_of, with_ids
from pyjm.design.curves import History
from pyjm.design.events import Events, rows_by_cause
from pyjm.design.hazard import HazardModel
from pyjm.design.intervals import Intervals
from pyjm.design.outcomes import MarkerModel, Outcome, one_each
from pyjm.design.responses import read_response
from pyjm.design.subjects import match_subjects
from pyjm.design.surv import Times
from pyjm.design.tables import Table
from pyjm.design.transitions import SAME_TIME, Process, clock_origins
from pyjm.errors import DataWarning, InputError, count, listing, warn
from pyjm.formula import columns_in
from pyjm.model.linear import Array

_ROW: list[tuple[str, type]] = [("subject", int), ("transition", int), ("row", int)]
_ROW += [("start", float), ("stop", float), ("event", bool)]


@dataclass(frozen=True)
class NewSubjects:
    """The tables that a prediction was given, matched by id."""

    ids: pd.Index
    time_var: str
    visits: tuple[Visits, ...]
    events: Events | None = None  # their history, in the layout of the fit's event table
    event_subject: Array = None

    def name(self, subjects: Array) -> str:
        return name_subjects(self.ids, subjects)

    def extreme_visit(self, extreme: np.ufunc) -> Array:
        """Each subject's first (``np.fmin``) or last (``np.fmax``) visit time."""
        times = np.full(len(self.ids), np.nan)
        for visits in self.visits:
            extreme.at(times, visits.subject, visits.time)
        return times

    def only(self, is_kept: Array) -> "NewSubjects":
        if is_kept.all():
            return self
        place = np.cumsum(is_kept) - 1
        kept = replace(self, ids=self.ids[is_kept], visits=visits_of(self.visits, is_kept))
        if self.events is None:
            return kept
        rows = is_kept[self.event_subject]
        return replace(
            kept, events=self.events.take(rows), event_subject=place[self.event_subject[rows]]
        )

    def until(self, last: Array) -> "NewSubjects":
        """Without later visits. If all are later, the first still gives the covariates."""
        return replace(self, visits=tuple(_until(visits, last) for visits in self.visits))

    def measurements(self) -> pd.DataFrame:
        """The columns subject, name and time, and the values in ``mean``, as a trajectory has."""
        parts = []
        for visits in self.visits:
            outcome = visits.outcome
            values = outcome.family.observed(outcome.y, outcome.extra)
            keys = {"subject": self.ids[visits.subject], "name": outcome.name, "time": visits.time}
            parts.append(pd.DataFrame(keys | {"mean": values})[outcome.is_used])
        return pd.concat(parts, ignore_index=True)


def _until(visits: Visits, last: Array) -> Visits:
    is_late = is_after(visits.time, last[visits.subject])
    if not is_late.any():
        return visits
    first = np.full(len(last), np.inf)
    np.fmin.at(first, visits.subject, visits.time)
    blanked = replace(visits.outcome, y=np.where(is_late, np.nan, visits.outcome.y))
    return replace(visits, outcome=blanked).take(~is_late | (visits.time == first[visits.subject]))


def is_after(time: Array, limit: Array) -> Array:
    return time > limit + SAME_TIME * np.abs(limit)


def read_new(
    markers: Sequence[MarkerModel],
    time_var: str,
    hazard: HazardModel | None,
    newdata: Any,
    event_data: Any,
    also: Sequence[str] = (),
) -> NewSubjects:
    """``also`` names any other columns of ``newdata`` that the fit reads."""
    needed, optional = list(also), hazard.event.surv.columns if hazard else ()
    if hazard:
        needed += [*hazard.covariates, *(name for term in hazard.terms for name in term.columns)]
    tables, events = read_tables(markers, time_var, newdata, needed, optional), None
    if event_data is not None:
        if hazard is None:
            raise InputError("A mixed model has no use for event_data.")
        events = with_ids(_read_history(hazard, event_data), markers[0].group)
    ids, subjects = match_subjects([*tables, *([events.table] if events else [])])
    visits = read_visits(markers, time_var, tables, subjects)
    new = NewSubjects(ids, time_var, visits, events, subjects[-1] if events else None)
    if events:
        check_same_subjects(new, new.event_subject)
    return new


def read_tables(
    markers: Sequence[MarkerModel],
    time_var: str,
    newdata: Any,
    also: Sequence[str],
    optional: Sequence[str] = (),
) -> list[Table]:
    """A table for each marker, without the columns that are not read: each slows a selection."""
    group, given = markers[0].group, one_each("newdata", newdata, len(markers))
    needed = {group, time_var, *also}
    for marker in markers:
        needed |= {*marker.covariates, *columns_in(marker.response)}

    def narrowed(data: Any) -> Table:
        table = Table.of(data, "newdata", group)
        table.check_spelling(group)
        if not needed <= set(table.frame):  # an error may have to list the others
            return table
        is_read = table.frame.columns.isin({*needed, *optional})
        return replace(table, frame=table.frame.loc[:, is_read])

    distinct = {id(data): data for data in given}
    copies = {key: narrowed(data) for key, data in distinct.items()}
    return [copies[id(data)] for data in given]


def read_visits(
    markers: Sequence[MarkerModel],
    time_var: str,
    tables: Sequence[Table],
    subjects: Sequence[Array],
) -> tuple[Visits, ...]:
    visits = []
    for marker, table, subject in zip(markers, tables, subjects, strict=False):
        # The order of a sum should not depend on the order of the rows.
        order = table.order([time_var, *marker.covariates, *columns_in(marker.response)], subject)
        outcome = _read_outcome(marker, table.take(order))
        visits.append(Visits(outcome, subject[order], visit_times(outcome, time_var)))
    return tuple(visits)


def check_same_subjects(new: NewSubjects, event_subject: Array) -> None:
    visited = np.concatenate([event_subject[:0], *(visits.subject for visits in new.visits)])
    if len(absent := np.setdiff1d(visited, event_subject)):
        raise InputError(f"event_data has no row for {new.name(absent)}.")
    if len(unseen := np.setdiff1d(event_subject, visited)):
        warn(
            f"newdata has no row for {new.name(unseen)} of event_data, who will be predicted from "
            "their covariates alone. To leave them out, remove them from event_data.",
            DataWarning,
        )


def _read_outcome(marker: MarkerModel, table: Table) -> Outcome:
    y, extra = read_response(marker.response, marker.family, marker.levels, table, marker.memory)
    gaps = table.gaps(marker.formula.fixed, *(block.terms for block in marker.random))
    is_lost = ~np.isnan(y) & gaps.any(axis=1).to_numpy()
    if is_lost.any():
        missing = listing(gaps.columns[gaps[is_lost].any()])
        warn(
            f"{missing} is missing in {table.where(is_lost)}. Those measurements are left out.",
            DataWarning,
        )
    return marker.read(table, y, extra, ~np.isnan(y) & ~is_lost)


def _read_history(hazard: HazardModel, data: Any) -> Events:
    model, table = hazard.event, Table.of(data, "event_data", hazard.event.formula.cluster)
    rows, times, cause = rows_by_cause(model.surv, table, model.causes)
    if times.is_missing.any():
        raise InputError(f"A time or the status is missing in {rows.where(times.is_missing)}.")
    return model.rows(rows, times, cause)


@dataclass(frozen=True)
class Outlook:
    """Subjects' past time at risk, and the transitions that lie ahead of them."""

    cohort: Cohort
    intervals: Intervals  # none straddles the landmark
    state: Array  # each subject's place in the process's states at the landmark


def outlook(hazard: HazardModel, new: NewSubjects, last: Array, horizon: Array) -> Outlook:
    """Follow each subject to ``last``, and on to ``horizon`` with the covariates known by then."""
    process = hazard.process
    _check_predictable(process)
    if (is_early := is_after(entry_times(hazard, new), last)).any():
        raise InputError(f"last_time is before the entry of {new.name(np.flatnonzero(is_early))}.")
    past = _given_past(hazard, new, last) if new.events else _assumed_past(hazard, new, last)
    subject, transition, row, start, stop, event = _continued(process, past, last, horizon)

    table = process.marked(past.table.take(row), transition)
    cause = np.array([t.cause for t in process.transitions])[transition]
    events = hazard.event.rows(table, Times(start, stop, np.where(event, stop, np.inf)), cause)
    cohort = Cohort(new.ids, new.time_var, new.visits, events, subject, transition, process)
    origin = clock_origins(process, events, subject, transition)
    intervals = Intervals(subject, np.arange(len(row)), start, stop, origin, event, event & False)
    return Outlook(cohort, intervals, past.state)


def _check_predictable(process: Process) -> None:
    if process.has_history and not process.recurrent and not process.has_states:
        raise InputError(
            "To predict from a multi-state model, pyjm must know the states. Refit with the "
            "columns 'from' and 'to' in the event table, as multi_state_rows() makes them."
        )
    if process.tied_columns:
        raise InputError(
            f"{listing(process.tied_columns)} differs between a subject's transitions, so it is "
            "not known for a new subject. Refit with terms such as age:strata(transition) instead."
        )


def _continued(process: Process, past: "_Past", last: Array, horizon: Array) -> list[Array]:
    """The columns of the known rows and of those that follow, in order.

    The current state's transitions run to the landmark. From there all do, as the state may change.
    """
    sources = np.array([process.states.index(t.source) for t in process.transitions])
    subject, transition = np.divmod(np.arange(len(last) * len(sources)), len(sources))
    is_open = (past.until < last)[subject] & (sources[transition] == past.state[subject])
    like_latest = partial(_rows, subject, transition, past.latest[subject])
    blocks = [
        past.rows,
        like_latest(past.until[subject], last[subject], False)[is_open],
        like_latest(last[subject], np.maximum(horizon, last)[subject], False),
    ]
    rows = np.concatenate(blocks)
    rows = rows[np.lexsort([rows["start"], rows["transition"], rows["subject"]])]
    return [rows[name].copy() for name, _ in _ROW]


@dataclass(frozen=True)
class _Past:
    table: Table  # of covariates
    rows: Array  # time at risk, each with its row of the table
    latest: Array  # each subject's row of the table at the landmark
    until: Array  # the time to which their rows run
    state: Array


def _rows(*columns: Array) -> Array:
    """A structured array, which is far quicker than a DataFrame for one patient."""
    rows = np.empty(len(columns[0]), _ROW)
    for (name, _), column in zip(_ROW, columns, strict=True):
        rows[name] = column
    return rows


def _assumed_past(hazard: HazardModel, new: NewSubjects, last: Array) -> _Past:
    """Event-free since entry, with the covariates of the visits carried forward."""
    process, n = hazard.process, len(new.ids)
    if process.has_history:
        raise InputError(
            "What comes next depends on the events so far. Pass event_data: each subject's rows, "
            "laid out like the event table that was fitted."
        )
    columns = [name for name in hazard.covariates if name not in process.transitions[0].columns]
    table, history = covariate_history(new, columns, not hazard.event.surv.is_start_stop)
    owner, since = history.since.real.astype(int), history.since.imag
    is_latest = np.diff(owner, append=n) > 0
    start = np.maximum(since, np.minimum(entry_times(hazard, new), last)[owner])
    stop = np.minimum(np.where(is_latest, np.inf, np.roll(since, -1)), last[owner])
    row, transition = np.indices((len(owner), len(process.transitions))).reshape(2, -1)
    rows = _rows(owner[row], transition, row, start[row], stop[row], False)[(stop > start)[row]]
    covariates = replace(table, frame=history.rows, id_column=None)
    return _Past(covariates, rows, np.flatnonzero(is_latest), last, np.zeros(n, int))


def covariate_history(
    new: NewSubjects, columns: Sequence[str], is_constant: bool
) -> tuple[Table, History]:
    """An event model's covariates, from the table of visits that has the most of them."""
    visits = max(new.visits, key=lambda v: sum(name in v.outcome.table.frame for name in columns))
    table = visits.outcome.table
    history = History.of(table, visits.subject, visits.time, columns, new.time_var, new.name)
    if len(absent := np.setdiff1d(np.arange(len(new.ids)), history.since.real)):
        raise InputError(f"No row of newdata gives {listing(columns)} for {new.name(absent)}.")
    if len(history.changes) and is_constant:
        warn(
            f"{listing(history.changing_columns)} changes between visits for "
            f"{new.name(history.changes.real.astype(int))}, but the event model was fitted to one "
            "value for each subject, so the first is used. To give another, pass event_data.",
            DataWarning,
        )
        is_first = ~np.isin(history.since, history.changes)
        history = History(history.rows[is_first], history.since[is_first])
    return table, history


def entry_times(hazard: HazardModel, new: NewSubjects) -> Array:
    """Each subject's first start time. Without one it is 0, or with delayed entry a first visit."""
    entry, visits = np.full(len(new.ids), np.nan), new.visits[0]
    if new.events:
        np.fmin.at(entry, new.event_subject, new.events.times.entry)
    elif hazard.has_delayed_entry:
        surv, table = hazard.event.surv, visits.outcome.table
        if set(columns_in(surv.arguments["time"])) <= set(table.frame):
            np.fmin.at(entry, visits.subject, surv.entry(table))
        entry = np.where(np.isnan(entry), new.extreme_visit(np.fmin).clip(0), entry)
    return np.nan_to_num(entry)


def _given_past(hazard: HazardModel, new: NewSubjects, last: Array) -> _Past:
    """The rows of event_data, cut off at the landmark."""
    assert new.events is not None
    process, events = hazard.process, new.events
    subject, times, transition = new.event_subject, events.times, process.of_rows(events)
    if (transition < 0).any():
        raise InputError(f"The model has no transition for {events.table.where(transition < 0)}.")
    process.check_rows(events, subject, transition, new.name)
    has_ended = times.has_event & ~is_after(times.upper, last[subject])
    is_move = has_ended & ~np.array([t.is_recurrent for t in process.transitions])[transition]
    stop = np.minimum(times.lower, last[subject])
    order = np.lexsort([transition, times.entry, is_move, stop, subject])
    order = order[~is_after(times.entry, last[subject])[order]]
    latest = order[np.diff(subject[order], append=len(last)) > 0]

    rows = _rows(subject, transition, np.arange(len(stop)), times.entry, stop, has_ended)[order]
    state = _states(process, transition[latest], is_move[latest], new)
    return _Past(events.table, rows[rows["stop"] > rows["start"]], latest, stop[latest], state)


def _states(process: Process, transition: Array, is_made: Array, new: NewSubjects) -> Array:
    """Where each subject is, given their latest transition and whether it has been made."""
    latest = [process.transitions[j] for j in transition]
    names = [t.target if made else t.source for t, made in zip(latest, is_made, strict=True)]
    if len(gone := np.flatnonzero(~np.isin(names, [t.source for t in process.transitions]))):
        raise InputError(
            f"In event_data, follow-up has ended in an event by last_time for {new.name(gone)}: "
            f"there is nothing to predict. Leave out {count(len(gone), 'subject')}, or choose an "
            "earlier last_time."
        )
    return np.array([process.states.index(name) for name in names])
