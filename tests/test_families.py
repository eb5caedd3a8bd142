"""Each family against SciPy, and what it accepts and refuses."""

import jax
import numpy as np
import pandas as pd
import pytest
from comparing import assert_same_model
from numpyro import handlers
from numpyro.infer import util
from scipy import stats
from scipy.integrate import quad
from test_families_table import ROWS, SCORES, TABLE, assert_can_be_used, cohort, joint

from pyjm import DataWarning, InputError, mvglmer
from pyjm.design.responses import read_family
from pyjm.model.families import FAMILIES

each_row = pytest.mark.parametrize("row", ROWS, ids=list(TABLE))


def log_density(family, y, extra, eta, phi):
    """With the first two derivatives in η and the first in φ."""

    def kernel(y, extra, eta, phi):
        return family.kernel(y, extra, eta, list(phi))

    def everything(*at):
        return kernel(*at), jax.grad(kernel, (2, 3))(*at), jax.hessian(kernel, 2)(*at)

    y, extra, eta = (np.ravel(x).astype(float) for x in np.broadcast_arrays(y, extra, eta))
    with jax.enable_x64(True):
        compiled = jax.jit(jax.vmap(everything, (0, 0, 0, None)))
        value, *derivatives = jax.tree.leaves(compiled(y, extra, eta, np.array(phi, float)))
    assert all(np.isfinite(derivative).all() for derivative in derivatives)
    return np.asarray(value) + family.constant(y, extra)


@each_row
def test_the_density_is_scipys(row):
    y, eta = (x.ravel() for x in np.meshgrid(np.array(row.ys, float), row.etas))
    extra = np.full(len(y), 0 if "code" in row.response else row.trials)
    # The last entry is the blank with which prediction pads a subject's visits.
    found = log_density(row.ours, [*y, 0.5], [*extra, 1], [*eta, 1], [*row.phi.values()])[:-1]
    law = row.at(eta)
    expected = law.logpmf(y) if row.ours.is_discrete else law.logpdf(y)
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-9)


@each_row
@pytest.mark.parametrize("eta", [-1.5, 1.0])
def test_the_mean_the_variance_and_the_draws_follow_the_density(row, eta):
    family, law, phi = row.ours, row.at(eta), np.array([*row.phi.values()], float)
    if family.is_discrete:
        y = SCORES if family.name == "ordinal" else np.arange(300.0)
        chances, values = np.exp(law.logpmf(y)), y / row.trials
        mean, below = chances @ values, chances.cumsum()
        variance = chances @ (values - mean) ** 2
    else:
        below = np.linspace(0.001, 0.999, 50)
        y, mean, variance = law.ppf(below), law.mean(), law.var()
    etas = np.full((200, 500), eta)
    phi = [np.full((200, 1), value) for value in phi]
    np.testing.assert_allclose(family.mean(etas, phi), mean, rtol=1e-10)
    np.testing.assert_allclose(family.variance(row.trials, etas, phi), variance, rtol=1e-10)

    draws = family.simulate(np.random.default_rng(0), row.trials, etas, phi)
    assert draws.shape == etas.shape
    shares = np.sort(draws.ravel()).searchsorted(y, "right") / draws.size
    assert np.abs(shares - below).max() < stats.kstwobign.isf(1e-4) / np.sqrt(draws.size)


def test_a_value_past_a_limit_has_the_probability_and_the_mean_of_that_tail():
    family, y = FAMILIES["censored_normal"], np.array([-1e4, -30, -1, 0.3, 2, 30, 1e4])
    found = log_density(family, y, [[1], [2]], 0.3, [0.5])
    law = stats.norm(0.3, 0.5)
    np.testing.assert_allclose(found, np.r_[law.logcdf(y), law.logsf(y)], rtol=1e-9, atol=1e-12)

    errors = stats.norm(0, 0.5)
    expected = [
        quad(lambda e: e * errors.pdf(e), *tail)[0] / np.ptp(errors.cdf(tail))
        for tail in [(-np.inf, 0.7), (0.7, np.inf)]
    ]
    residuals = family.residual(np.ones(3), np.arange(3), 0.3, [0.5])
    np.testing.assert_allclose(residuals, [0.7, *expected])


