"""Fits of the simulated fetal-growth study whose draws are the truth, with no sampling."""

from made_fits import unsampled, with_draws

import pyjm
from data.fetal_growth import AT, EVENT_FORMULA, FORMULAS

BLOCKS = ("betas", "D", "Sigma", "thetas", "nu", "gammas", "alphas", "delta", "nu_link")


def true_fit(study, **changes):
    """The joint model that the study was drawn from. ``changes`` make some parameters wrong."""
    truth = study.truth
    tails = "normal" if truth.nu is None else "t"
    errors = pyjm.JointErrors(tails, truth.skew and truth.skew.name, by="visit")
    mixed = pyjm.mvglmer(FORMULAS, study.scans, errors=errors)
    link = truth.link
    event = pyjm.binary_fit(EVENT_FORMULA, study.births, link.name, link.skew and link.skew.name)
    fit = unsampled(pyjm.mv_joint_model_bayes, mixed, event, "ga", at=AT)
    point = {name: getattr(truth, name) for name in BLOCKS if getattr(truth, name) is not None}
    return with_draws(fit, [point | changes] * 2)
