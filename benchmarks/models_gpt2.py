"""GPT-2 with an empty kernel cache: the time to compile, tokens a second of wall time, memory."""

import argparse
import os
import resource
import tempfile
import time

os.environ["JAX_PLATFORMS"] = "cpu"

from ttc.models import ZOO
from ttc.runtime.model import Options
from ttc.zoo.generation import Generator
from ttc.zoo.memory import Memory

TOKENS = 20


def clocks():
    """Wall time, and the CPU time of this process and of the cross-compiler."""
    return time.perf_counter(), sum(os.times()[:4])


def since(start):
    return [now - then for now, then in zip(clocks(), start, strict=True)]


def peak_bytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--variant", default="pretrained")
    parser.add_argument("--dtype", default="bfloat16")
    arguments, loader = parser.parse_args(), ZOO["gpt2"]
    model = loader.load_model(arguments.variant, dtype=arguments.dtype, lazy=True)
    (prompt,) = loader.load_inputs(model)
    start = clocks()
    generator = Generator(model, 1, 64, prompt.size, Options())
    stages = generator.decode.compiled + generator.prefill.compiled
    programs = sum(len(stage.model.programs) for stage in stages)
    wall, cpu = since(start)
    print(f"compiling prefill and decode, {programs} programs: {wall:.1f} s ({cpu:.1f} s of CPU)")
    start, fixed = clocks(), peak_bytes()
    generator.load()
    packed, grown = Memory.of(generator).weight_bytes, peak_bytes() - fixed
    print(
        f"loading {packed / 1e6:.0f} MB: {since(start)[0]:.1f} s, {grown / packed:.2f} times that"
    )
    steps = generator.generate(prompt, 1 + TOKENS)
    next(steps)
    start = clocks()
    count = sum(1 for _ in steps)
    wall, cpu = since(start)
    print(f"decoding: {count / wall:.2f} tokens/s of wall time ({count / cpu:.2f} of CPU time)")
    print(f"peak memory: {peak_bytes() / 1e9:.2f} GB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["TTC_CACHE_DIR"]:
        main()
