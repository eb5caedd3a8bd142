"""What a user is told about how the chains did."""

from collections.abc import Sequence

import numpy as np

from pyjm.errors import count, listing
from pyjm.inference.diagnostics import MAX_RHAT, MIN_ESS
from pyjm.inference.sampler import Draws


def describe(run: Draws) -> list[str]:
    verdict = "yes" if run.converged else "NO"
    return [
        f"chains: {run.chain_count}",
        f"draws per chain: {run.length}, after {run.warmup} of warm-up",
        f"converged: {verdict} (largest Rhat {run.diagnostics.rhat.max():.3f}, smallest ESS "
        f"{run.smallest_ess:.0f}, {count(run.divergences, 'divergence')})",
        *[f"judged on: {listing(judged_blocks(run), 20)}"] * ("implied" in run.judged),
        f"time: {run.seconds:.1f} s on the {run.device.upper()}",
    ]


def judged_blocks(run: Draws) -> list[str]:
    return [block for block in run.judged if block in run.draws and run.draws[block].size]


def advice(run: Draws, names: Sequence[str], causes: Sequence[str]) -> str:
    """The warning for a run that has not converged."""
    rhat, bulk, tail = run.diagnostics
    ess = np.nan_to_num(np.minimum(bulk, tail))
    worst = [
        f"{names[j]} (Rhat {rhat[j]:.3f}, ESS {ess[j]:.0f})"
        for j in np.argsort(ess)
        if not run.diagnostics.passed[j]
    ]
    parts = [f"The fit has not converged after {count(run.length, 'draw')} per chain."]
    if worst:
        parts.append(
            f"Rhat must be at most {MAX_RHAT} and ESS at least {MIN_ESS} in "
            f"{listing(judged_blocks(run), 20)}, but see {listing(worst)}. "
            "fit = fit.extend(draws) continues the chains."
        )
    if run.divergences:
        parts.append(
            f"There were {count(run.divergences, 'divergence')}, so the estimates may be biased; "
            f"the parameters that mix worst are {listing(names[j] for j in np.argsort(ess)[:3])}."
        )
    otherwise = (
        "the data say little about part of the model: try fewer random effects or association "
        "terms, or tighter priors."
    )
    lines = "".join(f"\n- {cause}" for cause in causes)
    ending = f"the likely cause is this:{lines}" if causes else otherwise
    return " ".join([*parts, f"If longer chains do not help, {ending}"])
