"""The frontend's form of each collective and of sharded programs, run by the oracle."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontend import oracle
from jax import lax

import ttc
from ttc.compiler.frontend.entry import Placement, translate
from ttc.dialects import graph, program
from ttc.dialects.syntax import erase_unused

MESH = jax.sharding.AbstractMesh((2, 2), ("x", "y"), (jax.sharding.AxisType.Auto,) * 2)
ON_FOUR = {"placement": Placement("quietbox2")}
X = np.arange(4 * 4 * 6, dtype=np.int32).reshape(4, 4, 6) % 11
PRODUCT = """({ ^bb0(%a: tensor<i32>, %b: tensor<i32>):
    %c = stablehlo.multiply %a, %b : tensor<i32>
    stablehlo.return %c : tensor<i32> })"""
CHANNEL = "channel_handle = #stablehlo.channel_handle<handle = 1, type = 0>"
ALONG_X = """#stablehlo.replica_group_mesh_axes<
    mesh = @mesh, axes = [#stablehlo.axis_ref<name = "x", sub_axis_info = (1)2>]>"""


def module(op, attributes, shape="4x6", replicas=4, region=""):
    return f"""
    module attributes {{mhlo.num_replicas = {replicas} : i32,
                        mhlo.num_partitions = {4 // replicas} : i32}} {{
      func.func @main(%x: tensor<4x6xi32>) -> tensor<{shape}xi32> {{
        %y = "stablehlo.{op}"(%x) {region} {{{attributes}}}
            : (tensor<4x6xi32>) -> tensor<{shape}xi32>
        return %y : tensor<{shape}xi32>
      }}
    }}"""


def table(rows, key="replica_groups"):
    return f"{key} = dense<{rows}> : tensor<{len(rows)}x{len(rows[0])}xi64>"


def sharded(fn, *pairs, **options):
    types = (jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=split(*p)) for x, p in pairs)
    return jax.jit(fn, **options).trace(*types).lower(lowering_platforms=("cpu",))


def split(*spec):
    return jax.NamedSharding(MESH, jax.P(*spec))