@pytest.mark.parametrize(
    ("name", "phi", "limit"),
    [
        ("student_t", [0.5, 1e14], "gaussian"),
        ("beta_binomial", [1e14], "binomial(link = logit)"),
        ("negative_binomial", [1e14], "poisson"),
        ("overdispersed_poisson", [1 + 1e-14], "poisson"),
    ],
)
def test_a_family_reaches_its_limit_without_cancellation(name, phi, limit):
    y, law = np.arange(9.0), TABLE[limit].at(1.0)
    expected = law.logpdf(y) if limit == "gaussian" else law.logpmf(y)
    np.testing.assert_allclose(log_density(FAMILIES[name], y, 8, 1, phi), expected, rtol=1e-9)


@pytest.mark.parametrize("link", ["logit", "probit", "cloglog"])
def test_a_certain_success_costs_nothing(link):
    family, eta = read_family(f'binomial("{link}")'), np.array([40, 200, 1000.0])
    np.testing.assert_allclose(log_density(family, 3, 3, eta, []), 0, atol=1e-14)
    assert (family.residual_scale(3, eta[:2], []) > 0).all()


@pytest.mark.parametrize("name", ["hurdle_poisson", "hurdle_negative_binomial"])
def test_a_hurdle_is_cleared_however_small_or_large_the_rate(name):
    eta, phi = np.array([[-60.0], [30.0]]).repeat(100, 1), [2.0, 1e-12]
    small, large = FAMILIES[name].simulate(np.random.default_rng(0), 1, eta, phi)
    assert (small == 1).all()
    assert np.mean(large) == pytest.approx(np.exp(30), rel=0.3)


@pytest.mark.filterwarnings("ignore::pyjm.ConvergenceWarning", "ignore:.*Pareto")
def test_several_families_in_one_fit(tmp_path):
    names = ["student_t", "ordinal", "hurdle_negative_binomial", "censored_normal"]
    rows = {f"y{k}": TABLE[name] for k, name in enumerate(names)}
    visits, events = cohort(60, **rows)
    # So few subjects can estimate only the association that is really there.
    unrelated = {row.response.format(name): [] for name, row in rows.items() if name != "y0"}
    short = {"chains": 1, "draws": 60, "warmup": 40}
    fit = joint(visits, events, rows, [("y2", "y0")], formulas=unrelated, **short)
    assert_can_be_used(fit, visits, rows, tmp_path)
    assert [name for name, draws in fit.draws("D").items() if not draws.any()] == ["D[3, 1]"]
    for line in ["independent=[('y2', 'y0')]", "0 < 0.5 < 2 < 5", "log(df) ~ N(2, 3^2)"]:
        assert line in str(fit.summary())

    sigma = fit.draws("sigmas")["y0: sigma"].mean()
    np.testing.assert_allclose(fit.residuals(0, standardised=True), fit.residuals(0) / sigma)
    completed = fit.fitted(3) + fit.residuals(3)
    assert (completed[visits.y3_code == 1] < 0.2 - 1e-6).all()
    assert (completed[visits.y3_code == 2] > 2 + 1e-6).all()


