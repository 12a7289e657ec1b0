"""Which values may be the same buffer when the model runs.

Control flow copies nothing. A branch or a loop of no trips gives back the buffer that it was given,
and one buffer may come out of it as several results.
"""

import math
from collections import defaultdict
from collections.abc import Container, Iterable, Iterator

from xdsl.ir import Operation, SSAValue

from ttc.dialects import graph

Buffers = frozenset[SSAValue]
"""Each is named by the value that first holds it."""


class Aliases:
    """Learns of the ops of a function in order, each after its regions."""

    def __init__(self, function: Operation) -> None:
        self._order = {op: position for position, op in enumerate(function.walk())}
        self._buffers: dict[SSAValue, Buffers] = {}
        self._holders: dict[SSAValue, list[SSAValue]] = defaultdict(list)

    def buffers(self, value: SSAValue) -> Buffers:
        return self._buffers.get(value) or frozenset([value])

    def _set(self, value: SSAValue, buffers: Buffers) -> None:
        self._buffers[value] = buffers
        for buffer in buffers:
            self._holders[buffer].append(value)

    def _joined(self, values: Iterable[SSAValue]) -> Buffers:
        return frozenset().union(*map(self.buffers, values))

    def add_case(self, op: graph.CaseOp) -> None:
        for result, *given in zip(op.outputs, *map(graph.yielded, op.regions), strict=True):
            self._set(result, self._joined(given))

    def add_loop(self, op: graph.WhileOp, exclusive: Container[SSAValue]) -> None:
        """The `exclusive` arguments of its body share their buffers with nothing, in any trip."""
        arguments = [arg for arg in op.body.args if arg not in exclusive]
        shared = set[SSAValue](arguments)
        carried: dict[SSAValue, Buffers] = {a: self.buffers(op.initial[a.index]) for a in arguments}

        def after_a_trip(position: int) -> Buffers:
            buffers = self.buffers(graph.yielded(op.body)[position])
            return (buffers - shared).union(*(carried[arg] for arg in buffers & shared))

        while grown := [a for a in arguments if not after_a_trip(a.index) <= carried[a]]:
            carried.update({arg: carried[arg] | after_a_trip(arg.index) for arg in grown})
        runs = op.trips is not None and op.trips.data > 0
        for arg in arguments:
            self._set(op.outputs[arg.index], after_a_trip(arg.index) if runs else carried[arg])

    def is_last_use(self, op: Operation, position: int) -> bool:
        """Whether nothing else can read the buffer of this operand, from `op` on."""
        buffers = self.buffers(op.operands[position])
        loop = next((o for o in _around(op) if isinstance(o, graph.WhileOp)), None)
        if loop is not None and not all(loop.is_ancestor(buffer.owner) for buffer in buffers):
            return False
        values = {value for buffer in buffers for value in (buffer, *self._holders[buffer])}
        uses = ((use.operation, use.index) for value in values for use in value.uses)
        return not any(use != (op, position) and self._may_follow(use[0], op) for use in uses)

    def _position(self, op: Operation) -> float:
        """Ops may be inserted meanwhile, before those that were there."""
        if op in self._order or op.next_op is None:
            return self._order[op]
        return math.ceil(self._position(op.next_op)) - 0.5

    def _may_follow(self, later: Operation, op: Operation) -> bool:
        if self._position(later) < self._position(op):
            return False
        branches = {o.parent_op(): o.parent for o in (op, *_around(op))}
        return not any(
            isinstance(case := o.parent_op(), graph.CaseOp)
            and branches.get(case, o.parent) is not o.parent
            for o in (later, *_around(later))
        )


def _around(op: Operation) -> Iterator[Operation]:
    while (parent := op.parent_op()) is not None:
        yield (op := parent)
