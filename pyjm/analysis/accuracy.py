"""How well predicted risks agree with what happened in a window of time.

``risk`` is each subject's predicted probability of the cause by the horizon. Censoring is taken to
be independent of the event and of the risks. Intervals come from influence functions, which allow
for the estimated censoring weights and take the risks as fixed.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import expit, logit, ndtri

from pyjm.analysis.censoring import Censoring
from pyjm.analysis.posterior import tail_probabilities
from pyjm.analysis.ranks import earlier_weight, earlier_weight_below, ranks, weight_below
from pyjm.analysis.scores import Calibration, Roc, Score, describe
from pyjm.errors import InputError, check_whole_number, count
from pyjm.model.linear import Array

_ROUNDING = 1e-9
_SPAN = 0.75  # the share of subjects in each local fit, as in R's loess
_EXACT_POINTS = 500  # past this many distinct risks the calibration curve is interpolated


@dataclass(frozen=True, eq=False)
class Window:
    """The outcomes in (t_start, t_horiz] of the subjects at risk at t_start.

    ``cause`` is 0 for a censored time and 1, 2, ... for the kinds of event. A case has an event of
    ``of_cause`` in the window. A control is followed past the horizon, or has a competing event in
    the window. The rest are censored.
    """

    time: Array
    cause: Array
    t_start: float
    t_horiz: float
    of_cause: int = 1

    def __post_init__(self) -> None:
        time, cause = np.array(self.time, float), np.array(self.cause, float)
        check_whole_number("of_cause", self.of_cause, 1, 10_000)
        if not -np.inf < self.t_start < self.t_horiz < np.inf:
            raise InputError(
                f"t_horiz ({self.t_horiz:g}) must be later than t_start ({self.t_start:g}), and "
                "both must be finite."
            )
        if time.ndim != 1 or time.shape != cause.shape:
            raise InputError("time and cause must each have one value per subject.")
        if not len(time):
            raise InputError(f"Nobody is at risk at {self.t_start:g}. Choose an earlier t_start.")
        if not (time > self.t_start).all():
            raise InputError(f"Every time must be later than t_start ({self.t_start:g}).")
        if not (np.isfinite(cause) & (cause >= 0) & (cause == cause.round())).all():
            raise InputError("cause must be 0 for a censored time, or 1, 2, ... for an event.")
        object.__setattr__(self, "time", time)
        object.__setattr__(self, "cause", cause.astype(int))
        if time.max() <= self.t_horiz and (cause[time == time.max()] == 0).any():
            raise InputError(
                f"Nobody is followed past t_horiz ({self.t_horiz:g}), so censoring cannot be "
                f"allowed for. {describe(self.counts)}. Choose a t_horiz before {time.max():g}."
            )

    @property
    def is_case(self) -> Array:
        return (self.time <= self.t_horiz) & (self.cause == self.of_cause)

    @property
    def is_competing(self) -> Array:
        return (self.time <= self.t_horiz) & (self.cause != 0) & (self.cause != self.of_cause)

    @property
    def is_censored(self) -> Array:
        return (self.time <= self.t_horiz) & (self.cause == 0)

    @property
    def is_control(self) -> Array:
        return (self.time > self.t_horiz) | self.is_competing

    @property
    def counts(self) -> dict[str, int]:
        """Those with a competing event are among the controls too."""
        return {
            "at_risk": len(self.time),
            "cases": int(self.is_case.sum()),
            "controls": int(self.is_control.sum()),
            "competing": int(self.is_competing.sum()),
            "censored": int(self.is_censored.sum()),
        }

    @property
    def target(self) -> str:
        return f"an event after {self.t_start:g} and by {self.t_horiz:g}"

    @cached_property
    def censoring(self) -> Censoring:
        return Censoring(self.time, self.cause != 0)

    @cached_property
    def weights(self) -> Array:
        return self.censoring.weights(self.t_horiz)


def auc(window: Window, risk: Array, level: float = 0.95) -> Score:
    """The cumulative/dynamic AUC: P(riskᵢ > riskⱼ | i a case, j a control). Ties count half."""
    rank = ranks(_checked(risk, len(window.time)))
    pairs = _disjoint_pairs(window, "AUC")
    cases, controls = window.weights * window.is_case, window.weights * window.is_control
    cases, controls = cases / cases.sum(), controls / controls.sum()
    below, above = weight_below(rank, controls), 1 - weight_below(rank, cases)
    estimate = cases @ below
    direct = cases * (below - estimate) + controls * (above - estimate)
    influence = direct + window.censoring.influence(direct, window.t_horiz)
    return _score("AUC", window, estimate, influence, pairs, level)


def roc(window: Window, risk: Array, level: float = 0.95) -> Roc:
    """The weighted sensitivity, specificity and predictive values of each rule risk ≥ threshold.

    Of thresholds that are equally good, the highest is best. At the lowest nobody is negative, and
    the negative predictive value is given as 1.
    """
    area, known = auc(window, risk, level), ~window.is_censored
    negated, row = np.unique(-_checked(risk, len(known))[known], return_inverse=True)
    true_positive, false_positive = (
        np.cumsum(np.bincount(row, (window.weights * group)[known]))
        for group in (window.is_case, window.is_control)
    )
    cases, controls = true_positive[-1], false_positive[-1]
    true_negative, false_negative = controls - false_positive, cases - true_positive
    negative = true_negative + false_negative
    columns = {
        "threshold": -negated,
        "sensitivity": true_positive / cases,
        "specificity": true_negative / controls,
        "ppv": true_positive / (true_positive + false_positive),
        "npv": np.divide(true_negative, negative, out=np.ones_like(negative), where=negative > 0),
        "youden": true_positive / cases - false_positive / controls,
        "f1": 2 * true_positive / (2 * true_positive + false_positive + false_negative),
    }
    rows = [np.argmax(columns[name] >= columns[name].max() - 1e-12) for name in ("youden", "f1")]
    table = pd.DataFrame(columns)
    return Roc(**vars(area), table=table, best=table.iloc[rows].set_axis(["Youden", "F1"]))


def brier(window: Window, risk: Array, level: float = 0.95) -> Score:
    """The Brier score: Σᵢ wᵢ (caseᵢ − riskᵢ)² / n."""
    loss = (window.is_case - _checked(risk, len(window.time))) ** 2
    estimate, influence = window.censoring.mean(loss, window.t_horiz)
    return _score("Brier score", window, estimate, influence, (~window.is_censored).sum(), level)


def integrated_brier(window: Window, horizons: Array, risks: Array, level: float = 0.95) -> Score:
    """The Brier score averaged over the window, by the trapezoid rule from 0 at t_start.

    ``risks`` has a column for each of ``horizons``, which increase up to t_horiz.
    """
    horizons, length = np.array(horizons, float, ndmin=1), window.t_horiz - window.t_start
    steps = np.diff(horizons.ravel(), prepend=window.t_start) / length
    is_increasing = horizons.ndim == 1 and len(steps) and steps[0] >= 0 and (steps[1:] > 0).all()
    if not (is_increasing and abs(steps.sum() - 1) < _ROUNDING):
        raise InputError(
            f"horizons must increase from t_start ({window.t_start:g}) or later, and end at "
            f"t_horiz ({window.t_horiz:g})."
        )
    horizons[-1] = window.t_horiz  # rounding must not lose an event at the horizon
    risks = _checked(risks, len(window.time), len(horizons))
    shares = (steps + np.append(steps[1:], 0)) / 2
    estimate, influence = 0.0, np.zeros(len(risks))
    for horizon, risk, share in zip(horizons, risks.T, shares, strict=True):
        is_case = window.is_case & (window.time <= horizon)
        score, its_influence = window.censoring.mean((is_case - risk) ** 2, horizon)
        estimate, influence = estimate + share * score, influence + share * its_influence
    known = (~window.is_censored).sum()
    return _score("Integrated Brier score", window, estimate, influence, known, level)


def concordance_index(window: Window, risk: Array, level: float = 0.95) -> Score:
    """Uno's concordance up to the horizon; under competing risks, Wolbers's. Ties count half.

    A case i is compared with each j who outlasts it, with weight wᵢ², and with each j who had a
    competing event no later, with weight wᵢwⱼ.
    """
    rank = ranks(_checked(risk, len(window.time)))
    disjoint = _disjoint_pairs(window, "concordance")
    cases, competing = window.weights * window.is_case, window.weights * window.is_competing
    # At one time competing events come first, then cases, then censorings.
    order = 3 * ranks(window.time) + window.is_case + 2 * window.is_censored
    backwards, reversed_rank = order.max() - order, rank.max() - rank

    def compare(own: Array, rivals: Array, order: Array, rank: Array) -> Array:
        """Each subject's weight of concordant pairs, and of all pairs, with earlier rivals."""
        if not (own.any() and rivals.any()):
            return np.zeros((2, len(own)))
        return own * [earlier_weight_below(order, rank, rivals), earlier_weight(order, rivals)]

    everyone = np.ones(len(rank))
    outlasted = compare(cases**2, everyone, backwards, rank)
    outlasting = compare(everyone, cases**2, order, reversed_rank)
    after_competing = compare(cases, competing, order, rank)
    before_case = compare(competing, cases, backwards, reversed_rank)
    concordant, pairs = (outlasted + after_competing).sum(axis=1)
    estimate = concordant / pairs

    gradient = np.array([1, -estimate]) / pairs
    direct = gradient @ (outlasted + outlasting + after_competing + before_case)
    by_log_weight = gradient @ (2 * outlasted + after_competing + before_case)
    influence = direct + window.censoring.influence(by_log_weight, window.t_horiz)
    return _score("Concordance index", window, estimate, influence, disjoint, level)


