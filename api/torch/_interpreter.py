"""Turns a graph of ATen's ops, with static shapes, into a JAX function."""

import operator
import os
import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import torch
from jax import lax
from jax.extend.source_info_util import register_exclusion
from torch.fx import Node
from torch.fx.node import map_arg
from torch.utils._pytree import tree_leaves

from ttc import jax_ops
from ttc.compiler.jax_internals import innermost_lines
from ttc.runtime.errors import UnsupportedError
from ttc.torch import _rules
from ttc.torch._lines import located, modules_of, place_in
from ttc.torch._ranges import Ranges, Widths, arguments, indices_of, name_of, values_of
from ttc.torch._rules.registry import dtype_name
from ttc.torch._tensors import to_numpy

_WIDE = (torch.float64, torch.complex128, torch.uint64)
_TRACE_TIME = ("_assert_tensor_metadata", "_assert_scalar", "sym_constrain_range_for_size")
_KINKS = re.compile(r"relu|hardtanh|clamp\w*|m(ax|in)imum|[gl][te]|\w*max_pool\w*")
_MOST_FOLDED = 1 << 22

# The line that JAX records for an op is then the one that `_placed` gives, and not its rule's.
register_exclusion(f"{Path(__file__).parent}{os.sep}")
register_exclusion(jax_ops.__file__)


def lower(function: Callable[..., Any], *types: Any, **settings: Any) -> Any:
    with jax.enable_x64(True), jax.default_device(jax.devices("cpu")[0]), innermost_lines():
        return jax.jit(function, keep_unused=True, **settings).lower(*types)


def _call(function: Any) -> Any:
    return function()


def _placed(node: Node) -> Callable[..., Any]:
    """`_call` as if it stood on the node's line, which JAX then records for profiles and errors."""
    place = place_in(node.meta.get("stack_trace")) or (f"<{node.name}>", 1)
    code = _call.__code__.replace(co_filename=place[0], co_firstlineno=max(place[1] - 1, 0))
    return FunctionType(code, {})


def _is_random(node: Node) -> bool:
    is_seeded = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    is_idle = name_of(node) == "native_dropout" and (node.args[1] == 0 or node.args[2] is False)
    is_prim = name_of(node) in ("uniform", "normal")
    return (is_seeded or is_prim) and "attention" not in name_of(node) and not is_idle


def _constants(module: Any) -> dict[Node, Any]:
    """The graph's own tensors, and the integers that it makes of constant floats.

    Such integers are places, as in resizing. Only their values tell whether they fit 32 bits.
    """
    free, known, values = set[Node](), dict[Node, Any](), dict[Node, Any]()

    def value(node: Node) -> Any:
        if node not in values:
            values[node] = node.target(*map_arg(node.args, value), **map_arg(node.kwargs, value))
        return values[node]

    for node in module.graph.nodes:
        if node.op == "get_attr":
            if torch.is_tensor(tensor := operator.attrgetter(node.target)(module)):
                known[node] = values[node] = tensor
                free.add(node)
        elif name_of(node) and free.issuperset(node.all_input_nodes) and not _is_random(node):
            free.add(node)
            like, given = node.meta.get("val"), node.all_input_nodes
            if getattr(like, "dtype", None) == torch.int64 and any(
                (x in known or x.meta["val"].is_floating_point())
                and like.numel() <= min(x.meta["val"].numel(), _MOST_FOLDED)
                for x in given
            ):
                known[node] = value(node)
    return known


def _drop_tokens(graph: Any) -> None:
    """They keep effects in order, which the graph's own order does too."""
    for node in graph.find_nodes(op="call_function", target=torch.ops.higher_order.with_effects):
        token, op, *args = node.args
        with graph.inserting_before(node):
            plain = graph.call_function(op, tuple(args), node.kwargs)
        plain.meta = node.meta | {"val": node.meta["val"][1]}
        for user in list(node.users):
            user.replace_all_uses_with(plain if user.args[1] else token)
            graph.erase_node(user)
        graph.erase_node(node)


def _before_kinks(graph: Any) -> set[Node]:
    found = set[Node]()
    for node in reversed(graph.nodes):
        if node in found or _KINKS.fullmatch(name_of(node)):
            found.update(node.all_input_nodes)
    return found


