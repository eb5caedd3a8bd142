"""Hamiltonian Monte Carlo with a jittered step size.

On a whitened posterior a quarter turn gives an almost independent draw, so NUTS's search for the
length would only cost gradients and compiling.
"""

import copy
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.inference.threads import in_threads
from pyjm.model.linear import Array

_DIVERGENT = 1000.0  # an energy error past this means that the integrator blew up
_JITTER = 0.3
MAX_STEPS = 64
# A trajectory that errs by more than _ROUGH is run again with its steps divided by these.
_ROUGH = 6.0
_REFINEMENTS = (3, 9)

# Another kind of step that keeps the posterior.
Move = Callable[[Target, Point, np.random.Generator], Point]


@dataclass(frozen=True)
class Tuning:
    step_size: float  # at most
    duration: float  # of a trajectory: π/2 is a quarter turn of a standard normal
    scales: Array  # of each coordinate: the square root of a diagonal inverse mass matrix
    moves: tuple[Move, ...] = ()  # that follow each trajectory

    @property
    def steps(self) -> int:
        return int(np.clip(np.ceil(self.duration / self.step_size), 1, MAX_STEPS))

    @property
    def stride(self) -> float:
        """The step size that makes up the duration exactly."""
        return min(self.step_size, self.duration / self.steps)


@dataclass(frozen=True)
class Chain:
    point: Point
    rng: np.random.Generator


@dataclass(frozen=True)
class Transition:
    point: Point
    acceptance: float  # at the tuned step size
    diverged: bool  # even at the finest
    energy: float
    steps: int


# Sees each transition of one chain, on that chain's thread.
Observer = Callable[[Transition], None]


class _Flight(NamedTuple):
    end: Point
    momentum: Array
    error: float  # in the energy; infinite if it could not be computed

    @property
    def acceptance(self) -> float:
        return float(np.exp(-max(self.error, 0)))

    def is_rough(self, either_way: bool = True) -> bool:
        size = abs(self.error) if either_way else self.error
        return size > _ROUGH and not self.end.is_outside_domain


def energy(point: Point, momentum: Array) -> float:
    return float(np.square(momentum).sum() / 2 - point.log_density)


def squeeze(step_size: float) -> float:
    """Leapfrog steps carry a standard normal round an ellipse. This factor makes it a circle.

    With the momentum multiplied by it at the start and divided at the end, volume and reversibility
    are kept, and only the posterior's departure from N(0, I) makes the energy err.
    """
    return max(1 - step_size**2 / 4, 0.25) ** 0.5


class _Launch(NamedTuple):
    point: Point
    momentum: Array
    step_size: float


def _fly(target: Target, tuning: Tuning, launches: Sequence[_Launch], parts: int) -> list[_Flight]:
    """Trajectories with each step cut into parts."""
    factors = [squeeze(launch.step_size / parts) for launch in launches]
    starts = [
        (point.position, point.gradient, momentum * factor, step_size / parts * tuning.scales)
        for (point, momentum, step_size), factor in zip(launches, factors, strict=True)
    ]
    flights = []
    for launch, factor, (end, squeezed) in zip(
        launches, factors, target.leapfrogs(starts, tuning.steps * parts), strict=True
    ):
        last = squeezed / factor
        error = energy(end, last) - energy(launch.point, launch.momentum)
        flights.append(_Flight(end, last, error if np.isfinite(error) else np.inf))
    return flights


@np.errstate(all="ignore")
def transitions(
    target: Target, tuning: Tuning, chains: Sequence[Chain], settling: bool = False
) -> list[Transition]:
    """One iteration of each chain. Their trajectories run as one batch."""
    launches = [
        _Launch(
            chain.point,
            chain.rng.standard_normal(len(chain.point.position)),
            tuning.stride * chain.rng.uniform(1 - _JITTER, 1 + _JITTER),
        )
        for chain in chains
    ]
    return [
        _finished(target, tuning, launch, flight, chain.rng, settling)
        for launch, flight, chain in zip(
            launches, _fly(target, tuning, launches, 1), chains, strict=True
        )
    ]


def _finished(
    target: Target,
    tuning: Tuning,
    launch: _Launch,
    first: _Flight,
    rng: np.random.Generator,
    settling: bool,
) -> Transition:
    """Accept or reject, after taking finer steps through a region too stiff for the tuned ones.

    That is reversible, and so exact, if the way back would have needed the same finer steps.
    """
    flight, taken = first, [1]

    def again(start: _Launch, parts: int) -> _Flight:
        taken.append(parts)
        return _fly(target, tuning, [start], parts)[0]

    for parts in _REFINEMENTS:
        if flight.is_rough(either_way=not settling):
            flight = again(launch, parts)
    coarser = () if settling else taken[:-1]
    is_accepted = rng.uniform() < flight.acceptance and all(
        again(_Launch(flight.end, -flight.momentum, launch.step_size), parts).is_rough()
        for parts in coarser
    )
    diverged = flight.error > _DIVERGENT and not flight.end.is_outside_domain
    point, momentum = flight[:2] if is_accepted else launch[:2]
    kept = energy(point, momentum)
    for move in tuning.moves:
        point = move(target, point, rng)
    return Transition(point, first.acceptance, diverged, kept, tuning.steps * sum(taken))


def advance(
    target: Target,
    tuning: Tuning,
    chains: Sequence[Chain],
    iterations: int,
    observers: Sequence[Observer],
    settling: bool = False,
) -> list[Chain]:
    """The chains after some more iterations. The ones passed in are left as they were.

    While ``settling``, a chain only has to get away from its start, and need not be reversible.
    """
    interrupted = threading.Event()
    chains = [Chain(chain.point, copy.deepcopy(chain.rng)) for chain in chains]

    def run(batch: Sequence[int]) -> None:
        for _ in range(iterations):
            if interrupted.is_set():
                break
            results = transitions(target, tuning, [chains[j] for j in batch], settling)
            for j, result in zip(batch, results, strict=True):
                chains[j] = Chain(result.point, chains[j].rng)
                observers[j](result)

    everyone = range(len(chains))
    try:
        in_threads(run, [everyone] if target.is_batched else [[j] for j in everyone])
    finally:
        interrupted.set()  # so that Ctrl-C need not wait for the chains
    return chains
