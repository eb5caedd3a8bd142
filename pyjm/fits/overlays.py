"""The model laid over its data: the mean curves, the errors' quantiles, and the link.

Posterior mean random effects are shrunk, and would make both the errors and the link look sharper
than they are. So residuals and linear predictors are taken at joint draws of θ and b, under which
they follow the model's own laws if it is right.
"""

from typing import TYPE_CHECKING, Any, cast

import jax
import numpy as np
import pandas as pd
from scipy.special import expit, ndtr, ndtri

from pyjm.analysis.curves import POINTS, against_replicates
from pyjm.analysis.parameters import parameters
from pyjm.analysis.posterior import band, tail_probabilities
from pyjm.design.cohort import Visits
from pyjm.design.curves import Curve, History
from pyjm.errors import InputError, check_seed, check_whole_number
from pyjm.fits import checks, simulation
from pyjm.fits.arguments import check_column_name
from pyjm.formula import as_factor, read_column
from pyjm.inference.chances import LinkTable, link_scale
from pyjm.inference.effects import evenly
from pyjm.model.linear import Array, in_double
from pyjm.model.tiles import Parameters

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit
    from pyjm.fits.sampled import SampledFit

_DRAWS = 200
_MAX_VALUES = 20_000_000
_MAX_QUANTILES = 5000
_TIMES = 100
_MAX_GROUPS = 8


def mean_curves(
    fit: "SampledFit", time_var: Any, by: Any, level: float
) -> tuple[pd.DataFrame, str]:
    """Each outcome's curve at b = 0 and each group's mean design, then its measurements."""
    check_column_name("by", by)
    subjects, _ = checks.own_subjects(fit, None, time_var)
    theta, time_var, parts = fit._forecaster.theta, subjects.time_var, []
    for k, visits in enumerate(subjects.visits):
        outcome, designs = visits.outcome, (visits.outcome.fixed,)
        history = History.of_marker(visits, designs, time_var, subjects.name)
        curve = Curve(designs, history, time_var, ends=np.zeros(0), span=1.0)
        for group, own in _groups(visits.take(outcome.is_used), by).items():
            measured = np.unique(own.subject)
            times = np.unique(np.linspace(own.time.min(), own.time.max(), _TIMES))
            design = np.transpose([curve.value(measured, t, t).mean(axis=1) for t in times])
            eta = theta.betas[k] @ design[:-1] + design[-1]
            means = outcome.family.mean(eta, [values[:, None] for values in theta.phis[k]])
            keys = {"name": outcome.name, "group": group, "part": "curve", "time": times}
            parts.append(band(means, level).assign(**keys))
    parts.append(subjects.measurements().assign(part="measured"))
    values = pd.concat(parts, ignore_index=True).rename(columns={"name": "outcome"})
    columns = ["outcome", *["group"] * bool(by), "part", "time", "mean", "lower", "upper"]
    return values[columns], time_var


def _groups(visits: Visits, by: str | None) -> dict[str, Visits]:
    if by is None:
        return {"": visits}
    table = visits.outcome.table
    with table.blamed():
        factor = as_factor(read_column(table.frame, by))
    cells = np.unique(np.c_[visits.subject, factor.codes], axis=0)
    is_one_each = len(cells) == len(np.unique(visits.subject)) and cells.min() >= 0
    if not (is_one_each and len(factor.used_levels()) <= _MAX_GROUPS):
        raise InputError(
            f"by={by!r} must give each subject one value, with none missing and at most "
            f"{_MAX_GROUPS} in all."
        )
    return {
        f"{by} = {factor.levels[j]}": visits.take(factor.codes == j)
        for j in np.unique(factor.codes)
    }


