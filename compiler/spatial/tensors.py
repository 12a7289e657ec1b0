"""The buffers of a launch that stands for several, and the memory that each of them is."""

from collections.abc import Collection, Hashable, Sequence

from xdsl.dialects.func import FuncOp
from xdsl.ir import Block, Operation, OpResult, SSAValue

from ttc.compiler.planning import placement
from ttc.compiler.planning.placement import overwritten
from ttc.compiler.spatial.channels import ByteRange, Effect
from ttc.dialects.program import LaunchOp
from ttc.runtime import layout


def offset_of(value: SSAValue) -> int:
    assert isinstance(value, OpResult)
    offsets = value.op.offsets if isinstance(value.op, LaunchOp) else None
    return int(offsets.data[value.index].data) if offsets else 0


def _may_be_alias(value: SSAValue) -> bool:
    """A branch or a loop may give back, or pass on, the buffer of another value."""
    owner = value.owner
    return (
        not isinstance(owner.parent_op(), FuncOp)
        if isinstance(owner, Block)
        else bool(owner.regions)
    )


class Tensors:
    def __init__(self, launches: Sequence[Operation], results: Collection[SSAValue]) -> None:
        """`results` are those of the model."""
        self._results = results
        self._firsts: dict[SSAValue, SSAValue] = {}
        """For each result, the first value that had its buffer."""
        made: dict[Hashable, SSAValue] = {}
        given: dict[SSAValue, bool] = {}
        for op in launches:
            for number, value in enumerate(op.operands):
                first = self._firsts.get(value, value)
                if first not in self._firsts:
                    given[first] = given.get(first, False) or number < overwritten(op)
            for number, value in enumerate(op.results):
                if number < overwritten(op):
                    self._firsts[value] = self._firsts.get(op.operands[number], op.operands[number])
                else:
                    self._firsts[value] = made.setdefault(
                        (self._own_place(value), value.type), value
                    )
        self.overwritten = [value for value, is_overwritten in given.items() if is_overwritten]
        self.read = [value for value, is_overwritten in given.items() if not is_overwritten]
        self.made = list(made.values())
        self.buffers = [*self.overwritten, *self.read, *self.made]
        self._numbers = {value: number for number, value in enumerate(self.buffers)}
        shared = {v.type for v in self.overwritten} & {v.type for v in given if _may_be_alias(v)}
        self._aliases = {value: ByteRange(value.type) for value in given if value.type in shared}

    def _own_place(self, value: SSAValue) -> ByteRange:
        tensor = placement.tensor_of(value)
        # An argument or a result has a buffer of its own, even in L1.
        if not (tensor.l1_grid and isinstance(value, OpResult)) or value in self._results:
            return ByteRange(value)
        return ByteRange(None, offset_of(value), offset_of(value) + layout.l1_bytes(tensor))

    def number(self, value: SSAValue) -> int:
        return self._numbers[self._firsts.get(value, value)]

    def effects(self, launch: Operation) -> list[Effect]:
        read = range(overwritten(launch), len(launch.operands))
        return [
            Effect(self._place(value), writes=n not in read, updates=n < overwritten(launch))
            for n, value in enumerate(placement.tensors_of(launch))
        ]

    def _place(self, value: SSAValue) -> ByteRange:
        first = self._firsts.get(value, value)
        return self._aliases.get(first) or self._own_place(first)
