"""The sampler's inner loops: the batched whitening, and the leapfrog steps."""

import jax
import numpy as np
import pytest

from pyjm.inference.conditional import inverse_root, unwhiten
from pyjm.inference.programs import COMPILER_OPTIONS


def by_lapack(P, r, z):
    L = np.linalg.cholesky(P.T)
    x = np.linalg.solve(P.T, r.T[..., None]) + np.linalg.solve(L.mT, z.T[..., None])
    return x[..., 0].T, -np.linalg.slogdet(L)[1].sum()


def precisions(rng, q, n):
    A = rng.normal(size=(n, q, q))
    return (A @ A.mT + np.eye(q)).T


# One shape for each way through: few rows, one panel, several, and a batch of one.
@pytest.mark.parametrize(("q", "n"), [(2, 3), (5, 4), (21, 3), (13, 1)])
def test_unwhitening_and_its_reverse_rule_equal_lapack_and_its_differences(q, n):
    rng = np.random.default_rng(q)
    inputs = precisions(rng, q, n), *rng.normal(size=(2, q, n))
    x_bar, log_det_bar = rng.normal(size=(q, n)), rng.normal()

    @jax.jit(compiler_options=COMPILER_OPTIONS)
    def both_ways(*inputs):
        outputs, pull_back = jax.vjp(unwhiten, *inputs)
        return outputs, pull_back((x_bar, log_det_bar))

    with jax.enable_x64(True):
        outputs, gradients = jax.tree.map(np.asarray, both_ways(*inputs))
    for output, expected in zip(outputs, by_lapack(*inputs), strict=True):
        np.testing.assert_allclose(output, expected, rtol=1e-9)

    def nudged(k, nudge):
        x, log_det = by_lapack(*inputs[:k], inputs[k] + nudge, *inputs[k + 1 :])
        return (x * x_bar).sum() + log_det * log_det_bar

    A = rng.normal(size=(q, q, n))
    for k, direction in enumerate([A + A.swapaxes(0, 1), *rng.normal(size=(2, q, n))]):
        slope = (nudged(k, 1e-6 * direction) - nudged(k, -1e-6 * direction)) / 2e-6
        assert (gradients[k] * direction).sum() == pytest.approx(slope, rel=1e-6)


def test_the_inverse_root_is_accurate_when_scales_differ_widely():
    P, scales = precisions(np.random.default_rng(0), 14, 2), np.logspace(-8, 8, 14)[:, None]
    with jax.enable_x64(True):
        invert = jax.jit(inverse_root, compiler_options=COMPILER_OPTIONS)
        W = np.asarray(invert(P * scales * scales[:, None]))
    expected = np.linalg.inv(np.linalg.cholesky(P.T)).transpose(1, 2, 0)
    np.testing.assert_allclose(W * scales, expected, atol=1e-13)
