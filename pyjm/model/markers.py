"""The likelihood of one longitudinal outcome, given the random effects."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import islice

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.families import Family
from pyjm.model.linear import STATIC, Array, LinearPredictor, combine, gather
from pyjm.model.links import IDENTITY


def dispersions(families: Sequence[Family], sigmas: Array, shapes: Array) -> list[list[Array]]:
    """Deal the σs and the shapes, which lie along the first axis, into each family's φ."""
    sigmas, shapes = iter(sigmas), iter(shapes)
    return [[*islice(sigmas, f.has_sigma), *islice(shapes, len(f.shapes))] for f in families]


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Measurements:
    """One outcome's N observed values."""

    family: Family = field(metadata=STATIC)
    subject: Array  # (N,) positions on the subject axis, or None if all are one subject's
    y: Array  # (N,)
    extra: Array  # (N,) see Response
    predictor: LinearPredictor
    constant: Array  # (N,) the part of each log density that no parameter enters

    @property
    def p(self) -> int:
        return len(self.predictor.X)

    @property
    def q(self) -> int:
        return len(self.predictor.Z)

    def log_densities(self, beta: Array, b: Array, phi: Array) -> Array:
        """log p(y_j | b) for each measurement, given the (q, n) random effects."""
        eta = self.predictor(beta, b if self.subject is None else gather(b, self.subject))
        return self.family.kernel(self.y, self.extra, eta, phi) + self.constant

    def log_likelihood(self, beta: Array, b: Array, phi: Array) -> Array:
        return self.log_densities(beta, b, phi).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CrossProducts:
    """A normal outcome's sufficient statistics, whose cost does not grow with the visits.

    y is net of the offset. Products with Z are per subject; the others are over everyone.
    """

    family: Family = field(metadata=STATIC)
    ZZ: Array  # (q, q, n)
    XZ: Array  # (p, q, n)
    yZ: Array  # (q, n)
    XX: Array  # (p, p)
    yX: Array  # (p,)
    yy: Array
    size: Array
    constant: Array

    @classmethod
    def of(cls, data: Measurements, n: int) -> "CrossProducts":
        X, Z, y = data.predictor.X, data.predictor.Z, data.y - data.predictor.offset

        def by_subject(columns: Array) -> Array:
            sums = [[np.bincount(data.subject, x * z, minlength=n) for z in Z] for x in columns]
            return np.reshape(sums, (len(columns), len(Z), n))

        return cls(
            family=data.family,
            ZZ=by_subject(Z),
            XZ=by_subject(X),
            yZ=by_subject([y])[0],
            XX=X @ X.T,
            yX=X @ y,
            yy=y @ y,
            size=np.float64(len(y)),
            constant=data.constant.sum(),
        )

    @property
    def p(self) -> int:
        return len(self.XX)

    @property
    def q(self) -> int:
        return len(self.ZZ)

    def quadratic(self, beta: Array, phi: Array) -> tuple[Array, Array]:
        """(P, r) such that the log likelihood is r'b - b'Pb / 2, plus terms free of b."""
        (sigma,) = phi
        return self.ZZ / sigma**2, (self.yZ - combine(beta, self.XZ)) / sigma**2

    def log_likelihood(self, beta: Array, b: Array, phi: Array) -> Array:
        (sigma,) = phi
        residual_Z = self.yZ - combine(beta, self.XZ)
        squares = (
            self.yy
            + beta @ (self.XX @ beta - 2 * self.yX)
            + (b * ((self.ZZ * b[:, None]).sum(axis=0) - 2 * residual_Z)).sum()
        )
        return self.constant - 0.5 * squares / sigma**2 - self.size * jnp.log(sigma)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Joined:
    """A normal outcome whose measurements enter with the other outcomes' of their visit."""

    family: Family = field(metadata=STATIC)
    p: int = field(metadata=STATIC)
    q: int = field(metadata=STATIC)

    def log_likelihood(self, beta: Array, b: Array, phi: Array) -> Array:
        return 0.0


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Frailty:
    """A random effect that only the hazard sees: an outcome that is never measured."""

    p = 0
    q = 1
    family = Family("frailty", IDENTITY)

    def log_likelihood(self, beta: Array, b: Array, phi: Array) -> Array:
        return 0.0
