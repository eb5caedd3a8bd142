"""Plots of a part of the model, laid over the data."""

from __future__ import annotations

from typing import TYPE_CHECKING

import pandas as pd

from pyjm.plots.style import band, colour, panels

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def mean_curves(values: pd.DataFrame, time_label: str, interval: str) -> Figure:
    """``values`` has the columns outcome, part (curve or measured), time, mean, lower and upper.

    It may also have group.
    """
    outcomes = values.groupby("outcome", sort=False)
    with panels(outcomes.ngroups, _size(outcomes.ngroups)) as (figure, grid):
        for axes, (name, own) in zip(grid, outcomes, strict=True):
            points = own[own["part"] == "measured"]
            opacity = min(max(600 / len(points), 0.1), 0.6)
            (dots,) = axes.plot(points["time"], points["mean"], "o", color="dimgrey", zorder=0)
            dots.set(markersize=2.5, markeredgewidth=0, alpha=opacity, rasterized=True)
            curves = own.assign(group=own.get("group", "Mean"))[own["part"] == "curve"]
            for j, (group, curve) in enumerate(curves.groupby("group", sort=False)):
                band(axes, curve, "mean", f"{group}, {interval}", colour(j + 1))
            axes.set(xlabel=time_label, ylabel=name)
            axes.margins(x=0.02)
        figure.legend(handles=grid[0].lines[1:], loc="outside upper center")
    return figure


def quantiles(values: pd.DataFrame, envelope: str) -> Figure:
    """``values`` has the columns outcome, normal, observed, lower and upper."""
    outcomes = values.groupby("outcome", sort=False)
    with panels(outcomes.ngroups, _size(outcomes.ngroups)) as (figure, grid):
        for axes, (name, own) in zip(grid, outcomes, strict=True):
            x = own["normal"]
            handles = [
                *axes.plot(x, own["observed"], "o", color="black", markersize=2, rasterized=True),
                axes.fill_between(x, own["lower"], own["upper"], color=colour(0), alpha=0.3, lw=0),
                axes.axline((0, 0), slope=1, color="grey", linewidth=0.8, linestyle="--"),
            ]
            # Heavy tails would let the envelope's ends dwarf the data.
            low, high = own[["observed", "median"]].stack().agg(["min", "max"])
            margin = 0.15 * (high - low) or 1
            axes.set(title=name, xlabel="Normal quantile", ylim=(low - margin, high + margin))
            if axes.get_subplotspec().is_first_col():  # type: ignore[union-attr]
                axes.set_ylabel("Standardised residual")
        figure.legend(
            handles, ["Residuals", envelope, "Normal"], loc="outside upper center", ncols=3
        )
    return figure


def link(values: pd.DataFrame, event: str, interval: str) -> Figure:
    """``values`` has the columns part (link or observed), predictor, mean, lower, upper, probit."""
    curve, rates = (values[values["part"] == part] for part in ("link", "observed"))
    with panels(1, size=(6.4, 3.8)) as (figure, (axes,)):
        band(axes, curve, "mean", f"Fitted link, {interval}", colour(0), along="predictor")
        axes.plot(curve["predictor"], curve["probit"], "--", color="grey", lw=1, label="Probit")
        if len(rates):
            x = rates["predictor"]
            axes.vlines(x, rates["lower"], rates["upper"], color="black", linewidth=0.8)
            axes.plot(x, rates["mean"], "o", color="black", markersize=4, label="Observed rate")
        axes.set(xlabel="Linear predictor, over the link's scale", ylabel=f"P({event})")
        axes.set_ylim(-0.02, 1.02)
        axes.legend(loc="upper left", fontsize="small")
    return figure


def _size(count: int) -> tuple[float, float]:
    return (3.9, 3.2) if count > 1 else (6.4, 3.8)
