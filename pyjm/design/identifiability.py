"""Refuse coefficients that the data cannot estimate: collinear columns, and separation.

Under a vague prior such a coefficient would come out as a confident-looking, arbitrary number.
"""

from collections.abc import Callable, Sequence

import numpy as np
from scipy.optimize import linprog

from pyjm.errors import InputError, count, listing
from pyjm.model.bases import dependent_column
from pyjm.model.linear import Array

_TOLERANCE = 1e-9
_ROWS_PER_PASS = 200

# Given a direction, the rows a for which a'd ≥ 0 is most in doubt.
Constraints = Callable[[Array], Array]


def require_full_rank(X: Array, names: Sequence[str], part: str) -> None:
    """Name the first column that earlier ones can reproduce, and those that do."""
    if len(X) < len(names):
        raise InputError(
            f"There are {len(names)} columns in {part}, but only {count(len(X), 'row')}."
        )
    if found := dependent_column(X, _TOLERANCE):
        j, partners = found[0], [names[k] for k in found[1]]
        cause = "is constant" if np.ptp(X[:, j]) == 0 else f"is collinear with {listing(partners)}"
        raise InputError(
            f"In {part}, {names[j]} {cause}, so its coefficient cannot be estimated. Remove it "
            "from the formula, or merge levels that are empty."
        )


def separating_columns(X: Array, edge: Array) -> Array:
    """Columns along which a regression's likelihood rises for ever; none if it has a maximum.

    ``edge`` is +1 or -1 for a row that gains as x'β goes to that infinity, and otherwise 0.
    """
    if not (edge.any() and X.size):
        return np.array([], int)
    X = X / np.abs(X).max(axis=0)
    rows = np.vstack([X[edge >= 0], -X[edge <= 0]])
    return _runaway_columns(edge @ X, lambda _: rows)


def cox_separating_columns(X: Array, first: Array, last: Array, event: Array) -> Array:
    """The same for a partial likelihood, where a row is at risk at event times first to last - 1.

    It rises for ever along d if each event has the highest x'd of all who are at risk.
    """
    X = (X - X.mean(axis=0)) / np.ptp(X, axis=0)
    times = int(last.max())
    changes = np.zeros((times + 1, X.shape[1] + 1))
    np.add.at(changes, first, np.c_[X, np.ones(len(X))])
    np.subtract.at(changes, last, np.c_[X, np.ones(len(X))])
    totals = changes.cumsum(axis=0)[last[event] - 1]
    score = (X[event] - totals[:, :-1] / totals[:, -1:]).sum(axis=0)

    def against_the_highest(direction: Array) -> Array:
        order = np.argsort(X @ direction)
        highest = _range_maxima(np.argsort(order), first, last, times)
        return X[event] - X[order[highest[last[event] - 1]]]

    return _runaway_columns(score, against_the_highest)


def _range_maxima(values: Array, first: Array, last: Array, size: int) -> Array:
    """At each of ``size`` places, the largest value whose range [first, last) covers it."""
    values, first, last = values[first < last], first[first < last], last[first < last]
    level = np.log2(last - first).astype(int)
    # table[k, i] holds for [i, i + 2^k). Two such blocks cover any range.
    table = np.full((level.max() + 1, size), -1)
    np.maximum.at(table, (level, first), values)
    np.maximum.at(table, (level, last - 2**level), values)
    for k in range(level.max(), 0, -1):
        table[k - 1] = np.maximum.reduce([table[k - 1], table[k], np.roll(table[k], 2 ** (k - 1))])
    return table[0]


def _runaway_columns(score: Array, constraints: Constraints) -> Array:
    is_needed = np.ones(len(score), bool)
    if not _runs_away(score, constraints, is_needed):
        return np.array([], int)
    for j in range(len(score)):  # name only the columns that it takes
        is_needed[j] = False
        is_needed[j] = not _runs_away(score, constraints, is_needed)
    return np.flatnonzero(is_needed)


def _runs_away(score: Array, constraints: Constraints, is_allowed: Array) -> bool:
    """Whether some d has score'd > 0 and meets every constraint, by cutting planes."""
    bounds = np.outer(is_allowed, [-1, 1])
    active = np.zeros((1, len(score)))
    while True:
        solution = linprog(-score, A_ub=-active, b_ub=np.zeros(len(active)), bounds=bounds)
        if not solution.success or -solution.fun < 1e-6:
            return False
        rows = constraints(solution.x)
        slack = rows @ solution.x
        if slack.min() > -1e-6:
            return True
        worst = np.argsort(slack)[:_ROWS_PER_PASS]
        active = np.vstack([active, rows[worst[slack[worst] < 0]]])
