"""Find the frame that whitens a model's posterior.

Rounds alternate between the random effects and the shared parameters. Each goes to the mode in
the current coordinates and expands the log density there, by differences of its gradient.
"""

import jax
import numpy as np

from pyjm.errors import InputError
from pyjm.inference.density import Expansion, Frame, Layout, Point
from pyjm.inference.target import Target
from pyjm.inference.threads import in_threads
from pyjm.model.joint import Model
from pyjm.model.linear import Array
from pyjm.model.transforms import OUTSIDE_DOMAIN

NUDGE = 1e-4  # of a posterior standard deviation
_MAX_ROUNDS = 25
_ROUNDS_IF_REFRAMED = 3  # the warm-up goes on from there
_SETTLED = 1.0  # in posterior SDs: a round that moves nothing further than this is the last
_WIDEST = 2.0  # the largest standard deviation that any direction of θ is given


def anchor(model: Model, device: jax.Device, rng: np.random.Generator, chains: int = 1) -> Target:
    """The model's posterior, in coordinates that make it close to N(0, I)."""
    target = Target(model.without_domain(), _first_frame(model), device)
    layout = target.layout
    target.compile(chains)
    if not np.isfinite(target.at(np.zeros(layout.size)).log_density):
        raise InputError(
            "The model's density overflows at the starting values. Look for an offset, a count "
            "or a term in trans_funs that is extremely large."
        )
    # At z = 0 alone, α could grow without bound by making use of effects that have no noise.
    noise = rng.standard_normal(layout.size - layout.shared.stop)
    noise[layout.indices(layout.latent) - layout.shared.stop] = 0
    previous, offset = -np.inf, np.zeros(layout.shared.stop)
    with np.errstate(all="ignore"):
        for round_ in range(_ROUNDS_IF_REFRAMED if len(layout.non_normal) else _MAX_ROUNDS):
            target = _expand_random_effects(target)
            mode, height = _shared_mode(target, noise)
            target = _expand_shared(target, mode, noise)
            moved = np.minimum(np.abs(mode), np.abs(mode - offset)).max()
            if (round_ > 0 and moved < _SETTLED) or abs(height - previous) < 0.5:
                break
            # The hazard's expansion ignores its pull on b, so its mode keeps an offset of order √n.
            previous, offset[layout.theta.stop :] = height, mode[layout.theta.stop :]
        frame = _expand_random_effects(target).frame
    target = Target(model, frame, device)
    _check_domain(target, rng)
    return target


def _check_domain(target: Target, rng: np.random.Generator) -> None:
    """A term may be ≤ 0 in the posterior's far tail, which the chains then never enter."""
    draws = [target.at(rng.standard_normal(target.layout.size)) for _ in range(10)]
    if sum(point.is_outside_domain for point in draws) > 2:
        raise InputError(OUTSIDE_DOMAIN)


def _first_frame(model: Model) -> Frame:
    """With standardised designs, each subject gives about one unit of information."""
    layout = Layout(model)
    subjects, expansions = layout.subjects, {}
    for name, parents in layout.parents.items():
        q, n = layout.batch_shape(name)
        H = np.eye(q)[..., None].repeat(n, axis=-1) * subjects / n
        C = np.zeros((len(layout.indices(parents)), q, n))
        expansions[name] = Expansion(H, np.zeros((q, n)), C)
    centre = np.concatenate([model.start[name] for name in layout.linear])
    return Frame(centre, np.eye(len(centre)) / np.sqrt(subjects), expansions)


def _expand_random_effects(target: Target) -> Target:
    layout = target.layout
    if "b" not in layout.spans:
        return target
    span, (q, n) = layout.spans["b"], layout.batch_shape("b")
    # Subjects are independent given the rest, so one nudge serves all of them.
    nudges = np.zeros((q, layout.size))
    nudges[:, span] = np.eye(q).repeat(n, axis=1) * NUDGE
    point = target.at(np.zeros(layout.size))
    for steps_left in reversed(range(10)):
        own = _slopes(point, in_threads(target.at, point.position + nudges))
        curvature = positive_definite(-own.gradient[:, span].reshape(q, q, n).T, floor=1e-3)
        gradient = point.gradient[span].reshape(q, n)
        step = np.linalg.solve(curvature, gradient.T[..., None])[..., 0].T
        if np.abs(step).max() < 0.1 or not steps_left:
            break
        point = _damped_step(target, point, step)
    parents = layout.indices(layout.parents["b"])
    others = in_threads(lambda j: target.at(nudged(point.position, j)), parents)
    expansion = _expansion(layout, "b", point, own, _slopes(point, others))
    return target.in_frame(
        target.frame._replace(expansions=target.frame.expansions | {"b": expansion})
    )


def _damped_step(target: Target, point: Point, step: Array) -> Point:
    """Take a Newton step in z, halving it for each subject whose mode it overshoots by far."""
    span = target.layout.spans["b"]

    def ascent(at: Point) -> Array:
        return (at.gradient[span].reshape(step.shape) * step).sum(axis=0)

    for _ in range(30):
        position = point.position.copy()
        position[span] += step.ravel()
        moved = target.at(position)
        overshoots = ~(ascent(moved) >= -0.5 * ascent(point) - 1e-6)
        if not overshoots.any():
            return moved
        step = np.where(overshoots, step / 2, step)
    return point


