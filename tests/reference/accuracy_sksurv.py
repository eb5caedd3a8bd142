"""Records the answers of scikit-survival, so that tests/test_accuracy.py does not need it.

From the repository root: python tests/reference/accuracy_sksurv.py
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import sksurv
from sksurv import metrics
from sksurv.util import Surv

HORIZONS = np.arange(3.0, 8.0)


def answers(tied):
    d = pd.read_csv("pyjm/data/pbc2.csv").drop_duplicates("id")
    d["time"] = np.ceil(d.years) if tied else d.years + d.id * 1e-6
    d["rate"] = 0.03 * (np.ceil(d.serBilir) if tied else d.serBilir * d.age / 50)
    d = d[d.time > 2]
    event = d.status != "alive"
    # scikit-survival weights an event by 1/G(T), where R and pyjm use 1/G(T-). Moving tied events
    # just ahead of the censorings makes the two the same.
    y = Surv.from_arrays(event, d.time - 1e-3 * event * tied)
    survival = np.exp(-np.outer(d.rate, HORIZONS - 2))
    risk = 1 - survival[:, -1]
    return {
        "auc": metrics.cumulative_dynamic_auc(y, y, risk, [7])[0][0],
        "concordance": metrics.concordance_index_ipcw(y, y, risk, tau=7)[0],
        "brier": metrics.brier_score(y, y, survival, HORIZONS)[1].tolist(),
        "integrated_brier": metrics.integrated_brier_score(y, y, survival, HORIZONS),
    }


recorded = {"untied": answers(False), "tied": answers(True), "version": sksurv.__version__}
Path("tests/reference/accuracy_sksurv.json").write_text(json.dumps(recorded, indent=2) + "\n")
