"""A longitudinal outcome: its formula read against its table."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.identifiability import require_full_rank, separating_columns
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError, count, listing, unknown, warn
from pyjm.formula import (
    Design,
    Factor,
    Formula,
    columns_in,
    deparse,
    evaluate,
    is_missing,
    learn_design,
    parse_formula,
)
from pyjm.model.families import FAMILIES, Family
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.markers import Measurements
from pyjm.model.standardise import MarkerInput

MAX_RANDOM_EFFECTS = 100


@dataclass(frozen=True)
class Outcome:
    name: str
    formula: Formula
    family: Family
    fixed: Design
    random: tuple[Design, ...]
    table: Table  # every row, in an order that does not depend on the user's
    y: Array  # for each row; NaN where the row is not used
    trials: Array
    success: str | None  # the level of a factor response that counts as 1
    missing_responses: int
    missing_covariates: int

    @property
    def is_used(self) -> Array:
        return ~np.isnan(self.y)

    @property
    def covariates(self) -> tuple[str, ...]:
        return _covariates(self.formula)

    @property
    def beta_names(self) -> tuple[str, ...]:
        return tuple(f"{self.name}: {name}" for name in self.fixed.names)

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

    def take(self, rows: Array) -> "Outcome":
        return replace(self, table=self.table.take(rows), y=self.y[rows], trials=self.trials[rows])

    def marker_input(self, subject: Array) -> MarkerInput:
        """The used rows as arrays, once it is seen that they can estimate every coefficient."""
        used = self.take(self.is_used)
        if not len(used.table):
            raise InputError(f"No measurement of {self.name} is left to fit.")
        predictor = self.predictor(used.table.frame)
        used._check_estimable(predictor)
        constant = self.family.constant(used.y, used.trials)
        return MarkerInput(
            Measurements(
                self.family, subject[self.is_used], used.y, used.trials, predictor, constant
            ),
            beta_names=self.beta_names,
            blocks=[len(block.names) for block in self.random],
        )

    def _check_estimable(self, predictor: LinearPredictor) -> None:
        X, Z = predictor.X.T, predictor.Z.T
        names = (*self.fixed.names, *self.random_names, "The offset")
        self.table.require_finite(np.c_[X, Z, predictor.offset], names)
        require_full_rank(X, self.fixed.names, f"the fixed effects of {self.name}")
        require_full_rank(Z, self.random_names, f"the random effects of {self.name}")
        if len(np.unique(np.c_[self.y, self.trials], axis=0)) == 1:
            raise InputError(
                f"{self.name} has the same value in every row, so it cannot be fitted."
            )
        if len(culprits := separating_columns(X, self.family.edge(self.y, self.trials))):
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
    families = _one_each("families", "gaussian" if families is None else families, len(parsed))
    tables = _one_each("data", data, len(parsed))
    outcomes = [
        _read_outcome(formula, _family(family), table, group, drop_subjects)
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


def _one_each(keyword: str, value: Any, size: int) -> list[Any]:
    if not isinstance(value, list | tuple):
        return [value] * size
    if len(value) != size:
        raise InputError(
            f"There are {count(size, 'formula')} but {keyword} has length {len(value)}. Give a "
            "list with one entry per formula, or one value for all."
        )
    return list(value)


def _family(name: Any) -> Family:
    if not isinstance(name, str) or name not in FAMILIES:
        raise unknown("family", name, FAMILIES)
    return FAMILIES[name]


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
    _, (subject,) = match_subjects([table])
    columns = (*_covariates(formula), *columns_in(formula.response))
    table = table.sorted_by(columns, first=subject)

    y, trials, success = _response(formula, family, table)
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
    return Outcome(
        name,
        formula,
        family,
        fixed,
        random,
        table,
        y=np.where(is_used, y, np.nan),
        trials=trials,
        success=success,
        missing_responses=int((~is_observed).sum()),
        missing_covariates=int((is_observed & ~is_used).sum()),
    )


def _response(formula: Formula, family: Family, table: Table) -> tuple[Array, Array, str | None]:
    """(y, trials, the level that counts as a success), with NaN where y is missing."""
    assert formula.response is not None
    name, wanted = deparse(formula.response), f"{family.name} outcome must be {family.valid_values}"
    with table.blamed():
        value = evaluate(formula.response, table.frame)
    # A gap in the data is a missing value. The log of a negative number is a mistake.
    is_gap = is_missing(value) & table.gaps(formula.response).any(axis=1).to_numpy()
    trials, success = np.ones(len(table)), None
    if isinstance(value, Factor):
        levels = value.levels if value.logical else value.used_levels()
        if not (value.logical or family.has_trials) or len(levels) > 2:
            raise InputError(
                f"{name} is a factor with {count(len(levels), 'level')} ({listing(levels)}), but "
                f"a {wanted}. Check families=, or compare it with a level, as in "
                f'I({name} == "{levels[-1]}").'
            )
        success = levels[-1] if levels else None
        y = np.array([*(level == success for level in value.levels), np.nan])[value.codes]
    elif value.ndim == 1:
        y = value
    elif family.has_trials and value.shape[1] == 2:
        y, trials = value[:, 0], value.sum(axis=1)
        is_gap |= (value == 0).all(axis=1)  # no trials, no information
    else:
        raise InputError(f"{name} has {value.shape[1]} columns, but a {wanted}.")

    table.take(~is_gap).require_finite((y + trials)[~is_gap], [name])
    is_invalid = ~is_gap & ~family.is_valid(y, trials)
    if is_invalid.any():
        raise InputError(
            f"A {wanted}, but {name} is {listing(f'{v:g}' for v in np.unique(y[is_invalid]))} in "
            f"{table.where(is_invalid)}. Correct those values, or choose another family."
        )
    return np.where(is_gap, np.nan, y), trials, success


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