class TestModels:
    """Without sampling."""

    @pytest.mark.parametrize(
        ("independent", "zeros"),
        [
            (True, {(2, 0), (2, 1), (3, 0), (3, 1), (3, 2)}),
            ([("spiders", "log(serBilir)")], {(3, 0), (3, 1)}),
            ([], set()),
        ],
    )
    def test_independent_outcomes_have_no_covariance(self, pbc2, independent, zeros):
        formulas = [
            "log(serBilir) ~ year + (year | id)",
            "albumin ~ (1 | id)",
            "spiders ~ (1 | id)",
        ]
        families = ["gaussian", "gamma", "binomial"]
        model = mvglmer(formulas, pbc2, families, independent=independent)._model.longitudinal
        rng = np.random.default_rng(0)
        values = {"sd": rng.uniform(1, 2, 4), "correlation": rng.normal(size=6 - len(zeros))}
        with jax.enable_x64(True), handlers.trace() as trace, handlers.substitute(data=values):
            root = model.random_basis @ np.asarray(model.sample_covariance())
        D, lower = np.asarray(trace["D"]["value"]), np.tril_indices(4)
        assert {
            pair for pair, d in zip(zip(*lower, strict=True), D, strict=True) if d == 0
        } == zeros
        np.testing.assert_allclose(D, (root @ root.T)[lower], atol=1e-14)

    @pytest.mark.parametrize("name", ["student_t", "censored_normal", "gamma"])
    def test_units_change_nothing_but_a_constant(self, name):
        row = TABLE[name]
        visits, _ = cohort(40, y=row)

        def log_densities(y):
            formula = row.response.format("y") + " ~ time + (time | id)"
            model = mvglmer(formula, visits.assign(y=y), name)._model
            values = {"sd": np.ones(2), "error_precision": 2 + model.start["error_precision"]}
            with jax.enable_x64(True):
                return np.array(
                    [
                        util.log_density(model, (), {}, at | values)[0]
                        for at in (model.start, {n: v + 0.3 for n, v in model.start.items()})
                    ]
                )

        measured = (visits.get("y_code", 0 * visits.y) == 0).sum()
        moved = log_densities(1e4 * visits.y + 5e5 * (name != "gamma"))
        np.testing.assert_allclose(moved + measured * np.log(1e4), log_densities(visits.y))

    def test_outliers_do_not_set_the_scale_of_the_priors(self):
        visits, _ = cohort(100, y=TABLE["student_t"])
        clean, spoilt = (
            mvglmer("y ~ time + (1 | id)", table, "student_t")._model.longitudinal
            for table in (visits, visits.assign(y=visits.y.mask(visits.index % 50 == 0, 1e9)))
        )
        assert 1 < spoilt.sigma_unit / clean.sigma_unit < 2
        assert 1 < spoilt.random_basis / clean.random_basis < 2

    def test_two_levels_are_a_logistic_model(self, pbc2):
        ordinal, binary = (
            mvglmer("spiders ~ year + (1 | id)", pbc2, name)._model.longitudinal.markers[0]
            for name in ("ordinal", "binomial")
        )
        eta = np.linspace(-5, 5, len(binary.y))
        found, expected = (log_density(m.family, m.y, m.extra, eta, []) for m in (ordinal, binary))
        np.testing.assert_allclose(found, expected)

    def test_scores_are_levels_and_an_unused_level_is_dropped(self, pbc2):
        stages = pd.Categorical(pbc2.histologic, [0, 1, 2, 2.5, 3, 4, 5])
        numbers, factor = (
            mvglmer("histologic ~ year + (1 | id)", table, "ordinal")
            for table in (pbc2, pbc2.assign(histologic=stages))
        )
        assert_same_model(numbers, factor)
        assert factor._record.markers[0].own_names[2:] == ["cut 2|3", "cut 3|4"]

    def test_levels_that_are_words_are_numbered_in_their_order(self, pbc2):
        outcome = mvglmer("edema ~ year + (1 | id)", pbc2, "ordinal")._record.markers[0]
        np.testing.assert_array_equal(outcome.y, outcome.table.frame.edema.cat.codes + 1)

    def test_an_order_that_came_from_the_alphabet_gets_a_warning(self, pbc2, recwarn):
        grade = pbc2.histologic.map({1: "low", 2: "low", 3: "medium", 4: "high"}).astype("category")
        mvglmer("grade ~ (1 | id)", pbc2.assign(grade=grade.cat.as_ordered()), "ordinal")
        assert not recwarn
        with pytest.warns(DataWarning, match="high < low < medium.*ordered=True"):
            mvglmer("grade ~ (1 | id)", pbc2.assign(grade=grade), "ordinal")


