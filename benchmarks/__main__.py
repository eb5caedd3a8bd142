"""Time cases in fresh processes, one at a time: python -m benchmarks [CASE ...]

The peer is JMbayes2 if Rscript is on the path, and otherwise NumPyro's NUTS on pyjm's model.
"""

import argparse
import json
import shutil
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import CASES, HEADLINE
from benchmarks.cohorts import PEER_TABLES
from benchmarks.processes import run_r, timed, write_data
from pyjm.inference.diagnostics import MIN_ESS, diagnose


def time_pyjm(name, folder, device):
    seconds, gigabytes = timed(sys.executable, "-m", "benchmarks.fit", name, folder, device)
    return {"pyjm s": seconds, "GB": gigabytes} | json.loads((folder / "pyjm.json").read_text())


def smallest_ess(draws):
    return diagnose(draws[..., np.ptp(draws, axis=(0, 1)) > 0]).ess_bulk.min()


def beside_jmbayes2(name, folder, own):
    if CASES[name].peer_iterations is None:
        return {}
    seconds, gigabytes = run_r("jmbayes2.R", name, folder, CASES[name].peer_iterations)
    sampling, columns, version = (folder / "jmbayes2.txt").read_text().split()
    chains = [np.fromfile(folder / f"chain{c}.bin").reshape(-1, int(columns)) for c in (1, 2)]
    ess = smallest_ess(np.stack(chains))
    scaled = seconds + float(sampling) * (MIN_ESS / ess - 1)
    peer = {"JMbayes2": version, "its run s": seconds, "its GB": gigabytes, "its ESS": ess}
    return peer | {"its scaled s": scaled, "times faster": scaled / own["pyjm s"]}


def beside_nuts(name, folder, own):
    """NUTS is charged for its kept draws alone, and pyjm for its whole process."""
    seconds, _ = timed(sys.executable, "-m", "benchmarks.nuts", name, folder)
    with np.load(folder / "nuts.npz") as result:
        ess, kept = smallest_ess(result["draws"]), float(result["seconds"])
    ratio = own["ESS"] / own["pyjm s"] / (ess / kept)
    return {"NUTS s": seconds, "its kept s": kept, "its ESS": ess, "times faster": ratio}


PEERS = {"jmbayes2": beside_jmbayes2, "nuts": beside_nuts, "none": lambda *_: {}}


def main():
    has_r = shutil.which("Rscript") is not None
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"any of: {', '.join(CASES)}")
    parser.add_argument("--peer", choices=PEERS, default="jmbayes2" if has_r else "nuts")
    parser.add_argument("--device", choices=["cpu", "gpu"], default="cpu")
    options = parser.parse_args()
    available = [name for name, case in CASES.items() if has_r or case.data not in PEER_TABLES]
    if unknown := set(options.cases) - set(available):
        parser.error(f"{', '.join(unknown)}: no such case, or its data come with JMbayes2")
    rows = {}
    for name in options.cases or [name for name in HEADLINE if name in available]:
        with tempfile.TemporaryDirectory() as path:
            write_data(name, path)
            own = time_pyjm(name, Path(path), options.device)
            rows[name] = own | PEERS[options.peer](name, Path(path), own)
        print(name, rows[name], file=sys.stderr)
    table = pd.DataFrame.from_dict(rows, orient="index")
    print(table.round(1).to_string())
    if "times faster" in table:
        print(f"Geometric mean: {np.exp(np.log(table['times faster']).mean()):.1f} times faster")
    if not table["converged"].all():
        sys.exit("pyjm did not converge on every case")


if __name__ == "__main__":
    main()
