"""``survfit_jm`` and its kin: predictions for new subjects."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import exprel

from pyjm.analysis.forecast import SUMMARIES, Path, batches, summarise
from pyjm.analysis.posterior import tail_probabilities
from pyjm.analysis.report import Report, Section, number
from pyjm.design.hazard import HazardModel
from pyjm.design.newdata import NewSubjects, is_after, outlook, read_new
from pyjm.design.subjects import places_among
from pyjm.design.transitions import EVENT_FREE
from pyjm.errors import DataWarning, InputError, check_whole_number, count, unknown, warn
from pyjm.fits.keywords import checks_keywords
from pyjm.model.linear import Array
from pyjm.plots import subjects as plots

if TYPE_CHECKING:
    from pyjm.fits.sampled import SampledFit

MAX_TIMES = 1000
MAX_REACH = 10  # times the length of follow-up
_CURVE_POINTS = 60


@dataclass(frozen=True)
class Options:
    level: float
    draws: int
    seed: int

    def __post_init__(self) -> None:
        tail_probabilities(self.level)
        check_whole_number("draws", self.draws, 1, 100_000)
        check_whole_number("seed", self.seed, 0, 2**128)


@checks_keywords
def survfit_jm(
    fit: "SampledFit",
    newdata: Any,
    times: Any,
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
        The times u, on the same clock as the visits. Survival to a time before t is 1.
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
    new = read_new(fit._record.markers, hazard.time_var, hazard, newdata, event_data)
    last = landmarks(new, last_time)
    tables = _survival_tables(fit, new, last, read_times(times, hazard), options)
    return SurvivalPrediction(
        *tables, pd.Series(last, new.ids, name="last_time"), fit, new, options
    )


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
        sections = []
        for title, table in tables.items():
            shown = (
                table.head(40)
                .astype(str)
                .assign(**table.head(40)[["time", *SUMMARIES]].map(number))
            )
            lines = [f"The first 40 of {len(table)} rows."] * (len(table) > 40)
            sections.append(
                Section(f"{title}, with {self._options.level:.0%} intervals:", lines, shown)
            )
        return sections

    @checks_keywords
    def plot(self, which: str = "history", id: Any = None, *, return_values: bool = False) -> Any:
        """One subject's markers to the left of the landmark, and their outlook to its right.

        ``which="visits"`` gives a panel for each visit, with what was known by then. ``id`` can be
        left out if there is only one subject.
        """
        if which not in ("history", "visits"):
            raise unknown("plot", which, ("history", "visits"))
        ids = self._new.ids
        if id is None and len(ids) > 1:
            raise InputError(f"There are {len(ids)} subjects. Choose one with id=.")
        (place,) = [0] if id is None else places_among(ids, [id])
        new, last = self._new.only(np.arange(len(ids)) == place), self.last_time.iloc[place]
        visits = np.unique(np.concatenate([v.time[v.outcome.is_used] for v in new.visits]))
        stops = visits[~is_after(visits, last)] if which == "visits" else np.zeros(0)
        stops = stops[np.linspace(0, len(stops) - 1, min(len(stops), 6)).round().astype(int)]
        horizon = max(self.table["time"].max(), last)
        panels = [
            _panel(self._fit, new, stop, horizon, self._options)
            for stop in stops.tolist() or [last]
        ]
        values = pd.concat(panels, ignore_index=True)
        title = f"{ids.name} {ids[place]}"
        return values if return_values else plots.outlooks(values, new.time_var, title)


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
    new = read_new(fit._record.markers, hazard.time_var, hazard, newdata, event_data)
    last = landmarks(new, last_time)
    horizon = read_times(
        hazard.follow_up[1] if t_horiz is None else read_time("t_horiz", t_horiz), hazard
    )
    if len(late := np.flatnonzero(last > horizon)):
        raise InputError(f"t_horiz is before the last_time of {new.name(late)}.")

    def expectations(path: Path) -> list[float]:
        survival = path.first_event()[0].clip(1e-300)
        falls = -np.diff(np.log(survival), axis=0)  # the hazard is taken as constant in a panel
        lived = np.diff(path.times) @ (survival[:-1] * exprel(-falls))
        mean, _, lower, upper = path.times[0] + summarise(lived, path.effects, level)
        median = np.interp(
            np.log(2), -np.log(survival @ path.effects.weights), path.times, right=np.inf
        )
        return [path.times[0], mean, lower, upper, median]

    rows = fit._forecaster.paths(new, last, horizon, 60, options.draws, options.seed, expectations)
    return pd.DataFrame(
        rows, new.ids, ["last_time", "mean", "lower", "upper", "median"]
    ).reset_index()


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
    new = read_new(fit._record.markers, time_variable(fit, time_var), hazard, newdata, event_data)
    return _trajectories(fit, new, landmarks(new, last_time), read_times(times, hazard), options)


def hazard_of(fit: Any) -> HazardModel:
    hazard = getattr(getattr(fit, "_record", None), "hazard", None)
    if hazard is None:
        raise InputError(
            f"This needs the result of mv_joint_model_bayes(), not a {type(fit).__name__}."
        )
    return hazard


def time_variable(fit: "SampledFit", given: Any) -> str:
    record = fit._record
    if record.hazard:
        if given not in (None, record.hazard.time_var):
            raise InputError(f"This fit's time_var is {record.hazard.time_var!r}, not {given!r}.")
        return record.hazard.time_var
    columns = {name for m in record.markers for block in m.random for name in block.terms.columns}
    if given is None and len(columns) != 1:
        raise InputError("Say which column holds the visit times, with time_var=.")
    return columns.pop() if given is None else given


def read_time(name: str, value: Any) -> float:
    if np.ndim(value) or np.asarray(value).dtype.kind not in "iuf" or not 0 <= value < np.inf:
        raise InputError(f"{name} must be a time from 0 up, not {value!r}.")
    return float(value)


def read_times(times: Any, hazard: HazardModel | None) -> Array:
    values = np.ravel(times)
    if (
        values.dtype.kind not in "iuf"
        or not np.isfinite(values).all()
        or not 0 < len(values) <= MAX_TIMES
    ):
        raise InputError(f"times must be from 1 to {MAX_TIMES} finite numbers.")
    if hazard and is_after(values.max(), end := hazard.follow_up[1]):
        reach = f"The time {values.max():g} is past the end of the fitted follow-up, {end:g}"
        if values.max() > end + MAX_REACH * hazard.span:
            raise InputError(f"{reach}, by more than {MAX_REACH} times its length. Check the unit.")
        warn(f"{reach}, so this is an extrapolation.", DataWarning)
    return values.astype(float)


def landmarks(new: NewSubjects, last_time: Any) -> Array:
    """Each subject's ``last_time``: by default their last visit, or the end of their event rows."""
    visited = new.extreme_visit(np.fmax)
    if last_time is None:
        last = visited.copy()
        if new.events:
            np.fmax.at(last, new.event_subject, new.events.times.lower)
    elif isinstance(last_time, Mapping | pd.Series):
        given = pd.Series(last_time)
        places = places_among(given.index, new.ids, "last_time")
        last = np.array([read_time("last_time", time) for time in given.iloc[places]])
    else:
        last = np.full(len(new.ids), read_time("last_time", last_time))
    if len(unknown_time := np.flatnonzero(np.isnan(last))):
        raise InputError(f"{new.time_var} is missing for {new.name(unknown_time)}. Give last_time.")
    late = sum((v.outcome.is_used & is_after(v.time, last[v.subject])).sum() for v in new.visits)
    if late:
        warn(
            "The prediction is as of last_time, and leaves out "
            f"{count(late, 'later measurement')}.",
            DataWarning,
        )
    return last.clip(0)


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

    values = np.array(
        fit._forecaster.paths(
            new, last, times, panels_for(hazard), options.draws, options.seed, probabilities
        )
    )
    causes = [transition.name for transition in process.transitions]
    survival, incidence, states = np.split(values, [1, 1 + len(causes)], axis=1)
    return (
        _table(new.ids, "cause", [""], times, survival).drop(columns="cause"),
        _table(new.ids, "cause", causes, times, incidence),
        _table(new.ids, "state", process.states, times, states) if has_states else None,
    )


