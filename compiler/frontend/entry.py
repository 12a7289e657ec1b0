"""Builds the graph's `main` from the module's entry function."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ttc.compiler.frontend import builder, mlir, ops, reader, signature  # noqa: F401
from ttc.compiler.frontend.dtypes import Array, DType
from ttc.compiler.frontend.interpreter import Interpreter
from ttc.compiler.frontend.rules import Type, read_types
from ttc.compiler.frontend.values import Value, nodes_of
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.model import Port


@dataclass(frozen=True)
class Imported:
    name: str
    module: ModuleOp
    """One function, `main`, of graph ops."""
    weights: dict[str, Array]
    """The data of each `graph.weight`, in the carrier type."""
    arguments: tuple[Port, ...]
    results: tuple[Port, ...]
    source: bytes
    """The StableHLO module as bytecode, with static shapes and its entry called `main`."""


def translate(
    source: object,
    *,
    precision: str = "default",
    input_shapes: signature.InputShapes | None = None,
    entry: str | None = None,
) -> Imported:
    with mlir.new_context():
        loaded = reader.load(source)
        module, names = signature.prepare(loaded, entry, input_shapes)
        origin = loaded.origin
        arguments = _ports(names, signature.type_of(module).inputs, origin)
        results = _ports(_result_names(module), signature.type_of(module).results, origin)
        block = Block()
        with builder.building(block, precision) as emitter:
            inputs = [_argument(*leaf) for _, leaf in arguments]
            outputs = nodes_of(Interpreter(module, origin).translate("main", inputs))
            returned = [builder.use(node) for node in outputs]
        block.add_op(func.ReturnOp(*returned))
        types = block.arg_types, [value.type for value in returned]
        attributes = module.operation.attributes
        name = attributes["sym_name"].value if "sym_name" in attributes else "main"
        return Imported(
            loaded.name or name,
            ModuleOp([func.FuncOp("main", types, Region(block))]),
            emitter.weights,
            tuple(Port(name, dtype.name, shape) for name, (shape, dtype) in arguments),
            tuple(Port(name, dtype.name, shape) for name, (shape, dtype) in results),
            mlir.bytecode(module),
        )


def _argument(shape: tuple[int, ...], dtype: DType) -> Value:
    return Value(dtype, tuple(builder.argument(shape, dtype.carrier) for _ in range(dtype.parts)))


def _result_names(module: Any) -> list[str]:
    function = mlir.functions(module)["main"]
    names = [f"result{position}" for position in range(len(signature.type_of(module).results))]
    if "res_attrs" in function.attributes:
        for position, attributes in enumerate(function.attributes["res_attrs"]):
            if "jax.result_info" in attributes:
                names[position] = attributes["jax.result_info"].value or names[position]
    return names


def _ports(names: Sequence[str], types: Sequence[Any], origin: str) -> list[tuple[str, Type]]:
    ports = []
    for name, mlir_type in zip(names, types, strict=True):
        try:
            leaves = read_types(mlir_type)
        except UnsupportedError as error:
            raise UnsupportedError(f"{origin}: {name}: {error}") from None
        ports += [(f"{name}[{n}]" if len(leaves) > 1 else name, x) for n, x in enumerate(leaves)]
    return ports
