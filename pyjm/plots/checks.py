"""Plots that set a model against its data."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import ndtri

from pyjm.plots.style import colour, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def residuals(values: pd.DataFrame) -> Figure:
    """``values`` has the columns outcome, fitted and residual, which is standardised."""
    outcomes = values.groupby("outcome", sort=False)
    with panels(2 * outcomes.ngroups, (4.2, 3.0), per_row=2) as (figure, grid):
        for scatter, normal, (name, own) in zip(grid[::2], grid[1::2], outcomes, strict=True):
            dots: dict[str, Any] = {
                "color": colour(0),
                "markersize": 2,
                "alpha": 0.4,
                "rasterized": True,
            }
            scatter.plot(own["fitted"], own["residual"], "o", **dots)
            scatter.axhline(0, color="grey", linewidth=0.8)
            scatter.set(title=name, xlabel="Fitted", ylabel="Standardised residual")
            quantiles = ndtri((np.arange(len(own)) + 0.5) / len(own))
            normal.plot(quantiles, own["residual"].sort_values(), "o", **dots)
            normal.axline((0, 0), slope=1, color="grey", linewidth=0.8)
            normal.set(title=name, xlabel="Normal quantile")
    return figure


def replicates(values: pd.DataFrame) -> Figure:
    """A panel for each (title, x_label, y_label), with x, observed, lower, median and upper."""
    checks = values.groupby(["title", "x_label", "y_label"], sort=False)
    size = (4.6, 3.1) if checks.ngroups > 1 else (6.4, 3.8)
    with panels(checks.ngroups, size, per_row=2) as (figure, grid):
        for axes, ((title, x_label, y_label), own) in zip(grid, checks, strict=True):
            step: Any = "post" if own["is_step"].all() else None
            lines: dict[str, Any] = (
                {"drawstyle": "steps-post"} if step else {"marker": "o", "markersize": 3}
            )
            axes.fill_between(
                own["x"], own["lower"], own["upper"], color=colour(0), alpha=0.25, lw=0, step=step
            )
            axes.plot(own["x"], own["median"], color=colour(0), label="Replicates", **lines)
            axes.plot(
                own["x"], own["observed"], color="black", linewidth=1.2, label="Observed", **lines
            )
            axes.set(title=title, xlabel=x_label, ylabel=y_label)
        grid[0].legend()
    return figure
