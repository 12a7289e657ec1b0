"""JAX programs whose decompositions have several cases."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontend import oracle
from frontend.examples import parse
from frontend.reference import assert_matches, lower, sample, xla
from jax import lax

from ttc.compiler.frontend.dtypes import BY_MLIR
from ttc.compiler.frontend.entry import translate
from ttc.dialects import graph


def conv(x, w, **options):
    options = {"window_strides": (1, 1), "padding": "SAME", **options}
    return lax.conv_general_dilated(x, w, dimension_numbers=("NHWC", "HWIO", "NHWC"), **options)


def gradient(fn):
    return lambda *xs: jax.grad(lambda *xs: jnp.sin(fn(*xs)).sum(), range(len(xs)))(*xs)


def pool(x):
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3), (1, 2, 2), "SAME")


def affine(f, g):
    return f[0] * g[0], f[1] * g[0] + g[1]


def hermitian(a):
    return a @ a.conj().swapaxes(-1, -2) + jnp.eye(a.shape[-1], dtype=a.dtype)


def eigh(a):
    w, v = jnp.linalg.eigh(hermitian(a))
    return w, abs(v), (v * w[..., None, :]) @ v.conj().swapaxes(-1, -2)


def svd(a):
    u, s, vh = jnp.linalg.svd(a)
    product = (u[..., : s.shape[-1]] * s[..., None, :]) @ vh[..., : s.shape[-1], :]
    return s, product, u @ u.conj().swapaxes(-1, -2) + 1, vh @ vh.conj().swapaxes(-1, -2) + 1


def collatz(n):
    def step(state):
        n, count = state
        return lax.cond(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), count + 1

    return lax.while_loop(lambda state: state[0] > 1, step, (abs(n) % 8 + 3, 0))


PROGRAMS = {
    "grouped_conv_gradient": (
        "2x7x6x4 3x2x2x6",
        gradient(lambda x, w: conv(x, w / 9, window_strides=(2, 1), feature_group_count=2)),
    ),
    "depthwise_conv": ("1x9x9x5 3x3x1x5", functools.partial(conv, feature_group_count=5)),
    "dilated_conv": (
        "1x5x6x2xi32 2x3x2x3xi32",
        functools.partial(
            conv, padding=[(-1, 2), (3, 0)], lhs_dilation=(2, 1), rhs_dilation=(1, 2)
        ),
    ),
    "pool_gradient": ("2x9x8", gradient(lambda x: pool(jnp.round(x)))),
    "pool_tangent": ("2x9x8 2x9x8", lambda x, t: jax.jvp(pool, (x,), (t,))),
    "dilated_window": (
        "9x8xi8",
        lambda x: lax.reduce_window(
            x, np.int8(0), lax.add, (2, 3), (1, 2), [(1, 2), (0, 3)], (2, 1), (1, 2)
        ),
    ),
    "cumulative": (
        "3x37",
        lambda x: (lax.cumsum(x, 1, reverse=True), lax.cummax(x, 0), lax.cumlogsumexp(x, 1)),
    ),
    "reduce_in_order": (
        "3x13xi32 3x13xi32",
        lambda a, b: lax.reduce((a | 1, b), (np.int32(1), np.int32(0)), affine, (1,)),
    ),
    "reducer_with_a_branch": (
        "3x9 _",
        lambda x, start: lax.reduce(
            x, start, lambda a, b: lax.cond(a > b, lambda: a, lambda: b), (1,)
        ),
    ),
    "argmax_with_nan": ("9x37", lambda x: (jnp.log(x + 4).argmax(1), jnp.round(x).argmin(0))),
    "sort_is_stable": ("3x21xi32 3x21", lambda k, v: lax.sort((k % 3, v), num_keys=1)),
    "argsort_columns": ("13x3", lambda x: jnp.argsort(jnp.log(x + 2), 0, descending=True)),
    "top_k": ("3x19", lambda x: (*lax.top_k(jnp.round(x), 2), *lax.top_k(jnp.round(x), 17))),
    "approx_top_k": ("19x3", lambda x: (*lax.approx_max_k(x, 2, 0), *lax.approx_min_k(x, 2, 0))),
    "gather_batched": ("4x9x3 4x5xi32", jax.vmap(lambda x, i: x.at[i].get(mode="clip"))),
    "scatter_batched": ("4x60x3 4x5xi32 4x5x3", jax.vmap(lambda x, i, y: x.at[i].max(y))),
    "scatter_constant": ("5x9xi8", lambda x: x.at[2, 3].add(127).at[1:4, 5].set(7)),
    "segment_sum": ("70x5 70xi32", lambda x, i: jax.ops.segment_sum(x, i // 5, 9)),
    "label_gradient": (
        "9x70 9x1xi32",
        lambda x, i: jax.grad(lambda x: jnp.take_along_axis(x * x, i, 1, mode="clip").sum())(x),
    ),
    "histogram": ("3x4xi8 9x7xi32 9x7xi8", lambda x, i, y: x.at[i % 4, i % 5].add(y)),
    "stack_many": ("3x5", lambda x: jnp.stack([x * n for n in range(21)], 1)),
    "huge_index": ("9 4xi64", lambda x, i: x.at[i + (i % 2 << 32)].get(mode="clip")),
    "fft_composite": ("2x130", jnp.fft.rfft),
    "fft_prime": ("67xcomplex<f32>", jnp.fft.ifft),
    "fft_planes": ("4x6", lambda x: (jnp.fft.rfft2(x), jnp.fft.irfft2(jnp.fft.rfft2(x), (4, 7)))),
    "solve": ("2x5x5 2x5x3", lambda a, b: (jnp.linalg.solve(a, b), jnp.linalg.det(a))),
    "lu_wide": ("3x5xcomplex<f32>", lax.linalg.lu),
    "cholesky": ("2x4x4", lambda a: (jnp.linalg.cholesky(hermitian(a)), jnp.linalg.cholesky(a))),
    "qr": ("2x5x3", lambda a: (*jnp.linalg.qr(a), *jnp.linalg.qr(a, "complete"))),
    "qr_complex": ("3x4xcomplex<f32>", jnp.linalg.qr),
    "eigh": ("2x5x5", eigh),
    "eigh_complex": ("4x4xcomplex<f32>", eigh),
    "svd_low_rank": ("6x2 2x5", lambda a, b: svd(a @ b)[1:]),
    "svd_complex": ("2x3x4xcomplex<f32>", svd),
    "while_and_cond": ("i32", collatz),
    "switch_out_of_range": ("i32 5", lambda i, x: lax.switch(i, [jnp.sin, jnp.exp, jnp.abs], x)),
    "scan_gradient": ("5 4x5", gradient(lambda h, xs: lax.scan(lambda h, x: (h * x, h), h, xs)[1])),
    "empty_in_loop": (
        "0x3 2",
        lambda e, x: lax.fori_loop(0, 3, lambda i, s: (-s[0], s[1] + i), (e, x)),
    ),
    "weights": (
        "3x40xbf16",
        lambda x: (x + np.arange(120).reshape(3, 40).astype(x.dtype), np.arange(200) % 3 == 0),
    ),
}


@functools.cache
def case(name):
    signature, fn = PROGRAMS[name]
    rng, arrays = np.random.default_rng(1), []
    for word in signature.split():
        shape, element = parse(
            word.replace("complex<f32>", ""), "complex<f32>" if "<" in word else "f32"
        )
        arrays.append(sample(rng, shape, BY_MLIR[element].numpy))
    text = lower(fn, *arrays)
    return text, arrays, xla(text, *arrays)


FACTORISATIONS = ("solve", "lu_", "cholesky", "qr", "eigh", "svd")


@pytest.mark.parametrize(
    "name",
    [pytest.param(n, marks=[pytest.mark.slow] * n.startswith(FACTORISATIONS)) for n in PROGRAMS],
)
def test_program_matches_xla(run, name):
    text, arrays, expected = case(name)
    assert_matches(run(text, *arrays, precision="highest"), expected, 2e-4)


@pytest.mark.parametrize("name", ["solve", "cholesky", "qr", "eigh"])
def test_linear_algebra_lowered_for_a_tpu(name):
    _, arrays, expected = case(name)
    lowered = jax.jit(PROGRAMS[name][1]).trace(*arrays).lower(lowering_platforms=("tpu",))
    assert_matches(oracle.run(lowered, *arrays), expected, 2e-4)


def ops(fn, *arrays, kind, **options):
    module = translate(lower(fn, *arrays), **options).module
    return [op for op in module.walk() if isinstance(op, kind)]


@pytest.mark.parametrize(
    ("start", "test", "step", "trips"),
    [
        (0, lambda i: i < 7, lambda i: i + 2, 4),
        (1, lambda i: i <= 7, lambda i: 3 + i, 3),
        (9, lambda i: i >= 0, lambda i: i - 1, 10),
        (9, lambda i: lax.lt(0, i), lambda i: i + -4, 3),
        (1, lambda i: i < 7, lambda i: i * 2, None),
        (-(2**31) + 2, lambda i: i < 7, lambda i: i - 1, None),
    ],
)
def test_trip_counts(start, test, step, trips):
    def more(x):
        return jnp.stack([x, 1]).sum()  # A reduction keeps the loop from being unrolled.

    def fn(x):
        return lax.while_loop(lambda s: test(s[0]), lambda s: (step(s[0]), more(s[1])), (start, x))

    [loop] = ops(fn, np.int32(0), kind=graph.WhileOp)
    assert (loop.trips and loop.trips.data) == trips
    assert_matches(
        oracle.run(lower(fn, np.int32(0)), np.int32(0)), xla(lower(fn, np.int32(0)), np.int32(0))
    )


def test_a_counted_loop_leaves_no_trace_of_its_condition():
    text = """func.func @main(%x: tensor<i32>) -> tensor<i32> {
      %zero = stablehlo.constant dense<0> : tensor<i32>
      %y = stablehlo.while(%i = %zero) : tensor<i32> cond {
        %unused = stablehlo.add %i, %x : tensor<i32>
        %go = stablehlo.compare LT, %i, %zero : (tensor<i32>, tensor<i32>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      } do {
        %one = stablehlo.constant dense<1> : tensor<i32>
        %next = stablehlo.add %i, %one : tensor<i32>
        stablehlo.return %next : tensor<i32>
      }
      return %y : tensor<i32>
    }"""
    assert not list(translate(text).module.body.block.first_op.args[0].uses)


@pytest.mark.parametrize(
    ("bound", "call"),
    [
        (2**64 - 1, ""),
        (3, 'stablehlo.custom_call @ttc.host(%i) {backend_config = "f"} : (tensor<ui64>) -> ()'),
    ],
    ids=["endless", "calling the host"],
)
def test_a_loop_keeps_a_condition_that_a_count_cannot_stand_for(bound, call):
    text = f"""func.func @main() -> tensor<ui64> {{
      %zero = stablehlo.constant dense<0> : tensor<ui64>
      %one = stablehlo.constant dense<1> : tensor<ui64>
      %bound = stablehlo.constant dense<{bound}> : tensor<ui64>
      %y = stablehlo.while(%i = %zero) : tensor<ui64> cond {{
        {call}
        %go = stablehlo.compare LT, %i, %bound : (tensor<ui64>, tensor<ui64>) -> tensor<i1>
        stablehlo.return %go : tensor<i1>
      }} do {{
        %next = stablehlo.add %i, %one : tensor<ui64>
        stablehlo.return %next : tensor<ui64>
      }}
      return %y : tensor<ui64>
    }}"""
    [loop] = (op for op in translate(text).module.walk() if isinstance(op, graph.WhileOp))
    assert loop.trips is None and graph.calls_host(loop) == bool(call)


def test_a_loop_carries_only_what_changes():
    x = np.ones((4, 4), np.float32)
    [loop] = ops(lambda h, w: lax.fori_loop(0, 5, lambda _, h: h @ w, h), x, x, kind=graph.WhileOp)
    assert list(map(graph.shape_of, loop.initial)).count((4, 4)) == 1


def test_only_default_precision_uses_the_matrix_unit():
    x = np.ones((4, 4), np.float32)
    assert ops(jnp.matmul, x, x, kind=graph.ContractOp)
    assert not ops(jnp.matmul, x, x, kind=graph.ContractOp, precision="highest")
    assert not ops(functools.partial(jnp.matmul, precision="highest"), x, x, kind=graph.ContractOp)
    assert not ops(jnp.matmul, x.astype(np.int32), x.astype(np.int32), kind=graph.ContractOp)


def test_argmax_is_two_reductions():
    found = ops(jnp.argmax, np.ones(999, np.float32), kind=graph.ReduceOp)
    assert [op.fn.data for op in found] == ["max", "min"]


def test_a_running_sum_takes_logarithmic_steps():
    maps = ops(jnp.cumsum, np.ones(4096, np.float32), kind=graph.MapOp)
    assert sum(op.fn.data == "add" for op in maps) <= 2 * 12


@pytest.mark.parametrize("name", ["segment_sum", "label_gradient", "histogram"])
def test_dense_scatters_become_reductions(name):
    assert not any(isinstance(op, graph.ScatterOp) for op in translate(case(name)[0]).module.walk())
