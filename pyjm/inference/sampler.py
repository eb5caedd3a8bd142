"""Sample a model until its chains have converged."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from tqdm import tqdm

from pyjm.errors import check_choice, check_seed, check_switch, check_whole_number
from pyjm.inference.anchor import anchor
from pyjm.inference.diagnostics import MIN_DRAWS, MIN_ESS, Diagnostics, diagnose
from pyjm.inference.hmc import MAX_STEPS, Chain, Transition, Tuning, advance
from pyjm.inference.target import DEVICES, Target, find_device
from pyjm.inference.warmup import WarmUp, first_tuning, start_chain
from pyjm.model.joint import REPORTED, Model
from pyjm.model.linear import Array, one_blas_thread

MAX_DRAWS = 1_000_000  # that can be asked for, per chain

_WARMUP, _WARMUP_WITH_FRAMES = 120, 200
# Over all chains, before the rule is first checked; and the least growth after that. Spare draws
# are worth having only where they cost less than the compiling did.
_FIRST_DRAWS, _GROWTH = 2000, 1.4
_FIRST_COSTLY_DRAWS, _COSTLY_GROWTH = 1200, 1.15
_CAP = 20_000  # over all chains
_MAX_GRADIENTS = 600_000  # in the kept draws: fifty times what most models take
_LONG_ODDS = 5  # past 1/5 of the cap, a run stops if it is on course for under 1/5 of the ESS
# A run with divergences, or one that barely mixes, is begun again at the next acceptance rate.
_ACCEPTANCE = (0.85, 0.95)
_MIN_EFFICIENCY = 0.04


@dataclass(frozen=True)
class Settings:
    """The sampling keywords that every fitter takes."""

    seed: int = 1
    chains: int = 4
    draws: int | None = None
    warmup: int | None = None
    device: str = "auto"
    progress: bool = True

    def __post_init__(self) -> None:
        check_seed(self.seed)
        check_whole_number("chains", self.chains, 1, 1024)
        if self.draws is not None:
            check_whole_number("draws", self.draws, MIN_DRAWS, MAX_DRAWS)
        if self.warmup is not None:
            check_whole_number("warmup", self.warmup, 0, MAX_DRAWS)
        check_switch("progress", self.progress)
        check_choice("device", self.device, DEVICES)


@dataclass(frozen=True)
class Draws:
    """Draws from a posterior."""

    draws: dict[str, Array]  # the model's deterministic sites: (chains, draws, size)
    stats: dict[str, Array]  # (chains, draws)
    warmup: int  # iterations per chain that were not kept
    seconds: float
    device: str
    effects: Array | None  # (2, q, n): the random effects' means and SDs, in the user's units
    judged: tuple[str, ...] = field(default=REPORTED, kw_only=True)  # blocks that must converge

    @property
    def chain_count(self) -> int:
        return len(self.stats["diverging"])

    @property
    def length(self) -> int:
        return self.stats["diverging"].shape[1]

    @property
    def divergences(self) -> int:
        return int(self.stats["diverging"].sum())

    @cached_property
    def diagnostics(self) -> Diagnostics:
        """Of the judged parameters, leaving out covariances that the model holds at zero."""
        draws = np.concatenate([self.draws[name] for name in self.judged if name in self.draws], -1)
        return diagnose(draws[..., draws.any(axis=(0, 1))])

    @property
    def smallest_ess(self) -> float:
        return float(np.nan_to_num([self.diagnostics.ess_bulk, self.diagnostics.ess_tail]).min())

    @property
    def converged(self) -> bool:
        return self.divergences == 0 and bool(self.diagnostics.passed.all())


@dataclass(frozen=True)
class Run(Draws):
    """Draws, with the chains that can continue them."""

    target: Target
    tuning: Tuning
    chains: list[Chain]
    random_basis: Array  # takes b to the user's units
    # Σ b and Σ b² of each subject. Keeping the draws would take iterations × subjects.
    b_sums: Array


def sample(model: Model, settings: Settings, after: int = 0) -> Run:
    """Draw ``settings.draws`` times per chain or, if that is None, until convergence or the cap.

    Draws that come ``after`` some others get their own random numbers.
    """
    began, seed = time.perf_counter(), [settings.seed, after] if after else settings.seed
    anchor_rng, *rngs = np.random.default_rng(seed).spawn(settings.chains + 1)
    usual = _WARMUP_WITH_FRAMES if model.non_normal else _WARMUP
    warmup = usual if settings.warmup is None else settings.warmup
    with one_blas_thread(), _Progress(settings.progress) as progress:
        target = anchor(model, find_device(settings.device), anchor_rng, settings.chains)
        first = _FIRST_COSTLY_DRAWS if target.is_costly else _FIRST_DRAWS
        draws = settings.draws or max(-(-first // settings.chains), 100)
        chains = [start_chain(target, rng, (-1) ** j) for j, rng in enumerate(rngs)]
        target = target.checked_at(chains[0].point.position)
        warm = WarmUp(model, target, first_tuning(target.layout.size), chains, progress.update)
        discarded = 0
        for acceptance in _ACCEPTANCE:
            progress.stage("Warming up", settings.chains * warmup)
            warm.run(warmup, acceptance, is_restart=discarded > 0)
            run = _empty(model, warm.target, warm.tuning, warm.chains, discarded + warmup)
            run = _continued(run, draws, progress)
            can_retry = acceptance != _ACCEPTANCE[-1]
            if settings.draws is None:
                run = _until_converged(run, progress, stop_if_ill=can_retry)
            if not (can_retry and _is_ill(run)):
                break
            warm.chains, discarded = run.chains, run.warmup + run.length
            warm.target, warmup = warm.target.exactly(), 2 * warmup
    return replace(run, seconds=time.perf_counter() - began)


def extend(run: Draws, model: Model, settings: Settings, draws: int) -> Draws:
    """With ``draws`` more in each chain. Chains that were saved are warmed up afresh."""
    began = time.perf_counter()
    if isinstance(run, Run):
        with _Progress(settings.progress) as progress:
            longer: Draws = _continued(run, draws, progress)
    else:
        more = sample(model, replace(settings, draws=max(draws, MIN_DRAWS)), after=run.length)

        def joined(old: dict[str, Array], new: dict[str, Array]) -> dict[str, Array]:
            return {name: np.hstack([old[name], new[name][:, :draws]]) for name in old}

        longer = replace(
            run, draws=joined(run.draws, more.draws), stats=joined(run.stats, more.stats)
        )
    return replace(longer, seconds=run.seconds + time.perf_counter() - began)


def _is_ill(run: Run) -> bool:
    size = len(run.chains) * run.length
    # Smaller steps cannot help if thousands of latent variables hold the chains back, or if they
    # would only shorten trajectories that already have the most steps.
    has_latents = len(run.target.layout.indices(run.target.layout.latent)) >= 1000
    is_stuck = size >= _FIRST_DRAWS and run.smallest_ess < _MIN_EFFICIENCY * size
    return run.divergences > 0 or (is_stuck and not has_latents and run.tuning.steps < MAX_STEPS)


def _is_hopeless(run: Run, cap: int) -> bool:
    share = run.length / cap
    return share >= 1 / _LONG_ODDS and run.smallest_ess < share * MIN_ESS / _LONG_ODDS


def _until_converged(run: Run, progress: "_Progress", stop_if_ill: bool) -> Run:
    cap = int(min(_CAP, _MAX_GRADIENTS / run.stats["n_steps"].mean())) // len(run.chains)
    while run.length < cap and not run.diagnostics.passed.all():
        if _is_hopeless(run, cap) or (stop_if_ill and _is_ill(run)):
            break
        least = _COSTLY_GROWTH if run.target.is_costly else _GROWTH
        growth = np.clip(1.1 * MIN_ESS / max(run.smallest_ess, 1), least, 2.5)
        run = _continued(run, min(int(growth * run.length), cap) - run.length, progress)
    return run


def _empty(model: Model, target: Target, tuning: Tuning, chains: list[Chain], warmup: int) -> Run:
    random_basis = model.longitudinal.random_basis if model.longitudinal else np.eye(0)
    sites = chains[0].point.reported
    return Run(
        draws={name: np.empty((len(chains), 0, value.size)) for name, value in sites.items()},
        stats={name: np.empty((len(chains), 0), kind) for name, kind in _STATS.items()},
        warmup=warmup,
        seconds=0.0,
        device=target.device.platform,
        effects=None,
        target=target,
        tuning=tuning,
        chains=chains,
        judged=model.judged,
        random_basis=random_basis,
        b_sums=np.zeros((2, len(random_basis), model.subjects)),
    )


# Under the names that ArviZ knows.
_STATS = {"lp": float, "energy": float, "acceptance_rate": float, "diverging": bool, "n_steps": int}


class _Recorder:
    """What is kept of one chain's transitions."""

    def __init__(self, run: Run, tick: Callable[[], object]) -> None:
        self.tick = tick
        self.span = run.target.layout.spans.get("b", slice(0))
        self.rows: list[dict[str, Array]] = []
        self.to_user = run.random_basis
        self.b_sums = np.zeros_like(run.b_sums)

    def __call__(self, result: Transition) -> None:
        point = result.point
        stats = (
            float(point.log_density),
            result.energy,
            result.acceptance,
            result.diverged,
            result.steps,
        )
        # Copies, since a view would keep the whole point, random effects and all.
        reported = {name: value.copy() for name, value in point.reported.items()}
        self.rows.append(reported | dict(zip(_STATS, stats, strict=True)))
        b = np.einsum(
            "ij,jn->in", self.to_user, point.values[self.span].reshape(self.b_sums[0].shape)
        )
        self.b_sums[0] += b
        self.b_sums[1] += b * b
        self.tick()


