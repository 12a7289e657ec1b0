"""Compares the simulator's clock with published measurements of real cards.

    python benchmarks/calibrate.py DATA [--plot docs/calibration.png] [--worst N] [GROUP...]
    python benchmarks/calibrate.py DATA --fit ARCH CONSTANT,CONSTANT... GROUP...
    python benchmarks/calibrate.py DATA --captures DIR [--python ARCH TTNN_PYTHON]...

DATA is a folder with noc.csv, dram.csv, matmul.csv, ops.csv and dispatch.csv. A hash of each row
puts it in one of two halves. Fitting sees only the first, and errors are reported on the second.
With --captures, an op's row replays TT-NN's own kernels, which --python captures if DIR lacks them.
The other rows run kernels that were written to resemble the measured ones.
"""

import argparse
import csv
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from calibration import matmul, movement, ops
from calibration.bench import digest
from calibration.replayed import Replays, key_of

from ttc.hardware.timing import BLACKHOLE, WORMHOLE

TIMINGS = {"wormhole": WORMHOLE, "blackhole": BLACKHOLE}
_TYPICAL_ERROR = 0.1
_STIFFNESS = 0.1


def _known_matmul(row):
    return row["trace"] == "True" and "in0_block_w" in row["config"]


def _default_matmul(row):
    return row["trace"] == "True" and row["config"].startswith("auto")


def _known_elementwise(row):
    return row["op"] in ops.NAMES.split() and row["set"] in ("model_profile", "eltwise_4096sq")


def _of_ops(names):
    return lambda row: row["op"] in names.split()


class Group(NamedTuple):
    file: str
    wanted: Callable = lambda row: True
    """Whether a row says enough to be run."""
    stand_in: Callable | None = None
    """The experiment for a row that has no capture."""
    caller: str = ""
    """The function of calibration/script.py that makes TT-NN run a row."""


_LAYOUTS = "Tilize TilizeWithValPadding Untilize UntilizeWithUnpadding"
_MOVES = "Transpose Permute Reshape Concat Slice Embeddings Copy InterleavedToSharded"
GROUPS = {
    "noc": Group("noc", stand_in=movement.noc),
    "dram": Group("dram", lambda row: row["set"] != "issue_thread", movement.dram),
    "dispatch": Group("dispatch", stand_in=movement.dispatch),
    "matmul": Group("matmul", _known_matmul, matmul.predict, "matmul"),
    "default-matmul": Group("matmul", _default_matmul, caller="matmul"),
    "model-matmul": Group(
        "matmul", lambda row: row["set"] == "model_profile", caller="model_matmul"
    ),
    "elementwise": Group("ops", _known_elementwise, ops.elementwise, "elementwise"),
    "norms": Group("ops", _of_ops("Softmax LayerNorm GroupNorm"), ops.normalization, "norm"),
    "layout": Group("ops", _of_ops(_LAYOUTS), caller="layout"),
    "movement": Group("ops", _of_ops(_MOVES), caller="movement"),
    "windows": Group("ops", _of_ops("Conv2d OptimizedConvNew Pool2D"), caller="windows"),
    "attention": Group("ops", _of_ops("sdpa"), caller="attention"),
}


class Experiments:
    def __init__(self, data, replays=None):
        self.data, self.replays = data, replays

    def rows(self, name, arch, held_out):
        group = GROUPS[name]
        with open(self.data / f"{group.file}.csv", newline="") as file:
            rows = [
                row for row in csv.DictReader(file) if row["arch"] == arch and group.wanted(row)
            ]
        if self.replays and group.caller:
            self.replays.prepare(rows, group.caller)
        rows = [row for row in rows if digest(row)[0] % 2 == held_out]
        for row in rows if self.replays else ():
            self.replays.check(row)
        return [row for row in rows if group.stand_in or self.is_replayed(row)]

    def is_replayed(self, row):
        return bool(self.replays) and key_of(row) in self.replays.launches

    def predictions(self, group, rows, timings):
        def predict(row):
            experiment = self.replays.predict if self.is_replayed(row) else GROUPS[group].stand_in
            return experiment(row, timings)

        return np.array(list(map(predict, rows))).reshape(-1, 2).T


