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
from pyjm.formula import deparse
from pyjm.model.joint import REPORTED
from pyjm.plots import chains, effects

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


def baseline_hazard(fit: "JointFit", level: float = 0.95) -> Plot:
    spline, strata = fit.draws("bs_gammas").to_numpy(), fit._cohort.events.strata
    values = curves.baseline_hazards(fit._hazard.baseline, strata, spline, level)
    return Plot(values, partial(effects.baseline_hazard, **_labels(fit, level)))


def forest(fit: "JointFit", level: float = 0.95) -> Plot:
    names = fit._hazard.alpha_names
    in_curves = [names[j] for _, columns in fit._hazard.time_varying for j in columns]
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
    if not fit._hazard.time_varying:
        raise InputError(
            "This fit has no time-varying effect. Add one with interactions=, as in "
            '{"y_value": "~ 0 + tve(time, df = 8)"}.'
        )
    if scale not in ("log", "hr"):
        raise unknown("scale", scale, ("log", "hr"))
    first, last = fit._cohort.events.times.entry.min(), fit._cohort.end.max()
    if cut_time is not None and not (isinstance(cut_time, Real) and cut_time > first):
        raise InputError(f"cut_time must be a time after {first:g}, not {cut_time!r}.")
    times = np.linspace(first, min(last, cut_time or last), curves.POINTS)

    parts, alphas = [], fit.draws("alphas").to_numpy()
    for effect, columns in fit._hazard.time_varying:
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
OF_HAZARD = (baseline_hazard, forest, tv_effect)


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
    time = deparse(fit._cohort.events.surv.exit_time)
    return {
        "time_label": time if "time" in time.lower() else f"Time ({time})",
        "interval": f"{percent(level)} credible interval",
    }
