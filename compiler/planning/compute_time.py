"""The time of each stage of a compute kernel, from the calls that it will make."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from functools import cache
from math import prod

from ttc.compiler.codegen import exchanges
from ttc.compiler.codegen.insert_inits import REPLAYS
from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.codegen.schedule import Schedule
from ttc.compiler.codegen.slots import slots_for_a_tile
from ttc.compiler.dispatch import sfpu
from ttc.compiler.planning.plan import Plan
from ttc.dialects import block
from ttc.dialects.block import tiles_of
from ttc.hardware.cards import Card
from ttc.hardware.costs import init_cycles, matmul_phase, throttle_level, unit_cost
from ttc.hardware.formats import FIDELITIES, FORMATS, TILE
from ttc.hardware.kernel_api import CALLS

# Of code, fitted to the verifier's count.
KERNELS_BYTES = 7850
_STAGE_BYTES = 1750
_CALL_SHARE = 0.42
ELEMENTWISE_FIDELITY = "hifi3"
"""That of a program with no matrix product. It ends in bf16, where a fourth phase cannot show."""
_PAIRED = ("add_init", "sub_init", "mul_init")
_REORDER_CYCLES = 200  # The init and the uninit of a tilize or an untilize.

MASK_SLOTS = 2
"""For the comparison and the fill, in a tile that a mask cuts."""
_MOST_JAMMED = 4
MOST_JAMMED_CALLS = 60
"""The short loops of unroll-and-jam add code for each."""

Settings = dict[str, tuple[str, Hashable]]
"""For each unit, the init that it had last, and what for."""


@cache
def subblock(downs: tuple[int, ...], columns: int, slots: int) -> tuple[int, int, int]:
    """The tiles of a product that DST holds at once, chosen to unpack the fewest operands.

    Its rows go along one of `downs`: it gives the number of that, then its rows and columns.
    """
    sizes = [(r, c) for r in range(1, slots + 1) for c in range(1, slots // r + 1)]
    lengths = reversed([*enumerate(downs or (1,))])
    even = [(n, r, c) for n, rows in lengths for r, c in sizes if rows % r == 0 == columns % c]
    return min(even, key=lambda size: (1 / size[1] + 1 / size[2], size[1]))


def section_tiles(width: int, dst_tiles: int) -> int:
    """How many tiles of a row the packer untilizes at once."""
    return max(tiles for tiles in range(1, dst_tiles // 2 + 1) if width % tiles == 0)


def jam_factor(trips: int, room: int, packs: bool) -> int:
    """How many trips of a loop go through DST together, if it has `room` for so many.

    One that `packs` must push as many tiles in each.
    """
    most = max(1, min(room, trips, _MOST_JAMMED))
    return max(n for n in range(1, most + 1) if trips % n == 0 or not packs)


def _subblock_of(node: Node, plan: Plan, slots: int) -> tuple[int, int]:
    """As `codegen/products.py` will find it from the places of the operands' tiles."""
    downs, columns = node.axes, 1
    if isinstance(node.op, block.ContractOp):
        lhs, rhs = node.args
        downs = tuple(axis for axis in node.axes if axis not in rhs.axes)
        last = [axis for axis in rhs.axes if plan.blocks[axis] > 1][-1:]
        columns = plan.tiles([axis for axis in last if axis not in lhs.axes])
    return subblock(tuple(plan.blocks[axis] for axis in downs), columns, slots)[1:]


@dataclass
class Threads:
    """The work of the three threads on one tile, and the settings that it needs, in order."""

    unpack: float = 0
    math: float = 0
    pack: float = 0
    code_bytes: int = 0
    needs: list[tuple[str, str, Hashable]] = field(default_factory=list)

    def set(self, card: Card, settings: Settings) -> "Threads":
        """The inits that these needs take, starting from `settings`, which it updates."""
        inits = Threads()
        for unit, init, what in self.needs:
            if settings.get(unit) == (init, what):
                continue
            cycles, threads = init_cycles(card, init), CALLS[init].threads
            inits.unpack += cycles * ("unpack" in threads)
            inits.math += cycles * ("math" in threads)
            inits.pack += cycles * ("pack" in threads)
            inits.code_bytes += CALLS[init].code_bytes
            settings[unit] = init, what
            # These share the replay buffer.
            if unit == "sfpu" and settings.get("math", ("",))[0].startswith(REPLAYS):
                del settings["math"]
            elif unit == "math" and init.startswith(REPLAYS):
                settings.pop("sfpu", None)
        return inits

    def lasting(self) -> Settings:
        """The settings that hold from tile to tile, and so are made before the loop."""
        found = {unit: (init, what) for unit, init, what in self.needs}
        changed = {unit for unit, *setting in self.needs if found[unit] != tuple(setting)}
        if "sfpu" in found and any(init.startswith(REPLAYS) for _, init, _ in self.needs):
            changed |= {"sfpu", "math"}
        return {unit: setting for unit, setting in found.items() if unit not in changed}


