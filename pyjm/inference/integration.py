"""Integrals over each subject's random effects, under joint errors or a binary event.

Proposals come in two sets. The common ones have the same random numbers for every θ, so they show
how an integral changes with θ, and their noise does not pass for posterior variance. Each θ also
has some of its own. Those are unbiased and, over all the draws, many, so they set the level.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from itertools import count, islice
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from scipy.optimize import brentq

from pyjm.inference.chances import log_chance
from pyjm.inference.effects import Batch, Conditioner, Effects, Known, Marginal, evenly
from pyjm.inference.noise import Noise, Weights
from pyjm.inference.proposals import Lanes, Proposal, Sample, learn_weights
from pyjm.inference.threads import for_each_subject
from pyjm.model.binary_links import BinaryLink
from pyjm.model.linear import Array, one_blas_thread
from pyjm.model.tiles import Parameters

T = TypeVar("T")
_COMMON, _OWN = 4, 4  # proposals for each θ
_FOR_CHANCES = 12  # common ones, where each θ's value counts and not just their spread
_AT_ONCE = 4  # batches
_EVEN = 0.25  # the efficiency of importance weights that are even enough
_ROUNDS = (4, 16)  # until then, this many times the proposals

_Noises = Callable[..., Noise]


class Chances(NamedTuple):
    """Subjects lie on the last axis."""

    by_draw: Array  # P(S = 1 | y, θ)
    efficiency: Array
    undefined: Array  # the probability that a term under a log or a root is not positive


class _Split(NamedTuple):
    """An integral for each θ."""

    rough: Array  # its log, by the common proposals
    ratios: Array  # (proposals, draws) of the others, each of which estimates it over that

    @classmethod
    def of(cls, common: Array, own: Array) -> "_Split":
        rough = _log_mean(common) if len(common) else np.full(own.shape[1], own.max())
        if not np.isfinite(rough).all():
            rough = np.where(np.isfinite(rough), rough, _log_mean(own.ravel()))
        return cls(rough, np.exp(own - rough))

    @property
    def efficiency(self) -> float:
        return self.ratios.mean() ** 2 / np.square(self.ratios).mean()


class _Samples(NamedTuple):
    common: Sample
    own: Sample

    def integral(self, outcome: float | None = None) -> _Split:
        """Of the likelihood, times the chance of the outcome if one is given."""

        def logs(sample: Sample) -> Array:
            factor = 0.0 if outcome is None else log_chance(outcome, sample.log_odds)
            return np.where(np.isnan(sample.log_odds), -np.inf, sample.log_weights + factor)

        return _Split.of(*map(logs, self))


class Integrator(Conditioner):
    """A ``Conditioner`` for subjects who have more than tiles."""

    def __init__(
        self,
        theta: Parameters,
        centre: Parameters,
        sizes: Sequence[int],
        draws: int,
        link: BinaryLink | None,
    ) -> None:
        super().__init__(theta, centre, sizes, draws)
        lanes = partial(Lanes, basis=np.linalg.cholesky(centre.D[0]), link=link)
        starts = range(0, len(self.batches), _AT_ONCE)
        self._lanes = [lanes(self.batches[start : start + _AT_ONCE]) for start in starts]
        self._centre = lanes([self._at_centre])
        self._spread = lanes([Batch(self.theta.take(evenly(self.theta, 1)), sizes)])
        self._last: tuple[tuple[int, bytes], Chances] | None = None

    def each(
        self, known: Known, seed: int, use: Callable[[int, Effects], T], is_shared: bool = True
    ) -> list[T]:
        def of_subject(i: int, subject: "_Subject") -> T:
            samples = subject.samples(self._lanes, _COMMON, 2 * _OWN, _ROUNDS[:1])
            ratios = samples.integral(subject.outcome).ratios.T.ravel()
            return use(i, Effects(self._centre.effects(samples.own.u), ratios / ratios.sum()))

        return self._over_subjects(known, seed, is_shared, of_subject)

    def log_likelihoods(self, known: Known, seed: int) -> list[Marginal]:
        """log p(data_i | θ); and with a binary event, log p(S_i | y_i, θ) too."""

        def of_subject(i: int, subject: "_Subject") -> list[Marginal]:
            sets = (
                subject.samples(self._lanes, _COMMON, _OWN),
                subject.samples([self._centre], 0, _COMMON + _OWN),
            )
            whole = [samples.integral(subject.outcome) for samples in sets]
            found = [_marginal(*map(_Quotient.of, whole))]
            if known.has_outcome:
                parts = [samples.integral() for samples in sets]
                found.append(_marginal(*map(_Quotient.of, whole, parts)))
            return found

        found = self._over_subjects(known, seed, False, of_subject)
        return [Marginal.of_all(own) for own in zip(*found, strict=True)]

    def chances(self, known: Known, seed: int) -> Chances:
        """The last result is kept, as several scores are usually asked of the same subjects."""
        key, last = (seed, _digest(known)), self._last
        if last is None or last[0] != key:
            last = self._last = key, self._chances(known, seed)
        return last[1]

    def _chances(self, known: Known, seed: int) -> Chances:
        def of_subject(i: int, subject: "_Subject") -> tuple[Array, float, float]:
            samples = subject.samples(self._lanes, _FOR_CHANCES, 2 * _OWN)
            whole, no, yes = map(samples.integral, (None, 0, 1))
            # Each θ counts equally: the new subject does not update it.
            totals = [
                _log_mean(part.rough - whole.rough + np.log(part.ratios.mean(axis=0)))
                for part in (no, yes)
            ]
            weights = _Split.of(*(sample.log_weights for sample in samples)).ratios
            undefined = weights[np.isnan(samples.own.log_odds)].sum() / weights.sum()
            chances = _with_mean(yes.rough - no.rough, totals[1] - totals[0])
            return chances, whole.efficiency, undefined

        by_draw, *checks = zip(*self._over_subjects(known, seed, True, of_subject), strict=True)
        return Chances(np.transpose(by_draw), *map(np.array, checks))

    def _over_subjects(
        self, known: Known, seed: int, is_shared: bool, use: Callable[[int, "_Subject"], T]
    ) -> list[T]:
        starts = self._modes(known.tiles) if known.tiles else np.zeros((known.n, self._q))
        noises = lru_cache(32)(Noise.of) if is_shared else Noise.of

        def of_subject(i: int) -> T:
            key = (seed, 0 if is_shared else i + 1)
            weights = learn_weights(self._spread, known, i, np.random.default_rng(key))
            return use(i, _Subject(known, i, weights, starts[i], partial(noises, key)))

        # Once it has freed a block this big, glibc keeps its heap between subjects. Mapping it
        # afresh for each one would take a third of the time.
        np.empty(30 << 20, np.uint8)
        with one_blas_thread():
            return for_each_subject(of_subject, known.n)


class _Subject(NamedTuple):
    known: Known
    i: int
    weights: Weights | None
    start: Array
    noises: _Noises

    @property
    def outcome(self) -> float | None:
        event = self.known.event
        return event.event[self.i] if event and self.known.has_outcome else None

    def samples(
        self,
        batches: Sequence[Lanes],
        common: int,
        own: int,
        rounds: Sequence[int] = _ROUNDS,
    ) -> _Samples:
        """This many proposals for each θ, or several times as many if their weights are uneven."""
        known, i, weights, start, noises = self
        proposals = [Proposal(lanes, known, i, weights, start) for lanes in batches]
        shape = len(start), *(known.visits.latents(i) if known.visits else (0, 0))
        drawn: list[Sample] = []
        turns = count()

        def extended(size: int) -> _Samples:
            for turn in islice(turns, size - len(drawn)):
                parts = [
                    proposal.draw(noises(turn, j, shape, common, own, lanes.size), weights)
                    for j, (lanes, proposal) in enumerate(zip(batches, proposals, strict=True))
                ]
                drawn.append(_joined(parts, -1))
            sets = slice(common), slice(common, None)
            return _Samples(
                *(_joined([[x[..., rows, :] for x in part] for part in drawn], -2) for rows in sets)
            )

        samples = extended(1)
        for size in rounds:
            found = samples.integral(self.outcome)
            if not found.efficiency < _EVEN:
                break
            if before := weights:
                log_w = samples.own.log_w.reshape(shape[2], -1)
                if (weights := before.refitted(log_w, found.ratios.ravel())) is not before:
                    drawn.clear()
            samples = extended(size)
        return samples


def _digest(known: Known) -> bytes:
    """Of all that a prediction reads, which leaves out the outcome."""
    tables = [vars(table) for table in (known.tiles, known.visits) if table]
    event = replace(known.event, event=None) if known.event else None
    digest = hashlib.blake2b()
    for values in jax.tree.leaves([tables, event]):
        if isinstance(values, np.ndarray | jax.Array):
            digest.update(f"{values.shape} {values.dtype}".encode() + values.tobytes())
    return digest.digest()


def _joined(samples: Sequence[Sequence[Array]], axis: int) -> Sample:
    return Sample(*(np.concatenate(parts, axis) for parts in zip(*samples, strict=True)))


class _Quotient(NamedTuple):
    """One integral over another: for each θ its rough log, and the two unbiased corrections."""

    rough: Array
    above: Array
    below: Array

    @classmethod
    def of(cls, above: _Split, below: _Split | None = None) -> "_Quotient":
        below = below or _Split(0.0, np.ones_like(above.ratios[:1]))
        return cls(above.rough - below.rough, above.ratios.mean(axis=0), below.ratios.mean(axis=0))

    def log_mean(self) -> tuple[float, float]:
        """The log of its mean over θ, and the Monte Carlo error of that."""
        shares = np.exp(self.rough - self.rough.max())
        above, below = shares @ self.above, shares @ self.below
        # Where one draw has all the weight, the others show how far it may be off.
        spread = np.std(self.above / self.above.mean() - self.below / self.below.mean())
        error = spread * np.linalg.norm(shares) / shares.sum()
        return _log_mean(self.rough) + np.log(above / below), error

    def logs(self) -> Array:
        """For each θ, with the mean and the variance that the unbiased proposals bear out.

        The rough values' own variance includes that of their error. Their covariance with the
        unbiased ones does not.
        """
        centred = self.rough - self.rough.mean()
        misfit = self.above / self.above.mean() - self.below / self.below.mean()
        share = 1 + centred @ misfit / (centred @ centred + 1e-300)
        centred *= np.sqrt(np.clip(share, 0.1, 2))
        return centred + self.log_mean()[0] - _log_mean(centred)


def _marginal(draws: _Quotient, centre: _Quotient) -> Marginal:
    at_centre, error = centre.log_mean()
    # DIC has twice the mean deviance in it, so its error is the largest.
    return Marginal(draws.logs(), at_centre, np.hypot(2 * draws.log_mean()[1], error))


def _with_mean(log_odds: Array, wanted: float) -> Array:
    """Probabilities, from log odds that are shifted until those of their mean are as wanted."""
    if not (np.isfinite(log_odds).all() and np.isfinite(wanted)):
        return np.full_like(log_odds, np.nan)

    def excess(shift: float) -> float:
        no, yes = _log_mean(log_chance(np.arange(2), log_odds[:, None] + shift))
        return yes - no - wanted

    shift = brentq(excess, wanted - log_odds.max() - 1, wanted - log_odds.min() + 1, xtol=1e-9)
    return np.exp(log_chance(1, log_odds + shift))


def _log_mean(logs: Array) -> Array:
    """Over the first axis. SciPy's logsumexp would take longer than the rest."""
    top = np.maximum(logs.max(axis=0), -1e300)
    return top + np.log(np.exp(logs - top).mean(axis=0))
