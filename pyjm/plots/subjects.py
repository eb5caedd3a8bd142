"""Plots of single subjects: their markers, and what lies ahead of them."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import pandas as pd

from pyjm.plots.style import band, colour, figure_of, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure, SubFigure


def outlooks(values: pd.DataFrame, time_label: str, id_label: str) -> Figure:
    """A panel for each subject and last_time. The parts are measured, marker and outlook."""
    stops = values.groupby(["subject", "last_time"], sort=False)
    markers = values[values["part"] != "outlook"]
    names = list(markers.loc[markers["part"] == "marker", "name"].unique())
    columns = min(stops.ngroups, 3)
    rows, height = -(-stops.ngroups // columns), 1.3 + 1.2 * max(len(names), 2)
    size = (6.8, height) if columns == 1 else (4.6 * columns, 0.85 * height * rows)
    with figure_of(size) as figure:
        cells = figure.subfigures(rows, columns, squeeze=False).ravel()
        span = values["time"].min(), values["time"].max()
        for j, (cell, ((subject, last), panel)) in enumerate(zip(cells, stops, strict=False)):
            _outlook(cell, panel, last, span, markers, names, with_legend=j == 0)
            as_of = f", as of {last:.3g}" * (stops.ngroups > values["subject"].nunique())
            cell.suptitle(f"{id_label} {subject}{as_of}", fontsize="medium")
            cell.supxlabel(time_label, fontsize="medium")
    return figure


def _outlook(
    cell: SubFigure,
    panel: pd.DataFrame,
    last: float,
    span: tuple[float, float],
    markers: pd.DataFrame,
    names: list[str],
    with_legend: bool,
) -> None:
    """The markers' axes are stacked, and one axis for probabilities lies over all of them."""
    grid = cell.add_gridspec(len(names), 1)
    margin = 0.02 * (span[1] - span[0]) or 0.5
    limits = span[0] - margin, span[1] + margin
    for k, name in enumerate(names):
        axes = cell.add_subplot(grid[k], xlim=limits, ylabel=name)
        _marker(axes, panel[(panel["name"] == name) & (panel["part"] != "outlook")])
        heights = markers.loc[markers["name"] == name, ["mean", "lower", "upper"]]
        axes.update_datalim([(last, heights.min(axis=None)), (last, heights.max(axis=None))])
        axes.autoscale_view(scalex=False)
        axes.tick_params(bottom=k == len(names) - 1, labelbottom=k == len(names) - 1)
        axes.spines["bottom"].set_visible(k == len(names) - 1)

    ahead = cell.add_subplot(grid[:], xlim=limits, ylim=(0, 1.02), facecolor="none", xticks=[])
    curves = panel[panel["part"] == "outlook"].groupby("name", sort=False)
    for j, (name, curve) in enumerate(curves):
        band(ahead, curve, "mean", str(name), colour(j + 1))
    if curves.ngroups > 1 and with_legend:
        above: dict[str, Any] = {"loc": "lower center", "bbox_to_anchor": (0.5, 1), "ncols": 3}
        ahead.legend(list(ahead.lines), [str(name) for name, _ in curves], **above)
    ahead.axvline(last, color="grey", linewidth=0.8, linestyle="--")
    ahead.yaxis.tick_right()
    ahead.yaxis.set_label_position("right")
    ahead.set_ylabel("Probability" if curves.ngroups > 1 else "Probability of no event")
    ahead.spines[["left", "bottom"]].set_visible(False)
    ahead.spines["right"].set_visible(True)


def trajectories(values: pd.DataFrame, time_label: str, id_label: str) -> Figure:
    """A row of panels for each subject, and a column for each outcome."""
    subjects, names = (
        values["subject"].unique(),
        values.loc[values["part"] == "marker", "name"].unique(),
    )
    per_row = len(names) if len(names) > 1 else 3
    with panels(len(subjects) * len(names), (3.6, 2.0), per_row) as (figure, grid):
        cells = ((subject, name) for subject in subjects for name in names)
        for axes, (subject, name) in zip(grid, cells, strict=True):
            _marker(axes, values[(values["subject"] == subject) & (values["name"] == name)])
            axes.set(title=f"{id_label} {subject}", ylabel=name)
            axes.margins(x=0.03)
        figure.supxlabel(time_label, fontsize="medium")
    return figure


def _marker(axes: Axes, values: pd.DataFrame) -> None:
    band(axes, values[values["part"] == "marker"], "mean", "", colour(0))
    points = values[values["part"] == "measured"]
    axes.plot(points["time"], points["mean"], "o", color="black", markersize=3.5)
