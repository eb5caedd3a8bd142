"""Give both programs the same data, and time them as processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

ROOT = Path(__file__).parent.parent


def write_data(name, folder):
    """In a process of its own: a child inherits its parent's peak memory."""
    timed(sys.executable, "-m", "benchmarks.cohorts", name, folder)


def timed(*command, **environment):
    """Wall seconds and peak gigabytes of a process."""
    start = time.perf_counter()
    process = subprocess.Popen(
        map(str, command), cwd=ROOT, env=os.environ | environment, stdout=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20


def run_r(script, *arguments):
    # The peer's two chains would fight a threaded BLAS for the cores, and run several times slower.
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    return timed("Rscript", ROOT / "benchmarks" / script, *arguments, **threads)
