"""Each part of the language, against NumPy."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from lang.cases import assert_close, normal
from ml_dtypes import bfloat16

import ttc
from ttc import lang
from ttc.lang import CircularBuffer, compute, core, grid_size, kernel, pop, push, reader, writer


@kernel(grid=(1, 1))
def mapped(a, b, out, function):
    left, right = CircularBuffer(), CircularBuffer()

    @reader
    def read():
        left.push(a[:, :])
        right.push(b[:, :])

    @compute
    def work():
        push(function(left.pop(), right.pop()))

    @writer
    def write():
        out[:, :] = pop()


def check(function, reference, a, b, tolerance=1e-5):
    expected = reference(*(x.astype(np.float64) if x.dtype.kind in "fV" else x for x in (a, b)))
    dtype = np.float32 if expected.dtype.kind == "f" else expected.dtype
    assert_close(mapped(a, b, np.zeros(expected.shape, dtype), function), expected, tolerance)


A, B = normal(2, 64, 96)
INTEGERS = np.random.default_rng(0).integers(-(2**24), 2**24, (2, 64, 96), np.int32)
_erf = np.vectorize(math.erf)
FUNCTIONS = {
    **{name: getattr(np, name) for name in ("exp", "expm1", "tanh", "sin", "cos", "floor", "ceil")},
    "erf": _erf,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "gelu": lambda x: x * (1 + _erf(x / math.sqrt(2))) / 2,
    "relu": lambda x: x * (x > 0),
}
POSITIVE = {"log": np.log, "log1p": np.log1p, "sqrt": np.sqrt, "tan": np.tan}
POSITIVE["rsqrt"] = lambda x: x**-0.5


@pytest.mark.parametrize("name", [*FUNCTIONS, *POSITIVE])
def test_function(name):
    reference, a = (FUNCTIONS | POSITIVE)[name], A if name in FUNCTIONS else A % 1 + 0.25
    check(lambda x, _: getattr(lang, name)(x), lambda x, _: reference(x), a, B)


def reducing(name, axis):
    return lambda x: getattr(x, name)(axis, **({"keepdims": True} if hasattr(x, "ndim") else {}))


# NumPy's operators mean the same, so each of these is its own reference.
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (2 - a) * b / (1 + abs(b)) + -(a**3),
        lambda a, b: (abs(a) + 0.5) ** b / 100 + 2**a,
        lambda a, b: (a < b) * 1.0 + ((a >= 0) & ~(b > 1) | (a == b)) * 2.0,
        lambda a, b: a.T * 2 + b.T,
        lambda a, b: a - reducing("max", 1)(a) + reducing("min", 0)(b),
        lambda a, b: reducing("sum", 1)(a * b) / 8,
        lambda a, b: reducing("mean", 0)(a) - reducing("max", None)(b),
        lambda a, b: reducing("sum", 1)(a).T / 8 + reducing("min", 1)(b),
    ],
)
def test_floats(function):
    check(function, function, A, B)


@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: (a * 3 - b ^ ~a) + (abs(b) >> 3) + (-a << 2 & 0xFF0),
        lambda a, b: a - reducing("max", 1)(b) + reducing("min", 0)(a),
        lambda a, b: reducing("sum", 1)(a).astype(np.int32) + b.T.T,
        lambda a, b: reducing("sum", 0)(a > b).astype(np.int32),
        lambda a, b: (a.astype(np.float32) / 4).astype(np.int32),
    ],
)
def test_integers_are_exact(function):
    check(function, function, *INTEGERS, tolerance=0)


@pytest.mark.parametrize(
    "dtypes", [(bfloat16, bfloat16), (np.float32, bfloat16), (np.float32,) * 2]
)
@pytest.mark.parametrize(
    "function",
    [
        lambda a, b: a @ b.T,
        lambda a, b: a.T @ b,
        lambda a, b: a + (a @ b.T / 96) @ (2 * b),
        lambda a, b: reducing("mean", 0)(a) @ b.T,
    ],
)
def test_matmul(function, dtypes):
    check(function, function, A.astype(dtypes[0]), B.astype(dtypes[1]), 0.06)


@pytest.mark.parametrize("shape", [(1, 96), (64, 1), (96,), (1, 1), ()])
def test_a_tensor_of_one_row_or_column_broadcasts(shape):
    check(lambda a, b: a * b, np.multiply, A, normal(*shape))


def test_ragged_tensors_are_padded_with_zeros():
    check(
        lambda a, b: a @ b + a.sum(1),
        lambda a, b: a @ b + a.sum(1)[:, None],
        A[:5, :40],
        B[:40, :7],
        0.05,
    )


def test_iota_where_and_constants():
    def triangle(a, b):
        rows, columns = lang.iota(a.shape, 0), lang.iota((1, 96), 1)
        return lang.where(rows >= columns, lang.minimum(a, b), lang.full(a.shape, 7) + columns)

    check(
        triangle, lambda a, b: np.where(np.tri(64, 96), np.minimum(a, b), np.arange(7, 103)), A, B
    )


def test_nan_survives_in_float32():
    a = A.copy()
    a[3, 40], a[5, 5] = np.nan, -np.nan
    check(
        lambda a, b: a.max(1) + lang.where(lang.isnan(b), 1, lang.sigmoid(b)),
        lambda a, b: a.max(1)[:, None] + 1 / (1 + np.exp(-b)),
        a,
        B,
    )


def test_more_live_values_than_dst_holds():
    def wide(a, b):
        terms = [a * n + b for n in range(1, 13)]
        return sum(terms[n] * terms[n - 1] for n in range(12)) / sum(t * t + 1 for t in terms)

    check(wide, wide, A, B)


@kernel(grid=(3, 2))
def control(x, out, steps):
    column, row = core()
    me = row * grid_size()[0] + column
    taken = range(me - 1, -1, -2) if steps else range(0)

    @reader
    def read():
        offset = 0
        for _ in taken:
            push(x[min(offset + column * row, 5)])
            offset += 2

    @compute
    def work():
        total, last = 0.5, lang.zeros((32, 32))
        for i in taken:
            block = pop()
            if i % 3 == 0 or (not row and 0 < i <= 1):
                total, last = total + last, block * i
            elif i != 4:
                total = scaled(block, total)
            for factor in (2, 3):
                total = total * factor if column else total + factor
        push(total - last)

    @writer
    def write():
        out[me] = pop()


def scaled(block, total):
    for _ in range(2):
        total += block
    return total


@pytest.mark.parametrize("steps", [True, False])
def test_loops_and_conditions_that_depend_on_the_core(steps):
    x, expected = normal(6, 32, 32), []
    for me in range(6):
        (row, column), total, last = divmod(me, 3), 0.5, np.zeros((32, 32))
        for trip, i in enumerate(range(me - 1, -1, -2) if steps else ()):
            block = x[min(2 * trip + column * row, 5)]
            if i % 3 == 0 or (not row and 0 < i <= 1):
                total, last = total + last, block * i
            elif i != 4:
                total = total + 2 * block
            total = total * 6 if column else total + 5
        expected.append(total - last)
    assert_close(control(x, np.zeros_like(x), steps), expected, 1e-4)


@kernel(grid=(4, 2))
def exchange(x, shifted, gathered):
    """Each row passes its tiles round a ring, and core (0, 0) spreads one to the row below."""
    column, row = core()
    ring, spread = CircularBuffer(depth=1), CircularBuffer()

    @reader
    def send():
        ring.send(x[row, column], to=((column + 1) % 4, row))
        if column == row == 0:
            for tile in range(3):
                spread.send(x[0, tile], to=(slice(None), 1))

    @writer
    def receive():
        ring.receive(source=((column - 1) % 4, row))
        shifted[row, column] = ring.pop()
        if row:
            for tile in range(3):
                spread.receive(source=(0, 0))
                gathered[column, tile] = spread.pop()


@pytest.mark.parametrize("dtype", [bfloat16, np.uint32])
def test_moving_tiles_keeps_every_bit(dtype):
    x = np.frombuffer(np.random.default_rng(0).bytes(64 * 128 * np.dtype(dtype).itemsize), dtype)
    x = x.reshape(64, 128)
    shifted, gathered = exchange(x, np.zeros_like(x), np.zeros((128, 96), dtype))
    assert shifted.tobytes() == np.roll(x, 32, 1).tobytes()
    assert gathered.tobytes() == np.tile(x[:32, :96], (4, 1)).tobytes()


def test_updating_a_tensor_in_place():
    @kernel()
    def double(x):
        @reader
        def read():
            push(x[1, 1:3])

        @compute
        def work():
            push(2 * pop())

        @writer
        def write():
            x[1, 1:3] = pop()

    x, expected = A.copy(), A.copy()
    expected[32:, 32:] *= 2
    assert double(x) is x
    assert_close(x, expected, 0)


def test_powers_and_floors_of_integers_are_exact():
    check(lambda a, b: a**7 + lang.floor(b * 127), lambda a, b: a**7 + b * 127, *INTEGERS, 0)


def test_a_kernel_follows_the_values_that_it_reaches():
    settings, table = SimpleNamespace(scale=2.0), np.float32([1])

    def scaled(a, _):
        return a * settings.scale + table[0]

    for settings.scale, table[0] in [(2.0, 1), (3.0, 1), (3.0, 5)]:
        check(scaled, scaled, A, B)


def test_a_kernel_follows_classes_methods_slots_and_large_arrays():
    class Settings:
        __slots__ = ("table",)
        scale = 2.0

        def offset(self):
            return self.table[0]

    def scaled(a, _):
        return a * settings.scale + settings.offset()

    settings = Settings()
    settings.table = np.zeros(5000, np.float32)
    for Settings.scale, settings.table[0] in [(2.0, 1), (3.0, 1), (3.0, 5)]:
        check(scaled, scaled, A[:32, :32], B[:32, :32])


def test_one_tensor_cannot_take_two_results():
    x = np.zeros((64, 128), np.float32)
    with pytest.raises(ttc.InvalidInputError, match="shifted and gathered, which are one tensor"):
        exchange(x, *[np.zeros((128, 128), np.float32)] * 2)
