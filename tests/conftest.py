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


@pytest.fixture
def unsampled(monkeypatch):
    """Make a joint fit stop once its model is built: designs can be tested without sampling."""
    monkeypatch.setattr(SampledFit, "_run", None)
