"""The arguments that predictions, scores and checks share: the fit, and times."""

from collections.abc import Mapping
from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyjm.design.hazard import HazardModel
from pyjm.design.newdata import NewSubjects, is_after
from pyjm.design.subjects import places_among
from pyjm.errors import DataWarning, InputError, count, listing, warn
from pyjm.model.linear import Array

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

MAX_TIMES = 1000
MAX_REACH = 10  # times the length of follow-up


def hazard_of(fit: Any) -> HazardModel:
    record = getattr(fit, "_record", None)
    if getattr(record, "binary", None):
        raise InputError(
            "This needs a model of the time to an event, and the fit has a binary event, which has "
            "no time. Use fit.predict_event(newdata) for its probabilities."
        )
    hazard = getattr(record, "hazard", None)
    if hazard is None:
        raise InputError(
            f"This needs the result of mv_joint_model_bayes(), not a {type(fit).__name__}."
        )
    return hazard


def check_column_name(name: str, value: Any) -> None:
    if not isinstance(value, str | None):
        raise InputError(f"{name} must be the name of a column, not a {type(value).__name__}.")


def time_variable(fit: "SampledFit", given: Any) -> str:
    check_column_name("time_var", given)
    record = fit._record
    if record.time_var:
        if given not in (None, record.time_var):
            raise InputError(f"This fit's time_var is {record.time_var!r}, not {given!r}.")
        return record.time_var
    columns = {name for m in record.markers for block in m.random for name in block.terms.columns}
    if given is None and len(columns) != 1:
        raise InputError("Say which column holds the visit times, with time_var=.")
    return columns.pop() if given is None else given


def read_time(name: str, value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or value < 0 or not value < 1e300:
        raise InputError(f"{name} must be a time from 0 up, not {value!r}.")
    return float(value)


def read_times(times: Any, hazard: HazardModel | None) -> Array:
    try:
        values = np.ravel(times)
    except ValueError:  # ragged
        values = np.zeros(0)
    is_numbers = values.dtype.kind in "iuf" and np.isfinite(values).all()
    if not (is_numbers and 0 < len(values) <= MAX_TIMES):
        raise InputError(f"times must be from 1 to {MAX_TIMES} finite numbers.")
    _check_reach("The time", values.max(), hazard)
    return values.astype(float)


def _check_reach(name: str, time: float, hazard: HazardModel | None) -> None:
    if hazard and is_after(time, end := hazard.follow_up[1]):
        reach = f"{name} {time:g} is past the end of the fitted follow-up, {end:g}"
        if time > end + MAX_REACH * hazard.span:
            raise InputError(f"{reach}, by more than {MAX_REACH} times its length. Check the unit.")
        warn(f"{reach}, so this is an extrapolation.", DataWarning)


def landmarks(new: NewSubjects, last_time: Any, hazard: HazardModel | None) -> Array:
    """Each subject's ``last_time``: by default their last visit, or the end of their event rows."""
    if last_time is None:
        last = new.extreme_visit(np.fmax)
        if new.events:
            np.fmax.at(last, new.event_subject, new.events.times.lower)
    elif isinstance(last_time, Mapping | pd.Series):
        last = _by_id(pd.Series(last_time), new.ids)
    else:
        last = np.full(len(new.ids), read_time("last_time", last_time))
    if len(unknown := np.flatnonzero(np.isnan(last))):
        raise InputError(f"{new.time_var} is missing for {new.name(unknown)}. Give last_time.")
    _check_reach("The last_time", last.max(), hazard)
    last = last.clip(0)
    late = sum((v.outcome.is_used & is_after(v.time, last[v.subject])).sum() for v in new.visits)
    if late:
        left_out = count(late, "later measurement")
        warn(f"The prediction is as of last_time, and leaves out {left_out}.", DataWarning)
    return last


def _by_id(given: pd.Series, ids: pd.Index) -> Array:
    places = places_among(given.index, ids, "last_time")
    last = np.array([read_time("last_time", time) for time in given.iloc[places]])
    own = given[given.index.isin(given.index[places])]
    if (differs := own.groupby(level=0, observed=True).nunique() > 1).any():
        raise InputError(f"last_time has several times for id {listing(differs.index[differs])}.")
    return last