def _table(
    ids: pd.Index, kind: str, labels: Sequence[str], times: Array, values: Array
) -> pd.DataFrame:
    subject, label, time = np.indices(values.shape[:3]).reshape(3, -1)
    keys = pd.DataFrame(
        {ids.name: ids[subject], kind: np.array(labels)[label], "time": times[time]}
    )
    return pd.concat([keys, pd.DataFrame(values.reshape(len(keys), -1), columns=SUMMARIES)], axis=1)


def _trajectories(
    fit: "SampledFit", new: NewSubjects, last: Array, times: Array, options: Options
) -> pd.DataFrame:
    forecaster, hazard, tables = fit._forecaster, fit._record.hazard, []
    for is_kept in batches(len(new.ids)):
        landmark = last[is_kept]
        subjects = new.only(is_kept).until(landmark)
        if hazard is None:
            known = forecaster.tiles(subjects.visits, len(landmark))
        else:
            view = outlook(hazard, subjects, landmark, landmark)
            known, _ = forecaster.tiles_at(view.cohort, view.intervals, landmark, np.zeros(0), 1)
        tables.append(
            forecaster.trajectories(
                known, subjects, times, options.level, options.draws, options.seed
            )
        )
    return pd.concat(tables, ignore_index=True)


def _panel(
    fit: "SampledFit", new: NewSubjects, last: float, horizon: float, options: Options
) -> pd.DataFrame:
    """One subject's measurements, fitted markers and outlook, as of one landmark."""
    landmark, start = np.array([last]), min(new.extreme_visit(np.fmin)[0], last)
    markers = _trajectories(fit, new, landmark, np.linspace(start, last, _CURVE_POINTS), options)
    survival, incidence, states = _survival_tables(
        fit, new, landmark, np.linspace(last, horizon, _CURVE_POINTS), options
    )
    if states is not None:
        ahead = states.rename(columns={"state": "name"})
    elif incidence["cause"].nunique() > 1:
        ahead = incidence.rename(columns={"cause": "name"})
    else:
        ahead = survival.assign(name="Survival")
    parts = [
        measured(new.until(landmark)).assign(part="measured"),
        markers.rename(columns={"outcome": "name"}).assign(part="marker"),
        ahead.assign(part="outlook"),
    ]
    return pd.concat(parts).assign(last_time=last)[
        ["last_time", "part", "name", "time", "mean", "lower", "upper"]
    ]


def measured(new: NewSubjects) -> pd.DataFrame:
    """The measurements, with their values in the column ``mean``, to plot beside a trajectory."""
    parts = []
    for visits in new.visits:
        outcome = visits.outcome
        values = outcome.family.observed(outcome.y, outcome.extra)
        columns = {"subject": new.ids[visits.subject], "name": outcome.name, "time": visits.time}
        parts.append(pd.DataFrame(columns | {"mean": values})[outcome.is_used])
    return pd.concat(parts, ignore_index=True)
