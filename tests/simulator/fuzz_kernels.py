"""Runs random kernel binaries. Each must end, or stop with one of ttc's errors.

A trial starts from a sound reader, compute kernel and writer, assembled here from random calls.
It may then get wild arguments, calls out of place, random instructions, or a damaged ELF file.
`make fuzz-engine` runs this on an engine that is built with ASan and UBSan.
"""

import argparse
import contextlib
import hashlib
import io
import os
import random
import re
import struct
import time
from collections import Counter
from unittest import mock

import numpy as np

from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FIDELITIES, FORMATS
from ttc.hardware.kernel_api import CALLS
from ttc.runtime import _engine
from ttc.runtime.errors import Error
from ttc.runtime.program import (
    CircularBuffer,
    ComputeConfig,
    Cores,
    Kernel,
    PlacedBuffer,
    PlacedKernel,
    Program,
    Semaphore,
)
from ttc.runtime.simulator import Simulator

SFPU = [call for call in CALLS.values() if call.init]
ROUTINES = sorted({*_engine.routine_names(), *(c.name for c in CALLS.values() if c.sfpu)})
PAGES, SCRATCH_BYTES, SEMAPHORE = 4, 20480, 0x19000
RETURN, A0, T0, SP = 0x8067, 10, 5, 2
EDGES = [0, 1, 2, 3, 4, 7, 8, 15, 16, 31, 32, 63, 64, 255, 256, 4096, 2**16, 2**24, 2**31, 2**32]
TEXT = b"{} {:c} {0:999.99f} {9} {{\x1b\xff\n\0"
# A table of DWARF 4 for one file, whose program gives three rows.
LINES = b"\1\1\1\xfb\x0e\x0d\0\1\1\1\1\0\0\0\1\0\0\1\0k.cpp\0\0\0\0\0"
LINES = struct.pack("<HI", 4, len(LINES)) + LINES + b"\0\5\2\0\0\x40\0\x13\x4b\x83\0\1\1"


def load(register, value):
    upper = (value + 0x800) & 0xFFFFF000
    return [upper | register << 7 | 0x37, (value & 0xFFF) << 20 | register * 0x8080 | 0x13]


def jump(link, offset):
    fields = (offset & 0x7FE) << 20 | (offset & 0x800) << 9 | offset & 0xFF000
    return (offset >> 20 & 1) << 31 | fields | link << 7 | 0x6F


def assemble(steps):
    """A step is an instruction, or the name of a routine and its arguments."""
    words, traps = [0xFF010113], {}  # The stack gets room for a ninth argument.
    for step in steps:
        if isinstance(step, int):
            words.append(step)
            continue
        name, *args = step
        for position, value in enumerate(args):
            words += load(A0 + position if position < 8 else T0, value % 2**32)
        words += [T0 << 20 | SP << 15 | 0x2023] * (len(args) > 8)
        trap = traps.setdefault(name, _engine.TRAP_BASE + 4 * len(traps))
        words.append(jump(1, trap - _engine.CODE_BASE - 4 * len(words)))
    return elf(struct.pack(f"<{len(words) + 1}I", *words, RETURN), traps)


def elf(code, traps, **others):
    sections = {"text": code, "data": TEXT, "debug_line": struct.pack("<I", len(LINES)) + LINES}
    sections |= {"symtab": b"", "strtab": b""} | others
    names = b"".join(f"{name}\0".encode() for name in ["", *traps, *(f".{s}" for s in sections)])
    sections["strtab"] = names
    sections["symtab"] += b"".join(
        struct.pack("<II8x", names.index(f"\0{name}\0".encode()) + 1, address)
        for name, address in traps.items()
    )
    table, body = b"", b""
    for name, content in sections.items():
        at = 52 + 40 * len(sections) + len(body)
        table += struct.pack(
            "<6I16x", names.index(f".{name}\0".encode()), 1, 0, 0, at, len(content)
        )
        body += content
    head = struct.pack("<HHIII", 2, 243, 1, _engine.CODE_BASE, 0)
    sizes = struct.pack("<I10xHHH", 52, 40, len(sections), list(sections).index("strtab"))
    return b"\x7fELF\1\1".ljust(16, b"\0") + head + sizes + table + body


