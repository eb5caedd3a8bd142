"""A mixed model's linear predictor at a set of points."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
from threadpoolctl import threadpool_limits

# NumPy while a model is built, JAX once it runs.
Array = Any

# Marks a field that shapes the compiled program; every other field is data that it is called with.
STATIC = {"static": True}


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class LinearPredictor:
    """η = offset + x'β + z'b. The trailing axes index the points and broadcast together."""

    X: Array  # (p, ...)
    Z: Array  # (q, ...)
    offset: Array  # (...)

    def __call__(self, beta: Array, b: Array) -> Array:
        return self.offset + combine(beta, self.X) + (self.Z * b).sum(axis=0)

    def rebased(self, centre: Array, fixed: Array, random: Array) -> "LinearPredictor":
        """The same η in terms of (β*, b*), where β = centre + fixed β* and b = random b*."""
        return LinearPredictor(
            X=np.tensordot(fixed.T, self.X, axes=1),
            Z=np.tensordot(random.T, self.Z, axes=1),
            offset=self.offset + np.tensordot(centre, self.X, axes=1),
        )


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """A threaded BLAS adds in another order, and the draws would depend on the number of cores."""
    with threadpool_limits(1, user_api="blas"):
        yield


@contextmanager
def in_double(device: jax.Device | str = "cpu") -> Iterator[None]:
    """Settings of this thread alone, which must not leak into the user's own JAX.

    All but sampling is many small calls, for which a GPU would only add compiling and waiting.
    """
    with jax.enable_x64(True), jax.default_device(device):
        yield


@jax.custom_vjp
def combine(coefficients: Array, columns: Array) -> Array:
    """Σ_j coefficients[j] columns[j]."""
    return jax.numpy.tensordot(coefficients, columns, axes=1)


def _combine_backward(saved: tuple[Array, Array], cotangent: Array) -> tuple[Array, Array]:
    # Left to itself, XLA transposes the columns into a copy at every gradient.
    coefficients, columns = saved
    flat = columns.reshape(len(columns), cotangent.size)
    return flat @ cotangent.ravel(), jax.numpy.tensordot(coefficients, cotangent, axes=0)


combine.defvjp(lambda *inputs: (combine(*inputs), inputs), _combine_backward)


def gather(values: Array, index: Array, axis: int = -1) -> Array:
    """``np.take`` for indices known to be in range: checking them would double its cost."""
    where = (slice(None),) * (axis % values.ndim) + (index,)
    return (
        jax.numpy.asarray(values)
        .at[where]
        .get(mode="promise_in_bounds", wrap_negative_indices=False)
    )
