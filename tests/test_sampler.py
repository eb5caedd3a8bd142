"""The whitening, the diagnostics and the chains."""

import _thread
import os
import signal
import subprocess
import sys
import threading
import time
import tracemalloc
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import jax
import numpy as np
import pandas as pd
import pytest
import simulation
from comparing import assert_same_posterior, estimates_from_numpyro, reported
from hypothesis import given, settings
from hypothesis import strategies as st
from jax.test_util import check_grads
from numpyro.infer import MCMC, NUTS
from numpyro.infer.util import potential_energy

import pyjm
from pyjm.inference import diagnostics, hmc, sampler, target
from pyjm.inference.conditional import unwhiten
from pyjm.inference.density import Point, evaluate
from pyjm.inference.warmup import start_chain


@pytest.mark.parametrize(("q", "n"), [(1, 3), (4, 5), (9, 1)])
def test_unwhitening_equals_lapack_and_has_the_right_gradient(q, n):
    rng = np.random.default_rng(q)
    A, r, z = rng.normal(size=(q, q, n)), rng.normal(size=(q, n)), rng.normal(size=(q, n))

    def precision(A):
        return (A[:, None] * A).sum(axis=2) + np.eye(q)[..., None]

    with jax.enable_x64(True):
        function = jax.jit(lambda A, r, z: unwhiten(precision(A), r, z))
        x, log_jacobian = map(np.asarray, function(A, r, z))
        check_grads(function, (A, r, z), order=1, modes=["rev"], eps=1e-6)
    P = precision(A).T
    L = np.linalg.cholesky(P)
    expected = np.linalg.solve(P, r.T[..., None]) + np.linalg.solve(L.mT, z.T[..., None])
    np.testing.assert_allclose(x, expected[..., 0].T, rtol=1e-10)
    assert log_jacobian == pytest.approx(-np.linalg.slogdet(L)[1].sum())


def test_the_whitened_density_is_the_models_times_the_jacobian():
    visits, events = simulation.cohort(25)
    mixed = pyjm.mvglmer(
        ["y ~ time + (time | id)", "count ~ (1 | id)"], visits, ["gaussian", "poisson"]
    )
    cox = pyjm.cox_fit("Surv(stop, event) ~ age", events)
    with pytest.warns(pyjm.ConvergenceWarning):
        fit = pyjm.mv_joint_model_bayes(mixed, cox, "time", draws=4, warmup=0, progress=False)
    whitened = fit._run.target
    layout, gaps = whitened.layout, []
    for position in np.random.default_rng(0).normal(0, 0.5, (3, layout.size)):
        point, nudges = whitened.at(position), 1e-5 * np.eye(layout.size)
        up, down = ([whitened.at(position + s * nudge) for nudge in nudges] for s in (1, -1))
        jacobian = np.array([a.values - b.values for a, b in zip(up, down, strict=True)]) / 2e-5
        slopes = [(a.log_density - b.log_density) / 2e-5 for a, b in zip(up, down, strict=True)]
        np.testing.assert_allclose(point.gradient, slopes, rtol=1e-5, atol=1e-6)
        values = {
            n: point.values[span].reshape(layout.shapes[n]) for n, span in layout.spans.items()
        }
        with jax.enable_x64(True):
            plain = -float(potential_energy(fit._model.__call__, (), {}, values))
        gaps.append(point.log_density - plain - np.linalg.slogdet(jacobian)[1])
    assert np.ptp(gaps) < 1e-6


def test_the_model_for_other_kernels_has_the_same_density(fit1):
    """Up to the Jacobian of measuring the spline's rough modes in their prior SDs."""
    model, rng, gaps = fit1._model, np.random.default_rng(0), []
    is_rough, precision = model.event.governs[:, 0] > 0, model.event.coefficients.precision
    for _ in range(3):
        values = {name: rng.normal(0, 0.2, value.shape) for name, value in model.start.items()}
        scale = np.where(is_rough, (precision * 1000 * np.exp(values["smoothing"])) ** -0.5, 1)
        free = values.pop("hazard")
        with jax.enable_x64(True):
            own = potential_energy(model.__call__, (), {}, values | {"hazard": free * scale})
            public = potential_energy(
                fit1.numpyro_model, (), {}, values | {"hazard_decentered": free}
            )
            gaps.append(float(own - public) - np.log(scale).sum())
    np.testing.assert_allclose(gaps, 0, atol=1e-7)


