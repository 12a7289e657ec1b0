"""The text and the JSON of `ttc devices`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from ttc.hardware.cards import Card
from ttc.hardware.formats import FIDELITIES
from ttc.runtime.reports import analysis, floor, text
from ttc.runtime.reports.units import size_text

_MARKS = {
    "worker": ("T", "green"),
    "tensix": ("-", "bright_black"),
    "dram": ("D", "blue"),
    "ethernet": ("E", "yellow"),
    "pcie": ("P", "magenta"),
    "arc": ("A", "cyan"),
    "router": (".", "bright_black"),
}


def facts(card: Card) -> dict[str, Any]:
    return {
        "name": card.name,
        "arch": card.arch,
        "grid": card.grid,
        "cores": analysis.core_count(card),
        "clock_ghz": card.clock_ghz,
        "l1_bytes": card.l1_bytes,
        "dram_banks": card.dram_banks,
        "dram_bytes": card.dram_banks * card.dram_bank_bytes,
        "dram_gb_per_s": round(analysis.peak_dram_rate(card)),
        "tflops": {name: round(analysis.peak_flop_rate(card, name) / 1e3) for name in FIDELITIES},
        "floor_plan": floor.nodes(card),
    }


def listing(cards: Sequence[Card]) -> Iterator[str]:
    rows = [("card", "chip", "workers", "clock", "L1 a core", "DRAM", "bandwidth", "HiFi2 peak")]
    rows += [
        (
            card["name"],
            card["arch"].capitalize(),
            "{} x {}".format(*card["grid"]),
            f"{card['clock_ghz']:.2f} GHz",
            f"{card['l1_bytes'] // 1024} KiB",
            size_text(card["dram_bytes"]),
            f"{card['dram_gb_per_s']} GB/s",
            f"{card['tflops']['hifi2']} TFLOP/s",
        )
        for card in map(facts, cards)
    ]
    return text.table(rows, left=2)


def floor_plan(card: Card) -> Iterator[str]:
    marks = {kind: click.style(mark, fg=colour) for kind, (mark, colour) in _MARKS.items()}
    key = [f"{marks[kind]} {meaning}" for kind, meaning in floor.KINDS.items()]
    nodes = floor.nodes(card)
    yield f"{card.name}, by physical NoC 0 coordinates"
    yield "  " + "".join(f"{x:3}" for x in range(len(nodes[0])))
    for y, row in enumerate(nodes):
        meaning = f"     {key[y]}" if y < len(key) else ""
        yield f"{y:2}" + "".join(f"  {marks[kind]}" for kind in row) + meaning
