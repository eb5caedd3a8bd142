"""The fitted subjects under the model: fitted values, residuals and trajectories."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import Options, check_efficiency
from pyjm.analysis.replicates import error_scales
from pyjm.design.cohort import visit_times
from pyjm.design.intervals import risk_intervals
from pyjm.design.newdata import NewSubjects
from pyjm.design.subjects import places_among
from pyjm.errors import InputError, check_choice, check_switch
from pyjm.fits.arguments import hazard_of, read_times, time_variable
from pyjm.fits.record import Data
from pyjm.inference.effects import Effects, Known
from pyjm.model.linear import Array

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

_DRAWS = 500


def own_known(fit: "SampledFit", data: Data) -> Known:
    """All that the data say of each subject, their event included."""
    if data.cohort is None:
        known = fit._forecaster.known(data.visits, len(data.ids))
        return known._replace(event=data.binary, has_outcome=data.binary is not None)
    intervals = risk_intervals(data.cohort, hazard_of(fit).covariates)
    return fit._forecaster.tiles_at(data.cohort, intervals, data.cohort.end, np.zeros(0), 1)[0]


def effect_moments(fit: "SampledFit", data: Data) -> Array:
    """The (2, q, n) means and SDs of b, for a fit whose chains did not leave them."""

    def moments(i: int, effects: Effects) -> Array:
        b = effects.b.reshape(len(effects.weights), -1)
        mean = effects.weights @ b
        return np.array([mean, np.sqrt(effects.weights @ (b - mean) ** 2)])

    return np.stack(fit._forecaster.conditioner(_DRAWS).each(own_known(fit, data), 1, moments), -1)


def fitted_values(fit: "SampledFit", outcome: str | int, kind: str) -> pd.DataFrame:
    """The columns residual, fitted and scale, with the user's index and in the user's order."""
    check_choice("type", kind, ("subject", "population"))
    k, forecaster = fit._place(outcome), fit._forecaster
    visits, theta = fit._data.visits[k], forecaster.theta
    data, table = visits.outcome.measurements(visits.subject), visits.outcome.table
    eta = data.predictor.offset + theta.betas[k].mean(axis=0) @ data.predictor.X
    if kind == "subject":
        b = np.split(fit._effects[0], np.cumsum(forecaster.sizes))[k]
        eta += (data.predictor.Z * b[:, data.subject]).sum(axis=0)
    phi, family = [values.mean() for values in theta.phis[k]], data.family
    columns = {
        "residual": family.residual(data.y, data.extra, eta, phi),
        "fitted": family.mean(eta, phi),
        "scale": family.residual_scale(data.extra, eta, phi),
    }
    if (errors := fit._record.errors) and k in errors.outcomes:
        made, row = errors.input(fit._data.visits), errors.outcomes.index(k)
        columns["scale"] = error_scales(errors, theta)[made.level[made.visits[row]], row]
    values = pd.DataFrame(columns, table.frame.index[visits.outcome.is_used]).sort_index()
    return values.set_axis(table.original.index[values.index])


def residuals(fit: "SampledFit", outcome: str | int, kind: str, standardised: bool) -> pd.Series:
    check_switch("standardised", standardised)
    if standardised and kind == "population":
        raise InputError('Only residuals of type="subject" can be standardised.')
    values = fitted_values(fit, outcome, kind)
    return (values["residual"] / (values["scale"] if standardised else 1)).rename("residual")


def martingale_residuals(fit: "SampledFit") -> pd.Series:
    data, conditioner = fit._data, fit._forecaster.conditioner(_DRAWS)
    assert data.cohort is not None
    times = data.cohort.events.times
    if (times.has_event != times.is_exact).any():
        raise InputError("Martingale residuals need event times that are not interval censored.")
    known = own_known(fit, data)
    tiles = known.tiles
    assert tiles is not None

    def expected(i: int, effects: Effects) -> tuple[float, float]:
        total = np.nan_to_num(conditioner.cumulative_hazards(tiles, i, effects).sum(axis=0))
        return total @ effects.weights, effects.efficiency

    cumulative, efficiency = np.transpose(conditioner.each(known, 1, expected))
    check_efficiency(efficiency, data.cohort.name)
    observed = np.bincount(data.cohort.subject, times.is_exact)
    return pd.Series(observed - cumulative, data.ids, name="residual")


def own_subjects(fit: "SampledFit", ids: Any, time_var: Any) -> tuple[NewSubjects, Data]:
    """Some of the fitted subjects, with the times of their visits."""
    data, time_var = fit._data, time_variable(fit, time_var)
    is_kept = np.ones(len(data.ids), bool)
    if ids is not None:
        places = places_among(data.ids, ids if pd.api.types.is_list_like(ids) else [ids], "the fit")
        is_kept = np.isin(np.arange(len(data.ids)), places)
    visits = tuple(replace(v, time=visit_times(v.outcome, time_var)) for v in data.visits)
    history = (data.cohort.events, data.cohort.subject) if data.cohort else ()
    subjects = NewSubjects(data.ids, time_var, visits, *history).only(is_kept)
    return subjects, replace(data, visits=visits).only(is_kept)


def trajectories(
    fit: "SampledFit", times: Any, ids: Any, time_var: Any, level: float
) -> pd.DataFrame:
    options, (subjects, data) = Options(level, _DRAWS, 1), own_subjects(fit, ids, time_var)
    times = read_times(times, fit._record.hazard)
    return fit._forecaster.trajectories(own_known(fit, data), subjects, times, options)
