"""Check that a GPU gives the CPU's posterior, and time it: python -m benchmarks.gpu

With ``cpu`` as its argument it runs the same check on the CPU, with the chains batched as on a GPU.
"""

import os
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

from benchmarks.cases import CASES
from benchmarks.processes import write_data
from pyjm.inference import target
from tests.comparing import assert_same_posterior, reported


def main(device="gpu"):
    target.find_device(device)
    for name in ("two", "probit"):
        with tempfile.TemporaryDirectory() as folder:
            write_data(name, folder)
            threads = CASES[name].fit(Path(folder), device="cpu", draws=1000)
            with patch.object(target, "THREADED", ()):
                batched = CASES[name].fit(Path(folder), device=device, draws=1000, seed=2)
        assert_same_posterior(reported(threads), reported(batched))
        print(f"{name}: the same posterior, within Monte Carlo error", flush=True)
    if device == "gpu":
        # This process holds most of the GPU's memory, which the timed ones need.
        arguments = ["--peer", "none", "--device", "gpu", "two", "large", "largest"]
        os.execv(sys.executable, [sys.executable, "-m", "benchmarks", *arguments])


if __name__ == "__main__":
    main(*sys.argv[1:])
