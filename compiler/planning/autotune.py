"""Chooses among the cost model's best plans of each dispatch by timing them."""

import contextlib
import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from xdsl.dialects.builtin import ModuleOp

from ttc.compiler import remarks
from ttc.compiler.backend.assemble import build_programs
from ttc.compiler.codegen.verify import TooLargeError
from ttc.compiler.planning import split_work
from ttc.compiler.planning.placement import l1_for_buffers, tensor_of
from ttc.compiler.planning.search import Option
from ttc.hardware.cards import CARDS
from ttc.runtime import cache, layout
from ttc.runtime.model import Block, Launch, Model, Options, Tensor

Timer = Callable[[Model], float]
"""The time of the one launch of a model."""

_PLANS = 8
_PLANS_OF_A_GRID = 3


def _candidates(ranked: Sequence[Option]) -> Iterator[Option]:
    """The best, but not all with the same parts: that is where the cost model errs most."""
    seen: list[tuple[int, int]] = []
    for option in ranked:
        if len(seen) < _PLANS and seen.count(option.plan.work_grid) < _PLANS_OF_A_GRID:
            seen.append(option.plan.work_grid)
            yield option


def _alone(option: Option, options: Options, rest: Callable[[ModuleOp], None]) -> Model:
    copy = option.dispatch.clone()
    copy.variant_of = None
    option.plan.write(copy)
    module = ModuleOp([copy])
    rest(module)
    tensors: tuple[Tensor, ...] = ()
    for tensor in map(tensor_of, option.dispatch.body.block.args):
        offset = sum(layout.l1_bytes(other) for other in tensors if other.l1_grid)
        tensors += (replace(tensor, l1_offset=offset) if tensor.l1_grid else tensor,)
    main = Block((), (Launch(0, tuple(range(len(tensors))), ()),), ())
    return Model(
        "", options, (), (), tensors, {}, tuple(build_programs(module, options)), main, b""
    )


def tune(
    module: ModuleOp, options: Options, rest: Callable[[ModuleOp], None], timer: Timer
) -> None:
    """Do the work of split-work. `rest` runs the passes that follow it."""
    has_choice = False
    fidelity, l1_bytes = options.fidelity or "hifi4", l1_for_buffers(module, CARDS[options.target])
    for dispatches, search, ranked in split_work.rankings(
        module, options.target, fidelity, l1_bytes
    ):
        plans, rank = list(_candidates(ranked)), 0
        if len(plans) > 1:
            has_choice, name = True, search.dispatches[0].sym_name.data
            texts = [f"{option.dispatch.sym_name}{option.plan}" for option in plans]
            key = cache.key_of("autotune", *map(str, search.dispatches), repr(options), *texts)
            if (known := cache.get(key)) is None:
                times = {}
                for rank, option in enumerate(plans):
                    with contextlib.suppress(TooLargeError), remarks.collected():
                        times[rank] = timer(_alone(option, options, rest))
                cache.put(key, known := bytes([min(times, key=times.__getitem__, default=0)]))
            rank = known[0]
            remarks.add(name, f"plan {rank + 1} of {len(plans)} is the fastest")
        split_work.take(dispatches, search, [plans.pop(rank), *plans])
    if not has_choice:
        warnings.warn("autotune had no effect: no program has more than one plan", stacklevel=1)