def run_nuts(fit, draws):
    """As a user would, with NumPyro's defaults."""
    sizes = {"num_warmup": 700, "num_samples": draws, "num_chains": 2}
    with jax.enable_x64(True):
        nuts = MCMC(NUTS(fit.numpyro_model), **sizes, chain_method="sequential", progress_bar=False)
        nuts.run(jax.random.key(1))
        return jax.tree.map(np.asarray, nuts.get_samples(group_by_chain=True))


@pytest.mark.slow
def test_plain_nuts_agrees_on_the_two_marker_model(fit2):
    ours = reported(fit2.extend(1000))
    assert_same_posterior(ours, estimates_from_numpyro(run_nuts(fit2, 6500), ours))


@settings(derandomize=True, deadline=None, max_examples=30)
@given(st.integers(1, 4), st.integers(40, 300), st.floats(-0.8, 0.95), st.booleans())
def test_diagnostics_equal_arvizs(chains, length, correlation, has_ties):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import arviz
    draws = np.random.default_rng(length).normal(size=(chains + 1, length))
    for t in range(1, length):
        draws[:, t] += correlation * draws[:, t - 1]
    draws = np.round(draws, 1) if has_ties else draws
    found = [
        *diagnostics.diagnose(draws[..., None]),
        diagnostics.monte_carlo_error(draws[..., None]),
    ]
    expected = [
        arviz.rhat(draws),
        arviz.ess(draws, method="bulk"),
        # ArviZ's own quantile can round to just under a tied value, and so leave the ties out.
        min(arviz.ess(1.0 * (draws <= q), method="mean") for q in np.quantile(draws, [0.05, 0.95])),
        arviz.mcse(draws, method="mean"),
    ]
    np.testing.assert_allclose(np.ravel(found), np.ravel(expected), rtol=1e-8)


class Wall:
    """A standard normal that meets an exponential wall, as a subject's random effect can."""

    is_batched = False

    @staticmethod
    def at(x):
        wall = np.exp(12 * x)
        return Point(x, -(x[0] ** 2) / 2 - wall[0], -x - 12 * wall, None, None, None)

    def leapfrogs(self, starts, steps):
        ((x, gradient, momentum, size),) = starts
        for _ in range(steps):
            momentum = momentum + size / 2 * gradient
            point = self.at(x + size * momentum)
            x, gradient = point.position, point.gradient
            momentum = momentum + size / 2 * gradient
        return [(point, momentum)]


def test_taking_finer_steps_at_a_wall_leaves_the_posterior_exact():
    tuning, results = hmc.Tuning(step_size=0.5, duration=1.5, scales=np.ones(1)), []
    chain = hmc.Chain(Wall.at(np.array([-1.0])), np.random.default_rng(0))
    hmc.advance(Wall(), tuning, [chain], 40_000, [results.append])
    assert np.mean([result.steps > tuning.steps for result in results]) > 0.1
    assert not any(result.diverged for result in results)
    grid = np.linspace(-8, 1, 9001)
    density = np.exp(-(grid**2) / 2 - np.exp(12 * grid))
    draws = np.array([result.point.position for result in results])[None]
    for statistic in (lambda x: x, np.square, lambda x: 1.0 * (x > -0.1005)):
        expected = np.average(statistic(grid), weights=density)
        error = diagnostics.monte_carlo_error(statistic(draws))[0]
        assert abs(statistic(draws).mean() - expected) < 4 * error


class Normal(Wall):
    @staticmethod
    def at(x):
        return Point(x, -np.square(x - 1).sum() / 2, 1 - x, None, None, None)


def test_a_unit_normal_is_followed_exactly_with_long_steps():
    tuning, results = hmc.Tuning(step_size=0.8, duration=1.5, scales=np.ones(5000)), []
    chain = hmc.Chain(Normal.at(np.zeros(5000)), np.random.default_rng(0))
    hmc.advance(Normal(), tuning, [chain], 30, [results.append])
    assert min(result.acceptance for result in results) > 1 - 1e-9
    assert results[-1].point.position.var() == pytest.approx(1, abs=0.08)


def test_rounded_forces_are_close_and_reversible(fit1):
    exact, point = fit1._run.target, fit1._run.chains[0].point
    rounded = exact._but(rounds_forces=True)
    assert rounded.checked_at(point.position).rounds_forces
    momentum = np.random.default_rng(0).normal(size=len(point.position))
    step = np.full_like(momentum, 0.3)
    end, last = rounded.leapfrog((point.position, point.gradient, momentum, step), 6)
    usual, _ = exact.leapfrog((point.position, point.gradient, momentum, step), 6)
    assert 0 < np.abs(end.position - usual.position).max() < 1e-2
    assert end.log_density == exact.at(end.position).log_density
    back, _ = rounded.leapfrog((end.position, end.gradient, -last, step), 6)
    np.testing.assert_allclose(back.position, point.position, atol=1e-10)


