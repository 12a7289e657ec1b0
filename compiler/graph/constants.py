"""Which values of the graph depend on no argument."""

from xdsl.ir import Operation, SSAValue

from ttc.compiler.backend.recipes import can_follow
from ttc.compiler.graph.indexing import FREE_OPS, HEAVY_OPS
from ttc.dialects import graph

_EVALUATED = (*FREE_OPS, *HEAVY_OPS, graph.MapOp, graph.CopyOp)


def is_ours(op: object) -> bool:
    """Whether it is a weight that may be stored in any way."""
    return isinstance(op, graph.WeightOp) and not op.pinned


class Constants:
    """`value in Constants()`. Ops may be added meanwhile, but none may get other operands."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, bool] = {}
        self._external: set[SSAValue] = set()
        self._per_partition: set[SSAValue] = set()

    def __contains__(self, value: SSAValue) -> bool:
        known, todo = self._known, [value]
        while todo:
            top, op = todo[-1], todo[-1].owner
            if top in known:
                todo.pop()
            elif not isinstance(op, _EVALUATED):
                known[top] = is_ours(op)
                if isinstance(op, graph.WeightOp) and op.external:
                    self._external.add(top)
                if isinstance(op, graph.WeightOp) and op.per_partition:
                    self._per_partition.add(top)
            elif any(known.get(operand) is False for operand in op.operands):
                known[top] = False
            elif unknown := [operand for operand in op.operands if operand not in known]:
                todo.append(unknown[0])
            else:
                known[top] = self._can_be_made(op, top)
        return known[value]

    def _can_be_made(self, op: Operation, value: SSAValue) -> bool:
        """What depends on an external parameter needs a recipe, which is one for all partitions."""
        for kind in (self._external, self._per_partition):
            if not kind.isdisjoint(op.operands):
                kind.add(value)
        return value not in self._external or (can_follow(op) and value not in self._per_partition)


def sources(value: SSAValue) -> list[Operation]:
    """The ops that make a constant, each after its operands."""
    done: dict[Operation, None] = {}
    todo = [value.owner]
    while todo:
        op = todo[-1]
        assert isinstance(op, Operation)
        if waiting := [each.owner for each in op.operands if each.owner not in done]:
            todo += waiting
        else:
            done[op] = None
            todo.pop()
    return list(done)