class Graph:
    """A functional graph, but that it may end by copying values into its arguments."""

    def __init__(self, module: Any, guards_kinks: bool = False) -> None:
        self.module, graph = module, module.graph
        _drop_tokens(graph)
        self.arguments: list[Node] = graph.find_nodes(op="placeholder")
        self.outputs: list[Any] = tree_leaves(graph.output_node().args[0])
        copies = graph.find_nodes(op="call_function", target=torch.ops.aten.copy_.default)
        self.writes = {self.arguments.index(node.args[0]): node for node in copies}
        """By the position of the argument."""
        self.random = [node for node in graph.nodes if _is_random(node)]
        self.is_empty = not self.results and not any(map(name_of, graph.nodes))
        self.decisive = _before_kinks(graph) if guards_kinks else set()
        self.constants = _constants(module)
        self.ranges = Ranges(graph, self.constants)

    @property
    def results(self) -> list[Node]:
        """The tensors that the JAX function returns."""
        return [*(x for x in self.outputs if isinstance(x, Node)), *self.writes.values()]


def type_of(like: Any, is_wide: bool) -> Any:
    if like.dtype == torch.complex32 or not hasattr(jnp, dtype_name(like.dtype)):
        raise UnsupportedError(f"ttc has no type for {like.dtype}")
    is_narrow = like.dtype == torch.int64 and not is_wide
    return jax.ShapeDtypeStruct(tuple(like.shape), "int32" if is_narrow else dtype_name(like.dtype))


