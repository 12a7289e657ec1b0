"""`ttc zoo estimate`: compiles a language model without weights, and times each distinct launch."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from ttc import effects, models
from ttc.hardware.systems import SYSTEMS
from ttc.models.sampling import Sampling
from ttc.runtime.model import Options
from ttc.runtime.reports import Report
from ttc.runtime.reports.text import table
from ttc.runtime.reports.units import count_text, size_text
from ttc.zoo.generation import Generator, context_for
from ttc.zoo.loaded import Mode
from ttc.zoo.memory import Memory, capacity, compiled_context
from ttc.zoo.parallel import Split
from ttc.zoo.passes import Pass

_TIMED_CHUNKS = 3
"""Of a longer prompt, the chunks between those are interpolated."""

Timed = list[tuple[Report, int]]
"""What was timed, and how often it runs."""


def _timed(generator: Generator, taken: Pass, start: int, head: bool = True) -> Timed:
    rows, count = (1, taken.chunk) if taken.chunk else (generator.batch, 1)
    tokens, starts = np.zeros((rows, count), np.int32), np.full(rows, start, np.int32)
    state = generator.embed(taken, tokens, starts, 0, outer := Report())
    timed, compiled = [(outer, 1)], [use.loaded for use in taken.layers]
    for loaded, times in Counter(compiled).items():
        generator.layer(taken, compiled.index(loaded), state, report := Report())
        timed.append((report, times))
    if head:
        generator.head(taken, state[0], 0, np.zeros(rows, np.float32), report := Report())
        timed.append((report, 1))
    return timed


def _total(timed: Timed) -> float:
    return sum(report.device_ns * times for report, times in timed)


def _first_token_ns(generator: Generator, prompt: int) -> float:
    *starts, last = generator.chunks(prompt)
    total = _total(_timed(generator, generator.prefill, last))
    if starts:
        taken = np.unique(np.linspace(0, len(starts) - 1, _TIMED_CHUNKS).astype(int))
        times = [_total(_timed(generator, generator.prefill, starts[n], False)) for n in taken]
        total += float(np.interp(range(len(starts)), taken, times).sum())
    return total


def _limits(timed: Timed) -> dict[str, float]:
    """The share of the time of the launches that each thing bounds, greatest first."""
    spent = Counter[str]()
    for report, times in timed:
        for row in report.summary()["programs"]:
            spent[row["limit"]] += row["device_ns"] * times
    return {limit: round(ns / spent.total(), 3) for limit, ns in spent.most_common()}


def estimate(
    name: str, model: models.Decoder, batch: int, context: int, options: Options, sampling: Sampling
) -> dict[str, Any]:
    """Each user decodes at the last position. The first token is of one prompt that long."""
    context_for(model, 1, 1, context)
    compiled = compiled_context(model, batch, context, options.target)
    generator = Generator(model, batch, compiled, context, options, sampling, Mode.ESTIMATE)
    effects.warn(generator.prefill.layers[0].loaded.model, effects.flag)
    memory, system = Memory.of(generator, context), SYSTEMS[options.target]
    found = {
        "model": name,
        "target": options.target,
        "weight_dtype": ",".join(
            [options.weight_dtype or model.dtype.name]
            + [f"{p}={value}" for option, p, value in options.patterns if option == "weight_dtype"]
        ),
        "batch": batch,
        "context": context,
        "chips": system.chips,
        "split": str(Split.of(model, system)) if system.chips > 1 else None,
        "fits": memory.fits,
        "advice": None if memory.fits else memory.shortfall(),
        "dram_bytes_per_chip": memory.total_bytes,
        "weight_bytes_per_chip": memory.weight_bytes,
        "cache_bytes_per_chip": memory.cache_bytes,
        "capacity_bytes_per_chip": capacity(options.target),
        "longest_context": memory.longest_context,
    }
    speeds = "tokens_per_second_per_user", "tokens_per_second", "first_token_ms", "bottleneck"
    if not memory.fits:
        return found | dict.fromkeys((*speeds, "limits"))
    step = _timed(generator, generator.decode, context - 1)
    rate, limits = 1e9 / _total(step), _limits(step)
    figures = rate, rate * batch, _first_token_ns(generator, context) / 1e6, next(iter(limits))
    return found | dict(zip(speeds, figures, strict=True)) | {"limits": limits}


def lines(estimates: Sequence[dict[str, Any]]) -> Iterator[str]:
    first = estimates[0]
    users = count_text(first["batch"], "user")
    yield f"{first['model']}, predicted for {users} at a context of {first['context']:,}"
    heads = "tokens/s a user", "tokens/s", "first token", "DRAM a chip", "longest context"
    rows = [["target", "weights", "bottleneck", *heads]]
    for each in estimates:
        limit, figures = "does not fit", [""] * 3
        if each["fits"]:
            limit = f"{each['bottleneck']}, {each['limits'][each['bottleneck']]:.0%}"
            rates = each["tokens_per_second_per_user"], each["tokens_per_second"]
            figures = [*(f"{rate:,.1f}" for rate in rates), f"{each['first_token_ms']:,.1f} ms"]
        room = size_text(each["dram_bytes_per_chip"]), f"{each['longest_context']:,}"
        rows.append([each["target"], each["weight_dtype"], limit, *figures, *room])
    yield from table(rows, left=3)
    notes = [f"{x['target']}: {x['split']}" for x in estimates if x["split"]]
    notes += [
        f"{x['target']}, {x['weight_dtype']}: {x['advice']}" for x in estimates if x["advice"]
    ]
    yield from dict.fromkeys(["", *notes] if notes else ())
