"""Saving and loading: what survives, what stays out of the file, and what is refused."""

import io
import json
import os
import pickle
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from brute_force import SHORT, interval_fit, rich_fit, rich_tables
from comparing import assert_same_model
from hypothesis import given, settings
from hypothesis import strategies as st

import pyjm
from pyjm import InputError, load_fit
from pyjm.fits import codec


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    path = tmp_path_factory.mktemp("saved") / "fit.pyjm"
    rich_fit().save(path)
    return path


def members(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def rewritten(path, target, header=lambda header: None, checked=False, **replaced):
    """As another release might have written it; or, if ``checked``, as edited by hand."""
    contents = {name: x for name, x in members(path).items() if checked or name != "checks.json"}
    text = json.loads(contents["header.json"])
    header(text)
    contents |= {"header.json": json.dumps(text), **replaced}
    with zipfile.ZipFile(target, "w") as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    return target


def npy(values):
    np.save(buffer := io.BytesIO(), values)
    return buffer.getvalue()


def test_a_loaded_fit_summarises_and_plots(saved):
    fit, loaded = rich_fit(), load_fit(saved)
    assert str(loaded.summary()) == str(fit.summary())
    assert (repr(loaded), loaded.priors) == (repr(fit), fit.priors)
    for which in ("trace", "forest", "baseline_hazard", "tv_effect"):
        pd.testing.assert_frame_equal(*(f.plot(which, return_values=True) for f in (loaded, fit)))
    for needs_data in (
        loaded.ranef,
        loaded.fitted,
        loaded.simulate,
        loaded.update,
        lambda: loaded.extend(5),
        lambda: pyjm.compare_jm(loaded),
    ):
        with pytest.raises(InputError, match="saved without them"):
            needs_data()


def test_a_new_process_predicts_the_same(saved, tmp_path):
    visits = rich_tables()[0][:30].query("year < 5").assign(dose=1.0)
    visits.to_csv(tmp_path / "new.csv", index=False)
    script = """import sys, pandas, pyjm
new = pandas.read_csv(sys.argv[2], float_precision="round_trip")
print(pyjm.survfit_jm(pyjm.load_fit(sys.argv[1]), new, [6, 9]).table.to_csv(index=False))"""
    command = [sys.executable, "-c", script, saved, tmp_path / "new.csv"]
    output = subprocess.check_output(command, cwd=Path(__file__).parent.parent, text=True)
    expected = pyjm.survfit_jm(rich_fit(), visits, [6, 9]).table
    pd.testing.assert_frame_equal(pd.read_csv(io.StringIO(output)), expected, rtol=1e-12, atol=0)
    pd.testing.assert_frame_equal(*(f.predict(visits, 6) for f in (load_fit(saved), rich_fit())))


def test_nothing_about_a_patient_is_in_the_file(saved):
    contents = members(saved)
    assert b"patient-" not in b"".join(contents.values())
    header = json.loads(contents.pop("header.json"))
    del contents["checks.json"]
    assert all(np.load(io.BytesIO(array)).shape[:2] == (4, 20) for array in contents.values())

    def longest(node):
        children = list(node.values()) if isinstance(node, dict) else node
        return max([len(children), *map(longest, children)]) if isinstance(children, list) else 0

    assert longest(header) < 100  # of 160 subjects


def test_the_data_are_saved_on_request(tmp_path):
    for fit in (rich_fit(), interval_fit()[0]):
        fit.save(tmp_path / "fit", include_data=True)
        assert b"serChol" not in members(tmp_path / "fit")["header.json"]
        loaded = load_fit(tmp_path / "fit")
        assert_same_model(loaded, fit)
        pd.testing.assert_frame_equal(loaded.ranef(), fit.ranef())
        pd.testing.assert_series_equal(loaded.residuals(), fit.residuals())


def test_given_its_data_it_is_extended_and_updated(saved):
    visits, rows = rich_tables()
    loaded = load_fit(saved, visits[::-1], rows[::-1])
    assert_same_model(loaded, rich_fit())
    with pytest.warns(pyjm.ConvergenceWarning):
        longer = loaded.extend(5).draws("alphas")
    assert len(longer) == 100
    assert not longer.duplicated().all()
    pd.testing.assert_frame_equal(longer.query("draw < 20"), rich_fit().draws("alphas"))
    with pytest.warns(pyjm.ConvergenceWarning):
        pd.testing.assert_frame_equal(loaded.update().draws("D"), rich_fit().draws("D"))


def test_a_mixed_model_recovers_its_random_effects(mixed1, pbc2, tmp_path):
    mixed1.save(tmp_path / "fit")
    loaded = load_fit(tmp_path / "fit", pbc2)
    assert str(loaded.summary()) == str(mixed1.summary())
    errors = (loaded.ranef() - mixed1.ranef()) / mixed1.ranef("sd")
    assert errors.abs().max(axis=None) < 4 / np.sqrt(400)
    assert (loaded.ranef("sd") / mixed1.ranef("sd")).mean(axis=None) == pytest.approx(1, abs=0.03)


def test_options_survive(pbc2, tmp_path):
    options = {
        "independent": [("albumin", "log(serBilir)")],
        "priors": {"betas_var": np.float32(4)},
    }
    formulas = [
        "log(serBilir) ~ ns(year, 2) + sex + (1 | id)",
        "albumin ~ poly(year, 2) + (1 | id)",
    ]
    mixed = pyjm.mvglmer(formulas, pbc2[:300], **options, **SHORT)
    with pytest.warns(pyjm.ConvergenceWarning):
        mixed.save(tmp_path / "fit", include_data=True)
    loaded = load_fit(tmp_path / "fit")
    assert_same_model(loaded.update(), mixed)
    pd.testing.assert_frame_equal(
        *(f.predict(pbc2[:5], 3, time_var="year") for f in (loaded, mixed))
    )


def test_a_file_outlives_a_new_keyword_and_a_new_default(saved, tmp_path):
    def make_older(header):
        record = header["record"]["Record"]
        del record["calls"]["dict"]["mv_joint_model_bayes"]["dict"]["recurrent"]
        record["priors"]["Priors"]["alphas_var"] = 0.5

    loaded = load_fit(rewritten(saved, tmp_path / "old", make_older), *rich_tables())
    with pytest.raises(AssertionError):
        assert_same_model(loaded, rich_fit())
    assert loaded.priors["alphas_var"] == 0.5


def test_other_data_are_refused(saved):
    visits, rows = rich_tables()
    swapped = visits.assign(serBilir=visits.serBilir.to_numpy()[np.r_[1, 0, 2 : len(visits)]])
    for tables in [
        (visits[1:], rows),
        (swapped, rows),
        (visits, rows.assign(dose=rows.dose.where(rows.index != 5, 2))),
        (visits, rows.assign(status2=rows.status2.where(rows.index != 160, 0))),
    ]:
        with pytest.raises(InputError, match="not the data"):
            load_fit(saved, *tables)
    with pytest.raises(InputError, match="both data and event_data"):
        load_fit(saved, visits)


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    def fail(descriptor):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "fit").write_bytes(b"before")
    path.chmod(0o600)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        with pytest.raises(OSError, match="No space"):
            rich_fit().save(path)
    assert [p.read_bytes() for p in tmp_path.iterdir()] == [b"before"]
    mode = path.stat().st_mode
    rich_fit().save(path)
    assert path.stat().st_mode == mode


