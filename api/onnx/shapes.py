"""Gives each input of a model a static shape."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence
from operator import index

import jax
import numpy as np
import onnx

from ttc.onnx.rules import dtype_of
from ttc.runtime.errors import InvalidInputError, UnsupportedError
from ttc.runtime.naming import listed
from ttc.sources import InputShapes

Shape = tuple[int, ...]
Declared = tuple[int | str, ...] | None
"""Sizes and names, with "?" for a dimension that has neither. None if the rank is not known."""


def _declared(port: onnx.ValueInfoProto) -> Declared:
    if (kind := port.type.WhichOneof("value")) != "tensor_type":
        if kind is None:
            raise InvalidInputError(f"the input {port.name} has no type")
        raise UnsupportedError(f"the input {port.name} is not a tensor but has a {kind}")
    if not port.type.tensor_type.HasField("shape"):
        return None
    return tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else dim.dim_param or "?"
        for dim in port.type.tensor_type.shape.dim
    )


def _text(name: str, declared: Declared) -> str:
    return f"{name} is [{'...' if declared is None else ', '.join(map(str, declared))}]"


def _is_dynamic(declared: Declared) -> bool:
    return declared is None or any(isinstance(size, str) for size in declared)


def _shape(name: str, given: object) -> Shape:
    try:
        shape = tuple(map(index, np.ravel(np.array(given, object))))
    except TypeError:
        shape = (-1,)
    if not all(0 <= size < 2**31 for size in shape):
        raise InvalidInputError(f"the input shape of {name} cannot be {given!r}")
    return shape


def _by_name(declared: Mapping[str, Declared], given: InputShapes) -> dict[str, Shape]:
    if not isinstance(given, Mapping):
        dynamic = [name for name, each in declared.items() if _is_dynamic(each)]
        if len(given) not in (len(dynamic), len(declared)):
            raise InvalidInputError(
                f"{len(given)} input shapes were given for {len(declared)} inputs, "
                f"of which {len(dynamic)} are dynamic"
            )
        given = dict(zip(dynamic if len(given) == len(dynamic) else declared, given, strict=True))
    return {name: _shape(name, shape) for name, shape in given.items() if shape is not None}


def input_types(
    ports: Sequence[onnx.ValueInfoProto], shapes: InputShapes | None
) -> list[jax.ShapeDtypeStruct]:
    """The shape of one input also gives its named dimensions to the others."""
    declared = {port.name: _declared(port) for port in ports}
    if len(declared) < len(ports):
        raise InvalidInputError("two inputs have one name")
    given = _by_name(declared, shapes or {})
    dims = {
        size: None for each in declared.values() for size in each or () if isinstance(size, str)
    }
    dims.pop("?", None)
    chosen = {name: shape for name, shape in given.items() if name not in declared}
    for name, shape in chosen.items():
        if name not in dims:
            raise InvalidInputError(
                f"no input or dimension is called {name}; there are {listed([*declared, *dims])}"
            )
        if len(shape) != 1:
            raise InvalidInputError(f"{name} is a dimension, so it has one size: not {list(shape)}")
    sizes = defaultdict(set, {name: set(shape) for name, shape in chosen.items()})
    for name in given.keys() & declared.keys():
        if (own := declared[name]) is None:
            continue
        own = tuple(chosen[size][0] if size in chosen else size for size in own)
        pairs = list(zip(own, given[name], strict=False))
        if len(own) != len(given[name]) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise InvalidInputError(f"{_text(name, own)}, not {list(given[name])}")
        for dim, size in pairs:
            if dim in dims:
                sizes[str(dim)].add(size)
    known: dict[int | str, int] = {dim: min(each) for dim, each in sizes.items() if len(each) == 1}
    found = {
        name: given.get(name, own and tuple(known.get(size, size) for size in own))
        for name, own in declared.items()
    }
    if missing := [_text(name, own) for name, own in found.items() if _is_dynamic(own)]:
        left = [dim for dim in dims if any(dim in (own or ()) for own in found.values())]
        example = f", as in --input-shape {left[0]}=1" if left else " with --input-shape"
        raise InvalidInputError(
            f"{listed(missing)}: give the sizes of dynamic dimensions{example} "
            "(input_shapes in Python)"
        )
    if given and not any(map(_is_dynamic, declared.values())):
        warnings.warn(
            "--input-shape (input_shapes in Python) had no effect: no argument has a dynamic shape",
            stacklevel=2,
        )
    types = (dtype_of(port.type.tensor_type.elem_type) for port in ports)
    return list(map(jax.ShapeDtypeStruct, found.values(), types))
