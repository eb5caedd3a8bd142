"""Cohorts with several events, drawn from known joint models with none of pyjm's code.

Each gives (visits, rows). The rows have start, stop and event, the kind of event, and the origin
of the baseline hazard's clock.
"""

import numpy as np
import pandas as pd
import simulation as sim

# For each kind of event: the log baseline hazard, and the coefficients of treated and of y.
COMPETING = {
    "relapse": (lambda t: -3.3 + 0.05 * t, -0.5, 0.4),
    "dead": (lambda t: -4.0 + 0.1 * t, 0.3, 0.9),
}
THREE_STATES = {
    "well -> ill": (lambda t: -2.5 + 0.03 * t, -0.5, 0.5),
    "well -> dead": (lambda t: -4.0 + 0.1 * t, 0.0, 0.8),
    "ill -> dead": (lambda t: -2.7 - 0.05 * t, 0.4, 0.6),
}
REVERSIBLE = THREE_STATES | {"ill -> well": (lambda t: -1.0 + 0 * t, 0.3, -0.3)}
RECURRENT = {
    "flare": (lambda t: -1.2 - 0.15 * t, -0.4, 0.3),
    "dead": (lambda t: -4.0 + 0.1 * t, 0.3, 0.7),
}
FRAILTY_SD, FRAILTY_ALPHA = 0.7, 0.8
TIME_OFF = 0.05  # after a flare, for which nobody is at risk of another


class _Cohort:
    def __init__(self, n, kinds):
        self.rng, self.kinds, self.parts = np.random.default_rng(0), kinds, []
        self.subjects = sim.draw_subjects(self.rng, n)
        self.censoring, self.zero = self.rng.uniform(4, 12, n), np.zeros(n)

    def draw(self, kind, start, origin=0.0, shift=0.0):
        """The next event after start, on a grid that is fine enough for an infinite hazard."""
        baseline, gamma, alpha = self.kinds[kind]
        grid = 12 * np.linspace(0, 1, 1001) ** 3
        wait = (grid[1:] + grid[:-1]) / 2
        log_hazard = baseline((start - origin)[:, None] + wait) + np.reshape(shift, (-1, 1))
        log_hazard += gamma * self.subjects.treated
        log_hazard += alpha * self.subjects.level(start[:, None] + wait)
        totals = np.c_[self.zero, (np.exp(log_hazard) * np.diff(grid)).cumsum(axis=1)]
        return start + [np.interp(self.rng.exponential(), own, grid, right=99) for own in totals]

    def add(self, who, kind, start, stop, event, origin=0.0):
        columns = {"kind": kind, "start": start, "stop": stop, "event": 1 * event, "origin": origin}
        self.parts.append(sim.baseline_table(self.subjects, **columns)[who])

    def tables(self):
        rows = pd.concat(self.parts).sort_values(["id", "start"], ignore_index=True)
        rows["kind"] = pd.Categorical(rows.kind, list(self.kinds))
        return sim.draw_visits(self.rng, self.subjects, rows.groupby("id").stop.max().values), rows


def competing(n, kinds=COMPETING):
    cohort = _Cohort(n, kinds)
    times = [cohort.draw(kind, cohort.zero) for kind in kinds]
    stop = np.min([*times, cohort.censoring], axis=0)
    for kind, time in zip(kinds, times, strict=True):
        cohort.add(stop > 0, kind, 0.0, stop, time == stop)
    return cohort.tables()


def multi_state(n, kinds=THREE_STATES):
    cohort = _Cohort(n, kinds)
    state, start = np.full(n, "well"), cohort.zero
    pairs = {kind: kind.split(" -> ") for kind in kinds}
    while (is_followed := (state != "dead") & (start < cohort.censoring)).any():
        is_open = {kind: is_followed & (state == source) for kind, (source, _) in pairs.items()}
        times = {kind: np.where(is_open[kind], cohort.draw(kind, start), 99) for kind in kinds}
        stop = np.min([*times.values(), cohort.censoring], axis=0)
        for kind, (_, target) in pairs.items():
            cohort.add(is_open[kind], kind, start, stop, times[kind] == stop)
            state = np.where(times[kind] == stop, target, state)
        start = stop
    visits, rows = cohort.tables()
    rows[["from", "to"]] = [pairs[kind] for kind in rows.kind]
    return visits, rows


def recurrent(n, clock, terminal):
    cohort = _Cohort(n, RECURRENT if terminal else {"flare": RECURRENT["flare"]})
    frailty, start, end = cohort.rng.normal(0, FRAILTY_SD, n), cohort.zero, cohort.censoring
    if terminal:
        death = cohort.draw("dead", start, shift=FRAILTY_ALPHA * frailty)
        end = np.minimum(death, end)
        cohort.add(end > 0, "dead", 0.0, end, death == end)
    while (start < end).any():
        origin = start * (clock == "gap")
        time = cohort.draw("flare", start, origin, frailty)
        cohort.add(start < end, "flare", start, np.minimum(time, end), time < end, origin)
        start = np.minimum(time + TIME_OFF, end)
    return cohort.tables()


def truth(kinds):
    """By the names that ``event_checks.joint`` gives the coefficients."""
    values = {"y: (Intercept)": 0.5, "y: time": 0.2, "y: sigma": sim.SIGMA}
    values |= {"D[1, 1]": sim.D[0, 0], "D[2, 1]": sim.D[1, 0], "D[2, 2]": sim.D[1, 1]}
    for kind, (_, gamma, alpha) in kinds.items():
        if len(kinds) == 1:
            return values | {"treated": gamma, "y_value": alpha}
        values |= {f"treated:strata(kind){kind}": gamma, f"y_value:kind{kind}": alpha}
    return values
