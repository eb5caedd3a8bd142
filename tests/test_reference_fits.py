"""The PBC models of Rizopoulos's JMbayes vignette, against estimates from elsewhere: mean (SD)."""

import numpy as np
import pytest
from comparing import reported

import pyjm

B = "log(serBilir)"
FORMS = {B: ["value", "slope"], "spiders": "area"}

# The vignette's longitudinal tables are those of mvglmer alone.
PUBLISHED_MIXED = {
    "mixed1": {
        f"{B}: (Intercept)": (0.4956, 0.0596),
        f"{B}: year": (0.1764, 0.0130),
        f"{B}: sigma": (0.3489, 0.0067),
    },
    "mixed2": {
        f"{B}: (Intercept)": (0.4967, 0.0592),
        f"{B}: year": (0.1786, 0.0129),
        f"{B}: sigma": (0.3495, 0.0068),
        "spiders: (Intercept)": (-1.6716, 0.2212),
        "spiders: year": (0.1830, 0.0303),
    },
}
# 10,000 draws from the full posterior with vague priors, by a separate NUTS implementation.
FULL_POSTERIOR = {
    "fit1": {
        "drugD-penicil": (-0.065, 0.168),
        "age": (0.0435, 0.0081),
        f"{B}_value": (1.322, 0.092),
        f"{B}: year": (0.1901, 0.0135),
        f"{B}: sigma": (0.3473, 0.0066),
    },
    "fit2": {
        f"{B}_value": (1.284, 0.099),
        "spiders_value": (0.056, 0.044),
        "spiders: (Intercept)": (-1.640, 0.223),
    },
    "fit3": {
        f"{B}_value": (1.192, 0.123),
        f"{B}_slope": (2.77, 0.96),
        "spiders_area": (-0.0085, 0.0080),
        f"{B}: year": (0.2024, 0.0142),
    },
}
PUBLISHED_FIT4 = {
    "drugD-penicil": (-0.1388, 0.3267),
    "age": (0.0412, 0.0065),
    f"{B}_value": (1.2508, 0.1168),
    f"{B}_value:drugD-penicil": (-0.0072, 0.1352),
    f"{B}_slope": (0.7845, 0.8128),
    f"{B}_slope:drugD-penicil": (0.3660, 0.6454),
    "spiders_area": (-0.0126, 0.0102),
    "spiders_area:drugD-penicil": (0.0110, 0.0131),
}


@pytest.fixture(scope="module")
def fit3(fit2):
    return fit2.update(formulas=FORMS)


def distances(fit, reference):
    """Differences of the means in reference SDs, and ratios of the SDs."""
    assert fit.converged
    table, (mean, sd) = reported(fit).loc[list(reference)], np.array(list(reference.values())).T
    return (table.PostMean - mean) / sd, table.StDev / sd


@pytest.mark.parametrize("name", PUBLISHED_MIXED)
def test_mixed_models_match_the_published_tables(request, name):
    shifts, _ = distances(request.getfixturevalue(name), PUBLISHED_MIXED[name])
    assert shifts.abs().max() < 0.3


@pytest.mark.parametrize("name", FULL_POSTERIOR)
def test_joint_models_match_the_full_posterior(request, name):
    shifts, ratios = distances(request.getfixturevalue(name), FULL_POSTERIOR[name])
    assert shifts.abs().max() < 0.25
    assert (ratios - 1).abs().max() < 0.1


def test_shrinkage_as_written_matches_the_published_table(fit3):
    fit4 = fit3.update(
        interactions={B: "~ drug", f"{B}_slope": "~ drug", "spiders_area": "~ drug"},
        priors={"shrink_alphas": True, "autoscale": False},
    )
    assert list(fit4.summary().survival.index) == list(PUBLISHED_FIT4)
    shifts, _ = distances(fit4, PUBLISHED_FIT4)
    assert shifts.abs().max() < 1


def test_the_data_have_the_published_counts():
    visits, subjects = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
    assert (len(visits), visits.spiders.count(), visits.serChol.isna().sum()) == (1945, 1887, 821)
    assert subjects.status.value_counts(sort=False).to_dict() == {
        "alive": 143,
        "transplanted": 29,
        "dead": 140,
    }
    assert list(subjects.drug.cat.categories) == ["placebo", "D-penicil"]
    assert list(subjects.id) == list(range(1, 313))
    assert (subjects.year == 0).all()
    with pytest.raises(pyjm.InputError, match=r"Did you mean 'pbc2\.id'"):
        pyjm.load_data("pbc2_id")
