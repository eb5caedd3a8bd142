"""The part of a summary that describes joint errors."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from pyjm.analysis.posterior import covariance_table
from pyjm.analysis.summary import Summary
from pyjm.design.joint_errors import ErrorsModel
from pyjm.errors import listing

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit

_WEAK = (
    "Weakly identified: with visits at nearly fixed times, the data cannot tell this matrix from "
    "the errors' covariances, so how the variance is split between them rests on the priors. Rely "
    "on their sum, the covariance of a subject's measurements (summary().implied). Convergence is "
    "judged on that, and not on D, Sigma or sigma."
)


def with_errors(
    summary: Summary,
    fit: "BayesianFit",
    errors: ErrorsModel,
    estimate: Callable[[pd.DataFrame], pd.DataFrame],
) -> Summary:
    names, blocks = [fit._record.markers[k].name for k in errors.outcomes], fit._posterior.names
    shapes = None
    if "thetas" in blocks or "nu" in blocks:
        draws = fit._reported(["thetas", "nu"])
        shapes = estimate(draws).assign(P=(draws > 0).mean()).rename(columns={"P": "P(>0)"})
    return replace(
        summary,
        errors=shapes,
        error_scales=_scales(fit, errors, names),
        Sigma=estimate(fit.draws("Sigma")),
        implied=estimate(fit._reported(["implied"])) if "implied" in blocks else None,
        covariance_notes=[_WEAK] * ("implied" in fit._run.judged),
        error_notes=_notes(fit, errors, names),
    )


def _scales(fit: "BayesianFit", errors: ErrorsModel, names: Sequence[str]) -> pd.DataFrame:
    """Of Σ/ν, the scale matrix of an ordinary t, which is in the outcomes' units whatever ν is."""
    nu = fit.draws("nu").to_numpy() if errors.law.has_tails else 1
    by_level = np.split(fit.draws("Sigma").to_numpy() / nu, len(errors.levels), axis=1)
    tables = [covariance_table(draws, names, "Scale") for draws in by_level]
    return pd.concat(tables, keys=errors.level_names, names=["level", "outcome"])


def _notes(fit: "BayesianFit", errors: ErrorsModel, names: Sequence[str]) -> list[str]:
    law, asked = errors.law, errors.asked
    skew = f"{asked.skew} skew" if law.skew else "no skew"
    lines = [f"Of {listing(names, 30)}, with {asked.tails} tails and {skew}"]
    if errors.by:
        sizes = zip(errors.levels, errors.counts, strict=True)
        lines.append(f"Visits by {errors.by}: {', '.join(f'{n} at {level}' for level, n in sizes)}")
    if law.has_tails:
        lines.append("A scale is sqrt(Sigma[k, k] / nu), and the covariance is Sigma / (nu - 2).")
        if share := (fit.draws("nu")["nu"] <= 2).mean():
            lines.append(
                f"In {share:.1%} of the draws nu is at most 2, so the variance is infinite."
                + " Those make the means in summary().implied huge: read its intervals."
                * errors.is_schedule
            )
    if law.skew or errors.by:
        lines.append(
            "An outcome's sigma is its scale"
            + ", as a root mean square over the levels" * bool(errors.by)
            + ". It leaves out the skewed part" * bool(law.skew)
            + "."
        )
    return lines
