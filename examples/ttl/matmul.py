"""A matmul in TT-Lang, on a node for each block of the result: `ttc script --profile matmul.py`.

The first node of each row and column reads an operand's block, and a pipe multicasts it.
"""

import numpy as np
import ttl
import ttnn

DEPTH = 2  # The tiles of a block along the summed dimension.


def make_matmul(columns, rows):
    @ttl.operation(grid=(columns, rows))
    def matmul(a, b, out):
        high, wide = a.shape[0] // 32 // rows, b.shape[1] // 32 // columns
        steps = a.shape[1] // 32 // DEPTH
        a_dfb = ttl.make_dataflow_buffer_like(a, shape=(high, DEPTH))
        b_dfb = ttl.make_dataflow_buffer_like(b, shape=(DEPTH, wide))
        out_dfb = ttl.make_dataflow_buffer_like(out, shape=(high, wide), block_count=1)
        across = ttl.PipeNet([ttl.Pipe((0, y), (slice(1, columns), y)) for y in range(rows)])
        down = ttl.PipeNet([ttl.Pipe((x, 0), (x, slice(1, rows))) for x in range(columns)])

        def share(net, tiles, dfb):
            with dfb.reserve() as block:

                def send(pipe):
                    ttl.copy(tiles, block).wait()
                    ttl.copy(block, pipe).wait()

                net.if_src(send)
                net.if_dst(lambda pipe: ttl.copy(pipe, block).wait())

        @ttl.datamovement()
        def left():
            _, y = ttl.node()
            for k in range(steps):
                share(across, a[y * high : (y + 1) * high, k * DEPTH : (k + 1) * DEPTH], a_dfb)

        @ttl.compute()
        def multiply():
            with out_dfb.reserve() as total, ttl.signpost("products"):
                for _ in range(steps):
                    with a_dfb.wait() as a_block, b_dfb.wait() as b_block:
                        total += a_block @ b_block

        @ttl.datamovement()
        def right():
            x, y = ttl.node()
            for k in range(steps):
                share(down, b[k * DEPTH : (k + 1) * DEPTH, x * wide : (x + 1) * wide], b_dfb)
            with out_dfb.wait() as block:
                ttl.copy(block, out[y * high : (y + 1) * high, x * wide : (x + 1) * wide]).wait()

    return matmul


if __name__ == "__main__":
    device = ttnn.open_device(device_id=0)
    arrays = np.random.default_rng(0).standard_normal((3, 512, 512))
    a, b, out = (ttnn.Tensor(x, ttnn.bfloat16, device, ttnn.TILE_LAYOUT) for x in arrays)
    make_matmul(4, 4)(a, b, out)
    print("largest error:", np.abs(out.to_numpy() - a.to_numpy() @ b.to_numpy()).max())
    ttnn.close_device(device)
