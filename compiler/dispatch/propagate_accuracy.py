"""Finds the f32 tensors that reach the results only through bf16, however many launches later.

Expects dispatches as form-loops leaves them. Leaves `ends_in_bf16` on their stores, so that a value
gets the same routines and guards whether or not it was fused with its users. A bf16 tensor gets it
if it only goes into arithmetic that ends in bf16: a copy of it then need not keep every bit.

    block.store(%sum, %0)   =>   block.store(%sum, %0) {ends_in_bf16}
"""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue
from xdsl.passes import ModulePass

from ttc.compiler.dispatch.builder import dispatches, precise, stepped, upstream, watched
from ttc.dialects import block, graph
from ttc.dialects.dispatch import DispatchOp, Unit, variants
from ttc.dialects.program import LaunchOp


def _stores(dispatch: DispatchOp) -> list[block.StoreOp]:
    stores = (op for op in dispatch.body.ops if isinstance(op, block.StoreOp))
    return [op for op in stores if graph.dtype_of(op.tensor) in ("bf16", "f32") and not op.in_place]


def _precise_tensors(dispatch: DispatchOp) -> set[SSAValue]:
    stores = (op for op in dispatch.body.ops if isinstance(op, block.StoreOp))
    moved = upstream((op.value for op in stores if not op.ends_in_bf16), _moved)
    exact = {"f32": precise(dispatch) | stepped(dispatch), "bf16": watched(dispatch) | moved}
    loads = (op for op in dispatch.body.ops if isinstance(op, block.LoadOp))
    return {op.tensor for op in loads if op.result in exact.get(graph.dtype_of(op.tensor), ())}


def _moved(op: Operation) -> Sequence[SSAValue]:
    moves = isinstance(op, block.MapOp) and op.fn.data in ("select", "convert", "bitcast")
    return op.operands if moves or isinstance(op, block.BroadcastOp | block.TransposeOp) else ()


@dataclass(frozen=True)
class PropagateAccuracyPass(ModulePass):
    name = "propagate-accuracy"
    opt_level: int = 2
    precision: str = "default"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        if not self.opt_level or self.precision == "highest":
            return
        named = {each.sym_name.data: each for each in dispatches(op, Unit.TILE)}
        launches = (each for each in op.walk() if isinstance(each, LaunchOp))
        callees = {
            each: named[each.program_name] for each in launches if each.program_name in named
        }
        for store in (store for each in set(callees.values()) for store in _stores(each)):
            store.set(ends_in_bf16=True)
        needed = {each: _precise_tensors(each) for each in set(callees.values())}

        def is_exposed(value: SSAValue) -> bool:
            for use in value.uses:
                user = use.operation
                if (
                    not isinstance(user, LaunchOp)
                    or user not in callees
                    or use.index < user.overwritten
                ):
                    return True
                if callees[user].body.block.args[use.index] in needed[callees[user]]:
                    return True
            return False

        # A program that is launched again can expose what an earlier launch of it had spared.
        settled = False
        while not settled:
            settled = True
            for launch, dispatch in reversed(callees.items()):
                given = (*launch.inputs, *launch.outputs[launch.overwritten :])
                tensors = dict[SSAValue, SSAValue](
                    zip(dispatch.body.block.args, given, strict=True)
                )
                for store in _stores(dispatch):
                    if store.ends_in_bf16 and is_exposed(tensors[store.tensor]):
                        store.ends_in_bf16, settled = None, False
                        needed[dispatch] = _precise_tensors(dispatch)
        for first, *others in variants(op).values():
            for other in others:
                for own, store in zip(_stores(first), _stores(other), strict=True):
                    store.set(ends_in_bf16=own.ends_in_bf16)
