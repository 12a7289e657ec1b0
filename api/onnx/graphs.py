"""What can be told from a graph without running it."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import onnx

from ttc.onnx import rules
from ttc.onnx.rules import Use

Node: TypeAlias = onnx.NodeProto
Graph: TypeAlias = onnx.GraphProto | onnx.FunctionProto
Opsets = Mapping[str, int]
Functions = Mapping[tuple[str, str, str], onnx.FunctionProto]


def domain_of(holder: Any) -> str:
    return "" if holder.domain == "ai.onnx" else str(holder.domain)


def op_of(node: Node) -> str:
    return f"{domain_of(node)}.{node.op_type}".removeprefix(".")


def label(node: Node) -> str:
    """A node without a name goes by that of its result."""
    return f"{node.name or next(filter(None, node.output), '')} ({op_of(node)})"


def modules_of(node: Node, label: str) -> str:
    """With slashes between. Dynamo's exporter notes them, and others name a node after them.

    The note is `['', 'layer', 'layer.0', 'matmul']`, and such a name `/layer.0/MatMul`.
    """
    notes = {each.key: each.value for each in node.metadata_props}
    if scopes := re.findall("'([^']*)'", str(notes.get("pkg.torch.onnx.name_scopes", "")))[:-1]:
        return str(scopes[-1].replace(".", "/"))
    return re.sub(r"\.(?=\d)", "/", label.partition(" (")[0]).rpartition("/")[0]


def opsets_of(holder: onnx.ModelProto | onnx.FunctionProto) -> dict[str, int]:
    return {domain_of(each): each.version for each in holder.opset_import}


def functions_of(model: onnx.ModelProto) -> Functions:
    return {(each.domain, each.name, each.overload): each for each in model.functions}


def callee(node: Node, functions: Functions) -> onnx.FunctionProto | None:
    return functions.get((node.domain, node.op_type, node.overload))


def rule_for(node: Node, opsets: Opsets) -> rules.Rule | None:
    return rules.find(op_of(node), opsets.get(domain_of(node), 1))


def names(ports: Sequence[Any]) -> list[str]:
    """A graph's inputs and outputs have types, and a function's only names."""
    return [getattr(port, "name", port) for port in ports]


def subgraphs(node: Node) -> Iterator[onnx.GraphProto]:
    return (each.g for each in node.attribute if each.HasField("g"))


def nested(graph: Graph) -> Iterator[Graph]:
    yield graph
    for node in graph.node:
        for inner in subgraphs(node):
            yield from nested(inner)


def defined(graph: Graph) -> set[str]:
    made = (name for node in graph.node for name in node.output)
    return {*names(graph.input), *names(getattr(graph, "initializer", ())), *made}


def reads(node: Node) -> list[str]:
    """Its inputs, and what its subgraphs take from around them."""
    found = list(node.input)
    for graph in subgraphs(node):
        own, inner = defined(graph), (name for each in graph.node for name in reads(each))
        found += [name for name in (*inner, *names(graph.output)) if name not in own]
    return list(filter(None, found))


def _static(node: Node, makers: Mapping[str, Node]) -> Node:
    """PyTorch exports `x[mask] = number` by way of shapes that depend on the mask."""

    def through(name: str, op: str, *perms: list[int]) -> str:
        maker = makers.get(name)
        if maker is None or op_of(maker) != op or not maker.input:
            return ""
        return str(maker.input[0]) * all(list(x.ints) in perms for x in maker.attribute if perms)

    if op_of(node) != "ScatterND" or len(node.input) != 3:
        return node
    x, indices, updates = node.input
    mask = through(through(indices, "Transpose", [1, 0]), "NonZero")
    value = through(through(updates, "Reshape") or updates, "Expand")
    if not (mask and value):
        return node
    ports = {"input": [x, mask, value], "output": node.output, "attribute": node.attribute}
    return Node(name=node.name, op_type=rules.MASKED_FILL, **ports)


def ordered(graph: Graph) -> list[Node]:
    """The nodes that the outputs need, each after those it reads, and otherwise as stored."""
    given = {name: node for node in graph.node for name in node.output if name}
    nodes = [_static(node, given) for node in graph.node]
    makers = {name: n for n, node in enumerate(nodes) for name in node.output if name}
    if len(makers) < sum(bool(name) for node in nodes for name in node.output):
        twice = next(x for n, node in enumerate(nodes) for x in node.output if x and makers[x] != n)
        raise ValueError(f"two nodes give {twice}")
    sources = [[makers[name] for name in reads(node) if name in makers] for node in nodes]

    def after_sources(roots: list[int]) -> dict[int, None]:
        done: dict[int, None] = {}
        begun, pending = set[int](), roots[::-1]
        while pending:
            at = pending[-1]
            if at in done or not (missing := [n for n in sources[at] if n not in done]):
                done[pending.pop()] = None
            elif at in begun:
                raise ValueError(f"{label(nodes[at])} depends on itself")
            else:
                begun.add(at)
                pending += missing
        return done

    live = after_sources([makers[name] for name in names(graph.output) if name in makers])
    return [nodes[n] for n in after_sources(sorted(live))]


class Demands:
    """Finds the values that must be constants, as a shape must, and those that had better be."""

    def __init__(self, functions: Functions) -> None:
        self._functions = functions
        self._of_functions: dict[int, dict[str, Use]] = {}

    def of(self, graph: Graph, opsets: Opsets, results: Sequence[bool] = ()) -> dict[str, Use]:
        """`results` says which of the outputs must be."""
        wanted = zip(names(graph.output), results, strict=False)
        found = {name: Use.CONSTANT for name, must in wanted if must}
        for node in reversed(ordered(graph)):
            musts = [found.get(name) is Use.CONSTANT for name in node.output]
            uses = list(zip(node.input, self._uses(node, opsets), strict=False))
            uses += [x for g in subgraphs(node) for x in self.of(g, opsets, musts).items()]
            for name, use in uses:
                if use is Use.CONSTANT or (any(musts) and use is not Use.TYPE):
                    found[name] = Use.CONSTANT
                elif use is Use.BEST_CONSTANT:
                    found.setdefault(name, use)
        return found

    def _uses(self, node: Node, opsets: Opsets) -> list[Use]:
        if function := callee(node, self._functions):
            if (key := id(function)) not in self._of_functions:
                self._of_functions[key] = {}
                self._of_functions[key] = self.of(function, opsets_of(function))
            return [self._of_functions[key].get(name, Use.TRACED) for name in function.input]
        rule = rule_for(node, opsets)
        return [rule.input(n).use if rule else Use.TRACED for n in range(len(node.input))]
