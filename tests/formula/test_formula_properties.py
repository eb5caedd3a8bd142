"""Properties that hold for any formula."""

import json

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from pyjm import InputError
from pyjm.formula import (
    Design,
    Name,
    Number,
    String,
    deparse,
    learn_design,
    parse_expression,
    parse_formula,
)
from pyjm.formula.functions import FUNCTIONS
from pyjm.formula.syntax import BINARY

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=200,
    suppress_health_check=[HealthCheck.too_slow],
)

DATA = pd.DataFrame(
    {
        "x": [0, 0.5, 1, 2, 4, 9],
        "gap": [3, None, -1, 2, 8, 5],
        "f": ["a", "b", "c", "a", None, "c"],
        "yes": [True, False, True, True, False, False],
    }
)
LEAVES = [
    *DATA,
    *DATA,
    "0",
    "1",
    "2",
    "0.5",
    "1e308",
    "'a'",
    "T",
    "FALSE",
    "NA",
    "Inf",
    "NULL",
    "1:3",
]


@st.composite
def calls(draw, inner):
    name = draw(st.sampled_from(sorted(FUNCTIONS)))
    function = FUNCTIONS[name]
    inputs = [draw(inner) for _ in function.inputs]
    options = [f"{option} = {draw(inner)}" for option in function.options if draw(st.booleans())]
    return f"{name}({', '.join(inputs + options)})"


def compound(inner):
    return st.one_of(
        calls(inner),
        st.builds("({} {} {})".format, inner, st.sampled_from(sorted(BINARY)), inner),
        st.builds("{} {} {}".format, inner, st.sampled_from("+-*/^:"), inner),
        st.builds("({}{})".format, st.sampled_from("+-!"), inner),
    )


expressions = st.recursive(st.sampled_from(LEAVES), compound, max_leaves=6)
symbols = st.sampled_from([*LEAVES, *BINARY, *"()(),=~`'\\.", "::", "ns(", "strata(", "offset("])


def check_works_or_is_refused(text):
    """Any error but InputError fails the test. A design must replay, row by row, once saved."""
    try:
        design = learn_design(parse_formula(text).fixed, DATA)
    except InputError:
        return
    matrix = design.matrix(DATA)
    assert matrix.shape == (len(DATA), len(design.names))
    loaded = Design.from_json(json.loads(json.dumps(design.to_json(), allow_nan=False)))
    np.testing.assert_allclose(loaded.matrix(DATA.iloc[[4, 1]]), matrix[[4, 1]], rtol=1e-14)


@seeded
@given(expressions)
def test_any_expression_works_or_is_refused(text):
    check_works_or_is_refused(f"~ I({text})")
    check_works_or_is_refused(f"~ {text}")


@seeded
@given(st.text() | st.lists(symbols, max_size=10).map("".join))
def test_any_text_works_or_is_refused(text):
    check_works_or_is_refused(text)
    check_works_or_is_refused("~" + text)


@seeded
@given(expressions)
def test_deparse_parses_back(text):
    expr = parse_expression(text)
    assert parse_expression(deparse(expr)) == expr


@seeded
@given(
    st.builds(Name, st.text(min_size=1))
    | st.builds(String, st.text())
    | st.builds(Number, st.floats(min_value=0, allow_infinity=False))
)
def test_any_name_text_or_number_is_saved_exactly(leaf):
    assert parse_expression(deparse(leaf, exact=True)) == leaf
