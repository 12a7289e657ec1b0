"""Follows the first advice on ten models, and compares the gain with the one that it predicted."""

import os
import sys
import warnings
from functools import partial

os.environ["JAX_PLATFORMS"] = "cpu"

import jax
import numpy as np
import workloads

import ttc
from ttc.models import ZOO
from ttc.runtime import specs

MOST_ERROR = 0.2


def models():
    for name, loader in ZOO.items():
        model = loader.load_model("tiny")
        inputs = loader.load_inputs(model, batch=8)
        lowered = jax.jit(model.apply).lower(model.weights, *inputs)
        yield name, partial(ttc.compile, lowered, weights=model.weights), inputs
    for row in workloads.ROWS[::-5]:
        lowered = jax.jit(row.function).lower(
            *(jax.ShapeDtypeStruct(s, "bfloat16") for s in row.shapes)
        )
        yield row.name, partial(ttc.compile, lowered, target=row.card), None


def main():
    warnings.simplefilter("ignore")
    errors = []
    for name, compile, inputs in models():
        executable = compile()
        inputs = specs.random_arrays(executable.arguments, 0) if inputs is None else inputs
        report = executable.profile(*map(np.asarray, inputs), timing_only=True)
        if not (advice := ttc.advise(report)):
            print(f"{name:24}no advice", flush=True)
            continue
        followed = compile(**advice[0].options).profile(*map(np.asarray, inputs), timing_only=True)
        gain = 1 - followed.device_ns / report.device_ns
        errors.append(abs(gain / advice[0].gain - 1))
        print(
            f"{name:24}{advice[0].flags:36} predicted {advice[0].gain:5.1%}, gives {gain:5.1%}",
            flush=True,
        )
        if len(errors) == 10:
            break
    print(
        f"{sum(error <= MOST_ERROR for error in errors)} of {len(errors)} within {MOST_ERROR:.0%}"
    )
    return len(errors) < 10 or max(errors) > MOST_ERROR


if __name__ == "__main__":
    sys.exit(main())
