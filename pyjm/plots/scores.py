"""Plots of how well predicted risks discriminate, and how well they are calibrated."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from pyjm.plots.style import colour, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_SIZE = (4.8, 4.4)


def roc(table: pd.DataFrame, best: pd.DataFrame, auc_label: str) -> Figure:
    """Both tables have the columns threshold, sensitivity and specificity, thresholds falling."""
    with panels(1, size=_SIZE) as (figure, (axes,)):
        x, y = [0, *(1 - table["specificity"])], [0, *table["sensitivity"]]
        axes.plot(x, y, color=colour(0), linewidth=2, label=auc_label)
        for j, (criterion, row) in enumerate(best.iterrows()):
            # Rings of different sizes, since the criteria often choose the same point.
            axes.plot(
                1 - row["specificity"],
                row["sensitivity"],
                "o",
                color=colour(j + 1),
                markersize=8 + 6 * j,
                markerfacecolor="none",
                markeredgewidth=2,
                clip_on=False,
                label=f"Best by {criterion}: risk ≥ {row['threshold']:.3g}",
            )
        _square(axes, 1)
        axes.set(xlabel="1 − specificity", ylabel="Sensitivity")
        axes.legend(loc="lower right", fontsize="small", labelspacing=0.8)
    return figure


def calibration(table: pd.DataFrame) -> Figure:
    """``table`` has a row per risk group, and the columns predicted, observed, lower and upper."""
    with panels(1, size=_SIZE) as (figure, (axes,)):
        axes.vlines(table["predicted"], table["lower"], table["upper"], color=colour(0), alpha=0.6)
        axes.plot(table["predicted"], table["observed"], "o", color=colour(0))
        _square(axes, min(1.05 * table[["predicted", "upper"]].to_numpy().max(), 1))
        axes.set(xlabel="Mean predicted risk in the group", ylabel="Observed risk")
    return figure


def _square(axes: Axes, top: float) -> None:
    """Equal axes from 0 to ``top``, with the diagonal."""
    limits = (-0.02 * top, 1.02 * top)
    axes.plot([0, top], [0, top], color="grey", linewidth=0.8, linestyle="--", zorder=0)
    axes.set(xlim=limits, ylim=limits, aspect="equal")
