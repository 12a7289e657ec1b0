"""The host's time and memory for a large matmul, in a process that only loads and runs it."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import ml_dtypes
import numpy as np

import ttc

CASES = {1024: False, 4096: True}
"""Whether each size runs in timing-only mode."""


def module(size):
    matrix = f"tensor<{size}x{size}xbf16>"
    return f"""func.func @main(%a: {matrix}, %b: {matrix}) -> {matrix} {{
      %c = stablehlo.dot_general %a, %b, contracting_dims = [1] x [0]
        : ({matrix}, {matrix}) -> {matrix}
      return %c : {matrix}
    }}"""


def measure(path, size):
    executable = ttc.load(path)
    matrix = np.random.default_rng(0).standard_normal((size, size), np.float32)
    matrix = matrix.astype(ml_dtypes.bfloat16)
    seconds = []
    for _ in range(7):
        start = time.perf_counter()
        report = executable.profile(matrix, matrix, timing_only=CASES[size])
        seconds.append(time.perf_counter() - start)
    peak = next(
        line for line in Path("/proc/self/status").read_text().splitlines() if "VmHWM" in line
    )
    print(
        f"{size}^3 bf16{', timing only' * CASES[size]}: {report.programs[0].cores} cores, "
        f"{np.median(seconds):.3f} s (median of 7), {int(peak.split()[1]) / 1024:.0f} MB at peak"
    )


def main():
    with tempfile.TemporaryDirectory() as folder:
        for size in CASES:
            path = Path(folder, "matmul.ttc")
            ttc.compile(module(size)).save(path)
            subprocess.run([sys.executable, __file__, path, str(size)], check=True)


if __name__ == "__main__":
    measure(sys.argv[1], int(sys.argv[2])) if sys.argv[1:] else main()
