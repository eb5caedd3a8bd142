"""The compiled program of a fit: a run of leapfrog steps.

Compiling is most of the cost of a small fit. So the search for the anchor, the warm-up and the
sampling are NumPy, and all of them call this program; a gradient is one step of size zero.

A large model repays a second program, which takes the forces inside a trajectory in single
precision. Leapfrog steps are reversible and keep volume under any force that depends on the
position alone, and the density at the ends is in double precision, so the sampler stays exact.
"""

import copy
from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.errors import InputError
from pyjm.inference.density import Frame, Layout, Point, evaluate
from pyjm.model.joint import Model
from pyjm.model.linear import Array

DEVICES = ("auto", "cpu", "gpu")
COMPILER_OPTIONS: dict[str, Any] = {
    # XLA would hand sums over short axes to a library that is up to five times slower at them.
    "xla_cpu_experimental_ynn_fusion_type": "",
    # Run the steps in order on the caller's thread: the other cores have chains of their own.
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}
if jax.__version_info__ < (0, 11):
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # compiles in half the time

_COSTLY = 300_000  # by _work: about half a millisecond a gradient
_ROUNDING = 0.02  # the longest error in a force; the energy then errs by a few times as much


def find_device(name: str) -> jax.Device:
    """The device that the ``device`` keyword names."""
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        raise InputError(
            f'device="{name}" was asked for, but JAX sees no such device. Install a build of JAX '
            'that supports it, or use device="auto".'
        ) from error


@jax.jit(compiler_options=COMPILER_OPTIONS)
def _leapfrog(model: Model, frame: Frame, packed: Array) -> Array:
    """Each array that crosses to or from the device costs time, so one goes each way."""
    steps, (position, gradient, momentum, step_size) = packed[0], packed[1:].reshape(4, -1)

    def step(_: Array, state: tuple[Point, Array]) -> tuple[Point, Array]:
        point, momentum = state
        momentum += step_size / 2 * point.gradient
        point = evaluate(model, frame, point.position + step_size * momentum)
        return point, momentum + step_size / 2 * point.gradient

    shapes = evaluate.eval_shape(model, frame, position)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    first = blank._replace(position=position, gradient=gradient)
    end = jax.lax.fori_loop(0, steps.astype(int), step, (first, momentum))
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(end)])


@jax.jit(compiler_options=COMPILER_OPTIONS)
def _all_but_the_last_step(model: Model, frame: Frame, packed: Array) -> Array:
    """Steps whose forces are in single precision. Gives what ``_leapfrog`` needs to finish."""
    steps, (position, gradient, momentum, step_size) = packed[0], packed[1:].reshape(4, -1)
    model, frame = jax.tree.map(_single, (model, frame))

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, momentum = state
        position += step_size * momentum
        rounded = _single(position)
        # NumPy's constants would bring doubles back, and a GPU would round products further.
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            force = evaluate(model, frame, rounded).gradient
        return position, momentum + step_size * force

    first = (position, momentum + step_size / 2 * gradient)
    position, momentum = jax.lax.fori_loop(1, steps.astype(int), step, first)
    # The last step's first kick is already in the momentum, so its gradient is given as zero.
    return jnp.concatenate([jnp.ones(1), position, jnp.zeros_like(gradient), momentum, step_size])


def _single(x: Array) -> Array:
    return x.astype({"float64": np.float32, "int64": np.int32}.get(x.dtype.name, x.dtype))


def _work(model: Model, frame: Frame) -> float:
    """A gradient's cost, in numbers read. Timing it would make the draws depend on the machine."""
    whitening = sum(len(H) * H.size / 4 for H, _, _ in frame.expansions.values())
    return whitening + sum(np.size(x) for x in jax.tree.leaves((model, frame)))


class Target:
    """A model's whitened posterior, held on a device. It takes and gives NumPy arrays."""

    def __init__(self, model: Model, frame: Frame, device: jax.Device) -> None:
        self.layout = Layout(model)
        self.device = device
        self.rounds_forces = _work(model, frame) >= _COSTLY
        self._model = self._put(model)
        self.frame, self._frame = frame, self._put(frame)
        position = self._put(np.zeros(self.layout.size))
        with jax.enable_x64(True):
            point = evaluate.eval_shape(self._model, self._frame, position)
        leaves, self._structure = jax.tree.flatten((point, position))
        ends = accumulate(leaf.size for leaf in leaves)
        self._leaves = [
            (slice(end - x.size, end), x.shape) for x, end in zip(leaves, ends, strict=True)
        ]

    def in_frame(self, frame: Frame) -> "Target":
        other = copy.copy(self)
        other.frame, other._frame = frame, self._put(frame)
        return other

    def of_model(self, model: Model) -> "Target":
        """For another model of the same shape."""
        other = copy.copy(self)
        other._model = model
        return other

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
        other = copy.copy(self)
        other.rounds_forces = False
        return other

    def checked_at(self, position: Array) -> "Target":
        """This target or, if single precision spoils the force at a typical position, the exact one.

        That happens when sums cancel, as they do for a marker with almost no measurement error.
        """
        if not self.rounds_forces:
            return self
        # Steps too short to move add up the forces: here one rounded, and half an exact one.
        zero, tiny = np.zeros_like(position), 1e-30
        end, momentum = self.leapfrog((position, zero, zero, zero + tiny), 2)
        error = np.linalg.norm(momentum / tiny - 1.5 * end.gradient)
        return self if error < _ROUNDING else self.exactly()

    def leapfrog(self, start: Sequence[Array], steps: int) -> tuple[Point, Array]:
        """Move from (position, gradient, momentum, step sizes); give the end and its momentum."""
        # Double precision is a setting of the thread, and must not leak into the user's own JAX.
        with jax.enable_x64(True):
            packed = np.concatenate([[steps], *start])
            if steps > 1 and self.rounds_forces:
                # As a NumPy array, or the other program would be compiled again for it.
                packed = np.asarray(_all_but_the_last_step(self._model, self._frame, packed))
            end = np.asarray(_leapfrog(self._model, self._frame, packed))
        leaves = [end[span].reshape(shape) for span, shape in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    def at(self, position: Array) -> Point:
        zero = np.zeros_like(position)
        return self.leapfrog((position, zero, zero, zero), 1)[0]

    def _put(self, arrays: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_put(arrays, self.device)
