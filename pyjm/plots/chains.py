"""Plots for judging chains: a panel per parameter and a line per chain."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import TYPE_CHECKING

import pandas as pd

from pyjm.plots.style import colour, panels

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure


def trace(draws: pd.DataFrame) -> Figure:
    """``draws`` is indexed by (chain, draw)."""

    def draw(axes: Axes, name: str, chain: int) -> None:
        axes.plot(draws.loc[chain, name], color=colour(chain), linewidth=0.5, alpha=0.7)

    return _by_chain(list(draws.columns), draws.index.levshape[0], draw, "Draw", "Value")


def density(curves: pd.DataFrame) -> Figure:
    """``curves`` has the columns parameter, chain, value and density."""
    groups = curves.groupby(["parameter", "chain"])

    def draw(axes: Axes, name: str, chain: int) -> None:
        curve = groups.get_group((name, chain))
        axes.plot(curve["value"], curve["density"], color=colour(chain), linewidth=1.2)
        axes.set_yticks([])
        axes.locator_params(axis="x", nbins=5)

    names = list(curves["parameter"].unique())
    return _by_chain(names, curves["chain"].nunique(), draw, "Value", "Density")


def autocorrelation(values: pd.DataFrame) -> Figure:
    """``values`` is indexed by (chain, lag)."""

    def draw(axes: Axes, name: str, chain: int) -> None:
        axes.plot(values.loc[chain, name], color=colour(chain), linewidth=1.2)
        axes.axhline(0, color="grey", linewidth=0.5)
        axes.set_ylim(min(-0.25, values.min(axis=None)), 1)

    return _by_chain(list(values.columns), values.index.levshape[0], draw, "Lag", "Autocorrelation")


def _by_chain(
    names: list[str], chains: int, draw: Callable[[Axes, str, int], None], x: str, y: str
) -> Figure:
    with panels(len(names), size=(3.6, 1.9)) as (figure, grid):
        for axes, name in zip(grid, names, strict=True):
            axes.set_title(textwrap.fill(name, 42))
            for chain in range(chains):
                draw(axes, name, chain)
        figure.supxlabel(x, fontsize="medium")
        figure.supylabel(y, fontsize="medium")
    return figure
