"""A model's posterior in coordinates where it is close to N(0, I).

A position is one flat vector. Its first part is an affine image of the parameters θ. Each later
part belongs to a site that is nearly normal given the earlier ones, such as the random effects:

    x = P⁻¹r + L⁻ᵀz,    L L' = P = P_model(θ) + H,    r = r_model(θ) + g + C parents

The model supplies the part that is exactly quadratic. (H, g, C) expand the rest about an anchor.
Last come the latent variables of t and skewed errors, which the model itself makes from noise.
This is a change of variables, so a poor anchor costs speed and never correctness.
"""

import math
import threading
from collections.abc import Iterable
from itertools import accumulate
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions.transforms import biject_to
from numpyro.handlers import substitute
from numpyro.infer.util import log_density

from pyjm.inference.conditional import unwhiten
from pyjm.model.joint import SKEWNESS, Model
from pyjm.model.linear import Array, combine

_HANDLERS = threading.Lock()  # NumPyro has one stack of them for all threads


class Expansion(NamedTuple):
    """For a site of n independent parts of size q, the score is about g + C parents - H x."""

    H: Array  # (q, q, n)
    g: Array  # (q, n)
    C: Array  # (parents, q, n)


class Frame(NamedTuple):
    """The change of variables. θ = centre + scale u."""

    centre: Array
    scale: Array
    expansions: dict[str, Expansion]


class Point(NamedTuple):
    position: Array
    log_density: Array
    gradient: Array
    values: (
        Array  # the sites' unconstrained values, laid out like the position; or a latent's noise
    )
    scores: dict[str, Array]  # the gradient of what each expansion stands in for
    reported: dict[str, Array]  # the model's deterministic sites

    @property
    def is_outside_domain(self) -> bool:
        """The density is zero here by definition, and not through an overflow."""
        return bool(self.log_density == -np.inf and np.isfinite(self.gradient).all())


class Layout:
    """Where each site lies in a position."""

    def __init__(self, model: Model) -> None:
        self.parents = model.nearly_normal
        self.latent = model.latent
        self.linear = sorted(set(model.start) - {*self.parents, *self.latent})
        names = [*self.linear, *self.parents, *self.latent]
        sizes = [model.start[name].size for name in names]
        self.spans = {
            name: slice(end - size, end)
            for name, size, end in zip(names, sizes, accumulate(sizes), strict=True)
        }
        self.shapes = {name: model.start[name].shape for name in names}
        self.size = sum(sizes)
        self.theta = slice(0, sum(sizes[: len(self.linear)]))
        of_subjects = sum(model.start[n].size for n in ("b", *self.latent) if n in self.spans)
        self.shared = slice(0, self.size - of_subjects)
        self.subjects = model.subjects
        self.non_normal = self.indices(model.non_normal)
        self.skewness = self.indices(name for name in SKEWNESS if name in self.spans)
        self.error_skewness = self.indices({"theta"} & self.spans.keys())

    def batch_shape(self, name: str) -> tuple[int, int]:
        """A nearly normal site's (q, n). A vector is a batch of one."""
        shape = self.shapes[name]
        return shape[0], math.prod(shape[1:])

    def sites(self, values: Array) -> dict[str, Array]:
        return {name: values[span].reshape(self.shapes[name]) for name, span in self.spans.items()}

    def indices(self, names: Iterable[str]) -> Array:
        return np.r_[slice(0, 0), *(self.spans[name] for name in names)]


@jax.jit
def evaluate(model: Model, frame: Frame, position: Array) -> Point:
    """The whitened log density and its gradient."""
    layout = Layout(model)
    # The gradient in a nudge of zero is the score of the site that it is added to.
    nudges = {name: jnp.zeros(layout.batch_shape(name)) for name in layout.parents}
    differentiate = jax.value_and_grad(_whitened_log_density, argnums=(2, 3), has_aux=True)
    (value, extras), (gradient, scores) = differentiate(model, frame, position, nudges)
    values, quadratic_scores, reported = extras
    scores = {name: scores[name] - quadratic_scores[name] for name in scores}
    return Point(position, value, gradient, values, scores, reported)


def _whitened_log_density(
    model: Model, frame: Frame, position: Array, nudges: dict[str, Array]
) -> tuple[Array, tuple[Array, dict[str, Array], dict[str, Array]]]:
    layout = Layout(model)
    later = [*layout.parents, *layout.latent]
    pieces = jnp.split(position, [layout.spans[name].start for name in later])
    theta = frame.centre + frame.scale @ pieces[0]
    cuts = [layout.spans[name].start for name in layout.linear[1:]]
    values = dict(zip(layout.linear, jnp.split(theta, cuts), strict=True))
    whitened = dict(zip(later, pieces[1:], strict=True))
    log_jacobians, quadratic_scores = [], {}

    def site_value(site: dict[str, Any]) -> Array | None:
        name = site["name"]
        if name in layout.linear:
            constrain = biject_to(site["fn"].support)
            x = constrain(values[name])
            log_jacobians.append(constrain.log_abs_det_jacobian(values[name], x).sum())
            return x
        if name in layout.parents:
            (P, r), (H, g, C) = site["infer"]["quadratic"], frame.expansions[name]
            parents = jnp.concatenate([theta[:0], *(values[n] for n in layout.parents[name])])
            z = whitened[name].reshape(g.shape)
            x, log_jacobian = unwhiten(P + H, r + g + combine(parents, C), z)
            log_jacobians.append(log_jacobian)
            values[name] = x.ravel()
            quadratic_scores[name] = r - (P * x[:, None]).sum(axis=0)
            return (x + nudges[name]).reshape(layout.shapes[name])
        if name in layout.latent:
            values[name] = whitened[name]
            x, log_jacobian = site["infer"]["from_normal"](
                values[name].reshape(layout.shapes[name])
            )
            log_jacobians.append(log_jacobian)
            return x
        return None

    with _HANDLERS:
        value, trace = log_density(substitute(model, substitute_fn=site_value), (), {}, {})
    reported = {name: s["value"] for name, s in trace.items() if s["type"] == "deterministic"}
    flat = jnp.concatenate([values[name] for name in layout.spans])
    return value + sum(log_jacobians), (flat, quadratic_scores, reported)
