"""TT-Lang operations with small arguments, and what they must give."""

import runpy

import numpy as np
from lang.cases import EXAMPLES, normal
from ml_dtypes import bfloat16

from ttc import script, ttl


def tiles(tensor):
    *batch, rows, columns = tensor.shape
    return *batch, -(-rows // 32), -(-columns // 32)


@ttl.operation(grid=(1, 1))
def mapped(a, b, out, function):
    a_dfb, b_dfb, out_dfb = [ttl.make_dataflow_buffer_like(t, tiles(t), 1) for t in (a, b, out)]

    @ttl.datamovement()
    def read():
        with a_dfb.reserve() as x, b_dfb.reserve() as y:
            group = ttl.GroupTransfer()
            group.add(ttl.copy(a, x))
            group.add(ttl.copy(b, y))
            group.wait_all()

    @ttl.compute()
    def work():
        with a_dfb.wait() as x, b_dfb.wait() as y:
            result = function(x, y)
        out_dfb.reserve().store(result)

    @ttl.datamovement()
    def write():
        ttl.copy(out_dfb.wait(), out)


@ttl.operation()
def gathered(x, out, pipes):
    """Each node sends its tile of `x` before it receives. It adds up what comes, by its source."""
    net = ttl.PipeNet(pipes)
    own, came, total = [ttl.make_dataflow_buffer_like(x, (1, 1)) for _ in range(3)]
    weight = ttl.make_dataflow_buffer_like(x, (1, 1))
    counts = [sum(n in reached(p, grid) for p in pipes) for n in range(ttl.grid_size(dims=1))]  # noqa: F821

    @ttl.datamovement()
    def exchange():
        with own.reserve() as block:
            ttl.copy(x[0, ttl.node(dims=1)], block).wait()
            net.if_src(lambda pipe: ttl.copy(block, pipe).wait())

        def receive(pipe):
            with came.reserve() as block, weight.reserve() as other:
                ttl.copy(pipe, block).wait()
                ttl.copy(x[1, linear(pipe.src, ttl.grid_size())], other).wait()

        net.if_dst(receive)

    @ttl.compute()
    def add():
        if not net.is_dst():
            return
        result = ttl.block.fill(0, shape=(1, 1))
        for _ in range(counts[ttl.node(dims=1)]):
            with came.wait() as block, weight.wait() as other:
                result += block * other
        with total.reserve() as block:
            block.store(result)

    @ttl.datamovement()
    def write():
        if net.is_dst():
            with total.wait() as block:
                ttl.copy(block, out[0, ttl.node(dims=1)]).wait()


def linear(node, grid):
    return node[0] if len(node) == 1 else node[0] * grid[1] + node[1]


def reached(pipe, grid):
    numbers = np.arange(grid[0] * grid[1])
    return np.ravel((numbers if len(pipe.dst) == 1 else numbers.reshape(grid))[pipe.dst]).tolist()


NETS = {
    "ring": ((2, 3), [ttl.Pipe((x, y), (x, (y + 1) % 3)) for x in range(2) for y in range(3)]),
    "scatter": ((3, 2), [ttl.Pipe((x, 0), (x, slice(1, 2))) for x in (0, 2)]),
    "linear": ((4, 3), [ttl.Pipe((0,), (slice(1, 11),))]),
    "gather": ((4, 4), [ttl.Pipe(divmod(n, 4), (0, 0)) for n in range(1, 16)]),
    "all_to_all": ((1, 8), [ttl.Pipe((0, y), (0, slice(0, 8))) for y in range(8)]),
}


def exchange(name):
    grid, pipes = NETS[name]
    x = normal(64, 32 * grid[0] * grid[1])
    terms = np.split(x[:32] * x[32:], grid[0] * grid[1], 1)
    sums = [0 * term for term in terms]
    for pipe in pipes:
        for node in reached(pipe, grid):
            sums[node] += terms[linear(pipe.src, grid)]
    return gathered.on(grid), [x], [pipes], np.hstack(sums), 1e-5


def matmul():
    with script.resolved():
        make = runpy.run_path(str(EXAMPLES.parent / "ttl/matmul.py"))["make_matmul"]
    a, b = normal(128, 192, dtype=bfloat16), normal(192, 192, dtype=bfloat16)
    return make(3, 2), [a, b], [], a.astype(np.float64) @ b.astype(np.float64), 0.2


def _softmax(x, y):
    top = ttl.math.reduce_max(x, dims=[1], shape=(2, 1))
    shares = ttl.math.exp(x - ttl.block.broadcast(top, dims=[1], shape=(2, 3)))
    scale = ttl.math.recip(ttl.math.reduce_sum(shares, dims=[-1], shape=(2, 1)))
    rest = ttl.block.broadcast(y, dims=[1], shape=(2, 3))
    return shares * ttl.block.broadcast(scale, dims=[1], shape=(2, 3)) + rest


def softmax():
    x, y = normal(64, 96), normal(64, 32)
    expected = np.exp(x) / np.exp(x).sum(1, keepdims=True) + y[:, :1]
    return mapped, [x, y], [_softmax], expected, 1e-5


def batched():
    a, b = normal(2, 64, 32, dtype=bfloat16), normal(2, 32, 96, dtype=bfloat16)
    expected = (a.astype(np.float64) @ b.astype(np.float64)).sum(0, keepdims=True)
    return mapped, [a, b], [lambda x, y: ttl.math.reduce_sum(x @ y, dims=[0])], expected, 0.2


def mixed():
    """Several products and sums of the matrix unit share DST with the vector unit's."""
    a, b = (np.round(normal(2, 64, 64) * 2)).astype(bfloat16)
    function = lambda x, y: abs(x) + (x + y) + x * y - ttl.math.relu(y * x) * (x - y)  # noqa: E731
    x, y = a.astype(np.float32), b.astype(np.float32)
    expected = abs(x) + (x + y) + x * y - np.maximum(y * x, 0) * (x - y)
    return mapped, [a, b], [function], expected.astype(bfloat16), 0


@ttl.operation(grid=(2, 1))
def extremes(x, out):
    """Each row starts with its two greatest elements, and what follows its diagonal is hidden."""
    rows = ttl.make_dataflow_buffer_like(x, (1, 2))

    @ttl.datamovement()
    def read():
        with rows.reserve() as block:
            ttl.copy(x[ttl.node(dims=1), :], block).wait()
            for i in range(32):
                first, second = float("-inf"), float("-inf")
                for j in range(64):
                    value = ttl.raw_element_read(block, i, j)
                    if value > first:
                        first, second = value, first
                    elif second < value:
                        second = value
                    ttl.raw_element_write(block, i, j, -9.0 if j > i + 8 else value)
                ttl.raw_element_write(block, i, 0, first)
                ttl.raw_element_write(block, i, 1, second)

    @ttl.compute()
    def work():
        pass

    @ttl.datamovement()
    def write():
        block = rows.wait()
        if ttl.raw_element_read(block, 0, 2) > 0 and ttl.raw_element_read(block, 0, 3) > 0:
            ttl.copy(block, out[ttl.node(dims=1), :]).wait()


def elements(dtype):
    x = normal(64, 64, dtype=dtype)
    x[::32, 2:4] = [[1, 1], [1, -1]]
    expected = np.where(np.tri(64, k=8), x, -9)
    expected[:, :2], expected[32:] = np.sort(x.astype("f4"))[:, :-3:-1], 0
    return extremes, [x], [], expected, 0


@ttl.operation(grid=(1, 1))
def several_held(x, out):
    """Blocks keep the order in which they were reserved, whichever is written or let go first."""
    given, made = [ttl.make_dataflow_buffer_like(x, (1, 1), 3) for _ in range(2)]

    @ttl.datamovement()
    def read():
        for i in range(3):
            with given.reserve() as a, given.reserve() as b:
                ttl.copy(x[i, 1], b).wait()
                ttl.copy(x[i, 0], a).wait()

    @ttl.compute()
    def work():
        for _ in range(3):
            with given.wait() as a, given.wait() as b:
                first, second = made.reserve(), made.reserve()
                second.store(a)
                first.store(b * 2)

    @ttl.datamovement()
    def write():
        for i in range(3):
            a, b = made.wait(), made.wait()
            ttl.copy(b, out[i, 1]).wait()
            ttl.copy(a, out[i, 0]).wait()


def held(dtype):
    x = normal(96, 64, dtype=dtype)
    return several_held, [x], [], np.hstack([x[:, 32:] * 2, x[:, :32]]), 0


@ttl.operation(grid=(1, 1))
def printing(x, out):
    given, made = [ttl.make_dataflow_buffer_like(x, (1, 2)) for _ in range(2)]

    @ttl.datamovement()
    def read():
        print("x:", x, num_pages=2)
        ttl.copy(x[0, :], given.reserve()).wait()

    @ttl.compute()
    def work():
        with given.wait() as block, made.reserve() as result:
            print(block, thread="pack")
            result.store(block + block)
            print(result)

    @ttl.datamovement()
    def write():
        with made.wait() as block:
            print(f"last {ttl.raw_element_read(block, 31, 63)}", block)
            ttl.copy(block, out[0, :]).wait()


def printed():
    x = (np.round(normal(32, 64) * 40) / 4).astype(bfloat16)
    return printing, [x], [], x * 2, 0


@ttl.operation(grid=(2, 1))
def normalised(x, out, centres):
    """The sums of a row add up in a buffer that compute both fills and drains."""
    width = tiles(x)[1]
    given, sums, squares, made = [ttl.make_dataflow_buffer_like(x, (1, 1)) for _ in range(4)]

    def mean(total):
        return ttl.block.broadcast(total * (1 / x.shape[1]), dims=[1], shape=(1, 1))

    @ttl.datamovement()
    def read():
        for column in range(2 * width):
            with given.reserve() as block:
                ttl.copy(x[ttl.node(dims=1), column % width], block).wait()

    @ttl.compute()
    def work():
        with sums.reserve() as first, squares.reserve() as second:
            first.store(ttl.block.fill(0, shape=(1, 1)))
            second.store(ttl.block.fill(0, shape=(1, 1)))
            for _ in range(width):
                with given.wait() as block:
                    first += ttl.math.reduce_sum(block, dims=[1], shape=(1, 1))
                    second += ttl.math.reduce_sum(block * block, dims=[1], shape=(1, 1))
        with sums.wait() as first, squares.wait() as second:
            centre = mean(first) if centres else ttl.block.fill(0, shape=(1, 1))
            scale = ttl.math.rsqrt(mean(second) - centre * centre)
            for _ in range(width):
                with given.wait() as block, made.reserve() as result:
                    result.store((block - centre) * scale)

    @ttl.datamovement()
    def write():
        for column in range(width):
            with made.wait() as block:
                ttl.copy(block, out[ttl.node(dims=1), column]).wait()


def norm(dtype, centres, tolerance):
    x = (normal(64, 160) + 1).astype(dtype)
    y = x.astype(np.float64)
    y = y - y.mean(1, keepdims=True) if centres else y
    return normalised, [x], [centres], y / np.sqrt((y * y).mean(1, keepdims=True)), tolerance


CASES = {
    "layer_norm": lambda: norm(np.float32, True, 1e-5),
    "rms_norm": lambda: norm(bfloat16, False, 0.03),
    "elements_f32": lambda: elements(np.float32),
    "elements_bf16": lambda: elements(bfloat16),
    "held_f32": lambda: held(np.float32),
    "held_bf16": lambda: held(bfloat16),
    "printed": printed,
    "mixed": mixed,
    "matmul": matmul,
    "softmax": softmax,
    "batched": batched,
    **{name: lambda name=name: exchange(name) for name in NETS},
}
"""Each gives an operation, its tensors but the result, its constants, the result, a tolerance."""
