"""The stages of a joint fit up to its sampling: check, join, design and build."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from typing import Any

import numpy as np

from pyjm.design.binary import join_binary, learn_binary
from pyjm.design.cohort import Cohort, Roster, join
from pyjm.design.hazard import design_hazard
from pyjm.design.joint_errors import learn_errors
from pyjm.design.outcomes import independent_pairs
from pyjm.design.terms import read_terms
from pyjm.errors import InputError, check_whole_number, listing
from pyjm.fits.binary import BinaryFit, events_line
from pyjm.fits.event import EventFit, SurvregFit
from pyjm.fits.mixed import MixedFit, unmeasured_line
from pyjm.fits.naming import check_names
from pyjm.fits.record import Data, Record, binary_checksums, checksums, measurement_counts
from pyjm.inference.sampler import Settings
from pyjm.model.binary import BinaryInput
from pyjm.model.hazard_priors import HazardInput
from pyjm.model.joint import Model
from pyjm.model.priors import BINARY_DEFAULTS, Priors
from pyjm.model.standardise import build_model

Call = Mapping[str, Any]  # the arguments of mv_joint_model_bayes, other than the two fits


def with_hazard(mixed: MixedFit, event: EventFit, call: Call) -> tuple[Record, Data]:
    if isinstance(event, SurvregFit) and event._events.design.has_offset:
        raise InputError(
            "An offset in survreg() is on the scale of log time, and has no counterpart in the "
            "joint model's hazard. Remove it."
        )
    check_whole_number("quadrature_nodes", call["quadrature_nodes"], 3, 200)
    priors = mixed._record.priors.updated(call["priors"])
    outcomes = [visits.outcome for visits in mixed._data.visits]
    cohort = join(
        outcomes,
        event._events,
        *(call[n] for n in ("time_var", "drop_subjects", "late_visits", "recurrent")),
    )
    terms = read_terms(outcomes, call["formulas"], call["interactions"], call["trans_funs"])
    hazard = design_hazard(
        cohort, terms, call["baseline"], call["baseline_knots"], call["quadrature_nodes"]
    )

    events = cohort.events
    modifiers = [
        m.at(events.table, np.arange(len(events.table)), events.times.end[None])[:, 0]
        for m in hazard.modifiers
    ]
    record = _record(mixed, cohort, event._call, call, priors, hazard.carried_forward)
    record = replace(
        record,
        hazard=hazard,
        descriptives=(*_descriptives(cohort), *record.descriptives),
        checksums=checksums(cohort.visits, cohort, modifiers, record.errors),
    )
    model = _model(record, cohort, hazard.model_input())
    return record, Data(cohort.ids, cohort.visits, cohort, model, {"mixed": mixed, "event": event})


def with_binary(mixed: MixedFit, event: BinaryFit, call: Call) -> tuple[Record, Data]:
    assert event._record.binary is not None
    priors = _binary_priors(mixed, event).updated(call["priors"])
    outcomes = [visits.outcome for visits in mixed._data.visits]
    asked = (call["formulas"], call["interactions"], call["trans_funs"])
    terms = read_terms(outcomes, *asked, default="deviation")
    roster = join_binary(outcomes, event._events, call["time_var"], terms, call["drop_subjects"])
    binary = learn_binary(roster, event._record.binary.link, terms, call["at"])
    arrays = binary.data(roster)

    carried = binary.carried_forward(roster)
    record = _record(mixed, roster, event._record.calls, call, priors, carried)
    record = replace(
        record,
        binary=binary,
        descriptives=(events_line("Number of Groups", arrays.event), *record.descriptives),
        checksums=checksums(roster.visits, None, (), record.errors) + binary_checksums(arrays),
    )
    model = _model(record, roster, binary.model_input(arrays))
    inputs = {"mixed": mixed, "event": event}
    return record, Data(roster.ids, roster.visits, None, model, inputs, arrays, roster.events)


def _binary_priors(mixed: MixedFit, event: BinaryFit) -> Priors:
    """Each part's own settings, over the defaults. Both may have named their coefficients."""
    priors = Priors().updated(BINARY_DEFAULTS)
    priors = priors.updated(mixed._record.calls["mvglmer"]["priors"])
    priors = priors.updated(event._record.calls["binary_fit"]["priors"])
    return replace(priors, normal={**mixed._record.priors.normal, **event._record.priors.normal})


def _record(
    mixed: MixedFit,
    roster: Roster,
    event_call: Mapping[str, Call],
    call: Call,
    priors: Priors,
    carried: Sequence[str],
) -> Record:
    """What does not depend on the kind of event. The errors are learnt from the rows kept."""
    note = f"Carried forward between visits: {listing(carried, 20)}"
    errors = mixed._record.errors
    return Record(
        markers=tuple(visits.outcome for visits in roster.visits),
        hazard=None,
        priors=priors,
        settings=Settings(**{spec.name: call[spec.name] for spec in fields(Settings)}),
        calls={**mixed._record.calls, **event_call, "mv_joint_model_bayes": copy.deepcopy(call)},
        descriptives=tuple(unmeasured_line(roster.visits, len(roster.ids))),
        notes=(*roster.notes, *[note] * bool(carried)),
        counts=measurement_counts(roster.visits),
        checksums=(),
        errors=learn_errors(errors and errors.asked, roster.visits),
    )


def _model(record: Record, roster: Roster, event: HazardInput | BinaryInput) -> Model:
    check_names(record)
    markers = [visits.outcome.marker_input(visits.subject) for visits in roster.visits]
    names = [marker.name for marker in record.markers]
    pairs = independent_pairs(names, record.calls["mvglmer"]["independent"])
    errors = record.errors.input(roster.visits) if record.errors else None
    return build_model(markers, len(roster.ids), pairs, event, record.priors, errors)


def _descriptives(cohort: Cohort) -> tuple[str, ...]:
    times, process, n = cohort.events.times, cohort.process, len(cohort.ids)
    events, is_censored = times.is_exact.sum(), times.has_event & ~times.is_exact
    share = "" if process.has_history else f" ({events / n:.1%})"
    counts = {
        f"  {t.name}{' (recurrent)' * t.is_recurrent}": times.is_exact[cohort.transition == j].sum()
        for j, t in enumerate(process.transitions)
        if len(process.transitions) > 1
    }
    counts |= {
        "Left-censored events": (is_censored & (times.lower == 0)).sum(),
        "Interval-censored events": (is_censored & (times.lower > 0)).sum(),
        "Subjects with delayed entry": (cohort.entry > 0).sum(),
    }
    return (
        f"Number of Groups: {n}        Number of events: {events}{share}",
        *(f"{label}: {number}" for label, number in counts.items() if number),
    )
