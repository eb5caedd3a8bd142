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

import numpy as np

from pyjm.inference.density import Point
from pyjm.inference.target import Target
from pyjm.model.linear import Array

_DIVERGENT = 1000.0  # an energy error past this means that the integrator blew up
_JITTER = 0.3
_MAX_STEPS = 256


@dataclass(frozen=True)
class Tuning:
    step_size: float
    duration: float  # of a trajectory: π/2 is a quarter turn of a standard normal
    scales: Array  # of each coordinate: the square root of a diagonal inverse mass matrix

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
    acceptance: float
    diverged: bool
    energy: float


# Sees each transition of one chain, on that chain's thread.
Observer = Callable[[Transition], None]


@np.errstate(all="ignore")
def transition(target: Target, tuning: Tuning, chain: Chain, caution: float) -> Transition:
    point, rng = chain.point, chain.rng
    momentum = rng.standard_normal(len(point.position))
    step = tuning.step_size * caution * rng.uniform(1 - _JITTER, 1 + _JITTER)
    start = (point.position, point.gradient, momentum, step * tuning.scales)
    end, end_momentum = target.leapfrog(start, tuning.steps)

    energy = float(np.square(momentum).sum() / 2 - point.log_density)
    error = float(np.square(end_momentum).sum() / 2 - end.log_density) - energy
    is_sound = np.isfinite(error) and error < _DIVERGENT
    acceptance = np.exp(-max(error, 0)) if is_sound else 0.0
    diverged = not (is_sound or end.is_outside_domain)
    if rng.uniform() < acceptance:
        return Transition(end, acceptance, diverged, energy + error)
    return Transition(point, acceptance, diverged, energy)


def advance(
    target: Target,
    tuning: Tuning,
    chains: Sequence[Chain],
    iterations: int,
    observers: Sequence[Observer],
    settling: bool = False,
) -> list[Chain]:
    """The chains after some more iterations. The ones passed in are left as they were.

    While ``settling``, a chain that is stuck at its start takes smaller steps to get away.
    """
    interrupted = threading.Event()

    def run(chain: Chain, observe: Observer) -> Chain:
        chain, caution = Chain(chain.point, copy.deepcopy(chain.rng)), 1.0
        for _ in range(iterations):
            if interrupted.is_set():
                break
            result = transition(target, tuning, chain, caution)
            if settling:
                caution = caution / 4 if result.acceptance < 0.01 else min(2 * caution, 1)
            chain = Chain(result.point, chain.rng)
            observe(result)
        return chain

    with ThreadPoolExecutor(os.cpu_count()) as pool:
        try:
            runs = [pool.submit(run, *pair) for pair in zip(chains, observers, strict=True)]
            while wait(runs, timeout=0.2).not_done:
                pass  # on Windows, Ctrl-C is not heard during a wait with no timeout
            return [finished.result() for finished in runs]
        finally:
            interrupted.set()  # so that Ctrl-C need not wait for the chains
