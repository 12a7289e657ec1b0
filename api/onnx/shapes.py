"""Gives each input of a model a static shape."""

from collections.abc import Sequence

import jax
import onnx

from ttc.compiler.input_shapes import UNNAMED, Declared, InputShapes, applied, static
from ttc.onnx.rules import dtype_of
from ttc.runtime.errors import InvalidInputError, UnsupportedError


def _declared(port: onnx.ValueInfoProto) -> Declared:
    if (kind := port.type.WhichOneof("value")) != "tensor_type":
        if kind is None:
            raise InvalidInputError(f"the input {port.name} has no type")
        raise UnsupportedError(f"the input {port.name} is not a tensor but has a {kind}")
    if not port.type.tensor_type.HasField("shape"):
        return None
    dims = port.type.tensor_type.shape.dim
    return tuple(
        d.dim_value if d.HasField("dim_value") and d.dim_value >= 0 else d.dim_param or UNNAMED
        for d in dims
    )


def input_types(
    ports: Sequence[onnx.ValueInfoProto], shapes: InputShapes | None
) -> list[jax.ShapeDtypeStruct]:
    names = [port.name for port in ports]
    if len(set(names)) < len(names):
        raise InvalidInputError("two inputs have one name")
    found = static(names, applied(names, list(map(_declared, ports)), shapes))
    types = (dtype_of(port.type.tensor_type.elem_type) for port in ports)
    return list(map(jax.ShapeDtypeStruct, found, types))
