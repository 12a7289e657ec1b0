import zlib

import numpy as np
import op_table
import pytest
from frontend import examples, oracle
from frontend.reference import assert_matches, xla

import ttc
from ttc.compiler.frontend.rules import RULES

OTHER_TYPES = ["i1", "i8", "ui16", "i32", "ui32", "i64", "bf16", "f16", "f64", "complex<f32>"]
XLA_LACKS = {(name, "complex<f32>") for name in ("cbrt", "remainder", "sort", "chlo.top_k")}
XLA_LACKS |= {("chlo.bessel_i1e", "complex<f32>"), ("batch_norm_grad", "f16")}


def case(name, choice):
    """The op on f32, or on a type that its name picks among the others that it takes."""
    start = zlib.crc32(name.encode()) % len(OTHER_TYPES)
    types = ["f32"] * (choice == "f32") + OTHER_TYPES[start:] + OTHER_TYPES[:start]
    if name == "rng_bit_generator":
        types = ["ui32" if choice == "f32" else "ui8"]
    allowed = (element for element in types if (name, element) not in XLA_LACKS)
    element, text = next((t, text) for t in allowed if (text := examples.module(name, t)))
    arrays = examples.inputs(name, element)
    return text, arrays, xla(text, *arrays)


@pytest.mark.parametrize("name", examples.EXAMPLES)
def test_op_matches_xla(name):
    for choice in ("f32", "other"):
        text, arrays, expected = case(name, choice)
        assert_matches(oracle.run(text, *arrays, precision="highest"), expected)
        # Building kernels is slow, so each op goes to the card once.
        if (choice == "f32") == (name in examples.ELEMENTWISE):
            assert_matches(ttc.compile(text, precision="highest").run(*arrays), expected)


def test_every_op_of_stablehlo_has_a_rule():
    handled_apart = {
        "stablehlo.custom_call",
        "stablehlo.return",
        "stablehlo.uniform_quantize",
        "stablehlo.uniform_dequantize",
    }
    assert examples.OP_NAMES - set(RULES) == handled_apart


@pytest.mark.parametrize("algorithm", ["THREE_FRY", "PHILOX", "DEFAULT"])
@pytest.mark.parametrize(
    "signature",
    ["2xui64 -> 2xui64 3x4xui16", "2xui64 -> 2xui64 ui32", "2xui64 -> 2xui64 7xui64"],
)
def test_random_bits_match_xla(algorithm, signature):
    attributes = f"{{rng_algorithm = #stablehlo<rng_algorithm {algorithm}>}}"
    text = examples.module("rng_bit_generator", "ui32", signature, attributes)
    [state] = examples.inputs("rng_bit_generator", "ui32", signature)
    state[1] = 2**32 - 2
    assert_matches(oracle.run(text, state), xla(text, state))


@pytest.mark.parametrize(
    ("name", "signature", "attributes"),
    [
        ("dot", "5x9 9 -> 5", ""),
        ("einsum", "5x9 9x3 -> 3x5", '{einsum_config = "ij,jk->ki"}'),
        ("broadcast", "5 -> 2x5", f"{{{examples.array(broadcast_sizes=[2])}}}"),
        ("bitcast_convert", "3x5 -> 3x5x4xi8", ""),
        ("bitcast_convert", "3x2xbf16 -> 3xui32", ""),
        ("bitcast_convert", "3xf64 -> 3x4xui16", ""),
        ("get_dimension_size", "3x5 -> i32", "{dimension = 1}"),
        ("replica_id", "-> ui32", ""),
        ("reduce", "3x0 _ -> 3", f"({examples.ADD}) {{{examples.array(dimensions=[1])}}}"),
        ("reduce", "3x5 _ -> 3", f"({examples.ADD}) {{{examples.array(dimensions=[1])}}}"),
        (
            "convolution",
            "2x9x3 3x3x4 -> 2x7x4",
            examples.EXAMPLES["convolution"][1][:-1] + ", window_reversal = array<i1: true>}",
        ),
        ("chlo.next_after", "9 9 -> 9", ""),
        ("chlo.broadcast_add", "3x5 5 -> 3x5", ""),
    ],
)
def test_rarer_forms_match_xla(name, signature, attributes):
    text = examples.module(name, "f32", signature, attributes)
    arrays = examples.inputs(name, "f32", signature)
    assert_matches(oracle.run(text, *arrays), xla(text, *arrays))


