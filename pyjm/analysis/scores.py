"""The results of scoring predicted risks, and how they print."""

from dataclasses import dataclass

import pandas as pd

from pyjm.analysis.posterior import percent
from pyjm.analysis.report import Report, Section, number


@dataclass(frozen=True, repr=False)
class Score(Report):
    """A measure of accuracy with its confidence interval."""

    measure: str  # such as "AUC"
    target: str  # what was predicted, in words
    estimate: float
    lower: float
    upper: float
    standard_error: float
    level: float
    counts: dict[str, int]

    def sections(self) -> list[Section]:
        interval = f"{percent(self.level)} CI {number(self.lower)} to {number(self.upper)}"
        lines = [f"Estimate: {number(self.estimate)} ({interval})", describe(self.counts)]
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
    lower and upper.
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
    competing = f" ({counts['competing']} with a competing event)" if counts["competing"] else ""
    return (
        f"At risk: {counts['at_risk']}; cases: {counts['cases']}; "
        f"controls: {counts['controls']}{competing}; censored: {counts['censored']}"
    )
