"""A graph that Dynamo captured. It is traced and compiled for each set of sizes that it meets."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from functools import cached_property
from typing import Any

import torch
from torch._functorch._aot_autograd.descriptors import PlainAOTInput
from torch.fx import Node
from torch.multiprocessing.reductions import StorageWeakRef
from torch.utils._pytree import tree_leaves

from ttc.failures import as_errors
from ttc.options import applied
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.model import Options
from ttc.torch._dynamo import Origins
from ttc.torch._interpreter import Graph
from ttc.torch._pieces import cut
from ttc.torch._running import Runner, State
from ttc.torch._tracing import specialised, traced

_MAX_KEPT = 8


class _Static:
    """The graph at one set of sizes."""

    def __init__(
        self, module: Any, states: Mapping[int, State], options: Options, warns: bool
    ) -> None:
        self._module, self._states, self._options, self._warns = module, states, options, warns
        self._functions: dict[bool, Callable[..., Any]] = {}
        self.runner: Runner | None = None
        """That for inference."""

    def function(self, tensors: Sequence[Any], trains: bool) -> Callable[..., Any]:
        if trains not in self._functions:
            frozen = {n: s for n, s in self._states.items() if not tensors[n].requires_grad}
            is_careful = (self._options.precision, self._options.fidelity) == ("default", None)
            self._functions[trains] = traced(
                self._module,
                tensors,
                self._for_inference,
                lambda module: self._runner(Graph(module, guards_kinks=is_careful), frozen),
                lambda module: self._runner(Graph(module), frozen),
            )
        return self._functions[trains]

    def _for_inference(self, module: Any) -> Runner:
        self.runner = self._runner(Graph(module), self._states, self._warns)
        return self.runner

    def _runner(self, graph: Graph, states: Mapping[int, State], warns: bool = False) -> Runner:
        origins = enumerate(node.meta.get("desc") for node in graph.arguments)
        given = ((n, x.idx) for n, x in origins if isinstance(x, PlainAOTInput))
        return Runner(
            graph, {n: states[at] for n, at in given if at in states}, self._options, warns
        )


def _snapshot(tensor: Any) -> Any:
    """The caller may overwrite an argument that eager's gradient would not read."""
    if isinstance(tensor, torch.nn.Parameter):
        return tensor
    copy = tensor.clone()
    return copy if copy.stride() == tensor.stride() else tensor


class _Deferred(torch.autograd.Function):  # type: ignore[misc]
    """Runs the graph for inference. If a gradient is wanted after all, it runs it for training."""

    @staticmethod
    def forward(ctx: Any, captured: "Captured", static: _Static, *tensors: Any) -> Any:
        ctx.captured, ctx.static = captured, static
        ctx.autocast = torch.get_autocast_dtype("cpu"), torch.is_autocast_enabled("cpu")
        ctx.save_for_backward(*(tensors if captured.reads_storage else map(_snapshot, tensors)))
        ctx.set_materialize_grads(False)
        detached = [tensor.detach() for tensor in tensors]
        results = static.function(detached, trains=False)(*detached)
        results = [x.detach() if torch.is_tensor(x) else x for x in results]
        pairs = zip(results, captured.differentiable, strict=True)
        ctx.mark_non_differentiable(*(x for x, is_so in pairs if torch.is_tensor(x) and not is_so))
        return tuple(results)

    @staticmethod
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    @torch.autograd.function.once_differentiable  # type: ignore[untyped-decorator]
    def backward(ctx: Any, *gradients: Any) -> Any:
        ctx.captured.trains = True
        needed = ctx.needs_input_grad[2:]
        pairs = zip(ctx.saved_tensors, needed, strict=True)
        tensors = [tensor.detach().requires_grad_(is_needed) for tensor, is_needed in pairs]
        with torch.enable_grad(), torch.autocast("cpu", *ctx.autocast):
            results = ctx.static.function(tensors, trains=True)(*tensors)
        given = [(x, g) for x, g in zip(results, gradients, strict=True) if g is not None]
        torch.autograd.backward([x for x, _ in given], [g for _, g in given])
        return None, None, *(tensor.grad for tensor in tensors)


