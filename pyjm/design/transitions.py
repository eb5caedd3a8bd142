"""The kinds of event in an event table, worked out from how each subject's rows lie in time.

Rows that run side by side, or that follow an event, belong to different transitions. Columns of
states tell them apart, or else the strata that change within a subject do.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.events import MAX_BASELINES, Events
from pyjm.design.tables import Table
from pyjm.design.timeline import Timeline, moments
from pyjm.errors import InputError, check_choice
from pyjm.formula.values import label_of
from pyjm.model.linear import Array

# Times this close, as a share of the longest follow-up, differ only by how they were saved.
SAME_TIME = 1e-7
# The one source where the table names no states. No state that it names can be blank.
EVENT_FREE = ""
STATE_COLUMNS = (("from", "to"), ("from_state", "to_state"))
CLOCKS = ("calendar", "gap")

_OVERLAP = (
    "rows that overlap in time for {}. A subject's start/stop rows must follow one another, unless "
    "strata() tells their kinds of event apart."
)
_SECOND_ROW = (
    "more than one row for {}. It needs one row per subject: was the table of visits passed by "
    "mistake? For covariates that change, write Surv(start, stop, event). For a row per cause, add "
    "strata() of the cause."
)
_AFTER_EVENT = (
    "rows after an event for {}. A subject's start/stop rows must end at the event, unless you "
    'pass recurrent="calendar" or recurrent="gap", or they are a multi-state model\'s, with '
    "strata() and the columns 'from' and 'to'."
)
_AFTER_TERMINAL = "time at risk after a terminal event for {}. End all of a subject's rows there."
_AT_ONCE = "two competing events at the same time for {}. Keep the one that came first."
_TWO_STATES = (
    "rows from two states at the same time for {}. Write Surv(start, stop, event), with all times "
    "counted from the same origin as the visits."
)
_AFTER_LEAVING = "a row that goes on after its state was left for {}. End it at that event."
_LEAP = "a row that starts in another state than the one before it ended in, for {}."


@dataclass(frozen=True)
class Transition:
    name: str
    source: str
    target: str
    columns: dict[str, Any]  # the values that mark its rows in the event table; text for a level
    cause: int = 0  # its level of a factor status
    is_recurrent: bool = False


@dataclass(frozen=True)
class Process:
    transitions: tuple[Transition, ...]
    recurrent: str | None = None  # one of CLOCKS
    has_history: bool = False  # whether earlier events bear on what can happen next
    tied_columns: tuple[str, ...] = ()  # those that depend on both the subject and the transition

    @property
    def states(self) -> list[str]:
        ends = [t.source for t in self.transitions] + [t.target for t in self.transitions]
        return list(dict.fromkeys(ends))

    @property
    def has_states(self) -> bool:
        """Whether the event table named them."""
        return EVENT_FREE not in self.states

    @property
    def is_recurrent(self) -> Array:
        return np.array([t.is_recurrent for t in self.transitions])

    def of_rows(self, events: Events) -> Array:
        """Each row's place among the transitions, or -1."""
        labels = {name: _labels(events.table, name) for name in self.transitions[0].columns}
        found = np.full(len(events.table), -1)
        for j, transition in enumerate(self.transitions):
            matches = [labels[name] == _label(value) for name, value in transition.columns.items()]
            found[np.all([events.cause == transition.cause, *matches], axis=0)] = j
        return found

    def marked(self, table: Table, transition: Array) -> Table:
        """The table with the columns that make each row one of the given transition."""
        marks = pd.DataFrame([t.columns for t in self.transitions])
        levels = [name for name, v in self.transitions[0].columns.items() if isinstance(v, str)]
        marks = marks.astype(dict.fromkeys(levels, "category"))
        columns = {name: marks[name].array[transition] for name in marks}
        return replace(table, frame=table.frame.assign(**columns))

    def check_rows(
        self, events: Events, subject: Array, transition: Array, name: Callable[[Array], str]
    ) -> None:
        """Refuse rows that no subject could have had. ``name`` names subjects in messages."""
        for is_bad, problem in self._faults(events, _timeline(events, subject), transition):
            if is_bad.any():
                raise InputError(f"The event table has {problem.format(name(subject[is_bad]))}")

    def _faults(
        self, events: Events, rows: Timeline, transition: Array
    ) -> Iterator[tuple[Array, str]]:
        is_move = events.times.has_event & ~self.is_recurrent[transition]
        yield rows.overlaps(transition), _OVERLAP if rows.is_start_stop else _SECOND_ROW
        yield rows.coincides(is_move & events.times.is_exact), _AT_ONCE
        if self.has_states:
            ends = [[self.states.index(s) for s in (t.source, t.target)] for t in self.transitions]
            source, target = np.transpose(ends)[:, transition]
            is_absorbed = is_move & ~np.isin(target, np.transpose(ends)[0])
            yield rows.is_in_two(source), _TWO_STATES
            yield rows.outlasts(is_absorbed), _AFTER_TERMINAL
            yield rows.spans(is_move), _AFTER_LEAVING
            yield rows.leaps(source, target), _LEAP
        elif self.recurrent:
            yield rows.outlasts(is_move), _AFTER_TERMINAL
        else:
            # Strata may be the steps of a path whose states are not named. Causes cannot be.
            is_path = self.has_history and not events.causes
            yield rows.follows(transition * is_path), _AFTER_EVENT


