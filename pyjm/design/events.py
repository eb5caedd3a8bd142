"""An event model: its formula read against its table.

With a factor status, each row of the table becomes one row for each cause, and each cause has its
own stratum and its own columns. So competing risks need nothing more of the code that follows.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from pyjm.design.identifiability import (
    cox_separating_columns,
    require_full_rank,
    separating_columns,
)
from pyjm.design.subjects import match_subjects
from pyjm.design.surv import Surv, Times
from pyjm.design.tables import Table
from pyjm.design.timeline import moments
from pyjm.errors import InputError, listing
from pyjm.formula import (
    Design,
    Expr,
    Formula,
    as_factor,
    columns_in,
    deparse,
    evaluate,
    is_strata,
    learn_design,
    parse_formula,
)
from pyjm.formula.evaluation import Memory
from pyjm.model.linear import Array

MAX_STRATA = 10_000
MAX_BASELINES = 30  # strata in a joint model
MAX_CAUSES = 20


@dataclass(frozen=True)
class EventModel:
    """What has been learnt from an event table, and can be replayed on another."""

    formula: Formula
    design: Design
    causes: tuple[str, ...]  # the kinds of event in a factor status, if there are several
    strata: tuple[str, ...]
    memory: Memory  # of the status and the strata

    @property
    def surv(self) -> Surv:
        return Surv.parse(self.formula.response, self.memory)

    @property
    def response_columns(self) -> Sequence[str]:
        return self.surv.columns

    @property
    def covariates(self) -> tuple[str, ...]:
        return _covariates(self.formula)

    @property
    def strata_columns(self) -> tuple[str, ...]:
        return _strata_columns(self.formula)

    @property
    def names(self) -> tuple[str, ...]:
        return by_cause([self.design.names[j] for j in self._columns], self.causes)

    @property
    def _columns(self) -> list[int]:
        """The design's columns, less those of strata() alone, which the baselines stand for."""
        terms = self.design.variables
        return [j for j, term in enumerate(self.design.assign) if not is_strata(terms[term])]

    def rows(self, table: Table, times: Times, cause: Array) -> "Events":
        """The design of rows that are each at risk of one cause."""
        with table.blamed():
            W = self.design.matrix(table.frame)[:, self._columns]
            offset = self.design.offset(table.frame)
            labels, stratum = _strata(self.formula, table, self.memory, self.causes, cause)
        names = [self.design.names[j] for j in self._columns]
        table.require_finite(np.c_[W, offset], (*names, "The offset"))
        if unseen := [label for label in labels if label not in self.strata]:
            raise InputError(f"The model has no baseline hazard for the stratum {listing(unseen)}.")
        place = {label: s for s, label in enumerate(self.strata)}
        return Events(
            **{spec.name: getattr(self, spec.name) for spec in fields(EventModel)},
            table=table,
            times=times,
            W=spread_by_cause(W.T, cause, self.causes).T,
            offset=offset,
            stratum=np.array([place[label] for label in labels])[stratum],
            cause=cause,
            incomplete=table.take(np.zeros(0, int)),
        )


@dataclass(frozen=True)
class Events(EventModel):
    table: Table  # the complete rows, in an order that does not depend on the user's
    times: Times
    W: Array  # (rows, g), with no intercept
    offset: Array
    stratum: Array  # each row's place in strata
    cause: Array
    incomplete: Table
    incomplete_columns: tuple[str, ...] = ()

    def take(self, rows: Array) -> Self:
        arrays = {
            name: getattr(self, name)[rows] for name in ("times", "W", "offset", "stratum", "cause")
        }
        return replace(self, table=self.table.take(rows), **arrays)

    def without_empty_strata(self) -> Self:
        used, stratum = np.unique(self.stratum, return_inverse=True)
        return replace(self, stratum=stratum, strata=tuple(self.strata[s] for s in used))

    def check_estimable(self) -> None:
        times, names = self.times, self.names
        if not times.has_event.any():
            raise InputError(
                f"There are no events in {deparse(self.surv.call)}: all {len(self.table)} rows of "
                "the event table are censored. Check how the status is coded."
            )
        if times.end.max() == 0:
            raise InputError(f"Every time in {deparse(self.surv.call)} is zero.")
        if not (times.is_exact | (times.lower > 0)).any():
            raise InputError(
                f"Nobody in {deparse(self.surv.call)} is known to have been free of the event at "
                "any time, so its rate has no finite estimate. Check how the status is coded."
            )
        # Each stratum has its own baseline hazard, which takes the place of an intercept.
        within = self.W - pd.DataFrame(self.W).groupby(self.stratum).transform("first").to_numpy()
        part = "the event model" + " (within strata)" * (len(self.strata) > 1)
        require_full_rank(within, names, part)
        if names and len(culprits := self._separating_columns()):
            raise InputError(
                f"In the event model, {listing(names[j] for j in culprits)} separates those with "
                "an event from those without (a level may have no events), so its hazard ratio "
                "would be zero or infinite. Merge levels, or remove the term."
            )

    def _separating_columns(self) -> Array:
        times = self.times
        if (times.is_exact == times.has_event).all():
            return cox_separating_columns(self.W, *self.risk_sets(), times.is_exact)
        levels = np.eye(len(self.strata))[self.stratum]
        edge = 1.0 * (times.has_event & (times.lower == 0)) - ~times.has_event
        culprits = separating_columns(np.c_[self.W, levels], edge)
        return culprits[culprits < self.W.shape[1]]

    def clusters(self) -> Array:
        """The cluster of each row: its own, unless the formula has a cluster() term."""
        if self.formula.cluster is None:
            return pd.factorize(self.table.frame.index)[0]
        return match_subjects([self.table])[1][0]

    def risk_sets(self) -> tuple[Array, Array]:
        """Each row is at risk at the event times first to last - 1, counted stratum by stratum."""
        # Times that differ only by rounding are tied, as in R.
        times, place = np.unique([self.times.entry, self.times.lower], return_inverse=True)
        rank = np.cumsum(np.diff(times, prepend=-1) > 1e-12 * times)
        entry, lower = rank[place].reshape(2, -1)
        stop = moments(self.stratum, lower)
        start = moments(self.stratum, np.minimum(entry, lower - 0.5) * self.surv.is_start_stop)
        event_times = np.unique(stop[self.times.is_exact])
        return event_times.searchsorted(start, "right"), event_times.searchsorted(stop, "right")


