"""``binary_fit``: a regression for a yes/no event, and the event part of a joint model."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import Options
from pyjm.design.binary import BinaryModel
from pyjm.design.binary_events import BinaryEvents, read_binary_events
from pyjm.design.binary_newdata import some_of, subjects_of
from pyjm.design.cohort import Roster
from pyjm.errors import count
from pyjm.fits import event_prediction, figures
from pyjm.fits.bayesian import BayesianFit
from pyjm.fits.event import warn_of_incomplete_rows
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.naming import check_names
from pyjm.fits.record import Data, Record, binary_checksums
from pyjm.inference.sampler import Draws, Settings
from pyjm.inference.target import find_device
from pyjm.model.binary_links import binary_link
from pyjm.model.linear import Array, one_blas_thread
from pyjm.model.priors import BINARY_DEFAULTS, Priors
from pyjm.model.standardise import build_model


@checks_keywords
@one_blas_thread()
def binary_fit(
    formula: str,
    data: Any,
    link: str = "probit",
    skew: str | None = None,
    *,
    priors: Mapping[str, Any] | None = None,
    seed: int = 1,
    chains: int = 4,
    draws: int | None = None,
    warmup: int | None = None,
    device: str = "auto",
    progress: bool = True,
) -> "BinaryFit":
    """Model whether each subject has an event: R's ``glm(family = binomial)``, with more links.

    The event happens if w'γ + δ (ψ - Eψ) + η ≥ 0. docs/binary-events.md has the details.

    The input is checked at once. Sampling waits until a result is asked for, so a model that is
    only passed on to ``mv_joint_model_bayes`` costs nothing.

    Parameters
    ----------
    formula
        Such as ``"macrosomia ~ Age + BMI"`` or ``'status != "alive" ~ age'``. The response is 0/1,
        logical, or a factor whose second level is the event. ``cluster(name)`` names the id.
    data
        A table with a row per subject.
    link
        The law of η: ``"probit"`` (normal), ``"t"`` (generalized t) or ``"logit"``.
    skew
        The law of ψ: ``"exponential"`` or ``"half_normal"``. With None, as the logit link needs,
        there is no skew.
    priors
        Settings to change; ``fit.priors`` lists them. A joint fit inherits them.
    seed, chains, draws, warmup, device, progress
        As in ``mvglmer``.
    """
    settings = Settings(seed, chains, draws, warmup, device, progress)
    find_device(device)
    prior, chosen = Priors().updated(BINARY_DEFAULTS).updated(priors), binary_link(link, skew)
    events = read_binary_events(formula, data)
    binary, (ids, subject) = BinaryModel(events, chosen), subjects_of(events.table)
    # The sampler takes the rows in the order of their values, as a table may have no ids.
    arrays = binary.data(Roster(ids, "", (), events, subject))
    call = {"formula": formula, "link": link, "skew": skew, "priors": priors}
    deleted = [f"({count(len(events.incomplete), 'row')} deleted due to missingness)"]
    record = Record(
        markers=(),
        hazard=None,
        priors=prior,
        settings=settings,
        calls={"binary_fit": copy.deepcopy(call) | vars(settings)},
        descriptives=(events_line("Number of Subjects", events.y),),
        notes=tuple(deleted * bool(len(events.incomplete))),
        counts=(),
        checksums=binary_checksums(arrays),
        binary=binary,
    )
    check_names(record)
    model = build_model([], len(ids), [], binary.model_input(arrays), prior)
    by_id, inputs = np.argsort(subject), {"data": events.table.original}
    kept = Data(ids, (), None, model, inputs, some_of(arrays, by_id), events.take(by_id))
    return BinaryFit(record, kept)


def events_line(label: str, event: Array) -> str:
    return f"{label}: {len(event)}        Number of events: {event.sum():.0f} ({event.mean():.1%})"


class BinaryResults(BayesianFit):
    """What a fit with a binary event can do, with or without markers."""

    def coef(self) -> pd.Series:
        """The posterior means of γ and α, on the scale of the link."""
        return self._posterior.select(["gammas", "alphas"]).mean()

    @checks_keywords
    def predict_event(
        self,
        newdata: Any,
        *,
        event_data: Any = None,
        level: float = 0.95,
        draws: int = 250,
        seed: int = 1,
    ) -> pd.DataFrame:
        """Each subject's probability of the event, with its credible interval.

        A joint fit averages over the subject's random effects given their visits in ``newdata``.
        The event model's covariates are read from ``event_data``, which has a row per subject, or
        else from ``newdata``. The outcome is never read.
        """
        options = Options(level, draws, seed)
        return event_prediction.predict_event(self, newdata, event_data, options)


class BinaryFit(BinaryResults):
    """The result of ``binary_fit``."""

    _plots = (*figures.OF_CHAINS, *figures.OF_BINARY)

    def update(self, **changes: Any) -> "BinaryFit":
        """The model with some of ``binary_fit``'s arguments replaced, as R's ``update`` gives."""
        return self._updated(binary_fit, changes)

    @property
    def _events(self) -> BinaryEvents:
        events = self._data.binary_events
        assert events is not None
        return events

    def _sample(self) -> Draws:
        warn_of_incomplete_rows(self._events)
        return super()._sample()
