"""Compile random graphs at every opt level and compare their results with XLA's.

    python tests/fuzz.py --graphs 2000 --seed 0

Graph `n` depends on `n` alone, so `--seed n --graphs 1 --show` repeats and prints a failure.
Level 1 takes layouts and plans at random, and not by their costs. Level 2 takes every other graph
as if it were large, and joins the launches of most into pipelines at random. Most networks, and
some other graphs, have inputs bound as weights. A NaN may be missing from a result only at default
precision, and only with a warning. A sharded graph is compared with its form for one device, so
XLA's partitioner has no part in the reference.
"""

import argparse
import functools
import gc
import multiprocessing
import random
import sys
import warnings
from concurrent.futures.process import BrokenProcessPool, ProcessPoolExecutor
from contextlib import nullcontext
from itertools import islice

import jax
import numpy as np
from compiled.layouts import any_layout
from compiled.support import any_blocks, any_pipeline, any_plan, as_if_large
from frontend import oracle
from frontend.reference import is_float, xla
from random_edges import EdgeGenerator, generate
from random_networks import NetworkGenerator
from random_pipelines import PipelineGenerator
from random_shardings import on_mesh

import ttc
from ttc.compiler.frontend.entry import Placement

TARGETS = ("p150", "n150", "p100")
MESHES = ("n300", "quietbox2", "p300", "quietbox", "p300", "quietbox2", "t3k")
# XLA's plain code generator takes a third of the time.
UNOPTIMISED = {"xla_cpu_use_fusion_emitters": False, "xla_backend_optimization_level": 0}


@functools.cache
def xla_process():
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))


def opinions(text, arrays):
    """XLA's results, and then those without its simplifier. That joins dynamic slices without
    clamping the first, and divides by reciprocals that may be flushed to zero. Either way, a few
    graphs crash XLA."""
    for flags in ({}, {"xla_disable_hlo_passes": "algsimp"}):
        try:
            yield xla_process().submit(xla, text, *arrays, **UNOPTIMISED, **flags).result()
        except BrokenProcessPool:
            xla_process.cache_clear()
        except jax.errors.JaxRuntimeError:
            continue


def difference(got, want, error, warned):
    if (got.dtype, got.shape) != (want.dtype, want.shape):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if is_float(want.dtype):
        # XLA is as far from the true value as ttc may be.
        got, want = got.astype(np.float64), want.astype(np.float64)
        wrong = ~(abs(got - want) <= 2 * error) & ~(np.isnan(want) & (warned | np.isnan(got)))
    else:
        wrong = np.asarray(got != want)
    if not wrong.any():
        return None
    at = tuple(np.argwhere(wrong)[0].tolist())
    return f"{wrong.sum()} of {wrong.size} differ; at {list(at)} is {got[at]}, not {want[at]}"


def weights_of(seed, arrays, kind):
    """Some of the inputs, by position."""
    if seed % 5 not in ((0, 1, 2, 4) if kind is NetworkGenerator else (1,)):
        return None
    chooser = random.Random(seed)
    return {n: x for n, x in enumerate(arrays) if n and chooser.random() < 0.85} or None


def run(text, arrays, seed, level, weights=None, **options):
    """The results, and whether a NaN was said to be lost."""
    if level == "graph":
        placement = Placement(options["target"])
        return oracle.run(text, *arrays, precision=options["precision"], placement=placement), False
    planner = (any_plan, any_blocks)[seed % 2]
    plans, layouts = (planner(seed), any_layout(seed)) if int(level) == 1 else [nullcontext()] * 2
    plans = as_if_large() if int(level) == 2 and seed % 2 else plans
    if int(level) == 2 and seed % 7 < 5:
        layouts, plans = any_pipeline(seed), any_blocks(seed) if seed % 7 < 2 else plans
    with plans, layouts, warnings.catch_warnings(record=True, action="always") as caught:
        executable = ttc.compile(text, opt_level=int(level), weights=weights, **options)
        outputs = executable.run(*(x for n, x in enumerate(arrays) if n not in (weights or {})))
    return outputs, any("a NaN was lost" in str(warning.message) for warning in caught)


def failures(seed, levels=(0, 1, 2), show=False, sharded=False, kind=EdgeGenerator):
    """What goes wrong with one graph. The level "graph" stands for the frontend alone."""
    precision = "highest" if seed % 4 == 3 else "default"
    if sharded:
        target = MESHES[seed % len(MESHES)]
        plain, *_ = generate(seed, precision, on_mesh(target, is_sharded=False))
        text, arrays, errors = generate(seed, precision, on_mesh(target))
    else:
        target = TARGETS[seed % len(TARGETS)]
        text, arrays, errors = generate(seed, precision, kind)
        plain = text
    if show:
        print(text)
    later = opinions(plain, arrays)
    if not (expected := list(islice(later, 1))):
        yield f"graph {seed}: XLA cannot run it"
        return
    may_warn = precision == "default" and any((want != want).any() for want in expected[0])
    options = {"target": target, "precision": precision, "weights": weights_of(seed, arrays, kind)}
    for level in levels:
        where = f"graph {seed} on {target}, level {level}, precision {precision}"
        try:
            outputs, warned = run(text, arrays, seed, level, **options)
        except ttc.Error as error:
            message = " ".join(str(error).split())
            yield f"{where}: {type(error).__name__}: {message[:300]}"
            continue
        if warned and not may_warn:
            yield f"{where}: a warning of a lost NaN"
        for at, (got, error) in enumerate(zip(outputs, errors, strict=True)):
            if why := difference(got, expected[0][at], error, warned):
                expected += later
            if why and difference(got, expected[-1][at], error, warned):
                yield f"{where}: result {at}: {why}"
                break


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--graphs", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0, help="the number of the first graph")
    parser.add_argument("--levels", nargs="+", choices=["graph", *"012"], default=[*"012"])
    parser.add_argument("--show", action="store_true", help="print each module")
    parser.add_argument("--sharded", action="store_true", help="draw shardings and collectives")
    for flag, kind, what in (
        ("--pipelines", PipelineGenerator, "chains, forks and loops of small launches"),
        ("--networks", NetworkGenerator, "layers as models spell them"),
    ):
        parser.add_argument(
            flag, dest="kind", action="store_const", const=kind, help=f"draw {what}"
        )
    args = parser.parse_args()
    gc.set_threshold(100_000)  # Else a third of the time goes to scanning live IR.
    matched, kind = 0, args.kind or EdgeGenerator
    for done, seed in enumerate(range(args.seed, args.seed + args.graphs), 1):
        found = list(failures(seed, args.levels, args.show, args.sharded, kind))
        matched += not found
        if done % 50 == 0 or done == args.graphs:
            found.append(f"{matched} of {done} graphs match")
        for line in found:
            print(line, flush=True)
    xla_process().shutdown()
    return matched < args.graphs


if __name__ == "__main__":
    sys.exit(main())
