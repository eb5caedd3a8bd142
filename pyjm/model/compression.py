"""A term's design at the nodes, in fewer numbers than there are nodes.

Every interval has its nodes at the same shares of its length. So if a design is a polynomial in
time, each interval's values are a few coefficients times shapes that all intervals share.
"""

from dataclasses import dataclass, replace

import jax
import numpy as np

from pyjm.model.hazard import Hazard
from pyjm.model.linear import Array, LinearPredictor

_ROUNDING = 1e-9  # of a column's size; a slope, which is a difference, is only this precise
_SAMPLE = 500  # intervals from which the shapes are learnt


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CompressedPredictor(LinearPredictor):
    """X, Z and the offset have an axis of k coefficients in place of the M nodes."""

    shapes: Array  # (M, k), orthonormal

    def __call__(self, beta: Array, b: Array) -> Array:
        coefficients = super().__call__(beta, b)
        return sum(self.shapes[:, j, None] * row for j, row in enumerate(coefficients))


def compressed(hazard: Hazard) -> Hazard:
    """The same hazard to within rounding, with each term compressed if that halves it."""
    terms = (replace(term, predictor=_compressed(term.predictor)) for term in hazard.associations)
    return replace(hazard, associations=tuple(terms))


def _compressed(predictor: LinearPredictor) -> LinearPredictor:
    parts = predictor.X, predictor.Z, predictor.offset
    columns = [column for column in (*parts[0], *parts[1], parts[2]) if column.any()]
    sizes, stride = [np.abs(c).max() for c in columns], 1 + parts[2].shape[1] // _SAMPLE
    sample = np.hstack([c[:, ::stride] / size for c, size in zip(columns, sizes, strict=True)])
    shapes, weights, _ = np.linalg.svd(sample, full_matrices=False)
    shapes = shapes[:, weights > _ROUNDING * weights[0]]
    is_exact = 2 * shapes.shape[1] <= len(shapes) and all(
        np.abs(column - shapes @ (shapes.T @ column)).max() <= _ROUNDING * size
        for column, size in zip(columns, sizes, strict=True)
    )
    if not is_exact:
        return predictor
    X, Z, offset = (shapes.T @ part for part in parts)
    return CompressedPredictor(X, Z, offset, shapes)