class Trial:
    def __init__(self, seed, sound=False):
        self.random = rng = random.Random(seed)
        self.card = card = CARDS[rng.choice(["p150", "n150"])]
        self.device = Simulator(card)
        self.grid = rng.choice([(1, 1), (1, 1), (2, 1), (3, 2)])
        floats = ["bfloat16", "bfloat16", "float32", "bfloat8_b", "bfloat4_b"]
        self.formats = [rng.choice(rng.choice([floats] * 5 + [list(FORMATS)])) for _ in range(3)]
        self.sizes = [FORMATS[name].tile_bytes for name in self.formats]
        self.l1 = [card.l1_base + PAGES * sum(self.sizes[:index]) for index in range(4)]
        self.tensor = self.device.allocate_l1(self.grid, 4096)
        self.dram = [self.device.upload(self.data(name)) for name in self.formats[:2]]
        self.dram.append(self.device.allocate(PAGES, 4096))
        self.config = ComputeConfig(
            rng.choice(list(FIDELITIES)), *(rng.random() < p for p in (0.8, 0.3, 0.5))
        )
        roles = {"reader": self.reader(), "compute": self.compute(), "writer": self.writer()}
        for _ in range(0 if sound else rng.choice([0, 1, 1, 1, 2, 4])):
            self.disturb(rng.choice(list(roles.values())))
        self.binaries = {role: assemble(steps) for role, steps in roles.items()}
        if not sound and rng.random() < 0.15:
            role = rng.choice(list(roles))
            self.binaries[role] = self.damage(self.binaries[role])

    def data(self, format):
        """Tiles of ordinary, tiny, huge or any values, whose later rows may be all alike."""
        rng, shape = np.random.default_rng(self.random.getrandbits(32)), (PAGES, 2, 2, 16, 16)
        scale = self.random.choice([1, 1, 1, 1e-21, 1e19])
        bits = (rng.standard_normal(shape) * scale).astype(np.float32).view(np.uint32)
        wild = rng.random(shape) < self.random.choice([0, 0, 0.001, 1])
        bits[wild] = rng.integers(0, 2**32, wild.sum())
        if (live := max(0, self.random.randrange(-8, 48))) < 16:
            bits[:, 0, :, live:] = bits[:, 1] = self.random.choice([0, 0x3F800000, 0x7FC57FC5])
        if format == "bfloat16":
            bits = np.pad((bits >> 16).astype(np.uint16).reshape(PAGES, -1), ((0, 0), (0, 1024)))
        return bits.view(np.uint32).reshape(PAGES, 1024)

    def page(self, buffer, page, offset=0):
        """The two words of a NoC address."""
        address = self.dram[buffer].buffer_address() + offset
        return address, page << 10 | _engine.DRAM_COLUMN << 4

    def node(self, x, y):
        x, y = self.device.noc_coordinates(x, y)
        return y << 10 | x << 4

    def reader(self):
        rng, steps = self.random, []
        for cb, size in enumerate(self.sizes[:2]):
            steps.append(("cb_reserve_back", cb, PAGES))
            for page in rng.choices(range(PAGES), k=rng.choice([0, 2])) + list(range(PAGES)):
                part = rng.choice([size] * 5 + [32, 64, 96, 512, 576, rng.randrange(1, size)])
                offset = rng.choice([0, 0, size // 256 * 64]) * (part <= size // 2)
                at = self.l1[cb] + page * size + offset
                source = self.page(cb, rng.randrange(PAGES), offset)
                steps += [("noc_async_read", *source, at, part, 0), ("noc_async_read_barrier", 0)]
                if rng.random() < 0.1:
                    steps.append(("memset", at + rng.randrange(16), rng.randrange(256), 40))
                if rng.random() < 0.1:
                    steps.append(("memmove", at + 2, self.l1[cb] + rng.randrange(size), 100))
                if rng.random() < 0.05:
                    steps.append(("noc_async_write", self.l1[3], *source, 128, 0))
                    steps.append(("noc_async_write_barrier", 0))
            steps.append(("cb_push_back", cb, PAGES))
        return steps

    def writer(self):
        rng, steps, scratch = self.random, [], self.l1[3] + 256
        last = self.node(self.grid[0] - 1, self.grid[1] - 1)
        corners, cores = last << 12 | self.node(0, 0), self.grid[0] * self.grid[1]
        size, tensor = rng.choice([4, 100, 4096, 20000]), self.tensor.buffer_address()
        part, loopback = min(size, 4096), "noc_{}_multicast_loopback_src".format
        choices = [
            [("noc_async_write", scratch, tensor, last, part, 1)],
            [("noc_async_read", tensor, last, scratch, part, 1)],
            [(loopback("async_write"), scratch, scratch, corners, size, cores, 0, 1)],
            [(loopback("semaphore_set"), SEMAPHORE, SEMAPHORE, corners, cores, 1, 1)],
            [("noc_semaphore_inc", SEMAPHORE, last, 1, 1)],
            [("noc_inline_dw_write", tensor, last, 7, 1), ("get_common_arg_addr", 0)],
            [("noc_semaphore_set", SEMAPHORE, 1), ("noc_semaphore_wait_min", SEMAPHORE, 0)],
            [("noc_semaphore_set_remote", SEMAPHORE, SEMAPHORE, last, 1)],
            [("print_value", self.wild(), 0, rng.choice(b"iufc")), ("print", _engine.DATA_BASE)],
            [("print_value", scratch, 0, ord("s")), ("print", scratch)],
        ]
        for choice in rng.choices(choices, k=rng.randrange(4)):
            steps += [*choice, ("noc_async_full_barrier", 1), ("noc_async_writes_flushed", 1)]
        steps.append(("cb_wait_front", 2, PAGES))
        for page in range(PAGES):
            at = self.l1[2] + page * self.sizes[2]
            steps.append(("noc_async_write", at, *self.page(2, page), self.sizes[2], 1))
        return [*steps, ("noc_async_write_barrier", 1), ("cb_pop_front", 2, PAGES)]

    def compute(self):
        rng = self.random
        steps = [("compute_kernel_hw_startup", 0, 1, 2), ("cb_reserve_back", 2, PAGES)]
        steps += [("cb_wait_front", 0, PAGES), ("cb_wait_front", 1, PAGES)]
        for section in range(rng.randint(1, 2)):
            steps += [("tile_regs_acquire",), *self.unpack(0, 1), ("copy_init", 0)]
            steps += [("copy_tile", 0, slot, slot) for slot in range(rng.choice([0, 4]))]
            for _ in range(rng.randint(1, 4)):
                steps += self.operation()
            steps += [("tile_regs_commit",), ("tile_regs_wait",)]
            steps += [
                ("pack_reconfig_l1_acc", section),
                ("pack_relu_config", rng.choice([0] * 6 + [1, 0x3F800003])),
            ]
            steps += [("pack_tile", slot, 2, slot, 1) for slot in range(PAGES)]
            steps.append(("tile_regs_release",))
        return [*steps, ("cb_push_back", 2, PAGES), ("cb_pop_front", 0, PAGES)]

    def unpack(self, a, b):
        return [("reconfig_data_format_srca", a), ("reconfig_data_format_srcb", b)]

    def operation(self):
        rng = self.random
        tiles = [rng.randrange(4) for _ in range(3)]
        op, spread = rng.choice(["add", "sub", "mul"]), rng.choice(["rows", "cols", "scalar"])
        pool, dimension, turn = rng.randrange(3), rng.randrange(3), rng.randrange(2)
        block = rng.randint(1, 2), rng.randint(1, 2), 2
        call, wide = rng.choice(SFPU), self.config.dst32
        template = [*rng.choices([0, 1, 2, 5, 8, 9, 24], k=2), rng.randrange(2)]
        options = int.from_bytes([*template, rng.choice([0, rng.randrange(32)])], "little")
        operands = [rng.randrange(4) if kind == "dst" else self.wild() for kind in call.params]
        swapped, spreading = pool < 2 and dimension == 0, f"bcast_{spread}"
        straight, crossed = self.unpack(0, 1), self.unpack(1, 0)
        weighted = [
            (8, [(call.init, options), (call.name, options, *operands, 0x3F80)]),
            (2, [*crossed, ("matmul_init", 0, 1, turn), ("matmul_tiles", 0, 1, *tiles)]),
            (2, [*crossed, ("matmul_block_init", 0, 1, turn, *block),
                 ("matmul_block", 0, 1, turn, 0, 0, turn, *block)]),
            (1, [*straight, (f"{op}_init", 0, 1, turn), (f"{op}_tiles", 0, 1, *tiles)]),
            (1, [*straight, (f"{op}_{spreading}_init", 0, 1),
                 (f"{op}_tiles_{spreading}", 0, 1, *tiles, 3)]),
            (1, [*(crossed if swapped else straight), ("reduce_init", pool, dimension),
                 ("reduce_tile", 0, 1, *tiles, pool, dimension), ("reduce_uninit",)]),
            (1, [*crossed, ("transpose_init", 1), ("transpose_tile", 1, *tiles[:2])]),
            (1, [("transpose_dest_init", wide), ("transpose_dest", tiles[0], wide)]),
        ]  # fmt: skip
        weights, choices = zip(*weighted, strict=True)
        return rng.choices(choices, weights)[0]

    def wild(self):
        rng, card = self.random, self.card
        places = [*self.l1, self.l1[3] + SCRATCH_BYTES, card.l1_bytes, SEMAPHORE, 0x1000]
        places += [_engine.DATA_BASE, _engine.CODE_BASE, _engine.TRAP_BASE, self.node(1, 1)]
        places += [self.tensor.buffer_address(), *self.page(2, 0), 0x7F800000, 0x3F800000]
        near = rng.choice([0, 0, 0, 1, -1, 4, -4, 16, -16, 4096, -8192])
        return (
            rng.choice(rng.choice([EDGES, EDGES, places, [rng.getrandbits(32)]])) + near
        ) % 2**32

    def instruction(self):
        rng = self.random
        opcode = rng.choice(
            [0x03, 0x13, 0x17, 0x23, 0x33, 0x37, 0x63, 0x67, 0x6F, rng.randrange(128)]
        )
        registers = [rng.choice([0, SP, A0, A0 + 1, rng.randrange(32)]) for _ in range(3)]
        word = registers[0] << 7 | rng.randrange(8) << 12 | registers[1] << 15 | registers[2] << 20
        return word | opcode | rng.choice([0, 0, 1, 32, 127, rng.randrange(128)]) << 25

    def disturb(self, steps):
        rng = self.random
        at, other = rng.randrange(len(steps)), rng.randrange(len(steps))
        step = list(steps[at]) if isinstance(steps[at], tuple) else ["print", 0]
        match rng.randrange(10):
            case 0:
                del steps[at]
            case 1:
                steps.insert(at, steps[other])
            case 2:
                steps.insert(at, jump(0, -4 * rng.randrange(40)))
            case 3:
                steps[at:at] = load(A0, self.wild()) + [self.instruction() for _ in range(4)]
            case 4:
                steps.insert(at, (rng.choice(ROUTINES), *(self.wild() for _ in range(9))))
            case 5:
                steps[at] = (rng.choice(ROUTINES), *step[1:])
            case _:
                place = rng.randrange(1, max(len(step), 2))
                step[place : place + 1] = [self.wild()]
                steps[at] = tuple(step)

    def damage(self, binary):
        rng, damaged = self.random, bytearray(binary)
        for _ in range(rng.randint(1, 3)):
            tail = binary.index(LINES) - 4
            at = rng.randrange(*rng.choice([(0, 252), (tail, len(binary)), (0, len(binary))]))
            if rng.random() < 0.5:
                damaged[at] ^= 1 << rng.randrange(8)
            else:
                damaged[at // 4 * 4 : at // 4 * 4 + 4] = struct.pack("<I", self.wild())
        return bytes(damaged[: rng.choice([None] * 9 + [rng.randrange(len(binary))])])

    def run(self):
        """The error's message, or a digest of the result and the predicted time."""
        rng = self.random
        cores = Cores(((0, 0, *self.grid),))
        views = [
            CircularBuffer(index, "", name, size, PAGES)
            for index, (name, size) in enumerate(zip(self.formats, self.sizes, strict=True))
        ]
        views.append(CircularBuffer(3, "", "uint32", SCRATCH_BYTES, 1))
        launch = Program(
            "trial",
            tuple(
                PlacedKernel(Kernel(role, "", binary), cores, (), (1, 2), self.config)
                for role, binary in self.binaries.items()
            ),
            tuple(PlacedBuffer((view,), cores) for view in views),
            (Semaphore(0, cores),),
        )
        modes = {
            "TTC_CYCLE_LIMIT": "1000000",
            "TTC_NUMERICS": rng.choice(["fast"] * 5 + ["exact"]),
            "TTC_SHUFFLE": rng.choice([""] * 5 + ["1"]),
        }
        options = {"timing_only": rng.random() < 0.1, "timeline": rng.random() < 0.1}
        with mock.patch.dict(os.environ, modes), contextlib.redirect_stdout(io.StringIO()) as out:
            try:
                report = self.device.launch(launch, self.dram, **options)
            except Error as error:
                return f"{type(error).__name__}: {error}"
        assert out.getvalue().replace("\n", "").replace("\t", "").isprintable()
        result = self.device.download(self.dram[2]).tobytes() + report.cycles.tobytes()
        return f"ends: {hashlib.sha256(result).hexdigest()}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--trials", type=int, default=20000)
    parser.add_argument("--verbose", action="store_true", help="print each seed and its outcome")
    arguments, outcomes, slowest = parser.parse_args(), Counter(), (0.0, 0)
    for seed in range(arguments.first, arguments.first + arguments.trials):
        if arguments.verbose:
            print(seed, end=" ", flush=True)
        start = time.process_time()
        outcome = Trial(seed).run()
        slowest = max(slowest, (time.process_time() - start, seed))
        outcomes[re.match(r"\w+", outcome)[0]] += 1
        if arguments.verbose:
            print(repr(outcome))
    print(f"{dict(outcomes)}; the slowest was seed {slowest[1]}, in {slowest[0]:.2f} s")


if __name__ == "__main__":
    main()