class Calls(Threads):
    """Follows the compute kernel through the nodes of a stage."""

    def __init__(self, card: Card, phases: int, stage: Stage) -> None:
        super().__init__()
        self.card, self.timing, self.phases, self.stage = card, card.timing, phases, stage
        self.uses: dict[Node, int] = {}

    def sfpu(self, call: str, what: Hashable = "", form: int = 1) -> None:
        self.math += unit_cost(self.card, call, bool(form & 1), form > 1).cycles
        self.code_bytes += CALLS[call].code_bytes
        self.needs.append(("sfpu", CALLS[call].init or call, what))

    def _format(self, unit: str, node: Node) -> Hashable:
        exact = node.element_bytes == 4 and not node.feeds_matrix_unit
        self.needs.append((unit, f"reconfig_data_format_{unit}", (node.format, exact)))
        return node.format, exact

    def unpack_cycles(self, a: float, b: float, paired: bool = False) -> float:
        timing = self.timing
        joint = timing.unpack_paired_bytes if paired else timing.unpack_joint_bytes
        return max(max(a, b) / timing.unpack_bytes, (a + b) / joint) + timing.unpack_overhead

    def fpu(self, init: str, a: Node, b: Node, cycles: float) -> None:
        self.needs.append(("math", init, (self._format("srca", a), self._format("srcb", b))))
        self.unpack += self.unpack_cycles(a.tile_bytes, b.tile_bytes, init in _PAIRED)
        self.math += cycles + self.timing.math_overhead

    def read(self, node: Node, init: str = "copy_init") -> None:
        timing = self.timing
        if node in self.uses:
            self.uses[node] -= 1
        elif node.free:
            self.sfpu("fill_tile_int")
        else:
            self.needs.append(("math", init, self._format("srca", node)))
            self.unpack += (cycles := self.unpack_cycles(node.tile_bytes, 0))
            if node.element_bytes == 4 and not node.feeds_matrix_unit:
                # An exact copy goes straight to DST, while the math thread waits.
                self.math += cycles + timing.transpose_dest * (init == "transpose_init")
            else:
                self.math += timing.elementwise_phase
            self.math += timing.math_overhead

    def _take(self, node: Node) -> None:
        self.read(node)
        if self.uses.get(node):
            self.sfpu("copy_dest_values")

    def transpose(self) -> None:
        self.needs.append(("math", "transpose_dest_init", ""))
        self.math += self.timing.transpose_dest

    def _repeat_row(self) -> None:
        self.sfpu("fill_tile_int")
        self.sfpu("sfpu_add_bcast_row")

    def packed(self, node: Node, slowdown: float = 1) -> None:
        self.needs.append(("pack", "pack_reconfig_data_format", node.format))
        self.pack += node.tile_bytes / self.timing.pack_bytes * slowdown + self.timing.pack_overhead

    def _map(self, node: Node, op: block.MapOp) -> None:
        operands = [node.args[op.args.index(v)] for v in sfpu.instructions(op)[0].operands]
        for operand in dict.fromkeys(operands):
            self._take(operand) if len(operands) == 1 else self.read(operand)
        self.functions(op)

    def functions(self, op: block.MapOp) -> None:
        for step in sfpu.instructions(op):
            form = 1
            if step.call == "typecast_tile":
                floats = [tiles_of(v).dtype in ("f32", "bf16") for v in (op.args[0], op.result)]
                is_signed = tiles_of(op.result).dtype == "i32"
                form = 0 if floats[0] == floats[1] else 2 if floats[1] else 1 if is_signed else 3
            elif sfpu.is_short(op):
                form = 3 if step.template == "true" else 0
            self.sfpu(step.call, sfpu.init_template(CALLS[step.call], step.template), form)

    def _exchange(self, source: Node, op: block.ExchangeOp) -> None:
        """The share of one tile, taking a record to be just its keys."""
        self.read(source)
        calls = exchanges.calls(op.keys.data, op.words is not None)
        for call in calls:
            self.math += unit_cost(self.card, call).cycles / (2 * op.keys.data)
            self.code_bytes += CALLS[call].code_bytes

    def _reorder(self, node: Node, op: block.ReorderOp) -> None:
        """A tile that lies in rows takes longer than a whole one."""
        timing, source = self.timing, node.args[0]
        if isinstance(op, block.TilizeOp):
            self.read(source, "tilize_init")
            self.unpack += source.tile_bytes * (1 / timing.tilize_bytes - 1 / timing.unpack_bytes)
        else:
            self.read(source)
            self.pack += node.tile_bytes * (1 / timing.untilize_bytes - 1 / timing.pack_bytes)

    def compute(self, node: Node, is_page: bool) -> None:
        op, source = node.op, node.args[0]
        if isinstance(op, block.MapOp):
            self._map(node, op)
        elif isinstance(op, block.EltwiseOp):
            cycles = self.timing.elementwise_phase * (self.phases if op.fn.data == "mul" else 1)
            init = f"{op.fn.data}{op.suffix}_init"
            for lhs, rhs in zip(node.args[::2], node.args[1::2], strict=True):
                self.fpu(init, lhs, rhs, cycles)
        elif isinstance(op, block.BroadcastOp):
            given, dims = tiles_of(op.source).dims, tiles_of(op.result).dims
            self.read(source)
            self._repeat_row()
            if not given or given != dims[1:]:
                self.transpose()
            if not given and (len(dims) == 2 or is_page):
                self._repeat_row()
        elif isinstance(op, block.ScanOp):
            self._take(source)
            self.sfpu("cumsum_tile")
        elif isinstance(op, block.ExchangeOp):
            self._exchange(source, op)
        elif isinstance(op, block.ReorderOp):
            self._reorder(node, op)
        elif isinstance(op, block.TransposeOp) and source not in self.uses:
            self.read(source, "transpose_init")
        elif isinstance(op, block.TransposeOp):
            self._take(source)
            self.transpose()
        elif isinstance(op, block.ReduceWithinOp):
            self._take(source)
            if (rank := len(tiles_of(op.source).dims)) == 2 or is_page:
                self.sfpu("sfpu_reduce", op.fn.data)
            if rank == 1:
                self.transpose()
                self.sfpu("sfpu_reduce", op.fn.data)
        else:
            # A mask works only in the tiles that it cuts.
            self.read(source)
            if isinstance(op, block.MaskOp) and not node.args[-1].free:
                self.read(node.args[-1])
            is_narrow = self.stage.reorders and source.args[0].format == "uint16"
            if node.format == "uint16" and not is_narrow:
                self.sfpu("typecast_tile", "uint16", 0)
        self.uses[node] = node.buffered + sum(user.stage is self.stage for user in node.users)
        if node.buffered:
            self.packed(node)


