"""The one table of what a formula may call. A formula can run no other code."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from pyjm.errors import InputError, unknown
from pyjm.formula import bases, factors, operations, summaries
from pyjm.formula import options as read
from pyjm.formula.limits import MAX_BASIS, MAX_DEGREE, MAX_VECTOR
from pyjm.formula.syntax import Call, Expr, Keyword, deparse, match_arguments
from pyjm.formula.values import (
    Value,
    as_column,
    as_factor,
    as_numbers,
    as_vector,
    is_missing,
    logical,
)

Reader = Callable[[Value], Any]


@dataclass(frozen=True)
class Function:
    """One function or operator. Its R parameters are its inputs followed by its options.

    Each parameter has a reader that checks and converts its value. Inputs are passed by position
    and options by keyword, in Python's spelling (``Boundary.knots`` is ``boundary_knots``).
    """

    apply: Callable[..., Value]
    inputs: Mapping[str, Reader]  # may vary by row; "..." stands for any number of them
    options: Mapping[str, Reader] = field(default_factory=dict)  # the same for every row
    required: tuple[str, ...] = ()  # the options that have no default
    # If there is one, it takes the inputs and options and returns apply's keywords as JSON data.
    learn: Callable[..., dict[str, Any]] | None = None
    # Takes what apply takes, on the first table only: later ones need not span the knots.
    check: Callable[..., None] | None = None
    summarises: bool = False  # the result is a constant, so apply needs no inputs
    joins: bool = False  # the inputs are constants of any length
    needs_finite: bool = False
    trusts_text: bool = False  # the user is asking for a factor, whatever the text looks like


def _maths(apply: Callable[..., Value], **options: Reader) -> Function:
    return Function(apply, {"x": as_numbers}, options)


def _arithmetic(*ufuncs: np.ufunc) -> Function:
    return Function(operations.arithmetic(*ufuncs), {"...": as_numbers})


def _binary(apply: Callable[..., Value], reader: Reader = as_vector) -> Function:
    return Function(apply, {"e1": reader, "e2": reader})


def _summary(statistic: Callable[..., Any], takes: str = "x", **options: Reader) -> Function:
    learn = summaries.summary(statistic)
    options |= _NA_RM
    return Function(summaries.recall, {takes: as_vector}, options, learn=learn, summarises=True)


def _basis(apply: Callable[..., Value], learn: Any, options: Mapping[str, Reader]) -> Function:
    return Function(apply, {"x": as_vector}, options, learn=learn, needs_finite=True)


def _seq(**given: float) -> Value:
    # "from" cannot be the name of a Python parameter.
    length = int(given["length_out"]) if "length_out" in given else None
    return operations.sequence(given.get("from"), given.get("to"), given.get("by"), length)


_NA_RM = {"na.rm": read.flag}
_DF = read.whole_number(1, MAX_BASIS)
_DEGREE = read.whole_number(1, MAX_DEGREE)
_KNOTS = {"df": _DF, "knots": read.finite_numbers}
_ENDS = {"intercept": read.flag, "Boundary.knots": read.finite_numbers}
_LOGISTIC = {"location": read.number, "scale": read.number}
_FROM_TO = {"from": read.number, "to": read.number}
_IDENTITY = Function(lambda x: x, {"x": lambda x: x})

OPERATORS: dict[str, Function] = {
    "(": _IDENTITY,
    "+": _arithmetic(np.add),
    "-": _arithmetic(np.subtract, np.negative),
    "*": _arithmetic(np.multiply),
    "/": _arithmetic(np.divide),
    "^": _arithmetic(np.power),
    "%%": _arithmetic(np.mod),
    "%/%": _arithmetic(np.floor_divide),
    "<": _binary(operations.comparison(np.less)),
    "<=": _binary(operations.comparison(np.less_equal)),
    ">": _binary(operations.comparison(np.greater)),
    ">=": _binary(operations.comparison(np.greater_equal)),
    "==": _binary(operations.equal, as_column),
    "!=": _binary(operations.unequal, as_column),
    "&": _binary(operations.both),
    "|": _binary(operations.either),
    "!": Function(operations.negate, {"x": as_vector}),
    "%in%": Function(operations.is_in, {"x": as_column}, {"table": as_column}, ("table",)),
    ":": Function(_seq, {}, _FROM_TO, ("from", "to")),
}

FUNCTIONS: dict[str, Function] = {
    "I": _IDENTITY,
    "log": _maths(operations.logarithm, base=read.number),
    "log2": _maths(np.log2),
    "log10": _maths(np.log10),
    "log1p": _maths(np.log1p),
    "exp": _maths(np.exp),
    "expm1": _maths(np.expm1),
    "sqrt": _maths(np.sqrt),
    "abs": _maths(np.abs),
    "sign": _maths(np.sign),
    "sin": _maths(np.sin),
    "cos": _maths(np.cos),
    "tan": _maths(np.tan),
    "asin": _maths(np.arcsin),
    "acos": _maths(np.arccos),
    "atan": _maths(np.arctan),
    "sinh": _maths(np.sinh),
    "cosh": _maths(np.cosh),
    "tanh": _maths(np.tanh),
    "asinh": _maths(np.arcsinh),
    "acosh": _maths(np.arccosh),
    "atanh": _maths(np.arctanh),
    "floor": _maths(np.floor),
    "ceiling": _maths(np.ceil),
    "trunc": _maths(np.trunc),
    "round": _maths(operations.round_to, digits=read.whole_number(-15, 15)),
    "plogis": Function(operations.logistic, {"q": as_numbers}, _LOGISTIC),
    "qlogis": Function(operations.logistic_quantile, {"p": as_numbers}, _LOGISTIC),
    "pmin": Function(operations.parallel(np.minimum, np.fmin), {"...": as_numbers}, _NA_RM),
    "pmax": Function(operations.parallel(np.maximum, np.fmax), {"...": as_numbers}, _NA_RM),
    "ifelse": Function(operations.if_else, {"test": as_vector, "yes": as_column, "no": as_column}),
    "is.na": Function(lambda x: logical(is_missing(x)), {"x": as_column}),
    "as.numeric": Function(operations.to_number, {"x": as_column}),
    "as.integer": Function(lambda x: np.trunc(operations.to_number(x)), {"x": as_column}),
    "cbind": Function(operations.bind_columns, {"...": as_vector}),
    "c": Function(operations.combine, {"...": as_column}, joins=True),
    "seq": Function(
        _seq, {}, _FROM_TO | {"by": read.number, "length.out": read.whole_number(1, MAX_VECTOR)}
    ),
    "mean": _summary(np.mean),
    "median": _summary(np.median),
    "sd": _summary(lambda x: summaries.variance(x) ** 0.5),
    "var": _summary(summaries.variance),
    "min": _summary(np.min, "..."),
    "max": _summary(np.max, "..."),
    "range": _summary(lambda x: [x.min(), x.max()], "..."),
    "quantile": _summary(summaries.quantile, probs=read.finite_numbers),
    "ns": _basis(bases.ns, bases.learn_ns, _KNOTS | _ENDS),
    "bs": _basis(bases.bs, bases.learn_bs, _KNOTS | {"degree": _DEGREE} | _ENDS),
    "tve": _basis(bases.tve, bases.learn_tve, {"df": _DF}),
    "tps": Function(
        bases.tps,
        {"x": as_vector},
        {"degree": read.whole_number(0, MAX_DEGREE), "knots": read.finite_numbers, "df": _DF},
        learn=bases.learn_tps,
        check=bases.check_tps,
        needs_finite=True,
    ),
    "poly": _basis(bases.poly, bases.learn_poly, {"degree": _DEGREE, "raw": read.flag}),
    "scale": _basis(
        bases.scale,
        bases.learn_scale,
        {"center": read.flag_or_number, "scale": read.flag_or_number},
    ),
    "factor": Function(
        factors.factor,
        {"x": as_factor},
        {"levels": read.labels, "labels": read.labels, "ordered": read.flag},
        learn=factors.learn_factor,
        trusts_text=True,
    ),
    "as.factor": Function(
        factors.factor, {"x": as_factor}, learn=factors.learn_as_factor, trusts_text=True
    ),
    "strata": Function(factors.factor, {"x": as_factor}, learn=factors.learn_as_factor),
    "relevel": Function(
        factors.factor,
        {"x": as_column},
        {"ref": read.label_or_position},
        required=("ref",),
        learn=factors.learn_relevel,
    ),
    "cut": Function(
        factors.cut,
        {"x": as_vector},
        {
            "breaks": read.numbers,
            "labels": read.labels_or_false,
            "include.lowest": read.flag,
            "right": read.flag,
            "dig.lab": read.whole_number(1, 15),
            "ordered_result": read.flag,
        },
        required=("breaks",),
        learn=factors.learn_cut,
    ),
}

TABLE = OPERATORS | FUNCTIONS

_ADVICE = {
    "&&": "Write & to combine conditions row by row.",
    "||": "Write | to combine conditions row by row.",
    "C": "Write factor(x), or relevel(factor(x), ref) to choose the reference level.",
    "Q": "Put the column's name in `backticks`.",
    "center": "Write scale(x, scale = FALSE).",
    "standardize": "Write scale(x).",
    "ordered": "Write factor(x). Polynomial contrasts are not supported.",
    **dict.fromkeys(["cr", "rcs", "s", "pspline"], "For a smooth curve, write ns(x, df)."),
    **dict.fromkeys(["offset", "cluster"], "It must be a term of its own, joined by +."),
    "Surv": "It can only be the whole response of an event model.",
}
_R_SPELLINGS = {
    "ln": "log",
    "ceil": "ceiling",
    "where": "ifelse",
    "minimum": "pmin",
    "maximum": "pmax",
    "std": "sd",
    "expit": "plogis",
    "logit": "qlogis",
    "isnan": "is.na",
    "float": "as.numeric",
    "int": "as.integer",
}


def look_up(call: Call) -> Function:
    """The record of the function that is called."""
    name = call.function
    if name in TABLE:
        return TABLE[name]
    if name in _ADVICE:
        raise InputError(f"Cannot use {deparse(call)} here. {_ADVICE[name]}")
    bare = name.rpartition(".")[2]  # np.log
    if (spelling := _R_SPELLINGS.get(bare, bare)) in FUNCTIONS:
        raise InputError(f"Unknown function {name!r}. Formulas use R's names: write {spelling}().")
    raise InputError(
        f"{unknown('function', name, FUNCTIONS)} For anything else, add a column to the table."
    )


def bind(call: Call) -> tuple[list[tuple[Reader, Expr]], dict[str, Expr]]:
    """A call's inputs, each with its reader, and its options by R name."""
    function = look_up(call)
    if "..." in function.inputs:
        given = list(zip(call.names, call.arguments, strict=True))
        options = {name: expr for name, expr in given if name and name in function.options}
        inputs = [(function.inputs["..."], expr) for name, expr in given if name not in options]
        if function.options and (stray := [n for n in call.names if n and n not in options]):
            raise InputError(
                f"In {deparse(call)}: {unknown('argument', stray[0], function.options)}"
            )
        absent = [] if inputs else ["..."]
    else:
        options = match_arguments(call, [*function.inputs, *function.options])
        absent = [name for name in function.inputs if name not in options]
        inputs = [(r, options.pop(name)) for name, r in function.inputs.items() if name in options]
    options = {name: expr for name, expr in options.items() if expr != Keyword("NULL")}
    if absent := absent + [name for name in function.required if name not in options]:
        raise InputError(f"In {deparse(call)}: the argument {absent[0]!r} is missing.")
    return inputs, options
