"""Replicates of a fit's data, drawn from its posterior predictive distribution."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import with_ids
from pyjm.analysis.product_limit import kaplan_meier
from pyjm.analysis.replicates import joint_errors
from pyjm.design.cohort import Cohort
from pyjm.design.intervals import Intervals, risk_intervals
from pyjm.design.timeline import moments
from pyjm.errors import InputError, check_choice, check_seed, check_whole_number
from pyjm.fits.arguments import hazard_of
from pyjm.fits.checks import own_known
from pyjm.inference.chances import LinkTable, one_subject, predictors
from pyjm.inference.effects import LANES, Batch, Effects
from pyjm.inference.threads import for_each_subject
from pyjm.model.binary import BinaryData
from pyjm.model.linear import Array
from pyjm.model.tiles import Parameters
from pyjm.model.transforms import OUTSIDE_DOMAIN

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

_PANELS = 60  # the hazard is taken as constant over each of these parts of follow-up
_MAX_VALUES = 50_000_000


@dataclass(frozen=True)
class Simulated:
    """The result of ``simulate``.

    Attributes
    ----------
    measurements
        The columns replicate, id, outcome, row (its label in the data) and value; and in a joint
        model, time. New subjects have no measurement after their simulated follow-up.
    events
        The columns replicate, id, time, event and cause, for each subject's first event. Censoring
        is as in the data. A binary event has no time or cause. None for a mixed model.
    """

    measurements: pd.DataFrame
    events: pd.DataFrame | None


def simulate(fit: "SampledFit", nsim: int, random_effects: str, seed: int) -> Simulated:
    data = fit._data
    check_whole_number("nsim", nsim, 1, _MAX_VALUES // sum(len(v.subject) for v in data.visits))
    check_seed(seed)
    check_choice("choice of random_effects", random_effects, ("new", "fitted"))
    rng = np.random.default_rng(seed)
    theta, b = (_new_effects if random_effects == "new" else fitted_effects)(fit, nsim, rng)
    measurements = _marker_replicates(fit, theta, b, rng)
    if data.binary:
        happened = _binary_events(data.binary, fit._forecaster.sizes, theta, b, rng)
        replicate, subject = np.indices(happened.shape).reshape(2, -1)
        events = pd.DataFrame(
            {"replicate": replicate, "subject": subject, "event": happened.ravel()}
        )
        return Simulated(_labelled(measurements, data.ids), _labelled(events, data.ids))
    if data.cohort is None:
        return Simulated(_labelled(measurements.drop(columns="time"), data.ids), None)

    time, cause = _first_events(fit, data.cohort, theta, b, rng)
    if random_effects == "new":
        end = time[measurements["replicate"], measurements["subject"]]
        measurements = measurements[measurements["time"] <= end]
    names = np.array([*(t.name for t in data.cohort.process.transitions), None])
    replicate, subject = np.indices(time.shape).reshape(2, -1)
    outcomes = {"time": time.ravel(), "event": cause.ravel() >= 0, "cause": names[cause.ravel()]}
    events = pd.DataFrame({"replicate": replicate, "subject": subject, **outcomes})
    return Simulated(_labelled(measurements, data.ids), _labelled(events, data.ids))


def _labelled(table: pd.DataFrame, ids: pd.Index) -> pd.DataFrame:
    """With the user's ids for the subjects' places."""
    columns = {name: table[name].to_numpy() for name in table}
    labelled = with_ids(ids[columns.pop("subject")], columns)
    return labelled[list(table.rename(columns={"subject": ids.name}))]


def _new_effects(
    fit: "SampledFit", nsim: int, rng: np.random.Generator
) -> tuple[Parameters, Array]:
    theta = fit._forecaster.theta
    theta = theta.take(rng.choice(len(theta.D), nsim, replace=nsim > len(theta.D)))
    noise = rng.standard_normal((nsim, len(fit._data.ids), theta.D.shape[-1]))
    return theta, noise @ np.linalg.cholesky(theta.D).mT


def fitted_effects(
    fit: "SampledFit", nsim: int, rng: np.random.Generator
) -> tuple[Parameters, Array]:
    """Draws of θ, and (nsim, n, q) draws of b given each of them and the data."""
    conditioner, seed = fit._forecaster.conditioner(LANES), int(rng.integers(2**63))
    draws = rng.choice(LANES, nsim, replace=nsim > LANES)

    def pick(i: int, effects: Effects) -> Array:
        weights = effects.weights.reshape(effects.b.shape[:2])[draws]
        races = np.random.default_rng([seed, i]).exponential(size=weights.shape) / weights
        return effects.b[draws, races.argmin(axis=1)]

    b = conditioner.each(own_known(fit, fit._data), seed, pick, is_shared=False)
    return conditioner.theta.take(draws), np.stack(b, axis=1)


def marker_draws(
    fit: "SampledFit", theta: Parameters, b: Array, rng: np.random.Generator
) -> Iterator[tuple[Array, list[Array], Array]]:
    """For each outcome: its (nsim, measurements) η, its φ, and replicates of its values."""
    effects = np.split(b, np.cumsum(fit._forecaster.sizes), axis=-1)
    errors = _joined_errors(fit, theta, rng)
    for k, visits in enumerate(fit._data.visits):
        data = visits.outcome.measurements(visits.subject)
        eta = data.predictor.offset + theta.betas[k] @ data.predictor.X
        eta += np.einsum("sjq,qj->sj", effects[k][:, data.subject], data.predictor.Z)
        phi = [values[:, None] for values in theta.phis[k]]
        values = eta + errors[k] if k in errors else data.family.simulate(rng, data.extra, eta, phi)
        yield eta, phi, values


def _marker_replicates(
    fit: "SampledFit", theta: Parameters, b: Array, rng: np.random.Generator
) -> pd.DataFrame:
    parts, draws = [], marker_draws(fit, theta, b, rng)
    for visits, (_, _, values) in zip(fit._data.visits, draws, strict=True):
        outcome = visits.outcome
        replicate, j = np.indices(values.shape).reshape(2, -1)
        rows = outcome.table.original.index[outcome.table.frame.index[outcome.is_used]]
        columns = {
            "replicate": replicate,
            "subject": visits.subject[outcome.is_used][j],
            "outcome": outcome.name,
            "row": rows.to_flat_index()[j],
            "time": visits.time[outcome.is_used][j],
            "value": values.ravel(),
        }
        parts.append(pd.DataFrame(columns))
    return pd.concat(parts, ignore_index=True)


def _joined_errors(
    fit: "SampledFit", theta: Parameters, rng: np.random.Generator
) -> dict[int, Array]:
    """The (nsim, measurements) errors of each outcome that has joint errors."""
    if (errors := fit._record.errors) is None:
        return {}
    made = errors.input(fit._data.visits)
    drawn = zip(
        made.outcomes, joint_errors(errors, theta, made.level, 1, rng), made.visits, strict=True
    )
    return {k: values[:, 0, visits] for k, values, visits in drawn}


def _binary_events(
    data: BinaryData, sizes: Sequence[int], theta: Parameters, b: Array, rng: np.random.Generator
) -> Array:
    """(nsim, n). There is no event where a term is undefined, which may be only seldom."""
    batch = Batch(theta, sizes)
    m = np.hstack(
        [batch.call(predictors, one_subject(data, i), b[:, i, None]) for i in range(b.shape[1])]
    ).T
    if (np.isnan(m).mean(axis=1) > 0.2).any():
        raise InputError(OUTSIDE_DOMAIN)
    return (LinkTable(data.link, theta).log_odds(m) > rng.logistic(size=m.shape)).T


def observed_first_events(cohort: Cohort) -> tuple[Array, Array]:
    """Each subject's time of a first event or of censoring, and whether it is an event."""
    times, first = cohort.events.times, np.full(len(cohort.ids), np.inf)
    np.minimum.at(first, cohort.subject, times.upper)
    return np.minimum(first, cohort.end), np.isfinite(first)