def learn_process(events: Events, subject: Array, recurrent: Any) -> Process:
    check_choice("choice of recurrent", recurrent, [None, *CLOCKS])
    rows = _timeline(events, subject)
    states = () if recurrent else _state_columns(events, rows)
    marks = states or _marking_strata(events, rows, recurrent)
    transition = _numbered(events, marks)
    recurring = set(transition[rows.recurs(transition)]) if recurrent else set()
    if recurrent and not recurring:
        raise InputError(
            "recurrent was given, but no subject has the same kind of event twice. It needs a "
            "Surv(start, stop, event) row for each wait."
        )
    transitions = []
    for j, row in enumerate(_first_rows(transition)):
        columns, cause = _values(events.table, marks, row), int(events.cause[row])
        labels = [*map(_label, columns.values()), *events.causes[cause : cause + 1]]
        name = (" -> " if states else ", ").join(labels) or "event"
        source, target = labels if states else (EVENT_FREE, name)
        transitions.append(Transition(name, source, target, columns, cause, j in recurring))
    has_history = bool(rows.follows().any()) or len({t.source for t in transitions}) > 1
    return Process(tuple(transitions), recurrent, has_history)


def with_columns(
    process: Process, events: Events, subject: Array, columns: Sequence[str]
) -> Process:
    """Learn which of the model's columns depend on the transition, as well as on the subject."""
    if not process.transitions[0].columns:
        return process
    transition, table = process.of_rows(events), events.table
    marks = [c for c in columns if not _varies(table, c, transition)]

    def is_tied(column: str) -> bool:
        """It differs between rows that start together, or changes only with the transition."""
        return _varies(table, column, moments(subject, events.times.entry)) or (
            _varies(table, column, subject)
            and not _varies(table, column, moments(subject, transition))
        )

    transitions = [
        replace(t, columns=t.columns | _values(table, marks, row))
        for t, row in zip(process.transitions, _first_rows(transition), strict=True)
    ]
    tied = [c for c in dict.fromkeys(columns) if c not in marks and is_tied(c)]
    return replace(process, transitions=tuple(transitions), tied_columns=tuple(tied))


def clock_origins(process: Process, events: Events, subject: Array, transition: Array) -> Array:
    """When each row's baseline hazard starts. Rows are sorted by subject, transition and time."""
    if process.recurrent != "gap":
        return np.zeros(len(subject))
    is_new = (np.diff(subject) != 0) | (np.diff(transition) != 0) | events.times.has_event[:-1]
    run_start = np.maximum.accumulate(np.arange(len(subject)) * np.r_[True, is_new])
    return events.times.entry[run_start] * process.is_recurrent[transition]


def _timeline(events: Events, subject: Array) -> Timeline:
    tolerance = SAME_TIME * events.times.end.max()
    return Timeline(subject, events.times, events.surv.is_start_stop, tolerance)


def _changing_strata(events: Events, subject: Array) -> list[str]:
    return [c for c in events.strata_columns if _varies(events.table, c, subject)]


def _state_columns(events: Events, rows: Timeline) -> Sequence[str]:
    """The columns of each row's two states, if these are the rows of a multi-state model."""
    table, has_several = events.table, (rows.overlaps(events.cause) | rows.follows()).any()
    if events.causes or not (has_several and _changing_strata(events, rows.subject)):
        return ()
    for pair in STATE_COLUMNS:
        is_given = all(c in table.frame and c not in events.surv.columns for c in pair)
        # Columns of these names with many values hold something else, such as dates.
        if is_given and _numbered(events, pair).max() < MAX_BASELINES:
            if (is_missing := np.any([table.codes(c) < 0 for c in pair], axis=0)).any():
                raise InputError(f"A state is missing in {table.where(is_missing)}. Fill it in.")
            return pair
    return ()


def _marking_strata(events: Events, rows: Timeline, recurrent: str | None) -> Sequence[str]:
    """Those that tell kinds of event apart, rather than just change with time."""
    changing = _changing_strata(events, rows.subject)
    if rows.follows().any() and not recurrent:
        return changing
    start = moments(rows.subject, events.times.entry)
    return [column for column in changing if _varies(events.table, column, start)]


def _numbered(events: Events, marks: Sequence[str]) -> Array:
    """Each row's combination of marks and cause, numbered in the order of the strata."""
    keys = np.column_stack([*map(events.table.codes, marks), events.cause])
    kind = np.unique(keys, axis=0, return_inverse=True)[1]
    first_stratum = pd.Series(events.stratum).groupby(kind).min().to_numpy()
    return np.argsort(np.argsort(first_stratum, kind="stable"))[kind]


def _first_rows(transition: Array) -> Array:
    return np.unique(transition, return_index=True)[1]


def _varies(table: Table, column: str, within: Array) -> bool:
    groups = np.unique(within, return_inverse=True)[1]
    return bool(pd.Series(table.codes(column)).groupby(groups).nunique().max() > 1)


def _values(table: Table, columns: Sequence[str], row: int) -> dict[str, Any]:
    """One row's values, as plain numbers or as the labels of levels."""

    def plain(column: pd.Series) -> Any:
        is_number = pd.api.types.is_numeric_dtype(column.infer_objects())
        return np.asarray(column.iloc[row]).item() if is_number else _label(column.iloc[row])

    return {name: plain(table.column(name)) for name in columns}


def _label(value: Any) -> str:
    return label_of(value).strip()


def _labels(table: Table, column: str) -> Array:
    codes, values = pd.factorize(table.column(column))
    return np.array([*map(_label, values), None], dtype=object)[codes]
