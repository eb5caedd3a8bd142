"""Harrell's concordance with its infinitesimal-jackknife standard error, in O(n log n)."""

import numpy as np

from pyjm.analysis.ranks import corner_weight, ranks
from pyjm.model.linear import Array


def concordance(
    risk: Array, first: Array, last: Array, event: Array, cluster: Array
) -> tuple[float, float]:
    """How often an event has a higher risk than a row that is at risk then and outlasts it.

    A row is at risk at the event times numbered ``first`` to ``last - 1``. Tied risks count half.
    """
    rank = ranks(risk)
    when, outlasts = last[event] - 1, last - event

    def count(order: Array, height: Array, before: Array, threshold: Array) -> Array:
        return corner_weight(order, height, np.ones(len(order)), before, threshold)

    def rivals_below(threshold: Array) -> Array:
        """For each event, the rows that outlast it whose rank is under the threshold."""
        return count(first, rank, when + 1, threshold) - count(outlasts, rank, when + 1, threshold)

    def events_below(threshold: Array) -> Array:
        """For each row, the events that it outlasts whose rank is under the threshold."""
        counts = [count(when, rank[event], end, threshold) for end in (outlasts, first)]
        return counts[0] - counts[1]

    top = np.full(len(rank), rank.max() + 1)
    pairs = events_below(top)
    agreeing = pairs - events_below(rank)
    pairs[event] += rivals_below(top[event])
    agreeing[event] += rivals_below(rank[event])
    if not pairs.any():
        return np.nan, np.nan
    estimate = agreeing.sum() / pairs.sum()
    influence = np.bincount(cluster, agreeing - estimate * pairs) / (pairs.sum() / 2)
    return float(estimate), float(np.linalg.norm(influence))