@pytest.mark.parametrize(
    ("distribution", "mean", "deviation"), [("UNIFORM", 3, 3**-0.5), ("NORMAL", 2, 4)]
)
def test_rng_has_its_distribution(distribution, mean, deviation):
    [x] = oracle.run(f"""func.func @main() -> tensor<20000xf32> {{
      %a = stablehlo.constant dense<2.0> : tensor<f32>
      %b = stablehlo.constant dense<4.0> : tensor<f32>
      %s = stablehlo.constant dense<20000> : tensor<1xi64>
      %x = stablehlo.rng %a, %b, %s, distribution = {distribution}
        : (tensor<f32>, tensor<f32>, tensor<1xi64>) -> tensor<20000xf32>
      return %x : tensor<20000xf32>
    }}""")
    assert (x.mean(), x.std()) == pytest.approx((mean, deviation), rel=0.04)


@pytest.mark.skipif("fma" not in examples.EXAMPLES, reason="this jaxlib's StableHLO lacks the ops")
def test_base_two_functions_and_fma_are_exact(run):
    def apply(name, *arrays):
        sizes = f"{arrays[0].size} "
        return run(examples.module(name, "f32", f"{sizes * len(arrays)} -> {sizes}", ""), *arrays)[
            0
        ]

    exponents, near_one = np.arange(-126, 128, dtype=np.float32), np.float32([1 + 2**-20])
    assert (apply("exp2", exponents) == 2.0 ** exponents.astype(float)).all()
    assert (apply("log2", np.float32(2.0 ** exponents.astype(float))) == exponents).all()
    assert apply("fma", near_one, near_one, -(near_one * near_one)) == 2.0**-40


@pytest.mark.parametrize("name", ["add", "remainder", "dot_general", "gather", "scatter"])
def test_the_op_table_is_current(name):
    assert op_table.documented(name) == op_table.row(name)


def test_dynamic_forms_with_static_results():
    x, fill, one = np.float32([1, 2, 3, 4, 5]), np.float32(9), np.int32([1])

    def apply(name, signature, attributes, *arrays):
        return oracle.run(examples.module(name, "f32", signature, attributes), *arrays)[0].tolist()

    selected = apply("torch_index_select", "5 1xi32 -> 1", "{dim = 0, batch_dims = 0}", x, one)
    assert selected == [2]
    assert apply("dynamic_reshape", "5 2xi32 -> 1x5", "", x, np.int32([1, 5])) == [x.tolist()]
    text = """func.func @main(%x: tensor<5xf32>, %fill: tensor<f32>, %at: !I) -> tensor<4xf32> {
      %one = stablehlo.constant dense<1> : !I
      %two = stablehlo.constant dense<2> : !I
      %zero = stablehlo.subtract %at, %one : !I
      %end = stablehlo.constant dense<5> : !I
      %s = stablehlo.real_dynamic_slice %x, %at, %end, %two
        : (tensor<5xf32>, !I, !I, !I) -> tensor<2xf32>
      %y = stablehlo.dynamic_pad %s, %fill, %at, %zero, %one
        : (tensor<2xf32>, tensor<f32>, !I, !I, !I) -> tensor<4xf32>
      return %y : tensor<4xf32>
    }""".replace("!I", "tensor<1xi32>")
    assert oracle.run(text, x, fill, one)[0].tolist() == [9, 2, 9, 4]


@pytest.mark.parametrize(("flag", "expected"), [(True, -3), (False, 6)])
def test_if(run, flag, expected):
    text = """func.func @main(%p: tensor<i1>, %x: tensor<i32>) -> tensor<i32> {
      %y = "stablehlo.if"(%p) ({
        %a = stablehlo.negate %x : tensor<i32>
        stablehlo.return %a : tensor<i32>
      }, {
        %b = stablehlo.add %x, %x : tensor<i32>
        stablehlo.return %b : tensor<i32>
      }) : (tensor<i1>) -> tensor<i32>
      return %y : tensor<i32>
    }"""
    assert run(text, np.bool_(flag), np.int32(3)) == [expected]
