"""A posterior's draws as values of θ, and one value that is typical of them."""

from collections.abc import Sequence

import jax
import numpy as np

from pyjm.analysis.posterior import Posterior
from pyjm.design.outcomes import MarkerModel
from pyjm.inference.chances import link_scale
from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array
from pyjm.model.markers import dispersions
from pyjm.model.tiles import ErrorParameters, Parameters


def parameters(
    posterior: Posterior,
    markers: Sequence[MarkerModel] = (),
    sizes: Sequence[int] = (),
    joined: int = 0,
    link: BinaryLink | None = None,
) -> Parameters:
    """Every draw, in the user's units. ``joined`` is the number of outcomes with joint errors."""
    draws = {name: np.vstack(values) for name, values in posterior.values.items()}
    draws = {name: values for name, values in draws.items() if values.size}
    size = len(next(iter(draws.values())))

    def block(name: str) -> Array:
        return draws.get(name, np.zeros((size, 0)))

    def single(name: str, otherwise: float) -> Array:
        return draws[name][:, 0] if name in draws else np.full(size, otherwise)

    errors = None
    if joined:
        nu, triangle = single("nu", 1.0), joined * (joined + 1) // 2
        S = symmetric((draws["Sigma"] / nu[:, None]).reshape(size, -1, triangle), joined)
        errors = ErrorParameters(S, draws.get("thetas"), nu if "nu" in draws else None)
    ends = np.cumsum([len(marker.fixed.names) for marker in markers], dtype=int)
    return Parameters(
        betas=np.split(block("betas"), ends, axis=1)[: len(sizes)],
        phis=dispersions([m.family for m in markers], block("sigmas").T, block("shapes").T),
        D=symmetric(block("D"), sum(sizes)),
        coefficients=np.hstack([block(name) for name in ("bs_gammas", "gammas", "alphas")]),
        errors=errors,
        link=(single("delta", 0.0), single("nu_link", 1.0)) if link else None,
    )


def symmetric(lower_triangles: Array, size: int) -> Array:
    matrices = np.empty((*lower_triangles.shape[:-1], size, size))
    rows, columns = np.tril_indices(size)
    matrices[..., rows, columns] = matrices[..., columns, rows] = lower_triangles
    return matrices


def centre(theta: Parameters, link: BinaryLink | None) -> Parameters:
    """The posterior mean as one draw, except where that would fit worse than the draws do.

    A skewness can have a mode at each sign, ν has a long tail, and a link's coefficients lie along
    a ridge on which only their ratios to its scale are known.
    """
    mean = jax.tree.map(_mean, theta)
    if errors := theta.errors:
        thetas, nu = errors.thetas, errors.nu
        mean = mean._replace(
            errors=ErrorParameters(
                mean.errors.S,
                None if thetas is None else _commoner_sign(thetas) * np.sqrt(_mean(thetas**2)),
                None if nu is None else np.exp(_mean(np.log(nu))),
            )
        )
    if link is None or theta.link is None:
        return mean
    sign = _commoner_sign(theta.link[0])
    kept = theta.take(sign * theta.link[0] >= 0)
    assert kept.link is not None
    delta, nu = kept.link
    scales, typical_nu = link_scale(link, delta, nu), np.exp(_mean(np.log(nu)))
    # The symmetric error keeps its mean share of the squared scale, and so does the skew.
    share = _mean((link_scale(link, 0 * delta, nu) / scales) ** 2)
    scale = link_scale(link, np.zeros(1), typical_nu) / np.sqrt(share)
    return mean._replace(
        coefficients=scale * _mean(kept.coefficients / scales[:, None]),
        link=(sign * scale * np.sqrt(_mean((delta / scales) ** 2)), typical_nu),
    )


def _mean(values: Array) -> Array:
    return values.mean(axis=0, keepdims=True)


def _commoner_sign(values: Array) -> Array:
    return np.where(_mean(values >= 0) >= 0.5, 1.0, -1.0)
