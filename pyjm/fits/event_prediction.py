"""``predict_event``: new subjects' chances of a binary event."""

from typing import TYPE_CHECKING, Any, cast

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import Options, with_ids
from pyjm.analysis.parameters import parameters
from pyjm.analysis.posterior import band
from pyjm.design.binary_newdata import BinarySubjects, read_binary_subjects
from pyjm.inference.chances import fixed_log_odds, log_chance
from pyjm.inference.effects import evenly
from pyjm.model.linear import Array

if TYPE_CHECKING:
    from pyjm.fits.bayesian import BayesianFit
    from pyjm.fits.sampled import SampledFit


def predict_event(
    fit: "BayesianFit", newdata: Any, event_data: Any, options: Options
) -> pd.DataFrame:
    record = fit._record
    assert record.binary is not None
    new = read_binary_subjects(record.markers, record.binary, newdata, event_data, record.columns)
    summaries = band(chances(fit, new, options), options.level)
    return with_ids(new.ids, {n: summaries[n].to_numpy() for n in ("mean", "lower", "upper")})


def chances(fit: "BayesianFit", new: BinarySubjects, options: Options) -> Array:
    """(draws, n) values of P(S = 1 | y, θ): the link, averaged over b given the markers alone."""
    if fit._record.markers:
        return cast("SampledFit", fit)._forecaster.chances(new, options)
    theta = parameters(fit._posterior, link=new.data.link)
    return np.exp(log_chance(1, fixed_log_odds(new.data, theta.take(evenly(theta, options.draws)))))
