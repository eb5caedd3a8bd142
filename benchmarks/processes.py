"""Give both programs the same data, and time them as processes."""

import os
import subprocess
import sys
import time
from pathlib import Path

import pyjm
from tests import simulation

ROOT = Path(__file__).parent.parent
PEER_TABLES = {"aids": ("aids", "aids.id"), "prothro": ("prothro", "prothros")}


def write_data(source, folder):
    paths = [folder / "visits.csv", folder / "events.csv"]
    if source in PEER_TABLES:
        for table, path in zip(PEER_TABLES[source], paths, strict=True):
            code = f"write.csv(JMbayes2::{table}, commandArgs(TRUE), row.names = FALSE)"
            subprocess.run(["Rscript", "-e", code, path], check=True)
        return
    if source == "pbc":
        tables = pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
    else:
        visits, events = simulation.cohort(
            5000, lambda s, t: 1.2 * s.level(t) + 0.05 * s.log_odds(t)
        )
        tables = visits, events.astype({"event": int})
    for table, path in zip(tables, paths, strict=True):
        table.to_csv(path, index=False)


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
