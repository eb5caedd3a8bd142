import warnings

import matplotlib
import pytest

import pyjm
from pyjm.fits.bayesian import BayesianFit

matplotlib.use("Agg")


@pytest.fixture
def pbc2():
    return pyjm.load_data("pbc2")


@pytest.fixture
def pbc2_id():
    return pyjm.load_data("pbc2.id")


@pytest.fixture(scope="session")
def cox():
    formula = 'Surv(years, status != "alive") ~ drug + age'
    return pyjm.cox_fit(formula, pyjm.load_data("pbc2.id"))


@pytest.fixture(scope="session")
def mixed1():
    return pyjm.mvglmer(
        ["log(serBilir) ~ year + (year | id)"], pyjm.load_data("pbc2"), progress=False
    )


@pytest.fixture(scope="session")
def mixed2():
    formulas = ["log(serBilir) ~ year + (year | id)", "spiders ~ year + (1 | id)"]
    return pyjm.mvglmer(formulas, pyjm.load_data("pbc2"), ["gaussian", "binomial"], progress=False)


@pytest.fixture(scope="session")
def fit1(mixed1, cox):
    """The JMbayes vignette's JMFit1."""
    return pyjm.mv_joint_model_bayes(mixed1, cox, time_var="year", progress=False)


@pytest.fixture(scope="session")
def fit2(mixed2, cox):
    """The JMbayes vignette's JMFit2."""
    return pyjm.mv_joint_model_bayes(mixed2, cox, time_var="year", progress=False)


@pytest.fixture(scope="session")
def fit_tve(fit1):
    return fit1.update(interactions={"log(serBilir)_value": "~ 0 + tve(years, df = 8)"})


@pytest.fixture
def scans():
    """The visits of the first 120 subjects of the simulated fetal-growth study."""
    return pyjm.load_data("fetal").query("id <= 120")


@pytest.fixture
def births():
    return pyjm.load_data("fetal.id").query("id <= 120")


@pytest.fixture(scope="session")
def sgtn():
    """The paper's largest model, on ``scans`` and ``births``. Its chains are far too short."""
    scans, births = (pyjm.load_data(name).query("id <= 120") for name in ("fetal", "fetal.id"))
    short = {"chains": 2, "draws": 50, "warmup": 40, "progress": False}
    formulas = [f"{y} ~ Age + tps(ga, degree = 2, knots = 26) + (ga | id)" for y in ("BPD", "MAD")]
    errors = pyjm.JointErrors(tails="t", skew="half_normal", by="visit")
    mixed = pyjm.mvglmer(formulas, scans, errors=errors, **short)
    event = pyjm.binary_fit("macrosomia ~ Age + BMI", births, "t", "half_normal", **short)
    with warnings.catch_warnings(action="ignore", category=pyjm.ConvergenceWarning):
        return pyjm.mv_joint_model_bayes(mixed, event, "ga", at=39, **short)


@pytest.fixture
def unsampled(monkeypatch):
    """Make a fit stop once its model is built: designs can be tested without sampling."""
    monkeypatch.setattr(BayesianFit, "_run", None)
