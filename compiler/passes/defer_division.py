"""Divides a softmax by its sum after the product that uses it, rather than before.

Expects `@main` in the graph dialect. Leaves the sum and the product independent of each other, so
that they share one pass over the scores, and fewer elements are divided.

    contract(div(exp(s), broadcast(sum)), v)   =>   div(contract(exp(s), v), broadcast(sum))
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.analysis.indexing import names
from ttc.compiler.graphs import Replacement
from ttc.dialects import graph, program
from ttc.dialects.index import Expr


def _map(value: SSAValue, fn: str) -> graph.MapOp | None:
    op = value.owner
    return op if isinstance(op, graph.MapOp) and op.fn.data == fn else None


def _beneath_conversions(value: SSAValue) -> SSAValue:
    while (op := _map(value, "convert")) and graph.dtype_of(op.args[0]) in ("bf16", "f32"):
        value = op.args[0]
    return value


def _is_sum_of(op: Operation | object, terms: SSAValue) -> bool:
    """Only then is every quotient at most 1, so that the new product cannot overflow sooner."""
    while isinstance(op, graph.ViewOp) or (isinstance(op, graph.MapOp) and op.fn.data == "convert"):
        op = op.operands[0].owner
    return isinstance(op, graph.ReduceOp) and _beneath_conversions(op.source) is terms


def _defer(op: graph.ContractOp, side: int) -> bool:
    operand, letters, out = op.operands[side], op.letters[side], op.letters[2]
    quotient = _map(_beneath_conversions(operand), "div")
    if quotient is None or not (operand.has_one_use() and quotient.result.has_one_use()):
        return False
    terms, view = quotient.args[0], quotient.args[1].owner
    power = _map(terms, "exp")
    if not (power and isinstance(view, graph.ViewOp) and _is_sum_of(view, terms)):
        return False
    shifted = _map(power.args[0], "sub") is not None
    access, shape = view.access.data, graph.shape_of(op.result)
    used = [
        c for c, dim in zip(letters, access.domain, strict=True) if dim.key in names(access.exprs)
    ]
    if not shifted or view.indices or access.guard or not set(used) <= set(out):
        return False
    if math.prod(shape) > math.prod(graph.shape_of(operand)):
        return False

    def index(point: list[Expr]) -> tuple[Expr, ...]:
        return access.at([point[out.index(c)] if c in out else Expr() for c in letters])[0]

    new = Replacement(op)
    operands = list(op.operands)
    operands[side] = new.convert(terms, graph.dtype_of(operand))
    product = new.add(graph.ContractOp, operands, shape, "f32", spec=op.spec)
    total = new.convert(new.view(view.source, shape, index), "f32")
    remarks.add(op, "the softmax is divided after this product")
    new.finish(new.add(graph.MapOp, [product, total], shape, "f32", fn="div"))
    return True


@dataclass(frozen=True)
class DeferDivisionPass(ModulePass):
    name = "defer-division"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for inner in list(program.main_block(op).walk()) if self.opt_level else ():
            if isinstance(inner, graph.ContractOp) and not _defer(inner, 0):
                _defer(inner, 1)
