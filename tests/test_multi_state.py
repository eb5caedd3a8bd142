"""Multi-state models: their rows, their likelihood and their state probabilities."""

import histories
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_model
from event_checks import (
    DRAWS,
    ByHand,
    assert_covers_baselines,
    assert_likelihood,
    assert_near,
    assert_recovers,
    assert_usable,
    joint,
    pinned,
    up_to,
)
from scipy.linalg import expm

import pyjm
from pyjm import InputError
from pyjm.analysis.states import occupancy

ILLNESS = {"well": ["ill", "dead"], "ill": ["dead"]}
STATES = {"ill": ("t_ill", "ill"), "dead": ("t_dead", "dead")}
NAN = np.nan


def wide(*subjects):
    columns = ["t_ill", "ill", "t_dead", "dead", "t_well", "well"][: len(subjects[0])]
    return pd.DataFrame(subjects, columns=columns).assign(id=np.arange(len(subjects)) + 1)


def listed(rows):
    assert (rows["from"].astype(str) + " -> " + rows["to"].astype(str) == rows.transition).all()
    return rows[["id", "transition", "start", "stop", "event"]].to_numpy().tolist()


class TestRows:
    def test_illness_and_death(self):
        data = wide((2, 1, 5, 1), (4, 0, 4, 1), (NAN, 0, 6, 0), (3, 1, 3, 0), (1, 1, 7, 0))
        assert listed(pyjm.multi_state_rows(data, ILLNESS, STATES)) == [
            [1, "well -> ill", 0, 2, 1],
            [1, "well -> dead", 0, 2, 0],
            [1, "ill -> dead", 2, 5, 1],
            [2, "well -> ill", 0, 4, 0],
            [2, "well -> dead", 0, 4, 1],
            [3, "well -> ill", 0, 6, 0],
            [3, "well -> dead", 0, 6, 0],
            [4, "well -> ill", 0, 3, 1],
            [4, "well -> dead", 0, 3, 0],
            [5, "well -> ill", 0, 1, 1],
            [5, "well -> dead", 0, 1, 0],
            [5, "ill -> dead", 1, 7, 0],
        ]

    def test_a_chain_takes_a_missing_end_of_follow_up_from_a_later_state(self):
        data = wide((NAN, False, 6, False), (2, False, 6, False))
        rows = pyjm.multi_state_rows(data, {"well": ["ill"], "ill": ["dead"]}, STATES)
        assert listed(rows) == [[1, "well -> ill", 0, 6, 0], [2, "well -> ill", 0, 2, 0]]

    def test_a_reversible_path(self):
        paths = ILLNESS | {"ill": ["well", "dead"]}
        rows = pyjm.multi_state_rows(
            wide((2, 1, 7, 1, 4, 1)), paths, STATES | {"well": ("t_well", "well")}
        )
        assert listed(rows) == [
            [1, "well -> ill", 0, 2, 1],
            [1, "well -> dead", 0, 2, 0],
            [1, "ill -> well", 2, 4, 1],
            [1, "ill -> dead", 2, 4, 0],
            [1, "well -> ill", 4, 7, 0],
            [1, "well -> dead", 4, 7, 1],
        ]

    @pytest.mark.parametrize(
        ("subject", "message"),
        [
            ((3, 1, 3, 1), "two states at once"),
            ((0, 1, 3, 1), "no time is spent in 'well'"),
            ((5, 1, 3, 1), "'ill' is reached, but no transition"),
            ((5, 1, 3, 0), "'ill' is entered after"),
            ((NAN, 1, 3, 1), "t_ill is missing"),
            ((NAN, 0, NAN, 0), "every time is missing"),
            ((1, NAN, 3, 1), "ill is not 0 or 1"),
            ((1, 2, 3, 1), "ill is not 0 or 1"),
            ((-1, 0, 3, 1), "negative or infinite"),
            ((np.inf, 0, 3, 0), "negative or infinite"),
        ],
    )
    def test_impossible_subjects(self, subject, message):
        with pytest.raises(InputError, match=rf"\(id 2;.*{message}"):
            pyjm.multi_state_rows(wide((2, 1, 5, 1), subject), ILLNESS, STATES)

    @pytest.mark.parametrize(
        ("transitions", "states", "message"),
        [
            ({"well": "ill"}, STATES, "must be like"),
            ({"well": [["ill"]]}, STATES, "must be like"),
            (ILLNESS, {"ill": ("t_ill",)}, "must be like"),
            (ILLNESS, {"ill": STATES["ill"]}, "columns of dead"),
            ({"well": ["ill", "dead"], "Ill": ["dead"]}, STATES, "leads to Ill"),
            ({"well": ["dead"]}, STATES, "leads to ill"),
            (ILLNESS | {"ill": ["ill"]}, STATES, "another state"),
            (ILLNESS, STATES | {"ill": ("t_il", "ill")}, "t_ill"),
        ],
    )
    def test_bad_arguments(self, transitions, states, message):
        with pytest.raises(InputError, match=message):
            pyjm.multi_state_rows(wide((2, 1, 5, 1)), transitions, states)

    def test_a_column_is_not_overwritten(self):
        with pytest.raises(InputError, match="already has the column event"):
            pyjm.multi_state_rows(wide((2, 1, 5, 1)).assign(event=1), ILLNESS, STATES)


