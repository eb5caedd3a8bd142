"""Messy tables give the model that clean ones give, or an error that names the cause."""

import jax
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from messy import changed, refused
from numpy.testing import assert_allclose, assert_array_equal
from numpyro import handlers
from numpyro.infer import init_to_feasible
from numpyro.infer.util import potential_energy
from pandas.testing import assert_frame_equal

import pyjm
from pyjm import DataWarning, cox_fit, mv_joint_model_bayes, mvglmer, survreg
from pyjm.inference import sampler

MARKER = "log(serBilir) ~ year + (year | id)"
BOTH = {
    "markers": [MARKER, "spiders ~ year + sex + (1 | id)"],
    "families": ["gaussian", "binomial"],
}
EVENT = "Surv(years, status2) ~ drug + age"
BRIEFLY = {"draws": 20, "warmup": 20, "progress": False}


def joint(visits, subjects, markers=MARKER, event=EVENT, families=None, fitter=cox_fit, **options):
    mixed = mvglmer(markers, visits, families)
    return mv_joint_model_bayes(mixed, fitter(event, subjects), **{"time_var": "year"} | options)


def arrays(fit):
    return [np.array(leaf) for leaf in jax.tree.leaves(fit._model)]


def assert_same_model(fit, clean, tolerance=0):
    assert len(arrays(clean)) > 5
    for actual, expected in zip(arrays(fit), arrays(clean), strict=True):
        assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_finite(fit):
    # Scalars are settings, and one of them is -inf.
    assert all(np.isfinite(array).all() for array in arrays(fit) if array.ndim)


def with_enums(table):
    factors = table.select_dtypes("category")
    enums = {name: pl.Enum(list(factors[name].cat.categories)) for name in factors}
    return pl.from_pandas(table).cast(enums)


def test_row_order_gives_the_same_draws(pbc2, pbc2_id):
    pbc2, pbc2_id = pbc2[pbc2.id <= 60], pbc2_id[pbc2_id.id <= 60]
    shuffled = pbc2.sample(frac=1, random_state=0).set_axis(np.arange(len(pbc2)) % 3)
    with pytest.warns(pyjm.ConvergenceWarning):
        clean = joint(pbc2, pbc2_id, **BRIEFLY)
    with pytest.warns(pyjm.ConvergenceWarning):
        messy = joint(shuffled, pbc2_id[::-1], **BRIEFLY)
    for block in ("gammas", "alphas", "betas", "sigmas", "D"):
        assert_frame_equal(messy.draws(block), clean.draws(block), check_exact=True)
    assert_frame_equal(messy.ranef(), clean.ranef(), check_exact=True)
    assert "placebo" in str(messy.summary())


@pytest.fixture
def no_sampler(unsampled, monkeypatch):
    """So an error that a test sees was raised before the sampler was compiled."""
    monkeypatch.delattr(sampler, "sample")


