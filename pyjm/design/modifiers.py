"""The interaction of an association term: the columns u(t) that multiply it.

They come from the event table, except that the event time and the visit time run with the clock.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyjm.design.cohort import Cohort
from pyjm.design.curves import find_steps, time_steps
from pyjm.design.events import by_cause, refuse_times_as_covariate
from pyjm.design.intervals import Intervals
from pyjm.design.tables import Table
from pyjm.design.terms import Term, one_sided
from pyjm.design.timeline import moments
from pyjm.errors import InputError
from pyjm.formula import (
    Call,
    Design,
    Expr,
    Name,
    Terms,
    columns_in,
    deparse,
    evaluate,
    learn_design,
)
from pyjm.formula.syntax import walk
from pyjm.model.linear import Array


@dataclass(frozen=True)
class TimeVaryingEffect:
    """A coefficient that is a P-spline in time: α(t) = B(t)'α[columns]."""

    name: str
    columns: tuple[int, ...]  # among the interaction's
    variable: Call  # tve(time, df)
    design: Design

    def basis(self, times: Array) -> Array:
        clock = pd.DataFrame({columns_in(self.variable)[0]: times})
        return evaluate(self.variable, clock, self.design.memory)


@dataclass(frozen=True)
class Modifier:
    design: Design
    clocks: tuple[str, ...]  # the columns that are read as running time
    names: tuple[str, ...]  # of the coefficients
    effects: tuple[TimeVaryingEffect, ...]

    @property
    def covariates(self) -> list[str]:
        return [name for name in self.design.terms.columns if name not in self.clocks]

    def at(self, table: Table, rows: Array, times: Array) -> Array:
        """(a, M, R) for (M, R) times; the first axis of M has length one if time plays no part."""
        if not self.design.terms.variables:
            return np.ones((1, 1, len(rows)))
        times = times if self.clocks else times[:1]
        frame = _timed(
            self.design.terms, table, np.tile(rows, len(times)), self.clocks, times.ravel()
        )
        return self.design.matrix(frame).T.reshape(-1, *times.shape)

    def jumps(self, table: Table, intervals: Intervals) -> Array:
        def steps(step: Call) -> Array:
            def level(interval: Array, time: Array) -> Array:
                frame = _timed(self.design.terms, table, intervals.row[interval], self.clocks, time)
                return evaluate(step, frame, self.design.memory)

            found = find_steps(level, intervals.stop)
            return moments(intervals.subject[found.real.astype(int)], found.imag)

        variables = self.design.terms.distinct_variables
        calls = {call for v in variables for clock in self.clocks for call in time_steps(v, clock)}
        return np.concatenate([np.array([], complex), *map(steps, calls)])


def interaction_terms(term: Term) -> Terms:
    terms = one_sided(term.interaction or "~ 1", f"The interaction for {term.key}")
    if terms.offsets or not (terms.intercept or terms.variables):
        raise InputError(f"The interaction for {term.key} needs a term, and cannot have an offset.")
    return terms


def covariates_of(terms: Terms, cohort: Cohort) -> list[str]:
    return [name for name in terms.columns if name not in _clocks(cohort)]


def learn_modifier(term: Term, cohort: Cohort, intervals: Intervals) -> Modifier:
    terms, events = interaction_terms(term), cohort.events
    clocks = tuple(name for name in terms.columns if name in _clocks(cohort))
    refuse_times_as_covariate(events.surv, covariates_of(terms, cohort), str(term.interaction))
    # Splines of time are learnt from the event times, however follow-up was split into rows.
    times = cohort.end[intervals.subject]
    return modifier_of(term, events.table, intervals.row, clocks, times, events.causes)


def modifier_of(
    term: Term,
    table: Table,
    rows: Array,
    clocks: tuple[str, ...] = (),
    times: Array = None,
    causes: Sequence[str] = (),
) -> Modifier:
    """Learn a term's interaction from rows of the event table, with its clocks at these times."""
    terms = interaction_terms(term)
    covariates = [name for name in terms.columns if name not in clocks]
    is_missing = table.gaps(*map(Name, covariates)).any(axis=1)
    if is_missing.any():
        raise InputError(
            f"The interaction {term.interaction!r} has a missing value in "
            f"{table.where(is_missing)}. Fill it in, or remove those subjects."
        )
    with table.blamed():
        frame = _timed(terms, table, rows, clocks, times)
        splines = [v for v in terms.distinct_variables if _is_tve(v, clocks)]
        # A spline of its own already spans the constant.
        has_own = any(variables == (v,) for v in splines for variables in terms.variables)
        design = learn_design(terms, frame, drop_intercept=has_own)

    names = tuple(term.name + ("" if n == "(Intercept)" else f":{n}") for n in design.names)
    names = by_cause(names, causes)
    effects = [effect for spline in splines for effect in _effects(spline, design, names)]
    in_curves = [j for effect in effects for j in effect.columns]
    if len(set(in_curves)) < len(in_curves):
        raise InputError(f"In {term.interaction!r}: a term can have only one tve().")
    return Modifier(design, clocks, names, tuple(effects))


def _clocks(cohort: Cohort) -> set[str]:
    exit_time = cohort.events.surv.exit_time
    return {cohort.time_var, exit_time.name if isinstance(exit_time, Name) else cohort.time_var}


def _timed(
    terms: Terms, table: Table, rows: Array, clocks: tuple[str, ...], times: Array
) -> pd.DataFrame:
    covariates = [name for name in terms.columns if name not in clocks]
    return table.frame[covariates].iloc[rows].assign(**dict.fromkeys(clocks, times))


def has_tve(terms: Terms) -> bool:
    return any(map(_tve_calls, terms.distinct_variables))


def _tve_calls(variable: Expr) -> list[Call]:
    return [node for node in walk(variable) if isinstance(node, Call) and node.function == "tve"]


def _is_tve(variable: Expr, clocks: tuple[str, ...]) -> bool:
    calls = _tve_calls(variable)
    if calls and (calls != [variable] or calls[0].arguments[0] not in [Name(c) for c in clocks]):
        raise InputError(
            f"In {deparse(variable)}: tve() must stand by itself, and its first argument must be "
            "the name of the event time or of the visit time."
        )
    return bool(calls)


def _effects(spline: Expr, design: Design, names: tuple[str, ...]) -> list[TimeVaryingEffect]:
    """The columns of each curve: their names differ only in the number of the basis function."""
    assert isinstance(spline, Call)
    curves: dict[str, list[int]] = {}
    for j, name in enumerate(names):
        term = design.assign[j * len(design.names) // len(names)]  # a name for each cause
        if term >= 0 and spline in design.variables[term]:
            curves.setdefault(re.sub(rf":{re.escape(deparse(spline))}\d+", "", name), []).append(j)
    return [TimeVaryingEffect(name, tuple(js), spline, design) for name, js in curves.items()]
