"""``survfit_jm`` and its kin: predictions for new subjects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import exprel

from pyjm.analysis.forecast import SUMMARIES, Options, summarise, with_ids
from pyjm.analysis.paths import Path
from pyjm.analysis.posterior import percent
from pyjm.analysis.report import Report, Section, number
from pyjm.design.hazard import HazardModel
from pyjm.design.newdata import NewSubjects, entry_times, is_after, read_new
from pyjm.design.subjects import places_among
from pyjm.design.transitions import EVENT_FREE
from pyjm.errors import InputError, check_choice, count
from pyjm.fits.arguments import hazard_of, landmarks, read_time, read_times, time_variable
from pyjm.fits.keywords import checks_keywords
from pyjm.model.linear import Array
from pyjm.plots import subjects as plots

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

_PANELS = 6
_CURVE_POINTS = 60
_SHOWN_ROWS = 40


@checks_keywords
def survfit_jm(
    fit: "SampledFit",
    newdata: Any,
    times: Any = None,
    last_time: Any = None,
    *,
    event_data: Any = None,
    level: float = 0.95,
    draws: int = 250,
    seed: int = 1,
) -> "SurvivalPrediction":
    """Each subject's chance of staying free of the event, as JMbayes's ``survfitJM`` gives.

    It is P(T > u | T > t, the markers up to t), averaged over the posterior of θ and over the
    subject's random effects given θ.

    Parameters
    ----------
    fit
        The result of ``mv_joint_model_bayes``.
    newdata
        The subjects' visits, with the covariates of both parts of the model; or a list with one
        table per outcome. Event times and statuses are not read.
    times
        The times u, on the same clock as the visits. Survival to a time before t is 1. The
        default is ten times from the earliest t to the end of the fitted follow-up.
    last_time
        The landmark t: one time, or a Series or dict by id. The default is each one's last visit.
    event_data
        The subjects' rows so far, laid out like the fitted event table. Multi-state and recurrent
        models need it; others can use it for entry times and for covariates that change.
    level
        The probability of the intervals.
    draws
        The number of draws of θ, rounded up to a multiple of 250. Each gets four draws of b.
    """
    hazard, options = hazard_of(fit), Options(level, draws, seed)
    new = _read(fit, hazard.time_var, newdata, event_data)
    last = landmarks(new, last_time, hazard)
    tables = _survival_tables(fit, new, last, _times(times, last, hazard), options)
    landmark = pd.Series(last, new.ids, name="last_time")
    return SurvivalPrediction(*tables, landmark, fit, new, options)


@dataclass(frozen=True, repr=False)
class SurvivalPrediction(Report):
    """The result of ``survfit_jm``. Each table has the columns mean, median, lower and upper.

    Attributes
    ----------
    table
        By id and time, the probability of no further event of any kind.
    cumulative_incidence
        By id, cause and time, the probability that the next event has come and is of that cause.
    states
        For a multi-state model, by id, state and time, the probability of being in that state.
    last_time
        Each subject's landmark.
    """

    table: pd.DataFrame
    cumulative_incidence: pd.DataFrame
    states: pd.DataFrame | None
    last_time: pd.Series
    _fit: "SampledFit" = field(compare=False)
    _new: NewSubjects = field(compare=False)
    _options: Options

    def sections(self) -> list[Section]:
        tables = {"Probability of no event": self.table}
        if self.states is not None:
            tables["Probability of each state"] = self.states
        elif self.cumulative_incidence["cause"].nunique() > 1:
            tables["Cumulative incidence"] = self.cumulative_incidence
        intervals = f"with {percent(self._options.level)} intervals"
        return [_section(f"{title}, {intervals}:", table) for title, table in tables.items()]

    @checks_keywords
    def plot(self, which: str = "history", id: Any = None, *, return_values: bool = False) -> Any:
        """A subject's markers to the left of the landmark, and their outlook to its right.

        ``id`` is one subject or a list of them, and by default the first six. ``which="visits"``
        gives one subject a panel for each visit, with what was known by then.
        """
        check_choice("plot", which, ("history", "visits"))
        ids = self._new.ids
        places = range(min(len(ids), _PANELS)) if id is None else places_among(ids, np.ravel(id))
        if len(places) > (most := 1 if which == "visits" else 2 * _PANELS):
            raise InputError(f"The plot {which!r} has room for {count(most, 'subject')}. Give id=.")
        panels = []
        for place in places:
            new, last = self._new.only(np.arange(len(ids)) == place), self.last_time.iloc[place]
            stops = _visit_landmarks(self._fit, new, last) if which == "visits" else []
            horizon = max(self.table["time"].max(), last)
            for stop in stops or [last]:
                panel = _panel(self._fit, new, stop, horizon, self._options)
                panels.append(panel.assign(subject=ids[place]))
        values = pd.concat(panels, ignore_index=True)
        return values if return_values else plots.outlooks(values, self._new.time_var, ids.name)


@checks_keywords
def expected_event_time(
    fit: "SampledFit",
    newdata: Any,
    t_horiz: float | None = None,
    last_time: Any = None,
    *,
    event_data: Any = None,
    level: float = 0.95,
    draws: int = 250,
    seed: int = 1,
) -> pd.DataFrame:
    """Each subject's restricted mean and median time of the next event.

    ``mean`` is E min(T, t_horiz) given survival to ``last_time``, and ``lower`` and ``upper`` are
    its credible interval. ``median`` is when predicted survival falls to a half: infinite if that
    is after ``t_horiz``, which defaults to the end of the fitted follow-up. Times are on the clock
    of the visits. The other arguments are those of ``survfit_jm``.
    """
    hazard, options = hazard_of(fit), Options(level, draws, seed)
    new = _read(fit, hazard.time_var, newdata, event_data)
    last = landmarks(new, last_time, hazard)
    end = hazard.follow_up[1] if t_horiz is None else read_time("t_horiz", t_horiz)
    horizon = read_times(end, hazard)
    if len(late := np.flatnonzero(last > horizon)):
        raise InputError(f"t_horiz is before the last_time of {new.name(late)}.")

    def expectations(path: Path) -> list[float]:
        survival = path.first_event()[0].clip(1e-300)
        falls = -np.diff(np.log(survival), axis=0)  # the hazard is taken as constant in a panel
        lived = np.diff(path.times) @ (survival[:-1] * exprel(-falls))
        mean, _, lower, upper = path.times[0] + summarise(lived, path.effects, level)
        cumulative = -np.log(survival @ path.effects.weights)
        median = np.interp(np.log(2), cumulative, path.times, right=np.inf)
        return [path.times[0], mean, lower, upper, median]

    rows = fit._forecaster.paths(new, last, horizon, _CURVE_POINTS, options, expectations)
    names = ["last_time", "mean", "lower", "upper", "median"]
    return with_ids(new.ids, dict(zip(names, np.transpose(rows), strict=True)))


def forecast_markers(
    fit: "SampledFit",
    newdata: Any,
    times: Any,
    last_time: Any,
    event_data: Any,
    time_var: Any,
    options: Options,
) -> pd.DataFrame:
    hazard = fit._record.hazard
    if fit._record.binary and event_data is not None:
        raise InputError("With a binary event, the markers' forecast has no use for event_data.")
    new = _read(fit, time_variable(fit, time_var), newdata, event_data)
    last = landmarks(new, last_time, hazard)
    return fit._forecaster.forecasts(new, last, _times(times, last, hazard), options)


def _times(times: Any, last: Array, hazard: HazardModel | None) -> Array:
    if times is None and hazard and last.min() < hazard.follow_up[1]:
        return np.linspace(last.min(), hazard.follow_up[1], 11)[1:]
    return read_times(times, hazard)


def _read(fit: "SampledFit", time_var: str, newdata: Any, event_data: Any) -> NewSubjects:
    record = fit._record
    return read_new(record.markers, time_var, record.hazard, newdata, event_data, record.columns)


def panels_for(hazard: HazardModel) -> int:
    """How finely to cut the future: rival transitions keep their ratios within a panel."""
    return 12 if len(hazard.process.transitions) == 1 else 48


def _survival_tables(
    fit: "SampledFit", new: NewSubjects, last: Array, times: Array, options: Options
) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame | None]:
    hazard = hazard_of(fit)
    process = hazard.process
    has_states = EVENT_FREE not in process.states

    def probabilities(path: Path) -> Array:
        values = np.vstack([path.first_event(), *([path.states()] if has_states else [])])
        return summarise(path.at(values, times), path.effects, options.level).clip(0, 1)

    values = fit._forecaster.paths(new, last, times, panels_for(hazard), options, probabilities)
    causes = [transition.name for transition in process.transitions]
    survival, incidence, states = np.split(np.array(values), [1, 1 + len(causes)], axis=1)
    return (
        _table(new.ids, times, survival),
        _table(new.ids, times, incidence, cause=causes),
        _table(new.ids, times, states, state=process.states) if has_states else None,
    )


def _table(ids: pd.Index, times: Array, values: Array, **labels: Sequence[str]) -> pd.DataFrame:
    """From (subjects, labels, times, summaries) values."""
    subject, label, time = np.indices(values.shape[:3]).reshape(3, -1)
    keys = {kind: np.array(names)[label] for kind, names in labels.items()} | {"time": times[time]}
    summaries = dict(zip(SUMMARIES, values.reshape(len(subject), -1).T, strict=True))
    return with_ids(ids[subject], keys | summaries)


def _section(title: str, table: pd.DataFrame) -> Section:
    head = table.head(_SHOWN_ROWS)
    lines = [f"The first {len(head)} of {len(table)} rows."] * (len(table) > len(head))
    return Section(title, lines, head.astype(str).assign(**head[["time", *SUMMARIES]].map(number)))


def _visit_landmarks(fit: "SampledFit", new: NewSubjects, last: float) -> list[float]:
    """A few of one subject's visit times, from their entry to ``last``."""
    visits = np.unique(new.measurements()["time"])
    visits = visits[(visits >= entry_times(hazard_of(fit), new)) & ~is_after(visits, last)]
    shown = np.linspace(0, len(visits) - 1, min(len(visits), _PANELS))
    return visits[shown.round().astype(int)].tolist()


def _panel(
    fit: "SampledFit", new: NewSubjects, last: float, horizon: float, options: Options
) -> pd.DataFrame:
    """One subject's measurements, fitted markers and outlook, as of one landmark."""
    landmark, start = np.array([last]), np.fmin(new.extreme_visit(np.fmin)[0], last)
    before, after = np.linspace([start, last], [last, horizon], _CURVE_POINTS).T
    markers = fit._forecaster.forecasts(new, landmark, before, options)
    survival, incidence, states = _survival_tables(fit, new, landmark, after, options)
    if states is not None:
        ahead = states.assign(name=states["state"])
    elif incidence["cause"].nunique() > 1:
        ahead = incidence.assign(name=incidence["cause"])
    else:
        ahead = survival.assign(name="Survival")
    parts = [
        new.until(landmark).measurements().assign(part="measured"),
        markers.assign(name=markers["outcome"], part="marker"),
        ahead.assign(part="outlook"),
    ]
    columns = ["last_time", "part", "name", "time", "mean", "lower", "upper"]
    return pd.concat(parts).assign(last_time=last)[columns]
