"""Simulation-based calibration of a survival joint model: python -m validation.calibration

If parameters come from the prior and data from the model, the truth's place in an exact posterior
is uniform (Talts et al. 2018). The simulation uses none of pyjm's code.
"""

import argparse
import sys
import warnings

import numpy as np
import pandas as pd
from scipy import stats
from scipy.interpolate import BSpline

import pyjm
from tests.simulation import draw_times

SUBJECTS, END, KNOTS = 50, 5.0, 15
NORMAL = {"x": (0, 0.5), "y_value": (0.5, 0.5), "y: (Intercept)": (0, 0.5), "y: time": (0, 0.2)}
PRIORS = {"autoscale": False, "normal": NORMAL, "sigma_shape": 5, "sigma_rate": 1}
PRIORS |= {"D_df": 10, "D_scale": 0.5, "D_lkj": 2, "baseline_var": 1e8}
PRIORS |= {"baseline_shape": 4, "baseline_hyper_shape": 20, "baseline_hyper_rate": 400}
# pyjm centres the prior of the baseline's level and trend on the data, so nothing can be drawn from
# it. It is made flat above, and the draws are weighted by this prior instead.
LINE = stats.norm([-1.8, 0], [0.6, 0.6])
POWERS = np.vander(np.linspace(-1, 1, KNOTS + 2), 2, increasing=True)


def draw_parameters(rng):
    truth = {name: rng.normal(*prior) for name, prior in NORMAL.items()}
    truth["y: sigma"] = rng.gamma(PRIORS["sigma_shape"], 1 / PRIORS["sigma_rate"]) ** -0.5
    sds = PRIORS["D_scale"] * np.abs(rng.standard_t(PRIORS["D_df"], 2))
    correlation = 2 * rng.beta(PRIORS["D_lkj"], PRIORS["D_lkj"]) - 1
    D = np.outer(sds, sds) * [[1, correlation], [correlation, 1]]
    truth |= {"D[1, 1]": D[0, 0], "D[2, 1]": D[1, 0], "D[2, 2]": D[1, 1]}
    # The taper at baseline_max changes this prior by a part in ten thousand.
    rate = rng.gamma(PRIORS["baseline_hyper_shape"], 1 / PRIORS["baseline_hyper_rate"])
    tau = truth["tau_bs_gammas"] = rng.gamma(PRIORS["baseline_shape"], 1 / rate)
    differences = np.diff(np.eye(KNOTS + 2), n=2, axis=0)
    rough = np.linalg.pinv(differences) @ rng.normal(0, tau**-0.5, KNOTS)
    return truth, D, POWERS @ LINE.rvs(2, rng) + rough


def draw_study(rng):
    truth, D, coefficients = draw_parameters(rng)
    truth |= {f"bs_gamma{j + 1}": coefficients[j] for j in (1, 8, 15)}
    log_baseline = BSpline(END / (KNOTS - 1) * np.arange(-3, KNOTS + 3), coefficients, 3)
    betas = [truth["y: (Intercept)"], truth["y: time"]]
    level, slope = rng.multivariate_normal(betas, D, SUBJECTS).T[..., None]
    x = rng.standard_normal((SUBJECTS, 1))
    time = draw_times(
        rng,
        lambda t: log_baseline(t) + truth["x"] * x + truth["y_value"] * (level + slope * t),
        END,
    )
    stop, due = np.minimum(time, END), np.arange(0, END, 0.75)
    y = rng.normal(level + slope * due, truth["y: sigma"])
    subject, visit = np.nonzero(due <= stop[:, None])
    visits = pd.DataFrame({"id": subject, "time": due[visit], "y": y[subject, visit]})
    events = pd.DataFrame({"id": range(SUBJECTS), "x": x[:, 0], "stop": stop, "event": time < END})
    return visits, events, pd.Series(truth)


def places(seed):
    """The posterior probability below each true value, and whether the fit converged."""
    rng = np.random.default_rng(seed)
    visits, events, truth = draw_study(rng)
    # Someone must reach END for the knots to be the simulation's. Choosing by the data alone
    # leaves the places uniform.
    while not 10 <= events.event.sum() < SUBJECTS:
        visits, events, truth = draw_study(rng)
    mixed = pyjm.mvglmer("y ~ time + (time | id)", visits)
    cox = pyjm.cox_fit("Surv(stop, event) ~ x", events)
    with warnings.catch_warnings(action="ignore", category=pyjm.ConvergenceWarning):
        fit = pyjm.mv_joint_model_bayes(
            mixed, cox, "time", priors=PRIORS, seed=1 + seed, progress=False
        )
    blocks = ("gammas", "alphas", "betas", "sigmas", "D", "bs_gammas", "tau_bs_gammas")
    draws = pd.concat(map(fit.draws, blocks), axis=1)
    weights = LINE.pdf(fit.draws("bs_gammas").to_numpy() @ np.linalg.pinv(POWERS).T).prod(axis=1)
    return weights @ (draws[truth.index] < truth) / weights.sum(), fit.converged


def uniformity(u):
    """The first test sees a bias, and the second a posterior that is too wide or too narrow."""
    return pd.Series(
        {
            "p, place": stats.kstest(u, "uniform").pvalue,
            "p, spread": stats.kstest(abs(2 * u - 1), "uniform").pvalue,
            "in central 50%": (abs(u - 0.5) < 0.25).mean(),
            "in central 95%": (abs(u - 0.5) < 0.475).mean(),
        }
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--studies", type=int, default=200)
    found, converged = zip(*map(places, range(parser.parse_args().studies)), strict=True)
    table = pd.DataFrame(found).apply(uniformity).T
    print(table.round(3).to_string())
    p = table.filter(like="p, ").to_numpy()
    print(
        f"{sum(converged)} of {len(found)} converged; smallest of {p.size} p-values {p.min():.3f}"
    )
    if p.min() < 0.05 / p.size:
        sys.exit("The truth's places are not uniform")


if __name__ == "__main__":
    main()
