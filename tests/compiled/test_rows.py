"""Row-major tensors move as whole rows, which compute tilizes and untilizes."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.layouts import through_rows
from compiled.support import (
    any_blocks,
    bf16,
    check,
    compiled,
    convolution,
    explained,
    normal,
)

MOVES = {
    "heads": ((2, 70, 6, 64), lambda x: x.transpose(0, 2, 1, 3)),
    "channels_last": ((40, 9, 56), lambda x: x.transpose(1, 2, 0)),
    "channels_first": ((9, 24, 72), lambda x: x.transpose(2, 0, 1)),
    "odd_width": ((36, 5, 45), lambda x: x.transpose(1, 0, 2)),
    "strided": ((3, 75, 96), lambda x: x[:, 1::2]),
    "padded": ((5, 41, 64), lambda x: jnp.pad(x[:, ::-1], ((1, 0), (3, 4), (0, 0)), "constant")),
    "repeated": ((40, 1120), lambda x: jnp.repeat(x, 3, 0)),
    "shifted": ((70, 200), lambda x: x[::2, 24:184]),
    "gathered": ((90, 96), lambda x: x[np.arange(70) * 37 % 90]),
    "flat": ((70, 3, 64), lambda x: x.reshape(70, 192)),
}


def sources(executable):
    return "".join(k.kernel.source for p in executable._model.programs for k in p.kernels)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("name", MOVES)
def test_moves_keep_every_bit(name, seed):
    shape, function = MOVES[name]
    dtype, bits = [(bf16, np.uint16), (np.float32, np.uint32)][(seed + len(name)) % 2]
    x = np.random.default_rng(seed).integers(np.iinfo(bits).max, size=shape, dtype=bits)
    with through_rows(seed), any_blocks(seed):
        executable = compiled(function, x.view(dtype), opt_level=1 + seed)
    assert "tilize" in sources(executable)
    [got] = executable.run(x.view(dtype))
    np.testing.assert_array_equal(got.view(bits), function(x))


@pytest.mark.parametrize("seed", range(6))
def test_windows(seed):
    """Rows that lie together are read at once, though some are outside the image."""
    random = np.random.default_rng(seed)
    sides, (stride, taps) = random.integers(5, 40, 2), random.integers((1, 2), (3, 5))
    x = normal(2, *sides, 32 * (1 + seed % 3), dtype=bf16)

    def pool(x):
        steps = (1, int(stride), int(stride), 1)
        return jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, taps, taps, 1), steps, "SAME")

    with through_rows(seed), any_blocks(seed):
        check(pool, x, tolerance=0)


@pytest.mark.parametrize("numbers", [("NCHW", "OIHW", "NCHW"), ("NHWC", "HWIO", "NHWC")])
def test_few_channels(numbers):
    sizes = {"N": 2, "C": 3, "I": 3, "O": 24}
    x = normal(*(sizes.get(letter, 75) for letter in numbers[0]), dtype=bf16)
    w = normal(*(sizes.get(letter, 5) for letter in numbers[1]), dtype=bf16)

    def stem(x, w):
        return jax.lax.conv_general_dilated(x, w, (2, 2), [(1, 3), (2, 0)], None, (1, 2), numbers)

    assert "taps along each line are gathered" in explained(stem, x, w)[1]
    check(stem, x, w, tolerance=0.01)


@pytest.mark.parametrize("seed", range(4))
def test_blocks_that_run_past_the_end(seed):
    """They are filled where they are summed, and are not stored."""

    def function(x, w):
        return jnp.einsum("bkd,bke->ebd", x, w)

    with through_rows(seed), any_blocks(seed):
        check(function, normal(3, 245, 64), normal(3, 245, 96), tolerance=0.003)


def test_products_take_and_give_rows():
    def two_layers(x, w):
        return convolution(jax.nn.relu(convolution(x, w, (2, 2))), w)

    x, w = normal(2, 21, 21, 64, dtype=bf16), normal(3, 3, 64, 64, dtype=bf16)
    with through_rows(0):
        assert "pack_untilize_dest" in sources(compiled(two_layers, x, w))
        check(two_layers, x, w, tolerance=0.02)


@pytest.mark.parametrize("width", [32, 50, 70])
def test_a_table_in_dram_gives_both_runs_of_a_row_at_once(width):
    ids = np.random.default_rng(0).integers(-700, 700, 75).astype(np.int32)
    check(lambda t, i: t[i], normal(600, width, dtype=bf16), ids, tolerance=0, opt_level=0)


def test_the_gradients_of_a_depthwise_convolution_with_channels_first():
    def gradients(x, w, y):
        def convolve(x, w):
            return jax.lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=40)

        return jax.vjp(convolve, x, w)[1](y)

    x, w = normal(2, 40, 9, 9, dtype=bf16), normal(40, 1, 3, 3, dtype=bf16)
    check(gradients, x, w, x[::-1], tolerance=0.01)


def test_a_whole_quotient_stays_whole():
    divisors = np.arange(1, 65, dtype=np.float32)[:, None]
    x = divisors * np.arange(1, 65, dtype=np.float32)
    [y] = compiled(lambda x, d: jnp.floor(x / d).astype(bf16), x, divisors).run(x, divisors)
    np.testing.assert_array_equal(y, x / divisors)
    [y] = compiled(lambda x: jnp.floor(x / 41).astype(bf16), x[40]).run(x[40])
    np.testing.assert_array_equal(y, x[0])
