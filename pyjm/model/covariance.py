"""Priors on covariance matrices, and the random effects' distribution."""

from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from numpyro.distributions import Distribution, constraints

from pyjm.model.linear import STATIC, Array

Pairs = tuple[tuple[int, int], ...]


def correlated_pairs(q: int, uncorrelated: Pairs) -> Pairs:
    """The (row, column) pairs below the diagonal whose correlation is a parameter."""
    return tuple((i, j) for i in range(q) for j in range(i) if (i, j) not in uncorrelated)


def correlation_root(u: Array, q: int, uncorrelated: Pairs, eta: Array) -> tuple[Array, Array]:
    """The Cholesky factor of a correlation matrix R, and the log prior density of u.

    Any real u gives a valid R with zeros at the ``uncorrelated`` pairs; for q = 2, u is Fisher's
    z. The density is that of LKJ(eta), p(R) ∝ det(R)^(eta - 1), given those zeros.
    """
    rows, columns = np.reshape(correlated_pairs(q, uncorrelated), (-1, 2)).T.astype(int)
    grow, shrink = jnp.exp(u), jnp.exp(-u)
    unit = jnp.eye(q).at[rows, columns].set((grow - shrink) / 2)
    for j in sorted({j for _, j in uncorrelated}):
        # Entry (i, j) is whatever makes row i orthogonal to row j.
        below = np.array([i for i, column in uncorrelated if column == j])
        unit = unit.at[below, j].set(-unit[below, :j] @ unit[j, :j])
    squared_length = (unit**2).sum(axis=1)
    power = (q + 2 * eta - 1 - _zeros_per_effect(q, uncorrelated)) / 2
    log_density = jnp.log(grow + shrink).sum() - (power * jnp.log(squared_length)).sum()
    return unit / jnp.sqrt(squared_length)[:, None], log_density


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class CovariancePrior:
    """SDs ~ half-t(df, scale) and correlations ~ LKJ(lkj); or inverse Wishart(df, diag scale²)."""

    uncorrelated: Pairs = field(metadata=STATIC)
    df: Array
    scale: Array  # (q,)
    lkj: Array | None  # None for the inverse Wishart

    @property
    def correlations(self) -> int:
        return len(correlated_pairs(len(self.scale), self.uncorrelated))

    def root(self, sd: Array, u: Array, divisor: Array = 1.0) -> tuple[Array, Array]:
        """The matrix's Cholesky factor, and the log prior density of its SDs and of u.

        An inverse Wishart is a prior on ``divisor`` times the matrix.
        """
        q = len(sd)
        lkj = 1.0 if self.lkj is None else self.lkj
        correlation, of_u = correlation_root(u, q, self.uncorrelated, lkj)
        root = sd[:, None] * correlation
        if self.lkj is not None:
            half_t = -(self.df + 1) / 2 * jnp.log1p((sd / self.scale) ** 2 / self.df)
            return root, half_t.sum() + of_u
        trace = jnp.square(solve_triangular(root, jnp.diag(self.scale), lower=True)).sum()
        log_det = 2 * jnp.log(jnp.diagonal(root)).sum()
        wishart = (self.df + q + 1) * log_det + trace / divisor + self.df * q * jnp.log(divisor)
        jacobian = (q - _zeros_per_effect(q, self.uncorrelated)) * jnp.log(sd)
        return root, jacobian.sum() + of_u - wishart / 2


def _zeros_per_effect(q: int, uncorrelated: Pairs) -> Array:
    return np.bincount(np.ravel(uncorrelated).astype(int), minlength=q)


class RandomEffects(Distribution):
    """A (q, n) array whose columns are independent N(0, D), where D = root root'."""

    support = constraints.real_matrix
    pytree_data_fields = ("root", "precision")

    def __init__(self, root: Array, n: int) -> None:
        inverse = solve_triangular(root, np.eye(len(root)), lower=True)
        self.root = root
        self.precision = inverse.T @ inverse
        super().__init__(event_shape=(len(root), n))

    def log_prob(self, value: Array) -> Array:
        q, n = self.event_shape
        squares = (value * (self.precision[..., None] * value[:, None]).sum(axis=0)).sum()
        log_scale = jnp.log(jnp.diagonal(self.root)).sum() + q / 2 * np.log(2 * np.pi)
        return -0.5 * squares - n * log_scale
