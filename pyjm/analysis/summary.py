"""The summary of a sampled fit, in JMbayes's layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from pyjm.analysis.report import Report, Section, number


@dataclass(frozen=True, repr=False)
class Summary(Report):
    """Print it, or take its parts.

    Attributes
    ----------
    survival
        γ and α. None for a mixed model alone.
    longitudinal
        A table of β and σ for each outcome.
    random_effects
        The posterior means of the random effects' standard deviations and correlations.
    D
        The same columns as the other tables have, for the entries of the covariance matrix.
    counts
        For each outcome, the measurements that were used and those that were not.
    """

    survival: pd.DataFrame | None
    longitudinal: Mapping[str, pd.DataFrame]
    random_effects: pd.DataFrame
    D: pd.DataFrame
    counts: pd.DataFrame
    opening: Sequence[Section]
    survival_notes: Sequence[str]
    outcome_headings: Mapping[str, Section]
    closing: Sequence[Section]

    def sections(self) -> list[Section]:
        covariance = _format_covariance(self.random_effects)
        sections = [*self.opening, Section("Random-effects covariance matrix:", table=covariance)]
        if self.survival is not None:
            sections.append(
                Section("Survival Outcome:", self.survival_notes, _format(self.survival))
            )
        for name, table in self.longitudinal.items():
            heading = self.outcome_headings[name]
            sections.append(Section(heading.title, heading.lines, _format(table)))
        return [*sections, *self.closing]


def _format(table: pd.DataFrame) -> pd.DataFrame:
    fixed = {"P": "{:.3f}", "Rhat": "{:.3f}", "ESS_bulk": "{:.0f}", "ESS_tail": "{:.0f}"}

    def text(column: str, row: pd.Series) -> str:
        if column in fixed:
            return fixed[column].format(row[column])
        return number(row[column], None if column.startswith("HR") else row["StDev"])

    cells = [[text(column, row) for column in table] for _, row in table.iterrows()]
    return pd.DataFrame(cells, index=table.index, columns=table.columns)


def _format_covariance(table: pd.DataFrame) -> pd.DataFrame:
    """Numbered rows, so that the correlations' columns need not repeat long names."""
    q = len(table)
    correlations = np.where(np.tri(q, k=-1), np.char.mod("%.4f", table.to_numpy()[:, 1:]), "")
    return pd.DataFrame(
        np.c_[[number(sd) for sd in table["StdDev"]], correlations[:, :-1]],
        index=[f"{j + 1} {name}" for j, name in enumerate(table.index)],
        columns=["StdDev", *(f"Corr {j}" for j in range(1, q))],
    )
