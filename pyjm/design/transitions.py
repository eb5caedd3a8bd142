"""The kinds of event in an event table, worked out from how each subject's rows lie in time.

Rows that run side by side, or that follow an event, belong to different transitions. The strata
that change within a subject tell them apart.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.errors import InputError, unknown
from pyjm.formula import columns_in
from pyjm.formula.values import label_of
from pyjm.model.linear import Array

# Times this close, as a share of the longest follow-up, differ only by how they were saved.
SAME_TIME = 1e-7
EVENT_FREE = "event-free"
STATE_COLUMNS = (("from", "to"), ("from_state", "to_state"))


@dataclass(frozen=True)
class Transition:
    name: str
    source: str
    target: str
    columns: dict[str, Any]  # the values that mark its rows in the event table
    cause: int = 0  # its level of a factor status
    is_recurrent: bool = False


@dataclass(frozen=True)
class Process:
    transitions: tuple[Transition, ...]
    recurrent: str | None = None  # "calendar" or "gap"
    has_history: bool = False  # whether earlier events bear on what can happen next
    tied_columns: tuple[str, ...] = ()  # those that depend on both the subject and the transition

    @property
    def states(self) -> list[str]:
        ends = [t.source for t in self.transitions] + [t.target for t in self.transitions]
        return list(dict.fromkeys(ends))

    def of_rows(self, events: Events) -> Array:
        """Each row's place among the transitions, or -1."""
        found, frame = np.full(len(events.table), -1), events.table.frame
        for j, transition in enumerate(self.transitions):
            matches = [_labels(frame[name]) == _label(v) for name, v in transition.columns.items()]
            found[np.all([events.cause == transition.cause, *matches], axis=0)] = j
        return found

    def check_rows(
        self, events: Events, subject: Array, transition: Array, name: Callable[[Array], str]
    ) -> None:
        """Refuse rows that no subject could have had. ``name`` names subjects in messages."""
        overlaps, repeats = _clashes(events, subject, transition)
        if overlaps.any():
            raise InputError(_overlap_message(events, name(subject[overlaps])))
        sources = [t.source for t in self.transitions]
        if repeats.any() and not self.recurrent and EVENT_FREE in sources:
            raise InputError(
                f"The event table has rows after an event for {name(subject[repeats])}. A "
                "subject's start/stop rows must end at the event, unless you pass "
                'recurrent="calendar" or recurrent="gap".'
            )
        if not self.recurrent and EVENT_FREE in sources:
            return
        is_final = np.array(
            [not t.is_recurrent and t.target not in sources for t in self.transitions]
        )
        times = events.times
        ends = pd.Series(np.where(times.has_event & is_final[transition], times.end, np.inf))
        is_late = times.end > ends.groupby(subject).transform("min").to_numpy() * (1 + SAME_TIME)
        if is_late.any():
            raise InputError(
                f"The event table has time at risk after a terminal event for "
                f"{name(subject[is_late])}. End all of a subject's rows there."
            )


def learn_process(events: Events, subject: Array, recurrent: Any) -> Process:
    if not (recurrent is None or (isinstance(recurrent, str) and recurrent in ("calendar", "gap"))):
        raise unknown("choice of recurrent", recurrent, ("calendar", "gap"))
    overlaps, follows = _clashes(events, subject, events.cause)
    if recurrent and not follows.any():
        raise InputError(
            "recurrent was given, but no subject is at risk again after an event. It needs a "
            "Surv(start, stop, event) row for each wait."
        )
    strata = dict.fromkeys(column for expr in events.formula.strata for column in columns_in(expr))
    marks = [c for c in strata if (overlaps | follows).any() and _varies(events, c, subject)]
    keys = np.column_stack([*map(events.table.codes, marks), events.cause])
    _, first, transition = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    states = _states(events, transition) if marks and not recurrent else None
    repeats = _repeats(events, subject, transition)

    transitions = []
    for j, row in enumerate(first):
        columns = {column: _plain(events.table.frame[column].iloc[row]) for column in marks}
        cause = int(events.cause[row])
        name = (
            ", ".join([*map(_label, columns.values()), *events.causes[cause : cause + 1]])
            or "event"
        )
        source, target = states[j] if states else (EVENT_FREE, name)
        is_recurrent = bool(recurrent and repeats[transition == j].any())
        transitions.append(Transition(name, source, target, columns, cause, is_recurrent))
    return Process(tuple(transitions), recurrent, has_history=bool(follows.any() or states))


