"""Every attribute is honoured, known to be harmless, or refused by name."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from frontend import examples, oracle
from frontend.reference import assert_matches, lower
from jax import lax

import ttc
from ttc.compiler.frontend import mlir
from ttc.compiler.frontend.entry import translate

RANDOM = np.random.default_rng(0)
X = RANDOM.standard_normal((3, 5), np.float32)
T = "tensor<3x5xf32>"


def module(line, results=T, argument=T):
    """`line` is the second, and defines every result as %r."""
    count = results.count("tensor")
    returned = ", ".join(f"%r#{n}" for n in range(count))
    return f"""func.func @main(%x: {argument}) -> ({results}) {{
      %r:{count} = {line}
      return {returned} : {results}
    }}"""


def with_attribute(text, op_name, name):
    with mlir.new_context():
        parsed = mlir.ir.Module.parse(text)

        def visit(op):
            if op.name == op_name:
                op.attributes[name] = mlir.ir.BoolAttr.get(True)
            return mlir.ir.WalkResult.ADVANCE

        parsed.operation.walk(visit)
        return parsed.operation.get_asm(print_generic_op_form=True)


def test_every_op_refuses_what_it_does_not_know():
    for name in examples.EXAMPLES:
        types = "f32", "i32", "ui32", "complex<f32>"
        text = next(filter(None, (examples.module(name, element) for element in types)))
        full = name if "." in name else f"stablehlo.{name}"
        with pytest.raises(ttc.UnsupportedError, match=rf":\d+: {full}: .* attribute is_reverse"):
            translate(with_attribute(text, full, "is_reverse"))


@pytest.mark.parametrize(
    "op", ["stablehlo.add", "stablehlo.return", "func.return", "func.func", "builtin.module"]
)
def test_so_do_reducers_terminators_functions_and_modules(op):
    text = lower(jnp.sum, X)
    with pytest.raises(ttc.UnsupportedError, match=r"<input>:\d+: .* attribute acme\.saturate"):
        translate(with_attribute(text, op, "acme.saturate"))
    for note in ("mhlo.note", "jax.note", "_xla_note")[: 2 if op == "builtin.module" else 3]:
        assert_matches(oracle.run(with_attribute(text, op, note), X), [X.sum()])


def test_so_do_arguments():
    text = module(f"stablehlo.abs %x : {T}", argument=T + " {acme.transposed, jax.note}")
    with pytest.raises(ttc.UnsupportedError, match=r":1: @main: .* acme.transposed of argument 0$"):
        translate(text)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{mode =", "{balance = true, mode =", "attribute mhlo.backend_config.balance"),
        ("mode = 83", "mode = 79", "its mode is 'O', and ttc has only A, S, N"),
        ("operand_layouts = [dense<[0, 1]>", "operand_layouts = [dense<[1, 0]>", "column-major"),
        ('backend_config = ""', 'backend_config = "fast"', "attribute backend_config"),
    ],
)
def test_so_do_custom_calls(old, new, message):
    text = lower(lambda x: jnp.linalg.svd(x, full_matrices=False), X)
    assert old in text
    with pytest.raises(ttc.UnsupportedError, match=message):
        translate(text.replace(old, new))


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize("dim", [0, 1])
def test_scan(run, dim, reverse):
    row = f"tensor<{X.shape[1 - dim]}xf32>"
    text = f"""func.func @main(%x: {T}, %first: {row}) -> ({T}, {row}) {{
      %r:2 = chlo.scan(%x) inits(%first) dimension={dim}
          attributes {{is_reverse = {str(reverse).lower()}}} {{
        ^bb0(%a: {row}, %carry: {row}):
          %sum = stablehlo.subtract %a, %carry : {row}
          %out = stablehlo.multiply %a, %sum : {row}
          stablehlo.return %out, %sum : {row}, {row}
      }} : ({T}, {row}) -> ({T}, {row})
      return %r#0, %r#1 : {T}, {row}
    }}"""
    rows = np.moveaxis(X, dim, 0)
    last, outputs = lax.scan(lambda c, a: (a - c, a * (a - c)), rows[1] + 1, rows, reverse=reverse)
    assert_matches(
        run(text, X, rows[1] + 1), [np.moveaxis(np.asarray(outputs), 0, dim), np.asarray(last)]
    )


@pytest.mark.parametrize(
    "call",
    [
        '"mhlo.topk"(%x) {k = 2, largest = false}',
        "stablehlo.custom_call @mhlo.topk(%x) {mhlo.attributes = {k = 2, largest = false}}",
    ],
)
def test_top_k_of_the_smallest(call):
    results = "tensor<3x2xf32>, tensor<3x2xi32>"
    got = oracle.run(module(f"{call} : ({T}) -> ({results})", results), X)
    assert_matches(got, [np.sort(X)[:, :2], np.argsort(X)[:, :2].astype(np.int32)])


def test_a_composite_with_other_attributes_is_its_decomposition():
    call = 'stablehlo.composite "chlo.erf" %x {decomposition = @f, composite_attributes = {n = 2}}'
    callee = module(f"stablehlo.negate %x : {T}").replace("@main", "private @f")
    assert_matches(oracle.run(module(f"{call} : ({T}) -> {T}") + callee, X), [-X])


@pytest.mark.parametrize(
    ("left", "right", "sizes", "contracting", "batch", "ragged", "group"),
    [
        ((7, 4), (3, 4, 5), [2, 0, 4], ([1], [1]), ([], []), 0, [0]),
        ((2, 7, 4), (4, 3, 5), [[2, 1, 4], [0, 3, 3]], ([2], [0]), ([], []), 1, [1]),
        ((2, 7, 4), (3, 2, 4, 5), [[2, 1, 4], [0, 3, 3]], ([2], [2]), ([0], [1]), 1, [0]),
        ((4, 7), (7, 5), [2, 1, 3], ([1], [0]), ([], []), 1, []),
        ((4, 7), (7, 5, 2), [2, 1, 3], ([1], [0]), ([], []), 1, []),
        ((3, 4, 7), (3, 7, 5), [2, 1], ([2], [1]), ([0], [0]), 0, []),
    ],
)
def test_ragged_dot(left, right, sizes, contracting, batch, ragged, group):
    dims = lax.RaggedDotDimensionNumbers((contracting, batch), [ragged], group)
    arrays = *(RANDOM.standard_normal(s, np.float32) for s in (left, right)), np.int32(sizes)
    jitted = jax.jit(lambda *args: lax.ragged_dot_general(*args, dims))
    text = jitted.trace(*arrays).lower(lowering_platforms=("tpu",)).as_text()
    assert "chlo.ragged_dot" in text
    assert_matches(oracle.run(text, *arrays, precision="highest"), [np.asarray(jitted(*arrays))])


@pytest.mark.parametrize(
    ("types", "rounded", "total"),
    [
        (("bf16", "bf16", "f32"), "bfloat16", "float32"),
        (("f8E5M2", "f8E5M2", "f32"), "float8_e5m2", "float32"),
        (("f64", "f64", "f64"), "float32", "float64"),
    ],
)
def test_a_dot_algorithm_gives_the_types_of_operands_and_sums(types, rounded, total):
    algorithm = (
        "lhs_precision_type = {}, rhs_precision_type = {}, accumulation_type = {}, "
        "lhs_component_count = 1, rhs_component_count = 1, num_primitive_operations = 1, "
        "allow_imprecise_accumulation = false"
    ).format(*types)
    line = f"stablehlo.dot_general %x, %x, contracting_dims = [1] x [1], algorithm = <{algorithm}>"
    text = module(f"{line} : ({T}, {T}) -> tensor<3x3xf32>", "tensor<3x3xf32>")
    x = X.astype(rounded).astype(total)
    tolerance = 0 if total == "float64" else None
    assert_matches(oracle.run(text, X), [(x @ x.T).astype(np.float32)], tolerance)


@pytest.mark.parametrize(
    ("accuracy", "precision"),
    [(lax.Tolerance(ulps=1), "default"), (lax.AccuracyMode.HIGHEST, "fast")],
)
def test_result_accuracy_outranks_the_usual_routine(accuracy, precision):
    text = lower(lambda x: lax.exp(x, accuracy=accuracy), X)
    [got] = ttc.compile(text, precision=precision).run(X)
    np.testing.assert_array_equal(got, np.exp(X.astype(np.float64)).astype(np.float32))
