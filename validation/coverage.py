"""How often default fits' 95% intervals hold the truth: python -m validation.coverage"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats

import pyjm
from pyjm.fits.convergence import judged_blocks
from tests import simulation as sim

SUBJECTS = 300
MARKER, COVARIATES = "y ~ time + (time | id)", "treated + age"
OF_MARKER = {"betas": sim.BETAS["y"], "sigmas": [sim.SIGMA], "D": sim.D[np.tril_indices(2)]}
AT, OF_LINK = 4, {"gammas": [-1.5, -0.4, 0.02], "alphas": [0.5]}


def sampling(seed):
    """Whitened chains are so alike that with one seed all fits would share a Monte Carlo error."""
    return {"seed": 1 + seed[1], "progress": False}


def with_hazard(seed, **alphas):
    def association(subjects, t):
        terms = {"value": subjects.level(t), "slope": subjects.slope()}
        return sum(alpha * terms[name] for name, alpha in alphas.items())

    visits, events = sim.cohort(SUBJECTS, association, seed)
    cox = pyjm.cox_fit(f"Surv(stop, event) ~ {COVARIATES}", events)
    fit = pyjm.mv_joint_model_bayes(
        pyjm.mvglmer(MARKER, visits), cox, "time", formulas={"y": list(alphas)}, **sampling(seed)
    )
    return fit, OF_MARKER | {"gammas": list(sim.GAMMAS.values()), "alphas": list(alphas.values())}


def binary_cohort(seed):
    rng = np.random.default_rng(seed)
    subjects = sim.draw_subjects(rng, SUBJECTS)
    visits = sim.draw_visits(rng, subjects, until=rng.uniform(1, AT + 1, SUBJECTS))
    table, (gammas, (alpha,)) = sim.baseline_table(subjects), OF_LINK.values()
    deviation = (subjects.b[0] + subjects.b[1] * AT).ravel()
    mean = gammas[0] + table[["treated", "age"]] @ gammas[1:] + alpha * deviation
    return visits, table.assign(event=mean + rng.standard_normal(SUBJECTS) >= 0)


def with_binary_event(seed):
    visits, table = binary_cohort(seed)
    event = pyjm.binary_fit(f"event ~ {COVARIATES}", table)
    fit = pyjm.mv_joint_model_bayes(
        pyjm.mvglmer(MARKER, visits), event, "time", at=AT, **sampling(seed)
    )
    return fit, OF_MARKER | OF_LINK


MODELS = {
    "value": lambda seed: with_hazard(seed, value=1.2),
    "slope": lambda seed: with_hazard(seed, value=0.8, slope=3),
    "binary": with_binary_event,
}


def replicate(model, seed):
    """For each parameter: whether it is covered, and its error in posterior SDs."""
    with warnings.catch_warnings(action="ignore", category=pyjm.ConvergenceWarning):
        fit, truth = MODELS[model](seed)
    blocks = judged_blocks(fit._run)
    draws = pd.concat(map(fit.draws, blocks), axis=1)
    truth = pd.Series(np.concatenate([truth[block] for block in blocks]), draws.columns)
    return pd.DataFrame(
        {
            "covered": truth.between(draws.quantile(0.025), draws.quantile(0.975)),
            "bias": (draws.mean() - truth) / draws.std(),
            "converged": fit.converged,
        }
    )


def seeds(model, cohorts):
    """Each model has its own cohorts."""
    return [(list(MODELS).index(model), j) for j in range(cohorts)]


def study(models, cohorts):
    """Means over the cohorts, by model and parameter."""
    found = {
        (model, seed[1]): replicate(model, seed)
        for model in models
        for seed in seeds(model, cohorts)
    }
    return pd.concat(found).groupby(level=[0, 2], sort=False).mean()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", metavar="MODEL", help=f"any of: {', '.join(MODELS)}")
    parser.add_argument("--cohorts", type=int, default=200)
    options = parser.parse_args()
    table = study(options.models or MODELS, options.cohorts)
    print(table.round(3).to_string())
    # Right intervals would stray outside these limits in one study of twenty.
    low, high = np.divide(
        stats.binom.interval(1 - 0.05 / len(table), options.cohorts, 0.95), options.cohorts
    )
    print(f"Mean coverage {table.covered.mean():.3f}; binomial limits {low:.3f} to {high:.3f}")
    if not table.covered.between(low, high).all() or table.converged.min() < 0.99:
        sys.exit("A coverage is outside its limits, or over 1% of a model's fits did not converge")


if __name__ == "__main__":
    main()
