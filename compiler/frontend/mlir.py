"""The parts of jaxlib's MLIR that the frontend uses. Importing jax would take much longer."""

import io
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _jax_mlir_ext
from jaxlib.mlir.dialects import chlo as _chlo
from jaxlib.mlir.dialects import mhlo, sdy
from jaxlib.mlir.dialects import stablehlo as _stablehlo

from ttc.compiler.frontend import locations
from ttc.runtime.errors import InvalidInputError

chlo: Any = _chlo
stablehlo: Any = _stablehlo
BYTECODE = b"ML\xefR"
PORTABLE = b"StableHLO_v"
"""Starts the name of the producer of bytecode that is a portable artifact."""
_CALLEE_KEYS = {"func.call": "callee", "stablehlo.composite": "decomposition"}
# That of the oldest jaxlib that ttc supports.
_PORTABLE_VERSION = "1.17.0"


def new_context() -> Any:
    """A context keeps every constant that it has seen, so each module gets its own."""
    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for dialect in (stablehlo, chlo, sdy):
        dialect.register_dialect(context, load=False)
    mhlo.register_mhlo_dialect(context, load=False)
    return context


def functions(module: Any) -> dict[str, Any]:
    """The functions that have a body, by name."""
    ops = (op.operation for op in module.body.operations)
    defined = (op for op in ops if op.name == "func.func" and len(op.regions[0].blocks))
    return {op.attributes["sym_name"].value: op for op in defined}


def notes(function: Any, key: str, count: int) -> list[Any]:
    """The attributes of each of a function's `count` arguments or results."""
    present = key in function.attributes
    return list(function.attributes[key]) if present else [ir.DictAttr.get({})] * count


def census(function: Any) -> tuple[int, list[str]]:
    """How many ops a function has, and the function that each of its calls names."""
    count, callees = 0, []

    def visit(op: Any) -> Any:
        nonlocal count
        count += 1
        if key := _CALLEE_KEYS.get(op.name):
            callees.append(op.attributes[key].value)
        return ir.WalkResult.ADVANCE

    function.walk(visit)
    return count, callees


def rewrite(module: Any, rewrites: Mapping[str, Callable[[Any], Sequence[Any] | None]]) -> None:
    """Give each op to the function for its name. The values that it returns replace the op."""
    ir.Context.current.get_dialect_descriptor("stablehlo")  # Loads it, if the module did not.
    found = []

    def visit(op: Any) -> Any:
        if op.name in rewrites:
            found.append(op)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
    for op in found:
        with ir.InsertionPoint(op), op.location:
            values = rewrites[op.name](op)
        if values is not None:
            for result, value in zip(op.results, values, strict=True):
                result.replace_all_uses_with(value)
            op.erase()


def bytecode(module: Any) -> bytes:
    """Of a module or an op."""
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def portable(module: Any) -> bytes:
    """Bytecode that other releases of jaxlib can read, if the module has such a form."""
    copy = ir.Module.create(module.operation.location)
    for name in module.operation.attributes:
        copy.operation.attributes[name] = module.operation.attributes[name]
    for op in module.body.operations:
        op.operation.clone(ip=ir.InsertionPoint(copy.body))
    with diagnostics():
        try:
            return bytes(stablehlo.serialize_portable_artifact(copy, _PORTABLE_VERSION, True))
        except (ValueError, RuntimeError):
            return bytecode(module)


def explain(error: Any, origin: str) -> str:
    """The first diagnostic of an `MLIRError`, with its place."""
    for diagnostic in error.error_diagnostics:
        location = ir.Location.from_attr(diagnostic.location.attr)
        place = locations.describe(locations.find(location, origin), origin)
        return f"{place}: {diagnostic.message[:500]}"
    return f"{origin}: {error.message}"


@contextmanager
def diagnostics() -> Iterator[list[str]]:
    """Collect the messages that MLIR would print."""
    messages: list[str] = []

    def collect(diagnostic: Any) -> bool:
        messages.append(diagnostic.message)
        return True

    with ir.Context.current.attach_diagnostic_handler(collect):
        yield messages


@contextmanager
def decoding(origin: str) -> Iterator[None]:
    """MLIR's strings are any bytes, and the bindings fail on those that Python's cannot hold."""
    try:
        yield
    except (RuntimeError, UnicodeDecodeError) as error:
        if isinstance(error, RuntimeError) and "conversion error" not in str(error):
            raise
        raise InvalidInputError(f"{origin} has a name or a string that is not UTF-8") from None


def from_hlo(text: str) -> bytes:
    """HLO text as MLIR bytecode."""
    from jaxlib import _jax, xla_client

    module = xla_client.hlo.hlo_module_from_text(text)
    converted: bytes = _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    return converted


def refined(module: Any) -> Any:
    """A copy in which the arguments' shapes have been carried through every op."""
    from jaxlib import _jax

    data = _jax.mlir.refine_polymorphic_shapes(
        bytecode(module),
        enable_shape_assertions=True,
        validate_static_shapes=False,
        enable_shardy=True,
    )
    return ir.Module.parse(data)


def load_quantized_types() -> None:
    """jaxlib offers their dialect only as something that this pass depends on."""
    run_passes(ir.Module.parse(""), "vhlo-legalize-to-stablehlo")


def is_quantized(function: Any) -> bool:
    if not ir.Context.current.is_registered_operation("quant.dcast"):
        return False
    return "!quant." in function.get_asm(
        large_elements_limit=1, use_local_scope=True, assume_verified=True
    )


@cache
def _register_passes() -> None:
    stablehlo.register_stablehlo_passes()


def run_passes(module: Any, pipeline: str) -> None:
    _register_passes()
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def expanded(op: Any, name: str) -> Any | None:
    """A module whose one function does the CHLO op `name` in StableHLO, if jaxlib knows how.

    `op` gives the types, and is copied if it is that op.
    """
    inputs, outputs = ([value.type for value in group] for group in (op.operands, op.results))
    module = ir.Module.parse(f"func.func private @expanded{ir.FunctionType.get(inputs, outputs)}")
    with op.location:
        block = module.body.operations[0].regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(block):
            copy = (
                op.clone()
                if op.name == name
                else ir.Operation.create(name, outputs, list(block.arguments))
            )
            for position, argument in enumerate(block.arguments):
                copy.operands[position] = argument
            ir.Operation.create("func.return", operands=list(copy.results))
    try:
        run_passes(module, "func.func(chlo-legalize-to-stablehlo)")
    except ir.MLIRError:
        return None
    return module
