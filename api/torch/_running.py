"""Compiles a graph of ATen's ops, and runs it on the card."""

from collections import Counter, OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import torch
from torch.fx import Node

from ttc import effects, profiling
from ttc.executable import compile_model
from ttc.failures import as_errors
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.layout import Array
from ttc.runtime.loaded import Loaded, OnCard
from ttc.runtime.model import Model, Options, TensorSpec
from ttc.torch._interpreter import Graph, Interpreter, lower, type_of
from ttc.torch._ranges import Widths
from ttc.torch._tensors import STORE, Copy, copy_of, to_numpy, to_torch


@dataclass(frozen=True)
class State:
    """A parameter or a buffer of a module."""

    name: str
    is_parameter: bool


class Lowered:
    """Takes the graph's arguments and then its random keys. Gives its results and conditions."""

    def __init__(self, graph: Graph, widths: Widths, names: Mapping[int, str]) -> None:
        self.types = [type_of(node.meta["val"], node in widths.wide) for node in graph.arguments]
        self.types += [jax.ShapeDtypeStruct((len(graph.random), 2), np.uint32)] * bool(graph.random)
        self.messages: list[str] = []
        named = OrderedDict[str, Any]()
        for n, kind in enumerate(self.types):
            named[names[n] if n in names and names[n] not in named else f"input{n}"] = kind
        # Only a whole argument of `jit` can be donated.
        written = OrderedDict((key, named[key]) for n, key in enumerate(named) if n in graph.writes)
        kept = OrderedDict(item for item in named.items() if item[0] not in written)
        self.order = [list(named).index(key) for key in (*kept, *written)]
        """The graph's position for each of the module's arguments."""

        def forward(model: Any, state: Any) -> Any:
            given = [(model if key in model else state)[key] for key in named]
            interpreter = Interpreter(graph, widths, given.pop() if graph.random else None)
            results = interpreter.results(*given)
            self.messages = list(interpreter.conditions)
            return [*results, *interpreter.conditions.values()]

        self.source = lower(forward, kept, written, donate_argnums=1)

    def compile(
        self, options: Options, bound: Mapping[int, Array], external: Sequence[int] = ()
    ) -> Model:
        weights = {self.order.index(n): self.narrowed(n, array) for n, array in bound.items()}
        positions = [self.order.index(n) for n in external]
        return compile_model(self.source, options, weights=weights or None, parameters=positions)

    def narrowed(self, position: int, array: Array) -> Array:
        return array.astype(self.types[position].dtype, copy=False)


def _is_external(state: State, like: Any) -> bool:
    """A matrix among the buffers may be a mask, which the compiler does more with if it sees it."""
    is_float = like.dtype in (torch.float32, torch.bfloat16) and like.numel() > 0
    return is_float and (state.is_parameter or like.ndim < 2)


class _Compiled:
    def __init__(self, lowered: Lowered, model: Model, constants: set[int]) -> None:
        self.lowered, self.loaded = lowered, Loaded(model)
        self.passed = [n for n in lowered.order if n not in constants]

    def storage(self, spec: TensorSpec, names: Sequence[int]) -> Hashable:
        """Equal where one model's buffers serve another."""
        tensors = tuple(replace(self.loaded.model.tensors[n], name="") for n in names)
        return *(id(part.device) for part in self.loaded.parts), spec.dtype, spec.sharding, tensors

    def argument(self, position: int, array: Array, copy: Copy | None) -> OnCard:
        spec, held = self.loaded.model.arguments[position], copy.buffers if copy else {}
        key = self.storage(spec, self.loaded.arguments[position])
        if key not in held:
            narrow = self.lowered.narrowed(self.passed[position], array)
            held[key] = self.loaded.upload(position, narrow)
        return held.pop(key) if spec.donated else held[key]

    def execute(
        self, arrays: Sequence[Array], copies: Mapping[int, Copy]
    ) -> tuple[list[OnCard], list[bool]]:
        """Also whether each result has its buffers to itself, for a later run to overwrite."""
        loaded, model = self.loaded, self.loaded.model
        positions = [self.lowered.order[each.position] for each in model.parameters]
        sources = [copies[n].parameter for n in positions]
        try:
            for source, n in zip(sources, positions, strict=True):
                source.array = arrays[n]
            constants = STORE.load(loaded.parts, model, sources)
        finally:
            for source in sources:
                source.array = None
        given = [self.argument(p, arrays[n], copies.get(n)) for p, n in enumerate(self.passed)]
        results = loaded.execute(constants, given, profiling.recorder(model=model))
        kept = [x for x, spec in zip(given, model.arguments, strict=True) if not spec.donated]
        kept.append([list(part.constants.values()) for part in loaded.parts])
        owners = Counter(id(buffer) for held in (*kept, *results) for x in held for buffer in x)
        return results, [all(owners[id(b)] == 1 for x in held for b in x) for held in results]

    def keep(self, position: int, tensor: Any, held: OnCard) -> None:
        key = self.storage(self.loaded.model.results[position], self.loaded.results[position])
        copy_of(tensor, to_numpy(tensor)).buffers[key] = held


