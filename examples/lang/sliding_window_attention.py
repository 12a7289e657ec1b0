"""Causal attention in which a query sees only the last `window` keys, its own included.

A core takes 32 queries at a time and streams the tiles of keys that they can see, with an online
softmax. Keys outside the window are never read, so the time grows with the length, not its square.
"""

import ml_dtypes
import numpy as np

import ttc
from ttc.lang import (
    CircularBuffer,
    compute,
    core,
    exp,
    grid_size,
    iota,
    kernel,
    maximum,
    reader,
    where,
    writer,
)

MASKED = -1e30


@kernel(grid=(8, 4))
def attention(q, k, v, out, window):
    """The tensors are [heads, length, head size]."""
    assert q.shape == k.shape == v.shape == out.shape, "the shapes do not match"
    (x, y), (columns, rows) = core(), grid_size()
    heads, length, _ = q.tiles
    jobs = range(y * columns + x, heads * length, columns * rows)
    queries, keys, values, results = (CircularBuffer(name=name) for name in "qkvo")

    def visible(row):
        return range(max(row - (window + 30) // 32, 0), row + 1)

    @reader
    def read():
        for job in jobs:
            head, row = job // length, job % length
            queries.push(q[head, row, :])
            for column in visible(row):
                keys.push(k[head, column, :])
                values.push(v[head, column, :])

    @compute
    def attend():
        offsets = iota((32, 1), 0) - iota((1, 32), 1)
        for job in jobs:
            row, query = job % length, queries.pop()
            top, weight, total = MASKED, 0.0, 0.0
            for column in visible(row):
                age = offsets + 32 * (row - column)
                scores = query @ keys.pop().T * q.shape[-1] ** -0.5
                scores = where((age >= 0) & (age < window), scores, 2 * MASKED)
                new_top = maximum(top, scores.max(axis=1))
                shares, fade = exp(scores - new_top), exp(top - new_top)
                weight = weight * fade + shares.sum(axis=1)
                total = total * fade + shares @ values.pop()
                top = new_top
            results.push(total / weight)

    @writer
    def write():
        for job in jobs:
            out[job // length, job % length, :] = results.pop()


def reference(q, k, v, window):
    q, k, v = (a.astype(np.float64) for a in (q, k, v))
    age = np.subtract.outer(*[np.arange(q.shape[1])] * 2)
    scores = np.where((age >= 0) & (age < window), q @ k.mT / np.sqrt(q.shape[-1]), -np.inf)
    shares = np.exp(scores - scores.max(-1, keepdims=True))
    return shares / shares.sum(-1, keepdims=True) @ v


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 4, 512, 64)).astype(ml_dtypes.bfloat16)
    with ttc.profile() as report:
        out = attention(q, k, v, np.empty_like(q), window=100)
    print("largest error:", np.abs(out - reference(q, k, v, 100)).max())
    print(f"predicted: {report.device_ns / 1000:.1f} us, {report.dram_bytes:,} bytes of DRAM")
