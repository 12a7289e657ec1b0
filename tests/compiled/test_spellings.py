"""Equal computations get equal programs, and any layout gives the right result."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.layouts import any_layout
from compiled.support import attention, bf16, check, compiled, convolution, normal
from jax import lax, nn
from random_edges import SOFTMAXES, of_empty_rows

from ttc.compiler.graph import elimination


def launches(function, *arrays):
    """The shapes that each launch reads and writes."""
    model = compiled(function, *arrays)._model
    return [
        [sorted(model.tensors[n].shape for n in side) for side in (step.inputs, step.outputs)]
        for step in model.main.steps
    ]


def with_softmax(softmax):
    def function(q, k, v):
        scores = jnp.einsum("hqd,hkd->hqk", q, k, preferred_element_type=np.float32) / 8
        return softmax(scores.reshape(-1, k.shape[1])).reshape(scores.shape).astype(bf16) @ v

    return function


@pytest.mark.parametrize("softmax", SOFTMAXES)
def test_attention_is_one_launch_with_any_softmax(softmax):
    arrays = [normal(4, 128, 64, dtype=bf16, seed=seed) for seed in range(3)]
    assert len(check(with_softmax(softmax), *arrays, tolerance=3e-2).programs) == 1


def repeating(q, k, v):
    return attention(q, k.repeat(4, 0), v.repeat(4, 0))


def with_longer_rows(q, k, v):
    return attention(q.reshape(2, -1, 64), k, v).reshape(q.shape)


def by_the_library(*xs):
    return nn.dot_product_attention(*(x.swapaxes(0, 1) for x in xs)).swapaxes(0, 1)


@pytest.mark.parametrize("function", [repeating, with_longer_rows, by_the_library])
def test_grouped_query_attention_is_one_launch(function):
    arrays = [normal(heads, 128, 64, dtype=bf16, seed=n) for n, heads in enumerate((8, 2, 2))]
    assert len(check(function, *arrays, tolerance=3e-2).programs) == 1


@pytest.mark.parametrize("dtype", [bf16, np.float32])
def test_a_row_with_no_score_gives_zeros_where_the_source_says_so(dtype):
    def function(s, v):
        return of_empty_rows(s).astype(dtype), of_empty_rows(s + 1).astype(dtype) @ v

    s = normal(64, 96)
    s[3], s[5, 1:], s[7] = -np.inf, -np.inf, np.finfo(np.float32).min
    report = check(function, s, normal(96, 32, dtype=dtype), tolerance=2e-2)
    assert not any(result[3].any() for result in report.outputs)


def test_a_masked_nan_still_shows_in_f32():
    def function(x):
        return x + jnp.where(jnp.tril(jnp.ones(x.shape, bool)), 0, -jnp.inf)

    x = normal(40, 40)
    x[0, 9] = np.nan
    check(function, x, tolerance=0)


def test_a_power_of_minus_a_half_keeps_its_edges():
    x = np.array([0.0, -0.0, 4.0, -1.0, np.inf, -np.inf, np.nan], np.float32)
    check(lambda x: x**-0.5, x, tolerance=1e-6)


def test_comparisons_of_places_wrap_as_integers_do():
    def function(x):
        return jnp.where(jnp.arange(len(x)) * 2**26 > 0, x, 0)

    check(function, normal(100), tolerance=0)


def test_a_product_is_the_same_whether_its_weight_or_its_result_is_split():
    def of_weight(x, w):
        gate, up = (x @ half for half in jnp.split(w, 2, 1))
        return nn.silu(gate) * up

    def of_result(x, w):
        gate, up = jnp.split(x.reshape(-1, 64) @ w, 2, 1)
        return (nn.silu(gate) * up).reshape(2, 64, -1)

    arrays = normal(2, 64, 64, dtype=bf16), normal(64, 256, dtype=bf16)
    assert launches(of_weight, *arrays) == launches(of_result, *arrays)
    assert len(check(of_result, *arrays, tolerance=2e-2).programs) == 1


def channels_last(x, w):
    return convolution(nn.relu(convolution(x, w)), w, (2, 2))


def channels_first(x, w):
    x, w = x.transpose(0, 3, 1, 2), w.transpose(3, 2, 0, 1)
    y = lax.conv(nn.relu(lax.conv(x, w, (1, 1), "SAME")), w, (2, 2), "SAME")
    return y.transpose(0, 2, 3, 1)


def test_the_order_of_channels_changes_no_launch():
    arrays = normal(8, 14, 14, 64, dtype=bf16), normal(3, 3, 64, 64, dtype=bf16)
    assert launches(channels_first, *arrays) == launches(channels_last, *arrays)


def group_norm(x, _):
    return nn.standardize(x.reshape(len(x), -1, 4, 10), (1, 3)).reshape(x.shape)


@pytest.mark.parametrize("function", [channels_first, group_norm])
@pytest.mark.parametrize("seed", range(3))
def test_any_layout_is_right(function, seed):
    with any_layout(seed):
        check(function, normal(2, 6, 7, 40), normal(3, 3, 40, 40), tolerance=1e-2)


@pytest.mark.parametrize("seed", range(5))
def test_elimination_finds_the_least_sum(seed):
    random = np.random.default_rng(seed)
    counts = random.integers(1, 4, 7).tolist()
    pairs = [pair for pair in itertools.combinations(range(7), 2) if random.random() < 0.5]
    tables = [(pair, random.random([counts[n] for n in pair])) for pair in pairs]

    def total(choices):
        return sum(costs[choices[a], choices[b]] for (a, b), costs in tables)

    best = min(map(total, itertools.product(*map(range, counts))))
    assert total(elimination.minimise(counts, tables)) == pytest.approx(best)


def test_a_slice_of_a_concatenation_reads_only_its_piece():
    def function(a, b):
        return jnp.exp(jnp.concatenate([a, b], 1)[:, 64:])

    arrays = normal(32, 64), normal(32, 32)
    assert launches(jax.jit(function), *arrays) == [[[(32, 32)], [(32, 32)]]]


def test_a_product_whose_rows_are_used_one_by_one_is_taken_once():
    def function(xs, w):
        state = 0
        for row in xs @ w:
            state = jnp.tanh(state + row)
        return state

    xs, w = normal(12, 64), normal(64, 64) / 8
    report = check(function, xs, w, tolerance=1e-2)
    assert sum(bool(program.flops) for program in report.programs) == 1


def test_attention_is_not_fused_into_the_projection_of_its_heads():
    def function(q, k, v, w):
        return attention(q, k, v).swapaxes(0, 1).reshape(64, -1) @ w

    arrays = [normal(2, 64, 64, dtype=bf16, seed=seed) for seed in range(3)]
    assert len(launches(function, *arrays, normal(128, 128, dtype=bf16))) == 2


def band(rows, columns, least, greatest):
    return np.tri(rows, columns, greatest, bool) & ~np.tri(rows, columns, least - 1, bool)


@pytest.mark.parametrize(
    ("mask", "is_stored"),
    [
        (band(40, 70, -39, 0), False),
        (band(70, 40, 1, 39), False),
        (band(40, 70, -3, 5), False),
        (band(40, 70, 69, 69), False),
        (band(40, 70, -39, -39), False),
        (np.stack([band(40, 70, -3, 5)] * 2), False),
        (band(40, 70, -39, 0).astype(np.float32), False),
        (~band(40, 70, -3, 5), True),
        (band(40, 70, -3, 5) & (np.arange(70) != 30), True),
        (np.stack([band(40, 70, -3, 5), band(40, 70, -3, 6)]), True),
        (np.pad(np.ones((2, 2), bool), 19), True),
    ],
)
def test_a_constant_mask_is_stored_unless_it_is_a_band(mask, is_stored):
    def function(x):
        return jnp.where(mask, x, 3), jnp.asarray(mask) != 0

    x = normal(*mask.shape)
    check(function, x, tolerance=0)
    model = compiled(function, x)._model
    assert any(model.tensors[n].shape == mask.shape for n in model.constants) == is_stored


def test_a_long_chain_that_reuses_its_values_is_followed_once():
    def chain(c, step):
        for _ in range(40):
            c = step(c)
        return c

    def function(x, n):
        factor = chain(jnp.asarray(normal(32)), lambda c: c - c * 0.01)
        return x @ normal(32, 32) * factor, n + chain(jnp.asarray(squares), lambda c: c * c + c)

    squares = np.arange(32, dtype=np.int32) ** 2
    check(function, normal(32), squares, tolerance=1e-2)
