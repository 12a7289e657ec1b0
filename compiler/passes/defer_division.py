"""Divides a softmax by its sum after the product that uses it, rather than before.

Expects `@main` in the graph dialect. Leaves the sum and the product independent of each other, so
that they share one pass over the scores, and fewer elements are divided.

    contract(div(exp(s), broadcast(sum)), v)   =>   div(contract(exp(s), v), broadcast(sum))
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.analysis import indexing
from ttc.compiler.analysis.indexing import Index
from ttc.compiler.graphs import Replacement
from ttc.dialects import graph, program
from ttc.dialects.index import Expr, var
from ttc.dialects.syntax import Op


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
        if not keeps or graph.dtype_of(op.operands[0]) not in ("bf16", "f32"):
            break
        ops.append(op)
        value = op.operands[0]
    return ops, value


def _softmax(quotient: graph.MapOp) -> graph.ViewOp | None:
    """The broadcast sum of a softmax. Its terms are at most 1, so their product cannot overflow."""
    terms, view = quotient.args[0], quotient.args[1].owner
    power, total = _map(terms, "exp"), _chain(quotient.args[1])[1].owner
    if not (power and _map(power.args[0], "sub") and isinstance(total, graph.ReduceOp)):
        return None
    return view if isinstance(view, graph.ViewOp) and _chain(total.source)[1] is terms else None


def _defer(op: graph.ContractOp, side: int) -> bool:
    operand, letters, out = op.operands[side], op.letters[side], op.letters[2]
    chain, start = _chain(operand)
    quotient, shape = _map(start, "div"), graph.shape_of(op.result)
    if not (quotient and (total := _softmax(quotient))):
        return False
    if not all(step.results[0].has_one_use() for step in (quotient, *chain)):
        return False

    def index(point: Sequence[Expr]) -> Index:
        summed = {letter: var(letter, size) for letter, size in op.summed.items()}
        at = tuple(point[out.index(c)] if c in out else summed[c] for c in letters)
        for step in (*chain, total):
            at = indexing.follow(step, at)[0] if isinstance(step, graph.ViewOp) else at
        return at

    used = indexing.names(index([var(f"d{dim}", size) for dim, size in enumerate(shape)]))
    if op.summed.keys() & used or math.prod(shape) > math.prod(graph.shape_of(operand)):
        return False
    new, terms = Replacement(op), quotient.args[0]
    for step in reversed(chain):
        assert isinstance(step, Op)
        [old] = step.results
        terms = new.add(
            type(step), [terms], graph.shape_of(old), graph.dtype_of(old), **step.properties
        )
    operands = [terms if position == side else v for position, v in enumerate(op.operands)]
    product = new.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
    divisor = new.convert(new.view(total.source, shape, index), "f32")
    remarks.add(op, "the softmax is divided after this product")
    new.finish(new.add(graph.MapOp, [product, divisor], shape, "f32", fn="div"))
    return True


@dataclass(frozen=True)
class DeferDivisionPass(ModulePass):
    name = "defer-division"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in list(program.main_block(op).walk()) if self.opt_level else ():
            if isinstance(inner, graph.ContractOp) and not _defer(inner, 0):
                _defer(inner, 1)
