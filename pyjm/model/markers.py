"""The likelihood of one longitudinal outcome, given the random effects."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np

from pyjm.model.families import Family
from pyjm.model.linear import STATIC, Array, LinearPredictor, combine, gather


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Measurements:
    """One outcome's N observed values."""

    family: Family = field(metadata=STATIC)
    subject: Array  # (N,) positions on the subject axis
    y: Array  # (N,)
    trials: Array  # (N,) ones, except for binomial counts
    predictor: LinearPredictor
    constant: Array  # (N,) the part of each log density that no parameter enters

    @property
    def p(self) -> int:
        return len(self.predictor.X)

    @property
    def q(self) -> int:
        return len(self.predictor.Z)

    def log_densities(self, beta: Array, b: Array, sigma: Array) -> Array:
        """log p(y_j | b) for each measurement, given the (q, n) random effects."""
        eta = self.predictor(beta, gather(b, self.subject))
        return self.family.kernel(self.y, self.trials, eta, sigma) + self.constant

    def log_likelihood(self, beta: Array, b: Array, sigma: Array) -> Array:
        return self.log_densities(beta, b, sigma).sum()


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CrossProducts:
    """A normal outcome's sufficient statistics, whose cost does not grow with the visits.

    y is net of the offset. Products with Z are per subject; the others are over everyone.
    """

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

    def quadratic(self, beta: Array, sigma: Array) -> tuple[Array, Array]:
        """(P, r) such that the log likelihood is r'b - b'Pb / 2, plus terms free of b."""
        return self.ZZ / sigma**2, (self.yZ - combine(beta, self.XZ)) / sigma**2

    def log_likelihood(self, beta: Array, b: Array, sigma: Array) -> Array:
        residual_Z = self.yZ - combine(beta, self.XZ)
        squares = (
            self.yy
            + beta @ (self.XX @ beta - 2 * self.yX)
            + (b * ((self.ZZ * b[:, None]).sum(axis=0) - 2 * residual_Z)).sum()
        )
        return self.constant - 0.5 * squares / sigma**2 - self.size * jnp.log(sigma)
