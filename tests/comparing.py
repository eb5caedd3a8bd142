"""Ways to compare fits."""

import jax
import numpy as np
import pandas as pd

from pyjm.analysis.posterior import estimates
from pyjm.model.joint import REPORTED


def reported(fit):
    """The summary's columns for every reported parameter."""
    return estimates(fit._reported(), 0.95)


def assert_same_model(first, second, rtol=1e-8):
    (leaves, structure), (others, other_structure) = (
        jax.tree.flatten(f._model) for f in (first, second)
    )
    assert structure == other_structure
    for leaf, other in zip(leaves, others, strict=True):
        size = np.abs(leaf[np.isfinite(leaf)]).max(initial=0) if np.ndim(leaf) else 0
        np.testing.assert_allclose(leaf, other, rtol=rtol, atol=rtol * size)


def assert_same_posterior(first, second):
    """Two tables of estimates agree within four Monte Carlo errors, in mean and in SD."""
    errors = np.hypot(first.StErr, second.StErr)
    assert min(first.ESS_bulk.min(), second.ESS_bulk.min()) > 400
    assert ((first.PostMean - second.PostMean).abs() / errors).max() < 4
    # The SD of a normal sample has relative error 1 / sqrt(2 ESS).
    errors = np.sqrt(0.5 / first.ESS_tail + 0.5 / second.ESS_tail)
    assert (np.log(first.StDev / second.StDev).abs() / errors).max() < 4


def estimates_from_numpyro(samples, like):
    """The same table from NumPyro's draws, which are grouped by chain."""
    draws = np.concatenate([samples[block] for block in REPORTED if block in samples], axis=-1)
    draws = draws[..., draws.any(axis=(0, 1))]
    index = pd.MultiIndex.from_product(map(range, draws.shape[:2]))
    return estimates(pd.DataFrame(draws.reshape(len(index), -1), index, like.index), 0.95)
