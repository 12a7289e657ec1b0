"""TT-NN's own kernels for a measured row, captured once and replayed at any timing constants."""

import functools
import hashlib
import json
import re
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from unittest import mock

import numpy as np

from calibration.bench import HOST_NS, card_of, digest
from ttc.hardware.cards import CARDS
from ttc.runtime.errors import Error
from ttc.runtime.replay import capture, capturing, programs, tensors
from ttc.runtime.simulator import Simulator

SCRIPT = Path(__file__).with_name("script.py")
# Longer ones would take minutes each.
_MOST_PRODUCTS = 2**38
# These prepare their operands with launches of their own, which a profile lists apart.
_PREPARING = ("norm", "windows")


def is_replayable(row):
    if "op" not in row:
        return int(row["m"]) * int(row["k"]) * int(row["n"]) <= _MOST_PRODUCTS
    # One profile gives padded shapes for logical ones.
    if row["op"] == "Permute":
        return sorted(row["in_shapes"].split("x")) == sorted(row["out_shape"].split("x"))
    # A row gives the shards of its result alone, and TT-NN no longer has the op Binary.
    is_sharded = "SHARDED" in row["in_memory"].partition("|")[0]
    return row["op"] != "Binary" and ("ShardSpec" in row["config"] or not is_sharded)


def chip_of(row):
    """The card, and the grid that its run was held to."""
    name = "n150" if row["arch"] == "wormhole" else "p100" if "p100" in row["card"] else "p150"
    if row["set"].startswith("gemm"):
        return name, tuple(map(int, row["grid"].split("x")))
    if re.search(r"bh20|2025_09_18", row["source"]):
        return name, (5, 4)
    return name, (8, 8) if "bh_64" in row["source"] else CARDS[name].grid


def key_of(row):
    return digest(row).hex()[:12]


def _as_only_card(card):
    return mock.patch.dict(CARDS, {card.name: card}, clear=True)


class Replays:
    def __init__(self, folder, pythons):
        """`pythons` has TT-NN's interpreter for each architecture that may be captured."""
        self.folder, self.pythons, self.launches = folder, pythons, {}

    def prepare(self, rows, caller):
        """Capture those that `folder` lacks, with a function of script.py."""
        chips = defaultdict(dict)
        for row in filter(is_replayable, rows):
            chips[chip_of(row)][key_of(row)] = row
        for (name, grid), wanted in chips.items():
            # ttsim has all of a chip's DRAM banks.
            card = card_of("p150" if name == "p100" else name, grid)
            text = json.dumps(wanted, sort_keys=True)
            path = self.folder / f"{caller}-{name}-{hashlib.sha256(text.encode()).hexdigest()[:12]}"
            if not path.exists() and card.arch not in self.pythons:
                continue
            with _as_only_card(card), tempfile.NamedTemporaryFile("w") as file:
                if not path.exists():
                    print(text, file=file, flush=True)
                    command = [str(SCRIPT), file.name, caller]
                    capturing.record(self.pythons[card.arch], command, path, False, card.name)
                found = capture.load(path)
            made, latest = defaultdict(list), {}
            for launch in found.launches:
                latest |= {use.tensor: use.before for use in launch.tensors if use.before}
                names = {use.tensor: latest.get(use.tensor) for use in launch.tensors}
                made[launch.place.partition(":")[0]].append((launch, names))
            for key, launches in made.items():
                if key in wanted and (len(launches) == 1 or caller in _PREPARING):
                    self.launches[key] = _Launch(path, found, *launches[-1], card_of(name, grid))

    def check(self, row):
        """Drop a row whose kernels do not run, and say why."""
        launch = self.launches.get(key_of(row))
        try:
            launch and launch.run(launch.card.timing)
        except Error as error:
            del self.launches[key_of(row)]
            print(f"row {key_of(row)} does not replay: {error}", file=sys.stderr)

    def predict(self, row, timings):
        """The predicted and the measured time of a row that is in `launches`."""
        kernel_ns, device_ns = self.launches[key_of(row)].run(timings[row["arch"]])
        on_host = {"host_median": device_ns + HOST_NS, "host_mean_of_100": device_ns}
        return on_host.get(row["timed_by"], kernel_ns), float(row["time_ns"])


def _spread(tensor, data, card, banks, room):
    """A tensor in DRAM, of `banks` banks, on a card with fewer. It grows within `room` bytes."""
    stride = tensor.spec.page_bytes + -tensor.spec.page_bytes % card.dram_alignment
    depth = -(-tensor.bank_bytes // stride * banks // card.dram_banks)
    size = min(depth * stride, room)
    if data:
        pages = np.frombuffer(data, np.uint8).reshape(banks, -1, stride).swapaxes(0, 1)
        pages = np.resize(pages, (depth, card.dram_banks, stride)).swapaxes(0, 1)
        data = pages.reshape(card.dram_banks, -1)[:, :size].tobytes()
    return replace(tensor, bank_bytes=size, spec=None), data


@functools.lru_cache(maxsize=1)
def _simulator(card):
    return Simulator(card, first_dram_address=0, tolerant=True)


class _Launch:
    def __init__(self, folder, found, launch, names, card):
        """`names` has the name of each tensor's bytes, if they were captured."""
        self.folder, self.found, self.launch = folder, found, launch
        self.names, self.card = names, card
        self.run = functools.cache(self._times)

    @functools.cached_property
    def program(self):
        found, launch = replace(self.found, target=self.card.name), self.launch
        root = programs.find_ttnn(found, None)
        built = programs.build(found, root, programs.kernels_of(found, launch))
        return programs.make(found, launch, built)

    def _times(self, timing):
        report = self.report(timing)
        return report.kernel_ns, report.device_ns

    @functools.cached_property
    def contents(self):
        """Each tensor, with its bytes if they are indices or tables, which steer the kernels."""
        found, contents, banks = self.found, {}, CARDS[self.found.target].dram_banks
        used = {found.tensors[number]: name for number, name in self.names.items()}
        starts = [tensor.address for tensor in used if tensor.memory == "dram"]
        for tensor, name in used.items():
            size = tensor.bank_bytes * (banks if tensor.memory == "dram" else len(found.l1_banks))
            steers = name and (not tensor.spec or "int" in tensor.spec.dtype)
            held = tensor, steers and capture.read(self.folder, name, size)
            if tensor.memory == "dram" and banks != self.card.dram_banks:
                end = min((start for start in starts if start > tensor.address), default=2**32)
                held = _spread(*held, self.card, banks, end - tensor.address)
            contents[held[0]] = held[1]
        return contents

    def report(self, timing):
        contents = self.contents
        with _as_only_card(self.card):
            simulator = _simulator(replace(self.card, timing=timing))
            memory = tensors.Memory(replace(self.found, target=self.card.name), simulator)
            buffers = memory.hold(list(contents))
            for tensor, data in contents.items():
                if data:
                    memory.write(tensor, data)
            return simulator.launch(self.program, buffers, timing_only=True)
