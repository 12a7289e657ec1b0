"""Python kernels on torch tensors, as one custom op that `torch.compile` can put in its graph."""

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import torch
from torch.fx.experimental.symbolic_shapes import guard_scalar

from ttc.lang import _calling
from ttc.runtime.errors import InvalidInputError
from ttc.torch._rules import Call, rule
from ttc.torch._rules.registry import dtype_name
from ttc.torch._tensors import to_numpy, to_torch

_calls: dict[str, _calling.Call] = {}
"""By a digest of the kernels, so that a graph which has been saved cannot mean others."""


def _written(digest: str) -> list[int]:
    return list(map(list(_calls[digest].tensors).index, _calls[digest].written))


def _alone(tensors: Sequence[torch.Tensor], digest: str) -> list[torch.Tensor]:
    results = _calling.from_numpy(_calls[digest], [to_numpy(each).copy() for each in tensors])
    return [
        to_torch(r, tensors[n]).contiguous() for r, n in zip(results, _written(digest), strict=True)
    ]


def _shapes(tensors: Sequence[torch.Tensor], digest: str) -> list[torch.Tensor]:
    return [tensors[n].new_empty(tensors[n].shape) for n in _written(digest)]


_kernel = torch.library.custom_op("ttc::kernel", _alone, mutates_args=())
_kernel.register_fake(_shapes)


@rule("ttc::kernel")
def _rule(out: Call, tensors: Sequence[Any], digest: str) -> Any:
    return _calls[digest](*tensors)


def _bound(number: int, names: Sequence[str], types: Sequence[Any], constants: Any) -> Any:
    """The digest, the position of each of the kernel's tensors, and of each that it writes."""
    values = [
        constant if type is None else jax.ShapeDtypeStruct(type[0], dtype_name(type[1]))
        for type, constant in zip(types, constants, strict=True)
    ]
    count = len(values) - len(names)
    named = dict(zip(names, values[count:], strict=True))
    bound, arrays = _calling.KERNELS[number]._bind(values[:count], named)
    text = repr((bound.lowered, [(name, t.shape) for name, t in bound.tensors.items()]))
    _calls[digest := hashlib.sha256(text.encode()).hexdigest()] = bound
    positions = tuple(list(map(id, values)).index(id(array)) for array in arrays)
    return digest, positions, tuple(positions[n] for n in _written(digest))


_constant: Any = torch.compiler.assume_constant_result
_constant(_bound)


def call(number: int, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[torch.Tensor]:
    """Dynamo traces this. A kernel is for one set of shapes and numbers, so it guards them."""
    values = [*args, *kwargs.values()]
    types, constants = [], []
    for value in values:
        is_tensor = isinstance(value, torch.Tensor)
        types.append((tuple(map(guard_scalar, value.shape)), value.dtype) if is_tensor else None)
        is_number = isinstance(value, (int, float))
        constants.append(None if is_tensor else guard_scalar(value) if is_number else value)
    digest, positions, written = _bound(number, tuple(kwargs), tuple(types), tuple(constants))
    if any(values[a] is values[b] for a, b in itertools.combinations(written, 2)):
        raise InvalidInputError("two of the tensors that a kernel writes are one tensor")
    results = _kernel([values[n] for n in positions], digest)
    return [values[n].copy_(result) for n, result in zip(written, results, strict=True)]
