"""``cox_fit`` and ``survreg``: classical event models, and the event part of a joint model."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from pyjm.analysis.aft import DISTRIBUTIONS, AftEstimates, check_aft, fit_aft
from pyjm.analysis.cox import CoxEstimates, fit_cox
from pyjm.analysis.posterior import tail_probabilities
from pyjm.analysis.report import Report, Section, number, p_value, reference_lines
from pyjm.design.cohort import EventRows
from pyjm.design.events import Events, read_events
from pyjm.errors import DataWarning, InputError, check_choice, count, listing, warn
from pyjm.fits.keywords import checks_keywords
from pyjm.model.linear import Array


@checks_keywords
def cox_fit(formula: str, data: Any) -> "CoxFit":
    """Fit a Cox model with Efron's ties, as R's ``coxph`` does.

    The input is checked at once, and the estimates are computed when they are first asked for.

    Parameters
    ----------
    formula
        Such as ``'Surv(years, status != "alive") ~ drug + age'``. Write ``Surv(start, stop,
        event)`` for delayed entry and covariates that change. ``strata()`` gives each stratum its
        own baseline hazard. ``cluster(id)`` names the subject, and gives robust errors. A factor
        status with several kinds of event gives competing risks, with coefficients per cause; so
        does ``x:strata(cause)`` on a row per cause or transition.
    data
        A table with a row per subject, or per start/stop interval.
    """
    events = read_events(formula, data)
    if events.surv.type not in ("right", "counting"):
        raise InputError(f"A Cox model cannot take {events.surv.type} censoring. Use survreg().")
    events.check_estimable()
    return CoxFit(events)


@checks_keywords
def survreg(formula: str, data: Any, dist: str = "weibull") -> "SurvregFit":
    """Fit an accelerated failure time model, log T = x'β + σε, as R's ``survreg`` does.

    Parameters
    ----------
    formula
        Such as ``'Surv(lower, upper, status, type = "interval") ~ drug'``, where the status is 0
        for right censoring, 1 for an event, 2 for left and 3 for interval censoring. The types
        ``"right"``, ``"left"`` and ``"interval2"`` work too. ``strata()`` gives each stratum its
        own σ.
    data
        A table with a row per subject.
    dist
        ``"weibull"``, ``"exponential"``, ``"lognormal"`` or ``"loglogistic"``. It plays no part
        in a joint model, which is always a relative-risk model.
    """
    check_choice("distribution", dist, DISTRIBUTIONS)
    events = read_events(formula, data)
    if events.surv.is_start_stop:
        raise InputError("survreg cannot take start/stop rows. Use cox_fit().")
    if events.causes:
        raise InputError(
            f"survreg has one kind of event, not {listing(events.causes)}. Use cox_fit()."
        )
    if not events.formula.fixed.intercept:
        raise InputError(f"In {formula!r}: survreg needs its intercept.")
    if events.formula.strata and not DISTRIBUTIONS[dist].has_scale:
        raise InputError(f"strata() gives each stratum a scale, but the {dist} model has none.")
    check_aft(events)
    return SurvregFit(events, dist)


@dataclass(frozen=True, repr=False)
class EventSummary(Report):
    """Print it, or take its parts, which have the columns of R's summary.

    Attributes
    ----------
    coefficients
        Estimates, standard errors and Wald tests.
    conf_int
        Hazard ratios for a Cox model, and time ratios for ``survreg``, with their intervals.
    tests
        Chi-squared tests that all the covariates have no effect.
    """

    coefficients: pd.DataFrame
    conf_int: pd.DataFrame
    tests: pd.DataFrame
    opening: Section
    remarks: Sequence[str]

    def sections(self) -> list[Section]:
        coefficients = self.coefficients.map(number)
        coefficients.iloc[:, -2] = self.coefficients["z"].map("{:.3f}".format)
        coefficients.iloc[:, -1] = self.coefficients.iloc[:, -1].map(p_value)
        tests = [
            f"{name} = {row.statistic:.2f} on {row.df:.0f} df, p = {p_value(row.p)}"
            for name, row in self.tests.iterrows()
        ]
        tables = [Section(table=t) for t in (coefficients, self.conf_int.map(number)) if len(t)]
        return [self.opening, *tables, Section(lines=[*self.remarks, *tests])]


def warn_of_incomplete_rows(events: EventRows) -> None:
    if len(incomplete := events.incomplete):
        warn(
            f"{listing(events.incomplete_columns)} is missing in "
            f"{incomplete.where(np.ones(len(incomplete), bool))}. They are left out, as in R.",
            DataWarning,
        )


class EventFit:
    """What the two event models share."""

    _fitter: str

    def __init__(self, events: Events) -> None:
        self._events = events

    @property
    def _call(self) -> dict[str, dict[str, str]]:
        return {self._fitter: {"formula": self._events.formula.text}}

    def __repr__(self) -> str:
        return f"{self._fitter}: {self._events.formula.text}"

    def _opening(self) -> Section:
        events = self._events
        lines = [
            repr(self),
            f"n = {events.table.frame.index.nunique()}, number of events = "
            f"{events.times.has_event.sum()}",
        ]
        if len(events.incomplete):
            lines.append(f"({count(len(events.incomplete), 'row')} deleted due to missingness)")
        return Section("Call:", lines + reference_lines(events.design.reference_levels))

    def _tests(self, statistics: dict[str, float]) -> pd.DataFrame:
        df = len(self._events.names)
        rows = {name: (x, df, chdtrc(df, max(x, 0))) for name, x in statistics.items() if df}
        return pd.DataFrame.from_dict(rows, orient="index", columns=["statistic", "df", "p"])


def _errors(covariance: Array) -> Array:
    return np.sqrt(np.diagonal(covariance))


def _wald(table: pd.DataFrame, estimate: Array, error: Array, p_name: str) -> pd.DataFrame:
    return table.assign(z=estimate / error, **{p_name: 2 * ndtr(-np.abs(estimate / error))})


@np.errstate(over="ignore")
def _ratios(names: Sequence[str], estimate: Array, error: Array, level: float) -> pd.DataFrame:
    lower, upper = np.exp(estimate + error * ndtri(tail_probabilities(level))[:, None])
    label = f"{level:g}".lstrip("0")
    columns = {"exp(coef)": np.exp(estimate), "exp(-coef)": np.exp(-estimate)}
    return pd.DataFrame(columns | {f"lower {label}": lower, f"upper {label}": upper}, index=names)


class CoxFit(EventFit):
    """The result of ``cox_fit``."""

    _fitter = "cox_fit"

    @cached_property
    def _estimates(self) -> CoxEstimates:
        warn_of_incomplete_rows(self._events)
        return fit_cox(self._events)

    def coef(self) -> pd.Series:
        """The log hazard ratios."""
        return pd.Series(self._estimates.coefficients, index=self._events.names, copy=True)

    def vcov(self) -> pd.DataFrame:
        """Their covariance matrix: the robust one, if there is a ``cluster()`` term."""
        fit, names = self._estimates, self._events.names
        covariance = fit.covariance if fit.robust_covariance is None else fit.robust_covariance
        return pd.DataFrame(covariance, index=names, columns=names, copy=True)

    def log_lik(self) -> float:
        """The log partial likelihood."""
        return self._estimates.log_likelihoods[1]

    def concordance(self) -> tuple[float, float]:
        """Harrell's C and its standard error."""
        return self._estimates.concordance

    @checks_keywords
    def summary(self, *, level: float = 0.95) -> EventSummary:
        """What R's ``summary(coxph(...))`` reports."""
        fit, names = self._estimates, list(self._events.names)
        estimate, error = fit.coefficients, _errors(self.vcov().to_numpy())
        ratios = _ratios(names, estimate, error, level)
        columns = {
            "coef": estimate,
            "exp(coef)": ratios["exp(coef)"],
            "se(coef)": _errors(fit.covariance),
        }
        if fit.robust_covariance is not None:
            columns["robust se"] = error
        return EventSummary(
            coefficients=_wald(pd.DataFrame(columns, index=names), estimate, error, "Pr(>|z|)"),
            conf_int=ratios,
            tests=self._tests(fit.tests),
            opening=self._opening(),
            remarks=[
                "Concordance = {:.3f} (se = {:.3f})".format(*fit.concordance),
                f"Log partial likelihood = {self.log_lik():.2f}",
            ],
        )


