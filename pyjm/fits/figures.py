"""The plots that ``fit.plot`` offers. Each takes its options, and gives numbers and a figure."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.posterior import percent
from pyjm.errors import InputError, unknown
from pyjm.fits import checks, predictive
from pyjm.fits.arguments import hazard_of
from pyjm.formula import deparse
from pyjm.model.joint import REPORTED
from pyjm.plots import chains, effects, subjects
from pyjm.plots import checks as check_plots

if TYPE_CHECKING:
    from pyjm.fits.joint import JointFit
    from pyjm.fits.sampled import SampledFit

_MAX_PANELS = 60

Parameters = str | Sequence[str] | None


class Plot(NamedTuple):
    values: pd.DataFrame
    draw: Callable[[pd.DataFrame], Any]


def trace(fit: "SampledFit", parameters: Parameters = None) -> Plot:
    return Plot(_chosen(fit, parameters), chains.trace)


def density(fit: "SampledFit", parameters: Parameters = None) -> Plot:
    return Plot(curves.densities(_chosen(fit, parameters)), chains.density)


def autocorr(fit: "SampledFit", parameters: Parameters = None) -> Plot:
    return Plot(curves.autocorrelations(_chosen(fit, parameters)), chains.autocorrelation)


def residuals(fit: "SampledFit") -> Plot:
    parts = []
    for k, marker in enumerate(fit._record.markers):
        columns = {"fitted": fit.fitted(k), "residual": fit.residuals(k, standardised=True)}
        parts.append(
            pd.DataFrame({"outcome": marker.name} | {n: c.to_numpy() for n, c in columns.items()})
        )
    return Plot(pd.concat(parts, ignore_index=True), check_plots.residuals)


def trajectories(
    fit: "SampledFit", ids: Any = None, time_var: str | None = None, level: float = 0.95
) -> Plot:
    everyone = fit._data.ids
    if ids is None:
        ids = everyone[np.unique(np.linspace(0, len(everyone) - 1, 6).astype(int))]
    chosen, _ = checks.own_subjects(fit, ids, time_var)
    if len(chosen.ids) * len(fit._record.markers) > _MAX_PANELS:
        raise InputError(f"A plot has at most {_MAX_PANELS} panels. Choose fewer ids.")
    points = chosen.measurements().assign(part="measured")
    times = np.nan_to_num(np.linspace(points["time"].min(), points["time"].max(), 100))
    lines = fit.trajectories(times, chosen.ids, time_var=time_var, level=level)
    lines = lines.rename(columns={everyone.name: "subject", "outcome": "name"})
    last = lines["subject"].map(points.groupby("subject")["time"].max()).fillna(times[-1])
    lines = lines[lines["time"] <= last + 2 * (times[1] - times[0])].assign(part="marker")
    columns = ["subject", "name", "part", "time", "mean", "lower", "upper"]
    draw = partial(subjects.trajectories, time_label=chosen.time_var, id_label=everyone.name)
    return Plot(pd.concat([lines, points], ignore_index=True)[columns], draw)


def ppc_markers(fit: "SampledFit", level: float = 0.95, seed: int = 1) -> Plot:
    return Plot(predictive.of_markers(fit, level, seed), check_plots.replicates)


def ppc_survival(fit: "JointFit", level: float = 0.95, seed: int = 1) -> Plot:
    time = _labels(fit, level)["time_label"]
    return Plot(
        predictive.of_survival(fit, level, seed).assign(x_label=time), check_plots.replicates
    )


def baseline_hazard(fit: "JointFit", level: float = 0.95) -> Plot:
    return Plot(
        fit.baseline_hazard(level=level), partial(effects.baseline_hazard, **_labels(fit, level))
    )


def forest(fit: "JointFit", level: float = 0.95) -> Plot:
    names = hazard_of(fit).alpha_names
    in_curves = [names[j] for _, columns in hazard_of(fit).time_varying for j in columns]
    draws = fit._posterior.select(["gammas", "alphas"]).drop(columns=in_curves)
    if draws.empty:
        raise InputError("This fit has no constant hazard ratio to plot.")
    values = curves.hazard_ratios(draws, level)
    return Plot(values, partial(effects.forest, interval=_labels(fit, level)["interval"]))


def tv_effect(
    fit: "JointFit",
    scale: str = "log",
    constant: "JointFit | None" = None,
    cut_time: float | None = None,
    level: float = 0.95,
) -> Plot:
    if not hazard_of(fit).time_varying:
        raise InputError(
            "This fit has no time-varying effect. Add one with interactions=, as in "
            '{"y_value": "~ 0 + tve(time, df = 8)"}.'
        )
    if scale not in ("log", "hr"):
        raise unknown("scale", scale, ("log", "hr"))
    first, last = hazard_of(fit).follow_up
    if cut_time is not None and not (isinstance(cut_time, Real) and cut_time > first):
        raise InputError(f"cut_time must be a time after {first:g}, not {cut_time!r}.")
    times = np.linspace(first, min(last, cut_time or last), curves.POINTS)

    parts, alphas = [], fit.draws("alphas").to_numpy()
    for effect, columns in hazard_of(fit).time_varying:
        draws = {"time-varying": alphas[:, columns] @ effect.basis(times).T}
        if constant is not None:
            if not isinstance(constant, type(fit)) or effect.name not in constant.coef():
                raise InputError(f"constant must be a joint fit with a constant {effect.name}.")
            draws["constant"] = np.outer(constant.draws("alphas")[effect.name], np.ones_like(times))
        for label, values in draws.items():
            curve = curves.effect_curve(times, values, level, as_ratio=scale == "hr")
            parts.append(curve.assign(term=effect.name, effect=label))
    draw = partial(effects.time_varying_effects, as_ratio=scale == "hr", **_labels(fit, level))
    return Plot(pd.concat(parts, ignore_index=True), draw)


OF_ANY_FIT = (trace, density, autocorr, residuals, trajectories, ppc_markers)
OF_HAZARD = (baseline_hazard, forest, tv_effect, ppc_survival)


def _chosen(fit: "SampledFit", parameters: Parameters) -> pd.DataFrame:
    if parameters is None:
        draws = fit._reported()
        if draws.shape[1] > _MAX_PANELS:
            draws = fit._reported([block for block in REPORTED if block != "D"])
    else:
        wanted = parameters if isinstance(parameters, list | tuple) else [parameters]
        draws = fit._posterior.select(map(str, wanted)) if wanted else pd.DataFrame()
    if not 0 < draws.shape[1] <= _MAX_PANELS:
        raise InputError(
            f"That would be {draws.shape[1]} panels, and a plot has from 1 to {_MAX_PANELS}. "
            "Name blocks or parameters with parameters=."
        )
    return draws.loc[:, ~draws.columns.duplicated()]


def _labels(fit: "JointFit", level: float) -> dict[str, Any]:
    time = deparse(hazard_of(fit).event.surv.exit_time)
    return {
        "time_label": time if "time" in time.lower() else f"Time ({time})",
        "interval": f"{percent(level)} credible interval",
    }
