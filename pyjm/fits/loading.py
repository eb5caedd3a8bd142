"""``load_fit``: a saved fit, with its data if they are at hand."""

import os
import warnings
from typing import Any

import numpy as np

from pyjm.errors import DataWarning, InputError
from pyjm.fits import storage
from pyjm.fits.event import cox_fit, survreg
from pyjm.fits.joint import JointFit, unsampled_joint_fit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.mixed import MixedFit, mvglmer
from pyjm.fits.record import Data, Record


@checks_keywords
def load_fit(
    path: str | os.PathLike[str], data: Any = None, event_data: Any = None
) -> JointFit | MixedFit:
    """Read a fit that ``fit.save`` wrote. It can summarise, plot, predict and be scored.

    Whatever concerns the fitted subjects themselves (``extend``, ``update``, ``ranef``, residuals,
    simulation, ``compare_jm``) needs their data too: either the file holds them, or they are given.

    Parameters
    ----------
    data, event_data
        The tables that were given to ``mvglmer`` and to the event model. They are checked to be
        the same.
    """
    contents = storage.read(path)
    record = contents.record
    if record.hazard is None and event_data is not None:
        raise InputError("This is a mixed model, which has no use for event_data.")
    if record.hazard and (data is None) != (event_data is None):
        raise InputError("A joint fit needs both data and event_data, or neither.")
    if data is None and contents.tables:
        data, event_data = contents.tables[: len(record.markers)], contents.tables[-1]
    kind = JointFit if record.hazard else MixedFit
    return kind(
        record, None if data is None else _rebuilt(record, data, event_data), contents.draws
    )


def _rebuilt(record: Record, data: Any, event_data: Any) -> Data:
    """Go through the fitters again, as far as the sampling."""
    calls = {name: dict(arguments) for name, arguments in record.calls.items()}
    calls["mvglmer"]["device"] = "auto"  # it may have been fitted on one that is not here
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # they were given when it was fitted
        fit: JointFit | MixedFit = mvglmer(data=data, **calls["mvglmer"])
        if record.hazard:
            fitter = survreg if "survreg" in calls else cox_fit
            event = fitter(data=event_data, **calls[fitter.__name__])
            fit = unsampled_joint_fit(fit, event, calls["mv_joint_model_bayes"])
    found, expected = fit._record.checksums, record.checksums
    is_alike = fit._record.counts == record.counts and len(found) == len(expected)
    if not (is_alike and np.allclose(found, expected, rtol=1e-9, atol=1e-12)):
        raise InputError(
            "These are not the data that the model was fitted to. To predict for other subjects, "
            "load the fit without data."
        )
    return fit._data
