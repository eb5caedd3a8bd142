"""The look that all figures share."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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
def panels(
    count: int, size: tuple[float, float], per_row: int = 3
) -> Iterator[tuple[Figure, list[Axes]]]:
    """A new figure with ``count`` panels, each of the given size in inches."""
    import matplotlib.pyplot as plt  # slow to import

    columns = min(count, per_row)
    rows = -(-count // columns)
    with plt.rc_context(_SETTINGS):  # type: ignore[arg-type]
        figure = plt.figure(figsize=(size[0] * columns, size[1] * rows + 0.4), layout="constrained")
        yield figure, [figure.add_subplot(rows, columns, j + 1) for j in range(count)]
