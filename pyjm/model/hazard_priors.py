"""The priors on an event's coefficients (γ_h, γ, α), each written as independent normals.

A P-spline is turned into the eigenbasis of its penalty. Then the smoothing parameters and the
shrinkage parameters all act alike: each multiplies the precisions of some coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pyjm.errors import InputError, listing
from pyjm.model.bases import dependent_column, normal_coefficients, orthonormal_basis
from pyjm.model.binary import Binary, BinaryInput
from pyjm.model.compression import compressed
from pyjm.model.hazard import Association, Hazard
from pyjm.model.linear import Array
from pyjm.model.link_alignment import learn_alignment
from pyjm.model.priors import Priors
from pyjm.model.sites import Tails
from pyjm.model.survival import Survival
from pyjm.model.transforms import OUTSIDE_DOMAIN

_LARGE = 1000  # intervals; fewer would not repay the longer compiling


@dataclass(frozen=True)
class HazardInput:
    data: Hazard
    gamma_names: Sequence[str]
    alpha_names: Sequence[str]
    levels: Sequence[Array]  # for each stratum, the coefficients of a log baseline hazard of 1
    is_penalised: bool
    time_varying: Sequence[Array]  # the positions in α of each tve()'s coefficients
    has_frailty: bool


class _Precision(NamedTuple):
    """A hyperparameter with a gamma prior, and the coefficients whose precisions it multiplies."""

    governed: Array
    shape: float
    rate: float


def build_survival(hazard: HazardInput, betas: Sequence[Array], priors: Priors) -> Survival:
    """``hazard`` is in terms of the standardised β and b, and ``betas`` are rough estimates."""
    data = hazard.data
    names = np.array(
        [*["the baseline hazard"] * data.baseline.size, *hazard.gamma_names, *hazard.alpha_names]
    )
    places = np.arange(len(names))
    spline, gammas, alphas = data.split(places)
    curves = [alphas[j] for j in hazard.time_varying]
    mean, sd, var, is_shrunk, shrinkage = _normal_priors(names, gammas, alphas, curves, priors)

    baselines = np.split(spline, len(hazard.levels)) if hazard.is_penalised else []
    rotation, is_rough = np.eye(len(names)), np.zeros(len(names), bool)
    for block in (*baselines, *curves):
        if stated := [name for name in names[block] if name in priors.normal]:
            raise InputError(f"{listing(stated)} is part of a tve(), which has its own prior.")
        roughness, rotation[np.ix_(block, block)] = _spline_modes(len(block))
        sd[block], var[block[2:]], is_rough[block[2:]] = np.nan, 1 / roughness, True

    precisions = [_Precision(c[2:], priors.tve_shape, priors.tve_rate) for c in curves] + shrinkage

    columns = _typical_columns(data, betas) @ rotation
    basis = _standardising_basis(columns, names, is_rough, np.isnan(sd) & ~is_shrunk)
    for curve in curves if priors.autoscale else []:
        # A curve's roughness is measured in the unit of its level: per SD of the term.
        basis[curve[2:], curve[2:]] = basis[curve[0], curve[0]] / np.sqrt(len(curve))

    centre = np.zeros(len(names))
    centre[spline] = np.concatenate(hazard.levels) * _log_crude_rate(data)
    return Survival(
        hazard=compressed(data) if len(data.event) >= _LARGE else data,
        coefficients=normal_coefficients(centre, rotation @ basis, mean, sd, var),
        **_hyperparameters(places, [block[2:] for block in baselines], precisions),
        splines=len(baselines),
        baseline_shape=priors.baseline_shape,
        baseline_hyper_shape=priors.baseline_hyper_shape,
        baseline_hyper_rate=priors.baseline_hyper_rate,
        baseline_max=priors.baseline_max,
    )


def build_binary(event: BinaryInput, betas: Sequence[Array], priors: Priors) -> Binary:
    """As ``build_survival``, with a link in place of the baseline hazard."""
    data, names = event.data, np.array([*event.gamma_names, *event.alpha_names])
    places, n = np.arange(len(names)), len(data.event)
    gammas, alphas = np.split(places, [len(data.W)])
    mean, sd, var, is_shrunk, shrinkage = _normal_priors(names, gammas, alphas, [], priors)
    # An outcome's random effects together have about the spread of its measurements.
    spreads = [len(term.predictor.Z) ** -0.5 for term in data.associations]
    columns = _node_columns(data.W, data.associations, spreads, betas, 0, np.full(n, n**-0.5))
    _require_distinct(columns, names, "the event model")
    basis = orthonormal_basis(columns, np.isnan(sd) & ~is_shrunk)
    return Binary(
        data=data,
        coefficients=normal_coefficients(np.zeros(len(names)), basis, mean, sd, var),
        **_hyperparameters(places, [], shrinkage),
        is_absolute=1.0 * ~np.isnan(sd),
        intercept=1.0 * (names == "(Intercept)"),
        alignment=learn_alignment(data.link, data.event, None if data.associations else data.W),
        delta_precision=1 / priors.delta_var,
        tails=Tails(priors.nu_link_shape, priors.nu_link_rate),
        uses_betas=any(term.predictor.X.any() for term in data.associations),
    )


def _normal_priors(
    names: Array, gammas: Array, alphas: Array, curves: Sequence[Array], priors: Priors
) -> tuple[Array, Array, Array, Array, list[_Precision]]:
    """The arguments of ``normal_coefficients``; which are shrunk, and by what."""
    mean, sd = np.full((2, len(names)), np.nan)
    var = np.full(len(names), priors.baseline_var)
    for block, variance in ((gammas, priors.gammas_var), (alphas, priors.alphas_var)):
        (mean[block], sd[block]), var[block] = priors.stated(names[block], variance), variance
    shrinkage = _shrinkage(names, gammas[names[gammas] != "(Intercept)"], alphas, curves, priors)
    is_shrunk = np.isin(np.arange(len(names)), [j for own in shrinkage for j in own.governed])
    var[is_shrunk], sd[is_shrunk] = 1, np.nan if priors.autoscale else 1
    return mean, sd, var, is_shrunk, shrinkage


def _hyperparameters(
    places: Array, smoothed: Sequence[Array], precisions: Sequence[_Precision]
) -> dict[str, Any]:
    governed = [*smoothed, *(own.governed for own in precisions)]
    governs = np.reshape([np.isin(places, block) for block in governed], (-1, len(places)))
    return {
        "governs": 1.0 * governs.T,
        "shapes": np.array([own.shape for own in precisions], float),
        "rates": np.array([own.rate for own in precisions], float),
    }


def _shrinkage(
    names: Array, gammas: Array, alphas: Array, curves: Sequence[Array], priors: Priors
) -> list[_Precision]:
    """For each of γ and α that is shrunk, a global precision and then one for each coefficient."""
    in_curves, found = {j for curve in curves for j in curve}, []
    for block, is_wanted in ((gammas, priors.shrink_gammas), (alphas, priors.shrink_alphas)):
        shrunk = [j for j in block if j not in in_curves and names[j] not in priors.normal]
        if is_wanted and shrunk:
            found.append(_Precision(shrunk, priors.global_shape, priors.global_rate))
            found += [_Precision([j], priors.local_shape, priors.local_rate) for j in shrunk]
    return found


def _standardising_basis(columns: Array, names: Array, is_rough: Array, is_free: Array) -> Array:
    """It leaves the splines' rough modes alone, as their penalty sets their scale."""
    _require_distinct(columns[:, ~is_rough], names[~is_rough], "the hazard")
    basis = np.eye(len(names))
    basis[np.ix_(~is_rough, ~is_rough)] = orthonormal_basis(
        columns[:, ~is_rough], is_free[~is_rough]
    )
    return basis


