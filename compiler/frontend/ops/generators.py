"""Random numbers. `rng_bit_generator` gives the same bits as XLA on the CPU."""

import math
import zlib
from collections.abc import Sequence

from ttc.compiler.frontend import builder, casts, dtypes, real_math, values
from ttc.compiler.frontend.builder import Node, point
from ttc.compiler.frontend.dtypes import U32
from ttc.compiler.frontend.ops.elementwise import bitcast
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, compute
from ttc.dialects import index
from ttc.dialects.graph import Shape
from ttc.runtime.errors import UnsupportedError

# The constants of both generators are from Salmon et al., "Parallel random numbers: as easy as
# 1, 2, 3" (2011).
_THREEFRY_ROTATIONS = (13, 15, 26, 6), (17, 29, 16, 24)
_THREEFRY_PARITY = 0x1BD11BDA
_PHILOX_FACTORS = 0xD2511F53, 0xCD9E8D57
_PHILOX_KEY_STEPS = 0x9E3779B9, 0xBB67AE85


def _threefry(key: Sequence[Node], counter: Sequence[Node]) -> list[Node]:
    keys = *key, key[0] ^ key[1] ^ _THREEFRY_PARITY
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for group in range(1, 6):
        for bits in _THREEFRY_ROTATIONS[1 - group % 2]:
            x += y
            y = ((y << bits) | (y >> 32 - bits)) ^ x
        x, y = x + keys[group % 3], y + (keys[(group + 1) % 3] + group)
    return [x, y]


def _philox(key: Sequence[Node], counter: Sequence[Node]) -> list[Node]:
    factors = [builder.full((), factor, "ui32") for factor in _PHILOX_FACTORS]
    a, b, c, d = counter
    for _ in range(10):
        high = [real_math.multiply_high(U32, *pair) for pair in zip((a, c), factors, strict=True)]
        a, b, c, d = high[1] ^ b ^ key[0], c * factors[1], high[0] ^ d ^ key[1], a * factors[0]
        key = [word + step for word, step in zip(key, _PHILOX_KEY_STEPS, strict=True)]
    return [a, b, c, d]


def _plus(words: Sequence[Node], amount: Node) -> list[Node]:
    """Add to a number whose 32-bit words are given lowest first."""
    sums = []
    for word in words:
        sums.append(word + amount)
        amount = (sums[-1] < word).to("ui32")
    return sums


def _positions(shape: Shape) -> Node:
    return builder.iota(shape, index.linearize(point(shape), shape)).to("ui32")


def _joined(low: Node, high: Node) -> Node:
    return low.to("ui64") | (high.to("ui64") << 32)


def _threefry_bits(words: list[Node], shape: Shape, wide: bool) -> tuple[Value, int]:
    """The bits, and how many counters they used."""
    if wide:
        pair = _threefry(words[:2], _plus(words[2:4], _positions(shape)))
        return Value.of(_joined(*pair)), math.prod(shape)
    # Each counter fills two neighbours along the first even dimension, or else the longest.
    sizes = shape or (1,)
    dim = next((d for d, size in enumerate(sizes) if size % 2 == 0), sizes.index(max(sizes)))
    half = (*sizes[:dim], (sizes[dim] + 1) // 2, *sizes[dim + 1 :])
    pair = _threefry(words[:2], _plus(words[2:4], _positions(half)))
    even, odd = (Value.of(x).along(dim, sizes[dim], lambda i: i // 2) for x in pair)
    bits = values.where((values.iota(sizes, dim) & 1).eq(0), even, odd)
    return bits.reshape(shape), math.prod(half)


def _philox_bits(words: list[Node], shape: Shape, wide: bool) -> tuple[Value, int]:
    size = math.prod(shape)
    count = -(-size // (2 if wide else 4))
    # A state of 128 bits has no room for the counter's upper half: the key stands in.
    lanes = _philox(words[:2], _plus((words[2:] + words)[:4], _positions((count,))))
    if wide:
        lanes = [_joined(*lanes[:2]), _joined(*lanes[2:])]
    flat = values.stack([Value.of(lane) for lane in lanes], 1).reshape((count * len(lanes),))
    return flat.slice(0, 0, size).reshape(shape), count


@rule("rng_bit_generator")
def _rng_bit_generator(op: Source, state: Value) -> list[Value]:
    shape, dtype = op.types[1]
    flat = bitcast(state, U32).reshape((state.size * state.dtype.bits // 32,))
    words = [flat.slice(0, n, 1).reshape(()).node for n in range(flat.size)]
    if len(words) not in (4, 6):
        raise UnsupportedError("the state must have 128 or 192 bits")
    threefry = op.choice("rng_algorithm") == "THREE_FRY"
    bits, used = (_threefry_bits if threefry else _philox_bits)(words, shape, dtype.bits == 64)
    end = 4 if threefry else len(words)
    words[2:end] = _plus(words[2:end], builder.full((), used, "ui32"))
    pieces = values.stack([Value.of(word) for word in words], 0)
    pieces = pieces.reshape((state.size, 2)) if state.dtype.bits == 64 else pieces
    narrowed = bits.to(dtypes.unsigned(dtype.bits)).node
    return [bitcast(pieces, state.dtype), Value(dtype, (casts.from_bits(narrowed, dtype),))]


@rule("rng")
def _rng(op: Source, a: Value, b: Value, _: Value) -> Value:
    """The op has no seed, so its place in the module is one, and every run draws the same."""
    place = f"{op.mlir.location} {len(builder.current().emitted)}"
    key = [builder.full((), word, "ui32") for word in (zlib.crc32(place.encode()), 0)]
    first, second = _threefry(key, [_positions(op.shape), key[1]])
    is_normal = op.choice("rng_distribution") == "NORMAL"
    if op.dtype.kind != "float":
        if is_normal:
            raise UnsupportedError(f"rng_distribution NORMAL is not defined on {op.dtype.name}")
        word = dtypes.unsigned(max(op.dtype.bits, 32))
        bits = Value.of(_joined(first, second) if word.bits == 64 else first)
        return (a.to(word) + compute("rem", bits, b.to(word) - a.to(word))).to(op.dtype)
    low, high = a.widened(), b.widened()
    u, v = (Value.of((x >> 8).to("i32")).to(low.dtype) * 2.0**-24 for x in (first, second))
    if is_normal:
        radius = compute("sqrt", -2 * compute("log1p", -u))
        return (low + high * radius * compute("cos", 2 * math.pi * v)).to(op.dtype)
    drawn = (low + (high - low) * u).to(op.dtype)
    return values.where(drawn < b, drawn, a)