@pytest.mark.usefixtures("no_sampler")
class TestTables:
    @pytest.mark.parametrize(
        "load",
        [
            lambda t: t.convert_dtypes(),
            lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
            lambda t: pa.Table.from_pandas(t).to_pandas(types_mapper=pd.ArrowDtype),
            lambda t: t.astype({"age": object, "year": object, "status2": object, "id": object}),
            lambda t: t.rename(columns=" {} ".format),
            lambda t: t.reindex(range(-2, len(t) + 2)),
            lambda t: t.set_index("id", drop=False),
            lambda t: t.assign(notes=[["unused"]] * len(t), to_pandas=1),
            with_enums,
            pa.Table.from_pandas,
        ],
        ids=[
            "nullable",
            "arrow",
            "dictionary",
            "object",
            "spaces",
            "empty_rows",
            "indexed",
            "extras",
            "polars",
            "table",
        ],
    )
    def test_ways_of_loading(self, load, pbc2, pbc2_id):
        assert_same_model(joint(load(pbc2), load(pbc2_id), **BOTH), joint(pbc2, pbc2_id, **BOTH))

    @pytest.mark.parametrize("dtype", [object, "string", "string[pyarrow]"])
    def test_text_is_a_factor_in_alphabetical_order(self, dtype, pbc2, pbc2_id):
        text = dict.fromkeys(["drug", "sex", "spiders"], dtype)
        fit = joint(pbc2.astype(text), pbc2_id.astype(text), **BOTH)
        pbc2["sex"] = pbc2.sex.cat.reorder_categories(["female", "male"])
        pbc2_id["drug"] = pbc2_id.drug.cat.reorder_categories(["D-penicil", "placebo"])
        assert_same_model(fit, joint(pbc2, pbc2_id, **BOTH))

    def test_a_polars_categorical_is_in_alphabetical_order(self, pbc2):
        text = pbc2.astype({"spiders": object, "sex": object})
        visits = pl.from_pandas(text).cast({"spiders": pl.Categorical, "sex": pl.Categorical})
        fits = [mvglmer(BOTH["markers"], table, BOTH["families"]) for table in (visits, text)]
        assert_same_model(*fits)

    def test_names_with_dots_spaces_and_accents(self, pbc2, pbc2_id):
        names = {"id": "n° patient", "year": "année", "serBilir": "ser.bilir", "age": "âge (ans)"}
        fit = joint(
            pbc2.rename(columns=names),
            pbc2_id.rename(columns=names),
            "log(ser.bilir) ~ année + (année | `n° patient`)",
            "Surv(years, status2) ~ drug + `âge (ans)`",
            time_var="année",
        )
        assert_same_model(fit, joint(pbc2, pbc2_id))

    def test_one_table_per_outcome(self, pbc2, pbc2_id):
        tables = [pbc2[["id", "year", "serBilir"]], pbc2.dropna(subset="spiders")[::-1]]
        assert_same_model(joint(tables, pbc2_id, **BOTH), joint(pbc2, pbc2_id, **BOTH))
        with refused("2 formulas but data has length 1"):
            joint(tables[:1], pbc2_id, **BOTH)
        with refused("data for spiders", "Unknown column"):
            joint(tables[::-1][:1] + tables[:1], pbc2_id, **BOTH)

    def test_tables_are_not_changed_and_not_shared(self, pbc2, pbc2_id):
        before = pbc2.copy(), pbc2_id.copy()
        mixed, cox = mvglmer(MARKER, pbc2), cox_fit(EVENT, pbc2_id)
        fit = mv_joint_model_bayes(mixed, cox, "year")
        for table, copy in zip((pbc2, pbc2_id), before, strict=True):
            assert_frame_equal(table, copy)
            table.loc[:, ["year", "years", "age", "serBilir"]] = 1.0
            table.loc[:, "drug"] = "placebo"
        assert_same_model(fit.update(mixed=mixed.update(seed=2)), joint(*before))
        assert_array_equal(cox.coef(), cox_fit(EVENT, before[1]).coef())

    def test_the_event_time_and_visit_time_share_a_name(self, pbc2, pbc2_id):
        subjects = pbc2_id.assign(year=pbc2_id.years)
        fit = joint(pbc2, subjects, event="Surv(year, status2) ~ drug + age")
        assert_same_model(fit, joint(pbc2, pbc2_id))

    @pytest.mark.parametrize(
        ("spoil", "message"),
        [
            (lambda t: t.to_dict(), "DataFrame, not dict"),
            (lambda t: "pbc2.csv", "DataFrame, not str"),
            (lambda t: t[:0], "no rows"),
            (lambda t: pd.DataFrame({"id;age": ["1;58"]}), "one column only, 'id;age'.*sep="),
            (lambda t: t.drop(columns="age"), "Unknown column 'age'"),
            (lambda t: t.set_index("age"), "'age' is in the index.*reset_index"),
            (lambda t: pd.concat([t, t.age], axis=1), "Two columns are called 'age'"),
            (lambda t: t.assign(age=[[1]] * len(t)), "'age' holds lists"),
            (lambda t: t.assign(age=t.age.astype(str)), "'age' holds numbers stored as text"),
            (lambda t: changed(t.astype({"age": object}), [3], age="1,5"), "'age'.*'1,5'"),
            (lambda t: changed(t.astype({"age": object}), [3], age="<0.1"), "'age'.*'<0.1'"),
            (lambda t: changed(t.astype({"age": object}), [3], age="."), r"'age'.*'\.'"),
            (lambda t: t.assign(age=pd.to_datetime(t.id, unit="D")), "'age' holds dates"),
            (lambda t: changed(t, [3], age=np.inf), r"age is infinite.*\(id 3;"),
            (lambda t: t.assign(age=np.nan), "age is missing"),
            (lambda t: t.assign(age=50), "age is constant"),
            (lambda t: t.assign(age=t.drug == "placebo"), "ageTRUE is collinear with.*drug"),
            (lambda t: t[t.drug == "placebo"], "drug"),
        ],
    )
    @pytest.mark.parametrize("fitter", [mvglmer, cox_fit, survreg])
    def test_unusable_tables(self, fitter, spoil, message, pbc2_id):
        formula = "serBilir ~ drug + age + (1 | id)" if fitter is mvglmer else EVENT
        with refused(message):
            fitter(formula, spoil(pbc2_id))


