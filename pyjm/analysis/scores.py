"""The results of scoring predicted risks, and how they print."""

from dataclasses import dataclass, field
from typing import NamedTuple

import pandas as pd

from pyjm.analysis.posterior import percent
from pyjm.analysis.report import Report, Section, number


class Spread(NamedTuple):
    """A score's posterior: its mean and SD over the draws, and its HPD interval."""

    mean: float
    sd: float
    lower: float
    upper: float


@dataclass(frozen=True, repr=False)
class Score(Report):
    """A measure of accuracy: ``estimate``, with its ``standard_error``, ``lower`` and ``upper``.

    ``counts`` has the numbers of subjects that it rests on. For a binary event, ``across_draws``
    has the ``mean``, ``sd``, ``lower`` and ``upper`` of the score over the posterior draws.
    """

    measure: str  # such as "AUC"
    target: str  # what was predicted, in words
    estimate: float
    lower: float
    upper: float
    standard_error: float
    level: float
    counts: dict[str, int]
    # For a binary event:
    is_bootstrap: bool = field(default=False, kw_only=True)
    across_draws: Spread | None = field(default=None, kw_only=True)

    def sections(self) -> list[Section]:
        kind = f"{percent(self.level)} {'bootstrap ' * self.is_bootstrap}CI"
        interval = f"{kind} {number(self.lower)} to {number(self.upper)}"
        lines = [f"Estimate: {number(self.estimate)} ({interval})", describe(self.counts)]
        if self.across_draws:
            mean, sd, lower, upper = map(number, self.across_draws)
            interval = f"{percent(self.level)} HPD interval {lower} to {upper}"
            lines.insert(1, f"Across posterior draws: mean {mean}, SD {sd} ({interval})")
        return [Section(f"{self.measure} for {self.target}", lines)]


@dataclass(frozen=True, repr=False)
class Roc(Score):
    """A ROC curve, with the area under it as ``estimate``.

    ``table`` has a row per threshold, from the highest down; a risk at or above the threshold is
    positive. Its columns are threshold, sensitivity, specificity, ppv, npv, youden and f1.
    ``best`` holds the rows with the largest Youden's index and F1, labelled Youden and F1.
    """

    table: pd.DataFrame
    best: pd.DataFrame

    def sections(self) -> list[Section]:
        return [*super().sections(), Section("Best thresholds", table=self.best.map(number))]


@dataclass(frozen=True, repr=False)
class Calibration(Report):
    """Observed against predicted risk, with the integrated calibration index as ``estimate``.

    ``table`` has a row per risk group, and the columns size, cases, censored, predicted, observed,
    lower and upper. A binary event has no column censored.
    """

    target: str
    estimate: float
    level: float
    counts: dict[str, int]
    table: pd.DataFrame

    def sections(self) -> list[Section]:
        lines = [f"Integrated calibration index: {number(self.estimate)}", describe(self.counts)]
        risks = {name: self.table[name].map(number) for name in self.table.select_dtypes(float)}
        title = f"Risk groups, with {percent(self.level)} CIs for the observed risk"
        return [
            Section(f"Calibration for {self.target}", lines),
            Section(title, table=self.table.assign(**risks).astype(str)),
        ]


def describe(counts: dict[str, int]) -> str:
    if "subjects" in counts:  # of a binary event
        return "Subjects: {subjects}; cases: {cases}; controls: {controls}".format(**counts)
    competing = f" ({counts['competing']} with a competing event)" if counts["competing"] else ""
    return (
        f"At risk: {counts['at_risk']}; cases: {counts['cases']}; "
        f"controls: {counts['controls']}{competing}; censored: {counts['censored']}"
    )
