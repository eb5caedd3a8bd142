"""How well a fit predicts: discrimination, prediction error and calibration.

Each measure looks at the subjects who are at risk at ``t_start``, predicts from what was known by
then, and sets that against what happened by ``t_horiz``. A binary event has no times:
everyone is scored, from all of their visits.
"""

from dataclasses import replace
from typing import Any, TypedDict, TypeVar, Unpack

import numpy as np

from pyjm.analysis import accuracy, binary_accuracy, scores
from pyjm.analysis.accuracy import Window
from pyjm.analysis.forecast import Options
from pyjm.analysis.scores import Score
from pyjm.errors import InputError, check_choice, check_switch
from pyjm.fits.arguments import check_column_name, read_time
from pyjm.fits.binary_risks import binary_answers, has_binary_event
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.risks import Question, answers, require_scorable
from pyjm.model.linear import Array
from pyjm.plots import scores as plots

_HORIZONS = 30  # over which a prediction error is integrated
T = TypeVar("T", bound=Score | scores.Calibration)


class Keywords(TypedDict, total=False):
    """What every measure takes; ``auc_jm`` describes them."""

    cause: str
    event_data: Any
    id_var: str
    time_var: str
    interval_censored: str
    level: float
    draws: int
    seed: int


class Roc(scores.Roc):
    __doc__ = scores.Roc.__doc__

    def plot(self) -> Any:
        """The curve, with its best thresholds marked."""
        return plots.roc(
            self.table, self.best, f"AUC {self.estimate:.3f} ({self.lower:.3f} to {self.upper:.3f})"
        )


class Calibration(scores.Calibration):
    __doc__ = scores.Calibration.__doc__

    def plot(self) -> Any:
        """Observed against predicted risk in each group."""
        return plots.calibration(self.table)


@checks_keywords
def auc_jm(
    fit: Any,
    newdata: Any,
    t_start: float | None = None,
    t_horiz: float | None = None,
    **keywords: Unpack[Keywords],
) -> Score:
    """The chance that a case has a higher predicted risk than a control: JMbayes's ``aucJM``.

    A subject is at risk if T > t_start, and a case if T ≤ t_horiz. Censoring in between is allowed
    for by inverse probability weights. The result has ``estimate``, ``lower``, ``upper`` and
    ``counts``.

    For a binary event, leave out the two times. ``estimate`` then scores each subject's posterior
    mean probability, and its interval is from a bootstrap over subjects. ``across_draws`` has the
    ``mean``, ``sd`` and HPD limits ``lower`` and ``upper`` of the score under each posterior draw.

    Parameters
    ----------
    fit
        A joint fit, or the result of ``cox_fit``, ``binary_fit`` or ``cross_validate``.
    newdata
        The subjects' visits, with their covariates and the columns of the event's response. Visits
        after ``t_start`` are not used.
    cause
        With several kinds of event, the one to be predicted. The others count as controls.
    event_data
        The outcomes, laid out like the fitted event table, if they are not in ``newdata``.
    id_var, time_var
        For a Cox fit, the columns of ids (by default its ``cluster()``, or ``id``) and, if a
        covariate changes between visits, of their times. Its last value by ``t_start`` is used.
    interval_censored
        ``"error"``, or ``"midpoint"`` to place an event in the middle of an interval that spans
        ``t_start`` or ``t_horiz``.
    level, draws, seed
        As in ``survfit_jm``.
    """
    if has_binary_event(fit):
        return binary_accuracy.auc(*_prepare_binary(fit, newdata, t_start, t_horiz, keywords))
    window, risks, level = _prepare(fit, newdata, t_start, t_horiz, 1, keywords)
    return _named(accuracy.auc(window, risks[:, 0], level), keywords)


@checks_keywords
def roc_jm(
    fit: Any,
    newdata: Any,
    t_start: float | None = None,
    t_horiz: float | None = None,
    **keywords: Unpack[Keywords],
) -> Roc:
    """The ROC curve behind ``auc_jm``, with ``table``, the ``best`` thresholds and ``plot()``."""
    if has_binary_event(fit):
        prepared = _prepare_binary(fit, newdata, t_start, t_horiz, keywords)
        return Roc(**vars(binary_accuracy.roc(*prepared)))
    window, risks, level = _prepare(fit, newdata, t_start, t_horiz, 1, keywords)
    return _named(Roc(**vars(accuracy.roc(window, risks[:, 0], level))), keywords)


