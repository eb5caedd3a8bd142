import matplotlib
import pytest

import pyjm
from pyjm.fits.sampled import SampledFit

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
def unsampled(monkeypatch):
    """Make a joint fit stop once its model is built: designs can be tested without sampling."""
    monkeypatch.setattr(SampledFit, "_run", None)
