"""New subjects of a fit with a binary event: their measurements, and their covariates."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import jax
import numpy as np
import pandas as pd

from pyjm.design.binary import BinaryModel
from pyjm.design.binary_events import id_column
from pyjm.design.cohort import Roster, keyed_by, name_subjects
from pyjm.design.newdata import (
    NewSubjects,
    check_same_subjects,
    covariate_history,
    read_tables,
    read_visits,
)
from pyjm.design.outcomes import MarkerModel
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, listing, warn
from pyjm.formula import columns_in
from pyjm.model.binary import BinaryData
from pyjm.model.linear import Array


@dataclass(frozen=True)
class BinarySubjects(NewSubjects):
    data: BinaryData = field(kw_only=True)

    def only(self, is_kept: Array) -> "BinarySubjects":
        kept = super().only(is_kept)
        return replace(self, ids=kept.ids, visits=kept.visits, data=some_of(self.data, is_kept))


def some_of(data: BinaryData, subjects: Array) -> BinaryData:
    return jax.tree.map(lambda values: values[..., subjects], data)


def read_binary_subjects(
    markers: Sequence[MarkerModel],
    model: BinaryModel,
    newdata: Any,
    event_data: Any,
    also: Sequence[str] = (),
    with_outcome: bool = False,
) -> BinarySubjects:
    """Covariates come from ``event_data`` if it is given, and otherwise from ``newdata``.

    The outcome is read only ``with_outcome``, for scoring. Otherwise it is 0 for everyone.
    """
    if markers:
        new, table, y = _with_markers(markers, model, newdata, event_data, also, with_outcome)
    else:
        new, table, y = _without_markers(model, newdata, event_data, with_outcome)
    _check_visit_times(model, new)
    gaps = table.gaps(model.event.formula.fixed, *(m.design.terms for m in model.modifiers))
    if (is_missing := gaps.any(axis=1).to_numpy()).any():
        raise InputError(
            f"{listing(gaps.columns[gaps.any()])} is missing in {table.title} for "
            f"{new.name(np.flatnonzero(is_missing))}. Fill it in, or remove those subjects."
        )
    everyone = np.arange(len(new.ids))
    roster = Roster(new.ids, new.time_var, new.visits, model.event.rows(table, y), everyone)
    return BinarySubjects(new.ids, new.time_var, new.visits, data=model.data(roster))


def subjects_of(table: Table) -> tuple[pd.Index, Array]:
    """The ids and whose each row is. With no id column, a row's label is its id."""
    if table.id_column:
        ids, (subject,) = match_subjects([table])
        return ids, subject
    positions, subject = np.unique(table.frame.index, return_inverse=True)
    return pd.Index(table.original.index[positions].to_flat_index(), name="id"), subject


def _with_markers(
    markers: Sequence[MarkerModel],
    model: BinaryModel,
    newdata: Any,
    event_data: Any,
    also: Sequence[str],
    with_outcome: bool,
) -> tuple[NewSubjects, Table, Array]:
    time_var, of_outcome = str(model.time_var), list(model.event.response_columns)
    needed = [*also, *(name for term in model.terms for name in term.columns)]
    if event_data is None:
        needed += [*model.covariates, *of_outcome * with_outcome]
        tables = read_tables(markers, time_var, newdata, needed)
        ids, subjects = match_subjects(tables)
        new = NewSubjects(ids, time_var, read_visits(markers, time_var, tables, subjects))
        return new, _covariates_in_visits(model, new), _outcomes_in_visits(model, new, with_outcome)

    table = Table.of(event_data, "event_data")
    table = keyed_by(table, model.event.formula.cluster or markers[0].group)
    if is_empty := getattr(newdata, "shape", ())[:1] == (0,):
        newdata = _blank_visits(markers, model, table, needed)
    tables = read_tables(markers, time_var, newdata, needed)
    ids, (*subjects, subject) = match_subjects([*tables, table])
    new = NewSubjects(ids, time_var, read_visits(markers, time_var, tables, subjects))
    check_same_subjects(replace(new, visits=()) if is_empty else new, subject)
    return new, *_one_row_each(model, ids, table, subject, with_outcome)


