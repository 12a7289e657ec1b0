"""Reads XLA's HLO text, from before or after its optimisations, as plain StableHLO."""

import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir, reader
from ttc.runtime.errors import InvalidInputError, UnsupportedError


def read(text: bytes, origin: str) -> Any:
    # XLA's parser would fill such a constant with arbitrary numbers.
    if b"constant({...})" in text:
        raise InvalidInputError(
            f"{origin}: large constants were left out when this HLO was printed; "
            "dump it with --xla_dump_large_constants, or give the StableHLO"
        )
    # The conversion keeps the order of a layout's dimensions, but not its tiles.
    if re.search(rb":T\(", text) and b" bitcast(" in text:
        raise UnsupportedError(
            f"{origin}: this HLO depends on a TPU's tiled layouts; "
            "give the dump from before optimisations"
        )
    try:
        converted = mlir.from_hlo(text.decode(errors="replace"))
    except (RuntimeError, ValueError) as error:
        found = re.search(r"was parsing (\d+):\d+: error: (.*)", str(error))
        why = f":{found[1]}: {found[2]}" if found else f": {str(error).splitlines()[0]}"
        raise InvalidInputError(origin + why) from None
    return _plain(converted, origin)


def from_proto(proto: bytes, origin: str) -> Any:
    """From an HloModuleProto."""
    from jaxlib import _jax

    return _plain(_jax.mlir.hlo_to_stablehlo(proto), origin)


def _plain(converted: bytes, origin: str) -> Any:
    module = reader.parse(reader.Input(converted, origin))
    # XLA takes no fusion or layout as input, so `--check` could not run a module with them.
    mlir.rewrite(module, _REWRITES)
    return module


def _inlined(op: Any) -> Sequence[Any] | None:
    block = op.regions[0].blocks[0]
    *body, last = block.operations
    if [x.type for x in block.arguments] != [x.type for x in op.operands]:
        return None
    for argument, operand in zip(block.arguments, op.operands, strict=True):
        argument.replace_all_uses_with(operand)
    for inner in body:
        inner.move_before(op)
    return list(last.operands)


def _bitcast(op: Any) -> Sequence[Any] | None:
    """The same memory in another shape and layout. A layout lists its fastest dimension first."""
    [x], wanted = op.operands, op.result.type
    source, result = (
        np.asarray(list(op.attributes[key]), int)[::-1].tolist()
        for key in ("source_layout", "result_layout")
    )
    if x.type.element_type != wanted.element_type:
        if getattr(x.type.element_type, "width", 0) != getattr(wanted.element_type, "width", None):
            return None
        x = mlir.stablehlo.bitcast_convert(_like(wanted, x.type.shape), x)
    x = _transposed(x, source)
    x = mlir.stablehlo.reshape(_like(wanted, [wanted.shape[dim] for dim in result]), x)
    return [_transposed(x, np.argsort(result).tolist())]


def _transposed(x: Any, order: list[int]) -> Any:
    return x if order == sorted(order) else mlir.stablehlo.transpose(x, order)


def _like(tensor_type: Any, shape: Sequence[int]) -> Any:
    return ir.RankedTensorType.get(shape, tensor_type.element_type)


_REWRITES: dict[str, Callable[[Any], Sequence[Any] | None]] = {
    "mhlo.fusion": _inlined,
    "mhlo.bitcast": _bitcast,
    "mhlo.copy": lambda op: list(op.operands),
}
