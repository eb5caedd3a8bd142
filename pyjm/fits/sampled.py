"""What every sampled fit can do, with or without an event."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pyjm.analysis.forecast import Forecaster
from pyjm.analysis.posterior import Posterior
from pyjm.errors import ConvergenceWarning, InputError, check_whole_number, unknown, warn
from pyjm.fits import checks, convergence, figures, prediction, simulation, storage
from pyjm.fits.keywords import check_keywords, checks_keywords
from pyjm.fits.naming import block_names, random_names
from pyjm.fits.record import Data, Record
from pyjm.inference import sampler
from pyjm.inference.sampler import Draws
from pyjm.model.joint import REPORTED, Model


class SampledFit:
    """A posterior, and what can be done with it. No method changes a fit."""

    _plots: tuple[Callable[..., figures.Plot], ...] = figures.OF_ANY_FIT

    def __init__(self, record: Record, data: Data | None, finished: Draws | None = None) -> None:
        self._record, self._kept_data, self._finished = record, data, finished

    @property
    def converged(self) -> bool:
        """Whether R-hat ≤ 1.01 and ESS ≥ 400 for every reported parameter, with no divergences."""
        return self._run.converged

    @property
    def divergences(self) -> int:
        """The number of kept iterations in which the integrator blew up."""
        return self._run.divergences

    @property
    def priors(self) -> dict[str, Any]:
        """Every prior setting in force, in the form that ``priors=`` takes."""
        return self._record.priors.in_force(with_event=self._record.hazard is not None)

    @checks_keywords
    def draws(self, block: str) -> pd.DataFrame:
        """A block's draws in the user's units: a column per parameter, indexed by (chain, draw).

        The blocks are ``"betas"`` (outcome by outcome), ``"sigmas"``, ``"shapes"`` and ``"D"`` (its
        lower triangle, row by row); and in a joint fit ``"gammas"``, ``"alphas"``, and the baseline
        hazard's ``"bs_gammas"`` and ``"tau_bs_gammas"``.
        """
        return self._posterior.frame(block)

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
        if statistic not in ("mean", "sd"):
            raise unknown("statistic", statistic, ("mean", "sd"))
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
        times: Any,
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

    @property
    def numpyro_model(self) -> Callable[[], None]:
        """The NumPyro model, to run with any kernel. It holds its data and takes no arguments.

        Its deterministic sites are the blocks of ``draws``. Run it in double precision.
        """
        return self._model.for_any_kernel()

    def to_arviz(self) -> Any:
        """The draws and the sampler's statistics for ArviZ, which must be installed."""
        return self._posterior.to_arviz(self._run.stats)

    @checks_keywords
    def extend(self, draws: int) -> Self:
        """A fit whose chains have each gone on for ``draws`` more draws."""
        check_whole_number("draws", draws, 1, sampler.MAX_DRAWS)
        longer = type(self)(self._record, self._data)
        longer._finish(sampler.extend(self._run, self._model, self._record.settings, draws))
        return longer

    @checks_keywords
    def save(self, path: str | os.PathLike[str], *, include_data: bool = False) -> None:
        """Write the fit to one file, which ``pyjm.load_fit`` reads.

        The file holds nothing about any one subject unless ``include_data`` is true. Then it holds
        the columns that the model uses, and each subject's random effects.
        """
        storage.save(self, path, include_data)

    def plot(self, which: str = "trace", *, return_values: bool = False, **options: Any) -> Any:
        """A Matplotlib figure, or with ``return_values=True`` the DataFrame that it would show.

        Parameters
        ----------
        which
            ``"trace"``, ``"density"``, ``"autocorr"``, ``"residuals"``, ``"trajectories"`` or
            ``"ppc_markers"``. A joint fit also has ``"forest"``, ``"baseline_hazard"``,
            ``"tv_effect"`` and ``"ppc_survival"``. docs/results.md lists their options.
        """
        plots = {plot.__name__: plot for plot in self._plots}
        if not isinstance(which, str) or which not in plots:
            raise unknown("plot", which, plots)
        check_keywords(options, list(inspect.signature(plots[which]).parameters)[1:])
        values, draw = plots[which](self, **options)
        return values if return_values else draw(values)

    # What the rest of this package builds on

    @property
    def _data(self) -> Data:
        if self._kept_data is None:
            tables = "data=..., event_data=..." if self._record.hazard else "data=..."
            raise InputError(
                "This needs the data, and the fit was saved without them. Use load_fit(path, "
                f"{tables})."
            )
        return self._kept_data

    @property
    def _model(self) -> Model:
        return self._data.model

    @property
    def _run(self) -> Draws:
        if self._finished is None:
            self._finish(sampler.sample(self._model, self._record.settings))
        assert self._finished is not None
        return self._finished

    def _finish(self, run: Draws) -> None:
        self._finished = run
        if not run.converged:
            warn(convergence.advice(run, self._reported().columns), ConvergenceWarning)

    def _updated(self, fitter: Callable[..., Self], changes: Mapping[str, Any]) -> Self:
        arguments = {**copy.deepcopy(self._record.calls[fitter.__name__]), **self._data.inputs}
        check_keywords(changes, arguments)
        return fitter(**(arguments | dict(changes)))

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._run.draws, block_names(self._record))

    @cached_property
    def _forecaster(self) -> Forecaster:
        return Forecaster(self._record.markers, self._record.hazard, self._posterior)

    @cached_property
    def _effects(self) -> np.ndarray:
        """The (2, q, n) posterior means and standard deviations of the random effects."""
        data, moments = self._data, self._run.effects
        return checks.effect_moments(self, data) if moments is None else moments

    def _reported(self, blocks: Sequence[str] = REPORTED) -> pd.DataFrame:
        """The draws of these blocks, without the covariances that the model holds at zero."""
        draws = self._posterior.select(block for block in blocks if block in self._posterior.names)
        return draws.loc[:, draws.any()]

    def _place(self, outcome: str | int) -> int:
        names = [marker.name for marker in self._record.markers]
        choices = {key: k for k, name in enumerate(names) for key in (k, name)}
        if not isinstance(outcome, str | int) or outcome not in choices:
            raise unknown("outcome", outcome, names)
        return choices[outcome]
