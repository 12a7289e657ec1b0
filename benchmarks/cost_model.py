"""Compares the time that the compiler estimates for each distinct program with the simulator's.

    python benchmarks/cost_model.py                  # workloads.py and the zoo
    python benchmarks/cost_model.py --rows more.py   # only the cases of that file

Such a file defines `cases()`, which yields a name and a function that returns a lowered JAX
function, its arguments and its `Options`. Both times include the launch.
"""

import argparse
import gc
import os
import re
import runpy
import statistics
import warnings
from dataclasses import replace
from functools import partial

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import jax.numpy as jnp
import models_throughput
import numpy as np
import workloads

from ttc.executable import Executable, compile_model
from ttc.models import ZOO, Decoder
from ttc.runtime.model import Options
from ttc.zoo import stages

TOLERANCE = 0.1
ESTIMATE = re.compile(r"^(\w+): runs as .*? estimated at (\S+) us", re.MULTILINE)


def of_row(row):
    arrays = [np.zeros(shape, jnp.bfloat16) for shape in row.shapes]
    return jax.jit(row.function).lower(*arrays), arrays, Options(row.card, fidelity="hifi2")


def of_model(name):
    """Those with a published throughput as it is predicted, and the others with the defaults."""
    vendor = name in models_throughput.VENDOR
    batch, tokens = models_throughput.CASES[name] if vendor else (1, 64)
    options = Options("n150", weight_dtype="bfp8_b", fidelity="lofi") if vendor else Options()
    model = ZOO[name].load_model("random", dtype="bfloat16")
    if isinstance(model, Decoder):
        stage = stages.decode(model, batch, tokens)
    else:
        stage = stages.forward(model, ZOO[name].load_inputs(model, batch=batch, tokens=tokens))
    return stage.lower(), jax.tree.leaves(stage.inputs), options, model.weights


def cases():
    yield from ((row.name, partial(of_row, row)) for row in workloads.ROWS)
    yield from ((name, partial(of_model, name)) for name in ZOO)


def compiled(lowered, arrays, options, weights=None):
    reasons = []
    model = compile_model(lowered, options, weights=weights, explain=reasons.append)
    return replace(model, weights=()), arrays, dict(ESTIMATE.findall(reasons[0]))


def ratios(build):
    """By program: the estimate over the simulated time of its first launch."""
    gc.collect()
    model, arrays, estimates = compiled(*build())
    gc.collect()  # The weights are now on the host twice, and will be on the card.
    report = Executable(model).profile(*arrays, timing_only=True)
    times = {each.name: each.device_ns / 1e3 for each in reversed(report.programs)}
    return {name: float(estimates[name]) / us for name, us in times.items() if name in estimates}


def summary(label, found):
    errors = [abs(ratio - 1) for ratio in found]
    within, median = sum(error <= TOLERANCE for error in errors), statistics.median(errors)
    return f"{label:32}{len(errors):9}{within / len(errors):12.0%}{median:9.1%}{max(errors):8.0%}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", metavar="FILE", help="a Python file of other cases")
    parser.add_argument("--match", default="", help="a regular expression on the cases' names")
    parser.add_argument("--misses", action="store_true", help="list the programs that are off")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    every = []
    print(f"{'':32}{'programs':>9}{'within 10%':>12}{'median':>9}{'worst':>8}")
    for name, build in (runpy.run_path(arguments.rows)["cases"] if arguments.rows else cases)():
        if re.search(arguments.match, name) and (found := ratios(build)):
            every += found.values()
            print(summary(name, found.values()), flush=True)
            for program, ratio in found.items():
                if arguments.misses and abs(ratio - 1) > TOLERANCE:
                    print(f"    {program}: {ratio:.2f} of the simulator's")
    print(summary("all", every) if every else "No case matches.")


if __name__ == "__main__":
    main()
