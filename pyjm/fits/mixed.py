"""``mvglmer``: a multivariate generalized linear mixed model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis.summary import Summary
from pyjm.design.outcomes import read_outcomes
from pyjm.design.subjects import match_subjects
from pyjm.errors import InputError, check_switch, count, listing
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.sampled import SampledFit
from pyjm.inference.sampler import Settings
from pyjm.model.priors import Priors
from pyjm.model.standardise import build_model


@checks_keywords
def mvglmer(
    formulas: str | Sequence[str],
    data: Any,
    families: str | Sequence[str] | None = None,
    *,
    priors: Mapping[str, Any] | None = None,
    drop_subjects: bool = False,
    seed: int = 1,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    device: str = "auto",
    progress: bool = True,
) -> "MixedFit":
    """Model one or more markers with correlated random effects, as JMbayes's ``mvglmer`` does.

    For outcome k of subject i, g_k(E y_ik(t)) = x_ik(t)'β_k + z_ik(t)'b_ik, and all of a
    subject's random effects together are N(0, D).

    The input is checked at once. Sampling waits until a result is asked for, so a model that is
    only passed on to ``mv_joint_model_bayes`` costs nothing.

    Parameters
    ----------
    formulas
        An lme4 formula for each outcome, such as ``"log(serBilir) ~ year + (year | id)"``.
    data
        A table with a row per visit, or a list with one table per outcome. A missing response
        leaves out that measurement only.
    families
        ``"gaussian"`` (the default), ``"binomial"`` or ``"poisson"``: one for all, or one each.
    priors
        Settings to change; ``fit.priors`` lists them. A joint fit inherits them.
    drop_subjects
        Whether to leave out subjects whose every measurement lacks a covariate, or to refuse.
    seed, chains
        The same seed gives the same draws.
    draws, warmup
        Per chain. By default, sampling goes on until the chains have converged.
    device
        ``"auto"``, ``"cpu"`` or ``"gpu"``.
    progress
        Whether to show a progress bar.
    """
    settings = Settings(seed, chains, draws, warmup, device, progress)
    check_switch("drop_subjects", drop_subjects)
    prior = Priors().updated(priors)
    outcomes = read_outcomes(formulas, data, families, drop_subjects)
    prior.check_names([name for outcome in outcomes for name in outcome.beta_names])

    ids, subjects = match_subjects([outcome.table for outcome in outcomes])
    if len(ids) < 2:
        raise InputError(f"There is only one subject ({ids.name} {listing(ids)}) in the data.")
    markers = [o.marker_input(subject) for o, subject in zip(outcomes, subjects, strict=True)]
    model = build_model(markers, len(ids), None, prior)

    tables = [outcome.table.original for outcome in outcomes]
    arguments = {
        "formulas": [outcome.formula.text for outcome in outcomes],
        "data": tables if isinstance(data, list | tuple) else tables[0],
        "families": copy.copy(families),
        "priors": copy.deepcopy(priors),
        "drop_subjects": drop_subjects,
    }
    return MixedFit(outcomes, ids, model, prior, settings, arguments | vars(settings))


class MixedFit(SampledFit):
    """The result of ``mvglmer``."""

    @checks_keywords
    def summary(self, *, level: float = 0.95) -> Summary:
        """The estimates, with credible intervals of the given probability."""
        unmeasured = len(self._ids) - len(self._measured_subjects())
        notes = [f"{count(unmeasured, 'subject')} with no measurement"] * bool(unmeasured)
        return self._summary(level, self._call(), [f"Number of Groups: {len(self._ids)}"], notes)

    @checks_keywords
    def model_matrix(self, outcome: str | int = 0) -> pd.DataFrame:
        """An outcome's fixed-effects design, with R's columns, for the rows that are used."""
        chosen = self._outcome(outcome)
        rows = chosen.table.frame[chosen.is_used].sort_index()
        index = chosen.table.original.index[rows.index]
        return pd.DataFrame(
            chosen.fixed.matrix(rows), index=index, columns=list(chosen.fixed.names)
        )

    def update(self, **changes: Any) -> "MixedFit":
        """The model with some of ``mvglmer``'s arguments replaced, as R's ``update`` gives."""
        return self._updated(mvglmer, changes)

    def __repr__(self) -> str:
        return "\n".join(self._call())

    def _call(self) -> list[str]:
        return [f"mvglmer: {o.formula.text} ({o.family.name})" for o in self._outcomes]

    def _measured_subjects(self) -> np.ndarray:
        _, subjects = match_subjects([outcome.table for outcome in self._outcomes])
        return np.unique(
            np.concatenate([s[o.is_used] for s, o in zip(subjects, self._outcomes, strict=True)])
        )
