"""``factor``, ``relevel`` and ``cut``: each learns its levels once and then keeps to them."""

from itertools import pairwise
from typing import Any

import numpy as np

from pyjm.errors import InputError, count, listing, unknown
from pyjm.formula.values import Factor, Floats, Value, as_factor, labelled, with_levels

State = dict[str, Any]


def learn_factor(
    x: Factor,
    levels: list[str] | None = None,
    labels: list[str] | None = None,
    ordered: bool = False,
) -> State:
    """The levels that occur, or those asked for, and the labels to show for them."""
    if ordered:
        raise InputError(_NO_ORDERED)
    if levels is None:
        levels = list(x.used_levels())
    if len(set(levels)) < len(levels):
        raise InputError("a level is listed twice.")
    if left_out := sorted(set(x.used_levels()) - set(levels)):
        raise InputError(
            f"'levels' leaves out {listing(map(repr, left_out))}. List every value, or drop those "
            "rows from the data."
        )
    if labels is not None and len(labels) == 1 < len(levels):
        labels = [f"{labels[0]}{position + 1}" for position in range(len(levels))]
    return {"levels": levels, "labels": _one_each(labels, levels)}


def learn_as_factor(x: Factor) -> State:
    """Unlike ``factor``, ``as.factor`` keeps the unused levels of a factor."""
    return learn_factor(x, list(x.used_levels() if x.logical else x.levels))


def learn_relevel(x: Value, ref: str | float) -> State:
    """The levels with ``ref``, a name or a position, moved to the front."""
    if not isinstance(x, Factor):
        raise InputError("a factor is needed: write relevel(factor(x), ...).")
    if not isinstance(ref, str):
        if ref not in range(1, len(x.levels) + 1):
            raise InputError(
                f"a number in 'ref' is a position, from 1 to {len(x.levels)}. To name a level, "
                "put it in quotes."
            )
        ref = x.levels[int(ref) - 1]
    if ref not in x.levels:
        raise unknown("level", ref, x.levels)
    return learn_factor(x, [ref, *(level for level in x.levels if level != ref)])


def factor(x: Value, levels: list[str], labels: list[str]) -> Factor:
    """Levels that share a label are merged."""
    return labelled(with_levels(as_factor(x), levels, "the variable").codes, labels, labels)


def learn_cut(
    x: Floats,
    breaks: list[float],
    labels: list[str] | bool | None = None,
    include_lowest: bool = False,
    right: bool = True,
    dig_lab: int = 3,
    ordered_result: bool = False,
) -> State:
    """The breaks and the labels of the intervals between them."""
    if ordered_result:
        raise InputError(_NO_ORDERED)
    breaks = sorted(breaks) if len(breaks) > 1 else _equal_intervals(x, breaks)
    if len(set(breaks)) < len(breaks):
        raise InputError("the breaks are not all different.")
    names = _interval_names(breaks, include_lowest, right, dig_lab)
    return {
        "breaks": [repr(point) for point in breaks],  # as text, since JSON has no infinity
        "labels": None if isinstance(labels, bool) else _one_each(labels, names),
        "include_lowest": include_lowest,
        "right": right,
    }


def cut(
    x: Floats, breaks: list[str], labels: list[str] | None, include_lowest: bool, right: bool
) -> Value:
    """Values outside the breaks are missing. Without labels the intervals are numbered."""
    points = np.array(breaks, dtype=np.float64)
    last = len(points) - 2
    codes = np.searchsorted(points, x, side="left" if right else "right") - 1
    codes[codes > last] = -1
    if include_lowest:
        codes[x == points[0 if right else -1]] = 0 if right else last
    if labels is None:
        return np.where(codes < 0, np.nan, codes + 1.0)
    return labelled(codes, labels, labels)


def _equal_intervals(x: Floats, how_many: list[float]) -> list[float]:
    if not how_many or how_many[0] not in range(2, 1001):
        raise InputError("'breaks' must be cut points, or a number of intervals from 2 to 1,000.")
    seen = x[~np.isnan(x)]
    if not seen.size or not 0 < np.ptp(seen) < np.inf:
        raise InputError("equal intervals need finite values that are not all the same.")
    points = np.linspace(seen.min(), seen.max(), int(how_many[0]) + 1)
    points[[0, -1]] += np.array([-0.001, 0.001]) * np.ptp(seen)  # as ?cut says
    return points.tolist()


def _interval_names(breaks: list[float], closed: bool, right: bool, digits: int) -> list[str]:
    for precision in range(digits, 18):
        ends = [f"{point + 0.0:.{precision}g}" for point in breaks]
        if len(set(ends)) == len(ends):
            break
    # Where there are both, R pads Inf to the width of -Inf, and the space shows in its names.
    infinities = {"-inf": "-Inf", "inf": " Inf" if "-inf" in ends else "Inf"}
    ends = [infinities.get(end, end) for end in ends]
    names = [f"({low},{high}]" if right else f"[{low},{high})" for low, high in pairwise(ends)]
    if closed:
        outer = 0 if right else -1
        names[outer] = f"[{names[outer][1:-1]}]"
    return names


def _one_each(labels: list[str] | None, levels: list[str]) -> list[str]:
    if labels is not None and len(labels) != len(levels):
        raise InputError(f"{count(len(labels), 'label')} given for {count(len(levels), 'level')}.")
    return levels if labels is None else labels


_NO_ORDERED = (
    "ordered factors, with their polynomial contrasts, are not supported. Leave the option out: "
    "the levels keep their order and get treatment contrasts."
)