CASES = {
    "groups of two sizes": (
        module("all_reduce", table([[0, 2, 3], [1, -1, -1]]), region=PRODUCT),
        [X[0] * X[2] * X[3], X[1], X[0] * X[2] * X[3], X[0] * X[2] * X[3]],
    ),
    "across replicas and partitions": (
        module("all_gather", f"all_gather_dim = 1, {table([[1, 0]])}, {CHANNEL}", "4x24", 2),
        [np.hstack(X[[2, 0, 3, 1]])] * 4,
    ),
    "reduce_scatter": (
        module(
            "reduce_scatter", f"scatter_dimension = 1, {table([[0, 1], [3, 2]])}", "4x3", 4, PRODUCT
        ),
        [*np.hsplit(X[0] * X[1], 2), *np.hsplit(X[2] * X[3], 2)[::-1]],
    ),
    "groups along half a mesh's axis": (
        module("all_reduce", f"replica_groups = {ALONG_X}", region=PRODUCT).replace(
            "func.func", 'sdy.mesh @mesh = <["x"=4], device_ids=[0, 1, 3, 2]> func.func'
        ),
        [X[0] * X[3], X[1] * X[2], X[1] * X[2], X[0] * X[3]],
    ),
    "broadcast": (module("collective_broadcast", table([[2, 0, 1]])), [X[2], X[2], X[2], 0 * X[3]]),
    "permute in each replica": (
        module(
            "collective_permute", f"{table([[0, 1]], 'source_target_pairs')}, {CHANNEL}", "4x6", 2
        ),
        [0 * X[0], X[0], 0 * X[0], X[2]],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_a_module_for_each_device_takes_their_arrays_stacked(name):
    text, want = CASES[name]
    np.testing.assert_array_equal(oracle.run(text, X, **ON_FOUR)[0], want)


@pytest.mark.parametrize(
    ("rows", "out", "kinds"),
    [
        (32, (), ["all_gather"]),
        (1000, (), ["all_to_all", "all_gather"]),
        (64, ("x",), ["all_to_all"]),
    ],
)
def test_a_sum_over_chips_moves_as_little_as_pays(rows, out, kinds):
    x = np.arange(4 * rows * 100, dtype=np.int32).reshape(4, rows, 100)
    out = split(("x", "y")) if out else split()
    lowered = sharded(lambda x: x.sum(0), (x, [("x", "y")]), out_shardings=out)
    main = program.main_block(translate(lowered, **ON_FOUR).module)
    erase_unused(main)
    assert [op.kind.data for op in main.ops if isinstance(op, graph.CollectiveOp)] == kinds
    np.testing.assert_array_equal(oracle.run(lowered, x, **ON_FOUR)[0], x.sum(0))


@pytest.mark.parametrize(("start", "row"), [(-3, 0), (2, 2), (9, 3)])
def test_an_update_out_of_range_is_moved(start, row):
    def update(x, at):
        ones = jnp.ones((1, 4, 6), x.dtype)
        return lax.dynamic_update_slice(x, ones, (at, 0, 0), allow_negative_indices=False)

    want, at = X.copy(), np.int32(start)
    want[row] = 1
    lowered = sharded(update, (X, [("x", "y")]), (at, []))
    np.testing.assert_array_equal(oracle.run(lowered, X, at, **ON_FOUR)[0], want)


def test_a_sum_stays_outside_the_branch_that_slices_it():
    def body(x):
        total, own = lax.psum(x[0], ("x", "y")), lax.axis_index(("x", "y"))
        row = lambda: lax.dynamic_slice_in_dim(total, lax.axis_index(("x", "y")), 1)  # noqa: E731
        return lax.cond(own > 0, row, lambda: x[0, :1])

    specs = {"in_specs": jax.P(("x", "y")), "out_specs": jax.P(("x", "y")), "check_vma": False}
    lowered = sharded(jax.shard_map(body, mesh=MESH, **specs), (X, [("x", "y")]))
    np.testing.assert_array_equal(oracle.run(lowered, X, **ON_FOUR)[0], [X[0, 0], *X.sum(0)[1:]])


def test_slices_of_what_shares_a_tensor_with_a_sum():
    z = (X + 1j * X[::-1]).astype(np.complex64)
    arrays = X.astype(np.int8), X.astype(np.float16), z, z

    def derived(i8, f16, z, w):
        return i8.astype(np.int32), f16.astype(np.float32), z.conj(), w.real

    def body(*xs):
        totals = derived(*(lax.psum(x[0], ("x", "y")) for x in xs))
        return [lax.dynamic_slice_in_dim(x, lax.axis_index(("x", "y")), 1) * 10_000 for x in totals]

    specs = {"in_specs": jax.P(("x", "y")), "out_specs": jax.P(("x", "y")), "check_vma": False}
    lowered = sharded(jax.shard_map(body, mesh=MESH, **specs), *((x, [("x", "y")]) for x in arrays))
    wants = derived(*(x.sum(0) for x in arrays))
    for got, want in zip(oracle.run(lowered, *arrays, **ON_FOUR), wants, strict=True):
        np.testing.assert_array_equal(got, want * 10_000)


def test_each_chip_holds_only_its_part_of_a_constant():
    lowered = sharded(lambda x: x * X, (X, [("x", "y")]))
    assert [w.shape for w in translate(lowered, **ON_FOUR).weights.values()] == [(4, 1, 4, 6)]
    np.testing.assert_array_equal(oracle.run(lowered, X, **ON_FOUR)[0], X * X)


def test_a_convolution_is_not_summed_over_replicas():
    x, w = (np.arange(n, dtype=np.float32) % 3 for n in (160, 384))
    x, w = x.reshape(1, 4, 1, 40), w.reshape(16, 4, 3, 2)

    def convolve(x, w):
        return lax.conv(x, w, (1, 1), "SAME")

    lowered = sharded(
        convolve, (x, [None, None, None, "y"]), (w, [None, "x"]), out_shardings=split()
    )
    np.testing.assert_array_equal(oracle.run(lowered, x, w, **ON_FOUR)[0], convolve(x, w))


DILATIONS = {
    "pad": lambda x: lax.pad(x, 7, [(0, 0, 0), (0, 0, 0), (1, 0, 1)]),
    "window": lambda x: lax.reduce_window(x, 0, lax.add, (1, 1, 3), (1,) * 3, "VALID", (1, 1, 2)),
    "convolution": lambda x: lax.conv_general_dilated(x, X[:2, :, :3], [1], [(1, 2)], [2]),
}


@pytest.mark.parametrize("name", DILATIONS)
def test_a_result_that_is_split_along_a_dilated_dimension(name):
    def function(x):
        return lax.with_sharding_constraint(DILATIONS[name](x), split(None, None, "x"))

    lowered = sharded(function, (X[..., :5], []), out_shardings=split())
    got = oracle.run(lowered, X[..., :5], **ON_FOUR)[0]
    np.testing.assert_array_equal(got, DILATIONS[name](X[..., :5]))


def test_negative_padding():
    def pad(x):
        return lax.pad(x, 7, [(-1, 2, 1), (0, 0, 0), (1, -2, 0)])

    lowered = sharded(pad, (X, [("x", "y")]))
    np.testing.assert_array_equal(oracle.run(lowered, X, **ON_FOUR)[0], pad(X))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            module("collective_broadcast", table([[0, 4]])),
            "names device 4, but the module has only 4",
        ),
        (
            module("all_gather", f"all_gather_dim = 0, {table([[0, 1, 2, 3]])}", "8x6"),
            "do not fit groups of 4",
        ),
        (
            module("all_gather", f"all_gather_dim = 0, {table([[0, 1]])}", "8x6"),
            "leaves device 2 out",
        ),
    ],
)
def test_wrong_groups(text, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        translate(text, **ON_FOUR)
