"""Text to syntax tree, with R's grammar and precedence, to the end of the string."""

import math
import re
from typing import NamedTuple

from pyjm.errors import InputError
from pyjm.formula.limits import MAX_DEPTH, MAX_SYMBOLS
from pyjm.formula.syntax import (
    BINARY,
    ESCAPES,
    KEYWORDS,
    NAME_PATTERN,
    UNARY,
    Call,
    Expr,
    Keyword,
    Name,
    Number,
    String,
)

_TOKEN = re.compile(
    rf"""(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?L?)
       | (?P<name>{NAME_PATTERN})
       | (?P<backticks>`(?:[^`\\]|\\[\s\S])+`)
       | (?P<string>"(?:[^"\\]|\\[\s\S])*" | '(?:[^'\\]|\\[\s\S])*')
       | (?P<symbol>%[^%\s]*% | \*\* | :: | [<>=!]= | <- | // | && | \|\| | \S)""",
    re.VERBOSE,
)
_PACKAGES = ("base", "stats", "splines", "survival", "JMbayes", "JMbayes2")
_PYTHON_CONSTANTS = {
    "True": "TRUE",
    "False": "FALSE",
    "None": "NULL",
    "np.nan": "NA",
    "np.inf": "Inf",
    "np.pi": "pi",
    "math.pi": "pi",
}
_HINTS = {
    "=": "To compare, write ==.",
    "<-": "To compare with a negative number, leave a space: x < -1.",
    "//": "R writes integer division as %/%.",
    "%": "R writes the remainder as %%.",
    "and": "R writes 'and' as &.",
    "or": "R writes 'or' as |.",
    "in": "R writes 'in' as %in%.",
    "~": "A formula has one ~, between the response and the terms. R writes 'not' as !.",
    "$": "Name the column alone, without its table.",
    "[": "Indexing is not supported. Name a column alone; write a list of values as c(1, 2).",
    "{": "To protect arithmetic, write I(...).",
    ")": "It closes no bracket, or something is missing before it.",
    **dict.fromkeys("\"'`", "The quote is empty or never closed."),
    **dict.fromkeys("“”‘’", "Use straight quotes."),
}


class _Token(NamedTuple):
    kind: str
    text: str
    position: int


def parse_expression(text: str) -> Expr:
    """Parse one R expression, such as ``log(serBilir)`` or ``area(window = 2)``."""
    parser = _Parser(text)
    expr = parser.expression()
    parser.expect("")
    return _shallow(expr)


def parse_sides(text: str) -> tuple[Expr | None, Expr]:
    """Parse ``left ~ right``, where the left side is optional."""
    parser = _Parser(text)
    left = None if parser.next.text == "~" else _shallow(parser.expression())
    if parser.next.kind == "end":
        raise InputError(f"The formula {_quoted(text)} has no ~. Write 'y ~ x', or '~ x'.")
    parser.expect("~")
    right = parser.expression()
    parser.expect("")
    return left, _shallow(right)


def _tokens(text: str) -> list[_Token]:
    if not isinstance(text, str):
        raise InputError(
            f"A formula must be a string, such as 'y ~ x', but this is a {type(text).__name__}."
        )
    tokens = []
    for found in _TOKEN.finditer(text):
        spelling = "^" if found.group() == "**" else found.group()
        tokens.append(_Token(str(found.lastgroup), spelling, found.start()))
        if len(tokens) > MAX_SYMBOLS:
            raise InputError(f"The formula is too long: the limit is {MAX_SYMBOLS:,} symbols.")
    return [*tokens, _Token("end", "", len(text))]