def calibration(window: Window, risk: Array, groups: int = 10, level: float = 0.95) -> Calibration:
    """Observed against predicted risk, in groups of about equal size and along a smooth curve.

    Equal risks share a group, so there may be fewer groups than were asked for. The integrated
    calibration index is the subjects' mean distance between the risk and the curve, and does not
    depend on the groups.
    """
    check_whole_number("groups", groups, 1, 1000)
    risk = _checked(risk, len(window.time))
    midrank = weight_below(ranks(risk), np.ones(len(risk)))
    group = ranks(midrank * groups // len(risk))
    rows = [_risk_group(window, risk, group == g, level) for g in range(group.max() + 1)]
    table = pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="group"))
    index = float(np.abs(_calibration_curve(window, risk) - risk).mean())
    return Calibration(window.target, index, level, window.counts, table)


def _risk_group(window: Window, risk: Array, members: Array, level: float) -> dict[str, float]:
    """The group's own censoring weights make its observed risk the Aalen-Johansen estimate."""
    censoring = Censoring(window.time[members], window.cause[members] != 0)
    is_case, censored = window.is_case[members], window.is_censored[members].sum()
    observed, influence = censoring.mean(is_case, window.t_horiz)
    error = float(np.linalg.norm(influence))
    lower, upper = _interval(observed, error, len(is_case) - censored, level)
    # If the group's follow-up ends early, all who were then event-free may yet have become cases.
    unaccounted = 1 - censoring.weights(window.t_horiz).mean()
    return {
        "size": len(is_case),
        "cases": is_case.sum(),
        "censored": censored,
        "predicted": risk[members].mean(),
        "observed": _snapped(observed),
        "lower": lower,
        "upper": min(upper + _snapped(unaccounted), 1.0),
    }


