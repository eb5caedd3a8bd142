"""Learn a model matrix from one table, and build it again on any rows."""

import copy
import itertools
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyjm.errors import InputError, listing
from pyjm.formula.adapter import contrast_labels, term_columns
from pyjm.formula.evaluation import Evaluator, Memory
from pyjm.formula.limits import MAX_COLUMNS
from pyjm.formula.parser import parse_expression
from pyjm.formula.syntax import Call, Expr, Name, deparse, walk
from pyjm.formula.terms import Terms, is_strata
from pyjm.formula.values import Factor, Floats, Value, with_levels


@dataclass(frozen=True)
class Design:
    """A model matrix, as R's ``model.matrix`` would build it, ready to replay on new rows."""

    terms: Terms
    names: tuple[str, ...]
    assign: tuple[int, ...]  # per column, its index in terms.labels; -1 for the intercept
    levels: dict[Expr, tuple[str, ...]]  # of the variables that are factors
    every_level: tuple[tuple[bool, ...], ...]  # per term and variable: is the first level kept?
    memory: Memory

    def __hash__(self) -> int:
        return hash((self.terms, self.names))

    @property
    def variables(self) -> tuple[tuple[Expr, ...], ...]:
        """Per term, its variables in order."""
        return self.terms.variables

    @property
    def has_offset(self) -> bool:
        """Whether the formula has an ``offset()`` term."""
        return bool(self.terms.offsets)

    @property
    def reference_levels(self) -> dict[str, str]:
        """The first level of each factor that some coefficient is a contrast with."""
        contrasted = {
            variable
            for term, every_level in zip(self.variables, self.every_level, strict=True)
            for variable, has_all in zip(term, every_level, strict=True)
            if not (has_all or is_strata(term))
        }
        return {deparse(v): levels[0] for v, levels in self.levels.items() if v in contrasted}

    def matrix(self, data: pd.DataFrame) -> Floats:
        """The (n, p) model matrix. A missing input gives NaN in the columns that depend on it."""
        evaluator = Evaluator(data, self.memory)
        values = {v: self._value(v, evaluator) for v in self.terms.distinct_variables}
        matrix = np.empty((len(data), len(self.names)))
        start = self.assign.count(-1)
        matrix[:, :start] = 1
        for term, every_level in zip(self.variables, self.every_level, strict=True):
            with np.errstate(all="ignore"):
                block = term_columns([values[variable] for variable in term], every_level)
            matrix[:, start : start + block.shape[1]] = block
            start += block.shape[1]
        return matrix

    def offset(self, data: pd.DataFrame) -> Floats:
        """The (n,) sum of the offsets: zeros if there are none."""
        return _offset(self.terms, Evaluator(data, self.memory))

    def _value(self, variable: Expr, evaluator: Evaluator) -> Value:
        value = evaluator.rows(variable)
        if isinstance(value, Factor):
            return with_levels(value, self.levels[variable], deparse(variable))
        return value

    def to_json(self) -> dict[str, Any]:
        """The design as dicts, lists, strings and finite numbers, ready for ``json.dumps``."""
        return {
            "intercept": self.terms.intercept,
            "variables": [[deparse(v, exact=True) for v in term] for term in self.variables],
            "offsets": [deparse(offset, exact=True) for offset in self.terms.offsets],
            "names": list(self.names),
            "assign": list(self.assign),
            "levels": [[deparse(v, exact=True), list(found)] for v, found in self.levels.items()],
            "every_level": [list(term) for term in self.every_level],
            "memory": copy.deepcopy(self.memory),
        }

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Design":
        """The design that ``to_json`` described."""
        try:
            variables = tuple(tuple(map(parse_expression, term)) for term in saved["variables"])
            offsets = tuple(map(parse_expression, saved["offsets"]))
            return cls(
                Terms(saved["intercept"], variables, offsets),
                tuple(saved["names"]),
                tuple(saved["assign"]),
                {parse_expression(text): tuple(levels) for text, levels in saved["levels"]},
                tuple(map(tuple, saved["every_level"])),
                copy.deepcopy(saved["memory"]),
            )
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The saved design is damaged: {error!r}.") from None


