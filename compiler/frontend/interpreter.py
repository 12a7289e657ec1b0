"""Walks a module from its entry function, inlining calls and giving each op to its rule."""

import re
from collections import ChainMap
from collections.abc import Iterable, Sequence
from typing import Any

from xdsl.dialects.builtin import FileLineColLoc, IntAttr, LocationAttr, NameLoc, StringAttr

from ttc.compiler.frontend import attributes, builder, locations, mlir, values
from ttc.compiler.frontend.locations import Place
from ttc.compiler.frontend.rules import (
    ELEMENTWISE,
    HARMLESS,
    OF_CUSTOM_CALLS,
    RULES,
    Source,
    Type,
    read_types,
)
from ttc.compiler.frontend.values import Value
from ttc.dialects.graph import Shape
from ttc.runtime.errors import InvalidInputError, UnsupportedError

MAX_OPS = 2_000_000
"""Counted after inlining. A language model of 100 layers has about 100,000 with its gradient."""
MAX_DEPTH = 100
_MAX_LISTED = 50
_OF_MODULES = "sym_name", "sym_visibility"
_FROM_CHLO = re.compile(r"chlo\.(\w+)|@?mhlo\.(a?(?:sin|cos|tan)h?)")
# What jaxlib's expansions of CHLO's ops honour. They drop any other attribute.
_EXPANDED = {
    "chlo.broadcast_compare": {"broadcast_dimensions", "comparison_direction", "compare_type"},
    "chlo.broadcast_": {"broadcast_dimensions"},
    "chlo.constant_like": {"value"},
    "@": OF_CUSTOM_CALLS,
}


class _LimitError(UnsupportedError):
    """Ends the walk at once, where other refusals are collected."""


class _PlacedError(InvalidInputError):
    """Its message has its place already."""


