"""Gives each tensor in memory its layout, and keeps in L1 what passes between programs.

Expects launches, as insert-copies leaves them. Leaves a layout in the type of every tensor of
`@main` and of every program's arguments and results. At opt level 2, a tensor that only programs
touch is spread over the L1 of all cores while there is room, at the `offsets` that its launch
gives, and in whole rows if its first user reduces rows. When there is not, the one that is needed
longest goes to DRAM.

    tensor<4096x3xf32>  =>   tensor<4096x3xf32, #layout.tensor<order = row_major>>
    tensor<64x64xf32>   =>   tensor<64x64xf32, #layout.tensor<order = tiled, l1_grid = [11, 10]>>
"""

import math
from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, IntAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Block, Operation, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler import remarks
from ttc.compiler.graph.indexing import HEAVY_OPS
from ttc.compiler.planning import placement
from ttc.dialects import graph, program
from ttc.dialects.program import Caller
from ttc.hardware.cards import CARDS, Card
from ttc.runtime import layout

# Fewer or longer shards would crowd their writers and L1.
_FEWEST_SHARDS = 16
_LONGEST_SHARD = 64


class Scan:
    """Linear-scan allocation of the part of L1 that tensors may have."""

    def __init__(self, main: Block, functions: dict[str, func.FuncOp], card: Card) -> None:
        self.functions, self.card = functions, card
        self.offsets: dict[SSAValue, int] = {}
        self.shards: dict[SSAValue, int] = {}
        self.sizes: dict[SSAValue, int] = {}
        self.ends: dict[SSAValue, int] = {}
        self.live: list[SSAValue] = []
        ops = list(main.walk())
        self.positions = {op: position for position, op in enumerate(ops)}
        self.last = {op: self.positions[list(op.walk())[-1]] for op in ops if op.regions}
        for position, op in enumerate(ops):
            if isinstance(op, program.LaunchOp) and self._is_ours(op):
                self.live = [value for value in self.live if self.ends[value] >= position]
                for value in op.outputs[op.overwritten :]:
                    remarks.add(
                        f"result {value.index} of {op.program_name}", self._place(value, op)
                    )

    def _is_ours(self, op: Operation) -> bool:
        return isinstance(op, program.LaunchOp) and op.program_name in self.functions

    def _end(self, user: Operation, launch: Operation) -> int:
        """A tensor that a loop reads is needed until the loop's end."""
        while user.parent is not launch.parent and (parent := user.parent_op()) is not None:
            user = parent
        return self.last.get(user, self.positions[user])

    def _place(self, value: SSAValue, launch: program.LaunchOp) -> str:
        for use in value.uses:
            user = use.operation
            if not (isinstance(user, program.LaunchOp) and self._is_ours(user)):
                return "in DRAM, because it is a result, or a loop or a branch takes it"
            if use.index < user.overwritten:
                return "in DRAM, because it is updated in place"
        self.shards[value] = self._shard(value, launch)
        size = layout.l1_bytes(placement.in_l1(value, self.card, self.shards[value]))
        if size > placement.l1_limit(self.card):
            return f"in DRAM, because it would take {size:,} bytes of each core's L1"
        ends = (self._end(use.operation, launch) for use in value.uses)
        self.sizes[value], self.ends[value] = size, max(ends, default=self.positions[launch])
        while (offset := self._gap(size)) is None:
            spilled = max([value, *self.live], key=self.ends.__getitem__)
            if spilled is value:
                return "in DRAM, because L1 is full of tensors that are needed sooner"
            self.live.remove(spilled)
            del self.offsets[spilled]
            assert isinstance(spilled.owner, program.LaunchOp)
            remarks.add(f"a result of {spilled.owner.program_name}", "moved to DRAM to make room")
        self.offsets[value] = offset
        self.live.append(value)
        return f"in L1, {size:,} bytes on each core"

    def _shard(self, value: SSAValue, launch: program.LaunchOp) -> int:
        """A core of a softmax or a norm takes a row of tiles, and so should hold that row.

        The blocks of a matrix product all leave at once, and so few cores would take them slowly.
        """
        shape = layout.squeezed(graph.shape_of(value))
        users = [op for use in value.uses if isinstance(op := use.operation, program.LaunchOp)]
        first = min(users, key=self.positions.__getitem__, default=None)
        producer = self.functions[launch.program_name].body.ops
        if any(isinstance(op, graph.ContractOp) for op in producer):
            return 1
        if first is None or layout.default_layout(shape) != "tiled":
            return 1
        heavy = [
            op for op in self.functions[first.program_name].body.ops if isinstance(op, HEAVY_OPS)
        ]
        along_rows = all(
            isinstance(op, graph.ReduceOp)
            and layout.squeezed(graph.shape_of(op.source)) == shape
            and layout.squeezed(graph.shape_of(op.result)) == shape[:-1]
            for op in heavy
        )
        row = -(-shape[-1] // layout.TILE)
        rows = layout.page_count(placement.in_dram(value)) // row
        spread = _FEWEST_SHARDS <= rows <= math.prod(self.card.grid)
        return row if heavy and along_rows and spread and row <= _LONGEST_SHARD else 1

    def _gap(self, size: int) -> int | None:
        offset = 0
        for value in sorted(self.live, key=self.offsets.__getitem__):
            if self.offsets[value] - offset >= size:
                break
            offset = self.offsets[value] + self.sizes[value]
        return offset if offset + size <= placement.l1_limit(self.card) else None


def _specs_in_l1(main: Block, functions: dict[str, func.FuncOp], caller: Caller) -> set[SSAValue]:
    """The arguments and results that the caller has in L1, and that only our programs touch."""

    def is_plain(op: object, position: int) -> bool:
        ours = isinstance(op, program.LaunchOp) and op.program_name in functions
        return ours and isinstance(op, program.LaunchOp) and position >= op.overwritten

    specs = zip((*main.args, *graph.yielded(main)), caller.places, strict=False)
    return {
        value
        for value, place in specs
        if place is program.Place.L1
        and (value.owner is main or is_plain(value.owner, getattr(value, "index", 0)))
        and all(
            use.operation is main.last_op or is_plain(use.operation, use.index)
            for use in value.uses
        )
    }


def _retype(function: func.FuncOp, values: list[SSAValue], types: list[Attribute]) -> None:
    for value, type in dict(zip(values, types, strict=True)).items():
        Rewriter.replace_value_with_new_type(value, type)
    results = [value.type for value in graph.yielded(function.body)]
    function.function_type = FunctionType.from_lists(function.body.block.arg_types, results)


def _specialise(module: ModuleOp, functions: dict[str, func.FuncOp]) -> None:
    """Give each function the types of its launches, with a copy for each way that they differ."""
    variants: dict[Hashable, str] = {}
    counts: Counter[str] = Counter()
    for op in program.main_block(module).walk():
        if isinstance(op, program.LaunchOp) and op.program_name in functions:
            name, types = op.program_name, [*op.operand_types, *op.result_types]
            if (name, *types) not in variants:
                counts[name] += 1
                variant = variants[name, *types] = name + f"v{counts[name]}" * (counts[name] > 1)
                function = functions[name].clone()
                function.sym_name = StringAttr(variant)
                module.body.block.insert_op_before(function, functions[name])
                block = function.body.block
                _retype(function, [*block.args, *graph.yielded(block)], types)
            op.callee = SymbolRefAttr(variants[name, *types])
    for function in functions.values():
        Rewriter.erase_op(function)


@dataclass(frozen=True)
class PlaceTensorsPass(ModulePass):
    name = "place-tensors"
    target: str = "p150"
    opt_level: int = 2

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        card, main = CARDS[self.target], program.main_block(op)
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        entry = functions.pop("main")
        offsets: dict[SSAValue, int] = {}
        caller = Caller.of(op)
        shards = dict.fromkeys(_specs_in_l1(main, functions, caller), 1)
        # A user's kernels, and the programs that a host call may run, expect all of L1.
        foreign = any(isinstance(inner, graph.HostOp | program.KernelsOp) for inner in op.walk())
        if self.opt_level >= 2 and not foreign:
            scan = Scan(main, functions, replace(card, l1_base=card.l1_base + caller.l1_bytes))
            offsets = scan.offsets
            shards |= {value: scan.shards[value] for value in offsets}
            if size := max((at + scan.sizes[value] for value, at in offsets.items()), default=0):
                op.attributes[placement.L1_BYTES] = IntAttr(size)
        values: list[SSAValue] = list(main.args)
        for inner in main.walk():
            values += [*inner.results, *(arg for r in inner.regions for arg in r.block.args)]
            if isinstance(inner, program.LaunchOp) and offsets.keys() & inner.outputs:
                inner.set(offsets=[offsets.get(value, 0) for value in inner.outputs])
        tensors = (
            placement.in_l1(v, card, shards[v]) if v in shards else placement.in_dram(v)
            for v in values
        )
        _retype(entry, values, [placement.type_of(tensor) for tensor in tensors])
        _specialise(op, functions)
