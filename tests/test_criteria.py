"""The information criteria: by hand, against exact answers and against ArviZ."""

import arviz as az
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose
from scipy import stats

from pyjm import InputError
from pyjm.analysis import criteria as module
from pyjm.analysis.criteria import criteria


def normal_mean(y, draws):
    """Log likelihoods of N(μ, 1) under a flat prior, at exact draws of μ and at their mean."""
    mu = np.random.default_rng(1).normal(y.mean(), len(y) ** -0.5, size=(draws, 1))
    return stats.norm.logpdf(y, mu), stats.norm.logpdf(y, mu.mean())


def test_by_hand():
    # One subject's likelihood is 1/2 or 1/8, equally often. The other's is always 1/4.
    result = criteria(np.log([[1 / 2, 1 / 4], [1 / 8, 1 / 4]] * 20), np.log([1 / 3, 1 / 4]))
    p_dic, p_waic = 2 * np.log(4 / 3), np.log(2) ** 2 * 40 / 39
    expected = {
        "DIC": 2 * np.log(12) + 2 * p_dic,
        "pD": p_dic,
        "WAIC": -2 * np.log(5 / 16 / 4) + 2 * p_waic,
        "pWAIC": p_waic,
        "LPML": np.log(1 / 5 / 4),
        "LOO": 2 * np.log(20),  # the tails are flat, so nothing is smoothed
        "LOO_se": 2 * np.log(5 / 4),
        "pLOO": np.log(25 / 16),
    }
    assert result.totals == pytest.approx(expected, abs=1e-12)
    assert list(result.pointwise) == ["DIC", "WAIC", "LPML", "LOO", "pareto_k"]
    assert list(result.pointwise["pareto_k"]) == [0, 0]


def test_loo_and_lpml_estimate_exact_leave_one_out():
    y, draws = stats.norm.ppf((np.arange(20) + 0.5) / 20), 20_000
    log_p, at_mean = normal_mean(y, draws)
    result = criteria(log_p, at_mean)
    exact = stats.norm.logpdf(y, (y.sum() - y) / 19, np.sqrt(20 / 19))
    error = stats.variation(np.exp(-log_p)) / np.sqrt(draws)
    assert (abs(result.pointwise["LPML"] - exact) < 4 * error).all()
    assert (abs(result.pointwise["LOO"] / -2 - exact) < 4 * error).all()
    assert result.totals["pD"] == pytest.approx(1, abs=4 * np.sqrt(2 / draws))


@pytest.mark.filterwarnings("ignore:Estimated shape parameter", "ignore:For one or more samples")
@pytest.mark.parametrize("draws", [100, 1000, 4000])
def test_psis_equals_arviz(draws):
    log_p, at_mean = normal_mean(np.append(np.linspace(-2, 2, 11), [6, 15]), draws)
    groups = {"posterior": {"mu": log_p[None, :, 0]}, "log_likelihood": {"y": log_p[None]}}
    is_old = az.__version__.startswith("0.")
    data = az.from_dict(**groups) if is_old else az.from_dict(groups)
    # ArviZ 1 rounds the tail's length of 3√(draws/reff) down, where 0.23 rounds it up.
    reff = 1.0 if is_old else 9 * draws / (np.ceil(3 * np.sqrt(draws)) + 0.5) ** 2
    loo, result = az.loo(data, pointwise=True, reff=reff), criteria(log_p, at_mean)
    assert result.pointwise["pareto_k"].max() > 0.7
    assert_allclose(result.pointwise["pareto_k"], loo.pareto_k, atol=1e-10, rtol=0)
    assert_allclose(result.pointwise["LOO"] / -2, loo.loo_i if is_old else loo.elpd_i, rtol=1e-10)
    assert_allclose(result.totals["pLOO"], loo.p_loo if is_old else loo.p, rtol=1e-10)
    # ArviZ 0.23 divides the variance by n, where ArviZ 1 and pyjm divide it by n - 1.
    assert_allclose(result.totals["LOO_se"], 2 * loo.se * np.sqrt(13 / (13 - is_old)), rtol=1e-10)


def test_blocks_of_subjects_change_nothing(monkeypatch):
    arguments = normal_mean(np.linspace(-2, 2, 7), 100)
    whole = criteria(*arguments)
    monkeypatch.setattr(module, "_CELLS", 300)
    assert_allclose(criteria(*arguments).pointwise, whole.pointwise, rtol=1e-12)


def test_a_subject_ruled_by_one_draw_is_flagged():
    log_p = np.append(np.linspace(-2, -1, 99), -5000)[:, None]
    result = criteria(log_p, [-1])
    assert result.pointwise["pareto_k"].item() == np.inf
    assert result.totals["LOO"] == pytest.approx(2 * (5000 - np.log(100)))


@settings(derandomize=True, deadline=None, max_examples=60, database=None)
@given(arrays(int, (40, 3), elements=st.integers(-400, 0)), st.sampled_from([2**-20, 2**-6, 8]))
def test_laws(whole_numbers, scale):
    log_p = whole_numbers * float(scale)
    result = criteria(log_p, log_p.max(axis=0))
    assert np.isfinite(list(result.totals.values())).all()
    assert result.pointwise.notna().all(axis=None)
    assert min(result.totals[name] for name in ("pD", "pWAIC", "pLOO")) > -1e-9
    # Reordering changes nothing, and a constant factor in the likelihood shifts each criterion.
    moved = criteria(log_p[::-1, ::-1] - 1024, log_p.max(axis=0)[::-1] - 1024)
    expected = result.pointwise[::-1] + 1024 * np.array([2, 2, -1, 2, 0])
    assert_allclose(moved.pointwise, expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("log_p", "at_mean", "message"),
    [
        (np.zeros((30, 2)), np.zeros(3), "must have the shapes"),
        (np.zeros((10, 2)), np.zeros(2), "at least 25 draws, not 10"),
        (np.full((30, 2), [0, -np.inf]), np.zeros(2), "not finite for 1 subject,"),
        (np.zeros((30, 2)), np.full(2, np.nan), "not finite for 2 subjects"),
    ],
)
def test_bad_input(log_p, at_mean, message):
    with pytest.raises(InputError, match=message):
        criteria(log_p, at_mean)
