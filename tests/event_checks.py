"""References in plain SciPy for the cohorts of ``histories``, and checks that all layouts share."""

import itertools
import warnings
from types import SimpleNamespace
from unittest import mock

import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import simulation as sim
from comparing import reported
from numpyro import handlers
from scipy.integrate import quad_vec, solve_ivp
from scipy.interpolate import BSpline

import pyjm
from pyjm.fits.naming import block_names
from pyjm.fits.sampled import SampledFit
from pyjm.inference.sampler import Draws

Y = "y ~ time + (time | id)"
BY_KIND = "Surv(start, stop, event) ~ treated:strata(kind)"


def joint(visits, rows, formula=None, **options):
    """By default, each kind of event has its own baseline, coefficient and association."""
    if formula is None and rows.kind.nunique() > 1:
        formula, options = BY_KIND, {"interactions": {"y": "~ 0 + kind"}} | options
    cox = pyjm.cox_fit(formula or "Surv(start, stop, event) ~ treated", rows)
    with mock.patch.object(SampledFit, "_run", None):  # it is sampled when first asked
        return pyjm.mv_joint_model_bayes(
            pyjm.mvglmer(Y, visits), cox, "time", progress=False, **options
        )


class ByHand:
    """The hazards of ``joint``, written from the equations. ``b`` is (effects, points)."""

    def __init__(self, rows, p, baseline="spline"):
        self.p, self.kinds, self.baseline = p, list(rows.kind.cat.categories), baseline
        self.rows = rows.assign(first=rows.start - rows.origin, last=rows.stop - rows.origin)
        self.knots = [self._knots(self.rows[rows.kind == kind]) for kind in self.kinds]

    def _knots(self, own):
        first, last = own["first"].min(), own["last"].max()
        if self.baseline == "piecewise":
            events = np.sort(own["last"][own.event == 1])
            cuts = events[np.ceil(np.arange(1, 6) * len(events) / 6).astype(int) - 1]
            return np.r_[first, np.unique(cuts[cuts < events[-1]]), last]
        return np.linspace(first, last, 15 if self.baseline == "spline" else 2)

    def log_baseline(self, j, clock):
        extra = {"spline": 2, "weibull": 0, "piecewise": -1}[self.baseline]
        sizes = [len(knots) + extra for knots in self.knots]
        own, knots = np.split(self.p.bs_gammas, np.cumsum(sizes))[j], self.knots[j]
        if self.baseline == "weibull":
            return own[0] + own[1] * np.log(clock / knots[-1])
        if self.baseline == "piecewise":
            return own[(clock > knots[1:-1]).sum()]
        padded = knots[0] + (knots[1] - knots[0]) * np.arange(-3, 18)
        return BSpline(padded, own, 3)(np.clip(clock, knots[0], knots[-1]))

    def hazard(self, kind, treated, t, origin, b):
        p, j = self.p, self.kinds.index(kind)
        level = p.betas[0] + b[0] + (p.betas[1] + b[1]) * t
        frailty = 0 if len(b) == 2 else b[2] * (p.alphas[-1] if kind == "dead" else 1)
        linear = p.gammas[j] * treated + p.alphas[j] * level + frailty
        return np.exp(self.log_baseline(j, t - origin) + linear)

    def log_likelihood(self, rows, b):
        total = 0
        for row in rows.itertuples():

            def hazard(t, row=row):
                return self.hazard(row.kind, row.treated, t, row.origin, b)

            knots = row.origin + self.knots[self.kinds.index(row.kind)]
            total -= quad_vec(hazard, row.start, row.stop, epsrel=1e-9, points=knots)[0]
            total += row.event * np.log(hazard(row.stop))
        return total

    def effects(self, visits, rows):
        """Gauss-Hermite points about b given the marker, weighted by the event's likelihood."""
        p, Z = self.p, np.c_[np.ones(len(visits)), visits.time]
        residuals, Z = visits.y - Z @ p.betas, np.pad(Z, ((0, 0), (0, len(p.D) - 2)))
        variance = np.linalg.inv(np.linalg.inv(p.D) + Z.T @ Z / sim.SIGMA**2)
        x, w = (
            np.array(list(itertools.product(part, repeat=len(p.D)))).T
            for part in np.polynomial.hermite_e.hermegauss(15)
        )
        b = (variance @ Z.T @ residuals / sim.SIGMA**2)[:, None] + np.linalg.cholesky(variance) @ x
        weights = w.prod(axis=0) * np.exp(self.log_likelihood(rows, b))
        is_kept = weights > 1e-7 * weights.max()
        return b[:, is_kept], weights[is_kept] / weights[is_kept].sum()

    def forward(self, visits, rows, last, times, moves, first=0, origins=None):
        """Kolmogorov's equations, for moves of {kind: (state, state)}: the mean and SD over b."""
        b, weights = self.effects(visits, rows)
        start = np.zeros((np.max(list(moves.values())) + 1, len(weights)))
        start[first] = 1

        def slope(t, flat):
            change = np.zeros_like(start)
            for kind, (source, target) in moves.items():
                origin = (origins or {}).get(kind, 0)
                hazard = self.hazard(kind, visits.treated.iloc[0], t, origin, b)
                flow = hazard * flat.reshape(start.shape)[source]
                change[source] -= flow
                change[target] += flow
            return change.ravel()

        solved = solve_ivp(slope, (last, times[-1]), start.ravel(), t_eval=times, rtol=1e-8).y
        solved = solved.reshape(*start.shape, -1).transpose(0, 2, 1)
        mean = solved @ weights
        return mean, np.sqrt((solved - mean[..., None]) ** 2 @ weights)


