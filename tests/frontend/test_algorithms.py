"""The decompositions that choose an algorithm by size, at sizes that reach each one."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontend import oracle
from frontend.reference import assert_matches, lower, sample, xla
from jax import lax

import ttc
from ttc.compiler.frontend.entry import translate
from ttc.compiler.graph import units
from ttc.dialects import graph


def hard(shape, dtype=np.float32, seed=0):
    """Many ties, both zeros, NaNs of both signs, and the ends of the range."""
    rng = np.random.default_rng(seed)
    x = sample(rng, shape, dtype, extremes=True)
    if "float" in x.dtype.name:
        x = np.where(rng.random(shape) < 0.5, -x, x).astype(dtype)
    return x


def integers(low, high, shape, dtype=np.int32, seed=0):
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def assert_same_bits(run, fn, *arrays, **options):
    text = lower(fn, *arrays)
    for got, want in zip(run(text, *arrays, **options), xla(text, *arrays), strict=True):
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        np.testing.assert_array_equal(*(x.view(f"u{x.itemsize}") for x in (got, want)))


def ops(fn, *arrays, kind):
    return [op for op in translate(lower(fn, *arrays)).module.walk() if isinstance(op, kind)]


def sorted_with_order(x, dim=-1):
    return jnp.sort(x, dim), jnp.argsort(x, dim, descending=True)


@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [
        *(((33,), 0, dtype) for dtype in (np.float32, np.int64, bool)),
        ((5, 70, 2), 1, jnp.bfloat16),
        ((9000,), 0, np.float32),
        ((3, 5000), 1, np.uint32),
        ((300, 96), 0, np.int8),
        ((4099, 3), 1, np.float64),
    ],
)
def test_sort(shape, dim, dtype):
    assert_same_bits(oracle.run, lambda x: sorted_with_order(x, dim), hard(shape, dtype))


@pytest.mark.parametrize("shape", [(3, 70), (1100, 6)])
def test_sort_on_the_card(run, shape):
    assert_same_bits(
        run, lambda x: lax.sort((x, lax.iota(int, x.size).reshape(shape))), hard(shape)
    )


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [((1, 40000), np.float32), ((5, 3000), np.float16), ((70, 600), np.uint8), ((3000, 9), bool)],
)
def test_networks(shape, dtype):
    def fn(x, y):
        return jnp.sort(x), jnp.argsort(x), *lax.sort((x, y, y > 0), num_keys=1)

    arrays = hard(shape, dtype), hard(shape, jnp.bfloat16, 1)
    assert ops(fn, *arrays, kind=graph.ExchangeOp)
    assert_same_bits(oracle.run, fn, *arrays)


def test_the_highest_precision_keeps_the_payloads_of_sorted_nans():
    x = integers(0x7F000000, 0x7FFFFFFF, (64, 300)).view(np.float32)
    assert_same_bits(oracle.run, jnp.sort, x, precision="highest")


@pytest.mark.parametrize("words", [1, 4])
def test_a_network_on_the_card(run, words):
    arrays = [hard((2100, 12), seed=seed) for seed in range(max(1, words - 2))]
    assert ops(lambda *xs: lax.sort(xs), *arrays, kind=graph.ExchangeOp)
    assert_same_bits(run, lambda *xs: lax.sort(xs), *arrays)


@pytest.mark.parametrize("shape", [(7,), (3, 130), (40, 33), (1030, 5)])
def test_sort_by_several_keys(shape):
    keys = integers(0, 3, shape), hard(shape), hard(shape, np.complex64)
    assert_same_bits(oracle.run, lambda *xs: lax.sort(xs, num_keys=2), *keys)


@pytest.mark.parametrize("direction", ["LT", "GE"])
def test_a_comparator_that_is_no_order_still_permutes(run, direction):
    text = f"""func.func @main(%x: tensor<2x7xf32>) -> tensor<2x7xf32> {{
      %y = "stablehlo.sort"(%x) ({{
        ^bb0(%a: tensor<f32>, %b: tensor<f32>):
          %c = stablehlo.compare {direction}, %a, %b : (tensor<f32>, tensor<f32>) -> tensor<i1>
          stablehlo.return %c : tensor<i1>
      }}) : (tensor<2x7xf32>) -> tensor<2x7xf32>
      return %y : tensor<2x7xf32>
    }}"""
    x = np.float32([[3, np.nan, 1, 1, np.nan, 0, 2], [1, 1, 0, 1, 0, 2, 2]])
    np.testing.assert_array_equal(np.sort(run(text, x)[0]), np.sort(x))


@pytest.mark.parametrize(
    ("shape", "count", "dtype"),
    [
        ((2, 20011), 40, np.float32),
        ((70001,), 1, np.uint8),
        ((3, 2, 900), 900, jnp.bfloat16),
        ((9000, 40), 2, np.float32),
        ((70, 1001), 100, np.int32),
        ((33, 9000), 9, jnp.bfloat16),
        ((2, 9000), 20, np.float16),
        ((2, 9000), 20, np.int64),
        ((500, 64), 12, np.float64),
    ],
)
def test_top_k(shape, count, dtype):
    x = hard(shape, dtype)
    assert_same_bits(oracle.run, lambda x: lax.top_k(x, count), x)
    assert_same_bits(oracle.run, lambda x: lax.top_k(x, count), x.astype(bool).astype(dtype))


def test_top_k_never_takes_the_padding(run):
    x = np.full((2, 4001), np.iinfo(np.int32).min, np.int32)
    x[0, -2:] = 5
    assert_same_bits(run, lambda x: lax.top_k(x, 5), x)


@pytest.mark.parametrize("dtype", [np.float32, np.int8, bool])
def test_argmax_of_long_rows(run, dtype):
    x = hard((5, 4101), dtype)
    x[1], x[2] = x[~(x != x)].min(), 0
    x[2, -1], x[3] = 1, np.nan_to_num(x[3], posinf=1)
    assert_same_bits(run, lambda x: (x.argmax(1), x.T.argmin(0)), x)


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.float16, np.int16, np.uint8])
def test_argmax_by_one_word(run, dtype):
    x = hard((40, 70), dtype)
    x[1:20] = np.where(x != x, 1, x)[1:20]
    x[1], x[2, ::2], x[2, 1::2] = x[3].min(), -0.0, 0
    assert_same_bits(run, lambda x: (x.argmax(1), x.argmin(1), x.argmax(0)), x)
    long = np.tile(x[1:4], 6000)
    long[:, :70_000] = x[5, 5]
    assert_same_bits(oracle.run, lambda x: (x.argmax(1), x.argmin(1)), long)


def test_a_few_of_the_largest_are_picked_in_turn(run):
    x = hard((64, 1000), jnp.bfloat16)
    assert len(ops(lambda x: lax.top_k(x, 3), x, kind=graph.ReduceOp)) == 3
    assert_same_bits(run, lambda x: lax.top_k(x, 3), x)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim"),
    [((2,), 0), ((1057,), 0), ((3, 100), 1), ((17, 4001), 1), ((2, 999, 40), 1), ((32, 3000), 0)],
)
def test_scans(shape, dim, reverse):
    def fn(x):
        return [scan(x, dim, reverse) for scan in (lax.cumsum, lax.cummax, lax.cumprod)]

    assert_same_bits(oracle.run, fn, hard(shape, np.int32) | 1)


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(
    ("shape", "dim", "dtype"),
    [((70, 33), 0, np.float32), ((5, 16, 40), 0, jnp.bfloat16), ((3, 300), 1, np.uint8)],
)
def test_running_extremes_keep_nan_and_the_ends_of_the_range(run, shape, dim, dtype, reverse):
    def fn(x):
        return [scan(x, dim, reverse) for scan in (lax.cummax, lax.cummin)]

    x = hard(shape, dtype)
    text = lower(fn, x)
    assert_matches(run(text, x), xla(text, x), 0)


@pytest.mark.parametrize(("shape", "reverse"), [((3, 1001), True), ((17, 4001), False)])
def test_a_running_sum_keeps_f32_accuracy_and_nan(run, shape, reverse):
    x = np.random.default_rng(0).random(shape, np.float32) + 1000
    x[1, 500] = np.nan
    [got] = run(lower(lambda x: lax.cumsum(x, 1, reverse), x), x)
    step = -1 if reverse else 1
    np.testing.assert_allclose(got, x[:, ::step].cumsum(1, np.float64)[:, ::step], 1e-6)


SCATTERS = {
    "rows": ((200, 40), [(150,)], (150, 40), lambda x, i: x.at[i]),
    "columns": ((33, 90), [(7, 20)], (33, 7, 20), lambda x, i: x.at[:, i]),
    "elements": ((50, 60), [(4100,), (4100,)], (4100,), lambda x, i, j: x.at[i, j]),
    "pairs": ((50, 9, 50, 8), [(60,), (60,)], (60, 9, 8), lambda x, i, j: x.at[i, :, j]),
}


def scatter_case(name, method, dtype):
    shape, indices, updates, select = SCATTERS[name]
    # A few places are hit often, and some lie outside.
    at = [integers(-8, 8, size, seed=n) ** 3 // 2 for n, size in enumerate(indices)]
    at[0].flat[:2] = -(2**31), 2**31 - 1
    arrays = integers(-9, 9, shape, dtype), integers(-3, 4, updates, dtype, 1), *at
    return lambda x, y, *at: getattr(select(x, *at), method)(y), arrays


@pytest.mark.parametrize("method", ["set", "add", "mul", "min"])
@pytest.mark.parametrize("name", SCATTERS)
def test_scatters_with_duplicates_run_on_tiles(name, method):
    fn, arrays = scatter_case(name, method, np.int8)
    assert {units.is_scalar(op) for op in ops(fn, *arrays, kind=graph.ScatterOp)} == {False}
    assert_same_bits(oracle.run, fn, *arrays)


@pytest.mark.parametrize(
    ("name", "method", "dtype"),
    [
        ("rows", "add", np.float32),
        ("rows", "add", jnp.bfloat16),
        ("columns", "set", jnp.bfloat16),
        ("pairs", "max", np.int32),
    ],
)
def test_scatters_on_the_card(run, name, method, dtype):
    fn, arrays = scatter_case(name, method, dtype)
    assert_same_bits(run, fn, *arrays)


def test_a_large_scatter_of_complex_numbers():
    fn, (x, y, at) = scatter_case("rows", "add", np.float32)
    arrays = np.complex64(x + 1j), np.complex64(y * (1 - 2j)), at
    assert_matches(oracle.run(lower(fn, *arrays), *arrays), xla(lower(fn, *arrays), *arrays))


def test_a_sum_by_a_one_hot_product_keeps_infinity_to_its_own_row(run):
    fn, (x, y, at) = scatter_case("rows", "add", jnp.bfloat16)
    y[at == 4], y[np.flatnonzero(at == 13)[0]], y[0] = np.inf, -np.inf, np.nan
    assert_same_bits(run, fn, x, y, at)


@pytest.mark.parametrize(("method", "dtype"), [("add", np.float32), ("max", np.int32)])
def test_many_rows_are_sorted_and_few_are_compared(run, method, dtype):
    def fn(x, y, at):
        return getattr(x.at[at], method)(y)

    for count, launches in ((40, range(5)), (500, range(8, 30))):
        at = integers(-8, 8, count) ** 3 // 2
        arrays = integers(-9, 9, (200, 120), dtype), integers(-3, 4, (count, 120), dtype), at
        assert len(ops(fn, *arrays, kind=graph.CopyOp)) in launches
        assert_same_bits(run if count < 100 else oracle.run, fn, *arrays)


def test_a_scatter_keeps_nan_to_its_own_row(run):
    fn, (x, y, at) = scatter_case("rows", "add", np.float32)
    y[np.flatnonzero(at == 4)[0]], y[0] = np.nan, np.inf
    text = lower(fn, x, y, at)
    assert_matches(run(text, x, y, at), xla(text, x, y, at))


@pytest.mark.parametrize("at", [jnp.zeros, lambda n, dtype: jnp.arange(n, dtype=dtype) % 7 - 70])
def test_a_scatter_by_constant_indices(at):
    arrays = integers(0, 9, (66, 40)), integers(0, 9, (120, 40))
    assert_same_bits(oracle.run, lambda x, y: x.at[at(120, np.int32)].add(y), *arrays)
    assert_same_bits(oracle.run, lambda x, y: x[:1].at[at(120, np.int32)].set(y), *arrays)


@pytest.mark.parametrize("dtype", [np.int64, np.uint64])
def test_64_bit_positions_of_a_maximum_are_found_in_32(dtype):
    def fn(x, _):
        return lax.argmax(x, 1, dtype)

    arrays = hard((2, 5000)), np.int64(0)
    assert not any(map(units.is_scalar, ops(fn, *arrays, kind=graph.ReduceOp)))
    assert_same_bits(oracle.run, fn, *arrays)


def test_a_batched_scatter_and_a_false_promise():
    fn = jax.vmap(lambda x, i, y: x.at[i].add(y, unique_indices=True))
    arrays = integers(0, 9, (3, 99, 40)), integers(0, 9, (3, 50)), integers(0, 9, (3, 50, 40))
    assert_same_bits(oracle.run, fn, *arrays)


def test_a_scatter_by_counted_indices_needs_no_sort(run):
    def fn(cache, new, positions):
        return cache.at[jnp.arange(len(positions)), :, positions].set(new)

    arrays = hard((4, 3, 40, 48)), hard((4, 3, 48)), np.int32([39, -1, 40, 0])
    [op] = ops(fn, *arrays, kind=graph.ScatterOp)
    assert op.unique is None
    assert not units.is_scalar(op)
    assert_same_bits(run, fn, *arrays)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int32, np.uint32])
@pytest.mark.parametrize(("factor", "offset"), [(1, -3), (9, 0), (-2, 7), (2**30, 1)])
def test_counted_indices_wrap_as_their_type_does(dtype, factor, offset):
    def fn(x):
        factor_, offset_ = (np.int64(n).astype(dtype) for n in (factor, offset))
        return x[(lax.iota(dtype, 40) * factor_ + offset_).astype(np.int32)]

    assert_same_bits(oracle.run, fn, np.arange(300, dtype=np.int32))


def wide_dot(a, b):
    return lax.dot(a, b, preferred_element_type=np.int32)


@pytest.mark.filterwarnings("ignore:.*had no effect")
@pytest.mark.parametrize("options", [{"fidelity": "lofi"}, {"precision": "fast"}, {}])
@pytest.mark.parametrize("dtype", [np.int8, np.uint8])
def test_products_of_bytes_are_exact_on_the_matrix_unit(dtype, options, monkeypatch):
    info = np.iinfo(dtype)
    a, b = hard((32, 1100), dtype), hard((1100, 33), dtype, 1)
    a[:3], b[:, :3] = [[info.min], [info.max], [info.max - 16]], [info.min, info.max, 1]
    assert ops(wide_dot, a, b, kind=graph.ContractOp)
    model = ttc.compile(lower(wide_dot, a, b), **options)
    for numerics in ("fast", "exact"):
        monkeypatch.setenv("TTC_NUMERICS", numerics)
        np.testing.assert_array_equal(model.run(a, b)[0], a.astype(int) @ b)


@pytest.mark.filterwarnings("ignore:.*had no effect")
@pytest.mark.parametrize("length", [2**16, 2**16 + 1])
def test_the_longest_sum_of_digits(length):
    a = np.full((8, length), 255, np.uint8)
    a[:, 0] = 254
    assert bool(ops(wide_dot, a, a.T, kind=graph.ContractOp)) == (length == 2**16)
    got = ttc.compile(lower(wide_dot, a, a.T), fidelity="lofi").run(a, a.T)[0]
    np.testing.assert_array_equal(got, (a.astype(int) @ a.T).astype(np.int32))


def test_a_narrow_product_of_bytes_wraps():
    assert_same_bits(oracle.run, jnp.matmul, hard((2, 64, 128), np.int8), hard((128, 70), np.int8))


def test_random_bits_need_no_loop_and_no_scalar_code(run):
    fn, key = functools.partial(jax.random.bits, shape=(3, 5, 70)), np.uint32([7, 2**32 - 1])
    model = ttc.compile(lower(fn, key))
    assert not ops(fn, key, kind=graph.WhileOp)
    assert not any(launch.scalar for launch in model.profile(key, timing_only=True).programs)
    assert_same_bits(run, fn, key)


@pytest.mark.parametrize(("trips", "loops"), [(1, 0), (8, 0), (9, 1)])
def test_short_elementwise_loops_are_unrolled(trips, loops):
    def fn(x, table):
        def body(i, state):
            padded = jnp.pad(state[1][1:], ((0, 1), (0, 0)), constant_values=-7)
            return padded + table[i] * jnp.arange(3), state[0] ^ i

        return lax.fori_loop(0, trips, body, (x, x))

    arrays = integers(0, 99, (4, 3)), integers(0, 99, (5, 3))
    assert len(ops(fn, *arrays, kind=graph.WhileOp)) == loops
    assert_same_bits(oracle.run, fn, *arrays)


def test_nested_loops_are_unrolled_only_so_far():
    def fn(x, depth=12):
        return lax.fori_loop(0, 4, lambda _, x: fn(x, depth - 1), x) if depth else x * x + 1

    assert len(ops(fn, np.int32(1), kind=graph.MapOp)) < 2000
