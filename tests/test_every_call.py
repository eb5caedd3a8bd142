"""Every public call that takes tables, given the PBC tables as people really save and load them.

Each gives the result of the clean tables, or an error that names the cause.
"""

import io
from functools import cache

import jax
import numpy as np
import pandas as pd
import polars as pl
import pytest
from brute_force import short
from made_fits import unsampled
from messy import changed, refused, shuffled

import pyjm

MARKERS = ["log(serBilir) ~ year + sex + (year | id)", "spiders ~ year + (1 | id)"]
SURVIVAL, DIED = "Surv(years, status2) ~ drug + age", "status2 ~ drug + age"
WINDOW = 3, 7


def reread(table, edit=lambda text: text, read=None, **write):
    text = edit(table.to_csv(index=False, **write))
    return pd.read_csv(io.BytesIO(text.encode()), float_precision="round_trip", **read or {})


@cache
def clean():
    """Visits up to the landmark, and outcomes. The factors are text, as read_csv leaves them."""
    visits, events = (pyjm.load_data(name).query("id <= 40") for name in ("pbc2", "pbc2.id"))
    columns = ["id", "year", "serBilir", "spiders", "sex", "drug", "age"]
    events = events[["id", "years", "status", "status2", "drug", "age"]]
    return reread(visits.query("year <= 3")[columns]), reread(events)


def mixed(visits):
    return pyjm.mvglmer(MARKERS, visits, ["gaussian", "binomial"])


@cache
def joint():
    visits, events = clean()
    return short(pyjm.mv_joint_model_bayes, mixed(visits), pyjm.cox_fit(SURVIVAL, events), "year")


@cache
def binary():
    visits, events = clean()
    return short(
        pyjm.mv_joint_model_bayes, mixed(visits), pyjm.binary_fit(DIED, events), "year", at=3
    )


def model(fit):
    """All the numbers that the sampler would be given."""
    return np.concatenate([np.ravel(leaf) for leaf in jax.tree.leaves(fit._model)])


def joined(fitter, formula, **options):
    def call(visits, events):
        parts = mixed(visits), fitter(formula, events)
        return model(unsampled(pyjm.mv_joint_model_bayes, *parts, "year", **options))

    return call


def scored(score, fit, *window, **options):
    return lambda v, e: score(fit(), v, *window, event_data=e, **options).estimate


def in_order(table, *columns):
    """Reshaped tables keep the order of the user's rows."""
    return np.sort(table[list(columns)].to_numpy(float), axis=0)


def cross_validated(visits, events):
    folds = pyjm.cross_validate(pyjm.cox_fit(SURVIVAL, events), folds=2)
    return pyjm.auc_jm(folds, events, *WINDOW).estimate


STATES = {"well": ["dead"]}, {"dead": ("years", "status2")}
OF_VISITS = {
    "mvglmer": lambda v, e: model(mixed(v)),
    "survfit_jm": lambda v, e: pyjm.survfit_jm(joint(), v, [4, 6], 3).table["mean"],
    "predict": lambda v, e: joint().predict(v, [4, 6])["mean"],
    "expected_event_time": lambda v, e: pyjm.expected_event_time(joint(), v, 7)["mean"],
    "predict_event": lambda v, e: binary().predict_event(v)["mean"],
}
OF_EVENTS = {
    "cox_fit": lambda v, e: pyjm.cox_fit(SURVIVAL, e).coef(),
    "survreg": lambda v, e: pyjm.survreg(SURVIVAL, e).coef(),
    "binary_fit": lambda v, e: model(pyjm.binary_fit(DIED, e)),
    "cross_validate": cross_validated,
    "a Cox fit's AUC": scored(pyjm.auc_jm, lambda: pyjm.cox_fit(SURVIVAL, clean()[1]), *WINDOW),
}
OF_BOTH = {
    "a joint fit": joined(pyjm.cox_fit, SURVIVAL),
    "a binary joint fit": joined(pyjm.binary_fit, DIED, at=3),
    "auc_jm": scored(pyjm.auc_jm, joint, *WINDOW),
    "roc_jm": scored(pyjm.roc_jm, joint, *WINDOW),
    "prederr_jm": scored(pyjm.prederr_jm, joint, *WINDOW),
    "cindex_jm": scored(pyjm.cindex_jm, joint, *WINDOW),
    "calibration_jm": scored(pyjm.calibration_jm, joint, *WINDOW),
    "a binary fit's error": scored(pyjm.prederr_jm, binary),
}
RESHAPERS = {
    "crisk_setup": lambda v, e: in_order(
        pyjm.crisk_setup(e, "status", "alive"), "years", "status2"
    ),
    "multi_state_rows": lambda v, e: in_order(pyjm.multi_state_rows(e, *STATES), "stop", "event"),
}
CALLS = OF_VISITS | OF_EVENTS | OF_BOTH | RESHAPERS


