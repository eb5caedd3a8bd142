"""Laplace approximations of one subject's random effects, one for each of many draws of θ."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from pyjm.inference.anchor import positive_definite
from pyjm.model.linear import Array

_LONG_STEP = 1.0  # in SDs: after a longer Newton step the density is expanded again


class Laplace(NamedTuple):
    """For each θ, b is about N(centre, root root'), and log p(data | θ) about log_evidence."""

    centre: Array
    root: Array
    log_volume: Array  # log |root| - log |D| / 2
    log_evidence: Array


class Density(NamedTuple):
    """A likelihood times a normal prior with mean zero, for (draws, q) b."""

    derivatives: Callable[[Array], Array]  # the log likelihood, its gradient and its Hessian
    precision: Array
    log_scale: Array = 0.0  # log |D| / 2

    def laplace(self, b: Array) -> Laplace:
        """Newton steps for each θ. From a good start, nearly always one or two will do."""
        height, length, laplace = self._expanded(b)
        step = laplace.centre - b
        for _ in range(20):
            if not (length > _LONG_STEP).any():
                break
            new_height, new_length, new = self._expanded(b + step)
            is_higher = new_height >= height - 1e-9

            def kept(new: Array, old: Array, is_higher: Array = is_higher) -> Array:
                return np.where(is_higher, new.T, old.T).T

            b, height = kept(b + step, b), kept(new_height, height)
            length, laplace = kept(new_length, length), Laplace(*map(kept, new, laplace))
            step = kept(laplace.centre - b, step / 2)
        return laplace

    def _expanded(self, b: Array) -> tuple[Array, Array, Laplace]:
        """About b: the log density, the Newton step's length in SDs, and the approximation."""
        value, gradient, curvature = with_prior(self.derivatives(b), self.precision, b)
        root = np.linalg.inv(np.linalg.cholesky(made_regular(curvature, self.precision))).mT
        whitened = (gradient[:, :, None] * root).sum(axis=1)
        log_volume = np.log(np.diagonal(root, axis1=1, axis2=2)).sum(axis=1) - self.log_scale
        length = np.linalg.norm(whitened, axis=1)
        centre = b + (root * whitened[:, None]).sum(axis=2)
        return value, length, Laplace(centre, root, log_volume, value + length**2 / 2 + log_volume)


def with_prior(packed: Array, precision: Array, b: Array) -> tuple[Array, Array, Array]:
    """The log likelihood less b'D⁻¹b / 2, its gradient, and its negative Hessian."""
    q = b.shape[-1]
    pull = (precision * b[..., None, :]).sum(axis=-1)
    value = packed[:, 0] - (b * pull).sum(axis=-1) / 2
    return value, packed[:, 1 : q + 1] - pull, precision - packed[:, q + 1 :].reshape(-1, q, q)


def regular(curvature: Array, precision: Array) -> Array:
    """Where the likelihood is not concave, at least a share of the prior's curvature."""
    root = np.linalg.cholesky(precision)
    inverse = np.linalg.inv(root)
    return root @ positive_definite(inverse @ curvature @ inverse.mT, floor=0.25) @ root.mT


def made_regular(curvature: Array, precision: Array) -> Array:
    """``regular``, without its cost when nothing needs it."""
    try:
        np.linalg.cholesky(curvature - precision / 4)
    except np.linalg.LinAlgError:
        return regular(curvature, precision)
    return curvature
