"""The simulated study: the shipped files, and that its truth describes its data."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import pyjm
from data.fetal_growth import COVARIATES, FORMULAS, OUTCOMES, WEEKS, simulate, spline

LAWS = [(tails, skew) for tails in ("normal", "t") for skew in (None, "exponential", "half_normal")]
LINKS = [("probit" if tails == "normal" else tails, skew) for tails, skew in LAWS]


def test_the_generator_reproduces_the_shipped_tables():
    study = simulate()
    pd.testing.assert_frame_equal(pyjm.load_data("fetal"), study.scans)
    pd.testing.assert_frame_equal(pyjm.load_data("fetal.id"), study.births)
    assert study.births["set"].value_counts().to_dict() == {"train": 884, "test": 590}
    assert "simulated" in pyjm.load_data.__doc__


def test_the_coefficients_are_in_the_order_and_units_of_the_formulas():
    study = simulate(50, tails="normal", skew=None, Sigma=[1e-12 * np.eye(3)] * 4)
    mixed = pyjm.mvglmer(FORMULAS, study.scans)
    for k, name in enumerate(OUTCOMES):
        seen = study.scans.dropna(subset=name)
        intercept, slope = study.effects[seen["id"] - 1, k].T
        mean = mixed.model_matrix(name).to_numpy() @ study.truth.betas[k]
        np.testing.assert_allclose(seen[name], mean + intercept + slope * seen["ga"], atol=0.0051)


@pytest.mark.parametrize(("tails", "skew"), LAWS)
def test_the_implied_covariance_is_that_of_the_data(tails, skew):
    n, nu = 20_000, {"nu": 9} if tails == "t" else {}  # so that a covariance has a standard error
    study = simulate(n, tails=tails, skew=skew, missed_visits=0, missed_values=0, **nu)
    scans, truth = study.scans, study.truth
    basis = spline(scans["ga"])
    X = np.c_[basis[:, 0], scans[COVARIATES], basis[:, 1:]]
    # Move each visit along the subject's own line, to when it was due.
    early = (np.tile(WEEKS, n) - scans["ga"].to_numpy())[:, None]
    y = scans[OUTCOMES].to_numpy() - X @ truth.betas.T + early * study.effects[..., 1].repeat(4, 0)
    products = y.reshape(n, 12, 1) * y.reshape(n, 1, 12)
    assert (abs(products.mean(axis=0) - truth.implied()) < 4.5 * stats.sem(products)).all()


@pytest.mark.parametrize(
    ("link", "skew"),
    [("logit", None), *(pytest.param(*link, marks=pytest.mark.slow) for link in LINKS)],
)
def test_the_true_probabilities_are_calibrated(link, skew):
    study = simulate(8000, link=link, link_skew=skew)
    p, event = study.probabilities(), study.births["macrosomia"].to_numpy()
    assert 0.1 < event.mean() < 0.3
    for group in np.array_split(np.argsort(p), 5):
        assert abs((event - p)[group].sum()) < 4 * np.sqrt((p * (1 - p))[group].sum()) + 1


def test_overrides_are_used_or_refused():
    assert simulate(5, delta=-3, alphas=[1, 2, 3]).truth.block("alphas").tolist() == [1, 2, 3]
    assert simulate(5, D=np.eye(21)).effects.shape == (5, 3, 7)
    assert simulate(5).truth.block("Sigma").shape == (24,)
    assert simulate(5).scans.equals(simulate(5, link="logit", link_skew=None).scans)
    with pytest.raises(ValueError, match="have no nu"):
        simulate(5, tails="normal", nu=4)
    with pytest.raises(ValueError, match="Unknown parameters"):
        simulate(5, theta=[1, 1, 1])
