"""Weighted comparisons of each subject's risk with those of others, in O(n log n)."""

import numpy as np

from pyjm.model.linear import Array


def ranks(values: Array) -> Array:
    """0 for the lowest value, 1 for the next, and so on."""
    return np.unique(values, return_inverse=True)[1]


def weight_below(rank: Array, weight: Array) -> Array:
    """For each subject, the total weight of those with a lower rank. Equal ranks count half."""
    totals = np.bincount(rank, weight)
    return (np.cumsum(totals) - totals / 2)[rank]


def earlier_weight_below(order: Array, rank: Array, weight: Array) -> Array:
    """As ``weight_below``, among those whose ``order`` is strictly less than the subject's own."""
    return corner_weight(order, rank, weight, order, rank)


def corner_weight(order: Array, rank: Array, weight: Array, before: Array, own: Array) -> Array:
    """For each corner, the weight of the points with order < ``before`` and rank < ``own``.

    A point whose rank equals ``own`` counts half.
    """
    by_order = np.argsort(order)
    rank, weight = rank[by_order], weight[by_order]
    total = np.zeros(len(own))
    span = np.array([np.zeros_like(own), order[by_order].searchsorted(before)])
    # A wavelet matrix: each span keeps the rivals whose rank agrees with the corner's so far.
    for bit in reversed(range(int(max(rank.max(), own.max())).bit_length())):
        is_low, own_is_high = (rank >> bit) & 1 == 0, (own >> bit) & 1 == 1
        total += own_is_high * _within(span, weight * is_low)
        lows = np.append(0, np.cumsum(is_low))[span]
        span = np.where(own_is_high, is_low.sum() + span - lows, lows)
        lows_first = np.argsort(~is_low, kind="stable")
        rank, weight = rank[lows_first], weight[lows_first]
    return total + _within(span, weight) / 2


def earlier_weight(order: Array, weight: Array) -> Array:
    """For each subject, the total weight of those whose ``order`` is strictly less."""
    return np.append(0, np.cumsum(np.bincount(order, weight)))[order]


def _within(span: Array, values: Array) -> Array:
    before_start, before_stop = np.append(0, np.cumsum(values))[span]
    return before_stop - before_start
