"""Errors that are correlated within a visit: which measurements share one, and at which level."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.cohort import Visits
from pyjm.design.outcomes import Outcome
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, check_choice, count, listing, unknown, warn
from pyjm.formula import Factor, as_factor, read_column
from pyjm.formula.values import with_levels
from pyjm.model.linear import Array
from pyjm.model.skews import SKEWS
from pyjm.model.visit_errors import ErrorLaw, ErrorsInput

MAX_LEVELS = 50
_MIN_MEASUREMENTS = 5
_HAS_TAILS = {"normal": False, "t": True}


@dataclass(frozen=True)
class JointErrors:
    """Errors that are correlated across the Gaussian outcomes of a visit, for ``mvglmer``.

    A visit is a row of the table. Its error for outcome k is θ_k (ξ_k - Eξ) + ε_k, where
    ε ~ N(0, Σ / λ). docs/joint-errors.md has the details.

    Parameters
    ----------
    tails
        ``"normal"``, for λ = 1, or ``"t"``, for λ ~ gamma(ν/2, rate 1/2) at each visit.
    skew
        The law of ξ: ``"exponential"`` or ``"half_normal"``. With None there is no skew.
    by
        A column, such as the number of the scheduled visit, whose levels each have their own Σ.
    """

    tails: str = "normal"
    skew: str | None = None
    by: str | None = None

    def __new__(cls, *arguments: Any, **keywords: Any) -> "JointErrors":
        for name in keywords:
            if name not in cls.__dataclass_fields__:
                raise unknown("keyword", name, cls.__dataclass_fields__)
        return super().__new__(cls)

    def __post_init__(self) -> None:
        check_choice("choice of tails", self.tails, _HAS_TAILS)
        check_choice("skew", self.skew, [None, *SKEWS])
        if not isinstance(self.by, str | None):
            raise InputError(f"by must be the name of a column, not a {type(self.by).__name__}.")


@dataclass(frozen=True)
class ErrorsModel:
    """What has been learnt about the visits, and can be replayed on other subjects."""

    asked: JointErrors
    outcomes: tuple[int, ...]  # the places of the Gaussian outcomes
    levels: tuple[str, ...]  # one that is blank, without ``by``
    is_schedule: bool  # nobody has two visits at one level
    counts: tuple[int, ...]  # of the visits at each level
    # Each numeric column's mean at each level, by which a future visit is given a level
    level_means: Mapping[str, tuple[float, ...]]

    @property
    def by(self) -> str | None:
        return self.asked.by

    @property
    def law(self) -> ErrorLaw:
        skew = self.asked.skew
        return ErrorLaw(_HAS_TAILS[self.asked.tails], SKEWS[skew] if skew else None)

    @property
    def level_names(self) -> list[str]:
        """``visit = 1``; blank without ``by``."""
        return [f"{self.by} = {level}" if self.by else "" for level in self.levels]

    def input(self, visits: Sequence[Visits]) -> ErrorsInput:
        """The visits at which anything was measured, in an order set by their values alone."""
        joined = [visits[k].take(visits[k].outcome.is_used) for k in self.outcomes]
        _require_same_rows([visits[k].outcome for k in self.outcomes])
        # A row keeps its position in the user's table as its label.
        positions = [own.outcome.table.frame.index.to_numpy() for own in joined]
        rows = np.unique(np.concatenate(positions))
        places = [rows.searchsorted(own) for own in positions]

        subject, level, values = np.zeros(len(rows), np.int32), np.zeros(len(rows), np.int32), []
        for own, place in zip(joined, places, strict=True):
            outcome = own.outcome
            subject[place], level[place] = own.subject, self._level_codes(outcome.table)
            for column in (*map(outcome.table.codes, outcome.covariates), outcome.y):
                values.append(np.full(len(rows), np.inf))
                values[-1][place] = column
        order = np.lexsort([*values[::-1], level, subject])
        number = np.argsort(order).astype(np.int32)
        return ErrorsInput(
            law=self.law,
            outcomes=self.outcomes,
            visits=[number[place] for place in places],
            subject=subject[order],
            level=level[order],
            levels=len(self.levels),
            is_schedule=self.is_schedule,
        )

    def in_order(self, visits: Sequence[Visits]) -> tuple[Visits, ...]:
        """With rows in the order of the visits, which settles the ties in an outcome's own."""
        ordered = list(visits)
        for k, numbers in zip(self.outcomes, self.input(visits).visits, strict=True):
            place = np.full(len(visits[k].subject), np.inf)
            place[visits[k].outcome.is_used] = numbers
            ordered[k] = visits[k].take(np.lexsort([place, visits[k].subject]))
        return tuple(ordered)

    def _level_codes(self, table: Table) -> Array:
        if self.by is None or not len(table):
            return 0
        labels = _labels(table, self.by)
        with table.blamed():
            return with_levels(labels, self.levels, self.by).codes


