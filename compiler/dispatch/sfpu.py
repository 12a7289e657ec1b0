"""The SFPU calls that compute each elementwise function."""

from collections.abc import Sequence
from dataclasses import dataclass

from xdsl.ir import SSAValue

from ttc.dialects import block, elements
from ttc.dialects.block import tiles_of
from ttc.dialects.syntax import require
from ttc.hardware.formats import FORMATS
from ttc.hardware.kernel_api import Call

_FORMATS = {"f32": "float32", "bf16": "float32", "i1": "int32", "i32": "int32", "ui32": "uint32"}

_UNARY = {
    **{fn: f"{fn}_tile" for fn in "exp expm1 log log1p sqrt rsqrt cbrt tanh erf".split()},  # noqa: SIM905
    **{fn: f"{fn}_tile" for fn in ("sin", "cos", "tan", "abs", "floor", "ceil", "trunc", "isnan")},
    **{fn: f"{fn}_tile" for fn in ("relu", "silu", "gelu", "gelu_tanh", "recip")},
    "logistic": "sigmoid_tile",
    "neg": "negative_tile",
    "rint": "round_tile",
}
_FLOAT = {
    **{fn: f"{fn}_binary_tile" for fn in ("add", "sub", "mul", "div", "atan2")},
    **{fn: f"{fn}_binary_tile" for fn in elements.COMPARISONS},
    "pow": "power_binary_tile",
    "max": "binary_max_tile",
    "min": "binary_min_tile",
}
_INTEGER = {
    **{fn: f"{fn}_int_tile" for fn in ("add", "sub", "mul", *elements.COMPARISONS)},
    **{fn: f"bitwise_{fn}_binary_tile" for fn in ("and", "or", "xor")},
    "shl": "binary_left_shift_tile",
}
_SIGNED = {
    "div": "div_int32_trunc_tile",
    "rem": "fmod_int32_tile",
    "max": "binary_max_int32_tile",
    "min": "binary_min_int32_tile",
    "shr": "binary_right_shift_tile",
}
_UNSIGNED = {
    "max": "binary_max_uint32_tile",
    "min": "binary_min_uint32_tile",
    "shr": "binary_logical_right_shift_tile",
}
# With a constant on the right.
_FLOAT_CONSTANT = {fn: f"{fn}_unary_tile" for fn in ("add", "sub", "mul")}
_INTEGER_CONSTANT = {
    **{fn: f"{fn}_unary_tile_int32" for fn in ("add", "sub")},
    **{fn: f"bitwise_{fn}_tile" for fn in ("and", "or", "xor")},
    "shl": "left_shift_tile",
    "shr": "right_shift_tile",
}
_COMMUTES = ("add", "mul", "and", "or", "xor")

TEMPLATES: dict[str, dict[str | None, str]] = {
    "exp": {"bf16": "false, false, InputClamping::ClampToNegative, 8, false", "fast": "true"},
    "tanh": {"bf16": "false, false"},
    "logistic": {"bf16": "VectorMode::RC, false, false"},
    "gelu": {None: "false", "bf16": "false, false", "fast": "true"},
    "gelu_tanh": {"bf16": "false"},
    "silu": {"bf16": "false"},
    "erf": {None: "false"},
}
"""By accuracy. A last `false` picks the shorter routine that is meant for a 16-bit DST."""
_INIT_TEMPLATES = {
    (
        "exp_tile",
        TEMPLATES["exp"]["bf16"],
    ): "false, 0x3F800000, InputClamping::ClampToNegative, false",
    ("exp_tile", "true"): "true",
}


@dataclass(frozen=True)
class Instruction:
    """With one operand the call works in place. With more, its last argument is the result's slot.

    With none, it works in place on the result of the instruction before.
    """

    call: str
    operands: tuple[SSAValue, ...] = ()
    template: str = ""
    constant: int | None = None


def format_of(dtype: str) -> str:
    """The format that keeps all that a register holds."""
    return _FORMATS[dtype]


def format_argument(dtype: str) -> str:
    return f"DataFormat::{FORMATS[format_of(dtype)].metalium}"


def typecast(source: str, result: str) -> str:
    return f"{FORMATS[source].code}, {FORMATS[result].code}"


def binary(fn: str, dtype: str) -> tuple[str, str]:
    """The call and its template argument."""
    own = _UNSIGNED if dtype == "ui32" else _SIGNED
    table = _FLOAT if dtype in elements.FLOATS else _INTEGER | own
    require(fn in table, f"the SFPU has no {fn} of {dtype}")
    typed = dtype not in elements.FLOATS and (fn in _INTEGER or fn == "shr")
    return table[fn], format_argument(dtype) if typed else ""


def init_template(call: Call, template: str) -> str:
    shared = call.init_takes_template or call.name == "sfpu_reduce"
    return template if shared else _INIT_TEMPLATES.get((call.name, template), "")


def instructions(op: block.MapOp) -> list[Instruction]:
    fn, args = op.fn.data, tuple(op.args)
    dtype, result = tiles_of(args[-1]).dtype, tiles_of(op.result).dtype
    accuracy = op.accuracy.data if op.accuracy else None
    if fn == "select":
        return [Instruction("where_tile", args, "DataFormat::Int32")]
    if fn == "convert":
        target = "bfloat16" if result == "bf16" else format_of(result)
        return [Instruction("typecast_tile", args, typecast(format_of(dtype), target))]
    if fn in _UNARY:
        offered = TEMPLATES.get(fn, {})
        template = offered.get(accuracy, offered.get(None, ""))
        first = Instruction(_UNARY[fn], args, template, 0 if fn == "rint" else None)
    else:
        call, template = binary(fn, dtype)
        first = _with_constant(fn, args, dtype) or Instruction(call, args, template)
    if result == "i1" and dtype in elements.FLOATS and not only_selects(op):
        # A float comparison gives 1.0, whose bit 29 is the highest that is set.
        return [first, Instruction("right_shift_tile", (), "DataFormat::UInt32", 29)]
    return [first]


def is_short(op: block.MapOp) -> bool:
    """Whether `op` takes a routine of less than f32's accuracy."""
    return op.accuracy is not None and op.accuracy.data in TEMPLATES.get(op.fn.data, {})


def _with_constant(fn: str, args: Sequence[SSAValue], dtype: str) -> Instruction | None:
    value, other = args
    is_float = dtype in elements.FLOATS
    call = (_FLOAT_CONSTANT if is_float else _INTEGER_CONSTANT).get(fn)
    if isinstance(value.owner, block.SplatOp):
        value, other = other, value
        call = "rsub_unary_tile" if is_float and fn == "sub" else call if fn in _COMMUTES else None
    if call is None or not isinstance(other.owner, block.SplatOp):
        return None
    template = "" if fn in _FLOAT_CONSTANT else format_argument(dtype)
    return Instruction(call, (value,), template, elements.to_word(other.owner.value.data, dtype))


def only_selects(condition: block.MapOp) -> bool:
    return condition.only_selects is not None or all(
        isinstance(op := use.operation, block.MapOp) and op.fn.data == "select" and not use.index
        for use in condition.result.uses
    )
