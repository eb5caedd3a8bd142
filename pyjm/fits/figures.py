"""The plots that ``fit.plot`` offers. Each takes its options, and gives numbers and a figure."""

from collections.abc import Callable, Sequence
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.posterior import percent
from pyjm.errors import InputError, check_choice
from pyjm.fits import checks, overlays, predictive
from pyjm.fits.arguments import hazard_of
from pyjm.formula import deparse
from pyjm.model.joint import REPORTED
from pyjm.plots import chains, effects, subjects
from pyjm.plots import checks as check_plots
from pyjm.plots import overlays as overlay_plots

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit
    from pyjm.fits.joint import JointFit
    from pyjm.fits.sampled import SampledFit

_MAX_PANELS = 60

Parameters = str | Sequence[str] | None


class Plot(NamedTuple):
    values: pd.DataFrame
    draw: Callable[[pd.DataFrame], Any]


def trace(fit: "BayesianFit", parameters: Parameters = None) -> Plot:
    return Plot(_chosen(fit, parameters), chains.trace)


def density(fit: "BayesianFit", parameters: Parameters = None) -> Plot:
    return Plot(curves.densities(_chosen(fit, parameters)), chains.density)


def autocorr(fit: "BayesianFit", parameters: Parameters = None) -> Plot:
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


def mean_curves(
    fit: "SampledFit", time_var: str | None = None, by: str | None = None, level: float = 0.95
) -> Plot:
    values, time = overlays.mean_curves(fit, time_var, by, level)
    draw = partial(overlay_plots.mean_curves, time_label=time, interval=_interval(level))
    return Plot(values, draw)


def qq(fit: "SampledFit", level: float = 0.95, seed: int = 1) -> Plot:
    values = overlays.residual_quantiles(fit, level, seed)
    envelope = f"{percent(level)} of replicates from the fit"
    return Plot(values, partial(overlay_plots.quantiles, envelope=envelope))


def link(fit: "BayesianFit", groups: int = 10, level: float = 0.95, seed: int = 1) -> Plot:
    assert fit._record.binary is not None
    values = overlays.link_curve(fit, groups, level, seed)
    event = fit._record.binary.event.in_words
    draw = partial(overlay_plots.link, event=event, interval=_interval(level))
    return Plot(values, draw)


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


def forest(fit: "BayesianFit", level: float = 0.95) -> Plot:
    draws, hazard = fit._posterior.select(["gammas", "alphas"]), fit._record.hazard
    if hazard:
        in_curves = [hazard.alpha_names[j] for _, columns in hazard.time_varying for j in columns]
        values = curves.hazard_ratios(draws.drop(columns=in_curves), level)
    else:
        values = curves.coefficients(draws, level).drop(index="(Intercept)", errors="ignore")
    if values.empty:
        what = "constant hazard ratio" if hazard else "coefficient but its intercept"
        raise InputError(f"This fit has no {what} to plot.")
    label = f"{'Hazard ratio' if hazard else 'Coefficient'} per unit ({_interval(level)})"
    return Plot(values, partial(effects.forest, label=label, as_ratio=bool(hazard)))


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
    check_choice("scale", scale, ("log", "hr"))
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


OF_CHAINS = (trace, density, autocorr)
OF_ANY_FIT = (*OF_CHAINS, residuals, qq, mean_curves, trajectories, ppc_markers)
OF_HAZARD = (baseline_hazard, forest, tv_effect, ppc_survival)
OF_BINARY = (link, forest)


def _chosen(fit: "BayesianFit", parameters: Parameters) -> pd.DataFrame:
    if parameters is None:
        for left_out in ((), ("D",), ("D", "Sigma")):
            draws = fit._reported([block for block in REPORTED if block not in left_out])
            if draws.shape[1] <= _MAX_PANELS:
                break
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
        "interval": _interval(level),
    }


def _interval(level: float) -> str:
    return f"{percent(level)} credible interval"
