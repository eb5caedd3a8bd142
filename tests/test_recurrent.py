"""Recurrent events with a frailty, on either clock, with or without a terminal event."""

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

import pyjm
from pyjm import InputError

EVERY_MODEL = pytest.mark.parametrize(
    ("clock", "terminal"), [("calendar", False), ("calendar", True), ("gap", False), ("gap", True)]
)


def with_flares(visits, rows):
    """At time 3, the history of someone who has had several flares and is at risk of another."""
    waiting = rows[(rows.kind == "flare") & (rows.start < 3) & (rows.stop > 3)]
    flares = rows[(rows.stop < 3) & rows.id.isin(waiting.id)].groupby("id").event.sum()
    return up_to(3, visits, rows, flares[flares > 1].index[0])


class TestWithoutSampling:
    @EVERY_MODEL
    def test_the_likelihood(self, clock, terminal):
        visits, rows = histories.recurrent(20, clock, terminal)
        assert_likelihood(
            joint(visits, rows, recurrent=clock, quadrature_nodes=180), rows, atol=1e-5
        )

    @pytest.mark.parametrize("baseline", ["weibull", "piecewise"])
    def test_other_baselines_on_gap_time(self, baseline):
        visits, rows = histories.recurrent(20, "gap", True)
        fit = joint(visits, rows, recurrent="gap", baseline=baseline, quadrature_nodes=180)
        assert_likelihood(fit, rows, baseline, atol=1e-5)

    def test_splitting_a_wait_does_not_restart_its_clock(self):
        visits, rows = histories.recurrent(20, "gap", True)
        middle = (rows.start + rows.stop) / 2
        split = pd.concat([rows.assign(stop=middle, event=0), rows.assign(start=middle)])
        assert_same_model(
            joint(visits, rows, recurrent="gap"), joint(visits, split, recurrent="gap")
        )

    def test_a_factor_status_is_the_same_model(self):
        visits, rows = histories.recurrent(20, "gap", True)
        flares, dead = rows[rows.kind == "flare"], rows[rows.kind == "dead"].set_index("id")
        died = flares.id.map(dead.event) * (flares.stop == flares.id.map(dead.stop))
        status = pd.Categorical.from_codes(flares.event + 2 * died, ["none", "flare", "dead"])
        long = pd.concat([flares, flares.assign(kind="dead", event=died)])
        long["kind"] = long.kind.astype(rows.kind.dtype)
        formula = "Surv(start, stop, status) ~ treated"
        by_status = joint(visits, flares.assign(status=status), formula, recurrent="gap")
        assert_same_model(by_status, joint(visits, long, recurrent="gap"))
        assert by_status._record.hazard.alpha_names[-1] == "frailty:dead"

    def test_strata_of_the_events_number_are_one_kind_of_event(self):
        visits, rows = histories.recurrent(20, "gap", False)
        formula = "Surv(start, stop, event) ~ strata(start > 0)"
        hazard = joint(visits, rows, formula, recurrent="gap")._record.hazard
        assert (len(hazard.event.strata), len(hazard.process.transitions)) == (2, 1)

    @pytest.mark.parametrize("spread", [1e-4, 1])
    @pytest.mark.parametrize(("clock", "terminal"), [("calendar", False), ("gap", True)])
    def test_the_next_event(self, clock, terminal, spread):
        visits, rows = histories.recurrent(20, clock, terminal)
        fit, p = pinned(joint(visits, rows, recurrent=clock), spread)
        (new, past), times = with_flares(visits, rows), [3, 3.7, 6, 9]
        found = pyjm.survfit_jm(fit, new, times, event_data=past, draws=DRAWS)
        moves = {kind: (0, j + 1) for j, kind in enumerate(rows.kind.cat.categories)}
        expected = ByHand(rows, p).forward(
            new, past, 3, times, moves, 0, {"flare": past.origin.max()}
        )
        assert_near([found.table, found.cumulative_incidence], *expected)

    def test_the_gap_clock_restarts_at_an_event_on_the_landmark(self):
        visits, rows = histories.recurrent(20, "gap", True)
        fit, p = pinned(joint(visits, rows, recurrent="gap"), 1e-4)
        flare = rows[(rows.kind == "flare") & (rows.event == 1) & (rows.start > 0)].iloc[0]
        new, past = up_to(flare.stop, visits, rows, flare.id)
        times, moves = flare.stop + np.array([0.5, 2]), {"flare": (0, 1), "dead": (0, 2)}
        found = pyjm.survfit_jm(fit, new, times, event_data=past, draws=DRAWS)
        expected = ByHand(rows, p).forward(
            new, past, flare.stop, times, moves, 0, {"flare": flare.stop}
        )
        assert_near([found.table, found.cumulative_incidence], *expected)

    @pytest.mark.parametrize(("clock", "terminal"), [("calendar", False), ("gap", True)])
    def test_it_is_usable(self, clock, terminal, tmp_path):
        visits, rows = histories.recurrent(20, clock, terminal)
        fit, _ = pinned(joint(visits, rows, recurrent=clock), noise=0.01)
        assert fit.summary().random_effects.index[-1].endswith("frailty")
        assert_usable(fit, visits, rows, tmp_path, with_flares(visits, rows))

    def test_malformed_rows(self):
        visits, rows = histories.recurrent(20, "gap", True)
        death = rows[(rows.kind == "dead") & (rows.event == 1)].head(1)
        later, who = death.assign(start=death.stop, stop=20.0, event=0), death.id.item()
        for extra in (later, later.assign(kind="flare")):
            with pytest.raises(InputError, match=rf"after a terminal event.*\(id {who}\)"):
                joint(visits, pd.concat([rows, extra]), recurrent="gap")
        with pytest.raises(InputError, match=rf"overlap.*\(id {who}\)"):
            joint(visits, pd.concat([rows, death.assign(kind="flare")]), recurrent="gap")
        with pytest.raises(InputError, match=r"after an event for .*\(id .*recurrent="):
            joint(visits, rows)
        with pytest.raises(InputError, match="same kind of event twice"):
            joint(visits, rows[rows.kind == "dead"], recurrent="gap")
        with pytest.raises(InputError, match=r"calendar.*gap"):
            joint(visits, rows, recurrent=True)

    def test_a_recurrence_may_coincide_with_death(self):
        visits, rows = histories.recurrent(20, "calendar", True)
        death = rows[(rows.kind == "dead") & (rows.event == 1)]
        rows.loc[rows.stop.isin(death.stop), "event"] = 1
        fit = joint(visits, rows, recurrent="calendar", quadrature_nodes=180)
        assert_likelihood(fit, rows, atol=1e-5)


@pytest.mark.slow
@EVERY_MODEL
def test_the_truth_is_recovered(clock, terminal):
    visits, rows = histories.recurrent(600, clock, terminal)
    kinds = {kind: histories.RECURRENT[kind] for kind in rows.kind.cat.categories}
    truth = histories.truth(kinds) | {"D[3, 3]": histories.FRAILTY_SD**2}
    fit = joint(visits, rows, recurrent=clock)
    assert_recovers(fit, truth | ({"frailty:dead": histories.FRAILTY_ALPHA} if terminal else {}))
    assert_covers_baselines(fit, kinds)
