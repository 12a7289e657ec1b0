"""Configures the compute units for each call, as seldom as it can.

Expects compute kernels without inits. Leaves `compute_kernel_hw_startup` first, and before each
call the inits and format changes that it needs and does not have. What a whole loop needs goes
before it, and a rare branch puts back what it changes.

    scf.for ... {                     tile.copy_init(%cb)
      tile.copy_tile(%cb, %i, 0)      tile.exp_tile_init()
      tile.exp_tile(0)           =>   scf.for ... {
    }                                   tile.copy_tile(%cb, %i, 0) ...
"""

import re
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, field

from xdsl.context import Context
from xdsl.dialects import arith, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Block, Operation
from xdsl.passes import ModulePass
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler.codegen.code import trip_count
from ttc.compiler.dispatch import sfpu
from ttc.dialects import program
from ttc.dialects.calls import Arg, CallOp, as_expr, as_value, call
from ttc.dialects.cb import BufferOp, buffer_of

_UNITS = ("srca", "srcb", "pack", "math", "sfpu")
REPLAYS = ("matmul", "transpose", "reduce")
"""The inits that start with these keep instructions in the replay buffer, as the SFPU's do."""


@dataclass(frozen=True)
class Need:
    """`unit` must be set to `setting`, which the call `init` does."""

    unit: str
    setting: Hashable
    init: str = field(compare=False)
    args: tuple[Arg, ...] = field(compare=False, default=())
    template: str = field(compare=False, default="")
    from_pack: bool = False

    def undoes(self, other: "Need") -> bool:
        """Whether the two need one thread's replay buffer."""
        pair = {need.unit: need for need in (self, other) if not need.from_pack}
        return pair.keys() == {"math", "sfpu"} and pair["math"].init.startswith(REPLAYS)

    def clashes(self, other: "Need") -> bool:
        return self != other and (self.unit == other.unit or self.undoes(other))


def _format(unit: str, buffer: Arg) -> Need:
    op = buffer_of(as_value(as_expr(buffer)))
    init = "pack_reconfig_data_format" if unit == "pack" else f"reconfig_data_format_{unit}"
    exact = unit != "pack" and op.unpack_to_dest is not None
    return Need(unit, (op.format.data, exact), init, (buffer,))


def _zeros(buffer: Arg) -> Iterator[Need]:
    """A copy adds zeros from SrcB, which must be bytes just when what it copies is."""
    op = buffer_of(as_value(as_expr(buffer)))
    skips_sources = op.unpack_to_dest is not None or op.format.data in ("int32", "uint32")
    others = op.parent.ops if op.parent and not skips_sources else ()
    if any(isinstance(other, BufferOp) and other.format.data == "uint8" for other in others):
        yield _format("srcb", buffer)


def _needs(op: Operation) -> Iterator[Need]:
    if not isinstance(op, CallOp):
        return
    name, args, template = op.CALL.name, op.args, op.template_text
    if name == "pack_tile":
        yield _format("pack", args[1])
    elif name in ("copy_tile", "transpose_tile"):
        yield (source := _format("srca", args[0]))
        yield from _zeros(args[0])
        setting: Hashable = name, source.setting, template
        yield Need("math", setting, name.replace("_tile", "_init"), args[:1], template)
    elif name == "tilize_init":
        yield from _zeros(args[0])
        yield from (_format("srca", args[0]), _format("pack", args[2]), Need("math", None, ""))
    elif name == "pack_untilize_dest_init":
        yield _format("pack", args[0])
    elif name == "transpose_dest":
        yield Need("math", name, "transpose_dest_init", (), template)
    elif name == "matmul_block":
        # The left operand goes to SrcB.
        yield _format("srca", args[1])
        yield _format("srcb", args[0])
        setup = (*args[:2], *args[5:])
        yield Need("math", setup, "matmul_block_init", setup)
    elif re.match("(add|sub|mul)_tiles", name):
        yield (left := _format("srca", args[0]))
        yield (right := _format("srcb", args[1]))
        adds = (1,) if op.accumulates else ()
        setting = (name, left.setting, right.setting, adds)
        yield Need("math", setting, f"{name.replace('_tiles', '')}_init", (*args[:2], *adds))
    elif name == "reduce_tile":
        yield _format("srca", args[0])
        yield _format("srcb", args[1])
        yield Need("math", (*args[:2], template), "reduce_init", (*args[:2], args[0]), template)
    elif name == "reduce_uninit":
        yield Need("math", None, "")
    elif init := op.CALL.init:
        template = sfpu.init_template(op.CALL, template)
        yield Need("sfpu", (init, template), init, (), template, op.from_pack is not None)