@dataclass
class Interpreter:
    graph: Graph
    widths: Widths
    keys: Any = None
    """Two words for each random op."""
    conditions: dict[str, Any] = field(default_factory=dict)
    """What must hold in a run, by the message that says it does not."""
    refusals: dict[str, None] = field(default_factory=dict)

    def results(self, *given: Any) -> list[Any]:
        values = self._values(given)
        if self.refusals:
            raise UnsupportedError("\n".join(self.refusals))
        return [values[node] for node in self.graph.results]

    def _values(self, given: Sequence[Any]) -> dict[Node, Any]:
        values = dict(zip(self.graph.arguments, given, strict=True))
        for node in self.graph.module.graph.nodes:
            if node in self.graph.constants:
                tensor = self.graph.constants[node]
                dtype = type_of(tensor, node in self.widths.wide).dtype
                values[node] = jnp.asarray(to_numpy(tensor).astype(dtype))
            elif node.op == "get_attr":
                values[node] = operator.attrgetter(node.target)(self.graph.module)
            elif node.target is operator.getitem:
                like, value = node.meta.get("val"), values[node.args[0]][node.args[1]]
                values[node] = None if like is None else self._conformed(node, value, like)
            elif node.op == "call_function" and name_of(node) not in _TRACE_TIME:
                with jax.named_scope(scope) if (scope := modules_of(node)) else nullcontext():
                    values[node] = _placed(node)(lambda node=node: self._result(node, values))
        return values

    def _result(self, node: Node, values: Mapping[Node, Any]) -> Any:
        """An op that is refused gives zeros, so that one error can name them all."""
        expected = node.meta.get("val")
        try:
            return self._converted(node, values)
        except Exception as error:  # A rule fails in whatever way its JAX code does.
            kind = "" if isinstance(error, UnsupportedError) else f"{type(error).__name__}: "
            cause = kind + str(error).strip().partition("\n")[0]
            self.refusals[
                located(node.meta.get("stack_trace"), f"cannot convert {node.target}: {cause}")
            ] = None
            return self._each(node, expected, lambda _, like: self._zeros(node, like))

    def _zeros(self, node: Node, like: Any) -> Any:
        return jnp.zeros_like(type_of(like, node in self.widths.wide))

    @staticmethod
    def _each(node: Node, expected: Any, made: Callable[[int | None, Any], Any]) -> Any:
        """The one result, or by their positions those that are used."""
        if isinstance(expected, list | tuple):
            used = {user.args[1] for user in node.users}
            return {n: None if expected[n] is None else made(n, expected[n]) for n in sorted(used)}
        return made(None, expected) if torch.is_tensor(expected) else expected

    def _conformed(self, node: Node, value: Any, like: Any) -> Any:
        if tuple(jnp.shape(value)) != tuple(like.shape):
            raise UnsupportedError(
                f"its rule gives {list(jnp.shape(value))}, not {list(like.shape)}"
            )
        with jax.enable_x64(True):
            return jnp.asarray(value).astype(type_of(like, node in self.widths.wide).dtype)

    def _needs_64_bits(self, node: Node) -> bool:
        own = [node, *node.all_input_nodes]
        likes = tree_leaves([each.meta.get("val") for each in own])
        bounds = node.args if name_of(node).startswith("randint") else ()
        return (
            not self.widths.wide.isdisjoint(own)
            or any(getattr(like, "dtype", None) in _WIDE for like in likes)
            or not name_of(node)
            or node.target._overloadname == "dtype"
            or any(isinstance(x, int) and abs(x) >= 1 << 31 for x in (*values_of(node), *bounds))
        )

    def _converted(self, node: Node, values: Mapping[Node, Any]) -> Any:
        expected, is_wide = node.meta.get("val"), self._needs_64_bits(node)
        likes = tree_leaves(expected)
        if all(torch.is_tensor(like) and not like.numel() for like in likes):
            return self._each(node, expected, lambda _, like: self._zeros(node, like))

        def operand(own: Node) -> Any:
            is_int64 = getattr(own.meta.get("val"), "dtype", None) == torch.int64
            return values[own].astype(jnp.int64) if is_wide and is_int64 else values[own]

        def made(position: int | None, like: Any) -> Any:
            if not like.numel():
                return self._zeros(node, like)
            value = result if position is None else result[position]
            return self._conformed(node, value() if callable(value) else value, like)

        with jax.enable_x64(is_wide):
            if name_of(node):
                result = self._applied(node, map_arg(list(arguments(node).values()), operand))
                for index, least, greatest in (
                    indices_of(node) if node in self.widths.unproven else ()
                ):
                    is_inside = (values[index] >= least) & (values[index] <= greatest)
                    self._require(
                        node, is_inside, f"an index is out of bounds for size {greatest + 1}"
                    )
            else:
                result = self._control_flow(node, *map_arg(node.args, operand))
            return self._each(node, expected, made)

    def _applied(self, node: Node, operands: Sequence[Any]) -> Any:
        name = name_of(node)
        if name == "_assert_async":
            return self._require(node, operands[0] != 0, [*operands, "an assertion failed"][1])
        rule = _rules.find(torch.ops.aten.copy.default if name == "copy_" else node.target)
        if rule is None:
            raise UnsupportedError("ttc has no rule for it")

        def key() -> Any:
            if self.keys is None:
                raise UnsupportedError("it draws random numbers; is the model in eval() mode?")
            return jax.random.wrap_key_data(
                self.keys[self.graph.random.index(node)], impl="threefry2x32"
            )

        return rule(
            _rules.Call(node, key, partial(self._require, node), node in self.graph.decisive),
            *operands,
        )

    def _require(self, node: Node, condition: Any, message: str) -> None:
        message = located(node.meta.get("stack_trace"), f"{name_of(node)}: {message}")
        self.conditions[message] = jnp.all(condition) & self.conditions.get(message, True)

    def _function(self, module: Any) -> Callable[..., list[Any]]:
        """A branch or a loop's body. Its int64 arguments and results have 64 bits."""
        graph = Graph(module)
        inner = Interpreter(graph, graph.ranges.widths({}), refusals=self.refusals)

        def run(*given: Any) -> list[Any]:
            values = inner._values(given)
            return [
                values[x].astype(type_of(x.meta["val"], True).dtype) if isinstance(x, Node) else x
                for x in graph.outputs
            ]

        return run

    def _control_flow(self, node: Node, *args: Any) -> Any:
        match getattr(node.target, "__name__", None), args:
            case "cond", (chosen, first, second, operands):
                branches = (self._function(each) for each in (first, second))
                return lax.cond(jnp.reshape(chosen, ()).astype(bool), *branches, *operands)
            case "while_loop", (test, body, carried, more):
                test, body = self._function(test), self._function(body)
                return lax.while_loop(
                    lambda x: test(*x, *more)[0].reshape(()),
                    lambda x: body(*x, *more),
                    list(carried),
                )
            case "scan", (body, carried, scanned, more):
                return self._scan(self._function(body), carried, scanned, more)
            case "map_impl", (body, scanned, more):
                return self._scan(self._function(body), [], scanned, more)
            case "associative_scan", (combine, scanned, more):
                pairwise = jax.vmap(lambda a, b: self._function(combine)(*a, *b, *more))
                return lax.associative_scan(pairwise, list(scanned))
        raise UnsupportedError("ttc has no rule for it")

    @staticmethod
    def _scan(body: Any, carried: Any, scanned: Any, more: Any) -> list[Any]:
        def step(state: Any, slices: Any) -> Any:
            results = body(*state, *slices, *more)
            return results[: len(state)], results[len(state) :]

        state, stacked = lax.scan(step, list(carried), list(scanned))
        return [*state, *stacked]
