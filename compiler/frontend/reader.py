"""Turns each form of input into bytes that are safe to parse, and those into a verified module.

jaxlib's readers can crash on a damaged binary file, on HLO and on text that nests without
brackets. Such input is first read by a child process, which hands back bytecode of its own.
"""

import codecs
import json
import os
import re
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.frontend import mlir
from ttc.compiler.frontend.dtypes import BY_MLIR
from ttc.runtime.errors import InternalError, InvalidInputError, UnsupportedError

MAX_BYTES = 16 << 30
MAX_BRACKETS = 400
"""MLIR's parser recurses, and overflows the stack on text that nests some thousands deep."""
REPLY = b"\0ttc reply\0"
"""The child prints this when it starts to read, then a line of JSON, then the bytecode."""

# Pairs of brackets once its aliases are written out. JAX's have five for each frame of the stack.
_MAX_LOCATION = 2000
_HEAD_BYTES = 4096
_CHUNK_BYTES = 16 << 20
_BRACKET_STEPS = bytes.maketrans(b"([{<)]}>", b"\x01" * 4 + b"\xff" * 4)
_NOT_BRACKETS = bytes(set(range(256)) - set(b"([{<)]}>"))


@dataclass(frozen=True)
class Input:
    """A module that this process may parse, any number of times."""

    data: bytes
    """MLIR text, bytecode or a portable artifact."""
    origin: str = "<input>"
    """What messages call it."""
    name: str | None = None
    """The file's name without its suffix."""
    dropped: tuple[str | None, ...] = ()
    """For each argument of a JAX function, its type if JAX left it out as unused, or else None."""
    platform: int = 0
    """Which platform's code to take from an export for several."""


def fetch(source: object) -> Input:
    """Read whatever `ttc.compile` takes. A pipe gives its bytes once, so keep the result."""
    if isinstance(source, Input):
        return source
    if isinstance(source, str) and _is_text(source):
        source = source.encode(errors="replace")
    if isinstance(source, bytes | bytearray | memoryview):
        return _from_bytes(bytes(source), "<input>")
    if isinstance(source, str | os.PathLike):
        return _from_file(Path(source))
    if hasattr(source, "mlir_module_serialized"):
        return from_exported(source, "<exported>")
    if hasattr(source, "compiler_ir"):
        return _from_lowered(source)
    if isinstance(source, ir.Module):
        return Input(mlir.bytecode(source))
    raise InvalidInputError(
        f"cannot compile a {type(source).__name__}: give a path, MLIR text or bytecode, "
        "or the result of jax.jit(f).lower(...) or of jax.export"
    )


def parse(given: Input) -> Any:
    """The module, in the current context."""
    data, origin = given.data, given.origin
    if b"!quant." in data or b"\0quant\0" in data:
        mlir.load_quantized_types()
    try:
        if not (data.startswith(mlir.BYTECODE) and mlir.PORTABLE in data[:32]):
            return ir.Module.parse(data)
    except ir.MLIRError as error:
        raise InvalidInputError(mlir.explain(error, origin)) from None
    with mlir.diagnostics() as messages:
        try:
            return mlir.stablehlo.deserialize_portable_artifact(ir.Context.current, data)
        except (ValueError, TypeError, RuntimeError) as error:
            why = messages[0] if messages else error
    raise InvalidInputError(f"{origin}: cannot read this portable artifact: {why}")


def _is_text(source: str) -> bool:
    return "\n" in source or bool("{" in source and re.search(r"func\.func|[mM]odule ", source))


def _from_file(path: Path) -> Input:
    # A file's name need not be valid UTF-8, and a model's must be.
    shown = Path(str(path).encode(errors="replace").decode())
    try:
        if str(path) == "-":
            if sys.stdin is None:
                raise ValueError("standard input is closed")
            return _from_bytes(_read(sys.stdin.buffer, "<stdin>"), "<stdin>")
        with path.open("rb") as file:
            data = _read(file, str(shown), os.fstat(file.fileno()).st_size)
    except (OSError, ValueError) as error:
        why = getattr(error, "strerror", error)
        raise InvalidInputError(f"cannot read {shown}: {why}") from None
    return replace(_from_bytes(data, str(shown)), name=shown.stem)


def _read(file: BinaryIO, origin: str, size: int = 0) -> bytes:
    """`size` is 0 where it is not known, as for a pipe."""
    chunks: list[bytes] = []
    while max(size, sum(map(len, chunks))) <= MAX_BYTES:
        if not (chunk := file.read(_CHUNK_BYTES if chunks or not size else size)):
            return b"".join(chunks)
        chunks.append(chunk)
    raise UnsupportedError(f"{origin} is larger than {MAX_BYTES >> 30} GiB")


def _from_lowered(lowered: Any) -> Input:
    from jax import tree

    from ttc.compiler import jax_internals

    kept = jax_internals.kept_arguments(lowered)
    dropped = () if kept is None else _dropped(tree.leaves(lowered.args_info), kept)
    return Input(mlir.bytecode(lowered.compiler_ir("stablehlo")), "<lowered>", dropped=dropped)


