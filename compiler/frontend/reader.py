"""Turns each form of input into a verified MLIR module."""

import codecs
import os
import re
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir
from ttc.runtime.errors import InvalidInputError

_BYTECODE = b"ML\xefR"


@dataclass(frozen=True)
class Loaded:
    module: Any
    origin: str
    """What messages call the input."""
    name: str | None = None
    """The file's name without its suffix."""


def load(source: object) -> Loaded:
    """Read `source` into the current context."""
    if isinstance(source, str) and _is_text(source):
        source = source.encode()
    if isinstance(source, bytes | bytearray | memoryview):
        return Loaded(_parse(bytes(source), "<input>"), "<input>")
    if source == "-":
        return Loaded(_parse(sys.stdin.buffer.read(), "<stdin>"), "<stdin>")
    if isinstance(source, str | os.PathLike):
        path = Path(source)
        try:
            data = path.read_bytes()
        except OSError as error:
            raise InvalidInputError(f"cannot read {path}: {error.strerror}") from None
        return Loaded(_parse(data, str(path)), str(path), path.stem)
    if hasattr(source, "mlir_module_serialized"):
        return Loaded(_parse(source.mlir_module_serialized, "<exported>"), "<exported>")
    if hasattr(source, "compiler_ir"):
        data = mlir.bytecode(source.compiler_ir("stablehlo"))
        return Loaded(_parse(data, "<lowered>"), "<lowered>")
    raise InvalidInputError(
        f"cannot compile a {type(source).__name__}: give a path, MLIR text or bytecode, "
        "or the result of jax.jit(f).lower(...) or of jax.export"
    )


def _is_text(source: str) -> bool:
    return "\n" in source or re.search(r"func\.func|module\b.*\{", source) is not None


def _parse(data: bytes, origin: str) -> Any:
    try:
        if not data.startswith(_BYTECODE):
            return ir.Module.parse(data.removeprefix(codecs.BOM_UTF8))
        if b"StableHLO_v" in data[:32]:
            return mlir.stablehlo.deserialize_portable_artifact(ir.Context.current, data)
        return ir.Module.parse(data)
    except ir.MLIRError as error:
        raise InvalidInputError(mlir.explain(error, origin)) from None
