"""Put a sampled fit's summary together."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.posterior import covariance_table, estimates, percent, tail_probabilities
from pyjm.analysis.report import Section, reference_lines
from pyjm.analysis.summary import Summary
from pyjm.design.hazard import HazardModel
from pyjm.design.outcomes import MarkerModel
from pyjm.fits import convergence
from pyjm.fits.naming import random_names
from pyjm.fits.record import Record
from pyjm.model.families import Response

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit


def summarise(fit: "SampledFit", level: float, hazard_ratios: bool = False) -> Summary:
    record, hazard = fit._record, fit._record.hazard
    tables = _marker_tables(fit, level)
    observed = ["Number of Observations:", *map(_count_line, tables, record.counts)]
    priors = record.priors.describe(
        with_event=hazard is not None,
        with_tve=bool(hazard and hazard.time_varying),
        with_spline=bool(hazard and hazard.baseline.kind.is_penalised),
        shapes=[shape for marker in record.markers for shape in marker.family.shapes],
    )
    return Summary(
        survival=_survival_table(fit, level, hazard_ratios) if hazard else None,
        longitudinal=tables,
        random_effects=covariance_table(fit.draws("D").to_numpy(), random_names(record)),
        D=estimates(fit._reported(["D"]), level),
        counts=pd.DataFrame(
            record.counts, list(tables), ["used", "missing", "missing a covariate"]
        ),
        opening=[
            Section("Call:", call_lines(record)),
            Section("Data Descriptives:", [*record.descriptives, *observed, *record.notes]),
        ],
        survival_notes=_hazard_notes(fit, hazard) if hazard else [],
        outcome_headings={marker.name: _heading(marker) for marker in record.markers},
        closing=[
            Section("Priors:", priors),
            Section("MCMC summary:", convergence.describe(fit._run)),
        ],
    )


def call_lines(record: Record) -> list[str]:
    lines = [f"mvglmer: {marker.formula.text} ({marker.family.name})" for marker in record.markers]
    if independent := record.calls["mvglmer"]["independent"]:
        lines.append(f"mvglmer: independent={independent!r}")
    if record.hazard is None:
        return lines
    fitter, given = (
        "survreg" if "survreg" in record.calls else "cox_fit",
        record.calls["mv_joint_model_bayes"],
    )
    shown = ("time_var", "formulas", "interactions", "trans_funs", "recurrent")
    options = ", ".join(f"{name}={given[name]!r}" for name in shown if given[name])
    return [
        *lines,
        f"{fitter}: {record.hazard.event.formula.text}",
        f"mv_joint_model_bayes: {options}",
    ]


def _marker_tables(fit: "SampledFit", level: float) -> dict[str, pd.DataFrame]:
    table = estimates(fit._posterior.select(["betas", "sigmas", "shapes"]), level)
    return {
        m.name: table.loc[[f"{m.name}: {name}" for name in m.own_names]].set_axis(m.own_names)
        for m in fit._record.markers
    }


def _survival_table(fit: "SampledFit", level: float, hazard_ratios: bool) -> pd.DataFrame:
    coefficients = fit._posterior.select(["gammas", "alphas"])
    table = estimates(coefficients, level)
    if hazard_ratios:
        names = ["HR", *(f"HR {percent(p)}" for p in tail_probabilities(level))]
        ratios = curves.hazard_ratios(coefficients, level).set_axis(names, axis=1)
        table = pd.concat([table.loc[:, :"P"], ratios, table.loc[:, "Rhat":]], axis=1)
    return table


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


def _hazard_notes(fit: "SampledFit", hazard: HazardModel) -> list[str]:
    levels, strata = hazard.event.design.reference_levels, hazard.event.strata
    for modifier in hazard.modifiers:
        levels |= modifier.design.reference_levels
    notes = reference_lines(levels)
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
    transformed = [term for term in hazard.terms if term.transform != "identity"]
    return notes + [f"{term.name} enters through {term.transform}()" for term in transformed]


def _count_line(name: str, counts: Sequence[int]) -> str:
    used, *unused = counts
    kinds = ("missing", "left out for a missing covariate")
    details = ", ".join(f"{n} {kind}" for n, kind in zip(unused, kinds, strict=True) if n)
    return f"  {name}: {used}" + f" ({details})" * bool(details)
