"""The hyperparameters that a user can set. docs/model.md gives the priors in equations."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pyjm.errors import InputError, check_switch, listing, unknown
from pyjm.model.covariance import CovariancePrior, Pairs
from pyjm.model.families import Shape
from pyjm.model.linear import Array

_OF_ANY_EVENT = ("gammas", "alphas", "shrink", "global", "local")
# The parts that a model can have, and how the names of their settings begin.
PARTS = {
    "markers": ("betas", "sigma", "shapes", "D"),
    "errors": ("Sigma",),
    "tails": ("nu_shape", "nu_rate"),
    "skew": ("thetas",),
    "hazard": (*_OF_ANY_EVENT, "baseline", "tve"),
    "spline": (),
    "tve": (),
    "binary": _OF_ANY_EVENT,
    "link_tails": ("nu_link",),
    "link_skew": ("delta",),
}
# A yes/no outcome cannot rule out an all but perfect predictor, so its prior has to.
BINARY_DEFAULTS = {"gammas_var": 25.0, "alphas_var": 25.0}


@dataclass(frozen=True)
class Priors:
    """With ``autoscale`` these apply to standardised data; ``normal`` is in the user's units."""

    autoscale: bool = True
    # β, γ and α ~ N(0, var)
    betas_var: float = 1000.0
    gammas_var: float = 1000.0
    alphas_var: float = 1000.0
    # {coefficient: (mean, sd)}, in place of the above
    normal: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    # σ² ~ inverse gamma(shape, rate)
    sigma_shape: float = 0.01
    sigma_rate: float = 0.01
    # The log or logit of each of a family's shapes ~ N(its centre, sd²)
    shapes_sd: float = 3.0
    # D: standard deviations ~ half-t(df, scale), correlations ~ LKJ(lkj)
    D_df: float = 3.0
    D_scale: float = 2.5
    D_lkj: float = 1.5
    # (df, scale) for an inverse Wishart(df, scale I), in place of the above
    D_wishart: tuple[float, float] | None = None
    # Joint errors: Σ_j / ν has priors like those of D, θ ~ N(0, var), and ν ~ gamma, above 1
    Sigma_df: float = 3.0
    Sigma_scale: float = 2.5
    Sigma_lkj: float = 1.5
    Sigma_wishart: tuple[float, float] | None = None
    thetas_var: float = 9.0
    nu_shape: float = 1.0
    nu_rate: float = 0.1
    # A binary link: δ ~ N(0, var), and ν* ~ gamma, above 1
    delta_var: float = 100.0
    nu_link_shape: float = 1.0
    nu_link_rate: float = 1.0
    # The log baseline hazard's level and trend ~ N(0, var). Its smoothing parameter
    # τ ~ gamma(shape, δ) with δ ~ gamma(hyper_shape, hyper_rate), tapered off past max.
    baseline_var: float = 1000.0
    baseline_shape: float = 1.0
    baseline_hyper_shape: float = 0.001
    baseline_hyper_rate: float = 0.001
    baseline_max: float = 1e6
    # Shrinkage: coefficient s ~ N(0, τ ψ_s), 1/τ ~ gamma(global), 1/ψ_s ~ gamma(local)
    shrink_alphas: bool = False
    shrink_gammas: bool = False
    global_shape: float = 0.1
    global_rate: float = 0.1
    local_shape: float = 1.0
    local_rate: float = 0.01
    # The smoothing parameter of each tve() ~ gamma(shape, rate)
    tve_shape: float = 1.0
    tve_rate: float = 0.005

    def updated(self, settings: Mapping[str, Any] | None) -> "Priors":
        """These priors with a user's settings checked and laid over them."""
        if not isinstance(settings, Mapping | None):
            raise InputError('priors must be a dict, such as {"autoscale": False}.')
        values = asdict(self)
        for name, value in (settings or {}).items():
            if name in ("penalty_alphas", "penalty_gammas"):
                own = name.replace("penalty", "shrink")
                raise InputError(f'{name!r} is R\'s name. Write priors={{"{own}": True}}.')
            if name not in values:
                raise unknown("prior", name, values)
            check = _CHECKS.get(type(getattr(Priors(), name)), _named_normals)
            values[name] = check(name, value)
        return Priors(**values)

    def check_names(self, coefficients: Sequence[str]) -> None:
        """Every named prior must find exactly one coefficient."""
        if repeated := {name for name in coefficients if coefficients.count(name) > 1}:
            raise InputError(
                f"Two coefficients would be called {listing(repeated)}. Rename a column."
            )
        for name in self.normal:
            if name not in coefficients:
                raise unknown("coefficient in priors['normal']", name, coefficients)

    def in_force(self, parts: Collection[str]) -> dict[str, Any]:
        """The settings that bear on a model with these ``PARTS``."""
        starts = ("autoscale", "normal", *(start for part in parts for start in PARTS[part]))
        return {name: value for name, value in asdict(self).items() if name.startswith(starts)}

    def describe(self, parts: Collection[str], shapes: Sequence[Shape]) -> list[str]:
        shrunk = (
            f"N(0, tau psi) with 1/tau ~ gamma({self.global_shape:g}, {self.global_rate:g}) and "
            f"1/psi ~ gamma({self.local_shape:g}, {self.local_rate:g})"
        )
        gammas = shrunk if self.shrink_gammas else f"N(0, {self.gammas_var:g})"
        alphas = shrunk if self.shrink_alphas else f"N(0, {self.alphas_var:g})"
        of_event = f"gammas ~ {gammas}" + f"; alphas ~ {alphas}" * ("markers" in parts)
        sigma = f"; sigma^2 ~ inverse gamma({self.sigma_shape:g}, {self.sigma_rate:g})"
        scatter = "Sigma / nu" if "tails" in parts and not self.Sigma_wishart else "Sigma"
        by_part = {
            "markers": [
                f"betas ~ N(0, {self.betas_var:g})" + sigma * ("errors" not in parts),
                _covariance_line("D", self.D_df, self.D_scale, self.D_lkj, self.D_wishart),
                *(f"{s.u.format(s.name)} ~ N({s.centre:g}, {self.shapes_sd:g}^2)" for s in shapes),
            ],
            "errors": [
                _covariance_line(
                    scatter, self.Sigma_df, self.Sigma_scale, self.Sigma_lkj, self.Sigma_wishart
                )
            ],
            "tails": [f"nu ~ gamma({self.nu_shape:g}, {self.nu_rate:g}), above 1"],
            "skew": [
                f"thetas ~ N(0, {self.thetas_var:g})"
                + ", in units of the errors' scale" * self.autoscale
            ],
            "hazard": [of_event],
            "spline": [
                f"baseline smoothing ~ gamma({self.baseline_shape:g}, rate) up to about "
                f"{self.baseline_max:g}; rate ~ gamma({self.baseline_hyper_shape:g}, "
                f"{self.baseline_hyper_rate:g})"
            ],
            "tve": [f"tve smoothing ~ gamma({self.tve_shape:g}, {self.tve_rate:g})"],
            "binary": [of_event + ", in units of the link's scale" * self.autoscale],
            "link_tails": [
                f"nu_link ~ gamma({self.nu_link_shape:g}, {self.nu_link_rate:g}), above 1"
            ],
            "link_skew": [f"delta ~ N(0, {self.delta_var:g})"],
        }
        lines = dict.fromkeys(line for part in PARTS if part in parts for line in by_part[part])
        named = [f"  {name} ~ N({m:g}, {sd:g}^2)" for name, (m, sd) in self.normal.items()]
        return [
            "On standardised data:" if self.autoscale else "In the data's own units:",
            *(f"  {line}" for line in lines),
            *["By name, in the data's own units:"] * bool(named),
            *named,
        ]

    def on_covariance(self, name: str, units: Array, uncorrelated: Pairs = ()) -> CovariancePrior:
        """For ``"D"`` or ``"Sigma"``, whose variables are standardised by these units."""
        df, scale, lkj, wishart = (
            getattr(self, f"{name}_{setting}") for setting in ("df", "scale", "lkj", "wishart")
        )
        if wishart:
            df, scale, lkj = wishart[0], math.sqrt(wishart[1]), None
            if df <= len(units) - 1:
                raise InputError(
                    f"The prior {name}_wishart is improper with df = {df:g}: {name} has "
                    f"{len(units)} rows, so df must be more than {len(units) - 1}."
                )
        return CovariancePrior(uncorrelated, df, scale / units ** (not self.autoscale), lkj)

    def stated(self, names: Sequence[str], variance: float) -> tuple[Array, Array]:
        """Each coefficient's prior mean and sd in the user's units; NaN where it is autoscaled."""
        default = (np.nan, np.nan) if self.autoscale else (0.0, math.sqrt(variance))
        mean, sd = np.reshape([self.normal.get(name, default) for name in names], (-1, 2)).T
        return mean, sd


