"""A simulated fetal-growth study. No row describes a real pregnancy.

Its design, and the sizes of β, θ, ν, γ, α, δ and ν*, follow the summaries published by Kim and
Albert. The growth curves, the covariances and the shapes of the covariates are invented.

``python -m data.fetal_growth`` rewrites the files that ``pyjm.load_data("fetal")`` reads.
"""

from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import pandas as pd
from scipy.linalg import block_diag

from pyjm.model.binary_links import BinaryLink, binary_link
from pyjm.model.linear import Array
from pyjm.model.skews import HALF_NORMAL, SKEWS, Skew

OUTCOMES = ["BPD", "MAD", "FL"]
COVARIATES = ["Age", "BMI", "SGA", "Smoking"]
WEEKS = np.array([17.0, 25.0, 33.0, 37.0])  # when the visits are due
KNOTS = (18.86, 26.14, 33.71)
AT = 39  # the week whose deviations from the mean curves drive the event

CURVE = f"tps(ga, degree = 3, knots = c{KNOTS})"
FORMULAS = [f"{y} ~ {' + '.join(COVARIATES)} + {CURVE} + (ga | id)" for y in OUTCOMES]
EVENT_FORMULA = f"macrosomia ~ {' + '.join(COVARIATES)}"

_MEANS, _SDS = np.array([28.33, 21.51, 0.24, 6.78]), np.array([4.26, 3.17, 0.43, 7.15])
_SMOKERS = 0.65
_TRAINING = 0.6


