"""Long trajectories for a skewed or heavy-tailed link, with the markers' parameters held.

Yes/no outcomes say little about δ and ν*, so these range over many times the spread that the
coefficients and the latent weights leave them. A step of the link alone costs a small part of a
whole one.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyjm.inference import hmc, signs
from pyjm.inference.anchor import symmetric_root
from pyjm.inference.density import Frame, Layout, Point
from pyjm.inference.target import Target
from pyjm.model.joint import Model
from pyjm.model.linear import Array

_DURATION, _CROSSING = 6.0, 25.0
_MAX_CROSSING = 80  # steps
_NO_VALLEY = 0.05  # the share of draws near δ = 0 past which trajectories cross unaided


@dataclass(frozen=True)
class LinkMove:
    """A Gibbs step. It is exact because the whitening of b does not depend on such a link."""

    model: Model
    target: Target  # of the link alone
    tuning: hmc.Tuning
    crossings: float = 1.0  # for each trajectory, on average
    acceptance: list[float] | None = None  # for the warm-up to read; chains add in any order

    @classmethod
    def of(cls, model: Model, whole: Target, step_size: float) -> "LinkMove":
        """For a frame that whitens θ given the latent variables."""
        alone = model.link_alone(model.start)
        places = whole.layout.indices(Layout(alone).linear)
        inverse = np.linalg.inv(whole.frame.scale)[:, places]
        scale = symmetric_root(np.linalg.inv(inverse.T @ inverse))
        expansions = {name: whole.frame.expansions[name] for name in alone.nearly_normal}
        target = Target(alone, Frame(whole.frame.centre[places], scale, expansions), whole.device)
        return cls(model, target, hmc.Tuning(step_size, _DURATION, np.ones(target.layout.size)))

    def suited_to(self, whole: Target, draws: Array) -> "LinkMove":
        """With few crossings, if some (chains, draws, θ) values show no valley about δ = 0."""
        u = draws[..., np.setdiff1d(whole.layout.skewness, whole.layout.error_skewness)]
        width = self.target.frame.scale.diagonal()[self.target.layout.skewness]
        is_level = (np.abs(u) < width / 2).sum() > _NO_VALLEY * u.size
        return replace(self, crossings=0.1 if is_level else 1.0)

    def __call__(self, whole: Target, point: Point, rng: np.random.Generator) -> Point:
        alone = self.target.of_model(self.model.link_alone(whole.layout.sites(point.values)))
        theta, places = alone.layout.theta, whole.layout.indices(alone.layout.spans)
        # Past θ, the two have the same coordinates.
        start = alone.same_as(
            point._replace(position=point.position[places], values=point.values[places])
        )
        (result,) = hmc.transitions(alone, self.tuning, [hmc.Chain(start, rng)])
        if self.acceptance is not None:
            self.acceptance.append(result.acceptance)
        end = result.point
        if len(alone.layout.skewness) and rng.uniform() < self.crossings:
            (j,) = alone.layout.skewness
            steps = min(round(_CROSSING / self.tuning.step_size) + 1, _MAX_CROSSING)
            end = signs.carry(j, self.tuning.step_size, steps, alone, end, rng)
        position = whole.with_theta(point, places[theta], end.values[theta])
        position[places[theta.stop :]] = end.position[theta.stop :]
        return whole.at(position)
