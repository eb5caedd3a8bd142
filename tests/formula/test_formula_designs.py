"""A design is learnt once and replayed on any rows."""

import json

import numpy as np
import pandas as pd
import pytest

import pyjm
from pyjm import InputError
from pyjm.formula import Design, deparse, learn_design, parse_formula

PBC = pyjm.load_data("pbc2")


def design_of(text, data=PBC, **options):
    return learn_design(parse_formula(text).fixed, data, **options)


def test_members():
    design = design_of("~ ns(year, 2) * drug + I(age > 50)")
    assert design.assign == (-1, 0, 0, 1, 2, 3, 3)
    assert [deparse(variable) for variable in design.variables[3]] == ["ns(year, 2)", "drug"]
    assert design.reference_levels == {"drug": "placebo", "I(age > 50)": "FALSE"}


def test_no_columns_and_no_rows():
    assert design_of("~ 1", drop_intercept=True).matrix(PBC).shape == (1945, 0)
    design = design_of("~ ns(year, 2) * drug + bs(age) + poly(age, 2) + factor(histologic)")
    assert design.matrix(PBC.iloc[:0]).shape == (0, 14)


def test_summaries_are_frozen():
    data = pd.DataFrame({"x": [1.0, 2.0, 6.0]})
    design = design_of("~ 0 + I(x - mean(x)) + I(x / max(x)) + offset(x - median(x))", data)
    new = pd.DataFrame({"x": [12.0]})
    assert design.matrix(new).tolist() == [[9, 2]]
    assert design.offset(new).tolist() == [10]


def test_saving_keeps_every_digit_of_a_constant():
    design = design_of("~ I(year - 0.12345678901234568)")
    loaded = Design.from_json(json.loads(json.dumps(design.to_json())))
    np.testing.assert_array_equal(loaded.matrix(PBC), design.matrix(PBC))


def test_a_damaged_design():
    with pytest.raises(InputError, match="damaged"):
        Design.from_json({"variables": []})


@pytest.mark.parametrize(
    "recode",
    [
        lambda x: x.astype(str),
        lambda x: x.cat.remove_unused_categories(),
        lambda x: x.cat.set_categories(["other", *reversed(x.cat.categories)]),
    ],
)
@pytest.mark.parametrize("rows", [[0], [1944, 0, 100]])
def test_new_rows_may_hold_their_levels_in_any_way(recode, rows):
    design = design_of("~ edema * year + as.numeric(edema) + relevel(edema, 2)")
    new = PBC.iloc[rows].assign(edema=lambda data: recode(data.edema))
    np.testing.assert_array_equal(design.matrix(new), design.matrix(PBC)[rows])


@pytest.mark.parametrize(
    ("text", "change", "level"),
    [
        ("~ sex", {"sex": "Male"}, "'Male'"),
        ("~ I(sex == 'male')", {"sex": "m"}, "'m'"),
        ("~ factor(histologic)", {"histologic": 5}, "'5'"),
        ("~ cut(age, c(0, 50, 90, 200))", {"age": 95}, r"'\(90,200\]'"),
    ],
)
def test_an_unseen_level(text, change, level):
    with pytest.raises(InputError, match=f"does not know: {level}"):
        design_of(text).matrix(PBC.head(2).assign(**change))


def test_a_level_that_was_declared_but_never_seen():
    with pytest.raises(InputError, match="does not know: 'transplanted'"):
        design_of("~ status", PBC[PBC.status != "transplanted"]).matrix(PBC)


@pytest.mark.parametrize("change", [{"sex": 1}, {"sex": True}, {"age": "old"}, {"age": True}])
def test_a_column_that_changed_type(change):
    with pytest.raises(InputError, match=f"'{next(iter(change))}' was .* when the model was built"):
        design_of("~ sex + age").matrix(PBC.head(2).assign(**change))


@pytest.mark.parametrize("blank", [None, np.nan, pd.NA, ""])
def test_missing_inputs_give_nan(blank):
    design = design_of(
        "~ 0 + sex + ns(year, 2) + bs(year) + tve(year, 2) + poly(age, 2) + factor(histologic)"
        " + I(age > 50) + I(sex == 'male') + cut(age, 2) + tps(age, knots = 50)"
    )
    new = pd.DataFrame({name: [blank] for name in design.terms.columns})
    assert np.isnan(design.matrix(new)).all()


def test_a_factor_with_one_level():
    with pytest.raises(InputError, match="sex has only one level, 'female'"):
        design_of("~ sex", PBC[PBC.sex == "female"])


def test_an_ordered_categorical_gets_treatment_contrasts():
    data = PBC.assign(band=pd.cut(PBC.age, [0, 50, 100]))
    design = design_of("~ band", data)
    assert design.names == ("(Intercept)", "band(50, 100]")
    np.testing.assert_array_equal(design.matrix(data)[:, 1], PBC.age > 50)


def test_tve_by_hand():
    # The standard deviation is 10, so the range is -1 to 21, and the one inner knot is at 10.
    design = design_of("~ 0 + tve(t, df = 2)", pd.DataFrame({"t": [0, 10, 20]}))
    assert design.names == tuple(f"tve(t, df = 2){k}" for k in (1, 2, 3, 4))
    expected = np.array([[4, 4, 0, 0], [4, 4, 0, 0], [1, 6, 1, 0], [0, 4, 4, 0], [0, 0, 4, 4]]) / 8
    found = design.matrix(pd.DataFrame({"t": [-50, -1, 4.5, 10, 99]}))
    np.testing.assert_allclose(found, expected, atol=1e-15)


def test_tve_has_ten_columns_that_sum_to_one():
    basis = design_of("~ 0 + tve(years)").matrix(PBC)
    assert basis.shape[1] == 10
    np.testing.assert_allclose(basis.sum(axis=1), 1, rtol=1e-14)


@pytest.mark.parametrize("basis", ["ns(year, 4)", "bs(year, 5)", "poly(year, 8)", "tve(year)"])
@pytest.mark.parametrize("unit", [1e-9, 3e7])
def test_a_basis_does_not_depend_on_the_units(basis, unit):
    other = PBC.assign(year=(PBC.year + 100) * unit)
    expected = design_of(f"~ {basis}").matrix(PBC)
    np.testing.assert_allclose(design_of(f"~ {basis}", other).matrix(other), expected, atol=1e-11)
