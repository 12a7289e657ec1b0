"""A matmul that reads each operand from DRAM once.

Each core owns one block of the result. The first core of a row reads that row's blocks of `a` and
multicasts them along it, and the first core of a column does the same for `b` on the other NoC.
"""

import ml_dtypes
import numpy as np

import ttc
from ttc.lang import CircularBuffer, compute, core, grid_size, kernel, reader, writer


@kernel(grid=(4, 4))
def matmul(a, b, out, depth=2):
    """`depth` is the tiles of the inner dimension that a step takes."""
    x, y = core()
    columns, rows = grid_size()
    (m, k), (_, n) = a.tiles, b.tiles
    assert a.shape[1] == b.shape[0] and out.tiles == (m, n), "the shapes do not match"
    assert m % rows == n % columns == k % depth == 0, "the tiles must divide among cores and steps"
    high, wide = m // rows, n // columns
    down, across = slice(y * high, (y + 1) * high), slice(x * wide, (x + 1) * wide)
    left, result = CircularBuffer(), CircularBuffer(depth=1)
    right = CircularBuffer(shape=(32 * depth, 32 * wide))

    @reader
    def share_rows():
        for step in range(0, k, depth):
            if x == 0:
                left.send(a[down, step : step + depth], to=(range(columns), y))
            else:
                left.receive(source=(0, y))

    @compute
    def multiply():
        total = 0.0
        for _ in range(0, k, depth):
            total += left.pop() @ right.pop()
        result.push(total)

    @writer
    def share_columns_and_write():
        for step in range(0, k, depth):
            if y == 0:
                right.send(b[step : step + depth, across], to=(x, range(rows)))
            else:
                right.receive(source=(x, 0))
        out[down, across] = result.pop()


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 512, 512)).astype(ml_dtypes.bfloat16)
    with ttc.profile() as report:
        out = matmul(a, b, np.empty_like(a))
    expected = a.astype(np.float32) @ b.astype(np.float32)
    print("largest error:", np.abs(out - expected).max(), "in", np.abs(expected).max())
    print(f"predicted: {report.device_ns / 1000:.1f} us, {report.dram_bytes:,} bytes of DRAM")
