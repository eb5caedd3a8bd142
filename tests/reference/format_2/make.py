"""How the files here were made, by the release that introduced format 2. Do not make them again.

They hold what that format added: joint errors and a binary event. The chains are far too short for
inference.
"""

import json
import warnings
from pathlib import Path

import pyjm

HERE = Path(__file__).parent
SHORT = {"chains": 2, "draws": 25, "warmup": 60, "progress": False}
PARTS = ("binary", "errors", "Sigma", "D")

scans, births = (pyjm.load_data(name).query("id <= 120") for name in ("fetal", "fetal.id"))
formulas = [f"{y} ~ Age + tps(ga, degree = 2, knots = 26) + (ga | id)" for y in ("BPD", "MAD")]
warnings.simplefilter("ignore", pyjm.ConvergenceWarning)
joint = pyjm.mv_joint_model_bayes(
    pyjm.mvglmer(formulas, scans, errors=pyjm.JointErrors("t", "half_normal", by="visit")),
    pyjm.binary_fit("macrosomia ~ Age + BMI", births, "t", "half_normal"),
    "ga",
    at=39,
    formulas={"MAD": "value(lag = 2)"},
    interactions={"BPD": "~ SGA"},
    **SHORT,
)
alone = pyjm.binary_fit("factor(macrosomia) ~ ns(BMI, 2) + Age", births, "logit", **SHORT)
mixed = pyjm.mvglmer(
    formulas,
    scans,
    errors=pyjm.JointErrors(skew="exponential"),
    priors={"Sigma_wishart": (4, 1)},
    **SHORT,
)

expected, patient = {}, scans[scans.id == 3]
for name, fit in {"joint": joint, "alone": alone, "mixed": mixed}.items():
    fit.save(HERE / f"{name}.pyjm", include_data=name == "joint")
    summary = fit.summary()
    tables = [*(getattr(summary, part) for part in PARTS), *summary.longitudinal.values()]
    expected[name] = {"means": [table.PostMean.to_dict() for table in tables if table is not None]}
    if name != "alone":
        expected[name]["markers"] = fit.predict(patient, 39, draws=2000)["mean"].tolist()
    if name != "mixed":
        expected[name]["chance"] = fit.predict_event(patient, draws=2000)["mean"].item()
(HERE / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
