"""A binary event: its formula read against its table, which has a row per subject."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np

from pyjm.design.cohort import name_subjects
from pyjm.design.events import refuse_outcome_as_covariate, split_incomplete
from pyjm.design.identifiability import require_full_rank, separating_columns
from pyjm.design.responses import learn_levels, read_response
from pyjm.design.subjects import match_subjects
from pyjm.design.surv import NO_EVENT
from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, listing, warn
from pyjm.formula import (
    Call,
    Design,
    Expr,
    Formula,
    columns_in,
    deparse,
    is_strata,
    learn_design,
    parse_formula,
)
from pyjm.formula.evaluation import Memory
from pyjm.model.families import Family, Response
from pyjm.model.linear import Array
from pyjm.model.links import PROBIT


class _OneTrial(Family):
    """How the response is read. The link is chosen elsewhere."""

    valid_values = "0 or 1, True or False, or a factor with two levels"
    response = Response.SUCCESSES

    def is_valid(self, y: Array, extra: Array) -> Array:
        return np.isin(y, (0, 1)) & (extra == 1)


_ONE_TRIAL = _OneTrial("binary", PROBIT)


@dataclass(frozen=True)
class BinaryEventModel:
    """What has been learnt from the event table, and can be replayed on another."""

    formula: Formula
    design: Design
    levels: tuple[str, ...]  # of a response that is a factor; the second is the event
    memory: Memory  # of the response

    @property
    def response(self) -> Expr:
        assert self.formula.response is not None
        return self.formula.response

    @property
    def name(self) -> str:
        return deparse(self.response)

    @property
    def label(self) -> str:
        """The value of the response whose probability is modelled."""
        return self.levels[-1] if self.levels else "1"

    @property
    def in_words(self) -> str:
        """``macrosomia = 1``, or ``status != "alive"``."""
        is_condition = isinstance(self.response, Call) and self.label in ("1", "TRUE")
        return self.name if is_condition else f"{self.name} = {self.label}"

    @property
    def response_columns(self) -> Sequence[str]:
        return columns_in(self.response)

    @property
    def covariates(self) -> tuple[str, ...]:
        return tuple(self.formula.fixed.columns)

    def outcomes(self, table: Table) -> Array:
        """Each row's 0 or 1, with NaN where it is missing."""
        return _outcomes(self.response, self.levels, table, self.memory)

    def rows(self, table: Table, y: Array) -> "BinaryEvents":
        with table.blamed():
            W, offset = self.design.matrix(table.frame), self.design.offset(table.frame)
        table.require_finite(np.c_[W, offset], (*self.design.names, "The offset"))
        return BinaryEvents(
            **{spec.name: getattr(self, spec.name) for spec in fields(BinaryEventModel)},
            table=table,
            y=y,
            W=W,
            offset=offset,
            incomplete=table.take(np.zeros(0, int)),
        )


@dataclass(frozen=True)
class BinaryEvents(BinaryEventModel):
    table: Table  # the complete rows, in an order that does not depend on the user's
    y: Array
    W: Array  # (rows, g), with the intercept
    offset: Array
    incomplete: Table
    incomplete_columns: tuple[str, ...] = ()

    def take(self, rows: Array) -> Self:
        arrays = {name: getattr(self, name)[rows] for name in ("y", "W", "offset")}
        return replace(self, table=self.table.take(rows), **arrays)

    def check_estimable(self) -> None:
        names = self.design.names
        if np.ptp(self.y) == 0:
            raise InputError(
                f"{self.name} is the same for all {len(self.y)} subjects of the event table, so "
                "its probability cannot be modelled. Check how it is coded."
            )
        require_full_rank(self.W, names, "the event model")
        if len(culprits := separating_columns(self.W, 2 * self.y - 1)):
            named = [names[j] for j in culprits if self.design.assign[j] >= 0]
            raise InputError(
                f"In the event model, {listing(named)} separates those with an event from those "
                "without (a level may have only one kind), so its coefficient would be infinite. "
                "Merge levels, or remove the term."
            )

    def check_one_row_each(self) -> None:
        ids, subjects = match_subjects([self.table, self.incomplete])
        if len(repeated := np.flatnonzero(np.bincount(np.concatenate(subjects)) > 1)):
            raise InputError(
                f"The event table has more than one row for {name_subjects(ids, repeated)}, but a "
                "binary event has one row per subject. Is it the table of visits? If "
                f"{ids.name} is not the subjects' id, name that with + cluster(name)."
            )


def id_column(formula: Formula, table: Table) -> str | None:
    """Of an event model on its own. A joint model takes the name from the mixed model."""
    return formula.cluster or ("id" if "id" in table.frame else None)


def read_binary_events(text: str, data: Any) -> BinaryEvents:
    """Check what ``binary_fit`` was given, and set aside the incomplete rows."""
    formula = parse_formula(text)
    response, covariates = _checked_response(formula), tuple(formula.fixed.columns)
    refuse_outcome_as_covariate(response, columns_in(response), covariates, text)
    table = Table.of(data, "the event table")
    table = replace(table, id_column=id_column(formula, table))
    ids = [table.id_column] if table.id_column else []
    table = table.take(table.order([*columns_in(response), *covariates, *ids]))

    memory: Memory = {}
    levels = learn_levels(response, _ONE_TRIAL, table, memory, has_choice=False)
    y, gaps = _outcomes(response, levels, table, memory), table.gaps(formula.fixed)
    gaps[deparse(response)] = np.isnan(y)
    is_complete, missing = split_incomplete(gaps)
    complete = table.take(is_complete)
    with table.blamed():
        design = learn_design(formula.fixed, complete.frame)
    events = BinaryEventModel(formula, design, levels, memory).rows(complete, y[is_complete])
    events = replace(events, incomplete=table.take(~is_complete), incomplete_columns=missing)
    if table.id_column:
        events.check_one_row_each()
    events.check_estimable()
    _warn_if_reversed(events)
    return events


def _outcomes(response: Expr, levels: tuple[str, ...], table: Table, memory: Memory) -> Array:
    return read_response(response, _ONE_TRIAL, levels, table, memory, has_choice=False)[0]


def _checked_response(formula: Formula) -> Expr:
    response, fixed, text = formula.response, formula.fixed, formula.text
    if response is None:
        raise InputError(f"{text!r} has no response to the left of ~.")
    if isinstance(response, Call) and response.function == "Surv":
        raise InputError(
            f"In {text!r}: binary_fit() models whether an event happened, and not when. For "
            "Surv(), use cox_fit() or survreg()."
        )
    if formula.random:
        raise InputError(
            f"In {text!r}: an event model cannot have random effects. For a binary marker that "
            'is measured repeatedly, use mvglmer(families="binomial").'
        )
    if formula.strata or any(is_strata((v,)) for v in fixed.distinct_variables):
        raise InputError(
            f"In {text!r}: a binary event has no baseline hazard for strata() to split. Make it "
            "an ordinary covariate."
        )
    if not (fixed.intercept or fixed.variables):
        raise InputError(f"In {text!r}: binary_fit() needs an intercept or a covariate.")
    return response


def _warn_if_reversed(events: BinaryEvents) -> None:
    """R models the second level, which by the alphabet is "living" and "control"."""
    if events.label.casefold() in {*NO_EVENT, "control", "healthy", "normal", "negative"}:
        warn(
            f"As in R, the probability of the second level of {events.name} is modelled, and that "
            f'is {events.label!r}. For the other, write {events.name} == "{events.levels[0]}".',
            DataWarning,
        )
