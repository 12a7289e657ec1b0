"""Rewrites hold at the ends of the range, and nothing is narrowed where the loss would grow."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy
from compiled.support import attention, bf16, check, compiled, normal

ULP = 2.0**-7


def run(function, *arrays, **options):
    return compiled(function, *arrays, **options).run(*arrays)[0].astype(np.float64)


def softmax(s):
    return scipy.special.softmax(s.astype(np.float64), -1)


SHIFTS = {
    "constant": lambda s: 1.0,
    "of all rows": lambda s: s.max() - 78,
    "lowered": lambda s: s.max(-1, keepdims=True) - 80,
    "other scores": lambda s: (s * 0.01).max(-1, keepdims=True),
}


@pytest.mark.parametrize("shift", SHIFTS)
def test_a_softmax_with_another_shift_stays_finite(shift):
    def function(s, v):
        e = jnp.exp(s - SHIFTS[shift](s))
        return e / e.sum(-1, keepdims=True) @ v

    s, v = normal(64, 64) + 80, normal(64, 32) * 1e4
    np.testing.assert_allclose(run(function, s, v), softmax(s) @ v, atol=20)


@pytest.mark.parametrize("keys", [64, 8192])
def test_attention_averages_the_largest_values(keys):
    s, v = normal(32, keys) / 8, np.full((keys, 32), 2e38, np.float32)
    np.testing.assert_allclose(run(lambda s, v: jax.nn.softmax(s) @ v, s, v), 2e38, 2e-3)


def test_a_division_by_the_largest_numbers():
    x = np.random.default_rng(0).uniform(1e38, 3e38, (40, 40)).astype(np.float32)
    got = run(lambda x: (x / x.max(-1, keepdims=True)).astype(bf16), x)
    np.testing.assert_allclose(got, x / x.max(-1, keepdims=True), ULP)


@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_a_norm_in_one_pass_over_data_with_an_offset(dtype):
    def function(x):
        y = x.astype(np.float32)
        mean = y.mean(-1, keepdims=True)
        variance = (y * y).mean(-1, keepdims=True) - mean * mean
        return ((y - mean) * jax.lax.rsqrt(variance + 1e-6)).astype(bf16)

    x = (normal(64, 768) + 100).astype(dtype)
    want = scipy.stats.zscore(x.astype(np.float64), -1)
    np.testing.assert_allclose(run(function, x), want, ULP, 4e-3)


@pytest.mark.parametrize("scale", [1, 0.3])
def test_a_softmax_of_large_scores(scale):
    def function(q, k):
        scores = jnp.dot(q, k.T, preferred_element_type=np.float32)
        return jax.nn.softmax(scores * scale).astype(bf16)

    q, k = ((normal(n, 64) / 20 + 4).astype(bf16) for n in (64, 128))
    want = softmax(q.astype(np.float64) @ k.astype(np.float64).T * np.float32(scale))
    np.testing.assert_allclose(run(function, q, k), want, 2 * ULP)


def test_a_softmax_of_large_bf16_scores():
    s = (normal(64, 200) * 3 + 1000).astype(bf16)
    np.testing.assert_allclose(run(jax.nn.softmax, s), softmax(s), 3 * ULP)


def test_a_product_less_its_mean():
    def function(x, w):
        y = jnp.dot(x, w, preferred_element_type=np.float32)
        return (y - y.mean(-1, keepdims=True)).astype(bf16)

    x, w = ((normal(*shape) / 8 + 4).astype(bf16) for shape in [(64, 64), (64, 96)])
    y = x.astype(np.float64) @ w.astype(np.float64)
    np.testing.assert_allclose(run(function, x, w), y - y.mean(-1, keepdims=True), ULP, 2e-2)


def test_a_function_that_only_resembles_gelu():
    def function(x, np=jnp):
        return 0.5 * x * (1 + np.tanh(0.8 * (x + 0.045 * x**3)))

    x = np.linspace(-3, -1, 1024, dtype=np.float32)
    want = function(x.astype(np.float64), np)
    np.testing.assert_allclose(run(lambda x: function(x).astype(bf16), x), want, ULP)


@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:precision had no effect")
@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_highest_precision_keeps_a_nan_of_either_sign(dtype):
    def functions(x):
        unary = jnp.exp, jnp.tanh, jax.nn.sigmoid, jax.nn.silu, jax.nn.gelu, jax.nn.relu, jnp.log
        return *(f(x) for f in (*unary, jax.lax.rsqrt, jax.lax.erf, jnp.expm1)), 1 / x

    x = np.array([np.nan, -np.nan, 1], dtype)
    for got in compiled(functions, x, precision="highest", opt_level=0).run(x):
        assert (got != got).tolist() == [True, True, False]


@pytest.mark.parametrize("keys", [100, 256, 8192])
@pytest.mark.parametrize("size", [1, 1e4, 1e15])
def test_attention_at_a_low_fidelity_stays_within_its_values(keys, size):
    q, k, v = (normal(1, n, 48, seed=seed) for seed, n in enumerate((32, keys, keys)))
    arrays = (q * size).astype(bf16), (k * size).astype(bf16), (v / 8 + 2).astype(bf16)
    got = run(attention, *arrays, fidelity="hifi2")
    np.testing.assert_allclose(got, 2, atol=0.03 if size == 1 and keys > 256 else 0.7)


def test_a_factor_out_of_range_stays_out_of_the_weights():
    x, w = np.rint(normal(32, 32)), np.rint(normal(32, 32)) + 0.5
    with np.errstate(all="ignore"):
        np.testing.assert_array_equal(run(lambda x: x @ w / 0.0, x), x @ w / 0)


def test_a_shift_that_centres_an_operand_comes_before_its_product():
    def function(x):
        return (x * jax.lax.rsqrt(variance) * gain + gain * -1000) @ normal(32, 32)

    variance, gain = 1 + normal(32) * 1e-4, normal(32, seed=1)
    check(function, normal(32, 32) + 1000, tolerance=1e-2)


@pytest.mark.parametrize(("factor", "keepdims"), [(-2, True), (1, False)])
def test_a_quotient_that_only_resembles_attention(factor, keepdims):
    def function(q, k, v):
        scores = q @ k.T
        terms = jnp.exp(scores - scores.max(-1, keepdims=True)) * factor
        return terms @ v / terms.sum(-1, keepdims=keepdims)

    check(
        function, normal(32, 32) / 4, normal(2048, 32), normal(2048, 32, seed=1) + 1, tolerance=1e-2
    )
