"""A whole model formula: its response, fixed terms, random-effect blocks, strata and cluster."""

from dataclasses import dataclass, replace

from pyjm.errors import InputError
from pyjm.formula.functions import bind
from pyjm.formula.parser import parse_sides
from pyjm.formula.syntax import Call, Expr, Name, deparse, walk
from pyjm.formula.terms import Terms, expand


@dataclass(frozen=True)
class RandomBlock:
    """Random effects that are correlated with one another: ``(terms | group)``."""

    terms: Terms
    group: str


@dataclass(frozen=True)
class Formula:
    """A parsed formula. ``fixed`` holds what is left once bars and specials are taken out."""

    text: str
    response: Expr | None
    fixed: Terms
    random: tuple[RandomBlock, ...]
    strata: tuple[Expr, ...]
    cluster: str | None


def parse_formula(text: str) -> Formula:
    """Parse an R formula, such as ``"log(serBilir) ~ ns(year, 3) * sex + (year | id)"``."""
    response, right_side = parse_sides(text)
    if isinstance(right_side, Call) and right_side.function in ("|", "||"):
        raise InputError(
            f"In {text!r}: a random-effects term needs its own brackets, as in y ~ x + (x | id)."
        )
    fixed, specials = expand(right_side)
    fixed = replace(fixed, offsets=tuple(map(_only_argument, _calls(specials, "offset"))))
    random = tuple(block for bar in _calls(specials, "|", "||") for block in _blocks(bar))
    strata = tuple(dict.fromkeys(x for call in _calls(specials, "strata") for x in _strata(call)))
    variables = [v for t in (fixed, *(b.terms for b in random)) for v in t.distinct_variables]
    if response is not None and response in variables:
        raise InputError(f"In {text!r}: the response {deparse(response)} is also a predictor.")
    for variable in (*variables, *fixed.offsets, *strata):
        _check_calls(variable)
    return Formula(text, response, fixed, random, strata, _cluster(_calls(specials, "cluster")))


def _calls(specials: list[Call], *functions: str) -> list[Call]:
    return [call for call in specials if call.function in functions]


def _check_calls(variable: Expr) -> None:
    """Refuse an unknown function or argument now, before there are any data."""
    for node in walk(variable):
        if isinstance(node, Call) and node.function == "strata" and node is not variable:
            raise InputError(
                f"In {deparse(variable)}: strata() must be a term of its own, or be crossed."
            )
        if isinstance(node, Call):
            bind(node)


def _only_argument(call: Call) -> Expr:
    if call.names != (None,):
        raise InputError(f"In {deparse(call)}: {call.function}() takes one unnamed argument.")
    return call.arguments[0]


def _strata(call: Call) -> tuple[Expr, ...]:
    if not call.arguments or any(call.names):
        raise InputError(
            f"In {deparse(call)}: strata() takes one or more variables, and no options."
        )
    return call.arguments


def _cluster(calls: list[Call]) -> str | None:
    if not calls:
        return None
    if len(calls) > 1:
        raise InputError("A formula can have only one cluster() term.")
    column = _only_argument(calls[0])
    if not isinstance(column, Name):
        raise InputError(f"In {deparse(calls[0])}: cluster() takes the name of a column.")
    return column.name


def _blocks(bar: Call) -> list[RandomBlock]:
    effects, group = bar.arguments
    if not isinstance(group, Name):
        raise InputError(
            f"In ({deparse(bar)}): the group must be the name of one column. Nested, crossed and "
            "computed groups are not supported. For a logical 'or', write I(a | b)."
        )
    terms, specials = expand(effects)
    if specials:
        raise InputError(f"In ({deparse(bar)}): {deparse(specials[0])} cannot be a random effect.")
    if not terms.intercept and not terms.variables:
        raise InputError(f"In ({deparse(bar)}): there is no random effect.")
    if bar.function == "|":
        return [RandomBlock(terms, group.name)]
    intercept = [Terms(True, ())] if terms.intercept else []
    slopes = [Terms(False, (term,)) for term in terms.variables]
    return [RandomBlock(block, group.name) for block in intercept + slopes]
