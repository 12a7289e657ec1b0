"""Chooses each dispatch's variant, the size of its blocks, and its parts for the cores.

Expects dispatches as place-tensors leaves them. Leaves one variant of each, with a `plan`: the one
that assign-layouts gave it, or else the fastest by the cost model that fits L1. No product is
computed twice, unless nothing else fits.

    dispatch.func @f()   =>   dispatch.func @f() {plan = <blocks = [4, 8], work_grid = [8, 1]>}
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler import remarks
from ttc.compiler.planning.locality import Shard
from ttc.compiler.planning.placement import PREFETCH_BYTES, cores_of, l1_for_buffers, tensor_of
from ttc.compiler.planning.search import Option, Search
from ttc.dialects.dispatch import DispatchOp, variants
from ttc.hardware.cards import CARDS


def rankings(
    module: ModuleOp, target: str, fidelity: str, l1_bytes: int, known: Mapping[str, Search] = {}
) -> Iterator[tuple[list[DispatchOp], Search, list[Option]]]:
    """The variants and the options of each dispatch that has no plan yet."""
    cores = cores_of(module, CARDS[target])
    for name, dispatches in variants(module).items():
        if dispatches[0].plan is None:
            search = known.get(name) or Search(dispatches, cores(name), fidelity)
            shards = [Shard.of(tensor_of(value)) for value in dispatches[0].body.block.args]
            prefetch = dispatches[0].prefetch
            if prefetch is not None and name in known:
                del shards[-1], shards[prefetch.data]
            room = l1_bytes - PREFETCH_BYTES * (prefetch is not None)
            yield dispatches, search, search.ranked(tuple(shards), room)


def take(dispatches: list[DispatchOp], search: Search, options: list[Option]) -> None:
    """Keep the first of `options`."""
    name, chosen = dispatches[0].sym_name, dispatches[search.spaces.index(options[0].space)]
    remarks.add(
        name.data, f"runs as {'; the runner-up is '.join(map(search.describe, options[:2]))}"
    )
    if chosen.is_online:
        reason = "holding whole rows would be slower, or would overflow L1"
        remarks.add(name.data, f"its softmax is online, because {reason}")
    for dispatch in dispatches:
        if dispatch is not chosen:
            Rewriter.erase_op(dispatch)
    chosen.sym_name, chosen.variant_of = name, None
    options[0].plan.write(chosen)


@dataclass(frozen=True)
class SplitWorkPass(ModulePass):
    name = "split-work"
    target: str = "p150"
    fidelity: str = "hifi4"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        l1_bytes = l1_for_buffers(op, CARDS[self.target])
        for ranking in rankings(op, self.target, self.fidelity, l1_bytes):
            take(*ranking)
