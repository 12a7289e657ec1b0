"""Records the kernels, predicted time and compile time of a fixed corpus, and compares two records.

    python benchmarks/corpus.py before                  # on the old compiler
    python benchmarks/corpus.py after --against before  # lists what differs, and then exits 1

A record is a folder with the C++ of each case, for `diff -r`. Kernels that differ only in the names
of their variables count as the same.
"""

import argparse
import json
import os
import re
import sys
import time
import warnings
from functools import partial
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "cpu"
sys.path.append(str(Path(__file__).parents[1] / "tests"))

import jax
import numpy as np
import workloads
from lang.cases import examples
from random_edges import generate
from vendor.cases import CASES, CASES_64, OPTIONS

import ttc
from ttc.models import ZOO
from ttc.runtime import estimate

TIMES = "times.json"
VARIABLE = re.compile(r"\b[a-z]\w*\b(?![(<])")


def of_function(function, arrays, x64=False, **options):
    with jax.enable_x64(x64):
        return partial(ttc.compile, jax.jit(function).lower(*arrays), **options)


def of_model(loader):
    model = loader.load_model("tiny")
    lowered = jax.jit(model.apply).lower(model.weights, *loader.load_inputs(model, batch=2))
    return partial(ttc.compile, lowered, weights=model.weights)


def of_kernel(kernel, tensors, constants, expected, _):
    return partial(kernel.compile, *tensors, np.zeros(expected.shape, "bfloat16"), *constants)


def of_graph(seed):
    return partial(ttc.compile, generate(seed)[0], target=("p150", "n150")[seed % 2])


def cases():
    """By name, what traces each case and returns what compiles it."""
    for name, (function, *arrays) in (CASES | CASES_64).items():
        options = OPTIONS.get(name, {})
        yield name, partial(of_function, function, arrays, name in CASES_64, **options)
    for row in workloads.ROWS:
        arrays = [jax.ShapeDtypeStruct(shape, "bfloat16") for shape in row.shapes]
        options = {"target": row.card, "fidelity": "hifi2"}
        yield row.name.replace(" ", "_"), partial(of_function, row.function, arrays, **options)
    yield from ((f"zoo_{name}", partial(of_model, loader)) for name, loader in ZOO.items())
    yield from ((f"lang_{name}", partial(of_kernel, *case)) for name, case in examples().items())
    yield from ((f"graph_{seed}", partial(of_graph, seed)) for seed in range(30))


def record(compile_case):
    start = time.process_time()
    executable = compile_case()
    seconds = time.process_time() - start
    programs = executable._model.programs
    text = "".join(placed.kernel.source for program in programs for placed in program.kernels)
    predicted_us = estimate.cost(executable._launcher).device_ns / 1e3
    return text, {"predicted_us": round(predicted_us, 2), "compile_seconds": round(seconds, 2)}


def anonymous(text):
    numbers = {}
    return VARIABLE.sub(lambda found: f"v{numbers.setdefault(found[0], len(numbers))}", text)


def compare(new, old):
    now, then = (json.loads((folder / TIMES).read_text()) for folder in (new, old))
    shared, changed = [name for name in now if name in then], 0
    for name in shared:
        texts = {anonymous((folder / f"{name}.cpp").read_text()) for folder in (new, old)}
        before, after = then[name]["predicted_us"], now[name]["predicted_us"]
        if len(texts) > 1 or before != after:
            changed += 1
            print(f"{name}: {before} -> {after} us{', other kernels' * (len(texts) > 1)}")
    before, after = (sum(t[name]["compile_seconds"] for name in shared) for t in (then, now))
    print(f"{changed} of {len(shared)} cases differ; compiling: {before:.1f} -> {after:.1f} s")
    return changed > 0


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--against", type=Path, help="an earlier record")
    parser.add_argument("--match", default="", help="a regular expression on the cases' names")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    times = {}
    for name, trace in cases():
        if re.search(arguments.match, name):
            text, times[name] = record(trace())
            (arguments.folder / f"{name}.cpp").write_text(text)
    (arguments.folder / TIMES).write_text(json.dumps(times, indent=1))
    return bool(arguments.against) and compare(arguments.folder, arguments.against)


if __name__ == "__main__":
    sys.exit(main())
