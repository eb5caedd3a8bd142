"""The models that are timed. jmbayes2.R holds the same ones in the peer's terms."""

from dataclasses import dataclass, field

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
    peer_iterations: int = 20_500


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
    "large": Case(
        {"y ~ time + (time | id)": "gaussian", "yes ~ time + (1 | id)": "binomial"},
        "Surv(stop, event) ~ treated + age",
        "time",
        "simulated",
        peer_iterations=5_500,
    ),
}
