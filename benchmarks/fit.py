"""One default fit, from a cold start to its summary: python -m benchmarks.fit CASE FOLDER"""

import json
import sys
import time
from pathlib import Path


def main(name, folder):
    start = time.perf_counter()
    import pandas as pd

    import pyjm
    from benchmarks.cases import CASES

    imported = time.perf_counter()
    case = CASES[name]
    visits, events = (pd.read_csv(folder / f"{table}.csv") for table in ("visits", "events"))
    mixed = pyjm.mvglmer(list(case.markers), visits, list(case.markers.values()))
    cox = pyjm.cox_fit(case.event, events)
    fit = pyjm.mv_joint_model_bayes(mixed, cox, case.time_var, progress=False, **case.options)
    summary = fit.summary()
    print(summary)

    tables = pd.concat([summary.survival, *summary.longitudinal.values(), summary.D])
    result = {"import": imported - start, "converged": fit.converged, "ess": tables.ESS_bulk.min()}
    (folder / "pyjm.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
