"""Every link against SciPy's quadrature, far into the tails."""

from functools import partial
from itertools import pairwise, product

import jax
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import tanhsinh

from pyjm import InputError
from pyjm.inference.programs import COMPILER_OPTIONS
from pyjm.model.binary_links import binary_link
from pyjm.model.link_alignment import aligned, learn_alignment

SKEWS = {None: None, "exponential": stats.expon, "half_normal": stats.halfnorm}
PROBITS = [("probit", skew) for skew in SKEWS]
ALL = [*PROBITS, *(("t", skew) for skew in SKEWS), ("logit", None)]

M = [-60, -17.3, -4, -0.5, 0, 1, 8, 45]
DELTA = [-30, -21.6, -3, -1, -0.2, 0, 1e-7, 0.7, 1.1, 6, 30]

compiled = partial(jax.jit, compiler_options=COMPILER_OPTIONS)  # as in the sampler


@pytest.fixture(autouse=True)
def _float64():
    with jax.enable_x64(True):
        yield


def grid(name, skew):
    """Every combination of s, m, δ, ν and v."""
    nu = [1, 1.461, 4, 30] if name == "t" else [1]
    return np.array(list(product([0, 1], M, DELTA if skew else [0], nu, [0, 0.3, 50]))).T


def log_integral(log_f, cuts, *arguments):
    pieces = [
        tanhsinh(log_f, low, high, args=arguments, log=True, minlevel=3).integral.real
        for low, high in pairwise(np.sort(np.broadcast_arrays(*cuts), axis=0))
    ]
    return special.logsumexp(pieces, axis=0)


def over_psi(log_cdf, skew, s, m, delta, shape):
    """log E F(±(m + δ(ψ - Eψ))), where ``log_cdf(x, shape)`` is log F of a symmetric error."""
    law, sign = SKEWS[skew], 2 * s - 1
    if law is None:
        return log_cdf(sign * m, shape)

    def log_f(psi, start, slope, shape):
        return law.logpdf(psi) + log_cdf(start + slope * psi, shape)

    start, slope = sign * (m - delta * law.mean()), sign * delta
    places = np.geomspace(1e-4, 1e3, 400)
    mode = places[log_f(places[:, None], start, slope, shape).argmax(axis=0)]
    step = np.clip(-start / np.where(slope == 0, 1, slope), 1e-3, 1e3)
    return log_integral(log_f, [0, mode, step, np.inf], start, slope, shape)


def expected(name, skew, s, m, delta, nu, v):
    if name == "probit":
        return over_psi(lambda x, sd: special.log_ndtr(x / sd), skew, s, m, delta, np.sqrt(1 + v))
    if name == "logit":

        def log_f(z, m, sd):
            return stats.norm.logpdf(z) + special.log_expit(m + sd * z)

        return log_integral(log_f, np.arange(-20, 21, 2.0), (2 * s - 1) * m, np.sqrt(v))

    # With v = 0 the error is a scaled Student's t. Otherwise integrate the probit over χ²(ν).
    probit = compiled(binary_link("probit", skew).log_given)
    u = np.linspace(-90, 6, 1000)[:, None]
    log_weights = stats.chi2.logpdf(np.exp(u), nu) + u + np.log(u[1] - u[0])
    found = special.logsumexp(log_weights + probit(s, m, delta, v + np.exp(-u)), axis=0)
    found[v == 0] = over_psi(
        lambda x, nu: stats.t.logcdf(x * np.sqrt(nu), nu),
        skew,
        *(values[v == 0] for values in (s, m, delta, nu)),
    )
    return found


def with_gradients(function):
    """The values, and their derivatives by each argument after s."""

    def evaluate(s, *arguments):
        values, backward = jax.vjp(lambda *varied: function(s, *varied), *arguments)
        return values, backward(np.ones(values.shape, values.dtype))

    return compiled(evaluate)


