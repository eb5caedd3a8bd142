"""The right side of a formula, expanded into R's terms in R's order."""

from collections.abc import Iterable
from dataclasses import dataclass

from pyjm.errors import InputError
from pyjm.formula.evaluation import columns_in
from pyjm.formula.limits import MAX_TERMS
from pyjm.formula.syntax import Call, Expr, Keyword, Name, Number, deparse

# Calls that look like terms but give no column of the model matrix.
_SPECIALS = ("|", "||", "offset", "strata", "cluster")
_INTERCEPTS = {Number(1): True, Number(0): False, Keyword("TRUE"): True, Keyword("FALSE"): False}

# While expanding, a term is the set of its variables' positions in order of first appearance.
_Term = frozenset[int]


@dataclass(frozen=True)
class Terms:
    """What R's ``terms()`` finds: per term its variables, and the arguments of ``offset()``."""

    intercept: bool
    variables: tuple[tuple[Expr, ...], ...]
    offsets: tuple[Expr, ...] = ()

    @property
    def labels(self) -> tuple[str, ...]:
        """R's ``term.labels``."""
        return tuple(":".join(map(deparse, term)) for term in self.variables)

    @property
    def distinct_variables(self) -> tuple[Expr, ...]:
        """Each variable once."""
        return tuple(dict.fromkeys(variable for term in self.variables for variable in term))

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that the terms and the offsets read."""
        read = (*self.distinct_variables, *self.offsets)
        return tuple(dict.fromkeys(name for expr in read for name in columns_in(expr)))


def expand(right_side: Expr) -> tuple[Terms, list[Call]]:
    """The ordinary terms, and the special ones: bars, offset(), strata() and cluster()."""
    expansion = _Expansion()
    terms = expansion.terms(right_side)
    # Strata have their own baselines, so other factors are coded as if beside their main effects.
    mains = [frozenset([expansion.positions[call]]) for call in expansion.crossed_strata]
    terms = sorted(_distinct([*terms, *mains]), key=len)
    variables = list(expansion.positions)
    spelt_out = tuple(tuple(variables[position] for position in sorted(term)) for term in terms)
    specials = dict.fromkeys([*expansion.specials, *expansion.crossed_strata])
    return Terms(expansion.intercept, spelt_out), list(specials)


def is_strata(term: Iterable[Expr]) -> bool:
    """Whether a term is made of strata() alone, and so has no coefficient."""
    return all(isinstance(variable, Call) and variable.function == "strata" for variable in term)


class _Expansion:
    """The algebra of R's ?formula. It gathers the intercept and the specials on the way."""

    def __init__(self) -> None:
        self.intercept = True
        self.positions: dict[Expr, int] = {}
        self.specials: list[Call] = []
        self.crossed_strata: list[Call] = []
        self.crossing = 0  # how many interactions enclose the part in hand

    def terms(self, expr: Expr, adding: bool = True) -> list[_Term]:
        match expr:
            case Call("+" | "(", parts):
                return _distinct(term for part in parts for term in self.terms(part, adding))
            case Call("-"):
                return self.difference(expr, adding)
            case Call("^"):
                return self.power(expr, adding)
            case Call(":" | "*" | "/" | "%in%", (left, right)):
                first, second = self.operand(left, expr, adding), self.operand(right, expr, adding)
                return _cross(expr.function, first, second)
            case Call("strata", (_,)) if self.crossing:
                # It stratifies, and is also a factor that gives each stratum its own coefficients.
                self.crossed_strata.append(expr)
                return [frozenset([self.positions.setdefault(expr, len(self.positions))])]
            case Call(function) if function in _SPECIALS:
                self.specials.append(expr)
                return []
            case Name("."):
                raise InputError("'.' for all other columns is not supported. List the columns.")
            case Name() | Call():
                return [frozenset([self.positions.setdefault(expr, len(self.positions))])]
        if expr not in _INTERCEPTS:
            raise InputError(
                f"{deparse(expr)} cannot be a term. Arithmetic goes inside I(), and a column's "
                "name goes bare or in `backticks`."
            )
        self.intercept = _INTERCEPTS[expr] == adding
        return []

    def ordinary(self, expr: Expr, whole: Call, adding: bool) -> list[_Term]:
        """The terms of a part that is crossed or removed, where no special may stand."""
        before = len(self.specials)
        terms = self.terms(expr, adding)
        if len(self.specials) > before:
            raise InputError(
                f"In {deparse(whole)}: {deparse(self.specials[-1])} cannot be part of an "
                "interaction or be removed. It must be a term of its own, joined by +."
            )
        return terms

    def operand(self, expr: Expr, whole: Call, adding: bool) -> list[_Term]:
        # R would drop the other operand too, without a word.
        self.crossing += 1
        terms = self.ordinary(expr, whole, adding)
        self.crossing -= 1
        if terms:
            return terms
        raise InputError(
            f"In {deparse(whole)}: {deparse(expr)} has no variable to interact with. Arithmetic "
            f"goes inside I(), as in I({deparse(whole)})."
        )

    def difference(self, call: Call, adding: bool) -> list[_Term]:
        kept = self.terms(call.arguments[0], adding) if len(call.arguments) == 2 else []
        known = len(self.positions)
        removed = set(self.ordinary(call.arguments[-1], call, not adding))
        if new := list(self.positions)[known:]:
            raise InputError(
                f"In {deparse(call)}: minus removes terms, but there is no {deparse(new[0])} to "
                "remove. Arithmetic goes inside I()."
            )
        return [term for term in kept if term not in removed]

    def power(self, call: Call, adding: bool) -> list[_Term]:
        base, order = call.arguments
        if not isinstance(order, Number) or order.value < 2 or order.value % 1:
            raise InputError(
                f"In {deparse(call)}: ^ crosses terms, and needs a whole number of at least 2. For "
                f"a power, write I({deparse(call)})."
            )
        crossed = terms = self.operand(base, call, adding)
        for _ in range(min(int(order.value) - 1, len(terms))):
            previous, crossed = crossed, _cross(":", terms, crossed)
            if crossed == previous:
                break
        return crossed


def _cross(operator: str, left: list[_Term], right: list[_Term]) -> list[_Term]:
    if operator == "%in%":
        return _cross(":", left, [frozenset().union(*right)])
    if operator == "/":
        return _distinct(left + _cross("%in%", right, left))
    products = _distinct(first | second for first in left for second in right)
    return _distinct(left + right + products) if operator == "*" else products


def _distinct(terms: Iterable[_Term]) -> list[_Term]:
    found: dict[_Term, None] = {}
    for term in terms:
        found[term] = None
        if len(found) > MAX_TERMS:
            raise InputError(f"The formula expands to too many terms: the limit is {MAX_TERMS:,}.")
    return list(found)
