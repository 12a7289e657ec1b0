"""Gives a model's arguments the shapes that a caller asks for, in whatever format it came."""

import warnings
from collections import defaultdict
from collections.abc import Mapping, Sequence, Sized
from operator import index
from typing import Any, cast

import numpy as np

from ttc.runtime.errors import InvalidInputError
from ttc.runtime.naming import listed

InputShapes = Sequence[Sequence[int] | None] | Mapping[Any, Sequence[int] | int]
"""A shape for each argument or for each dynamic one. Or else shapes by the name or position of
their argument, and sizes by the name of their dimension."""
Shape = tuple[int, ...]
Declared = tuple[int | str, ...] | None
"""Sizes and names, with UNNAMED for a dimension that has neither. None if the rank is not known."""

UNNAMED = "?"


def is_dynamic(declared: Declared) -> bool:
    return declared is None or any(isinstance(size, str) for size in declared)


def _text(name: str, declared: Declared) -> str:
    return f"{name} is [{'...' if declared is None else ', '.join(map(str, declared))}]"


def _shape(name: object, given: object) -> Shape:
    try:
        shape = tuple(map(index, np.ravel(np.array(given, object))))
    except TypeError:
        shape = (-1,)
    if not all(0 <= size < 2**31 for size in shape):
        raise InvalidInputError(f"the input shape of {name} cannot be {given!r}")
    return shape


def _dimensions(declared: Sequence[Declared]) -> list[str]:
    names = (size for each in declared for size in each or () if isinstance(size, str))
    return [name for name in dict.fromkeys(names) if name != UNNAMED]


def _sorted_out(
    names: Sequence[str], declared: Sequence[Declared], given: InputShapes
) -> tuple[dict[int, Shape], dict[int | str, int]]:
    """The shapes by position, and the sizes by name."""
    if not isinstance(given, Sized):
        raise InvalidInputError(f"input_shapes must be a list or a mapping, not {given!r}")
    if not isinstance(given, Mapping):
        dynamic = [position for position, each in enumerate(declared) if is_dynamic(each)]
        if len(given) not in (len(dynamic), len(names)):
            raise InvalidInputError(
                f"{len(given)} input shapes were given for {len(names)} arguments, "
                f"of which {len(dynamic)} are dynamic"
            )
        pairs = zip(
            dynamic if len(given) == len(dynamic) else range(len(names)), given, strict=True
        )
        return {n: _shape(names[n], shape) for n, shape in pairs if shape is not None}, {}
    shapes, sizes, dimensions = {}, dict[int | str, int](), _dimensions(declared)
    for key, shape in ((k, _shape(k, each)) for k, each in given.items() if each is not None):
        if key in names or key in range(len(names)):
            shapes[names.index(key) if key in names else key] = shape
        elif key not in dimensions:
            what = "argument or dimension" if dimensions else "argument"
            known = listed([*names, *dimensions])
            raise InvalidInputError(f"there is no {what} {key}; there are {known}")
        elif len(shape) != 1:
            raise InvalidInputError(f"{key} is a dimension, so it has one size: not {list(shape)}")
        else:
            sizes[key] = shape[0]
    return shapes, sizes


def applied(
    names: Sequence[str], declared: Sequence[Declared], given: InputShapes | None
) -> list[Declared]:
    """The shape of one argument also gives its named dimensions to the others."""
    shapes, sizes = _sorted_out(names, declared, given or {})
    if given and not any(map(is_dynamic, declared)):
        warnings.warn(
            "--input-shape (input_shapes in Python) had no effect: no argument has a dynamic shape",
            stacklevel=2,
        )
    declared = [each and tuple(sizes.get(size, size) for size in each) for each in declared]
    implied = defaultdict[int | str, set[int]](set)
    for position, shape in shapes.items():
        if (own := declared[position]) is None:
            continue
        pairs = list(zip(own, shape, strict=False))
        if len(own) != len(shape) or any(isinstance(a, int) and a != b for a, b in pairs):
            raise InvalidInputError(f"{_text(names[position], own)}, not {list(shape)}")
        for dimension, size in pairs:
            implied[dimension].add(size)
    sizes = {name: min(each) for name, each in implied.items() if len(each) == 1}
    sizes.pop(UNNAMED, None)
    return [
        shapes.get(position, own and tuple(sizes.get(size, size) for size in own))
        for position, own in enumerate(declared)
    ]


def static(names: Sequence[str], shapes: Sequence[Declared]) -> list[Shape]:
    """`shapes`, which must have nothing left open."""
    missing = [(name, own) for name, own in zip(names, shapes, strict=True) if is_dynamic(own)]
    if not missing:
        return cast(list[Shape], shapes)
    name, own = missing[0]
    sizes = "x".join(str(size if isinstance(size, int) else 1) for size in own or (8, 128))
    dimensions = [each for each in _dimensions(shapes) if each.isidentifier()]
    example = f"{dimensions[0]}=1" if dimensions else f"{name}={sizes}"
    raise InvalidInputError(
        f"{listed([_text(*each) for each in missing])}: give the sizes of dynamic dimensions, "
        f"as in --input-shape {example} (input_shapes in Python)"
    )