def _covariance_line(
    name: str, df: float, scale: float, lkj: float, wishart: tuple[float, float] | None
) -> str:
    if wishart:
        return f"{name} ~ inverse Wishart({wishart[0]:g}, {wishart[1]:g} I)"
    return f"{name}: StdDev ~ half-t({df:g}, {scale:g}); Corr ~ LKJ({lkj:g})"


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _switch(name: str, value: Any) -> Any:
    check_switch(f"The prior setting {name!r}", value)
    return bool(value)


def _positive(name: str, value: Any) -> Any:
    if not (_is_number(value) and value > 0):
        raise InputError(f"The prior setting {name!r} must be a positive number, not {value!r}.")
    return float(value)


def _has_positive_scale(pair: Any) -> bool:
    is_pair = isinstance(pair, tuple | list) and len(pair) == 2
    return is_pair and all(map(_is_number, pair)) and pair[1] > 0


def _wishart(name: str, value: Any) -> Any:
    if not (value is None or _has_positive_scale(value)):
        raise InputError(
            f"The prior setting {name!r} must be (df, scale) with a positive scale, such as "
            f"(7, 0.1), or None; not {value!r}."
        )
    return value and (float(value[0]), float(value[1]))


def _named_normals(name: str, value: Any) -> Any:
    if not (isinstance(value, Mapping) and all(map(_has_positive_scale, value.values()))):
        raise InputError(
            f"The prior setting {name!r} must map coefficient names to (mean, sd) with a "
            f'positive sd, such as {{"age": (0.04, 0.01)}}, not {value!r}.'
        )
    return {key: (float(mean), float(sd)) for key, (mean, sd) in value.items()}


_CHECKS = {bool: _switch, float: _positive, type(None): _wishart}
