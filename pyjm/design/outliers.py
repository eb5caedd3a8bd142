"""Find the few wild values that would decide a normal outcome's fit by themselves."""

import numpy as np

from pyjm.design.outcomes import Outcome
from pyjm.errors import DataWarning, listing, warn
from pyjm.model.linear import Array
from pyjm.model.markers import Measurements

_FAR = 8  # robust standard deviations
_MIN_RESIDUALS = 20


def warn_of_outliers(outcome: Outcome, data: Measurements) -> None:
    """They are sought about the mean curve, and then about each subject's own."""
    X, y = data.predictor.X.T, data.y - data.predictor.offset
    residuals = y - (columns := np.linalg.qr(X)[0]) @ (columns.T @ y)
    rows = _dominant(residuals)
    if not len(rows):
        rows = _dominant(within := _within_subjects(residuals, data))
        # An outlier drags its subject's other residuals along, so name the worst of each.
        rows = rows[np.argsort(-np.abs(within[rows]))]
        rows = rows[np.unique(data.subject[rows], return_index=True)[1]]
    if len(rows):
        table = outcome.table.take(outcome.is_used)
        warn(
            f"{outcome.name} has gross outliers: {listing(map('{:.4g}'.format, data.y[rows]))} in "
            f"{table.where(np.isin(np.arange(len(y)), rows))}. They make up most of its variance, "
            "so under normal errors they will decide the fit. Correct them or set them to "
            'missing; if they are real, take logs or use the "student_t" family.',
            DataWarning,
        )


def _dominant(residuals: Array) -> Array:
    """The places of those that are far out, if they hold over half of the sum of squares."""
    if np.isfinite(residuals).sum() < _MIN_RESIDUALS:
        return np.zeros(0, int)
    sizes = np.abs(residuals - np.nanmedian(residuals))
    far = np.flatnonzero(sizes > _FAR * np.nanquantile(sizes, 0.75) / 1.15)
    return far if 2 * np.square(sizes[far]).sum() > np.nansum(sizes**2) else far[:0]


def _within_subjects(residuals: Array, data: Measurements) -> Array:
    """Studentised residuals of each subject's own regression; NaN where it fits all but exactly."""
    subject, leverage = data.subject, np.zeros_like(residuals)
    columns: list[Array] = []

    def without(column: Array, values: Array) -> Array:
        return values - column * np.bincount(subject, column * values)[subject]

    for z in np.linalg.qr(data.predictor.Z.T)[0].T:  # Gram-Schmidt, for all subjects at once
        before = np.bincount(subject, z**2)
        for column in columns:
            z = without(column, z)
        length = np.bincount(subject, z**2)
        columns.append(z / np.sqrt(np.where(length > 1e-10 * before, length, np.inf))[subject])
        residuals, leverage = without(columns[-1], residuals), leverage + columns[-1] ** 2
    return residuals / np.sqrt(np.where(leverage < 0.99, 1 - leverage, np.nan))