def up_to(last, visits, rows, subject):
    """What is known of one subject at a landmark."""
    rows = rows[(rows.id == subject) & (rows.start < last)]
    rows = rows.assign(event=rows.event * (rows.stop <= last), stop=rows.stop.clip(upper=last))
    return visits[(visits.id == subject) & (visits.time <= last)], rows


DRAWS = 2500


def assert_near(tables, mean, sd):
    """Within four Monte Carlo errors of importance sampling, and the error of the panels."""
    found = pd.concat(tables)["mean"].to_numpy().reshape(mean.shape)
    print("largest difference", np.abs(found - mean).max())
    np.testing.assert_array_less(np.abs(found - mean), 4 * sd / np.sqrt(2 * DRAWS) + 2e-4)


def event_likelihood(fit, bs_gammas=None):
    """The NumPyro model's event likelihood at arbitrary values, and those values in user units."""
    rng, model = np.random.default_rng(0), fit._model
    values = {name: rng.normal(0, 0.15, value.shape) for name, value in model.start.items()}
    values |= {name: np.exp(values[name]) for name in ("sd", "error_precision", "smoothing")}
    if bs_gammas is not None:
        prior = model.event.coefficients
        wanted = np.r_[bs_gammas, prior.in_user_units(values["hazard"])[len(bs_gammas) :]]
        values["hazard"] = np.linalg.solve(prior.basis, wanted - prior.centre)

    @jax.jit  # one program compiles far sooner than each of its operations in turn
    def run(model, values):
        trace = handlers.trace(handlers.substitute(model, values)).get_trace()
        return trace["event"]["fn"].log_factor, {name: s["value"] for name, s in trace.items()}

    with jax.enable_x64(True):
        event, sites = jax.device_get(run(model, values))
    return event, SimpleNamespace(**sites | {"b": model.longitudinal.random_basis @ sites["b"]})


def assert_likelihood(fit, rows, baseline="spline", bs_gammas=None, atol=1e-6):
    found, p = event_likelihood(fit, bs_gammas)
    hand = ByHand(rows, p, baseline)
    expected = [hand.log_likelihood(own, p.b[:, i - 1]) for i, own in rows.groupby("id")]
    print("largest difference", np.abs(found - expected).max())
    np.testing.assert_allclose(found, expected, rtol=0, atol=atol)


