"""How far the simulator's SFPU functions are from the chip's, as ttsim computes them.

TTNN_PYTHON=... python benchmarks/sfpu_errors.py [FOLDER]

FOLDER keeps ttsim's results for another run.
"""

import os
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import ttc.nn as ttnn

sys.path.append(str(Path(__file__).parent.parent / "tests" / "vendor"))
import handwritten

CASES = ("functions", "narrow", "coarse")


def main(folder):
    if not all((folder / f"{name}.npz").exists() for name in CASES):
        command = [*shlex.split(os.environ["TTNN_PYTHON"]), handwritten.__file__, folder, *CASES]
        subprocess.run(command, check=True, cwd=folder, capture_output=True, timeout=1200)
    device, (x, y) = ttnn.open_device(), handwritten.float_operands()
    normal = ~((x != 0) & (abs(x) < 1e-38) | (y != 0) & (abs(y) < 1e-38))
    print("| Function | Largest distance, in ulp | Absolute, for x in -10..10 |\n|---|--:|--:|")
    for name in CASES:
        recorded = np.load(folder / f"{name}.npz")
        for label, bits in handwritten.CASES[name](ttnn, device).items():
            ours, theirs = bits.view(np.float32), recorded[label].view(np.float32)
            finite = normal & np.isfinite(ours) & np.isfinite(theirs)
            ulps = abs(bits.astype(int) - recorded[label])[finite & (abs(theirs) > 1e-36)].max()
            near = finite & (abs(x) <= 10)
            ulps = (
                f"{(ulps + 65535) >> 16} of bf16" if "narrow" in label or name == "coarse" else ulps
            )
            # gelu has no relative accuracy in its negative tail, on the chip or here.
            absolute = f"{abs(ours[near] - theirs[near]).max():.1e}"
            print(f"| `{label}` | " + (f"| {absolute} |" if "gelu" in label else f"{ulps} | |"))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).absolute())
