"""Reshape a table with a row per subject into the rows that several kinds of event need."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.tables import Table
from pyjm.errors import InputError, listing, unknown
from pyjm.formula import Factor, as_factor, read_column
from pyjm.model.linear import Array

_MULTI_STATE_COLUMNS = ("from", "to", "transition", "start", "stop", "event")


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
    status = as_factor(read_column(table.frame, status_var, trust_text=True))
    censored = as_factor(read_column(pd.DataFrame({"x": [cens_level]}), "x", trust_text=True))
    if (level := censored.levels[censored.codes[0]]) not in status.levels:
        raise unknown(f"level of {status_var}", cens_level, status.levels)
    causes = [name for name in status.used_levels() if name != level]
    row, cause = np.divmod(np.arange(len(table) * len(causes)), len(causes) or 1)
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
    time, reached = {}, {}
    for state in dict.fromkeys(target for _, target in pairs):
        time[state], reached[state] = _arrivals(table, *states[state])

    first = pairs[0][0]
    current, start = np.full(len(table), first, object), np.zeros(len(table))
    parts, pending = [], {state: flags.copy() for state, flags in reached.items()}
    while np.isin(current, list(transitions)).any():
        before, current = current, np.full(len(table), None, object)
        for source, targets in transitions.items():
            here = np.flatnonzero(before == source)
            times = np.array([time[target][here] for target in targets])
            arrivals = np.where([pending[target][here] for target in targets], times, np.inf)
            stop = np.where(
                np.isfinite(arrivals).any(axis=0), arrivals.min(axis=0), times.max(axis=0)
            )
            has_moved = arrivals == stop
            is_unclear = (has_moved.sum(axis=0) > 1) | (stop < start[here])
            is_unclear |= has_moved.any(axis=0) & (stop == start[here])
            _refuse(table, here[is_unclear], "two states are reached at once, or out of order")
            for target, moved in zip(targets, has_moved, strict=True):
                rows = {"row": here, "pair": pairs.index((source, target)), "start": start[here]}
                parts.append(pd.DataFrame(rows | {"stop": stop, "event": 1 * moved}))
                current[here[moved]], pending[target][here[moved]] = target, False
            start[here] = stop
    for state, flags in pending.items():
        _refuse(
            table, np.flatnonzero(flags), f"{state!r} is reached, but no transition leads there"
        )

    rows = pd.concat(parts).query("stop > start").sort_values(["row", "start", "pair"])
    names = list(dict.fromkeys(state for pair in pairs for state in pair))
    source, target = np.array(pairs, object)[rows["pair"]].T
    new = {
        "from": pd.Categorical(source, names),
        "to": pd.Categorical(target, names),
        "transition": pd.Categorical.from_codes(rows["pair"], [f"{a} -> {b}" for a, b in pairs]),
        **{name: rows[name].to_numpy() for name in ("start", "stop", "event")},
    }
    return table.frame.iloc[rows["row"]].reset_index(drop=True).assign(**new)


def _pairs(transitions: Any, states: Any) -> list[tuple[str, str]]:
    def is_listing(mapping: Any) -> bool:
        values = mapping.values() if isinstance(mapping, Mapping) and mapping else [None]
        return all(isinstance(value, list | tuple) and value for value in values)

    if not (
        is_listing(transitions) and is_listing(states) and all(len(v) == 2 for v in states.values())
    ):
        raise InputError(
            'transitions must be like {"well": ["ill", "dead"], "ill": ["dead"]}, and states like '
            '{"ill": ("ill_time", "ill_status"), "dead": ("time", "status")}.'
        )
    pairs = [(source, target) for source, targets in transitions.items() for target in targets]
    if absent := {target for _, target in pairs if target not in states}:
        raise InputError(f"states must give the (time, status) columns of {listing(absent)}.")
    if len(set(pairs)) < len(pairs) or any(source == target for source, target in pairs):
        raise InputError("Each transition must be given once, and must lead to another state.")
    return pairs


def _arrivals(table: Table, time_column: str, status_column: str) -> tuple[Array, Array]:
    time, status = (read_column(table.frame, name) for name in (time_column, status_column))
    if isinstance(status, Factor) and status.logical:
        status = np.where(status.codes < 0, np.nan, status.codes)
    if isinstance(time, Factor) or isinstance(status, Factor):
        raise InputError(f"{time_column} must hold times, and {status_column} must be 0 or 1.")
    _refuse(table, np.flatnonzero(~np.isin(status, (0, 1))), f"{status_column} is not 0 or 1")
    # A state that was never reached needs no time, if another says when follow-up ended.
    _refuse(table, np.flatnonzero((status == 1) & ~np.isfinite(time)), f"{time_column} is missing")
    return np.nan_to_num(time, nan=-np.inf), status == 1


def _refuse(table: Table, rows: Array, problem: str) -> None:
    if len(rows):
        raise InputError(f"In {table.where(np.isin(np.arange(len(table)), rows))}, {problem}.")
