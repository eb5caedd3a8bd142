"""A compressed term has the values of the whole one."""

import jax
import numpy as np
import pytest
import simulation as sim
from made_fits import unsampled

import pyjm
from pyjm.model.compression import CompressedPredictor, compressed


def hazard_of(visits, events, curve, terms, **options):
    mixed = pyjm.mvglmer(f"y ~ {curve} + (time | id)", visits)
    cox = pyjm.cox_fit("Surv(stop, event) ~ age", events)
    fit = unsampled(pyjm.mv_joint_model_bayes, mixed, cox, "time", formulas={"y": terms}, **options)
    return fit._model.event.hazard


@pytest.mark.parametrize(
    ("curve", "term", "baseline", "rank"),
    [
        ("time * treated", "value", "spline", 2),
        ("time", "area", "spline", 2),
        ("poly(time, 3)", "value", "spline", 4),
        ("time", "ranef", "spline", 1),
        ("time", "value", "weibull", 2),
        ("ns(time, 4)", "value", "spline", None),
        ("time", "value(lag = 1)", "spline", None),
    ],
)
def test_polynomials_are_compressed_and_nothing_changes(curve, term, baseline, rank):
    whole = hazard_of(*sim.cohort(200), curve, term, baseline=baseline)
    before, after = (h.associations[0].predictor for h in (whole, compressed(whole)))
    assert (after.shapes.shape[1] if isinstance(after, CompressedPredictor) else None) == rank
    rng = np.random.default_rng(0)
    beta, b = rng.normal(size=len(before.X)), rng.normal(size=(2, 1, len(whole.event)))
    with jax.enable_x64(True):
        np.testing.assert_allclose(after(beta, b), before(beta, b), rtol=1e-10, atol=1e-10)


def test_one_odd_subject_in_a_large_cohort_is_not_missed():
    visits, events = sim.cohort(1200)
    assert isinstance(
        hazard_of(visits, events, "time", "value").associations[0].predictor, CompressedPredictor
    )
    visits["odd"] = 1.0 * (visits.id == events.id[1::3][events.stop[1::3] > 5].iloc[0])
    term = hazard_of(visits, events, "time + odd:sin(3 * time)", "value").associations[0]
    assert not isinstance(term.predictor, CompressedPredictor)