@pytest.mark.usefixtures("no_sampler")
class TestSubjects:
    @pytest.mark.parametrize(
        "types", [(str, str), (float, int), (int, str), ("category", "Int64"), (str, float)]
    )
    def test_id_types(self, types, pbc2, pbc2_id):
        visits = pbc2.astype({"id": types[0]})
        fit = joint(visits, pbc2_id.astype({"id": types[1]}))
        assert_same_model(fit, joint(pbc2, pbc2_id))
        assert list(fit._data.ids) == list(visits.id.unique())

    def test_cluster_names_the_id(self, pbc2, pbc2_id):
        subjects = pbc2_id.rename(columns={"id": "patient"})
        fit = joint(pbc2, subjects, event=EVENT + " + cluster(patient)")
        assert_same_model(fit, joint(pbc2, pbc2_id))
        with refused("no column 'id'", "cluster"):
            joint(pbc2, subjects)

    def test_ambiguous_missing_and_rounded_ids(self, pbc2, pbc2_id):
        with refused("'0*7' and '0*7' in the event table", "as text"):
            joint(pbc2, changed(pbc2_id.astype({"id": str}), ["8"], id="007"))
        with refused("id is missing in 1 row of the event table", "iloc 7"):
            joint(pbc2, changed(pbc2_id, [8], id=np.nan))
        with refused("id is missing in 1 row of the event table", "iloc 7"):
            cox_fit(EVENT + " + cluster(id)", changed(pbc2_id, [8], id=np.nan))
        with refused("id is missing in 2 rows of the data for"):
            mvglmer(MARKER, changed(pbc2, [1], id=np.nan))
        with refused("too large", "as text or as integers"):
            mvglmer(MARKER, pbc2.assign(id=pbc2.id + 1e17))

    @pytest.mark.parametrize(
        ("spoil", "cause"),
        [
            (lambda t: t[t.id != 5], "no row in the event table"),
            (lambda t: changed(t, [5], age=np.nan), "age is missing in the event table"),
            (lambda t: changed(t, [5], years=np.nan), "years.* is missing in the event table"),
            (lambda t: changed(t, [5], status2=np.nan), "status2.* is missing in the event table"),
        ],
    )
    def test_subjects_are_dropped_only_on_request(self, spoil, cause, pbc2, pbc2_id):
        with refused(r"1 subject \(id 5\)", cause, "drop_subjects=True"):
            joint(pbc2, spoil(pbc2_id))
        fit = joint(pbc2, spoil(pbc2_id), drop_subjects=True)
        assert_same_model(fit, joint(pbc2[pbc2.id != 5], pbc2_id[pbc2_id.id != 5]))
        assert "Left out on request: 1 subject, for whom" in fit._data.cohort.notes[0]

    def test_the_long_table_as_the_event_table(self, pbc2):
        with refused(r"more than one row for 285 subjects \(id 1, 2, 3", "one row per subject"):
            joint(pbc2, pbc2)

    def test_tables_with_no_id_in_common(self, pbc2, pbc2_id):
        with refused("No id is in both", "1, 2, 3", "P1, P2, P3"):
            joint(pbc2, pbc2_id.assign(id="P" + pbc2_id.id.astype(str)), drop_subjects=True)

    def test_gaps_in_a_marker_keep_the_subject(self, pbc2, pbc2_id):
        marker = "log(serChol) ~ year + (year | id)"
        fit = joint(pbc2, pbc2_id, marker)
        assert fit._record.markers[0].missing_responses == 821
        assert "Subjects with no measurement: 8" in fit._record.descriptives
        assert len(fit._data.ids) == 312
        assert_same_model(fit, joint(pbc2.dropna(subset="serChol"), pbc2_id, marker))

    def test_a_subject_with_no_visit_takes_covariates_from_the_event_table(self, pbc2, pbc2_id):
        marker = "log(serBilir) ~ year * drug + age + (year | id)"
        fit = joint(pbc2[pbc2.id != 5], pbc2_id, marker)
        assert_same_model(fit, joint(changed(pbc2, [5], serBilir=np.nan), pbc2_id, marker))
        with refused(r"\(id 5\)", "no visit gives sex", "drop_subjects"):
            joint(pbc2[pbc2.id != 5], pbc2_id.drop(columns="sex"), **BOTH)

    def test_missing_covariates_of_a_marker(self, pbc2):
        marker = "log(serBilir) ~ year + age + (1 | id)"
        with refused(r"age is missing in 2 rows.*\(id 1;", "drop_subjects=True"):
            mvglmer(marker, changed(pbc2, [1], age=np.nan))
        with refused("more than half", "baseline value"):
            mvglmer(marker, pbc2.assign(age=pbc2.age.where(pbc2.year == 0)))
        with pytest.warns(DataWarning, match=r"age is missing in 1 row.*\(id 1; iloc 1\)"):
            fit = mvglmer(marker, pbc2.assign(age=pbc2.age.drop(1)))
        assert_same_model(fit, mvglmer(marker, pbc2.drop(1)))


