"""The text and the JSON of `ttc devices`."""

from collections.abc import Iterator, Sequence
from typing import Any

import click

from ttc.hardware.cards import Card
from ttc.hardware.formats import FIDELITIES
from ttc.hardware.systems import System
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


def facts(system: System) -> dict[str, Any]:
    """Those up to the floor plan are of one chip."""
    card = system.card
    return {
        "name": card.name,
        "arch": card.arch,
        "grid": card.grid,
        "cores": analysis.core_count(card),
        "clock_ghz": card.clock_ghz,
        "l1_bytes": card.l1_bytes,
        "dram_banks": card.dram_banks,
        "dram_bytes": card.dram_capacity_bytes,
        "dram_gb_per_s": round(analysis.peak_dram_rate(card)),
        "tflops": {name: round(analysis.peak_flop_rate(card, name) / 1e3) for name in FIDELITIES},
        "floor_plan": floor.nodes(card),
        "chips": system.chips,
        "mesh": system.shape,
        "torus": system.is_torus,
        "links": system.links,
        "link_gb_per_s": system.fabric.gb_per_s if system.links else 0,
        "neighbours": [sorted(system.neighbours(chip).values()) for chip in range(system.chips)],
    }


def described(systems: Sequence[System]) -> Iterator[str]:
    """Tables of all, and drawings of the first."""
    yield from _chips(systems)
    if several := [system for system in systems if system.chips > 1]:
        yield from ("", *_meshes(several))
    if systems[0].chips > 1:
        yield from ("", *_links(systems[0]))
    yield from ("", *_floor_plan(systems[0].card))


def _chips(systems: Sequence[System]) -> Iterator[str]:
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
        for card in map(facts, systems)
    ]
    return text.table(rows, left=2)


def _meshes(systems: Sequence[System]) -> Iterator[str]:
    rows = [("system", "shape", "chips", "mesh", "links to a neighbour", "a link, each way")]
    for system in systems:
        shape = "torus" if system.is_torus else "ring" if system.has_rings else "line"
        mesh, rate = "{} x {}".format(*system.shape), f"{system.fabric.gb_per_s:g} GB/s"
        rows.append((system.name, shape, str(system.chips), mesh, str(system.links), rate))
    return text.table(rows, left=2)


def _links(system: System) -> Iterator[str]:
    rows, columns = system.shape
    across, down = (click.style(mark, fg="yellow") for mark in (f"-{system.links}-", "|"))
    yield f"{system.name}, by chip, with the links between neighbours"
    if system.is_torus:
        yield "The links that leave one side come in at the other."
    edge = across if system.is_torus else ""
    between = " " * (5 if system.is_torus else 2) + "      ".join([down] * columns)
    for first in range(0, rows * columns, columns):
        if first or system.is_torus:
            yield between
        yield edge + across.join(f"[{chip:2}]" for chip in range(first, first + columns)) + edge
    if system.is_torus:
        yield between


def _floor_plan(card: Card) -> Iterator[str]:
    marks = {kind: click.style(mark, fg=colour) for kind, (mark, colour) in _MARKS.items()}
    key = [f"{marks[kind]} {meaning}" for kind, meaning in floor.KINDS.items()]
    nodes = floor.nodes(card)
    yield f"{card.name}, by physical NoC 0 coordinates"
    yield "  " + "".join(f"{x:3}" for x in range(len(nodes[0])))
    for y, row in enumerate(nodes):
        meaning = f"     {key[y]}" if y < len(key) else ""
        yield f"{y:2}" + "".join(f"  {marks[kind]}" for kind in row) + meaning
