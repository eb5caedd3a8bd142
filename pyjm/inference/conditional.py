"""Whitening a batch of small normal distributions that are given by their precision matrices.

The batch lies on the last axis, so every step is plain arithmetic on long rows. LAPACK would be
called once per subject. Each loop reads a whole matrix but writes one row, and its result is
stored: XLA would otherwise repeat a product of matrices inside every sum that uses it.
"""

from collections.abc import Callable
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.linear import Array

_PANEL = 8  # rows that are treated alike, though some of their entries are known to be zero
_SMALL = 4  # up to this many rows, as for a batch of one, more loops only add to the compiling

_get = partial(jax.lax.dynamic_index_in_dim, keepdims=False, allow_negative_indices=False)
_set_row = partial(jax.lax.dynamic_update_index_in_dim, axis=0, allow_negative_indices=False)


def inverse_root(P: Array) -> Array:
    """W = L⁻¹, where L L' = P, for a (q, q, n) batch."""
    if len(_panels(P)) == 1:
        return _inverse_root_by_rows(P)
    half = len(P) // 2
    W11 = inverse_root(P[:half, :half])
    U12 = _product(W11, P[:half, half:])  # a block of U = L'
    W22 = inverse_root(P[half:, half:] - _transpose_product(U12, U12))
    W21 = -_product(W22, _transpose_product(U12, W11))
    return jnp.vstack([jnp.hstack([W11, jnp.zeros_like(U12)]), jnp.hstack([W21, W22])])


def _inverse_root_by_rows(P: Array) -> Array:
    row, column = np.arange(len(P))[:, None, None], np.arange(len(P))[:, None]

    def add_row(j: Array, A: Array) -> Array:
        # The rows before j hold W up to the diagonal, and L' beyond it. The others are zero.
        needed = jnp.where((row < column) & (column < j), 0.0, A)
        rest = jnp.where(column < j, 0.0, _get(P, j)) - _transpose_times(needed, _get(A, j, 1))
        return _set_row(A, jnp.where(column == j, 1.0, rest) * jax.lax.rsqrt(_get(rest, j)), j)

    return jnp.where(row >= column, jax.lax.fori_loop(0, len(P), add_row, jnp.zeros_like(P)), 0.0)


@jax.custom_vjp
def unwhiten(P: Array, r: Array, z: Array) -> tuple[Array, Array]:
    """x = P⁻¹r + L⁻ᵀz, which is N(P⁻¹r, P⁻¹) if z is N(0, I); and log |dx/dz|."""
    return _forward(P, r, z)[0]


def _forward(P: Array, r: Array, z: Array) -> tuple[tuple[Array, Array], tuple[Array, ...]]:
    W = inverse_root(P)
    w = _times(W, r)
    return (_transpose_times(W, w + z), jnp.log(jnp.diagonal(W)).sum()), (W, w, z)


def _backward(saved: tuple[Array, ...], cotangents: tuple[Array, Array]) -> tuple[Array, ...]:
    # Differentiating the elimination step by step is several times slower. With
    # dW = -Φ(W dP W') W, where Φ keeps the lower triangle and halves the diagonal,
    # P_bar = W'T, where T = -(Φ(z z_bar' + log_det_bar I) + w z_bar') W.
    W, w, z = saved
    x_bar, log_det_bar = cotangents
    q, n = z.shape
    z_bar = _times(W, x_bar)
    r_bar = _transpose_times(W, z_bar)
    if q <= _SMALL or n == 1:
        eye, lower = np.eye(q)[..., None], np.tri(q)[..., None]
        inner = (lower - eye / 2) * (z[:, None] * z_bar + log_det_bar * eye) + w[:, None] * z_bar
        return -_transpose_product(W, _product(inner, W)), r_bar, z_bar

    # The same, with a running sum for the first product, and without W's zeros in the second.
    def row_of_T(above: Array, rows: tuple[Array, ...]) -> tuple[Array, Array]:
        W_i, w_i, z_i, z_bar_i = rows
        T_i = -(z_i * above + (z_i * z_bar_i + log_det_bar) / 2 * W_i + w_i * r_bar)
        return above + z_bar_i * W_i, T_i

    _, T = jax.lax.scan(row_of_T, jnp.zeros_like(z), (W, w, z, z_bar))

    def add_row(first: int, j: Array, P_bar: Array) -> Array:
        return _set_row(P_bar, _transpose_times(T[first:], _get(W, j, 1)[first:]), j)

    P_bar = jnp.zeros_like(W)
    for first, end in _panels(W):
        P_bar = jax.lax.fori_loop(first, end, partial(add_row, first), P_bar)
    return P_bar, r_bar, z_bar


unwhiten.defvjp(_forward, _backward)


def _panels(A: Array) -> list[tuple[int, int]]:
    """Nearly equal spans that cover a batch's rows."""
    q, _, n = A.shape
    count = 1 if n == 1 else max(round(q / _PANEL), 1)
    return list(pairwise(q * k // count for k in range(count + 1)))


def _by_row(function: Callable[[Array], Array], A: Array) -> Array:
    """XLA works out a product's operands afresh for each row, unless they come into a loop."""
    return (
        jax.vmap(function)(A) if len(A) <= _PANEL or A.shape[-1] == 1 else jax.lax.map(function, A)
    )


def _times(A: Array, x: Array) -> Array:
    return _by_row(lambda row: (row * x).sum(axis=0), A)


def _transpose_times(A: Array, x: Array) -> Array:
    return (A * x[:, None]).sum(axis=0)


def _product(A: Array, B: Array) -> Array:
    return _by_row(partial(_transpose_times, B), A)


def _transpose_product(A: Array, B: Array) -> Array:
    return (A[:, :, None] * B[:, None]).sum(axis=0)