def test_forces_are_not_rounded_where_sums_cancel(fit1, pbc2, monkeypatch):
    monkeypatch.setattr(target, "_COSTLY", 0)
    assert short(fit1, draws=4, warmup=10)._run.target.rounds_forces
    noise = 1e-4 * np.random.default_rng(0).normal(size=len(pbc2))
    lines = pbc2.assign(y=np.sin(pbc2.id) + np.cos(pbc2.id) * pbc2.year + noise)
    mixed = pyjm.mvglmer("y ~ year + (year | id)", lines)
    fit = short(fit1, mixed=mixed, draws=4, warmup=10)
    point = fit._run.chains[0].point
    assert not fit._run.target._but(rounds_forces=True).checked_at(point.position).rounds_forces


def test_models_can_be_traced_in_several_threads_at_once(fit1):
    own = fit1._run.target

    def traced(_):
        with jax.enable_x64(True):
            arguments = own._model, own._frame, np.zeros(own.layout.size)
            return jax.eval_shape(lambda *given: evaluate.__wrapped__(*given), *arguments)

    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(traced, range(2))
    assert first == second


def test_a_batch_of_chains_gives_the_draws_of_threads(fit1, monkeypatch):
    """A GPU's path, on the CPU."""
    threads = short(fit1, draws=8, warmup=12)
    monkeypatch.setattr(target, "THREADED", ())
    sizes, leapfrogs = set(), target.Target.leapfrogs

    def watched(self, starts, steps):
        sizes.add(len(starts))
        return leapfrogs(self, starts, steps)

    monkeypatch.setattr(target.Target, "leapfrogs", watched)
    batched = short(fit1, draws=8, warmup=12)
    assert max(sizes) == 4
    for block in ("alphas", "betas", "D"):
        gaps = (batched.draws(block) - threads.draws(block)) / fit1.draws(block).std()
        assert gaps.abs().max(axis=None) < 1e-6

    # Rounded forces differ in their last digit, which whole chains would magnify.
    rounded, step = fit1._run.target._but(rounds_forces=True), fit1._run.tuning.scales / 2
    points = [chain.point for chain in fit1._run.chains]
    starts = [(p.position, p.gradient, p.position[::-1], step) for p in points]
    for start, (end, _) in zip(starts, rounded.leapfrogs(starts, 4), strict=True):
        np.testing.assert_allclose(end.position, rounded.leapfrog(start, 4)[0].position, atol=1e-3)


def test_a_doubly_exponential_hazard_converges(fit1):
    assert fit1.update(trans_funs={"log(serBilir)": "exp"}).converged


def short(fit, **changes):
    with pytest.warns(pyjm.ConvergenceWarning):
        return fit.update(**{"draws": 30, "warmup": 30} | changes)


def test_the_seed_decides_the_draws(fit1):
    first = short(fit1).draws("alphas")
    pd.testing.assert_frame_equal(first, short(fit1).draws("alphas"), check_exact=True)
    assert not np.isin(short(fit1, seed=2).draws("alphas"), first).any()
    assert first.groupby("chain").mean().nunique().item() == 4


def test_extending_continues_the_chains_and_changes_nothing(fit1):
    fit = short(fit1)
    with pytest.warns(pyjm.ConvergenceWarning):
        longer, again = fit.extend(20), fit.extend(20)
    at_once = short(fit1, draws=50)
    assert len(fit.draws("D")) == 120
    pd.testing.assert_frame_equal(longer.draws("D"), at_once.draws("D"), check_exact=True)
    pd.testing.assert_frame_equal(longer.draws("D"), again.draws("D"), check_exact=True)
    pd.testing.assert_frame_equal(longer.ranef(), at_once.ranef())
    assert not longer.converged
    assert longer.extend(600).converged


def test_a_short_run_warns_and_names_parameters(fit1):
    with pytest.warns(pyjm.ConvergenceWarning, match=r"\(Rhat .*, ESS \d+\).*extend") as caught:
        fit = fit1.update(draws=20, chains=2)
    assert caught[0].filename == __file__
    assert "converged: NO" in str(fit.summary())


def test_sampling_goes_on_until_the_rule_is_met_or_the_cap(fit1, monkeypatch):
    monkeypatch.setattr(sampler, "_FIRST_DRAWS", 100)
    fit = fit1.update(chains=2)
    table = reported(fit)
    assert len(fit.draws("D")) > 400
    assert table.Rhat.max() <= 1.01
    assert table[["ESS_bulk", "ESS_tail"]].min(axis=None) >= 400
    monkeypatch.setattr(sampler, "_CAP", 260)
    with pytest.warns(pyjm.ConvergenceWarning):
        assert len(fit.update().draws("D")) == 260


