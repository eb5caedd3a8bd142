"""Harrell's concordance with its infinitesimal-jackknife standard error, in O(n log² n)."""

import numpy as np

from pyjm.model.linear import Array


def concordance(
    risk: Array, first: Array, last: Array, event: Array, cluster: Array
) -> tuple[float, float]:
    """How often an event has a higher risk than a row that is at risk then and outlasts it.

    A row is at risk at the event times numbered ``first`` to ``last - 1``. Tied risks count half.
    """
    rank = np.unique(risk, return_inverse=True)[1]
    when, outlasts = last[event] - 1, last - event

    def rivals_below(threshold: Array) -> Array:
        """For each event, the rows that outlast it whose rank is under the threshold."""
        entered = _count_below(first, rank, when + 1, threshold)
        return entered - _count_below(outlasts, rank, when + 1, threshold)

    def events_below(threshold: Array) -> Array:
        """For each row, the events that it outlasts whose rank is under the threshold."""
        counts = [_count_below(when, rank[event], end, threshold) for end in (outlasts, first)]
        return counts[0] - counts[1]

    top = np.full(len(rank), rank.max() + 1)
    pairs = events_below(top).astype(float)
    agreeing = pairs - (events_below(rank) + events_below(rank + 1)) / 2
    pairs[event] += rivals_below(top[event])
    agreeing[event] += (rivals_below(rank[event]) + rivals_below(rank[event] + 1)) / 2
    if not pairs.any():
        return np.nan, np.nan
    estimate = agreeing.sum() / pairs.sum()
    influence = np.bincount(cluster, agreeing - estimate * pairs) / (pairs.sum() / 2)
    return float(estimate), float(np.linalg.norm(influence))


def _count_below(x: Array, y: Array, x_limit: Array, y_limit: Array) -> Array:
    """For each limit, the number of points with x < x_limit and y < y_limit. All are counts."""
    counts, height = np.zeros(len(x_limit), int), max(y.max(), y_limit.max()) + 1
    for bit in range(int(x_limit.max()).bit_length()):
        # [0, x_limit) is a union of aligned blocks, one for each bit that is set.
        keys, has_block = np.sort((x >> bit) * height + y), (x_limit >> bit) % 2 == 1
        base = ((x_limit[has_block] >> bit) - 1) * height
        counts[has_block] += keys.searchsorted(base + y_limit[has_block]) - keys.searchsorted(base)
    return counts
