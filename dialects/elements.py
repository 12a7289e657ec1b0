"""The element types of the IR, their literals, and the elementwise functions on them.

The frontend carries every other type in one of these.
"""

import struct
from collections.abc import Sequence

from xdsl.dialects import builtin
from xdsl.ir import Attribute

from ttc.dialects.syntax import require

TYPES: dict[str, Attribute] = {
    "i1": builtin.i1,
    "i32": builtin.i32,
    "ui32": builtin.IntegerType(32, builtin.Signedness.UNSIGNED),
    "i64": builtin.i64,
    "ui64": builtin.IntegerType(64, builtin.Signedness.UNSIGNED),
    "bf16": builtin.bf16,
    "f32": builtin.f32,
    "f64": builtin.f64,
}
NAMES = {element: name for name, element in TYPES.items()}
FLOATS = ("bf16", "f32", "f64")
INTEGERS = ("i32", "ui32", "i64", "ui64")
BYTES = {"i1": 4, "i32": 4, "ui32": 4, "i64": 8, "ui64": 8, "bf16": 2, "f32": 4, "f64": 8}
"""The size of an element in memory. A boolean is an int32 that holds 0 or 1."""
_F32_OVERFLOW = 2.0**128 - 2.0**103

COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
_GROUPS: list[tuple[str, int, Sequence[str]]] = [
    ("exp expm1 log log1p sqrt rsqrt cbrt tanh logistic erf erfc sin cos tan", 1, FLOATS),
    ("neg abs floor ceil trunc rint isnan", 1, FLOATS),
    ("relu silu gelu gelu_tanh recip", 1, ("f32",)),  # Only passes make these.
    ("round_f16 to_f16", 1, ("f32",)),  # round-f16 spells them out.
    ("pow atan2", 2, FLOATS),
    ("add sub mul", 2, FLOATS + INTEGERS),
    ("div rem", 2, (*FLOATS, "i32", "i64", "ui64")),  # The frontend spells them out for ui32.
    (f"max min {' '.join(COMPARISONS)}", 2, tuple(TYPES)),
    ("and or xor", 2, (*INTEGERS, "i1")),
    ("shl shr", 2, INTEGERS),
    ("convert bitcast", 1, tuple(TYPES)),
    ("select", 3, tuple(TYPES)),
]
FUNCTIONS = {fn: (arity, types) for names, arity, types in _GROUPS for fn in names.split()}
"""The arity and operand types of each function.

They mean what they mean in StableHLO, `shr` being arithmetic on signed types. The result is
unspecified for an integer division that overflows or is by zero, for a shift by the type's width
or more, and for NaN converted to an integer.
"""


def verify_function(fn: str, operands: Sequence[str], result: str) -> None:
    require(fn in FUNCTIONS, f"unknown function {fn}")
    arity, types = FUNCTIONS[fn]
    require(len(operands) == arity, f"{fn} takes {arity} operands")
    if fn == "select":
        require(operands[0] == "i1", "the condition of select must be i1")
        operands = operands[1:]
    require(len(set(operands)) == 1, f"the operands of {fn} differ in type")
    require(operands[0] in types, f"{fn} is not defined on {operands[0]}")
    if fn not in ("convert", "bitcast"):
        expected = result_type(fn, operands[0])
        require(result == expected, f"{fn} gives {expected}, not {result}")


def result_type(fn: str, operand: str) -> str:
    return "i1" if fn in COMPARISONS or fn == "isnan" else operand


def limits(dtype: str) -> tuple[float, float]:
    """The least and the greatest value."""
    if dtype in FLOATS:
        return -float("inf"), float("inf")
    bits = 1 if dtype == "i1" else 8 * BYTES[dtype]
    return (
        (-(2 ** (bits - 1)), 2 ** (bits - 1) - 1) if dtype in ("i32", "i64") else (0, 2**bits - 1)
    )


def identity(fn: str, dtype: str) -> str:
    """The literal that the reduction `fn` ignores."""
    least, greatest = limits(dtype)
    return literal({"add": 0, "max": least, "min": greatest}[fn], dtype)


def literal(value: float, dtype: str) -> str:
    """The text of `value` as a `dtype`. Integers wrap, and floats round to nearest even."""
    if dtype not in FLOATS:
        return from_bits(int(value) % 2 ** (8 * BYTES[dtype]), dtype)
    if dtype == "f64":
        return from_bits(int.from_bytes(struct.pack("<d", value), "little"), dtype)
    if abs(value) >= _F32_OVERFLOW:
        value *= float("inf")
    word = int.from_bytes(struct.pack("<f", value), "little")
    if dtype == "bf16":
        word = (word + 0x7FFF + (word >> 16 & 1)) >> 16
    return from_bits(word, dtype)


def from_bits(bits: int, dtype: str) -> str:
    """A NaN is written as its bits, so that the text keeps them all."""
    raw = bits.to_bytes(BYTES[dtype], "little")
    if dtype not in FLOATS:
        return str(int.from_bytes(raw, "little", signed=dtype.startswith("i")))
    [value] = (
        struct.unpack("<d", raw) if dtype == "f64" else struct.unpack("<f", raw.rjust(4, b"\0"))
    )
    if value != value:
        return hex(bits)
    return repr(value) if dtype == "f64" else f"{value:.9g}"


def to_number(text: str, dtype: str) -> float:
    if dtype not in FLOATS:
        return int(text)
    return float("nan") if text.startswith("0x") else float(text)


def to_bits(text: str, dtype: str) -> int:
    if text.startswith("0x") or dtype not in FLOATS:
        return int(text, 0) % (1 << 8 * BYTES[dtype])
    raw = struct.pack("<d" if dtype == "f64" else "<f", float(text))
    word = int.from_bytes(raw, "little")
    return (word + 0x8000) >> 16 if dtype == "bf16" else word


def to_word(text: str, dtype: str) -> int:
    """The bits that a register holds for a literal: a bf16 is widened to f32."""
    return to_bits(text, dtype) << (16 if dtype == "bf16" else 0)


def verify_literal(text: str, dtype: str) -> None:
    try:
        to_bits(text, dtype)
    except (ValueError, OverflowError):
        require(False, f"{text} is not a literal of {dtype}")
