"""Turns an ONNX model into StableHLO, by tracing a JAX rule for each node."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import jax
import numpy as np
import onnx
from google.protobuf.message import DecodeError
from jaxlib.mlir import ir

from ttc.compiler.input_shapes import InputShapes
from ttc.onnx import graphs, reading, rules, shapes
from ttc.onnx.interpreter import FAILURES, SCOPE, Interpreter, RefusedError
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.layout import Array
from ttc.sources import ONNX_ATTRIBUTE, Converted

_MAX_LISTED = 50


def convert(source: object, input_shapes: InputShapes | None) -> Converted:
    with _reporting():
        model, weights = reading.read(source)
        inputs = model.graph.input[: len(model.graph.input) - len(weights)]
        types = shapes.input_types(inputs, input_shapes)
        types += [jax.ShapeDtypeStruct(x.shape, x.dtype) for x in weights.values()]
        interpreter = Interpreter(model)

        def main(*args: Any) -> list[Any]:
            return list(map(_checked, model.graph.output, interpreter.run(*args)))

        with (
            jax.enable_x64(True),
            jax.default_device(jax.devices("cpu")[0]),
            jax.numpy_dtype_promotion("strict"),
            jax.numpy_rank_promotion("allow"),
        ):
            module = jax.jit(main, keep_unused=True).lower(*types).compiler_ir()
        names = [graphs.names(ports) for ports in (model.graph.input, model.graph.output)]
        if not all(isinstance(name, str) for name in (*names[0], *names[1], model.graph.name)):
            raise ValueError("a name is not UTF-8")
    with module.context, ir.Location.unknown():
        _name_nodes(module, interpreter.modules)
        data = np.frombuffer(model.SerializeToString(), np.uint8)
        module.operation.attributes[ONNX_ATTRIBUTE] = ir.DenseElementsAttr.get(data, signless=False)
    bound = dict(enumerate(weights.values(), len(inputs)))
    return Converted(module, names[0], names[1], bound, model.graph.name or "main")


def weights_of(path: Path) -> dict[str, Array]:
    with _reporting():
        return reading.read(path)[1]


@contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except RefusedError as error:
        lines = list(error.args)
        if len(lines) == 1:
            raise UnsupportedError(lines[0]) from None
        if len(lines) > _MAX_LISTED:
            lines[_MAX_LISTED:] = _each_cause_once(lines[_MAX_LISTED:])
        heading = f"cannot compile {len(error.args)} nodes:"
        raise UnsupportedError("\n  ".join([heading, *lines])) from None
    except RecursionError:
        raise UnsupportedError("its functions and subgraphs nest too deep") from None
    except (*FAILURES, DecodeError, onnx.checker.ValidationError) as error:
        why = str(error).strip().partition("\n")[0]
        raise InvalidInputError(f"not an ONNX model, or a damaged one: {why}") from error


def _each_cause_once(lines: list[str]) -> list[str]:
    """So that no op goes unmentioned in a long list."""
    causes: dict[str, list[str]] = {}
    for line in lines:
        causes.setdefault(line.partition(" (")[2].partition(" (")[0], []).append(line)
    return [
        first + f", and {len(more)} more like it" * bool(more) for first, *more in causes.values()
    ]


def _checked(port: onnx.ValueInfoProto, value: Any) -> Any:
    if value is None or isinstance(value, list):
        raise UnsupportedError(f"the output {port.name} is not a tensor")
    if (code := port.type.tensor_type.elem_type) and rules.dtype_of(code) != value.dtype:
        raise ValueError(f"the output {port.name} is {value.dtype}, not {rules.dtype_of(code)}")
    return value


def _name_nodes(module: Any, modules: Mapping[str, str]) -> None:
    """Each op gets its node as its place. Those of JAX's shared functions take their caller's."""
    places = [
        ir.Location.name(f"{path}/node", ir.Location.file(label, 0, 0))
        for label, path in modules.items()
    ]

    def visit(op: Any) -> Any:
        found = SCOPE.findall(getattr(op.location, "name_str", ""))
        op.location = places[int(found[-1])] if found else ir.Location.unknown()
        for block in (block for region in op.regions for block in region.blocks):
            for argument in block.arguments:
                argument.set_location(op.location)
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
