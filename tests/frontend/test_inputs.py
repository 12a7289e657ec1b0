"""The forms that a module comes in, and the errors for those that cannot be compiled."""

import codecs
import inspect
import io
import os
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontend import oracle
from frontend.reference import assert_matches, xla
from jax import export
from jaxlib.mlir import ir

from ttc.compiler.frontend import constants, interpreter, mlir, reader
from ttc.compiler.frontend.dtypes import BY_MLIR
from ttc.compiler.frontend.entry import translate
from ttc.dialects.syntax import attribute
from ttc.runtime.errors import InvalidInputError, UnsupportedError

X = np.arange(6, dtype=np.float32).reshape(2, 3)
T = "tensor<2x3xf32>"


def model(x):
    return jax.nn.relu(x - 2).sum(1), jax.lax.erf(x)


def function(body, name="main", result=T):
    return f"func.func @{name}(%x: {T}) -> {result} {{\n{body}\nreturn %y : {result}\n}}\n"


NEGATE = f"%y = stablehlo.negate %x : {T}"
FORMS = {
    "text": lambda low: low.as_text(),
    "debug_info": lambda low: low.as_text(debug_info=True),
    "generic": lambda low: low.compiler_ir().operation.get_asm(print_generic_op_form=True),
    "bom_crlf": lambda low: (
        codecs.BOM_UTF8 + f"// é\n{low.as_text()}".replace("\n", "\r\n").encode()
    ),
    "utf16": lambda low: low.as_text().encode("utf-16"),
    "no_module": lambda low: "\n".join(low.as_text().strip().splitlines()[1:-1]),
    "other_entry": lambda low: low.as_text().replace("@main", "@forward"),
    "bytecode": lambda low: mlir.bytecode(low.compiler_ir()),
    "hlo": lambda low: low.as_text("hlo"),
    "lowered": lambda low: low,
    "exported": lambda low: export.export(jax.jit(model))(X),
    "portable": lambda low: export.export(jax.jit(model))(X).mlir_module_serialized,
    "serialized": lambda low: export.export(jax.jit(model))(X).serialize(),
    "two_platforms": lambda low: export.export(jax.jit(model), platforms=["tpu", "cpu"])(X),
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_same_result(form, tmp_path):
    source, expected = FORMS[form](jax.jit(model).lower(X)), list(map(np.asarray, model(X)))
    if isinstance(source, bytes | bytearray) or form == "hlo":
        path = tmp_path / "mon modèle.mlir"
        path.write_bytes(source.encode() if isinstance(source, str) else source)
        source = str(path)
    given = reader.fetch(source)
    assert_matches(oracle.run(given, X), expected)
    assert_matches(xla(translate(given).source, X), expected)


def test_optimised_hlo_keeps_its_meaning():
    def function(x):
        heads = x.reshape(1, 3, 2, 4)
        mixed = jax.nn.dot_product_attention(heads, heads, heads).reshape(3, 8)
        return mixed.argmax(1), jnp.linalg.solve(mixed @ mixed.T + jnp.eye(3), x)

    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(3, 8) ** 3
    compiled = jax.jit(function).lower(x).compile()
    assert all(op in compiled.as_text() for op in (" bitcast(", " fusion(", " custom-call("))
    given, expected = reader.fetch(compiled.as_text()), list(map(np.asarray, compiled(x)))
    assert_matches(oracle.run(given, x), expected)
    assert_matches(xla(translate(given).source, x), expected)


def test_a_bitcast_follows_both_layouts():
    text = """/* é */ HloModule m
      ENTRY e { x = f32[2,3,4]{2,1,0} parameter(0)
                y = f32[2,3,4]{0,2,1} copy(x)
                ROOT z = s32[2,6,2]{1,0,2} bitcast(y) }"""
    x = np.arange(24, dtype=np.float32).reshape(2, 3, 4)
    expected = x.transpose(1, 2, 0).reshape(2, 2, 6).transpose(1, 2, 0).view(np.int32)
    assert_matches(oracle.run(text, x), [expected])


def test_only_risky_input_starts_a_process(monkeypatch):
    monkeypatch.delattr(reader, "_in_child")
    lowered = jax.jit(model).lower(X)
    for source in (lowered, lowered.as_text(debug_info=True), export.export(jax.jit(model))(X)):
        assert len(translate(source).results) == 2
    on_backend = jax.jit(lambda x: x * 7.25)(jax.device_put(X, jax.devices("ttc")[0]))
    np.testing.assert_array_equal(on_backend, X * 7.25)


def test_the_stored_module_is_portable():
    assert translate(jax.jit(model).lower(X)).source[5:].startswith(mlir.PORTABLE)


@pytest.mark.parametrize("element", ["bf16", "f8E5M2", "f32"])
@pytest.mark.parametrize("form", ["dense", "resource"])
def test_large_constants_are_not_printed_to_be_read(element, form, monkeypatch):
    data = (np.arange(8192) % 7).astype(BY_MLIR[element].numpy)
    digits, kind = data.tobytes().hex(), f"tensor<8192x{element}>"
    value = f'dense<"0x{digits}">' if form == "dense" else "dense_resource<w>"
    text = function(f"%y = stablehlo.constant {value} : {kind}", result=kind)
    if form == "resource":
        text += f'{{-# dialect_resources: {{ builtin: {{ w: "0x40000000{digits}" }} }} #-}}'
    monkeypatch.delattr(constants, "_from_text")
    assert_matches(oracle.run(text, X), [data])


@pytest.mark.parametrize("element", ["bf16", "f32", "i1"])
def test_a_splat_is_never_expanded(element):
    kind, value = f"tensor<40000x50000x{element}>", "true" if element == "i1" else "1.5"
    imported = translate(function(f"%y = stablehlo.constant dense<{value}> : {kind}", result=kind))
    assert not imported.weights and len(imported.source) < 1000


def test_names_that_are_not_utf8(tmp_path):
    path = tmp_path / os.fsdecode(b"caf\xe9.mlir")
    text = function(NEGATE + ' loc("caf\\E9.py":1:1)')
    path.write_text(text.replace(f"%x: {T}", f'%x: {T} loc("\\FF\\22é\\\\41")'))
    imported = translate(path)
    assert (imported.name, imported.arguments[0].name) == ("caf?", '\ufffd"é\\41')


def test_a_file_or_a_pipe_may_be_too_large(monkeypatch, tmp_path):
    with (tmp_path / "sparse").open("wb") as file:
        file.truncate(reader.MAX_BYTES + 1)
    with pytest.raises(UnsupportedError, match="sparse is larger than 16 GiB"):
        translate(tmp_path / "sparse")
    monkeypatch.setattr(reader, "MAX_BYTES", 1000)
    with pytest.raises(UnsupportedError, match="/dev/zero is larger than"):
        translate("/dev/zero")


def aliases(name, first, step, count=12_000):
    lines = (f"{name}{n + 1} = {step.format(f'{name}{n}')}\n" for n in range(count))
    return f"{name}0 = {first}\n{''.join(lines)}", f"{name}{count}"


def noted(definitions, value):
    return f"{definitions}module attributes {{a.b = {value}}} {{{function(NEGATE)}}}"


def deep_bytecode():
    """Written by a thread that has the stack for it."""

    def write():
        with mlir.new_context():
            return mlir.bytecode(ir.Module.parse(noted(*aliases("#a", "[]", "[{}]"))))

    usual = threading.stack_size(1 << 30)
    with ThreadPoolExecutor(1) as pool:
        data = pool.submit(write).result()
    threading.stack_size(usual)
    return data


CRASHES = {
    "bytecode": deep_bytecode,
    "aliases": lambda: noted(*aliases("#a", "[]", "[{}]")),
    "locations": lambda: noted(*aliases("#loc", "loc(unknown)", 'loc("n"({}))')),
    "affine": lambda: noted("", f"affine_map<(d) -> ({'- ' * 100_000}d)>"),
    "hlo": lambda: f"HloModule m\nENTRY e {{ /*{')' * 100_000}*/ ROOT x = {'(' * 100_000}",
}


@pytest.mark.parametrize("kind", CRASHES)
def test_what_would_crash_jaxlib_is_an_error(kind, capfd):
    with pytest.raises(InvalidInputError, match="<input> is damaged, or nests too deep"):
        translate(CRASHES[kind]())
    assert not capfd.readouterr().err


def test_standard_input(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(function(NEGATE).encode())))
    assert_matches(oracle.run("-", X), [-X])


