"""Time prediction beside JMbayes2's: python -m benchmarks.prediction

Both fit the two-marker model, and predict years 6, 7 and 8 for the PBC subjects at risk at year 5.
"""

import tempfile
import time
from pathlib import Path

import jax
import numpy as np
import pandas as pd

import pyjm
from benchmarks.cases import CASES
from benchmarks.processes import run_r, write_data


def seconds(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


def first_and_later(call):
    jax.clear_caches()
    return seconds(call), np.median([seconds(call) for _ in range(5)])


def time_pyjm():
    case, visits = CASES["two"], pyjm.load_data("pbc2")
    mixed = pyjm.mvglmer(list(case.markers), visits, list(case.markers.values()))
    cox = pyjm.cox_fit(case.event, pyjm.load_data("pbc2.id"))
    fit = pyjm.mv_joint_model_bayes(mixed, cox, case.time_var, progress=False)
    at_risk = visits[(visits.years > 5) & (visits.year <= 5)]

    def survival():
        return pyjm.survfit_jm(fit, at_risk, [6, 7, 8], last_time=5).table["mean"]

    def auc():
        return pyjm.auc_jm(fit, visits, 5, 8).estimate

    times = [first_and_later(survival), first_and_later(auc)]
    # A seed changes the random effects only. Other draws of θ make the error the whole error.
    again = pyjm.survfit_jm(fit.update(seed=2), at_risk, [6, 7, 8], last_time=5, seed=2)
    error = np.sqrt(np.mean((survival() - again.table["mean"]) ** 2) / 2)
    patients = [rows for _, rows in visits[visits.year < 11].groupby("id")][:60]
    each = [seconds(lambda r=rows: pyjm.survfit_jm(fit, r, [12, 13, 14])) for rows in patients]
    print(f"One further patient: median {np.median(each):.3f} s, slowest {max(each):.3f} s")
    return np.transpose(times), error, auc()


def main():
    (first, later), error, auc = time_pyjm()
    with tempfile.TemporaryDirectory() as path:
        write_data("two", Path(path))
        run_r("prediction.R", path)
        *peer, peer_error, peer_auc = np.loadtxt(Path(path) / "jmbayes2.txt")
    columns = {"pyjm, first s": first, "pyjm, later s": later, "JMbayes2 s": peer}
    print(pd.DataFrame(columns, index=["survival", "AUC"]).round(2).to_string())
    print(f"Monte Carlo error of a probability: pyjm {error:.4f}, JMbayes2 {peer_error:.4f}")
    print(f"AUC: pyjm {auc:.3f}, JMbayes2 {peer_auc:.3f}")


if __name__ == "__main__":
    main()