def _log_crude_rate(data: Hazard) -> float:
    events = data.event.sum() + (0 if data.window is None else data.window.sum())
    return np.log(events / (data.weights * np.exp(data.offset)).sum())


def _spline_modes(size: int) -> tuple[Array, Array]:
    """A second-difference penalty's eigenvectors: level, trend, then the rest with their values."""
    differences = np.diff(np.eye(size), n=2, axis=0)
    roughness, modes = np.linalg.eigh(differences.T @ differences)
    modes[:, :2] = np.linalg.qr(np.vander(np.arange(size), 2, increasing=True))[0]
    return roughness[2:], modes * np.sign(modes[0])


def _require_distinct(columns: Array, names: Array, part: str) -> None:
    if found := dependent_column(columns, 1e-7):
        j, partners = found[0], listing(dict.fromkeys(names[found[1]]))
        cause = f"cannot be told apart from {partners}" if partners else "is always zero"
        raise InputError(
            f"In {part}, {names[j]} {cause}, so its coefficient cannot be estimated. Remove "
            "it; a marker's term needs a random effect of its own, such as a random slope."
        )


def _typical_columns(hazard: Hazard, betas: Sequence[Array]) -> Array:
    """A square root of the mean, over the time at risk, of the hazard design's cross products."""
    basis, terms, roots = hazard.baseline, hazard.associations, []
    for m in range(len(hazard.weights)):  # node by node, to keep memory small
        spline = replace(basis, first=basis.first[m], values=basis.values[m]).dense()
        weight = np.sqrt(hazard.weights[m] / hazard.weights.sum())
        known = np.vstack([spline.T, hazard.W])
        roots.append(_node_columns(known, terms, [1.0] * len(terms), betas, m, weight))
    return np.vstack(roots)


def _node_columns(
    known: Array,
    terms: Sequence[Association],
    spreads: Sequence[float],
    betas: Sequence[Array],
    m: int,
    weight: Array,
) -> Array:
    """A square root of the weighted cross products of the known columns and the terms at node m.

    The markers are not known yet, so each stands in with its least-squares curve and with
    independent random effects, taken one at a time at ± the term's spread.
    """
    at_mean = [known]
    about_mean: dict[tuple[int, int], list[tuple[int, Array]]] = {}
    for term, spread in zip(terms, spreads, strict=True):
        eta, u = term.predictor, term.modifiers[:, m % term.modifiers.shape[1]]
        fixed = eta.offset[m] + betas[term.outcome] @ eta.X[:, m]
        if term.transform.needs_positive and np.median(fixed) <= 0:
            raise InputError(OUTSIDE_DOMAIN)
        up, down = (term.transform(fixed + sign * spread * eta.Z[:, m]) for sign in (1, -1))
        start = sum(map(len, at_mean))
        at_mean.append(u * (up + down).mean(axis=0) / 2)
        for j, half in enumerate((up - down) / 2):
            about_mean.setdefault((term.outcome, j), []).append((start, u * half))
    design = np.vstack(at_mean)
    roots = [np.linalg.qr((design * weight).T, mode="r")]
    for parts in about_mean.values():
        moved = np.zeros_like(design)
        for start, part in parts:
            moved[start : start + len(part)] = part
        random = np.linalg.qr((moved[len(known) :] * weight).T, mode="r")
        roots.append(block_diag(np.zeros((0, len(known))), random))
    return np.vstack(roots)
