"""Splines, polynomials and scaling. Each ``learn_`` function returns its basis's arguments."""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline

from pyjm.errors import InputError, count, listing
from pyjm.formula.limits import MAX_BASIS
from pyjm.formula.syntax import format_number
from pyjm.formula.values import Floats

State = dict[str, Any]


def learn_ns(
    x: Floats,
    df: int | None = None,
    knots: list[float] | None = None,
    intercept: bool = False,
    boundary_knots: list[float] | None = None,
) -> State:
    """The knots of a natural cubic spline."""
    return _learn_knots(x, df, knots, boundary_knots, 1 + intercept) | {"intercept": intercept}


def ns(x: Floats, knots: list[float], boundary: list[float], intercept: bool) -> Floats:
    """The cubic splines with no curvature at the boundary knots, and linear beyond them."""
    splines = _b_splines(knots, boundary, 3, intercept)
    # The last columns of Q span the combinations whose second derivative is zero at both ends.
    q, _ = np.linalg.qr(splines(boundary, nu=2).T, mode="complete")
    natural = BSpline(splines.t, splines.c @ q[:, 2:], 3)
    inside = np.clip(x, boundary[0], boundary[1])
    basis = natural(inside)
    beyond = np.flatnonzero(x != inside)
    basis[beyond] += (x - inside)[beyond, None] * natural(inside[beyond], nu=1)
    return basis


def learn_bs(
    x: Floats,
    df: int | None = None,
    knots: list[float] | None = None,
    degree: int = 3,
    intercept: bool = False,
    boundary_knots: list[float] | None = None,
) -> State:
    """The knots of a B-spline basis."""
    state = _learn_knots(x, df, knots, boundary_knots, degree + intercept)
    return state | {"degree": degree, "intercept": intercept}


def bs(
    x: Floats, knots: list[float], boundary: list[float], degree: int, intercept: bool
) -> Floats:
    """B-splines. Beyond the boundary knots the outer polynomial pieces continue."""
    return _b_splines(knots, boundary, degree, intercept)(x)


def _b_splines(knots: list[float], boundary: list[float], degree: int, intercept: bool) -> BSpline:
    coefficients = np.eye(len(knots) + degree + 1)[:, 0 if intercept else 1 :]
    return BSpline(sorted(knots + boundary * (degree + 1)), coefficients, degree)


def _learn_knots(
    x: Floats, df: int | None, knots: list[float] | None, ends: list[float] | None, min_df: int
) -> State:
    """``min_df`` is the number of columns with no inner knots. Each knot adds one."""
    if ends is None:
        ends = [float(_varying(x).min()), float(np.nanmax(x))]
    if len(ends) != 2 or ends[0] == ends[1]:
        raise InputError("Boundary.knots must be two different numbers.")
    low, high = sorted(ends)
    if high - low == np.inf:
        raise InputError("the values are too large to work with.")
    if df is not None and df < min_df:
        raise InputError(f"df must be at least {min_df}.")
    if knots is None:
        knots = _quantile_knots(x, (df or min_df) - min_df, low, high)
    if df is not None and df != min_df + len(knots):
        raise InputError(
            f"these knots make df = {min_df + len(knots)}. Give df or knots, not both."
        )
    if outside := [knot for knot in knots if not low < knot < high]:
        raise InputError(
            f"knots must lie strictly between the boundary knots, {low:g} and {high:g}, unlike "
            f"{listing(map(format_number, outside))}. Move them, or set Boundary.knots."
        )
    return {"knots": _few_enough(knots), "boundary": [low, high]}


def _quantile_knots(x: Floats, how_many: int, low: float, high: float) -> list[float]:
    if how_many == 0:
        return []
    inside = x[(low <= x) & (x <= high)]
    if not inside.size:
        raise InputError("no value lies between the boundary knots.")
    knots = np.quantile(inside, np.linspace(0, 1, how_many + 2)[1:-1])
    if (knots == low).all() or (knots == high).all():
        raise InputError(
            "so many values are tied at one end that every knot falls there. Give the knots."
        )
    # Where many visits are at time 0 a quantile can fall on the boundary. R moves such a knot an
    # eighth of the way to the next one.
    knots[knots == low] += (knots[knots > low].min() - low) / 8
    knots[knots == high] -= (high - knots[knots < high].max()) / 8
    return knots.tolist()


def _few_enough(knots: list[float]) -> list[float]:
    if len(knots) > MAX_BASIS:
        raise InputError(f"there are too many knots: the limit is {MAX_BASIS}.")
    return knots


def learn_tve(x: Floats, df: int = 8) -> State:
    """The range of x, widened by a tenth of its standard deviation at each end."""
    x = _varying(x)
    margin = 0.1 * x.std(ddof=1)
    return {"low": float(x.min() - margin), "high": float(x.max() + margin), "segments": df}