def test_a_run_that_cannot_converge_within_the_cap_stops_early(fit1, monkeypatch):
    monkeypatch.setattr(sampler, "_CAP", 6000)
    monkeypatch.setattr(sampler, "MIN_ESS", 10**6)
    monkeypatch.setattr(diagnostics, "MIN_ESS", 10**6)
    with pytest.warns(pyjm.ConvergenceWarning):
        assert len(fit1.update().draws("D")) == 2000


def test_divergences_are_counted_and_never_pass(fit1):
    tuning = replace(fit1._run.tuning, step_size=50.0, duration=400.0)
    run = sampler.extend(replace(fit1._run, tuning=tuning), fit1._model, fit1._record.settings, 4)
    assert run.divergences == 16
    assert run.diagnostics.passed.all()
    assert not run.converged


def test_chains_start_more_widely_than_the_posterior(fit1):
    rng = np.random.default_rng(0)
    starts = [start_chain(fit1._run.target, rng).point.reported for _ in range(200)]
    for block in ("gammas", "alphas", "betas", "sigmas", "D"):
        assert (
            np.std([start[block] for start in starts], axis=0) > 1.5 * fit1.draws(block).std()
        ).all()


def test_a_model_of_the_same_shape_compiles_nothing(fit1, sgtn, pbc2, caplog):
    other = pyjm.mvglmer("albumin ~ year + (year | id)", pbc2)
    jax.config.update("jax_log_compiles", True)  # in every thread
    try:
        short(fit1, mixed=other, priors={"D_lkj": 3}, seed=5)
        short(sgtn, at=37, priors={"delta_var": 9}, draws=4, warmup=20, seed=5)
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text
    finally:
        jax.config.update("jax_log_compiles", False)


def test_memory_does_not_grow_with_draws_times_subjects(fit1):
    def peak(draws):
        tracemalloc.start()
        sampler.extend(fit1._run, fit1._model, fit1._record.settings, draws)
        _, found = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return found

    of_effects = fit1._run.b_sums[0].nbytes
    assert (peak(220) - peak(20)) / (4 * 200) < of_effects / 2


def test_the_users_precision_is_left_alone(fit1):
    assert jax.numpy.ones(1).dtype == np.float32
    assert fit1.draws("betas").dtypes.eq(np.float64).all()


def test_an_interrupt_stops_the_chains(fit1):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    threads = threading.active_count()
    threading.Timer(0.5, _thread.interrupt_main).start()
    with pytest.raises(KeyboardInterrupt):
        fit1.extend(20_000)  # which would take half a minute
    time.sleep(0.2)
    assert threading.active_count() <= threads + 1  # tqdm keeps one to watch its bars


def test_progress_is_shown_only_on_request(fit1, capsys):
    short(fit1)
    assert capsys.readouterr() == ("", "")
    short(fit1, progress=True)
    assert "Sampling" in capsys.readouterr().err


@pytest.mark.parametrize("device", ["cpu", "gpu"])
def test_a_device_is_used_or_refused(fit1, device):
    if device in ("cpu", jax.default_backend()):
        assert f"on the {device.upper()}" in str(short(fit1, device=device).summary())
    else:
        with pytest.raises(pyjm.InputError, match="JAX sees no such device"):
            fit1.update(device=device)


ON_CORES = """
import hashlib, os, sys
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[: int(sys.argv[1])])
import pyjm, simulation
visits, events = simulation.cohort(int(sys.argv[2]))
mixed = pyjm.mvglmer(["y ~ time + (time | id)", "yes ~ (1 | id)"], visits, ["gaussian", "binomial"])
cox = pyjm.cox_fit("Surv(stop, event) ~ treated + age", events)
fit = pyjm.mv_joint_model_bayes(mixed, cox, "time", draws=10, warmup=10, progress=False)
print(hashlib.sha256(fit.draws("alphas").to_numpy().tobytes()).hexdigest())
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs Linux")
@pytest.mark.parametrize("subjects", [300, 5000])
def test_the_draws_do_not_depend_on_the_number_of_cores(subjects):
    def digest(cores):
        command = [sys.executable, "-W", "ignore", "-c", ON_CORES, str(cores), str(subjects)]
        return subprocess.check_output(command, cwd=os.path.dirname(__file__))

    assert digest(1) == digest(64)
