"""Parsing, argument matching and evaluation, and what each refuses."""

import json

import numpy as np
import pandas as pd
import pytest

import pyjm
from pyjm import InputError
from pyjm.formula import (
    Name,
    columns_in,
    constant,
    deparse,
    evaluate,
    is_missing,
    learn_design,
    match_arguments,
    parse_expression,
    parse_formula,
)

PBC = pyjm.load_data("pbc2")


def value_of(text, **columns):
    return evaluate(parse_expression(text), pd.DataFrame(columns))


def test_parts_of_an_event_formula():
    formula = parse_formula(
        'Surv(years, status!="alive") ~ drug + strata(sex, age>50) + offset(log(albumin))'
        " + survival::strata(edema) + cluster(`the id`)"
    )
    assert deparse(formula.response) == 'Surv(years, status != "alive")'
    assert formula.fixed.labels == ("drug",)
    assert formula.fixed.columns == ("drug", "albumin")
    assert [deparse(x) for x in formula.strata] == ["sex", "age > 50", "edema"]
    assert formula.cluster == "the id"
    assert formula.random == ()


def test_one_sided_formula():
    formula = parse_formula("~ x\n + z")
    assert (formula.response, formula.cluster, formula.fixed.labels) == (None, None, ("x", "z"))


def test_bars_leave_the_fixed_intercept_alone():
    assert parse_formula("y ~ (0 + t | id)").fixed.intercept
    assert not parse_formula("y ~ (1 | id) - 1").fixed.intercept


def test_each_block_keeps_its_group():
    blocks = parse_formula("y ~ (1 | a) + (t || b)").random
    found = [(block.group, block.terms.intercept, block.terms.labels) for block in blocks]
    assert found == [("a", True, ()), ("b", True, ()), ("b", False, ("t",))]


def test_a_long_formula_is_not_a_deep_one():
    assert len(parse_formula("~" + "+".join(f"x{i}" for i in range(900))).fixed.labels) == 900


def test_the_deepest_formula_allowed_runs():
    terms = parse_formula("~" + "abs(" * 99 + "year" + ")" * 99).fixed
    np.testing.assert_array_equal(learn_design(terms, PBC).matrix(PBC)[:, 1], PBC.year)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Surv(a, b)", {"time": "a", "time2": "b"}),
        ("Surv(ev = c, a, ty = 'left')", {"time": "a", "event": "c", "type": '"left"'}),
        ("Surv(tim = b, time = a)", {"time": "a", "time2": "b"}),
        ("Surv(b, c, time = a)", {"time": "a", "time2": "b", "event": "c"}),
    ],
)
def test_match_arguments(text, expected):
    matched = match_arguments(parse_expression(text), ["time", "time2", "event", "type"])
    assert [(name, deparse(expr)) for name, expr in matched.items()] == list(expected.items())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Surv(t = a)", "could be any of time, time2, type"),
        ("Surv(time = a, time = b)", "given twice"),
        ("Surv(a, b, c, d, e)", "too many arguments"),
        ("Surv(a, evnet = b)", "Did you mean 'event'"),
    ],
)
def test_arguments_that_do_not_match(text, message):
    with pytest.raises(InputError, match=message):
        match_arguments(parse_expression(text), ["time", "time2", "event", "type"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("I(b * a + log(b))", ("b", "a")),
        ("ns(t, knots = median(u), intercept = T)", ("t", "u")),
        ("Surv(T, F, type = 'right')", ("T", "F")),
        ("ifelse(a == T, 2 * pi, F)", ("a",)),
        ("log(pi)", ("pi",)),
    ],
)
def test_columns_in(text, expected):
    assert columns_in(parse_expression(text)) == expected


def test_a_column_hides_a_built_in_name_as_in_r():
    assert value_of("T + pi", T=[2.0], pi=[5.0]).tolist() == [7]


@pytest.mark.parametrize(
    ("text", "expected"), [("T", True), ("-1/2", -0.5), ("'a'", "a"), ("c(1, 2)", [1.0, 2.0])]
)
def test_constant(text, expected):
    found = constant(parse_expression(text))
    assert (found, type(found)) == (expected, type(expected))


@pytest.mark.parametrize("text", ["interval", "mean(x)", "NA", "NULL"])
def test_not_a_constant(text):
    with pytest.raises(InputError, match=r"must be a constant|NULL can only"):
        constant(parse_expression(text))


@pytest.mark.filterwarnings("error")
def test_log_of_zero_and_of_negatives_is_quiet():
    np.testing.assert_array_equal(value_of("log(x)", x=[0, -1, 1]), [-np.inf, np.nan, 0])


def test_cbind_gives_a_matrix():
    counts = value_of("cbind(k, n - k)", k=[1, 2], n=[5, None])
    np.testing.assert_array_equal(counts, [[1, 4], [2, np.nan]])
    assert is_missing(counts).tolist() == [False, True]


