"""Start the chains, and tune one step size, duration and set of scales for all of them."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import ndtri

from pyjm.inference import signs
from pyjm.inference.hmc import Chain, Move, Transition, Tuning, advance
from pyjm.inference.link_moves import LinkMove
from pyjm.inference.reframe import curvature_root, reframed, stretched_root
from pyjm.inference.target import Target
from pyjm.model.joint import Model
from pyjm.model.linear import Array

_OVERDISPERSION = 2.0
_SKEWED = 0.8  # the size of each skewness at the start, in the errors' SDs
_STEEP = 30.0  # a gradient's distance from that of N(0, I)
_LONGEST_STEP = 0.8  # past this there would be nothing to gain but a trajectory of one step
_BRISK = 0.6  # radians a step
_TIED = 1.2  # a parameter that spreads this much further than expected waits on the random effects
_NOISE = 1.08  # how much wider the widest coordinate seems, when all are alike
_QUARTER_TURN = np.pi / 2
# Latent variables slow down the parameters that shape them. A half turn would only negate them.
_WITH_LATENTS = 1.35 * _QUARTER_TURN
# Each window's share of the warm-up, and whether its draws go into the scales.
_WINDOWS = [(0.08, False), (0.08, False), (0.2, True), (0.3, True), (0.12, False), (0.22, False)]


def start_chain(target: Target, rng: np.random.Generator, sign: int = 1) -> Chain:
    """A chain whose parameters start twice as widely as the posterior is thought to be."""
    layout, position = target.layout, rng.standard_normal(target.layout.size)
    position[layout.shared] *= _OVERDISPERSION
    position[layout.skewness] = sign * _SKEWED / target.frame.scale.diagonal()[layout.skewness]
    # From deep inside a hazard's exponential wall, no step is small enough to get away. The random
    # effects are drawn in first, as it is the parameters whose spread matters.
    for attempt in range(20):
        point = target.at(position)
        excess = np.delete(point.gradient + position, layout.theta if layout.latent else [])
        if np.isfinite(point.log_density) and np.abs(excess).max() < _STEEP:
            break
        position[layout.shared.stop * (attempt < 3) :] *= 0.7
    return Chain(point, rng)


def first_tuning(size: int) -> Tuning:
    """What would suit a posterior of this size that is only roughly standard normal."""
    return Tuning(step_size=min(2 * size**-0.25, 0.5), duration=_QUARTER_TURN, scales=np.ones(size))


class _Window:
    """One chain's acceptance rates, and its sums of the positions and gradients."""

    def __init__(self, target: Target, tick: Callable[[], object]) -> None:
        self.tick, self.theta = tick, target.layout.theta
        self.acceptance: list[float] = []
        self.sums: Array = 0.0
        # θ and its gradient, which mean the same in any frame.
        self.draws: list[tuple[Array, Array]] = []
        self.inverse_scale = np.linalg.inv(target.frame.scale)

    def __call__(self, result: Transition) -> None:
        position, gradient = result.point.position, result.point.gradient
        self.acceptance.append(result.acceptance)
        self.sums += np.stack([position, position**2, gradient**2])
        values = result.point.values[self.theta].copy()
        self.draws.append((values, gradient[self.theta] @ self.inverse_scale))
        self.tick()


