"""A binary event given the markers at one time: learnt once, and laid out as arrays."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from pyjm.design.associations import placed, term_columns, term_curve
from pyjm.design.binary_events import BinaryEventModel, BinaryEvents
from pyjm.design.cohort import Roster, matched, usable_subjects, with_ids
from pyjm.design.events import refuse_outcome_as_covariate
from pyjm.design.modifiers import Modifier, has_tve, interaction_terms, modifier_of
from pyjm.design.outcomes import Outcome
from pyjm.design.terms import FORMS, Term
from pyjm.errors import DataWarning, InputError, warn
from pyjm.formula import columns_in
from pyjm.model.binary import BinaryData, BinaryInput
from pyjm.model.binary_links import BinaryLink
from pyjm.model.hazard import Association
from pyjm.model.transforms import TRANSFORMS


@dataclass(frozen=True)
class BinaryModel:
    """What has been learnt about the event, and can be replayed on other subjects.

    The fields that have defaults are those of a joint model.
    """

    event: BinaryEventModel
    link: BinaryLink
    time_var: str | None = None
    at: float = 0.0
    visit_range: tuple[float, float] = (0.0, 0.0)
    terms: tuple[Term, ...] = ()
    modifiers: tuple[Modifier, ...] = ()

    @property
    def gamma_names(self) -> list[str]:
        return list(self.event.design.names)

    @property
    def alpha_names(self) -> list[str]:
        return [name for modifier in self.modifiers for name in modifier.names]

    @property
    def covariates(self) -> list[str]:
        """The event table's columns that the linear predictor reads."""
        in_interactions = [name for modifier in self.modifiers for name in modifier.covariates]
        return list(dict.fromkeys([*self.event.covariates, *in_interactions]))

    def data(self, roster: Roster[BinaryEvents]) -> BinaryData:
        """The arrays, for subjects whose row i of the event table is subject i's."""
        events, pairs = roster.events, zip(self.terms, self.modifiers, strict=True)
        return BinaryData(
            link=self.link,
            event=events.y,
            W=events.W.T,
            offset=events.offset,
            associations=tuple(self._association(roster, *pair) for pair in pairs),
        )

    def model_input(self, data: BinaryData) -> BinaryInput:
        return BinaryInput(data, self.gamma_names, self.alpha_names)

    def carried_forward(self, roster: Roster[BinaryEvents]) -> list[str]:
        """The markers' covariates that change between visits."""
        curves = [term_curve(roster, term, np.zeros(0), 1.0) for term in self.terms]
        return list(dict.fromkeys(n for curve in curves for n in curve.history.changing_columns))

    def _association(
        self, roster: Roster[BinaryEvents], term: Term, modifier: Modifier
    ) -> Association:
        subject = np.arange(len(roster.ids))
        time = np.full((1, len(subject)), self.at - term.lag)
        span = float(np.ptp([self.at, *self.visit_range])) or 1.0
        curve = term_curve(roster, term, time[0].clip(0), span)
        columns = term_columns(term, curve, subject, time, time)
        with roster.events.table.blamed():
            multipliers = modifier.at(roster.events.table, subject, time)
        is_bad = ~np.isfinite(np.vstack([columns, multipliers])).all(axis=(0, 1))
        if is_bad.any():
            raise InputError(
                f"{term.name} is infinite or undefined at {self.time_var} = {time[0, 0]:g} for "
                f"{roster.name(subject[is_bad])}. Its formula must hold at that time, and not "
                "just at the visits: look for a log of zero, or a missing covariate."
            )
        predictor = placed(roster, term, columns)
        return Association(term.outcome, TRANSFORMS[term.transform], predictor, multipliers)


def join_binary(
    outcomes: Sequence[Outcome],
    events: BinaryEvents,
    time_var: str,
    terms: Sequence[Term],
    drop_subjects: bool,
) -> Roster[BinaryEvents]:
    """Match the tables by id. Row i of the event table becomes subject i's."""
    events = with_ids(events, outcomes[0].group)
    events.check_one_row_each()
    roster, incomplete = matched(outcomes, events, time_var)
    # Only the terms need a marker's covariates for a subject who was never measured.
    read = {(term.outcome, name) for term in terms for name in term.columns}
    needed = [[name for name in o.covariates if (k, name) in read] for k, o in enumerate(outcomes)]
    is_kept, notes = usable_subjects(roster, incomplete, drop_subjects, needed)
    roster = roster.only(is_kept)
    order = np.argsort(roster.subject)
    roster.events.check_estimable()
    return replace(
        roster, events=roster.events.take(order), subject=roster.subject[order], notes=notes
    )


def learn_binary(
    roster: Roster[BinaryEvents], link: BinaryLink, terms: Sequence[Term], at: Any
) -> BinaryModel:
    times = np.concatenate([visits.time[visits.outcome.is_used] for visits in roster.visits])
    model = BinaryModel(
        event=roster.events,
        link=link,
        time_var=roster.time_var,
        at=_read_at(at, roster.time_var),
        visit_range=(float(times.min()), float(times.max())),
        terms=tuple(terms),
        modifiers=tuple(_learn_modifier(term, roster.events) for term in terms),
    )
    _check_times(model)
    return model


def _read_at(at: Any, time_var: str) -> float:
    if at is None:
        raise InputError(
            f"A binary event needs at=: the value of {time_var} at which the markers are "
            "related to it, such as the time of birth or of the last planned visit."
        )
    is_number = isinstance(at, Real) and not isinstance(at, bool)
    if not (is_number and abs(at) < 1e300):
        raise InputError(f"at must be one number, a value of {time_var}, not {at!r}.")
    return float(at)


def _learn_modifier(term: Term, events: BinaryEvents) -> Modifier:
    terms, response = interaction_terms(term), events.response
    if has_tve(terms):
        raise InputError(
            f"In {term.interaction!r}: a binary event sees the markers at one time, so their "
            "effect cannot change with time. Remove tve()."
        )
    refuse_outcome_as_covariate(response, columns_in(response), terms.columns, term.interaction)
    return modifier_of(term, events.table, np.arange(len(events.table)))


def _check_times(model: BinaryModel) -> None:
    at, (first, last) = model.at, model.visit_range
    for term in model.terms:
        if term.lag and at - term.lag < min(first, 0):
            raise InputError(
                f"{term.name} has a lag of {term.lag:g}, which from at={at:g} reaches back past "
                f"{model.time_var} = {min(first, 0):g}."
            )
        if FORMS[term.form].starts_at_zero and at < term.lag:
            raise InputError(
                f"{term.name} is taken from {model.time_var} = 0 onwards, but would end at "
                f"{at - term.lag:g}. Shift the times so that they start at 0."
            )
    # An early time among the visits is sound, unless it is a tiny part of their range.
    is_small = 0 < at * (5 if at < first else 50) < last
    if is_small or 0 < 5 * last < at or at < first - 4 * (last - first) < first:
        warn(
            f"at={at:g}, but the visits run from {model.time_var} = {first:.4g} to {last:.4g}. "
            "They must be in the same unit."
            + " If they are, the markers are being extrapolated far past their data."
            * (not first <= at <= last),
            DataWarning,
        )
