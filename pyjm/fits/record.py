"""The parts of a fit: what it has learnt, which can be saved, and the data, which need not be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.binary import BinaryModel
from pyjm.design.binary_events import BinaryEvents
from pyjm.design.binary_newdata import some_of
from pyjm.design.cohort import Cohort, Visits, visits_of
from pyjm.design.hazard import HazardModel
from pyjm.design.joint_errors import ErrorsModel
from pyjm.design.outcomes import MarkerModel
from pyjm.design.tables import Table
from pyjm.inference.sampler import Settings
from pyjm.model.binary import BinaryData
from pyjm.model.joint import Model
from pyjm.model.linear import Array
from pyjm.model.priors import Priors


@dataclass(frozen=True)
class Record:
    """All but the draws. It holds nothing about any one subject."""

    markers: tuple[MarkerModel, ...]
    hazard: HazardModel | None
    priors: Priors
    settings: Settings
    calls: Mapping[str, Mapping[str, Any]]  # each fitter's arguments, other than tables and fits
    descriptives: tuple[str, ...]
    notes: tuple[str, ...]
    counts: tuple[tuple[int, int, int], ...]  # of each outcome: used, missing, missing a covariate
    checksums: tuple[float, ...]  # by which the same data are known again
    errors: ErrorsModel | None = None
    binary: BinaryModel | None = None

    @property
    def event(self) -> HazardModel | BinaryModel | None:
        return self.hazard or self.binary

    @property
    def is_joint(self) -> bool:
        return bool(self.markers and self.event)

    @property
    def time_var(self) -> str | None:
        return self.event.time_var if self.event else None

    @property
    def columns(self) -> list[str]:
        """The visits' columns that no formula names."""
        return [self.errors.by] if self.errors and self.errors.by else []

    @property
    def parts(self) -> set[str]:
        """Those of ``priors.PARTS`` that the model has."""
        hazard, errors, binary = self.hazard, self.errors, self.binary
        has = {
            "markers": self.markers,
            "errors": errors,
            "tails": errors and errors.law.has_tails,
            "skew": errors and errors.law.skew,
            "hazard": hazard,
            "spline": hazard and hazard.baseline.kind.is_penalised,
            "tve": hazard and hazard.time_varying,
            "binary": binary,
            "link_tails": binary and binary.link.has_tails,
            "link_skew": binary and binary.link.skew,
        }
        return {part for part, is_there in has.items() if is_there}


@dataclass(frozen=True)
class Data:
    ids: pd.Index
    visits: tuple[Visits, ...]  # without an event, their times are not known
    cohort: Cohort | None
    model: Model
    inputs: Mapping[str, Any]  # the fitter's tables and fits
    # Of a binary event, in the user's units and in the order of the ids:
    binary: BinaryData | None = None
    binary_events: BinaryEvents | None = None

    @property
    def event_table(self) -> Table | None:
        events = self.cohort.events if self.cohort else self.binary_events
        return events.table if events else None

    def only(self, is_kept: Array) -> "Data":
        """Some of the subjects. The model and the inputs are still everyone's."""
        return replace(
            self,
            ids=self.ids[is_kept],
            visits=visits_of(self.visits, is_kept),
            cohort=self.cohort and self.cohort.only(is_kept),
            binary=self.binary and some_of(self.binary, is_kept),
            binary_events=self.binary_events and self.binary_events.take(is_kept),
        )

    def responses(self) -> list[Array]:
        """What the likelihood is a density of, in an order that no covariate affects."""
        parts = []
        for visits in sorted(self.visits, key=lambda visits: visits.outcome.name):
            outcome = visits.outcome
            parts.append(np.c_[visits.subject, outcome.y, outcome.extra][outcome.is_used])
        if self.cohort:
            times, cohort = self.cohort.events.times, self.cohort
            parts.append(np.c_[np.arange(len(self.ids)), cohort.entry, cohort.end])
            parts.append(
                np.c_[cohort.subject, times.lower, times.upper, cohort.transition][times.has_event]
            )
        if self.binary:
            parts.append(np.c_[np.arange(len(self.ids)), self.binary.event])
        return [part[np.lexsort(part.T[::-1])] for part in parts]


def measurement_counts(visits: Sequence[Visits]) -> tuple[tuple[int, int, int], ...]:
    outcomes = [own.outcome for own in visits]
    return tuple(
        (int(o.is_used.sum()), o.missing_responses, o.missing_covariates) for o in outcomes
    )


def checksums(
    visits: Sequence[Visits],
    cohort: Cohort | None,
    modifiers: Sequence[Array],
    errors: ErrorsModel | None,
) -> tuple[float, ...]:
    """Weighted means of every column, and of its product with the response.

    A hash would not survive another platform's rounding. Saved fits hold these numbers, so their
    definition is part of the format.
    """
    sums = []
    for own in visits:
        data = own.outcome.measurements(own.subject)
        eta, time = data.predictor, np.nan_to_num(own.time[own.outcome.is_used])
        sums += _means(data.subject, data.y, [data.extra, time, eta.X, eta.Z, eta.offset])
    if cohort:
        events, times = cohort.events, cohort.events.times
        columns = [times.entry, times.lower, times.end, events.stratum, events.offset, events.W.T]
        sums += _means(cohort.subject, times.has_event, [*columns, *modifiers])
    if errors:  # which measurements share a visit, and its level
        joined = errors.input(visits)
        y = np.zeros((len(joined.outcomes), len(joined.subject)))
        for row, k, numbers in zip(y, joined.outcomes, joined.visits, strict=True):
            row[numbers] = visits[k].outcome.y[visits[k].outcome.is_used]
        sums += [x for row in y for x in _means(joined.subject, row, [joined.level, y])]
    return tuple(sums)


def binary_checksums(data: BinaryData) -> tuple[float, ...]:
    columns = [data.W, data.offset, *(term.modifiers[:, 0] for term in data.associations)]
    return tuple(_means(np.arange(len(data.event)), data.event, columns))


def _means(subject: Array, response: Array, columns: Sequence[Array]) -> list[float]:
    weighted = np.vstack([response, *columns]) * (2 + np.cos(subject))
    return np.r_[weighted.mean(axis=1), (weighted * response).mean(axis=1)].tolist()
