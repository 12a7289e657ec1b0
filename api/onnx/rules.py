"""The table of rules. A rule is a JAX function, whose signature says what it takes.

Its positional parameters are a node's inputs, and attributes go to it by name, so one parameter
serves where an attribute became an input in a later opset. An attribute for which it has no
parameter, or a value outside a `Literal`, is refused. Defaults come from the op's schema.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import jax.numpy as jnp
import numpy as np
import onnx

from ttc.runtime.errors import UnsupportedError
from ttc.runtime.layout import Array

F = TypeVar("F", bound=Callable[..., Any])

NEWEST_OPSET = 29
"""A later one may give an op another meaning."""
MICROSOFT = "com.microsoft."
MASKED_FILL = "ScatterND at NonZero"


class Use(Enum):
    """What a rule needs of an input."""

    TRACED = auto()
    TYPE = auto()
    AS_IS = auto()
    BEST_CONSTANT = auto()
    CONSTANT = auto()


Tensor = Any
"""A JAX array, or a list of them for a sequence."""
Typed = Annotated[Any, Use.TYPE]
"""Only its shape and type are read."""
Value = Annotated[Any, Use.AS_IS]
"""A NumPy array if it is a constant."""
Peeked = Annotated[Any, Use.BEST_CONSTANT]
"""Likewise, and an initializer that is given here is a constant and not a weight."""
Fixed = Annotated[Array, Use.CONSTANT, np.asarray]
Int = Annotated[int, Use.CONSTANT, lambda x: int(x.item())]
Ints = Annotated[list[int], Use.CONSTANT, lambda x: [int(n) for n in x.flat]]
Flag = Literal[0, 1]
Subgraph = Callable[..., list[Any]]


@dataclass(frozen=True)
class Parameter:
    name: str
    use: Use = Use.TRACED
    read: Callable[[Array], Any] = np.asarray
    choices: tuple[object, ...] = ()


def _parameter(given: inspect.Parameter) -> Parameter:
    for kind in (given.annotation, *get_args(given.annotation)):
        if get_origin(kind) is Annotated:
            return Parameter(given.name, *get_args(kind)[1:])
        if get_origin(kind) is Literal:
            return Parameter(given.name, choices=get_args(kind))
    return Parameter(given.name)


class Rule:
    def __init__(self, function: Callable[..., Any], since: int) -> None:
        self.function, self.since = function, since
        every = inspect.signature(function).parameters.values()
        self.named = {p.name: _parameter(p) for p in every}
        self._inputs = [self.named[p.name] for p in every if p.kind != p.KEYWORD_ONLY]

    def input(self, position: int) -> Parameter:
        """The last one stands for any number."""
        return self._inputs[min(position, len(self._inputs) - 1)] if self._inputs else Parameter("")

    def check(self, attributes: Mapping[str, object]) -> None:
        for name, value in attributes.items():
            if name not in self.named:
                raise UnsupportedError(f"ttc does not know the attribute {name}")
            check_choice(name, value, self.named[name].choices)


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if choices and value not in choices:
        known = ", ".join(map(repr, choices))
        raise UnsupportedError(f"{name} is {value!r}, and ttc knows only {known}")


_RULES: dict[str, list[Rule]] = defaultdict(list)


def rule(*ops: str, since: int = 1) -> Callable[[F], F]:
    """It holds from the opset `since` until that of the op's next rule.

    A parameter `outputs` gets the number of the node's outputs, and `node` gets the node.
    """

    def register(function: F) -> F:
        for op in ops:
            _RULES[op].append(Rule(function, since))
        return function

    return register


def find(op: str, opset: int) -> Rule | None:
    held = (each for each in _RULES.get(op, ()) if each.since <= opset)
    return max(held, key=lambda each: each.since, default=None)


def is_constant(value: object) -> bool:
    return all(map(is_constant, value)) if isinstance(value, list) else type(value) is np.ndarray


def dtype_of(code: int) -> np.dtype[Any]:
    if code == onnx.TensorProto.STRING:
        raise UnsupportedError("the card has no strings")
    if code not in onnx.helper.get_all_tensor_dtypes():
        raise ValueError(f"{code} is not an element type")
    dtype: np.dtype[Any] = onnx.helper.tensor_dtype_to_np_dtype(code)
    return dtype


def is_float(x: Tensor) -> bool:
    return bool(jnp.issubdtype(x.dtype, jnp.floating))


def as_float(x: Tensor) -> Tensor:
    """Of at least 32 bits. Integers become floats too."""
    return x if x.dtype == np.float64 else x.astype(np.float32)


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"there is no axis {axis} among {rank}")
    return axis % rank


def axes_of(axes: Iterable[int], rank: int) -> tuple[int, ...]:
    found = tuple(axis_of(axis, rank) for axis in axes)
    if len(set(found)) < len(found):
        raise ValueError(f"an axis is given twice in {list(found)}")
    return found


def along(vector: Tensor, axis: int, rank: int) -> Tensor:
    """Shaped to be broadcast along one axis of a tensor."""
    return vector.reshape([vector.size if n == axis_of(axis, rank) else 1 for n in range(rank)])
