"""The ways a marker can enter an event model: ``formulas``, ``interactions`` and ``trans_funs``."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from numbers import Integral
from typing import Any

import numpy as np

from pyjm.design.curves import Curve
from pyjm.design.outcomes import Outcome
from pyjm.errors import InputError, check_choice, count, listing, unknown
from pyjm.formula import (
    Call,
    Design,
    Name,
    Terms,
    constant,
    deparse,
    learn_design,
    match_arguments,
    parse_expression,
    parse_formula,
)
from pyjm.model.linear import Array
from pyjm.model.transforms import TRANSFORMS


def _value(curve: Curve, subject: Array, time: Array, as_of: Array) -> Array:
    return curve.value(subject, time, as_of)


def _slope(curve: Curve, subject: Array, time: Array, as_of: Array) -> Array:
    return curve.slope(subject, time, as_of)


def _area(
    curve: Curve, subject: Array, time: Array, as_of: Array, window: float, average: bool
) -> Array:
    start = np.maximum(time - window, 0)
    area = curve.integral(subject, start, time)
    if not average:
        return area
    is_empty = time == start  # the average over an instant is the value
    area = area / np.where(is_empty, 1, time - start)
    return np.where(is_empty, curve.value(subject, time, as_of), area) if is_empty.any() else area


@dataclass(frozen=True)
class Form:
    """A function of a marker's curve that is linear in β and b."""

    columns: Callable[..., Array]
    options: Mapping[str, float | bool]  # with their defaults
    has_fixed: bool = True  # or else it is a function of z(t)'b alone
    starts_at_zero: bool = False


# Each also takes a lag, which the event model's design applies before calling it.
FORMS = {
    "value": Form(_value, {}),
    "slope": Form(_slope, {}),
    "area": Form(_area, {"window": np.inf, "average": False}, starts_at_zero=True),
    "deviation": Form(_value, {}, has_fixed=False),
}
_RANDOM_EFFECTS = "ranef"
_BY_HAND = ("fixed", "random", "indFixed", "indRandom", "name")


@dataclass(frozen=True)
class Term:
    """One association term: f(form(x(t)'β + z(t)'b)), times the columns of an interaction."""

    outcome: int
    key: str  # what interactions and trans_funs call it
    fixed: Design
    random: tuple[Design, ...]
    fixed_index: tuple[int, ...]  # the β that each fixed column multiplies
    random_index: tuple[int, ...]
    form: str = "value"
    options: Mapping[str, float | bool] = field(default_factory=dict)
    lag: float = 0.0
    suffix: str = ""  # tells apart the terms that share a key
    transform: str = "identity"
    interaction: str | None = None

    @property
    def name(self) -> str:
        return self.key + self.suffix

    @property
    def designs(self) -> tuple[Design, ...]:
        return (self.fixed, *self.random)

    @property
    def columns(self) -> list[str]:
        """Those of the marker's table that it reads."""
        return [name for design in self.designs for name in design.terms.columns]


def read_terms(
    outcomes: Sequence[Outcome],
    formulas: Any,
    interactions: Any,
    trans_funs: Any,
    default: str = "value",
) -> list[Term]:
    """The terms of all outcomes. One that ``formulas`` leaves out enters by the default."""
    names = [outcome.name for outcome in outcomes]
    terms = []
    try:
        chosen = _by_key("formulas", formulas, "outcome", {name: name for name in names})
        for k, outcome in enumerate(outcomes):
            specs = chosen.get(outcome.name, default)
            terms += _outcome_terms(
                k, outcome, specs if isinstance(specs, list | tuple) else [specs]
            )
    except InputError as error:
        raise InputError(
            f'{error} The form is formulas={{"{names[0]}": ["value", "slope"]}}.'
        ) from None

    keys = {term.key: term.key for term in terms}
    for form in ("value", default):
        keys |= {name: f"{name}_{form}" for name in names if f"{name}_{form}" in keys}
    transforms = _by_key("trans_funs", trans_funs, "term", keys)
    modifiers = _by_key("interactions", interactions, "term", keys)
    for transform in transforms.values():
        check_choice("function in trans_funs", transform, TRANSFORMS)
    return [
        replace(t, transform=transforms.get(t.key, "identity"), interaction=modifiers.get(t.key))
        for t in terms
    ]


def one_sided(text: Any, keyword: str) -> Terms:
    """The terms of a plain formula such as ``"~ drug"``."""
    formula = parse_formula(text)
    if formula.response or formula.random or formula.strata or formula.cluster:
        raise InputError(f'{keyword} must be a plain one-sided formula like "~ x", not {text!r}.')
    return formula.fixed


