"""Whitening a batch of small normal distributions that are given by their precision matrices.

The batch lies on the last axis, so every step is plain arithmetic on long rows. LAPACK would be
called once per subject.
"""

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.linear import Array


def inverse_root(P: Array) -> Array:
    """W = L⁻¹, where L L' = P, for a (q, q, n) batch: Gaussian elimination, in place."""
    q = len(P)
    row, column = np.arange(q)[:, None, None], np.arange(q)[:, None]

    def eliminate(j: Array, A: Array) -> Array:
        # Columns up to j now hold W, and the later ones what is left of P.
        pivot = jnp.where(column == j, 1.0, A[j]) * jax.lax.rsqrt(A[j, j])
        reduced = jnp.where(column == j, 0.0, A) - pivot[:, None] * pivot
        return jnp.where(row < j, A, jnp.where(row == j, pivot, reduced))

    return jnp.where(row >= column, jax.lax.fori_loop(0, q, eliminate, P), 0.0)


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
    # dW = -Φ(W dP W') W, where Φ keeps the lower triangle and halves the diagonal:
    W, w, z = saved
    x_bar, log_det_bar = cotangents
    eye = np.eye(len(W))[..., None]
    phi = np.tri(len(W))[..., None] - eye / 2
    z_bar = _times(W, x_bar)
    inner = phi * (z[:, None] * z_bar + log_det_bar * eye) + w[:, None] * z_bar
    inner_W = (inner[:, :, None] * W).sum(axis=1)
    P_bar = -(W[:, :, None] * inner_W[:, None]).sum(axis=0)
    return P_bar, _transpose_times(W, z_bar), z_bar


unwhiten.defvjp(_forward, _backward)


def _times(A: Array, x: Array) -> Array:
    return (A * x).sum(axis=1)


def _transpose_times(A: Array, x: Array) -> Array:
    return (A * x[:, None]).sum(axis=0)
