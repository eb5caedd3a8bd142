"""What someone who comes from R does first either works, or is told what to write."""

import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_model
from messy import refused

import pyjm

Y = "log(serBilir)"


@pytest.mark.parametrize(
    "formulas",
    [
        f"~ value({Y}) + slope({Y})",
        {Y: f"~ value({Y}) + slope({Y})"},
        {Y: f"slope({Y})"},
        {Y: "value + slope"},
    ],
)
def test_functional_forms_are_shown_their_counterpart(fit1, formulas):
    with refused(r'formulas={"log\(serBilir\)": \["value", "slope"\]}'):
        fit1.update(formulas=formulas)


def test_other_slips(fit1, pbc2, pbc2_id):
    slips = {
        r"\(time \| id\)": lambda: pyjm.mvglmer("albumin ~ year", pbc2, random="~ year | id"),
        "not needed": lambda: pyjm.cox_fit("Surv(years, status2) ~ 1", pbc2_id, model=True),
        "swapped": lambda: pyjm.cox_fit("Surv(status2, years) ~ 1", pbc2_id),
        "survfit_jm": lambda: fit1.predict(pbc2, process="event"),
        "t_horiz": lambda: pyjm.auc_jm(fit1, pbc2, 5, Dt=3),
        "count from 0": lambda: fit1.fixef(1),
        r"\*fits": lambda: pyjm.compare_jm([fit1, fit1]),
    }
    for message, slip in slips.items():
        with refused(message):
            slip()
    with pytest.raises(AttributeError, match=r"fit\.summary\(\)"):
        pyjm.summary(fit1)


def test_predictions_run_to_the_end_of_follow_up_by_default(fit1, pbc2):
    patient = pbc2[pbc2.id == 2]
    times = np.linspace(patient.year.max(), pbc2.years.max(), 11)[1:]
    np.testing.assert_allclose(pyjm.survfit_jm(fit1, patient).table.time, times)
    np.testing.assert_allclose(fit1.predict(patient).time, times)


def test_a_loaded_fit_takes_its_data_from_a_csv_file(fit2, pbc2, pbc2_id, tmp_path):
    fit2.save(tmp_path / "fit")
    tables = [table.astype({"drug": object, "spiders": object}) for table in (pbc2, pbc2_id)]
    assert_same_model(pyjm.load_fit(tmp_path / "fit", *tables), fit2)
    with refused("not the data"):
        pyjm.load_fit(tmp_path / "fit", *tables[::-1])


def test_a_mean_curve_for_each_arm(pbc2):
    fit = pyjm.mvglmer("albumin ~ year * drug + (year | id)", pbc2, progress=False)
    values, beta = fit.plot("mean_curves", by="drug", return_values=True), fit.fixef(0).to_numpy()
    for treated, name in enumerate(["drug = placebo", "drug = D-penicil"]):
        curve = values[values.group == name]
        line = beta[0] + beta[1] * curve.time + treated * (beta[2] + beta[3] * curve.time)
        assert len(curve) == 100
        pd.testing.assert_series_equal(curve["mean"], line, check_names=False)
    assert len(fit.plot("mean_curves", by="drug").legends[0].texts) == 2
    with refused("one value"):
        fit.plot("mean_curves", by="spiders")


def test_a_warning_points_at_the_users_line(pbc2):
    with pytest.warns(pyjm.DataWarning, match="outliers") as caught:
        pyjm.mvglmer("albumin ~ year + (1 | id)", pbc2.replace({"albumin": {2.6: 260}}))
    assert caught[0].filename == __file__
