"""``compare_jm``: information criteria, marginal over the random effects."""

from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis.criteria import Criteria, criteria
from pyjm.errors import DataWarning, InputError, check_switch, check_whole_number, count, warn
from pyjm.fits.checks import own_tiles
from pyjm.fits.sampled import SampledFit

_MAX_PARETO_K = 0.7


def compare_jm(
    *fits: SampledFit,
    pointwise: bool = False,
    draws: int = 1000,
    seed: int = 1,
    **named: SampledFit,
) -> pd.DataFrame:
    """DIC, WAIC, LPML and PSIS-LOO of fits to the same data, as JMbayes2's ``compare_jm`` gives.

    The unit is the subject, whose random effects are integrated out, so the criteria judge how well
    a model would do for a new subject. Lower DIC, WAIC and LOO are better, and higher LPML.

    Parameters
    ----------
    *fits, **named
        Joint fits, or mixed fits. Those given by keyword are labelled with it.
    pointwise
        Whether to give each subject's part of each criterion, in place of the totals.
    draws
        The number of posterior draws, rounded up to a multiple of 250.

    Returns
    -------
    A row per fit. ``LOO_diff`` is its distance from the best LOO, with the standard error
    ``LOO_diff_se``. ``mc_error`` is what the integration may have added to DIC, WAIC and LOO.
    """
    check_switch("pointwise", pointwise)
    check_whole_number("draws", draws, 1, 100_000)
    check_whole_number("seed", seed, 0, 2**128)
    models: dict[str, Any] = {f"fit{j + 1}": fit for j, fit in enumerate(fits)}
    if not (models or named) or models.keys() & named.keys():
        raise InputError("Give at least one fit, and give each a name of its own.")
    models |= named
    _check_comparable(models)
    results = {name: _criteria(name, fit, draws, seed) for name, fit in models.items()}
    if pointwise:
        tables = {
            name: found.pointwise.set_axis(models[name]._data.ids)
            for name, (found, _) in results.items()
        }
        return pd.concat(tables, names=["fit"])

    table = pd.DataFrame([found.totals for found, _ in results.values()], index=list(results))
    losses = np.array([found.pointwise["LOO"] for found, _ in results.values()])
    differences = losses - losses[table["LOO"].argmin()]
    return table.assign(
        LOO_diff=differences.sum(axis=1),
        LOO_diff_se=np.sqrt(differences.shape[1] * differences.var(axis=1, ddof=1)),
        mc_error=[error for _, error in results.values()],
    )


def _check_comparable(models: dict[str, Any]) -> None:
    for name, fit in models.items():
        if not isinstance(fit, SampledFit):
            raise InputError(
                f"compare_jm takes joint or mixed fits, but {name} is a {type(fit).__name__}."
            )
    (first_name, first), *others = models.items()
    for name, fit in others:
        ours, theirs = first._data.responses(), fit._data.responses()
        is_alike = len(ours) == len(theirs) and all(
            a.shape == b.shape and np.allclose(a, b, rtol=1e-9, atol=0)
            for a, b in zip(ours, theirs, strict=True)
        )
        if not is_alike:
            raise InputError(
                f"{first_name} and {name} were fitted to different data, so their criteria cannot "
                "be compared. They need the same subjects, events and responses, in the same "
                "units. To judge a marker's worth, keep it in both and give it formulas={name: []}."
            )
        if _kinds(first) != _kinds(fit):
            raise InputError(
                f"An outcome has a density in one of {first_name} and {name}, and probabilities in "
                "the other, so their criteria cannot be compared."
            )


def _kinds(fit: SampledFit) -> list[bool]:
    return [
        marker.family.is_discrete for marker in sorted(fit._record.markers, key=lambda m: m.name)
    ]


def _criteria(name: str, fit: SampledFit, draws: int, seed: int) -> tuple[Criteria, float]:
    marginal = fit._forecaster.conditioner(draws).log_likelihoods(own_tiles(fit, fit._data), seed)
    found = criteria(marginal.by_draw, marginal.at_mean)
    if unreliable := (found.pointwise["pareto_k"] > _MAX_PARETO_K).sum():
        warn(
            f"In {name}, Pareto k is over {_MAX_PARETO_K} for {count(unreliable, 'subject')}, so "
            "LOO and LPML are rough. pointwise=True shows who sways the fit that much.",
            DataWarning,
        )
    return found, 2 * float(np.linalg.norm(marginal.error))
