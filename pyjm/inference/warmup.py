"""Start the chains, and tune one step size, duration and set of scales for all of them."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from pyjm.inference.hmc import Chain, Transition, Tuning, advance
from pyjm.inference.target import Target
from pyjm.model.linear import Array

_OVERDISPERSION = 2.0
_STEEP = 30.0  # a gradient's distance from that of N(0, I)
_QUARTER_TURN = np.pi / 2
# Each window's share of the warm-up, and whether its draws go into the scales.
_WINDOWS = [(0.08, False), (0.08, False), (0.2, True), (0.3, True), (0.12, False), (0.22, False)]


def start_chain(target: Target, rng: np.random.Generator) -> Chain:
    """A chain whose parameters start twice as widely as the posterior is thought to be."""
    position = rng.standard_normal(target.layout.size)
    position[target.layout.shared] *= _OVERDISPERSION
    # From deep inside a hazard's exponential wall, no step is small enough to get away. The random
    # effects are drawn in first, as it is the parameters whose spread matters.
    for attempt in range(20):
        point = target.at(position)
        if np.isfinite(point.log_density) and np.abs(point.gradient + position).max() < _STEEP:
            break
        position[target.layout.shared.stop * (attempt < 3) :] *= 0.7
    return Chain(point, rng)


def first_tuning(size: int) -> Tuning:
    """What would suit a standard normal posterior of this size."""
    return Tuning(step_size=1.2 * size**-0.25, duration=_QUARTER_TURN, scales=np.ones(size))


def warm_up(
    target: Target,
    tuning: Tuning,
    chains: Sequence[Chain],
    iterations: int,
    acceptance: float,
    tick: Callable[[], object],
) -> tuple[Tuning, list[Chain]]:
    """Run the chains in windows, and after each steer towards the given acceptance rate."""
    ends = np.round(np.cumsum([share for share, _ in _WINDOWS]) * iterations).astype(int)
    lengths = np.diff(ends, prepend=0)
    chains, measured = list(chains), []
    for index, (length, (_, is_measured)) in enumerate(zip(lengths, _WINDOWS, strict=True)):
        if length == 0:
            continue
        windows = [_Window(tick) for _ in chains]
        chains = advance(target, tuning, chains, length, windows, settling=index < 2)
        rate = float(np.mean([window.acceptance for window in windows]))
        tuning = replace(tuning, step_size=tuning.step_size * _step_ratio(rate, acceptance))
        if is_measured:
            measured += windows
            tuning = _rescaled(tuning, measured, target.layout.shared)
    return tuning, chains


class _Window:
    """One chain's acceptance rates, and its sums of the positions and gradients."""

    def __init__(self, tick: Callable[[], object]) -> None:
        self.tick = tick
        self.acceptance: list[float] = []
        self.sums: Array = 0.0

    def __call__(self, result: Transition) -> None:
        position, gradient = result.point.position, result.point.gradient
        self.acceptance.append(result.acceptance)
        self.sums += np.stack([position, position**2, gradient**2])
        self.tick()


def _step_ratio(observed: float, wanted: float) -> float:
    """In many dimensions the acceptance rate is 2Φ(-cε²) (Beskos et al. 2013)."""
    ratio = np.sqrt(ndtri(wanted / 2) / ndtri(np.clip(observed, 0.001, 0.999) / 2))
    return float(np.clip(ratio, 0.2, 1.5))


def _rescaled(tuning: Tuning, windows: Sequence[_Window], shared: slice) -> Tuning:
    size = sum(len(window.acceptance) for window in windows)
    mean, square, stiffness = sum((window.sums for window in windows), np.zeros(1)) / size
    # A few imaginary draws from N(0, 1) keep a short or stuck window from doing harm.
    variance = ((square - mean**2) * size + 5) / (size + 5)
    stiffness = (stiffness * size + 5) / (size + 5)
    # Between the spread and what the curvature allows; for a normal the two noises cancel.
    scales = (variance / stiffness) ** 0.25
    widest = (np.sqrt(variance) / scales)[shared].max()
    return replace(tuning, scales=scales, duration=_QUARTER_TURN * float(np.clip(widest, 1, 8)))
