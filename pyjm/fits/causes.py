"""What in the data is likely to have kept the chains from converging."""

from collections.abc import Iterator, Sequence

import numpy as np

from pyjm.analysis.parameters import symmetric
from pyjm.design.cohort import Visits
from pyjm.errors import count, listing
from pyjm.fits.naming import random_names
from pyjm.fits.record import Data, Record
from pyjm.inference.diagnostics import MIN_ESS
from pyjm.inference.sampler import Draws
from pyjm.model.linear import Array

_EACH = 10  # events for each coefficient, and subjects for each random effect
_RARE = 0.03


def likely_causes(record: Record, data: Data, run: Draws) -> list[str]:
    """Each names a feature of the data, and then the way out."""
    causes = [*_of_events(record, data), *(c for own in data.visits for c in _of_marker(own))]
    if record.markers:
        names, n = random_names(record), len(data.ids)
        if n < _EACH * len(names):
            causes.append(
                f"There are only {n} subjects for {count(len(names), 'random effect')}. Use fewer."
            )
        if run.chain_count * run.length >= MIN_ESS and "D" in run.judged:
            causes += _of_covariance(np.vstack(run.draws["D"]), np.array(names))
            causes += _of_spreads(data.visits, run, len(names))
    return causes


def _of_events(record: Record, data: Data) -> Iterator[str]:
    if not record.event:
        return
    if data.cohort:
        events, what = data.cohort.events.times.has_event.sum(), "event"
    else:
        assert data.binary is not None
        events, what = np.bincount(data.binary.event.astype(int)).min(), "rarer outcome"
    if events < _EACH * (size := len(record.event.gamma_names + record.event.alpha_names)):
        yield (
            f"The event model has {count(size, 'coefficient')}, and only {count(events, what)}. "
            "Remove terms, or give them informative priors."
        )


def _of_marker(visits: Visits) -> Iterator[str]:
    outcome, subject = visits.outcome, visits.subject[visits.outcome.is_used]
    y, q = outcome.y[outcome.is_used], len(outcome.random_names)
    others = len(y) - np.unique(y, return_counts=True)[1].max()
    if outcome.family.is_discrete and others < _RARE * len(y):
        yield (
            f"{outcome.name} is rare: all but {others} of its {len(y)} values are the same, so it "
            "says little about each subject. Give its association an informative prior, or leave "
            "it out."
        )
    sizes = np.unique(subject, return_counts=True)[1]
    if (sparse := (sizes <= q).sum()) > len(sizes) / 2:
        yield (
            f"{sparse} of {len(sizes)} subjects have at most {count(q, 'measurement')} of "
            f"{outcome.name}, too few to tell their random effects from error. Use fewer random "
            "effects."
        )


def _of_covariance(lower_triangles: Array, names: Array) -> Iterator[str]:
    rows, columns = np.tril_indices(len(names))
    sds = np.sqrt(lower_triangles[:, rows == columns])
    low, high = np.quantile(sds, [0.025, 0.975], axis=0)
    if (is_near_zero := low < high / 8).any():
        yield (
            f"The variance of the random effect {listing(names[is_near_zero])} may be zero, and "
            "then an association that rests on it cannot be estimated. Remove that effect or term."
        )
    correlation = np.median(lower_triangles / sds[:, rows] / sds[:, columns], axis=0)
    if (is_tied := (rows > columns) & (np.abs(correlation) > 0.97)).any():
        pairs = map("{} and {}".format, names[columns[is_tied]], names[rows[is_tied]])
        yield (
            f"The random effects {listing(pairs, 3)} have a correlation near 1 or -1. Remove one "
            "of them, or centre the time if its zero is far from the visits."
        )


def _of_spreads(visits: Sequence[Visits], run: Draws, q: int) -> Iterator[str]:
    """An event can hold a variance away from zero, though the measurements do not."""
    D = symmetric(run.draws["D"].mean(axis=(0, 1)), q)
    sigmas, start = iter(run.draws["sigmas"].mean(axis=(0, 1))), 0
    for own in visits:
        Z = own.outcome.measurements(own.subject).predictor.Z
        block, start = slice(start, start + len(Z)), start + len(Z)
        signal = (Z * (D[block, block] @ Z)).sum() / len(np.unique(own.subject))
        if own.outcome.family.has_sigma and signal < next(sigmas) ** 2 / 4:
            yield (
                f"Subjects hardly differ in {own.outcome.name}: beside its error, the variance of "
                "its random effects may be zero. Leave it out of the event model."
            )
