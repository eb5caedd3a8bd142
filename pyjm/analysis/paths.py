"""One subject's future: from their cumulative hazards to the chance of each event and state."""

from dataclasses import dataclass

import numpy as np

from pyjm.analysis.states import occupancy
from pyjm.design.hazard import HazardModel
from pyjm.inference.effects import Effects
from pyjm.model.linear import Array


@dataclass(frozen=True)
class Path:
    """One subject's future, for each of a weighted sample of (θ, b)."""

    hazard: HazardModel
    state: int  # where they are now
    times: Array  # the landmark, and the end of each panel
    increments: Array  # (transitions, panels, samples) of the cumulative hazards
    effects: Effects

    @property
    def _ends(self) -> Array:
        process = self.hazard.process
        return np.array(
            [[process.states.index(s) for s in (t.source, t.target)] for t in process.transitions]
        ).T

    def first_event(self) -> Array:
        """P(no event yet), then each transition's cumulative incidence as the next event."""
        is_open = self._ends[0] == self.state
        targets = 1 + np.arange(len(is_open))
        return occupancy(
            self.increments * is_open[:, None, None], 0 * targets, targets, 0, len(targets) + 1
        )

    def states(self) -> Array:
        """P(being in each state)."""
        source, target = self._ends
        return occupancy(
            self.increments, source, target, self.state, len(self.hazard.process.states)
        )

    def at(self, values: Array, times: Array) -> Array:
        """The (..., panels + 1, samples) values at these times; before the landmark, as at it."""
        place = self.times.searchsorted(times - 1e-12 * self.times[-1]).clip(
            max=len(self.times) - 1
        )
        return values[..., place, :]
