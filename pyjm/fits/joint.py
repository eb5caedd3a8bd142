"""``mv_joint_model_bayes``: the joint model of the markers and a time to an event."""

import copy
from collections.abc import Mapping, Sequence
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.summary import Summary
from pyjm.design.cohort import Cohort, join
from pyjm.design.hazard import design_hazard
from pyjm.design.outcomes import independent_pairs
from pyjm.design.terms import read_terms
from pyjm.errors import InputError, check_switch, check_whole_number, listing
from pyjm.fits import checks, figures
from pyjm.fits.event import EventFit, SurvregFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.mixed import MixedFit, unmeasured_line
from pyjm.fits.prediction import hazard_of, read_times
from pyjm.fits.record import Data, Record, checksums, measurement_counts
from pyjm.fits.sampled import SampledFit
from pyjm.fits.summaries import call_lines, summarise
from pyjm.inference.sampler import Settings
from pyjm.model.linear import one_blas_thread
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
    recurrent: str | None = None,
    priors: Mapping[str, Any] | None = None,
    drop_subjects: bool = False,
    late_visits: str = "error",
    baseline: str = "spline",
    baseline_knots: int | Sequence[float] | None = None,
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
    recurrent
        ``"calendar"`` or ``"gap"``, if start/stop rows go on after an event: the clock of the
        recurrences' baseline hazard. Each subject then has a frailty.
    priors
        Settings to change from those of ``mixed``; ``fit.priors`` lists them.
    drop_subjects
        Whether to leave out subjects whose event data are absent or incomplete, or to refuse.
    late_visits
        What to do with measurements after follow-up ended: ``"error"``, ``"drop"`` or ``"keep"``.
    baseline
        The baseline hazard: a penalised ``"spline"``, ``"weibull"`` or ``"piecewise"`` constant.
    baseline_knots
        The number of knots, with both ends: by default 15 equally spaced for a spline, and 7 at
        quantiles of the event times for a piecewise hazard. That also takes a list of times.
    quadrature_nodes
        The number of nodes over which each subject's hazard is integrated.
    seed, chains, draws, warmup, device, progress
        As in ``mvglmer``. By default, sampling goes on until the chains have converged.
    """
    call = {name: value for name, value in locals().items() if name not in ("mixed", "event")}
    fit = unsampled_joint_fit(mixed, event, call)
    fit._run  # noqa: B018 - unlike a mixed model, a joint model is sampled at once
    return fit


@one_blas_thread()
def unsampled_joint_fit(mixed: Any, event: Any, call: Mapping[str, Any]) -> "JointFit":
    """Check, join, design and build, given ``mv_joint_model_bayes``'s other arguments."""
    settings = Settings(**{spec.name: call[spec.name] for spec in fields(Settings)})
    _check_parts(mixed, event)
    check_switch("drop_subjects", call["drop_subjects"])
    check_whole_number("quadrature_nodes", call["quadrature_nodes"], 3, 200)
    priors = mixed._record.priors.updated(call["priors"])

    outcomes = [visits.outcome for visits in mixed._data.visits]
    cohort = join(
        outcomes,
        event._events,
        *(call[n] for n in ("time_var", "drop_subjects", "late_visits", "recurrent")),
    )
    terms = read_terms(outcomes, call["formulas"], call["interactions"], call["trans_funs"])
    hazard = design_hazard(
        cohort, terms, call["baseline"], call["baseline_knots"], call["quadrature_nodes"]
    )
    betas = [name for outcome in outcomes for name in outcome.beta_names]
    priors.check_names([*hazard.event.names, *hazard.alpha_names, *betas])

    markers = [visits.outcome.marker_input(visits.subject) for visits in cohort.visits]
    pairs = independent_pairs(
        [o.name for o in outcomes], mixed._record.calls["mvglmer"]["independent"]
    )
    model = build_model(markers, len(cohort.ids), pairs, hazard.model_input(), priors)

    carried = [f"Carried forward between visits: {listing(hazard.carried_forward, 20)}"]
    events = cohort.events
    modifiers = [
        m.at(events.table, np.arange(len(events.table)), events.times.end[None])[:, 0]
        for m in hazard.modifiers
    ]
    record = Record(
        markers=tuple(visits.outcome for visits in cohort.visits),
        hazard=hazard,
        priors=priors,
        settings=settings,
        calls={**mixed._record.calls, **event._call, "mv_joint_model_bayes": copy.deepcopy(call)},
        descriptives=_descriptives(cohort),
        notes=(*cohort.notes, *carried * bool(hazard.carried_forward)),
        counts=measurement_counts(cohort.visits),
        checksums=checksums(cohort.visits, cohort, modifiers),
    )
    return JointFit(
        record, Data(cohort.ids, cohort.visits, cohort, model, {"mixed": mixed, "event": event})
    )


def _descriptives(cohort: Cohort) -> tuple[str, ...]:
    times, process, n = cohort.events.times, cohort.process, len(cohort.ids)
    events, is_censored = times.is_exact.sum(), times.has_event & ~times.is_exact
    share = "" if process.has_history else f" ({events / n:.1%})"
    counts = {
        f"  {t.name}{' (recurrent)' * t.is_recurrent}": times.is_exact[cohort.transition == j].sum()
        for j, t in enumerate(process.transitions)
        if len(process.transitions) > 1
    }
    counts |= {
        "Left-censored events": (is_censored & (times.lower == 0)).sum(),
        "Interval-censored events": (is_censored & (times.lower > 0)).sum(),
        "Subjects with delayed entry": (cohort.entry > 0).sum(),
    }
    return (
        f"Number of Groups: {n}        Number of events: {events}{share}",
        *(f"{label}: {number}" for label, number in counts.items() if number),
        *unmeasured_line(cohort.visits, n),
    )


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

    _plots = (*figures.OF_ANY_FIT, *figures.OF_HAZARD)

    @checks_keywords
    def summary(self, *, hazard_ratios: bool = False, level: float = 0.95) -> Summary:
        """The estimates, with credible intervals of the given probability.

        With ``hazard_ratios=True`` the survival table also has the exponentials of the posterior
        means and of their intervals.
        """
        check_switch("hazard_ratios", hazard_ratios)
        return summarise(self, level, hazard_ratios)

    def coef(self) -> pd.Series:
        """The posterior means of γ and α: the log hazard ratios."""
        return self._posterior.select(["gammas", "alphas"]).mean()

    @checks_keywords
    def baseline_hazard(self, times: Any = None, *, level: float = 0.95) -> pd.DataFrame:
        """h₀(t) for each stratum, with covariates and markers at zero; by default on a grid."""
        hazard, coefficients = hazard_of(self), self.draws("bs_gammas").to_numpy()
        times = None if times is None else read_times(times, hazard)
        return curves.baseline_hazards(
            hazard.baseline, hazard.event.strata, coefficients, level, times
        )

    def martingale_residuals(self) -> pd.Series:
        """Each subject's number of events, less the posterior mean of their cumulative hazard."""
        return checks.martingale_residuals(self)

    def update(self, **changes: Any) -> "JointFit":
        """Fit again with some of ``mv_joint_model_bayes``'s arguments replaced, as in R."""
        return self._updated(mv_joint_model_bayes, changes)

    def __repr__(self) -> str:
        return "\n".join(call_lines(self._record))
