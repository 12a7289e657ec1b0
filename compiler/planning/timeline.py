"""Follows the busiest core through the loops of one plan, and adds up the traffic of all cores."""

import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ttc.compiler.codegen.nodes import Node, Scope, Stage
from ttc.compiler.codegen.split_kernels import LARGE_BLOCK
from ttc.compiler.planning import banks, links, locality
from ttc.compiler.planning.compute_time import ComputeTime
from ttc.compiler.planning.plan import Plan
from ttc.compiler.planning.transfer_time import MoveTime
from ttc.dialects.block import PAGE, Side
from ttc.dialects.noc import SHORT_LINE
from ttc.hardware.cards import Card

_WRITES_IN_FLIGHT = 4

# The simulator queues each packet. These stand for that queueing, and are fitted to its times.
# What a packet takes of the busiest link, in its own lengths, with the blocking behind it.
_DRAM_READ = 0.97
_DRAM_WRITE = 1.21
_L1_READ = 1.26
_L1_WRITE = 1.66
_SENDER_READ = 0.96
# Cores start in step, and then drift. These weigh the load on links and banks while they are.
_DRAM_IN_STEP = 0.26
_BANKS_IN_STEP = 0.12
_L1_IN_STEP = 0.44
_L1_AT_ONCE = 0.57
# What a request takes of its bank, in its own lengths, and more if a core keeps to one bank.
_BANK_LOAD = 1.02
_CAMPING = 0.04
_TURNS = 0.8  # Between reading and writing, for each tile stored.
# The powers with which times add up: the higher, the nearer the sum is to their maximum.
_APART = 15
_QUEUED = 7.2
_STREAMED = 2.52
_QUEUED_STORES = 1.66
_BUFFERED = 30
# How many round trips a wait takes, given that the requests before the last hide some of it.
_READ_LATENCY = 0.45
_SENDER_LATENCY = 0.49
_WRITE_LATENCY = 1.7
_MISS = 0.3
_HANDSHAKE_CYCLES = 208
_RING_HOPS = 4
_SLOW_SENDER = 0.9
# The shares of other work that are not hidden.
_IN_STEP = 0.56
_TAIL = 1.29
_AHEAD = 0.28
_LAST_TRIP = 0.48
_RAMP = 0.2
_STARVED = 0.52
_DRAM_STARVES = 0.56
_JITTER = 0.21


def _norm(power: float, a: float, b: float, c: float = 0) -> float:
    """The largest, and more if others come close: then each sometimes holds up the rest."""
    return math.pow(a**power + b**power + c**power, 1 / power)


@dataclass(slots=True)
class Usage:
    """Cycles of each thing that can hold a program up."""

    reader: float = 0
    writer: float = 0
    noc0: float = 0
    noc1: float = 0
    banks: float = 0
    unshared: float = 0
    """Those of the links that go to loads that are not multicast."""
    dram_tiles: float = 0

    def add(self, other: "Usage", times: float = 1) -> None:
        self.reader += times * other.reader
        self.writer += times * other.writer
        self.noc0 += times * other.noc0
        self.noc1 += times * other.noc1
        self.banks += times * other.banks
        self.unshared += times * other.unshared

    @property
    def shared(self) -> float:
        return _norm(_APART, self.banks, self.noc0, self.noc1)


class Times(NamedTuple):
    """Of all the trips of a loop."""

    first: float
    """The wait for the first loads."""
    span: float
    tail: float
    """The wait for the last stores."""
    use: Usage


@dataclass
class Work:
    """A schedule's stages and moves."""

    compute: ComputeTime
    moves: Mapping[Node, MoveTime]
    loads: Mapping[Scope, list[MoveTime]]
    """By the loop in which they are read."""
    needs: Mapping[Stage | Scope, list[MoveTime]]
    """By what first waits for them."""
    halved: set[MoveTime]
    """The slow loads, of which a writer that does not multicast reads half."""


