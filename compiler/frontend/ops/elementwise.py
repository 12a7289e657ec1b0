"""Constants, and ops that work on each element alone."""

import ml_dtypes

from ttc.compiler.frontend import builder, casts, constants, dtypes, mlir, values
from ttc.compiler.frontend.dtypes import DType
from ttc.compiler.frontend.rules import Source, rule
from ttc.compiler.frontend.values import Value, compute, where
from ttc.runtime.errors import UnsupportedError

_F32_ULPS = 16
"""A tighter tolerance than this is not left to the SFPU's routines."""
# Those that would order a type's values otherwise than it does. StableHLO does not define them.
_FOREIGN_ORDERS = {
    "int": ("UNSIGNED",),
    "uint": ("SIGNED",),
    "bool": ("SIGNED",),
    "float": ("SIGNED", "UNSIGNED"),
    "complex": ("SIGNED", "UNSIGNED", "TOTALORDER"),
}
_SAME = "abs add and atan2 cbrt ceil floor is_finite log logistic not or popcnt rsqrt sign sqrt"
FUNCTIONS = {
    **{
        f"stablehlo.{name}": name
        for name in (*_SAME.split(), "tan", "tanh", "xor", "exp2", "log2", "fma")
    },
    "stablehlo.cosine": "cos",
    "stablehlo.count_leading_zeros": "clz",
    "stablehlo.divide": "div",
    "stablehlo.exponential": "exp",
    "stablehlo.exponential_minus_one": "expm1",
    "stablehlo.log_plus_one": "log1p",
    "stablehlo.maximum": "max",
    "stablehlo.minimum": "min",
    "stablehlo.multiply": "mul",
    "stablehlo.negate": "neg",
    "stablehlo.power": "pow",
    "stablehlo.remainder": "rem",
    "stablehlo.round_nearest_afz": "round",
    "stablehlo.round_nearest_even": "rint",
    "stablehlo.shift_left": "shl",
    "stablehlo.shift_right_arithmetic": "shr_arithmetic",
    "stablehlo.shift_right_logical": "shr_logical",
    "stablehlo.sine": "sin",
    "stablehlo.subtract": "sub",
    "chlo.erf": "erf",
    "chlo.erfc": "erfc",
    "chlo.mulhi": "mulhi",
    "chlo.tan": "tan",
    "mhlo.erf": "erf",
    "mhlo.mulhi": "mulhi",
    "@mhlo.erf": "erf",
    "@mhlo.tan": "tan",
}


def _needs_more_bits(op: Source) -> bool:
    """Whether `result_accuracy` asks for more than the routine of the op's own type promises."""
    if "result_accuracy" not in op:
        return False
    accuracy = mlir.stablehlo.ResultAccuracyAttr(op["result_accuracy"])
    if "DEFAULT" in str(accuracy.mode) or op.dtype.real.bits == 64:
        return False
    if builder.current().precision == "fast":
        return True
    if "HIGHEST" in str(accuracy.mode):
        return False
    ulps = _F32_ULPS if op.dtype.real.bits == 32 else 1
    epsilon = float(ml_dtypes.finfo(op.dtype.real.numpy).eps)
    return bool(accuracy.ulps < ulps and accuracy.rtol < ulps * epsilon)


@rule(*FUNCTIONS, elementwise=True)
def _function(op: Source, *args: Value) -> Value:
    if not _needs_more_bits(op):
        return compute(FUNCTIONS[op.name], *args)
    wide = dtypes.BY_NAME["complex128" if op.dtype.kind == "complex" else "float64"]
    return compute(FUNCTIONS[op.name], *(x.to(wide) for x in args)).to(op.dtype)


@rule("constant", "chlo.constant", "arith.constant")
def _constant(op: Source) -> Value:
    op.read.add("value")
    return constants.read(op.mlir, op.shape, op.dtype)


@rule("iota", "dynamic_iota")
def _iota(op: Source, *_: Value) -> Value:
    return values.iota(op.shape, op.number("iota_dimension")).to(op.dtype)


