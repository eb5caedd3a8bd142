"""The one compiled program of a fit: a run of leapfrog steps.

Compiling is most of the cost of a small fit. So the search for the anchor, the warm-up and the
sampling are NumPy, and all of them call this program; a gradient is a run of length zero.
"""

import copy
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.errors import InputError, unknown
from pyjm.inference.density import Frame, Layout, Point, evaluate
from pyjm.model.joint import Model
from pyjm.model.linear import Array

# XLA would hand sums over short axes to a library that is up to five times slower at them.
_COMPILER_OPTIONS = {"xla_cpu_experimental_ynn_fusion_type": ""}


def find_device(name: str) -> jax.Device:
    """The device that the ``device`` keyword names."""
    choices = ("auto", "cpu", "gpu")
    if name not in choices:
        raise unknown("device", name, choices)
    try:
        return jax.devices(None if name == "auto" else name)[0]
    except RuntimeError as error:
        raise InputError(
            f'device="{name}" was asked for, but JAX sees no such device. Install a build of JAX '
            'that supports it, or use device="auto".'
        ) from error


def _leapfrog(model: Model, frame: Frame, start: Array, steps: Array) -> tuple[Point, Array]:
    position, gradient, momentum, step_size = start

    def step(_: Array, state: tuple[Point, Array]) -> tuple[Point, Array]:
        point, momentum = state
        momentum += step_size / 2 * point.gradient
        point = evaluate(model, frame, point.position + step_size * momentum)
        return point, momentum + step_size / 2 * point.gradient

    shapes = evaluate.eval_shape(model, frame, position)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    first = blank._replace(position=position, gradient=gradient)
    return jax.lax.fori_loop(0, steps, step, (first, momentum))


_compiled = jax.jit(_leapfrog, compiler_options=_COMPILER_OPTIONS)


class Target:
    """A model's whitened posterior, held on a device. It takes and gives NumPy arrays."""

    def __init__(self, model: Model, frame: Frame, device: jax.Device) -> None:
        self.layout = Layout(model)
        self.device = device
        self._model = self._put(model)
        self.frame, self._frame = frame, self._put(frame)

    def in_frame(self, frame: Frame) -> "Target":
        other = copy.copy(self)
        other.frame, other._frame = frame, self._put(frame)
        return other

    def leapfrog(self, start: Sequence[Array], steps: int) -> tuple[Point, Array]:
        """Move from (position, gradient, momentum, step sizes); give the end and its momentum."""
        # Double precision is a setting of the thread, and must not leak into the user's own JAX.
        with jax.enable_x64(True):
            end = _compiled(self._model, self._frame, np.stack(start), np.int32(steps))
        return jax.tree.map(np.asarray, end)

    def at(self, position: Array) -> Point:
        zero = np.zeros_like(position)
        return self.leapfrog((position, zero, zero, zero), 1)[0]

    def _put(self, arrays: Any) -> Any:
        with jax.enable_x64(True):
            return jax.device_put(arrays, self.device)
