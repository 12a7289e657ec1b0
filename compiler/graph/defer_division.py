"""Divides a softmax by its sum after the product that uses it, rather than before.

Expects `@main` in the graph dialect. Leaves the sum and the product independent of each other, so
that they share one pass over the scores, and fewer elements are divided.

It holds for `e = exp(s - max(s))` with the maximum and the sum taken over the same `n` elements:
then no term exceeds 1, and the sum is at least 1. The terms are scaled by a power of two `c <= 1/n`
so that their product is no greater than `v`, except at fast precision.

    contract(div(e, sum(e)), v)   =>   div(contract(c * e, v), sum(c * e))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.graph import indexing
from ttc.compiler.graph.builder import Replacement
from ttc.compiler.graph.indexing import Index
from ttc.dialects import elements, graph, program
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import Op

_LONGEST_CHAIN = 6  # An index can double with each view.


def _map(value: SSAValue, fn: str) -> graph.MapOp | None:
    op = value.owner
    return op if isinstance(op, graph.MapOp) and op.fn.data == fn else None


def _chain(value: SSAValue) -> tuple[list[Operation], SSAValue]:
    """The conversions and plain views that end in `value`, last first, and what they start from."""
    ops: list[Operation] = []
    while isinstance(op := value.owner, graph.ViewOp | graph.MapOp) and len(op.operands) == 1:
        keeps = (
            not op.access.data.guard if isinstance(op, graph.ViewOp) else op.fn.data == "convert"
        )
        keeps = keeps and graph.dtype_of(op.operands[0]) in ("bf16", "f32")
        if not keeps or len(ops) == _LONGEST_CHAIN:
            break
        ops.append(op)
        value = op.operands[0]
    return ops, value


def _follow(chain: list[Operation], index: Index) -> Index:
    for op in chain:
        index = indexing.follow(op, index)[0] if isinstance(op, graph.ViewOp) else index
    return index


def _element(value: SSAValue, index: Index) -> tuple[SSAValue, Index]:
    """Where an element comes from unchanged, through plain views and widenings."""
    for op in _chain(value)[0]:
        if isinstance(op, graph.ViewOp):
            value, index = op.source, indexing.follow(op, index)[0]
        elif graph.dtype_of(op.results[0]) == "f32":
            value = op.operands[0]
        else:
            break
    return value, index


def _reduces(fn: str, whole: SSAValue, terms: SSAValue, point: Index) -> list[int]:
    """The dimensions over which `whole` is the reduction `fn` of `terms`, repeated along them."""
    steps, reduced = _chain(whole)
    if not isinstance(op := reduced.owner, graph.ReduceOp) or op.fn.data != fn:
        return []
    # A rounded sum is near enough, but a maximum that is rounded down is no bound.
    narrows = any(graph.dtype_of(step.results[0]) == "bf16" for step in steps)
    if fn == "max" and narrows and graph.dtype_of(_element(terms, point)[0]) != "bf16":
        return []
    same = graph.shape_of(op.source) == graph.shape_of(terms)
    same = same and _element(op.source, point) == _element(terms, point)
    kept = tuple(part for dim, part in enumerate(point) if dim not in op.dims)
    return op.dims if same and _follow(steps, point) == kept else []


def _softmax(quotient: graph.MapOp) -> list[int]:
    """The dimensions along which `quotient` is a softmax."""
    (terms, total), shape = quotient.args, graph.shape_of(quotient.result)
    power = _map(terms, "exp")
    shifted = _map(power.args[0], "sub") if power else None
    if shifted is None:
        return []
    point = tuple(var(f"d{dim}", size) for dim, size in enumerate(shape))
    dims = _reduces("max", shifted.args[1], shifted.args[0], point)
    return dims if dims == _reduces("add", total, terms, point) else []


def _scaled(new: Replacement, terms: SSAValue, count: int) -> SSAValue:
    shape, dtype = graph.shape_of(terms), graph.dtype_of(terms)
    literal = elements.literal(2.0 ** -(count - 1).bit_length(), dtype)
    scale = new.add(graph.ConstantOp, (), shape, dtype, value=literal)
    return new.add(graph.MapOp, [terms, scale], shape, dtype, fn="mul")


def _defer(op: graph.ContractOp, side: int, fast: bool) -> bool:
    operand, letters, out = op.operands[side], op.letters[side], op.letters[2]
    chain, start = _chain(operand)
    quotient, shape = _map(start, "div"), graph.shape_of(op.result)
    dims = _softmax(quotient) if quotient else []
    if not (quotient and dims):
        return False
    if not all(step.results[0].has_one_use() for step in (quotient, *chain)):
        return False

    def index(point: Sequence[Expr]) -> Index:
        summed = {letter: var(letter, size) for letter, size in op.summed.items()}
        at = _follow(chain, tuple(point[out.index(c)] if c in out else summed[c] for c in letters))
        return tuple(part for dim, part in enumerate(at) if dim not in dims)

    used = indexing.names(index([var(f"d{dim}", size) for dim, size in enumerate(shape)]))
    if op.summed.keys() & used or math.prod(shape) > math.prod(graph.shape_of(operand)):
        return False
    new, terms, sizes = Replacement(op), quotient.args[0], graph.shape_of(start)
    if not fast:
        terms = _scaled(new, terms, math.prod(sizes[dim] for dim in dims))
    kept = tuple(size for dim, size in enumerate(sizes) if dim not in dims)
    total = new.add(graph.ReduceOp, [new.convert(terms, "f32")], kept, "f32", fn="add", over=dims)
    for step in reversed(chain):
        assert isinstance(step, Op)
        [old] = step.results
        terms = new.add(
            type(step), [terms], graph.shape_of(old), graph.dtype_of(old), **step.properties
        )
    operands = [terms if position == side else v for position, v in enumerate(op.operands)]
    product = new.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
    remarks.add(op, "the softmax is divided after this product")
    divisor = new.view(total, shape, index)
    new.finish(new.add(graph.MapOp, [product, divisor], shape, "f32", fn="div"))
    return True


@dataclass(frozen=True)
class DeferDivisionPass(ModulePass):
    name = "defer-division"
    opt_level: int = 2
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        fast = self.precision == "fast"
        for inner in list(program.main_block(op).walk()) if self.opt_level else ():
            if isinstance(inner, graph.ContractOp) and not _defer(inner, 0, fast):
                _defer(inner, 1, fast)
