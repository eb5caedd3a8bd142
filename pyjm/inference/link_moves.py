"""Long trajectories for a skewed or heavy-tailed link, with the markers' parameters held.

Yes/no outcomes say little about δ and ν*, so these range over many times the spread that the
coefficients and the latent weights leave them. A step of the link alone costs a twentieth of a
whole one.
"""

from dataclasses import dataclass, replace

import numpy as np

from pyjm.inference import hmc
from pyjm.inference.anchor import symmetric_root
from pyjm.inference.density import Frame, Layout, Point
from pyjm.inference.target import Target
from pyjm.model.joint import Model

_DURATION = 6.0
_CROSSING = 80  # steps
_UNSTOPPABLE = 1e20  # a momentum that no force changes


@dataclass(frozen=True)
class LinkMove:
    """A Gibbs step. It is exact because the whitening of b does not depend on such a link."""

    model: Model
    target: Target  # of the link alone
    tuning: hmc.Tuning

    @classmethod
    def of(cls, model: Model, whole: Target, step_size: float) -> "LinkMove":
        """For a frame that whitens θ given the latent variables."""
        alone = model.link_alone(model.start)
        layout = Layout(alone)
        places = whole.layout.indices(layout.linear)
        inverse = np.linalg.inv(whole.frame.scale)[:, places]
        # δ keeps a coordinate to itself.
        is_delta = np.isin(np.arange(len(places)), layout.skewness)
        scale = symmetric_root(np.linalg.inv(inverse.T @ inverse * (is_delta == is_delta[:, None])))
        expansions = {name: whole.frame.expansions[name] for name in alone.nearly_normal}
        target = Target(alone, Frame(whole.frame.centre[places], scale, expansions), whole.device)
        return cls(model, target, hmc.Tuning(step_size, _DURATION, np.ones(target.layout.size)))

    def with_step_size(self, step_size: float) -> "LinkMove":
        return replace(self, tuning=replace(self.tuning, step_size=step_size))

    def __call__(
        self, whole: Target, point: Point, rng: np.random.Generator
    ) -> tuple[Point, hmc.Transition]:
        alone = self.target.of_model(self.model.link_alone(whole.layout.sites(point.values)))
        theta, frame = alone.layout.theta, alone.frame
        places = whole.layout.indices(alone.layout.spans)
        # Past θ, the two have the same coordinates.
        start = point.position[places]
        start[theta] = np.linalg.solve(frame.scale, point.values[places[theta]] - frame.centre)
        result = hmc.transition(alone, self.tuning, hmc.Chain(alone.at(start), rng))
        end = result.point
        for j in alone.layout.skewness:
            end = _carried_across(alone, self.tuning.step_size, end, j, rng)
        position = whole.with_theta(point, places[theta], end.values[theta])
        position[places[theta.stop :]] = end.position[theta.stop :]
        return whole.at(position), result


@np.errstate(all="ignore")
def _carried_across(
    target: Target, step_size: float, point: Point, j: int, rng: np.random.Generator
) -> Point:
    """A Metropolis step that takes δ to -δ at a steady pace, while the rest follows its dynamics.

    The posterior often has a mode at each sign. Done slowly, the crossing gives back the energy
    that the valley between them took (Nilmeier et al. 2011, PNAS 108:E1009).
    """
    momentum = rng.standard_normal(len(point.position))
    squeeze, steps = hmc.squeeze(step_size), np.full_like(momentum, step_size)
    push = momentum * squeeze
    push[j] = _UNSTOPPABLE
    steps[j] = -2 * point.values[j] / target.frame.scale[j, j] / _CROSSING / _UNSTOPPABLE
    end, last = target.leapfrog((point.position, point.gradient, push, steps), _CROSSING)
    gain = hmc.energy(point, np.delete(momentum, j)) - hmc.energy(end, np.delete(last, j) / squeeze)
    return end if np.log(rng.uniform()) < gain else point