@pytest.mark.parametrize("size", [0, 1e-3, 1, 1e3])
def test_occupancy_is_a_product_of_matrix_exponentials(size):
    source, target = np.array([0, 0, 1, 1]), np.array([1, 2, 2, 0])
    increments = size * np.random.default_rng(0).uniform(size=(4, 3, 1))
    expected = np.eye(3)[1]
    for panel in increments[..., 0].T:
        generator = np.zeros((3, 3))
        generator[source, target] = panel
        expected = expected @ expm(generator - np.diag(generator.sum(axis=1)))
    np.testing.assert_allclose(
        occupancy(increments, source, target, 1, 3)[:, -1, 0], expected, atol=1e-8
    )


@pytest.fixture
def cohort():
    return histories.multi_state(40, histories.REVERSIBLE)


def someone(rows, state, time=3):
    return rows.id[(rows["from"] == state) & (rows.start < time) & (rows.stop > time)].iloc[0]


class TestWithoutSampling:
    @pytest.mark.parametrize("baseline", ["spline", "weibull", "piecewise"])
    def test_the_likelihood(self, cohort, baseline):
        visits, rows = cohort
        fit = joint(visits, rows, baseline=baseline, quadrature_nodes=180)
        assert_likelihood(fit, rows, baseline, atol=1e-5)

    @pytest.mark.parametrize(("state", "spread"), [("well", 1e-4), ("ill", 1e-4), ("ill", 1)])
    def test_state_probabilities(self, cohort, state, spread):
        visits, rows = cohort
        fit, p = pinned(joint(visits, rows), spread)
        subject, times, states = someone(rows, state), [3, 3.7, 6, 9], ["well", "ill", "dead"]
        new, past = up_to(3, visits, rows, subject)
        # What happened after the landmark must play no part.
        found = pyjm.survfit_jm(
            fit, new, times, 3, event_data=rows[rows.id == subject], draws=DRAWS
        )
        moves = {k: [states.index(s) for s in k.split(" -> ")] for k in histories.REVERSIBLE}
        hand = ByHand(rows, p)
        assert list(found.states.state.unique()) == states
        assert_near([found.states], *hand.forward(new, past, 3, times, moves, states.index(state)))
        np.testing.assert_allclose(found.states.groupby("time")["mean"].sum(), 1, atol=1e-9)

        ways = [kind for kind in moves if kind.startswith(state)]
        incidence = found.cumulative_incidence
        expected = hand.forward(new, past, 3, times, {ways[0]: (0, 1), ways[1]: (0, 2)})
        assert_near([found.table, incidence[incidence.cause.isin(ways)]], *expected)
        assert (incidence["mean"][~incidence.cause.isin(ways)] == 0).all()

    def test_it_is_usable(self, cohort, tmp_path):
        visits, rows = cohort
        history = up_to(3, visits, rows, someone(rows, "ill"))
        assert_usable(pinned(joint(visits, rows), noise=0.01)[0], visits, rows, tmp_path, history)

    def test_other_ways_to_name_the_states(self, cohort):
        visits, rows = cohort
        subject = someone(rows, "ill")

        def states(rows):
            new, past = up_to(3, visits, rows, subject)
            return pyjm.survfit_jm(
                pinned(joint(visits, rows))[0], new, [6], 3, event_data=past
            ).states

        expected = states(rows)["mean"]
        for names in (
            {"well": 1, "ill": 2, "dead": 3},
            {"well": "event-free", "ill": "a", "dead": "b"},
        ):
            other = rows.assign(from_state=rows["from"].map(names), to_state=rows["to"].map(names))
            found = states(other.drop(columns=["from", "to"]))
            assert list(found.state) == list(map(str, names.values()))
            np.testing.assert_allclose(found["mean"], expected)

    def test_transitions_can_share_a_baseline(self, cohort):
        visits, rows = cohort
        formula = 'Surv(start, stop, event) ~ I(kind == "ill -> dead") + strata(to)'
        hazard = joint(visits, rows, formula)._record.hazard
        assert {t.name for t in hazard.process.transitions} == set(histories.REVERSIBLE)
        assert len(hazard.event.strata) == 3

    def test_without_the_states_it_fits_but_cannot_predict(self):
        visits, rows = histories.multi_state(40)
        fit = joint(visits, rows.drop(columns=["from", "to"]))
        assert_same_model(fit, joint(visits, rows))
        with pytest.raises(InputError, match="'from' and 'to'"):
            pyjm.survfit_jm(pinned(fit)[0], visits, [9], event_data=rows)

    def test_a_covariate_that_comes_with_a_state_is_not_carried_into_it(self):
        visits, rows = histories.multi_state(40)
        rows["onset"] = rows.start
        fit, _ = pinned(joint(visits, rows, "Surv(start, stop, event) ~ onset + strata(kind)"))
        new, past = up_to(3, visits, rows, someone(rows, "well"))
        with pytest.raises(InputError, match="onset differs between"):
            pyjm.survfit_jm(fit, new, [6], event_data=past)

    def test_predictions_need_a_living_history(self, cohort):
        visits, rows = cohort
        fit, _ = pinned(joint(visits, rows))
        dead = rows[(rows["to"] == "dead") & (rows.event == 1)].id.iloc[0]
        new, past = up_to(99, visits, rows, dead)
        with pytest.raises(InputError, match="Pass event_data"):
            pyjm.survfit_jm(fit, new, [6])
        with pytest.raises(InputError, match=rf"\(id {dead}\).*nothing to predict"):
            pyjm.survfit_jm(fit, new, [6], event_data=past)
        with pytest.raises(InputError, match="'to'"):
            pyjm.survfit_jm(fit, new, [6], event_data=past.drop(columns="to"))

    @pytest.mark.parametrize(
        ("stays", "message"),
        [
            ([("well -> ill", 0, 2, 1), ("well -> dead", 0, 2, 1)], "two competing events"),
            ([("well -> ill", 0, 2, 1), ("well -> dead", 0, 3, 0)], "after its state was left"),
            ([("well -> ill", 0, 2, 1), ("ill -> dead", 1, 3, 0)], "two states at the same time"),
            ([("well -> ill", 0, 2, 1), ("ill -> dead", 0, 3, 0)], "two states at the same time"),
            ([("well -> ill", 0, 2, 0), ("ill -> dead", 2, 3, 0)], "starts in another state"),
            ([("well -> ill", 0, 2, 1), ("well -> dead", 2, 3, 0)], "starts in another state"),
            ([("well -> dead", 0, 2, 1), ("ill -> dead", 3, 4, 0)], "after a terminal event"),
            ([("well -> ill", 0, 2, 0), ("well -> ill", 1, 3, 0)], "overlap"),
            ([("well -> ill", 2, 2, 0)], "not after the start"),
        ],
    )
    def test_malformed_rows(self, cohort, stays, message):
        visits, rows = cohort
        with pytest.raises(InputError, match=rf"{message}.*\(id 41\b"):
            joint(visits, self.with_subject(rows, stays))

    def test_gaps_late_entry_and_rounding_are_allowed(self, cohort):
        visits, rows = cohort
        stays = [("ill -> well", 1, 2 + 1e-9, 1), ("ill -> dead", 1, 2 + 2e-9, 0)]
        stays += [("well -> ill", 2, 3, 0), ("ill -> dead", 4, 5, 1)]
        rows = self.with_subject(rows, stays)
        assert_likelihood(joint(visits, rows, quadrature_nodes=180), rows, atol=1e-5)

    def test_a_missing_state_and_missing_strata(self, cohort):
        visits, rows = cohort
        with pytest.raises(InputError, match=r"state is missing.*\(id 7;"):
            joint(visits, rows.assign(to=rows["to"].mask(rows.id == 7)))
        with pytest.raises(InputError, match=r"overlap.*strata\(\)"):
            joint(visits, rows, "Surv(start, stop, event) ~ treated")

    def test_a_transition_leaves_with_the_subjects_who_are_dropped(self):
        visits, rows = histories.multi_state(40)
        rows = self.with_subject(rows.astype({"kind": str}), [("ill -> well", 1, 2, 1)])
        visits = pd.concat([visits, visits.head(1).assign(id=41)])
        rows = pd.concat([rows, rows.tail(1).assign(start=3, stop=NAN)])
        formula = "Surv(start, stop, event) ~ treated + strata(kind)"
        fit = joint(visits, rows, formula, drop_subjects=True)
        assert {t.name for t in fit._record.hazard.process.transitions} == set(
            histories.THREE_STATES
        )

    @staticmethod
    def with_subject(rows, stays):
        new = pd.DataFrame(stays, columns=["kind", "start", "stop", "event"])
        new[["from", "to"]] = new.kind.str.split(" -> ", expand=True)
        new = new.assign(id=41, treated=1, origin=0.0).astype({"kind": rows.kind.dtype})
        return pd.concat([rows, new], ignore_index=True)


@pytest.mark.slow
def test_three_states_are_recovered():
    fit = joint(*histories.multi_state(600))
    assert_recovers(fit, histories.truth(histories.THREE_STATES))
    assert_covers_baselines(fit, histories.THREE_STATES)
