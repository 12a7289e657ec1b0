"""The smallest kernel: one core adds two tensors, a tile at a time."""

import numpy as np

from ttc.lang import Buffer, Tile, compute, kernel, pop, push, reader, writer


@kernel(grid=(1, 1))
def vector_add(a_addr, b_addr, out_addr, n_tiles):
    @reader
    def read():
        a = Buffer(src=a_addr, n_tiles=n_tiles)
        b = Buffer(src=b_addr, n_tiles=n_tiles)
        for tile in range(n_tiles):
            push(a[tile])
            push(b[tile])

    @compute
    def add():
        for _ in range(n_tiles):
            a: Tile = pop()
            b: Tile = pop()
            push(a + b)

    @writer
    def write():
        out = Buffer(dst=out_addr, n_tiles=n_tiles)
        for tile in range(n_tiles):
            out[tile] = pop()


if __name__ == "__main__":
    a, b = np.random.default_rng(0).standard_normal((2, 64, 128), np.float32)
    out = vector_add(a, b, np.empty_like(a), 8)
    print("largest error:", np.abs(out - (a + b)).max())