@checks_keywords
def prederr_jm(
    fit: Any,
    newdata: Any,
    t_start: float | None = None,
    t_horiz: float | None = None,
    *,
    integrated: bool = False,
    **keywords: Unpack[Keywords],
) -> Score:
    """The Brier score at ``t_horiz`` or, if ``integrated``, its mean over the window.

    For a binary event it is the mean squared error. The other arguments are those of ``auc_jm``.
    """
    check_switch("integrated", integrated)
    if has_binary_event(fit):
        if integrated:
            raise InputError("A binary event has no window of time to integrate over.")
        prepared = _prepare_binary(fit, newdata, t_start, t_horiz, keywords)
        return binary_accuracy.mean_squared_error(*prepared)
    size = _HORIZONS if integrated else 1
    window, risks, level = _prepare(fit, newdata, t_start, t_horiz, size, keywords)
    if not integrated:
        return _named(accuracy.brier(window, risks[:, 0], level), keywords)
    horizons = _horizons(window.t_start, window.t_horiz, size)
    return _named(accuracy.integrated_brier(window, horizons, risks, level), keywords)


@checks_keywords
def cindex_jm(
    fit: Any,
    newdata: Any,
    t_start: float | None = None,
    t_horiz: float | None = None,
    **keywords: Unpack[Keywords],
) -> Score:
    """The chance that, of two subjects, the one with the earlier event had the higher risk.

    It is Uno's concordance over the window. The arguments are those of ``auc_jm``.
    """
    if has_binary_event(fit):
        raise InputError("A binary event has no times to order. Its concordance is auc_jm().")
    window, risks, level = _prepare(fit, newdata, t_start, t_horiz, 1, keywords)
    return _named(accuracy.concordance_index(window, risks[:, 0], level), keywords)


@checks_keywords
def calibration_jm(
    fit: Any,
    newdata: Any,
    t_start: float | None = None,
    t_horiz: float | None = None,
    *,
    groups: int = 5,
    **keywords: Unpack[Keywords],
) -> Calibration:
    """Observed against predicted risk in ``groups`` of equal size, with ``table`` and ``plot()``.

    ``estimate`` is the integrated calibration index. The other arguments are those of ``auc_jm``.
    """
    if has_binary_event(fit):
        outcomes, chances, level, _ = _prepare_binary(fit, newdata, t_start, t_horiz, keywords)
        return Calibration(**vars(binary_accuracy.calibration(outcomes, chances, groups, level)))
    window, risks, level = _prepare(fit, newdata, t_start, t_horiz, 1, keywords)
    return _named(
        Calibration(**vars(accuracy.calibration(window, risks[:, 0], groups, level))), keywords
    )


def _prepare(
    fit: Any, newdata: Any, t_start: Any, t_horiz: Any, horizons: int, keywords: Keywords
) -> tuple[Window, Array, float]:
    options = _options(keywords)
    require_scorable(fit)
    if t_start is None or t_horiz is None:
        raise InputError("Scoring the time to an event needs both t_start and t_horiz.")
    t_start, t_horiz = read_time("t_start", t_start), read_time("t_horiz", t_horiz)
    if t_horiz <= t_start:
        raise InputError(
            f"t_horiz is a time, and must be after t_start, but {t_horiz:g} ≤ {t_start:g}."
        )
    interval_censored = keywords.get("interval_censored", "error")
    check_choice("choice of interval_censored", interval_censored, ("error", "midpoint"))
    question = Question(
        t_start,
        _horizons(t_start, t_horiz, horizons),
        keywords.get("cause"),
        keywords.get("event_data"),
        keywords.get("id_var"),
        keywords.get("time_var"),
        interval_censored,
        options,
    )
    found = answers(fit, newdata, question)
    return Window(found.time, found.kind, t_start, t_horiz), found.risks, options.level


def _prepare_binary(
    fit: Any, newdata: Any, t_start: Any, t_horiz: Any, keywords: Keywords
) -> tuple[binary_accuracy.Outcomes, Array, float, int]:
    given = {"t_start": t_start, "t_horiz": t_horiz, **keywords}
    of_times = ("t_start", "t_horiz", "cause", "interval_censored")
    if idle := [name for name in of_times if given.get(name) is not None]:
        raise InputError(
            f"A binary event has no time and one cause, so leave out {' and '.join(idle)}. To "
            "predict from earlier visits alone, give only those rows as newdata. A table of "
            "outcomes is given as event_data=."
        )
    options = _options(keywords)
    event_data, id_var, time_var = map(given.get, ("event_data", "id_var", "time_var"))
    found = binary_answers(fit, newdata, event_data, id_var, time_var, options)
    return *found, options.level, options.seed


def _options(keywords: Keywords) -> Options:
    for name in ("id_var", "time_var"):
        check_column_name(name, keywords.get(name))
    return Options(keywords.get("level", 0.95), keywords.get("draws", 250), keywords.get("seed", 1))


def _horizons(t_start: float, t_horiz: float, size: int) -> Array:
    return np.linspace(t_start, t_horiz, size + 1)[1:]


def _named(result: T, keywords: Keywords) -> T:
    cause = keywords.get("cause")
    return result if cause is None else replace(result, target=f"{result.target} (cause: {cause})")
