"""Join the longitudinal tables to the event table, subject by subject."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.design.outcomes import Outcome
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.design.transitions import SAME_TIME, Process, learn_process
from pyjm.errors import DataWarning, InputError, check_choice, count, listing, warn
from pyjm.formula import Factor, Formula, read_column
from pyjm.formula.columns import no_column
from pyjm.model.linear import Array

LATE_VISITS = ("error", "drop", "keep")


@dataclass(frozen=True)
class Visits:
    """An outcome's rows, with whose they are and when."""

    outcome: Outcome
    subject: Array
    time: Array  # NaN is allowed in a row that is not used

    def take(self, rows: Array) -> "Visits":
        return Visits(self.outcome.take(rows), self.subject[rows], self.time[rows])


class EventRows(Protocol):
    """The rows of an event table, of either kind of event."""

    @property
    def formula(self) -> Formula: ...
    @property
    def table(self) -> Table: ...
    @property
    def incomplete(self) -> Table: ...
    @property
    def incomplete_columns(self) -> tuple[str, ...]: ...
    def take(self, rows: Array) -> Self: ...


E = TypeVar("E", bound=EventRows)


@dataclass(frozen=True)
class Roster(Generic[E]):
    """Subjects, with their visits and their rows of the event table."""

    ids: pd.Index
    time_var: str
    visits: tuple[Visits, ...]
    events: E
    subject: Array  # of each row of events
    notes: tuple[str, ...] = field(default=(), kw_only=True)  # what was left out or kept on request

    def name(self, subjects: Array) -> str:
        """``2 subjects (id 4, 9)``."""
        return name_subjects(self.ids, subjects)

    def only(self, is_kept: Array) -> Self:
        rows = is_kept[self.subject]
        return replace(
            self,
            ids=self.ids[is_kept],
            visits=visits_of(self.visits, is_kept),
            events=self.events.take(rows),
            subject=_renumbered(self.subject[rows], is_kept),
        )


@dataclass(frozen=True)
class Cohort(Roster[Events]):
    """Subjects who are followed in time. Their rows are sorted by subject, transition and time."""

    transition: Array
    process: Process

    @cached_property
    def end(self) -> Array:
        """The end of each subject's follow-up."""
        return np.maximum.reduceat(self.events.times.end, self._first_rows)

    @cached_property
    def entry(self) -> Array:
        return np.minimum.reduceat(self.events.times.entry, self._first_rows)

    @property
    def _first_rows(self) -> Array:
        return self.subject.searchsorted(np.arange(len(self.ids)))

    def lasting_until(self, time: float) -> "Cohort":
        """As if everyone were followed to this time, for the markers' sake."""
        times = self.events.times
        times = replace(times, lower=times.lower.clip(time), upper=times.upper.clip(time))
        return replace(self, events=replace(self.events, times=times))

    def only(self, is_kept: Array) -> Self:
        return replace(super().only(is_kept), transition=self.transition[is_kept[self.subject]])


def visits_of(visits: Sequence[Visits], is_kept: Array) -> tuple[Visits, ...]:
    """Those of some of the subjects, who are numbered afresh."""
    kept = [own.take(is_kept[own.subject]) for own in visits]
    return tuple(replace(own, subject=_renumbered(own.subject, is_kept)) for own in kept)


def _renumbered(subject: Array, is_kept: Array) -> Array:
    return (np.cumsum(is_kept) - 1).astype(np.int32)[subject]


def join(
    outcomes: Sequence[Outcome],
    events: Events,
    time_var: str,
    drop_subjects: bool,
    late_visits: str,
    recurrent: str | None,
) -> Cohort:
    check_choice("choice of late_visits", late_visits, LATE_VISITS)
    roster, incomplete = matched(outcomes, with_ids(events, outcomes[0].group), time_var)
    cohort = _assembled(roster, recurrent)
    needed = [outcome.covariates for outcome in outcomes]
    is_kept, notes = usable_subjects(cohort, incomplete, drop_subjects, needed)
    if not is_kept.all():
        # A kind of event may go with those who are left out, so the kinds are learnt afresh.
        kept = cohort.only(is_kept)
        cohort = _assembled(replace(kept, events=kept.events.without_empty_strata()), recurrent)
    cohort.events.check_estimable()
    settled = _settle_late_visits(replace(cohort, notes=notes), late_visits)
    _check_time_scales(cohort)
    return settled


def matched(outcomes: Sequence[Outcome], events: E, time_var: str) -> tuple[Roster[E], Array]:
    """Everyone who is in any table, and whose the event table's incomplete rows are."""
    tables = [outcome.table for outcome in outcomes]
    ids, (*visited, subject, incomplete) = match_subjects(
        [*tables, events.table, events.incomplete]
    )
    if not np.isin(subject, np.concatenate(visited)).any():
        raise InputError(
            f"No id is in both tables: the measurements are of {name_subjects(ids, visited[0])}, "
            f"and the event table has {name_subjects(ids, subject)}. Write the ids alike in both."
        )
    visits = tuple(
        Visits(outcome, places, visit_times(outcome, time_var))
        for outcome, places in zip(outcomes, visited, strict=True)
    )
    return Roster(ids, time_var, visits, events, subject), incomplete


def _assembled(roster: Roster[Events], recurrent: str | None) -> Cohort:
    events, subject = roster.events, roster.subject
    process = learn_process(events, subject, recurrent)
    transition = process.of_rows(events)
    process.check_rows(events, subject, transition, roster.name)
    order = np.lexsort([events.times.entry, transition, subject])
    rows = (events.take(order), subject[order], transition[order])
    return Cohort(roster.ids, roster.time_var, roster.visits, *rows, process)