def pinned(fit, spread=1.0, noise=0.0):
    """(a fit whose draws are all at plausible values, those values): no sampling is needed."""
    rng, names = np.random.default_rng(0), block_names(fit._record)
    values = {block: np.ones(len(own)) for block, own in names.items()}
    levels = np.concatenate(fit._record.hazard.baseline.levels)
    D = np.diag([0, 0, 0.5])
    D[:2, :2] = sim.D[:2, :2]
    D = spread**2 * D[:2, :2] if len(names["D"]) == 3 else spread**2 * D
    values |= {
        "betas": np.array(sim.BETAS["y"]),
        "sigmas": np.array([sim.SIGMA]),
        "D": D[np.tril_indices(len(D))],
        "bs_gammas": -2.5 * levels + rng.uniform(-0.4, 0.4, len(levels)),
        "gammas": rng.uniform(-0.5, 0.5, len(names["gammas"])),
        "alphas": rng.uniform(0.2, 0.8, len(names["alphas"])),
    }
    draws = {n: v * rng.normal(1, noise, (2, 250, len(v))) for n, v in values.items()}
    run = Draws(
        draws,
        {"diverging": np.zeros((2, 250), bool)},
        effects=None,
        warmup=0,
        seconds=0.0,
        device="cpu",
    )
    return type(fit)(fit._record, fit._data, run), SimpleNamespace(**values | {"D": D})


def assert_usable(fit, visits, rows, folder, history=None, time=6.0):
    """It summarises, plots, simulates and is compared; and it is the same once saved and loaded."""
    text, n = str(fit.summary()), rows.id.nunique()
    assert all(name in text for name in fit.coef().index)
    for which in ("baseline_hazard", "forest", "ppc_survival"):
        assert fit.plot(which).axes
    simulated = fit.simulate(2)
    assert len(simulated.events) == 2 * n
    assert simulated.events.time.gt(0).all()
    assert (simulated.events.cause.notna() == simulated.events.event).all()
    assert np.isfinite(fit.martingale_residuals()).sum() == n

    subject = visits.id.value_counts().idxmax()
    new = (
        visits[(visits.id == subject) & (visits[fit._record.hazard.time_var] <= 3)]
        if history is None
        else history[0]
    )
    options = {"times": [time], "last_time": 3, "event_data": history and history[1]}
    predicted = pyjm.survfit_jm(fit, new, **options)
    assert predicted.plot().axes
    plt.close("all")
    fit.save(folder / "bare")
    fit.save(folder / "whole", include_data=True)
    bare, whole = pyjm.load_fit(folder / "bare"), pyjm.load_fit(folder / "whole")
    for loaded in (bare, whole, pyjm.load_fit(folder / "bare", visits, rows)):
        assert str(loaded.summary()) == text
        assert loaded._record.hazard.process == fit._record.hazard.process
        assert str(pyjm.survfit_jm(loaded, new, **options)) == str(predicted)
    pd.testing.assert_frame_equal(whole.simulate(2).events, simulated.events)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Pareto")  # of a few subjects, in so few draws
        criteria = pyjm.compare_jm(fit, whole, draws=250)
    assert np.isfinite(criteria).all(axis=None)
    assert criteria.WAIC.iloc[0] == pytest.approx(criteria.WAIC.iloc[1], rel=1e-9)


def assert_recovers(fit, truth):
    """It converged, and is within 3.5 SDs of each true value."""
    table = reported(fit).loc[list(truth)]
    errors = (table.PostMean - list(truth.values())) / table.StDev
    print(str(fit.summary()).split("MCMC summary:")[1], errors.round(2).to_dict())
    assert fit.converged
    assert errors.abs().max() < 3.5


def assert_covers_baselines(fit, kinds):
    curves = fit.baseline_hazard([0.5, 1, 2, 4, 6], level=0.999)
    for (_, curve), (log_baseline, *_) in zip(
        curves.groupby("stratum", sort=False), kinds.values(), strict=True
    ):
        assert np.exp(log_baseline(curve.time)).between(curve.lower, curve.upper).all()