def _continued(run: Run, draws: int, progress: "_Progress") -> Run:
    progress.stage("Sampling", len(run.chains) * draws)
    recorders = [_Recorder(run, progress.update) for _ in run.chains]
    chains = advance(run.target, run.tuning, run.chains, draws, recorders)

    def appended(old: dict[str, Array]) -> dict[str, Array]:
        return {
            name: np.concatenate([values, [[row[name] for row in r.rows] for r in recorders]], 1)
            for name, values in old.items()
        }

    b_sums = run.b_sums + sum(recorder.b_sums for recorder in recorders)
    mean, square = b_sums / (len(chains) * (run.length + draws))
    return replace(
        run,
        chains=chains,
        draws=appended(run.draws),
        stats=appended(run.stats),
        b_sums=b_sums,
        effects=np.array([mean, np.sqrt((square - mean**2).clip(0))]),
    )


class _Progress(tqdm):
    """A text bar, which needs no widgets in a notebook. Each stage of a fit starts it afresh."""

    def __init__(self, shown: bool) -> None:
        layout = "{desc} {bar:30} {n_fmt}/{total_fmt} [{elapsed}<{remaining}]"
        super().__init__(
            desc="Compiling",
            total=1,
            disable=not shown,
            leave=False,
            mininterval=0.25,
            bar_format=layout,
        )

    def stage(self, name: str, iterations: int) -> None:
        self.set_description_str(name, refresh=False)
        self.reset(iterations)
