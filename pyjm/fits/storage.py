"""A fit as one file: a zip of a JSON header and NumPy arrays. Nothing is pickled."""

import io
import json
import os
import uuid
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

import numpy as np
import pandas as pd

from pyjm.design.tables import Table
from pyjm.design.transitions import STATE_COLUMNS
from pyjm.errors import InputError, check_switch
from pyjm.fits import codec
from pyjm.fits.naming import block_names
from pyjm.fits.record import Record
from pyjm.formula import columns_in
from pyjm.inference.sampler import Draws

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit

FORMAT = 2
MAX_BYTES = 16 * 2**30  # once unpacked
_HEADER, _CHECKS, _CONTENT = "header.json", "checks.json", "pyjm fit"


@dataclass(frozen=True)
class Contents:
    record: Record
    draws: Draws
    tables: list[pd.DataFrame]  # one for each outcome and then the events', or none


def save(fit: "BayesianFit", path: Any, include_data: bool) -> None:
    check_switch("include_data", include_data)
    path, run = _as_path(path), fit._run
    arrays = {f"draws/{name}": values for name, values in run.draws.items()}
    arrays |= {f"stats/{name}": values for name, values in run.stats.items()}
    tables = _used_columns(fit) if include_data else []
    if include_data and fit._record.markers:
        arrays["effects"] = fit._effects
    header = {
        "content": _CONTENT,
        "format": FORMAT,
        "written_by": f"pyjm {version('pyjm-bayes')}",
        "record": codec.encode(fit._record),
        "run": {
            "warmup": run.warmup,
            "seconds": run.seconds,
            "device": run.device,
            "judged": run.judged,
        },
        "tables": [codec.encode_table(t, f"tables/{j}", arrays) for j, t in enumerate(tables)],
        "arrays": list(arrays),
    }
    with _replacing(path) as file, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(_HEADER, json.dumps(header, allow_nan=False))
        for name, values in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values, allow_pickle=False)
        archive.writestr(_CHECKS, json.dumps(_crcs(archive)))


def _crcs(archive: zipfile.ZipFile) -> dict[str, int]:
    return {m.filename: m.CRC for m in archive.infolist() if m.filename != _CHECKS}


@contextmanager
def _replacing(path: Path) -> Iterator[BinaryIO]:
    """A crash part way must not cost the user the file that was there before."""
    draft = path.parent / f".{uuid.uuid4().hex}.part"
    try:
        with draft.open("xb") as file:
            if path.is_file():
                draft.chmod(path.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: Any) -> Contents:
    with _as_path(path).open("rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                header = _header(archive)
                if header["format"] <= FORMAT:
                    return _contents(header, {n: _array(archive, n) for n in header["arrays"]})
        except Exception as error:  # zipfile, its codecs, json and NumPy each have their own
            raise InputError(
                f"{path} is damaged, or is not a saved pyjm fit ({error!r})."
            ) from None
    raise InputError(
        f"{path} was saved in format {header['format']} by a newer release, and this one reads "
        f"formats up to {FORMAT}. Upgrade pyjm."
    )


def _header(archive: zipfile.ZipFile) -> dict[str, Any]:
    if sum(member.file_size for member in archive.infolist()) > MAX_BYTES:
        raise ValueError(f"it unpacks to over {MAX_BYTES // 2**30} GB, which is the limit")
    # A zip program gives an edited member a new CRC, so the original ones are kept as well.
    saved = json.loads(archive.read(_CHECKS)) if _CHECKS in archive.namelist() else {}
    if not saved.items() <= _crcs(archive).items():
        raise ValueError("it was edited after it was saved")
    header = json.loads(archive.read(_HEADER))
    if header["content"] != _CONTENT or header["format"] < 1:
        raise ValueError("its header is of something else")
    return header


def _array(archive: zipfile.ZipFile, name: str) -> np.ndarray:
    # Reading it whole checks its CRC before any of it is believed.
    return np.lib.format.read_array(io.BytesIO(archive.read(f"{name}.npy")), allow_pickle=False)


def _contents(header: dict[str, Any], arrays: dict[str, Any]) -> Contents:
    def group(prefix: str) -> dict[str, Any]:
        return {n.removeprefix(prefix): v for n, v in arrays.items() if n.startswith(prefix)}

    record = codec.decode(header["record"])
    run = {"judged": Draws.judged} | header["run"]
    run |= {"judged": tuple(run["judged"]), "effects": arrays.get("effects")}
    draws = Draws(group("draws/"), group("stats/"), **run)
    for block, names in block_names(record).items():
        if draws.draws[block].shape != (*draws.stats["diverging"].shape, len(names)):
            raise ValueError(f"the draws of {block} do not fit the model")
    tables = [
        codec.decode_table(table, f"tables/{j}", arrays) for j, table in enumerate(header["tables"])
    ]
    return Contents(record, draws, tables)


def _as_path(path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"path must be the name of a file, not {path!r}.")
    return Path(path).expanduser().resolve()


def _used_columns(fit: "BayesianFit") -> list[pd.DataFrame]:
    """The user's tables, without the columns that the model does not read."""
    data, record, event = fit._data, fit._record, fit._record.event

    def used(table: Table, names: Iterable[str | None]) -> pd.DataFrame:
        whole = table.original.rename(columns=lambda name: str(name).strip())
        return whole[[name for name in dict.fromkeys(names) if name in whole]]

    tables, for_markers = [], []
    for k, visits in enumerate(data.visits):
        outcome, names = visits.outcome, list(visits.outcome.covariates)
        if event and event.time_var:
            names += [
                event.time_var,
                *(n for t in event.terms if t.outcome == k for n in t.columns),
            ]
        own = [outcome.group, *columns_in(outcome.response), *names, *record.columns]
        tables.append(used(outcome.table, own))
        for_markers += names  # a subject with no visit takes these from the event table
    if event and (table := data.event_table):
        states = [name for pair in STATE_COLUMNS for name in pair if record.hazard]
        names = [*event.event.response_columns, *event.covariates, *for_markers, *states]
        tables.append(used(table, [table.id_column, *names]))
    return tables
