"""The numbers behind the plots."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpyro.diagnostics import autocorrelation

from pyjm.analysis.posterior import band, by_chain
from pyjm.design.baselines import Baseline
from pyjm.model.linear import Array

POINTS = 200
_LAGS = 30


def densities(draws: pd.DataFrame) -> pd.DataFrame:
    """A kernel density estimate for each parameter and chain."""
    from scipy.stats import gaussian_kde  # slow to import

    curves = []
    for name, chains in zip(draws.columns, by_chain(draws).transpose(2, 0, 1), strict=True):
        grid = np.linspace(chains.min(), chains.max(), POINTS)
        for chain, values in enumerate(chains):
            height = gaussian_kde(values)(grid) if np.ptp(values) else np.nan
            curves.append({"parameter": name, "chain": chain, "value": grid, "density": height})
    return pd.concat(map(pd.DataFrame, curves), ignore_index=True)


def autocorrelations(draws: pd.DataFrame) -> pd.DataFrame:
    values = autocorrelation(by_chain(draws), axis=1)[:, : _LAGS + 1]
    index = pd.MultiIndex.from_product(map(range, values.shape[:2]), names=["chain", "lag"])
    return pd.DataFrame(values.reshape(len(index), -1), index=index, columns=draws.columns)


def coefficients(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """Each coefficient's posterior mean and interval."""
    return band(draws.to_numpy(), level).set_axis(draws.columns)[["mean", "lower", "upper"]]


def hazard_ratios(draws: pd.DataFrame, level: float) -> pd.DataFrame:
    """The exponential of each coefficient's posterior mean, and of its interval."""
    with np.errstate(over="ignore"):
        return np.exp(coefficients(draws, level)).rename(columns={"mean": "hazard_ratio"})


def baseline_hazards(
    baseline: Baseline,
    strata: Sequence[str],
    coefficients: Array,
    level: float,
    times: Array = None,
) -> pd.DataFrame:
    """h₀(t) from (draws, size) coefficients, by default over each stratum's follow-up."""
    curves = []
    for s, (name, knots) in enumerate(zip(strata, baseline.knots, strict=True)):
        grid = np.linspace(knots[0], knots[-1], POINTS) if times is None else times
        if times is None and baseline.kind.root > 1:
            grid = grid[1:]  # it may be infinite at 0
        hazard = np.exp(coefficients @ baseline.basis(grid, s).dense().T)
        curves.append(pd.DataFrame({"stratum": name, "time": grid}).join(band(hazard, level)))
    return pd.concat(curves, ignore_index=True)


def against_replicates(x: Array, observed: Array, replicates: Array, level: float) -> pd.DataFrame:
    """A statistic of the data at each x, beside its spread over (replicates, x) values."""
    return pd.DataFrame({"x": x, "observed": observed}).join(
        band(replicates, level).drop(columns="mean")
    )


def effect_curve(times: Array, values: Array, level: float, as_ratio: bool) -> pd.DataFrame:
    """(draws, times) log hazard ratios, as their mean and interval or the exponential of those."""
    curve = band(values, level)[["mean", "lower", "upper"]].rename(columns={"mean": "estimate"})
    return pd.DataFrame({"time": times}).join(np.exp(curve) if as_ratio else curve)