def tve(x: Floats, low: float, high: float, segments: int) -> Floats:
    """Quadratic B-splines on equal segments, as in a P-spline, held level outside the range."""
    position = (np.clip(x, low, high) - low) / (high - low) * segments
    return BSpline(np.arange(-2.0, segments + 3), np.eye(segments + 2), 2)(position)


def learn_tps(
    x: Floats, degree: int = 3, knots: list[float] | None = None, df: int | None = None
) -> State:
    """The knots of a truncated power spline: as given, or df - degree of them at quantiles."""
    if knots is None:
        if df is None:
            raise InputError("give the knots, or df to place df - degree of them at quantiles.")
        knots = _learn_knots(x, df, None, None, degree)["knots"]
        if len(set(knots)) < len(knots):
            raise InputError(
                "so many values are tied that two knots coincide. Lower df, or give the knots."
            )
    elif df not in (None, degree + len(knots)):
        raise InputError(
            f"these knots make df = {degree + len(knots)}. Give df or knots, not both."
        )
    return {"knots": _few_enough(knots), "degree": degree}


def check_tps(x: Floats, knots: list[float], degree: int) -> None:
    """Each knot must add a column that the rows can tell from the others."""
    if repeated := {knot for knot in knots if knots.count(knot) > 1}:
        raise InputError(f"the knot {format_number(min(repeated))} is given twice.")
    low, high = _varying(x).min(), np.nanmax(x)
    # A step at the lowest value does set that value apart.
    if outside := [k for k in knots if not (low < k < high or (k == low and degree == 0))]:
        raise InputError(
            f"knots must lie between the lowest and highest values, {low:g} and {high:g}, unlike "
            f"{listing(map(format_number, outside))}. Are they in the same units?"
        )


def tps(x: Floats, knots: list[float], degree: int) -> Floats:
    """Truncated power spline: x, ..., x^degree, then (x - knot)^degree past each knot, else 0."""
    past = x[:, None] - np.array(knots)
    return np.hstack([_powers(x, degree), np.heaviside(past, 0) * np.abs(past) ** degree])


def _powers(x: Floats, degree: int) -> Floats:
    return np.vander(x, degree + 1, increasing=True)[:, 1:]


def learn_poly(x: Floats, degree: int = 1, raw: bool = False) -> State:
    """The recurrence q[k+1] = ((x - a[k]) q[k] - b[k] q[k-1]) / b[k+1], orthonormal over x."""
    if raw:
        return {"degree": degree}
    x = x[~np.isnan(x)]
    if (distinct := len(np.unique(x))) <= degree:
        raise InputError(
            f"the degree must be less than the number of distinct values, which is {distinct}."
        )
    a, b = [], [len(x) ** 0.5]
    previous, current = np.zeros_like(x), np.full_like(x, 1 / b[0])
    for _ in range(degree):
        a.append(float(np.sum(x * current**2)))
        following = (x - a[-1]) * current - b[-1] * previous
        b.append(float(np.linalg.norm(following)))
        previous, current = current, following / b[-1]
    return {"degree": degree, "recurrence": [a, b]}


def poly(x: Floats, degree: int, recurrence: list[list[float]] | None = None) -> Floats:
    """Orthogonal polynomials, or plain powers if there is no recurrence."""
    if recurrence is None:
        return _powers(x, degree)
    a, b = recurrence
    q = [np.zeros_like(x), np.full_like(x, 1 / b[0])]
    for k in range(degree):
        q.append(((x - a[k]) * q[-1] - b[k] * q[-2]) / b[k + 1])
    return np.column_stack(q[2:])


def learn_scale(x: Floats, center: bool | float = True, scale: bool | float = True) -> State:
    """The centre and the divisor: by default the mean, and the root mean square about it."""
    x = x[~np.isnan(x)]
    if center is True:
        center = float((_varying(x) if scale is True else x).sum() / len(x))
    if scale is True:
        scale = float(np.sqrt(np.sum((x - center) ** 2) / max(len(x) - 1, 1)))
    if scale is not False and scale == 0:
        raise InputError("the scale is zero.")
    return {"centre": float(center), "divisor": float(scale or 1)}


def scale(x: Floats, centre: float, divisor: float) -> Floats:
    """Centred and scaled values."""
    return (x - centre) / divisor


def _varying(x: Floats) -> Floats:
    """The values that are not missing. They must not all be the same."""
    x = x[~np.isnan(x)]
    if not x.size or x.min() == x.max():
        raise InputError(f"the values must vary, but do not in {count(len(x), 'row')}.")
    return x
