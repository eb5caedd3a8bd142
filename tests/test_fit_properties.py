"""Properties of whole fits over generated models: row order, units, and saving and loading."""

import jax
import numpy as np
import pandas as pd
import simulation as sim
from comparing import assert_same_model
from hypothesis import given, settings
from hypothesis import strategies as st
from made_fits import unsampled

import pyjm
from pyjm.fits.naming import block_names
from pyjm.inference.sampler import Draws

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=25)
VISITS, EVENTS = sim.cohort(80)
CURVES = ["time", "ns(time, 2)", "poly(time, 2)", "time + I(time^2)", "time * arm"]
models = st.fixed_dictionaries(
    {
        "curve": st.sampled_from(CURVES),
        "other": st.sampled_from([None, ("yes", "binomial"), ("count", "negative_binomial")]),
        "covariates": st.sampled_from(["1", "age", "arm * age", "ns(age, 2) + strata(arm)"]),
        "terms": st.sampled_from([["value"], ["value", "slope"], ["area"], ["ranef"]]),
        "interaction": st.sampled_from([None, "~ arm", "~ 0 + tve(stop, df = 3)"]),
        "baseline": st.sampled_from(["spline", "weibull", "piecewise"]),
    }
)
units = st.floats(-6, 6).map(lambda power: 10**power)
labels = st.lists(
    st.text("ab<$é'\\\" 1", min_size=1).map("x{}x".format), min_size=2, max_size=2, unique=True
)


def tables(levels=("a", "b")):
    return [t.assign(arm=pd.Categorical.from_codes(t.treated, levels)) for t in (VISITS, EVENTS)]


def built(visits, events, curve, other, covariates, terms, interaction, baseline):
    markers = {f"y ~ {curve} + (time | id)": "gaussian"}
    if other:
        markers[f"{other[0]} ~ time + (1 | id)"] = other[1]
    mixed = pyjm.mvglmer(list(markers), visits, list(markers.values()))
    cox = pyjm.cox_fit(f"Surv(stop, event) ~ {covariates}", events)
    options = {"formulas": {"y": terms}, "baseline": baseline}
    if interaction and "value" in terms:
        options["interactions"] = {"y": interaction}
    return unsampled(pyjm.mv_joint_model_bayes, mixed, cox, "time", **options)


@seeded
@given(models, st.integers(0, 2**31))
def test_row_order_plays_no_part(model, seed):
    shuffled = [table.sample(frac=1, random_state=seed) for table in tables()]
    assert_same_model(built(*shuffled, **model), built(*tables(), **model), rtol=0)


def standardised(fit):
    """The priors and the hazard as the sampler sees them, at an arbitrary point."""
    event, markers = fit._model.event, fit._model.longitudinal
    rng, prior = np.random.default_rng(0), event.coefficients
    c, b = rng.normal(0, 0.1, len(prior.mean)), rng.normal(size=(len(markers.random_basis), 80))
    betas = [rng.normal(size=marker.p) for marker in markers.markers]
    effects = np.split(b, np.cumsum([marker.q for marker in markers.markers])[:-1])
    with jax.enable_x64(True), jax.disable_jit():
        log_hazard = event.hazard.log_hazard(
            prior.in_user_units(c), event.hazard.term_values(betas, effects)
        )
        P, r = markers.markers[0].quadratic(betas[0], markers.sigma_unit[:1])
        parts = [
            event.hazard.cumulative(log_hazard),
            prior.precision,
            markers.betas.precision,
            P,
            r,
        ]
    return np.concatenate([np.ravel(part) for part in parts])


@settings(seeded, max_examples=12)
@given(models, units, units, units)
def test_units_play_no_part(model, of_time, of_marker, of_age):
    visits, events = tables()
    other = built(
        visits.assign(time=visits.time * of_time, y=visits.y * of_marker),
        events.assign(stop=events.stop * of_time, age=(events.age + 1900) * of_age),
        **model,
    )
    expected = standardised(built(visits, events, **model))
    np.testing.assert_allclose(standardised(other), expected, rtol=1e-5, atol=1e-5)


@seeded
@given(model=models, levels=labels, with_data=st.booleans())
def test_a_saved_fit_comes_back_whole(tmp_path_factory, model, levels, with_data):
    fit, rng = built(*tables(levels), **model), np.random.default_rng(0)
    sizes = {block: len(names) for block, names in block_names(fit._record).items()}
    draws = {block: rng.uniform(size=(2, 10, size)) for block, size in sizes.items()}
    effects = rng.normal(size=(2, *fit._model.start["b"].shape))
    fit._finished = Draws(draws, {"diverging": np.zeros((2, 10), bool)}, 0, 0.0, "cpu", effects)
    path = tmp_path_factory.mktemp("saved") / "fit.pyjm"
    fit.save(path, include_data=with_data)
    loaded = pyjm.load_fit(path, *([] if with_data else tables(levels)))
    assert str(loaded.summary()) == str(fit.summary())
    assert_same_model(loaded, fit, rtol=0)
    if with_data:
        pd.testing.assert_frame_equal(loaded.ranef(), fit.ranef())