def _averaged(target: Target, shared: Array, noise: Array) -> Point:
    """The mean of everything at an antithetic pair of random effects.

    Tails and skewness stay where they start, as if they were N(0, I): the warm-up finds them.
    """
    held = target.layout.non_normal
    free = np.where(np.isin(np.arange(len(shared)), held), 0, shared)
    up, down = target.at(np.r_[free, noise]), target.at(np.r_[free, -noise])
    point = jax.tree.map(lambda a, b: (a + b) / 2, up, down)
    point.gradient[held] = -shared[held]
    return point


def _shared_mode(target: Target, noise: Array) -> tuple[Array, float]:
    """Quasi-Newton steps from the frame's origin; also the density at that origin.

    SciPy's line searches give up at an overflow, which the first step often meets.
    """
    size = target.layout.shared.stop
    # The expansions hold only near where they were made.
    reach = np.sqrt(target.layout.subjects)
    origin = point = _averaged(target, np.zeros(size), noise)
    covariance = np.eye(size)
    for _ in range(25):
        u, gradient = point.position[:size], point.gradient[:size]
        if not np.abs(gradient).max() > 0.05 or np.abs(u).max() > reach:
            break
        step = covariance @ gradient
        step /= max(1, 2 * np.abs(step).max() / reach)
        for _ in range(30):
            moved = _averaged(target, u + step, noise)
            if moved.log_density >= point.log_density + 0.1 * gradient @ step:
                break
            step /= 2
        else:
            break
        change, point = gradient - moved.gradient[:size], moved
        if step @ change > 0:  # the BFGS update
            keep = np.eye(size) - np.outer(step, change) / (step @ change)
            covariance = keep @ covariance @ keep.T + np.outer(step, step) / (step @ change)
    return point.position[:size], float(origin.log_density)


def _expand_shared(target: Target, mode: Array, noise: Array) -> Target:
    layout, frame = target.layout, target.frame
    point = _averaged(target, mode, noise)
    others = in_threads(lambda j: _averaged(target, nudged(mode, j), noise), range(len(mode)))
    slopes = _slopes(point, others)

    expansions = dict(frame.expansions)
    for name in layout.parents.keys() - {"b"}:
        own, others = layout.spans[name], layout.indices(layout.parents[name])
        expansions[name] = _expansion(
            layout, name, point, _rows(slopes, own), _rows(slopes, others)
        )

    # θ's marginal covariance, with the other shared sites free to follow it.
    covariance = np.linalg.inv(positive_definite(-slopes.gradient[:, layout.shared], floor=1e-3))
    covariance = frame.scale @ covariance[layout.theta, layout.theta] @ frame.scale.T
    scale = symmetric_root(covariance)
    return target.in_frame(Frame(point.values[layout.theta], scale, expansions))


def symmetric_root(covariance: Array) -> Array:
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(variances.clip(1e-30, _WIDEST**2)) @ axes.T


def _expansion(layout: Layout, name: str, point: Point, own: Point, others: Point) -> Expansion:
    """(H, g, C) from how a site's value and score move with its own and its parents' nudges."""
    span, parents = layout.spans[name], layout.indices(layout.parents[name])
    q, n = layout.batch_shape(name)
    H = -np.linalg.solve(
        own.values[:, span].reshape(q, q, n).transpose(2, 0, 1), own.scores[name].transpose(2, 0, 1)
    )
    # A parent moves the score directly, and also by moving the site.
    moved = others.values[:, span].reshape(-1, q, n)
    direct = others.scores[name] + np.einsum("nij,pjn->pin", H, moved)
    C = np.linalg.solve(others.values[:, parents], direct.reshape(len(parents), q * n))
    H, C = positive_definite(H, floor=0).T, C.reshape(-1, q, n)
    x = point.values[span].reshape(q, n)
    g = point.scores[name] + (H * x).sum(axis=1) - np.tensordot(point.values[parents], C, axes=1)
    return Expansion(np.ascontiguousarray(H), g, C)


def nudged(position: Array, j: int) -> Array:
    return position + NUDGE * (np.arange(len(position)) == j)


def _slopes(point: Point, others: list[Point]) -> Point:
    """Forward differences of everything, with the nudges on the first axis."""
    return jax.tree.map(
        lambda x, *moved: (np.reshape(moved, (len(moved), *x.shape)) - x) / NUDGE, point, *others
    )


def _rows(slopes: Point, rows: slice | Array) -> Point:
    return jax.tree.map(lambda x: x[rows], slopes)


def positive_definite(matrices: Array, floor: float) -> Array:
    """Symmetric matrices like the given ones, with the signs of their eigenvalues dropped."""
    symmetric = np.nan_to_num(matrices + matrices.swapaxes(-1, -2), posinf=0, neginf=0) / 2
    values, vectors = np.linalg.eigh(symmetric)
    return vectors * np.abs(values).clip(floor)[..., None, :] @ vectors.swapaxes(-1, -2)
