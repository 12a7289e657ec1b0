"""Splits a dispatch that overflows a core into several, and leaves the rest of the model alone."""

from collections.abc import Callable, MutableMapping

from xdsl.dialects import func
from xdsl.dialects.builtin import IntAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import SSAValue
from xdsl.rewriter import InsertPoint, Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph.fuse_ops import FuseOpsPass
from ttc.compiler.planning import placement
from ttc.compiler.planning.place_tensors import Lifetimes, first_gap
from ttc.compiler.planning.set_layouts import function_name, lay_out
from ttc.dialects import graph, program
from ttc.dialects.dispatch import DispatchOp
from ttc.dialects.program import LaunchOp
from ttc.dialects.syntax import attributes
from ttc.hardware.cards import Card
from ttc.runtime import layout


def _launches(module: ModuleOp) -> list[LaunchOp]:
    return [op for op in program.main_block(module).walk() if isinstance(op, LaunchOp)]


def _fused_again(function: func.FuncOp, fuse: Callable[[ModuleOp, int], None]) -> ModuleOp | None:
    """The function as the `@main` of a module, at the largest budget that divides it."""
    budget = FuseOpsPass.budget
    while budget:
        budget = budget * 7 // 8
        main = function.clone()
        main.sym_name = StringAttr("main")
        fuse(pieces := ModuleOp([main]), budget)
        if len(_launches(pieces)) > 1:
            return pieces
    return None


def _taken(module: ModuleOp, launches: list[LaunchOp]) -> list[tuple[int, int]]:
    """The start and the end in L1 of each tensor that is alive during any of `launches`."""
    lifetimes, spans = Lifetimes(program.main_block(module)), []
    for op in lifetimes.launches:
        for value, offset in zip(op.outputs, op.offsets or (), strict=False):
            tensor, life = placement.tensor_of(value), lifetimes.of(value)
            if tensor.l1_grid and any(lifetimes.positions[each] in life for each in launches):
                spans.append((offset.data, offset.data + layout.l1_bytes(tensor)))
    return spans


def _inline(pieces: ModuleOp, launch: LaunchOp) -> None:
    main = program.main_block(pieces)
    values: dict[SSAValue, SSAValue] = dict(zip(main.args, launch.inputs, strict=True))
    results = graph.yielded(main)
    offsets = {v: at.data for v, at in zip(results, launch.offsets or (), strict=False)}
    for piece in _launches(pieces):
        Rewriter.insert_op(copy := piece.clone(values), InsertPoint.before(launch))
        own = [at.data for at in piece.offsets or ()] or [0] * len(piece.outputs)
        copy.set(offsets=[offsets.get(v, at) for v, at in zip(piece.outputs, own, strict=True)])
    Rewriter.replace_op(launch, [], [values[result] for result in results])


def split(
    module: ModuleOp,
    dispatch: DispatchOp,
    card: Card,
    room: int,
    functions: MutableMapping[str, func.FuncOp],
    fuse: Callable[[ModuleOp, int], None],
    plan: Callable[[ModuleOp], None],
) -> bool:
    """Whether it could be split. Its tensors keep their places, and new ones share `room` of L1.

    `functions` has the graph ops of each dispatch, and gains those of the new ones.
    """
    name = dispatch.sym_name.data
    function = functions.get(function_name(name))
    if function is None or (pieces := _fused_again(function, fuse)) is None:
        return False
    launches = [op for op in _launches(module) if op.program_name == name]
    names = {}
    for number, piece in enumerate(list(pieces.ops)[1:], 1):
        assert isinstance(piece, func.FuncOp)
        new = names[piece.sym_name.data] = f"{name}_part{number}"
        piece.sym_name = StringAttr(new)
        piece.attributes.update(attributes({"fidelity": dispatch.fidelity}))
        functions[new] = piece.clone()
    for op in _launches(pieces):
        op.callee = SymbolRefAttr(names[op.program_name])
    main = program.main_block(pieces)
    tensors, taken = {}, _taken(module, launches)
    for op in _launches(pieces):
        offsets = []
        for value in op.outputs:
            size = layout.l1_bytes(tensor := placement.in_l1(value, card))
            end = (start := first_gap(taken, size)) + size
            fits = value not in graph.yielded(main) and end <= room
            tensors[value] = tensor if fits else placement.in_dram(value)
            offsets.append(start if fits else 0)
            taken += [(start, end)] if fits else []
        op.set(offsets=offsets)
    outer = map(placement.tensor_of, (*launches[0].inputs, *launches[0].outputs))
    lay_out(pieces, tensors | dict(zip((*main.args, *graph.yielded(main)), outer, strict=True)))
    if (size := max((end for _, end in taken), default=0)) > placement.l1_tensor_bytes(module):
        module.attributes[placement.L1_BYTES] = IntAttr(size)
    pieces.attributes.update(module.attributes)
    plan(pieces)
    for launch in launches:
        _inline(pieces, launch)
    made = [op for op in pieces.ops if isinstance(op, DispatchOp)]
    for each in made:
        pieces.body.block.detach_op(each)
    Rewriter.replace_op(dispatch, made)
    remarks.add(name, f"split into {len(made)} programs, because it would not fit a core")
    return True
