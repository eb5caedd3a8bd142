"""Data that say little, or say it awkwardly. Each case takes a seed and gives a default fit."""

import numpy as np
import simulation as sim

import pyjm

Y = "y ~ time + (time | id)"
COX = "Surv(stop, event) ~ treated + age"
N = 300


def joint(visits, events, markers=Y, families=None, event=COX, **options):
    mixed, cox = pyjm.mvglmer(markers, visits, families), pyjm.cox_fit(event, events)
    return pyjm.mv_joint_model_bayes(mixed, cox, "time", progress=False, **options)


def with_effects(seed, change):
    """A cohort whose random effects are changed in place before anything is drawn from them."""
    rng = np.random.default_rng(seed)
    subjects = sim.draw_subjects(rng, N)
    change(subjects.b)
    time = sim.draw_times(rng, lambda t: subjects.log_baseline(t) + 1.2 * subjects.level(t))
    stop = np.minimum(time, rng.uniform(4, 14, N))
    events = sim.baseline_table(subjects, stop=stop, event=time <= stop)
    return sim.draw_visits(rng, subjects, stop), events


def thirty_subjects(seed):
    return joint(*sim.cohort(30, seed=seed))


def five_events(seed):
    """The study ends at its fifth event."""
    visits, events = sim.cohort(100, lambda s, t: 1.2 * s.level(t) - 3, seed)
    end = events.stop[events.event].nsmallest(5).max()
    events = events.assign(
        stop=events.stop.clip(upper=end), event=events.eval("event & stop<=@end")
    )
    return joint(visits[visits.time <= end], events, event="Surv(stop, event) ~ age")


def one_visit_for_most(seed):
    visits, events = sim.cohort(N, seed=seed)
    return joint(visits[(visits.time == 0) | (visits.id % 10 == 0)], events)


def slopes_that_do_not_vary(seed, **options):
    return joint(*with_effects(seed, lambda b: b[1].fill(0)), **options)


def an_association_with_such_slopes(seed):
    return slopes_that_do_not_vary(seed, formulas={"y": ["value", "slope"]})


def subjects_that_do_not_vary(seed):
    return joint(*with_effects(seed, lambda b: b.fill(0)), "y ~ time + (1 | id)")


def a_correlation_of_one(seed):
    return joint(*with_effects(seed, lambda b: np.copyto(b[1], 0.2 * b[0])))


def a_rare_binary_marker(seed):
    """About one visit in a hundred."""
    visits, events = with_effects(seed, lambda b: np.copyto(b[2], 0.5 * b[2] - 4.5))
    return joint(visits, events, [Y, "yes ~ time + (1 | id)"], ["gaussian", "binomial"])


def a_raw_cubic(seed):
    """In days, so that the columns differ by ten orders of magnitude."""
    visits, events = sim.cohort(N, seed=seed)
    cubic = "time + I(time^2) + I(time^3)"
    visits, events = visits.assign(time=visits.time * 365), events.assign(stop=events.stop * 365)
    return joint(visits, events, f"y ~ {cubic} + ({cubic} | id)")


def age_as_the_time_scale(seed):
    visits, events = sim.cohort(N, seed=seed)
    visits = visits.assign(time=visits.time + events.age.to_numpy()[visits.id - 1])
    return joint(visits, events, event="Surv(age, age + stop, event) ~ treated")


def gross_outliers(seed, family="gaussian"):
    """Five values have lost their decimal point."""
    visits, events = sim.cohort(N, seed=seed)
    visits.loc[visits.query("y > 1").sample(5, random_state=seed).index, "y"] *= 100
    return joint(visits, events, families=family)


def gross_outliers_under_t_errors(seed):
    return gross_outliers(seed, "student_t")