class StageTime:
    def __init__(self, stage: Stage, schedule: Schedule, card: Card, phases: int) -> None:
        self.stage, self.card, self.phases = stage, card, phases
        self.schedule, self.whole = schedule, schedule.needs_whole_dst
        self.dst_tiles = schedule.dst_tiles
        self.each = each = Calls(card, phases, stage)
        """For each tile of the stage's block."""
        self.result = result = Calls(card, phases, stage)
        """For each tile of its reduction."""
        node, timing = stage.reduction, card.timing
        is_page = any(size == block.PAGE for _, size in schedule.tiling.values())
        for inner in stage.nodes[: -1 if node else None]:
            each.compute(inner, is_page)
        self.finish = Calls(card, phases, stage)
        """For each tile of a product's epilogue, whose inits a subblock shares."""
        if node is not None:
            in_l1 = node.is_carried and not isinstance(node.op, block.DstReduction)
            result.packed([node, *stage.epilogue][-1], timing.pack_accumulate if in_l1 else 1)
            self._reduce(node)
            self._finish()
        self.all = Threads(needs=result.needs[1:] + each.needs + result.needs[:1])
        self._known: dict[tuple[float, ...], float] = {}
        self.entry = Threads()
        """The inits before its first tile."""
        self.inits = Threads()
        """Those for each tile, which unroll-and-jam may share among `room` of them."""
        multiplies = any(isinstance(other.op, block.ContractOp) for other in schedule.nodes)
        slots = self.dst_tiles // (2 if multiplies and not self.whole else 1)
        is_long = len(each.needs) > MOST_JAMMED_CALLS or stage.exchange
        self.room = 1 if is_long else (slots - bool(node)) // slots_for_a_tile(stage, slots)
        for calls, rest in ((each, each), (result, self.all)) if node else ((each, each),):
            # Those of the inner loop are made once for each result.
            once = [(unit, *setting) for unit, setting in each.lasting().items()]
            inits = Threads(needs=calls.needs + once * (calls is result)).set(card, rest.lasting())
            calls.unpack, calls.math = calls.unpack + inits.unpack, calls.math + inits.math
            calls.pack += inits.pack
            self.inits = inits if calls is each else self.inits
            calls.code_bytes += inits.code_bytes

    def _finish(self) -> None:
        finish, stage = self.finish, self.stage
        if len(stage.addends) == 1 and not stage.needs_zeros:
            finish.read(stage.addends[0])
        elif stage.addends:
            first, last = stage.addends[0], stage.addends[-1]
            init = "add_bcast_rows_init" if last.is_row else "add_init"
            finish.fpu(init, first, last, self.card.timing.elementwise_phase)
        for node in stage.epilogue:
            if isinstance(node.op, block.MapOp):
                is_late = node is self.schedule.from_pack
                calls = Calls(self.card, self.phases, stage) if is_late else finish
                calls.functions(node.op)
                self.result.pack += calls.math * is_late
        self.result.needs += finish.needs
        self.result.code_bytes += finish.code_bytes

    def _reduce(self, node: Node) -> None:
        op, each, result, timing = node.op, self.each, self.result, self.card.timing
        if isinstance(op, block.ContractOp):
            each.fpu("matmul_block_init", node.args[1], node.args[0], 0)
        elif not isinstance(op, block.DstReduction):
            init = "mul_bcast_rows_init" if node.args[1].is_row else "mul_init"
            each.fpu(init, node.args[0], node.args[1], timing.elementwise_phase * self.phases)
        elif isinstance(op, block.PoolOp):
            cycles = (timing.matmul_phase + op.along_rows * timing.transpose_dest) / 2
            each.fpu("reduce_init", node.args[0], node.args[1], cycles)
            result.needs.append(("math", "reduce_uninit", ""))
            if op.turns:
                result.transpose()
            if node.is_carried:
                result.read(node)
                result.sfpu("binary_max_tile")
        else:
            result.read(node) if node.is_carried else result.sfpu("fill_tile_int")
            for decay in node.args[1:]:
                each.read(decay)
                each.sfpu("mul_binary_tile")
            each.read(node.args[0])
            each.sfpu(sfpu.binary(op.fn.data, tiles_of(op.result).dtype)[0])

    def cycles(self, plan: Plan) -> float:
        throttle = throttle_level(self.card, prod(plan.grid(self.card.grid)))
        shares, trips = self._shares(plan)
        key = (throttle, *[plan.blocks[axis] for axis in self.stage.axes], *shares.values())
        if key not in self._known:
            self._known[key] = self._cycles(plan, matmul_phase(self.card.timing, throttle), shares)
        return self._known[key] * trips

    def _shares(self, plan: Plan) -> tuple[dict[str, float], float]:
        """Of the steps along each axis that it takes when it runs, and of its trips."""
        scope, bands = self.stage.scope, self.stage.bands
        if scope.role == "reduced" and (bands or scope.band):
            # A multicast makes each core wait for whichever has work.
            grid = plan.grid(self.card.grid)
            if any(plan.shared_over(node.axes, grid) for node in scope.loads):
                return {}, 1
        found = {band.axis: self.schedule.shares(band, plan) for band in bands}
        if scope.band is None:
            return {axis: each.computed for axis, each in found.items()}, 1
        trips = self.schedule.shares(scope.band, plan).blocks or 1
        return {axis: min(1, each.passing / trips) for axis, each in found.items()}, trips

    def _cycles(self, plan: Plan, phase: float, shares: Mapping[str, float]) -> float:
        """Unpack, math and pack overlap, but for the first unpack and the last pack."""
        node, each, timing = self.stage.reduction, self.each, self.card.timing
        count, unpack, math, pack = plan.tiles(self.stage.axes), each.unpack, each.math, each.pack
        loops = [n for a in self.stage.over or self.stage.axes if (n := plan.blocks[a]) > 1]
        spared = 1 - 1 / jam_factor(loops[-1], self.room, node is None) if loops else 0
        unpack, math = unpack - spared * self.inits.unpack, math - spared * self.inits.math
        first = min(unpack, each.unpack_cycles(FORMATS["float32"].tile_bytes, 0))
        if node is not None:
            steps, count = count // (results := node.tiles(plan)), results
            slots = self.dst_tiles // 2 - MASK_SLOTS * self.stage.masks
            rows, columns = _subblock_of(node, plan, slots) if self.stage.multiplies else (1, 1)
            tiles = rows * columns
            count, pack = count // tiles, (pack + self.result.pack) * tiles
            unpack, math = unpack * tiles, math * tiles
            if isinstance(node.op, block.ContractOp):
                lhs, rhs = (arg.tile_bytes for arg in node.args)
                passes = -(-min(rows, columns) // timing.held_tiles)
                lhs, rhs = (lhs, rhs * passes) if columns >= rows else (lhs * passes, rhs)
                unpack = each.unpack_cycles(lhs * rows, rhs * columns)
                math = tiles * self.phases * phase + timing.math_overhead
            needed = steps * prod(shares.get(axis, 1) for axis in self.stage.over)
            unpack, math = needed * unpack + self.result.unpack, needed * math + self.result.math
            # The unpacker cannot run ahead of the SFPU, nor the matrix unit of the unpacker.
            finishing = max(self.finish.unpack, self.finish.math) * tiles
            unpack, math = unpack + finishing, math + finishing
        # Acquiring and committing DST, and clearing it.
        busy, pack = max(unpack, math + timing.buffer_call), pack + timing.dst_clear
        tile = busy + pack if self.whole else max(busy, pack)
        start = max(self.entry.unpack + first, self.entry.math) + busy
        kept = prod(share for axis, share in shares.items() if axis not in self.stage.over)
        if self.stage.reorders:
            start += _REORDER_CYCLES
        for untilized in (n for n in self.stage.nodes if isinstance(n.op, block.UntilizeOp)):
            sections = count / section_tiles(untilized.width(plan), self.dst_tiles)
            start += sections * TILE * timing.untilize_row
        return (
            max(start, self.entry.pack)
            + max(0, count * kept - 1) * tile
            + pack
            + timing.buffer_call
        )


class ComputeTime:
    def __init__(self, schedule: Schedule, card: Card, phases: int) -> None:
        if not any(isinstance(node.op, block.ContractOp) for node in schedule.nodes):
            phases = FIDELITIES[ELEMENTWISE_FIDELITY]
        self.schedule, self.card = schedule, card
        stages = {node.stage for node in schedule.nodes if node.stage}
        self.stages = {stage: StageTime(stage, schedule, card, phases) for stage in stages}
        self._enter(schedule.root, {})
        parts = (part for t in self.stages.values() for part in (t.each, t.result, t.entry))
        calls = sum(part.code_bytes for part in parts)
        self.code_bytes = KERNELS_BYTES + _STAGE_BYTES * len(stages) + int(_CALL_SHARE * calls)

    def _enter(self, scope: Scope, settings: Settings) -> None:
        for item in scope.items:
            if isinstance(item, Scope):
                # A trip starts with the settings that the last one left.
                self._enter(item, settings)
                self._enter(item, settings)
                continue
            time = self.stages[item]
            lasting = Threads(
                needs=[(unit, *setting) for unit, setting in time.all.lasting().items()]
            )
            time.entry = lasting.set(self.card, settings)
            time.all.set(self.card, settings)

    def total(self, plan: Plan, scope: Scope | None = None) -> float:
        scope, cycles = scope or self.schedule.root, 0.0
        for item in scope.items:
            cycles += (
                self.total(plan, item)
                if isinstance(item, Scope)
                else self.stages[item].cycles(plan)
            )
        return cycles * scope.trips(plan)
