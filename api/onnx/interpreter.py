"""Runs a graph on JAX's tracers. What depends only on constants and shapes is computed at once."""

import re
from collections import ChainMap
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import defs, helper, numpy_helper

from ttc.onnx import graphs, ops, rules
from ttc.onnx.graphs import Graph, Node, Opsets
from ttc.onnx.reading import scattered
from ttc.onnx.rules import Rule, Use
from ttc.runtime.errors import InvalidInputError, UnsupportedError

SCOPE = re.compile(r"node#(\d+)#")
"""In the name of an op's location, the position of its node among `Interpreter.labels`."""
FAILURES = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, RuntimeError)
"""How JAX, NumPy and ONNX say that something does not fit."""

_MAX_NODES = 1_000_000
# Larger constants are left to the compiler, which then still knows a range or a splat for one.
_FOLDED_ELEMENTS = 64
_REFUSED = object()
"""Stands for the results of a node that could not be translated."""


class RefusedError(UnsupportedError):
    """Its `args` name each node that could not be translated, and say why."""


@dataclass(frozen=True)
class Frame:
    """The main graph, or one call of a function."""

    opsets: Opsets
    attributes: Mapping[str, onnx.AttributeProto] = field(default_factory=dict)
    callers: tuple[str, ...] = ()
    is_own: bool = True
    """Whether the model holds its nodes. Those of a schema's body go by their caller's name."""

    def label(self, node: Node) -> str:
        return " > ".join([*self.callers, graphs.label(node)] if self.is_own else self.callers)


def _schema(node: Node, opsets: Opsets) -> defs.OpSchema | None:
    domain = graphs.domain_of(node)
    if domain not in opsets:
        raise ValueError(f"the model imports no opset of {domain or 'ai.onnx'}")
    if not defs.has(node.op_type, opsets[domain], domain):
        return None
    return defs.get_schema(node.op_type, opsets[domain], domain)


def _has_body(schema: defs.OpSchema | None) -> bool:
    return schema is not None and (schema.has_function or schema.has_context_dependent_function)


def _value(attribute: onnx.AttributeProto) -> Any:
    def plain(value: Any) -> Any:
        if isinstance(value, onnx.SparseTensorProto):
            return scattered(plain(value.values), plain(value.indices), list(value.dims))
        if isinstance(value, onnx.TensorProto):
            rules.dtype_of(value.data_type)
            return numpy_helper.to_array(value)
        if isinstance(value, list):
            return list(map(plain, value))
        return value.decode() if isinstance(value, bytes) else value

    return plain(helper.get_attribute_value(attribute))


def _type_proto(value: Any) -> onnx.TypeProto:
    if value is None:
        return onnx.TypeProto()
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_proto(value[0]))
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)


def _type_text(value: Any) -> str:
    if isinstance(value, list):
        return f"a sequence of {len(value)}"
    return "nothing" if value is None else f"{value.dtype}{list(value.shape)}"


