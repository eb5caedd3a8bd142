"""A marker's design at any time, with its derivative and its integral.

Between visits, covariates other than time keep their value from the last visit. The derivative
and the integral are numerical, so they serve for any formula.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyjm.design.cohort import Visits
from pyjm.design.tables import Table
from pyjm.design.timeline import moments
from pyjm.errors import InputError, listing
from pyjm.formula import Call, Design, Expr, Factor, columns_in, evaluate, is_step_basis
from pyjm.formula.syntax import walk
from pyjm.model.linear import Array

_BEFORE_ALL = -1e300
_STEP_FUNCTIONS = {"<", "<=", ">", ">=", "%/%", "%%", "cut", "sign"}
_STEP_FUNCTIONS |= {"floor", "ceiling", "trunc", "round", "as.integer"}
_MAX_STEPS = 200  # per subject, on average


@dataclass(frozen=True)
class History:
    """Each subject's covariates, with a row for every change."""

    rows: pd.DataFrame
    since: Array  # the moment from which each row holds; the first holds before its visit too

    @classmethod
    def of_marker(
        cls, visits: Visits, designs: Sequence[Design], time_var: str, name: Callable[[Array], str]
    ) -> "History":
        columns = dict.fromkeys(column for design in designs for column in design.terms.columns)
        columns.pop(time_var, None)
        table, is_used = visits.outcome.table, visits.outcome.is_used
        return cls.of(table, visits.subject, visits.time, list(columns), time_var, name, is_used)

    @classmethod
    def of(
        cls,
        table: Table,
        subject: Array,
        time: Array,
        columns: Sequence[str],
        time_var: str,
        name: Callable[[Array], str],
        is_known: Array = False,
    ) -> "History":
        """From the complete rows, and those that are ``is_known``. ``name`` names subjects."""
        codes = np.column_stack([subject, *map(table.codes, columns)])
        is_known = is_known | (codes >= 0).all(axis=1)
        # A row with no time can only stand in for a subject who has no other.
        has_time = np.isfinite(time)
        is_known &= has_time | ~np.isin(subject, subject[is_known & has_time])
        known = np.flatnonzero(is_known)
        keys = moments(subject, np.where(has_time, time, 0))[known]
        known, keys = known[np.argsort(keys, kind="stable")], np.sort(keys)

        differs = np.diff(codes[known], axis=0, prepend=-1) != 0
        is_first, is_change = differs[:, 0], differs.any(axis=1)
        is_tied = is_change & (np.diff(keys, prepend=-1) == 0)
        if is_tied.any():
            names = np.array(columns)[differs[is_tied, 1:].any(axis=0)]
            raise InputError(
                f"{listing(names)} has two values at the same {time_var} for "
                f"{name(subject[known[is_tied]])}, so the model has no "
                f"single value at that time. Is time_var={time_var!r} the visit time?"
            )
        rows = table.frame[list(columns)].iloc[known[is_change]]
        since = np.where(is_first, moments(keys.real, _BEFORE_ALL), keys)[is_change]
        return cls(rows, since)

    def completed(self, table: Table, subject: Array) -> "History":
        """With the first row of another table for each of its subjects who has none here."""
        unseen, first = np.unique(subject, return_index=True)
        is_new = ~np.isin(unseen, self.since.real)
        if not (is_new.any() and set(self.rows) <= set(table.frame)):
            return self
        baseline = {name: table.column(name).to_numpy(object)[first[is_new]] for name in self.rows}
        rows = pd.concat([self.rows, pd.DataFrame(baseline, index=unseen[is_new])])
        since = np.r_[self.since, moments(unseen[is_new], _BEFORE_ALL)]
        return History(rows.iloc[np.argsort(since)], np.sort(since))

    def require(self, subjects: Array, outcome: str, name: Callable[[Array], str]) -> None:
        if len(absent := np.setdiff1d(subjects, self.since.real)):
            raise InputError(
                f"{outcome} cannot be modelled for {name(absent)}, as no row gives "
                f"{listing(self.rows.columns)}."
            )

    @property
    def changes(self) -> Array:
        return self.since[self.since.imag > _BEFORE_ALL]

    @property
    def changing_columns(self) -> list[str]:
        values = self.rows.groupby(self.since.real).nunique()
        return list(values.columns[(values > 1).any()])

    def at(self, subject: Array, time: Array) -> pd.DataFrame:
        return self.rows.iloc[self.since.searchsorted(moments(subject, time), "right") - 1]