@dataclass
class WarmUp:
    """Runs the chains in windows, and after each steers towards the wanted acceptance rate."""

    model: Model
    target: Target
    tuning: Tuning
    chains: list[Chain]
    tick: Callable[[], object]
    link: LinkMove | None = None
    of_signs: Sequence[Move] = ()

    def run(self, iterations: int, acceptance: float, is_restart: bool = False) -> None:
        self.iterations, self.acceptance, self.share = iterations, acceptance, 0.0
        if len(self.target.layout.non_normal):
            self._with_frames(is_restart)
        else:
            self._with_scales()

    def _with_scales(self) -> None:
        """The anchor's frame will do, up to a scale for each coordinate."""
        measured: list[_Window] = []
        for index, (share, is_measured) in enumerate(_WINDOWS):
            windows = self._window(share, settling=index < 2)
            if is_measured and windows:
                measured += windows
                scales, spread = _scales(measured)
                shared = self.target.layout.shared
                widest = (spread / scales)[shared].max()
                duration = _QUARTER_TURN * float(np.clip(widest / _NOISE, 1, 8))
                if self.target.is_costly:
                    j = np.flatnonzero(spread[shared] > _TIED)
                    scales[j] = np.maximum(self._briskest(spread[j] / scales[j] ** 2), scales[j])
                self.tuning = replace(self.tuning, scales=scales, duration=duration)

    def _with_frames(self, is_restart: bool) -> None:
        """The chains have to find the tails and the skewness, and the frame follows them."""
        for share in (0.08,) if is_restart else (0.03, 0.07, 0.08):
            self._window(share, settling=True)
            self._reframe(curvature_root(self.target, self.chains))
        root, measured = self.target.frame.scale, []
        if self.model.has_shaped_link:
            self.link = LinkMove.of(self.model, self.target, self.tuning.step_size)
        self.tuning = replace(self.tuning, duration=_WITH_LATENTS)
        for share in (0.04, 0.08, 0.25, 0.28):
            windows = self._window(share)
            measured += windows * (share > 0.1)
            if sum(len(window.draws) for window in measured) >= 20:
                draws = np.array([draw for window in measured for draw in window.draws])
                stretched, slowness = stretched_root(root, draws[:, 0], draws[:, 1])
                self._reframe(stretched)
                scales = _scales(measured)[0]
                scales[self.target.layout.theta] = self._of_theta(draws[:, 1] @ stretched)
                self.tuning = replace(self.tuning, scales=scales, duration=_WITH_LATENTS * slowness)
        for share in (0.06, 1.0):
            self._window(share)

    def _of_theta(self, gradients: Array) -> Array:
        """The frame's own scales, except that each θ_k goes as fast as its curvature allows.

        Near zero the data say almost nothing of a skewness, so a narrow peak can have a long shelf.
        """
        j, scales = self.target.layout.error_skewness, np.ones(gradients.shape[1])
        scales[j] = np.maximum(self._briskest(np.sqrt(np.mean(gradients[:, j] ** 2, axis=0))), 1)
        return scales

    def _briskest(self, frequency: Array) -> Array:
        """The subjects' many coordinates set the step size, which leaves a few others room."""
        return _BRISK / self.tuning.step_size / frequency

    def _reframe(self, root: Array) -> None:
        self.target, self.chains = reframed(self.target, self.chains, root)

    def _window(self, share: float, settling: bool = False) -> list[_Window]:
        """The next share of the iterations, or what is left of them."""
        done, self.share = round(self.share * self.iterations), min(self.share + share, 1)
        if (length := round(self.share * self.iterations) - done) == 0:
            return []
        windows = [_Window(self.target, self.tick) for _ in self.chains]
        of_link: list[float] = []
        watched = [replace(self.link, acceptance=of_link)] if self.link else []
        tuning = replace(self.tuning, moves=(*self.of_signs, *watched))
        self.chains = advance(self.target, tuning, self.chains, length, windows, settling)

        self.tuning = self._steered(self.tuning, [a for w in windows for a in w.acceptance])
        draws = np.array([[values for values, _ in window.draws] for window in windows])
        if self.link:
            link = self.link.suited_to(self.target, draws)
            self.link = replace(link, tuning=self._steered(link.tuning, of_link))
        self.of_signs = signs.moves_for(self.target, self.tuning.step_size, draws, settling)
        self.tuning = replace(self.tuning, moves=(*self.of_signs, *filter(None, [self.link])))
        return windows

    def _steered(self, tuning: Tuning, acceptance: Sequence[float]) -> Tuning:
        rate = math.fsum(acceptance) / len(acceptance)  # the same in any order
        ratio = _step_ratio(rate, self.acceptance)
        ratio **= 0.6 if self.share == 1 else 1  # a mean of the last two windows' estimates
        return replace(tuning, step_size=min(tuning.stride * ratio, _LONGEST_STEP))


def _step_ratio(observed: float, wanted: float) -> float:
    """In many dimensions the acceptance rate is 2Φ(-cε²) (Beskos et al. 2013)."""
    ratio = np.sqrt(ndtri(wanted / 2) / ndtri(np.clip(observed, 0.001, 0.999) / 2))
    return float(np.clip(ratio, 0.2, 1.5))


def _scales(windows: Sequence[_Window]) -> tuple[Array, Array]:
    """Each coordinate's scale, and its SD."""
    size = sum(len(window.acceptance) for window in windows)
    mean, square, stiffness = sum((window.sums for window in windows), np.zeros(1)) / size
    # A few imaginary draws from N(0, 1) keep a short or stuck window from doing harm.
    variance = ((square - mean**2) * size + 5) / (size + 5)
    stiffness = (stiffness * size + 5) / (size + 5)
    # Between the spread and what the curvature allows; for a normal the two noises cancel.
    return (variance / stiffness) ** 0.25, np.sqrt(variance)
