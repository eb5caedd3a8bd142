"""Follow-up as a table of risk intervals, and the quadrature over them."""

from dataclasses import dataclass, fields, replace

import numpy as np
from scipy.special import roots_jacobi

from pyjm.design.cohort import Cohort
from pyjm.design.surv import Times
from pyjm.design.timeline import moments
from pyjm.design.transitions import SAME_TIME, clock_origins
from pyjm.model.linear import Array


@dataclass(frozen=True)
class Intervals:
    """Stretches of one subject's time, over each of which the hazard is smooth."""

    subject: Array
    row: Array  # of the event table, for its covariates
    start: Array
    stop: Array
    origin: Array  # the time from which the baseline hazard's clock runs
    event: Array  # the interval ends in an observed event
    window: Array  # it is part of the span in which a left- or interval-censored event fell

    def __getitem__(self, rows: Array) -> "Intervals":
        return Intervals(*(getattr(self, spec.name)[rows] for spec in fields(self)))

    def __len__(self) -> int:
        return len(self.subject)

    def joined(self, other: "Intervals") -> "Intervals":
        names = [spec.name for spec in fields(self)]
        return Intervals(*(np.r_[getattr(self, name), getattr(other, name)] for name in names))

    def cut(self, jumps: Array) -> "Intervals":
        """Split at the given moments."""
        jumps, margin = np.unique(jumps), 1e-14 * self.stop
        first = jumps.searchsorted(moments(self.subject, self.start + margin), "right")
        last = jumps.searchsorted(moments(self.subject, self.stop - margin), "left")
        parts = np.maximum(last - first, 0) + 1
        pieces, index, is_last = self._repeated(parts)
        times, at = np.r_[jumps.imag, 0], first.repeat(parts) + index
        return replace(
            pieces,
            start=np.where(index == 0, pieces.start, times[at - 1]),
            stop=np.where(is_last, pieces.stop, times[at]),
        )

    def divided(self, parts: Array) -> "Intervals":
        """Split each interval into equal parts."""
        pieces, index, is_last = self._repeated(parts)
        width = (pieces.stop - pieces.start) / parts.repeat(parts)
        stop = np.where(is_last, pieces.stop, pieces.start + (index + 1) * width)
        return replace(pieces, start=pieces.start + index * width, stop=stop)

    def _repeated(self, parts: Array) -> tuple["Intervals", Array, Array]:
        pieces = self[np.arange(len(self)).repeat(parts)]
        index = np.arange(len(pieces)) - (np.cumsum(parts) - parts).repeat(parts)
        is_last = index == parts.repeat(parts) - 1
        return replace(pieces, event=pieces.event & is_last), index, is_last


def risk_intervals(cohort: Cohort, columns: list[str]) -> Intervals:
    """The event table's rows, joined where nothing changes between them, not even ``columns``.

    So the way in which follow-up was split into rows has no effect on the fit.
    """
    events, times = cohort.events, cohort.events.times
    continues = _continues(cohort, columns)
    first, last = np.flatnonzero(np.r_[True, ~continues]), np.flatnonzero(np.r_[~continues, True])
    survived = Intervals(
        subject=cohort.subject[first],
        row=first,
        start=times.entry[first],
        stop=times.lower[last],
        origin=clock_origins(cohort.process, events, cohort.subject, cohort.transition)[first],
        event=times.is_exact[last],
        window=np.zeros(len(first), bool),
    )
    return _with_windows(survived, times[last])


def _continues(cohort: Cohort, columns: list[str]) -> Array:
    """For each row but the first, whether it just carries on from the row before."""
    events, times = cohort.events, cohort.events.times
    keys = [cohort.subject, cohort.transition, events.stratum, events.W, events.offset]
    changes = np.diff(np.column_stack([*keys, *map(events.table.codes, columns)]), axis=0)
    has_gap = times.entry[1:] > times.lower[:-1] + SAME_TIME * times.end.max()
    return ~(changes.any(axis=1) | has_gap | times.has_event[:-1])


def _with_windows(survived: Intervals, times: Times) -> Intervals:
    """After each interval, the span in which its event fell, if that time is not exact."""
    has_window = times.has_event & ~times.is_exact
    parts = 1 + has_window
    both, index, _ = survived._repeated(parts)
    is_window = index == 1
    both = replace(
        both,
        start=np.where(is_window, both.stop, both.start),
        stop=np.where(is_window, times.upper.repeat(parts), both.stop),
        window=is_window,
    )
    # A left-censored subject has survived no time that is known.
    return both[(both.stop > both.start) | ~has_window.repeat(parts)]


def thirds(intervals: Intervals, spans: Array) -> Array:
    """Into how many parts to cut each interval, so that none is over a third of its span."""
    share = (intervals.stop - intervals.start) / np.maximum(spans, 1e-300)
    return np.ceil(3 * share - 1e-9).astype(int).clip(1)


def quadrature(intervals: Intervals, nodes: int, root: int) -> tuple[Array, Array]:
    """(M, R) times on the baseline's clock, and weights, of a rule in the given root of time."""
    (x, w), stop = _radau(nodes), intervals.stop - intervals.origin
    length = intervals.stop - intervals.start
    if root == 1:
        return stop - length * x[:, None], length * w[:, None]
    # The difference of the roots, in a form that does not cancel on a short interval.
    top, bottom = stop ** (1 / root), (intervals.start - intervals.origin).clip(0) ** (1 / root)
    width = length / sum((top**k * bottom ** (root - 1 - k) for k in range(root)), 1e-300)
    u = top - width * x[:, None]
    return u**root, root * u ** (root - 1) * width * w[:, None]


def _radau(size: int) -> tuple[Array, Array]:
    """The Gauss-Radau rule on [0, 1], from the far end down to its fixed node at 0."""
    x, w = roots_jacobi(size - 1, 0, 1)
    return np.r_[(1 + x[::-1]) / 2, 0], np.r_[(w / (1 + x))[::-1] / 2, 1 / size**2]
