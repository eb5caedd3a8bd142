"""Join the longitudinal tables to the event table, subject by subject."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.design.outcomes import Outcome
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.design.transitions import SAME_TIME, Process, learn_process
from pyjm.errors import DataWarning, InputError, count, listing, unknown, warn
from pyjm.formula import Factor, read_column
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


@dataclass(frozen=True)
class Cohort:
    ids: pd.Index
    time_var: str
    visits: tuple[Visits, ...]
    events: Events  # sorted by subject, transition and time
    subject: Array  # of each row of events
    transition: Array
    process: Process
    notes: tuple[str, ...] = ()  # what was left out or kept on request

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

    def name(self, subjects: Array) -> str:
        """``2 subjects (id 4, 9)``."""
        return name_subjects(self.ids, subjects)


def join(
    outcomes: Sequence[Outcome],
    events: Events,
    time_var: str,
    drop_subjects: bool,
    late_visits: str,
    recurrent: str | None,
) -> Cohort:
    if not isinstance(late_visits, str) or late_visits not in LATE_VISITS:
        raise unknown("choice of late_visits", late_visits, LATE_VISITS)
    tables = [outcome.table for outcome in outcomes]
    events = with_ids(events, str(tables[0].id_column))
    ids, (*visited, subject, incomplete) = match_subjects(
        [*tables, events.table, events.incomplete]
    )
    if not np.isin(subject, np.concatenate(visited)).any():
        raise InputError(
            f"No id is in both tables: the measurements are of {name_subjects(ids, visited[0])}, "
            f"and the event table has {name_subjects(ids, subject)}. Write the ids alike in both."
        )
    visits = [
        Visits(outcome, places, visit_times(outcome, time_var))
        for outcome, places in zip(outcomes, visited, strict=True)
    ]
    cohort = _assembled(ids, time_var, visits, events, subject, recurrent)
    is_kept, notes = _usable_subjects(cohort, incomplete, drop_subjects)
    if not is_kept.all():
        # A kind of event may go with those who are left out, so the kinds are learnt afresh.
        kept = with_subjects(cohort, is_kept)
        events = kept.events.without_empty_strata()
        cohort = _assembled(kept.ids, time_var, kept.visits, events, kept.subject, recurrent)
    cohort.events.check_estimable()
    settled = _settle_late_visits(replace(cohort, notes=notes), late_visits)
    _check_time_scales(cohort)
    return settled


def _assembled(
    ids: pd.Index,
    time_var: str,
    visits: Sequence[Visits],
    events: Events,
    subject: Array,
    recurrent: str | None,
) -> Cohort:
    process = learn_process(events, subject, recurrent)
    transition = process.of_rows(events)
    process.check_rows(events, subject, transition, partial(name_subjects, ids))
    order = np.lexsort([events.times.entry, transition, subject])
    return Cohort(
        ids, time_var, tuple(visits), events.take(order), subject[order], transition[order], process
    )


def _usable_subjects(
    cohort: Cohort, incomplete: Array, drop_subjects: bool
) -> tuple[Array, tuple[str, ...]]:
    """Who is kept, and the summary's notes on the rest."""
    is_kept, notes = np.ones(len(cohort.ids), bool), []
    for is_lost, problem in _unusable_subjects(cohort, incomplete):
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


def with_ids(events: Events, group: str) -> Events:
    name = events.formula.cluster or group
    if name not in events.table.frame:
        raise InputError(
            f"The event table has no column {name!r} to join it to the measurements by. If the "
            "subjects' id has another name there, add + cluster(that_name) to the event formula."
        )
    return replace(
        events,
        table=replace(events.table, id_column=name),
        incomplete=replace(events.incomplete, id_column=name),
    )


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


def _unusable_subjects(cohort: Cohort, incomplete: Array) -> list[tuple[Array, str]]:
    everyone = np.arange(len(cohort.ids))
    missing = listing(cohort.events.incomplete_columns)
    problems = [
        (np.isin(everyone, incomplete), f"{missing} is missing in the event table"),
        (~np.isin(everyone, cohort.subject), "there is no row in the event table"),
    ]
    for visits in cohort.visits:
        # A marker is needed for as long as a subject is at risk, whether or not it was measured.
        outcome = visits.outcome
        covariates = [name for name in outcome.covariates if name != cohort.time_var]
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


def with_subjects(cohort: Cohort, is_kept: Array) -> Cohort:
    place = (np.cumsum(is_kept) - 1).astype(np.int32)
    visits = [visits.take(is_kept[visits.subject]) for visits in cohort.visits]
    rows = is_kept[cohort.subject]
    return replace(
        cohort,
        ids=cohort.ids[is_kept],
        visits=tuple(replace(v, subject=place[v.subject]) for v in visits),
        events=cohort.events.take(rows),
        transition=cohort.transition[rows],
        subject=place[cohort.subject[rows]],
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
