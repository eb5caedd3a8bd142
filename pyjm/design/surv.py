"""R's ``Surv()``, read into the one form that covers every kind of censoring."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from pyjm.design.tables import Table
from pyjm.errors import InputError, check_choice, listing
from pyjm.formula import (
    Call,
    Expr,
    Factor,
    Number,
    as_factor,
    columns_in,
    constant,
    deparse,
    evaluate,
    match_arguments,
)
from pyjm.formula.evaluation import Memory
from pyjm.model.linear import Array

# A text status is not read by alphabetical order, in which "dead" comes before "living".
NO_EVENT = {"alive", "living", "censored", "censor", "cens"}
NO_EVENT |= {"no", "none", "no event", "false", "0"}


@dataclass(frozen=True)
class Times:
    """A row is at risk from ``entry``, event-free until ``lower``, and has its event by ``upper``.

    ``upper`` equals ``lower`` for an observed event and is infinite under right censoring. A row
    that cannot be read because a value is missing has NaN.
    """

    entry: Array
    lower: Array
    upper: Array

    def __getitem__(self, rows: Array) -> "Times":
        return Times(self.entry[rows], self.lower[rows], self.upper[rows])

    @property
    def is_missing(self) -> Array:
        return np.isnan([self.entry, self.lower, self.upper]).any(axis=0)

    @property
    def is_exact(self) -> Array:
        return self.upper == self.lower

    @property
    def has_event(self) -> Array:
        return np.isfinite(self.upper)

    @property
    def end(self) -> Array:
        """The last time at which the hazard matters."""
        return np.where(self.has_event, self.upper, self.lower)


@dataclass(frozen=True)
class Surv:
    call: Call
    type: str
    arguments: dict[str, Expr]
    memory: Memory  # how the status is coded: learnt from the first table, and kept for later ones

    @classmethod
    def parse(cls, response: Expr | None, memory: Memory) -> "Surv":
        if not (isinstance(response, Call) and response.function == "Surv"):
            raise InputError("An event model's formula must start as 'Surv(time, event) ~'.")
        arguments = match_arguments(response, ("time", "time2", "event", "type"))
        usual = "counting" if len(arguments) == 3 else "right"
        kind = str(constant(arguments.pop("type"))) if "type" in arguments else usual
        check_choice("Surv type", kind, _TYPES)
        wanted, _ = _TYPES[kind]
        if "time2" not in wanted and "time2" in arguments and "event" not in arguments:
            arguments["event"] = arguments.pop("time2")
        if set(arguments) != set(wanted) and (kind, list(arguments)) != ("right", ["time"]):
            raise InputError(f"In {deparse(response)}: type {kind!r} takes {listing(wanted)}.")
        return cls(response, kind, arguments, memory)

    @property
    def is_start_stop(self) -> bool:
        return self.type == "counting"

    @property
    def exit_time(self) -> Expr:
        return self.arguments["time2" if self.is_start_stop else "time"]

    @property
    def outcome_parts(self) -> list[Expr]:
        """What is not known at the start of a row, and so cannot be a covariate."""
        return [
            e for name, e in self.arguments.items() if not (self.is_start_stop and name == "time")
        ]

    @property
    def columns(self) -> list[str]:
        return list(dict.fromkeys(n for expr in self.arguments.values() for n in columns_in(expr)))

    def entry(self, table: Table) -> Array:
        """The start of each start/stop row."""
        with table.blamed():
            return _numbers(table, self.arguments["time"])

    def causes(self, table: Table) -> tuple[str, ...]:
        """The kinds of event in a factor status, if it has more than one."""
        expr = self.arguments.get("event", Number(1))
        status = evaluate(expr, table.frame, self.memory)
        if not isinstance(status, Factor):
            return ()
        censored = _censored_level(table, self.memory, expr, status)
        kinds = tuple(level for level in status.used_levels() if level != censored)
        return kinds if len(kinds) > 1 else ()

    def cause_of_rows(self, table: Table, causes: Sequence[str]) -> Array:
        """Each row's place among the causes, or -1 if it is censored."""
        status = as_factor(evaluate(self.arguments["event"], table.frame, self.memory))
        place = np.array([causes.index(s) if s in causes else -1 for s in (*status.levels, None)])
        is_other = (place[status.codes] < 0) & self.read(table).has_event
        if is_other.any():
            raise InputError(
                f"The status is none of {listing(causes)}, and not censored, in "
                f"{table.where(is_other)}."
            )
        return place[status.codes]

    def read(self, table: Table) -> Times:
        with table.blamed():
            times = _TYPES[self.type][1](table, self.memory, **self.arguments)
        is_known = ~times.is_missing
        for problem, is_bad in {
            "a time is infinite": np.isinf(times.entry) | np.isinf(times.lower),
            "a time is negative": np.minimum(times.entry, times.lower) < 0,
            "the interval ends before it starts": times.upper < times.lower,
            "the stop time is not after the start time": self.is_start_stop
            & (times.lower <= times.entry),
        }.items():
            if (is_known & is_bad).any():
                raise InputError(
                    f"In {deparse(self.call)}, {problem} in {table.where(is_known & is_bad)}. "
                    "Correct or remove those rows."
                )
        return times


