"""Builds the graph's `main` from the module's entry function."""

from dataclasses import dataclass
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ttc.compiler.frontend import builder, mlir, ops, reader, signature  # noqa: F401
from ttc.compiler.frontend.dtypes import BY_NAME, Array
from ttc.compiler.frontend.interpreter import Interpreter
from ttc.compiler.frontend.rules import read_types
from ttc.compiler.frontend.values import Value, nodes_of
from ttc.dialects.syntax import attribute
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.model import TensorSpec


@dataclass(frozen=True)
class Imported:
    name: str
    module: ModuleOp
    """One function, `main`, of graph ops."""
    weights: dict[str, Array]
    """The data of each `graph.weight`, in the storage type."""
    arguments: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    source: bytes
    """The module as `mlir.portable` writes it, with static shapes and `main` as its entry."""


def translate(
    source: object,
    *,
    precision: str = "default",
    fidelity: str = "hifi4",
    input_shapes: signature.InputShapes | None = None,
    entry: str | None = None,
) -> Imported:
    given = reader.fetch(source)
    with mlir.new_context(), mlir.decoding(given.origin):
        module, names = signature.prepare(given, entry, input_shapes)
        arguments, results = _specs(module, names, given.origin)
        # Writing it takes several copies of the constants, so it comes before they are read.
        stored = mlir.portable(module)
        block = Block()
        with builder.building(block, precision, fidelity) as emitter:
            inputs = [_argument(spec) for spec in arguments]
            outputs = nodes_of(Interpreter(module, given.origin).translate("main", inputs))
            returned = [builder.use(node) for node in outputs]
        block.add_op(func.ReturnOp(*returned))
        main = func.FuncOp("main", (block.arg_types, [x.type for x in returned]), Region(block))
        owners = (spec for spec, x in zip(arguments, inputs, strict=True) for _ in x.parts)
        if donated := [position for position, spec in enumerate(owners) if spec.donated]:
            main.attributes["donated"] = attribute(donated)
        attributes = module.operation.attributes
        name = given.name or (attributes["sym_name"].value if "sym_name" in attributes else "main")
        return Imported(name, ModuleOp([main]), emitter.weights, arguments, results, stored)


def _argument(spec: TensorSpec) -> Value:
    dtype = BY_NAME[spec.dtype]
    parts = (builder.argument(spec.shape, dtype.storage_type) for _ in range(dtype.parts))
    return Value(dtype, tuple(parts))


def _specs(module: Any, names: list[str], origin: str) -> tuple[tuple[TensorSpec, ...], ...]:
    """The arguments and the results. Each leaf of a tuple is one."""
    main, types = mlir.functions(module)["main"], signature.type_of(module)

    def leaves(name: str, mlir_type: Any, donated: bool = False) -> list[TensorSpec]:
        try:
            found = read_types(mlir_type)
        except UnsupportedError as error:
            raise UnsupportedError(f"{origin}: {name}: {error}") from None
        return [
            TensorSpec(f"{name}[{n}]" if len(found) > 1 else name, dtype.name, shape, donated)
            for n, (shape, dtype) in enumerate(found)
        ]

    arguments, results = [], []
    notes = mlir.notes(main, "arg_attrs", len(names))
    for name, mlir_type, note in zip(names, types.inputs, notes, strict=True):
        donor = "jax.buffer_donor" in note and note["jax.buffer_donor"].value
        arguments += leaves(name, mlir_type, donor or "tf.aliasing_output" in note)
    notes = mlir.notes(main, "res_attrs", len(types.results))
    for position, (mlir_type, note) in enumerate(zip(types.results, notes, strict=True)):
        name = note["jax.result_info"].value if "jax.result_info" in note else ""
        results += leaves(name or f"result{position}", mlir_type)
    return tuple(arguments), tuple(results)
