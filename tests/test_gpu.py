"""A GPU computes what the CPU does. These are skipped where JAX has none."""

import subprocess
import sys

import jax
import numpy as np
import pytest

import pyjm
from benchmarks.cases import CASES
from benchmarks.cohorts import main as write_data
from pyjm.inference.anchor import _first_frame
from pyjm.inference.target import Target

pytestmark = pytest.mark.skipif(jax.default_backend() != "gpu", reason="needs a GPU")


def assert_devices_agree(model):
    cpu, gpu = (Target(model, _first_frame(model), jax.devices(name)[0]) for name in ("cpu", "gpu"))
    gpu = gpu._but(rounds_forces=True)
    gpu.compile(chains=2)
    positions, momenta = np.random.default_rng(0).normal(0, 0.3, (2, 2, cpu.layout.size))
    points = list(map(cpu.at, positions))
    leaves = (jax.tree.leaves(point) for point in (gpu.at(positions[0]), points[0]))
    for found, expected in zip(*leaves, strict=True):
        size = np.abs(expected).max(initial=0)
        np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9 * size, equal_nan=False)

    starts = [
        (point.position, point.gradient, momentum, np.full_like(momentum, 0.01))
        for point, momentum in zip(points, momenta, strict=True)
    ]
    for target, error in (gpu.exactly(), 1e-9), (gpu, 1e-3):
        for start, (_, found) in zip(starts, target.leapfrogs(starts, 4), strict=True):
            change = cpu.exactly().leapfrog(start, 4)[1] - start[2]
            assert np.linalg.norm(found - start[2] - change) < error * np.linalg.norm(change)


@pytest.mark.parametrize("case", ["forms", "five", "competing", "sgtn"])
def test_densities_and_trajectories_are_the_cpus(case, tmp_path, unsampled):
    write_data(CASES[case], tmp_path)
    assert_devices_agree(CASES[case].fit(tmp_path)._model)


def test_and_so_they_are_with_other_families_and_interval_censoring(pbc2, pbc2_id, unsampled):
    markers = {
        "albumin ~ year + (1 | id)": "student_t",
        "platelets ~ year + (1 | id)": "negative_binomial",
        "histologic ~ year + (1 | id)": "ordinal",
    }
    mixed = pyjm.mvglmer(list(markers), pbc2, list(markers.values()))
    events = pbc2_id.assign(code=3 * (pbc2_id.status != "alive"))
    event = pyjm.survreg('Surv(years, years + 1, code, type = "interval") ~ age', events)
    assert_devices_agree(pyjm.mv_joint_model_bayes(mixed, event, "year")._model)


ON_THE_CPU = """
import jax, pyjm

visits, events = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
mixed = pyjm.mvglmer("log(serBilir) ~ year + (year | id)", visits, device="cpu")
event = pyjm.survreg('Surv(years, status != "alive") ~ age', events)
event.summary()
fit = pyjm.mv_joint_model_bayes(mixed, event, "year", device="cpu")
pyjm.survfit_jm(fit, visits.query("id == 2"))
pyjm.compare_jm(fit)
fit.simulate(2)
print(jax.devices("gpu")[0].memory_stats()["num_allocs"])
"""


def test_work_on_the_cpu_takes_none_of_the_gpus_memory():
    assert subprocess.check_output([sys.executable, "-c", ON_THE_CPU], text=True).strip() == "0"