@cache
def expected(name):
    return CALLS[name](*clean())


def padded(table):
    text = table.select_dtypes(exclude="number")
    return reread(table.assign(**{name: " " + text[name] + " " for name in text}))


def with_empty_rows(text):
    header, *rows = text.splitlines()
    blank = "," * header.count(",")
    return "\n".join([header, blank, *rows[:9], "", blank, *rows[9:], blank, blank])


def with_reversed_levels(table):
    """Of the factors that the fits have seen, in an order that a fitter would take as given."""
    text = table.select_dtypes(exclude="number")
    return table.astype({n: pd.CategoricalDtype(sorted(set(text[n].dropna()))[::-1]) for n in text})


HARMLESS = {
    "semicolons and decimal commas": lambda t: reread(
        t, read={"sep": ";", "decimal": ","}, sep=";", decimal=","
    ),
    "tabs, CRLF and a byte-order mark": lambda t: reread(
        t, "\ufeff{}".format, {"sep": "\t"}, sep="\t", lineterminator="\r\n"
    ),
    "spaces after commas": lambda t: reread(
        t, lambda text: text.replace(",", ", "), na_rep="NA", read={"na_values": [" NA"]}
    ),
    "stray spaces in text": padded,
    "empty rows": lambda t: reread(t, with_empty_rows),
    "trailing separators": lambda t: reread(t, lambda text: text.replace("\n", ",,\n")),
    "rows and columns in another order": lambda t: shuffled(t).iloc[:, ::-1],
    "ids as text": lambda t: reread(t.assign(id=t.id.map("P{:03}".format))),
    "ids as categories": lambda t: t.astype({"id": "category"}),
    "nullable types": lambda t: t.convert_dtypes(),
    "Arrow types": lambda t: t.convert_dtypes(dtype_backend="pyarrow"),
    "Polars": pl.from_pandas,
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("way", HARMLESS)
def test_the_same_result(way, name):
    tables = [HARMLESS[way](table) for table in clean()]
    copies = [table.clone() if way == "Polars" else table.copy() for table in tables]
    np.testing.assert_allclose(CALLS[name](*tables), expected(name), rtol=1e-9, atol=1e-12)
    assert all(table.equals(copy) for table, copy in zip(tables, copies, strict=True))


@pytest.mark.parametrize(
    "name", [n for n in OF_VISITS | OF_BOTH if "joint" not in n and n != "mvglmer"]
)
def test_new_data_may_have_their_levels_in_another_order(name):
    found = CALLS[name](*map(with_reversed_levels, clean()))
    np.testing.assert_allclose(found, expected(name), rtol=1e-9)


def as_text(table, column, value):
    return reread(changed(table.astype({column: object}), [2], **{column: value}))


def faults(number, factor):
    """Ways to spoil a table that has these two columns, and what the error must say."""
    return {
        "the wrong separator": (lambda t: reread(t, sep=";", float_format="%.3f"), "sep="),
        "a title above the header": (
            lambda t: reread(t, lambda text: "PBC trial" + "," * (t.shape[1] - 1) + "\n" + text),
            "skiprows=",
        ),
        "decimal commas": (
            lambda t: reread(t, read={"sep": ";"}, sep=";", decimal=","),
            "numbers stored as text.*decimal=",
        ),
        "a repeated header": (
            lambda t: reread(t, lambda text: text + text.partition("\n")[0]),
            "repeats the header",
        ),
        "a name in capitals": (
            lambda t: t.rename(columns={number: number.upper()}),
            f"'{number}'.*'{number.upper()}'",
        ),
        "a level in capitals": (
            lambda t: changed(t, [2], **{factor: t[factor].str.upper()}),
            f"{factor}.*(FEMALE|D-PENICIL)",
        ),
        "a full stop after a level": (
            lambda t: changed(t, [2], **{factor: t[factor] + "."}),
            rf"{factor}.*(female|D-penicil)\.",
        ),
        "a detection limit": (lambda t: as_text(t, number, "<0.1"), f"{number}.*<0.1"),
        "a dot for a gap": (lambda t: as_text(t, number, "."), rf"{number}.*'\.'"),
        "dates": (lambda t: t.assign(**{number: "2019-03-01"}), f"{number}.*dates"),
        "an infinite value": (lambda t: changed(t, [2], **{number: np.inf}), f"{number}.*infinite"),
        "no rows": (lambda t: t[:0], "no rows"),
        "a file's name": (lambda t: "pbc.csv", "DataFrame"),
    }


IN_VISITS, IN_EVENTS = faults("serBilir", "sex"), faults("age", "drug")


@pytest.mark.parametrize("name", OF_VISITS | OF_BOTH)
@pytest.mark.parametrize("fault", IN_VISITS)
def test_a_fault_in_the_visits_is_named(fault, name):
    (spoil, message), (visits, events) = IN_VISITS[fault], clean()
    is_unseen = (fault, name) == ("no rows", "a binary fit's error")  # which can be predicted
    with pytest.warns(pyjm.DataWarning, match="no row") if is_unseen else refused(message):
        CALLS[name](spoil(visits), events)


@pytest.mark.parametrize("name", OF_EVENTS | OF_BOTH)
@pytest.mark.parametrize("fault", IN_EVENTS)
def test_a_fault_in_the_events_is_named(fault, name):
    (spoil, message), (visits, events) = IN_EVENTS[fault], clean()
    with refused(message):
        CALLS[name](visits, spoil(events))


@pytest.mark.parametrize("name", RESHAPERS)
@pytest.mark.parametrize(
    "fault", ["the wrong separator", "a title above the header", "a repeated header", "no rows"]
)
def test_a_table_that_cannot_be_reshaped(fault, name):
    spoil, message = IN_EVENTS[fault]
    with refused(message):
        CALLS[name](None, spoil(clean()[1]))


def test_a_status_in_two_spellings_is_not_two_causes():
    events = clean()[1]
    with refused("'alive' and 'ALIVE'|'ALIVE' and 'alive'"):
        pyjm.crisk_setup(changed(events, [2], status="ALIVE"), "status", "alive")


def test_an_accent_may_be_typed_in_two_ways():
    visits, events = (t.assign(id="é" + t.id.astype(str), sex="mâle") for t in clean())
    visits["sex"] = visits.sex.where(clean()[0].sex == "male", "fémelle")
    other = visits.copy()
    for name in ("id", "sex"):
        other.loc[::2, name] = other[name].str.normalize("NFD")
    np.testing.assert_array_equal(*(CALLS["a joint fit"](v, events) for v in (other, visits)))


@pytest.mark.parametrize("name", OF_BOTH)
def test_a_subject_with_no_outcome_is_named(name):
    visits, events = clean()
    with refused(r"\(id 5\)"):
        CALLS[name](visits, events[events.id != 5])


@pytest.mark.parametrize("name", OF_VISITS | OF_BOTH)
def test_the_log_of_zero_is_named(name):
    visits, events = clean()
    with refused(r"log\(serBilir\) is infinite", "id 2"):
        CALLS[name](changed(visits, [2], serBilir=0), events)


@pytest.mark.parametrize("name", OF_VISITS | OF_BOTH)
def test_a_missing_measurement_is_as_if_it_was_not_made(name):
    visits, events = clean()
    blank = visits.drop_duplicates("id").assign(year=0.001, serBilir=np.nan, spiders=None)
    blank = blank[blank.id.isin(visits.id[visits.year > 0])]
    found = CALLS[name](reread(pd.concat([visits, blank])), events)
    np.testing.assert_allclose(found, expected(name), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", OF_EVENTS | OF_BOTH)
def test_an_id_in_two_spellings_is_not_two_subjects(name):
    visits, events = (table.assign(id="p" + table.id.astype(str)) for table in clean())
    if name in OF_BOTH:
        with refused("p2|P2"):
            CALLS[name](visits, changed(events, ["p2"], id="P2"))
    with refused("'p2' and 'P2'|'P2' and 'p2'"):
        mixed(visits.assign(id=visits.id.mask((visits.id == "p2") & (visits.year > 0), "P2")))


@pytest.mark.parametrize("way", HARMLESS)
def test_a_loaded_fit_knows_its_data(way, tmp_path):
    joint().save(tmp_path / "fit")
    loaded = pyjm.load_fit(tmp_path / "fit", *map(HARMLESS[way], clean()))
    np.testing.assert_allclose(model(loaded), model(joint()), rtol=1e-9, atol=1e-12)