def fit(experiments, start, arch, names, rows):
    """Least squares of the errors' logarithms. Each group of `rows` counts alike.

    A row that is far off, as those of a rewritten kernel are, counts for little. A constant that
    the rows say little about stays near where it started.
    """

    def timing_at(logs):
        pairs = zip(names, np.exp(logs), strict=True)
        return replace(start, **{name: getattr(start, name) * factor for name, factor in pairs})

    def errors_at(logs):
        pairs = [experiments.predictions(g, rows[g], {arch: timing_at(logs)}) for g in rows]
        return np.concatenate([np.log(ours / theirs) for ours, theirs in pairs])

    shares = np.concatenate([np.full(len(each), 1 / len(each)) for each in rows.values()])

    def loss(errors, logs):
        return shares @ np.log1p((errors / _TYPICAL_ERROR) ** 2) + _STIFFNESS * logs @ logs

    logs, axes = np.zeros(len(names)), np.eye(len(names))
    errors = errors_at(logs)
    for step in (0.2, -0.15, 0.1):
        slopes = np.column_stack([(errors_at(logs + step * axis) - errors) / step for axis in axes])
        move = np.zeros(len(names))
        for _ in range(20):
            weighted = slopes.T * shares / (_TYPICAL_ERROR**2 + (errors + slopes @ move) ** 2)
            curvature = weighted @ slopes + _STIFFNESS * axes
            move = np.linalg.solve(curvature, -weighted @ errors - _STIFFNESS * logs)
        for trial in (logs + move, logs + move / 2, logs + move / 4):
            if loss(found := errors_at(trial), trial) < loss(errors, logs):
                logs, errors = trial, found
                break
        values = (f"{name}={getattr(timing_at(logs), name):.3g}" for name in names)
        print(f"{loss(errors, logs):.3f}", *values, flush=True)


def plot(results, path):
    from matplotlib.figure import Figure

    groups = list(dict.fromkeys(group for group, _ in results))
    figure = Figure(figsize=(13, 9.6), layout="constrained")
    figure.suptitle("Predicted against measured, on the rows not used for fitting (band: 30%)")
    for axes, group in zip(figure.subplots(3, 4).flat, groups, strict=False):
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


def report(experiments, groups, held_out, worst):
    results = {}
    print(
        "| Experiments | Architecture | Rows | Replayed | Median error | 90th percentile | Bias |"
    )
    print("|---|---|--:|--:|--:|--:|--:|")
    for group in groups:
        for arch in TIMINGS:
            rows = experiments.rows(group, arch, held_out)
            ours, theirs = results[group, arch] = experiments.predictions(group, rows, TIMINGS)
            if not rows:
                continue
            errors = ours / theirs - 1
            median, tail = np.percentile(abs(errors), [50, 90])
            figures = f"{len(rows)} | {sum(map(experiments.is_replayed, rows))} | "
            figures += f"{median:.1%} | {tail:.1%} | {np.median(errors):+.1%}"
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
    parser.add_argument("--captures", type=Path, metavar="DIR")
    parser.add_argument("--python", nargs=2, action="append", default=[], metavar=("ARCH", "PATH"))
    args = parser.parse_intermixed_args()
    groups = args.groups or list(GROUPS)
    if not (args.data / "noc.csv").exists() or set(groups) - GROUPS.keys():
        parser.error(f"DATA must hold the measurements, and a GROUP is one of {', '.join(GROUPS)}")
    if args.python and not args.captures:
        parser.error("--python needs --captures")
    experiments = Experiments(
        args.data, args.captures and Replays(args.captures, dict(args.python))
    )
    if args.fit:
        arch, names = args.fit
        rows = {group: found for group in groups if (found := experiments.rows(group, arch, False))}
        fit(experiments, TIMINGS[arch], arch, names.split(","), rows)
        return
    results = report(experiments, groups, not args.fitted, args.worst)
    if args.plot:
        plot(results, args.plot)


if __name__ == "__main__":
    main()
