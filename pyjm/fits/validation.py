"""``cross_validate``: refit without each fold of subjects, so that scores are out of sample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import InputError, check_whole_number
from pyjm.fits.arguments import check_column_name
from pyjm.fits.event import CoxFit, cox_fit
from pyjm.fits.joint import JointFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.loading import event_fit
from pyjm.model.linear import Array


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

    def __repr__(self) -> str:
        return f"{len(self.fits)} folds of {len(self.folds)} subjects, for\n{self.fits[0]!r}"


@checks_keywords
def cross_validate(
    fit: JointFit | CoxFit, folds: int = 5, *, id_var: str | None = None, seed: int = 1
) -> CrossValidation:
    """Fit a joint or Cox model again without each of ``folds`` random groups of subjects.

    The same subjects and seed give the same folds, so two models can be compared on them.
    ``id_var`` names a Cox model's id column, unless that is its ``cluster()`` or is called ``id``.
    """
    check_whole_number("seed", seed, 0, 2**128)
    check_column_name("id_var", id_var)
    ids, subject = _subjects(fit, id_var)
    check_whole_number("folds", folds, 2, min(len(ids), 1000))
    fold = np.random.default_rng(seed).permutation(len(ids)) % folds
    fits = tuple(_refitted(fit, fold != j, subject) for j in range(folds))
    return CrossValidation(fits, pd.Series(fold, ids, name="fold"))


def _subjects(fit: Any, id_var: str | None) -> tuple[pd.Index, Array]:
    """The ids, and whose each row of the event table is."""
    if isinstance(fit, JointFit):
        cohort = fit._data.cohort
        assert cohort is not None
        if id_var not in (None, cohort.ids.name):
            raise InputError(f"This fit's id_var is {cohort.ids.name!r}, not {id_var!r}.")
        return cohort.ids, cohort.subject
    if not isinstance(fit, CoxFit):
        raise InputError(
            f"cross_validate takes a joint fit or a Cox fit, not a {type(fit).__name__}."
        )
    table = fit._events.table
    name = cox_id_column(fit._events, Table.of(table.original, table.title), id_var)
    if name is None:
        raise InputError("Say which column holds the subjects' ids, with id_var=.")
    ids, (subject,) = match_subjects([replace(table, id_column=name)])
    return ids, subject


def _refitted(fit: JointFit | CoxFit, is_kept: Array, subject: Array) -> JointFit | CoxFit:
    if isinstance(fit, CoxFit):
        return cox_fit(fit._events.formula.text, _rows(fit._events.table, is_kept[subject]))
    data = fit._data
    assert data.cohort is not None
    tables = [_rows(visits.outcome.table, is_kept[visits.subject]) for visits in data.visits]
    event = event_fit(fit._record, _rows(data.cohort.events.table, is_kept[subject]))
    return fit.update(mixed=data.inputs["mixed"].update(data=tables), event=event)


def cox_id_column(events: Events, table: Table, id_var: str | None) -> str | None:
    """The column that says whose each row is; None if each row is a subject of its own."""
    name = id_var or events.formula.cluster or ("id" if "id" in table.frame else None)
    if name is None:
        columns = [column for column in events.surv.columns if column in table.frame]
        follows_itself = (table.frame[columns] == table.frame[columns].shift()).all(axis=1)
        repeats = table.frame.duplicated(
            [*columns, *(c for c in events.covariates if c in table.frame)]
        )
        if events.surv.is_start_stop or max(follows_itself.mean(), repeats.mean()) > 0.3:
            raise InputError("A subject may have several rows here. Name their ids with id_var=.")
    return name


def _rows(table: Table, is_kept: Array) -> pd.DataFrame:
    return table.original.iloc[np.unique(table.frame.index[is_kept])]
