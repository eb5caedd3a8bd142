"""How the files here were made, by the release that introduced format 1. Do not make them again.

Between them they hold every kind of object that a file can. The chains are far too short for
inference.
"""

import json
import warnings
from pathlib import Path

import pyjm

HERE = Path(__file__).parent
SHORT = {"chains": 2, "draws": 25, "warmup": 60, "progress": False}

pbc2, pbc2_id = (table[table.id <= 80] for table in map(pyjm.load_data, ("pbc2", "pbc2.id")))
formulas = ["log(serBilir) ~ ns(year, 2) + sex + (year || id)", "edema ~ year + (1 | id)"]
mixed = pyjm.mvglmer(formulas, pbc2, ["student_t", "ordinal"], independent=True, **SHORT)
warnings.simplefilter("ignore", pyjm.ConvergenceWarning)
by_hand = {"fixed": "~ 0 + year", "random": "~ 0 + year", "indFixed": 1, "indRandom": 1}
joint = pyjm.mv_joint_model_bayes(
    mixed,
    pyjm.cox_fit("Surv(years, status2) ~ age + strata(drug)", pbc2_id),
    "year",
    formulas={"log(serBilir)": ["value", "area(lag = 1)"], "edema": ["value", by_hand]},
    interactions={"log(serBilir)": "~ tve(years, 3)"},
    trans_funs={"edema": "expit"},
    priors={"shrink_alphas": True, "normal": {"age": (0.04, 0.02)}},
    **SHORT,
)
competing = pyjm.mv_joint_model_bayes(
    pyjm.mvglmer("albumin ~ year + (1 | id)", pyjm.load_data("pbc2")),
    pyjm.cox_fit("Surv(years, status) ~ age", pyjm.load_data("pbc2.id")),
    "year",
    baseline="weibull",
    **SHORT,
)

expected = {}
for name, fit in {"mixed": mixed, "joint": joint, "competing": competing}.items():
    fit.save(HERE / f"{name}.pyjm", include_data=name == "joint")
    patient, summary = pbc2[(pbc2.id == 2) & (pbc2.year < 5)], fit.summary()
    tables = [summary.survival, *summary.longitudinal.values(), summary.D]
    expected[name] = {
        "means": [table.PostMean.to_dict() for table in tables if table is not None],
        "markers": fit.predict(patient, [6, 8], draws=2000)["mean"].tolist(),
    }
    if name != "mixed":
        prediction = pyjm.survfit_jm(fit, patient, [6, 8], draws=2000)
        expected[name]["incidence"] = prediction.cumulative_incidence["mean"].tolist()
(HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
