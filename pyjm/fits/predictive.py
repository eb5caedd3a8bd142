"""Posterior predictive checks: statistics of the data, beside those of replicates."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyjm.analysis.curves import POINTS, against_replicates
from pyjm.analysis.product_limit import kaplan_meier
from pyjm.errors import InputError, check_seed
from pyjm.fits.simulation import fitted_effects, marker_draws, observed_first_events
from pyjm.model.linear import Array

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

_REPLICATES = 200
_MAX_VALUES = 20_000_000
_TIME_GROUPS = 10


def of_markers(fit: "SampledFit", level: float, seed: int) -> pd.DataFrame:
    """Each outcome's distribution function and, in a joint model, its mean over time.

    The replicates keep each subject's random effects. New subjects would leave at other times.
    """
    check_seed(seed)
    rng, time_var, parts = np.random.default_rng(seed), fit._record.time_var, []
    draws = marker_draws(fit, *fitted_effects(fit, _size(fit), rng), rng)
    for visits, (_, _, replicates) in zip(fit._data.visits, draws, strict=True):
        outcome = visits.outcome.take(visits.outcome.is_used)
        values = np.vstack([outcome.y, replicates])
        values = values.clip(*outcome.family.limits(outcome.y, outcome.extra))
        values = outcome.family.observed(values, outcome.extra)
        parts.append(_distribution(values, level).assign(title=outcome.name))
        if time_var:
            means = _means(values, visits.time[visits.outcome.is_used], level)
            parts.append(means.assign(title=outcome.name, x_label=time_var))
    return pd.concat(parts, ignore_index=True)


def _distribution(values: Array, level: float) -> pd.DataFrame:
    """The first row of ``values`` is the data, and the others are replicates."""
    x = np.unique(np.quantile(values[0], np.linspace(0, 1, POINTS), method="inverted_cdf"))
    below = np.array([np.sort(row).searchsorted(x, "right") for row in values]) / values.shape[1]
    labels = {"x_label": "Value", "y_label": "Share at or below", "is_step": True}
    return against_replicates(x, below[0], below[1:], level).assign(**labels)


def _means(values: Array, time: Array, level: float) -> pd.DataFrame:
    group = np.quantile(time, np.linspace(0, 1, _TIME_GROUPS + 1)).searchsorted(time)
    means = pd.DataFrame(np.vstack([time, values]).T).groupby(group).mean().to_numpy().T
    table = against_replicates(means[0], means[1], means[2:], level)
    return table.assign(y_label="Mean", is_step=False)


def of_survival(fit: "SampledFit", level: float, seed: int) -> pd.DataFrame:
    """The Kaplan-Meier curve of the time to a first event, against those of new subjects."""
    cohort, size = fit._data.cohort, _size(fit)
    assert cohort is not None
    if (cohort.events.times.has_event != cohort.events.times.is_exact).any():
        raise InputError("A Kaplan-Meier curve needs event times that are not interval censored.")
    events = fit.simulate(size, seed=seed).events
    assert events is not None
    times, has_event = (events[name].to_numpy().reshape(size, -1) for name in ("time", "event"))
    x = np.linspace(cohort.entry.min(), cohort.end.max(), POINTS)
    curves = [kaplan_meier(cohort.entry, *pair, x) for pair in zip(times, has_event, strict=True)]
    observed = kaplan_meier(cohort.entry, *observed_first_events(cohort), x)
    labels = {"title": "Kaplan-Meier curve", "y_label": "Probability of no event", "is_step": True}
    return against_replicates(x, observed, np.array(curves), level).assign(**labels)


def _size(fit: "SampledFit") -> int:
    return min(_REPLICATES, _MAX_VALUES // sum(len(v.subject) for v in fit._data.visits))
