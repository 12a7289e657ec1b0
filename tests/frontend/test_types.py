import ml_dtypes
import numpy as np
import pytest
from frontend import examples, oracle
from frontend.reference import assert_matches, sample, xla

from ttc.compiler.frontend.dtypes import BY_MLIR
from ttc.compiler.frontend.entry import translate

NARROW_FLOATS = [name for name, dtype in BY_MLIR.items() if dtype.kind == "float" and dtype.narrow]


def every_value(dtype):
    return np.arange(2**dtype.bits, dtype=f"u{dtype.numpy.itemsize}").view(dtype.numpy)


def unary(op, x, source, target, run=oracle.run):
    sizes = f"{x.size}x"
    text = f"""func.func @main(%x: tensor<{sizes}{source}>) -> tensor<{sizes}{target}> {{
      %y = stablehlo.{op} %x : (tensor<{sizes}{source}>) -> tensor<{sizes}{target}>
      return %y : tensor<{sizes}{target}>
    }}"""
    return run(text, x)[0]


def assert_same_floats(got, want):
    with np.errstate(invalid="ignore"):
        got, want = got.astype(np.float64), want.astype(np.float64)
    np.testing.assert_array_equal(got, want)
    np.testing.assert_array_equal(np.signbit(got[want == 0]), np.signbit(want[want == 0]))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("name", NARROW_FLOATS)
def test_rounding_at_every_value_and_tie(run, name):
    dtype = BY_MLIR[name]
    exact = np.unique(every_value(dtype).astype(np.float32))
    ties = exact[:-1] / 2 + exact[1:] / 2
    near = [np.nextafter(ties, np.float32(to)) for to in (-np.inf, np.inf)]
    edges = np.float32([-0.0, np.nan, np.inf, -np.inf, 1e-30, -1e-30, -3e38])
    x = np.concatenate([exact, ties, *near, edges, exact * 1.04, exact * 1.3])
    x = x[(x == 0) | ~(abs(x) < 2**-126)]
    want = x.astype(dtype.numpy)
    assert_same_floats(unary("convert", x, "f32", name, run), want)


@pytest.mark.parametrize("name", [name for name in NARROW_FLOATS if name[1] != "6"] + ["bf16"])
def test_bits_of_every_value(run, name):
    dtype = BY_MLIR[name]
    x, plain = every_value(dtype), f"ui{dtype.bits}"
    bits = x.view(BY_MLIR[plain].numpy)
    assert_same_floats(unary("bitcast_convert", bits, plain, name, run), x)
    with np.errstate(invalid="ignore"):
        numbers = ~np.isnan(x)
    encoded = unary("bitcast_convert", x, name, plain, run)
    np.testing.assert_array_equal(encoded[numbers], bits[numbers])
    assert_same_floats(encoded.view(dtype.numpy), x)


def test_f64_rounds_to_f16_once():
    x = np.array([1 + 2.0**-11 + 2.0**-40])
    assert unary("convert", x, "f64", "f16") == np.float16(1 + 2.0**-10)


@pytest.mark.parametrize("source", ["i1", "i8", "ui16", "i32", "ui32", "i64", "bf16", "f32", "f64"])
def test_conversions_match_xla(run, source):
    targets = [
        "i1",
        "i4",
        "ui8",
        "i16",
        "i32",
        "ui32",
        "ui64",
        "f16",
        "bf16",
        "f32",
        "complex<f32>",
    ]
    x = sample(np.random.default_rng(0), (99,), BY_MLIR[source].numpy, extremes=True)
    if "f" in source:
        x[::2] *= np.logspace(0, 20, 50).astype(x.dtype)
    types = [f"tensor<99x{target}>" for target in targets]
    lines = [
        f"%{n} = stablehlo.convert %x : (tensor<99x{source}>) -> {t}" for n, t in enumerate(types)
    ]
    lines += [f"return {', '.join(f'%{n}' for n in range(len(types)))} : {', '.join(types)}"]
    text = f"func.func @main(%x: tensor<99x{source}>) -> ({', '.join(types)}) {{\n"
    text += "\n".join([*lines, "}"])
    assert_matches(run(text, x, precision="highest"), xla(text, x))


@pytest.mark.parametrize("name", ["i4", "ui8", "i16", "i32", "ui32", "i64", "ui64"])
@pytest.mark.parametrize("op", ["divide", "remainder", "shift_right_arithmetic", "shift_left"])
def test_integer_edge_cases(name, op):
    text, arrays = examples.module(op, name), examples.inputs(op, name)
    assert_matches(oracle.run(text, *arrays), xla(text, *arrays))


def test_integer_power_uses_the_whole_exponent():
    text = examples.module("power", "i32", "4 4 -> 4", "")
    [got] = oracle.run(text, np.int32([3, -1, 2, 1]), np.int32([1000, -3, -1, -(2**31)]))
    assert got.view(np.uint32).tolist() == [pow(3, 1000, 2**32), 2**32 - 1, 0, 1]


def constant(literal, shape, element):
    tensor = examples.tensor(shape, element)
    return f"""func.func @main() -> {tensor} {{
      %c = stablehlo.constant {literal} : {tensor}
      return %c : {tensor}
    }}"""


@pytest.mark.parametrize("count", [1, 3, 300])
@pytest.mark.parametrize("name", ["i1", "i4", "ui64", "bf16", "f16", "f8E5M2", "complex<f32>"])
def test_constants_of_each_type(name, count):
    x = sample(np.random.default_rng(2), (count,), BY_MLIR[name].numpy)
    write = {"bool": lambda v: str(v).lower(), "complex": lambda v: f"({v.real:.9e},{v.imag:.9e})"}
    write["float"] = lambda v: f"{float(v):.9e}"
    words = map(write.get(BY_MLIR[name].kind, str), x)
    [got] = oracle.run(constant(f"dense<[{', '.join(words)}]>", [count], name))
    assert got.tobytes() == x.tobytes()


def test_a_nan_constant_keeps_its_bits():
    [got] = oracle.run(constant("dense<0xFFC1>", [3], "bf16"))
    assert got.dtype == ml_dtypes.bfloat16 and got.view(np.uint16).tolist() == [0xFFC1] * 3


def test_a_constant_in_a_resource():
    resources = '{-# dialect_resources: {builtin: {w: "0x040000000000803F00000040"}} #-}'
    [got] = oracle.run(constant("dense_resource<w>", [2], "f32") + resources)
    assert got.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["f32", "bf16", "i1"])
def test_a_splat_is_never_expanded(name):
    literal = "dense<true>" if name == "i1" else "dense<1.5>"
    assert translate(constant(literal, [40_000, 50_000], name)).weights == {}


def test_quantized_types():
    quantized = "tensor<3x!quant.uniform<i8:f32, 0.5:1>>"
    text = f"""func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {{
      %q = stablehlo.uniform_quantize %x : (tensor<3xf32>) -> {quantized}
      %s = stablehlo.add %q, %q : {quantized}
      %y = stablehlo.uniform_dequantize %s : ({quantized}) -> tensor<3xf32>
      return %y : tensor<3xf32>
    }}"""
    assert oracle.run(text, np.float32([1.1, -3.4, 500]))[0].tolist() == [2, -7, 63]
