"""A model's whitened posterior on a device, as the sampler's NumPy code sees it."""

import copy
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from itertools import accumulate
from operator import call
from typing import Any

import jax
import numpy as np

from pyjm.errors import InputError
from pyjm.inference import programs
from pyjm.inference.density import Frame, Layout, Point, evaluate
from pyjm.inference.threads import in_threads
from pyjm.model.joint import Model
from pyjm.model.linear import Array, in_double

DEVICES = ("auto", "cpu", "gpu")
THREADED = ("cpu",)  # platforms on which each chain has a thread; elsewhere they move as a batch

# A position, its gradient, a momentum, and each coordinate's step size.
Start = Sequence[Array]

_COSTLY = 300_000  # by _work: about half a millisecond a gradient
# The longest error in a force. The energy errs by about as much, and by 0.4 through the steps.
_ROUNDING = 0.1


def find_device(name: str) -> jax.Device:
    """The device that the ``device`` keyword names."""
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        raise InputError(
            f'device="{name}" was asked for, but JAX sees no such device. Install a build of JAX '
            'that supports it, or use device="auto".'
        ) from error


def _work(model: Model, frame: Frame) -> float:
    """A gradient's cost, in numbers read. Timing it would make the draws depend on the machine."""
    whitening = sum(len(H) * H.size / 4 for H, _, _ in frame.expansions.values())
    return whitening + sum(np.size(x) for x in jax.tree.leaves((model, frame)))


class Target:
    """A model's whitened posterior, held on a device. It takes and gives NumPy arrays."""

    def __init__(self, model: Model, frame: Frame, device: jax.Device) -> None:
        self.layout = Layout(model)
        self.device = device
        self.is_costly = self.rounds_forces = _work(model, frame) >= _COSTLY
        self._model = self._put(model)
        self.frame, self._frame = frame, self._put(frame)
        position = self._put(np.zeros(self.layout.size))
        with in_double(device):
            point = evaluate.eval_shape(self._model, self._frame, position)
        leaves, self._structure = jax.tree.flatten((point, position))
        ends = accumulate(leaf.size for leaf in leaves)
        self._leaves = [
            (slice(end - x.size, end), x.shape) for x, end in zip(leaves, ends, strict=True)
        ]

    @property
    def is_batched(self) -> bool:
        return self.device.platform not in THREADED

    def in_frame(self, frame: Frame) -> "Target":
        return self._but(frame=frame, _frame=self._put(frame))

    def of_model(self, model: Model) -> "Target":
        """For another model of the same shape."""
        return self._but(_model=model)

    def same_as(self, point: Point) -> Point:
        """A point of a frame that differs from this one in θ's centre and scale alone."""
        theta, position = self.layout.theta, point.position.copy()
        position[theta] = np.linalg.solve(self.frame.scale, point.values[theta] - self.frame.centre)
        return self.at(position)

    def with_theta(self, point: Point, places: Array, values: Array) -> Array:
        """The point's position, with other values at some places of θ."""
        change, position = np.zeros(self.layout.theta.stop), point.position.copy()
        change[places] = values - point.values[places]
        position[self.layout.theta] += np.linalg.solve(self.frame.scale, change)
        return position

    def exactly(self) -> "Target":
        """The same target, with every force in double precision."""
        return self._but(rounds_forces=False)

    def compile(self, chains: int) -> None:
        """All the programs that so many chains will call, side by side."""
        runs: list[Callable] = [partial(self._run, programs.leapfrog, self._model, self._frame)]
        runs += [self._rounded_steps] * self.rounds_forces
        batches = {(), (chains,) if self.is_batched and chains > 1 else ()}
        blanks = [np.zeros((*batch, 1 + 4 * self.layout.size)) for batch in batches]
        in_threads(call, [partial(run, blank) for run in runs for blank in blanks])

    def checked_at(self, position: Array) -> "Target":
        """This target; or the exact one, if single precision spoils a typical position's force.

        That happens when sums cancel, as they do for a marker with almost no measurement error.
        """
        if not self.rounds_forces:
            return self
        # Steps too short to move add up the forces: here one rounded, and half an exact one.
        zero, tiny = np.zeros_like(position), 1e-30
        end, momentum = self.leapfrog((position, zero, zero, zero + tiny), 2)
        error = np.linalg.norm(momentum / tiny - 1.5 * end.gradient)
        return self if error < _ROUNDING else self.exactly()

    def leapfrog(self, start: Start, steps: int) -> tuple[Point, Array]:
        """The end of a trajectory, and its momentum."""
        return self.leapfrogs([start], steps)[0]

    def leapfrogs(self, starts: Sequence[Start], steps: int) -> list[tuple[Point, Array]]:
        """Several trajectories, in one call of the device."""
        rows = [np.concatenate([[steps], *start]) for start in starts]
        packed = rows[0] if len(rows) == 1 else np.array(rows)
        if steps > 1 and self.rounds_forces:
            packed = self._rounded_steps(packed)
        return [
            jax.tree.unflatten(
                self._structure, [end[at].reshape(shape) for at, shape in self._leaves]
            )
            for end in np.atleast_2d(self._run(programs.leapfrog, self._model, self._frame, packed))
        ]

    def at(self, position: Array) -> Point:
        zero = np.zeros_like(position)
        return self.leapfrog((position, zero, zero, zero), 1)[0]

    def _run(self, program: Any, model: Model, frame: Frame, packed: Array) -> Array:
        with in_double(self.device):
            return np.asarray(program(model, frame, packed))

    def _rounded_steps(self, packed: Array) -> Array:
        return self._run(programs.all_but_the_last_step, *self._rounded, packed)

    @cached_property
    def _rounded(self) -> tuple[Model, Frame]:
        on_host = jax.tree.map(np.asarray, (self._model, self._frame))
        return self._put(jax.tree.map(programs.single, on_host))

    def _but(self, **changes: Any) -> "Target":
        other = copy.copy(self)
        vars(other).update(changes)
        vars(other).pop("_rounded", None)
        return other

    def _put(self, arrays: Any) -> Any:
        with in_double(self.device):
            return jax.device_put(arrays, self.device)
