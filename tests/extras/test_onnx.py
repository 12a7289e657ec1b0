"""ONNX files as users bring them: names, shapes, weights, commands and errors."""

import numpy as np
import onnx
import pytest
from click.testing import CliRunner
from extras.onnx_helpers import RANDOM, assert_same, converted, expected, ints, normal, parsed

import ttc
from ttc import cli, sources
from ttc.onnx import graphs, reading

X, MASK = normal(3, 64), np.array([1, 0, 1])


def layer():
    model = parsed(
        """g (float[batch, 64] x, int64[batch] mask) => (float[batch, 2, 32] file, int64[1] rows) {
            product = MatMul(x, w)
            biased = Add(product, b)
            kept = Cast<to = 1>(mask)
            column = Unsqueeze(kept, one)
            masked = Mul(biased, column)
            rows = Shape<end = 1>(x)
            shape = Concat<axis = 0>(rows, rest)
            file = Reshape(masked, shape)
        }""",
        w=np.eye(64, dtype=np.float32)[::-1] * 2,
        b=np.arange(64, dtype=np.float32),
        one=ints(1),
        rest=ints(2, -1),
    )
    model.graph.node[0].name = "/dense/MatMul"
    model.graph.node[0].input[1] = model.graph.initializer[0].name = "dense.weight"
    return model


