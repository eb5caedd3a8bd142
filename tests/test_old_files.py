"""Files that earlier releases saved must open, whole. Never make these files again."""

import json
from pathlib import Path

import numpy as np
import pytest

import pyjm

FOLDER = Path(__file__).parent / "reference" / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())


@pytest.mark.parametrize("name", EXPECTED)
def test_a_file_of_format_1_summarises_and_predicts(name, pbc2):
    fit, expected = pyjm.load_fit(FOLDER / f"{name}.pyjm"), EXPECTED[name]
    summary = fit.summary()
    tables = [summary.survival, *summary.longitudinal.values(), summary.D]
    means = [table.PostMean.to_dict() for table in tables if table is not None]
    assert means == [pytest.approx(table, rel=1e-12) for table in expected["means"]]
    assert "Number of Groups" in str(summary)

    # A later release may integrate with other random numbers.
    patient = pbc2[(pbc2.id == 2) & (pbc2.year < 5)]
    markers = fit.predict(patient, [6, 8], draws=2000)["mean"]
    np.testing.assert_allclose(markers, expected["markers"], atol=0.02)
    if "incidence" in expected:
        incidence = pyjm.survfit_jm(fit, patient, [6, 8], draws=2000).cumulative_incidence["mean"]
        np.testing.assert_allclose(incidence, expected["incidence"], atol=0.005)


def test_a_file_of_format_1_finds_its_data_again(pbc2, pbc2_id):
    assert list(pyjm.load_fit(FOLDER / "joint.pyjm").ranef().index) == list(range(1, 81))
    competing = pyjm.load_fit(FOLDER / "competing.pyjm", pbc2, pbc2_id)
    with pytest.warns(pyjm.ConvergenceWarning):
        longer = competing.extend(5)
    np.testing.assert_array_equal(
        longer.draws("alphas").loc[0][:25], competing.draws("alphas").loc[0]
    )