State = dict[str, Need]


def _satisfy(need: Need, state: State, before: Operation) -> None:
    if state.get(need.unit) == need:
        return
    if need.init:
        init = call(need.init, *need.args, template=need.template, from_pack=need.from_pack)
        Rewriter.insert_op(init, InsertPoint.before(before))
    for other in list(state.values()):
        if need.undoes(other):
            del state[other.unit]
    state[need.unit] = need


def _visit(block: Block, state: State) -> None:
    for op in list(block.ops):
        for need in _needs(op):
            _satisfy(need, state, op)
        if not op.regions:
            continue
        if isinstance(op, scf.IfOp) and _is_exception(op):
            _visit_exception(op.false_region.block, state)
            continue
        needs = list(dict.fromkeys(usual_needs(op)))
        for need in sorted(needs, key=lambda need: _UNITS.index(need.unit)):
            if _lasts(need, needs):
                _satisfy(need, state, op)
        for kept in list(state.values()):
            if not _lasts(kept, needs):
                del state[kept.unit]
        # What holds at the end of a loop holds after it, if it is sure to run.
        for inner in (inner for region in op.regions for inner in region.blocks):
            _visit(inner, state if _runs_at_least_once(op) else dict(state))


def _runs_at_least_once(op: Operation) -> bool:
    if not (isinstance(op, scf.ForOp) and isinstance(op.ub.owner, arith.ConstantOp)):
        return False
    return trip_count(op) > 0


def _is_exception(op: scf.IfOp) -> bool:
    """Whether it has work only when its test fails, as a mask has in the last tile."""
    return len(op.true_region.ops) == 1 and bool(op.false_region.blocks)


def usual_needs(op: Operation) -> Iterator[Need]:
    yield from _needs(op)
    if not (isinstance(op, scf.IfOp) and _is_exception(op)):
        for inner in (inner for region in op.regions for b in region.blocks for inner in b.ops):
            yield from usual_needs(inner)


def _visit_exception(block: Block, state: State) -> None:
    """It puts back the settings that it changes, so that the usual path need not."""
    inside = dict(state)
    _visit(block, inside)
    assert block.last_op is not None
    for need in sorted(state.values(), key=lambda need: _UNITS.index(need.unit)):
        _satisfy(need, inside, block.last_op)


def _lasts(need: Need, others: list[Need]) -> bool:
    return not any(map(need.clashes, others))


def _start(kernel: program.KernelOp) -> None:
    first: State = {}
    for op in kernel.walk():
        for need in _needs(op):
            first.setdefault(need.unit, need)
    if "pack" not in first:
        return
    units = ("srcb", "srca", "pack") if "srcb" in first else ("srca", "pack")
    buffers = [first.get(unit, first["pack"]).args[0] for unit in units]
    order = "SrcOrder::Reverse" if "srcb" in first else ""
    block = kernel.body.block
    assert block.first_op is not None
    block.insert_op_before(
        call("compute_kernel_hw_startup", *buffers, template=order), block.first_op
    )
    _visit(block, {unit: first[unit] for unit in units if unit in first})


@dataclass(frozen=True)
class InsertInitsPass(ModulePass):
    name = "insert-inits"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        for _, kernel in program.compute_kernels(op):
            _start(kernel)