@pytest.mark.parametrize(
    ("name", "skew"),
    [pytest.param(*link, marks=pytest.mark.slow) if link in ALL[3:5] else link for link in ALL],
)
def test_probabilities_equal_quadrature_and_gradients_equal_differences(name, skew):
    s, *arguments = grid(name, skew)
    function = with_gradients(binary_link(name, skew).log_probability)
    values, gradients = function(s, *arguments)
    error = 1e-5 if name == "t" else 1e-8
    np.testing.assert_allclose(values, expected(name, skew, s, *arguments), rtol=1e-12, atol=error)

    for gradient, step in zip(gradients, 1e-4 * np.eye(4)[..., None], strict=True):
        around = [function(s, *(arguments + k * step))[0] for k in (-2, -1, 1, 2)]
        slope = np.array([1, -8, 8, -1]) @ np.array(around) / 12e-4
        np.testing.assert_allclose(gradient, slope, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize(("name", "skew"), [*PROBITS, ALL[-1]])
def test_the_samplers_density_holds_up_in_single_precision(name, skew):
    sizes = [0, 1e-20, 1e-6, 0.01, 0.5, 1, 3, 30, 1000]
    signed = sizes + [-size for size in sizes[1:]]
    cases = np.array(list(product([0, 1], signed, signed, [1e-3, 1, 1e3, 1e8])), np.float32).T
    function = with_gradients(binary_link(name, skew).log_given)
    exact, exact_gradients = function(*cases.astype(float))
    values, gradients = function(*cases)

    assert values.dtype == np.float32
    assert np.isfinite([values, *gradients, exact, *exact_gradients]).all()
    assert (values <= 0).all()
    is_usual = abs(cases[2]) <= 30
    np.testing.assert_allclose(values[is_usual], exact[is_usual], rtol=1e-4, atol=1e-4)
    found, wanted = (np.array(by[:2])[:, is_usual] for by in (gradients, exact_gradients))
    error, size = np.linalg.norm([found - wanted, wanted], axis=1)
    # Thousands of SDs out, the rounding of m itself moves the answer.
    rounding = np.finfo(np.float32).eps * (abs(cases[1]) / np.sqrt(cases[3]))[is_usual]
    assert (error < (1e-3 + rounding) * (1 + size)).all()


@pytest.mark.parametrize("skew", ["half_normal", "exponential"])
def test_an_aligned_intercept_gives_the_event_rate_at_any_shape(skew):
    link, rng, size = binary_link("t", skew), np.random.default_rng(0), 100_000
    polynomials = learn_alignment(link, 1.0 * (np.arange(100) < 15), np.ones((1, 100)))
    psi = link.skew.draw(rng, (size,)) - link.skew.mean
    for delta, nu in zip(np.sinh(rng.normal(0, 2, 12)), 1 / rng.uniform(0.05, 1, 12), strict=True):
        shift, stretch = aligned(link, polynomials, delta, nu)
        m = link.scale(delta, nu) * float(shift + stretch * special.ndtri(0.15))
        errors = delta * psi + rng.standard_t(nu, size) / np.sqrt(nu)
        assert (m + errors >= 0).mean() == pytest.approx(0.15, abs=0.005)


@pytest.mark.slow
def test_a_skewed_link_is_not_symmetric():
    """P(S = 1) is 1 - F(-m). F(m) would be 0.114."""
    link = binary_link("t", "half_normal")
    log_p = compiled(link.log_probability)(1, -17.299, -21.619, 1.461)
    assert np.exp(log_p) == pytest.approx(0.026, abs=5e-4)


@pytest.mark.parametrize(
    ("name", "skew", "message"),
    [
        ("cauchit", None, "Unknown link 'cauchit'"),
        (["t"], None, "Unknown link"),
        ("t", "halfnormal", "Did you mean 'half_normal'"),
        ("logit", "exponential", "cannot be skewed"),
    ],
)
def test_refusals(name, skew, message):
    with pytest.raises(InputError, match=message):
        binary_link(name, skew)