@dataclass(frozen=True)
class Truth:
    """The parameters, as pyjm reports them for ``FORMULAS`` and ``EVENT_FORMULA``.

    Those that the chosen errors and link do not have are None.
    """

    skew: Skew | None  # of the errors
    link: BinaryLink
    betas: Array  # (3, 11): for each outcome the intercept, the covariates and the curve
    D: Array  # (3q, 3q): outcome by outcome, the effects on the first q columns of ``spline``
    Sigma: Array  # (4, 3, 3): one for each visit
    thetas: Array | None  # (3,)
    nu: float | None
    gammas: Array  # (5,), with the intercept
    alphas: Array  # (3,)
    delta: float | None
    nu_link: float | None

    def block(self, name: str) -> Array:
        """The true value of each column of ``fit.draws(name)``."""
        values = np.asarray(getattr(self, name), float)
        if name in ("D", "Sigma"):
            values = values[..., *np.tril_indices(values.shape[-1])]
        return values.ravel()

    def implied(self, times: Array = WEEKS) -> Array:
        """Cov(y) of a subject whose four visits are at ``times``, visit by visit: (12, 12)."""
        Z = np.vstack([np.kron(np.eye(3), row) for row in spline(times)[:, : len(self.D) // 3]])
        errors = self.Sigma
        if self.nu is not None:
            errors = errors / (self.nu - 2) if self.nu > 2 else np.full_like(errors, np.inf)
        if self.skew:
            errors = errors + np.diag(np.square(self.thetas) * self.skew.variance)
        return Z @ self.D @ Z.T + block_diag(*errors)


class Study(NamedTuple):
    scans: pd.DataFrame  # a row for each visit
    births: pd.DataFrame  # a row for each subject
    truth: Truth
    effects: Array  # (subjects, 3, q)
    linear_predictor: Array  # (subjects,)

    def probabilities(self) -> Array:
        """Each subject's chance of the event, given their true random effects."""
        truth = self.truth
        with jax.enable_x64(True):
            log_probability = jax.jit(truth.link.log_probability)
            return np.exp(log_probability(1, self.linear_predictor, truth.delta, truth.nu_link))


def spline(weeks: Array) -> Array:
    """An intercept and the columns of ``CURVE``, on a new last axis."""
    t = np.asarray(weeks, float)[..., None]
    return np.concatenate([t ** np.arange(4), np.maximum(t - KNOTS, 0) ** 3], axis=-1)


def simulate(
    subjects: int = 1474,
    seed: int = 0,
    *,
    tails: str = "t",
    skew: str | None = "half_normal",
    link: str = "t",
    link_skew: str | None = "half_normal",
    missed_visits: float = 0.05,
    missed_values: float = 0.01,
    **overrides: Any,
) -> Study:
    """Draw a study. With no arguments it is the one that pyjm ships.

    ``tails`` and ``skew`` are those of ``JointErrors``; ``link`` and ``link_skew`` are those of
    ``binary_fit``. ``overrides`` replace parameters of ``Truth``. Visits and single values are
    missed completely at random, but everyone keeps at least one value.
    """
    if tails not in ("normal", "t") or (skew is not None and skew not in SKEWS):
        raise ValueError(f"There are no errors with tails={tails!r} and skew={skew!r}.")
    if subjects < 1 or not (0 <= missed_visits < 1 and 0 <= missed_values < 1):
        raise ValueError("There must be a subject, and the missed shares must be in [0, 1).")
    truth = _truth(tails == "t", SKEWS.get(skew), binary_link(link, link_skew), overrides)
    # A stream for each part, so that another link leaves the scans as they were.
    of_design, of_errors, of_event = np.random.default_rng(seed).spawn(3)

    mothers = _mothers(subjects, of_design)
    x = mothers[COVARIATES].to_numpy(float)
    delay = 0.8 * of_design.standard_normal((subjects, 4)).clip(-2.4, 2.4)
    ga = (np.round(7 * (WEEKS + delay)) / 7).round(2)
    is_seen = of_design.random((subjects, 4, 1)) >= missed_visits
    is_seen = is_seen & (of_design.random((subjects, 4, 3)) >= missed_values)
    is_seen[~is_seen.any(axis=(1, 2)), 0] = True

    q = len(truth.D) // 3
    b = of_design.standard_normal((subjects, 3 * q)) @ np.linalg.cholesky(truth.D).T
    b = b.reshape(subjects, 3, q)
    on_covariates, on_spline = truth.betas[:, 1:5], np.delete(truth.betas, [1, 2, 3, 4], axis=1)
    mean = (x @ on_covariates.T)[:, None] + spline(ga) @ on_spline.T
    y = mean + spline(ga)[..., :q] @ b.transpose(0, 2, 1) + _errors(truth, subjects, of_errors)
    m = truth.gammas[0] + x @ truth.gammas[1:] + b @ spline(AT)[:q] @ truth.alphas
    event = m + _link_errors(truth, subjects, of_event) >= 0

    i, j = np.nonzero(is_seen.any(axis=2))
    scans = pd.DataFrame({"id": i + 1, "visit": j + 1, "ga": ga[i, j]})
    scans[OUTCOMES] = np.where(is_seen, y.round(2), np.nan)[i, j]
    births = mothers.assign(macrosomia=event.astype(np.int64))
    return Study(scans.merge(mothers, on="id"), births, truth, b, m)


def _mothers(n: int, rng: np.random.Generator) -> pd.DataFrame:
    def gamma(least: float, mean: float, variance: float) -> Array:
        return least + rng.gamma((mean - least) ** 2 / variance, variance / (mean - least), n)

    # The smokers' own mean and variance, which give the published ones over everyone.
    daily = _MEANS[3] / _SMOKERS
    spread = (_SDS[3] ** 2 + _MEANS[3] ** 2) / _SMOKERS - daily**2
    columns = {
        "id": np.arange(1, n + 1),
        "Age": gamma(14, _MEANS[0], _SDS[0] ** 2).round().astype(np.int64),
        "BMI": gamma(15, _MEANS[1], _SDS[1] ** 2).round(1),
        "SGA": (rng.random(n) < _MEANS[2]).astype(np.int64),
        "Smoking": ((rng.random(n) < _SMOKERS) * gamma(0, daily, spread)).round().astype(np.int64),
        "set": np.where(rng.permutation(n) < round(_TRAINING * n), "train", "test"),
    }
    return pd.DataFrame(columns)


def _errors(truth: Truth, n: int, rng: np.random.Generator) -> Array:
    """θ(ξ - Eξ) + ε, for each subject, visit and outcome."""
    errors = (np.linalg.cholesky(truth.Sigma) @ rng.standard_normal((n, 4, 3, 1)))[..., 0]
    if truth.nu is not None:
        errors /= np.sqrt(rng.chisquare(truth.nu, (n, 4, 1)))
    if truth.skew:
        errors += truth.thetas * (truth.skew.draw(rng, (n, 4, 3)) - truth.skew.mean)
    return errors


def _link_errors(truth: Truth, n: int, rng: np.random.Generator) -> Array:
    """δ(ψ - Eψ) + η, for each subject."""
    errors = rng.logistic(size=n) if truth.link.name == "logit" else rng.standard_normal(n)
    if truth.nu_link is not None:
        errors /= np.sqrt(rng.chisquare(truth.nu_link, n))
    if skew := truth.link.skew:
        errors += truth.delta * (skew.draw(rng, (n,)) - skew.mean)
    return errors


def _truth(has_tails: bool, skew: Skew | None, link: BinaryLink, overrides: dict) -> Truth:
    """Other errors keep the covariance of ``_SKEWED_T``, and other links its signal to noise."""
    names = [field.name for field in fields(Truth) if field.name not in ("skew", "link")]
    if strangers := sorted(overrides.keys() - set(names)):
        raise ValueError(f"Unknown parameters {strangers}. Choose from {names}.")
    base = _SKEWED_T

    def rescaled(size: Array, to: Skew | None) -> Array:
        return size * (HALF_NORMAL.variance / to.variance) ** 0.5 if to else None

    shapes = {
        "thetas": rescaled(base.thetas, skew),
        "nu": base.nu if has_tails else None,
        "delta": rescaled(base.delta, link.skew),
        "nu_link": base.nu_link if link.has_tails else None,
    }
    if idle := [name for name in overrides if name in shapes and shapes[name] is None]:
        raise ValueError(f"These errors and this link have no {idle[0]}.")
    given = {name: np.asarray(value, float)[()] for name, value in overrides.items()}
    truth = replace(base, skew=skew, link=link, **(shapes | given))
    ratio = link.scale(truth.delta, truth.nu_link) / base.link.scale(base.delta, base.nu_link)
    defaults = {
        "Sigma": base.Sigma * (max(truth.nu - 2, 1) if has_tails else 1) / (base.nu - 2),
        "gammas": base.gammas * ratio,
        "alphas": base.alphas * ratio,
    }
    return replace(truth, **(defaults | given))


def _skewed_t() -> Truth:
    """The published effects are per SD of a covariate, and our curves are in (week - 17) / 20."""

    def exchangeable(sds: Array, correlation: float) -> Array:
        return np.outer(sds, sds) * (correlation + (1 - correlation) * np.eye(len(sds)))

    def per_unit(intercept: Array, per_sd: Array) -> Array:
        slopes = np.asarray(per_sd) / _SDS
        return np.column_stack([intercept - slopes @ _MEANS, slopes])

    # Row k holds ((week - 17) / 20)^k as a cubic in the week.
    powers = [np.polynomial.polynomial.polypow([-17 / 20, 1 / 20], k) for k in range(4)]
    in_weeks = np.array([np.pad(power, (0, 4 - len(power))) for power in powers])
    curves = np.array([[39, 66, -3, -9.5], [36, 71, 2, -3], [23, 60, -12, -1]]) @ in_weeks
    betas = [
        [-0.029, -0.099, 0.041, 0.051],
        [0.122, 0.126, -0.048, 0.074],
        [-0.069, 0.067, 0.042, -0.064],
    ]
    sds = np.array([1.2, 2.3, 1.5, 4.1, 1.0, 1.4])
    D = np.outer(sds, sds) * np.kron(exchangeable([1, 1, 1], 0.5), exchangeable([1, 1], 0.3))
    lines = np.kron(np.eye(3), in_weeks[:2, :2])
    return Truth(
        skew=HALF_NORMAL,
        link=binary_link("t", "half_normal"),
        betas=np.hstack([per_unit(curves[:, 0], betas), curves[:, 1:], np.zeros((3, 3))]),
        D=lines.T @ D @ lines,
        Sigma=np.array([c**2 * exchangeable([1.6, 1.7, 1.4], 0.25) for c in (1, 1.2, 1.5, 1.7)]),
        thetas=np.array([-0.072, -1.983, 1.243]),
        nu=3.924,
        gammas=per_unit(-17.299, [[1.062, 0.986, -3.368, -1.173]])[0],
        alphas=np.array([0.989, 1.583, -0.022]),
        delta=-21.619,
        nu_link=1.461,
    )


_SKEWED_T = _skewed_t()


if __name__ == "__main__":
    study, folder = simulate(), Path(__file__).parent.parent / "pyjm" / "data"
    measured = study.scans[["id", "visit", "ga", *OUTCOMES]]
    measured.to_csv(folder / "simulated_scans.csv", index=False, lineterminator="\n")
    study.births.to_csv(folder / "simulated_births.csv", index=False, lineterminator="\n")
