"""Lay the joined outcomes' measurements out visit by visit, in standard units."""

from collections.abc import Sequence

import numpy as np

from pyjm.model.joint_errors import Errors
from pyjm.model.linear import Array
from pyjm.model.markers import Measurements
from pyjm.model.priors import Priors
from pyjm.model.sites import Tails
from pyjm.model.visit_errors import ErrorsInput

_MAX_ROW = 8  # visits
_TYPICAL_NU = 6.0


def build_errors(
    visits: ErrorsInput,
    joined: Sequence[tuple[Measurements, float]],
    sizes: Sequence[int],
    n: int,
    priors: Priors,
) -> Errors:
    """From each joined outcome's data and unit, and every outcome's number of random effects."""
    subject, place, shape = _rows(visits.subject, n)
    m, unit = max(data.q for data, _ in joined), np.array([unit for _, unit in joined])

    def laid_out(values: Array, visit: Array) -> Array:
        grid = np.zeros((*values.shape[:-1], np.prod(shape)))
        grid[..., place[visit]] = values
        return grid.reshape(*values.shape[:-1], *shape)

    y, X, Z, observed = [], [], [], []
    for (data, own_unit), visit in zip(joined, visits.visits, strict=True):
        eta = data.predictor
        y.append(laid_out((data.y - eta.offset) / own_unit, visit))
        X.append(laid_out(eta.X / own_unit, visit))
        Z.append(laid_out(np.pad(eta.Z / own_unit, ((0, m - data.q), (0, 0))), visit))
        observed.append(laid_out(np.ones(len(visit)), visit))
    level = laid_out(visits.level, np.arange(len(visits.level)))
    kinds, kind, counts = np.unique(
        np.reshape([level, *observed], (len(unit) + 1, -1)),
        axis=1,
        return_inverse=True,
        return_counts=True,
    )
    return Errors(
        law=visits.law,
        outcomes=visits.outcomes,
        subject=None if len(subject) == n else subject,
        y=np.array(y),
        X=tuple(X),
        Z=np.array(Z),
        unit=unit,
        kind=kind.reshape(shape).astype(np.int32),
        kind_level=kinds[0].astype(np.int32),
        kind_observed=kinds[1:],
        kind_count=1.0 * counts,
        log_units=np.log(unit) @ kinds[1:] @ counts,
        scheduled=_mean_rows(visits, joined, sizes) if visits.is_schedule else None,
        levels=visits.levels,
        prior=priors.on_covariance("Sigma", unit),
        theta_precision=unit ** (2 * (not priors.autoscale)) / priors.thetas_var,
        is_relative=1.0 * priors.autoscale,
        tails=Tails(priors.nu_shape, priors.nu_rate),
    )


def _rows(subject: Array, n: int) -> tuple[Array, Array, tuple[int, int]]:
    """Each row's subject, each visit's flat place among the rows, and their (J, R)."""
    counts = np.bincount(subject, minlength=n)
    rows = {J: np.maximum(-(-counts // J), 1) for J in range(1, _MAX_ROW + 1)}
    # An empty place costs as much as a visit, and so does adding up a subject's rows.
    J = min(rows, key=lambda J: rows[J].sum() * (J + (rows[J].max() > 1)))
    row, column = np.divmod(np.arange(len(subject)) - subject.searchsorted(subject), J)
    R, first = rows[J].sum(), np.cumsum(rows[J]) - rows[J]
    return np.arange(n, dtype=np.int32).repeat(rows[J]), column * R + first[subject] + row, (J, R)


def _mean_rows(
    visits: ErrorsInput, joined: Sequence[tuple[Measurements, float]], sizes: Sequence[int]
) -> Array:
    rows, starts = np.zeros((visits.levels, len(joined), sum(sizes))), np.cumsum([0, *sizes])
    for j, (k, (data, unit)) in enumerate(zip(visits.outcomes, joined, strict=True)):
        is_at = visits.level[visits.visits[j]] == np.arange(visits.levels)[:, None]
        means = is_at @ data.predictor.Z.T / is_at.sum(axis=1, keepdims=True).clip(1)
        rows[:, j, starts[k] : starts[k + 1]] = means / unit
    return rows


def is_weakly_identified(visits: ErrorsInput, sizes: Sequence[int]) -> bool:
    """With a random effect for each scheduled visit, D can stand in for any error covariance."""
    return visits.is_schedule and any(sizes[k] >= visits.levels for k in visits.outcomes)


def errors_start(errors: Errors) -> dict[str, Array]:
    K = len(errors.unit)
    start = {
        "error_sd": np.zeros(errors.levels * K),
        "error_correlation": np.zeros(errors.levels * errors.prior.correlations),
    }
    if errors.law.has_tails:
        start |= {"nu_excess": np.log([_TYPICAL_NU - 1]), "nu_weights": 0.0 * errors.kind}
    if errors.law.skew:
        start |= {"theta": np.zeros(K), "xi": np.zeros_like(errors.y)}
    return start