class SurvregFit(EventFit):
    """The result of ``survreg``."""

    _fitter = "survreg"

    def __init__(self, events: Events, dist: str) -> None:
        super().__init__(events)
        self._dist, self._errors = dist, DISTRIBUTIONS[dist]
        self._names = ["(Intercept)", *events.names]

    @property
    def _call(self) -> dict[str, dict[str, str]]:
        return {self._fitter: super()._call[self._fitter] | {"dist": self._dist}}

    @cached_property
    def _estimates(self) -> AftEstimates:
        warn_of_incomplete_rows(self._events)
        return fit_aft(self._events, self._errors)

    def coef(self) -> pd.Series:
        """The coefficients on the scale of log time."""
        return pd.Series(
            self._estimates.parameters[: len(self._names)], index=self._names, copy=True
        )

    def vcov(self) -> pd.DataFrame:
        """The covariance matrix of the coefficients and log scales; robust with ``cluster()``."""
        fit = self._estimates
        scales = [f"Log(scale) {s}".strip() for s in self._events.strata] * self._errors.has_scale
        covariance = fit.covariance if fit.robust_covariance is None else fit.robust_covariance
        return pd.DataFrame(
            covariance, index=self._names + scales, columns=self._names + scales, copy=True
        )

    def log_lik(self) -> float:
        """The log likelihood."""
        return self._estimates.log_likelihoods[1]

    @checks_keywords
    def summary(self, *, level: float = 0.95) -> EventSummary:
        """What R's ``summary(survreg(...))`` reports, and the time ratios."""
        fit, covariance, p = self._estimates, self.vcov(), len(self._names)
        estimate, error = fit.parameters, _errors(covariance.to_numpy())
        columns = {"Value": estimate, "Std. Error": error}
        if fit.robust_covariance is not None:
            columns = {"Value": estimate, "Std. Err": error, "(Naive SE)": _errors(fit.covariance)}
        null, fitted = fit.log_likelihoods
        scales = ", ".join(f"{scale:.4g}" for scale in np.exp(estimate[p:])) or "1 (fixed)"
        return EventSummary(
            coefficients=_wald(pd.DataFrame(columns, index=covariance.index), estimate, error, "p"),
            conf_int=_ratios(self._names[1:], estimate[1:p], error[1:p], level),
            tests=self._tests({"Likelihood ratio test": 2 * (fitted - null)}),
            opening=self._opening(),
            remarks=[
                f"{self._errors.title} distribution, scale = {scales}",
                f"Loglik(model) = {fitted:.1f}, Loglik(intercept only) = {null:.1f}",
            ],
        )
