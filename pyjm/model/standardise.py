"""From data in the user's units to a model whose priors and geometry do not depend on units.

Each design is turned into orthonormal columns and each normal outcome is measured in its own
standard deviations. A coefficient with a prior stated in the user's units is only rescaled, so
that the prior is exactly the one stated.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.linalg import block_diag

from pyjm.model.bases import normal_coefficients, orthonormal_basis
from pyjm.model.binary import Binary, BinaryInput
from pyjm.model.covariance import Pairs
from pyjm.model.errors_layout import build_errors, errors_start, is_weakly_identified
from pyjm.model.hazard_priors import HazardInput, build_binary, build_survival
from pyjm.model.joint import Longitudinal, Model
from pyjm.model.linear import Array, LinearPredictor
from pyjm.model.markers import CrossProducts, Frailty, Joined, Measurements
from pyjm.model.priors import Priors
from pyjm.model.sites import Coefficients
from pyjm.model.survival import TYPICAL_SMOOTHING, Survival
from pyjm.model.visit_errors import ErrorsInput


@dataclass(frozen=True)
class MarkerInput:
    data: Measurements
    beta_names: Sequence[str]
    blocks: Sequence[int]  # the number of random effects in each bar term


@dataclass(frozen=True)
class _Scales:
    """One marker's change of units."""

    betas: Coefficients
    beta_start: Array
    random_basis: Array
    working: Array  # the response on the scale of η, from which the units come

    def rebase(self, predictor: LinearPredictor) -> LinearPredictor:
        return predictor.rebased(self.betas.centre, self.betas.basis, self.random_basis)


_NONE = np.zeros(0)
_FRAILTY = _Scales(Coefficients(_NONE, np.eye(0), _NONE, _NONE), _NONE, np.eye(1), _NONE)


def build_model(
    markers: Sequence[MarkerInput],
    n: int,
    independent: Sequence[tuple[int, int]],
    event: HazardInput | BinaryInput | None,
    priors: Priors,
    errors: ErrorsInput | None = None,
) -> Model:
    """The model of ``n`` subjects' markers, of their events, or of both."""
    heavy = errors.outcomes if errors and errors.law.has_tails else ()
    scales = [
        _marker_scales(marker, priors, marker.data.family.has_outliers or k in heavy)
        for k, marker in enumerate(markers)
    ]
    blocks = [marker.blocks for marker in markers]
    if isinstance(event, HazardInput) and event.has_frailty:
        independent = [*independent, *((len(markers), k) for k in range(len(markers)))]
        scales, blocks = [*scales, _FRAILTY], [*blocks, [1]]
    longitudinal, start = None, {}
    if markers:
        uncorrelated = _uncorrelated_pairs(blocks, independent)
        longitudinal = _longitudinal(markers, n, scales, uncorrelated, errors, priors)
        start = _markers_start(longitudinal, scales)
    part = _event(event, scales, priors) if event else None
    is_weak = bool(errors and is_weakly_identified(errors, [sum(own) for own in blocks]))
    return Model(longitudinal, part, start | (_event_start(part) if part else {}), is_weak)


def _markers_start(part: Longitudinal, scales: Sequence[_Scales]) -> dict[str, Array]:
    q = len(part.random_basis)
    return {
        "beta": np.concatenate([scale.beta_start for scale in scales]),
        "error_precision": np.zeros_like(part.sigma_unit),
        "shape": np.array([shape.centre for m in part.markers for shape in m.family.shapes]),
        "sd": np.full(q, np.log(0.5)),
        "correlation": np.zeros(part.D_prior.correlations),
        "b": np.zeros((q, part.n)),
        **(errors_start(part.errors) if part.errors else {}),
    }


def _event(
    event: HazardInput | BinaryInput, scales: Sequence[_Scales], priors: Priors
) -> Survival | Binary:
    terms = tuple(
        replace(term, predictor=scales[term.outcome].rebase(term.predictor))
        for term in event.data.associations
    )
    betas = [scale.beta_start for scale in scales]
    event = replace(event, data=replace(event.data, associations=terms))  # type: ignore[arg-type]
    if isinstance(event, BinaryInput):
        return build_binary(event, betas, priors)
    return build_survival(event, betas, priors)


def _event_start(event: Survival | Binary) -> dict[str, Array]:
    start = {"precisions": np.zeros_like(event.shapes)} if len(event.shapes) else {}
    coefficients = np.zeros_like(event.coefficients.mean)
    if isinstance(event, Survival):
        smoothing = np.full(event.splines, np.log(100 / TYPICAL_SMOOTHING))
        return start | {"smoothing": smoothing, "hazard": coefficients}
    if event.data.link.has_tails:
        start |= {"nu_link_excess": np.zeros(1), "nu_link_weights": 0.0 * event.data.event}
    if event.data.link.skew:
        start["skewness"] = np.zeros(1)
    return start | {"link": coefficients}


