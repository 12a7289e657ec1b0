"""Softmax two ways on the same cores: as a pipeline of stages, and with every core doing it all.

In the pipeline, each row of three cores takes 32 rows of the tensor at a time. The first core
subtracts the maximum, the second exponentiates, and the third divides by the sum. Blocks go from
one core's L1 to the next, and touch DRAM only at the ends.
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
    kernel,
    pop,
    push,
    reader,
    writer,
)


@kernel(grid=(3, 4))
def pipelined(x, out):
    assert x.shape[1] % 32 == 0, "padding would count in the sums"
    (stage, lane), (_, lanes) = core(), grid_size()
    rows = range(lane, x.tiles[0], lanes)
    arriving, leaving = CircularBuffer(), CircularBuffer()

    @reader
    def read():
        for row in rows:
            if stage == 0:
                arriving.push(x[row, :])
            else:
                arriving.receive(source=(stage - 1, lane))

    @compute
    def work():
        for _ in rows:
            block = arriving.pop()
            if stage == 0:
                leaving.push(block - block.max(axis=1))
            elif stage == 1:
                leaving.push(exp(block))
            else:
                leaving.push(block * (1 / block.sum(axis=1)))

    @writer
    def write():
        for row in rows:
            if stage < 2:
                arriving.send(leaving.pop(), to=(stage + 1, lane))
            else:
                out[row, :] = leaving.pop()


@kernel(grid=(3, 4))
def data_parallel(x, out):
    assert x.shape[1] % 32 == 0, "padding would count in the sums"
    (column, line), (columns, lines) = core(), grid_size()
    rows = range(line * columns + column, x.tiles[0], columns * lines)

    @reader
    def read():
        for row in rows:
            push(x[row, :])

    @compute
    def work():
        for _ in rows:
            block = pop()
            shares = exp(block - block.max(axis=1))
            push(shares * (1 / shares.sum(axis=1)))

    @writer
    def write():
        for row in rows:
            out[row, :] = pop()


def reference(x):
    shares = np.exp(x.astype(np.float64))
    return shares / shares.sum(-1, keepdims=True)


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((3072, 512)).astype(ml_dtypes.bfloat16)
    for softmax in (pipelined, data_parallel):
        with ttc.profile() as report:
            out = softmax(x, np.empty_like(x))
        error = np.abs(out / reference(x) - 1).max()
        print(f"{softmax.__name__}: largest relative error {error:.3f}\n{report}\n")