def _first_events(
    fit: "SampledFit", cohort: Cohort, theta: Parameters, b: Array, rng: np.random.Generator
) -> tuple[Array, Array]:
    """(nsim, n) times, and the transitions that they end in or -1 for censoring."""
    observed, has_event = observed_first_events(cohort)
    hazard = hazard_of(fit)
    intervals = _drawn_out(risk_intervals(cohort, hazard.covariates), cohort, hazard.follow_up[1])
    drawn_out = cohort.lasting_until(hazard.follow_up[1])
    _, future = fit._forecaster.tiles_at(drawn_out, intervals, cohort.entry, np.zeros(0), _PANELS)
    batch, seed = Batch(theta, fit._forecaster.sizes), int(rng.integers(2**63))
    panels = future.intervals
    starts = panels.subject.searchsorted(np.arange(len(observed) + 1))

    def of_subject(i: int) -> tuple[Array, Array]:
        # In each panel, an exponential wait at its mean hazard; the earliest that lands wins.
        own = panels[starts[i] : starts[i + 1]]
        increments = batch.cumulative_hazards(future.tiles, i, b[:, i, None])
        share = np.random.default_rng([seed, i]).exponential(size=increments.shape) / increments
        times = np.where(share < 1, (own.start + share.T * (own.stop - own.start)).T, np.inf)
        if (np.isnan(increments) & (own.start[:, None] < times.min(axis=0))).mean() > 0.2:
            raise InputError(OUTSIDE_DOMAIN)
        return times.min(axis=0), cohort.transition[own.row][times.argmin(axis=0)]

    time, cause = np.transpose(for_each_subject(of_subject, len(observed)), (1, 2, 0))
    censoring = _censoring_times(cohort.entry, observed, has_event, rng.uniform(size=time.shape))
    return np.minimum(time, censoring), np.where(time <= censoring, cause, -1).astype(int)


def _drawn_out(intervals: Intervals, cohort: Cohort, end: float) -> Intervals:
    """Time at risk up to the first event, with each transition's last row run on to ``end``."""
    observed, _ = observed_first_events(cohort)
    intervals = intervals[(intervals.start < observed[intervals.subject]) | (intervals.start == 0)]
    is_last = np.diff(moments(intervals.subject, cohort.transition[intervals.row]), append=-1) != 0
    is_last &= intervals.stop >= observed[intervals.subject]
    never = np.zeros(len(intervals), bool)
    return replace(
        intervals, stop=np.where(is_last, end, intervals.stop), event=never, window=never
    )


def _censoring_times(entry: Array, time: Array, has_event: Array, uniforms: Array) -> Array:
    """As observed; or after an event, a draw from the censoring times that come later."""
    grid = np.unique(time)
    uncensored = kaplan_meier(entry, time, ~has_event, grid)
    places = (-uncensored).searchsorted(-uniforms * uncensored[grid.searchsorted(time)])
    drawn = grid[places.clip(max=len(grid) - 1)]
    return np.where(has_event, np.maximum(drawn, time), time)