@rule("chlo.square", elementwise=True)
def _square(op: Source, x: Value) -> Value:
    return x * x


@rule("compare", elementwise=True)
def _compare(op: Source, x: Value, y: Value) -> Value:
    order, direction = op.choice("compare_type"), op.choice("comparison_direction").lower()
    is_integer_equality = direction in ("eq", "ne") and x.dtype.kind not in ("float", "complex")
    if order in _FOREIGN_ORDERS[x.dtype.kind] and not is_integer_equality:
        raise UnsupportedError(f"compare_type {order} is not defined on {x.dtype.name}")
    if order == "TOTALORDER" and x.dtype.kind == "float":
        x, y = (Value.of(casts.ordered(side.node)) for side in (x, y))
    return compute(direction, x, y)


@rule("select", elementwise=True)
def _select(op: Source, condition: Value, x: Value, y: Value) -> Value:
    return where(condition, x, y)


@rule("clamp", elementwise=True)
def _clamp(op: Source, low: Value, x: Value, high: Value) -> Value:
    return compute("min", compute("max", x, low), high)


@rule("convert", elementwise=True)
def _convert(op: Source, x: Value) -> Value:
    return x.to(op.dtype)


@rule("real", elementwise=True)
def _real(op: Source, x: Value) -> Value:
    return x.real


@rule("imag", elementwise=True)
def _imag(op: Source, x: Value) -> Value:
    return x.imag


@rule("complex", elementwise=True)
def _complex(op: Source, real: Value, imaginary: Value) -> Value:
    return values.make_complex(real, imaginary)


@rule("reduce_precision", elementwise=True)
def _reduce_precision(op: Source, x: Value) -> Value:
    bits = op.number("exponent_bits"), op.number("mantissa_bits")
    return x.each(lambda node: casts.reduce_precision(node, x.dtype, *bits))


@rule("map", harmless="dimensions")
def _map(op: Source, *args: Value) -> list[Value]:
    return op.elementwise()(*args)


@rule("bitcast_convert", elementwise=True)
def _bitcast_convert(op: Source, x: Value) -> Value:
    return bitcast(x, op.dtype)


def bitcast(x: Value, dtype: DType) -> Value:
    """Between types of different widths, the pieces lie along a last dimension, lowest first."""
    if x.dtype is dtype:
        return x
    if x.dtype.kind == "complex" or dtype.kind == "complex":
        return _bitcast_complex(x, dtype)
    bits, old, new = Value.of(casts.to_bits(x.node, x.dtype)), x.dtype.bits, dtype.bits
    word = dtypes.unsigned(max(new, 32))
    if old > new:
        shape = (*x.shape, old // new)
        shifts = (values.iota(shape, -1) * new).to(bits.dtype)
        spread = bits.broadcast(shape, range(x.rank))
        bits = Value.of((spread.node >> shifts.node) & (1 << new) - 1).to(word)
    elif old < new:
        pieces = [bits.slice(-1, n, 1).reshape(x.shape[:-1]).to(word) for n in range(new // old)]
        bits = pieces[0]
        for position, piece in enumerate(pieces[1:], 1):
            bits |= Value.of(piece.node << position * old)
    return Value(dtype, (casts.from_bits(bits.node, dtype),))


def _bitcast_complex(x: Value, dtype: DType) -> Value:
    shape = x.shape[: -1 if x.dtype.bits < dtype.bits else None]
    if x.dtype.bits > dtype.bits:
        shape = (*shape, x.dtype.bits // dtype.bits)
    flat = values.stack([x.real, x.imag], -1) if x.dtype.kind == "complex" else x
    if (count := dtype.real.bits // flat.dtype.bits) > 1:
        flat = flat.reshape((flat.size // count, count))
    flat = bitcast(flat, dtype.real).reshape((*shape, dtype.parts))
    parts = [flat.slice(-1, n, 1).reshape(shape) for n in range(dtype.parts)]
    return Value(dtype, tuple(values.nodes_of(parts)))