def with_columns(
    process: Process, events: Events, subject: Array, columns: Sequence[str]
) -> Process:
    """Learn which of the model's columns depend on the transition, as well as on the subject."""
    if not process.transitions[0].columns:
        return process
    transition = process.of_rows(events)
    moment = np.unique(subject + 1j * events.times.entry, return_inverse=True)[1]
    marks = [c for c in columns if not _varies(events, c, transition)]
    tied = [c for c in columns if c not in marks and _varies(events, c, moment)]
    rows = events.table.frame.iloc[np.unique(transition, return_index=True)[1]]
    transitions = [
        replace(t, columns=t.columns | {c: _plain(rows[c].iloc[j]) for c in marks})
        for j, t in enumerate(process.transitions)
    ]
    return replace(process, transitions=tuple(transitions), tied_columns=tuple(tied))


def clock_origins(process: Process, events: Events, subject: Array, transition: Array) -> Array:
    """When each row's baseline hazard starts. Rows are sorted by subject, transition and time."""
    if process.recurrent != "gap":
        return np.zeros(len(subject))
    is_new = (np.diff(subject) != 0) | (np.diff(transition) != 0) | events.times.has_event[:-1]
    run_start = np.maximum.accumulate(np.arange(len(subject)) * np.r_[True, is_new])
    is_recurrent = np.array([t.is_recurrent for t in process.transitions])
    return events.times.entry[run_start] * is_recurrent[transition]


def _clashes(events: Events, subject: Array, kind: Array) -> tuple[Array, Array]:
    """The rows that overlap another of their subject and kind; those that follow an event."""
    order = np.lexsort([events.times.lower, events.times.entry, kind, subject])
    times = events.times[order]
    is_same = (np.diff(subject[order]) == 0) & (np.diff(kind[order]) == 0)
    is_after = times.entry[1:] >= times.lower[:-1] - SAME_TIME * times.end.max()
    overlaps = np.zeros(len(order), bool)
    overlaps[order[1:]] = is_same & ~(is_after & events.surv.is_start_stop)
    # An event of any cause in a factor status ends the row for all of them.
    return overlaps, _repeats(events, subject, kind * (not events.causes))


def _repeats(events: Events, subject: Array, kind: Array) -> Array:
    """The rows that begin after an event of their subject and kind."""
    times = events.times
    ends = pd.Series(np.where(times.has_event, times.end, np.inf))
    first_event = ends.groupby([subject, kind]).transform("min").to_numpy()
    is_after = times.entry >= first_event - SAME_TIME * times.end.max()
    return is_after & (times.lower > first_event) & events.surv.is_start_stop


def _overlap_message(events: Events, who: str) -> str:
    if events.surv.is_start_stop:
        return (
            f"The event table has rows that overlap in time for {who}. A subject's start/stop rows "
            "must follow one another, unless strata() tells their kinds of event apart."
        )
    return (
        f"The event table has more than one row for {who}. It needs one row per subject: was the "
        "table of visits passed by mistake? For covariates that change, write Surv(start, stop, "
        "event)."
    )


def _varies(events: Events, column: str, within: Array) -> bool:
    return bool(pd.Series(events.table.codes(column)).groupby(within).nunique().max() > 1)


def _states(events: Events, transition: Array) -> Sequence[tuple[str, str]] | None:
    """Each transition's two states, if the table has columns that give them."""
    frame = events.table.frame
    for pair in STATE_COLUMNS:
        if all(column in frame and not _varies(events, column, transition) for column in pair):
            rows = frame[list(pair)].iloc[np.unique(transition, return_index=True)[1]]
            return [(_label(source), _label(target)) for source, target in rows.to_numpy()]
    return None


def _plain(value: Any) -> Any:
    return value.item() if isinstance(value, np.generic) else value


def _label(value: Any) -> str:
    return label_of(value).strip()


def _labels(column: pd.Series) -> Array:
    codes, values = pd.factorize(column)
    return np.array([*map(_label, values), None], dtype=object)[codes]
