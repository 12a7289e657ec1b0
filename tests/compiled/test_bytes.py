"""Products of 8-bit integers are exact, and their scales may follow the sum."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import bf16, compiled, explained, normal


def extremes(shape, dtype, seed):
    """Any numbers, but for some rows and columns of the least and of the greatest."""
    info = np.iinfo(dtype)
    x = np.random.default_rng(seed).integers(info.min, info.max + 1, shape).astype(dtype)
    edges = x if shape[0] < shape[1] else x.T
    edges[0], edges[1], edges[2, ::2], edges[3, 1:] = info.min, info.max, info.min, info.min
    return x


@pytest.mark.parametrize(
    ("left", "right", "length", "options"),
    [
        (np.int8, np.int8, 1024, {"fidelity": "hifi2"}),
        (np.int8, np.int8, 1056, {"fidelity": "lofi"}),
        (np.int8, np.uint8, 8192, {"fidelity": "hifi2"}),
        (np.uint8, np.uint8, 40_000, {}),
    ],
)
def test_exact(left, right, length, options):
    a, b = extremes((32, length), left, 0), extremes((length, 33), right, 1)
    executable = compiled(
        lambda a, b: jnp.dot(a, b, preferred_element_type=np.int32), a, b, **options
    )
    np.testing.assert_array_equal(executable.run(a, b)[0], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.filterwarnings("ignore:weight_dtype had no effect")
def test_digits_are_not_compressed():
    a, b = extremes((32, 512), np.int8, 0), extremes((512, 64), np.int8, 1)
    executable = compiled(
        lambda a: jnp.dot(a, b, preferred_element_type=np.int32), a, weight_dtype="bfp4_b"
    )
    np.testing.assert_array_equal(executable.run(a)[0], a.astype(np.int32) @ b.astype(np.int32))


@pytest.mark.parametrize(("size", "scale"), [(1, 0.01), (1e37, 1e-6), (1e-25, 1e20)])
def test_a_scale_follows_the_sum(size, scale):
    def product(x, w, s):
        return x @ (w.astype(bf16) * s[:, None]).T

    x, s = ((normal(*shape) * n).astype(bf16) for shape, n in [((3, 200), size), ((70,), scale)])
    w = extremes((70, 200), np.int8, 0)
    assert "applied to its results" in explained(product, x, w, s)[1]
    [got], want = compiled(product, x, w, s).run(x, w, s), np.float64(x) @ w.T * np.float64(s)
    assert np.abs(np.float64(got) - want).max() < 2**-7 * np.abs(want).max()


def test_bytes_that_wrap_on_their_way_to_floats_keep_their_scale():
    def product(x, w, s):
        return x @ (w.astype(np.uint64).astype(np.float32) * s)

    x, w, s = np.ones((2, 32), np.float32), np.full((32, 32), -1, np.int8), normal(32)
    with jax.enable_x64(True):
        [got] = compiled(product, x, w, s).run(x, w, s)
    np.testing.assert_allclose(got[0], 32 * 2.0**64 * s, rtol=1e-2)
