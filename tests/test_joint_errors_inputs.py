"""``JointErrors`` pairs the measurements of a visit, whatever the state of the table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from comparing import assert_same_model
from messy import changed, refused, shuffled
from numpy.testing import assert_allclose, assert_array_equal

from pyjm import DataWarning, JointErrors, binary_fit, cox_fit, mv_joint_model_bayes, mvglmer
from pyjm.design.newdata import read_new

pytestmark = pytest.mark.usefixtures("unsampled")

FORMULAS = ["BPD ~ ga + (1 | id)", "MAD ~ ga + Age + (1 | id)"]
BY_VISIT = JointErrors("t", "half_normal", by="visit")


def mixed(scans, errors=BY_VISIT, formulas=FORMULAS, **options):
    return mvglmer(formulas, scans, errors=errors, **options)


def paired(fit, visits=None, ids=None):
    """The table that the model sees: a row per visit, with its id, level and measurements."""
    errors, visits = fit._record.errors, visits or fit._data.visits
    found, ids = errors.input(visits), fit._data.ids if ids is None else ids
    table = pd.DataFrame({"id": ids[found.subject], "visit": np.array(errors.levels)[found.level]})
    for k, numbers in zip(found.outcomes, found.visits, strict=True):
        outcome = visits[k].outcome
        table[outcome.name] = pd.Series(outcome.y[outcome.is_used], numbers)
    return table


def assert_pairs(found, scans):
    expected = scans.dropna(subset=["BPD", "MAD"], how="all")[["id", "visit", "BPD", "MAD"]]
    assert_array_equal(found.astype(float), expected.sort_values(["id", "visit"]))


def test_partly_observed_visits_keep_their_labels(scans):
    scans = scans.assign(BPD=scans.BPD.mask(scans.index % 3 == 0))
    scans = scans.assign(MAD=scans.MAD.mask(scans.index % 5 == 0))
    scans = scans[(scans.id > 20) | (scans.visit > 1)]  # a row count would call their second, first
    fit = mixed(shuffled(scans))
    assert_pairs(paired(fit), scans)
    errors, measured = fit._record.errors, scans.dropna(subset=["BPD", "MAD"], how="all")
    assert errors.is_schedule
    assert errors.counts == tuple(measured.groupby("visit").size())
    assert_allclose(errors.level_means["ga"], measured.groupby("visit").ga.mean())


@pytest.mark.parametrize("errors", [BY_VISIT, JointErrors()])
def test_row_order_plays_no_part_even_among_tied_values(scans, errors):
    tied = scans.assign(ga=scans.visit // 3, BPD=scans.BPD.round(-2))
    assert_same_model(mixed(shuffled(tied), errors), mixed(tied, errors), rtol=0)


def test_levels_may_be_numbers_text_or_categories(scans):
    clean = mixed(scans)
    names = ["zero", "one", "<b>two</b>", "$x_1$", "four"]
    for column, levels in [
        (scans.visit * 2.5, ("2.5", "5", "7.5", "10")),
        (scans.visit.astype(str), ("1", "2", "3", "4")),
        (scans.visit.astype("Int64"), ("1", "2", "3", "4")),
        (pd.Categorical.from_codes(scans.visit, names), tuple(names[1:])),
    ]:
        fit = mixed(scans.assign(visit=column))
        assert fit._record.errors.levels == levels
        assert_same_model(fit, clean, rtol=0)
    assert_same_model(mixed(pl.from_pandas(scans)), clean, rtol=0)


def test_a_level_may_hold_several_of_a_subjects_visits(scans):
    errors = mixed(scans, JointErrors(by="SGA"))._record.errors
    assert (errors.levels, errors.is_schedule) == (("0", "1"), False)
    assert not mixed(scans, JointErrors())._record.errors.is_schedule


def test_other_families_stand_beside_the_gaussian_outcomes(scans):
    scans = scans.assign(big=scans.id % 3 == scans.visit % 3)
    formulas = [FORMULAS[0], "big ~ ga + (1 | id)", FORMULAS[1]]
    tables = [scans, scans[::2].drop(columns="visit"), scans]  # which need not have the same visits
    fit = mixed(tables, formulas=formulas, families=["gaussian", "binomial", "gaussian"])
    assert fit._record.errors.outcomes == (0, 2)
    assert_pairs(paired(fit), scans)
    with refused('"gaussian" family, and there are none'):
        mixed(scans, families="student_t")


def test_a_list_of_tables_must_be_the_same_visits_row_for_row(scans):
    first, second = scans.drop(columns="MAD"), scans.drop(columns="BPD").astype({"id": str})
    assert_same_model(mixed([first, second]), mixed(scans), rtol=0)
    for other, reason in [
        (second[1:], f"they have {len(scans)} and {len(scans) - 1} rows"),
        (second[::-1], "id differs in"),
        (second.iloc[np.r_[1, 0, 2 : len(scans)]], r"visit differs in 2 rows .*iloc 0, 1\)"),
    ]:
        with refused("BPD and MAD are not the same visits", reason, "Merge them"):
            mixed([first, other])


def test_faults_in_the_levels_are_named(scans):
    with refused(r"visit is missing in 4 rows .*\(id 3;"):
        mixed(changed(scans, [3], visit=np.nan))
    with refused("by='ga' has .* different values", "the limit is 50"):
        mixed(scans, JointErrors(by="ga"))
    with refused("Did you mean 'visit'"):
        mixed(scans, JointErrors(by="Visit"))
    with refused("MAD has 0 measurements where visit = 4", "at least 5", "Merge that level"):
        mixed(scans.assign(MAD=scans.MAD.mask(scans.visit == 4)))
    with refused("BPD has 4 measurements where visit = 9"):
        mixed(changed(scans, [3], visit=9))


def test_a_row_with_no_measurement_needs_no_level(scans):
    blank = changed(scans, [3], visit=np.nan, BPD=np.nan, MAD=np.nan)
    assert_pairs(paired(mixed(blank)), blank)


def test_outcomes_on_separate_rows_warn(scans):
    stacked = pd.concat([scans.drop(columns="BPD"), scans.drop(columns="MAD")])
    with pytest.warns(DataWarning, match="No row has both BPD and MAD.*side by side"):
        mixed(stacked, JointErrors())


def test_options_are_checked(scans):
    for options, phrase in [
        ({"tails": "student"}, "Choose from: normal, t"),
        ({"skew": "half-normal"}, "Did you mean 'half_normal'"),
        ({"skew": True}, "Unknown skew"),
        ({"by": ["visit"]}, "name of a column"),
        ({"tail": "t"}, "Did you mean 'tails'"),
    ]:
        with refused(phrase):
            JointErrors(**options)
    with refused(r"errors must be pyjm.JointErrors\(tails="):
        mixed(scans, "t")
    with refused("parameter called BPD: theta", r"I\(theta\)"):
        mixed(scans.assign(theta=scans.ga), formulas="BPD ~ theta + (1 | id)")


def test_update_keeps_or_changes_the_errors(scans):
    fit = mixed(scans)
    assert_same_model(fit.update(seed=2), fit, rtol=0)
    assert_same_model(fit.update(errors=None), mixed(scans, None), rtol=0)


def test_a_joint_fit_pairs_the_rows_that_it_keeps(scans, births):
    births = births.assign(end=np.where(births.id % 2, 35.0, 34.0))[births.id != 5]
    cox = cox_fit("Surv(end, macrosomia) ~ Age", births)
    options = {"time_var": "ga", "late_visits": "drop", "drop_subjects": True}
    late = scans.ga > scans.id.map(births.set_index("id").end)
    scans = scans[(scans.visit < 4) | late]
    fit = mv_joint_model_bayes(mixed(scans), cox, **options)
    assert fit._record.errors.levels == ("1", "2", "3")
    assert_pairs(paired(fit), scans[~late.loc[scans.index] & (scans.id != 5)])

    event = binary_fit("macrosomia ~ Age", births)
    fit = mv_joint_model_bayes(mixed(scans), event, "ga", at=39, drop_subjects=True)
    assert_pairs(paired(fit), scans[scans.id != 5])
    assert_same_model(fit.update(seed=2), fit, rtol=0)


def test_new_subjects_are_paired_under_the_fitted_levels(scans):
    fit = mixed(scans)

    def read(table):
        new = read_new(fit._record.markers, "ga", None, table, None, fit._record.columns)
        return paired(fit, new.visits, new.ids)

    one = scans[(scans.id == 3) & (scans.visit > 2)]
    assert_pairs(read(one[::-1].assign(visit=one.visit.astype(str))), one)
    assert read(one.assign(BPD=np.nan, MAD=np.nan)).empty
    with refused("In newdata: visit has a level that the model does not know: '5'"):
        read(one.assign(visit=one.visit + 1))
    with refused("In newdata: Unknown column 'visit'"):
        read(one.drop(columns="visit"))
    with refused("not the same visits"):
        read([one, one[:1]])
