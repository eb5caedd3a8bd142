"""What a fit predicted of a binary event, beside what happened."""

from typing import Any

import numpy as np

from pyjm.analysis.binary_accuracy import Outcomes
from pyjm.analysis.forecast import Options
from pyjm.design.binary_newdata import BinarySubjects, read_binary_subjects
from pyjm.design.cohort import name_subjects
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table
from pyjm.errors import InputError
from pyjm.fits import event_prediction
from pyjm.fits.binary import BinaryResults
from pyjm.fits.record import Record
from pyjm.fits.validation import CrossValidation
from pyjm.model.linear import Array


def has_binary_event(fit: Any) -> bool:
    return isinstance(fit.fits[0] if isinstance(fit, CrossValidation) else fit, BinaryResults)


def binary_answers(
    fit: Any,
    newdata: Any,
    event_data: Any,
    id_var: str | None,
    time_var: str | None,
    options: Options,
) -> tuple[Outcomes, Array]:
    """The outcomes, and their (draws, subjects) probabilities."""
    fits = fit.fits if isinstance(fit, CrossValidation) else (fit,)
    events, chances = [], []
    for j, own in enumerate(fits):  # each fold has learnt its own knots and levels
        new = _subjects(own._record, newdata, event_data)
        _check_columns(own._record, new, id_var, time_var)
        if isinstance(fit, CrossValidation):
            new = new.only(fit.leaves_out(j, new.ids))
        if len(new.ids):
            events.append(new.data.event == 1)
            chances.append(event_prediction.chances(own, new, options))
    draws = min(map(len, chances))
    outcomes = Outcomes(np.concatenate(events), fits[0]._record.binary.event.in_words)
    return outcomes, np.hstack([part[:draws] for part in chances])


def _subjects(record: Record, newdata: Any, event_data: Any) -> BinarySubjects:
    assert record.binary is not None
    if record.markers or event_data is None:
        return read_binary_subjects(
            record.markers, record.binary, newdata, event_data, record.columns, with_outcome=True
        )
    # The call that scores a joint fit serves for its event model too: newdata says who is scored.
    new = read_binary_subjects((), record.binary, event_data, None, with_outcome=True)
    given = {"newdata": newdata, "event_data": event_data}
    ids, subjects = match_subjects([Table.of(given[title], title, new.ids.name) for title in given])
    if len(unmatched := np.setxor1d(*subjects)):
        raise InputError(
            "newdata and event_data must have the same subjects, but only one of them has "
            f"{name_subjects(ids, unmatched)}."
        )
    return new


def _check_columns(
    record: Record, new: BinarySubjects, id_var: str | None, time_var: str | None
) -> None:
    if id_var not in (None, new.ids.name):
        advice = "" if record.markers else " Name another in the formula, with + cluster(name)."
        raise InputError(f"This fit's id_var is {new.ids.name!r}, not {id_var!r}.{advice}")
    if time_var not in (None, record.time_var):
        raise InputError(f"This fit's time_var is {record.time_var!r}, not {time_var!r}.")