def usable_subjects(
    cohort: Roster, incomplete: Array, drop_subjects: bool, needed: Sequence[Sequence[str]]
) -> tuple[Array, tuple[str, ...]]:
    """Who is kept, and the summary's notes on the rest.

    ``needed`` lists the columns without which each marker cannot enter the event model.
    """
    is_kept, notes = np.ones(len(cohort.ids), bool), []
    for is_lost, problem in _unusable_subjects(cohort, incomplete, needed):
        if (is_lost := is_lost & is_kept).any():
            is_kept &= ~is_lost
            if not (drop_subjects and is_kept.any()):
                raise InputError(
                    f"For {cohort.name(np.flatnonzero(is_lost))}, {problem}. Complete the data, or "
                    "pass drop_subjects=True to leave them out."
                )
            lost = count(is_lost.sum(), "subject")  # no ids, as a saved fit holds this note
            notes.append(f"Left out on request: {lost}, for whom {problem}.")
    return is_kept, tuple(notes)


def name_subjects(ids: pd.Index, subjects: Array) -> str:
    subjects = np.unique(subjects)
    return f"{count(len(subjects), 'subject')} ({ids.name} {listing(ids[subjects])})"


def with_ids(events: E, group: str) -> E:
    name = events.formula.cluster or group
    tables: dict[str, Any] = {
        "table": keyed_by(events.table, name),
        "incomplete": keyed_by(events.incomplete, name),
    }
    return replace(events, **tables)  # type: ignore[type-var]


def keyed_by(event_table: Table, name: str) -> Table:
    if name not in event_table.frame:
        raise InputError(
            f"The event table has no column {name!r} to join it to the measurements by. If the "
            "subjects' id has another name there, add + cluster(that_name) to the event formula. "
            f"{no_column(name, event_table.frame)}"
        )
    return replace(event_table, id_column=name)


def visit_times(outcome: Outcome, time_var: str) -> Array:
    table = outcome.table
    if not isinstance(time_var, str):
        raise InputError(f"time_var must be the name of the visit-time column, not {time_var!r}.")
    with table.blamed():
        time = read_column(table.frame, time_var)
    if isinstance(time, Factor):
        raise InputError(f"time_var must be a column of numbers, but {time_var!r} is a factor.")
    is_bad = outcome.is_used & ~np.isfinite(time)
    if is_bad.any():
        raise InputError(
            f"The visit time {time_var} is missing in {table.where(is_bad)}. Fill it in, or "
            "remove those rows."
        )
    return time


def _unusable_subjects(
    cohort: Roster, incomplete: Array, needed: Sequence[Sequence[str]]
) -> list[tuple[Array, str]]:
    everyone = np.arange(len(cohort.ids))
    missing = listing(cohort.events.incomplete_columns)
    problems = [
        (np.isin(everyone, incomplete), f"{missing} is missing in the event table"),
        (~np.isin(everyone, cohort.subject), "there is no row in the event table"),
    ]
    for visits, columns in zip(cohort.visits, needed, strict=True):
        # A marker is needed for as long as a subject is at risk, whether or not it was measured.
        outcome = visits.outcome
        covariates = [name for name in columns if name != cohort.time_var]
        known = visits.subject[_is_complete(outcome.table, covariates) | outcome.is_used]
        if set(covariates) <= set(cohort.events.table.frame):
            unseen = ~np.isin(cohort.subject, visits.subject)
            known = np.r_[
                known, cohort.subject[unseen & _is_complete(cohort.events.table, covariates)]
            ]
        problem = f"{outcome.name} cannot be modelled, as no visit gives {listing(covariates)}"
        problems.append((~np.isin(everyone, known), problem))
    return problems


def _is_complete(table: Table, columns: Sequence[str]) -> Array:
    return np.all(
        [np.ones(len(table), bool), *(table.codes(name) >= 0 for name in columns)], axis=0
    )


def _check_time_scales(cohort: Cohort) -> None:
    last_visit = max(v.time[v.outcome.is_used].max(initial=0) for v in cohort.visits)
    end = cohort.end.max()
    if 0 < 5 * min(last_visit, end) < max(last_visit, end):
        otherwise = " If they are, the markers are being extrapolated far past their data."
        warn(
            f"The last visit is at {cohort.time_var} = {last_visit:.4g}, but follow-up runs to "
            f"{end:.4g}. Visit times and event times must be in the same unit."
            + (otherwise if last_visit < end else ""),
            DataWarning,
        )


def _settle_late_visits(cohort: Cohort, choice: str) -> Cohort:
    end = cohort.end + SAME_TIME * cohort.end.max()
    settled, notes = [], list(cohort.notes)
    for visits in cohort.visits:
        outcome = visits.outcome
        is_late = outcome.is_used & (visits.time > end[visits.subject])
        if is_late.any() and choice == "error":
            units = " Are the two times in the same unit?" * int(is_late.mean() > 0.25)
            raise InputError(
                f"{cohort.time_var} is after the event or censoring time in "
                f"{outcome.table.where(is_late)}.{units} Correct the times, or pass "
                'late_visits="drop" or late_visits="keep".'
            )
        if is_late.any():
            done = "Kept" if choice == "keep" else "Left out"
            late = count(is_late.sum(), "measurement")
            notes.append(f"{done} on request: {late} of {outcome.name} after follow-up ended.")
        settled.append(visits.take(~is_late) if choice == "drop" else visits)
    return replace(cohort, visits=tuple(settled), notes=tuple(notes))
