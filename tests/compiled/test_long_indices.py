"""Index arithmetic stays within 32 bits, and its size within bounds."""

import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import check, compiled


def counting(*shape):
    return np.arange(np.prod(shape), dtype=np.int32).reshape(shape)


def assert_as_numpy(function, x):
    """XLA takes minutes over a long chain."""
    [got] = compiled(lambda x: function(x, jnp), x).run(x)
    np.testing.assert_array_equal(got, function(x, np))


def shuffled(x, count):
    for _ in range(count // 2):
        x = x.reshape(6, 35).T.reshape(10, 21).T
    return x


@pytest.mark.parametrize("shape", [(3, 100_000), (70_001, 5)])
def test_a_large_reshape_in_fortran_order(shape):
    check(lambda x: x.reshape(shape[::-1], order="F").reshape(shape), counting(*shape), tolerance=0)


@pytest.mark.parametrize("count", [8, 40])
def test_a_chain_of_reshaped_transposes(count):
    assert_as_numpy(lambda x, _: shuffled(x, count), counting(21, 10))


def test_a_chain_ahead_of_a_product_and_of_a_gather():
    def function(x, np):
        y = shuffled(x, 16)
        product = y.astype(np.float32) @ np.ones((10, 10), np.float32)
        return product + np.take(x.reshape(-1), y)

    assert_as_numpy(function, counting(21, 10))


def test_a_chain_of_guards():
    def function(x, np):
        for n in range(30):
            x = np.pad(x, ((1, 0), (0, 1)), constant_values=n)[:-1, 1:].T
        return x

    assert_as_numpy(function, counting(40, 45))


def test_kernels_do_not_grow_with_a_chain():
    def longest_kernel(count):
        model = compiled(lambda x: shuffled(x, count), counting(21, 10))._model
        return max(len(p.kernel.source) for each in model.programs for p in each.kernels)

    assert longest_kernel(80) < 2 * longest_kernel(8)
