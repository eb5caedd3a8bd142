"""Inverse probability of censoring weights, and what estimating them adds to a score's error.

An influence is the derivative of an estimate with respect to one subject's case weight. The norm
of the influences is the estimate's infinitesimal-jackknife standard error.
"""

import numpy as np

from pyjm.analysis.product_limit import product_limit
from pyjm.model.linear import Array


class Censoring:
    """G, the reverse Kaplan-Meier estimate of the probability of being uncensored.

    An event comes before a censoring at the same time. With that rule the weighted share of cases
    is the Kaplan-Meier (or Aalen-Johansen) estimate exactly.
    """

    def __init__(self, time: Array, is_event: Array) -> None:
        self._time, self._is_event = time, is_event
        self._times, self._hazard, self._uncensored_before = product_limit(
            time, ~is_event, others_leave_first=True
        )
        self._when = self._times.searchsorted(time)
        self._later = self._total_later(np.ones(len(time)))

    def weights(self, horizon: float) -> Array:
        """1/G(T−) for an event by the horizon, 1/G(horizon) past it, and 0 if censored by then."""
        end = np.minimum(self._when, self._times.searchsorted(horizon, side="right"))
        return (self._is_event | (self._time > horizon)) / self._uncensored_before[end]

    def influence(self, sensitivity: Array, horizon: float) -> Array:
        """Influences through G, given the estimate's derivatives by each subject's log weight.

        A censoring at u raises the weights of all who are followed past u, so the influence is
        Σᵤ (their mean sensitivity) dM(u), with M the subject's censoring martingale.
        """
        mean = self._total_later(sensitivity) / np.maximum(self._later, 1)
        mean *= self._times <= horizon
        expected = np.append(0, np.cumsum(mean * self._hazard))
        is_censored = ~self._is_event
        return is_censored * mean[self._when] - expected[self._when + is_censored]

    def mean(self, values: Array, horizon: float) -> tuple[float, Array]:
        """The mean of values that are known only if uncensored at the horizon, with influences."""
        terms = self.weights(horizon) * values / len(values)
        mean = float(terms.sum())
        return mean, terms - mean / len(values) + self.influence(terms, horizon)

    def _total_later(self, values: Array) -> Array:
        """At each distinct time, the total over the subjects who are followed past it."""
        return np.append(np.cumsum(np.bincount(self._when, values)[:0:-1])[::-1], 0)