class TestRefusals:
    @pytest.mark.parametrize(
        ("response", "family", "value", "shown"),
        [
            ("y", "gamma", 0, "0"),
            ("y / 5", "beta", 5, "1"),
            ("y / 5", "beta", 0, "0"),
            ("y", "student_t", np.inf, "infinite or undefined"),
            ("y", "ordinal", np.inf, "infinite or undefined"),
            ("y", "negative_binomial", 1.0000001, "1.0000001"),
            ("y", "zero_inflated_poisson", -1, "-1"),
            ("cbind(y, 4 - y)", "beta_binomial", 5, r"\(5, -1\)"),
            ("cbind(7, y %/% 2)", "censored_normal", 6, r"\(7, 3\)"),
        ],
    )
    def test_a_bad_value_is_named_with_its_rows(self, pbc2, response, family, value, shown):
        visits = pbc2.assign(y=pbc2.histologic.astype(float).mask(pbc2.id == 1, value))
        with pytest.raises(InputError, match=rf"is {shown} in 2 rows.*\(id 1;.*orrect those"):
            mvglmer(f"{response} ~ year + (1 | id)", visits, family)

    @pytest.mark.parametrize(
        ("formula", "family", "message"),
        [
            ("albumin ~ year", "censored_normal", r"1 column.*cbind\(value, code\)"),
            ("cbind(albumin, 1 + (year > 1)) ~ 1", "censored_normal", "some measured values"),
            ("cbind(stage, stage) ~ 1", "ordinal", "2 columns"),
            ("text ~ year", "ordinal", "no order.*pd.Categorical"),
            ("albumin ~ year", "ordinal", "limit.*30. Merge levels"),
            ("edema ~ 0 + year", "ordinal", "needs an intercept"),
            ("edema ~ year", "gamma", "factor with 3 levels.*families="),
            ("spiders ~ year", "beta_binomial", 'more than one trial.*"binomial"'),
            ("I(stage > 2) ~ year", "hurdle_poisson", 'counts above 1.*"binomial"'),
            ("I(stage - 1) ~ I(stage == 1)", "hurdle_poisson", "stage == 1.* is constant"),
            ("I(stage - 1) ~ I(stage == 2)", "hurdle_poisson", "perfectly predicted"),
            ("stage ~ I(stage == 4)", "ordinal", "perfectly predicted"),
            ("stage ~ size", "negative_binomial", r"parameter called size.*I\(size\)"),
        ],
    )
    def test_data_that_the_family_cannot_fit(self, pbc2, formula, family, message):
        visits = pbc2.assign(stage=pbc2.histologic, text=pbc2.edema.astype(str), size=pbc2.age)
        with pytest.raises(InputError, match=message):
            mvglmer(f"{formula} + (1 | id)", visits, family)

    def test_a_level_that_is_lost_with_a_missing_covariate(self, pbc2):
        pbc2.loc[1, ["histologic", "age"]] = 0, np.nan
        with pytest.warns(DataWarning), pytest.raises(InputError, match=r"none is 0\. Merge"):
            mvglmer("histologic ~ age + (1 | id)", pbc2, "ordinal")

    @pytest.mark.parametrize(
        ("spelling", "name"),
        [
            ("Gamma", "gamma"),
            ('Gamma(link = "log")', "gamma"),
            ("Gamma.fam()", "gamma"),
            ("beta.fam", "beta"),
            ("students.t(df = 4)", "student_t"),
            ("Student's-t", "student_t"),
            ("censored.normal", "censored_normal"),
            ("negative.binomial", "negative_binomial"),
            ("nbinom2", "negative_binomial"),
            ("quasipoisson", "overdispersed_poisson"),
            ("beta binomial", "beta_binomial"),
            ("zi.poisson", "zero_inflated_poisson"),
            ("zi.negative.binomial", "zero_inflated_negative_binomial"),
            ("hurdle.negative.binomial", "hurdle_negative_binomial"),
            ("cumulative", "ordinal"),
        ],
    )
    def test_rs_names_lead_to_ours(self, spelling, name):
        with pytest.raises(InputError, match=f"Did you mean '{name}'"):
            read_family(spelling)

    @pytest.mark.parametrize(
        ("family", "message"),
        [
            ('gamma(link = "inverse")', "link for the gamma family.*Choose from: log"),
            ('beta_binomial("probit")', "Choose from: logit"),
            ("student_t(df = 4)", "df"),
            ("binomial(link = 1)", "Unknown link"),
            ("binomial(link = a + b)", "a \\+ b"),
            ("unit.lindley", "Choose from: gaussian"),
        ],
    )
    def test_what_is_not_offered(self, family, message):
        with pytest.raises(InputError, match=message):
            read_family(family)

    @pytest.mark.parametrize(
        ("outcomes", "independent", "message"),
        [
            (2, ("albumin", "SGOT"), "list of pairs"),
            (2, [("SGOT", "SGOT")], "list of pairs"),
            (2, "all", "list of pairs"),
            (2, [("albumin", "sgot")], "Did you mean 'SGOT'"),
            (1, True, r"only one.*\|\|"),
        ],
    )
    def test_bad_choices_of_independent(self, pbc2, outcomes, independent, message):
        formulas = ["albumin ~ (1 | id)", "SGOT ~ (1 | id)"][:outcomes]
        with pytest.raises(InputError, match=message):
            mvglmer(formulas, pbc2, independent=independent)
