"""A binary event's log odds, at many random effects for each of many draws of θ."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy.interpolate import CubicSpline

from pyjm.inference.programs import COMPILER_OPTIONS
from pyjm.model.binary import BinaryData
from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array, in_double
from pyjm.model.tiles import Parameters, by_outcome

_REACH = 20  # scales of the link on each side, within which the knots are dense
_STEPS = 192  # in that reach
# Knots are closest near its end, where a t's tail takes over from the skew's with a sharp bend.
_SIDE = np.r_[4:164:4, 164:212, 212, 214, 218, 224, 232, 244, 260, 284, 320, 384, 480, 576]
_PLACES = np.r_[-_SIDE[::-1], 0, _SIDE]
_KNOTS = _PLACES / _STEPS
_PIECES = _PLACES[1:-1].searchsorted(np.arange(-_SIDE[-1], _SIDE[-1] + 1), "right")  # of each step
_AT_ONCE = 10  # draws, in one call of the compiled link

_compiled = partial(jax.jit, static_argnums=0, compiler_options=COMPILER_OPTIONS)


@_compiled
def _log_odds(link: BinaryLink, m: Array, delta: Array, nu: Array) -> Array:
    # The smaller probability is the accurate one, and the other follows from it.
    smaller = link.log_probability(1.0 * (m < 0), m, delta, nu)
    return jnp.where(m < 0, 1, -1) * (smaller - jnp.log1p(-jnp.exp(smaller)))


class LinkTable:
    """For each θ, the link as a spline in m. A t link would cost a quadrature at every point.

    The knots crowd around the edge of the skewing variable, where the link bends most.
    """

    def __init__(self, link: BinaryLink, theta: Parameters) -> None:
        assert theta.link is not None
        delta, nu = theta.link
        self._edge = delta * (link.skew.mean if link.skew else 0.0)
        self._width, scale = (link_scale(link, values, nu) for values in (0 * delta, delta))
        self._reach = np.arcsinh(_REACH * scale / self._width)
        m = self._edge + self._width * np.sinh(self._reach * _KNOTS[:, None])

        # Draws with the same link, as all of a probit's are, share a column.
        _, first, self._column = np.unique(delta + 1j * nu, True, True)
        with in_double():
            parts = [
                np.asarray(_log_odds(link, m[:, part], delta[part], nu[part]))
                for part in np.resize(first, (-(-len(first) // _AT_ONCE), _AT_ONCE))
            ]
        spline = CubicSpline(_KNOTS, np.arcsinh(np.hstack(parts)[:, : len(first)]))
        self._pieces = spline.c.transpose(0, 2, 1).reshape(4, -1)

    def log_odds(self, m: Array) -> Array:
        """Of S = 1, for (..., draws) m."""
        x = (np.arcsinh((m - self._edge) / self._width) / self._reach).clip(*_KNOTS[[0, -1]])
        piece = _PIECES[(_SIDE[-1] + _STEPS * np.where(np.isnan(x), 0, x)).astype(int)]
        x -= _KNOTS[piece]
        a, b, c, d = self._pieces.take(self._column * (len(_KNOTS) - 1) + piece, axis=1)
        return np.sinh(((a * x + b) * x + c) * x + d)


def link_scale(link: BinaryLink, delta: Array, nu: Array) -> Array:
    with in_double():
        return np.asarray(link.scale(delta, nu)) * np.ones_like(delta)


def log_chance(s: Array, log_odds: Array) -> Array:
    """log P(S = s)."""
    x = (2 * s - 1) * log_odds
    return np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x)))


def _predictor(sizes: tuple[int, ...], data: BinaryData, theta: Parameters, b: Array) -> Array:
    effects = by_outcome(b, sizes)
    m = data.linear_predictor(theta.coefficients, theta.betas, effects)[0]
    return jnp.where(data.is_defined(theta.betas, effects), m, np.nan)


@_compiled
def predictors(sizes: tuple[int, ...], data: BinaryData, theta: Parameters, b: Array) -> Array:
    """One subject's m at (draws, proposals, q) b; NaN if a term is undefined."""
    return jax.vmap(jax.vmap(partial(_predictor, sizes, data), (None, 0)))(theta, b)


@_compiled
def gradients(sizes: tuple[int, ...], data: BinaryData, theta: Parameters, b: Array) -> Array:
    """The gradient of one subject's m at (draws, q) b."""
    return jax.vmap(jax.grad(partial(_predictor, sizes, data), argnums=1))(theta, b)


def one_subject(data: BinaryData, i: int) -> BinaryData:
    return jax.tree.map(lambda values: values[..., i : i + 1], data)


def fixed_log_odds(data: BinaryData, theta: Parameters) -> Array:
    """(draws, n), for an event that has no markers."""
    return LinkTable(data.link, theta).log_odds((data.offset + theta.coefficients @ data.W).T).T
