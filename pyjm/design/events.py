"""An event model: its formula read against its table."""

from dataclasses import dataclass, replace
from typing import Any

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
from pyjm.errors import InputError, listing
from pyjm.formula import (
    Design,
    Formula,
    as_factor,
    columns_in,
    deparse,
    evaluate,
    learn_design,
    parse_formula,
)
from pyjm.model.linear import Array

MAX_STRATA = 10_000


@dataclass(frozen=True)
class Events:
    formula: Formula
    surv: Surv
    design: Design
    table: Table  # the complete rows, in an order that does not depend on the user's
    incomplete: Table
    incomplete_columns: tuple[str, ...]
    times: Times
    W: Array  # (rows, g), with no intercept
    offset: Array
    stratum: Array  # each row's place in strata
    strata: tuple[str, ...]

    def take(self, rows: Array) -> "Events":
        used, stratum = np.unique(self.stratum[rows], return_inverse=True)
        return replace(
            self,
            table=self.table.take(rows),
            times=self.times[rows],
            W=self.W[rows],
            offset=self.offset[rows],
            stratum=stratum,
            strata=tuple(self.strata[s] for s in used),
        )

    def check_estimable(self) -> None:
        times, names = self.times, self.design.names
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
            return np.arange(len(self.table))
        return match_subjects([self.table])[1][0]

    def risk_sets(self) -> tuple[Array, Array]:
        """Each row is at risk at the event times first to last - 1, counted stratum by stratum."""
        # Times that differ only by rounding are tied, as in R.
        times, place = np.unique([self.times.entry, self.times.lower], return_inverse=True)
        rank = np.cumsum(np.diff(times, prepend=-1) > 1e-12 * times)
        entry, lower = rank[place].reshape(2, -1)
        # Complex numbers sort by their real part, and then by their imaginary part.
        stop = self.stratum + 1j * lower
        start = self.stratum + 1j * (np.minimum(entry, lower - 0.5) * self.surv.is_start_stop)
        event_times = np.unique(stop[self.times.is_exact])
        return event_times.searchsorted(start, "right"), event_times.searchsorted(stop, "right")


def read_events(text: str, data: Any) -> Events:
    """Check what ``cox_fit`` or ``survreg`` was given, and set aside the incomplete rows."""
    formula = parse_formula(text)
    surv = Surv.parse(formula.response)
    if formula.random:
        raise InputError(f"In {text!r}: an event model cannot have random effects.")
    covariates = (*formula.fixed.columns, *(n for e in formula.strata for n in columns_in(e)))
    refuse_outcome_as_covariate(surv, covariates, text)
    table = Table.of(data, "the event table", formula.cluster)
    surv_columns = [name for expr in surv.arguments.values() for name in columns_in(expr)]
    clusters = [formula.cluster] if formula.cluster else []
    table = table.sorted_by([*surv_columns, *covariates, *clusters])

    times = surv.read(table)
    gaps = table.gaps(formula.fixed, *formula.strata)
    gaps[deparse(surv.call)] = times.is_missing
    is_complete = ~gaps.any(axis=1).to_numpy()
    missing = tuple(gaps.columns[gaps.any()])
    if not is_complete.any():
        raise InputError(f"No row of the event table is complete: {listing(missing)} is missing.")

    complete = table.take(is_complete)
    if formula.cluster:
        match_subjects([complete])  # refuses missing ids
    with table.blamed():
        design = learn_design(formula.fixed, complete.frame, drop_intercept=True)
        W, offset = design.matrix(complete.frame), design.offset(complete.frame)
        stratum, strata = _strata(formula, complete)
    complete.require_finite(np.c_[W, offset], (*design.names, "The offset"))
    return Events(
        formula,
        surv,
        design,
        complete,
        table.take(~is_complete),
        missing,
        times[is_complete],
        W,
        offset,
        stratum,
        strata,
    )


def refuse_outcome_as_covariate(surv: Surv, covariates: tuple[str, ...], text: str) -> None:
    outcome = {name for expr in surv.outcome_parts for name in columns_in(expr)}
    if surv.is_start_stop:  # as age is, in Surv(age, age + years, status)
        outcome -= set(columns_in(surv.arguments["time"]))
    if leaks := [name for name in covariates if name in outcome]:
        raise InputError(
            f"In {text!r}: {listing(leaks)} is part of the outcome {deparse(surv.call)}, so it "
            "cannot be a covariate. For a covariate or an effect that changes with time, use "
            "start/stop rows."
        )


def _strata(formula: Formula, table: Table) -> tuple[Array, tuple[str, ...]]:
    if not formula.strata:
        return np.zeros(len(table), int), ("",)
    factors = {deparse(expr): as_factor(evaluate(expr, table.frame)) for expr in formula.strata}
    codes = np.column_stack([factor.codes for factor in factors.values()])
    table.require_finite(np.where(codes < 0, np.nan, codes), list(factors))
    combinations, stratum = np.unique(codes, axis=0, return_inverse=True)
    if len(combinations) > MAX_STRATA:
        raise InputError(f"There are {len(combinations):,} strata; the limit is {MAX_STRATA:,}.")
    return stratum, tuple(
        ", ".join(
            f"{name}={f.levels[code]}" for (name, f), code in zip(factors.items(), row, strict=True)
        )
        for row in combinations
    )