def _calibration_curve(window: Window, risk: Array) -> Array:
    """At each risk, a weighted local linear regression of being a case on the risk."""
    known = ~window.is_censored
    x, y, weights = risk[known], window.is_case[known].astype(float), window.weights[known]
    neighbours = max(int(_SPAN * len(x)), 1)

    def fitted(point: float) -> float:
        distance = np.abs(x - point)
        radius = np.partition(distance, neighbours - 1)[neighbours - 1]
        if radius > distance.min() + _ROUNDING:
            scaled = np.minimum(distance / radius, 1)
            closeness = 1 - scaled * scaled * scaled
            kernel = weights * closeness * closeness * closeness
        else:  # the nearest are all equally far, and the tricube would give them no weight
            kernel = weights * (distance <= radius + _ROUNDING)
        kernel /= kernel.sum()
        centre = kernel @ x
        leverage = kernel * (x - centre)
        variance = leverage @ (x - centre)
        slope = leverage @ y / variance if variance > _ROUNDING**2 else 0
        return kernel @ y + slope * (point - centre)

    grid = np.unique(risk)
    if len(grid) > _EXACT_POINTS:
        shares = np.linspace(0, 1, 100)
        grid = np.union1d(np.quantile(risk, shares), grid[0] + np.ptp(grid) * shares)
    return np.interp(risk, grid, [fitted(point) for point in grid]).clip(0, 1)


def _checked(risk: Array, *shape: int) -> Array:
    risk = np.asarray(risk, float)
    if risk.shape != shape:
        raise InputError(f"The risks must have the shape {shape}, not {risk.shape}.")
    if wrong := int((~((risk >= -_ROUNDING) & (risk <= 1 + _ROUNDING))).sum()):
        raise InputError(
            f"Risks must be probabilities: found {count(wrong, 'value')} missing or outside 0 to 1."
        )
    return risk.clip(0, 1)


def _disjoint_pairs(window: Window, measure: str) -> int:
    """How many pairs of a case and a control share no subject. There must be one."""
    counts = window.counts
    for missing, remedy in (("cases", "a later"), ("controls", "an earlier")):
        if not counts[missing]:
            raise InputError(
                f"There are no {missing} for {window.target}, so the {measure} is undefined. "
                f"{describe(counts)}. Choose {remedy} t_horiz."
            )
    return min(counts["cases"], counts["controls"])


def _score(
    measure: str, window: Window, estimate: float, influence: Array, trials: int, level: float
) -> Score:
    error = float(np.linalg.norm(influence))
    lower, upper = _interval(estimate, error, trials, level)
    return Score(
        measure, window.target, _snapped(estimate), lower, upper, error, level, window.counts
    )


def _interval(estimate: float, error: float, trials: int, level: float) -> tuple[float, float]:
    """A Wald interval on the logit scale.

    At 0 and 1 the standard error vanishes, so the limit is the exact binomial one for ``trials``.
    """
    tails, estimate = tail_probabilities(level), _snapped(estimate)
    if estimate in (0, 1):
        limit = float(tails[0] ** (1 / trials)) if trials else 0.0
        return (limit, 1.0) if estimate else (0.0, 1 - limit)
    lower, upper = expit(logit(estimate) + ndtri(tails) * error / (estimate * (1 - estimate)))
    return float(min(lower, estimate)), float(max(upper, estimate))


def _snapped(share: float) -> float:
    """Sums of weights miss 0 and 1 by rounding."""
    return 0.0 if share < 1e-12 else 1.0 if share > 1 - 1e-12 else float(share)
