"""Computes ahead of time what depends only on weights, such as a folded batch norm.

Expects `@main` as canonicalize leaves it. Leaves a weight for each constant that other values need,
and a `graph.initializer` that says how to make its data. A constant that would take much more
memory than its sources is left alone, and so is one that is only a result.

    %0 = graph.map "rsqrt"(%variance)   =>   %0 = graph.weight "hoisted0"()
    %1 = graph.map "mul"(%x, %0)             graph.initializer "hoisted0"() do { ... }
"""

import math
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation, Region, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph import estimates
from ttc.compiler.graph.algebra import unwidened
from ttc.compiler.graph.builder import blocks
from ttc.compiler.graph.constants import Constants, sources
from ttc.compiler.graph.indexing import HEAVY_OPS
from ttc.dialects import elements, graph, program
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.syntax import erase_unused

_SMALL_BYTES = 1 << 20
_MOST_GROWTH = 16  # Of what is computed on the way, over the largest weight or table.


def _bytes(value: SSAValue) -> int:
    narrow = op.narrow if isinstance(op := value.owner, graph.WeightOp) else None
    size = (narrow.data.values.bit_length() - 1) // 8 if narrow else elements.BYTES[dtype_of(value)]
    return math.prod(shape_of(value)) * size


def _is_costly(op: Operation) -> bool:
    is_function = isinstance(op, graph.MapOp) and op.fn.data not in estimates.CHEAP_FUNCTIONS
    return is_function or isinstance(op, HEAVY_OPS)


def _pays(value: SSAValue, ops: list[Operation]) -> bool:
    """Views are folded into weights later, and a mask of places costs less than any tensor."""
    if not isinstance(value.owner, (graph.MapOp, *HEAVY_OPS)) or unwidened(value) is not value:
        return False
    weights = [op.result for op in ops if isinstance(op, graph.WeightOp)]
    is_costly, room = any(map(_is_costly, ops)), max(_SMALL_BYTES, sum(map(_bytes, weights)))
    if dtype_of(value) not in ("bf16", "f32") or not (weights or is_costly):
        return False
    # A float weight may be compressed, and the digits of an integer product must stay exact.
    if not is_costly and all(dtype_of(weight) in elements.INTEGERS for weight in weights):
        return False
    # Programs read bf16 and integers faster than f32.
    widens = dtype_of(value) == "f32" and all(dtype_of(weight) != "f32" for weight in weights)
    largest = max(_bytes(op.results[0]) for op in ops)
    return _bytes(value) <= room and largest <= _MOST_GROWTH * room and (is_costly or not widens)


def _hoist(module: ModuleOp, value: SSAValue, ops: list[Operation], key: str) -> None:
    body, copies = Block(), dict[SSAValue, SSAValue]()
    body.add_ops(op.clone(copies) for op in ops)
    body.add_op(graph.YieldOp.make([copies[value]]))
    module.body.block.add_op(graph.InitializerOp.make((), (), [Region(body)], key=key))
    weight = graph.WeightOp.make((), [value.type], key=key)
    given = (op for op in ops if isinstance(op, graph.WeightOp))
    largest = max(given, key=lambda op: _bytes(op.result), default=None)
    if largest and len(shape_of(value)) > 1:
        weight.inherit(largest)
    remarks.add(ops[-1], "computed ahead of time, because it depends on no argument")
    Rewriter.insert_op(weight, InsertPoint.at_start(program.main_block(module)))
    value.replace_all_uses_with(weight.result)


@dataclass(frozen=True)
class HoistConstantsPass(ModulePass):
    name = "hoist-constants"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main, constants = program.main_block(op), Constants()
        users = (user for block in blocks(main) for user in block.ops if self.opt_level)
        users = (user for user in users if user.results and user.results[0] not in constants)
        todo = [value for user in users for value in user.operands if value in constants]
        seen, chosen = set(todo), []
        for value in (todo := list(dict.fromkeys(todo))):
            if _pays(value, ops := sources(value)):
                chosen.append((value, ops))
            else:
                todo += [each for each in ops[-1].operands if each not in seen]
                seen.update(ops[-1].operands)
        # The later ones go first, while the ops that they copy still have their operands.
        first = sum(isinstance(each, graph.InitializerOp) for each in op.ops)
        chosen.sort(key=lambda pair: -len(pair[1]))
        for number, (value, ops) in enumerate(chosen, first):
            _hoist(op, value, ops, f"hoisted{number}")
        erase_unused(main)
