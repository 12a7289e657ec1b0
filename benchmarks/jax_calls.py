"""The cost of a cached jit call on the backend, and the process's memory over 10,000 of them."""

import os
import statistics
import time
from pathlib import Path

os.environ["JAX_PLATFORMS"] = "ttc"

import jax
import numpy as np

CALLS = 10_000


def resident_mib():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE") / 2**20


def main():
    step = jax.jit(lambda x: x * 0.5 + 1)
    x = jax.device_put(np.ones((8, 8), np.float32))
    seconds = np.zeros(CALLS)
    for _ in range(200):
        x = step(x)
    device = jax.devices()[0]
    before = resident_mib(), device.memory_stats()["bytes_in_use"]
    for call in range(CALLS):
        start = time.perf_counter()
        x = step(x).block_until_ready()
        seconds[call] = time.perf_counter() - start
    after = resident_mib(), device.memory_stats()["bytes_in_use"]
    print(f"a cached call on float32[8, 8]: {1e3 * statistics.median(seconds):.3f} ms (median)")
    print(f"host memory over {CALLS} calls: {before[0]:.1f} -> {after[0]:.1f} MiB")
    print(f"card memory over {CALLS} calls: {before[1]} -> {after[1]} bytes")


if __name__ == "__main__":
    main()
