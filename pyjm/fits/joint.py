"""``mv_joint_model_bayes``: the joint model of the markers and an event."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from pyjm.analysis import curves
from pyjm.analysis.summary import Summary
from pyjm.errors import InputError, check_switch, listing
from pyjm.fits import assembly, checks, figures
from pyjm.fits.arguments import hazard_of, read_times
from pyjm.fits.binary import BinaryFit, BinaryResults
from pyjm.fits.event import EventFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.mixed import MixedFit
from pyjm.fits.sampled import SampledFit
from pyjm.fits.summaries import summarise
from pyjm.model.linear import one_blas_thread

_OF_SURVIVAL = ("recurrent", "late_visits", "baseline", "baseline_knots", "quadrature_nodes")


@checks_keywords
def mv_joint_model_bayes(
    mixed: MixedFit,
    event: EventFit | BinaryFit,
    time_var: str,
    *,
    at: float | None = None,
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
) -> "JointFit | BinaryJointFit":
    """Sample the full posterior of a joint model: JMbayes's ``mvJointModelBayes``.

    The markers follow the mixed model, with linear predictors η_ik(t), and the hazard is
    h_i(t) = h_0(t) exp{w_i'γ + Σ_k α_k η_ik(t)}, where log h_0 is a penalised cubic spline.
    A binary event has the linear predictor w_i'γ + Σ_k α_k z_ik(at)'b_ik.

    Parameters
    ----------
    mixed
        The result of ``mvglmer``.
    event
        The result of ``cox_fit``, ``survreg`` or ``binary_fit``. Its table is joined to the
        markers' by id.
    time_var
        The markers' column of visit times, in the same unit as the event times.
    at
        For a binary event, the value of ``time_var`` at which the terms are taken.
    formulas
        How each outcome enters the event model: ``"value"``, ``"slope"``, ``"area"``,
        ``"deviation"``, ``"ranef"``, a hand-written dict as in JMbayes, or a list of these. The
        default is the value for a hazard, and the deviation from the mean curve for a binary event.
        Options are written as R calls: ``"value(lag = 1)"``, ``"area(window = 2)"``.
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
        Settings to change from those of ``mixed`` and of a binary ``event``;
        ``fit.priors`` lists them.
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


def keyword_defaults() -> dict[str, Any]:
    keywords = inspect.signature(mv_joint_model_bayes).parameters.values()
    return {k.name: k.default for k in keywords if k.kind is k.KEYWORD_ONLY}


@one_blas_thread()
def unsampled_joint_fit(
    mixed: Any, event: Any, call: Mapping[str, Any]
) -> "JointFit | BinaryJointFit":
    """A fit that is ready to sample, given ``mv_joint_model_bayes``'s other arguments."""
    if not (isinstance(mixed, MixedFit) and isinstance(event, EventFit | BinaryFit)):
        raise InputError(
            "The first argument must be the result of mvglmer(), and the second that of cox_fit(), "
            f"survreg() or binary_fit(), but they are a {type(mixed).__name__} and a "
            f"{type(event).__name__}."
        )
    check_switch("drop_subjects", call["drop_subjects"])
    if isinstance(event, BinaryFit):
        _refuse_survival_keywords(call)
        return BinaryJointFit(*assembly.with_binary(mixed, event, call))
    if call["at"] is not None:
        raise InputError(
            "at= is for a binary event, from binary_fit(). A hazard follows the markers at every "
            "time, so leave it out."
        )
    return JointFit(*assembly.with_hazard(mixed, event, call))


def _refuse_survival_keywords(call: Mapping[str, Any]) -> None:
    defaults = keyword_defaults()
    if changed := [f"{n}=" for n in _OF_SURVIVAL if str(call[n]) != str(defaults[n])]:
        raise InputError(
            f"A binary event has no time and no hazard, so it has no use for {listing(changed)}. "
            "Leave that out."
            + " Every visit is used, also those after at; remove any that should not be."
            * ("late_visits=" in changed)
        )


class JointFit(SampledFit):
    """The result of ``mv_joint_model_bayes`` for a time to an event."""

    _plots = (*figures.OF_ANY_FIT, *figures.OF_HAZARD)

    @checks_keywords
    def summary(
        self, *, hazard_ratios: bool = False, level: float = 0.95, interval: str = "quantile"
    ) -> Summary:
        """The estimates, with ``"quantile"`` or ``"hpd"`` intervals of the given probability.

        With ``hazard_ratios=True`` the survival table also has the exponentials of the posterior
        means and of their intervals.
        """
        check_switch("hazard_ratios", hazard_ratios)
        return summarise(self, level, interval, hazard_ratios)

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


class BinaryJointFit(SampledFit, BinaryResults):
    """The result of ``mv_joint_model_bayes`` for a binary event."""

    _plots = (*figures.OF_ANY_FIT, *figures.OF_BINARY)

    def update(self, **changes: Any) -> "BinaryJointFit":
        """Fit again with some of ``mv_joint_model_bayes``'s arguments replaced, as in R."""
        return self._updated(mv_joint_model_bayes, changes)
