"""Time cases in fresh processes, one at a time: python -m benchmarks [CASE ...]

Rscript must be on the path, with JMbayes2 installed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import CASES
from benchmarks.processes import run_r, timed, write_data
from pyjm.inference.diagnostics import MIN_ESS, diagnose


def time_pyjm(name, folder):
    seconds, gigabytes = timed(sys.executable, "-m", "benchmarks.fit", name, folder)
    result = json.loads((folder / "pyjm.json").read_text())
    if not result["converged"]:
        sys.exit(f"pyjm did not converge on {name}")
    return {"pyjm s": seconds, "import s": result["import"], "ESS": result["ess"], "GB": gigabytes}


def time_peer(name, folder):
    seconds, _ = run_r("jmbayes2.R", name, folder, CASES[name].peer_iterations)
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
