"""The summary of a sampled fit, in JMbayes's layout."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from pyjm.analysis.report import Report, Section, number

_RANDOM_EFFECTS = "Random-effects covariance matrix:"
_SCALES = "Error scales and correlations:"
_RATIOS = Section(
    "Relative to the skewness:",
    ["When |delta| is large the data know these ratios, and the prior sets the sizes above."],
)


@dataclass(frozen=True, repr=False)
class Summary(Report):
    """Print it, or take its parts.

    Attributes
    ----------
    survival
        γ and α of a hazard. Like the other parts, it is None where it does not apply.
    binary
        γ, α, δ and ν* of a binary event.
    ratios
        γ and α over the size of δ, for a skewed link.
    longitudinal
        A table of β, σ and any skewness θ for each outcome.
    random_effects
        The posterior means of the random effects' standard deviations and correlations.
    D
        The same columns as the other tables have, for the entries of the covariance matrix.
    counts
        For each outcome, the measurements that were used and those that were not.
    errors
        θ and ν of joint errors, with the probability that each is positive.
    error_scales
        By level and outcome, the posterior means of the errors' scales and correlations.
    Sigma
        Like ``D``, for the entries of each Σ.
    implied
        Like ``D``, for the entries of the covariance of a subject's measurements.
    """

    survival: pd.DataFrame | None
    longitudinal: Mapping[str, pd.DataFrame]
    random_effects: pd.DataFrame | None
    D: pd.DataFrame | None
    counts: pd.DataFrame
    opening: Sequence[Section]
    event_heading: Section
    outcome_headings: Mapping[str, Section]
    closing: Sequence[Section]
    binary: pd.DataFrame | None = None
    ratios: pd.DataFrame | None = None
    errors: pd.DataFrame | None = None
    error_scales: pd.DataFrame | None = None
    Sigma: pd.DataFrame | None = None
    implied: pd.DataFrame | None = None
    covariance_notes: Sequence[str] = ()
    error_notes: Sequence[str] = ()

    def sections(self) -> list[Section]:
        sections = list(self.opening)
        if self.random_effects is not None:
            table = _format_covariance(self.random_effects)
            sections.append(Section(_RANDOM_EFFECTS, self.covariance_notes, table))
        parts = [
            (self.event_heading, self.binary if self.survival is None else self.survival),
            (_RATIOS, self.ratios),
            *((self.outcome_headings[name], table) for name, table in self.longitudinal.items()),
        ]
        sections += [replace(h, table=_format(table)) for h, table in parts if table is not None]
        if self.error_scales is not None:
            shapes = None if self.errors is None else _format(self.errors)
            sections.append(Section("Joint errors:", self.error_notes, shapes))
            sections.append(Section(_SCALES, table=_format_scales(self.error_scales)))
        return [*sections, *self.closing]


def _format(table: pd.DataFrame) -> pd.DataFrame:
    fixed = dict.fromkeys(["P", "P(>0)", "Rhat"], "{:.3f}")
    fixed |= dict.fromkeys(["ESS_bulk", "ESS_tail"], "{:.0f}")

    def text(column: str, row: pd.Series) -> str:
        if column in fixed:
            return fixed[column].format(row[column])
        return number(row[column], None if column.startswith("HR") else row.get("StDev"))

    cells = [[text(column, row) for column in table] for _, row in table.iterrows()]
    return pd.DataFrame(cells, index=table.index, columns=table.columns)


def _format_covariance(table: pd.DataFrame) -> pd.DataFrame:
    """Numbered rows, so that the correlations' columns need not repeat long names."""
    q = len(table)
    correlations = np.where(np.tri(q, k=-1), np.char.mod("%.4f", table.to_numpy()[:, 1:]), "")
    return pd.DataFrame(
        np.c_[[number(sd) for sd in table.iloc[:, 0]], correlations[:, :-1]],
        index=[f"{j + 1} {name}" for j, name in enumerate(table.index)],
        columns=[table.columns[0], *(f"Corr {j}" for j in range(1, q))],
    )


def _format_scales(table: pd.DataFrame) -> pd.DataFrame:
    levels = table.index.unique(0)
    parts = [_format_covariance(table.loc[level]) for level in levels]
    return pd.concat(parts, keys=list(levels)) if any(levels) else parts[0]
