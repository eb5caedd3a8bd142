"""Values, names and order against R's answers, which reference/make_answers.R wrote."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pyjm
from pyjm.formula import (
    Design,
    constant,
    deparse,
    learn_design,
    parse_expression,
    parse_formula,
    read_column,
)

R = json.loads((Path(__file__).parent / "reference/answers.json").read_text(encoding="utf-8"))
REPLAYED = [text for text, answer in R["matrices"].items() if "new" in answer]


@pytest.fixture(scope="module")
def pbc():
    data = pyjm.load_data("pbc2")
    extra = {
        "old": data.age > 50,
        "small": (data.histologic * 30).astype("int8"),
        "site": np.array(["b", "C", "a", "Éa"])[data.id % 4],
        "unused": data.sex.cat.set_categories(["other", "male", "female"]),
        "dose (mg)": data.albumin,
        "treatment arm": data.drug,
        "ser.bilir": data.serBilir,
        "âge": data.age,
    }
    return data.assign(**extra)


@pytest.fixture(scope="module")
def new(pbc):
    """Rows inside, at and beyond the boundary knots."""
    return pbc.iloc[[0, 29, 499, 1199]].assign(year=[0, 3.3, 14.3, 19], age=[21, 45, 62, 79.5])


def digest(x):
    """Four rows, a weighted mean over all rows and the count of missing values, per column."""
    weighted = np.nansum(x * np.sqrt(np.arange(1, len(x) + 1))[:, None], axis=0) / len(x)
    return np.vstack([x[[1, 99, 776, 1944]], weighted, np.isnan(x).sum(axis=0)])


def assert_close(ours, theirs):
    expected = np.array(theirs, dtype=float)
    np.testing.assert_allclose(ours, expected, rtol=1e-11, atol=1e-13, strict=True)


def assert_matches(design, data, answer):
    assert list(design.names) == answer["names"]
    assert_close(digest(design.matrix(data)), answer["values"])


@pytest.mark.parametrize("text", R["matrices"])
def test_model_matrix(text, pbc):
    answer = R["matrices"][text]
    design = learn_design(parse_formula(text).fixed, pbc)
    assert_matches(design, pbc, answer)
    assert list(design.terms.labels) == answer["labels"]
    assert [term + 1 for term in design.assign] == answer["assign"]
    assert design.has_offset == ("offset" in answer)
    assert_close(digest(design.offset(pbc)[:, None]), answer.get("offset", np.zeros((6, 1))))


@pytest.mark.parametrize("text", REPLAYED)
def test_saved_design_on_new_rows(text, pbc, new):
    design = learn_design(parse_formula(text).fixed, pbc)
    loaded = Design.from_json(json.loads(json.dumps(design.to_json(), allow_nan=False)))
    assert_close(loaded.matrix(new), R["matrices"][text]["new"])
    assert loaded == design


@pytest.mark.parametrize("text", R["matrices"])
def test_one_row_alone_is_as_in_the_batch(text, pbc):
    design = learn_design(parse_formula(text).fixed, pbc)
    assert_close(design.matrix(pbc.iloc[[99]]), R["matrices"][text]["values"][1:2])


@pytest.mark.parametrize("text", R["cox"])
def test_coxph_matrix(text, pbc):
    design = learn_design(parse_formula(text).fixed, pbc, drop_intercept=True)
    assert_matches(design, pbc, R["cox"][text])


@pytest.mark.parametrize("text", R["bars"])
def test_lme4_blocks(text, pbc):
    formula, answer = parse_formula(text), R["bars"][text]
    assert_matches(learn_design(formula.fixed, pbc), pbc, answer)
    for block, expected in zip(formula.random, answer["blocks"], strict=True):
        assert block.group == "id"
        assert_matches(learn_design(block.terms, pbc), pbc, expected)


@pytest.mark.parametrize("text", R["random"])
def test_columns_of_random_formulas(text, pbc):
    assert list(learn_design(parse_formula(text).fixed, pbc).names) == R["random"][text]


@pytest.mark.parametrize("text", R["spellings"])
def test_deparse(text):
    assert deparse(parse_expression(text)) == R["spellings"][text]


@pytest.mark.parametrize("text", R["constants"])
def test_constants(text):
    ours, theirs = np.array(constant(parse_expression(text))), np.array(R["constants"][text])
    if theirs.dtype.kind in "if":
        assert_close(ours, theirs)
    else:
        np.testing.assert_array_equal(ours, theirs, strict=True)


def test_text_is_sorted_as_in_an_english_locale():
    labels = R["sorted"]["labels"]
    assert list(read_column(pd.DataFrame({"x": sorted(labels)}), "x").levels) == labels
