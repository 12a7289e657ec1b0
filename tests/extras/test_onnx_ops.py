"""The rules against onnxruntime: control flow, old opsets, and what quantisers write."""

import numpy as np
import onnx
import pytest
from extras.onnx_helpers import RANDOM, assert_same, converted, expected, ints, normal, parsed
from onnx import helper, numpy_helper
from onnxruntime import quantization

import ttc

pytestmark = pytest.mark.filterwarnings("ignore")

STEP = "b (int64 i, bool c, float[4] s)"
CONTROL = {
    "if": """y = If(p) <
        then_branch = t () => (float[4] r) { r = Add(x, w) },
        else_branch = e () => (float[4] r) <float[4] own = {1, 2, 3, 4}> { r = Mul(x, own) }>""",
    "counted": f"""last, rows = Loop(three, yes, x) <body = {STEP} => (d, t, u) {{
            d = Identity(c) t = Mul(s, w) u = Gather(t, i) }}>
        y = Concat<axis = 0>(last, rows)""",
    "while": f"""y = Loop(n, p, x) <body = {STEP} => (bool d, float[4] t) {{
        t = Add(s, s) top = ReduceMax<keepdims = 0>(t) d = Less(top, ten) }}>""",
    "growing": """y = Loop(three, , x) <body = b (int64 i, bool c, float[m] s) => (c, t) {
        t = Concat<axis = 0>(s, w) }>""",
    "sequence": """empty = SequenceEmpty()
        all = Loop(three, yes, empty) <
            body = b (int64 i, bool c, seq(float[m]) s) => (bool c, seq(float[m]) t) {
                start = Reshape(i, flat) end = Shape(x) part = Slice(x, start, end)
                t = SequenceInsert(s, part) }>
        y = ConcatFromSequence<axis = 0>(all)""",
    "scan": """first = ReduceSum<keepdims = 0>(w)
        last, y = Scan(first, x) <num_scan_inputs = 1, scan_input_directions = [1],
            body = b (float s, float v) => (float t, float u) { t = Add(s, v) u = Neg(t) }>""",
}


@pytest.mark.parametrize("name", CONTROL)
def test_control_flow(name):
    model = parsed(
        f"g (float[4] x, bool p, int64 n) => (float[count] y) {{ {CONTROL[name]} }}",
        w=normal(4),
        three=np.int64(3),
        ten=np.float32(10),
        flat=ints(1),
        yes=True,
    )
    exe = ttc.compile(model)
    for p, n in ((True, 2), (True, 2**40), (False, 5)):
        given = np.float32([0.5, -1, 0.25, 0]), np.array(p), np.array(n)
        assert_same(exe.run(*given), expected(model, *given))


def test_local_functions_and_unsorted_nodes():
    model = parsed(
        """g (float[2, 6] x) => (float[3, 4] y) {
            y = local.outer<slope = 0.5>(z, shape)
            z = local.outer(x, shape)
        }
        <domain: "local", opset_import: ["": 20, "local": 1]>
        outer <slope: float = 0.1> (p, s) => (q) {
            r = Reshape(p, s) q = local.inner<a: float = @slope>(r) }
        <domain: "local", opset_import: ["": 20]>
        inner <a> (p) => (q) { q = LeakyRelu<alpha: float = @a>(p) }
        """,
        shape=ints(3, 4),
    )
    x = normal(2, 6)
    assert_same(converted(model, x), [np.where(x < 0, x * 0.05, x).reshape(3, 4)])


def u8(*shape):
    return RANDOM.integers(0, 256, shape).astype(np.uint8)


X, IMAGE, SCALES = normal(2, 3, 4), normal(2, 4, 7, 6), np.float32([1, 1, 0.6, 2.5])
WINDOW = {"strides": [2, 3], "pads": [1, 0, 2, 1]}
POOL = WINDOW | {"kernel_shape": [3, 2], "ceil_mode": 1}
STATE = normal(2, 3, 3)
BOTH_WAYS = {"direction": "bidirectional", "hidden_size": 3, "clip": 0.9}


def recurrent(gates):
    weights = normal(2, 3 * gates, 4), normal(2, 3 * gates, 3), normal(2, 6 * gates)
    return [normal(5, 3, 4), *weights, np.int32([5, 0, 2]), STATE]