def _check_visit_times(model: BinaryModel, new: NewSubjects) -> None:
    first, last = model.visit_range
    middle, reach = (first + last) / 2, 1.5 * (last - first)
    far = [v.subject[v.outcome.is_used & (np.abs(v.time - middle) > reach)] for v in new.visits]
    if any(map(len, far)):
        warn(
            f"The fitted visits run from {model.time_var} = {first:.4g} to {last:.4g}, but there "
            f"are measurements far outside that for {new.name(np.concatenate(far))}. Check the "
            "unit, or leave those rows out: the curves are not known there.",
            DataWarning,
        )


def _blank_visits(
    markers: Sequence[MarkerModel], model: BinaryModel, events: Table, also: Sequence[str]
) -> pd.DataFrame:
    """For subjects who are yet to be seen: a visit each, with their covariates and no value."""
    covariates = dict.fromkeys([*also, *(name for marker in markers for name in marker.covariates)])
    blanks = {name: np.nan for marker in markers for name in columns_in(marker.response)}
    keys = {markers[0].group: events.column(str(events.id_column)), str(model.time_var): model.at}
    return pd.DataFrame(
        {n: events.column(n) if n in events.frame else np.nan for n in covariates} | blanks | keys
    )


def _without_markers(
    model: BinaryModel, newdata: Any, event_data: Any, with_outcome: bool
) -> tuple[NewSubjects, Table, Array]:
    if event_data is not None:
        raise InputError(
            "binary_fit() alone takes one table, newdata, and has no use for event_data."
        )
    table = Table.of(newdata, "newdata")
    table = replace(table, id_column=id_column(model.event.formula, table))
    ids, subject = subjects_of(table)
    return NewSubjects(ids, "", ()), *_one_row_each(model, ids, table, subject, with_outcome)


def _one_row_each(
    model: BinaryModel, ids: pd.Index, table: Table, subject: Array, with_outcome: bool
) -> tuple[Table, Array]:
    """A subject may have several rows, as long as they agree."""
    first = np.unique(subject, return_index=True)[1]
    for name in model.covariates:
        if (differs := table.codes(name) != table.codes(name)[first][subject]).any():
            raise InputError(
                f"In {table.title}, {name} has more than one value for "
                f"{name_subjects(ids, subject[differs])}. Give one row per subject."
            )
    y = _outcomes(model, ids, table, subject) if with_outcome else np.zeros(len(ids))
    return table.take(first), y


def _covariates_in_visits(model: BinaryModel, new: NewSubjects) -> Table:
    if new.time_var in model.covariates:
        raise InputError(
            f"{new.time_var} is the visit time in newdata, and is also a covariate of the event "
            "model. Give each subject's value of that in event_data."
        )
    table, history = covariate_history(new, model.covariates, is_constant=True)
    return replace(table, frame=history.rows, id_column=None)


def _outcomes_in_visits(model: BinaryModel, new: NewSubjects, with_outcome: bool) -> Array:
    if not with_outcome:
        return np.zeros(len(new.ids))
    columns = set(model.event.response_columns)
    visits = max(new.visits, key=lambda own: len(columns & set(own.outcome.table.frame)))
    return _outcomes(model, new.ids, visits.outcome.table, visits.subject)


def _outcomes(model: BinaryModel, ids: pd.Index, table: Table, subject: Array) -> Array:
    """Each subject's outcome, from whichever of their rows give it."""
    by_subject = pd.Series(model.event.outcomes(table)).groupby(subject)
    low, high = (ends.reindex(range(len(ids))) for ends in (by_subject.min(), by_subject.max()))
    for is_bad, problem in ((low.isna(), "is missing"), (low < high, "has both values")):
        if is_bad.any():
            raise InputError(
                f"In {table.title}, the outcome {model.event.name} {problem} for "
                f"{name_subjects(ids, np.flatnonzero(is_bad))}. Each subject who is scored needs "
                "one outcome."
            )
    return low.to_numpy()
