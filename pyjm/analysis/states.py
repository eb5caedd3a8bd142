"""From cumulative hazards over short panels of time to the probability of each state."""

import numpy as np

from pyjm.model.linear import Array

_HUGE = 1e12  # of a cumulative hazard: the state is left for certain


def occupancy(increments: Array, source: Array, target: Array, first: int, states: int) -> Array:
    """P(state at the end of each panel), starting with the start: (states, panels + 1, samples).

    ``increments`` is (transitions, panels, samples). Within a panel the transitions' hazards keep
    their ratios, so the probabilities sum to one, and are exact where there is one way out.
    """
    increments = increments.clip(max=_HUGE)
    probabilities = np.zeros((states, increments.shape[1] + 1, increments.shape[2]))
    probabilities[first, 0] = 1
    if (source == first).all():
        total = increments.sum(axis=0)
        probabilities[first, 1:] = np.exp(-total.cumsum(axis=0))
        leaving = -np.diff(probabilities[first], axis=0) / np.maximum(total, 1e-300)
        for state, own in zip(target, increments, strict=True):
            probabilities[state, 1:] += (leaving * own).cumsum(axis=0)
        return probabilities

    generator = np.zeros((*increments.shape[1:], states, states))
    for here, there, own in zip(source, target, increments, strict=True):
        generator[..., here, there] += own
        generator[..., here, here] -= own
    for panel, moves in enumerate(_exponential(generator)):
        probabilities[:, panel + 1] = np.einsum("as,sab->bs", probabilities[:, panel], moves)
    return probabilities


def _exponential(generators: Array) -> Array:
    """By scaling and squaring. SciPy's takes a batch one matrix at a time."""
    halvings = np.ceil(np.log2(np.abs(generators).max(axis=(-1, -2)).clip(1e-300) * 16)).clip(0)
    small, identity = generators / 2 ** halvings[..., None, None], np.eye(generators.shape[-1])
    result = identity + small / 6
    for order in range(5, 0, -1):
        result = identity + small @ result / order
    for done in range(int(halvings.max(initial=0))):
        square = np.linalg.matrix_power(result[halvings > done], 2)
        result[halvings > done] = square / square.sum(axis=-1, keepdims=True)
    return result
