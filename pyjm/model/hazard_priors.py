"""The priors on the hazard's coefficients (γ_h, γ, α), each written as independent normals.

A P-spline is turned into the eigenbasis of its penalty. Then the smoothing parameters and the
shrinkage parameters all act alike: each multiplies the precisions of some coefficients.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from pyjm.errors import InputError, listing
from pyjm.model.bases import dependent_column, normal_coefficients, orthonormal_basis
from pyjm.model.hazard import Hazard
from pyjm.model.joint import Survival
from pyjm.model.linear import Array
from pyjm.model.priors import Priors
from pyjm.model.transforms import OUTSIDE_DOMAIN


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
    mean, sd = np.full((2, len(names)), np.nan)
    var = np.full(len(names), priors.baseline_var)
    for block, variance in ((gammas, priors.gammas_var), (alphas, priors.alphas_var)):
        (mean[block], sd[block]), var[block] = priors.stated(names[block], variance), variance

    baselines = np.split(spline, len(hazard.levels)) if hazard.is_penalised else []
    curves = [alphas[j] for j in hazard.time_varying]
    rotation, is_rough = np.eye(len(names)), np.zeros(len(names), bool)
    for block in (*baselines, *curves):
        if stated := [name for name in names[block] if name in priors.normal]:
            raise InputError(f"{listing(stated)} is part of a tve(), which has its own prior.")
        roughness, rotation[np.ix_(block, block)] = _spline_modes(len(block))
        sd[block], var[block[2:]], is_rough[block[2:]] = np.nan, 1 / roughness, True

    shrinkage = _shrinkage(names, gammas, alphas, curves, priors)
    is_shrunk = np.isin(places, [j for own in shrinkage for j in own.governed])
    var[is_shrunk], sd[is_shrunk] = 1, np.nan if priors.autoscale else 1
    precisions = [_Precision(c[2:], priors.tve_shape, priors.tve_rate) for c in curves] + shrinkage
    governed = [block[2:] for block in baselines] + [own.governed for own in precisions]

    columns = _typical_columns(data, betas) @ rotation
    basis = _standardising_basis(columns, names, is_rough, np.isnan(sd) & ~is_shrunk)
    for curve in curves if priors.autoscale else []:
        # A curve's roughness is measured in the unit of its level: per SD of the term.
        basis[curve[2:], curve[2:]] = basis[curve[0], curve[0]] / np.sqrt(len(curve))

    centre = np.zeros(len(names))
    centre[spline] = np.concatenate(hazard.levels) * _log_crude_rate(data)
    governs = np.reshape([np.isin(places, block) for block in governed], (-1, len(names)))
    return Survival(
        hazard=data,
        coefficients=normal_coefficients(centre, rotation @ basis, mean, sd, var),
        governs=1.0 * governs.T,
        splines=len(baselines),
        baseline_shape=priors.baseline_shape,
        baseline_hyper_shape=priors.baseline_hyper_shape,
        baseline_hyper_rate=priors.baseline_hyper_rate,
        baseline_max=priors.baseline_max,
        shapes=np.array([own.shape for own in precisions], float),
        rates=np.array([own.rate for own in precisions], float),
    )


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
    _require_distinct(columns[:, ~is_rough], names[~is_rough])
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


def _require_distinct(columns: Array, names: Array) -> None:
    if found := dependent_column(columns, 1e-7):
        j, partners = found[0], listing(dict.fromkeys(names[found[1]]))
        cause = f"cannot be told apart from {partners}" if partners else "is always zero"
        raise InputError(
            f"In the hazard, {names[j]} {cause}, so its coefficient cannot be estimated. Remove "
            "it; a marker's term needs a random effect of its own, such as a random slope."
        )


def _typical_columns(hazard: Hazard, betas: Sequence[Array]) -> Array:
    """A square root of the mean, over the time at risk, of the hazard design's cross products.

    The markers are not known yet, so each stands in with its least-squares curve and with
    standard normal random effects, taken one at a time at ±1.
    """
    basis = hazard.baseline
    leading = basis.size + len(hazard.W)
    roots = []
    for m in range(len(hazard.weights)):  # node by node, to keep memory small
        spline = replace(basis, first=basis.first[m], values=basis.values[m]).dense()
        at_mean = [spline.T, hazard.W]
        about_mean: dict[tuple[int, int], list[tuple[int, Array]]] = {}
        for term in hazard.associations:
            eta, u = term.predictor, term.modifiers[:, m % term.modifiers.shape[1]]
            fixed = eta.offset[m] + betas[term.outcome] @ eta.X[:, m]
            if term.transform.needs_positive and np.median(fixed) <= 0:
                raise InputError(OUTSIDE_DOMAIN)
            up, down = term.transform(fixed + eta.Z[:, m]), term.transform(fixed - eta.Z[:, m])
            start = sum(map(len, at_mean))
            at_mean.append(u * (up + down).mean(axis=0) / 2)
            for j, spread in enumerate((up - down) / 2):
                about_mean.setdefault((term.outcome, j), []).append((start, u * spread))
        designs = [np.vstack(at_mean)]
        for parts in about_mean.values():
            designs.append(np.zeros_like(designs[0]))
            for start, part in parts:
                designs[-1][start : start + len(part)] = part
        weight = np.sqrt(hazard.weights[m] / hazard.weights.sum())
        roots.append(np.linalg.qr((designs[0] * weight).T, mode="r"))
        for design in designs[1:]:
            random = np.linalg.qr((design[leading:] * weight).T, mode="r")
            roots.append(block_diag(np.zeros((0, leading)), random))
    return np.vstack(roots)
