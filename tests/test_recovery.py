"""Long runs: simulated cohorts give back their truth, and numerical choices do not matter."""

import numpy as np
import pandas as pd
import pytest
import simulation as sim
from comparing import assert_same_posterior, reported

import pyjm

pytestmark = pytest.mark.slow

N = 1500
Y = "y ~ time + (time | id)"
COX = "Surv(stop, event) ~ treated + age"
TRUTH = {"y: (Intercept)": 0.5, "y: time": 0.2, "y: sigma": sim.SIGMA, **sim.GAMMAS}
TRUTH |= {"D[1, 1]": sim.D[0, 0], "D[2, 1]": sim.D[1, 0], "D[2, 2]": sim.D[1, 1]}


def joint(visits, event, **options):
    return pyjm.mv_joint_model_bayes(
        pyjm.mvglmer(Y, visits), event, "time", progress=False, **options
    )


def assert_recovers(fit, truth):
    assert fit.converged
    table = reported(fit).loc[list(truth)]
    errors = (table.PostMean - list(truth.values())) / table.StDev
    print(errors.round(2).to_dict())
    assert errors.abs().max() < 3.5


def test_three_families():
    visits, events = sim.cohort(
        N, lambda s, t: s.level(t) + 0.1 * s.log_odds(t) - 0.5 * s.log_rate(t)
    )
    formulas = [Y, "yes ~ time + (1 | id)", "count ~ time + (1 | id)"]
    mixed = pyjm.mvglmer(formulas, visits, ["gaussian", "binomial", "poisson"])
    fit = pyjm.mv_joint_model_bayes(mixed, pyjm.cox_fit(COX, events), "time", progress=False)
    truth = dict(zip(fit.draws("betas"), np.ravel(list(sim.BETAS.values())), strict=True))
    truth |= dict(zip(fit.draws("D"), sim.D[np.tril_indices(4)], strict=True))
    assert_recovers(fit, TRUTH | truth | {"y_value": 1, "yes_value": 0.1, "count_value": -0.5})


def test_a_slope():
    visits, events = sim.cohort(N, lambda s, t: 0.8 * s.level(t) + 3 * s.slope())
    fit = joint(visits, pyjm.cox_fit(COX, events), formulas={"y": ["value", "slope"]})
    assert_recovers(fit, TRUTH | {"y_value": 0.8, "y_slope": 3})
    hazard = fit.plot("baseline_hazard", level=0.999, return_values=True)
    true = np.exp(-4 + 0.05 * hazard.time - 50 * sim.GAMMAS["age"])
    assert true.between(hazard.lower, hazard.upper).all()


def test_an_area():
    visits, events = sim.cohort(N, lambda s, t: 0.2 * s.area(t))
    assert_recovers(
        joint(visits, pyjm.cox_fit(COX, events), formulas={"y": "area"}), TRUTH | {"y_area": 0.2}
    )


def test_a_time_varying_effect():
    def alpha(t):
        return 0.5 + 1.3 * np.exp(-t / 3)

    visits, events = sim.cohort(N, lambda s, t: 0.7 + alpha(t) * s.level(t))
    fit = joint(visits, pyjm.cox_fit(COX, events), interactions={"y": "~ 0 + tve(stop, df = 8)"})
    assert_recovers(fit, TRUTH)
    curve = fit.plot("tv_effect", level=0.999, cut_time=11, return_values=True)
    assert alpha(curve.time).between(curve.lower, curve.upper).all()
    assert curve.lower.iloc[20] > curve.upper.iloc[150]


def test_mixed_censoring():
    """Inspections at fixed times bracket the event, unless a coin says that it was seen."""
    rng = np.random.default_rng(0)
    subjects = sim.draw_subjects(rng, N)
    time = sim.draw_times(rng, lambda t: subjects.log_baseline(t) + 1.2 * subjects.level(t))
    lower = np.where(time < 12, np.floor(np.minimum(time, 12) / 3) * 3, 12)
    is_seen = (time < 12) & (rng.uniform(size=N) < 0.3)
    code = np.select([time >= 12, is_seen, lower == 0], [0, 1, 2], 3)
    first = np.select([is_seen, code == 2], [time, 3], lower)
    events = sim.baseline_table(subjects, first=first, upper=lower + 3, code=code)
    assert set(code) == {0, 1, 2, 3}
    visits = sim.draw_visits(rng, subjects, np.where(is_seen, time, lower))
    event = pyjm.survreg('Surv(first, upper, code, type = "interval") ~ treated + age', events)
    fit = joint(visits, event)
    assert_recovers(fit, TRUTH | {"y_value": 1.2})
    assert "relative-risk model" in str(fit.summary())


def test_delayed_entry_strata_and_a_covariate_that_changes():
    """D describes those who entered, so the hazard acts on them from their entry."""
    rng = np.random.default_rng(0)
    subjects = sim.draw_subjects(rng, N)
    entry, switch, site = rng.uniform(0, 4, N), rng.uniform(4, 10, N), rng.integers(2, size=N)

    def log_hazard(t):
        extra = 0.6 * (t > switch[:, None]) + site[:, None] * (1 - 0.2 * t)
        return np.where(
            t > entry[:, None], subjects.log_baseline(t) + subjects.level(t) + extra, -np.inf
        )

    time = sim.draw_times(rng, log_hazard)
    stop = np.maximum(np.minimum(time, 13), entry + 1e-3)
    table = sim.baseline_table(subjects, site=site)
    before = table.assign(start=entry, stop=np.minimum(stop, switch), event=time < switch, late=0)
    after = table.assign(start=switch, stop=stop, event=time < 13, late=1)[stop > switch]
    formula = "Surv(start, stop, event) ~ treated + age + late + strata(site) + cluster(id)"
    fit = joint(
        sim.draw_visits(rng, subjects, stop, entry),
        pyjm.cox_fit(formula, pd.concat([before, after])),
    )
    assert_recovers(fit, TRUTH | {"y_value": 1, "late": 0.6})


def test_days_give_the_same_fit_as_years(fit2, pbc2, pbc2_id):
    options = {"formulas": {"log(serBilir)": ["value", "slope"], "spiders": "area"}}
    years = fit2.update(**options)
    days = fit2.update(
        mixed=fit2._data.inputs["mixed"].update(data=pbc2.assign(year=pbc2.year * 365)),
        event=pyjm.cox_fit('Surv(years * 365, status != "alive") ~ drug + age', pbc2_id),
        **options,
    )
    per_year = days.draws("alphas") * [1, 1 / 365, 365]
    assert ((per_year - years.draws("alphas")).abs() / per_year.std()).max(axis=None) < 0.01
    np.testing.assert_allclose(days.fixef() * [1, 365, 1, 365], years.fixef(), rtol=1e-3)


@pytest.mark.parametrize("name", ["fit2", "fit_tve"])
def test_a_much_finer_quadrature_rule_moves_nothing(request, name):
    fit = request.getfixturevalue(name)
    coarse, fine = (reported(fit.update(quadrature_nodes=nodes, draws=2500)) for nodes in (15, 90))
    shifts = ((coarse.PostMean - fine.PostMean) / fine.StDev).abs()
    print(shifts.max())
    assert shifts.max() < 0.1
    assert_same_posterior(coarse, fine)