def by_cause(names: Sequence[str], causes: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{name}:{cause}" for name in names for cause in causes) or tuple(names)


def spread_by_cause(columns: Array, cause: Array, causes: Sequence[str]) -> Array:
    """(columns, ..., rows) with each column once per cause, and zero in the other causes' rows."""
    if not causes:
        return columns
    spread = [column * (cause == c) for column in columns for c in range(len(causes))]
    return np.reshape(spread, (len(spread), *columns.shape[1:]))


def read_events(text: str, data: Any) -> Events:
    """Check what ``cox_fit`` or ``survreg`` was given, and set aside the incomplete rows."""
    formula = parse_formula(text)
    memory: Memory = {}
    surv, covariates = Surv.parse(formula.response, memory), _covariates(formula)
    if formula.random:
        raise InputError(f"In {text!r}: an event model cannot have random effects.")
    refuse_times_as_covariate(surv, covariates, text)
    table = Table.of(data, "the event table", formula.cluster)
    clusters = [formula.cluster] if formula.cluster else []
    table = table.take(table.order([*surv.columns, *covariates, *clusters]))

    gaps = table.gaps(formula.fixed, *formula.strata)
    gaps[deparse(surv.call)] = surv.read(table).is_missing
    is_complete, missing = split_incomplete(gaps)
    complete = table.take(is_complete)
    if formula.cluster:
        match_subjects([complete])  # refuses missing ids

    causes = surv.causes(complete)
    if len(causes) > MAX_CAUSES:
        raise InputError(f"The status has {len(causes)} kinds of event; the limit is {MAX_CAUSES}.")
    rows, times, cause = rows_by_cause(surv, complete, causes)
    with table.blamed():
        design = learn_design(formula.fixed, complete.frame, drop_intercept=True)
        strata, _ = _strata(formula, rows, memory, causes, cause)
    events = EventModel(formula, design, causes, strata, memory).rows(rows, times, cause)
    return replace(events, incomplete=table.take(~is_complete), incomplete_columns=missing)


def split_incomplete(gaps: pd.DataFrame) -> tuple[Array, tuple[str, ...]]:
    """Which rows of the event table are complete, and what the others lack."""
    is_complete, missing = ~gaps.any(axis=1).to_numpy(), tuple(gaps.columns[gaps.any()])
    if not is_complete.any():
        raise InputError(f"No row of the event table is complete: {listing(missing)} is missing.")
    return is_complete, missing


def rows_by_cause(surv: Surv, table: Table, causes: Sequence[str]) -> tuple[Table, Times, Array]:
    """The table's rows once for each cause, with their times and the number of that cause."""
    times, kinds = surv.read(table), max(len(causes), 1)
    row, cause = np.divmod(np.arange(len(table) * kinds), kinds)
    times = times[row]
    if causes:
        is_own = surv.cause_of_rows(table, causes)[row] == cause
        times = replace(times, upper=np.where(is_own | times.is_missing, times.upper, np.inf))
    return table.take(row), times, cause


def refuse_times_as_covariate(surv: Surv, covariates: Sequence[str], text: str) -> None:
    outcome = {name for expr in surv.outcome_parts for name in columns_in(expr)}
    if surv.is_start_stop:  # as age is, in Surv(age, age + years, status)
        outcome -= set(columns_in(surv.arguments["time"]))
    remedy = " For a covariate or an effect that changes with time, use start/stop rows."
    refuse_outcome_as_covariate(surv.call, outcome, covariates, text, remedy)


def refuse_outcome_as_covariate(
    response: Expr, columns: Collection[str], covariates: Sequence[str], text: Any, remedy: str = ""
) -> None:
    if leaks := [name for name in covariates if name in columns]:
        raise InputError(
            f"In {text!r}: {listing(leaks)} is part of the outcome {deparse(response)}, so it "
            f"cannot be a covariate.{remedy}"
        )


def _covariates(formula: Formula) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*formula.fixed.columns, *_strata_columns(formula)]))


def _strata_columns(formula: Formula) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for expr in formula.strata for name in columns_in(expr)))


def _strata(
    formula: Formula, table: Table, memory: Memory, causes: Sequence[str], cause: Array
) -> tuple[tuple[str, ...], Array]:
    """The labels of the strata that occur, and each row's place among them."""
    factors = {deparse(e): as_factor(evaluate(e, table.frame, memory)) for e in formula.strata}
    codes = np.column_stack([*(factor.codes for factor in factors.values()), cause])
    table.require_finite(np.where(codes < 0, np.nan, codes), [*factors, "cause"])
    combinations, stratum = np.unique(codes, axis=0, return_inverse=True)
    if len(combinations) > MAX_STRATA:
        raise InputError(f"There are {len(combinations):,} strata; the limit is {MAX_STRATA:,}.")
    levels = [[f"{name}={level}" for level in f.levels] for name, f in factors.items()]
    levels += [list(causes)] * bool(causes)
    labels = [
        ", ".join(part[code] for part, code in zip(levels, row, strict=False))
        for row in combinations
    ]
    return tuple(labels), stratum
