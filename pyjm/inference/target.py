"""The one compiled program of a fit: a run of leapfrog steps.

Compiling is most of the cost of a small fit. So the search for the anchor, the warm-up and the
sampling are NumPy, and all of them call this program; a gradient is one step of size zero.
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
}
if jax.__version_info__ < (0, 11):
    COMPILER_OPTIONS["xla_cpu_use_fusion_emitters"] = False  # compiles in half the time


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


class Target:
    """A model's whitened posterior, held on a device. It takes and gives NumPy arrays."""

    def __init__(self, model: Model, frame: Frame, device: jax.Device) -> None:
        self.layout = Layout(model)
        self.device = device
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

    def leapfrog(self, start: Sequence[Array], steps: int) -> tuple[Point, Array]:
        """Move from (position, gradient, momentum, step sizes); give the end and its momentum."""
        # Double precision is a setting of the thread, and must not leak into the user's own JAX.
        with jax.enable_x64(True):
            packed = _leapfrog(self._model, self._frame, np.concatenate([[steps], *start]))
        end = np.asarray(packed)
        leaves = [end[span].reshape(shape) for span, shape in self._leaves]
        return jax.tree.unflatten(self._structure, leaves)

    def at(self, position: Array) -> Point:
        zero = np.zeros_like(position)
        return self.leapfrog((position, zero, zero, zero), 1)[0]

    def _put(self, arrays: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_put(arrays, self.device)