def residual_quantiles(fit: "SampledFit", level: float, seed: int) -> pd.DataFrame:
    """The median over draws of each ordered residual, beside those of replicates."""
    tail_probabilities(level)
    rng, parts = _generator(seed), []
    drawn = simulation.marker_draws(fit, *simulation.fitted_effects(fit, _size(fit), rng), rng)
    for k, (eta, phi, replicates) in enumerate(drawn):
        outcome = fit._data.visits[k].outcome
        outcome, family = outcome.take(outcome.is_used), outcome.family
        in_own_order = outcome.table.frame.index.argsort().argsort()
        scale = checks.fitted_values(fit, k, "subject")["scale"].to_numpy()[in_own_order]
        values = np.array(np.broadcast_arrays(outcome.y, replicates))
        values = values.clip(*family.limits(outcome.y, outcome.extra))
        residuals = (family.observed(values, outcome.extra) - family.mean(eta, phi)) / scale

        places = _quantile_places(len(scale))
        observed, simulated = np.sort(residuals)[..., places]
        normal = ndtri((places + 0.5) / len(scale))
        table = against_replicates(normal, np.median(observed, axis=0), simulated, level)
        parts.append(table.rename(columns={"x": "normal"}).assign(outcome=outcome.name))
    values = pd.concat(parts, ignore_index=True)
    return values[["outcome", "normal", "observed", "median", "lower", "upper"]]


def _quantile_places(size: int) -> Array:
    """Every place in the ordered sample or, if it is large, its tails and some of its middle."""
    if size <= _MAX_QUANTILES:
        return np.arange(size)
    return np.unique((size * ndtr(np.linspace(-6, 6, _MAX_QUANTILES))).astype(int))


def link_curve(fit: "BayesianFit", groups: int, level: float, seed: int) -> pd.DataFrame:
    """P(S = 1) against m over the link's scale, which alone the data identify; then the rates.

    A fit that was saved without its data has the curve alone.
    """
    binary, rng = fit._record.binary, _generator(seed)
    assert binary is not None
    tail_probabilities(level)
    check_whole_number("groups", groups, 1, 1000)
    if fit._record.markers:
        theta = cast("SampledFit", fit)._forecaster.theta
    else:
        theta = parameters(fit._posterior, link=binary.link)
    theta = theta.take(evenly(theta, 5 * _DRAWS))
    assert theta.link is not None

    rates = [] if fit._kept_data is None else [_rates(fit, theta, groups, level, rng)]
    reached = np.hstack([-2.5, 2.5, *(table["predictor"] for table in rates)])
    x = np.linspace(reached.min() - 0.5, reached.max() + 0.5, POINTS)
    m = x[:, None] * link_scale(binary.link, *theta.link)
    curve = band(expit(LinkTable(binary.link, theta).log_odds(m)).T, level)
    values = pd.concat([curve.assign(part="link", predictor=x, probit=ndtr(x)), *rates])
    return values[["part", "predictor", "mean", "lower", "upper", "probit"]].reset_index(drop=True)


def _rates(
    fit: "BayesianFit", theta: Parameters, groups: int, level: float, rng: np.random.Generator
) -> pd.DataFrame:
    """The share with the event in groups of about equal size, with Wilson's interval."""
    data, b = fit._data.binary, []
    assert data is not None
    if fit._record.markers:
        joint = cast("SampledFit", fit)
        theta, effects = simulation.fitted_effects(joint, _size(joint), rng)
        b = np.split(effects.mT, np.cumsum(joint._forecaster.sizes)[:-1], axis=1)
    assert theta.link is not None
    with in_double():
        m = np.asarray(jax.vmap(data.linear_predictor)(theta.coefficients, theta.betas, b))
    x = m / link_scale(data.link, *theta.link)[:, None]

    # Subjects with equal predictors share a group, so that no order of theirs decides its rate.
    share = pd.DataFrame(x).rank(axis=1).sub(0.5).to_numpy() / x.shape[1]
    columns = {"predictor": x.ravel(), "mean": np.tile(data.event, len(x))}
    grouped = pd.DataFrame(columns).groupby((share * groups).astype(int).ravel())
    rates, size = grouped.mean(), grouped.size() / len(x)
    p, z = rates["mean"], ndtri(tail_probabilities(level)[1])
    centre, half = p * size + z**2 / 2, z * np.sqrt(size * p * (1 - p) + z**2 / 4)
    lower, upper = (((centre + side * half) / (size + z**2)).clip(0, 1) for side in (-1, 1))
    return rates.assign(part="observed", lower=lower, upper=upper)[size >= 1]


def _generator(seed: int) -> np.random.Generator:
    check_seed(seed)
    return np.random.default_rng(seed)


def _size(fit: "SampledFit") -> int:
    return min(_DRAWS, _MAX_VALUES // sum(len(visits.subject) for visits in fit._data.visits))
