"""The syntax tree of an R expression, and R's way of spelling one."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pyjm.errors import InputError, listing, unknown


@dataclass(frozen=True)
class Name:
    """A column, or one of ``T``, ``F`` and ``pi``."""

    name: str


@dataclass(frozen=True)
class Number:
    """A number. It is never negative: a minus sign is a call."""

    value: float


@dataclass(frozen=True)
class String:
    """Text in quotes."""

    value: str


@dataclass(frozen=True)
class Keyword:
    """``TRUE``, ``FALSE``, ``NA``, ``NULL``, ``Inf`` or ``NaN``."""

    word: str


@dataclass(frozen=True)
class Call:
    """A function call. As in R, operators and brackets (``"("``) are calls too.

    ``names`` has an entry per argument, None where it is given by position. A run of ``+`` is one
    call with many arguments, so that a long formula does not make a deep tree.
    """

    function: str
    arguments: tuple["Expr", ...]
    names: tuple[str | None, ...]
    package: str | None = None


Expr = Name | Number | String | Keyword | Call

KEYWORDS = ("TRUE", "FALSE", "NA", "NULL", "Inf", "NaN", "NA_real_", "NA_integer_", "NA_character_")
NAME_PATTERN = r"(?:[^\W\d]|\.(?![0-9]))[\w.\u0300-\u036f]*"
ESCAPES = {"n": "\n", "t": "\t", "r": "\r", "\\": "\\"}

# How tightly each operator binds, from R's ?Syntax.
BINARY = {
    **dict.fromkeys(["|", "||"], 1),
    **dict.fromkeys(["&", "&&"], 2),
    **dict.fromkeys(["==", "!=", "<", "<=", ">", ">="], 4),
    **dict.fromkeys(["+", "-"], 5),
    **dict.fromkeys(["*", "/"], 6),
    **dict.fromkeys(["%%", "%/%", "%in%"], 7),
    ":": 8,
    "^": 10,
}
UNARY = {"!": 3, "+": 9, "-": 9}

_UNSPACED = ("/", "^", ":", "%%", "%/%")
_RESERVED = (*KEYWORDS, "if", "else", "for", "in", "while", "repeat", "break", "next", "function")


def walk(expr: Expr) -> Iterator[Expr]:
    """The expression and everything inside it, from left to right."""
    yield expr
    if isinstance(expr, Call):
        for argument in expr.arguments:
            yield from walk(argument)


def deparse(expr: Expr, *, exact: bool = False) -> str:
    """The expression as R spells it in a column name: ``I(year^2/2)``, ``ns(year, df = 3)``.

    R rounds numbers to 15 digits. With ``exact=True`` the text parses back to the same tree.
    """
    match expr:
        case Name(name):
            return f"`{_escape(name, '`')}`" if exact else _spell_name(name)
        case Number(value):
            return repr(value) if exact else format_number(value)
        case String(value):
            return '"' + _escape(value, '"') + '"'
        case Keyword(word):
            return word
    return _spell_call(expr, [deparse(argument, exact=exact) for argument in expr.arguments])


def _spell_call(call: Call, parts: list[str]) -> str:
    function = call.function
    if function == "(":
        return f"({parts[0]})"
    if function in UNARY and len(parts) == 1:
        return function + parts[0]
    if function in BINARY:
        return (function if function in _UNSPACED else f" {function} ").join(parts)
    arguments = ", ".join(
        part if name is None else f"{_spell_name(name)} = {part}"
        for name, part in zip(call.names, parts, strict=True)
    )
    prefix = f"{call.package}::" if call.package else ""
    return f"{prefix}{function}({arguments})"


def _spell_name(name: str) -> str:
    plain = re.fullmatch(NAME_PATTERN, name) and name[0] != "_" and name not in _RESERVED
    return name if plain else f"`{_escape(name, '`')}`"


def _escape(text: str, quote: str) -> str:
    codes = {ord(character): "\\" + letter for letter, character in ESCAPES.items()}
    return text.translate(codes | {ord(quote): "\\" + quote})


def format_number(value: float) -> str:
    """A number as R writes it: up to 15 digits, in whichever notation is shorter."""
    if not math.isfinite(value):
        return {math.inf: "Inf", -math.inf: "-Inf"}.get(value, "NaN")
    value += 0.0  # R has no negative zero to show
    mantissa, exponent = f"{value:.14e}".split("e")
    mantissa = mantissa.rstrip("0").rstrip(".")
    decimals = max(0, len(mantissa.partition(".")[2]) - int(exponent))
    return min(f"{value:.{decimals}f}", f"{mantissa}e{exponent}", key=len)


def match_arguments(call: Call, parameters: Sequence[str]) -> dict[str, Expr]:
    """Match a call's arguments as R does: by full name, then abbreviation, then position.

    The result is in the order of ``parameters`` and leaves out those that were not given.
    """
    given = list(zip(call.names, call.arguments, strict=True))
    named = [(name, argument) for name, argument in given if name is not None]
    unclaimed = [parameter for parameter in parameters if parameter not in call.names]
    matched: dict[str, Expr] = {}
    for name, argument in named:
        parameter = name if name in parameters else _expand(call, name, unclaimed, parameters)
        if parameter in matched:
            raise InputError(f"In {deparse(call)}: the argument {parameter!r} is given twice.")
        matched[parameter] = argument
    free = [parameter for parameter in parameters if parameter not in matched]
    positional = [argument for name, argument in given if name is None]
    if len(positional) > len(free):
        takes = listing(parameters, 10) or "none"
        raise InputError(f"In {deparse(call)}: too many arguments. It takes: {takes}.")
    matched.update(zip(free, positional, strict=False))
    return {parameter: matched[parameter] for parameter in parameters if parameter in matched}


def _expand(call: Call, abbreviation: str, unclaimed: list[str], parameters: Sequence[str]) -> str:
    candidates = [name for name in unclaimed if name.startswith(abbreviation)]
    if len(candidates) > 1:
        raise InputError(
            f"In {deparse(call)}: the argument {abbreviation!r} could be any of "
            f"{listing(candidates)}. Write it in full."
        )
    if not candidates:
        raise InputError(f"In {deparse(call)}: {unknown('argument', abbreviation, parameters)}")
    return candidates[0]