def learn_design(terms: Terms, data: pd.DataFrame, *, drop_intercept: bool = False) -> Design:
    """Learn the levels, knots and other constants of a model matrix from a table.

    With ``drop_intercept``, factors are coded as if there were an intercept, whatever the formula
    says, and that column is left out, as in R's ``coxph``.
    """
    evaluator = Evaluator(data, {})
    values = _learn_variables(terms, evaluator)
    _offset(terms, evaluator)  # learns its constants too
    levels = {v: value.levels for v, value in values.items() if isinstance(value, Factor)}
    every_level = _choose_coding(terms.variables, set(levels), terms.intercept or drop_intercept)
    names = ["(Intercept)"] if terms.intercept and not drop_intercept else []
    assign = [-1] * len(names)
    for index, (term, coding) in enumerate(zip(terms.variables, every_level, strict=True)):
        parts = [_names(v, values[v], full) for v, full in zip(term, coding, strict=True)]
        if len(names) + math.prod(map(len, parts)) > MAX_COLUMNS:
            raise _too_wide(terms.labels[index])
        names += [":".join(reversed(cell)) for cell in itertools.product(*reversed(parts))]
        assign += [index] * (len(names) - len(assign))
    _check_distinct(names)
    return Design(terms, tuple(names), tuple(assign), levels, every_level, evaluator.memory)


def _learn_variables(terms: Terms, evaluator: Evaluator) -> dict[Expr, Value]:
    values = {}
    basis_columns = 0  # counted on the way, so that too many bases cannot fill the memory
    for variable in terms.distinct_variables:
        value = evaluator.rows(variable)
        if isinstance(value, Factor):
            value = with_levels(value, _levels(variable, value), deparse(variable))
        elif value.ndim == 2 and (basis_columns := basis_columns + value.shape[1]) > MAX_COLUMNS:
            raise _too_wide(deparse(variable))
        values[variable] = value
    return values


def _offset(terms: Terms, evaluator: Evaluator) -> Floats:
    total = np.zeros(len(evaluator.data))
    for offset in terms.offsets:
        value = evaluator.rows(offset)
        if isinstance(value, Factor) or value.ndim > 1:
            raise InputError(f"offset({deparse(offset)}) must be one column of numbers.")
        with np.errstate(all="ignore"):
            total += value
    return total


def _levels(variable: Expr, factor: Factor) -> tuple[str, ...]:
    """Unused levels are dropped, as ``lm`` drops them. A logical variable always has both."""
    levels = factor.levels if factor.logical else factor.used_levels()
    if len(levels) < 2:
        found = f"only one level, {levels[0]!r}," if levels else "no level"
        raise InputError(
            f"The factor {deparse(variable)} has {found} in the rows used, so it has no effect to "
            "estimate. Take it out of the formula."
        )
    if len(levels) > MAX_COLUMNS:
        raise _too_wide(deparse(variable))
    return levels


def _choose_coding(
    terms: tuple[tuple[Expr, ...], ...], factors: set[Expr], intercept: bool
) -> tuple[tuple[bool, ...], ...]:
    """R's rule for which factors get a column for every level, rather than contrasts.

    A factor gets contrasts if the rest of its term is empty or lies within an earlier term. With
    no intercept, the first factor of all stands in for it and keeps every level.
    """
    earlier: list[set[Expr]] = [set()]
    coding = []
    for term in terms:
        every_level = []
        for variable in term:
            full = False
            if variable in factors:
                rest = set(term) - {variable}
                full = not intercept or not any(rest <= other for other in earlier)
                intercept = True
            every_level.append(full)
        coding.append(tuple(every_level))
        earlier.append(set(term))
    return tuple(coding)


def _names(variable: Expr, value: Value, every_level: bool) -> list[str]:
    if isinstance(value, Factor):
        suffixes = contrast_labels(value.levels, every_level)
    else:
        suffixes = [""] if value.ndim == 1 else _matrix_suffixes(variable, value.shape[1])
    return [deparse(variable) + suffix for suffix in suffixes]


def _matrix_suffixes(variable: Expr, width: int) -> list[str]:
    """The columns of a basis are numbered. Those of cbind() take its arguments' names."""
    for node in walk(variable):
        if isinstance(node, Call) and node.function == "cbind" and len(node.arguments) == width:
            names = [
                name or (argument.name if isinstance(argument, Name) else "")
                for name, argument in zip(node.names, node.arguments, strict=True)
            ]
            if any(names):
                return names
    return [str(column + 1) for column in range(width)]


def _check_distinct(names: list[str]) -> None:
    if len(set(names)) < len(names):
        repeated = dict.fromkeys(name for name in names if names.count(name) > 1)
        raise InputError(
            f"Two columns of the model matrix would have the same name: {listing(repeated)}. "
            "Rename a column or a level."
        )


def _too_wide(label: str) -> InputError:
    return InputError(
        f"The term {label} makes the model matrix too wide: the limit is {MAX_COLUMNS:,} columns."
    )
