"""Builds regions, and emits the graph ops that may have them: control flow and scatters."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import cast

from xdsl.ir import Block, Operation, Region

from ttc.compiler.frontend import folding
from ttc.compiler.frontend.builder import (
    Node,
    access_of,
    argument,
    current,
    iota,
    mapped,
    node_of,
    point,
    read,
    use,
    view,
)
from ttc.dialects import graph, index
from ttc.dialects.index import Expr
from ttc.dialects.syntax import Op, Property

Body = Callable[[list[Node]], Sequence[Node]]


@dataclass(frozen=True)
class Traced:
    """A region that no op owns yet."""

    region: Region
    arguments: list[Node]
    results: Sequence[Node]
    nodes: list[Node]
    """The results of its pure ops, in order."""

    @property
    def is_elementwise(self) -> bool:
        kinds = graph.ConstantOp, graph.IotaOp, graph.MapOp, graph.ViewOp, graph.YieldOp
        return all(isinstance(op, kinds) for op in self.region.ops)

    def inline(self, arguments: Sequence[Node]) -> list[Node]:
        """Emit an elementwise region again on `arguments`, so that what is constant folds."""
        new, builder = dict(zip(self.arguments, arguments, strict=True)), current()
        outer = builder.location
        for node in self.nodes:
            op = use(node).owner
            assert isinstance(op, Operation)
            builder.location = op.location
            new[node] = _again(op, node, tuple(new.get(arg, arg) for arg in node.args))
        builder.location = outer
        return [new.get(result, result) for result in self.results]


def _again(op: Operation, node: Node, args: tuple[Node, ...]) -> Node:
    if isinstance(op, graph.IotaOp):
        return iota(node.shape, op.access.data.index[0])
    if isinstance(op, graph.ViewOp):
        at, guard = op.access.data.at(point(node.shape), lambda n, at: read(args[cast(int, n)], at))
        fill = folding.literal(op.fill.data if op.fill else "0", node.dtype)
        return view(args[0], node.shape, at, guard, Node((), node.dtype, data=fill))
    return mapped(node.fn, args, node.dtype) if isinstance(op, graph.MapOp) else node


def trace(body: Body, like: Sequence[Node] = ()) -> Traced:
    """Build `body` as a region, whose arguments have the types of `like`."""
    builder = current()
    outer = builder.block, builder.emitted
    builder.block, builder.emitted = Block(), {}
    try:
        arguments = [argument(node.shape, node.dtype) for node in like]
        results = body(arguments)
        builder.append(graph.YieldOp.make([use(result) for result in results]))
        return Traced(Region(builder.block), arguments, results, list(builder.emitted.values()))
    finally:
        builder.block, builder.emitted = outer


def emit_with_regions(
    kind: type[Op],
    operands: Sequence[Node],
    like: Sequence[Node],
    regions: Sequence[Traced],
    **given: Property | None,
) -> list[Node]:
    """Emit an op whose results have the types of `like`."""
    types = [graph.tensor_type(node.shape, node.dtype) for node in like]
    op = kind.make([use(node) for node in operands], types, [r.region for r in regions], **given)
    current().append(op)
    return [node_of(result) for result in op.results]


def scatter(
    targets: Sequence[Node],
    updates: Sequence[Node],
    at: Sequence[Expr],
    guard: Sequence[Expr] = (),
    combine: Body | None = None,
    unique: bool = False,
) -> list[Node]:
    shape, guard = updates[0].shape, index.unproven(guard)
    if 0 in shape + targets[0].shape or any(bound.high < 0 for bound in guard):
        return list(targets)
    if not (guard or combine) and shape == targets[0].shape and list(at) == point(shape):
        return list(updates)
    operands = [*targets, *updates]
    access, tensors = access_of(shape, at, guard, len(operands))
    regions = [trace(combine, [Node((), node.dtype) for node in operands])] if combine else []
    operands += tensors
    return emit_with_regions(
        graph.ScatterOp, operands, targets, regions, access=access, unique=unique
    )
