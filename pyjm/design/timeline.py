"""How each subject's rows of an event table lie in time: side by side, or one after another."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from pyjm.design.surv import Times
from pyjm.model.linear import Array


def moments(subject: Array, time: Array) -> Array:
    """Keys that sort by subject and then by time, as complex numbers do."""
    return subject + 1j * time


@dataclass(frozen=True)
class Timeline:
    """Each method marks rows. Kinds and states are given as an integer for each row."""

    subject: Array
    times: Times
    is_start_stop: bool
    tolerance: float  # times this close are the same

    @cached_property
    def _margin(self) -> Array:
        return np.minimum(self.tolerance, (self.times.lower - self.times.entry) / 2)

    @cached_property
    def _start(self) -> Array:
        """Just inside each row, so that rounding cannot make it overlap the row before."""
        return self.times.entry + self._margin

    @cached_property
    def _stop(self) -> Array:
        return self.times.end - self._margin

    def overlaps(self, kind: Array) -> Array:
        """It overlaps an earlier row of its subject and kind."""
        order = np.lexsort([self.times.lower, self.times.entry, kind, self.subject])
        is_same = (np.diff(self.subject[order]) == 0) & (np.diff(kind[order]) == 0)
        is_later = self.is_start_stop & (self._start[order[1:]] >= self.times.lower[order[:-1]])
        return self._marked(order[1:][is_same & ~is_later])

    def follows(self, kind: Array = 0) -> Array:
        """It begins after an event of its subject and kind."""
        return self.is_start_stop & (self._start >= self._first(self.times.has_event, kind))

    def outlasts(self, is_event: Array) -> Array:
        """It goes on after the first of these events of its subject."""
        return self._stop > self._first(is_event, 0)

    def spans(self, is_event: Array) -> Array:
        """One of these events of its subject falls strictly inside it."""
        ends = np.sort(moments(self.subject, self.times.end)[is_event])
        start, stop = moments(self.subject, self._start), moments(self.subject, self._stop)
        return ends.searchsorted(start, "right") < ends.searchsorted(stop)

    def coincides(self, is_event: Array) -> Array:
        """It ends in one of these events, at the same time as another."""
        ends = moments(self.subject, self.times.end)
        rows = np.flatnonzero(is_event)[np.argsort(ends[is_event])]
        steps = np.diff(ends[rows])
        return self._marked(rows[1:][(steps.real == 0) & (steps.imag <= self._margin[rows[1:]])])

    def recurs(self, kind: Array) -> Array:
        """It ends in a second or later event of its subject and kind."""
        return self.times.has_event & self.follows(kind)

    def is_in_two(self, state: Array) -> Array:
        """It overlaps an earlier row of its subject that has another state."""
        order = np.lexsort([self.times.entry, self.subject])
        subject = self.subject[order]
        reach = pd.Series(self.times.end[order]).groupby(subject).cummax().to_numpy()
        differs = (np.diff(subject) == 0) & (np.diff(state[order]) != 0)
        return self._marked(order[1:][differs & (self._start[order[1:]] < reach[:-1])])

    def leaps(self, source: Array, target: Array) -> Array:
        """It takes over from rows that ended in another state. After a gap, any state will do."""
        move, any_row = self._before(self.times.has_event), self._before(True)
        expected = np.select([move >= 0, any_row >= 0], [target[move], source[any_row]], source)
        return source != expected

    def _before(self, is_wanted: Array) -> Array:
        """One of the wanted rows of its subject that ends where it starts, or -1."""
        ends = moments(np.where(is_wanted, self.subject, -1), self.times.end)
        order = np.argsort(ends)
        row = order[ends[order].searchsorted(moments(self.subject, self._start)) - 1]
        is_joined = np.abs(self.times.entry - ends[row].imag) <= self._margin
        return np.where(is_joined & (ends[row].real == self.subject), row, -1)

    def _first(self, is_event: Array, kind: Array) -> Array:
        ends = pd.Series(np.where(is_event, self.times.end, np.inf))
        groups = np.broadcast_arrays(self.subject, kind)
        return ends.groupby(list(groups)).transform("min").to_numpy()

    def _marked(self, rows: Array) -> Array:
        return np.isin(np.arange(len(self.subject)), rows)
