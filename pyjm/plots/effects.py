"""Plots of estimates with their intervals."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from pyjm.analysis.report import with_interval
from pyjm.plots.style import band, colour, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def forest(table: pd.DataFrame, label: str, as_ratio: bool) -> Figure:
    """``table`` has a row per coefficient, and three columns: the estimate, lower and upper."""
    rows = range(len(table))
    with panels(1, size=(8.5, 0.42 * len(table) + 0.6)) as (figure, (axes,)):
        axes.axvline(float(as_ratio), color="grey", linewidth=0.8, linestyle="--")
        axes.hlines(rows, table["lower"], table["upper"], color=colour(0), linewidth=2)
        axes.plot(table.iloc[:, 0], rows, "o", color=colour(0), markersize=5)
        axes.set(xlabel=label, ylim=(len(table) - 0.5, -0.5))
        axes.set_yticks(rows, list(table.index), parse_math=False)
        if as_ratio:
            axes.set_xscale("log")
            _plain_log_ticks(axes)
        values = [with_interval(*row) for row in table.to_numpy()]
        margin = axes.secondary_yaxis("right")
        margin.set_yticks(rows, values)
        margin.tick_params(length=0)
        margin.spines["right"].set_visible(False)
    return figure


def baseline_hazard(curves: pd.DataFrame, time_label: str, interval: str) -> Figure:
    """``curves`` has the columns stratum, time, median, lower and upper."""
    with panels(1, size=(6.4, 3.8)) as (figure, (axes,)):
        for j, (stratum, curve) in enumerate(curves.groupby("stratum", sort=False)):
            band(axes, curve, "median", str(stratum), colour(j))
        axes.set(xlabel=time_label, ylabel="Baseline hazard")
        axes.set_title(f"With covariates and markers at zero: median and {interval}")
        axes.set_ylim(bottom=0)
        if curves["stratum"].nunique() > 1:
            axes.legend(axes.lines, list(curves["stratum"].unique()))
    return figure


def time_varying_effects(
    curves: pd.DataFrame, time_label: str, as_ratio: bool, interval: str
) -> Figure:
    """``curves`` has the columns term, effect, time, estimate, lower and upper."""
    terms = curves.groupby("term", sort=False)
    with panels(terms.ngroups, size=(6.4, 3.8), per_row=2) as (figure, grid):
        for axes, (term, effects) in zip(grid, terms, strict=True):
            for j, (effect, curve) in enumerate(effects.groupby("effect", sort=False)):
                band(axes, curve, "estimate", str(effect), colour(j))
            if len(axes.lines) > 1:
                axes.legend()
            label = "Hazard ratio" if as_ratio else "Log hazard ratio"
            axes.set(title=term, xlabel=time_label, ylabel=f"{label} ({interval})")
            axes.axhline(float(as_ratio), color="grey", linewidth=0.8, linestyle="--")
    return figure


def _plain_log_ticks(axes: Axes) -> None:
    """0.5, 1, 2 in place of powers of ten."""
    from matplotlib.ticker import AutoLocator, LogLocator, NullFormatter, StrMethodFormatter

    low, high = axes.get_xlim()
    subs = (1, 1.5, 2, 3, 5, 7) if high / low < 30 else (1, 3) if high / low < 1e4 else (1,)
    axes.xaxis.set_major_locator(AutoLocator() if high / low < 3 else LogLocator(subs=subs))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.xaxis.set_minor_formatter(NullFormatter())
