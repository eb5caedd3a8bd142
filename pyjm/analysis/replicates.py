"""The joint errors of visits that have not been made: their level of ``by``, and draws of them."""

import numpy as np

from pyjm.design.joint_errors import ErrorsModel
from pyjm.design.newdata import NewSubjects
from pyjm.design.timeline import moments
from pyjm.model.linear import Array
from pyjm.model.tiles import Parameters

_ANY = -1  # a level that is not known


def levels_at(errors: ErrorsModel, new: NewSubjects, times: Array) -> Array:
    """The (subjects, times) levels of visits at these times.

    On a schedule, it is the level whose fitted visits were nearest in time. Otherwise a subject's
    level is carried forward, as their covariates are.
    """
    n, means = len(new.ids), errors.level_means.get(new.time_var)
    if errors.is_schedule or errors.by == new.time_var:
        if means is None:
            return np.full((n, len(times)), _ANY)
        return np.tile(np.abs(times[:, None] - means).argmin(axis=1), (n, 1))

    made = errors.input(new.visits)
    time = np.zeros(len(made.subject))
    for k, places in zip(made.outcomes, made.visits, strict=True):
        time[places] = new.visits[k].time[new.visits[k].outcome.is_used]
    order, everyone = np.lexsort([time, made.subject]), np.arange(n)[:, None]
    latest = moments(made.subject, time)[order].searchsorted(moments(everyone, times), "right") - 1
    first, end = made.subject.searchsorted(everyone), made.subject.searchsorted(everyone, "right")
    return np.where(first < end, np.r_[made.level[order], _ANY][np.maximum(latest, first)], _ANY)


def joint_errors(
    errors: ErrorsModel, theta: Parameters, levels: Array, each: int, rng: np.random.Generator
) -> Array:
    """(outcomes, draws, each, visits) errors of visits at these levels."""
    assert theta.errors is not None
    (S, thetas, nu), skew = theta.errors, errors.law.skew
    shape = len(S), each, len(levels)
    usual = rng.choice(len(errors.counts), shape, p=np.divide(errors.counts, sum(errors.counts)))
    levels, draw = np.where(levels == _ANY, usual, levels), np.arange(len(S))[:, None, None]

    roots, z = np.linalg.cholesky(S), rng.standard_normal((S.shape[-1], *shape))
    values = np.array(
        [sum(roots[..., k, m][draw, levels] * z[m] for m in range(k + 1)) for k in range(len(z))]
    )
    if nu is not None:
        values /= np.sqrt(rng.chisquare(nu[draw], shape) / nu[draw])
    if skew and thetas is not None:
        values += thetas.T[..., None, None] * (skew.draw(rng, z.shape) - skew.mean)
    return values


def error_scales(errors: ErrorsModel, theta: Parameters) -> Array:
    """The (levels, outcomes) posterior means of the errors' SDs, or with t tails their scales."""
    assert theta.errors is not None
    (S, thetas, _), skew = theta.errors, errors.law.skew
    of_skew = thetas[:, None] ** 2 * skew.variance if skew and thetas is not None else 0.0
    return np.sqrt(np.diagonal(S, axis1=2, axis2=3) + of_skew).mean(axis=0)
