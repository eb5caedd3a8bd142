"""compare_jm, against marginal likelihoods worked out without pyjm."""

import numpy as np
import pytest
import simulation
from brute_force import (
    BILIRUBIN,
    cumulative,
    given_bilirubin,
    interval_fit,
    rich_fit,
    rich_hazard,
    rich_tables,
    value_hazard,
)
from scipy.special import logsumexp

import pyjm
from pyjm import InputError, compare_jm

pytestmark = pytest.mark.filterwarnings("ignore:.*Pareto k:pyjm.DataWarning")


def waic(log_likelihoods):
    lppd = logsumexp(log_likelihoods) - np.log(len(log_likelihoods))
    return -2 * (lppd - log_likelihoods.var(ddof=1))


def marginal(s, log_rest):
    return s.log_marginal + logsumexp(log_rest, axis=1) - np.log(log_rest.shape[1])


def test_a_linear_mixed_model_against_its_closed_form(pbc2):
    visits = pbc2[pbc2.id <= 40]
    mixed = pyjm.mvglmer(BILIRUBIN, visits, draws=500, progress=False)
    found = compare_jm(mixed, pointwise=True, draws=2000).loc["fit1"]
    exact = [given_bilirubin(mixed, own, 0).log_marginal for _, own in visits.groupby("id")]
    lpml = np.log(2000) - logsumexp(-np.array(exact), axis=1)
    errors = found["LPML"] - lpml
    total = compare_jm(mixed, draws=2000).iloc[0]
    assert 2 * np.linalg.norm(errors) < 2 * total["mc_error"] < 0.3
    # The posterior variance has no Monte Carlo error in it, so WAIC is off by just the same.
    np.testing.assert_allclose(found["WAIC"] + 2 * errors, list(map(waic, exact)), atol=1e-8)
    assert total["WAIC"] == pytest.approx(found["WAIC"].sum())


def test_a_joint_model_against_brute_force():
    fit, (visits, rows) = rich_fit(), rich_tables()
    found = compare_jm(fit, pointwise=True, draws=250).loc["fit1", "WAIC"]
    for id in ["patient-1", "patient-2", "patient-4", "patient-10", "patient-32"]:
        own, (first, second) = visits[visits.id == id], rows[rows.id == id].itertuples()
        s = given_bilirubin(fit, own, 160_000)
        log_hazard = rich_hazard(
            s, first.drug, lambda t, r=second: np.where(t < r.start, 1, r.dose)
        )
        at_end = second.status2 * log_hazard(np.array([second.stop]))[..., 0]
        survived = cumulative(log_hazard, first.start, second.stop, [second.start])
        expected = waic(marginal(s, s.log_spiders(own) + at_end - survived))
        assert found[id] == pytest.approx(expected, abs=0.1)


def test_interval_censored_events_against_brute_force():
    fit, visits, events = interval_fit()
    found = compare_jm(fit, pointwise=True, draws=250).loc["fit1", "WAIC"]
    for row in events[events.subject.isin([1, 2, 4, 10])].itertuples():
        s = given_bilirubin(fit, visits[visits.subject == row.subject], 160_000)
        log_hazard = value_hazard(s, [row.age], events[["lower", "upper"]].max(axis=None))
        chance = np.exp(-cumulative(log_hazard, 0, row.lower))
        if row.code:
            chance = chance * -np.expm1(-cumulative(log_hazard, row.lower, row.upper))
        assert found[row.subject] == pytest.approx(waic(marginal(s, np.log(chance))), abs=0.1)


@pytest.mark.slow
def test_the_true_model_is_preferred():
    visits, events = simulation.cohort(400)
    mixed = pyjm.mvglmer("y ~ time + (time | id)", visits)
    cox = pyjm.cox_fit("Surv(stop, event) ~ treated + age", events)
    true = pyjm.mv_joint_model_bayes(mixed, cox, "time", progress=False)
    table = compare_jm(true=true, slope=true.update(formulas={"y": "slope"}))
    print(table.to_string())
    assert table[["DIC", "WAIC", "LOO"]].idxmin().tolist() == ["true"] * 3
    assert table["LPML"].idxmax() == "true"
    assert table.loc["slope", "LOO_diff"] > 4 * table.loc["slope", "LOO_diff_se"]
    # Nine parameters, and a baseline hazard that is smoothed to about a line.
    assert 9 < table.loc["true", "pD"] < 15


def test_different_data_are_refused(fit1, unsampled, pbc2, pbc2_id, mixed1, mixed2, cox):
    def joint(mixed=mixed1, event=cox):
        return pyjm.mv_joint_model_bayes(mixed, event, "year")

    others = [
        mixed1,
        joint(mixed2),
        joint(mixed1.update(data=pbc2[1:])),
        joint(mixed1.update(formulas="serBilir ~ year + (year | id)")),
        joint(event=pyjm.cox_fit("Surv(years, status2) ~ drug + age", pbc2_id)),
    ]
    for other in others:
        with pytest.raises(InputError, match="different data"):
            compare_jm(fit1, other)


def test_bad_input(fit1, cox):
    for fits, keywords in [
        ([], {}),
        ([cox], {}),
        ([[fit1]], {}),
        ([fit1], {"fit1": fit1}),
        ([fit1], {"draws": 0}),
        ([fit1], {"pointwise": "yes"}),
    ]:
        with pytest.raises(InputError):
            compare_jm(*fits, **keywords)
