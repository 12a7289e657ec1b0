"""The parts of jaxlib's MLIR that the frontend uses. Importing jax itself would take much longer."""

import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np
from jaxlib.mlir import ir, passmanager
from jaxlib.mlir._mlir_libs import _chlo, _jax_mlir_ext, _mlirHlo, _sdy, _stablehlo

from ttc.compiler.frontend import locations

stablehlo: Any = _stablehlo
_BRACKET_STEPS = bytes.maketrans(b"([{<)]}>", b"\x01" * 4 + b"\xff" * 4)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{<)]}>"))


def new_context() -> Any:
    """A context keeps every constant that it has seen, so each module gets its own."""
    context, registry = ir.Context(), ir.DialectRegistry()
    context.enable_multithreading(False)
    _jax_mlir_ext.register_dialects(registry)
    context.append_dialect_registry(registry)
    for register in (_stablehlo, _chlo, _sdy):
        register.register_dialect(context, load=False)
    _mlirHlo.register_mhlo_dialect(context, load=False)
    return context


def functions(module: Any) -> dict[str, Any]:
    """The functions that have a body, by name."""
    ops = (op.operation for op in module.body.operations)
    defined = (op for op in ops if op.name == "func.func" and len(op.regions[0].blocks))
    return {op.attributes["sym_name"].value: op for op in defined}


def bytecode(module: Any) -> bytes:
    buffer = io.BytesIO()
    module.operation.write_bytecode(buffer)
    return buffer.getvalue()


def explain(error: Any, origin: str) -> str:
    """The first diagnostic of an `MLIRError`, with its place."""
    for diagnostic in error.error_diagnostics:
        place = locations.describe(locations.find(diagnostic.location, origin), origin)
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


def nesting(text: bytes) -> int:
    """How deep the brackets outside strings and comments go."""
    plain = re.sub(rb'"[^"\\\n]*(?:\\.[^"\\\n]*)*"|//.*|->', b"", text)
    steps = plain.translate(_BRACKET_STEPS, _NOT_BRACKETS)
    return int(np.frombuffer(steps, np.int8).cumsum(dtype=np.int32).max(initial=0))


def has_loaded(op_name: str) -> bool:
    """Whether anything has needed the dialect of this op."""
    return bool(ir.Context.current.is_registered_operation(op_name))


@cache
def _register_passes() -> None:
    _stablehlo.register_stablehlo_passes()


def run_passes(module: Any, pipeline: str) -> None:
    _register_passes()
    passmanager.PassManager.parse(f"builtin.module({pipeline})").run(module.operation)


def expanded(op: Any, pipeline: str) -> Any | None:
    """A module whose one function is `op` after `pipeline`, or None if that fails."""
    inputs, outputs = ([value.type for value in group] for group in (op.operands, op.results))
    module = ir.Module.parse(f"func.func private @expanded{ir.FunctionType.get(inputs, outputs)}")
    with op.location:
        block = module.body.operations[0].regions[0].blocks.append(*inputs)
        with ir.InsertionPoint(block):
            copy = op.clone()
            for position, argument in enumerate(block.arguments):
                copy.operands[position] = argument
            ir.Operation.create("func.return", operands=list(copy.results))
    try:
        run_passes(module, pipeline)
    except ir.MLIRError:
        return None
    return module
