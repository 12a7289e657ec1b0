"""Ragged products multiply each block of rows only for its own groups."""

from unittest import mock

import jax
import numpy as np
import pytest
from compiled.support import bf16, check, compiled, normal
from frontend import oracle
from jax import lax

import ttc
from ttc.compiler.graph.group_rows import Ragged

# Empty groups, rows that none has, more than there are, and ranges that overlap.
SIZES = np.int32([[30, 0, 2, 45, 23], [0, 64, 0, 1, 9], [90, 50, 0, 3, 1], [70, -40, 50, 0, 7]])
X, W, Y = (normal(*shape, dtype=bf16) for shape in [(100, 40), (5, 40, 48), (100, 48)])


def with_gradients(x, w, y, sizes):
    result, pullback = jax.vjp(lambda x, w: lax.ragged_dot(x, w, sizes), x, w)
    return result, *pullback(y)


def assert_close(results, sizes):
    for got, want in zip(results, with_gradients(X, W, Y, sizes), strict=True):
        np.testing.assert_allclose(np.float32(got), np.float32(want), rtol=0.02, atol=0.05)


@pytest.mark.parametrize(("block", "platform"), [(32, "cpu"), (1, "cpu"), (64, "tpu")])
def test_any_sizes(block, platform):
    lowered = jax.jit(with_gradients).trace(X, W, Y, SIZES[0]).lower(lowering_platforms=(platform,))

    def best_block(self, card):
        return None if self.sums_rows and block == 1 else block

    with mock.patch.object(Ragged, "best_block", autospec=True, side_effect=best_block) as asked:
        executable = ttc.compile(lowered.as_text())
    assert asked.call_count == 3
    for sizes in SIZES:
        assert_close(executable.run(X, W, Y, sizes), sizes)


def test_the_op_for_tpus_means_the_same():
    traced = jax.jit(with_gradients).trace(X, W, Y, SIZES[0])
    text = traced.lower(lowering_platforms=("tpu",)).as_text()
    assert "chlo.ragged_dot" in text
    assert_close(oracle.run(text, X, W, Y, SIZES[1]), SIZES[1])


def test_many_experts_read_only_their_own_rows():
    x, w = np.zeros((2048, 256), bf16), np.zeros((64, 256, 256), bf16)
    sizes = np.full(64, 32, np.int32)
    report = compiled(lax.ragged_dot, x, w, sizes).profile(x, w, sizes, timing_only=True)
    assert sum(program.dram_bytes for program in report.programs) < 3 * w.nbytes


def test_a_skipped_launch_leaves_its_arguments_in_dram():
    def function(x, w, sizes):
        return lax.ragged_dot(x[16:], w, sizes)

    with mock.patch.object(Ragged, "best_block", return_value=32):
        check(function, X, W, SIZES[3], tolerance=0.01)
