"""``cross_validate``: refit without each fold of subjects, so that scores are out of sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.design.subjects import match_subjects, places_among
from pyjm.design.tables import Table
from pyjm.errors import InputError, check_seed, check_whole_number
from pyjm.fits.arguments import check_column_name
from pyjm.fits.binary import BinaryFit
from pyjm.fits.event import CoxFit, cox_fit
from pyjm.fits.joint import BinaryJointFit, JointFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.loading import event_fit
from pyjm.fits.record import Data
from pyjm.formula.columns import no_column
from pyjm.model.linear import Array

Fit = JointFit | BinaryJointFit | CoxFit | BinaryFit


@dataclass(frozen=True, repr=False)
class CrossValidation:
    """Pass it to ``auc_jm`` and its kin in place of a fit.

    Each subject is then predicted by the fit that left them out.

    Attributes
    ----------
    fits
        One for each fold.
    folds
        Each subject's fold, from 0.
    """

    fits: tuple[Any, ...]
    folds: pd.Series

    def leaves_out(self, fold: int, ids: pd.Index) -> Array:
        """Which of these subjects the fold's fit has not seen."""
        return self.folds.to_numpy()[places_among(self.folds.index, ids, "the folds")] == fold

    def __repr__(self) -> str:
        return f"{len(self.fits)} folds of {len(self.folds)} subjects, for\n{self.fits[0]!r}"


@checks_keywords
def cross_validate(
    fit: Fit, folds: int = 5, *, id_var: str | None = None, seed: int = 1
) -> CrossValidation:
    """Fit a joint, Cox or binary model again without each of ``folds`` random groups of subjects.

    The same subjects and seed give the same folds, so two models can be compared on them.
    ``id_var`` names a Cox model's id column, unless that is its ``cluster()`` or is called ``id``.
    """
    check_seed(seed)
    check_column_name("id_var", id_var)
    ids, subject = _subjects(fit, id_var)
    check_whole_number("folds", folds, 2, min(len(ids), 1000))
    fold = np.random.default_rng(seed).permutation(len(ids)) % folds
    fits = tuple(_refitted(fit, fold != j, subject) for j in range(folds))
    return CrossValidation(fits, pd.Series(fold, ids, name="fold"))


def _subjects(fit: Any, id_var: str | None) -> tuple[pd.Index, Array]:
    """The ids, and whose each row of the event table is."""
    if isinstance(fit, BinaryFit) and not fit._events.table.id_column:
        raise InputError("Say which column holds the subjects' ids, with + cluster(name).")
    if isinstance(fit, JointFit | BinaryJointFit | BinaryFit):
        ids, cohort = fit._data.ids, fit._data.cohort
        if id_var not in (None, ids.name):
            raise InputError(f"This fit's id_var is {ids.name!r}, not {id_var!r}.")
        return ids, cohort.subject if cohort else np.arange(len(ids))
    if not isinstance(fit, CoxFit):
        raise InputError(
            "cross_validate takes a joint fit or a Cox fit, or the result of binary_fit(), not a "
            f"{type(fit).__name__}."
        )
    table = fit._events.table
    name = cox_id_column(fit._events, Table.of(table.original, table.title), id_var)
    if name is None:
        raise InputError("Say which column holds the subjects' ids, with id_var=.")
    ids, (subject,) = match_subjects([replace(table, id_column=name)])
    return ids, subject


def _refitted(fit: Fit, is_kept: Array, subject: Array) -> Fit:
    if isinstance(fit, CoxFit):
        return cox_fit(fit._events.formula.text, _rows(fit._events.table, is_kept[subject]))
    data = fit._data
    assert data.event_table is not None
    events = _rows(data.event_table, is_kept[subject])
    if isinstance(fit, BinaryFit):
        return fit.update(data=events)
    joined = fit._record.errors.outcomes if fit._record.errors else ()
    mixed = data.inputs["mixed"].update(data=_visit_tables(data, joined, is_kept))
    return fit.update(mixed=mixed, event=event_fit(fit._record, events))


def _visit_tables(data: Data, joined: Sequence[int], is_kept: Array) -> list[pd.DataFrame]:
    """The outcomes whose errors are ``joined`` must keep the same rows as each other."""
    tables = [visits.outcome.table for visits in data.visits]
    rows = [t.frame.index[is_kept[v.subject]] for t, v in zip(tables, data.visits, strict=True)]
    return [
        table.original.iloc[
            np.unique(np.hstack([rows[j] for j in (joined if k in joined else [k])]))
        ]
        for k, table in enumerate(tables)
    ]


def cox_id_column(events: Events, table: Table, id_var: str | None) -> str | None:
    """The column that says whose each row is; None if each row is a subject of its own."""
    name = id_var or events.formula.cluster or ("id" if "id" in table.frame else None)
    if name is None:
        columns = [column for column in events.surv.columns if column in table.frame]
        if not columns:
            raise no_column(events.surv.columns[0], table.frame)
        follows_itself = (table.frame[columns] == table.frame[columns].shift()).all(axis=1)
        repeats = table.frame.duplicated(
            [*columns, *(c for c in events.covariates if c in table.frame)]
        )
        if events.surv.is_start_stop or max(follows_itself.mean(), repeats.mean()) > 0.3:
            raise InputError("A subject may have several rows here. Name their ids with id_var=.")
    return name


def _rows(table: Table, is_kept: Array) -> pd.DataFrame:
    return table.original.iloc[np.unique(table.frame.index[is_kept])]