@pytest.mark.usefixtures("no_sampler")
class TestTimes:
    def test_a_visit_after_the_event(self, pbc2, pbc2_id):
        late = pd.concat([pbc2, pbc2[:1].assign(year=2.0)])
        with refused(r"year is after the event", r"1 row.*\(id 1; iloc 1945\)", "drop", "keep"):
            joint(late, pbc2_id)
        assert_same_model(joint(late, pbc2_id, late_visits="drop"), joint(pbc2, pbc2_id))
        kept = joint(late, pbc2_id, late_visits="keep")
        assert kept._record.markers[0].is_used.sum() == 1946
        assert "Kept on request: 1 measurement" in kept._data.cohort.notes[0]

    @pytest.mark.parametrize(
        ("time", "event"),
        [
            (1.0951703, "Surv(years, status2) ~ age"),
            (2.0, 'Surv(years, years + 1, 3 * status2, type = "interval") ~ age'),
            (2.0, 'Surv(years + 1, years, 2 * status2, type = "interval") ~ age'),
        ],
    )
    def test_a_visit_up_to_the_end_of_follow_up(self, time, event, pbc2, pbc2_id):
        visits = pd.concat([pbc2, pbc2[:1].assign(year=time)])
        fit = joint(visits, pbc2_id, event=event, fitter=survreg)
        assert fit._record.markers[0].is_used.sum() == 1946
        assert_finite(fit)

    def test_times_on_different_scales(self, pbc2, pbc2_id):
        with pytest.warns(DataWarning, match="same unit"):
            joint(pbc2, pbc2_id.assign(years=pbc2_id.years * 12))
        with refused("same unit"):
            joint(pbc2.assign(year=pbc2.year * 365), pbc2_id)
        with pytest.warns(DataWarning, match="same unit"):
            joint(pbc2.assign(year=pbc2.year * 365), pbc2_id, late_visits="keep")

    @pytest.mark.parametrize(
        ("spoil", "message"),
        [
            (lambda t: t.assign(t=pd.to_timedelta(t.year, unit="D")), "'t' holds dates"),
            (lambda t: t.assign(t=t.sex), "'t' is a factor"),
            (lambda t: t.assign(t=t.year.drop(1)), r"t is missing in 1 row.*\(id 1;"),
            (lambda t: t, "Unknown column 't'"),
        ],
    )
    def test_unusable_visit_times(self, spoil, message, pbc2, pbc2_id):
        with refused(message):
            joint(spoil(pbc2), pbc2_id, time_var="t")

    @pytest.mark.parametrize("status", [0, 1])
    def test_zero_follow_up(self, status, pbc2, pbc2_id):
        subjects = changed(pbc2_id, [10], years=0, status2=status)
        assert_finite(joint(pbc2, subjects))

    def test_a_stratum_with_no_follow_up(self, pbc2, pbc2_id):
        with refused("no events in the stratum", "Merge"):
            joint(pbc2, changed(pbc2_id, [10], years=0), event=EVENT + " + strata(id == 10)")

    def test_whole_years(self, pbc2, pbc2_id):
        assert_finite(joint(pbc2, pbc2_id.assign(years=np.ceil(pbc2_id.years))))

    def test_start_stop_rows(self, pbc2, pbc2_id):
        event, half = "Surv(start, years, status2) ~ drug + age", pbc2_id.years / 2
        first, second = pbc2_id.assign(start=0, years=half, status2=0), pbc2_id.assign(start=half)
        fit = joint(pbc2, pd.concat([second, first]), event=event)
        assert_same_model(fit, joint(pbc2, pbc2_id), 1e-9)
        with refused(r"overlap in time for 1 subject \(id 4\)"):
            joint(pbc2, pd.concat([first, changed(second, [4], start=0.1)]), event=event)
        with refused(r"after an event for 1 subject \(id 4\)"):
            joint(pbc2, pd.concat([changed(first, [4], status2=1), second]), event=event)

    def test_a_covariate_that_changes_is_carried_forward(self, pbc2, pbc2_id):
        fit = joint(pbc2, pbc2_id, "log(serBilir) ~ year + albumin + age + (1 | id)")
        assert list(fit._record.hazard.carried_forward) == ["albumin"]
        assert_finite(fit)

    def test_units_leave_the_sampled_model_alone(self, pbc2, pbc2_id):
        marker = "alkaline ~ year + age + (year | id)"

        def in_other_units(t):
            days = {name: t[name] * 365.25 for name in ("year", "years")}
            return t.assign(**days, age=t.age * 3e7 + 1e9, alkaline=t.alkaline / 1000)

        fits = [
            joint(pbc2, pbc2_id, marker),
            joint(in_other_units(pbc2), in_other_units(pbc2_id), marker),
        ]
        with jax.enable_x64(True):
            changes = [change_in_log_density(fit.numpyro_model) for fit in fits]
        assert changes[0] == pytest.approx(changes[1], rel=1e-8)


