"""How well predicted probabilities agree with a binary event.

``chances`` holds each subject's probability under each posterior draw: (draws, subjects). A score
is that of their posterior means, with an interval from a bootstrap over subjects. The score of each
draw shows the other uncertainty, about the parameters.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from pyjm.analysis import accuracy
from pyjm.analysis.posterior import interval_ends
from pyjm.analysis.ranks import ranks, weight_below
from pyjm.analysis.scores import Calibration, Roc, Score, Spread, describe
from pyjm.errors import InputError
from pyjm.model.linear import Array

RESAMPLES = 2000


class Outcomes(accuracy.Window):
    """A binary event, as a window in which nobody is censored: all weights are 1."""

    def __init__(self, is_case: Array, name: str) -> None:
        super().__init__(np.where(is_case, 1, 2), is_case, t_start=0, t_horiz=1)
        self._name = name

    @property
    def counts(self) -> dict[str, int]:
        cases = int(self.is_case.sum())
        return {"subjects": len(self.time), "cases": cases, "controls": len(self.time) - cases}

    @property
    def target(self) -> str:
        return self._name


def auc(outcomes: Outcomes, chances: Array, level: float, seed: int) -> Score:
    """Cases and controls are resampled apart, so that every resample has both."""
    is_case, risk = outcomes.is_case, chances.mean(axis=0)
    if is_case.all() or not is_case.any():
        raise InputError(
            f"The AUC for {outcomes.target} needs both cases and controls. "
            f"{describe(outcomes.counts)}."
        )

    def area(rank: Array, weights: Array) -> float:
        cases, controls = weights * is_case, weights * ~is_case
        return cases @ weight_below(rank, controls) / (cases.sum() * controls.sum())

    rank, order = ranks(risk), np.argsort(risk)
    groups = [order[is_case[order]], order[~is_case[order]]]
    resampled = _bootstrap(lambda weights: area(rank, weights), groups, seed)
    by_draw = np.array([area(ranks(draw), np.ones(len(risk))) for draw in chances])
    return _completed(accuracy.auc(outcomes, risk, level), resampled, by_draw)


def roc(outcomes: Outcomes, chances: Array, level: float, seed: int) -> Roc:
    area = auc(outcomes, chances, level, seed)
    return replace(accuracy.roc(outcomes, chances.mean(axis=0), level), **vars(area))


def mean_squared_error(outcomes: Outcomes, chances: Array, level: float, seed: int) -> Score:
    risk = chances.mean(axis=0)
    loss = (outcomes.is_case - risk) ** 2
    resampled = _bootstrap(lambda weights: weights @ loss / len(loss), [np.argsort(loss)], seed)
    by_draw = ((outcomes.is_case - chances) ** 2).mean(axis=1)
    score = replace(accuracy.brier(outcomes, risk, level), measure="Mean squared error")
    return _completed(score, resampled, by_draw)


def calibration(outcomes: Outcomes, chances: Array, groups: int, level: float) -> Calibration:
    found = accuracy.calibration(outcomes, chances.mean(axis=0), groups, level)
    return replace(found, table=found.table.drop(columns="censored"))


def _bootstrap(statistic: Callable[[Array], float], groups: list[Array], seed: int) -> Array:
    """The statistic of how often each subject is drawn, with replacement, from their own group.

    The groups are in order of value, so that the subjects' ids play no part.
    """
    rng, size = np.random.default_rng(seed), sum(map(len, groups))

    def times_drawn() -> Array:
        drawn = np.concatenate([rng.choice(group, len(group)) for group in groups])
        return np.bincount(drawn, minlength=size)

    return np.array([statistic(times_drawn()) for _ in range(RESAMPLES)])


def _completed(score: Score, resampled: Array, by_draw: Array) -> Score:
    shortest = interval_ends(by_draw[:, None], score.level, "hpd")[:, 0].tolist()
    spread = Spread(float(by_draw.mean()), float(by_draw.std()), *shortest)
    score = replace(score, across_draws=spread)
    if score.estimate in (0, 1):  # as is every resample, so the exact binomial limit stays
        return score
    lower, upper = interval_ends(resampled, score.level).tolist()
    error = float(resampled.std(ddof=1))
    return replace(score, lower=lower, upper=upper, standard_error=error, is_bootstrap=True)