def _numbers(table: Table, expr: Expr) -> Array:
    value = evaluate(expr, table.frame)
    if isinstance(value, Factor) or value.ndim > 1:
        raise InputError(f"{deparse(expr)} must be one column of numbers.")
    return value


def _indicator(table: Table, memory: Memory, expr: Expr) -> Array:
    """1 for an event and 0 for none, from TRUE/FALSE, 0/1, R's 1/2 or a factor."""
    value, name = evaluate(expr, table.frame, memory), deparse(expr)
    if isinstance(value, Factor):
        censored = _censored_level(table, memory, expr, value)
        return np.array([*(level != censored for level in value.levels), np.nan])[value.codes]
    found = set(np.unique(value[~np.isnan(value)]).tolist())
    censored = memory.setdefault("status", {"censored": int(2 in found)})["censored"]
    if value.ndim == 1 and found <= {censored, censored + 1}:
        return value - censored
    raise InputError(
        f"The status {name} has the values {listing(f'{v:g}' for v in sorted(found))}, but must "
        f"be 0/1 or 1/2. Say which are events, as in Surv(time, {name} == {max(found):g}). For "
        f"competing risks write factor({name}), whose first level is censoring."
        + " Or are the time and the status swapped?"
        * (len(found) > 10)
    )


def _censored_level(table: Table, memory: Memory, expr: Expr, status: Factor) -> str:
    if "status" in memory:
        return memory["status"]["censored"]
    name, levels = deparse(expr), status.levels
    if not levels:
        raise InputError(f"The status {name} is missing in every row.")
    says_censored = [code for code, level in enumerate(levels) if level.casefold() in NO_EVENT]
    code = says_censored[0] if says_censored else 0
    if not (len(says_censored) == 1 if table.is_text(expr) else says_censored in ([], [0])):
        raise InputError(
            f"The status {name} has the levels {listing(map(repr, levels))}. Say which are "
            f'events, as in Surv(time, {name} != "{levels[code]}") or Surv(time, {name} == "..."). '
            "For competing risks, make it a Categorical whose first level is censoring."
        )
    memory["status"] = {"censored": levels[code]}
    return levels[code]


def _choose(code: Array, *cases: tuple[Array, Array]) -> Times:
    """Each row's (lower, upper) by its code: NaN where the code is missing."""
    conditions = [code == k for k in range(len(cases))]
    lower, upper = (np.select(conditions, bounds, np.nan) for bounds in zip(*cases, strict=True))
    return Times(np.zeros_like(lower), lower, upper)


def _right(table: Table, memory: Memory, time: Expr, event: Expr | None = None) -> Times:
    t = _numbers(table, time)
    return _choose(
        np.ones_like(t) if event is None else _indicator(table, memory, event), (t, np.inf), (t, t)
    )


def _left(table: Table, memory: Memory, time: Expr, event: Expr) -> Times:
    t = _numbers(table, time)
    return _choose(_indicator(table, memory, event), (0.0, t), (t, t))


def _counting(table: Table, memory: Memory, time: Expr, time2: Expr, event: Expr) -> Times:
    ends = _right(table, memory, time2, event)
    return Times(_numbers(table, time), ends.lower, ends.upper)


def _interval(table: Table, memory: Memory, time: Expr, time2: Expr, event: Expr) -> Times:
    t, t2, code = (_numbers(table, expr) for expr in (time, time2, event))
    is_bad = ~np.isnan(code) & ~np.isin(code, range(4))
    if is_bad.any():
        raise InputError(
            f"The status {deparse(event)} must be 0 (right censored), 1 (event), 2 (left "
            f"censored) or 3 (interval censored), but is not in {table.where(is_bad)}."
        )
    return _choose(code, (t, np.inf), (t, t), (0.0, t), (t, t2))


def _interval2(table: Table, memory: Memory, time: Expr, time2: Expr) -> Times:
    """A bound that is missing or infinite is an open end."""
    t, t2 = _numbers(table, time), _numbers(table, time2)
    has_lower, has_upper = t > -np.inf, t2 < np.inf
    code = np.select([has_lower & has_upper, has_lower, has_upper], [0, 1, 2], np.nan)
    return _choose(code, (t, t2), (t, np.inf), (0.0, t2))


_TYPES: dict[str, tuple[tuple[str, ...], Callable[..., Times]]] = {
    "right": (("time", "event"), _right),
    "left": (("time", "event"), _left),
    "counting": (("time", "time2", "event"), _counting),
    "interval": (("time", "time2", "event"), _interval),
    "interval2": (("time", "time2"), _interval2),
}