def command(*args, code=0):
    result = CliRunner().invoke(cli.main, list(map(str, args)), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.output


@pytest.fixture
def path(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model/layer.onnx"
    onnx.save(layer(), path, save_as_external_data=True, location="data.bin")
    return path


def test_a_proto_keeps_its_names_and_is_not_changed():
    model = layer()
    exe = ttc.compile(model, input_shapes={"batch": 3})
    assert model == layer()
    assert [spec.name for spec in (*exe.arguments, *exe.results)] == ["x", "mask", "file", "rows"]
    report = exe.profile(X, MASK)
    assert_same(report.outputs, expected(model, X, MASK), 1e-3)
    assert "dot_general at /dense/MatMul (MatMul)\n" in str(report)


def test_modules_come_from_the_names_and_notes_of_either_exporter():
    node = onnx.helper.make_node("Relu", [], [], "/encoder/layer.0/Relu")
    assert graphs.modules_of(node, graphs.label(node)) == "/encoder/layer/0"
    node.metadata_props.add(key="pkg.torch.onnx.name_scopes", value="['', 'a', 'a.1.b', 'relu']")
    assert graphs.modules_of(node, graphs.label(node)) == "a/1/b"


def test_commands(path, tmp_path):
    command("compile", path, "--input-shape", "batch=3", "-o", saved := tmp_path / "m.ttc")
    (path.parent / "data.bin").unlink()
    np.savez(tmp_path / "in.npz", mask=MASK, x=X)
    files = "--inputs", tmp_path / "in.npz", "--outputs", tmp_path / "out.npz"
    said = command("run", saved, *files, "--check")
    assert "result file: float32[3, 2, 32] ok" in said
    assert "The results match onnxruntime." in said
    assert_same(np.load(tmp_path / "out.npz").values(), expected(layer(), X, MASK), 1e-3)
    assert list(np.load(tmp_path / "out.npz")) == ["file", "rows"]
    said = command("run", saved, "--check", "--rtol", 1e-9, code=1)
    assert "differ from those of onnxruntime" in said


def test_check_refuses_inputs_that_onnx_does_not_allow(tmp_path):
    text = "g (int64[9] i) => (float[9, 4] y) { y = Gather(table, i) }"
    onnx.save(parsed(text, table=normal(2, 4)), path := tmp_path / "no suffix")
    assert "match onnxruntime" in command("run", path, "--check")
    np.save(tmp_path / "i.npy", np.arange(9))
    said = command("run", path, "--check", "--inputs", tmp_path / "i.npy", code=2)
    assert "onnxruntime refuses these inputs" in said


def test_check_says_so_if_onnxruntime_lacks_a_kernel(tmp_path):
    onnx.save(parsed("g (bfloat16[4] x) => (bfloat16[4] y) { y = Floor(x) }"), tmp_path / "m.onnx")
    said = command("run", tmp_path / "m.onnx", "--check")
    assert "onnxruntime cannot run m" in said
    assert "match XLA" in said


def test_an_output_may_have_8_bit_floats(tmp_path):
    model = parsed("g (float[4] x) => (float8e4m3fn[4] y) { y = Cast<to = 17>(x) }")
    [got] = ttc.compile(model).run(np.array([0.47, 1000, np.nan, -2], np.float32))
    assert got.dtype.name == "float8_e4m3fn"
    np.testing.assert_array_equal(got.astype(np.float32), [0.46875, 448, np.nan, -2])
    onnx.save(model, tmp_path / "m.onnx")
    assert "match onnxruntime" in command("run", tmp_path / "m.onnx", "--check")


def test_initializers_are_named_weights(path, tmp_path):
    settings = {"input_shapes": [(3, 64), (3,)], "weight_dtype": {"dense.*": "bfp8_b"}}
    exe = ttc.compile(path, parameters="dense.weight", weights={"b": np.zeros(64)}, **settings)
    assert "bfloat8_b" in {tensor.block_format for tensor in exe._model.tensors}
    want = (2 * X[:, ::-1] * MASK[:, None]).astype(np.float32).reshape(3, 2, 32)
    assert_same(exe.run(X, MASK)[:1], [want], 1e-2)
    exe.save(tmp_path / "m.ttc")
    assert_same(ttc.load(tmp_path / "m.ttc", weights=path).run(X, MASK)[:1], [want], 1e-2)
    assert "match onnxruntime" in command("run", tmp_path / "m.ttc", "--weights", path, "--check")


def test_only_what_cannot_decide_a_shape_is_a_weight():
    text = """g (float[1, 1, 2, 2] x) => (float[1, 1, 4, 4] y) {
        twice = Add(scales, scales)
        large = Resize(x, , twice)
        y = Add(large, bias)
    }"""
    model = parsed(text, scales=np.float32([0.5, 0.5, 1, 1]), bias=normal(4), unused=normal(4))
    assert [x.shape for x in sources.resolve(model, None, None).weights.values()] == [(4,)]


@pytest.mark.parametrize("shapes", [{"x": (3, 64)}, {"mask": [3]}, {"batch": np.int64(3)}])
def test_one_shape_fixes_a_named_dimension(shapes):
    assert sources.resolve(layer(), shapes, None).module == (
        sources.resolve(layer(), [(3, 64), (3,)], None).module
    )


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"x is \[batch, 64\], mask is \[batch\]: .* --input-shape batch=1"),
        ({"bach": 3}, "no argument or dimension bach; there are x, mask, batch"),
        ({"x": (3, 63)}, r"x is \[batch, 64\], not \[3, 63\]"),
        ({"batch": 2, "x": (3, 64)}, r"x is \[2, 64\], not \[3, 64\]"),
        ({"batch": (2, 3)}, "batch is a dimension"),
        ({"batch": -1}, "cannot be -1"),
        ({"batch": "3"}, "cannot be '3'"),
        ([(3, 64)], "1 input shapes were given for 2 arguments"),
        ([(3, 64), (2,)], r"masked \(Mul\) of float32\[3, 64\], float32\[2, 1\]: .*shapes"),
    ],
)
def test_wrong_shapes(shapes, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        ttc.compile(layer(), input_shapes=shapes)


def relocated(path, location):
    model = onnx.load(path, load_external_data=False)
    for entry in model.graph.initializer[0].external_data:
        entry.value = str(location) if entry.key == "location" else entry.value
    path.write_bytes(model.SerializeToString())
    return model


@pytest.mark.parametrize("location", ["../data.bin", "link", "up/data.bin", "../model/x", None])
def test_external_data_is_read_only_from_the_models_folder(path, tmp_path, location):
    (path.parent / "data.bin").rename(tmp_path / "data.bin")
    (path.parent / "link").symlink_to(tmp_path / "data.bin")
    (path.parent / "up").symlink_to(tmp_path)
    relocated(path, location or tmp_path / "data.bin")
    with pytest.raises(ttc.InvalidInputError, match=r"dense\.weight .* outside the model's folder"):
        ttc.compile(path)


def test_a_model_and_its_data_may_be_links_into_one_folder(path, tmp_path):
    (tmp_path / "snapshot").mkdir()
    for name in ("layer.onnx", "data.bin"):
        (tmp_path / "snapshot" / name).symlink_to(path.parent / name)
    assert_same(converted(tmp_path / "snapshot/layer.onnx", X, MASK), expected(layer(), X, MASK))


def test_a_sparse_tensor_past_the_limit_is_never_filled():
    with pytest.raises(ttc.UnsupportedError, match="more than 2,147,483,647 elements"):
        reading.scattered(np.ones(1), ints(0), [1 << 20, 1 << 20])


def test_external_data_that_is_missing_or_short(path):
    with pytest.raises(ttc.InvalidInputError, match="give the model's path"):
        ttc.compile(relocated(path, "data.bin"))
    (path.parent / "data.bin").write_bytes(b"short")
    with pytest.raises(ttc.InvalidInputError, match=r"damaged.*dense\.weight"):
        ttc.compile(path)
    (path.parent / "data.bin").unlink()
    with pytest.raises(ttc.InvalidInputError, match=r"data\.bin, and there is no such file"):
        ttc.compile(path)


def test_one_error_lists_every_unsupported_node():
    model = parsed("""
        g (float[4] x, bool c) => (float[4] y, float[4] z, float[4] w, float[4] v) {
            a = NonZero(x)
            b = Frobnicate(a)
            y = If(c) <
                then_branch = t () => (float[4] r) { r = RandomNormalLike(b) },
                else_branch = e () => (float[4] r) { r = local.f(b) }>
            z = Relu<slope = 1.0>(x)
            w = Gelu<approximate = "cubic">(x)
            v = com.microsoft.Gelu<fast = 1>(x)
            dead = Frobnicate(x)
        }
        <domain: "local", opset_import: ["": 20]> f (p) => (q) { q = Inner(p) }
    """)
    with pytest.raises(ttc.UnsupportedError) as caught:
        ttc.compile(model)
    assert str(caught.value).split("\n  ") == [
        "<ModelProto>: cannot compile 7 nodes:",
        "a (NonZero): its input (x) depends on the data of the inputs, "
        "and ttc needs it when it compiles",
        "b (Frobnicate): ttc has no rule for this op",
        "r (RandomNormalLike): it draws random numbers, and a model has no seed",
        "r (local.f) > q (Inner): ttc has no rule for this op",
        "z (Relu): ttc does not know the attribute slope",
        "w (Gelu): approximate is 'cubic', and ttc knows only 'none', 'tanh'",
        "v (com.microsoft.Gelu): ttc does not know the attribute fast",
    ]


def test_a_long_list_still_names_every_op():
    nodes = [f"v{n + 1} = {'Rare' if n == 70 else 'Common'}(v{n})" for n in range(80)]
    model = parsed(f"g (float[4] v0) => (float[4] v80) {{ {' '.join(nodes)} }}")
    with pytest.raises(ttc.UnsupportedError, match=r"(?s)80 nodes.*28 more like it.*v71 \(Rare\)"):
        ttc.compile(model)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", r"y \(Add\) of float32\[4\]: nothing gives z"),
        ("y = Add(x, z) z = Neg(y)", "depends on itself"),
        ("y = Neg(x) y = Abs(x)", "two nodes give y"),
        ("y = Add(x, x, x)", r"y \(Add\).* input size 3"),
        ("y = Cast<to = 6>(x)", "the output y is int32, not float32"),
        ("i = Cast<to = 6>(x) y = Add(x, i)", r"y \(Add\) of float32\[4\], int32\[4\]"),
        ("y = Softmax<axis = 2>(x)", "there is no axis 2"),
        ("i = Constant<value_int = 4>() y = Gather(x, i)", "the index 4 is outside"),
    ],
)
def test_invalid_graphs(body, message):
    with pytest.raises(ttc.InvalidInputError, match=message):
        ttc.compile(parsed(f"g (float[4] x) => (float[4] y) {{ {body} }}"))


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_gets_an_error_of_ours(tmp_path):
    model, path, refused = layer(), tmp_path / "m.onnx", 0
    model.graph.initializer[0].CopyFrom(onnx.numpy_helper.from_array(normal(64, 1), "dense.weight"))
    whole = model.SerializeToString()
    for trial in range(200):
        data = bytearray(whole[: None if trial % 10 else trial * 4])
        for at in RANDOM.integers(len(data), size=2) if data else ():
            data[at] = RANDOM.integers(256)
        path.write_bytes(data)
        try:
            sources.resolve(path, {"batch": 3}, None)
        except (ttc.InvalidInputError, ttc.UnsupportedError) as error:
            refused += str(error).startswith(f"{path}: ")
    assert refused > 50


def test_without_the_extra(path, monkeypatch):
    monkeypatch.setattr(sources, "find_spec", lambda _: None)
    assert "pip install '.[onnx]'" in command("compile", path, code=3)


def test_int64_never_wraps():
    model = parsed(
        """g (int64[4] i) => (int64[4] product, float[4] taken, float[4, 3] hot) {
            product = Mul(i, i)
            taken = Gather(table, i)
            hot = OneHot(i, depth, values)
        }""",
        table=np.float32([5, 6, 7]),
        depth=np.int64(3),
        values=np.float32([0, 1]),
    )
    given = ints(1, -1, 2**31 + 1, 1 - 2**31 - 2**20)
    product, taken, hot = ttc.compile(model).run(given)
    assert (product == given * given).all()
    assert taken.tolist() == [6, 7, 7, 5]
    assert hot.tolist() == [[0, 1, 0], [0, 0, 1], [0, 0, 0], [0, 0, 0]]