class Timeline:
    def __init__(self, work: Work, plan: Plan, card: Card) -> None:
        self.work, self.plan, self.card, self.timing = work, plan, card, card.timing
        self.grid, self.cores = plan.grid(card.grid), math.prod(plan.work_grid)
        self.filled = plan.count(plan.outer + plan.inner) / (self.cores * math.prod(plan.trips))
        self.one_trip, self._sends = 0.0, False
        self._rounds: dict[Scope, tuple[int, float]] = {}
        """How many senders take turns in a loop, and how much longer a round's first trip is."""
        self._homes: dict[MoveTime, float] = {}
        self._sending: dict[Scope, dict[Side, float]] = defaultdict(dict)
        self.slow_senders: set[Side] = set()
        """The sides whose multicasts hold a loop up."""
        sharable = (node for node, move in work.moves.items() if work.halved and move.is_sharable)
        self.writer_helps = not any(
            plan.writer_sends(plan.shared_over(node.axes, self.grid), self.grid, node.axes)
            for node in sharable
        )

    def total(self, compute: float) -> tuple[float, Usage]:
        first, span, tail, use = self._scope(self.work.compute.schedule.root)
        shared = use.shared
        # A full link serves the nearest cores first, so the farthest have work left at the end.
        starved = _STARVED * min(compute, use.unshared) * (use.unshared / (shared + 1)) ** 2
        # And every core computes its last blocks after all loads are done.
        crowded = shared + _LAST_TRIP * min(self.one_trip, shared) + starved
        return _norm(_BUFFERED, first + span + tail, crowded, max(use.reader, use.writer)), use

    def _movers(self, noc: int, side: Side | None, rotates: bool) -> tuple[int, links.Rectangle]:
        """A multicast's sender is at the corner where its NoC enters the rectangle."""
        (columns, rows), parts = self.grid, self.plan.work_grid
        if side is None or rotates:
            return parts[side is Side.OUTER] if side else self.cores, (0, columns, 0, rows)
        last = columns - 1, columns, (rows - 1) * (1 in parts), rows
        return parts[side is Side.OUTER], last if noc else (0, 1 if 1 in parts else columns, 0, 1)

    def _at_home(self, move: MoveTime) -> float:
        """The share of its tiles that are in the L1 of the core that moves them."""
        if not (move.shard and move.tensor):
            return 0
        if move not in self._homes:
            plan, tiling = self.plan, self.work.compute.schedule.tiling
            side = plan.shared_over(move.node.axes, self.grid) if move.is_sharable else None
            share = locality.home_share(move.node, move.tensor, plan, tiling, self.grid, side)
            self._homes[move] = share
        return self._homes[move]

    def _latency(self, move: MoveTime) -> float:
        """A round trip goes once round each ring of the torus on which its two ends differ."""
        (width, height), timing = self.card.floor_plan.size, self.timing
        if not move.shard:
            bank = timing.dram_read_latency if move.is_load else timing.dram_write_latency
            return timing.read_latency + (width + height) * timing.hop + bank
        reach = 1 if self._at_home(move) == 1 else max(move.holders, self.cores)
        return (
            timing.read_latency
            + (width * (reach > 1) + height * (reach > self.card.grid[0])) * timing.hop
        )

    def _traffic(
        self, move: MoveTime, tiles: float, noc: int, side: Side | None, use: Usage
    ) -> None:
        plan, card, reads, number = self.plan, self.card, move.is_load, move.holders
        if not (away := 1 - self._at_home(move)):
            return
        rotates = plan.senders(side, move.node.scope.trips(plan)) > 1
        count, cores = self._movers(noc, side, rotates)
        at_once = min(number, max(1, tiles) * move.pages_in_tile[0])
        tiles *= count * self.filled
        for axis, tile_count in move.tile_counts:
            # Blocks past the end of an axis are not moved.
            tiles *= tile_count / (plan.counts[axis] * plan.blocks[axis])
        in_flight = int(self.timing.read_queue) if reads else _WRITES_IN_FLIGHT
        own, now, soon = banks.at_once(
            move.strides, plan, number, in_flight, move.shard or 1, move.pages_in_tile
        )
        busiest, used = (
            links.between(card.name, noc, reads, cores, bool(move.shard)),
            min(number, move.pages),
        )
        share = busiest[(1 << used) - 1]
        if move.shard:
            share *= (busiest[soon] / share) ** _L1_IN_STEP * (
                busiest[now] / busiest[soon]
            ) ** _L1_AT_ONCE
            share *= _SENDER_READ if side and not rotates else _L1_READ if reads else _L1_WRITE
        else:
            share *= (busiest[soon] / share) ** _DRAM_IN_STEP * (
                _DRAM_READ if reads else _DRAM_WRITE
            )
            if reads and not side and banks.are_local(move.strides, plan, number):
                share = 0
            load = _BANK_LOAD + _CAMPING * max(0, 1 - own.bit_count() / at_once)
            use.banks += tiles * move.bank * load * (used / now.bit_count()) ** _BANKS_IN_STEP
            use.dram_tiles += tiles
        link = tiles * move.link * share * away
        use.noc0, use.noc1 = use.noc0 + link * (1 - noc), use.noc1 + link * noc
        use.unshared += link * (reads and not side) * (1 if move.shard else _DRAM_STARVES)

    def _batches(self, scope: Scope) -> list[tuple[int, Side | None, list[tuple[MoveTime, float]]]]:
        """The loads that a kernel asks for together, with their tiles. Multicasts come first."""
        plan, grid = self.plan, self.grid
        found: dict[tuple[int, Side | None, object], list[tuple[MoveTime, float]]] = defaultdict(
            list
        )
        for move in self.work.loads[scope]:
            node = move.node
            side = plan.shared_over(node.axes, grid) if move.is_sharable else None
            tiles = node.tiles(plan) / (1 if node.scope is scope else scope.trips(plan))
            if node.scope.band and not side:
                tiles *= self.work.compute.schedule.shares(node.scope.band, plan).blocks
            elif band := node.band_read(side is not None):
                tiles *= self.work.compute.schedule.shares(band, plan).read
            noc = node.is_cached_vector and 1 in plan.work_grid
            noc |= bool(move.shard) and node.is_held_last(plan)
            noc = plan.writer_sends(side, grid, node.axes) if side else noc
            found[noc, side, not side and tiles >= LARGE_BLOCK and move].append((move, tiles))
        return sorted(
            [(noc, side, moves) for (noc, side, _), moves in found.items()], key=lambda b: not b[1]
        )

    def _request(
        self, move: MoveTime, tiles: float, noc: int, side: Side | None, use: Usage
    ) -> float:
        """What those tiles of a load take of their RISC-V core, which waits for each miss."""
        moved = move.fetches(tiles) if move.misses else tiles
        lines = move.node.short_lines(self.plan) if move.misses else 0
        moved, share = (lines, SHORT_LINE / PAGE) if lines else (moved, 1)
        if move.link:
            self._traffic(move, moved * share, noc, side, use)
        misses = moved * (self._latency(move) + move.link * share) * _MISS if move.misses else 0
        return tiles * move.issue + misses

    def _loads(self, scope: Scope, use: Usage) -> dict[MoveTime, tuple[float, float]]:
        """When each load of a trip lands, and for how long before that a stage can work on it."""
        plan, timing = self.plan, self.timing
        clocks, waits, ends, arrivals = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0], {}
        slow = 0.0
        batches = self._batches(scope)
        own = (move.node for noc, side, moves in batches if noc and not side for move, _ in moves)
        helps = self.writer_helps and not any(node.is_held_last(plan) for node in own)
        for noc, side, moves in batches:
            issue = link = latency = sent = 0.0
            for move, tiles in moves:
                sent += tiles * move.node.tile_bytes
                if (
                    helps
                    and move in self.work.halved
                    and not (side or noc)
                    and move.node.scope is scope
                ):
                    helped, slow = (slow + tiles) // 2 - slow // 2, slow + tiles
                    helped -= helped % move.width
                    tiles -= helped
                    clocks[1] += self._request(move, helped, 1, None, use) if helped else 0
                issue += self._request(move, tiles, noc, side, use) if tiles else 0
                if not move.misses:
                    link, latency = (
                        link + tiles * move.own_link,
                        max(latency, self._latency(move) if move.link else 0),
                    )
            pieces = 1 if side else moves[0][0].node.pieces(plan)
            latency *= _SENDER_LATENCY if side else _READ_LATENCY * pieces
            senders, fetch = plan.senders(side, scope.trips(plan)), _norm(_APART, issue, link)
            clocks[noc] += fetch / senders
            waits[noc] += latency / senders
            if senders > 1:
                longer = (_norm(_QUEUED, fetch, use.shared * senders) + latency) * (1 - 1 / senders)
                self._rounds[scope] = senders, max(longer, self._rounds.get(scope, (0, 0))[1])
            if side:
                self._sends = True
                # The receivers report that they are ready, and the path to them all is reserved.
                hops = sum(self.grid) - 2 if 1 in plan.work_grid else self.grid[not noc] - 1
                # From inside the rectangle, that path goes all round the torus.
                hops += _RING_HOPS * (senders > 1)
                waits[noc] += _HANDSHAKE_CYCLES + hops * timing.multicast_hop
                waits[noc] += sent / timing.link_bytes * timing.multicast_slowdown
            start, ends[noc] = ends[noc], _norm(_QUEUED, clocks[noc], use.shared) + waits[noc]
            end = max(ends[noc], clocks[1] if slow else 0)
            if side:
                self._sending[scope][side] = end
            for move, _ in moves:
                arrivals[move] = end, (end - start) * (1 - 1 / pieces)
        use.reader, use.writer = clocks[0] + waits[0], clocks[1] + waits[1]
        return arrivals

    def _stores(self, scope: Scope, last: float, use: Usage) -> float:
        """How long they go on after the last stage, which makes their tiles one by one."""
        stores, one, reading = Usage(), 0.0, use.shared
        for node in scope.stores:
            move, tiles = self.work.moves[node], node.tiles(self.plan)
            self._traffic(move, tiles, 1, None, stores)
            stores.writer += tiles * (one := max(move.issue, move.own_link))
        use.add(stores)
        # Reads and writes mingle at the banks, the more so in small blocks.
        burst = min(tiles, self.timing.read_queue) / self.card.dram_banks
        turns = min(use.dram_tiles, stores.dram_tiles) * _TURNS / math.sqrt(1 + burst)
        use.banks += turns * self.timing.dram_turnaround / self.card.dram_banks
        writing = _norm(_QUEUED_STORES, stores.writer, shared := stores.shared)
        # Some cores get their loads before others, and so also store before them.
        return _TAIL * max(_norm(_APART, writing, last) - last - _AHEAD * min(reading, shared), one)

    def _scope(self, scope: Scope) -> Times:
        plan, work, use = self.plan, self.work, Usage()
        arrivals = self._loads(scope, use)
        loading = max(arrivals.values(), default=(0.0,))[0]
        writer_loads, body, now, last, tail = use.writer, 0.0, 0.0, 0.0, 0.0
        for item in scope.items:
            if isinstance(item, Scope):
                first, cycles, tail, inner = self._scope(item)
                use.add(inner)
                now, last = max(now, loading + first), 0
                writer_loads = writer_loads or first * bool(inner.writer and not item.stores)
                # The writer's share of the first trip comes after its stores of the last.
                waits = self.writer_helps and not work.halved.isdisjoint(work.loads[item])
                cycles += first * (1 - 1 / scope.trips(plan)) * bool(waits and item.stores)
            else:
                last = cycles = work.compute.stages[item].cycles(plan)
                self.one_trip += cycles
            for move in work.needs[item]:
                arrival, early = arrivals.get(move, (0, 0))
                now = max(now, arrival - min(early, cycles))
            now, body = now + cycles, body + cycles
        first, span = max(now, loading) - body, body
        tail = self._stores(scope, last, use) if scope.stores else tail
        if (trips := scope.trips(plan)) > 1:
            # A writer that also loads cannot start on the next block until it has stored this one.
            stall = tail + writer_loads if writer_loads and scope.stores else 0
            # Loads that compete for links arrive unevenly, which two buffers do not always hide.
            stall += _JITTER * min(body, use.unshared) ** 2 / (body + 1)
            moving = _norm(_STREAMED, max(use.reader, use.writer), use.shared)
            # Only a multicast keeps cores in step, so that each waits for the loads of all.
            span += (trips - 1) * _norm(
                _BUFFERED, body + stall, moving, loading * (1 if self._sends else _IN_STEP)
            )
            if scope in self._rounds:
                senders, longer = self._rounds[scope]
                first, span = (
                    first + longer,
                    span + (trips - 1) // senders * max(0, longer - body) / 2,
                )
            sending = self._sending[scope].items()
            self.slow_senders.update(side for side, end in sending if end > _SLOW_SENDER * body)
            # The first trip only reads and the last only writes, so neither fills the banks.
            self.one_trip += _RAMP * use.shared * bool(scope.stores and not self._sends)
            use.add(use, trips - 1)
        if scope.stores:
            tail += _WRITE_LATENCY * self._latency(work.moves[scope.stores[-1]])
        return Times(first, span, tail, use)
