"""A hard fit converges near the truth, or says what is wrong. It is never silently wrong."""

import re
import warnings

import hard_cases as cases
import numpy as np
import pytest
import simulation as sim
from brute_force import short
from made_fits import with_draws

import pyjm
from pyjm.fits.causes import likely_causes
from pyjm.inference import sampler

# What a warning must say, if there is one. None means that there may not be.
CAUSES = {
    cases.thirty_subjects: "only 30 subjects|only .* events|may be zero",
    cases.five_events: "only 5 events",
    cases.one_visit_for_most: "subjects have at most 2 measurements",
    cases.slopes_that_do_not_vary: "y: time may be zero",
    cases.an_association_with_such_slopes: "y: time may be zero",
    cases.subjects_that_do_not_vary: "Subjects hardly differ in y",
    cases.a_correlation_of_one: "correlation near 1",
    cases.a_rare_binary_marker: "yes is rare",
    cases.a_raw_cubic: "may be zero",
    cases.age_as_the_time_scale: None,
    cases.gross_outliers: "y has gross outliers",
    cases.gross_outliers_under_t_errors: None,
}


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", CAUSES, ids=lambda case: case.__name__)
def test_a_hard_fit(case, seed):
    with warnings.catch_warnings(record=True, action="always") as caught:
        fit = case(seed)
    alpha = fit.draws("alphas")["y_value"]
    print(fit.converged, f"{fit._run.seconds:.0f} s; {alpha.mean():.2f} ({alpha.std():.2f})")
    if not caught:
        assert fit.converged
        assert alpha.quantile(0.001) < 1.2 < alpha.quantile(0.999)
    else:
        assert {w.category for w in caught} <= {pyjm.ConvergenceWarning, pyjm.DataWarning}
        assert re.search(CAUSES[case] or "^$", " ".join(str(w.message) for w in caught))


def causes(fit, D=sim.D[:2, :2]):
    fit = with_draws(
        fit, [{"D": matrix} for matrix in np.broadcast_to(D, (400, *np.shape(D)[-2:]))]
    )
    return " ".join(likely_causes(fit._record, fit._data, fit._run))


class TestCauses:
    @pytest.fixture(autouse=True)
    def never_sampled(self, monkeypatch):
        monkeypatch.setattr(sampler, "sample", lambda *_: None)
        monkeypatch.setattr(pyjm.JointFit, "_finish", lambda fit, _: setattr(fit, "_finished", 0))

    def test_ordinary_data_have_none(self):
        assert causes(cases.joint(*sim.cohort(300))) == ""

    @pytest.mark.parametrize(
        ("case", "q", "message"),
        [
            (cases.five_events, 2, "has 2 coefficients, and only 5 events"),
            (cases.one_visit_for_most, 2, "subjects have at most 2 measurements of y"),
            (cases.a_rare_binary_marker, 3, "yes is rare: all but 22 of its 1893 values"),
            (lambda _: cases.joint(*sim.cohort(19)), 2, "only 19 subjects for 2 random effects"),
        ],
    )
    def test_those_in_the_data(self, case, q, message):
        assert message in causes(case(0), sim.D[:q, :q])

    def test_subjects_who_hardly_differ(self):
        assert "hardly differ in y" in causes(cases.joint(*sim.cohort(300)), np.eye(2) / 10_000)

    def test_those_in_the_covariance(self):
        fit, sds = cases.joint(*sim.cohort(300)), np.linspace(1e-3, 1, 400)
        assert "y: time may be zero" in causes(fit, [np.diag([1, sd**2]) for sd in sds])
        assert "y: (Intercept) and y: time have a correlation" in causes(fit, [[1, -1], [-1, 1.01]])


def test_the_warning_gives_the_cause():
    visits, events = sim.cohort(19)
    parts = pyjm.mvglmer(cases.Y, visits), pyjm.cox_fit(cases.COX, events), "time"
    with pytest.warns(pyjm.ConvergenceWarning, match="(?s)likely cause.*only 19 subjects"):
        short(pyjm.mv_joint_model_bayes, *parts).extend(1)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda y: y.mask(y.index == 40, -999), r"-999 in 1 row.*iloc 40\)"),
        (lambda y: y.mask(y.index % 8 == 0, -999), r"-999.* in 237 rows"),
        (lambda y: y.mask(y.index == 40, y + 25), r"in 1 row.*iloc 40\)"),  # only within subjects
    ],
)
def test_gross_outliers_are_named_before_sampling(spoil, message):
    visits = sim.cohort(300)[0]
    visits = visits.assign(y=spoil(visits.y))
    with pytest.warns(pyjm.DataWarning, match=f"y has gross outliers.*{message}.*student_t"):
        pyjm.mvglmer(cases.Y, visits)
    with warnings.catch_warnings(action="error"):
        pyjm.mvglmer(cases.Y, visits, "student_t")
        pyjm.mvglmer(cases.Y, visits, errors=pyjm.JointErrors(tails="t"))


@pytest.mark.parametrize("effects", ["1", "year", "ns(year, 3)"])
def test_the_usual_markers_have_no_gross_outliers(effects, pbc2):
    logged = [f"log({y})" for y in ("serBilir", "serChol", "alkaline", "SGOT", "prothrombin")]
    formulas = [f"{y} ~ year + ({effects} | id)" for y in (*logged, "albumin", "platelets")]
    with warnings.catch_warnings(record=True, action="always") as caught:
        pyjm.mvglmer(formulas, pbc2)
    assert not caught
