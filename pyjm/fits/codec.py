"""A fit's record and tables to and from JSON and arrays. docs/saving.md describes the format.

Only the classes listed here can be built from a file. A field can be added to one if its default
keeps the meaning of older files. Any other change needs a new format and a migration.
"""

from collections.abc import Mapping
from dataclasses import fields
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.baselines import Baseline
from pyjm.design.binary import BinaryModel
from pyjm.design.binary_events import BinaryEventModel
from pyjm.design.events import EventModel
from pyjm.design.hazard import HazardModel
from pyjm.design.joint_errors import ErrorsModel, JointErrors
from pyjm.design.modifiers import Modifier, TimeVaryingEffect
from pyjm.design.outcomes import MarkerModel
from pyjm.design.responses import read_family
from pyjm.design.terms import Term
from pyjm.design.transitions import Process, Transition
from pyjm.fits.record import Record
from pyjm.formula import Call, Design, Formula, deparse, parse_expression, parse_formula
from pyjm.formula.values import label_of
from pyjm.inference.sampler import Settings
from pyjm.model.binary_links import BinaryLink, binary_link
from pyjm.model.families import Family
from pyjm.model.linear import Array
from pyjm.model.priors import Priors

_RECORDS: list[Any] = [Record, Priors, Settings, MarkerModel, HazardModel, EventModel, Baseline]
_RECORDS += [Process, Transition, Term, Modifier, TimeVaryingEffect]
_RECORDS += [JointErrors, ErrorsModel, BinaryModel, BinaryEventModel]


def _marker(**saved: Any) -> MarkerModel:
    return MarkerModel(**saved | {"family": saved["family"].with_levels(saved["levels"])})


_READERS: dict[str, Any] = {
    kind.__name__: lambda saved, kind=kind: kind(**decode_all(saved)) for kind in _RECORDS
}
_READERS |= {
    "MarkerModel": lambda saved: _marker(**decode_all(saved)),
    "Design": Design.from_json,
    "Formula": parse_formula,
    "Call": parse_expression,
    "Family": read_family,
    "BinaryLink": lambda saved: binary_link(*saved),
    "float": float,
    "tuple": lambda saved: tuple(map(decode, saved)),
    "dict": lambda saved: decode_all(saved),
}


def encode(value: Any) -> Any:
    """Plain JSON, in which every object is ``{kind: content}``."""
    for kind in _RECORDS:
        if isinstance(value, kind):  # of a subclass, only what was learnt, and not its data
            return {kind.__name__: {f.name: encode(getattr(value, f.name)) for f in fields(kind)}}
    match value:
        case Design():
            return {"Design": value.to_json()}
        case Formula():
            return {"Formula": value.text}
        case Call():
            return {"Call": deparse(value, exact=True)}
        case Family():
            return {"Family": f'{value.name}(link = "{value.link.name}")'}
        case BinaryLink():
            return {"BinaryLink": [value.name, value.skew and value.skew.name]}
        case np.generic() | np.ndarray() | pd.Series():
            return encode(value.tolist())
        case float() if not np.isfinite(value):
            return {"float": str(value)}
        case Mapping():
            return {"dict": {str(key): encode(item) for key, item in value.items()}}
        case tuple():
            return {"tuple": [encode(item) for item in value]}
        case list() | range():
            return [encode(item) for item in value]
    return value if isinstance(value, str | int | float | None) else label_of(value)


def decode(saved: Any) -> Any:
    if isinstance(saved, dict):
        ((kind, content),) = saved.items()
        return _READERS[kind](content)
    return [decode(item) for item in saved] if isinstance(saved, list) else saved


def decode_all(saved: Mapping[str, Any]) -> dict[str, Any]:
    return {name: decode(item) for name, item in saved.items()}


def encode_table(table: pd.DataFrame, name: str, arrays: dict[str, Array]) -> list[Any]:
    """A description of the index and of each column, whose numbers or codes go into ``arrays``."""
    index = pd.RangeIndex(len(table)) if table.index.nlevels > 1 else table.index
    described = []
    for j, column in enumerate([index.to_series(), *(table[label] for label in table)]):
        arrays[f"{name}/{j}"], description = _encode_column(column)
        described.append({"name": encode(column.name), **description})
    return described


def _encode_column(column: pd.Series) -> tuple[Array, dict[str, Any]]:
    if str(column.dtype).startswith("dictionary"):  # Arrow's factor
        column = pd.Series(column.array.__arrow_array__().to_pandas())
    if column.dtype == "category":
        kind = "ordered" if column.cat.ordered else "factor"
        codes, values = column.cat.codes.to_numpy(), column.cat.categories
    elif isinstance(column.dtype, np.dtype) and column.dtype.kind in "biuf":
        return column.to_numpy(), {"kind": "numbers"}
    else:
        kind, (codes, values) = "coded", pd.factorize(column)
    return codes, {"kind": kind, "values": encode(values.tolist())}


def decode_table(described: list[Any], name: str, arrays: Mapping[str, Array]) -> pd.DataFrame:
    index, *columns = (
        pd.Series(_decode_column(column, arrays[f"{name}/{j}"]), name=decode(column["name"]))
        for j, column in enumerate(described)
    )
    return pd.concat(columns, axis=1).set_axis(pd.Index(index))


def _decode_column(description: Mapping[str, Any], codes: Array) -> Any:
    kind = description["kind"]
    if kind == "numbers":
        return codes
    values = decode(description["values"])
    if kind == "coded":
        return pd.Series([*values, None], dtype=object).to_numpy()[codes]
    return pd.Categorical.from_codes(codes, values, ordered=kind == "ordered")
