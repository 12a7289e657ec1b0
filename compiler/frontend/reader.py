"""Turns each form of input into a verified MLIR module."""

import codecs
import os
import re
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir
from ttc.runtime.errors import InvalidInputError, UnsupportedError

MAX_BYTES = 16 << 30
MAX_BRACKETS = 400
"""MLIR's parser recurses, and overflows the stack on text that nests some thousands deep."""

_BYTECODE = b"ML\xefR"
_PORTABLE = b"StableHLO_v"
_HEAD_BYTES = 4096


@dataclass(frozen=True)
class Loaded:
    module: Any
    origin: str
    """What messages call the input."""
    name: str | None = None
    """The file's name without its suffix."""
    dropped: tuple[Any, ...] = ()
    """For each argument of a JAX function, its type if JAX left it out as unused, or else None."""
    platform: int = 0
    """Which platform's code to take from an export for several."""


def load(source: object) -> Loaded:
    """Read `source` into the current context."""
    if isinstance(source, str) and _is_text(source):
        source = source.encode(errors="replace")
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), "<input>")
    if isinstance(source, str | os.PathLike):
        if str(source) == "-":
            return _from_bytes(sys.stdin.buffer.read(), "<stdin>")
        return replace(_from_bytes(_read(Path(source)), str(source)), name=Path(source).stem)
    if hasattr(source, "mlir_module_serialized"):
        return _from_exported(source, "<exported>")
    if hasattr(source, "compiler_ir"):
        return _from_lowered(source)
    if isinstance(source, ir.Module):
        return _from_bytes(mlir.bytecode(source), "<input>")
    raise InvalidInputError(
        f"cannot compile a {type(source).__name__}: give a path, MLIR text or bytecode, "
        "or the result of jax.jit(f).lower(...) or of jax.export"
    )


def _is_text(source: str) -> bool:
    return "\n" in source or re.search(r"(func\.func|module)\b.*\{", source) is not None


def _read(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise UnsupportedError(f"{path} is larger than {MAX_BYTES >> 30} GiB")
        return path.read_bytes()
    except (OSError, ValueError) as error:
        raise InvalidInputError(
            f"cannot read {path}: {getattr(error, 'strerror', error)}"
        ) from None


def _dropped(avals: Any, kept: Any) -> tuple[Any, ...]:
    return tuple(None if position in kept else aval for position, aval in enumerate(avals))


def _from_lowered(lowered: Any) -> Loaded:
    from jax import tree

    loaded = _from_bytes(mlir.bytecode(lowered.compiler_ir("stablehlo")), "<lowered>")
    # JAX has no public record of the arguments that it kept.
    kept = getattr(getattr(lowered, "_lowering", None), "compile_args", {}).get("kept_var_idx")
    if kept is None:
        return loaded
    return replace(loaded, dropped=_dropped(tree.leaves(lowered.args_info), kept))


def _from_exported(exported: Any, origin: str) -> Loaded:
    return replace(
        _from_bytes(exported.mlir_module_serialized, origin),
        dropped=_dropped(exported.in_avals, exported.module_kept_var_idx),
        platform=exported.platforms.index("cpu") if "cpu" in exported.platforms else 0,
    )


def _from_bytes(data: bytes, origin: str) -> Loaded:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if b"!quant." in data or b"\0quant\0" in data:
        mlir.load_quantized_types()
    try:
        if data.startswith(_BYTECODE):
            return Loaded(_from_bytecode(data, origin), origin)
        if b"\0" not in data[:_HEAD_BYTES]:
            return Loaded(_from_text(data.removeprefix(codecs.BOM_UTF8), origin), origin)
    except ir.MLIRError as error:
        raise InvalidInputError(mlir.explain(error, origin)) from None
    if _PORTABLE not in data:
        raise InvalidInputError(f"{origin} is not MLIR, HLO text or a serialized jax.export")
    from jax import export

    try:
        exported = export.deserialize(bytearray(data))
    except Exception as error:
        raise InvalidInputError(f"{origin}: cannot read this jax.export: {error}") from None
    return _from_exported(exported, origin)


def _from_bytecode(data: bytes, origin: str) -> Any:
    if _PORTABLE not in data[:32]:
        return ir.Module.parse(data)
    with mlir.diagnostics() as messages:
        try:
            return mlir.stablehlo.deserialize_portable_artifact(ir.Context.current, data)
        except (ValueError, TypeError, RuntimeError) as error:
            why = messages[0] if messages else error
    raise InvalidInputError(f"{origin}: cannot read this portable artifact: {why}")


def _from_text(text: bytes, origin: str) -> Any:
    if mlir.nesting(text) > MAX_BRACKETS:
        raise UnsupportedError(f"{origin}: brackets nest more than {MAX_BRACKETS} deep")
    if not re.match(rb"(\s|//.*\n)*HloModule\b", text[:_HEAD_BYTES]):
        return ir.Module.parse(text)
    from jaxlib import _jax, xla_client

    # XLA's parser would fill such a constant with arbitrary numbers.
    if b"constant({...})" in text:
        raise InvalidInputError(
            f"{origin}: large constants were left out when this HLO was printed"
        )
    try:
        module = xla_client.hlo.hlo_module_from_text(text.decode(errors="replace"))
        converted = _jax.mlir.hlo_to_stablehlo(module.as_serialized_hlo_module_proto())
    except (RuntimeError, ValueError) as error:
        found = re.search(r"was parsing (\d+):\d+: error: (.*)", str(error))
        why = f":{found[1]}: {found[2]}" if found else f": {str(error).splitlines()[0]}"
        raise InvalidInputError(origin + why) from None
    return _from_bytecode(converted, origin)
