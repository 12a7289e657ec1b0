"""Compares the simulated fabric with published measurements of real systems.

    python benchmarks/calibrate_ethernet.py DATA [--worst N] [--fitted]
    python benchmarks/calibrate_ethernet.py DATA --fit TARGET CONSTANT,CONSTANT...

DATA is a folder with ethernet.csv. A hash of each row puts it in one of two halves. Fitting sees
the latencies and bandwidths of the first, and errors are reported on all the other rows.
"""

import argparse
import csv
from pathlib import Path

import numpy as np
from calibrate import fit
from calibration import ethernet
from calibration.bench import digest

from ttc.hardware.systems import SYSTEMS

FABRICS = {name: system.fabric for name, system in SYSTEMS.items()}
EXPERIMENTS = {
    "latency": ethernet.latency,
    "bandwidth": ethernet.bandwidth,
    "all_gather": ethernet.collective,
    "reduce_scatter": ethernet.collective,
}


def group_of(row):
    """None for a row without its system and size, or that needs the 2D fabric's routes."""
    if not (row["system"] and row["bytes"]) or row["pattern"] == "MeshMulticast":
        return None
    return row["op"] if row["set"] == "collective" else row["set"].removeprefix("fabric_")


def is_fitted(row):
    return row["set"] != "collective" and digest(row)[0] % 2 == 0


class Experiments:
    def predictions(self, group, rows, fabrics):
        return np.array([EXPERIMENTS[group](row, FABRICS | fabrics) for row in rows]).T


def line(name, arch, errors):
    median, tail = np.percentile(np.abs(errors), [50, 90])
    figures = f"{len(errors)} | {median:.1%} | {tail:.1%} | {np.median(errors):+.1%}"
    print(f"| {name} | {arch} | {figures} |", flush=True)


def report(rows, worst):
    print("| Group | Architecture | Rows | Median error | 90th percentile | Bias |")
    print("|---|---|--:|--:|--:|--:|")
    every = []
    for group in EXPERIMENTS:
        for arch in ("wormhole", "blackhole"):
            if own := [row for row in rows if (group_of(row), row["arch"]) == (group, arch)]:
                ours, theirs = Experiments().predictions(group, own, {})
                every += list(errors := ours / theirs - 1)
                line(group, arch.title(), errors)
                for n in np.argsort(-abs(errors))[:worst]:
                    fields = " ".join(filter(None, [*own[n].values()][2:11]))
                    print(f"  {errors[n]:+.0%} {ours[n]:.0f} {theirs[n]:.0f} {fields}")
    line("All", "Both", every)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--worst", type=int, default=0, help="list this many rows of each")
    parser.add_argument("--fitted", action="store_true", help="report on the fitted rows instead")
    parser.add_argument("--fit", nargs=2, metavar=("TARGET", "CONSTANTS"))
    args = parser.parse_args()
    if not (args.data / "ethernet.csv").exists():
        parser.error("DATA must hold ethernet.csv")
    with open(args.data / "ethernet.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if group_of(row)]
    rows = [row for row in rows if is_fitted(row) == bool(args.fitted or args.fit)]
    if not args.fit:
        return report(rows, args.worst)
    target, names = args.fit
    own = [row for row in rows if ethernet.fabric_of(row) == target]
    if not own:
        parser.error(f"no fitted row is of {target}")
    groups = {group_of(row): [r for r in own if group_of(r) == group_of(row)] for row in own}
    return fit(Experiments(), FABRICS[target], target, names.split(","), groups)


if __name__ == "__main__":
    main()
