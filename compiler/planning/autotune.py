"""Chooses among the cost model's best plans of each dispatch by timing them."""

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
from ttc.compiler.dispatch.builder import dispatches
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.planning.plan import Plan
from ttc.compiler.planning.split_work import Search
from ttc.dialects.dispatch import DispatchOp, Unit
from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES
from ttc.runtime import cache, layout
from ttc.runtime.model import Block, Launch, Model, Options, Tensor

Timer = Callable[[Model], float]
"""The time of the one launch of a model."""

_PLANS = 8
_PLANS_OF_A_GRID = 3


def _candidates(ranked: Sequence[Plan]) -> Iterator[Plan]:
    """The best, but not all with the same parts: that is where the cost model errs most."""
    seen: list[tuple[int, int]] = []
    for plan in ranked:
        if len(seen) < _PLANS and seen.count(plan.work_grid) < _PLANS_OF_A_GRID:
            seen.append(plan.work_grid)
            yield plan


def _alone(dispatch: DispatchOp, plan: Plan, options: Options, rest: Sequence[ModulePass]) -> Model:
    copy = dispatch.clone()
    plan.write(copy)
    module = ModuleOp([copy])
    for step in rest:
        step.apply(Context(), module)
    tensors: tuple[Tensor, ...] = ()
    for tensor in map(tensor_of, dispatch.body.block.args):
        offset = sum(layout.l1_bytes(other) for other in tensors if other.l1_grid)
        tensors += (replace(tensor, l1_offset=offset) if tensor.l1_grid else tensor,)
    main = Block((), (Launch(0, tuple(range(len(tensors))), ()),), ())
    return Model(
        "", options, (), (), tensors, {}, tuple(build_programs(module, options)), main, b""
    )


def tune(module: ModuleOp, options: Options, rest: Sequence[ModulePass], timer: Timer) -> None:
    """Split each dispatch. `rest` are the passes that follow split-work."""
    card = CARDS[options.target]
    phases, l1_bytes = FIDELITIES[options.fidelity or "hifi4"], l1_for_buffers(module, card)
    has_choice = False
    for dispatch in dispatches(module, Unit.TILE):
        plans = list(_candidates(Search(dispatch, card, phases, l1_bytes).ranked()))
        has_choice |= len(plans) > 1
        key = cache.key_of("autotune", str(dispatch), repr((options, plans)))
        known = cache.get(key)
        if known is None:
            times = {}
            for rank, plan in enumerate(plans):
                with contextlib.suppress(TooLargeError):
                    times[rank] = timer(_alone(dispatch, plan, options, rest))
            known = bytes([min(times, key=times.__getitem__, default=0)])
            cache.put(key, known)
        remarks.add(dispatch.sym_name.data, f"plan {known[0] + 1} of {len(plans)} is the fastest")
        plans[known[0]].write(dispatch)
    if not has_choice:
        warnings.warn("autotune had no effect: no program has more than one plan", stacklevel=1)
