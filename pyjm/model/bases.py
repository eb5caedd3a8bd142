"""Orthonormal bases for regression coefficients, and normal priors in them."""

import numpy as np

from pyjm.model.linear import Array
from pyjm.model.sites import Coefficients


def dependent_column(columns: Array, tolerance: float) -> tuple[int, list[int]] | None:
    """The first column that earlier ones can reproduce, and those that it takes."""
    lengths = np.linalg.norm(columns, axis=0)
    root: Array = np.linalg.qr(columns / np.where(lengths > 0, lengths, 1), mode="r")
    for j in np.flatnonzero(np.abs(np.diagonal(root)) < tolerance).tolist():
        weights = np.abs(np.linalg.solve(root[:j, :j], root[:j, j]))
        return j, np.flatnonzero(weights > 1e-5).tolist()
    return None


def orthonormal_basis(columns: Array, free: Array) -> Array:
    """An upper-triangular T such that the columns of ``columns T`` have length one.

    Each is made orthogonal to the earlier columns that are ``free``. The coefficient of a column
    that is not free is thus only rescaled.
    """
    root = np.linalg.qr(columns, mode="r")
    basis = np.eye(len(free))
    for j in range(len(free)):
        earlier = basis[:, :j][:, free[:j]]
        for _ in range(2):  # a second pass removes what rounding left
            basis[:, j] -= earlier @ ((root @ earlier).T @ (root @ basis[:, j]))
        basis[:, j] /= np.linalg.norm(root @ basis[:, j])
    return basis


def normal_coefficients(
    centre: Array, basis: Array, mean: Array, sd: Array, var: Array
) -> Coefficients:
    """Priors N(mean, sd²) in the user's units where stated, and otherwise N(0, var) on c."""
    unit, is_stated = np.diagonal(basis), ~np.isnan(sd)
    return Coefficients(
        centre=centre,
        basis=basis,
        mean=np.where(is_stated, (mean - centre) / unit, 0.0),
        precision=np.where(is_stated, (unit / sd) ** 2, 1 / var),
    )