# The op, its opset, its inputs, its attributes, and the number of its outputs.
NODES = [
    ("Softmax", 11, [X], {}, 1),
    ("LogSoftmax", 9, [X], {"axis": 0}, 1),
    ("Clip", 9, [X], {"min": -0.5}, 1),
    ("Pad", 9, [X], {"pads": [0, 1, 0, 0, -1, 2], "value": 1.5}, 1),
    ("Pad", 19, [X, ints(0, 2, -1, 0, 1, 2)], {"mode": "reflect"}, 1),
    ("Slice", 9, [X], {"starts": [1], "ends": [99], "axes": [2]}, 1),
    ("Slice", 13, [X, ints(-9, 2**63 - 1), ints(-(2**63), 0), ints(1, 2), ints(-1, -2)], {}, 1),
    ("Split", 11, [X], {"split": [1, 3], "axis": 2}, 2),
    ("TopK", 9, [X], {"k": 2}, 2),
    ("Unsqueeze", 11, [X], {"axes": [-1, 0]}, 1),
    ("ReduceL2", 11, [X], {"axes": [1]}, 1),
    ("Selu", 7, [X], {}, 1),
    ("Gather", 13, [X, ints(1, 1, 3, 3).reshape(2, 2)], {"axis": 2}, 1),
    ("Gather", 13, [X, ints(-1, 0, 0)], {"axis": 1}, 1),
    ("ScatterND", 18, [X > 0, ints(1, 1).reshape(2, 1), X < -1], {"reduction": "add"}, 1),
    ("ScatterElements", 18, [X > 0, np.zeros(X.shape, int), X < 1], {"reduction": "mul"}, 1),
    ("Upsample", 7, [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, 1),
    ("Resize", 10, [IMAGE, SCALES], {}, 1),
    ("Resize", 13, [IMAGE, None, SCALES], {"mode": "cubic"}, 1),
    ("Resize", 19, [IMAGE, None, SCALES], {"mode": "linear", "antialias": 1}, 1),
    ("GridSample", 16, [IMAGE, normal(2, 3, 3, 2) * 2], {"padding_mode": "reflection"}, 1),
    ("MaxPool", 12, [IMAGE], POOL | {"storage_order": 1}, 2),
    ("AveragePool", 11, [IMAGE], POOL | {"count_include_pad": 1}, 1),
    ("ConvTranspose", 11, [IMAGE, normal(4, 3, 3, 2)], WINDOW | {"group": 2}, 1),
    ("ConvInteger", 10, [u8(1, 4, 7, 6), u8(6, 2, 3, 2), u8(), u8()], WINDOW | {"group": 2}, 1),
    ("MatMulInteger", 10, [u8(2, 3, 40), u8(40, 5), u8(), u8(5)], {}, 1),
    ("RNN", 14, recurrent(1), BOTH_WAYS | {"activations": ["Relu", "Softsign"]}, 2),
    ("GRU", 7, recurrent(3), BOTH_WAYS | {"linear_before_reset": 1}, 2),
    ("LSTM", 14, [*recurrent(4), STATE, normal(2, 9)], BOTH_WAYS, 3),
    ("SimplifiedLayerNormalization", 13, [X, normal(4)], {}, 1),
    ("com.microsoft.SkipLayerNormalization", 13, [X, X[::-1], *normal(3, 4)], {}, 1),
    ("com.microsoft.FastGelu", 13, [X, normal(4)], {}, 1),
    ("com.microsoft.BiasGelu", 13, [X, normal(4)], {}, 1),
    ("com.microsoft.QuickGelu", 13, [X], {}, 1),
    ("com.microsoft.FusedMatMul", 13, [X, X], {"transB": 1, "alpha": 0.5}, 1),
    ("com.microsoft.DynamicQuantizeMatMul", 13, [X, u8(4, 5), normal(5), u8(5), normal(5)], {}, 1),
]


@pytest.mark.parametrize("case", NODES, ids=lambda case: f"{case[0]}-{case[1]}")
def test_node(case):
    op, opset, (x, *rest), attributes, count = case
    domain, _, op = op.rpartition(".")
    stored = {f"w{n}": each for n, each in enumerate(rest) if each is not None}
    inputs = ["x", *(f"w{n}" * (each is not None) for n, each in enumerate(rest))]
    outputs = [f"y{n}" for n in range(count)]
    model = parsed("g () => () {}", opset, **stored)
    model.graph.node.append(helper.make_node(op, inputs, outputs, domain=domain, **attributes))
    code = numpy_helper.from_array(x).data_type
    model.graph.input.append(helper.make_tensor_value_info("x", code, x.shape))
    model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
    assert_same(converted(model, x), expected(model, x), 1e-4)


def test_assignment_through_a_mask():
    text = """g (float[2, 3, 4] x) => (float[2, 3, 4] y) {
        mask = Less(x, half) found = NonZero(mask) places = Transpose<perm = [1, 0]>(found)
        count = Shape<end = 1>(places) updates = Expand(half, count)
        y = ScatterND(x, places, updates)
    }"""
    assert_same(converted(parsed(text, half=np.float32(0.5)), X), [np.maximum(X, 0.5)])


def test_the_mask_of_a_dropout_is_of_floats_before_opset_10():
    text = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { a, mask = Dropout(x) y = Mul(a, mask) }"
    assert_same(converted(parsed(text, 9), X), [X])


def test_broadcasting_before_opset_7():
    text = "g (float[2, 3, 4] x) => (float[2, 3, 4] y) { y = Add<broadcast = 1, axis = 1>(x, w) }"
    assert_same(converted(parsed(text, 6, w=X[0, :, 0]), X), [X + X[0, :, :1]])


@pytest.mark.parametrize(
    ("cast", "want"),
    [
        ("to = 17", [0.3125, 448, -448, np.nan]),
        ("to = 17, saturate = 0", [0.3125, np.nan, np.nan, np.nan]),
        ("to = 19, saturate = 0", [0.3125, 1024, -np.inf, np.nan]),
        ('to = 24, round_mode = "down"', [0.25, 512, np.nan, np.nan]),
    ],
)
def test_casts_to_8_bit_floats(cast, want):
    text = f"g (float[4] x) => (float[4] y) {{ small = Cast<{cast}>(x) y = Cast<to = 1>(small) }}"
    [got] = ttc.compile(parsed(text, 24)).run(np.float32([0.3, 1000, -np.inf, np.nan]))
    np.testing.assert_array_equal(got, want)


def network():
    return parsed(
        """g (float[2, 3, 8, 8] x) => (float[2, 32] y) {
            a = Conv<pads = [1, 1, 1, 1]>(x, kernel, bias)
            b = LeakyRelu(a)
            gate = Sigmoid(a)
            c = Mul(b, gate)
            d = Add(c, a)
            e = AveragePool<kernel_shape = [2, 2], strides = [2, 2]>(d)
            f = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(d)
            g = Concat<axis = 1>(e, f)
            h = GlobalAveragePool(g)
            i = Flatten(h)
            j = Gemm<transB = 1>(i, dense, shift)
            k = MatMul(j, last)
            y = Softmax(k)
        }""",
        kernel=normal(16, 3, 3, 3) / 5,
        bias=normal(16),
        shift=normal(32),
        dense=normal(32, 32) / 6,
        last=normal(32, 32) / 6,
    )


class Samples(quantization.CalibrationDataReader):
    def __init__(self, x):
        self.left = iter([{"x": x}])

    def get_next(self):
        return next(self.left, None)


@pytest.mark.parametrize(
    ("form", "written"),
    [("QOperator", "QLinearConcat"), ("QDQ", "QuantizeLinear"), ("dynamic", "ConvInteger")],
)
def test_what_onnxruntime_quantizes(tmp_path, form, written):
    x, path = normal(2, 3, 8, 8), tmp_path / "quantized.onnx"
    onnx.save(network(), plain := tmp_path / "plain.onnx")
    if form == "dynamic":
        quantization.quantize_dynamic(plain, path, weight_type=quantization.QuantType.QUInt8)
    else:
        kind = {"activation_type": quantization.QuantType.QUInt8, "per_channel": True}
        quantization.quantize_static(
            plain, path, Samples(x), quantization.QuantFormat[form], **kind
        )
    model = onnx.load(path)
    assert written in {node.op_type for node in model.graph.node}
    # A tie may round either way, and later layers magnify that. So each node gets the right inputs.
    graph, made = model.graph, [name for node in model.graph.node for name in node.output]
    del graph.output[:]
    graph.output.extend(onnx.ValueInfoProto(name=name) for name in made)
    want = expected(model, x)
    for node in graph.node:
        node.input[:] = [name + "'" * (name in made) for name in node.input]
    for name, array in zip(made, want, strict=True):
        code = numpy_helper.from_array(array).data_type
        graph.input.append(helper.make_tensor_value_info(f"{name}'", code, array.shape))
    got = ttc.compile(model, precision="highest").run(x, *want)
    for ours, theirs in zip(got, want, strict=True):
        if theirs.dtype == np.uint8:
            assert np.abs(ours.astype(int) - theirs).max() <= 1
            assert np.mean(ours != theirs) < 0.1
        else:
            assert_same([ours], [theirs])


@pytest.mark.parametrize("symmetric", [False, True])
def test_weights_of_4_bits(symmetric):
    text = "g (int64[3] i) => (float[3, 8] y) { x = Gather(table, i) y = MatMul(x, w) }"
    pytest.importorskip("onnx_ir")
    from onnxruntime.quantization import matmul_nbits_quantizer

    quantizer = matmul_nbits_quantizer.MatMulNBitsQuantizer(
        parsed(text, 21, table=normal(5, 48), w=normal(48, 8)),
        block_size=16,
        is_symmetric=symmetric,
        op_types_to_quantize=("MatMul", "Gather"),
    )
    quantizer.process()
    model, indices = quantizer.model.model, ints(4, 0, -2)
    assert {node.op_type for node in model.graph.node} == {"GatherBlockQuantized", "MatMulNBits"}
    assert_same(ttc.compile(model).run(indices), expected(model, indices), 1e-2)