def test_a_comparison_is_a_logical_factor():
    event = value_of("s != 'alive'", s=["dead", None, "alive"])
    assert (event.levels, event.logical) == (("FALSE", "TRUE"), True)
    assert event.codes.tolist() == [1, -1, 0]


def test_a_level_may_be_absent_from_a_comparison():
    assert value_of("s == 'dead'", s=["alive"]).codes.tolist() == [0]


def test_unused_levels_are_kept():
    status = evaluate(Name("status"), PBC[PBC.status == "dead"])
    assert status.levels == ("alive", "transplanted", "dead")
    assert set(status.codes) == {2}


def test_a_memory_replays_a_response():
    memory, response = {}, parse_expression("scale(y)")
    scaled = evaluate(response, pd.DataFrame({"y": [1, None, 3, 5]}), memory)
    np.testing.assert_array_equal(scaled, [-1, np.nan, 0, 1])
    saved = json.loads(json.dumps(memory))
    assert evaluate(response, pd.DataFrame({"y": [7]}), saved).tolist() == [2]


REFUSED = [
    # Grammar
    ("", "ends too soon"),
    ("year + age", "has no ~"),
    ("y ~", "ends too soon"),
    ("y ~ (year", "closing bracket"),
    ("y ~ year + age) + sex", "closes no bracket"),
    ("y ~ year age", "character 10.*operator missing"),
    ("y ~ a ~ b", "one ~"),
    ("y ~ 'year", "never closed"),
    ("y ~ I(sex == “male”)", "straight quotes"),
    ("y ~ I(sex = 'male')", "Unknown argument 'sex'"),
    ("y ~ I(1 < year < 2)", "cannot be chained"),
    ("y ~ I(year<-1)", "leave a space"),
    ("y ~ year %o% age", "Unexpected '%o%'"),
    ("y ~ ns(year, )", "Unexpected '\\)'"),
    ("y ~ pbc$year", "without its table"),
    (r"y ~ I(sex == '\q')", "escape"),
    ("y ~ mgcv::s(year)", "package 'mgcv'"),
    # Python habits
    ("y ~ np.log(year)", r"write log\(\)"),
    ("y ~ np.where(year > 1, 1, 0)", r"write ifelse\(\)"),
    ("y ~ C(sex)", r"factor\(x\)"),
    ("y ~ poly(year, 2, raw=True)", "True as TRUE"),
    ("y ~ I(year > 1 and age > 1)", "'and' as &"),
    ("y ~ I(year // 2)", "%/%"),
    ("y ~ ns(year, knots=[1, 2])", r"c\(1, 2\)"),
    # Terms
    ("y ~ .", "List the columns"),
    ("y ~ year + 2", "2 cannot be a term"),
    ("y ~ 'year'", "cannot be a term"),
    ("y ~ 1 * year", "no variable to interact"),
    ("y ~ year^0.5", r"write I\(year\^0.5\)"),
    ("y ~ year - age", "no age to remove"),
    ("year ~ year + age", "also a predictor"),
    ("y ~ year | id", "its own brackets"),
    ("y ~ (1 | id/sex)", "name of one column"),
    ("y ~ (1 | id:sex)", "name of one column"),
    ("y ~ (0 | id)", "no random effect"),
    ("y ~ (offset(year) | id)", "cannot be a random effect"),
    ("y ~ drug * (1 | id)", "part of an interaction"),
    ("y ~ drug:strata(sex, edema)", "part of an interaction"),
    ("y ~ drug * cluster(id)", "part of an interaction"),
    ("y ~ year - offset(age)", "or be removed"),
    ("y ~ I(strata(sex))", "term of its own"),
    ("y ~ strata(sex, sep = '')", "no options"),
    ("y ~ cluster(id) + cluster(sex)", "only one cluster"),
    ("y ~ cluster(id + 1)", "name of a column"),
    ("y ~ offset(year, age)", "one unnamed argument"),
    ("y ~ offset(sex)", "column of numbers"),
    # Functions
    ("y ~ print(year)", "Unknown function 'print'"),
    ("y ~ sqr(year)", "Did you mean 'sqrt'"),
    ("y ~ yaer", "Unknown column 'yaer'. Did you mean 'year'"),
    ("y ~ log()", "'x' is missing"),
    ("y ~ cut(age)", "'breaks' is missing"),
    ("y ~ pmin(age, 1, narm = TRUE)", "Did you mean 'na.rm'"),
    ("y ~ log(sex)", r"In log\(sex\): numbers are needed"),
    ("y ~ I(edema > 'No edema')", "numbers are needed"),
    ("y ~ I(year > 1 && age > 1)", "Write &"),
    ("y ~ I(year:age)", "constant is needed"),
    ("y ~ I(histologic == c(1, 2))", "%in%"),
    ("y ~ I(1:1945)", "not one for each row"),
    ("y ~ c(year, age)", "only constants"),
    ("y ~ I(status == 'Dead')", "'Dead' never equals 'dead'"),
    ("y ~ I(status2 == 'dead')", "never equals a number"),
    ("y ~ I(sex == 1)", "never equals a number"),
    ("y ~ I(ns(year, 2) * ns(year, 3))", "different numbers of columns"),
    ("y ~ ns(ns(year, 2), 2)", "one column is needed"),
    ("y ~ I(age - mean(log(year)))", "not finite"),
    ("y ~ I(age - mean(serChol, na.rm = FALSE))", "some values are missing"),
    ("y ~ I(age > quantile(age, 50))", "between 0 and 1"),
    ("y ~ ns(year, knots = seq(5, 1, 1))", "never lead"),
    # Bases
    ("y ~ ns(log(year), 3)", r"log\(year\) is not finite in 312 rows"),
    ("y ~ bs(sqrt(year - 1), 4)", "not finite"),
    ("y ~ poly(1/year, 2)", "not finite"),
    ("y ~ scale(log(year))", "not finite"),
    ("y ~ ns(year, 2.5)", "'df': a whole number"),
    ("y ~ ns(year, age)", "constant is needed"),
    ("y ~ bs(year, 2)", "at least 3"),
    ("y ~ ns(year, 5, knots = 2)", "df or knots"),
    ("y ~ ns(year, knots = c(2, 20))", "strictly between.*20"),
    ("y ~ ns(year, 2, B = 3)", "two different numbers"),
    ("y ~ ns(year, 2, B = c(20, 30))", "no value lies between"),
    ("y ~ ns(year > 10, 2)", "tied at one end"),
    ("y ~ ns(year, 2, B = c(-1e308, 1e308))", "too large"),
    ("y ~ ns(0 * year, 2)", "must vary"),
    ("y ~ scale(0 * year + 0.1)", "must vary"),
    ("y ~ poly(histologic, 4)", "distinct values, which is 4"),
    ("y ~ poly(year, 2, raw = 'yes')", "TRUE or FALSE"),
    # Factors
    ("y ~ factor(year > 100)", r"factor\(year > 100\) has only one level, 'FALSE'"),
    ("y ~ factor(sex, levels = c('male', 'Female'))", "leaves out 'female'"),
    ("y ~ factor(sex, labels = 1:3)", "3 labels given for 2 levels"),
    ("y ~ factor(histologic, ordered = TRUE)", "ordered factors"),
    ("y ~ relevel(sex, 'femal')", "Did you mean 'female'"),
    ("y ~ relevel(sex, 0)", "position, from 1 to 2"),
    ("y ~ relevel(histologic, 2)", "factor is needed"),
    ("y ~ cut(age, c(0, 50, 50))", "not all different"),
    ("y ~ cbind(age, log(age), sqrt(age))", "same name"),
    # Sizes
    ("y ~ poly(year, 5000)", "limit is 30"),
    ("y ~ ns(year, 1e9)", "limit is 500"),
    ("y ~ ns(year, knots = 1:1e9)", "limit is 10,000"),
    ("y ~ ns(year, knots = seq(1, 2, 0.001))", "limit is 500"),
    ("y ~ " + "(" * 10_000 + "year" + ")" * 10_000, "limit is 10,000 symbols"),
    ("y ~ " + "(" * 1_000 + "year" + ")" * 1_000, "limit is 100 levels"),
    ("y ~ " + "-" * 5_000 + "year", "limit is 100 levels"),
    ("y ~ " + " + ".join(["year"] * 10_000), "limit is 10,000 symbols"),
    ("y ~ " + ":".join(["year"] * 4_000), "limit is 100 levels"),
    ("y ~ " + "*".join(f"I(age > {30 + i})" for i in range(12)), "limit is 1,000"),
    ("y ~ " + ":".join(f"I(age > {30 + i})" for i in range(12)), "limit is 2,000 columns"),
    ("y ~ (" + "+".join(f"x{i}" for i in range(500)) + ")^1e9", "limit is 1,000"),
    ("y ~ " + "+".join(f"bs(age + {i}, 500)" for i in range(900)), "limit is 2,000 columns"),
    ("y ~ factor(id):factor(age)", "limit is 2,000 columns"),
]


@pytest.mark.parametrize(("text", "message"), REFUSED, ids=[text[:50] for text, _ in REFUSED])
def test_refused(text, message):
    with pytest.raises(InputError, match=message):
        learn_design(parse_formula(text).fixed, PBC)


@pytest.mark.parametrize("text", [None, 3, ["y ~ x"], b"y ~ x"])
def test_a_formula_must_be_a_string(text):
    with pytest.raises(InputError, match="must be a string"):
        parse_formula(text)
