"""The product-limit (Kaplan-Meier) estimate, of survival or of staying uncensored."""

from typing import NamedTuple

import numpy as np

from pyjm.model.linear import Array


class ProductLimit(NamedTuple):
    times: Array  # the distinct times, in order
    hazard: Array  # at each of them
    survival: Array  # just before each of them, and then after the last


def product_limit(
    time: Array, is_event: Array, entry: Array = None, others_leave_first: bool = False
) -> ProductLimit:
    """A subject is at risk after their entry and up to their time.

    With ``others_leave_first``, those who leave without the event are not at risk at their time.
    """
    times, when, leaving = np.unique(time, return_inverse=True, return_counts=True)
    events = np.bincount(when, is_event)
    entered = len(time) if entry is None else np.sort(entry).searchsorted(times)
    at_risk = entered - np.cumsum(leaving) + (events if others_leave_first else leaving)
    hazard = events / np.maximum(at_risk, np.maximum(events, 1))
    return ProductLimit(times, hazard, np.cumprod(np.append(1, 1 - hazard)))


def kaplan_meier(entry: Array, time: Array, event: Array, at: Array) -> Array:
    """The product-limit estimate of survival, for subjects who are at risk from their entry."""
    estimate = product_limit(time, event, np.where(entry > 0, entry, -1))
    return estimate.survival[estimate.times.searchsorted(at, "right")]