class Interpreter:
    def __init__(self, module: Any, origin: str) -> None:
        self._module = module.operation
        self._functions = mlir.functions(module)
        self._origin = origin
        self._scope: ChainMap[Any, Sequence[Value]] = ChainMap()
        self._calls: list[str] = []
        self._over: Shape | None = None
        """In a region on scalars, the shape that stands for a scalar."""
        self._place: Place | None = None
        self._modules: tuple[str, ...] = ()
        self._outer_modules: tuple[str, ...] = ()
        """Those around the call of the current function, to which its own names are relative."""
        self._expanding = False
        self._sizes: dict[str, int] = {}
        self._refused: dict[str, None] = {}
        self._types: dict[Any, list[Type]] = {}
        self._locations: dict[tuple[object, ...], LocationAttr] = {}
        self._expansions: dict[tuple[str, ...], Any] = {}

    def types(self, mlir_type: Any) -> list[Type]:
        if (found := self._types.get(mlir_type)) is None:
            found = self._types[mlir_type] = read_types(mlir_type)
        return found

    def translate(self, name: str, args: Sequence[Value]) -> list[Value]:
        """Call a function, and report all that could not be translated in one error."""
        if self._size(name, 0) > MAX_OPS:
            raise UnsupportedError(f"{self._origin}: the module has more than {MAX_OPS:,} ops")
        self._check(self._module, "the module", attributes.unknown(self._module, _OF_MODULES))
        try:
            results = self.call(name, args)
        except _LimitError as error:
            self._refused[str(error)] = None
        except RecursionError:
            self._refused[f"{self._origin}: calls and regions nest too deep"] = None
        except _PlacedError as error:
            raise InvalidInputError(str(error)) from None
        if not self._refused:
            return results
        lines = list(self._refused)
        if len(lines) == 1:
            raise UnsupportedError(lines[0])
        if len(lines) > _MAX_LISTED:
            lines[_MAX_LISTED:] = [f"and {len(lines) - _MAX_LISTED} more"]
        raise UnsupportedError("\n  ".join([f"cannot compile {len(self._refused)} ops:", *lines]))

    def _size(self, name: str, depth: int) -> int:
        """How many ops a function has once its calls are inlined."""
        if name not in self._sizes and name in self._functions and depth <= MAX_DEPTH:
            self._sizes[name] = 0
            count, callees = mlir.census(self._functions[name])
            self._sizes[name] = count + sum(self._size(callee, depth + 1) for callee in callees)
        return self._sizes.get(name, 0)

    def call(self, name: str, args: Sequence[Value]) -> list[Value]:
        if name in self._calls:
            raise UnsupportedError(f"@{name} calls itself")
        if name not in self._functions:
            raise UnsupportedError(f"@{name} has no body")
        function = self._functions[name]
        self._check(function, f"@{name}", attributes.unknown_of_function(function))
        self._calls.append(name)
        outer = self._outer_modules, self._modules
        self._outer_modules = self._modules
        try:
            return self.run(function.regions[0], args)
        finally:
            self._calls.pop()
            self._outer_modules, self._modules = outer

    def _check(self, op: Any, label: str, unknown: Iterable[str]) -> None:
        """Refuse the `unknown` attributes of an op that no rule sees."""
        try:
            attributes.refuse(unknown)
        except UnsupportedError as error:
            place = locations.find(op.location, self._origin) or self._place
            self._refused[f"{locations.describe(place, self._origin)}: {label}: {error}"] = None

    def _expand(self, op: Any, chlo: str, args: Sequence[Value]) -> list[Value]:
        """Translate the StableHLO that jaxlib turns a CHLO op into."""
        types = [str(value.type) for value in (*op.operands, *op.results)]
        key = op.name, *types, *(f"{name}={op.attributes[name]}" for name in op.attributes)
        if key not in self._expansions or len(op.regions):
            self._expansions[key] = mlir.expanded(op, chlo)
        if self._expanding or self._expansions[key] is None:
            raise UnsupportedError("ttc has no rule for this op")
        self._expanding = True
        try:
            return self.run(self._expansions[key].body.operations[0].regions[0], args)
        finally:
            self._expanding = False

    def run(self, region: Any, args: Sequence[Value], over: Shape | None = None) -> list[Value]:
        if len(self._scope.maps) > MAX_DEPTH:
            raise _LimitError(f"{self._where()}: calls and regions nest more than {MAX_DEPTH} deep")
        if len(region.blocks) != 1:
            raise _LimitError(f"{self._where()}: a region must have one block")
        block, emitter = region.blocks[0], builder.current()
        outer = self._scope, self._over, self._place, emitter.location
        self._scope = self._scope.new_child()
        self._over = self._over if over is None else over
        try:
            self._bind(block.arguments, args)
            *body, last = block.operations
            for op in body:
                self._place = outer[2]
                self._visit(op.operation)
            self._check(last, last.operation.name, attributes.unknown(last, ()))
            return self._operands(last)
        finally:
            self._scope, self._over, self._place, emitter.location = outer

    def _bind(self, names: Sequence[Any], leaves: Sequence[Value]) -> None:
        start = 0
        for name in names:
            end = start + len(self.types(name.type))
            self._scope[name], start = leaves[start:end], end

    def _operands(self, op: Any) -> list[Value]:
        return [leaf for operand in op.operands for leaf in self._scope[operand]]

    def _where(self) -> str:
        return locations.describe(self._place, self._origin)

    def _locate(self, op: Any, name: str) -> None:
        self._place = locations.find(op.location, self._origin) or self._place
        self._modules = self._outer_modules + locations.scope_of(op.location)
        if (key := (name, self._place, self._modules)) not in self._locations:
            file, line, column = self._place or (self._origin, 0, 0)
            place: LocationAttr = FileLineColLoc(StringAttr(file), IntAttr(line), IntAttr(column))
            place = NameLoc(StringAttr("/".join(self._modules)), place) if self._modules else place
            self._locations[key] = NameLoc(StringAttr(name), place)
        builder.current().location = self._locations[key]

    def _visit(self, op: Any) -> None:
        name = label = op.name
        if name == "stablehlo.custom_call":
            name = "@" + op.attributes["call_target_name"].value
            label = f"{label} {name}"
        if not self._expanding:
            self._locate(op, label)
        try:
            types = [leaf for result in op.results for leaf in self.types(result.type)]
        except UnsupportedError as error:
            raise _LimitError(f"{self._where()}: {label}: {error}") from None
        try:
            results = self._apply(Source(op, name, types, self), self._operands(op))
        except (_LimitError, _PlacedError):
            raise
        except InvalidInputError as error:
            raise _PlacedError(f"{self._where()}: {error}") from None
        except UnsupportedError as error:
            if self._expanding:
                raise
            self._refused[f"{self._where()}: {label}: {error}"] = None
            results = [values.full(shape, 0, dtype) for shape, dtype in types]
        self._bind(op.results, results)

    def _apply(self, op: Source, args: list[Value]) -> Sequence[Value]:
        if op.name not in RULES:
            if found := _FROM_CHLO.fullmatch(op.name):
                known = (keys for start, keys in _EXPANDED.items() if op.name.startswith(start))
                attributes.refuse(attributes.unknown(op.mlir, next(known, ())))
                return self._expand(op.mlir, f"chlo.{found[1] or found[2]}", args)
            if op.name.endswith("_callback"):
                raise UnsupportedError("callbacks run only on the JAX backend (JAX_PLATFORMS=ttc)")
            kind = "custom call" if op.name[0] == "@" else "op"
            raise UnsupportedError(f"ttc has no rule for this {kind}")
        if self._over and op.name not in ELEMENTWISE:
            declared = [shape for x in op.mlir.operands for shape, _ in self.types(x.type)]
            if declared != [arg.shape for arg in args]:
                if op.name in ("stablehlo.reshape", "stablehlo.broadcast_in_dim") and not op.shape:
                    attributes.refuse(attributes.unknown(op.mlir, ("broadcast_dimensions",)))
                    return args
                raise UnsupportedError("a reducer or comparator may only hold ops on scalars")
        try:
            results = RULES[op.name](op, *args)
        except (LookupError, TypeError, ValueError, AttributeError) as error:
            # MLIR verifies the operands and attributes of every other op.
            if op.name[0] != "@":
                raise
            raise InvalidInputError(f"the call of {op.name} is malformed: {error}") from error
        attributes.refuse(attributes.unknown(op.mlir, op.read | HARMLESS[op.name]))
        return [results] if isinstance(results, Value) else results
