"""The predicted time of a transformer block in `ttc.nn`, op by op and under `ttc.nn.jit`."""

import argparse
import runpy
from pathlib import Path

import numpy as np

import ttc
import ttc.nn as ttnn

EXAMPLE = runpy.run_path(str(Path(__file__).parents[1] / "examples/nn/transformer_block.py"))
# Batch, length, width and heads.
SIZES = [(1, 128, 768, 12), (1, 512, 768, 12), (1, 2048, 768, 12), (8, 384, 1024, 16)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--target", default="p150")
    parser.add_argument("--size", type=int, nargs=4, metavar=("BATCH", "LENGTH", "WIDTH", "HEADS"))
    parser.add_argument("--launches", action="store_true", help="list every launch")
    options = parser.parse_args()
    for *size, heads in [options.size] if options.size else SIZES:
        device = ttnn.open_device(target=options.target)
        tensors, results, times = EXAMPLE["arguments"](device, *size), [], []
        print("batch {}, length {}, width {}, {} heads".format(*size, heads))
        for name, block in (("eager", EXAMPLE["block"]), ("jit", ttnn.jit(EXAMPLE["block"]))):
            with ttc.profile() as report:
                results.append(block(*tensors, heads).to_numpy())
            times.append(report.device_ns)
            print(
                f"  {name:5} {report.device_ns / 1000:8.1f} us {len(report.programs):3} launches "
                f"{report.dram_bytes / 1e6:7.1f} MB of DRAM"
            )
            for program in report.programs if options.launches else ():
                print(
                    f"    {program.device_ns / 1e3:8.1f} us {program.cores:3} cores {program.name}"
                )
        difference = np.linalg.norm(results[0] - results[1]) / np.linalg.norm(results[0])
        print(
            f"  jit is {times[0] / times[1]:.2f} times as fast; results differ by {difference:.1e}"
        )
        ttnn.close_device(device)


if __name__ == "__main__":
    main()
