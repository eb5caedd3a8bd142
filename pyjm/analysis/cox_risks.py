"""A Cox model's predicted risks over a window of time, as from R's ``survfit.coxph``."""

from typing import NamedTuple

import numpy as np

from pyjm.analysis.cox import RiskSets
from pyjm.errors import InputError, listing
from pyjm.model.linear import Array

_CELLS = 1_000_000  # of subjects × event times, held at once
_LOG_RANGE = 300  # hazard ratios are kept within e^±300, so that their products stay finite


class _Baseline(NamedTuple):
    """The steps of a stratum's cumulative hazard, for a linear predictor of ``reference``."""

    times: Array
    steps: Array
    reference: float

    def cumulative(self, times: Array) -> Array:
        return np.append(0, np.cumsum(self.steps))[self.times.searchsorted(times, side="right")]


def cox_window_risks(
    time_entry: Array,
    time_stop: Array,
    event: Array,
    stratum: Array,
    eta: Array,
    new_stratum: Array,
    new_eta: Array,
    t_start: float,
    horizons: Array,
) -> Array:
    """The cumulative incidence of each cause in (t_start, horizon], given no event by t_start.

    Parameters
    ----------
    time_entry, time_stop, event, stratum, eta
        The rows that the model was fitted to. Entry is -inf without delayed entry, and ``eta`` is
        the linear predictor with its offset.
    new_stratum, new_eta
        (subjects, causes). Under competing risks each cause is a stratum of its own.

    Returns
    -------
    (subjects, causes, horizons). With one cause, 1 − exp(−exp(η) (H(horizon) − H(t_start))), where
    H is Efron's estimate of the baseline hazard. It is flat after the last event.
    """
    time_entry, time_stop, eta, new_eta, horizons = (
        np.asarray(values, float) for values in (time_entry, time_stop, eta, new_eta, horizons)
    )
    labels, codes = np.unique(new_stratum, return_inverse=True)
    if unseen := [label for label in labels if label not in np.asarray(stratum)]:
        raise InputError(f"The Cox model was fitted to no rows of stratum {listing(unseen)}.")
    if not np.isfinite(new_eta).all():
        raise InputError("The linear predictors of the new subjects must be finite.")
    is_wanted = np.asarray(event, bool) & (time_stop > t_start) & (time_stop <= horizons.max())
    baselines = [
        _efron_baseline(time_entry[rows], time_stop[rows], is_wanted[rows], eta[rows])
        for rows in (np.asarray(stratum) == label for label in labels)
    ]
    risks = np.zeros((*new_eta.shape, len(horizons)))
    combinations, which = np.unique(codes.reshape(new_eta.shape), axis=0, return_inverse=True)
    for j, combination in enumerate(combinations):
        subjects, causes = which.ravel() == j, [baselines[code] for code in combination]
        ratios = _hazard_ratio(new_eta[subjects] - [cause.reference for cause in causes])
        risks[subjects] = _incidence(causes, ratios, horizons)
    return risks


def _hazard_ratio(log_ratio: Array) -> Array:
    return np.exp(log_ratio.clip(-_LOG_RANGE, _LOG_RANGE))


def _efron_baseline(entry: Array, stop: Array, event: Array, eta: Array) -> _Baseline:
    """The k-th of d events at one time adds 1 / (the risk set less k/d of those d)."""
    times, when, ties = np.unique(stop[event], return_inverse=True, return_counts=True)
    if not len(times):
        return _Baseline(times, times, 0.0)
    risk = _hazard_ratio(eta - eta.max())
    first, last = (times.searchsorted(edge, side="right") for edge in (entry, stop))
    at_risk, tied = RiskSets(first, last).over_rows(risk), np.bincount(when, risk[event])
    when = np.sort(when)
    fraction = (np.arange(len(when)) - when.searchsorted(when)) / ties[when]
    steps = np.bincount(when, 1 / (at_risk[when] - fraction * tied[when]))
    return _Baseline(times, steps, eta.max())


def _incidence(causes: list[_Baseline], ratios: Array, horizons: Array) -> Array:
    """Fₖ(t) = Σᵤ S(u−) (1 − exp(−dΛ(u))) dΛₖ(u) / dΛ(u), with Λ = Σₖ Λₖ and S = exp(−Λ)."""
    if len(causes) == 1:  # the sum telescopes
        return -np.expm1(-ratios[:, :, None] * causes[0].cumulative(horizons))
    times = np.unique(np.concatenate([cause.times for cause in causes]))
    steps = np.zeros((len(causes), len(times)))
    for row, cause in zip(steps, causes, strict=True):
        row[times.searchsorted(cause.times)] = cause.steps
    before = np.c_[np.zeros(len(causes)), steps.cumsum(axis=1)][:, :-1]
    steps_by_horizon = steps[:, :, None] * (times[:, None] <= horizons)
    parts = []
    for part in np.array_split(ratios, 1 + len(ratios) * len(times) // _CELLS):
        total = part @ steps
        leaving = np.exp(-part @ before) * -np.expm1(-total) / total
        parts.append(part[:, :, None] * (leaving @ steps_by_horizon).transpose(1, 0, 2))
    return np.concatenate(parts).clip(0, 1)
