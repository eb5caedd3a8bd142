"""What every sampled fit can do, with or without markers."""

import copy
import inspect
import os
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import pandas as pd

from pyjm.analysis.posterior import Posterior
from pyjm.analysis.summary import Summary
from pyjm.errors import (
    ConvergenceWarning,
    InputError,
    check_choice,
    check_whole_number,
    warn,
)
from pyjm.fits import convergence, figures, storage
from pyjm.fits.causes import likely_causes
from pyjm.fits.keywords import check_keywords, checks_keywords
from pyjm.fits.naming import block_names
from pyjm.fits.record import Data, Record
from pyjm.fits.summaries import call_lines, summarise
from pyjm.inference import sampler
from pyjm.inference.sampler import Draws
from pyjm.model.joint import REPORTED, Model
from pyjm.model.linear import Array


class BayesianFit:
    """A posterior, and what can be done with it. No method changes a fit."""

    _plots: tuple[Callable[..., figures.Plot], ...]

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
        return self._record.priors.in_force(self._record.parts)

    @checks_keywords
    def summary(self, *, level: float = 0.95, interval: str = "quantile") -> Summary:
        """The estimates, with ``"quantile"`` or ``"hpd"`` intervals of the given probability."""
        return summarise(self, level, interval)

    @checks_keywords
    def draws(self, block: str) -> pd.DataFrame:
        """A block's draws in the user's units: a column per parameter, indexed by (chain, draw).

        The markers have ``"betas"`` (outcome by outcome), ``"sigmas"``, ``"shapes"`` and ``"D"``
        (its lower triangle, row by row), and an event ``"gammas"`` and ``"alphas"``.
        docs/results.md lists those of baseline hazards, joint errors and links.
        """
        return self._posterior.frame(block)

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
            ``"trace"``, ``"density"`` or ``"autocorr"``. Markers have ``"mean_curves"``,
            ``"trajectories"``, ``"residuals"``, ``"qq"`` and ``"ppc_markers"``. A time to an event
            has ``"forest"``, ``"baseline_hazard"``, ``"tv_effect"`` and ``"ppc_survival"``, and a
            binary event ``"forest"`` and ``"link"``. docs/results.md lists their options.
        """
        plots = {plot.__name__: plot for plot in self._plots}
        check_choice("plot", which, plots)
        check_keywords(options, list(inspect.signature(plots[which]).parameters)[1:])
        values, draw = plots[which](self, **options)
        return values if return_values else draw(values)

    def __repr__(self) -> str:
        return "\n".join(call_lines(self._record))

    # What the rest of this package builds on

    @property
    def _data(self) -> Data:
        if self._kept_data is None:
            tables = "data=..., event_data=..." if self._record.is_joint else "data=..."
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
            self._finish(self._sample())
        assert self._finished is not None
        return self._finished

    def _sample(self) -> Draws:
        return sampler.sample(self._model, self._record.settings)

    def _finish(self, run: Draws) -> None:
        self._finished = run
        if not run.converged:
            names = self._reported(run.judged).columns
            causes = likely_causes(self._record, self._data, run)
            warn(convergence.advice(run, names, causes), ConvergenceWarning)

    def _updated(self, fitter: Callable[..., Any], changes: Mapping[str, Any]) -> Self:
        arguments = {**copy.deepcopy(self._record.calls[fitter.__name__]), **self._data.inputs}
        check_keywords(changes, inspect.signature(fitter).parameters)
        return fitter(**(arguments | dict(changes)))

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._run.draws, block_names(self._record))

    @property
    def _effects(self) -> Array:
        """The posterior means and SDs of the random effects, if there are any."""
        return None

    def _reported(self, blocks: Sequence[str] = REPORTED) -> pd.DataFrame:
        """The draws of these blocks, without the covariances that the model holds at zero."""
        draws = self._posterior.select(block for block in blocks if block in self._posterior.names)
        return draws.loc[:, draws.any()]