def from_exported(exported: Any, origin: str) -> Input:
    return Input(
        exported.mlir_module_serialized,
        origin,
        dropped=_dropped(exported.in_avals, exported.module_kept_var_idx),
        platform=exported.platforms.index("cpu") if "cpu" in exported.platforms else 0,
    )


def _dropped(avals: Any, kept: Any) -> tuple[str | None, ...]:
    names = {dtype.name: name for name, dtype in BY_MLIR.items()}

    def type_of(aval: Any) -> str:
        sizes = "".join(f"{size}x" if isinstance(size, int) else "?x" for size in aval.shape)
        # What is not an array of numbers is a random key, which is passed as its two words.
        return f"tensor<{sizes}{names.get(aval.dtype.name, '2xui32')}>"

    return tuple(None if position in kept else type_of(aval) for position, aval in enumerate(avals))


def _from_bytes(data: bytes, origin: str) -> Input:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        data = data.decode("utf-16", errors="replace").encode()
    if data.startswith(mlir.BYTECODE):
        return _in_child("mlir", data, origin)
    if data.startswith(b"PK\3\4"):
        raise InvalidInputError(
            f"{origin} is not MLIR but a zip; a .ttc is given by its path, or to ttc.load"
        )
    if b"\0" in data[:_HEAD_BYTES]:
        if mlir.PORTABLE not in data:
            raise InvalidInputError(f"{origin} is not MLIR, HLO text or a serialized jax.export")
        return _in_child("export", data, origin)
    text = data.removeprefix(codecs.BOM_UTF8)
    code = _code_of(text)
    steps = np.frombuffer(code.translate(_BRACKET_STEPS, _NOT_BRACKETS), np.int8)
    if steps.cumsum(dtype=np.int32).max(initial=0) > MAX_BRACKETS:
        raise UnsupportedError(f"{origin}: brackets nest more than {MAX_BRACKETS} deep")
    if re.match(rb"(?s)(\s|/\*.*?\*/)*+HloModule\b", code):
        return _in_child("hlo", text, origin)
    return Input(text, origin) if _is_shallow(code) else _in_child("mlir", text, origin)


def _code_of(text: bytes) -> bytes:
    """The text without its strings, comments and arrows."""
    # Constants can be gigabytes of hex digits, which `find` passes far sooner than a pattern does.
    pieces, kept, at = [], 0, 0
    while (at := text.find(b'"0x', at)) >= 0 and (end := text.find(b'"', at + 1)) >= 0:
        if text[at + 1 : end].isalnum():
            pieces.append(text[kept : at + 1])
            kept = end
        at = end
    rest = b"".join([*pieces, text[kept:]])
    return re.sub(rb'"[^"\\\n]*+(?:\\.[^"\\\n]*+)*+"|//[^\r\n]*|->', b" ", rest)


def _is_shallow(code: bytes) -> bool:
    """Whether it nests little more than its brackets do.

    Affine expressions nest without brackets, and so do aliases. JAX prints only those of locations,
    each on a line, and before the aliases that use it.
    """
    if b"affine_" in code:
        return False
    aliases = re.findall(rb"(?m)^(#loc\d*) = loc(\(.*\))\r?$", code)
    if len(aliases) != len(re.findall(rb"[#!][\w$.-]++\s*+=", code)):
        return False
    sizes: dict[bytes, int] = {}
    for name, body in aliases:
        inner = (sizes.get(used, _MAX_LOCATION) for used in re.findall(rb"#[\w$.-]+", body))
        sizes[name] = len(body.translate(None, _NOT_BRACKETS)) // 2 + sum(inner)
        if body.count(b"(") != body.count(b")") or sizes[name] > _MAX_LOCATION:
            return False
    return True


def _in_child(form: str, data: bytes, origin: str) -> Input:
    command = [sys.executable, "-P", "-m", "ttc.compiler.frontend.child", form, origin]
    settings = {
        "JAX_PLATFORMS": "cpu",
        "OPENBLAS_NUM_THREADS": "1",  # Each thread's buffers would count against its memory.
        "PYTHONPATH": os.pathsep.join(filter(None, sys.path)),
    }
    try:
        done = subprocess.run(command, input=data, capture_output=True, env=os.environ | settings)
    except OSError as error:
        raise UnsupportedError(f"{origin}: cannot start a process to read it: {error}") from None
    if (start := done.stdout.find(REPLY)) < 0:
        why = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        raise InternalError(f"{origin}: the process that reads it did not start: {why}")
    if done.returncode:
        check = re.search("Check failed.{,300}", done.stderr.decode(errors="replace"))
        why = check[0] if check else "jaxlib cannot read it"
        raise InvalidInputError(f"{origin} is damaged, or nests too deep: {why}")
    end = done.stdout.index(b"\n", start)
    reply = json.loads(done.stdout[start + len(REPLY) : end])
    if "error" in reply:
        raise (UnsupportedError if reply["unsupported"] else InvalidInputError)(reply["error"])
    return Input(done.stdout[end + 1 :], origin, None, tuple(reply["dropped"]), reply["platform"])
