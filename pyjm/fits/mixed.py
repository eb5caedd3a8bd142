"""``mvglmer``: a multivariate generalized linear mixed model."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pyjm.design.cohort import Visits
from pyjm.design.joint_errors import JointErrors, learn_errors
from pyjm.design.outcomes import independent_pairs, read_outcomes
from pyjm.design.outliers import warn_of_outliers
from pyjm.design.subjects import match_subjects
from pyjm.errors import InputError, check_switch, listing
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.naming import check_names
from pyjm.fits.record import Data, Record, checksums, measurement_counts
from pyjm.fits.sampled import SampledFit
from pyjm.inference.sampler import Settings
from pyjm.inference.target import find_device
from pyjm.model.linear import one_blas_thread
from pyjm.model.priors import Priors
from pyjm.model.standardise import build_model


@checks_keywords
@one_blas_thread()
def mvglmer(
    formulas: str | Sequence[str],
    data: Any,
    families: str | Sequence[str] | None = None,
    *,
    errors: JointErrors | None = None,
    independent: bool | Sequence[tuple[str, str]] = False,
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
        One for all, or one each: ``"gaussian"`` (the default), ``"binomial"``, ``"poisson"``, or
        another from docs/families.md. A link is given as in R: ``'binomial(link = "probit")'``.
    errors
        A ``JointErrors``, for errors that are correlated across the Gaussian outcomes of a visit,
        and perhaps skewed or heavy-tailed. A joint fit inherits this.
    independent
        True, or a list of pairs of outcomes, whose random effects are to be uncorrelated. A joint
        fit inherits this.
    priors
        Settings to change; ``fit.priors`` lists them. A joint fit inherits them.
    drop_subjects
        Whether to leave out subjects whose every measurement lacks a covariate, or to refuse.
    seed
        The same seed gives the same draws.
    chains
        The number of Markov chains.
    draws, warmup
        Per chain. By default, sampling goes on until the chains have converged.
    device
        ``"auto"``, ``"cpu"`` or ``"gpu"``.
    progress
        Whether to show a progress bar.
    """
    settings = Settings(seed, chains, draws, warmup, device, progress)
    find_device(device)
    check_switch("drop_subjects", drop_subjects)
    prior = Priors().updated(priors)
    outcomes = read_outcomes(formulas, data, families, drop_subjects)

    ids, subjects = match_subjects([outcome.table for outcome in outcomes])
    if len(ids) < 2:
        raise InputError(f"There is only one subject ({ids.name} {listing(ids)}) in the data.")
    pairs = independent_pairs([outcome.name for outcome in outcomes], independent)
    visits = tuple(
        Visits(o, s, np.full(len(s), np.nan)) for o, s in zip(outcomes, subjects, strict=True)
    )
    if joined := learn_errors(errors, visits):
        visits = joined.in_order(visits)
    markers = [own.outcome.marker_input(own.subject) for own in visits]
    for outcome, marker in zip((own.outcome for own in visits), markers, strict=True):
        if outcome.family.is_normal and not (joined and joined.law.has_tails):
            warn_of_outliers(outcome, marker.data)

    call = {
        "formulas": [outcome.formula.text for outcome in outcomes],
        "families": families,
        "errors": errors,
        "independent": independent,
        "priors": priors,
        "drop_subjects": drop_subjects,
    }
    record = Record(
        markers=tuple(own.outcome for own in visits),
        hazard=None,
        priors=prior,
        settings=settings,
        calls={"mvglmer": copy.deepcopy(call) | vars(settings)},
        descriptives=(f"Number of Groups: {len(ids)}", *unmeasured_line(visits, len(ids))),
        notes=(),
        counts=measurement_counts(visits),
        checksums=checksums(visits, None, (), joined),
        errors=joined,
    )
    check_names(record)
    model = build_model(
        markers, len(ids), pairs, None, prior, joined.input(visits) if joined else None
    )
    tables = [outcome.table.original for outcome in outcomes]
    inputs = {"data": tables if isinstance(data, list | tuple) else tables[0]}
    return MixedFit(record, Data(ids, visits, None, model, inputs))


def unmeasured_line(visits: Sequence[Visits], n: int) -> list[str]:
    unmeasured = n - len(np.unique(np.concatenate([v.subject[v.outcome.is_used] for v in visits])))
    return [f"Subjects with no measurement: {unmeasured}"] * bool(unmeasured)


class MixedFit(SampledFit):
    """The result of ``mvglmer``."""

    @checks_keywords
    def model_matrix(self, outcome: str | int = 0) -> pd.DataFrame:
        """An outcome's fixed-effects design, with R's columns, for the rows that are used."""
        chosen = self._data.visits[self._place(outcome)].outcome
        rows = chosen.table.frame[chosen.is_used].sort_index()
        index = chosen.table.original.index[rows.index]
        return pd.DataFrame(
            chosen.fixed.matrix(rows), index=index, columns=list(chosen.fixed.names)
        )

    def update(self, **changes: Any) -> "MixedFit":
        """The model with some of ``mvglmer``'s arguments replaced, as R's ``update`` gives."""
        return self._updated(mvglmer, changes)
