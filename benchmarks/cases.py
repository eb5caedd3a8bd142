"""The models that are timed. jmbayes2.R holds the same ones in the peer's terms."""

from dataclasses import dataclass, field

import pandas as pd

import pyjm
from data import fetal_growth

BILIRUBIN = "log(serBilir) ~ year + (year | id)"
SPIDERS = "spiders ~ year + (1 | id)"
CURVE = "ns(year, 3, B = c(0, 14.4))"


@dataclass(frozen=True)
class Case:
    markers: dict[str, str]  # formula: family
    event: str = 'Surv(years, status != "alive") ~ drug + age'
    time_var: str = "year"
    data: str = "pbc"
    options: dict = field(default_factory=dict)
    peer_iterations: int | None = 20_500  # None where JMbayes2 is not run
    nuts_iterations: tuple[int, int] = (1000, 1000)  # of warm-up, and kept
    subjects: int | None = None  # to simulate
    errors: dict | None = None  # the arguments of JointErrors
    link: dict | None = None  # those of binary_fit

    def fit(self, folder, **sampling):
        visits, events = (pd.read_csv(folder / f"{name}.csv") for name in ("visits", "events"))
        errors = self.errors and pyjm.JointErrors(**self.errors)
        mixed = pyjm.mvglmer(list(self.markers), visits, list(self.markers.values()), errors=errors)
        if self.link:
            event = pyjm.binary_fit(self.event, events, **self.link)
        else:
            event = pyjm.cox_fit(self.event, events)
        return pyjm.mv_joint_model_bayes(
            mixed, event, self.time_var, progress=False, **self.options, **sampling
        )


def _large(subjects, peer_iterations=None):
    markers = {"y ~ time + (time | id)": "gaussian", "yes ~ time + (1 | id)": "binomial"}
    event = "Surv(stop, event) ~ treated + age"
    return Case(markers, event, "time", "simulated", {}, peer_iterations, subjects=subjects)


def _fetal(errors, link, random="ga"):
    formulas = [f.replace("(ga | id)", f"({random} | id)") for f in fetal_growth.FORMULAS]
    return Case(
        dict.fromkeys(formulas, "gaussian"),
        fetal_growth.EVENT_FORMULA,
        "ga",
        "fetal",
        {"at": fetal_growth.AT},
        peer_iterations=None,
        nuts_iterations=(100, 60),
        errors=errors | {"by": "visit"},
        link=link,
    )


_SGTN = {"tails": "t", "skew": "half_normal"}, {"link": "t", "skew": "half_normal"}


CASES = {
    "one": Case({BILIRUBIN: "gaussian"}),
    "two": Case({BILIRUBIN: "gaussian", SPIDERS: "binomial"}),
    "forms": Case(
        {BILIRUBIN: "gaussian", SPIDERS: "binomial"},
        options={
            "formulas": {"log(serBilir)": ["value", "slope"], "spiders": "area(average = TRUE)"}
        },
    ),
    "aids": Case(
        {"CD4 ~ obstime + obstime:drug + (obstime | patient)": "gaussian"},
        "Surv(Time, death) ~ drug + prevOI",
        "obstime",
        "aids",
    ),
    "prothro": Case(
        {"pro ~ time * treat + (time | id)": "gaussian"},
        "Surv(Time, death) ~ treat",
        "time",
        "prothro",
    ),
    "spline": Case(
        {f"log(serBilir) ~ {CURVE} + ({CURVE} | id)": "gaussian"},
        options={"formulas": {"log(serBilir)": ["value", "slope"]}},
    ),
    "five": Case(
        {
            BILIRUBIN: "gaussian",
            SPIDERS: "binomial",
            "albumin ~ year + (year | id)": "gaussian",
            "log(prothrombin) ~ year + (year | id)": "gaussian",
            "hepatomegaly ~ year + (year | id)": "binomial",
        }
    ),
    "competing": Case(
        {
            "log(serBilir) ~ poly(year, 2) * drug + (poly(year, 2) | id)": "gaussian",
            "prothrombin ~ year * drug + (year | id)": "gaussian",
        },
        "Surv(years, status) ~ age + drug",
    ),
    "large": _large(5000, peer_iterations=5_500),
    "larger": _large(50_000),
    "largest": _large(150_000),
    "ten": Case(
        {f"y{k} ~ time + (time | id)": "gaussian" for k in range(10)},
        "Surv(stop, event) ~ treated + age",
        "time",
        "panel",
        peer_iterations=None,
        subjects=1000,
    ),
    "probit": _fetal({}, {"link": "probit"}),
    "sgtn": _fetal(*_SGTN),
    "sgtn21": _fetal(*_SGTN, random=fetal_growth.CURVE),
}
HEADLINE = ["one", "two", "forms", "aids", "prothro", "spline", "five", "large"]
