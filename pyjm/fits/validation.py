"""``cross_validate``: refit without each fold of subjects, so that scores are out of sample."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.events import Events
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import InputError, check_whole_number
from pyjm.fits.event import CoxFit, cox_fit, survreg
from pyjm.fits.joint import JointFit
from pyjm.fits.keywords import checks_keywords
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
    if isinstance(fit, JointFit):
        data = fit._data
        assert data.cohort is not None
        ids, events, subject = data.ids, data.cohort.events, data.cohort.subject
    elif isinstance(fit, CoxFit):
        events = fit._events
        if not (
            name := cox_id_column(
                events, replace(events.table, frame=events.table.original), id_var
            )
        ):
            raise InputError("Say which column holds the subjects' ids, with id_var=.")
        ids, (subject,) = match_subjects([replace(events.table, id_column=name)])
    else:
        raise InputError(
            f"cross_validate takes a joint fit or a Cox fit, not a {type(fit).__name__}."
        )
    check_whole_number("folds", folds, 2, min(len(ids), 1000))
    fold = np.random.default_rng(seed).permutation(len(ids)) % folds

    def without(j: int) -> Any:
        rows = _rows(events.table, fold[subject] != j)
        if isinstance(fit, CoxFit):
            return cox_fit(events.formula.text, rows)
        calls = fit._record.calls
        fitter = survreg if "survreg" in calls else cox_fit
        tables = [_rows(v.outcome.table, fold[v.subject] != j) for v in data.visits]
        return fit.update(
            mixed=data.inputs["mixed"].update(data=tables),
            event=fitter(data=rows, **calls[fitter.__name__]),
        )

    return CrossValidation(tuple(map(without, range(folds))), pd.Series(fold, ids, name="fold"))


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
