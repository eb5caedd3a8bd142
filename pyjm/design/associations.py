"""An association term's columns for a set of subjects, at any times. Every event model uses it."""

import numpy as np

from pyjm.design.cohort import Roster
from pyjm.design.curves import Curve, History
from pyjm.design.terms import FORMS, Term
from pyjm.errors import InputError
from pyjm.model.linear import Array, LinearPredictor


def term_curve(roster: Roster, term: Term, ends: Array, span: float) -> Curve:
    """The marker's design that a term is made from, up to each subject's end."""
    visits = roster.visits[term.outcome]
    history = History.of_marker(visits, term.designs, roster.time_var, roster.name)
    history = history.completed(roster.events.table, roster.subject)
    history.require(roster.subject, visits.outcome.name, roster.name)
    return Curve(term.designs, history, roster.time_var, ends, span)


def term_columns(term: Term, curve: Curve, subject: Array, time: Array, as_of: Array) -> Array:
    """Its fixed columns, its random columns and its offset, at times that are already lagged."""
    try:
        return FORMS[term.form].columns(curve, subject, time, as_of, **term.options)
    except InputError as error:
        raise InputError(f"{term.name} cannot be computed between visits. {error}") from None


def placed(roster: Roster, term: Term, columns: Array) -> LinearPredictor:
    """The term's columns, placed against all of its outcome's β and b."""
    outcome, p = roster.visits[term.outcome].outcome, len(term.fixed_index)
    to_fixed = np.eye(len(outcome.fixed.names))[:, list(term.fixed_index)]
    to_random = np.eye(len(outcome.random_names))[:, list(term.random_index)]
    return LinearPredictor(
        np.tensordot(to_fixed, columns[:p], axes=1),
        np.tensordot(to_random, columns[p:-1], axes=1),
        columns[-1],
    )