def _marker_scales(marker: MarkerInput, priors: Priors, has_outliers: bool) -> _Scales:
    data = marker.data
    size = np.sqrt(len(data.y))
    X, Z = data.predictor.X.T, data.predictor.Z.T
    y = data.family.working_response(data.y, data.extra) - data.predictor.offset
    mean, sd = priors.stated(marker.beta_names, priors.betas_var)
    basis = orthonormal_basis(X / size, free=np.isnan(sd))
    if has_outliers:
        y = _without_outliers(y, X @ basis)
    centre, fitted = np.linalg.lstsq(X @ basis, np.c_[np.full_like(y, y.mean()), y])[0].T
    residuals = y - X @ basis @ fitted
    y_unit, b_unit = (_spread(y), _spread(residuals)) if data.family.has_sigma else (1.0, 1.0)
    random_bases = [
        orthonormal_basis(block / size, free=np.full(block.shape[1], priors.autoscale))
        for block in np.split(Z, np.cumsum(marker.blocks)[:-1], axis=1)
    ]
    return _Scales(
        betas=normal_coefficients(basis @ centre, basis * y_unit, mean, sd, priors.betas_var),
        beta_start=(fitted - centre) / y_unit,
        random_basis=block_diag(*random_bases) * b_unit,
        working=y + data.predictor.offset,
    )


def _without_outliers(y: Array, X: Array) -> Array:
    """y, pulled in to Tukey's far fences about its regression on X, until that has settled."""
    inverse, tamed = np.linalg.pinv(X), y
    for _ in range(100):
        fitted = X @ (inverse @ tamed)
        low, high = np.quantile(y - fitted, [0.25, 0.75])
        reach = 3 * (high - low)
        if reach <= 1e-9 * np.abs(tamed).mean():  # most values are tied
            break
        tamed = y.clip(fitted + low - reach, fitted + high + reach)
    return tamed


def _spread(values: Array) -> float:
    return float(values.std()) or 1.0


def _longitudinal(
    inputs: Sequence[MarkerInput],
    n: int,
    scales: Sequence[_Scales],
    uncorrelated: Pairs,
    errors: ErrorsInput | None,
    priors: Priors,
) -> Longitudinal:
    markers: list[Measurements | CrossProducts | Joined | Frailty] = []
    sigma_units, joined = [], []
    for k, (marker, scale) in enumerate(zip(inputs, scales, strict=False)):
        data = replace(marker.data, predictor=scale.rebase(marker.data.predictor))
        is_joined = errors is not None and k in errors.outcomes
        if data.family.has_sigma:
            y = scale.working if data.family.has_outliers or is_joined else data.y
            products = CrossProducts.of(replace(data, y=y), n)
            sigma_units.append(_within_subject_sd(products, scale.beta_start))
        if is_joined:
            joined.append((data, sigma_units.pop()))
            markers.append(Joined(data.family, data.p, data.q))
        else:
            markers.append(products if data.family.is_normal else data)
    markers += [Frailty()] * (len(scales) - len(inputs))

    random_basis = block_diag(*(scale.random_basis for scale in scales))
    sigma_unit = np.array(sigma_units)
    as_written = not priors.autoscale
    return Longitudinal(
        markers=tuple(markers),
        errors=build_errors(errors, joined, [m.q for m in markers], n, priors) if errors else None,
        n=n,
        betas=Coefficients(
            centre=np.concatenate([scale.betas.centre for scale in scales]),
            basis=block_diag(*(scale.betas.basis for scale in scales)),
            mean=np.concatenate([scale.betas.mean for scale in scales]),
            precision=np.concatenate([scale.betas.precision for scale in scales]),
        ),
        random_basis=random_basis,
        sigma_unit=sigma_unit,
        sigma_shape=priors.sigma_shape,
        sigma_rate=priors.sigma_rate / sigma_unit ** (2 * as_written),
        shapes_sd=priors.shapes_sd,
        D_prior=priors.on_covariance("D", np.diagonal(random_basis), uncorrelated),
    )


def _uncorrelated_pairs(
    blocks: Sequence[Sequence[int]], independent: Sequence[tuple[int, int]]
) -> Pairs:
    """Effects in different bar terms of one outcome, and those of independent outcomes."""
    labels = [(k, j) for k, sizes in enumerate(blocks) for j in range(len(sizes))]
    labels = [(k, j) for k, j in labels for _ in range(blocks[k][j])]
    return tuple(
        (row, column)
        for row, (outcome, block) in enumerate(labels)
        for column, other in enumerate(labels[:row])
        if (other[0] == outcome and other[1] != block) or (outcome, other[0]) in independent
    )


def _within_subject_sd(data: CrossProducts, beta: Array) -> float:
    """A rough σ: the scatter that is left when each subject has their own regression."""
    residual_Z = (data.yZ - np.tensordot(beta, data.XZ, axes=1)).T
    squares = data.yy + beta @ (data.XX @ beta - 2 * data.yX)
    values, vectors = np.linalg.eigh(data.ZZ.T)
    is_used = values > 1e-8 * values[:, -1:]
    explained = np.einsum("nqj,nq->nj", vectors, residual_Z)[is_used] ** 2 / values[is_used]
    left, df = squares - explained.sum(), data.size - is_used.sum()
    if df < 10 or left <= 1e-10 * squares:
        left, df = squares, data.size
    return float(np.sqrt(max(left, 0) / df)) or 1.0
