"""``load_fit``: a saved fit, with its data if they are at hand."""

import os
import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.tables import Table
from pyjm.errors import DataWarning, InputError
from pyjm.fits import storage
from pyjm.fits.bayesian import BayesianFit
from pyjm.fits.binary import BinaryFit, binary_fit
from pyjm.fits.event import EventFit, cox_fit, survreg
from pyjm.fits.joint import BinaryJointFit, JointFit, keyword_defaults, unsampled_joint_fit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.mixed import MixedFit, mvglmer
from pyjm.fits.record import Data, Record
from pyjm.formula import as_factor, read_column
from pyjm.formula.evaluation import Memory, learnt_levels
from pyjm.formula.values import with_levels


@checks_keywords
def load_fit(
    path: str | os.PathLike[str], data: Any = None, event_data: Any = None
) -> JointFit | MixedFit | BinaryJointFit | BinaryFit:
    """Read a fit that ``fit.save`` wrote. It can summarise, plot, predict and be scored.

    Whatever concerns the fitted subjects themselves (``extend``, ``update``, ``ranef``, residuals,
    simulation, ``compare_jm``) needs their data too: either the file holds them, or they are given.

    Parameters
    ----------
    data, event_data
        The tables that were given to ``mvglmer`` and to the event model. They are checked to be
        the same. The one table of ``binary_fit`` alone is ``data``.
    """
    contents = storage.read(path)
    record = contents.record
    if not record.is_joint and event_data is not None:
        kind = "a mixed model" if record.markers else "binary_fit() alone, with its table as data"
        raise InputError(f"This is {kind}, which has no use for event_data.")
    if record.is_joint and (data is None) != (event_data is None):
        raise InputError("A joint fit needs both data and event_data, or neither.")
    if data is None and contents.tables:
        event_data = contents.tables[-1]
        data = contents.tables[: len(record.markers)] or event_data
    rebuilt = None if data is None else _rebuilt(record, data, event_data)
    if record.binary:
        return (BinaryJointFit if record.markers else BinaryFit)(record, rebuilt, contents.draws)
    return (JointFit if record.hazard else MixedFit)(record, rebuilt, contents.draws)


def event_fit(record: Record, data: Any) -> EventFit | BinaryFit:
    """A joint fit's event model, for this table."""
    if record.binary:
        return binary_fit(data=data, **{**record.calls["binary_fit"], "device": "auto"})
    fitter = survreg if "survreg" in record.calls else cox_fit
    return fitter(data=data, **record.calls[fitter.__name__])


def _rebuilt(record: Record, data: Any, event_data: Any) -> Data:
    problem = "These are not the data that the model was fitted to."
    remedy = "To predict for other subjects, load the fit without data."
    try:
        with warnings.catch_warnings(action="ignore", category=DataWarning):  # given when fitted
            fit = _unsampled(record, *_with_fitted_levels(record, data, event_data))
    except InputError as error:
        raise InputError(f"{problem} {remedy} Fitting them would stop here: {error}") from None
    found, expected = fit._record.checksums, record.checksums
    is_alike = fit._record.counts == record.counts and len(found) == len(expected)
    if not (is_alike and np.allclose(found, expected, rtol=1e-9, atol=1e-12)):
        raise InputError(f"{problem} {remedy}")
    return fit._data


def _with_fitted_levels(record: Record, data: Any, event_data: Any) -> tuple[Any, Any]:
    """A CSV file forgets the order of a factor's levels, but the fit knows it."""
    of_markers = [
        memory
        for m in record.markers
        for memory in (m.memory, *(design.memory for design in (m.fixed, *m.random)))
    ]
    of_event = []
    if event := record.event:
        designs = (event.event.design, *(modifier.design for modifier in event.modifiers))
        of_event = [event.event.memory, *(design.memory for design in designs)]
    if not record.markers:
        return _relevelled(data, of_event), None
    if not isinstance(data, list | tuple):  # a list's tables may each have had their own order
        data = _relevelled(data, of_markers)
    return data, event and _relevelled(event_data, of_event)


def _relevelled(data: Any, memories: Sequence[Memory]) -> pd.DataFrame:
    table = Table.of(data, "the data").original.rename(columns=lambda name: str(name).strip())
    for name, levels in (item for memory in memories for item in learnt_levels(memory).items()):
        if name in table:
            found = as_factor(read_column(table, name, trust_text=True))
            if found.levels != levels and set(found.levels) <= set(levels):
                table[name] = pd.Categorical.from_codes(
                    with_levels(found, levels, name).codes, levels
                )
    return table


def _unsampled(record: Record, data: Any, event_data: Any) -> BayesianFit:
    """Go through the fitters again, as far as the sampling.

    A later release may have other default priors and more keywords, and this machine other devices.
    """
    priors: dict[str, Any] = {"priors": record.priors.in_force(record.parts)}
    fitter: Any = mvglmer if record.markers else binary_fit
    call = {**record.calls[fitter.__name__], "device": "auto"}
    if not record.is_joint:
        return fitter(data=data, **call | priors)
    joint_call = {**keyword_defaults(), **record.calls["mv_joint_model_bayes"], **priors}
    return unsampled_joint_fit(fitter(data=data, **call), event_fit(record, event_data), joint_call)
