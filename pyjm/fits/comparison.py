"""``compare_jm``: information criteria, marginal over the random effects."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from pyjm.analysis.criteria import Criteria, criteria
from pyjm.analysis.parameters import centre, parameters
from pyjm.errors import (
    DataWarning,
    InputError,
    check_seed,
    check_switch,
    check_whole_number,
    count,
    warn,
)
from pyjm.fits.bayesian import BayesianFit
from pyjm.fits.checks import own_known
from pyjm.fits.sampled import SampledFit
from pyjm.inference.chances import fixed_log_odds, log_chance
from pyjm.inference.effects import Marginal, evenly

_MAX_PARETO_K = 0.7
_PREFIXES = ("", "event_")


class _Found(NamedTuple):
    criteria: Criteria
    mc_error: float


def compare_jm(
    *fits: BayesianFit,
    pointwise: bool = False,
    draws: int = 1000,
    seed: int = 1,
    **named: BayesianFit,
) -> pd.DataFrame:
    """DIC, WAIC, LPML and PSIS-LOO of fits to the same data, as JMbayes2's ``compare_jm`` gives.

    The unit is the subject, whose random effects are integrated out, so the criteria judge how well
    a model would do for a new subject. Lower DIC, WAIC and LOO are better, and higher LPML.

    Parameters
    ----------
    *fits, **named
        Joint fits, mixed fits or results of ``binary_fit``. A keyword labels its fit.
    pointwise
        Whether to give each subject's part of each criterion, in place of the totals.
    draws
        The number of posterior draws, rounded up to a multiple of 250.

    Returns
    -------
    A row per fit. ``LOO_diff`` is its distance from the best LOO, with the standard error
    ``LOO_diff_se``. ``mc_error`` is what the integration may have added to DIC, WAIC and LOO.
    For joint fits with a binary event S, the columns are repeated with the prefix ``event_`` for
    log p(S | y), as the markers y swamp the totals.
    """
    check_switch("pointwise", pointwise)
    check_whole_number("draws", draws, 1, 100_000)
    check_seed(seed)
    models: dict[str, Any] = {f"fit{j + 1}": fit for j, fit in enumerate(fits)}
    if not (models or named) or models.keys() & named.keys():
        raise InputError("Give at least one fit, and give each a name of its own.")
    models |= named
    _check_comparable(models)
    results = {name: _criteria(name, fit, draws, seed) for name, fit in models.items()}
    parts = {
        prefix: dict(zip(results, found, strict=True))
        for prefix, found in zip(_PREFIXES, zip(*results.values(), strict=True), strict=False)
    }
    ids = {name: fit._data.ids for name, fit in models.items()}
    tables = [
        (_by_subject(found, ids) if pointwise else _totals(found)).add_prefix(prefix)
        for prefix, found in parts.items()
    ]
    return pd.concat(tables, axis=1)


def _by_subject(results: dict[str, _Found], ids: dict[str, pd.Index]) -> pd.DataFrame:
    tables = {name: found.pointwise.set_axis(ids[name]) for name, (found, _) in results.items()}
    return pd.concat(tables, names=["fit"])


def _totals(results: dict[str, _Found]) -> pd.DataFrame:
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
        if not isinstance(fit, BayesianFit):
            raise InputError(
                f"compare_jm takes joint or mixed fits, but {name} is a {type(fit).__name__}."
                + " Write compare_jm(*fits)." * isinstance(fit, list | tuple)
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


def _kinds(fit: BayesianFit) -> list[bool]:
    return [
        marker.family.is_discrete for marker in sorted(fit._record.markers, key=lambda m: m.name)
    ]


def _criteria(name: str, fit: BayesianFit, draws: int, seed: int) -> list[_Found]:
    """Of all the data; and in a joint fit with a binary event, of that given the markers."""
    results = [
        _Found(criteria(part.by_draw, part.at_centre), 2 * float(np.linalg.norm(part.error)))
        for part in log_likelihoods(fit, draws, seed)
    ]
    for (found, _), prefix in zip(results, _PREFIXES, strict=False):
        if unreliable := (found.pointwise["pareto_k"] > _MAX_PARETO_K).sum():
            warn(
                f"In {name}, Pareto k is over {_MAX_PARETO_K} for {count(unreliable, 'subject')}, "
                f"so {prefix}LOO and {prefix}LPML are rough. pointwise=True shows who sways the "
                "fit that much.",
                DataWarning,
            )
    return results


def log_likelihoods(fit: BayesianFit, draws: int, seed: int) -> list[Marginal]:
    if isinstance(fit, SampledFit):
        return fit._forecaster.conditioner(draws).log_likelihoods(own_known(fit, fit._data), seed)
    data = fit._data.binary
    assert data is not None
    theta = parameters(fit._posterior, link=data.link)
    by_draw, (at_centre,) = (
        log_chance(data.event, fixed_log_odds(data, values))
        for values in (theta.take(evenly(theta, draws)), centre(theta, data.link))
    )
    return [Marginal(by_draw, at_centre, np.zeros(len(at_centre)))]
