"""Long runs: each family gives back the truth, at the defaults, and its fit can then be used."""

from dataclasses import replace

import numpy as np
import pytest
import simulation as sim
from comparing import reported
from test_families_table import ALPHA, ROWS, SD, SLOPE, TABLE, assert_can_be_used, cohort, joint

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore:.*Pareto")]

N = 250


def assert_recovers(fit, row, phi):
    name = row.response.format("y")
    own = {"(Intercept)": row.intercept, "time": SLOPE, **phi}
    truth = {f"{name}: {key}": value for key, value in own.items()}
    truth |= {"D[1, 1]": SD**2, f"{name}_value": ALPHA, **sim.GAMMAS}
    table = reported(fit).loc[list(truth)]
    errors = (table.PostMean - list(truth.values())) / table.StDev
    print(f"{errors.abs().max():.2f} SD;", *str(fit.summary()).splitlines()[-3:])
    assert fit.converged
    assert errors.abs().max() < 3.5


@pytest.mark.parametrize("row", ROWS, ids=list(TABLE))
def test_the_truth_is_recovered(row, tmp_path):
    visits, events = cohort(N, y=row)
    fit = joint(visits, events, {"y": row})
    assert_recovers(fit, row, row.phi)
    criteria = assert_can_be_used(fit, visits, {"y": row}, tmp_path)
    assert abs(criteria.WAIC - criteria.DIC) < 10


@pytest.mark.parametrize(
    ("truth", "family", "near_the_limit"),
    [
        ("gaussian", "student_t", {"df": (15, np.inf)}),
        ("binomial(link = logit)", "beta_binomial", {"precision": (50, np.inf)}),
        ("poisson", "negative_binomial", {"size": (20, np.inf)}),
        ("poisson", "overdispersed_poisson", {"dispersion": (1, 1.1)}),
        ("poisson", "zero_inflated_poisson", {"zero probability": (0, 0.02)}),
        ("poisson", "zero_inflated_negative_binomial", {"size": (20, np.inf)}),
    ],
)
def test_a_parameter_that_is_not_needed_does_no_harm(truth, family, near_the_limit):
    row = replace(TABLE[truth], family=family)
    fit = joint(*cohort(N, y=row), {"y": row})
    assert_recovers(fit, row, {})
    for name, (low, high) in near_the_limit.items():
        assert low < fit.draws("shapes").filter(like=name).median().item() < high


def test_gross_outliers_under_student_t():
    row = TABLE["student_t"]
    visits, events = cohort(N, y=row)
    visits.loc[::100, "y"] = 99_999
    fit = joint(visits, events, {"y": row})
    assert_recovers(fit, row, {})
    assert 0.25 < fit.draws("sigmas").mean().item() < row.phi["sigma"]
    assert fit.draws("shapes").mean().item() < 2