def test_unused_arguments_stay():
    lowered = jax.jit(lambda x, unused, y: x - y).lower(X, np.int8(1), X)
    assert_matches(oracle.run(lowered, X, np.int8(1), 3 * X), [-2 * X])
    assert_matches(xla(translate(lowered).source, X, np.int8(1), 3 * X), [-2 * X])


def test_choosing_an_entry():
    call = f"%n = call @main(%x) : ({T}) -> {T}\n%y = stablehlo.add %n, %n : {T}"
    text = function(NEGATE) + function(call, "twice")
    assert_matches(oracle.run(text, X, entry="twice"), [-2 * X])
    with pytest.raises(InvalidInputError, match="no function third; there are: main, twice"):
        translate(text, entry="third")
    with pytest.raises(InvalidInputError, match="--entry: first, twice"):
        translate(text.replace("@main", "@first"))


def test_specs_have_jax_names():
    imported = translate(jax.jit(lambda p, z: {"out": p["w"] * z}).lower({"w": X}, 1j * X))
    assert [(p.name, p.dtype) for p in imported.arguments] == [
        ("p['w']", "float32"),
        ("z", "complex64"),
    ]
    assert "out" in imported.results[0].name


def test_donated_arguments_are_marked():
    imported = translate(jax.jit(lambda z, x: (z, x + 1), donate_argnums=1).lower(1j * X, X))
    assert [spec.donated for spec in imported.arguments] == [False, True]
    assert imported.module.body.block.first_op.attributes["donated"] == attribute([2])


