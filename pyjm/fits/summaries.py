"""Put a sampled fit's summary together."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyjm.analysis.posterior import covariance_table, estimates, interval_names, medians, percent
from pyjm.analysis.report import Section, reference_lines
from pyjm.analysis.summary import Summary
from pyjm.design.binary import BinaryModel
from pyjm.design.hazard import HazardModel
from pyjm.design.outcomes import MarkerModel
from pyjm.fits import convergence
from pyjm.fits.error_summaries import with_errors
from pyjm.fits.naming import random_names
from pyjm.fits.record import Record
from pyjm.model.families import Response

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit

Estimator = Callable[[pd.DataFrame], pd.DataFrame]


def summarise(
    fit: "BayesianFit", level: float, interval: str, hazard_ratios: bool = False
) -> Summary:
    record, ends = fit._record, interval_names(level, interval)
    estimate = partial(estimates, level=level, interval=interval)
    summary = _without_event(fit, estimate)
    if record.errors:
        summary = with_errors(summary, fit, record.errors, estimate)
    if record.hazard:
        table = estimate(fit._reported(["gammas", "alphas"]))
        summary = replace(
            summary,
            survival=_with_hazard_ratios(table, ends) if hazard_ratios else table,
            event_heading=Section("Survival Outcome:", _hazard_notes(fit, record.hazard)),
        )
    if record.binary:
        summary = replace(
            summary,
            binary=estimate(fit._reported(["gammas", "alphas", "delta", "nu_link"])),
            ratios=medians(_ratios(fit), level, interval) if record.binary.link.skew else None,
            event_heading=_binary_heading(record.binary),
        )
    if interval == "hpd":
        note = f"Intervals are the shortest that hold {percent(level)} of the draws."
        summary = replace(summary, closing=[Section(lines=[note]), *summary.closing])
    return summary


def _without_event(fit: "BayesianFit", estimate: Estimator) -> Summary:
    record, markers = fit._record, fit._record.markers
    names = [marker.name for marker in markers]
    observed = ["Number of Observations:", *map(_count_line, names, record.counts)] * bool(markers)
    priors = record.priors.describe(record.parts, [s for m in markers for s in m.family.shapes])
    summary = Summary(
        survival=None,
        longitudinal={},
        random_effects=None,
        D=None,
        counts=pd.DataFrame(record.counts, names, ["used", "missing", "missing a covariate"]),
        opening=[
            Section("Call:", call_lines(record)),
            Section("Data Descriptives:", [*record.descriptives, *observed, *record.notes]),
        ],
        event_heading=Section(),
        outcome_headings={marker.name: _heading(marker) for marker in markers},
        closing=[
            Section("Priors:", priors),
            Section("MCMC summary:", convergence.describe(fit._run)),
        ],
    )
    if not markers:
        return summary
    return replace(
        summary,
        longitudinal=_marker_tables(fit, estimate),
        random_effects=covariance_table(fit.draws("D").to_numpy(), random_names(record)),
        D=estimate(fit._reported(["D"])),
    )


def call_lines(record: Record) -> list[str]:
    calls = record.calls
    lines = [f"mvglmer: {marker.formula.text} ({marker.family.name})" for marker in record.markers]
    for name in ("errors", "independent"):
        if given := calls.get("mvglmer", {}).get(name):
            lines.append(f"mvglmer: {name}={given!r}")
    for fitter in ("cox_fit", "survreg", "binary_fit"):
        if fitter in calls:
            lines.append(f"{fitter}: {calls[fitter]['formula']}")
    if record.binary:
        lines[-1] += f" ({_link_text(record.binary)})"
    if record.is_joint:
        shown = ("time_var", "at", "formulas", "interactions", "trans_funs", "recurrent")
        given = {**calls["mv_joint_model_bayes"], "at": record.binary and record.binary.at}
        options = [f"{name}={given[name]!r}" for name in shown if given[name] not in (None, {})]
        lines.append(f"mv_joint_model_bayes: {', '.join(options)}")
    return lines


def _marker_tables(fit: "BayesianFit", estimate: Estimator) -> dict[str, pd.DataFrame]:
    posterior, tables = fit._posterior, {}
    blocks = [b for b in ("betas", "sigmas", "shapes", "thetas") if b in posterior.names]
    table = estimate(posterior.select(blocks))
    for marker in fit._record.markers:
        is_skewed = f"{marker.name}: theta" in posterior.names.get("thetas", ())
        own = [*marker.own_names, *["theta"] * is_skewed]
        tables[marker.name] = table.loc[[f"{marker.name}: {name}" for name in own]].set_axis(own)
    return tables


def _with_hazard_ratios(table: pd.DataFrame, ends: Sequence[str]) -> pd.DataFrame:
    with np.errstate(over="ignore"):
        ratios = np.exp(table[["PostMean", *ends]])
    ratios = ratios.set_axis(["HR", *(f"HR {end.removeprefix('HPD ')}" for end in ends)], axis=1)
    return pd.concat([table.loc[:, :"P"], ratios, table.loc[:, "Rhat":]], axis=1)


def _ratios(fit: "BayesianFit") -> pd.DataFrame:
    return fit._reported(["gammas", "alphas"]).div(fit.draws("delta")["delta"].abs(), axis=0)


def _link_text(binary: BinaryModel) -> str:
    link = binary.link
    return f"link = {link.name}" + (f", skew = {link.skew.name}" if link.skew else "")


def _binary_heading(binary: BinaryModel) -> Section:
    event = binary.event
    lines = [f"The event is the value {event.label}", *_reference_lines(binary)]
    if binary.terms:
        lines.append(f"The markers' terms are taken at {binary.time_var} = {binary.at:g}")
    title = f"Binary Outcome: {event.name} ({_link_text(binary)})"
    return Section(title, lines + _transform_lines(binary))


def _heading(marker: MarkerModel) -> Section:
    family, lines = marker.family, reference_lines(marker.reference_levels)
    if family.response is Response.LEVELS:
        lines.insert(0, f"Levels: {' < '.join(marker.levels)}. The first cut point is 0.")
    elif marker.levels and family.response is Response.SUCCESSES:
        lines.insert(0, f"Probability of {marker.levels[-1]}")
    return Section(
        f"Longitudinal Outcome: {marker.name} (family = {family.name}, link = {family.link.name})",
        lines,
    )


def _hazard_notes(fit: "BayesianFit", hazard: HazardModel) -> list[str]:
    notes, strata = _reference_lines(hazard), hazard.event.strata
    if "survreg" in fit._record.calls:
        notes.append(
            "This is a relative-risk model: unlike survreg's, its coefficients are log hazard "
            "ratios."
        )
    if len(strata) > 1:
        notes.append(f"A baseline hazard for each of: {'; '.join(strata)}")
    if hazard.baseline.name != "spline":
        notes.append(
            f"Baseline hazard: {hazard.baseline.kind.describe(fit.draws('bs_gammas').to_numpy())}"
        )
    return notes + _transform_lines(hazard)


def _reference_lines(model: HazardModel | BinaryModel) -> list[str]:
    levels = model.event.design.reference_levels
    for modifier in model.modifiers:
        levels |= modifier.design.reference_levels
    return reference_lines(levels)


def _transform_lines(model: HazardModel | BinaryModel) -> list[str]:
    transformed = [term for term in model.terms if term.transform != "identity"]
    return [f"{term.name} enters through {term.transform}()" for term in transformed]


def _count_line(name: str, counts: Sequence[int]) -> str:
    used, *unused = counts
    kinds = ("missing", "left out for a missing covariate")
    details = ", ".join(f"{n} {kind}" for n, kind in zip(unused, kinds, strict=True) if n)
    return f"  {name}: {used}" + f" ({details})" * bool(details)
