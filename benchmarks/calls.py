"""Time the public calls on simulated cohorts: python -m benchmarks.calls [SUBJECTS ...]

Each call is made once, in order, so it pays for whatever it is the first to import or compile.
"""

import io
import sys
import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import pyjm
from data import fetal_growth
from tests import simulation

Y, COVARIATES = "y ~ time + (time | id)", "treated + age"
QUIET = {"progress": False}


class Stopwatch(dict):
    def __call__(self, name, call, *arguments, **keywords):
        start = time.perf_counter()
        result = call(*arguments, **keywords)
        if isinstance(result, plt.Figure):
            result.savefig(io.BytesIO())
            plt.close(result)
        note = "" if getattr(result, "converged", True) else " (not converged)"
        self[name] = f"{time.perf_counter() - start:.2f}{note}"
        print(name, self[name], file=sys.stderr)
        return result


def summarised(fitter, *arguments):
    """These fits are computed when first asked for."""
    fit = fitter(*arguments)
    fit.summary()
    return fit


def fits(timed, visits, events):
    cox = timed("cox_fit", summarised, pyjm.cox_fit, f"Surv(stop, event) ~ {COVARIATES}", events)
    mixed = timed("mvglmer, sampled", pyjm.mvglmer, Y, visits, **QUIET)
    fit = timed("joint fit", pyjm.mv_joint_model_bayes, mixed, cox, "time", **QUIET)
    timed("update, same shape", fit.update, priors={"D_lkj": 2})
    for term in ("slope", "area"):
        timed(f"value and {term}", fit.update, formulas={"y": ["value", term]})
    timed("ranef", fit.update, formulas={"y": "ranef"})
    timed("tve", fit.update, interactions={"y": "~ 0 + tve(stop, df = 6)"})

    late = events.assign(start=events.stop.clip(upper=1) / 2)
    entry = pyjm.cox_fit(f"Surv(start, stop, event) ~ {COVARIATES}", late)
    timed("delayed entry", fit.update, event=entry)
    known = events.assign(upper=events.stop + 1, code=3 * events.event)
    formula = f'Surv(stop, upper, code, type = "interval") ~ {COVARIATES}'
    aft = timed("survreg", summarised, pyjm.survreg, formula, known)
    timed("interval censoring", fit.update, event=aft)
    cause = pd.Categorical.from_codes(events.event * (1 + events.id % 2), ["none", "a", "b"])
    causes = pyjm.cox_fit(f"Surv(stop, cause) ~ {COVARIATES}", events.assign(cause=cause))
    timed("competing risks", fit.update, event=causes)
    return fit


def families(timed, fit, visits):
    rng = np.random.default_rng(0)
    mean, size = np.exp(visits.y.clip(-3, 3) / 2), len(visits)
    counts = rng.negative_binomial(3, 3 / (3 + 2 * mean))
    share = mean / (1 + mean)
    visits = visits.assign(
        heavy=visits.y + 0.3 * rng.standard_t(3, size),
        floored=visits.y.clip(0),
        below=1 * (visits.y < 0),
        positive=rng.gamma(5, mean / 5),
        share=rng.beta(9 * share, 9 * (1 - share)).clip(1e-6, 1 - 1e-6),
        of_ten=rng.binomial(10, rng.beta(9 * share, 9 * (1 - share))),
        grade=np.digitize(visits.y + rng.logistic(size=size), [0, 1, 2]),
        spread=counts,
        sparse=counts * (rng.random(size) > 0.3),
    )
    responses = {
        "student_t": "heavy",
        "censored_normal": "cbind(floored, below)",
        "gamma": "positive",
        "beta": "share",
        "binomial": "yes",
        "beta_binomial": "cbind(of_ten, 10 - of_ten)",
        "ordinal": "grade",
        "poisson": "count",
        "negative_binomial": "spread",
        "zero_inflated_negative_binomial": "sparse",
        "hurdle_poisson": "sparse",
    }
    for family, response in responses.items():
        mixed = pyjm.mvglmer(f"{response} ~ time + (1 | id)", visits, [family])
        timed(family, fit.update, mixed=mixed)


def uses(timed, fit, visits, events):
    everything = visits.merge(events.drop(columns="treated"))
    at_risk = everything.query("stop > 4 and time <= 4")
    timed("summary", lambda: str(fit.summary()))
    timed("survfit_jm", pyjm.survfit_jm, fit, at_risk, [5, 6, 7], last_time=4)
    timed("predict", fit.predict, at_risk, [5, 6, 7], last_time=4)
    for score in (pyjm.auc_jm, pyjm.prederr_jm, pyjm.calibration_jm):
        timed(score.__name__, score, fit, everything, 4, 7)
    timed("compare_jm", pyjm.compare_jm, fit)
    timed("residuals", fit.residuals)
    timed("simulate", fit.simulate, 20)
    for which in ("trace", "trajectories", "qq", "ppc_markers", "ppc_survival"):
        timed(f"plot {which}", fit.plot, which)
    with tempfile.TemporaryDirectory() as folder:
        timed("save", fit.save, Path(folder, "fit.pyjm"))
        timed("load_fit", pyjm.load_fit, Path(folder, "fit.pyjm"))


def binary(timed, subjects):
    scans, births, *_ = fetal_growth.simulate(subjects, seed=7)
    event = timed("binary_fit", pyjm.binary_fit, fetal_growth.EVENT_FORMULA, births, **QUIET)
    timed("binary_fit, skewed t", event.update, link="t", skew="half_normal")
    mixed = pyjm.mvglmer(fetal_growth.FORMULAS, scans, errors=pyjm.JointErrors(by="visit"))
    fit = timed("Probit-Normal", pyjm.mv_joint_model_bayes, mixed, event, "ga", at=39, **QUIET)
    timed("predict_event", fit.predict_event, scans)
    timed("its compare_jm", pyjm.compare_jm, fit)


def main(sizes):
    columns = {}
    for subjects in sizes:
        columns[subjects] = timed = Stopwatch()
        visits, events = simulation.cohort(subjects, seed=7)
        fit = fits(timed, visits, events)
        families(timed, fit, visits)
        uses(timed, fit, visits, events)
        binary(timed, subjects)
    print(pd.DataFrame(columns).to_string())


if __name__ == "__main__":
    main([int(size) for size in sys.argv[1:]] or [200, 2000])
