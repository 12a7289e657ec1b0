"""Looks for cliffs: times random everyday layers against the hardware's limit, worst first.

    python benchmarks/cliffs.py --layers 300 --seed 0
    python benchmarks/cliffs.py --layers 1 --seed 17 --profile  # the launches of one of them

Layer `n` depends on `n` alone. Its limit is one launch, plus the longer of its products at the
matrix units' peak at HiFi2 and its unavoidable bytes at DRAM's peak. That ignores the vector unit.
"""

import argparse
import math
import os
import re
import sys
import warnings
from collections import defaultdict
from statistics import geometric_mean

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
from random_layers import KINDS, Layer, generate

import ttc
from ttc.hardware.cards import CARDS
from ttc.hardware.costs import PEAK_PHASE_CYCLES
from ttc.hardware.formats import FIDELITIES, TILE

LAUNCH_NS = 2000
NEAR, CLIFF = 10, 100


def limit_ns(layer: Layer, results, target):
    card = CARDS[target]
    rate = 2 * TILE**3 / (PEAK_PHASE_CYCLES * FIDELITIES["hifi2"]) * math.prod(card.grid)
    tensors = (*layer.arrays, *results)
    moved = layer.moved or sum(math.prod(x.shape) * x.dtype.itemsize for x in tensors)
    dram = card.dram_bytes_per_cycle
    return LAUNCH_NS + max(layer.flops / rate, moved / dram) / card.clock_ghz


def error(got, want):
    """The relative RMS error, or for integers the share that differ."""
    if np.asarray(want).dtype.kind in "iub":
        return np.mean(got != want)
    got, want = (np.asarray(x, np.float64) for x in (got, want))
    return np.linalg.norm(got - want) / (np.linalg.norm(want) or 1)


def measure(layer: Layer, target, check):
    """The report, the limit, and the greatest error of a result."""
    with jax.enable_x64(layer.x64), warnings.catch_warnings(action="ignore"):
        function = jax.jit(layer.function, keep_unused=True, donate_argnums=layer.donated)
        lowered = function.lower(*layer.arrays)
        executable = ttc.compile(lowered, target=target, fidelity="hifi2")
        report = executable.profile(*layer.arrays, timing_only=not check)
        expected = jax.tree.leaves(jax.jit(layer.function)(*layer.arrays)) if check else []
    worst = max(map(error, report.outputs, expected), default=0) if check else 0
    return report, limit_ns(layer, jax.tree.leaves(lowered.out_info), target), worst


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--layers", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first layer")
    parser.add_argument("--target", default="p150", choices=sorted(CARDS))
    parser.add_argument("--match", default="", help="a regular expression on the kinds")
    parser.add_argument("--check", action="store_true", help="compare the results with XLA's")
    parser.add_argument("--profile", action="store_true", help="print each layer's report")
    arguments = parser.parse_args()
    rows, by_kind, failures = [], defaultdict(list), 0
    for seed in range(arguments.seed, arguments.seed + arguments.layers):
        kind = [*KINDS][seed % len(KINDS)]
        if not re.search(arguments.match, kind):
            continue
        layer = generate(kind, seed)
        try:
            report, limit, worst = measure(layer, arguments.target, arguments.check)
        except ttc.Error as failure:
            print(f"{seed} {kind} {layer}: {type(failure).__name__}: {failure}", flush=True)
            failures += 1
            continue
        times, wrong = report.device_ns / limit, not worst <= 0.03
        line = f"{seed:6}{times:8.1f}{report.device_ns / 1e3:10.1f}{len(report.programs):9}  "
        rows.append((times, f"{line}{kind} {layer}{f' WRONG by {worst:.1%}' * wrong}"))
        by_kind[kind].append(times)
        failures += wrong
        print(rows[-1][1], *[report] * arguments.profile, sep="\n", file=sys.stderr, flush=True)
    print(f"{'layer':>6}{'times':>8}{'us':>10}{'launches':>9}")
    print(*(line for _, line in sorted(rows, reverse=True)), sep="\n")
    print(f"\n{'kind':16}{'layers':>7}{'mean':>8}{'worst':>8}")
    for kind, each in sorted(by_kind.items(), key=lambda item: -geometric_mean(item[1])):
        print(f"{kind:16}{len(each):7}{geometric_mean(each):8.1f}{max(each):8.1f}")
    every = [times for times, _ in rows]
    near, cliffs = sum(times <= NEAR for times in every), sum(times > CLIFF for times in every)
    print(
        f"\n{near} of {len(every)} layers are within {NEAR} times their limit, and {cliffs} over "
        f"{CLIFF}; the geometric mean is {geometric_mean(every or [1]):.1f}; {failures} failed"
    )
    return bool(failures)


if __name__ == "__main__":
    sys.exit(main())
