"""The hyperparameters that a user can set. docs/model.md gives the priors in equations."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from numbers import Real
from typing import Any

import numpy as np

from pyjm.errors import InputError, check_switch, listing, unknown
from pyjm.model.families import Shape
from pyjm.model.linear import Array

# How the settings of a mixed model alone begin.
_MIXED = ("autoscale", "normal", "betas", "sigma", "shapes", "D")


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
            if name not in values:
                raise unknown("prior", name, values)
            check = {bool: _switch, float: _positive}.get(type(values[name]), _named_normals)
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

    def in_force(self, with_event: bool) -> dict[str, Any]:
        settings = asdict(self)
        return (
            settings if with_event else {n: settings[n] for n in settings if n.startswith(_MIXED)}
        )

    def describe(
        self, with_event: bool, with_tve: bool, with_spline: bool, shapes: Sequence[Shape]
    ) -> list[str]:
        shrunk = (
            f"N(0, tau psi) with 1/tau ~ gamma({self.global_shape:g}, {self.global_rate:g}) and "
            f"1/psi ~ gamma({self.local_shape:g}, {self.local_rate:g})"
        )
        lines = [
            "On standardised data:" if self.autoscale else "In the data's own units:",
            f"  betas ~ N(0, {self.betas_var:g}); "
            f"sigma^2 ~ inverse gamma({self.sigma_shape:g}, {self.sigma_rate:g})",
            f"  D: StdDev ~ half-t({self.D_df:g}, {self.D_scale:g}); Corr ~ LKJ({self.D_lkj:g})",
        ]
        lines += dict.fromkeys(
            f"  {s.u.format(s.name)} ~ N({s.centre:g}, {self.shapes_sd:g}^2)" for s in shapes
        )
        if with_event:
            gammas = shrunk if self.shrink_gammas else f"N(0, {self.gammas_var:g})"
            alphas = shrunk if self.shrink_alphas else f"N(0, {self.alphas_var:g})"
            lines.append(f"  gammas ~ {gammas}; alphas ~ {alphas}")
        if with_spline:
            lines += [
                f"  baseline smoothing ~ gamma({self.baseline_shape:g}, rate) up to about "
                f"{self.baseline_max:g}; rate ~ gamma({self.baseline_hyper_shape:g}, "
                f"{self.baseline_hyper_rate:g})",
            ]
        if with_tve:
            lines.append(f"  tve smoothing ~ gamma({self.tve_shape:g}, {self.tve_rate:g})")
        named = [f"  {name} ~ N({m:g}, {sd:g}^2)" for name, (m, sd) in self.normal.items()]
        return lines + ["By name, in the data's own units:"] * bool(named) + named

    def stated(self, names: Sequence[str], variance: float) -> tuple[Array, Array]:
        """Each coefficient's prior mean and sd in the user's units; NaN where it is autoscaled."""
        default = (np.nan, np.nan) if self.autoscale else (0.0, math.sqrt(variance))
        mean, sd = np.reshape([self.normal.get(name, default) for name in names], (-1, 2)).T
        return mean, sd


def _is_number(value: Any) -> bool:
    return isinstance(value, Real) and not isinstance(value, bool) and math.isfinite(value)


def _switch(name: str, value: Any) -> Any:
    check_switch(f"The prior setting {name!r}", value)
    return bool(value)


def _positive(name: str, value: Any) -> Any:
    if not (_is_number(value) and value > 0):
        raise InputError(f"The prior setting {name!r} must be a positive number, not {value!r}.")
    return float(value)


def _named_normals(name: str, value: Any) -> Any:
    def is_normal(pair: Any) -> bool:
        is_pair = isinstance(pair, tuple | list) and len(pair) == 2
        return is_pair and all(map(_is_number, pair)) and pair[1] > 0

    if not (isinstance(value, Mapping) and all(map(is_normal, value.values()))):
        raise InputError(
            f"The prior setting {name!r} must map coefficient names to (mean, sd) with a "
            f'positive sd, such as {{"age": (0.04, 0.01)}}, not {value!r}.'
        )
    return {key: (float(mean), float(sd)) for key, (mean, sd) in value.items()}
