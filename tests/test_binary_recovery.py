"""Long runs: simulated studies give back their truth, and the criteria find the true errors."""

import numpy as np
import pytest
import simulation
from scipy import stats

import pyjm
from data import fetal_growth as fg

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Pareto k:pyjm.DataWarning")]

N = 884
SGTN = pyjm.JointErrors("t", "half_normal", by="visit")
NORMAL = pyjm.JointErrors(by="visit")


@pytest.fixture(scope="module")
def study():
    return fg.simulate(N + 2000, seed=1)


@pytest.fixture(scope="module")
def fit(study):
    mixed = pyjm.mvglmer(fg.FORMULAS, study.scans.query("id <= @N"), errors=SGTN)
    event = pyjm.binary_fit(fg.EVENT_FORMULA, study.births.query("id <= @N"), "t", "half_normal")
    return pyjm.mv_joint_model_bayes(mixed, event, "ga", at=fg.AT, progress=False)


def assert_covers(name, draws, truth):
    """As 3.5 SDs would, for a posterior that need not be normal."""
    z = stats.norm.ppf((np.asarray(draws) < truth).mean(axis=0))
    print(f"{name}: {(np.abs(z) < 1.96).sum()} of {len(z)} in 95% intervals; {np.abs(z).max():.1f}")
    assert np.abs(z).max() < 3.5


def test_the_truth_is_recovered(study, fit):
    truth = study.truth
    assert fit.converged
    for block in ("betas", "thetas", "nu", "D", "nu_link"):
        assert_covers(block, fit.draws(block), truth.block(block))
    ratios = fit.draws("alphas").to_numpy() / fit.draws("delta").abs().to_numpy()
    assert_covers("alphas / |delta|", ratios, truth.alphas / abs(truth.delta))
    print("alphas / |delta|", np.quantile(ratios, [0.025, 0.5, 0.975], axis=0).round(3).T)
    # Vague posteriors would cover too.
    assert (fit.draws("thetas").std()[1:] < 0.3).all()
    assert fit.draws("nu").std().item() < 0.5
    assert np.quantile(ratios[:, 1], 0.025) > 0


def test_the_errors_covariance_is_recovered(study, fit):
    """One of the 24 entries misses in this study. docs/validation.md says why."""
    assert_covers("Sigma", fit.draws("Sigma"), study.truth.block("Sigma"))


def test_the_implied_covariance_is_recovered(study, fit):
    """One of the 78 entries misses in this study. docs/validation.md says why."""
    assert_covers("implied", fit.draws("implied"), study.truth.implied()[np.tril_indices(12)])


def test_probabilities_for_new_subjects_are_calibrated(study, fit):
    """The fit's own error does not shrink with the test set, so it is added to the binomial's."""
    p = fit.predict_event(study.scans.query("id > @N"))["mean"].to_numpy()
    happened = study.births.macrosomia.to_numpy()[N:]
    for group in np.array_split(np.argsort(p), 5):
        expected, observed = p[group].mean(), happened[group].mean()
        error = np.sqrt(expected * (1 - expected) * 5 * (1 / len(p) + 1 / N))
        print(f"predicted {expected:.3f}, observed {observed:.3f}, error {error:.3f}")
        assert abs(observed - expected) < 3 * error


def gains(skewed, normal):
    """How much the skewed t errors are preferred, on the scale of a log likelihood."""
    table = pyjm.compare_jm(skewed=skewed, normal=normal, draws=250)
    change = table.loc["skewed"] - table.loc["normal"]
    print(change[["DIC", "LPML"]].round(1).to_dict(), table.mc_error.round(1).tolist())
    return np.array([-change.DIC / 2, change.LPML])


def test_the_criteria_prefer_skewed_t_errors_when_they_are_true(study, fit):
    normal = pyjm.mvglmer(fg.FORMULAS, study.scans.query("id <= @N"), errors=NORMAL)
    plain = fit.update(mixed=normal)
    assert gains(fit, plain).min() > 50


def test_and_not_when_the_errors_are_normal():
    scans = fg.simulate(400, seed=2, tails="normal", skew=None).scans
    skewed = pyjm.mvglmer(fg.FORMULAS, scans, errors=SGTN, progress=False)
    assert gains(skewed, skewed.update(errors=NORMAL)).max() < 0


def test_joint_errors_with_a_time_to_an_event():
    visits, events = simulation.panel(500, markers=2)
    rng, shape = np.random.default_rng(1), (len(visits), 2)
    # With the normal error that the visits have, these are normal errors with exponential skew.
    visits[["y0", "y1"]] += [0.5, -0.4] * (rng.exponential(size=shape) - 1)
    visits[["y0", "y1"]] += rng.normal(0, 0.3, (len(visits), 1))
    formulas = [f"y{k} ~ time + (time | id)" for k in range(2)]
    mixed = pyjm.mvglmer(formulas, visits, errors=pyjm.JointErrors(skew="exponential"))
    cox = pyjm.cox_fit("Surv(stop, event) ~ treated + age", events)
    fit = pyjm.mv_joint_model_bayes(mixed, cox, "time", progress=False)
    variance = simulation.SIGMA**2 + 0.09
    truth = {"thetas": [0.5, -0.4], "Sigma": [variance, 0.09, variance], "alphas": [-0.3, 0.5]}
    for block, values in (truth | {"gammas": list(simulation.GAMMAS.values())}).items():
        assert_covers(block, fit.draws(block), values)
