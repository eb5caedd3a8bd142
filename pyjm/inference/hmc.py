"""Hamiltonian Monte Carlo with a jittered step size, run in a thread per chain.

On a whitened posterior a quarter turn gives an almost independent draw, so NUTS's search for the
length would only cost gradients and compiling.
"""

import copy
import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.model.linear import Array

T = TypeVar("T")

_DIVERGENT = 1000.0  # an energy error past this means that the integrator blew up
_JITTER = 0.3
_MAX_STEPS = 64
# A trajectory that errs by more than _ROUGH is run again with its steps divided by these.
_ROUGH = 6.0
_REFINEMENTS = (1, 3, 9)

# Another kind of step that keeps the posterior.
Move = Callable[[Target, Point, np.random.Generator], Point]


@dataclass(frozen=True)
class Tuning:
    step_size: float
    duration: float  # of a trajectory: π/2 is a quarter turn of a standard normal
    scales: Array  # of each coordinate: the square root of a diagonal inverse mass matrix
    moves: tuple[Move, ...] = ()  # that follow each trajectory

    @property
    def steps(self) -> int:
        return int(np.clip(np.ceil(self.duration / self.step_size), 1, _MAX_STEPS))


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


@np.errstate(all="ignore")
def transition(target: Target, tuning: Tuning, chain: Chain, settling: bool = False) -> Transition:
    """One iteration, which takes finer steps through a region too stiff for the tuned ones.

    That is reversible, and so exact, if the way back would have needed the same finer steps.
    """
    point, rng = chain.point, chain.rng
    momentum = rng.standard_normal(len(point.position))
    step_size = tuning.step_size * rng.uniform(1 - _JITTER, 1 + _JITTER)
    taken = []

    def fly(start: Point, push: Array, parts: int) -> _Flight:
        taken.append(tuning.steps * parts)
        step, factor = step_size / parts * tuning.scales, squeeze(step_size / parts)
        end, last = target.leapfrog(
            (start.position, start.gradient, push * factor, step), taken[-1]
        )
        last = last / factor
        error = energy(end, last) - energy(start, push)
        return _Flight(end, last, error if np.isfinite(error) else np.inf)

    flights = []
    for parts in _REFINEMENTS:
        flights.append(flight := fly(point, momentum, parts))
        if not flight.is_rough(either_way=not settling):
            break
    coarser = () if settling else _REFINEMENTS[: len(flights) - 1]
    is_accepted = rng.uniform() < flight.acceptance and all(
        fly(flight.end, -flight.momentum, parts).is_rough() for parts in coarser
    )
    diverged = flight.error > _DIVERGENT and not flight.end.is_outside_domain
    kept = (flight.end, flight.momentum) if is_accepted else (point, momentum)
    point = kept[0]
    for move in tuning.moves:
        point = move(target, point, rng)
    return Transition(point, flights[0].acceptance, diverged, energy(*kept), sum(taken))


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

    def run(chain: Chain, observe: Observer) -> Chain:
        chain = Chain(chain.point, copy.deepcopy(chain.rng))
        for _ in range(iterations):
            if interrupted.is_set():
                break
            result = transition(target, tuning, chain, settling)
            chain = Chain(result.point, chain.rng)
            observe(result)
        return chain

    try:
        return in_chain_threads(run, chains, observers)
    finally:
        interrupted.set()  # so that Ctrl-C need not wait for the chains


def in_chain_threads(function: Callable[..., T], *arguments: Sequence) -> list[T]:
    """``map``, with as many at once as there are cores."""
    pool = ThreadPoolExecutor(os.cpu_count())
    try:
        runs = [pool.submit(function, *own) for own in zip(*arguments, strict=True)]
        while wait(runs, timeout=0.2).not_done:
            pass  # on Windows, Ctrl-C is not heard during a wait with no timeout
        return [finished.result() for finished in runs]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
