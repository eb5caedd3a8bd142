"""Batches of small normal distributions in NumPy, with the batch on the last axes."""

from typing import NamedTuple

import numpy as np

from pyjm.model.linear import Array


class Quadratic(NamedTuple):
    """r'u - u'Pu / 2."""

    P: Array  # (q, q, ...)
    r: Array  # (q, ...)

    def plus(self, other: "Quadratic") -> "Quadratic":
        return Quadratic(self.P + other.P, self.r + other.r)


class Normal:
    """N(P⁻¹r, P⁻¹), by way of L L' = P. LAPACK would be called once for each member."""

    def __init__(self, quadratic: Quadratic) -> None:
        P, r = quadratic
        self._L = L = np.empty_like(P)  # only its lower triangle is read
        for j in range(len(P)):
            column = P[j:, j] - np.einsum("ik...,k...->i...", L[j:, :j], L[j, :j])
            np.multiply(column, 1 / np.sqrt(column[0]), out=L[j:, j])
        self._centre = self.solved(r)

    @property
    def log_volume(self) -> Array:
        """log |du / dz|."""
        return -np.log(np.einsum("kk...->k...", self._L)).sum(axis=0)

    def solved(self, x: Array) -> Array:
        """L⁻¹x: the slope of x'u in z."""
        L = self._L
        solution = np.empty((len(L), *np.broadcast_shapes(x.shape[1:], L.shape[2:])))
        for j in range(len(L)):
            solution[j] = (x[j] - np.einsum("k...,k...->...", L[j, :j], solution[:j])) / L[j, j]
        return solution

    def at(self, z: Array) -> Array:
        """u, which has this distribution if z is N(0, I)."""
        L, u = self._L, self._centre + z
        for j in reversed(range(len(L))):
            u[j] = (u[j] - np.einsum("k...,k...->...", L[j + 1 :, j], u[j + 1 :])) / L[j, j]
        return u

    def whitened(self, step: Array) -> Array:
        """The step in z that makes this step in u."""
        L = self._L
        return np.array([(L[j:, j] * step[j:]).sum(axis=0) for j in range(len(L))])
