"""Builds the graph's `main` from the module's entry function."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from jaxlib.mlir import ir
from xdsl.dialects import func
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Region

from ttc.compiler.frontend import builder, mlir, ops, reader  # noqa: F401
from ttc.compiler.frontend.dtypes import Array
from ttc.compiler.frontend.interpreter import Interpreter
from ttc.compiler.frontend.rules import Type, read_types
from ttc.compiler.frontend.values import Value, nodes_of
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.model import Port

InputShapes = Sequence[Sequence[int] | None] | Mapping[int | str, Sequence[int]]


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
    input_shapes: InputShapes | None = None,
    entry: str | None = None,
) -> Imported:
    with mlir.new_context():
        loaded = reader.load(source)
        module, origin = loaded.module, loaded.origin
        _make_main(module, entry, origin)
        main = mlir.functions(module)["main"]
        arguments = _ports(_argument_names(main), _signature(main).inputs, origin)
        results = _ports(_result_names(main), _signature(main).results, origin)
        block = Block()
        with builder.building(block, precision) as emitter:
            inputs = [_argument(*leaf) for _, leaf in arguments]
            outputs = nodes_of(Interpreter(module, origin).translate("main", inputs))
            returned = [builder.use(node) for node in outputs]
        block.add_op(func.ReturnOp(*returned))
        signature = block.arg_types, [value.type for value in returned]
        attributes = module.operation.attributes
        name = attributes["sym_name"].value if "sym_name" in attributes else "main"
        return Imported(
            loaded.name or name,
            ModuleOp([func.FuncOp("main", signature, Region(block))]),
            emitter.weights,
            tuple(Port(name, dtype.name, shape) for name, (shape, dtype) in arguments),
            tuple(Port(name, dtype.name, shape) for name, (shape, dtype) in results),
            mlir.bytecode(module),
        )


def _argument(shape: tuple[int, ...], dtype: Any) -> Value:
    return Value(dtype, tuple(builder.argument(shape, dtype.carrier) for _ in range(dtype.parts)))


def _signature(function: Any) -> Any:
    return function.attributes["function_type"].value


def _make_main(module: Any, entry: str | None, origin: str) -> None:
    """Choose the entry function and call it `main`, as XLA needs."""
    functions = mlir.functions(module)
    public = [
        name
        for name, op in functions.items()
        if "sym_visibility" not in op.attributes
        or op.attributes["sym_visibility"].value == "public"
    ]
    choices = ", ".join(public or functions)
    if not functions:
        raise InvalidInputError(f"{origin}: there is no function to compile")
    if entry is None:
        if "main" not in functions and len(public or functions) > 1:
            raise InvalidInputError(f"{origin}: choose a function with --entry: {choices}")
        entry = "main" if "main" in functions else choices
    entry = entry.removeprefix("@")
    if entry not in functions:
        raise InvalidInputError(f"{origin}: there is no function {entry}; there are: {choices}")
    if entry == "main":
        return
    spare = "main_" + max(functions, key=len)
    for old, new in (("main", spare), (entry, "main")):
        if old in functions:
            for function in functions.values():
                ir.SymbolTable.replace_all_symbol_uses(old, new, function)
            ir.SymbolTable.set_symbol_name(functions[old], new)
    ir.SymbolTable.set_visibility(functions[entry], "public")


def _argument_names(function: Any) -> list[str]:
    return [
        arg.location.name_str if isinstance(arg.location, ir.NameLoc) else f"arg{position}"
        for position, arg in enumerate(function.regions[0].blocks[0].arguments)
    ]


def _result_names(function: Any) -> list[str]:
    names = [f"result{position}" for position in range(len(_signature(function).results))]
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