def learn_errors(asked: Any, visits: Sequence[Visits]) -> ErrorsModel | None:
    """Check ``mvglmer``'s ``errors`` against the measurements that are to be fitted."""
    if asked is None:
        return None
    if not isinstance(asked, JointErrors):
        options = ", ".join(f"{spec.name}=..." for spec in fields(JointErrors))
        raise InputError(f"errors must be pyjm.JointErrors({options}) or None, not {asked!r}.")
    places = tuple(k for k, own in enumerate(visits) if own.outcome.family.is_normal)
    if not places:
        raise InputError(
            'JointErrors joins the outcomes of the "gaussian" family, and there are none. For '
            'heavy tails, use that family with JointErrors(tails="t").'
        )
    outcomes = [visits[k].outcome for k in places]
    _require_same_rows(outcomes)
    levels = ("",) if asked.by is None else _learn_levels(outcomes, asked.by)
    model = ErrorsModel(asked, places, levels, False, (), {})
    laid_out = model.input(visits)
    _check_counts(model, [outcome.name for outcome in outcomes], laid_out)
    cells = np.unique(np.c_[laid_out.subject, laid_out.level], axis=0)
    return replace(
        model,
        is_schedule=asked.by is not None and len(cells) == len(laid_out.subject),
        counts=tuple(np.bincount(laid_out.level).tolist()),
        level_means=_level_means(outcomes, asked.by, laid_out) if asked.by else {},
    )


def _level_means(
    outcomes: Sequence[Outcome], by: str, laid_out: ErrorsInput
) -> dict[str, tuple[float, ...]]:
    columns: dict[str, Array] = {}
    for outcome, numbers in zip(outcomes, laid_out.visits, strict=True):
        rows = outcome.table.frame[outcome.is_used]
        for name in (by, *outcome.covariates):
            if not isinstance(values := read_column(rows, name, trust_text=True), Factor):
                columns.setdefault(name, np.full(len(laid_out.level), np.nan))[numbers] = values
    means = pd.DataFrame(columns, index=laid_out.level).groupby(level=0).mean()
    return {name: tuple(means[name].tolist()) for name in columns}


def _labels(table: Table, by: str) -> Factor:
    table.check_spelling(by)
    with table.blamed():
        labels = as_factor(read_column(table.frame, by, trust_text=True))
    if (is_missing := labels.codes < 0).any():
        raise InputError(
            f"{by} is missing in {table.where(is_missing)}, so the errors there have no "
            "covariance. Fill it in, or remove those rows."
        )
    return labels


def _learn_levels(outcomes: Sequence[Outcome], by: str) -> tuple[str, ...]:
    used = [outcome.table.take(outcome.is_used) for outcome in outcomes]
    for table in used:
        _labels(table, by)
    # An outcome may lack a level that another has.
    frame = pd.concat([table.column(by) for table in used]).to_frame()
    levels = _labels(replace(used[0], frame=frame), by).used_levels()
    if len(levels) > MAX_LEVELS:
        raise InputError(
            f"by={by!r} has {len(levels):,} different values ({listing(levels, 3)}), and each "
            f"would have its own covariance; the limit is {MAX_LEVELS}. Name a column of labels, "
            "such as the number of the scheduled visit, or group the times with pd.cut()."
        )
    return levels


def _check_counts(model: ErrorsModel, names: Sequence[str], laid_out: ErrorsInput) -> None:
    is_measured = np.zeros((len(names), len(laid_out.level)), int)
    for k, own in enumerate(laid_out.visits):
        is_measured[k, own] = 1
    least, apart = max(_MIN_MEASUREMENTS, len(names) + 2), []
    for j, level in enumerate(model.level_names):
        here, where = is_measured[:, laid_out.level == j], f" where {level}" * bool(level)
        together = here @ here.T
        for name, size in zip(names, np.diagonal(together), strict=True):
            if size < least:
                raise InputError(
                    f"{name} has {count(size, 'measurement')}{where}, and its error covariance "
                    f"needs at least {least}."
                    + " Merge that level with another, or leave out by=."
                    * bool(level)
                )
        pairs = combinations(range(len(names)), 2)
        apart += [f"{names[k]} and {names[m]}{where}" for k, m in pairs if not together[k, m]]
    if apart:
        warn(
            f"No row has both {listing(apart, 3)}, so the correlation of their errors comes from "
            "the prior alone. A visit is one row: put its measurements side by side.",
            DataWarning,
        )


def _require_same_rows(outcomes: Sequence[Outcome]) -> None:
    """With a table for each outcome, a visit is known only by its position in them."""
    first, *others = outcomes
    for other in others:
        if reason := _difference(first.table, other.table):
            raise InputError(
                f"JointErrors must know which measurements share a visit, but the tables of "
                f"{first.name} and {other.name} are not the same visits row for row: {reason}. "
                "Merge them into one table with a row per visit, leaving blank what was not "
                'measured, as in pd.merge(a, b, how="outer").'
            )


def _difference(ours: Table, theirs: Table) -> str | None:
    if ours.original is theirs.original or ours.original.equals(theirs.original):
        return None
    a, b = (Table.of(table.original, table.title, table.id_column) for table in (ours, theirs))
    if not a.frame.index.equals(b.frame.index):
        return f"they have {len(a)} and {len(b)} rows"
    _, subjects = match_subjects([a, b])
    if (differs := subjects[0] != subjects[1]).any():
        return f"{a.id_column} differs in {a.where(differs)}"
    for name in a.frame.columns.intersection(b.frame.columns).drop(a.id_column):
        x, y = (table.column(name).astype(object) for table in (a, b))
        if (differs := ~((x.isna() & y.isna()) | x.eq(y))).any():
            return f"{name} differs in {a.where(differs)}"
    return None
