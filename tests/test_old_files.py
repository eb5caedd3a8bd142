"""Files that earlier releases saved must open, whole. Never make these files again."""

import json
from pathlib import Path

import numpy as np
import pytest

import pyjm

FOLDER, FOLDER_2 = (Path(__file__).parent / "reference" / f"format_{j}" for j in (1, 2))
EXPECTED, EXPECTED_2 = (json.loads((f / "expected.json").read_text()) for f in (FOLDER, FOLDER_2))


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


@pytest.mark.parametrize("name", EXPECTED_2)
def test_a_file_of_format_2_summarises_and_predicts(name, scans):
    fit, expected = pyjm.load_fit(FOLDER_2 / f"{name}.pyjm"), EXPECTED_2[name]
    summary = fit.summary()
    parts = [summary.binary, summary.errors, summary.Sigma, summary.D]
    tables = [table for table in (*parts, *summary.longitudinal.values()) if table is not None]
    means = [table.PostMean.to_dict() for table in tables]
    assert means == [pytest.approx(table, rel=1e-12) for table in expected["means"]]
    assert "Priors:" in str(summary)

    patient = scans[scans.id == 3]
    if "markers" in expected:
        markers = fit.predict(patient, 39, draws=2000)["mean"]
        np.testing.assert_allclose(markers, expected["markers"], atol=0.1)
    if "chance" in expected:
        chance = fit.predict_event(patient, draws=2000)["mean"].item()
        assert chance == pytest.approx(expected["chance"], abs=0.005)


def test_a_file_of_format_2_finds_its_data_again(scans, births):
    assert list(pyjm.load_fit(FOLDER_2 / "joint.pyjm").ranef().index) == list(births.id)
    mixed = pyjm.load_fit(FOLDER_2 / "mixed.pyjm", scans)
    assert mixed.priors["Sigma_wishart"] == (4, 1)
    assert list(mixed.residuals("BPD").index) == list(scans.BPD.dropna().index)
    alone = pyjm.load_fit(FOLDER_2 / "alone.pyjm", births)
    with pytest.warns(pyjm.ConvergenceWarning):
        longer = alone.extend(5)
    np.testing.assert_array_equal(longer.draws("gammas").loc[0][:25], alone.draws("gammas").loc[0])