def test_files_of_other_kinds_are_refused(saved, tmp_path):
    (tmp_path / "empty").touch()
    (tmp_path / "pickle").write_bytes(pickle.dumps({"format": 1}))
    np.savez(tmp_path / "foreign.npz", x=np.ones(3))
    rewritten(saved, tmp_path / "objects", **{"stats/lp.npy": npy(np.array([{}]))})
    rewritten(saved, tmp_path / "shape", **{"draws/betas.npy": npy(np.ones((4, 20, 1)))})
    rewritten(saved, tmp_path / "class", lambda header: header.update(record={"Popen": {}}))
    rewritten(saved, tmp_path / "version", lambda header: header.update(format="1"))
    for path in tmp_path.iterdir():
        with pytest.raises(InputError, match="damaged, or is not a saved pyjm fit"):
            load_fit(path)
    newer = rewritten(
        saved, tmp_path / "newer", lambda header: header.update(format=3, arrays=None)
    )
    with pytest.raises(InputError, match="format 3 by a newer release"):
        load_fit(newer)
    with pytest.raises(InputError, match="path"):
        load_fit(rich_fit())


def test_a_file_that_was_edited_and_zipped_again_is_refused(saved, tmp_path):
    assert load_fit(rewritten(saved, tmp_path / "same", checked=True)).priors == rich_fit().priors
    doubled = {"draws/alphas.npy": npy(2 * rich_fit()._run.draws["alphas"])}
    for changes in (doubled, {"header": lambda header: header["run"].update(device={})}):
        with pytest.raises(InputError, match="edited after it was saved"):
            load_fit(rewritten(saved, tmp_path / "edited", checked=True, **changes))


@settings(max_examples=60, derandomize=True, deadline=None)
@given(place=st.integers(0, 10**6), bit=st.integers(0, 7))
def test_damage_is_refused_or_harmless(saved, place, bit):
    content, path = bytearray(saved.read_bytes()), saved.with_name("damaged")
    place %= len(content)
    path.write_bytes(content[:place])
    with pytest.raises(InputError, match="damaged"):
        load_fit(path)
    content[-1 - place] ^= 1 << bit
    path.write_bytes(content)
    try:
        loaded = load_fit(path)
    except InputError:
        return
    pd.testing.assert_frame_equal(loaded._reported(), rich_fit()._reported())


def test_columns_keep_their_meaning():
    pyarrow = pytest.importorskip("pyarrow")
    factor = pd.Categorical(["b", None, "a"], ["b", "a"], ordered=True)
    table = pd.DataFrame(
        {"f": factor, "x": [0.1, np.nan, np.inf], "n": [2**60, 1, 2]}, index=[7, 7, 3]
    )
    table["arrow"] = pd.arrays.ArrowExtensionArray(pyarrow.array(factor))
    table["nullable"] = pd.array([1, None, 3], "Int64")
    described = json.dumps(codec.encode_table(table, "t", arrays := {}))
    expected = table.assign(arrow=factor, nullable=np.array([1, None, 3]))
    pd.testing.assert_frame_equal(codec.decode_table(json.loads(described), "t", arrays), expected)
