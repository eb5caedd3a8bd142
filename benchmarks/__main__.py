"""Time cases in fresh processes, one at a time: python -m benchmarks [CASE ...]

Rscript must be on the path, with JMbayes2 installed.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pyjm
from benchmarks.cases import CASES
from pyjm.inference.diagnostics import MIN_ESS, diagnose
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


def time_pyjm(name, folder):
    seconds, gigabytes = timed(sys.executable, "-m", "benchmarks.fit", name, folder)
    result = json.loads((folder / "pyjm.json").read_text())
    if not result["converged"]:
        sys.exit(f"pyjm did not converge on {name}")
    return {"pyjm s": seconds, "import s": result["import"], "ESS": result["ess"], "GB": gigabytes}


def time_peer(name, folder):
    script = ROOT / "benchmarks" / "jmbayes2.R"
    # Its two chains would fight a threaded BLAS for the cores, and run several times slower.
    threads = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"}
    seconds, _ = timed("Rscript", script, name, folder, CASES[name].peer_iterations, **threads)
    sampling, columns, version = (folder / "jmbayes2.txt").read_text().split()
    draws = np.stack(
        [np.fromfile(folder / f"chain{c}.bin").reshape(-1, int(columns)) for c in (1, 2)]
    )
    ess = diagnose(draws[..., np.ptp(draws, axis=(0, 1)) > 0]).ess_bulk.min()
    scaled = seconds + float(sampling) * (MIN_ESS / ess - 1)
    return {"JMbayes2": version, "its run s": seconds, "its ESS": ess, "its scaled s": scaled}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    names = parser.parse_args().cases or list(CASES)
    if unknown := set(names) - set(CASES):
        parser.error(f"unknown case {', '.join(unknown)}")
    rows = {}
    for name in names:
        with tempfile.TemporaryDirectory() as path:
            write_data(CASES[name].data, Path(path))
            rows[name] = time_pyjm(name, Path(path)) | time_peer(name, Path(path))
        print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame.from_dict(rows, orient="index")
    table["times faster"] = table["its scaled s"] / table["pyjm s"]
    print(table.round(1).to_string())
    print(f"Geometric mean: {np.exp(np.log(table['times faster']).mean()):.1f} times faster")


if __name__ == "__main__":
    main()
