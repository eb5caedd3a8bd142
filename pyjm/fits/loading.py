"""``load_fit``: a saved fit, with its data if they are at hand."""

import inspect
import os
import warnings
from typing import Any

import numpy as np

from pyjm.errors import DataWarning, InputError
from pyjm.fits import storage
from pyjm.fits.event import EventFit, cox_fit, survreg
from pyjm.fits.joint import JointFit, mv_joint_model_bayes, unsampled_joint_fit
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
    rebuilt = None if data is None else _rebuilt(record, data, event_data)
    return (JointFit if record.hazard else MixedFit)(record, rebuilt, contents.draws)


def event_fit(record: Record, data: Any) -> EventFit:
    """A joint fit's event model, for this table."""
    fitter = survreg if "survreg" in record.calls else cox_fit
    return fitter(data=data, **record.calls[fitter.__name__])


def _rebuilt(record: Record, data: Any, event_data: Any) -> Data:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DataWarning)  # they were given when it was fitted
        fit = _unsampled(record, data, event_data)
    found, expected = fit._record.checksums, record.checksums
    is_alike = fit._record.counts == record.counts and len(found) == len(expected)
    if not (is_alike and np.allclose(found, expected, rtol=1e-9, atol=1e-12)):
        raise InputError(
            "These are not the data that the model was fitted to. To predict for other subjects, "
            "load the fit without data."
        )
    return fit._data


def _unsampled(record: Record, data: Any, event_data: Any) -> JointFit | MixedFit:
    """Go through the fitters again, as far as the sampling.

    A later release may have other default priors and more keywords, and this machine other devices.
    """
    priors: dict[str, Any] = {
        "priors": record.priors.in_force(with_event=record.hazard is not None)
    }
    call = {**record.calls["mvglmer"], "device": "auto"}
    if record.hazard is None:
        return mvglmer(data=data, **call | priors)
    keywords = inspect.signature(mv_joint_model_bayes).parameters.values()
    defaults = {k.name: k.default for k in keywords if k.kind is k.KEYWORD_ONLY}
    joint_call = {**defaults, **record.calls["mv_joint_model_bayes"], **priors}
    mixed = mvglmer(data=data, **call)
    return unsampled_joint_fit(mixed, event_fit(record, event_data), joint_call)
