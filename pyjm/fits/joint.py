"""``mv_joint_model_bayes``: the joint model of the markers and a time to an event."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.posterior import estimates, percent, tail_probabilities
from pyjm.analysis.report import reference_lines
from pyjm.analysis.summary import Summary
from pyjm.design.cohort import Cohort, join
from pyjm.design.hazard import HazardDesign, design_hazard
from pyjm.design.terms import read_terms
from pyjm.errors import InputError, check_switch, check_whole_number, listing
from pyjm.fits import figures
from pyjm.fits.event import EventFit, SurvregFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.mixed import MixedFit
from pyjm.fits.sampled import SampledFit
from pyjm.inference.sampler import Settings
from pyjm.model.priors import Priors
from pyjm.model.standardise import build_model


@checks_keywords
def mv_joint_model_bayes(
    mixed: MixedFit,
    event: EventFit,
    time_var: str,
    *,
    formulas: Mapping[str, Any] | None = None,
    interactions: Mapping[str, str] | None = None,
    trans_funs: Mapping[str, str] | None = None,
    priors: Mapping[str, Any] | None = None,
    drop_subjects: bool = False,
    late_visits: str = "error",
    baseline_knots: int = 15,
    quadrature_nodes: int = 15,
    seed: int = 1,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    device: str = "auto",
    progress: bool = True,
) -> "JointFit":
    """Sample the full posterior of a joint model: JMbayes's ``mvJointModelBayes``.

    The markers follow the mixed model, with linear predictors η_ik(t), and the hazard is
    h_i(t) = h_0(t) exp{w_i'γ + Σ_k α_k η_ik(t)}, where log h_0 is a penalised cubic spline.

    Parameters
    ----------
    mixed
        The result of ``mvglmer``.
    event
        The result of ``cox_fit`` or ``survreg``. Its table is joined to the markers' by id.
    time_var
        The markers' column of visit times, in the same unit as the event times.
    formulas
        How each outcome enters the hazard: ``"value"`` (the default), ``"slope"``, ``"area"``,
        ``"ranef"``, a hand-written dict as in JMbayes, or a list of these. Options are written as
        R calls: ``"value(lag = 1)"``, ``"area(window = 2, average = TRUE)"``.
    interactions
        For a term such as ``"log(serBilir)_slope"``, a formula whose columns multiply it:
        ``"~ drug"``, or ``"~ 0 + tve(years, df = 8)"`` for an effect that changes with time.
    trans_funs
        For a term, one of ``"identity"``, ``"expit"``, ``"exp"``, ``"log"``, ``"log2"``,
        ``"log10"``, ``"sqrt"`` and ``"abs"``.
    priors
        Settings to change from those of ``mixed``; ``fit.priors`` lists them.
    drop_subjects
        Whether to leave out subjects whose event data are absent or incomplete, or to refuse.
    late_visits
        What to do with measurements after follow-up ended: ``"error"``, ``"drop"`` or ``"keep"``.
    baseline_knots
        The number of equally spaced knots of the baseline hazard's spline.
    quadrature_nodes
        The number of nodes over which each subject's hazard is integrated.
    seed, chains, draws, warmup, device, progress
        As in ``mvglmer``. By default, sampling goes on until the chains have converged.
    """
    arguments = {name: _snapshot(value) for name, value in locals().items()}
    settings = Settings(seed, chains, draws, warmup, device, progress)
    _check_parts(mixed, event)
    check_switch("drop_subjects", drop_subjects)
    check_whole_number("baseline_knots", baseline_knots, 2, 100)
    check_whole_number("quadrature_nodes", quadrature_nodes, 3, 200)
    prior = mixed._priors.updated(priors)

    cohort = join(mixed._outcomes, event._events, time_var, drop_subjects, late_visits)
    terms = read_terms(mixed._outcomes, formulas, interactions, trans_funs)
    hazard = design_hazard(cohort, terms, baseline_knots, quadrature_nodes)
    fit = JointFit(cohort, hazard, prior, settings, arguments)
    fit._run  # noqa: B018 - unlike a mixed model, a joint model is sampled at once
    return fit


def _snapshot(value: Any) -> Any:
    return copy.deepcopy(value) if isinstance(value, dict) else value


def _check_parts(mixed: Any, event: Any) -> None:
    if not (isinstance(mixed, MixedFit) and isinstance(event, EventFit)):
        raise InputError(
            "The first argument must be the result of mvglmer(), and the second that of cox_fit() "
            f"or survreg(), but they are a {type(mixed).__name__} and a {type(event).__name__}."
        )
    if isinstance(event, SurvregFit) and event._events.design.has_offset:
        raise InputError(
            "An offset in survreg() is on the scale of log time, and has no counterpart in the "
            "joint model's hazard. Remove it."
        )


class JointFit(SampledFit):
    """The result of ``mv_joint_model_bayes``."""

    _plots = (*figures.OF_CHAINS, *figures.OF_HAZARD)

    def __init__(
        self,
        cohort: Cohort,
        hazard: HazardDesign,
        priors: Priors,
        settings: Settings,
        arguments: Mapping[str, Any],
    ) -> None:
        outcomes = [visits.outcome for visits in cohort.visits]
        betas = [name for outcome in outcomes for name in outcome.beta_names]
        priors.check_names([*hazard.gamma_names, *hazard.alpha_names, *betas])
        markers = [visits.outcome.marker_input(visits.subject) for visits in cohort.visits]
        model = build_model(markers, len(cohort.ids), hazard.model_input(), priors)
        super().__init__(outcomes, cohort.ids, model, priors, settings, arguments)
        self._cohort, self._hazard = cohort, hazard

    @checks_keywords
    def summary(self, *, hazard_ratios: bool = False, level: float = 0.95) -> Summary:
        """The estimates, with credible intervals of the given probability.

        With ``hazard_ratios=True`` the survival table also has the exponentials of the posterior
        means and of their intervals.
        """
        check_switch("hazard_ratios", hazard_ratios)
        coefficients = self._posterior.select(["gammas", "alphas"])
        survival = estimates(coefficients, level)
        if hazard_ratios:
            names = ["HR", *(f"HR {percent(p)}" for p in tail_probabilities(level))]
            ratios = curves.hazard_ratios(coefficients, level)
            for j, name in enumerate(names):
                survival.insert(6 + j, name, ratios.iloc[:, j])
        notes = list(self._cohort.notes)
        if self._hazard.carried_forward:
            notes.append(
                f"Carried forward between visits: {listing(self._hazard.carried_forward, 20)}"
            )
        return self._summary(
            level, self._call(), self._descriptives(), notes, survival, self._hazard_notes()
        )

    def coef(self) -> pd.Series:
        """The posterior means of γ and α: the log hazard ratios."""
        return self._posterior.select(["gammas", "alphas"]).mean()

    def update(self, **changes: Any) -> "JointFit":
        """Fit again with some of ``mv_joint_model_bayes``'s arguments replaced, as in R."""
        return self._updated(mv_joint_model_bayes, changes)

    def __repr__(self) -> str:
        return "\n".join(self._call())

    def _call(self) -> list[str]:
        given = {
            n: self._arguments[n] for n in ("time_var", "formulas", "interactions", "trans_funs")
        }
        options = ", ".join(f"{name}={value!r}" for name, value in given.items() if value)
        parts = f"{self._arguments['mixed']!r}\n{self._arguments['event']!r}".splitlines()
        return [*parts, f"mv_joint_model_bayes: {options}"]

    def _descriptives(self) -> list[str]:
        cohort, times = self._cohort, self._cohort.events.times
        n, events = len(cohort.ids), times.is_exact.sum()
        lines = [f"Number of Groups: {n}        Number of events: {events} ({events / n:.1%})"]
        is_censored = times.has_event & ~times.is_exact
        measured = np.concatenate([v.subject[v.outcome.is_used] for v in cohort.visits])
        others = {
            "Left-censored events": (is_censored & (times.lower == 0)).sum(),
            "Interval-censored events": (is_censored & (times.lower > 0)).sum(),
            "Subjects with delayed entry": (times.entry[np.roll(cohort.is_last_row, 1)] > 0).sum(),
            "Subjects with no measurement": n - len(np.unique(measured)),
        }
        return lines + [f"{label}: {number}" for label, number in others.items() if number]

    def _hazard_notes(self) -> list[str]:
        events, hazard = self._cohort.events, self._hazard
        levels = events.design.reference_levels
        for modifier in hazard.modifiers:
            levels |= modifier.design.reference_levels
        notes = reference_lines(levels)
        if isinstance(self._arguments["event"], SurvregFit):
            notes.append(
                "This is a relative-risk model: unlike survreg's, its coefficients are log "
                "hazard ratios."
            )
        if len(events.strata) > 1:
            notes.append(f"A baseline hazard for each of: {'; '.join(events.strata)}")
        transformed = [term for term in hazard.terms if term.transform != "identity"]
        return notes + [f"{term.name} enters through {term.transform}()" for term in transformed]

    def _block_names(self) -> dict[str, list[str]]:
        strata = [f": {stratum}" * bool(stratum) for stratum in self._cohort.events.strata]
        return {
            "gammas": list(self._hazard.gamma_names),
            "alphas": self._hazard.alpha_names,
            **super()._block_names(),
            "bs_gammas": [
                f"bs_gamma{j + 1}{s}" for s in strata for j in range(self._hazard.baseline.size)
            ],
            "tau_bs_gammas": [f"tau_bs_gammas{s}" for s in strata],
        }

    @property
    def _has_tve(self) -> bool:
        return bool(self._hazard.time_varying)
