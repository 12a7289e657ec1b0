"""The places where the hardware would give a wrong number without a word."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import scipy.special
from compiled.support import bf16, check, compiled, normal
from jax import lax

SPECIAL = np.array(
    [np.nan, -np.nan, np.inf, -np.inf, 0, 1, -1, 2, -3, 0.5, 3e38, -1e38], np.float32
)


@pytest.mark.parametrize("function", [lax.max, lax.min, lax.div, lax.pow, lax.atan2])
def test_special_operands(function):
    a, b = np.meshgrid(SPECIAL, SPECIAL)
    [got] = compiled(function, a, b).run(a, b)
    np.testing.assert_allclose(got, function(a, b), rtol=1e-5, atol=1e-37)


def test_erfc_holds_far_into_its_tail():
    x = np.concatenate([SPECIAL, np.linspace(-5, 9, 3000, dtype=np.float32)])
    [got] = compiled(lax.erfc, x).run(x)
    np.testing.assert_allclose(got, scipy.special.erfc(x.astype(np.float64)), 1e-5, 1e-37)
    assert got[x == 0].tolist() == [1]


def test_f16_rounds_at_every_size():
    halves = np.arange(2**16, dtype=np.uint16)[::7].view(np.float16).astype(np.float32)
    with np.errstate(all="ignore"):
        x = np.concatenate([SPECIAL, [65519, 65520], halves, halves * (1 + 2**-11), halves / 2])
        x = x.astype(np.float32)
        want = x.astype(np.float16).astype(np.float32)
    [got] = compiled(lambda x: x.astype(np.float16).astype(np.float32), x).run(x)
    np.testing.assert_array_equal(got, want)
    assert (np.signbit(got) == np.signbit(want))[want == 0].all()


def test_an_f16_product_is_an_f16():
    a, b = (normal(64, 32, seed=n) * np.logspace(-4, 2.5, 64)[:, None] for n in (0, 1))
    a, b = a.astype(np.float16), b.T.astype(np.float16)
    [got] = compiled(lambda a, b: (a @ b).astype(np.float32), a, b).run(a, b)
    a, b = a.astype(np.float64), b.astype(np.float64)
    finite, want = np.isfinite(got), a @ b
    assert (got == got.astype(np.float16)).all() and (got == 0).any() and not finite.all()
    assert (abs(got - want) <= abs(a) @ abs(b) * 2**-9 + 2**-24)[finite].all()
    assert (abs(want[~finite]) > 65000).all()


def test_large_angles():
    x = normal(2000) * np.logspace(0, 37, 2000, dtype=np.float32)
    sine, cosine = compiled(lambda x: (jnp.sin(x), jnp.cos(x)), x).run(x)
    np.testing.assert_allclose(sine, np.sin(x.astype(np.float64)), atol=1e-6)
    np.testing.assert_allclose(cosine, np.cos(x.astype(np.float64)), atol=1e-6)


@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_movement_keeps_every_bit(dtype):
    words = np.dtype(f"u{np.dtype(dtype).itemsize}")
    bits = np.random.default_rng(0).integers(0, np.iinfo(words).max, (37, 50), words)
    bits[0, :4] = np.array([np.nan, -0.0, 1e-39, -np.inf], dtype).view(words)

    def move(x, np=jnp):
        repeated = np.broadcast_to(x[:, :1], (37, 40)), np.broadcast_to(x[0], (33, 50))
        return (
            x.T,
            x[3:, 16:],
            x[::-1, ::3],
            x[::-1],
            x[20:3:-1],
            np.concatenate([x, x]),
            x.reshape(50, 37),
            *repeated,
        )

    x = bits.view(dtype)
    for got, want in zip(compiled(move, x).run(x), move(bits, np), strict=True):
        np.testing.assert_array_equal(got.view(words), want)


@pytest.mark.parametrize("target", ["p150", "n150"])
@pytest.mark.parametrize(
    ("rows", "columns", "dtype"), [(2, 3, bf16), (4, 40, np.float32), (8, 32, bf16), (48, 70, bf16)]
)
def test_rows_that_move_together(rows, columns, dtype, target):
    def move(x, y):
        swapped = jnp.stack([x, y]).reshape(4, rows // 2, -1)[::-1].reshape(2 * rows, -1)
        padded = jnp.pad(x, ((rows, 2), (0, 0)), constant_values=7)
        return jnp.concatenate([x, y]), swapped, padded, padded[:, 1:].max(0), x[rows // 2 :]

    arrays = [normal(rows, columns, dtype=dtype, seed=seed) for seed in range(2)]
    check(move, *arrays, tolerance=0, target=target)


def test_padding_that_is_not_finite_stays_out():
    def function(x, w):
        y = jnp.log(x)
        return y.sum(), y.max(0), (1 / x) @ jnp.log(w)

    check(function, abs(normal(5, 45)) + 1, abs(normal(45, 3)) + 1, tolerance=3e-3)


def test_an_update_leaves_the_rest_of_its_tile():
    def function(x, row):
        return x.at[32].set(row), x.at[:20].set(row)

    check(function, normal(50, 3), normal(3), tolerance=0)


def test_a_reduction_over_two_ragged_lanes():
    check(lambda x: jnp.exp(x).sum((1, 2)), normal(6, 3, 5), tolerance=1e-6)


def test_constant_weights_do_not_shrink_a_product():
    w, x = abs(normal(256, 64)), np.ones((32, 256), np.float32)
    [got] = compiled(lambda x: x @ w, x).run(x)
    assert abs((got / (x @ w)).mean() - 1) < 1e-4


def test_unsigned_division():
    a, b = np.random.default_rng(0).integers(1, 2**32, (2, 2000), np.uint32)
    b >>= np.arange(2000, dtype=np.uint32) % 24
    np.testing.assert_array_equal(compiled(lax.div, a, b).run(a, b)[0], a // b)


def test_bf16_rounds_ties_to_even():
    a, b = normal(64, 64, dtype=bf16), normal(64, 64, dtype=bf16, seed=1)
    np.testing.assert_array_equal(compiled(lax.add, a, b).run(a, b)[0], a + b)


def test_a_difference_keeps_the_accurate_function():
    x = (normal(40, 40) / 100).astype(bf16)
    check(lambda x: (jnp.exp(x.astype(np.float32)) - 1).astype(bf16), x, tolerance=1e-2)


def test_values_that_overflow_dst():
    def function(x):
        values = [x * (n + 2) + n for n in range(12)]
        return sum(values) * sum(a * b for a, b in zip(values, values[::-1], strict=True))

    check(function, normal(40, 40), tolerance=1e-5, target="n150")


def test_a_chain_too_long_for_one_program():
    def function(x):
        for _ in range(12):
            x = jnp.sin(x) + jax.nn.sigmoid(x)
        return x

    assert len(check(function, normal(8, 8), tolerance=1e-5).programs) > 1


def test_a_softmax_in_parts_keeps_infinity_and_nan_to_their_rows():
    x = normal(20, 3000) * 30
    x[0, :2900], x[1], x[2, 7], x[3, 2999], x[4] = -np.inf, -np.inf, np.inf, np.nan, -3.4e38
    report = check(jax.nn.softmax, x, tolerance=1e-5)
    assert len(report.programs) == 2


def test_a_softmax_of_stored_scores_weighs_its_values():
    """The scores and the logarithm of their scale reach the matrix unit in different formats."""
    scores, values = normal(64, 64, dtype=bf16), normal(64, 40, dtype=bf16)
    check(lambda s, v: jax.nn.softmax(s) @ v, scores, values, tolerance=2e-2)


def test_a_sum_that_cancels_keeps_its_bits_beside_a_product_of_its_terms():
    def scaled(w, v):
        return (w @ v * w.sum(-1, keepdims=True)).astype(bf16)

    w, v = normal(32, 64), np.eye(64, dtype=np.float32)
    w[:, 0] += 1e-3 - w.sum(-1)
    check(scaled, w, v, tolerance=1e-2)


def test_a_loss_gathers_its_labels_before_it_subtracts():
    def losses(x, labels):
        return jnp.take_along_axis(jax.nn.log_softmax(x), labels[:, None], 1)

    labels = np.int32([0, 999, 1000, -1, -1000, -1001, 2**31 - 1, -(2**31)] * 8)
    report = check(losses, normal(64, 1000), labels, tolerance=1e-6)
    assert report.dram_bytes < 1.5 * 64 * 1024 * 4


def test_a_sum_does_not_take_the_relu_of_a_product_of_its_terms():
    def scaled(s, v):
        return jax.nn.relu(s) @ v / s.sum(-1, keepdims=True)

    s, v = normal(32, 64, dtype=bf16) + bf16(1), normal(64, 32, dtype=bf16)
    check(scaled, s, v, tolerance=2e-2, precision="fast")


def test_a_maximum_equals_one_of_its_elements_in_another_program():
    def count(a, b):
        return (a + b == (a + b).max((1, 2), keepdims=True)).sum((1, 2))

    a, b = (normal(8, 128, 128, dtype=bf16, seed=seed) for seed in range(2))
    assert len(check(count, a, b, tolerance=0).programs) > 1


def test_a_difference_keeps_the_bits_of_what_the_matrix_unit_also_takes():
    def both(a, b, c):
        s = jnp.matmul(a, b, preferred_element_type=np.float32)
        return (s * c).astype(bf16), (s - c).astype(bf16)

    a, b = (abs(normal(32, 32, dtype=bf16, seed=seed)) for seed in range(2))
    check(both, a, b, (a @ b).astype(bf16), tolerance=2e-2)


@pytest.mark.slow
def test_a_stored_quotient_is_floored_as_a_fused_one_is():
    def floors(x):
        quotient = x / 41
        return jnp.floor(quotient + quotient.T).astype(bf16), jnp.floor(quotient[::2]).astype(bf16)

    x = np.full((32, 32), 41, np.float32)
    both, one = compiled(floors, x).run(x)
    assert (both == 2).all() and (one == 1).all()


def test_a_sum_keeps_the_bits_of_a_padded_operand_of_a_product():
    def both(x, w, y):
        padded = jnp.pad(x, ((0, 0), (32, 0)))
        return (padded.T * y).sum(0)[:, None] + padded @ w

    check(both, normal(32, 32), np.zeros((64, 32), np.float32), normal(64, 32), tolerance=1e-6)


@pytest.mark.slow
def test_a_sum_of_positive_terms_keeps_its_bits_ahead_of_a_difference():
    def scaled(w, v):
        return (abs(w) @ v * (1 - abs(w).sum(-1, keepdims=True))).astype(bf16)

    w = normal(32, 64)
    check(scaled, 0.999 * w / abs(w).sum(-1, keepdims=True), normal(64, 32), tolerance=1e-2)