class Interpreter:
    def __init__(self, model: onnx.ModelProto) -> None:
        self._model, self._functions = model, graphs.functions_of(model)
        self._demands = graphs.Demands(self._functions)
        self._calls: list[onnx.FunctionProto] = []
        self._count = 0
        self.labels: dict[str, int] = {}
        self.modules: dict[str, str] = {}
        """Those that each label's node lies in, with slashes between."""

    def run(self, *args: Any) -> list[Any]:
        return self._graph(self._model.graph, Frame(graphs.opsets_of(self._model)), {}, (), *args)

    def _graph(
        self, graph: Graph, frame: Frame, outer: Any, musts: Sequence[bool], *args: Any
    ) -> list[Any]:
        """`musts` says which outputs must be constants. A function may be given fewer inputs."""
        inputs = graphs.names(graph.input)
        if len(args) > len(inputs) or (len(args) < len(inputs) and hasattr(graph, "initializer")):
            raise ValueError(f"{graph.name} takes {len(inputs)} inputs, not {len(args)}")
        scope = ChainMap[str, Any]({"": None} | dict.fromkeys(inputs), outer)
        for tensor in getattr(graph, "initializer", ()):
            scope[tensor.name] = _value(helper.make_attribute("value", tensor))
        scope.update(zip(inputs, args, strict=False))
        demands, refused = self._demands.of(graph, frame.opsets, musts), dict[str, None]()
        for node in graphs.ordered(graph):
            wanted = [demands.get(name) is Use.CONSTANT for name in node.output]
            results = [_REFUSED] * len(node.output)
            try:
                with self._blaming(node, frame, scope):
                    results = self._node(node, frame, scope, wanted)
            except RefusedError as error:
                refused |= dict.fromkeys(error.args)
            scope.update((name, x) for name, x in zip(node.output, results, strict=False) if name)
        if refused:
            raise RefusedError(*refused)
        if missing := [name for name in graphs.names(graph.output) if name not in scope]:
            raise ValueError(f"nothing gives the output {missing[0]}")
        return [scope[name] for name in graphs.names(graph.output)]

    @contextmanager
    def _blaming(self, node: Node, frame: Frame, scope: Mapping[str, Any]) -> Iterator[None]:
        label = frame.label(node)
        self.modules.setdefault(label, graphs.modules_of(node, label))
        try:
            with jax.named_scope(f"node#{self.labels.setdefault(label, len(self.labels))}#"):
                yield
        except (RefusedError, RecursionError):
            raise
        except UnsupportedError as error:
            inside = "" if frame.is_own else f"its {node.op_type}: "
            raise RefusedError(f"{label}: {inside}{error}") from None
        except (*FAILURES, onnx.checker.ValidationError) as error:
            if not frame.is_own:
                raise
            known = (scope[x] for x in node.input if scope.get(x, _REFUSED) is not _REFUSED)
            given = ", ".join(map(_type_text, known))
            why = re.split(r"\n|\. Use \.astype", str(error).strip())[0]
            raise InvalidInputError(f"{label}{given and ' of '}{given}: {why}") from error

    def _node(self, node: Node, frame: Frame, scope: Any, musts: list[bool]) -> list[Any]:
        self._count += 1
        if self._count > _MAX_NODES:
            raise InvalidInputError(
                f"it has more than {_MAX_NODES:,} nodes once its functions are inlined"
            )
        if missing := [name for name in graphs.reads(node) if name not in scope]:
            raise ValueError(f"nothing gives {missing[0]}")
        node, args = self._resolved(node, frame), [scope[name] for name in node.input]
        function, schema = graphs.callee(node, self._functions), None
        if function is None:
            schema = _schema(node, frame.opsets)
            if rule := self._rule(node, frame, schema):
                return self._by_rule(rule, node, schema, frame, scope, musts)
            for each in node.attribute:
                rules.check_choice(each.name, _value(each), ops.CHOICES.get(each.name, ()))
            if any(arg is _REFUSED for arg in args):
                return [_REFUSED] * len(node.output)
        return self._call(node, function, schema, frame, args, musts)

    @staticmethod
    def _resolved(node: Node, frame: Frame) -> Node:
        """With the attributes that it takes from the call of its function."""
        if not any(each.ref_attr_name for each in node.attribute):
            return node
        copy = Node()
        copy.CopyFrom(node)
        del copy.attribute[:]
        for each in node.attribute:
            if found := frame.attributes.get(each.ref_attr_name) if each.ref_attr_name else each:
                copy.attribute.append(found)
                copy.attribute[-1].name = each.name
        return copy

    @staticmethod
    def _rule(node: Node, frame: Frame, schema: defs.OpSchema | None) -> Rule | None:
        """None if the op is to be run by its schema's body."""
        rule = graphs.rule_for(node, frame.opsets)
        if rule is None and not _has_body(schema):
            raise UnsupportedError(ops.WHY_NOT.get(node.op_type, "ttc has no rule for this op"))
        if schema is None:
            return rule
        if rule and schema.since_version > rules.NEWEST_OPSET:
            raise UnsupportedError(f"ttc knows it only up to opset {rules.NEWEST_OPSET}")
        if unknown := [each.name for each in node.attribute if each.name not in schema.attributes]:
            raise UnsupportedError(f"ttc does not know the attribute {unknown[0]}")
        if frame.is_own and not schema.deprecated and not any(graphs.subgraphs(node)):
            context = onnx.checker.C.CheckerContext()
            context.ir_version, context.opset_imports = onnx.IR_VERSION, dict(frame.opsets)
            plain = Node(
                **{key.name: x for key, x in node.ListFields()} | {"domain": schema.domain}
            )
            onnx.checker.check_node(plain, context)
        return rule

    def _call(
        self,
        node: Node,
        function: onnx.FunctionProto | None,
        schema: defs.OpSchema | None,
        frame: Frame,
        args: list[Any],
        musts: list[bool],
    ) -> list[Any]:
        callers = (frame.label(node),)
        if function is None:
            assert schema is not None
            function = self._body(node, schema, frame.opsets[schema.domain], args)
        elif any(function is each for each in self._calls):
            raise UnsupportedError(f"{function.name} calls itself")
        else:
            declared = {*function.attribute, *graphs.names(function.attribute_proto)}
            if unknown := set(graphs.names(node.attribute)) - declared:
                raise UnsupportedError(f"ttc does not know the attribute {min(unknown)}")
        attributes = {each.name: each for each in function.attribute_proto}
        attributes |= self._attributes(node, schema)
        opsets = {**frame.opsets, **graphs.opsets_of(function)}
        inner = Frame(opsets, attributes, callers, is_own=schema is None)
        self._calls.append(function)
        try:
            return self._graph(function, inner, {}, musts, *args)
        finally:
            self._calls.pop()

    @staticmethod
    def _body(node: Node, schema: defs.OpSchema, opset: int, args: list[Any]) -> onnx.FunctionProto:
        """What the standard says that the op means."""
        versions = (
            schema.context_dependent_function_opset_versions or schema.function_opset_versions
        )
        version = max((n for n in versions if n <= opset), default=min(versions))
        if schema.has_context_dependent_function:
            types = [_type_proto(arg).SerializeToString() for arg in args]
            build = schema.get_context_dependent_function_with_opset_version
            data = build(version, node.SerializeToString(), types)
        else:
            data = schema.get_function_with_opset_version(version)
        if not (body := onnx.FunctionProto.FromString(data)).node:
            raise UnsupportedError("ONNX does not define it for these attributes and inputs")
        # A body need not make the outputs that the node leaves out.
        body.output[:] = [x if y else "" for x, y in zip(body.output, node.output, strict=False)]
        return body

    @staticmethod
    def _attributes(node: Node, schema: defs.OpSchema | None) -> dict[str, onnx.AttributeProto]:
        every = schema.attributes.items() if schema else ()
        defaults = {name: each.default_value for name, each in every if each.default_value.type}
        return defaults | {each.name: each for each in node.attribute}

    def _by_rule(
        self,
        rule: Rule,
        node: Node,
        schema: defs.OpSchema | None,
        frame: Frame,
        scope: Any,
        musts: list[bool],
    ) -> list[Any]:
        attributes = {name: _value(x) for name, x in self._attributes(node, schema).items()}
        rule.check(attributes)
        inner = {name: x for name, x in attributes.items() if isinstance(x, onnx.GraphProto)}
        if any(scope[name] is _REFUSED for name in graphs.reads(node)):
            self._survey(list(inner.values()), frame, scope)
            return [_REFUSED] * len(node.output)
        for name, graph in inner.items():
            attributes[name] = partial(self._graph, graph, frame, scope, musts)
        special = {"outputs": len(node.output), "node": node}
        attributes |= {name: x for name, x in special.items() if name in rule.named}
        args = [scope[name] for name in node.input]
        while args and args[-1] is None:
            args.pop()

        def call() -> list[Any]:
            given = (_argument(rule.input(n), node.input[n], x) for n, x in enumerate(args))
            results = rule.function(*given, **attributes)
            results = list(results) if isinstance(results, tuple) else [results]
            if any(node.output[len(results) :]):
                raise UnsupportedError(f"ttc gives only {len(results)} of its outputs")
            return results[: len(node.output)]

        results = call()
        read = [x for n, x in enumerate(args) if x is not None and rule.input(n).use != Use.TYPE]
        if not inner and rules.is_constant(read) and not rules.is_constant(results):
            taken, given = (sum(x.size for x in jax.tree.leaves(y)) for y in (read, results))
            if any(musts) or given <= max(taken, _FOLDED_ELEMENTS):
                with jax.core.eval_context():
                    return list(jax.tree.map(np.asarray, call()))
        return results

    def _survey(self, inner: list[onnx.GraphProto], frame: Frame, scope: Any) -> None:
        """Finds what else is unsupported in subgraphs that cannot be run."""
        refused = list[str]()
        for graph in inner:
            try:
                self._graph(graph, frame, scope, (), *[_REFUSED] * len(graph.input))
            except RefusedError as error:
                refused += error.args
        if refused:
            raise RefusedError(*refused)


def _argument(parameter: rules.Parameter, name: str, value: Any) -> Any:
    if value is None:
        return None
    if parameter.use is Use.CONSTANT:
        if not rules.is_constant(value):
            raise UnsupportedError(
                f"its {parameter.name} ({name}) depends on the data of the inputs, "
                "and ttc needs it when it compiles"
            )
        return parameter.read(value)
    return jax.tree.map(jnp.asarray, value) if parameter.use is Use.TRACED else value
