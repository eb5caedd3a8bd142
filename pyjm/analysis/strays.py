"""New subjects whose measurements are nothing like the fitted ones.

Heavy tails would take a table in the wrong unit for a run of outliers, and give ordinary-looking
predictions from it.
"""

from collections.abc import Sequence

import numpy as np

from pyjm.analysis.replicates import error_scales
from pyjm.design.joint_errors import ErrorsModel
from pyjm.design.newdata import NewSubjects
from pyjm.errors import DataWarning, listing, warn
from pyjm.model.tiles import Parameters

_FAR = 8  # standard deviations of a measurement


def warn_of_strays(
    new: NewSubjects, theta: Parameters, sizes: Sequence[int], errors: ErrorsModel | None
) -> None:
    """A stray has a Gaussian outcome of which every measurement is far from the mean curve."""
    D, ends, strays = theta.D.mean(axis=0), np.cumsum(sizes), {}
    scales = {}
    if errors:
        scales = dict(zip(errors.outcomes, error_scales(errors, theta).max(axis=0), strict=True))
    for k, visits in enumerate(new.visits):
        if not visits.outcome.family.is_normal:
            continue
        data, own = visits.outcome.measurements(visits.subject), slice(ends[k] - sizes[k], ends[k])
        eta, scale = data.predictor, scales[k] if errors else theta.phis[k][0].mean()
        residuals = data.y - eta.offset - theta.betas[k].mean(axis=0) @ eta.X
        variances = (eta.Z * (D[own, own] @ eta.Z)).sum(axis=0) + scale**2
        near = data.subject[residuals**2 <= _FAR**2 * variances]
        if len(far := np.setdiff1d(data.subject, near)):
            strays[visits.outcome.name] = far
    if strays:
        warn(
            f"For {new.name(np.unique(np.concatenate([*strays.values()])))}, every measurement of "
            f"{listing(strays)} is over {_FAR} SDs from the fitted mean curve. Check that the "
            f"markers, their covariates and {new.time_var} are in the units that were fitted.",
            DataWarning,
        )
