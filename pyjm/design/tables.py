"""A private copy of a user's table, and how messages point into it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pandas as pd

from pyjm.errors import InputError, count, listing
from pyjm.formula import Call, Expr, Factor, Name, Terms, columns_in, read_column
from pyjm.formula.columns import no_column, refuse_misspellings, tidied
from pyjm.formula.syntax import walk
from pyjm.formula.values import alphabetical
from pyjm.model.linear import Array

_DECLARED = ("category", "dictionary")  # the types whose levels the user has chosen


@dataclass(frozen=True)
class Table:
    """Rows of a user's table, indexed by their positions in it."""

    frame: pd.DataFrame
    original: pd.DataFrame  # all of it, as it was given
    title: str  # how messages refer to it
    id_column: str | None = None
    _codes: dict[str, Array] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, data: Any, title: str, id_column: str | None = None) -> "Table":
        """Copy a pandas, Polars or Arrow table, without its empty rows."""
        if hasattr(type(data), "to_pandas"):
            data = _to_pandas(data)
        if not isinstance(data, pd.DataFrame):
            raise InputError(
                f"data must be a pandas or Polars DataFrame, not {type(data).__name__}."
            )
        data = data.copy()
        frame = data.reset_index(drop=True).rename(columns=lambda name: str(name).strip())
        if not (has_values := frame.notna().to_numpy().any(axis=1)).all():
            frame = frame[has_values]
        if frame.empty:
            raise InputError(f"There are no rows in {title}.")
        _refuse_repeated_header(frame, title)
        return cls(frame, data, title, id_column)

    def __len__(self) -> int:
        return len(self.frame)

    def take(self, rows: Array) -> "Table":
        if np.asarray(rows).dtype == bool and np.all(rows):
            return self
        taken = replace(self, frame=self.frame.iloc[rows])
        taken._codes.update({name: codes[rows] for name, codes in self._codes.items()})
        return taken

    def column(self, name: str) -> pd.Series:
        with self.blamed():
            if name not in self.frame.columns:
                if name in self.original.index.names:
                    raise InputError(f"{name!r} is in the index, not a column. Use reset_index().")
                raise no_column(name, self.frame)
            if not isinstance(column := self.frame[name], pd.Series):
                raise InputError(f"Two columns are called {name!r}. Rename or remove one.")
        return column

    def codes(self, name: str) -> Array:
        """Integers that sort as a column's values do, with -1 where it is missing or blank."""
        if name not in self._codes:
            self._codes[name] = self._coded(name)
        return self._codes[name]

    def _coded(self, name: str) -> Array:
        column = self.column(name).infer_objects()
        if pd.api.types.is_numeric_dtype(column):
            return pd.factorize(column.to_numpy(float, na_value=np.nan), sort=True)[0]
        try:
            codes, values = pd.factorize(column)
        except (TypeError, NotImplementedError):
            raise InputError(
                f"In {self.title}: {name!r} holds lists or other collections. Give each row one "
                "value."
            ) from None
        text = [tidied(str(value)) or None for value in values]
        return pd.factorize(np.array([*text, None], dtype=object), sort=True)[0][codes]

    def is_text(self, expr: Expr) -> bool:
        """Whether this is a column of text, whose levels have no order but the alphabet's."""
        if not (isinstance(expr, Name) and expr.name in self.frame):
            return False
        value = read_column(self.frame, expr.name)
        has_order = str(self.frame[expr.name].dtype).startswith(_DECLARED)
        return isinstance(value, Factor) and not (value.logical or has_order)

    def check_spelling(self, name: str) -> None:
        """Of a column of labels, such as ids, in which "p2" and "P2" would be taken for two."""
        column = self.column(name)
        if not (column.dtype.kind in "biuf" or str(column.dtype).startswith(_DECLARED)):
            first = np.unique(self.codes(name), return_index=True)[1]
            with self.blamed():
                refuse_misspellings((tidied(str(v)) for v in column.iloc[first].dropna()), name)

    def gaps(self, *parts: Terms | Expr) -> pd.DataFrame:
        """Where each column that the parts read is missing, unless they ask that with is.na()."""
        expressions = [
            expr
            for part in parts
            for expr in (
                (*part.distinct_variables, *part.offsets) if isinstance(part, Terms) else [part]
            )
        ]
        nodes = [node for expr in expressions for node in walk(expr) if isinstance(node, Call)]
        tested = {name for node in nodes if node.function == "is.na" for name in columns_in(node)}
        names = [name for expr in expressions for name in columns_in(expr) if name not in tested]
        is_missing = {name: self.codes(name) < 0 for name in names}
        return pd.DataFrame(is_missing, index=range(len(self)), dtype=bool)

    def order(self, names: Sequence[str], first: Array | None = None) -> Array:
        """An order of the rows that depends on their values alone."""
        keys = [self.codes(name) for name in reversed(list(dict.fromkeys(names)))]
        return np.lexsort(keys if first is None else [*keys, first])

    def where(self, is_bad: Array) -> str:
        """``3 rows of the event table (id 4, 9; iloc 3, 8, 11)``."""
        bad = self.frame[np.asarray(is_bad)].sort_index()
        bad = bad[~bad.index.duplicated()]  # a row may be there once for each cause
        # An event table on its own has no known id column, but it is nearly always this one.
        name, ids = self.id_column or "id", ""
        if list(bad.columns).count(name) == 1 and bad[name].notna().all():
            ids = f"{name} {listing(bad[name].astype(str).unique())}; "
        return f"{count(len(bad), 'row')} of {self.title} ({ids}iloc {listing(bad.index)})"

    @contextmanager
    def blamed(self) -> Iterator[None]:
        """Say that an error raised inside concerns this table."""
        try:
            yield
        except InputError as error:
            if self.title in str(error):
                raise
            raise InputError(f"In {self.title}: {error}") from None

    def require_finite(self, matrix: Array, names: Sequence[str]) -> None:
        is_bad = ~np.isfinite(matrix.reshape(len(self), len(names)))
        if is_bad.any():
            raise InputError(
                f"{listing(np.array(names)[is_bad.any(axis=0)])} is infinite or undefined in "
                f"{self.where(is_bad.any(axis=1))}. Check for the log of zero or of a negative "
                "number, or a division by zero; correct those values or set them to missing."
            )


def _refuse_repeated_header(frame: pd.DataFrame, title: str) -> None:
    """Files that were pasted together have one, and it turns every column into text."""
    if frame.select_dtypes("number").count().any():
        return
    is_header = (frame.astype(str).to_numpy() == frame.columns.to_numpy()).sum(axis=1) > 1
    if is_header.any():
        raise InputError(
            f"In {title}, the row at iloc {listing(frame.index[is_header])} repeats the header. "
            "Remove it from the file."
        )


def _to_pandas(data: Any) -> pd.DataFrame:
    frame = data.to_pandas()
    # Unlike an Enum, a Polars Categorical has no order: its levels come as they were first met.
    for name, dtype in zip(frame.columns, getattr(data, "dtypes", ()), strict=False):
        if type(dtype).__name__ == "Categorical":
            frame[name] = frame[name].cat.set_categories(
                alphabetical(frame[name].dropna().unique())
            )
    return frame
