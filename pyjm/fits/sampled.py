"""What every fit with markers can do, with or without an event."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import Forecaster
from pyjm.errors import InputError, check_choice, unknown
from pyjm.fits import checks, figures, prediction, simulation
from pyjm.fits.bayesian import BayesianFit
from pyjm.fits.keywords import checks_keywords
from pyjm.fits.naming import random_names


class SampledFit(BayesianFit):
    """A posterior in which subjects have random effects."""

    _plots: tuple[Callable[..., figures.Plot], ...] = figures.OF_ANY_FIT

    @checks_keywords
    def fixef(self, outcome: str | int | None = None) -> pd.Series:
        """The posterior means of β, indexed by (outcome, term), or by term for one outcome."""
        markers = self._record.markers
        keys = [(marker.name, name) for marker in markers for name in marker.fixed.names]
        index = pd.MultiIndex.from_tuples(keys, names=["outcome", "term"])
        means = self.draws("betas").mean().set_axis(index)
        return means if outcome is None else means[markers[self._place(outcome)].name]

    @checks_keywords
    def ranef(self, statistic: str = "mean") -> pd.DataFrame:
        """Each subject's posterior ``"mean"`` or ``"sd"`` of each random effect."""
        check_choice("statistic", statistic, ("mean", "sd"))
        values = self._effects[("mean", "sd").index(statistic)].T
        return pd.DataFrame(
            values, index=self._data.ids, columns=random_names(self._record), copy=True
        )

    @checks_keywords
    def fitted(self, outcome: str | int = 0, *, type: str = "subject") -> pd.Series:
        """An outcome's mean at each of its measurements, at the posterior means of β and b.

        With ``type="population"`` the random effects are zero. The index is that of the data.
        """
        return checks.fitted_values(self, outcome, type)["fitted"]

    @checks_keywords
    def residuals(
        self, outcome: str | int = 0, *, type: str = "subject", standardised: bool = False
    ) -> pd.Series:
        """Each measurement less its fitted value; over its SD (a t's σ) if ``standardised``."""
        return checks.residuals(self, outcome, type, standardised)

    @checks_keywords
    def predict(
        self,
        newdata: Any,
        times: Any = None,
        *,
        last_time: Any = None,
        event_data: Any = None,
        time_var: str | None = None,
        level: float = 0.95,
        draws: int = 250,
        seed: int = 1,
    ) -> pd.DataFrame:
        """Forecast each marker of each subject in ``newdata``, as JMbayes2's ``predict`` does.

        There is a row per subject, outcome and time. ``mean``, ``median``, ``lower`` and ``upper``
        describe the marker's true value, and ``prediction_lower`` and ``prediction_upper`` a new
        measurement. A joint fit also conditions on survival to ``last_time``. A mixed fit needs
        ``time_var``, unless its random effects use just one column. The rest is as in
        ``survfit_jm``.
        """
        options = prediction.Options(level, draws, seed)
        return prediction.forecast_markers(
            self, newdata, times, last_time, event_data, time_var, options
        )

    @checks_keywords
    def trajectories(
        self, times: Any, ids: Any = None, *, time_var: str | None = None, level: float = 0.95
    ) -> pd.DataFrame:
        """``predict``'s table for subjects of the fit, given all that is known of them."""
        return checks.trajectories(self, times, ids, time_var, level)

    @checks_keywords
    def simulate(
        self, nsim: int = 1, *, random_effects: str = "new", seed: int = 1
    ) -> simulation.Simulated:
        """Replicates of the data, one per posterior draw, with the same covariates and visits.

        ``random_effects`` is ``"new"``, for new subjects, or ``"fitted"``, for the same ones.
        """
        return simulation.simulate(self, nsim, random_effects, seed)

    # What the rest of this package builds on

    @cached_property
    def _forecaster(self) -> Forecaster:
        record = self._record
        link = record.binary.link if record.binary else None
        return Forecaster(record.markers, record.hazard, self._posterior, record.errors, link)

    @cached_property
    def _effects(self) -> np.ndarray:
        """The (2, q, n) posterior means and standard deviations of the random effects."""
        data, moments = self._data, self._run.effects
        return checks.effect_moments(self, data) if moments is None else moments

    def _place(self, outcome: str | int) -> int:
        names = [marker.name for marker in self._record.markers]
        choices = {key: k for k, name in enumerate(names) for key in (k, name)}
        if not isinstance(outcome, str | int) or outcome not in choices:
            positions = " Positions count from 0." * isinstance(outcome, int)
            raise InputError(f"{unknown('outcome', outcome, names)}{positions}")
        return choices[outcome]