def _by_key(keyword: str, given: Any, kind: str, keys: Mapping[str, str]) -> dict[str, Any]:
    """A user's dict under its proper keys. Spaces and backticks in a key do not matter."""
    if not isinstance(given, Mapping | None):
        raise InputError(f"{keyword} must be a dict with {kind} names for keys, not {given!r}.")
    plain = str.maketrans("", "", " `")
    loosely = {name.translate(plain): key for name, key in keys.items()}
    found: dict[str, Any] = {}
    for name, value in (given or {}).items():
        key = keys.get(name) or loosely.get(str(name).translate(plain))
        if key is None:
            raise unknown(f"{kind} in {keyword}", name, keys)
        if key in found:
            raise InputError(f"{keyword} has two entries for {key}.")
        found[key] = value
    return found


def _outcome_terms(k: int, outcome: Outcome, specs: Sequence[Any]) -> list[Term]:
    groups = [
        _by_hand(k, outcome, spec) if isinstance(spec, Mapping) else _derived(k, outcome, spec)
        for spec in specs
    ]
    keys = [group[0].key for group in groups]
    terms = []
    for spec, key, group in zip(specs, keys, groups, strict=True):
        if keys.count(key) > 1 and isinstance(spec, str):
            key = f"{outcome.name}_{deparse(parse_expression(spec))}"
        terms += [replace(term, key=key) for term in group]
    names = [term.name for term in terms]
    if repeated := {name for name in names if names.count(name) > 1}:
        raise InputError(
            f"formulas has the term {listing(repeated)} twice. Give each its own name."
        )
    return terms


def _derived(k: int, outcome: Outcome, spec: Any) -> list[Term]:
    if isinstance(spec, str) and re.search(rf"~|\({re.escape(outcome.name)}[,)]", spec):
        raise InputError(
            f"{spec!r} is JMbayes2's way to write it. A term does not name its outcome."
        )
    call = parse_expression(spec) if isinstance(spec, str) else None
    if isinstance(call, Name):
        call = Call(call.name, (), ())
    if not isinstance(call, Call) or call.function not in (*FORMS, _RANDOM_EFFECTS):
        raise unknown("association term", spec, [*FORMS, _RANDOM_EFFECTS])
    key = f"{outcome.name}_{call.function}"
    none = learn_design(Terms(False, ()), outcome.table.frame)
    if call.function == _RANDOM_EFFECTS:
        match_arguments(call, [])
        one = learn_design(Terms(True, ()), outcome.table.frame)
        return [
            Term(k, key, none, (one,), (), (j,), suffix=f"_{name}")
            for j, name in enumerate(outcome.random_names)
        ]

    options = {**FORMS[call.function].options, "lag": 0.0}
    for name, expr in match_arguments(call, list(options)).items():
        value, is_flag = constant(expr), isinstance(options[name], bool)
        is_valid = isinstance(value, float) and (value > 0 or value == options[name])
        if not (isinstance(value, bool) if is_flag else is_valid and np.isfinite(value)):
            wanted = "TRUE or FALSE" if is_flag else "a positive number"
            raise InputError(f"In {spec!r}: {name} must be {wanted}.")
        options[name] = value  # type: ignore[assignment]
    lag = options.pop("lag")
    fixed = outcome.fixed if FORMS[call.function].has_fixed else none
    indices = (tuple(range(len(fixed.names))), tuple(range(len(outcome.random_names))))
    return [Term(k, key, fixed, outcome.random, *indices, call.function, options, lag)]


def _by_hand(k: int, outcome: Outcome, spec: Mapping[str, Any]) -> list[Term]:
    for name in spec:
        if name not in _BY_HAND:
            raise unknown("key of a hand-written term", name, _BY_HAND)
    if absent := [name for name in _BY_HAND[:4] if name not in spec]:
        raise InputError(f"The hand-written term for {outcome.name} lacks {listing(absent)}.")
    key = f"{outcome.name}_{spec.get('name', 'extra')}"
    rows = outcome.table.take(outcome.is_used)
    with rows.blamed():
        fixed, random = (learn_design(one_sided(spec[p], p), rows.frame) for p in _BY_HAND[:2])
    fixed_index = _positions(key, "indFixed", spec["indFixed"], fixed, outcome.fixed.names)
    random_index = _positions(key, "indRandom", spec["indRandom"], random, outcome.random_names)
    return [Term(k, key, fixed, (random,), fixed_index, random_index)]


def _positions(
    key: str, keyword: str, given: Any, design: Design, effects: Sequence[str]
) -> tuple[int, ...]:
    """R's positions, which count from 1, as Python's."""
    positions = list(given) if np.ndim(given) == 1 else [given]
    if not all(isinstance(p, Integral) and 1 <= int(p) <= len(effects) for p in positions):
        raise InputError(
            f"In {key}: {keyword} must hold positions from 1 to {len(effects)} among "
            f"{listing(effects, 20)}, not {given!r}. As in R, they count from 1."
        )
    if len(positions) != len(design.names):
        raise InputError(
            f"In {key}: {keyword} has {count(len(positions), 'position')}, but its formula gives "
            f"{count(len(design.names), 'column')} ({listing(design.names, 20)}). Each column "
            "needs the position of the effect that it multiplies."
        )
    return tuple(int(position) - 1 for position in positions)
