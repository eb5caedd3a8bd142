"""A longitudinal outcome: its formula read against its table."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.identifiability import require_full_rank, separating_columns
from pyjm.design.responses import learn_levels, read_family, read_response
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, count, listing, unknown, warn
from pyjm.formula import (
    Design,
    Expr,
    Formula,
    columns_in,
    deparse,
    learn_design,
    parse_formula,
)
from pyjm.formula.evaluation import Memory
from pyjm.model.families import Family
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.markers import Measurements
from pyjm.model.standardise import MarkerInput

MAX_RANDOM_EFFECTS = 100


@dataclass(frozen=True)
class MarkerModel:
    """What has been learnt about an outcome, and can be replayed on other rows."""

    formula: Formula
    family: Family
    fixed: Design
    random: tuple[Design, ...]
    levels: tuple[str, ...]  # of a response that is a factor
    memory: Memory  # of the response

    @property
    def response(self) -> Expr:
        assert self.formula.response is not None
        return self.formula.response

    @property
    def name(self) -> str:
        return deparse(self.response)

    @property
    def group(self) -> str:
        return self.formula.random[0].group

    @property
    def covariates(self) -> tuple[str, ...]:
        return _covariates(self.formula)

    @property
    def beta_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}: {name}" for name in self.fixed.names)

    @property
    def own_names(self) -> list[str]:
        """Of β and then of φ, without the outcome's name."""
        family = self.family
        return [*self.fixed.names, *["sigma"] * family.has_sigma, *(s.name for s in family.shapes)]

    @property
    def random_names(self) -> tuple[str, ...]:
        return tuple(name for block in self.random for name in block.names)

    @property
    def reference_levels(self) -> dict[str, str]:
        designs = (self.fixed, *self.random)
        return {name: level for d in designs for name, level in d.reference_levels.items()}

    def predictor(self, rows: pd.DataFrame) -> LinearPredictor:
        Z = np.hstack([block.matrix(rows) for block in self.random])
        return LinearPredictor(self.fixed.matrix(rows).T, Z.T, self.fixed.offset(rows))

    def read(self, table: Table, y: Array, extra: Array, is_used: Array) -> "Outcome":
        return Outcome(
            **{spec.name: getattr(self, spec.name) for spec in fields(MarkerModel)},
            table=table,
            y=np.where(is_used, y, np.nan),
            extra=extra,
            missing_responses=int(np.isnan(y).sum()),
            missing_covariates=int((~np.isnan(y) & ~is_used).sum()),
        )


@dataclass(frozen=True)
class Outcome(MarkerModel):
    table: Table  # every row, in an order that does not depend on the user's
    y: Array  # for each row; NaN where the row is not used
    extra: Array
    missing_responses: int
    missing_covariates: int

    @property
    def is_used(self) -> Array:
        return ~np.isnan(self.y)

    def take(self, rows: Array) -> "Outcome":
        return replace(self, table=self.table.take(rows), y=self.y[rows], extra=self.extra[rows])

    def measurements(self, subject: Array) -> Measurements:
        """The used rows as arrays."""
        used = self.take(self.is_used)
        with used.table.blamed():
            predictor = self.predictor(used.table.frame)
        columns = np.vstack([predictor.X, predictor.Z, predictor.offset]).T
        used.table.require_finite(columns, (*self.fixed.names, *self.random_names, "The offset"))
        constant = self.family.constant(used.y, used.extra)
        return Measurements(
            self.family, subject[self.is_used], used.y, used.extra, predictor, constant
        )

    def marker_input(self, subject: Array) -> MarkerInput:
        """The measurements, once it is seen that they can estimate every coefficient."""
        if not self.is_used.any():
            raise InputError(f"No measurement of {self.name} is left to fit.")
        data = self.measurements(subject)
        used = self.take(self.is_used)
        used._check_family()
        used._check_estimable(data.predictor)
        return MarkerInput(data, self.beta_names, [len(block.names) for block in self.random])

    def _check_family(self) -> None:
        outcome = f"{self.name}, with the {self.family.name} family,"
        if self.family.needs_intercept and not self.formula.fixed.intercept:
            raise InputError(f"{outcome} needs an intercept. Remove the 0 or -1 from its formula.")
        if need := self.family.lacks(self.y, self.extra):
            raise InputError(f"{outcome} needs {need}.")
        if taken := set(self.fixed.names) & set(self.own_names[len(self.fixed.names) :]):
            raise InputError(
                f"{outcome} has a parameter called {listing(taken)}, and so cannot have a "
                f"covariate of that name. Rename the column, or write I({min(taken)})."
            )

    def _check_estimable(self, predictor: LinearPredictor) -> None:
        rows = self.family.depends_on_eta(self.y)
        X, Z, edge = predictor.X.T[rows], predictor.Z.T[rows], self.family.edge(self.y, self.extra)
        where = self.name if rows.all() else f"{self.name} (in the rows that depend on them)"
        require_full_rank(X, self.fixed.names, f"the fixed effects of {where}")
        require_full_rank(Z, self.random_names, f"the random effects of {where}")
        if len(np.unique(np.c_[self.y, self.extra], axis=0)) == 1:
            raise InputError(
                f"{self.name} has the same value in every row, so it cannot be fitted."
            )
        if len(culprits := separating_columns(X, edge[rows])):
            raise InputError(
                f"{self.name} is perfectly predicted by "
                f"{listing(self.fixed.names[j] for j in culprits)} in some of its rows "
                "(separation), so the estimate would be infinite. Merge levels, or remove the term."
            )