@dataclass(frozen=True)
class Curve:
    """Designs side by side, and last the offset, as functions of time.

    Methods take times of any shape that broadcasts with ``subject``, and give (columns, *shape).
    ``as_of`` is a time from the same smooth stretch, at which covariates are looked up.
    """

    designs: tuple[Design, ...]
    history: History
    time_var: str
    ends: Array  # of each subject's follow-up
    span: float  # the scale of time, which must not depend on who else is in the batch

    def value(self, subject: Array, time: Array, as_of: Array) -> Array:
        subject, time, as_of = np.broadcast_arrays(subject, time, as_of)
        rows = self._rows(subject.ravel(), time.ravel(), as_of.ravel())
        blocks = [design.matrix(rows).T for design in self.designs]
        columns = np.vstack([*blocks, sum(design.offset(rows) for design in self.designs)])
        return columns.reshape(-1, *time.shape)

    def slope(self, subject: Array, time: Array, as_of: Array) -> Array:
        """A second-order difference that leans towards ``as_of``, so that it crosses no jump."""
        span = self.span
        size = np.minimum(2e-6 * span, np.maximum(np.minimum(time, span) * 1e-3, 1e-9 * span))
        step = np.where(as_of < time, -size, size)
        here, near, far = (self.value(subject, time + k * step, as_of) for k in range(3))
        return (4 * (near - here) - (far - here)) / (2 * step)

    def integral(self, subject: Array, start: Array, stop: Array) -> Array:
        starts, stops = np.broadcast_arrays(moments(subject, start), moments(subject, stop))
        jumps = self.jumps()
        cuts = np.unique(np.r_[starts.ravel(), stops.ravel(), jumps[jumps.imag > 0]])
        left = np.flatnonzero(cuts.real[:-1] == cuts.real[1:])
        pieces = self._adaptive(cuts.real[left], cuts.imag[left], cuts.imag[left + 1])
        totals = np.zeros((len(pieces), len(cuts)))
        totals[:, left + 1] = pieces
        totals = pd.DataFrame(totals.T).groupby(cuts.real).cumsum(skipna=False).to_numpy().T
        return totals[:, cuts.searchsorted(stops)] - totals[:, cuts.searchsorted(starts)]

    def jumps(self) -> Array:
        """The moments at which a covariate changes, or a step such as ``I(time > 2)`` is taken."""
        found = [self.history.changes]
        for design in self.designs:
            for variable in (*design.terms.distinct_variables, *design.terms.offsets):
                found += [self._steps(design, step) for step in time_steps(variable, self.time_var)]
        return np.concatenate(found)

    def _rows(self, subject: Array, time: Array, as_of: Array) -> pd.DataFrame:
        return self.history.at(subject, as_of).assign(**{self.time_var: time})

    def _adaptive(self, subject: Array, start: Array, stop: Array) -> Array:
        """Integrals over pieces, each halved until two Gauss rules agree on it."""
        (x3, w3), (x4, w4) = (np.polynomial.legendre.leggauss(size) for size in (3, 4))
        piece, totals, tolerance = np.arange(len(subject)), None, None
        for depth in range(40):
            middle, half = (start + stop) / 2, (stop - start) / 2
            values = self.value(subject[piece], middle + half * np.r_[x3, x4][:, None], middle)
            rough, fine = w3 @ values[:, :3] * half, w4 @ values[:, 3:] * half
            if totals is None:
                totals = np.zeros_like(fine)
                tolerance = 1e-10 * self.span * np.abs(values).max(axis=(1, 2), initial=0)
            is_done = ~(tolerance < np.abs(fine - rough).T).any(axis=1) | (depth == 39)
            np.add.at(totals.T, piece[is_done], fine.T[is_done])
            if is_done.all():
                break
            piece, middle = np.tile(piece[~is_done], 2), middle[~is_done]
            start, stop = np.r_[start[~is_done], middle], np.r_[middle, stop[~is_done]]
        return totals

    def _steps(self, design: Design, step: Call) -> Array:
        def level(subject: Array, time: Array) -> Array:
            return evaluate(step, self._rows(subject, time, time), design.memory)

        return find_steps(level, self.ends)


def time_steps(variable: Expr, time_var: str) -> list[Call]:
    """The parts of an expression that are step functions of time."""
    calls = [node for node in walk(variable) if isinstance(node, Call)]
    return [
        replace(call, function="%/%") if call.function == "%%" else call
        for call in calls
        if (call.function in _STEP_FUNCTIONS or is_step_basis(call))
        and time_var in columns_in(call)
    ]


def find_steps(level: Callable[[Array, Array], Array], ends: Array) -> Array:
    """The last moment before each change in ``level(subject, time)``, by bisection."""
    grid = ends[:, None] * np.linspace(0, 1, 33)
    subject = np.arange(len(ends)).repeat(32)
    start, stop = grid[:, :-1].ravel(), grid[:, 1:].ravel()
    for _ in range(40):
        before, after = level(subject, start), level(subject, stop)
        if isinstance(before, Factor):
            before, after = before.codes, after.codes
        differs = (np.abs(after - before) > 0).any(axis=tuple(range(1, after.ndim)))
        if not differs.any():
            return np.array([], complex)
        if differs.sum() > _MAX_STEPS * len(ends):
            raise InputError(
                f"A formula steps more than {_MAX_STEPS} times per subject as time runs, which is "
                "the limit. Use a smooth function of time."
            )
        subject, start, stop = subject[differs], start[differs], stop[differs]
        found, middle = moments(subject, start), (start + stop) / 2
        subject, start, stop = np.tile(subject, 2), np.r_[start, middle], np.r_[middle, stop]
    return found
