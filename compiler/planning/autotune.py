"""Chooses among the cost model's best splits of each nest by timing them."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from xdsl.context import Context
from xdsl.dialects.builtin import ModuleOp
from xdsl.passes import ModulePass

from ttc.compiler import remarks
from ttc.compiler.backend.assemble import build_programs
from ttc.compiler.codegen.verify import TooLargeError
from ttc.compiler.dispatch.builder import nests
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.planning.plan import Split
from ttc.compiler.planning.split_work import Search
from ttc.dialects import program
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES
from ttc.runtime import cache, layout
from ttc.runtime.model import Block, Launch, Model, Options, Tensor

Timer = Callable[[Model], float]
"""The time of the one launch of a model."""

_PLANS = 8
_PLANS_OF_A_GRID = 3


def _candidates(ranked: Sequence[Split]) -> Iterator[Split]:
    """The best, but not all with the same parts: that is where the cost model errs most."""
    seen: list[tuple[int, int]] = []
    for split in ranked:
        if len(seen) < _PLANS and seen.count(split.parts) < _PLANS_OF_A_GRID:
            seen.append(split.parts)
            yield split


def _alone(
    nest: program.NestOp, split: Split, options: Options, rest: Sequence[ModulePass]
) -> Model:
    copy = nest.clone()
    split.write(copy)
    module = ModuleOp([copy])
    for step in rest:
        step.apply(Context(), module)
    tensors: tuple[Tensor, ...] = ()
    for tensor in map(tensor_of, nest.body.block.args):
        offset = sum(layout.l1_bytes(other) for other in tensors if other.l1_grid)
        tensors += (replace(tensor, l1_offset=offset) if tensor.l1_grid else tensor,)
    main = Block((), (Launch(0, tuple(range(len(tensors))), ()),), ())
    return Model(
        "", options, (), (), tensors, {}, tuple(build_programs(module, options)), main, b""
    )


def tune(module: ModuleOp, options: Options, rest: Sequence[ModulePass], timer: Timer) -> None:
    """Split each nest. `rest` are the passes that follow split-work."""
    card = CARDS[options.target]
    phases, l1_bytes = FIDELITIES[options.fidelity or "hifi4"], l1_for_buffers(module, card)
    has_choice = False
    for nest in nests(module, "tile"):
        splits = list(_candidates(Search(nest, card, phases, l1_bytes).ranked()))
        has_choice |= len(splits) > 1
        key = cache.key_of("autotune", str(nest), repr((options, splits)))
        known = cache.get(key)
        if known is None:
            times = {}
            for rank, split in enumerate(splits):
                with contextlib.suppress(TooLargeError):
                    times[rank] = timer(_alone(nest, split, options, rest))
            known = bytes([min(times, key=times.__getitem__, default=0)])
            cache.put(key, known)
        remarks.add(nest.sym_name.data, f"plan {known[0] + 1} of {len(splits)} is the fastest")
        splits[known[0]].write(nest)
    if not has_choice:
        warnings.warn("autotune had no effect: no program has more than one plan", stacklevel=1)
