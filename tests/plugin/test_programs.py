"""Ordinary JAX code gives the CPU's results on the backend."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import ttc

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((5, 7), np.float32)
SQUARE = RANDOM.standard_normal((5, 5), np.float32) + 3 * np.eye(5, dtype=np.float32)


def follows_the_cpu(card, function, *arrays, tolerance=1e-4):
    got = jax.tree.leaves(function(*jax.device_put(arrays, card)))
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.tree.leaves(function(*map(jnp.asarray, arrays)))
    for result, wanted in zip(got, expected, strict=True):
        assert result.devices() == {card}
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance, strict=True)


PROGRAMS = {
    "eager": lambda x: (jnp.tanh(x) + 1)[1:].sum(0),
    "grad_of_vmap": jax.jit(jax.grad(lambda x: jax.vmap(jax.nn.logsumexp)(x).sum())),
    "scan": jax.jit(lambda x: lax.scan(lambda total, row: (total + row, total), x[0], x)),
    "while": jax.jit(lambda x: lax.while_loop(lambda y: y.max() < 50, lambda y: 2 * y, x)),
    "cond": jax.jit(lambda x: lax.cond(x[0, 0] > 0, jnp.sin, jnp.cos, x)),
    "random": jax.jit(lambda x: x + jax.random.normal(jax.random.key(1), x.shape)),
    "same_twice": jax.jit(lambda x: (x, x, jnp.zeros((0, 2)))),
    "fft": jax.jit(lambda x: jnp.fft.rfft(x)),
    "approx_max_k": jax.jit(lambda x: (lax.approx_max_k(x, 3), lax.approx_min_k(x, 2, 0))),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_program(card, name):
    follows_the_cpu(card, PROGRAMS[name], X)


def eigh(a):
    values, vectors = jnp.linalg.eigh(a + a.T)
    return values, jnp.abs(vectors)


def svd(a):
    u, s, vh = jnp.linalg.svd(a[:, :3])
    return s, jnp.abs(u[:, :3]), jnp.abs(vh), jnp.matmul(u, u.T, precision="highest")


LINALG = {
    "solve": lambda a: (jnp.linalg.solve(a, a[0]), jnp.linalg.inv(a), jnp.linalg.det(a) / 100),
    "cholesky": lambda a: jnp.linalg.cholesky(a + a.T + 5 * jnp.eye(5)),
    "qr": lambda a: jnp.linalg.qr(a[:, :4]),
    "eigh": eigh,
    "svd": svd,
}


@pytest.mark.parametrize("name", LINALG)
@pytest.mark.slow
def test_linear_algebra(card, name):
    follows_the_cpu(card, jax.jit(LINALG[name]), SQUARE)


def test_x64(card):
    with jax.enable_x64(True):
        function = jax.jit(lambda x, n: (jnp.exp(x) / 3, n * n))
        follows_the_cpu(card, function, np.float64([0.1, 2]), np.int64([3 << 30]), tolerance=1e-14)


@pytest.mark.parametrize(
    "dtype", ["bool", "int4", "uint8", "int16", "bfloat16", "float16", "float8_e5m2", "complex64"]
)
def test_arrays_of_any_type_and_strides_go_there_and_back(card, dtype):
    array = RANDOM.integers(0, 7, (70, 3, 40)).astype(dtype).T[::-1]
    cpu = jax.devices("cpu")[0]
    there = jax.device_put(jax.device_put(array, cpu), card)
    for result in (jax.device_put(array, card), there, jax.device_put(there, cpu)):
        np.testing.assert_array_equal(result, array, strict=True)


def test_a_profile_covers_the_code_inside_it(card):
    double = jax.jit(lambda x: 2 * x)
    x = double(X)
    with ttc.profile() as report:
        double(double(x))
    double(x)
    assert len(report.programs) == 2
    cost = double.lower(x).compile().cost_analysis()
    assert report.device_ns == pytest.approx(2 * cost["device_ns"])