def change_in_log_density(model):
    """Between two arbitrary points, so that the constant that units add drops out."""
    start = handlers.substitute(handlers.seed(model, 0), substitute_fn=init_to_feasible)
    sites = handlers.trace(start).get_trace().values()
    free = [s for s in sites if s["type"] == "sample" and not s["is_observed"]]
    rng = np.random.default_rng(0)
    points = [{s["name"]: rng.normal(0, 0.1, np.shape(s["value"])) for s in free} for _ in range(2)]
    first, second = (float(potential_energy(model, (), {}, point)) for point in points)
    return first - second


@pytest.mark.usefixtures("no_sampler")
class TestValues:
    @pytest.mark.parametrize(
        "code",
        [
            lambda s: s == 1,
            lambda s: (s == 1).astype("boolean"),
            lambda s: s + 1,
            lambda s: s.map({0: "alive", 1: "dead"}),
            lambda s: s.map({0: "living", 1: "dead"}),
            lambda s: s.map({0: "No", 1: "Yes"}),
            lambda s: s.astype("category"),
            lambda s: pd.Categorical.from_codes(s, ["well", "ill"]),
        ],
    )
    def test_event_coding(self, code, pbc2, pbc2_id):
        fit = joint(pbc2, pbc2_id.assign(status2=code(pbc2_id.status2)))
        assert_same_model(fit, joint(pbc2, pbc2_id))

    @pytest.mark.parametrize(
        ("response", "family", "value", "message"),
        [
            ("log(y)", "gaussian", 0, r"log\(y\) is infinite or undefined in 2 rows.*\(id 1;"),
            ("log(y)", "gaussian", -1, r"log\(y\) is infinite or undefined in 2 rows.*\(id 1;"),
            ("y", "gaussian", np.inf, r"y is infinite or undefined in 2 rows.*\(id 1;"),
            ("y", "poisson", -1, r"y is -1 in 2 rows.*\(id 1;"),
            ("y", "poisson", 1.5, r"y is 1.5 in 2 rows.*\(id 1;"),
            ("y - 1", "binomial", 1, "y - 1 is 2, 3 in"),
            ("cbind(y, 4 - y)", "binomial", 5, r"in 2 rows.*\(id 1;"),
            ("cbind(y, y)", "gaussian", 1, "2 columns"),
            ("edema", "binomial", 1, "edema is a factor with 3 levels"),
            ("spiders", "gaussian", 1, "spiders is a factor.*families="),
            ("0 * y", "gaussian", 1, "same value in every row"),
            ("sex", "binomial", 1, "sex is perfectly predicted by.*male"),
        ],
    )
    def test_responses_that_do_not_fit_the_family(self, response, family, value, message, pbc2):
        visits = pbc2.assign(y=pbc2.histologic.astype(float), male=pbc2.sex == "male")
        with refused(message):
            mvglmer(f"{response} ~ year + male + (1 | id)", changed(visits, [1], y=value), family)

    def test_the_simplest_model(self, pbc2, pbc2_id):
        assert_finite(joint(pbc2, pbc2_id, "albumin ~ 1 + (1 | id)", "Surv(years, status2) ~ 1"))

    def test_splines_in_slopes_and_areas(self, pbc2, pbc2_id):
        marker = "albumin ~ ns(year, 3) * sex + (year | id)"
        assert_finite(
            joint(pbc2, pbc2_id, marker, formulas={"albumin": ["value", "slope", "area"]})
        )
        by_hand = {"fixed": "~ 1", "random": "~ 1", "indFixed": [2, 3], "indRandom": 2, "name": "s"}
        with refused("indFixed"):
            joint(pbc2, pbc2_id, marker, formulas={"albumin": by_hand})

    def test_a_level_stays_text_in_html(self, pbc2_id):
        pbc2_id["drug"] = pbc2_id.drug.cat.rename_categories(["<i>a</i>", "<b>x</b>"])
        html = cox_fit(EVENT, pbc2_id).summary()._repr_html_()
        assert "&lt;b&gt;x" in html
        assert "<b>x" not in html
        assert "<i>a" not in html