class Captured:
    def __init__(
        self, module: Any, origins: Origins, options: Mapping[str, Any], is_piece: bool = False
    ) -> None:
        self._module, self._origins, self._given = module, origins, dict(options)
        self._statics: dict[Hashable, _Static] = {}
        arguments = [_example(node) for node in module.graph.find_nodes(op="placeholder")]
        results = [_example(node) for node in tree_leaves(module.graph.output_node().args)]
        self.differentiable = [getattr(x, "requires_grad", False) for x in results]
        given = [x for x in arguments if torch.is_tensor(x)]
        storages = {_storage(x) for x in given}
        self.reads_storage = any("as_strided" in str(node.target) for node in module.graph.nodes)
        self.trains = (
            is_piece
            or any(x._version for x in given)
            or any(
                is_so and _storage(x) in storages
                for x, is_so in zip(results, self.differentiable, strict=True)
            )
        )
        """Whether to prepare for gradients at once. Many callers merely leave them enabled."""

    def __call__(self, *args: Any) -> Any:
        with as_errors():
            static, tensors = self.static(args)
            if not self.trains and any(self.differentiable):
                if self._can_defer(static, tensors):
                    return _Deferred.apply(self, static, *tensors)
                self.trains = True
            return static.function(tensors, self.trains)(*tensors)

    @cached_property
    def options(self) -> Options:
        return applied(Options(), self._given)

    def static(self, args: Sequence[Any]) -> tuple[_Static, list[Any]]:
        states = self._origins.states
        numbers = {n: x for n, x in enumerate(args) if not torch.is_tensor(x)}
        numbers |= {n: args[n].item() for n in self._origins.numbers}
        positions = [n for n in range(len(args)) if n not in numbers]
        tensors = [args[n] for n in positions]
        storages = [_storage(x) for x in tensors]
        first = {storage: n for n, storage in reversed(list(enumerate(storages)))}
        shared = {storage for n, storage in enumerate(storages) if first[storage] != n}
        pairs = list(zip(tensors, storages, strict=True))
        offsets = (x.storage_offset() for x, s in pairs if self.reads_storage or s in shared)
        key = repr(numbers), *((x.shape, x.stride(), first[s]) for x, s in pairs), *offsets
        static = self._statics.pop(key, None) or _Static(
            specialised(self._module, numbers),
            {own: states[n] for own, n in enumerate(positions) if n in states},
            self.options,
            # The pieces of a broken graph share their options, which need not suit each piece.
            warns=self._origins.is_whole,
        )
        if len(self._statics) >= _MAX_KEPT:
            del self._statics[next(iter(self._statics))]
        self._statics[key] = static
        return static, tensors

    @staticmethod
    def _can_defer(static: _Static, tensors: Sequence[Any]) -> bool:
        """Only a graph that neither writes nor draws can be run again."""
        try:
            static.function([tensor.detach() for tensor in tensors], trains=False)
        except UnsupportedError:
            return False  # It may take gradients itself.
        runner = static.runner
        return runner is not None and not runner.graph.writes and not runner.graph.random


def captured(module: Any, origins: Origins, options: Mapping[str, Any]) -> Callable[..., Any]:
    nodes = module.graph.find_nodes(op="placeholder")
    states = {nodes[n].name: state for n, state in origins.states.items()}

    def compile(piece: Any) -> Callable[..., Any]:
        given = enumerate(piece.graph.find_nodes(op="placeholder"))
        own = {n: states[node.target] for n, node in given if node.target in states}
        output = piece.graph.output_node()
        is_single = not isinstance(output.args[0], tuple)
        output.args = (output.args if is_single else output.args[0],)
        run = Captured(piece, Origins(own, (), is_whole=False), options, is_piece=True)
        return (lambda *args: run(*args)[0]) if is_single else run

    whole = cut(module, {nodes[n] for n in origins.numbers}, compile)
    function: Callable[..., Any] = (
        Captured(module, origins, options).__call__ if whole is None else whole.forward
    )
    return function


def _example(node: Any) -> Any:
    return node.meta.get("example_value") if isinstance(node, Node) else node


def _storage(tensor: Any) -> Hashable:
    return (
        StorageWeakRef(tensor.untyped_storage()) if tensor.layout == torch.strided else id(tensor)
    )
