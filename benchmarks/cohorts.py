"""Write a case's visits.csv and events.csv: python -m benchmarks.cohorts CASE FOLDER"""

import subprocess
import sys
from pathlib import Path

import pyjm
from benchmarks.cases import CASES
from tests import simulation

PEER_TABLES = {"aids": ("aids", "aids.id"), "prothro": ("prothro", "prothros")}


def tables(case):
    if case.data == "pbc":
        return pyjm.load_data("pbc2"), pyjm.load_data("pbc2.id")
    if case.data == "fetal":
        return (pyjm.load_data(name).query("set == 'train'") for name in ("fetal", "fetal.id"))
    if case.data == "panel":
        return simulation.panel(case.subjects)
    visits, events = simulation.cohort(
        case.subjects, lambda s, t: 1.2 * s.level(t) + 0.05 * s.log_odds(t)
    )
    return visits, events.astype({"event": int})


def main(case, folder):
    paths = [folder / "visits.csv", folder / "events.csv"]
    if case.data in PEER_TABLES:
        for table, path in zip(PEER_TABLES[case.data], paths, strict=True):
            code = f"write.csv(JMbayes2::{table}, commandArgs(TRUE), row.names = FALSE)"
            subprocess.run(["Rscript", "-e", code, path], check=True)
    else:
        for table, path in zip(tables(case), paths, strict=True):
            table.to_csv(path, index=False)


if __name__ == "__main__":
    main(CASES[sys.argv[1]], Path(sys.argv[2]))