def read_outcomes(formulas: Any, data: Any, families: Any, drop_subjects: bool) -> list[Outcome]:
    """Check what ``mvglmer`` was given. One table, or one family, serves for all the outcomes."""
    parsed = [parse_formula(text) for text in _as_list(formulas)]
    if not parsed:
        raise InputError("Give at least one formula, such as 'y ~ time + (time | id)'.")
    group = _grouping_variable(parsed)
    families = one_each("families", "gaussian" if families is None else families, len(parsed))
    tables = one_each("data", data, len(parsed))
    outcomes = [
        _read_outcome(formula, read_family(family), table, group, drop_subjects)
        for formula, family, table in zip(parsed, families, tables, strict=True)
    ]
    names = [outcome.name for outcome in outcomes]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"Two formulas have the response {listing(repeated)}, so their results could not be "
            "told apart. Rename one of the columns."
        )
    if (q := sum(len(outcome.random_names) for outcome in outcomes)) > MAX_RANDOM_EFFECTS:
        raise InputError(f"There are {q} random effects; the limit is {MAX_RANDOM_EFFECTS}.")
    return outcomes


def _as_list(value: Any) -> list[Any]:
    return list(value) if isinstance(value, list | tuple) else [value]


def one_each(keyword: str, value: Any, size: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * size
    if len(value) != size:
        raise InputError(
            f"There are {count(size, 'formula')} but {keyword} has length {len(value)}. Give a "
            "list with one entry per formula, or one value for all."
        )
    return list(value)


def _grouping_variable(formulas: Sequence[Formula]) -> str:
    for formula in formulas:
        if formula.response is None:
            raise InputError(f"{formula.text!r} has no response to the left of ~.")
        if not formula.random:
            raise InputError(f"{formula.text!r} has no random effects. Add a term like (1 | id).")
        if formula.strata or formula.cluster:
            raise InputError(f"In {formula.text!r}: strata() and cluster() are for event models.")
    groups = list(dict.fromkeys(block.group for formula in formulas for block in formula.random))
    if len(groups) > 1:
        raise InputError(
            f"The random effects have more than one grouping factor: {listing(groups)}. Only one "
            "is supported: the subject, under the same name in every formula."
        )
    return groups[0]


def _covariates(formula: Formula) -> tuple[str, ...]:
    parts = (formula.fixed, *(block.terms for block in formula.random))
    return tuple(dict.fromkeys(name for terms in parts for name in terms.columns))


def _read_outcome(
    formula: Formula, family: Family, data: Any, group: str, drop_subjects: bool
) -> Outcome:
    assert formula.response is not None
    name = deparse(formula.response)
    table = Table.of(data, f"the data for {name}", id_column=group)
    table.check_spelling(group)
    _, (subject,) = match_subjects([table])
    columns = (*_covariates(formula), *columns_in(formula.response))
    table = table.take(table.order(columns, first=subject))

    memory: Memory = {}
    levels = learn_levels(formula.response, family, table, memory)
    family = family.with_levels(levels)
    y, extra = read_response(formula.response, family, levels, table, memory)
    is_observed = ~np.isnan(y)
    gaps = table.gaps(formula.fixed, *(block.terms for block in formula.random))
    is_used = is_observed & ~gaps.any(axis=1).to_numpy()
    if not is_observed.any():
        raise InputError(f"{name} is missing in every row of its table.")
    if (is_observed != is_used).any():
        _report_gaps(table, gaps[is_observed], is_observed, is_used, drop_subjects)

    with table.blamed():
        rows = table.frame[is_used]
        fixed = learn_design(formula.fixed, rows)
        random = tuple(learn_design(block.terms, rows) for block in formula.random)
    return MarkerModel(formula, family, fixed, random, levels, memory).read(
        table, y, extra, is_used
    )


def _report_gaps(
    table: Table, gaps: pd.DataFrame, is_observed: Array, is_used: Array, drop_subjects: bool
) -> None:
    """A measurement with a missing covariate is left out, as in lme4, but a subject is not."""
    is_lost = is_observed & ~is_used
    problem = f"{listing(gaps.columns[gaps.any()])} is missing in"
    _, (subject,) = match_subjects([table])
    is_whole_subject = is_lost & ~np.isin(subject, subject[is_used])
    if not is_used.any() or (is_whole_subject.any() and not drop_subjects):
        raise InputError(
            f"{problem} {table.where(is_whole_subject)}, which leaves those subjects with no "
            "measurement. Fill in the values, or pass drop_subjects=True to leave them out."
        )
    if is_lost.sum() > is_used.sum():
        raise InputError(
            f"{problem} {table.where(is_lost)}: more than half of the measurements would be left "
            "out. Fill in the values (a baseline value belongs on each of a subject's rows), or "
            "remove those rows."
        )
    warn(f"{problem} {table.where(is_lost)}. Those measurements are left out.", DataWarning)


def independent_pairs(names: Sequence[str], independent: Any) -> list[tuple[int, int]]:
    """The (later, earlier) positions of the outcomes whose random effects are uncorrelated."""
    if isinstance(independent, bool | np.bool_):
        if independent and len(names) == 1:
            raise InputError(
                "independent=True separates outcomes, and there is only one. For uncorrelated "
                "effects within an outcome, write (time || id)."
            )
        return [(k, j) for k in range(len(names)) for j in range(k) if independent]
    if not (isinstance(independent, list | tuple) and all(map(_is_pair, independent))):
        raise InputError(
            'independent must be True, False or a list of pairs of outcomes, such as [("a", "b")].'
        )
    for name in (name for pair in independent for name in pair if name not in names):
        raise unknown("outcome in independent", name, names)
    places = [sorted(map(names.index, pair)) for pair in independent]
    return [(later, earlier) for earlier, later in places]


def _is_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and len(value) == 2 and value[0] != value[1]