@pytest.mark.usefixtures("no_sampler")
class TestUnsupported:
    @pytest.mark.parametrize(
        ("formulas", "message"),
        [
            ("albumin ~ year + (1 | id) + (1 | sex)", "more than one grouping factor: id, sex"),
            ("albumin ~ year", "no random effects"),
            ("~ year + (1 | id)", "no response"),
            ("albumin ~ strata(sex) + (1 | id)", "for event models"),
            ("albumin ~ year + (year + I(2 * year) | id)", "random effects of albumin.*collinear"),
            ([MARKER, MARKER], "Two formulas have the response"),
            ([], "at least one formula"),
            (None, "formula"),
            ("albumin ~ poly(year, 5000) + (1 | id)", "30"),
            ("albumin ~ " + "(" * 10_000 + "year" + ")" * 10_000, "10,?000"),
            ("albumin ~ factor(id) * factor(year) + (1 | id)", "2,?000"),
            ("albumin ~ year + (factor(id) | id)", "limit is 100"),
        ],
        ids=lambda value: str(value)[:40],
    )
    def test_marker_formulas(self, formulas, message, pbc2):
        with refused(message):
            mvglmer(formulas, pbc2)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"family": "binomial"}, "'families'"),
            ({"families": "Gaussian"}, "Did you mean 'gaussian'"),
            ({"families": [None]}, "Unknown family"),
            ({"families": ["gaussian"] * 2}, "families has length 2"),
            ({"n.iter": 10}, "'draws'"),
            ({"n.chains": 2}, "'chains'"),
            ({"priors": {"nonsense": 1}}, "nonsense"),
            ({"priors": 1}, "priors"),
            ({"drop_subjects": "no"}, "drop_subjects must be True or False"),
            ({"seed": -1}, "seed"),
            ({"chains": 0}, "chains"),
            ({"draws": 10.5}, "draws"),
            ({"device": "cuda"}, "device"),
        ],
    )
    def test_options_of_mvglmer(self, options, message, pbc2):
        with refused(message):
            mvglmer(MARKER, pbc2, **options)
        with refused(message):
            mvglmer(MARKER, pbc2).update(**options)

    @pytest.mark.parametrize(
        ("options", "message"),
        [
            ({"timeVar": "year"}, "'time_var'"),
            ({"Formulas": {}}, "'formulas'"),
            ({"Interactions": {}}, "'interactions'"),
            ({"transFuns": {}}, "'trans_funs'"),
            ({"n_burnin": 10}, "'warmup'"),
            ({"time_var": 1}, "time_var must be the name"),
            ({"time_var": "Year"}, "Did you mean 'year'"),
            ({"late_visits": True}, "late_visits"),
            ({"late_visits": np.array(["drop", "keep"])}, "late_visits"),
            ({"drop_subjects": 1}, "drop_subjects"),
            ({"baseline_knots": 1}, "baseline_knots"),
            ({"quadrature_nodes": "15"}, "quadrature_nodes"),
            ({"formulas": {"log(serBilir)": "slop"}}, "'slope'"),
            ({"formulas": {"serBilir": "value"}}, r"'log\(serBilir\)'"),
            ({"priors": {"shrink_alpha": True}}, "'shrink_alphas'"),
        ],
    )
    def test_options_of_the_joint_model(self, options, message, pbc2, pbc2_id):
        with refused(message):
            joint(pbc2, pbc2_id, **options)

    def test_swapped_models(self, pbc2, pbc2_id):
        with refused("first argument must be the result of mvglmer"):
            mv_joint_model_bayes(cox_fit(EVENT, pbc2_id), mvglmer(MARKER, pbc2), "year")

    def test_the_event_time_as_time_var(self, pbc2, pbc2_id):
        with refused("year has two values at the same years", "time_var"):
            joint(pbc2, pbc2_id, time_var="years")
