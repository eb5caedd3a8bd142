"""The parts of a fit: what it has learnt, which can be saved, and the data, which need not be."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.cohort import Cohort, Visits
from pyjm.design.hazard import HazardModel
from pyjm.design.outcomes import MarkerModel
from pyjm.inference.sampler import Settings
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


@dataclass(frozen=True)
class Data:
    ids: pd.Index
    visits: tuple[Visits, ...]  # without an event, their times are not known
    cohort: Cohort | None
    model: Model
    inputs: Mapping[str, Any]  # the fitter's tables and fits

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
        return [part[np.lexsort(part.T[::-1])] for part in parts]


def measurement_counts(visits: Sequence[Visits]) -> tuple[tuple[int, int, int], ...]:
    outcomes = [own.outcome for own in visits]
    return tuple(
        (int(o.is_used.sum()), o.missing_responses, o.missing_covariates) for o in outcomes
    )


def checksums(
    visits: Sequence[Visits], cohort: Cohort | None, modifiers: Sequence[Array] = ()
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
    return tuple(sums)


def _means(subject: Array, response: Array, columns: Sequence[Array]) -> list[float]:
    weighted = np.vstack([response, *columns]) * (2 + np.cos(subject))
    return np.r_[weighted.mean(axis=1), (weighted * response).mean(axis=1)].tolist()
