"""Compares the simulator's clock with published measurements of real cards.

    python benchmarks/calibrate.py DATA [--plot docs/calibration.png] [--worst N] [GROUP...]
    python benchmarks/calibrate.py DATA --fit ARCH CONSTANT,CONSTANT... GROUP...

DATA is a folder with noc.csv, dram.csv, matmul.csv, ops.csv and dispatch.csv. A hash of each row
puts it in one of two halves. Fitting sees only the first, and errors are reported on the second.
"""

import argparse
import csv
import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np
from calibration import matmul, movement, ops

from ttc.hardware.timing import BLACKHOLE, WORMHOLE

TIMINGS = {"wormhole": WORMHOLE, "blackhole": BLACKHOLE}


def _known_matmul(row):
    return row["trace"] == "True" and "in0_block_w" in row["config"]


def _known_elementwise(row):
    return row["op"] in ops.NAMES.split() and row["set"] in ("model_profile", "eltwise_4096sq")


def _possible_elementwise(row):
    return _known_elementwise(row) and not ops.beats_dram(row)


# The file, which of its rows say enough to be rebuilt, and the experiment.
GROUPS = {
    "noc": ("noc", lambda row: True, movement.noc),
    "dram": ("dram", lambda row: row["set"] != "issue_thread", movement.dram),
    "matmul": ("matmul", _known_matmul, matmul.predict),
    "elementwise": ("ops", _known_elementwise, ops.elementwise),
    "possible": ("ops", _possible_elementwise, ops.elementwise),
    "norms": ("ops", lambda row: row["op"].endswith(("Norm", "Softmax")), ops.normalization),
    "dispatch": ("dispatch", lambda row: True, movement.dispatch),
}


def rows_of(data, group, arch, held_out):
    name, wanted, _ = GROUPS[group]
    with open(data / f"{name}.csv", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row["arch"] == arch and wanted(row)]
    halves = (hashlib.sha256(",".join(row.values()).encode()).digest()[0] % 2 for row in rows)
    return [row for row, half in zip(rows, halves, strict=True) if half == held_out]


def predictions(group, rows, timings):
    return np.array([GROUPS[group][2](row, timings) for row in rows]).reshape(-1, 2).T


def fit(data, arch, names, groups):
    """Coordinate descent, with shrinking steps, on the mean size of the errors' logarithms."""
    rows = {group: rows_of(data, group, arch, held_out=False) for group in groups}

    def loss(timing):
        pairs = (predictions(group, rows[group], {arch: timing}) for group in groups)
        return sum(np.minimum(abs(np.log(ours / theirs)), 0.7).mean() for ours, theirs in pairs)

    best, least = TIMINGS[arch], loss(TIMINGS[arch])
    for step in (1.3, 1.08):
        for name in names:
            for factor in (step, 1 / step):
                start = best
                while True:
                    trial = replace(best, **{name: float(f"{getattr(best, name) * factor:.3g}")})
                    if (value := loss(trial)) > least - 1e-4:
                        break
                    best, least = trial, value
                if best is not start:
                    break
        print(f"{least:.4f}", *(f"{name}={getattr(best, name):g}," for name in names), flush=True)


def plot(results, path):
    from matplotlib.figure import Figure

    groups = list(dict.fromkeys(group for group, _ in results if group != "possible"))
    figure = Figure(figsize=(11, 7.2), layout="constrained")
    figure.suptitle("Predicted against measured, on the rows not used for fitting (band: 30%)")
    for axes, group in zip(figure.subplots(2, 3).flat, groups, strict=False):
        for arch, marker in zip(TIMINGS, "ox", strict=True):
            ours, theirs = results[group, arch]
            axes.loglog(theirs, ours, marker, markersize=4, fillstyle="none", label=arch.title())
        line, unit = np.array(axes.get_xlim()), "cycles" if group in ("noc", "dram") else "ns"
        axes.fill_between(line, 0.7 * line, 1.3 * line, color="0.9", zorder=0)
        axes.plot(line, line, color="0.5", linewidth=0.6, zorder=1)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.set(title=group, xlabel=f"measured, {unit}", ylabel=f"predicted, {unit}")
    figure.axes[0].legend()
    figure.savefig(path, dpi=80)


def report(data, groups, held_out, worst):
    results = {}
    print("| Experiments | Architecture | Rows | Median error | 90th percentile | Median bias |")
    print("|---|---|--:|--:|--:|--:|")
    for group in groups:
        for arch in TIMINGS:
            rows = rows_of(data, group, arch, held_out)
            ours, theirs = results[group, arch] = predictions(group, rows, TIMINGS)
            if not rows:
                continue
            errors = ours / theirs - 1
            median, tail = np.percentile(abs(errors), [50, 90])
            figures = f"{len(rows)} | {median:.1%} | {tail:.1%} | {np.median(errors):+.1%}"
            print(f"| {group} | {arch.title()} | {figures} |", flush=True)
            for index in np.argsort(-abs(errors))[:worst]:
                fields = " ".join(value[:28] for value in [*rows[index].values()][1:17] if value)
                print(f"  {errors[index]:+.0%} {ours[index]:.0f} {theirs[index]:.0f} {fields}")
    return results


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=", ".join(GROUPS))
    parser.add_argument("--plot", type=Path, help="needs matplotlib")
    parser.add_argument("--worst", type=int, default=0, help="list this many rows of each")
    parser.add_argument("--fitted", action="store_true", help="report on the fitted half instead")
    parser.add_argument("--fit", nargs=2, metavar=("ARCH", "CONSTANTS"))
    args = parser.parse_intermixed_args()
    groups = args.groups or list(GROUPS)
    if not (args.data / "noc.csv").exists() or set(groups) - GROUPS.keys():
        parser.error(f"DATA must hold the measurements, and a GROUP is one of {', '.join(GROUPS)}")
    if args.fit:
        fit(args.data, args.fit[0], args.fit[1].split(","), groups)
        return
    results = report(args.data, groups, not args.fitted, args.worst)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
