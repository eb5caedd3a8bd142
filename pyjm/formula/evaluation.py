"""Evaluate an expression on a table, learning what it needs once and replaying it afterwards."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.errors import InputError, count
from pyjm.formula.columns import read_column
from pyjm.formula.functions import TABLE, Function, bind
from pyjm.formula.parser import parse_expression
from pyjm.formula.syntax import Call, Expr, Keyword, Name, Number, String, deparse
from pyjm.formula.values import Factor, Floats, Value, is_missing, logical, with_levels

# What has been learnt, as JSON data: each column's type and levels, and each call's knots,
# levels or statistics. The keys are made from the expressions, spelt exactly.
Memory = dict[str, dict[str, Any]]
_TRUSTED = " as a factor"  # ends the key of a column that was read inside factor()

# In R these are ordinary names, and a column of the same name hides them. With no table at hand
# they are taken for constants where they stand as an option or under one of these calls.
_BUILT_IN: dict[str, tuple[Expr, tuple[str, ...]]] = {
    "T": (Keyword("TRUE"), ("==", "!=", "ifelse", "c")),
    "F": (Keyword("FALSE"), ("==", "!=", "ifelse", "c")),
    "pi": (Number(np.pi), ("+", "-", "*", "/", "^", "c")),
}


def evaluate(expr: Expr, data: pd.DataFrame, memory: Memory | None = None) -> Value:
    """The expression's value in each row of the table.

    Pass the same ``memory``, an empty dict at first, to evaluate ``scale(y)`` or ``factor(status)``
    on new rows with the centre or the levels of the first table. It holds plain JSON data.
    """
    return Evaluator(data, {} if memory is None else memory).rows(expr)


def constant(expr: Expr) -> float | bool | str | list[Any]:
    """The value of an expression that reads no column: a list, unless it has length one."""
    if columns := [name for name in columns_in(expr) if name not in _BUILT_IN]:
        raise InputError(
            f"{deparse(expr)} must be a constant, but {columns[0]!r} names a column. Text goes in "
            "quotes."
        )
    value = Evaluator(pd.DataFrame(), {}).visit(expr).value
    if is_missing(value).any():
        raise InputError(f"{deparse(expr)} must be a constant with no missing value.")
    if isinstance(value, Factor):
        items = [bool(code) if value.logical else value.levels[code] for code in value.codes]
    else:
        items = value.tolist()
    return items[0] if len(items) == 1 else items


def columns_in(expr: Expr) -> tuple[str, ...]:
    """The data columns that an expression reads, in order of appearance."""
    if isinstance(expr, Name):
        return (expr.name,)
    if not isinstance(expr, Call):
        return ()
    options = list(bind(expr)[1].values()) if expr.function in TABLE else []
    found: list[str] = []
    for argument in expr.arguments:
        if isinstance(argument, Name) and argument.name in _BUILT_IN:
            is_option = any(argument is option for option in options)
            if is_option or expr.function in _BUILT_IN[argument.name][1]:
                continue
        found += columns_in(argument)
    return tuple(dict.fromkeys(found))


def learnt_levels(memory: Memory) -> dict[str, tuple[str, ...]]:
    """Of each column that was read as a factor."""
    return {
        name: tuple(learnt["levels"])
        for key, learnt in memory.items()
        if learnt.get("type") == "a factor"
        for name in columns_in(parse_expression(key.removesuffix(_TRUSTED)))
    }


def is_step_basis(call: Call) -> bool:
    """Whether the call is a spline of degree 0, which jumps at its knots."""
    degree = bind(call)[1].get("degree") if call.function == "tps" else None
    return degree is not None and not columns_in(degree) and constant(degree) == 0


class _Result(NamedTuple):
    value: Value
    by_row: bool  # False for a constant, whatever its length


class Evaluator:
    """Evaluates expressions on one table. What ``memory`` lacks is learnt and added to it."""

    def __init__(self, data: pd.DataFrame, memory: Memory) -> None:
        if not isinstance(data, pd.DataFrame):
            raise InputError(f"The data must be a pandas DataFrame, not a {type(data).__name__}.")
        self.data = data
        self.memory = memory
        self.is_first_table = not memory
        self.columns: dict[str, Value] = {}

    def rows(self, expr: Expr) -> Value:
        """A value for each row. A single constant is repeated."""
        value, by_row = self.visit(expr)
        if by_row:
            return value
        if len(value) != 1:
            raise InputError(f"{deparse(expr)} gives {len(value)} values, not one for each row.")
        if isinstance(value, Factor):
            return Factor(value.codes.repeat(len(self.data)), value.levels, value.logical)
        return value.repeat(len(self.data), axis=0)

    def visit(self, expr: Expr, trust_text: bool = False) -> _Result:
        if isinstance(expr, Call):
            with np.errstate(all="ignore"):
                return self.call(expr)
        if not isinstance(expr, Name):
            return _Result(_literal(expr), by_row=False)
        key = deparse(expr, exact=True) + _TRUSTED * trust_text
        if expr.name in _BUILT_IN and expr.name not in self.data.columns:
            self.memory.setdefault(key, {"type": "constant"})
        if self.memory.get(key) == {"type": "constant"}:
            return self.visit(_BUILT_IN[expr.name][0])
        if key not in self.columns:
            self.columns[key] = self.column(expr.name, key, trust_text)
        return _Result(self.columns[key], by_row=True)

    def column(self, name: str, key: str, trust_text: bool) -> Value:
        if key not in self.memory:
            value = read_column(self.data, name, trust_text=trust_text)
            self.memory[key] = _describe(value)
            return value
        learnt = self.memory[key]
        # Text is about to be checked against the known levels, which is the stricter test.
        value = read_column(self.data, name, trust_text=learnt["type"] == "a factor")
        return _conform(value, learnt, name)

    def call(self, call: Call) -> _Result:
        inputs, options = bind(call)
        function = TABLE[call.function]
        results = [self.visit(expr, function.trusts_text) for _, expr in inputs]
        with _blaming(call):
            _check_lengths(function, results)
            values = [read(r.value) for (read, _), r in zip(inputs, results, strict=True)]
        if function.needs_finite:
            self.check_finite(call, inputs[0][1], values[0])
        keywords = self.keywords(call, values, options)
        with _blaming(call):
            if function.check and self.is_first_table:
                function.check(*values, **keywords)
            value = function.apply(*([] if function.summarises else values), **keywords)
        if not isinstance(value, Factor) and value.shape[1:] == (1,):
            value = value[:, 0]
        return _Result(value, not function.summarises and any(r.by_row for r in results))

    def keywords(self, call: Call, values: list[Any], options: dict[str, Expr]) -> dict[str, Any]:
        """The keywords to apply a function with: its options, or what it learns from them."""
        learn = TABLE[call.function].learn
        if learn is None:
            return self.options(call, options)
        key = deparse(call, exact=True)
        if key not in self.memory:
            settings = self.options(call, options)
            with _blaming(call):
                self.memory[key] = _finite(learn(*values, **settings))
        return self.memory[key]

    def options(self, call: Call, options: dict[str, Expr]) -> dict[str, Any]:
        settings = {}
        for name, expr in options.items():
            value, by_row = self.visit(expr)
            with _blaming(call, f", argument {name!r}"):
                if by_row:
                    hint = " For an interaction, write : outside any call." * (call.function == ":")
                    raise InputError(f"a constant is needed, not a value for each row.{hint}")
                settings[name.lower().replace(".", "_")] = TABLE[call.function].options[name](value)
        return settings

    def check_finite(self, call: Call, argument: Expr, x: Floats) -> None:
        """A missing value passes through a basis, but log(0) or log(-1) is an error."""
        bad = ~np.isfinite(x)
        if not bad.any():
            return
        for name in columns_in(argument):
            if name in self.data.columns:  # as pi in log(pi) need not be
                bad = bad & ~is_missing(read_column(self.data, name, trust_text=True))
        if bad.any():
            raise InputError(
                f"In {deparse(call)}: {deparse(argument)} is not finite in "
                f"{count(int(bad.sum()), 'row')}."
            )


@contextmanager
def _blaming(call: Call, part: str = "") -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"In {deparse(call)}{part}: {error}") from None


def _literal(expr: Number | String | Keyword) -> Value:
    match expr:
        case Number(value):
            return np.array([value], dtype=np.float64)
        case String(text):
            return Factor(np.zeros(1, dtype=np.intp), (text,))
        case Keyword("NULL"):
            raise InputError("NULL can only stand for an option that is left at its default.")
        case Keyword("Inf" | "NaN" | "NA_real_" | "NA_integer_" as word):
            return np.array([np.inf if word == "Inf" else np.nan])
    return logical(np.array([expr.word == "TRUE"]), missing=expr.word.startswith("NA"))


def _check_lengths(function: Function, results: list[_Result]) -> None:
    """R recycles a short vector down the rows, which in a formula is always a mistake."""
    by_row = any(result.by_row for result in results)
    lengths = {len(result.value) for result in results if not result.by_row} - {1}
    if function.joins and by_row:
        raise InputError("only constants can be joined. To bind columns, write cbind().")
    if not (function.joins or function.summarises) and len(lengths) + by_row > 1:
        raise InputError(
            f"a vector of {max(lengths)} values does not match the other argument's length. To "
            "compare with several values, write %in%."
        )


def _finite(state: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(state, allow_nan=False)
    except ValueError:
        raise InputError("the result is not finite.") from None
    return state


def _describe(value: Value) -> dict[str, Any]:
    if not isinstance(value, Factor):
        return {"type": "numeric"}
    return {"type": "logical" if value.logical else "a factor", "levels": list(value.levels)}


def _conform(value: Value, learnt: dict[str, Any], name: str) -> Value:
    """A column of new data, with the type and the levels that it had when it was learnt."""
    found = _describe(value)["type"]
    if found == learnt["type"]:
        if isinstance(value, Factor):
            return with_levels(value, learnt["levels"], f"The column {name!r}")
        return value
    if not is_missing(value).all():  # pandas cannot tell the type of an empty column
        raise InputError(
            f"The column {name!r} was {learnt['type']} when the model was built, but is {found} in "
            "this table. Give it the same type."
        )
    if learnt["type"] == "numeric":
        return np.full(len(value), np.nan)
    return Factor(np.full(len(value), -1), tuple(learnt["levels"]), learnt["type"] == "logical")
