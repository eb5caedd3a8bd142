"""Reshape a table with a row per subject into the rows that several kinds of event need."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.design.tables import Table
from pyjm.errors import InputError, listing, unknown
from pyjm.formula import Factor, as_factor, read_column
from pyjm.formula.values import label_of
from pyjm.model.linear import Array

_MULTI_STATE_COLUMNS = ("from", "to", "transition", "start", "stop", "event")


class _Arrivals(NamedTuple):
    time: Array  # at which each subject reached a state, or had yet to; -inf if it is missing
    is_reached: Array


def crisk_setup(
    data: Any,
    status_var: str,
    cens_level: Any,
    name_strata: str = "CR",
    name_status: str = "status2",
) -> pd.DataFrame:
    """A row for each subject and cause, as JMbayes2's ``crisk_setup`` gives.

    The column ``name_strata`` holds the cause, and ``name_status`` is 1 in the row of the cause
    that occurred. Columns of those names are replaced. Fit the result with
    ``Surv(time, status2) ~ x:strata(CR)``.
    """
    table = Table.of(data, "the event table")
    if not all(isinstance(name, str) for name in (status_var, name_strata, name_status)):
        raise InputError("status_var, name_strata and name_status must be the names of columns.")
    if name_strata == name_status:
        raise InputError("name_strata and name_status must differ.")
    table.check_spelling(status_var)
    status = as_factor(read_column(table.frame, status_var, trust_text=True))
    if not np.isscalar(cens_level) or (level := label_of(cens_level).strip()) not in status.levels:
        raise unknown(f"level of {status_var}", cens_level, status.levels)
    causes = [name for name in status.used_levels() if name != level]
    if not causes:
        raise InputError(f"There are no events: {status_var} is always {level}.")
    row, cause = np.divmod(np.arange(len(table) * len(causes)), len(causes))
    is_own = status.codes[row] == np.array([status.levels.index(name) for name in causes])[cause]
    event = pd.Series(1 * is_own).mask(status.codes[row] < 0)
    new = {name_strata: pd.Categorical.from_codes(cause, causes), name_status: event}
    return table.frame.iloc[row].reset_index(drop=True).assign(**new)


def multi_state_rows(
    data: Any, transitions: Mapping[str, Sequence[str]], states: Mapping[str, tuple[str, str]]
) -> pd.DataFrame:
    """Start/stop rows for a multi-state model, from a table with a row per subject.

    Parameters
    ----------
    data
        Its columns are copied to each of a subject's rows.
    transitions
        For each state that can be left, the states that it leads to, such as
        ``{"well": ["ill", "dead"], "ill": ["dead"]}``. Everyone starts in the first, at time 0.
    states
        For each state that can be reached, its (time, status) columns, as in R's ``msprep``: the
        status is 1 if it was reached at that time, and 0 if it had not been by then.

    Returns
    -------
    A row for each transition that each subject was at risk of, with the new columns ``from``,
    ``to``, ``transition``, ``start``, ``stop`` and ``event``. Fit it with
    ``Surv(start, stop, event) ~ x:strata(transition)``.
    """
    table = Table.of(data, "the event table")
    pairs = _pairs(transitions, states)
    if taken := [name for name in _MULTI_STATE_COLUMNS if name in table.frame]:
        raise InputError(f"The table already has the column {listing(taken)}. Rename it.")
    arrivals = {state: _arrivals(table, *columns) for state, columns in states.items()}
    rows = _follow(table, pairs, arrivals)
    names = list(dict.fromkeys(state for pair in pairs for state in pair))
    source, target = np.array(pairs, object)[rows["pair"]].T
    new = {
        "from": pd.Categorical(source, names),
        "to": pd.Categorical(target, names),
        "transition": pd.Categorical.from_codes(rows["pair"], [f"{a} -> {b}" for a, b in pairs]),
        **{name: rows[name].to_numpy() for name in ("start", "stop", "event")},
    }
    return table.frame.iloc[rows["row"]].reset_index(drop=True).assign(**new)


def _follow(
    table: Table, pairs: list[tuple[str, str]], arrivals: dict[str, _Arrivals]
) -> pd.DataFrame:
    """Take all subjects along their paths, a stay at a time."""
    known = {state: own.time for state, own in arrivals.items()}
    due = {state: np.where(own.is_reached, own.time, np.inf) for state, own in arrivals.items()}
    last_known, start = np.max(list(known.values()), axis=0), np.zeros(len(table))
    _refuse(table, np.flatnonzero(np.isinf(last_known)), "every time is missing")
    stays, parts = [(pairs[0][0], np.arange(len(table)))], []
    while stays:
        state, here = stays.pop()
        ways = {j: target for j, (source, target) in enumerate(pairs) if source == state}
        if not (ways and len(here)):
            continue
        moves = np.array([due[target][here] for target in ways.values()])
        censored = np.max([known[target][here] for target in ways.values()], axis=0)
        censored = np.where(np.isinf(censored), last_known[here], censored)
        stop = np.where(np.isfinite(moves).any(axis=0), moves.min(axis=0), censored)
        has_moved = moves == stop
        _check_stay(table, here, state, stop - start[here], has_moved.sum(axis=0))
        for (j, target), moved in zip(ways.items(), has_moved, strict=True):
            times = {"start": start[here], "stop": stop, "event": 1 * moved}
            parts.append(pd.DataFrame({"row": here, "pair": j, **times}))
            due[target][here[moved]] = np.inf
            stays.append((target, here[moved]))
        start[here] = stop
    for state, time in due.items():
        problem = f"{state!r} is reached, but no transition leads there by that time"
        _refuse(table, np.flatnonzero(np.isfinite(time)), problem)
    return pd.concat(parts).query("stop > start").sort_values(["row", "start", "pair"])


def _check_stay(table: Table, rows: Array, state: str, length: Array, moves: Array) -> None:
    remedy = "Move one of the times a little, to say which came first"
    _refuse(table, rows[length < 0], f"{state!r} is entered after the time of what follows it")
    _refuse(table, rows[moves > 1], f"{state!r} is left for two states at once. {remedy}")
    _refuse(table, rows[(moves > 0) & (length == 0)], f"no time is spent in {state!r}. {remedy}")


def _pairs(transitions: Any, states: Any) -> list[tuple[str, str]]:
    is_valid = _lists_names(transitions) and _lists_names(states)
    if not (is_valid and all(len(columns) == 2 for columns in states.values())):
        raise InputError(
            'transitions must be like {"well": ["ill", "dead"], "ill": ["dead"]}, and states like '
            '{"ill": ("ill_time", "ill_status"), "dead": ("time", "status")}.'
        )
    pairs = [(source, target) for source, targets in transitions.items() for target in targets]
    targets = dict.fromkeys(target for _, target in pairs)
    if absent := [state for state in targets if state not in states]:
        raise InputError(f"states must give the (time, status) columns of {listing(absent)}.")
    if stray := [s for s in dict.fromkeys([*list(transitions)[1:], *states]) if s not in targets]:
        raise InputError(f"No transition leads to {listing(stray)}. Check the spelling.")
    if len(set(pairs)) < len(pairs) or any(source == target for source, target in pairs):
        raise InputError("Each transition must be given once, and must lead to another state.")
    return pairs


def _lists_names(mapping: Any) -> bool:
    """Whether it maps each of some names to one or more names."""
    if not (isinstance(mapping, Mapping) and mapping):
        return False
    return all(
        isinstance(names, list | tuple) and names and all(isinstance(n, str) for n in (key, *names))
        for key, names in mapping.items()
    )


def _arrivals(table: Table, time_column: str, status_column: str) -> _Arrivals:
    time, status = (read_column(table.frame, name) for name in (time_column, status_column))
    if isinstance(status, Factor) and status.logical:
        status = status.codes.astype(float)
    if isinstance(time, Factor) or isinstance(status, Factor):
        raise InputError(f"{time_column} must hold times, and {status_column} must be 0 or 1.")
    for is_bad, problem in (
        (~np.isin(status, (0, 1)), f"{status_column} is not 0 or 1"),
        ((time < 0) | np.isinf(time), f"{time_column} is negative or infinite"),
        # A state that was never reached needs no time, if another says when follow-up ended.
        ((status == 1) & np.isnan(time), f"{time_column} is missing"),
    ):
        _refuse(table, np.flatnonzero(is_bad), problem)
    return _Arrivals(np.where(np.isnan(time), -np.inf, time), status == 1)


def _refuse(table: Table, rows: Array, problem: str) -> None:
    if len(rows):
        raise InputError(f"In {table.where(np.isin(np.arange(len(table)), rows))}, {problem}.")
