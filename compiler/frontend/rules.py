"""The table of rules that translate ops, and what a rule sees of its op."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

import numpy as np
from jaxlib.mlir import ir

from ttc.compiler.frontend import attributes, dtypes
from ttc.compiler.frontend.dtypes import DType
from ttc.compiler.frontend.values import Value
from ttc.dialects.graph import Shape
from ttc.runtime.errors import UnsupportedError

Function = Callable[..., list[Value]]
Type = tuple[Shape, DType]
MAX_ELEMENTS = 2**31 - 1
"""Kernels count elements in 32 bits."""
MAX_RANK = 32


class Interpreter(Protocol):
    def run(self, region: Any, args: Sequence[Value], over: Shape | None = None) -> list[Value]: ...

    def call(self, name: str, args: Sequence[Value]) -> list[Value]: ...

    def types(self, mlir_type: Any) -> list[Type]: ...


def read_types(mlir_type: Any) -> list[Type]:
    """A type, or the leaves of a tuple."""
    if isinstance(mlir_type, ir.TupleType):
        members = (mlir_type.get_type(n) for n in range(mlir_type.num_types))
        return [leaf for member in members for leaf in read_types(member)]
    if str(mlir_type) == "!stablehlo.token":
        return [((), dtypes.TOKEN)]
    if future := re.fullmatch(r"!stablehlo\.future<(.*)>", str(mlir_type)):
        return read_types(ir.Type.parse(f"tuple<{future[1]}>"))
    if not isinstance(mlir_type, ir.RankedTensorType) or not mlir_type.has_static_shape:
        why = "depends on data" if isinstance(mlir_type, ir.ShapedType) else "is not a tensor's"
        raise UnsupportedError(f"the shape of {mlir_type} {why}")
    dtype = dtypes.BY_MLIR.get(str(mlir_type.element_type).removeprefix("s"))
    if dtype is None:
        raise UnsupportedError(f"the element type {mlir_type.element_type} is not supported")
    if mlir_type.rank > MAX_RANK:
        raise UnsupportedError(f"a tensor has {mlir_type.rank} dimensions, more than {MAX_RANK}")
    if np.prod(mlir_type.shape, dtype=float) > MAX_ELEMENTS:
        raise UnsupportedError(f"{mlir_type} has more than {MAX_ELEMENTS:,} elements")
    return [(tuple(mlir_type.shape), dtype)]


@dataclass(frozen=True, slots=True)
class Source:
    """An op of the source module. Tuples among its operands and results are flattened.

    A rule reads attributes through it. One that is neither read nor declared harmless is refused.
    """

    mlir: Any
    name: str
    types: list[Type]
    interpreter: Interpreter
    read: set[str] = field(default_factory=set)

    @property
    def shape(self) -> Shape:
        return self.types[0][0]

    @property
    def dtype(self) -> DType:
        return self.types[0][1]

    def __contains__(self, key: str) -> bool:
        return key in self.mlir.attributes

    def __getitem__(self, key: str) -> Any:
        self.read.add(key)
        return self.mlir.attributes[key]

    def get(self, key: str, default: object = None) -> Any:
        self.read.add(key)
        return self.mlir.attributes.get(key, default)

    def setting(self, key: str, default: object = None) -> Any:
        """The value of an entry in a custom call's settings. Without a default it must be there."""
        self.read.add(attributes.setting(key))
        for settings in map(self.mlir.attributes.get, attributes.SETTINGS):
            if isinstance(settings, ir.DictAttr) and key in settings:
                return settings[key].value
        if default is None:
            raise LookupError(f"its backend_config has no {key}")
        return default

    def number(self, key: str, default: int = 0) -> int:
        return int(self[key].value) if key in self else default

    def numbers(self, key: str, default: Sequence[int] = ()) -> list[int]:
        return [int(item) for item in self[key]] if key in self else list(default)

    def padding(self, rank: int) -> list[tuple[int, int]]:
        given = self.get("padding")
        if given is None or not rank:
            return [(0, 0)] * rank
        return [(low, high) for low, high in np.asarray(given).tolist()]

    def choice(self, key: str) -> str:
        """The case of an enum, such as `LT`, or "" if the attribute is absent."""
        return str(re.findall(r"\w+", str(self[key]))[-1]) if key in self else ""

    def function(self, position: int = 0) -> Function:
        return lambda *args: self.interpreter.run(self.mlir.regions[position], args)

    def elementwise(self, position: int = 0) -> Function:
        """A region on scalars, as a function on tensors of one shape."""

        def mapped(*args: Value) -> list[Value]:
            shape = next((arg.shape for arg in args if arg.shape), ())
            spread = [arg.broadcast(shape) for arg in args]
            results = self.interpreter.run(self.mlir.regions[position], spread, shape)
            return [result.broadcast(shape) for result in results]

        return mapped


Rule = Callable[..., Value | Sequence[Value]]
AnyRule = TypeVar("AnyRule", bound=Rule)
RULES: dict[str, Rule] = {}
"""By op name, or by `@` and the target of a custom call."""
ELEMENTWISE: set[str] = set()
"""The ops whose rules take operands of any shape in place of scalars."""
HARMLESS: dict[str, frozenset[str]] = {}
"""For each rule, the attributes that it need not read."""
# How XLA would call the target. A rule takes tensors, which have no layout and are never shared.
OF_CUSTOM_CALLS = frozenset(
    [
        "call_target_name",
        "api_version",
        "has_side_effect",
        "output_operand_aliases",
        "operand_layouts",
        "result_layouts",
        "custom_call_schedule",
    ]
)


def rule(
    *names: str, elementwise: bool = False, harmless: str = ""
) -> Callable[[AnyRule], AnyRule]:
    """Register `translate(op, *operands)`. Names without a dialect are StableHLO's.

    `harmless` lists the attributes that cannot change the result: hints, and what the types imply.
    An entry of a custom call's settings is written `backend_config.key`.
    """

    def register(translate: AnyRule) -> AnyRule:
        for name in names:
            name = name if "." in name or name[0] == "@" else f"stablehlo.{name}"
            RULES[name] = translate
            HARMLESS[name] = frozenset(harmless.split()).union(
                OF_CUSTOM_CALLS if name[0] == "@" else ()
            )
            if elementwise:
                ELEMENTWISE.add(name)
        return translate

    return register
