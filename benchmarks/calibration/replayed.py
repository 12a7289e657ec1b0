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
    """TT-NN no longer has the op Binary. A row gives no operand's shards but by its result's."""
    if "op" in row:
        guessed = (
            "SHARDED" in row["in_memory"].partition("|")[0] and "ShardSpec" not in row["config"]
        )
        return row["op"] != "Binary" and not guessed
    return int(row["m"]) * int(row["k"]) * int(row["n"]) <= _MOST_PRODUCTS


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
            card = card_of(name, grid)
            found = _spread_over(found, card)
            made = defaultdict(list)
            for launch in found.launches:
                made[launch.place.partition(":")[0]].append(launch)
            for key, launches in made.items():
                if key in wanted and (len(launches) == 1 or caller in _PREPARING):
                    self.launches[key] = _Launch(found, launches[-1], card)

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


def _spread_over(found, card):
    """A tensor takes more of each bank on a card that has fewer."""
    banks = CARDS[found.target].dram_banks

    def grown(tensor):
        if tensor.memory != "dram" or banks == card.dram_banks:
            return tensor
        stride = tensor.spec.page_bytes + -tensor.spec.page_bytes % card.dram_alignment
        pages = -(-tensor.bank_bytes // stride * banks // card.dram_banks)
        return replace(tensor, bank_bytes=pages * stride)

    return replace(found, target=card.name, tensors=tuple(map(grown, found.tensors)))


@functools.lru_cache(maxsize=1)
def _simulator(card):
    return Simulator(card, first_dram_address=0, tolerant=True)


class _Launch:
    def __init__(self, found, launch, card):
        self.found, self.launch, self.card = found, launch, card
        self.run = functools.cache(self._times)

    @functools.cached_property
    def program(self):
        found, launch = self.found, self.launch
        root = programs.find_ttnn(found, None)
        built = programs.build(found, root, programs.kernels_of(found, launch))
        return programs.make(found, launch, built)

    def _times(self, timing):
        report = self.report(timing)
        return report.kernel_ns, report.device_ns

    def report(self, timing):
        with _as_only_card(self.card):
            simulator = _simulator(replace(self.card, timing=timing))
            used = [self.found.tensors[use.tensor] for use in self.launch.tensors]
            buffers = tensors.Memory(self.found, simulator).hold(used)
            return simulator.launch(self.program, buffers, timing_only=True)
