"""What a fit compiles: a run of leapfrog steps.

Compiling is most of the cost of a small fit. So the search for the anchor, the warm-up and the
sampling are NumPy, and all of them call this program; a gradient is one step of size zero.

A large model repays a second program, which takes the forces inside a trajectory in single
precision. Leapfrog steps are reversible and keep volume under any force that depends on the
position alone, and the density at the ends is in double precision, so the sampler stays exact.

Each array that crosses to or from the device costs time, so one goes each way. The one that goes in
holds the number of steps, and then the position, gradient, momentum and step sizes.
"""

from collections.abc import Callable
from functools import partial, wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.inference.density import Frame, Point, evaluate
from pyjm.model.joint import Model
from pyjm.model.linear import Array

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


def _program(of_chain: Callable[..., Array]) -> Any:
    """Compiled, for one chain's packed vector or for a row of each of several chains."""

    @wraps(of_chain)
    def program(model: Model, frame: Frame, packed: Array) -> Array:
        run = partial(of_chain, model, frame, packed.ravel()[0].astype(int))
        start = jnp.split(packed[..., 1:], 4, axis=-1)
        return (run if packed.ndim == 1 else jax.vmap(run))(*start)

    del program.__wrapped__  # or JAX would read its signature
    return jax.jit(program, compiler_options=COMPILER_OPTIONS)


@_program
def leapfrog(model: Model, frame: Frame, steps: Array, *start: Array) -> Array:
    """The last point and its momentum, flattened."""
    position, gradient, momentum, step_size = start

    def step(_: Array, state: tuple[Point, Array]) -> tuple[Point, Array]:
        point, momentum = state
        momentum += step_size / 2 * point.gradient
        point = evaluate(model, frame, point.position + step_size * momentum)
        return point, momentum + step_size / 2 * point.gradient

    shapes = evaluate.eval_shape(model, frame, position)
    blank = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes)
    first = blank._replace(position=position, gradient=gradient)
    end = jax.lax.fori_loop(0, steps, step, (first, momentum))
    return jnp.concatenate([x.ravel() for x in jax.tree.leaves(end)])


@_program
def all_but_the_last_step(model: Model, frame: Frame, steps: Array, *start: Array) -> Array:
    """For a model and frame in single precision. Gives what ``leapfrog`` needs to finish."""
    position, gradient, momentum, step_size = start

    def step(_: Array, state: tuple[Array, Array]) -> tuple[Array, Array]:
        position, momentum = state
        position += step_size * momentum
        rounded = single(position)
        # NumPy's constants would bring doubles back, and a GPU would round products further.
        with jax.enable_x64(False), jax.default_matmul_precision("highest"):
            force = evaluate(model, frame, rounded).gradient
        return position, momentum + step_size * force

    first = (position, momentum + step_size / 2 * gradient)
    position, momentum = jax.lax.fori_loop(1, steps, step, first)
    # The last step's first kick is already in the momentum, so its gradient is given as zero.
    return jnp.concatenate([jnp.ones(1), position, jnp.zeros_like(gradient), momentum, step_size])


def single(x: Array) -> Array:
    return x.astype({"float64": np.float32, "int64": np.int32}.get(x.dtype.name, x.dtype))