class Runner:
    """A graph as AOTAutograd calls it."""

    def __init__(
        self, graph: Graph, states: Mapping[int, State], options: Options, warns: bool
    ) -> None:
        """`states` are the arguments that may be constants."""
        self.graph, self._options, self._warns = graph, options, warns
        self._names = {n: state.name for n, state in states.items()}
        constant = {n: state for n, state in states.items() if n not in graph.writes}
        likes = [node.meta["val"] for node in graph.arguments]
        self._external = [n for n, state in constant.items() if _is_external(state, likes[n])]
        self._bound: dict[int, int | None] = dict.fromkeys(constant.keys() - set(self._external))
        """The checksums of those whose values are compiled in."""
        self._compiled: dict[Widths, _Compiled] = {}

    def __call__(self, args: list[Any]) -> list[Any]:
        with as_errors(), torch.no_grad():
            # A token is passed as None.
            tensors, graph = [torch.empty(0) if x is None else x for x in args], self.graph
            args.clear()
            if graph.is_empty:
                return list(graph.outputs)
            arrays = [to_numpy(tensor) for tensor in tensors]
            copies = {n: copy_of(*pair) for n, pair in enumerate(zip(tensors, arrays, strict=True))}
            compiled = self._find(tensors, arrays, copies)
            if graph.random:
                arrays.append(torch.randint(1 << 32, (len(graph.random), 2)).numpy())
            (held, is_alone), nodes = compiled.execute(arrays, copies), graph.results
            for n, message in enumerate(compiled.lowered.messages, len(nodes)):
                if not compiled.loaded.download(n, held[n]):
                    raise InvalidInputError(message)
            made, targets = {}, {node: tensors[n] for n, node in graph.writes.items()}
            for n, node in reversed(list(enumerate(nodes))):
                value = to_torch(compiled.loaded.download(n, held[n]), node.meta["val"])
                made[node] = targets.pop(node).copy_(value) if node in targets else value
                if is_alone[n]:
                    compiled.keep(n, made[node], held[n])
            return [made[x] if isinstance(x, Node) else x for x in graph.outputs]

    def lowered(self, tensors: Sequence[Any]) -> tuple[Lowered, dict[int, Array]]:
        """Also the value of each constant."""
        constants = {n: to_numpy(tensors[n]) for n in (*self._bound, *self._external)}
        return Lowered(self.graph, self._widths(tensors), self._names), constants

    def _widths(self, tensors: Sequence[Any]) -> Widths:
        return self.graph.ranges.widths(dict(zip(self.graph.arguments, tensors, strict=True)))

    def _find(
        self, tensors: Sequence[Any], arrays: Sequence[Array], copies: Mapping[int, Copy]
    ) -> _Compiled:
        # One that has had two values, as a cache or a counter does, becomes an argument.
        same = [n for n, known in self._bound.items() if known in (None, copies[n].checksum)]
        if len(same) < len(self._bound):
            self._compiled.clear()
        self._bound = {n: copies[n].checksum for n in same}
        widths = self._widths(tensors)
        for known, compiled in self._compiled.items():
            if known.wide == widths.wide and known.unproven >= widths.unproven:
                return compiled
        lowered = Lowered(self.graph, widths, self._names)
        model = lowered.compile(self._options, {n: arrays[n] for n in same}, self._external)
        if self._warns:
            effects.warn(model)
        self._compiled[widths] = _Compiled(lowered, model, {*same, *self._external})
        return self._compiled[widths]
