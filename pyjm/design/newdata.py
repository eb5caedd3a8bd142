"""New subjects as of a landmark: their measurements so far, and their time at risk."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.cohort import Cohort, Visits, name_subjects, visit_times, with_ids
from pyjm.design.curves import History
from pyjm.design.events import Events, rows_by_cause
from pyjm.design.hazard import HazardModel
from pyjm.design.intervals import Intervals
from pyjm.design.outcomes import MarkerModel, one_each
from pyjm.design.responses import read_response
from pyjm.design.subjects import match_subjects
from pyjm.design.surv import Times
from pyjm.design.tables import Table
from pyjm.design.transitions import EVENT_FREE, SAME_TIME, clock_origins
from pyjm.errors import DataWarning, InputError, count, listing, warn
from pyjm.formula import columns_in
from pyjm.model.linear import Array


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
        place = np.cumsum(is_kept) - 1
        visits = [visits.take(is_kept[visits.subject]) for visits in self.visits]
        kept = replace(
            self,
            ids=self.ids[is_kept],
            visits=tuple(replace(v, subject=place[v.subject]) for v in visits),
        )
        if self.events is None:
            return kept
        rows = is_kept[self.event_subject]
        return replace(
            kept, events=self.events.take(rows), event_subject=place[self.event_subject[rows]]
        )

    def until(self, last: Array) -> "NewSubjects":
        """Without later visits. If all are later, the first still gives the covariates."""
        kept = []
        for visits in self.visits:
            first = np.full(len(self.ids), np.inf)
            np.fmin.at(first, visits.subject, visits.time)
            is_late = is_after(visits.time, last[visits.subject])
            blanked = replace(visits.outcome, y=np.where(is_late, np.nan, visits.outcome.y))
            kept.append(
                replace(visits, outcome=blanked).take(
                    ~is_late | (visits.time == first[visits.subject])
                )
            )
        return replace(self, visits=tuple(kept))


def is_after(time: Array, limit: Array) -> Array:
    return time > limit + SAME_TIME * np.abs(limit)


def read_new(
    markers: Sequence[MarkerModel],
    time_var: str,
    hazard: HazardModel | None,
    newdata: Any,
    event_data: Any,
) -> NewSubjects:
    group, given = markers[0].group, one_each("newdata", newdata, len(markers))
    copies = {
        id(data): Table.of(data, "newdata", group) for data in {id(d): d for d in given}.values()
    }
    tables = [copies[id(data)] for data in given]
    events = None
    if event_data is not None:
        if hazard is None:
            raise InputError("A mixed model has no use for event_data.")
        events = with_ids(_read_history(hazard, event_data), group)
    ids, subjects = match_subjects([*tables, *([events.table] if events else [])])
    visits = []
    for marker, table, subject in zip(markers, tables, subjects, strict=False):
        # The order of a sum should not depend on the order of the rows.
        order = table.order([time_var, *marker.covariates, *columns_in(marker.response)], subject)
        outcome = _read_outcome(marker, table.take(order))
        visits.append(Visits(outcome, subject[order], visit_times(outcome, time_var)))
    if events and len(absent := np.setdiff1d(np.arange(len(ids)), subjects[-1])):
        raise InputError(f"event_data has no row for {name_subjects(ids, absent)}.")
    return NewSubjects(ids, time_var, tuple(visits), events, subjects[-1] if events else None)


def _read_outcome(marker: MarkerModel, table: Table) -> Any:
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
    last: Array  # the landmark of each subject
    state: Array  # their place in the process's states then


def outlook(hazard: HazardModel, new: NewSubjects, last: Array, horizon: Array) -> Outlook:
    """Follow each subject to ``last``, and on to ``horizon`` with the covariates known by then."""
    process, n = hazard.process, len(new.ids)
    if process.has_history and not process.recurrent and EVENT_FREE in process.states:
        raise InputError(
            "To predict from a multi-state model, pyjm must know the states. Refit with the "
            "columns 'from' and 'to' in the event table, as multi_state_rows() makes them."
        )
    if process.tied_columns:
        raise InputError(
            f"{listing(process.tied_columns)} differs between a subject's transitions, so it is "
            "not known for a new subject. Refit with terms such as age:strata(transition) instead."
        )
    past = _given_past(hazard, new, last) if new.events else _assumed_past(hazard, new, last)
    sources = np.array([process.states.index(t.source) for t in process.transitions])
    # What follows the known rows: the current state's transitions until the landmark, and from
    # there every transition, since the state may change.
    subject, transition = np.divmod(np.arange(n * len(sources)), len(sources))
    known = (past.until < last)[subject] & (sources[transition] == past.state[subject])
    blocks = [
        past.rows,
        past.row_like(subject, transition, past.until[subject], last[subject])[known],
        past.row_like(subject, transition, last[subject], np.maximum(horizon, last)[subject]),
    ]
    rows = pd.concat(blocks).sort_values(["subject", "transition", "start"], kind="stable")
    subject, transition = rows["subject"].to_numpy(), rows["transition"].to_numpy()
    start, stop, event = (rows[name].to_numpy() for name in ("start", "stop", "event"))

    table = past.table.take(rows["row"].to_numpy())
    marks = pd.DataFrame([t.columns for t in process.transitions]).iloc[transition]
    table = replace(
        table, frame=table.frame.assign(**{name: marks[name].to_numpy() for name in marks})
    )
    cause = np.array([t.cause for t in process.transitions])[transition]
    events = hazard.event.rows(table, Times(start, stop, np.where(event, stop, np.inf)), cause)
    cohort = Cohort(new.ids, new.time_var, new.visits, events, subject, transition, process)
    origin = clock_origins(process, events, subject, transition)
    intervals = Intervals(subject, np.arange(len(rows)), start, stop, origin, event, event & False)
    return Outlook(cohort, intervals, last, past.state)


@dataclass(frozen=True)
class _Past:
    table: Table  # of covariates
    rows: pd.DataFrame  # time at risk, each with its row of the table
    latest: Array  # each subject's row of the table at the landmark
    until: Array  # the time to which their rows run
    state: Array

    def row_like(
        self, subject: Array, transition: Array, start: Array, stop: Array
    ) -> pd.DataFrame:
        return _rows(subject, transition, self.latest[subject], start, stop, False)


def _rows(*columns: Array) -> pd.DataFrame:
    names = ("subject", "transition", "row", "start", "stop", "event")
    return pd.DataFrame(dict(zip(names, columns, strict=True)))


def _assumed_past(hazard: HazardModel, new: NewSubjects, last: Array) -> _Past:
    """Event-free since entry, with the covariates of the visits carried forward."""
    process, n = hazard.process, len(new.ids)
    if process.has_history:
        raise InputError(
            "What comes next depends on the events so far. Pass event_data: each subject's rows, "
            "laid out like the event table that was fitted."
        )
    columns = [name for name in hazard.covariates if name not in process.transitions[0].columns]
    visits = max(new.visits, key=lambda v: sum(name in v.outcome.table.frame for name in columns))
    table = visits.outcome.table
    history = History.of(table, visits.subject, visits.time, columns, new.time_var, new.name)
    owner = history.since.real.astype(int)
    if len(absent := np.setdiff1d(np.arange(n), owner)):
        raise InputError(f"No row of newdata gives {listing(columns)} for {new.name(absent)}.")

    entry = _entry(hazard, new, last)
    is_latest = np.diff(owner, append=n) > 0
    start = np.maximum(history.since.imag, entry[owner])
    stop = np.minimum(np.where(is_latest, np.inf, np.roll(history.since.imag, -1)), last[owner])
    row, transition = np.divmod(
        np.arange(len(owner) * len(process.transitions)), len(process.transitions)
    )
    rows = _rows(owner[row], transition, row, start[row], stop[row], False)
    covariates = replace(table, frame=history.rows, id_column=None)
    return _Past(
        covariates, rows[(stop > start)[row]], np.flatnonzero(is_latest), last, np.zeros(n, int)
    )


def _entry(hazard: HazardModel, new: NewSubjects, last: Array) -> Array:
    """0, unless the fit had delayed entry: then the start of the first row, or the first visit."""
    entry = np.zeros(len(new.ids))
    if hazard.has_delayed_entry:
        entry, surv = np.nan_to_num(new.extreme_visit(np.fmin)).clip(0), hazard.event.surv
        for visits in new.visits[:1]:
            if set(columns_in(surv.arguments["time"])) <= set(visits.outcome.table.frame):
                starts = pd.Series(surv.entry(visits.outcome.table)).groupby(visits.subject).min()
                entry = starts.reindex(range(len(entry))).fillna(pd.Series(entry)).to_numpy()
    if (is_early := is_after(entry, last)).any():
        raise InputError(f"last_time is before the entry of {new.name(np.flatnonzero(is_early))}.")
    return np.minimum(entry, last)


def _given_past(hazard: HazardModel, new: NewSubjects, last: Array) -> _Past:
    """The rows of event_data, cut off at the landmark."""
    assert new.events is not None
    process, events, n = hazard.process, new.events, len(new.ids)
    subject, times, transition = new.event_subject, events.times, process.of_rows(events)
    if (transition < 0).any():
        raise InputError(f"The model has no transition for {events.table.where(transition < 0)}.")
    process.check_rows(events, subject, transition, new.name)
    has_begun = ~is_after(times.entry, last[subject])
    if len(early := np.setdiff1d(np.arange(n), subject[has_begun])):
        raise InputError(f"last_time is before the entry of {new.name(early)}.")
    has_ended = times.has_event & ~is_after(times.upper, last[subject])
    rows = _rows(
        subject,
        transition,
        np.arange(len(subject)),
        times.entry,
        np.minimum(times.lower, last[subject]),
        has_ended,
    )
    is_move = has_ended & ~np.array([t.is_recurrent for t in process.transitions])[transition]
    rows = rows.assign(is_move=is_move)[has_begun].sort_values(
        ["stop", "is_move", "start", "transition"]
    )
    latest = rows.groupby("subject").tail(1).sort_values("subject")

    moves = [process.transitions[j] for j in latest["transition"]]
    names = [
        t.target if moved else t.source for t, moved in zip(moves, latest["is_move"], strict=True)
    ]
    sources = {t.source for t in process.transitions}
    if len(gone := [i for i, name in enumerate(names) if name not in sources]):
        raise InputError(
            "In event_data, follow-up has ended in an event by last_time for "
            f"{new.name(np.array(gone))}: "
            f"there is nothing to predict. Leave out {count(len(gone), 'subject')}, or choose an "
            "earlier last_time."
        )
    state = np.array([process.states.index(name) for name in names])
    until = rows.groupby("subject")["stop"].max().to_numpy()
    return _Past(
        events.table, rows[rows["stop"] > rows["start"]], latest["row"].to_numpy(), until, state
    )
