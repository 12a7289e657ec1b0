"""Recognises the models of other frameworks, and turns each into StableHLO and named weights."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from ttc.compiler.input_shapes import InputShapes
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.files import refuse_pointer
from ttc.runtime.layout import Array
from ttc.runtime.model import Model
from ttc.runtime.naming import Finder
from ttc.weights import Weights, by_name

_HEAD_BYTES = 256


@dataclass(frozen=True)
class Format:
    converter: str
    """The module whose `convert(source, input_shapes)` gives a `Converted`."""
    extra: str
    """That of ttc which it needs, and the package that this installs."""
    type_name: str
    """Of a model in memory."""
    suffix: str
    head: bytes
    """A pattern on the first bytes of a file."""


# A ModelProto starts with its ir_version, which is field 1, and then the key of a later field.
ONNX = Format(
    "ttc.onnx", "onnx", "ModelProto", ".onnx", rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]"
)
FORMATS = (
    ONNX,
    Format(
        "ttc.torch._exported",
        "torch",
        "ExportedProgram",
        ".pt2",
        rb"PK\x03\x04.{26}[^/]*/(data|models)/",
    ),
)
ONNX_ATTRIBUTE = "ttc.onnx"
"""Of a module, the model that it was converted from, whose weights are inputs. For `--check`."""


@dataclass(frozen=True)
class Converted:
    module: Any
    """What `jax.jit(f, keep_unused=True).lower` gives, or its MLIR module. Shapes are static."""
    arguments: Sequence[str]
    """The name of each of the module's arguments, weights included."""
    results: Sequence[str]
    weights: Mapping[int, Array]
    """By the position of their argument."""
    name: str = "main"
    """Of the model, if it is not a file."""


@dataclass(frozen=True)
class Resolved:
    """What is left for the compiler."""

    module: object
    input_shapes: InputShapes | None
    weights: Weights | None


@dataclass(frozen=True)
class Dynamic:
    """A model whose shapes the caller fixed, and which can so be compiled for others."""

    source: object
    input_shapes: InputShapes
    entry: str | None


def format_of(source: object) -> Format | None:
    """A pipe gives its bytes once, so it is never looked at."""
    head, suffix = b"", None
    if isinstance(source, bytes | bytearray | memoryview):
        head = bytes(source[:_HEAD_BYTES])
    elif isinstance(source, str | os.PathLike):
        suffix = Path(source).suffix
        if os.path.isfile(source) and os.access(source, os.R_OK):
            with open(source, "rb") as file:
                head = file.read(_HEAD_BYTES)
    kinds = {(kind.__module__.partition(".")[0], kind.__name__) for kind in type(source).__mro__}
    for each in FORMATS:
        in_memory = any(home.startswith(each.extra) for home, n in kinds if n == each.type_name)
        if in_memory or suffix == each.suffix or re.match(each.head, head, re.DOTALL):
            return each
    return None


def is_from_onnx(model: Model) -> bool:
    """Bytecode keeps names between zeros, so this needs no parser."""
    return b"\0" + ONNX_ATTRIBUTE.encode() + b"\0" in model.source


def require(extra: str, subject: str, *more_packages: str) -> None:
    if not all(map(find_spec, (extra, *more_packages))):
        raise UnsupportedError(f"{subject} needs an extra: pip install '.[{extra}]'")


def stored_weights(weights: Weights | None) -> Weights | None:
    """Those of an ONNX file, for a saved model that has them as external parameters."""
    if not isinstance(weights, str | os.PathLike) or format_of(weights) is not ONNX:
        return weights
    require(ONNX.extra, f"{weights}: reading it")
    with _naming(str(weights)):
        found: Weights = import_module(ONNX.converter).weights_of(Path(weights))
    return found


@contextmanager
def _naming(origin: str) -> Iterator[None]:
    try:
        yield
    except (InvalidInputError, UnsupportedError) as error:
        raise type(error)(f"{origin}: {error}") from error.__cause__


def resolve(source: object, input_shapes: InputShapes | None, weights: Weights | None) -> Resolved:
    """The caller's `weights` take the place of the model's own. StableHLO passes unchanged."""
    if isinstance(source, str | os.PathLike):
        refuse_pointer(Path(source))
    if (format := format_of(source)) is None:
        return Resolved(source, input_shapes, weights)
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    origin = f"<{format.type_name}>" if path is None else str(path)
    require(format.extra, f"{origin}: reading it")
    with _naming(origin):
        made: Converted = import_module(format.converter).convert(path or source, input_shapes)
    given, finder = {} if weights is None else by_name(weights), Finder(made.arguments)
    taken = {n for key in given for n in ([key] if isinstance(key, int) else finder.positions(key))}
    every = {n: array for n, array in made.weights.items() if n not in taken} | given
    module = _named(made, origin, made.name if path is None else path.stem)
    return Resolved(module, None, every if every or weights is not None else None)


def _named(made: Converted, origin: str, name: str) -> object:
    from jaxlib.mlir import ir

    from ttc.compiler.frontend import mlir, reader

    module = made.module if isinstance(made.module, ir.Module) else made.module.compiler_ir()
    main = mlir.functions(module)["main"]
    with module.context:
        arguments = main.regions[0].blocks[0].arguments
        for argument, text in zip(arguments, made.arguments, strict=True):
            argument.set_location(ir.Location.name(text))
        notes = ({"jax.result_info": ir.StringAttr.get(text)} for text in made.results)
        main.attributes["res_attrs"] = ir.ArrayAttr.get([ir.DictAttr.get(each) for each in notes])
    origin, name = (text.encode(errors="replace").decode() for text in (origin, name))
    return reader.Input(mlir.bytecode(module), origin, name)
