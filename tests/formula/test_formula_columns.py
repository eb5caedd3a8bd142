"""Columns as people load them."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from pyjm import InputError
from pyjm.formula import evaluate, is_missing, parse_expression, read_column

TEXT_TYPES = [object, "string[python]", "string[pyarrow]", pd.ArrowDtype(pa.string())]


def read(values, dtype=None):
    return read_column(pd.DataFrame({"x": pd.Series(values, dtype=dtype)}), "x")


def shown(factor):
    return [None if code < 0 else factor.levels[code] for code in factor.codes]


@pytest.mark.parametrize("dtype", ["int8", "uint64", "float16", "float32", "Sparse[int]"])
def test_numbers_become_float64(dtype):
    np.testing.assert_array_equal(read([100, 2], dtype), np.array([100.0, 2.0]), strict=True)


@pytest.mark.parametrize(
    "dtype", [object, float, "Int8", "UInt32", "Float64", "int64[pyarrow]", "double[pyarrow]"]
)
def test_numbers_with_gaps(dtype):
    value = read([1, None, 3], dtype)
    np.testing.assert_array_equal(value, np.array([1, np.nan, 3]), strict=True)
    assert is_missing(value).tolist() == [False, True, False]


@pytest.mark.parametrize("dtype", [object, pd.ArrowDtype(pa.decimal128(4, 2))])
def test_decimals_from_a_database(dtype):
    np.testing.assert_array_equal(read([Decimal("1.25"), None], dtype), [1.25, np.nan])


@pytest.mark.parametrize("dtype", [object, "boolean", "bool[pyarrow]"])
def test_logical_values_with_gaps(dtype):
    value = read([True, None, False], dtype)
    assert (value.logical, value.levels) == (True, ("FALSE", "TRUE"))
    assert shown(value) == ["TRUE", None, "FALSE"]


def test_all_true_is_still_the_second_level():
    assert read([True, True]).codes.tolist() == [1, 1]


@pytest.mark.parametrize("dtype", [*TEXT_TYPES, None])
def test_text_is_stripped_and_sorted(dtype):
    value = read(["placebo ", "D-penicil", " ", None, "aspirin", "placebo"], dtype)
    assert value.levels == ("aspirin", "D-penicil", "placebo")
    assert shown(value) == ["placebo", "D-penicil", None, None, "aspirin", "placebo"]


@pytest.mark.parametrize("ordered", [False, True])
def test_a_categorical_keeps_its_levels(ordered):
    value = read(["a", None, "b"], pd.CategoricalDtype(["b", "unused", "a"], ordered))
    assert (value.levels, shown(value)) == (("b", "unused", "a"), ["a", None, "b"])


def test_an_arrow_dictionary_keeps_its_levels():
    column = pa.DictionaryArray.from_arrays([1, None, 0], ["b", "a"])
    value = read(pd.arrays.ArrowExtensionArray(column))
    assert (value.levels, shown(value)) == (("b", "a"), ["a", None, "b"])


def test_numeric_categories_are_spelt_as_in_r():
    assert read([10.0, 2.5, 1.0], "category").levels == ("1", "2.5", "10")


@pytest.mark.parametrize("dtype", TEXT_TYPES)
@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["1,5", "2,25", "3"], "'1,5', '2,25' in 2 rows"),
        (["<0.1", "0.4", "<0.1", "2"], "'<0.1' in 2 rows"),
        (["12.5", ".", "."], r"'\.' in 2 rows"),
        (["12.5", "3"], "'12.5', '3' in 2 rows"),
        (["1", "2", "3", "not done"], "'not done' in 1 row"),
    ],
)
def test_numbers_stored_as_text(values, message, dtype):
    with pytest.raises(
        InputError, match=f"'x' holds numbers stored as text: {message}.*to_numeric"
    ):
        read(values, dtype)


def test_numbers_mixed_with_text():
    with pytest.raises(InputError, match=r"'<0\.1' in 1 row"):
        read([0.4, 2, "<0.1"], object)


@pytest.mark.parametrize("levels", [["<50", ">=50"], ["18-40", "41-65"], ["0", "few", "many"]])
def test_bands_are_levels(levels):
    assert list(read(levels).levels) == levels


@pytest.mark.parametrize("values", [["1", "2"], ["a", "A"], ["2020-01-01", "2020-01-02"]])
def test_an_explicit_factor_is_taken_at_its_word(values):
    factor = evaluate(parse_expression("factor(x)"), pd.DataFrame({"x": values}))
    assert list(factor.levels) == shown(factor) == shown(read(values, "category")) == values


def test_factor_vouches_for_its_own_argument_only():
    with pytest.raises(InputError, match="numbers stored as text"):
        evaluate(parse_expression("factor(x) == x"), pd.DataFrame({"x": ["1", "2"]}))


def test_levels_that_differ_by_case():
    with pytest.raises(InputError, match="letter case: 'yes' and 'Yes'"):
        read(["Yes", "No", "yes"])


@pytest.mark.parametrize(
    "values",
    [
        pd.to_datetime(["2020-01-31"]),
        pd.to_datetime(["2020-01-31"], utc=True),
        pd.to_timedelta([1], unit="D"),
        pd.period_range("2020-01", periods=2, freq="M"),
        pd.array([datetime.date(2020, 1, 31)], "date32[pyarrow]"),
        [datetime.date(2020, 1, 31), None],
        ["2020-01-31", "2020-02-01T10:00:00"],
        ["31/01/2020", "1/2/20"],
        ["31.01.2020"],
        ["31JAN2020", "Jan 31, 2020"],
    ],
)
def test_dates(values):
    with pytest.raises(InputError, match="'x' holds dates"):
        read(values)


@pytest.mark.parametrize("values", [[[1], [2]], [1j], [b"a"], [(1, 2)]])
def test_other_objects(values):
    with pytest.raises(InputError, match="must hold numbers, logical values, text or categories"):
        read(values)


def test_absent_and_repeated_columns():
    data = pd.DataFrame([[1, 2, 3, 4]], columns=["age", "sex", "sex", 7])
    assert read_column(data, "7").tolist() == [4]
    with pytest.raises(InputError, match="Did you mean 'age'"):
        read_column(data, "Age")
    with pytest.raises(InputError, match="2 columns called 'sex'"):
        read_column(data, "sex")


def test_the_table_is_never_changed():
    data = pd.DataFrame({"x": [1.0, 2.0]}, index=[5, 5])
    read_column(data, "x")[:] = 0
    assert data.x.tolist() == [1, 2]
