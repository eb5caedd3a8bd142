"""A fit as one file: a zip of NumPy arrays, one of which is JSON text. Nothing is pickled."""

import json
import os
import uuid
import zipfile
import zlib
from collections.abc import Iterable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any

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
    from pyjm.fits.sampled import SampledFit

FORMAT = 1
MAX_BYTES = 16 * 2**30  # once unpacked
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, MemoryError, RuntimeError)
_DAMAGE_TO_JSON = (ValueError, LookupError, TypeError, AttributeError)


@dataclass(frozen=True)
class Contents:
    record: Record
    draws: Draws
    tables: list[pd.DataFrame]  # one for each outcome and then the events', or none


def save(fit: "SampledFit", path: Any, include_data: bool) -> None:
    check_switch("include_data", include_data)
    path, run = _as_path(path), fit._run
    arrays = {f"draws/{name}": values for name, values in run.draws.items()}
    arrays |= {f"stats/{name}": values for name, values in run.stats.items()}
    tables = _used_columns(fit) if include_data else []
    if include_data:
        arrays["effects"] = fit._effects
    header = {
        "format": FORMAT,
        "written_by": f"pyjm {version('pyjm-bayes')}",
        "record": codec.encode(fit._record),
        "run": {"warmup": run.warmup, "seconds": run.seconds, "device": run.device},
        "tables": [
            codec.encode_table(table, f"tables/{j}", arrays) for j, table in enumerate(tables)
        ],
    }
    arrays["header"] = np.frombuffer(json.dumps(header, allow_nan=False).encode(), np.uint8)

    # A crash part way must not cost the user the file that was there before.
    draft = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        with draft.open("xb") as file:
            np.savez_compressed(file, **arrays)
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            draft.chmod(path.stat().st_mode)
        draft.replace(path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        draft.unlink(missing_ok=True)


def read(path: Any) -> Contents:
    with _as_path(path).open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                assert archive.zip is not None
                if sum(member.file_size for member in archive.zip.infolist()) > MAX_BYTES:
                    raise ValueError(
                        f"it unpacks to over {MAX_BYTES // 2**30} GB, which is the limit"
                    )
                arrays = dict(archive)
            header = json.loads(arrays["header"].tobytes())
            if header["format"] <= FORMAT:
                return _contents(header, arrays)
        except (*_DAMAGE, *_DAMAGE_TO_JSON, OSError) as error:
            raise InputError(
                f"{path} is damaged, or is not a saved pyjm fit ({error!r})."
            ) from None
    raise InputError(
        f"{path} was saved in format {header['format']} by a newer release, and this one reads "
        f"formats up to {FORMAT}. Upgrade pyjm."
    )


def _contents(header: dict[str, Any], arrays: dict[str, Any]) -> Contents:
    def group(prefix: str) -> dict[str, Any]:
        return {
            n.removeprefix(prefix): values for n, values in arrays.items() if n.startswith(prefix)
        }

    record = codec.decode(header["record"])
    draws = Draws(group("draws/"), group("stats/"), effects=arrays.get("effects"), **header["run"])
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


def _used_columns(fit: "SampledFit") -> list[pd.DataFrame]:
    """The user's tables, without the columns that the model does not read."""
    data, hazard = fit._data, fit._record.hazard

    def used(table: Table, names: Iterable[str | None]) -> pd.DataFrame:
        whole = table.original.rename(columns=lambda name: str(name).strip())
        return whole[[name for name in dict.fromkeys(names) if name in whole]]

    tables, for_markers = [], []
    for k, visits in enumerate(data.visits):
        outcome, names = visits.outcome, list(visits.outcome.covariates)
        if hazard:
            designs = [d for t in hazard.terms if t.outcome == k for d in (t.fixed, *t.random)]
            names += [
                hazard.time_var,
                *(name for design in designs for name in design.terms.columns),
            ]
        tables.append(used(outcome.table, [outcome.group, *columns_in(outcome.response), *names]))
        for_markers += names  # a subject with no visit takes these from the event table
    if hazard and data.cohort:
        table, states = data.cohort.events.table, [name for pair in STATE_COLUMNS for name in pair]
        names = [*hazard.event.surv.columns, *hazard.covariates, *for_markers, *states]
        tables.append(used(table, [table.id_column, *names]))
    return tables
