"""The least and the greatest value that each tensor of integers may hold."""

import math
from itertools import product

from xdsl.ir import BlockArgument, Operation, OpResult, SSAValue

from ttc.compiler.graph.builder import number_of, operands_of
from ttc.dialects import elements, graph
from ttc.dialects.graph import dtype_of, shape_of

Range = tuple[int, int]


def induction(loop: graph.WhileOp, position: int) -> range | None:
    """The values of a carried counter, from the first trip to after the last."""
    counter, start = loop.body.args[position], number_of(loop.initial[position])
    if loop.trips is None or start is None or dtype_of(counter) not in elements.INTEGERS:
        return None
    stepped = graph.yielded(loop.body)[position]
    added, taken = operands_of(stepped, "add"), operands_of(stepped, "sub")
    for pair, sign in ((added, 1), (added[::-1], 1), (taken, -1)):
        if pair and pair[0] is counter and (step := int(number_of(pair[1]) or 0) * sign):
            values = range(int(start), int(start) + step * (loop.trips.data + 1), step)
            least, greatest = elements.limits(dtype_of(counter))
            return values if least <= values[-1] <= greatest else None
    return None


def hull(*ranges: Range) -> Range:
    return min(low for low, _ in ranges), max(high for _, high in ranges)


def decided(fn: str, a: Range, b: Range) -> bool | None:
    """The result of a comparison, if the ranges leave only one."""
    if fn in ("eq", "ne"):
        return fn == "ne" if a[1] < b[0] or b[1] < a[0] else None
    a, b = (a, b) if fn in ("lt", "ge") else (b, a)
    is_less = True if a[1] < b[0] else False if a[0] >= b[1] else None
    return None if is_less is None else is_less == (fn in ("lt", "gt"))


def _of_function(fn: str, a: Range, b: Range, bits: int) -> Range | None:
    """On unbounded integers."""
    match fn:
        case "add":
            return a[0] + b[0], a[1] + b[1]
        case "sub":
            return a[0] - b[1], a[1] - b[0]
        case "mul":
            return hull(*((x * y, x * y) for x, y in product(a, b)))
        case "max":
            return max(a[0], b[0]), max(a[1], b[1])
        case "min":
            return min(a[0], b[0]), min(a[1], b[1])
        case "div" if b[0] > 0:
            return min(0, -(-a[0] // b[0])), max(0, a[1] // b[0])
        case "rem" if b[0] > 0:
            return max(min(0, a[0]), 1 - b[1]), min(max(0, a[1]), b[1] - 1)
        case "and" if max(a[0], b[0]) >= 0:
            return 0, min(high for low, high in (a, b) if low >= 0)
        case "or" | "xor" if min(a[0], b[0]) >= 0:
            return 0, (1 << max(a[1], b[1]).bit_length()) - 1
        case "shl" | "shr" if 0 <= b[0] <= b[1] < bits:
            ends = (x << y if fn == "shl" else x >> y for x, y in product(a, b))
            return hull(*((end, end) for end in ends))
    return None


class Ranges:
    """Ask in the order of the ops, so that a long chain is not followed by recursion."""

    def __init__(self) -> None:
        self._known: dict[SSAValue, Range] = {}

    def __call__(self, value: SSAValue) -> Range:
        if value not in self._known:
            least, greatest = map(int, elements.limits(dtype_of(value)))
            found = self._derived(value)
            fits = found is not None and least <= found[0] and found[1] <= greatest
            self._known[value] = found if found and fits else (least, greatest)
        return self._known[value]

    def _derived(self, value: SSAValue) -> Range | None:
        op = value.owner if isinstance(value.owner, Operation) else value.owner.parent_op()
        match op:
            case graph.WhileOp():
                assert isinstance(value, BlockArgument | OpResult)
                if (values := induction(op, value.index)) is None:
                    return None
                ends = values[-1:] if isinstance(value, OpResult) else values[:-1] or values
                return hull((ends[0], ends[0]), (ends[-1], ends[-1]))
            case graph.ConstantOp():
                return int(op.value.data), int(op.value.data)
            case graph.IotaOp():
                [index] = op.access.data.index
                return index.low, index.high
            case graph.CopyOp():
                return self(op.source)
            case graph.ViewOp():
                if not op.stays_inside:
                    return None
                if op.fill and op.access.data.guard:
                    return hull(self(op.source), (int(op.fill.data), int(op.fill.data)))
                return self(op.source)
            case graph.ReduceOp():
                count = math.prod(shape_of(op.source)[dim] for dim in op.dims)
                low, high = self(op.source)
                return (low * count, high * count) if op.fn.data == "add" else (low, high)
            case graph.MapOp() if dtype_of(op.args[-1]) not in elements.FLOATS:
                fn, args = op.fn.data, [self(arg) for arg in op.args]
                if fn in ("convert", "bitcast"):
                    return args[0]
                if fn == "select":
                    return hull(*args[1:])
                return _of_function(fn, args[0], args[1], 8 * elements.BYTES[dtype_of(value)])
        return None