class _Parser:
    """Precedence climbing over a list of tokens."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.tokens = _tokens(text)[::-1]  # a stack, with the next token on top

    @property
    def next(self) -> _Token:
        return self.tokens[-1]

    def accept(self, symbol: str) -> bool:
        if self.next.text != symbol:
            return False
        self.tokens.pop()
        return True

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            raise self.unexpected(self.next)

    def expression(self, weakest: int = 1, depth: int = 0) -> Expr:
        """Read operands for as long as the operators between them bind at least this tightly."""
        if depth > MAX_DEPTH:
            raise _too_deep()
        left = self.operand(depth + 1)
        while (strength := BINARY.get(self.next.text, 0)) >= weakest:
            operator = self.tokens.pop().text
            right = self.expression(strength if operator == "^" else strength + 1, depth + 1)
            if strength == BINARY["<"] == BINARY.get(self.next.text):
                raise self.error(self.next, "Comparisons cannot be chained: write a < x & x < b.")
            left = _join(operator, left, right)
        return left

    def operand(self, depth: int) -> Expr:
        token = self.tokens.pop()
        if token.text in UNARY:
            return _operation(token.text, self.expression(UNARY[token.text], depth))
        if token.text == "(":
            inside = self.expression(depth=depth)
            self.expect(")")
            return _operation("(", inside)
        if token.kind == "name" and self.next.text in ("(", "::"):
            return self.call(token, depth)
        return self.leaf(token)

    def leaf(self, token: _Token) -> Expr:
        if token.kind == "number":
            value = float(token.text.removesuffix("L"))
            return Number(value) if math.isfinite(value) else Keyword("Inf")
        if token.kind == "string":
            return String(self.unquote(token))
        if token.kind == "backticks":
            return Name(self.unquote(token))
        if token.kind != "name":
            raise self.unexpected(token)
        if token.text in _PYTHON_CONSTANTS:
            raise self.error(token, f"R writes {token.text} as {_PYTHON_CONSTANTS[token.text]}.")
        return Keyword(token.text) if token.text in KEYWORDS else Name(token.text)

    def call(self, function: _Token, depth: int) -> Call:
        package = None
        if self.accept("::"):
            if function.text not in _PACKAGES:
                raise self.error(function, f"The package {function.text!r} is not supported.")
            package, function = function.text, self.tokens.pop()
            if function.kind != "name":
                raise self.unexpected(function)
        self.expect("(")
        names: list[str | None] = []
        arguments: list[Expr] = []
        while not self.accept(")"):
            if arguments:
                self.expect(",")
            names.append(self.argument_name())
            arguments.append(self.expression(depth=depth))
        return Call(function.text, tuple(arguments), tuple(names), package)

    def argument_name(self) -> str | None:
        token = self.next
        if token.kind not in ("name", "backticks", "string") or self.tokens[-2].text != "=":
            return None
        del self.tokens[-2:]
        name = token.text if token.kind == "name" else self.unquote(token)
        if not name:
            raise self.error(token, "An argument's name cannot be empty.")
        return name

    def unquote(self, token: _Token) -> str:
        def unescape(found: re.Match[str]) -> str:
            code = found.group(1)
            if len(code) > 1:
                return chr(int(code[1:], 16))
            if code not in ESCAPES and code not in "\"'`":
                raise self.error(token, f"The escape \\{code} is not supported.")
            return ESCAPES.get(code, code)

        return re.sub(r"\\(u[0-9a-fA-F]{4}|[\s\S])", unescape, token.text[1:-1])

    def unexpected(self, token: _Token) -> InputError:
        if token.kind == "end":
            return self.error(token, "It ends too soon: a term or a closing bracket is missing.")
        hint = _HINTS.get(token.text, "")
        if not hint and token.kind != "symbol":
            hint = "Is an operator missing? A name with spaces or signs goes in `backticks`."
        return self.error(token, f"Unexpected {_quoted(token.text)}. {hint}".strip())

    def error(self, token: _Token, problem: str) -> InputError:
        return InputError(
            f"Cannot read {_quoted(self.text)} at character {token.position + 1}. {problem}"
        )


def _operation(operator: str, *operands: Expr) -> Call:
    return Call(operator, operands, (None,) * len(operands))


def _join(operator: str, left: Expr, right: Expr) -> Call:
    if isinstance(left, Call) and operator == left.function == "+" and len(left.arguments) > 1:
        return _operation("+", *left.arguments, right)
    return _operation(operator, left, right)


def _shallow(expr: Expr) -> Expr:
    """Refuse a tree that is too deep to recurse over. A chain a*b*c*... deepens it too."""
    level = [expr]
    for _ in range(MAX_DEPTH + 1):
        level = [child for node in level if isinstance(node, Call) for child in node.arguments]
        if not level:
            return expr
    raise _too_deep()


def _too_deep() -> InputError:
    return InputError(
        f"The formula is nested too deeply: the limit is {MAX_DEPTH} levels of brackets, calls "
        "and operators."
    )


def _quoted(text: str) -> str:
    return repr(text if len(text) <= 200 else text[:200] + "...")
