"""The look that all figures share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

# Okabe and Ito's colours, which readers with colour blindness can tell apart.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442")

_SETTINGS = {
    "text.parse_math": False,  # a user's $x_1$ stays text
    "text.usetex": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": "medium",
    "legend.frameon": False,
}


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


@contextmanager
def figure_of(size: tuple[float, float]) -> Iterator[Figure]:
    """A new figure of the given size in inches. Draw on it inside the block."""
    import matplotlib.pyplot as plt  # slow to import

    with plt.rc_context(_SETTINGS):  # type: ignore[arg-type]
        yield plt.figure(figsize=size, layout="constrained")


@contextmanager
def panels(
    count: int, size: tuple[float, float], per_row: int = 3
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A new figure with ``count`` panels, each of the given size."""
    columns = min(count, per_row)
    rows = -(-count // columns)
    with figure_of((size[0] * columns, size[1] * rows + 0.4)) as figure:
        yield figure, [figure.add_subplot(rows, columns, j + 1) for j in range(count)]


def band(
    axes: Axes, curve: pd.DataFrame, centre: str, label: str, shade: str, along: str = "time"
) -> None:
    """A curve, with its interval from the columns lower and upper."""
    axes.fill_between(curve[along], curve["lower"], curve["upper"], color=shade, alpha=0.2, lw=0)
    axes.plot(curve[along], curve[centre], color=shade, linewidth=2, label=label)
    axes.margins(x=0)