def test_tuples_and_tokens():
    pair = f"tuple<{T}, !stablehlo.token>"
    text = f"""func.func @main(%p: {pair}) -> tuple<{pair}, {T}> {{
      %x = stablehlo.get_tuple_element %p[0] : ({pair}) -> {T}
      {NEGATE}
      %r = stablehlo.tuple %p, %y : tuple<{pair}, {T}>
      return %r : tuple<{pair}, {T}>
    }}"""
    assert [spec.dtype for spec in translate(text).results] == ["float32", "token", "float32"]
    assert_matches(oracle.run(text, X), [X, -X])


@pytest.fixture(scope="module")
def polymorphic():
    def fn(scale, x):
        return jnp.concatenate([x, x[1:]]).reshape(-1) * scale / x.shape[0], jnp.cumsum(x, 0)

    rows = jax.ShapeDtypeStruct(export.symbolic_shape("2*n, 3"), np.float32)
    return fn, export.export(jax.jit(fn))(np.float32(1), rows)


@pytest.mark.parametrize("shapes", [[(2, 3)], [None, (2, 3)], [(), (2, 3)], {1: (2, 3)}])
def test_input_shapes(polymorphic, shapes):
    fn, exported = polymorphic
    args = np.float32(3), X
    expected = list(map(np.asarray, fn(*args)))
    assert_matches(oracle.run(exported, *args, input_shapes=shapes), expected)
    assert_matches(xla(translate(exported, input_shapes=shapes).source, *args), expected)


@pytest.mark.parametrize(
    ("shapes", "message"),
    [
        (None, r"is \[\?, 3\]: give .* --input-shape \w+=1x3"),
        ([(2, 4)], r"is \[\?, 3\], not \[2, 4\]"),
        ([(3, 3)], "the input shapes do not fit"),
        ([(2, 3)] * 3, "3 input shapes were given for 2 arguments"),
        ({"y": (2, 3)}, "no argument y"),
    ],
)
def test_wrong_input_shapes(polymorphic, shapes, message):
    with pytest.raises(InvalidInputError, match=message):
        translate(polymorphic[1], input_shapes=shapes)


