"""A binary event's tables give the model that was meant, or an error that names the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from comparing import assert_same_model
from messy import changed, refused, shuffled
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy.special import expit

import pyjm
from pyjm import DataWarning, binary_fit, mv_joint_model_bayes, mvglmer
from pyjm.design.binary_newdata import read_binary_subjects
from pyjm.model.priors import BINARY_DEFAULTS

pytestmark = pytest.mark.usefixtures("unsampled")

MARKER = "BPD ~ Age + ga + I(ga^2) + (ga | id)"
EVENT = "macrosomia ~ Age + BMI"


def joint(scans, births, marker=MARKER, event=EVENT, **options):
    options = {"time_var": "ga", "at": 39} | options
    return mv_joint_model_bayes(mvglmer(marker, scans), binary_fit(event, births), **options)


def new_subjects(fit, newdata, event_data=None, **options):
    record = fit._record
    return read_binary_subjects(record.markers, record.binary, newdata, event_data, **options)


def columns(data, term=0):
    """(X, Z) of a term, with a row per subject."""
    predictor = data.associations[term].predictor
    return predictor.X[:, 0].T, predictor.Z[:, 0].T


# The response and the covariates


def test_the_design_is_rs(births):
    fit = binary_fit("macrosomia ~ Age + factor(Smoking > 0) + offset(BMI / 10)", births)
    data = fit._data.binary
    assert fit._record.binary.gamma_names == ["(Intercept)", "Age", "factor(Smoking > 0)TRUE"]
    assert_array_equal(fit._data.ids, births.id)
    assert_array_equal(data.event, births.macrosomia)
    assert_array_equal(data.W.T, np.c_[np.ones(len(births)), births.Age, births.Smoking > 0])
    assert_allclose(data.offset, births.BMI / 10)


@pytest.mark.parametrize(
    ("response", "recode", "label"),
    [
        ("y", lambda y: y == 1, "TRUE"),
        ("y", lambda y: (y == 1).astype("boolean"), "TRUE"),
        ("y", lambda y: y.astype("int64[pyarrow]"), "1"),
        ("y", lambda y: y.map({0: "No", 1: "Yes"}), "Yes"),
        ("y", lambda y: pd.Categorical.from_codes(y, ["small", "large", "unused"]), "large"),
        ('y != "well"', lambda y: y.map({0: "well", 1: "ill"}), "TRUE"),
        ("factor(y)", lambda y: y + 1, "2"),
        ("cbind(y, 1 - y)", lambda y: y, "1"),
    ],
)
def test_each_coding_of_the_event_is_read_as_r_reads_it(births, response, recode, label):
    fit = binary_fit(f"{response} ~ Age", births.assign(y=recode(births.macrosomia)))
    assert_array_equal(fit._data.binary.event, births.macrosomia)
    assert fit._record.binary.event.label == label


def test_a_second_level_that_reads_as_no_event_warns(births):
    table = births.assign(y=births.macrosomia.map({0: "control", 1: "case"}))
    with pytest.warns(DataWarning, match="'control'.*y == \"case\""):
        fit = binary_fit("y ~ Age", table)
    assert_array_equal(fit._data.binary.event, 1 - births.macrosomia)


@pytest.mark.parametrize(
    ("formula", "phrases"),
    [
        ("I(macrosomia + 1) ~ Age", ["is 2 in 24 rows", "0 or 1", "== 2"]),
        ("cut(Age, c(0, 25, 30, 99)) ~ BMI", ["3 levels", "Compare it with a level"]),
        ("cbind(macrosomia, 2) ~ Age", ["0 or 1"]),
        ("Age > 0 ~ BMI", ["the same for all 120 subjects"]),
        ("macrosomia ~ Age + I(2 * Age)", [r"I\(2 \* Age\) is collinear with Age"]),
        ("macrosomia ~ Age + copy", ["copy separates"]),
        ("macrosomia ~ Age + rare", ["rareTRUE separates"]),
        ("macrosomia ~ log(SGA)", [r"log\(SGA\) is infinite", "id "]),
        ("macrosomia ~ text", ["numbers stored as text"]),
        ("macrosomia ~ age", ["Did you mean 'Age'"]),
        ("macrosomia == 1 ~ Age + macrosomia", ["part of the outcome"]),
        ("macrosomia ~ Age + strata(SGA)", ["strata", "ordinary covariate"]),
        ("macrosomia ~ Age:strata(SGA)", ["strata", "ordinary covariate"]),
        ("macrosomia ~ Age + (1 | id)", ["random effects"]),
        ("Surv(Age, macrosomia) ~ BMI", ["cox_fit"]),
        ("~ Age", ["no response"]),
        ("macrosomia ~ 0", ["an intercept or a covariate"]),
        ("macrosomia ~ poly(Age, 5000)", ["poly"]),
    ],
)
def test_what_cannot_be_fitted_is_refused(births, formula, phrases):
    rare = births.id.isin(births.id[births.macrosomia == 0][:3])
    table = births.assign(copy=births.macrosomia, rare=rare, text=births.Age.astype(str))
    with refused(*phrases):
        binary_fit(formula, table)


def test_options_are_checked(births):
    for options, phrase in [
        ({"link": "logit", "skew": "exponential"}, "logit link cannot be skewed"),
        ({"link": "probbit"}, "Did you mean 'probit'"),
        ({"skew": "half-normal"}, "Did you mean 'half_normal'"),
        ({"family": "binomial"}, "In pyjm it is 'link'"),
        ({"priors": {"normal": {"Smoking": (0, 1)}}}, "Unknown coefficient"),
    ]:
        with refused(phrase):
            binary_fit(EVENT, births, **options)
    with refused("parameter called delta", r"I\(delta\)"):
        binary_fit("macrosomia ~ delta", births.assign(delta=births.Age), skew="exponential")


def test_the_table_of_visits_is_not_an_event_table(scans, births):
    long = scans.merge(births[["id", "macrosomia"]])
    with refused(r"more than one row for 1\d\d subjects \(id 1, 2"):
        binary_fit(EVENT, long)
    # Under another name, the ids are known only once the markers are.
    scans, long = (table.rename(columns={"id": "mother"}) for table in (scans, long))
    with refused(r"more than one row for 1\d\d subjects \(mother 1, 2"):
        joint(scans, long, MARKER.replace("id", "mother"))


# Joining the tables


def test_row_order_plays_no_part_and_the_tables_are_left_alone(scans, births):
    messy = shuffled(scans), shuffled(births)
    before = [table.copy() for table in messy]
    assert_same_model(joint(*messy), joint(scans, births), rtol=0)
    for drop in ([], ["id"]):
        fits = [binary_fit(EVENT, table.drop(columns=drop)) for table in (messy[1], births)]
        assert_same_model(*fits, rtol=0)
    for table, original in zip(messy, before, strict=True):
        assert_frame_equal(table, original)


def test_ids_are_matched_by_value_under_any_name_and_type(scans, births):
    other = births.assign(mother=births.id.map("{:03}".format)).drop(columns="id")
    fit = joint(pl.from_pandas(scans), other[::-1], event=f"{EVENT} + cluster(mother)")
    assert_same_model(fit, joint(scans, births), rtol=0)
    assert_array_equal(fit._data.ids, births.id)
    with refused("no column 'id'", "cluster"):
        joint(scans, other)


@pytest.mark.parametrize(
    ("spoil", "problem"),
    [
        (lambda table: table[table.id != 5], "there is no row in the event table"),
        (lambda table: changed(table, [5], BMI=np.nan), "BMI is missing in the event table"),
        (lambda table: changed(table, [5], macrosomia=np.nan), "macrosomia is missing"),
    ],
)
def test_subjects_are_dropped_only_on_request(scans, births, spoil, problem):
    with refused(r"1 subject \(id 5\)", problem, "drop_subjects=True"):
        joint(scans, spoil(births))
    fit = joint(scans, spoil(births), drop_subjects=True)
    assert_same_model(fit, joint(scans[scans.id != 5], births[births.id != 5]), rtol=0)
    assert problem in fit._record.notes[0]


def test_dropping_subjects_may_leave_no_event(scans, births):
    lacks_age = scans[scans.id.isin(births.id[births.macrosomia == 0])]
    with refused("macrosomia is the same for all"):
        joint(
            lacks_age,
            births.drop(columns="Age"),
            event="macrosomia ~ 1",
            formulas={"BPD": "value"},
            drop_subjects=True,
        )


def test_a_subject_with_no_visit_is_kept(scans, births):
    scans, row = scans[scans.id != 5], 4
    fit = joint(scans, births, formulas={"BPD": "value"})
    assert "Subjects with no measurement: 1" in fit._record.descriptives
    assert_allclose(columns(fit._data.binary)[0][row], [1, births.Age.iloc[row], 39, 39**2])
    # The deviation needs none of the marker's covariates, but its value does.
    without_age = {"births": births.drop(columns="Age"), "event": "macrosomia ~ BMI"}
    assert len(joint(scans, **without_age)._data.ids) == 120
    with refused(r"id 5", "no visit gives Age"):
        joint(scans, **without_age, formulas={"BPD": "value"})


# The terms


@pytest.mark.parametrize(
    ("term", "name", "fixed", "random"),
    [
        (None, "BPD_deviation", [0, 0, 0], [1, 30]),
        ("deviation(lag = 4)", "BPD_deviation", [0, 0, 0], [1, 26]),
        ("value", "BPD_value", [1, 30, 900], [1, 30]),
        ("slope", "BPD_slope", [0, 1, 60], [0, 1]),
        ("area", "BPD_area", [30, 450, 9000], [30, 450]),
        ("area(window = 10, average = TRUE)", "BPD_area", [1, 25, 1900 / 3], [1, 25]),
        (
            {"fixed": "~ I(2 * ga)", "random": "~ 1", "indFixed": [3, 4], "indRandom": 2},
            "BPD_extra",
            [0, 1, 60],
            [0, 1],
        ),
    ],
)
def test_terms_are_taken_at_the_time_asked_for(scans, births, term, name, fixed, random):
    fit = joint(scans, births, at=30, formulas=term and {"BPD": term})  # before two of the visits
    X, Z = columns(fit._data.binary)
    assert fit._record.binary.alpha_names == [name]
    assert fit._record.counts[0][0] == scans.BPD.count()
    assert_allclose(X[:, [0, 2, 3]], np.tile(fixed, (120, 1)), atol=1e-7)
    assert_allclose(X[:, 1], fixed[0] * births.Age, atol=1e-7)
    assert_allclose(Z, np.tile(random, (120, 1)), atol=1e-7)


def test_random_effects_interactions_and_transforms(scans, births):
    fit = joint(scans, births, formulas={"BPD": "ranef"})
    assert fit._record.binary.alpha_names == ["BPD_ranef_(Intercept)", "BPD_ranef_ga"]
    assert_array_equal(columns(fit._data.binary, 1)[1][0], [0, 1])

    fit = joint(scans, births, interactions={"BPD": "~ SGA"}, trans_funs={"BPD": "expit"})
    assert fit._record.binary.alpha_names == ["BPD_deviation", "BPD_deviation:SGA"]
    b = np.random.default_rng(0).standard_normal((2, 120))
    m = fit._data.binary.linear_predictor(np.array([1, 0, 0, 2, 3.0]), [np.ones(4)], [b])
    assert_allclose(m, 1 + (2 + 3 * births.SGA) * expit(b[0] + 39 * b[1]), rtol=1e-5)


def test_a_changing_covariate_has_its_last_value_by_then(scans, births):
    scans = scans.dropna()
    fit = joint(scans, births, "BPD ~ ga + MAD + (1 | id)", at=30, formulas={"BPD": "value"})
    expected = scans[scans.ga <= 30].groupby("id").MAD.last()
    found = pd.Series(columns(fit._data.binary)[0][:, 2], fit._data.ids)
    assert_array_equal(found[expected.index], expected)
    assert fit._record.notes == ("Carried forward between visits: MAD",)


def test_times_may_be_centred(scans, births):
    centred = scans.assign(ga=scans.ga - 40)
    assert_array_equal(columns(joint(centred, births, at=-1)._data.binary)[1][0], [1, -1])
    with refused("BPD_area is taken from ga = 0"):
        joint(centred, births, at=-1, formulas={"BPD": "area"})


def test_a_hazard_can_take_the_deviation_too(mixed1, cox):
    fit = mv_joint_model_bayes(mixed1, cox, "year", formulas={"log(serBilir)": "deviation"})
    (term,) = fit._record.hazard.arrays.associations
    (value,) = mv_joint_model_bayes(mixed1, cox, "year")._record.hazard.arrays.associations
    assert fit._record.hazard.alpha_names == ["log(serBilir)_deviation"]
    assert not term.predictor.X.any()
    assert_array_equal(term.predictor.Z, value.predictor.Z)
    with refused("at= is for a binary event"):
        mv_joint_model_bayes(mixed1, cox, "year", at=5)


@pytest.mark.parametrize(
    ("options", "phrases"),
    [
        ({"at": None}, ["needs at=", "value of ga"]),
        ({"at": "39"}, ["at must be one number"]),
        ({"at": np.nan}, ["at must be one number"]),
        ({"baseline": "weibull", "quadrature_nodes": 7}, ["baseline=, quadrature_nodes="]),
        ({"baseline_knots": np.array([1, 2])}, ["no use for baseline_knots="]),
        ({"late_visits": "drop"}, ["late_visits=", "also those after at"]),
        ({"recurrent": "gap"}, ["no use for recurrent="]),
        ({"interactions": {"BPD": "~ 0 + tve(ga, df = 4)"}}, ["Remove tve"]),
        ({"interactions": {"BPD": "~ macrosomia"}}, ["part of the outcome"]),
        ({"formulas": {"BPD": "value(lag = 40)"}}, ["reaches back past ga = 0"]),
        ({"formulas": {"BPD": ["value", "slope", "area"]}}, ["BPD_area cannot be told apart"]),
        ({"formulas": {"BPD": ["value", "deviation"]}}, ["cannot be told apart", "BPD_value"]),
        (
            {"marker": "BPD ~ log(39 - ga / 2) + (1 | id)", "formulas": {"BPD": "value"}, "at": 78},
            ["BPD_value is infinite or undefined at ga = 78"],
        ),
    ],
)
def test_what_a_binary_event_cannot_use_is_refused(scans, births, options, phrases):
    with refused(*phrases):
        joint(scans, births, **options)


@pytest.mark.parametrize(("unit", "at"), [(1, 273), (7, 39), (1, 0.75)])
def test_a_time_in_another_unit_warns(scans, births, unit, at):
    with pytest.warns(DataWarning, match=f"at={at}, but the visits run from ga = "):
        joint(scans.assign(ga=scans.ga * unit), births, at=at)


def test_units_make_no_difference_to_what_is_sampled(scans, births):
    in_days = joint(scans.assign(ga=scans.ga * 7), births.assign(Age=births.Age * 3.2e7), at=273)
    designs = []
    for event in (in_days._model.event, joint(scans, births)._model.event):
        columns = np.vstack([event.data.W, event.data.associations[0].predictor.Z[1]])
        designs.append(event.coefficients.basis.T @ columns)
    assert_allclose(*designs, atol=1e-8)


def test_priors_are_layered(scans, births):
    own = {"D_df": 4, "alphas_var": 1, "gammas_var": 1, "normal": {"BPD: Age": (0, 1)}}
    mixed = mvglmer(MARKER, scans, priors=own)
    event = binary_fit(EVENT, births, priors={"gammas_var": 2, "normal": {"BMI": (0, 2)}})
    priors = mv_joint_model_bayes(mixed, event, "ga", at=39, priors={"alphas_var": 3}).priors
    assert (priors["D_df"], priors["gammas_var"], priors["alphas_var"]) == (4, 2, 3)
    assert priors["normal"] == {"BPD: Age": (0, 1), "BMI": (0, 2)}
    assert "baseline_var" not in priors
    assert joint(scans, births).priors["alphas_var"] == BINARY_DEFAULTS["alphas_var"]


def test_survival_functions_say_that_there_is_no_time(scans, births):
    for fit in (joint(scans, births), binary_fit(EVENT, births)):
        with refused("binary event", "predict_event"):
            pyjm.survfit_jm(fit, scans, [40])
        with refused("binary event", "predict_event"):
            pyjm.expected_event_time(fit, scans)


# New subjects


def test_new_subjects_are_laid_out_as_the_fitted_ones_were(scans, births):
    fit = joint(
        scans,
        births,
        "BPD ~ ns(ga, 3) + scale(Age) + (ga | id)",
        "macrosomia ~ poly(BMI, 2) + factor(Smoking > 0) + offset(Age / 100)",
        formulas={"BPD": ["value", "slope"]},
        interactions={"BPD_slope": "~ scale(Smoking)"},
    )
    ids = [7, 30]
    own, visits = fit._data.only(fit._data.ids.isin(ids)).binary, scans[scans.id.isin(ids)]
    bare = visits[["id", "ga", "BPD", "Age"]]
    for tables in [(shuffled(visits),), (bare, births[births.id.isin(ids)][::-1])]:
        new = new_subjects(fit, *tables)
        assert list(new.ids) == ids
        assert_allclose(new.data.W, own.W)
        assert_allclose(new.data.offset, own.offset)
        assert_allclose(new.data.associations[1].modifiers, own.associations[1].modifiers)
        for term in (0, 1):
            assert_allclose(np.hstack(columns(new.data, term)), np.hstack(columns(own, term)))


def test_the_outcome_is_read_only_for_scoring(scans, births):
    fit, long = joint(scans, births), scans.merge(births[["id", "macrosomia"]])
    for tables in [(long,), (scans, births)]:
        assert not new_subjects(fit, *tables).data.event.any()
        found = new_subjects(fit, *tables, with_outcome=True).data.event
        assert_array_equal(found, births.macrosomia)
    assert len(new_subjects(fit, long.assign(macrosomia="?")).ids) == 120
    with refused(r"macrosomia is missing for 1 subject \(id 3\)"):
        new_subjects(fit, changed(long, [3], macrosomia=np.nan), with_outcome=True)
    with refused("macrosomia has both values"):
        new_subjects(fit, long.assign(macrosomia=long.visit % 2), with_outcome=True)


def test_faults_in_new_subjects_are_named(scans, births):
    scans, births = (table.assign(site=table.id % 2) for table in (scans, births))
    fit = joint(scans, births, event="macrosomia ~ BMI + factor(site)")
    with refused("level that the model does not know: '2'"):
        new_subjects(fit, changed(scans, [3], site=2))
    with refused(r"gives BMI, site for 1 subject \(id 3\)"):
        new_subjects(fit, changed(scans, [3], BMI=np.nan))
    with refused(r"BMI is missing in event_data for 1 subject \(id 3\)"):
        new_subjects(fit, scans, changed(births, [3], BMI=np.nan))
    with refused(r"event_data has no row for 1 subject \(id 3\)"):
        new_subjects(fit, scans, births[births.id != 3])
    with pytest.warns(DataWarning, match=r"far outside that for 1 subject \(id 3\). Check the"):
        new_subjects(fit, changed(scans, [3], ga=7 * scans.ga))
    with pytest.warns(DataWarning, match="BMI changes between visits"):
        new = new_subjects(fit, scans.assign(BMI=scans.visit))
    assert_array_equal(new.data.W[1], scans.groupby("id").visit.min())


def test_nobody_need_have_been_seen_yet(scans, births):
    scans, births = (
        table.assign(site=np.where(table.id % 2, "a", "b")) for table in (scans, births)
    )
    marker, births = "log(BPD) ~ ga + site + (ga | id)", births.rename(columns={"id": "mother"})
    fit = joint(scans, births, marker, f"{EVENT} + cluster(mother)", formulas={"log(BPD)": "value"})
    for empty in (scans[:0], pd.DataFrame(), pl.from_pandas(scans)[:0]):
        with pytest.warns(DataWarning, match="no row for 120 subjects.*covariates alone"):
            new = new_subjects(fit, empty, births)
        assert not new.visits[0].outcome.is_used.any()
        assert_array_equal(np.hstack(columns(new.data)), np.hstack(columns(fit._data.binary)))
    with refused("site"), pytest.warns(DataWarning, match="covariates alone"):
        new_subjects(fit, scans[:0], births.drop(columns="site"))
    with refused("no rows in newdata"):
        new_subjects(fit, scans[:0])


def test_a_covariate_may_have_the_name_of_the_visit_time(scans, births):
    births = births.assign(ga=38 + births.id % 4)
    fit = joint(scans, births, event="macrosomia ~ ga")
    assert_array_equal(new_subjects(fit, scans, births).data.W[1], births.ga)
    with refused("ga is the visit time in newdata", "event_data"):
        new_subjects(fit, scans)


def test_without_markers_a_subject_is_an_id_or_else_a_row(scans, births):
    fit = binary_fit(EVENT, births)
    assert_array_equal(new_subjects(fit, shuffled(scans)).data.W, fit._data.binary.W)
    rows = pd.DataFrame({"Age": [30, 20], "BMI": 22}, index=["b", "a"])
    new = new_subjects(fit, rows)
    assert list(zip(new.ids, new.data.W[1], strict=True)) == [("b", 30), ("a", 20)]
    with refused("Age has more than one value", "id 1"):
        new_subjects(fit, rows.assign(id=1))
    with refused("no use for event_data"):
        new_subjects(fit, births, births)
