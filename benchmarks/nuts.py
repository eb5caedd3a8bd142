"""Two parallel chains of NumPyro's NUTS on a case's model: python -m benchmarks.nuts CASE FOLDER"""

import sys
import time
import warnings
from pathlib import Path

import jax
import numpy as np
import numpyro
from numpyro.infer import MCMC, NUTS, init_to_feasible

from benchmarks.cases import CASES


def main(case, folder):
    numpyro.set_host_device_count(2)
    with warnings.catch_warnings(action="ignore"):
        fit = case.fit(folder, draws=4, warmup=0)  # only to get at the model
    numpyro.enable_x64()
    warmup, draws = case.nuts_iterations
    kernel = NUTS(fit.numpyro_model, init_strategy=init_to_feasible)
    nuts = MCMC(kernel, num_warmup=warmup, num_samples=draws, num_chains=2, progress_bar=False)
    nuts.warmup(jax.random.key(1))
    jax.block_until_ready(nuts.post_warmup_state)
    began = time.perf_counter()
    nuts.run(nuts.post_warmup_state.rng_key)
    samples = jax.block_until_ready(nuts.get_samples(group_by_chain=True))
    seconds = time.perf_counter() - began
    judged = [samples[name] for name in fit._run.judged if name in samples]
    np.savez(folder / "nuts.npz", draws=np.concatenate(judged, -1), seconds=seconds)


if __name__ == "__main__":
    main(CASES[sys.argv[1]], Path(sys.argv[2]))
