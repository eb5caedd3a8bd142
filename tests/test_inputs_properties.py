"""Properties over generated inputs: order, ids, and the fast checks against brute force."""

import itertools

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal
from scipy.optimize import linprog

from pyjm import InputError, cox_fit, load_data, mvglmer
from pyjm.analysis.concordance import concordance
from pyjm.design.events import read_events
from pyjm.design.identifiability import cox_separating_columns, separating_columns
from pyjm.design.subjects import match_subjects
from pyjm.design.tables import Table

seeded = settings(derandomize=True, deadline=None, database=None, max_examples=100)
VISITS = load_data("pbc2").query("id <= 8").assign(year=lambda t: t.year.round())
small = st.integers(0, 3)
start_stop_rows = st.lists(
    st.tuples(small, st.integers(1, 4), st.booleans(), small, small, st.booleans()),
    min_size=3,
    max_size=10,
).map(lambda rows: pd.DataFrame(rows, columns=["start", "length", "event", "a", "b", "s"]))
START_STOP = "Surv(start, start + length, event) ~ a + b + strata(s)"


@settings(seeded, max_examples=15)
@given(st.permutations(range(len(VISITS))))
def test_row_order_does_not_matter_even_with_tied_visits(order):
    formula = "albumin ~ year + log(serBilir) + (1 | id)"
    clean, messy = (
        mvglmer(formula, t)._record.markers[0] for t in (VISITS, VISITS.iloc[list(order)])
    )
    assert_array_equal(messy.y, clean.y)
    assert_array_equal(messy.predictor(messy.table.frame).X, clean.predictor(clean.table.frame).X)


spellings = st.sampled_from([int, float, str, " {} ".format, "{:.1f}".format])


@seeded
@given(st.lists(st.integers(-9, 10**12), min_size=1, max_size=8), spellings, st.booleans())
def test_ids_match_numbers_by_value(ids, spell, as_category):
    other = pd.DataFrame({"id": [spell(i) for i in reversed(ids)]})
    frames = [pd.DataFrame({"id": ids}), other.astype("category") if as_category else other]
    labels, (first, second) = match_subjects([Table.of(f, "a table", "id") for f in frames])
    assert list(labels) == sorted(set(ids))
    assert list(labels[first]) == list(labels[second[::-1]]) == ids


def has_runaway_direction(rows):
    """Whether some d makes no row's a'd negative, and one positive."""
    if not len(rows):
        return False
    best = linprog(-rows.sum(axis=0), A_ub=-rows, b_ub=np.zeros(len(rows)), bounds=(-1, 1))
    return -best.fun > 1e-7


@seeded
@given(st.lists(st.tuples(small, small, st.integers(-1, 1)), min_size=2, max_size=9))
def test_separation_in_a_regression(rows):
    *columns, edge = np.array(rows, float).T
    X = np.c_[np.ones(len(rows)), np.transpose(columns) + 1]
    # Whole numbers this small have every extreme direction on a small grid.
    eta = X @ np.array(list(itertools.product(range(-24, 25), range(-4, 5), range(-4, 5)))).T
    gain = edge[:, None] * eta
    runs_away = (gain >= 0).all(axis=0) & (gain > 0).any(axis=0) & (eta[edge == 0] == 0).all(axis=0)
    assert bool(len(separating_columns(X, edge))) == runs_away.any()


def at_risk_pairs(events):
    times, stratum = events.times, events.stratum
    return [
        (i, j)
        for i, j in itertools.product(np.flatnonzero(times.is_exact), range(len(stratum)))
        if stratum[i] == stratum[j] and times.entry[j] < times.lower[i] <= times.lower[j]
    ]


usable = start_stop_rows.filter(lambda t: t.event.any() and t[["a", "b"]].nunique().min() > 1)


@seeded
@given(usable)
def test_separation_in_a_cox_model(table):
    events = read_events(START_STOP, table)
    differences = np.array([events.W[i] - events.W[j] for i, j in at_risk_pairs(events)])
    found = cox_separating_columns(events.W, *events.risk_sets(), events.times.is_exact)
    assert bool(len(found)) == has_runaway_direction(differences)


@seeded
@given(usable)
def test_concordance_counts_the_pairs(table):
    events = read_events(START_STOP, table)
    times, risk = events.times, events.W[:, 0]
    signs = [
        np.sign(risk[i] - risk[j])
        for i, j in at_risk_pairs(events)
        if not (times.is_exact[j] and times.lower[i] == times.lower[j])
    ]
    estimate, _ = concordance(risk, *events.risk_sets(), times.is_exact, events.clusters())
    assert estimate == pytest.approx((np.mean(signs) + 1) / 2 if signs else np.nan, nan_ok=True)


@seeded
@given(start_stop_rows)
def test_a_tiny_cox_model_is_refused_or_has_a_maximum(table):
    try:
        fit = cox_fit(START_STOP, table)
        summary = fit.summary()
    except InputError as error:
        causes = ("no events", "is constant", "collinear", "separates", "not vary", "but only")
        assert any(cause in str(error) for cause in causes)  # noqa: PT017
    else:
        assert (summary.coefficients["se(coef)"] < 100).all()
        assert summary.tests.statistic.min() > -1e-9
