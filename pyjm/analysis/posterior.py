"""Named posterior draws, and the tables that are made from them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from pyjm.errors import InputError, check_choice, unknown
from pyjm.inference.diagnostics import diagnose, monte_carlo_error
from pyjm.model.linear import Array

INTERVALS = ("quantile", "hpd")


@dataclass(frozen=True)
class Posterior:
    """Blocks of draws, each of shape (chains, draws, parameters)."""

    values: Mapping[str, Array]
    names: Mapping[str, Sequence[str]]

    def frame(self, block: str) -> pd.DataFrame:
        check_choice("block", block, self.names)
        chains, draws, size = self.values[block].shape
        index = pd.MultiIndex.from_product([range(chains), range(draws)], names=["chain", "draw"])
        values = self.values[block].reshape(chains * draws, size)
        return pd.DataFrame(values, index=index, columns=list(self.names[block]), copy=True)

    def select(self, wanted: Iterable[str]) -> pd.DataFrame:
        """The draws of blocks, or of single parameters, by name."""
        block_of = {name: block for block, names in self.names.items() for name in names}
        parts = []
        for name in wanted:
            if name not in self.names and name not in block_of:
                raise unknown("block or parameter", name, [*self.names, *block_of])
            parts.append(
                self.frame(name) if name in self.names else self.frame(block_of[name])[[name]]
            )
        return pd.concat(parts, axis=1)

    def to_arviz(self, stats: Mapping[str, Array]) -> Any:
        import arviz

        blocks = [block for block, names in self.names.items() if names]
        groups = {
            "posterior": {block: self.values[block].copy() for block in blocks},
            "sample_stats": {name: values.copy() for name, values in stats.items()},
        }
        labels = {
            "coords": {f"{block}_name": list(self.names[block]) for block in blocks},
            "dims": {block: [f"{block}_name"] for block in blocks},
        }
        # Each major version misreads the other's call.
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **labels)
        return arviz.from_dict(groups, **labels)


def by_chain(draws: pd.DataFrame) -> Array:
    """(chains, draws, parameters)."""
    return draws.to_numpy().reshape(*draws.index.levshape, draws.shape[1])


def tail_probabilities(level: float) -> Array:
    if not (isinstance(level, Real) and 0 < level < 1):
        raise InputError(f"level must be between 0 and 1, such as 0.95, not {level!r}.")
    return np.array([1 - level, 1 + level]) / 2


def percent(probability: float) -> str:
    return f"{100 * probability:.6g}%"


def interval_ends(values: Array, level: float, kind: str = "quantile") -> Array:
    """The (2, p) credible limits of (draws, p) values: with equal tails, or the shortest."""
    tails = tail_probabilities(level)
    check_choice("interval", kind, INTERVALS)
    if kind == "quantile":
        return np.quantile(values, tails, axis=0)
    ordered, size = np.sort(values, axis=0), len(values)
    gap = min(max(round(level * size), 1), size - 1)  # as in R's coda
    first = (ordered[gap:] - ordered[: size - gap]).argmin(axis=0)
    return np.take_along_axis(ordered, first + np.array([[0], [gap]]), axis=0)


def interval_names(level: float, kind: str) -> list[str]:
    return (
        ["HPD lower", "HPD upper"]
        if kind == "hpd"
        else list(map(percent, tail_probabilities(level)))
    )


def _interval_and_p(values: Array, level: float, kind: str) -> dict[str, Array]:
    ends = interval_ends(values, level, kind)
    return dict(zip(interval_names(level, kind), ends, strict=True)) | {
        "P": 2 * np.minimum((values > 0).mean(axis=0), (values < 0).mean(axis=0))
    }


def medians(draws: pd.DataFrame, level: float, interval: str) -> pd.DataFrame:
    """For quantities that may have no mean, such as a ratio whose denominator can be near 0."""
    values = draws.to_numpy()
    columns = {"Median": np.median(values, axis=0), **_interval_and_p(values, level, interval)}
    return pd.DataFrame(columns | _diagnostics(draws), index=draws.columns)


def _diagnostics(draws: pd.DataFrame) -> dict[str, Array]:
    found = diagnose(by_chain(draws))
    return {"Rhat": found.rhat, "ESS_bulk": found.ess_bulk, "ESS_tail": found.ess_tail}


def estimates(draws: pd.DataFrame, level: float, interval: str = "quantile") -> pd.DataFrame:
    """JMbayes's columns, then the convergence diagnostics.

    StErr is the Monte Carlo error of the mean, and P twice the smaller tail on a side of zero.
    """
    chains, values = by_chain(draws), draws.to_numpy()
    columns = {
        "PostMean": values.mean(axis=0),
        "StDev": values.std(axis=0, ddof=1),
        "StErr": monte_carlo_error(chains),
        **_interval_and_p(values, level, interval),
        **_diagnostics(draws),
    }
    return pd.DataFrame(columns, index=draws.columns)


def band(values: Array, level: float) -> pd.DataFrame:
    """The mean, median and credible interval of each column of (draws, points) values."""
    lower, median, upper = np.quantile(values, np.insert(tail_probabilities(level), 1, 0.5), axis=0)
    return pd.DataFrame(
        {"mean": values.mean(axis=0), "median": median, "lower": lower, "upper": upper}
    )


def covariance_table(
    lower_triangles: Array, names: Sequence[str], label: str = "StdDev"
) -> pd.DataFrame:
    """The posterior means of the standard deviations and correlations, from draws of D."""
    rows, columns = np.tril_indices(len(names))
    sd = np.sqrt(lower_triangles[:, rows == columns])
    correlation = np.eye(len(names))
    means = (lower_triangles / sd[:, rows] / sd[:, columns]).mean(axis=0)
    correlation[rows, columns] = correlation[columns, rows] = means
    return pd.DataFrame(np.c_[sd.mean(axis=0), correlation], index=names, columns=[label, *names])
