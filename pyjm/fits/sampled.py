"""What every sampled fit can do, with or without an event."""

import copy
import inspect
import time
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd

from pyjm.analysis.posterior import Posterior, covariance_table, estimates
from pyjm.analysis.report import Section, reference_lines
from pyjm.analysis.summary import Summary
from pyjm.design.outcomes import Outcome
from pyjm.errors import ConvergenceWarning, check_whole_number, unknown, warn
from pyjm.fits import convergence, figures
from pyjm.fits.keywords import check_keywords, checks_keywords
from pyjm.inference import sampler
from pyjm.inference.sampler import Run, Settings
from pyjm.model.joint import REPORTED, Model
from pyjm.model.priors import Priors


class SampledFit:
    """A posterior, its summaries and its plots. No method changes a fit."""

    _plots: tuple[Callable[..., figures.Plot], ...] = figures.OF_CHAINS

    def __init__(
        self,
        outcomes: Sequence[Outcome],
        ids: pd.Index,
        model: Model,
        priors: Priors,
        settings: Settings,
        arguments: Mapping[str, Any],
    ) -> None:
        self._outcomes, self._ids, self._model = tuple(outcomes), ids, model
        self._priors, self._settings, self._arguments = priors, settings, dict(arguments)
        self._finished: tuple[Run, float] | None = None

    # Results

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
        return self._priors.in_force(with_event=self._model.survival is not None)

    @checks_keywords
    def draws(self, block: str) -> pd.DataFrame:
        """A block's draws in the user's units: a column per parameter, indexed by (chain, draw).

        The blocks are ``"betas"`` (outcome by outcome), ``"sigmas"`` and ``"D"`` (its lower
        triangle, row by row); and in a joint fit ``"gammas"``, ``"alphas"``, and the baseline
        spline's ``"bs_gammas"`` and ``"tau_bs_gammas"``.
        """
        return self._posterior.frame(block)

    @checks_keywords
    def fixef(self, outcome: str | int | None = None) -> pd.Series:
        """The posterior means of β, indexed by (outcome, term), or by term for one outcome."""
        keys = [(o.name, name) for o in self._outcomes for name in o.fixed.names]
        index = pd.MultiIndex.from_tuples(keys, names=["outcome", "term"])
        means = self.draws("betas").mean().set_axis(index)
        return means if outcome is None else means[self._outcome(outcome).name]

    @checks_keywords
    def ranef(self, statistic: str = "mean") -> pd.DataFrame:
        """Each subject's posterior ``"mean"`` or ``"sd"`` of each random effect."""
        if statistic not in ("mean", "sd"):
            raise unknown("statistic", statistic, ("mean", "sd"))
        mean, sd = self._run.random_effects(self._model.longitudinal.random_basis)
        values = mean if statistic == "mean" else sd
        return pd.DataFrame(values.T, index=self._ids, columns=self._random_names)

    @property
    def numpyro_model(self) -> Callable[[], None]:
        """The NumPyro model, to run with any kernel. It holds its data and takes no arguments.

        Its deterministic sites are the blocks of ``draws``. Run it in double precision.
        """
        model = self._model
        return lambda: model()

    def to_arviz(self) -> Any:
        """The draws and the sampler's statistics for ArviZ, which must be installed."""
        import arviz

        posterior = self._posterior
        blocks = [block for block, names in posterior.names.items() if names]
        groups = {
            "posterior": {block: posterior.values[block].copy() for block in blocks},
            "sample_stats": copy.deepcopy(self._run.stats),
        }
        labels = {
            "coords": {f"{block}_name": list(posterior.names[block]) for block in blocks},
            "dims": {block: [f"{block}_name"] for block in blocks},
        }
        # Each major version misreads the other's call.
        if arviz.__version__.startswith("0."):
            return arviz.from_dict(**groups, **labels)
        return arviz.from_dict(groups, **labels)

    @checks_keywords
    def extend(self, draws: int) -> Self:
        """A fit whose chains have each gone on for ``draws`` more draws."""
        check_whole_number("draws", draws, 1, sampler.MAX_DRAWS)
        longer = copy.copy(self)
        longer.__dict__.pop("_posterior", None)
        run, seconds = self._run, self._seconds
        longer._finish(lambda: sampler.extend(run, draws, self._settings.progress), seconds)
        return longer

    def plot(self, which: str = "trace", *, return_values: bool = False, **options: Any) -> Any:
        """A Matplotlib figure, or with ``return_values=True`` the DataFrame that it would show.

        Parameters
        ----------
        which
            ``"trace"``, ``"density"`` or ``"autocorr"``. They take ``parameters``: names of blocks
            or of single parameters. A joint fit also has ``"baseline_hazard"``, ``"forest"`` and
            ``"tv_effect"``, which take ``level``. The last also takes ``scale`` (``"log"`` or
            ``"hr"``), ``cut_time``, and ``constant``: a fit with a constant effect to lay over it.
        """
        plots = {plot.__name__: plot for plot in self._plots}
        if not isinstance(which, str) or which not in plots:
            raise unknown("plot", which, plots)
        check_keywords(options, list(inspect.signature(plots[which]).parameters)[1:])
        values, draw = plots[which](self, **options)
        return values if return_values else draw(values)

    # What a subclass builds on

    def _updated(self, fitter: Callable[..., Self], changes: Mapping[str, Any]) -> Self:
        check_keywords(changes, self._arguments)
        return fitter(**(self._arguments | dict(changes)))

    @property
    def _run(self) -> Run:
        if self._finished is None:
            self._finish(lambda: sampler.sample(self._model, self._settings))
        assert self._finished is not None
        return self._finished[0]

    @property
    def _seconds(self) -> float:
        return self._finished[1] if self._finished else 0.0

    def _finish(self, sample: Callable[[], Run], earlier_seconds: float = 0.0) -> None:
        start = time.perf_counter()
        run = sample()
        self._finished = run, earlier_seconds + time.perf_counter() - start
        if not run.converged:
            warn(convergence.advice(run, self._reported().columns), ConvergenceWarning)

    @cached_property
    def _posterior(self) -> Posterior:
        return Posterior(self._run.draws, self._block_names())

    def _block_names(self) -> dict[str, list[str]]:
        rows, columns = np.tril_indices(len(self._random_names))
        return {
            "betas": [name for outcome in self._outcomes for name in outcome.beta_names],
            "sigmas": [f"{o.name}: sigma" for o in self._outcomes if o.family.is_normal],
            "D": [f"D[{i + 1}, {j + 1}]" for i, j in zip(rows, columns, strict=True)],
        }

    @property
    def _random_names(self) -> list[str]:
        return [f"{o.name}: {name}" for o in self._outcomes for name in o.random_names]

    def _reported(self, blocks: Sequence[str] = REPORTED) -> pd.DataFrame:
        """The draws of these blocks, without the covariances that the model holds at zero."""
        draws = self._posterior.select(block for block in blocks if block in self._posterior.names)
        return draws.loc[:, draws.any()]

    def _outcome(self, outcome: str | int) -> Outcome:
        choices: dict[str | int, Outcome] = dict(enumerate(self._outcomes))
        choices |= {o.name: o for o in self._outcomes}
        if not isinstance(outcome, str | int) or outcome not in choices:
            raise unknown("outcome", outcome, [o.name for o in self._outcomes])
        return choices[outcome]

    def _summary(
        self,
        level: float,
        call: Sequence[str],
        descriptives: Sequence[str],
        notes: Sequence[str] = (),
        survival: pd.DataFrame | None = None,
        survival_notes: Sequence[str] = (),
    ) -> Summary:
        betas, sigmas = (estimates(self.draws(block), level) for block in ("betas", "sigmas"))
        tables, headings = {}, {}
        for o in self._outcomes:
            sigma = sigmas[sigmas.index == f"{o.name}: sigma"]
            table = pd.concat([betas.loc[list(o.beta_names)], sigma])
            tables[o.name] = table.set_axis([*o.fixed.names, *["sigma"] * len(sigma)])
            headings[o.name] = Section(
                f"Longitudinal Outcome: {o.name} "
                f"(family = {o.family.name}, link = {o.family.link})",
                [f"Probability of {o.success}"] * bool(o.success and o.family.has_trials)
                + reference_lines(o.reference_levels),
            )
        counts = pd.DataFrame(
            [(o.is_used.sum(), o.missing_responses, o.missing_covariates) for o in self._outcomes],
            index=list(tables),
            columns=["used", "missing", "missing a covariate"],
        )
        observed = ["Number of Observations:", *map(_count_line, counts.index, counts.to_numpy())]
        return Summary(
            survival=survival,
            longitudinal=tables,
            random_effects=covariance_table(self.draws("D").to_numpy(), self._random_names),
            D=estimates(self._reported(["D"]), level),
            counts=counts,
            opening=[
                Section("Call:", call),
                Section("Data Descriptives:", [*descriptives, *observed, *notes]),
            ],
            survival_notes=survival_notes,
            outcome_headings=headings,
            closing=[
                Section(
                    "Priors:",
                    self._priors.describe(self._model.survival is not None, self._has_tve),
                ),
                Section("MCMC summary:", convergence.describe(self._run, self._seconds)),
            ],
        )

    @property
    def _has_tve(self) -> bool:
        return False


def _count_line(name: str, counts: Sequence[int]) -> str:
    used, *unused = counts
    kinds = ("missing", "left out for a missing covariate")
    details = ", ".join(f"{n} {kind}" for n, kind in zip(unused, kinds, strict=True) if n)
    return f"  {name}: {used}" + f" ({details})" * bool(details)