def test_ops_know_the_users_line():
    imported = translate(jax.jit(model).lower(X))
    places = {op.location.desc.data: op.location.location for op in [*imported.module.walk()][2:-1]}
    place = places["stablehlo.subtract"]
    assert (place.filename.data, place.line.data) == (
        __file__,
        inspect.getsourcelines(model)[1] + 1,
    )


def test_all_refused_ops_are_listed(tmp_path):
    path = tmp_path / "m.mlir"
    path.write_text(
        function(f"""%t = stablehlo.create_token : !stablehlo.token
        %u = "stablehlo.outfeed"(%x, %t) : ({T}, !stablehlo.token) -> !stablehlo.token
        %y = stablehlo.custom_call @mine(%x) : ({T}) -> {T}""")
    )
    with pytest.raises(
        UnsupportedError, match=r"(?s)m.mlir:3: stablehlo.outfeed.*m.mlir:4: .*@mine"
    ):
        translate(path)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("missing.mlir", "cannot read missing.mlir: No such file"),
        (b"", "no function"),
        (function("%y = stablehlo.negate %z : " + T), "<input>:2: .*undeclared"),
        (
            function(f"%y = stablehlo.reshape %x : ({T}) -> tensor<5xf32>", result="tensor<5xf32>"),
            ":2: ",
        ),
        (b"PK\3\4\0\0", "is not MLIR"),
        (b"ML\xefR\x0d", "<input>: "),
        (b"ML\xefR\x0dStableHLO_v9.0.0\0\1", "portable artifact"),
        (b"\0\0\0\0StableHLO_v", "cannot read this jax.export"),
        ("HloModule m\nENTRY e { ROOT x = f32[] nothing() }", "<input>:2: "),
        ("HloModule m\nENTRY e { ROOT x = f32[99] constant({...}) }", "constants were left out"),
        (function(f"%y = stablehlo.constant dense_resource<__elided__> : {T}"), ":2: .*left out"),
        (function(NEGATE, '"\\FF"'), "is not UTF-8"),
        (function(f"%y = stablehlo.custom_call @Qr() : () -> {T}"), ":2: .*@Qr is malformed"),
        (model, "cannot compile a function"),
    ],
)
def test_bad_input(source, message, capfd):
    with pytest.raises(InvalidInputError, match=message):
        translate(source)
    assert not capfd.readouterr().err


def calls(depth, width):
    def level(n):
        lines = [f"%v{k} = call @f{n + 1}(%x) : ({T}) -> {T}" for k in range(width)]
        return function("\n".join([*lines, NEGATE]), f"f{n}" if n else "main")

    return "".join(map(level, range(depth))) + function(NEGATE, f"f{depth}")


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (function(f"%y = call @main(%x) : ({T}) -> {T}"), "calls itself"),
        (calls(interpreter.MAX_DEPTH + 1, 1), "nest more than"),
        (calls(40, 2), "more than 2,000,000 ops"),
        ("module attributes {a.b = " + "[" * 100_000, "brackets nest"),
        (function(NEGATE).replace("2x3", "65536x65536"), "more than 2,147,483,647 elements"),
        ("//\rmodule attributes {a.b = " + "[" * 100_000, "brackets nest"),
        (function(NEGATE).replace("2x3", "1x" * 32 + "1"), "33 dimensions, more than 32"),
        ("HloModule m\n x = f32[8]{0:T(256)} bitcast(y)", "tiled layouts"),
        (function(NEGATE).replace("f32", "i7"), "i7"),
        (
            f"module attributes {{mhlo.num_partitions = 4 : i32}} {{{function(NEGATE)}}}",
            "4 devices",
        ),
    ],
    ids=range(10),
)
def test_limits(source, message):
    with pytest.raises((UnsupportedError, InvalidInputError), match=message):
        translate(source)


def test_callbacks_point_to_the_backend():
    with pytest.raises(UnsupportedError, match="JAX_PLATFORMS=ttc"):
        translate(jax.jit(lambda x: jax.debug.print("{}", x)).lower(X))


def test_calls_may_nest_up_to_the_limit():
    assert_matches(oracle.run(calls(interpreter.MAX_DEPTH - 1, 1), X), [-X])
