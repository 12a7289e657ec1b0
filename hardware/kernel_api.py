"""The Metalium kernel API of ttnn 0.81.1, as far as ttc knows it.

This one table feeds the ops of the `tile`, `noc` and `cb` dialects, the C++ printer, the kernel
headers and the engine's routines.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

from ttc.hardware.code_sizes import CODE_BYTES

Kind = Literal["cb", "dst", "int"]
Thread = Literal["unpack", "math", "pack"]
Dialect = Literal["tile", "noc", "cb"]


@dataclass(frozen=True)
class Call:
    name: str
    dialect: Dialect
    header: str
    params: tuple[Kind, ...]
    """What each argument is: a circular buffer, a DST slot, or any other number."""
    returns: str | None = None
    """The C++ type of the result."""
    threads: tuple[Thread, ...] = ()
    """The threads of a compute kernel that take part in the call."""
    init: str | None = None
    """For an SFPU function, the call that must have been the SFPU's last init."""
    init_takes_template: bool = False
    code_bytes: int = 0
    """What each use adds to the kernel's binaries under the vendor's compiler."""
    optional: int = 0
    """How many of the last arguments may be left out."""
    sfpu: bool = False
    """An SFPU function or its init. The table alone gives its C++ declaration."""
    template: str = ""
    """The template parameters in that declaration."""
    trailing: str = ""
    """More parameters in it, which have defaults and are not in `params`."""
    has_op: bool = True
    """Whether a dialect has it. The others are for hand-written kernels alone."""


# A signature has a letter for each argument; those after `?` are optional.
_KINDS: dict[str, Kind] = {"c": "cb", "d": "dst", "i": "int"}
_THREADS: dict[str, Thread] = {"u": "unpack", "m": "math", "p": "pack"}
_DATAFLOW = "api/dataflow/dataflow_api.h"


def _calls(
    dialect: Dialect,
    header: str,
    names: str,
    signature: str = "",
    threads: str = "",
    returns: str | None = None,
) -> Iterator[Call]:
    required, _, optional = signature.partition("?")
    for name in names.split():
        yield Call(
            name,
            dialect,
            header,
            tuple(_KINDS[letter] for letter in required + optional),
            returns,
            tuple(_THREADS[letter] for letter in threads),
            code_bytes=max(CODE_BYTES.get(name, (0, 0))),
            optional=len(optional),
        )


def _noc(names: str, signature: str = "", returns: str | None = None) -> Iterator[Call]:
    return _calls("noc", _DATAFLOW, names, signature, returns=returns)


def _tile(header: str, names: str, signature: str, threads: str) -> Iterator[Call]:
    return _calls("tile", f"api/compute/{header}.h", names, signature, threads)


def _sfpu(
    header: str,
    names: str,
    signature: str = "d",
    template: str = "",
    init: str = "{}_init",
    init_template: str | None = None,
    trailing: str = "",
    init_signature: str = "",
) -> Iterator[Call]:
    """SFPU functions and their inits, which share `template` unless `init_template` is given.

    A template parameter named `any_...` makes no difference to the simulator.
    """
    init_template = template if init_template is None else init_template
    for call in _tile(header, names, signature, "m"):
        (setup,) = _tile(header, init.format(call.name), init_signature, "m")
        yield replace(setup, sfpu=True, template=init_template)
        shared = bool(template) and template == init_template
        declared = replace(call, sfpu=True, template=template, trailing=trailing)
        yield replace(declared, init=setup.name, init_takes_template=shared)


def _unary(header: str, names: str, signature: str = "d", **options: str) -> Iterator[Call]:
    return _sfpu(f"eltwise_unary/{header}", names, signature, **options)


def _each(pattern: str, words: str) -> str:
    return " ".join(pattern.format(word) for word in words.split())


_FORMAT = "DataFormat format"
_ACCURATE = "bool approximate = false"
_COARSE = "bool approximate = true"
# With false, the function takes its shorter routine for bf16, whatever the width of DST.
_WIDE = "bool wide = DST_ACCUM_MODE"
_ANY_WIDTH = "bool any_width = DST_ACCUM_MODE"
_ANY_SPEED = "bool any_speed = false"
_FACES = "VectorMode faces = VectorMode::RC"
_CLAMPING = "InputClamping clamping = InputClamping::ClampToNegative"
_RELATIONS = "eq ne lt le gt ge"
_BROADCASTS = " ".join(_each(op + "{{0}}_{}", "rows cols scalar") for op in ("add", "sub", "mul"))
_POOL = "PoolType pool, DataFormat format"

_TABLE = (
    # Compute kernels get these from api/compute/common.h.
    _calls("cb", _DATAFLOW, "cb_reserve_back cb_push_back", "ci", "p"),
    _calls("cb", _DATAFLOW, "cb_wait_front cb_pop_front", "ci", "u"),
    _calls("cb", _DATAFLOW, "get_write_ptr get_read_ptr get_tile_size", "c", returns="uint32_t"),
    _noc("get_arg_val get_common_arg_val get_semaphore", "i", "uint32_t"),
    _noc("get_absolute_logical_x get_absolute_logical_y", "", "uint32_t"),
    _noc("get_noc_addr", "i?ii", "uint64_t"),
    _noc("get_noc_multicast_addr", "iiiii", "uint64_t"),
    _noc("noc_async_read noc_async_write noc_async_read_page noc_async_write_page", "iii"),
    _noc("noc_async_write_multicast noc_async_write_multicast_loopback_src", "iiii?i"),
    _noc("noc_semaphore_set_multicast noc_semaphore_set_multicast_loopback_src", "iii"),
    _noc(_each("noc_semaphore_{}", "wait wait_min set set_remote inc"), "ii"),
    _noc(_each("noc_async_{}_barrier", "read write atomic full") + " noc_async_writes_flushed"),
    _tile("compute_kernel_hw_startup", "compute_kernel_hw_startup", "cc?c", "ump"),
    _tile("reg_api", "tile_regs_acquire tile_regs_commit", "", "m"),
    _tile("reg_api", "tile_regs_wait tile_regs_release", "", "p"),
    _tile("reconfig_data_format", _each("reconfig_data_format_{}", "srca srcb"), "c", "um"),
    _tile("reconfig_data_format", "pack_reconfig_data_format", "c", "p"),
    _tile("pack", "pack_reconfig_l1_acc pack_relu_config", "i", "p"),
    _tile("pack", "pack_tile", "dc?i", "p"),
    _tile("tile_move_copy", "copy_init", "c", "um"),
    _tile("tile_move_copy", "copy_tile", "cid", "um"),
    _tile("transpose", "transpose_init", "c", "um"),
    _tile("transpose", "transpose_tile", "cid", "um"),
    _tile("transpose_dest", "transpose_dest_init", "", "m"),
    _tile("transpose_dest", "transpose_dest", "d", "um"),
    _tile("tilize", "tilize_init", "cic", "ump"),
    _tile("tilize", "tilize_block", "cic?ii", "ump"),
    _tile("tilize", "tilize_uninit", "cc", "up"),
    _tile("pack_untilize", "pack_untilize_dest_init pack_untilize_uninit", "c", "p"),
    _tile("pack_untilize", "pack_untilize_dest", "c?ii", "p"),
    _tile("compute_kernel_hw_startup", _each("{}_fp32_dest_acc", "enable disable"), "", "ump"),
    _tile("matmul", "matmul_init", "cc?i", "um"),
    _tile("matmul", "matmul_tiles", "cciid", "um"),
    _tile("matmul", "matmul_block_init", "cc?iiii", "um"),
    _tile("matmul", "matmul_block", "cciidiiii", "um"),
    _tile("eltwise_binary", "add_init sub_init mul_init", "cc?i", "um"),
    _tile("eltwise_binary", "add_tiles sub_tiles mul_tiles", "cciid", "um"),
    _tile("bcast", _each("{}_init", _BROADCASTS.format("_bcast")), "cc", "um"),
    _tile("bcast", _BROADCASTS.format("_tiles_bcast"), "cciid", "um"),
    _tile("reduce", "reduce_init", "ccc", "ump"),
    _tile("reduce", "reduce_tile", "cciid", "um"),
    _tile("reduce", "reduce_uninit", "", "mp"),
    _sfpu("copy_dest_values", "copy_dest_values", "dd", _FORMAT, init_template=""),
    _sfpu("compute_kernel_api", "abs_tile sign_tile"),
    _sfpu("compute_kernel_api", "square_tile silu_tile", "d", _WIDE, init_template=""),
    _sfpu("compute_kernel_api", "exp2_tile", "d", _WIDE),
    _sfpu("compute_kernel_api", "log_tile expm1_tile tanh_tile", "d", f"{_ACCURATE}, {_WIDE}"),
    _sfpu(
        "compute_kernel_api",
        "sigmoid_tile",
        template=f"{_FACES}, {_ACCURATE}, {_WIDE}",
        init_template=_ACCURATE,
    ),
    _sfpu(
        "compute_kernel_api",
        "sfpu_reduce",
        template=f"{_POOL}, ReduceDim dim = ReduceDim::REDUCE_COL, {_ANY_WIDTH}",
        init_template=f"{_POOL}, {_ANY_WIDTH}",
    ),
    _sfpu("sfpu_binary_bcast", _each("sfpu_{}_bcast_row", "add sub mul"), "dd", _ANY_WIDTH,
          "sfpu_bcast_row_init", ""),
    _sfpu("sfpu_binary_bcast", _each("sfpu_{}_bcast_col", "add sub mul"), "dd", _ANY_WIDTH,
          "sfpu_bcast_col_init", ""),
    _unary(
        "exp",
        "exp_tile",
        template=f"{_ACCURATE}, bool scaled = false, {_CLAMPING}, int steps = 8, {_WIDE}",
        init_template=f"{_ACCURATE}, uint32_t factor = 0x3F800000, {_CLAMPING}, {_WIDE}",
        trailing=f"{_FACES}, uint16_t scale = 0x3F80",
    ),
    _unary("log1p", "log1p_tile", template=f"{_ACCURATE}, {_WIDE}"),
    _unary("sqrt", "sqrt_tile", template=f"bool fast = false, {_WIDE}", init_template=""),
    _unary("rsqrt", "rsqrt_tile", template=f"RsqrtMode fast = RsqrtMode::Default, {_WIDE}",
           init_template=""),
    _unary("recip", "recip_tile", trailing=_FACES,
           template="ReciprocalDestAcc wide = ReciprocalDestAcc(DST_ACCUM_MODE), "
                    "ReciprocalApproxMode any_mode = ReciprocalApproxMode::Default"),
    _unary("cbrt", "cbrt_tile", template=_WIDE, init_template=""),
    _sfpu("cumsum", "cumsum_tile", trailing="bool first = true"),
    _unary("negative", "negative_tile"),
    _unary("relu", "relu_tile"),
    _unary("trigonometry", "sin_tile cos_tile tan_tile", template=_WIDE, init_template=""),
    _unary("rounding", "floor_tile ceil_tile trunc_tile", init="rounding_op_tile_init"),
    _unary("rounding", "round_tile", "di", init="rounding_op_tile_init"),
    _unary("isinf_isnan", "isnan_tile isinf_tile isfinite_tile"),
    _unary("comp", _each("{}z_tile", _RELATIONS)),
    _unary("erf_erfc", "erf_tile", template=_COARSE),
    _unary("gelu", "gelu_tile", template=f"{_COARSE}, {_WIDE}"),
    _unary("gelu", "gelu_tanh_tile", template=f"{_WIDE}, {_ANY_SPEED}", init_template=_ANY_SPEED),
    _unary("typecast", "typecast_tile", template="uint32_t from, uint32_t to"),
    _unary("fill", "fill_tile fill_tile_bitcast", "di", init="fill_tile_init"),
    _unary("fill", "fill_tile_int", "di", template=_FORMAT, init="fill_tile_init",
           init_template=""),
    _unary("where", "where_tile", "dddd", template=_FORMAT, init_template=""),
    _unary("binop_with_scalar", _each("{}_unary_tile", "add sub mul div rsub"), "di",
           template=_ANY_WIDTH, init="binop_with_scalar_tile_init", init_template=""),
    _unary("binop_with_scalar", "add_unary_tile_int32 sub_unary_tile_int32", "di",
           init="binop_with_scalar_tile_init"),
    _unary("bitwise", _each("bitwise_{}_tile", "and or xor"), "di", template=_FORMAT,
           init_template=""),
    _unary("shift", "left_shift_tile right_shift_tile", "di", template=_FORMAT, init_template=""),
    _sfpu("eltwise_binary_sfpu", _each("{}_binary_tile", "add sub rsub"), "ddd",
          f"DstRoundingMode rounding = DstRoundingMode::Default, {_ANY_WIDTH}", init_template=""),
    _sfpu("eltwise_binary_sfpu", _each("{}_binary_tile", "mul div power"), "ddd", _WIDE,
          init_template=""),
    _sfpu("eltwise_binary_sfpu", _each("{}_binary_tile", _RELATIONS), "ddd"),
    _sfpu("atan2", "atan2_binary_tile", "ddd", _WIDE),
    _sfpu("binary_max_min", "binary_max_tile binary_min_tile", "ddd", trailing=_FACES),
    _sfpu("binary_max_min", _each("binary_max_{}", "int32_tile uint32_tile"), "ddd"),
    _sfpu("binary_max_min", _each("binary_min_{}", "int32_tile uint32_tile"), "ddd"),
    _sfpu("add_int_sfpu", "add_int_tile", "ddd", _FORMAT, init_template=""),
    _sfpu("sub_int_sfpu", "sub_int_tile", "ddd", _FORMAT, init_template=""),
    _sfpu("mul_int_sfpu", "mul_int_tile", "ddd", _FORMAT),
    _sfpu("div_int32_floor", "div_int32_trunc_tile", "ddd"),
    _sfpu("binary_fmod", "fmod_int32_tile", "ddd"),
    _sfpu("binary_remainder", "remainder_uint32_tile", "ddd"),
    _sfpu("binary_comp", _each("{}_int_tile", _RELATIONS), "ddd", _FORMAT),
    _sfpu("binary_bitwise_sfpu", _each("bitwise_{}_binary_tile", "and or xor"), "ddd", _FORMAT,
          "binary_bitwise_tile_init", ""),
    _sfpu("binary_shift", _each("binary_{}_shift_tile", "left right logical_right"), "ddd",
          _FORMAT, "binary_shift_tile_init", ""),
)  # fmt: skip

_API = "compute_kernel_api"
_WIDE_CALL = {"template": _WIDE, "init_template": ""}
_TYPED_CALL = {"template": _FORMAT, "init_template": ""}
_TERNARY = {"template": f"{_FORMAT}, {_WIDE}", "init_template": ""}
_COLUMN_INIT = {"init": "sfpu_bcast_col_init"}

_WITHOUT_OPS = (
    _sfpu(_API, "signbit_tile signbit_tile_int32 alt_complex_rotate90_tile"),
    _sfpu(_API, "abs_tile_int32", init="abs_tile_init"),
    _sfpu(_API, "power_tile", "di", **_WIDE_CALL),
    _sfpu(_API, "power_iterative_tile heaviside_tile unary_max_tile unary_min_tile", "di"),
    _sfpu(_API, _each("unary_{}32_tile", "max_int max_uint min_int min_uint"), "di"),
    _sfpu(_API, "log_with_base_tile", "di", f"{_ACCURATE}, bool any_base = false, {_WIDE}",
          init_template=f"{_ACCURATE}, {_WIDE}"),
    _sfpu(_API, "sfpu_add_top_row", "ddd", **_TYPED_CALL),
    _unary("activations", "hardsigmoid_tile softsign_tile"),
    _unary("activations", "softshrink_tile hardshrink_tile", "di"),
    _unary("activations", "celu_tile", "dii", **_WIDE_CALL),
    _unary("addcdiv", "addcdiv_tile", "ddddi", **_TERNARY),
    _unary("addcmul", "addcmul_tile", "ddddi", **_TERNARY),
    _unary("lerp", "lerp_tile", "dddd", **_TERNARY),
    _unary("snake_beta", "snake_beta_tile", "dddd", **_TERNARY),
    _unary("mac", "mac_tile", "dddd", template=_FORMAT),
    _unary("bitwise_not", "bitwise_not_tile"),
    _unary("clamp", "clamp_tile clamp_tile_int32", "dii", init="clamp_tile_init"),
    *(
        _unary("comp", names, signature, init=f"{function}_init")
        for relation in _RELATIONS.split()
        for function, signature, names in (
            (f"unary_{relation}_tile", "di", f"unary_{relation}_tile unary_{relation}_tile_int32"),
            (f"{relation}z_tile", "d", f"{relation}z_tile_int32"),
        )
    ),
    _unary("comp", "eqz_tile_uint16 eqz_tile_uint32", init="eqz_tile_init"),
    _unary("comp", "nez_tile_uint16 nez_tile_uint32", init="nez_tile_init"),
    *(_unary(name, f"{name}_tile") for name in ("digamma", "erfinv", "hardmish", "i0", "i1")),
    _unary("elu", "elu_tile", "di", **_WIDE_CALL),
    _unary("erf_erfc", "erfc_tile"),
    _unary("fmod", "fmod_tile", init_signature="ii"),
    _unary("remainder", "remainder_tile", init_signature="ii"),
    _unary("remainder", "remainder_tile_uint32", "di"),
    _unary("gelu", "gelu_derivative_tile", template=f"{_ACCURATE}, {_WIDE}",
           init_template=_ACCURATE),
    _unary("tanh_derivative", "tanh_derivative_tile", template=f"{_ACCURATE}, {_WIDE}",
           init_template=_ACCURATE),
    _unary("mish", "mish_tile", template=f"bool approximate, {_WIDE}",
           init_template="bool approximate"),
    _unary("hardtanh", "hardtanh_tile", "dii"),
    _unary("threshold", "threshold_tile", "dii"),
    _unary("identity", "identity_tile identity_tile_uint32", init="identity_tile_init"),
    _unary("isinf_isnan", "isposinf_tile isneginf_tile"),
    _unary("lgamma", "lgamma_stirling_float_tile", "ddd"),
    _unary("lgamma", "lgamma_adjusted_tile", "dddd", **_WIDE_CALL),
    _unary("logical_not", "logical_not_tile", **_TYPED_CALL),
    _unary("negative", "negative_tile_int32", init="negative_tile_init"),
    _unary("polygamma", "polygamma_tile", "dii", **_WIDE_CALL),
    _unary("prelu", "prelu_tile", "di"),
    _unary("rdiv", "rdiv_tile", "di", init_template="", trailing=_FACES,
           template=f"RoundingMode rounding = RoundingMode::None, {_WIDE}"),
    _unary("rpow", "rpow_tile", "di", trailing=_FACES, **_WIDE_CALL),
    _unary("relu", "relu_tile_int32", init="relu_tile_init"),
    _unary("relu", "leaky_relu_tile", trailing="uint32_t slope = 0"),
    *(
        _unary("relu", f"{name} " + _each(name + "_{}", "int32 uint32 uint16"), "di",
               init=f"{name}_init")
        for name in ("relu_min_tile", "relu_max_tile")
    ),
    _unary("rounding", "frac_tile", init="rounding_op_tile_init"),
    _unary("rsub", "rsub_tile", "di", **_WIDE_CALL),
    _unary("rsub", "rsub_unary_int32_tile", "di"),
    _unary("selu", "selu_tile", "dii", **_WIDE_CALL),
    _unary("sfpu_int_sum", "sfpu_sum_int_col sfpu_sum_int_row", init="sfpu_sum_int_init"),
    _unary("softcap", "softcap_tile", "dii"),
    _unary("softplus", "softplus_tile", "diii", **_WIDE_CALL),
    _unary("tanhshrink", "tanhshrink_tile", template=_WIDE),
    _unary("trigonometry", _each("{}_tile", "asin acos atan sinh cosh asinh acosh atanh"),
           template=_WIDE),
    _unary("xielu", "xielu_tile", "dii", **_WIDE_CALL),
    _sfpu("binary_fmod", "fmod_binary_tile", "ddd", **_WIDE_CALL),
    _sfpu("binary_remainder", "remainder_binary_tile", "ddd", **_WIDE_CALL),
    _sfpu("binary_remainder", "remainder_int32_tile", "ddd"),
    _sfpu("div_int32_floor", "div_int32_floor_tile", "ddd"),
    _sfpu("div_int32_sfpu", "div_int32_tile", "ddd"),
    _sfpu("sub_int_sfpu", "rsub_int_tile", "ddd", **_TYPED_CALL),
    *(_sfpu(name, f"{name}_tile", "ddd") for name in ("gcd", "lcm", "logsigmoid")),
    *(_sfpu(name, f"{name}_binary_tile", "ddd", _WIDE) for name in ("logaddexp", "logaddexp2")),
    *(
        _sfpu(name, f"{name}_tile", "ddd", trailing=_FACES)
        for name in ("situ_glu", "clamped_silu_glu")
    ),
    _sfpu("isclose", "isclose_binary_tile", "dddii", "bool equal_nan = false", init_template=""),
    _sfpu("nextafter", "nextafter_binary_tile nextafter_bf16_binary_tile", "ddd", _ANY_WIDTH,
          init_template=""),
    _sfpu("xlogy", "xlogy_binary_tile", "ddd", **_WIDE_CALL),
    _sfpu("quantization", "quant_tile requant_tile dequant_tile", "ddd", init_signature="i"),
    _sfpu("mask", "mask_tile", "dd", trailing="DataFormat format = DataFormat::Float16_b"),
    _sfpu("mask", "mask_posinf_tile", "dd", init="mask_tile_init"),
    _sfpu("sfpu_binary_bcast", "sfpu_normalize_bcast_scalar", "ddd"),
    _sfpu("sfpu_binary_bcast", "sfpu_normalize_bcast_col", "ddd", **_COLUMN_INIT),
    _sfpu("sfpu_binary_bcast", "sfpu_residual_normalize_bcast_col", "dddd", **_COLUMN_INIT),
    _unary("dropout", "dropout_tile", "dii", init="dropout_kernel_init", init_signature="i"),
)  # fmt: skip

CALLS: dict[str, Call] = {call.name: call for calls in _TABLE for call in calls}
CALLS |= {
    call.name: replace(call, has_op=False)
    for calls in _WITHOUT_OPS
    for call in calls
    if call.name not in CALLS
}

_PACKED = "gelu gelu_tanh hardsigmoid hardtanh relu_max selu sigmoid silu softplus tanh"
FROM_PACK = {name: f"{name}_pack" for name in _each("{0}_tile {0}_tile_init", _PACKED).split()} | {
    "exp_tile": "exp_packthread_tile",
    "exp_tile_init": "exp_packthread_tile_init",
}
"""The second name of each call that the pack thread can make too."""

CASTS = ((0, 5), (0, 8), (8, 0), (0, 24))
"""The forms of `typecast_tile` that have costs of their own: narrowing, float to signed, integer
to float, and float to unsigned. They stand in the place of the four forms of other functions."""

MATH_FUNCTIONS = tuple(
    """exp exp2 expm1 log log2 log10 log1p sqrt cbrt sin cos tan asin acos atan sinh cosh tanh asinh
    acosh atanh erf erfc lgamma tgamma floor ceil trunc round rint nearbyint pow atan2 fmod
    remainder hypot fmin fmax nextafter ldexp fma""".split()  # noqa: SIM905
)
_SOFT_FLOAT = " ".join(
    [
        _each("__{}{{0}}3", "add sub mul div"),
        _each("__{}{{0}}2", f"{_RELATIONS} unord"),
        _each("__fix{{0}}{0} __fixuns{{0}}{0} __float{0}{{0}} __floatun{0}{{0}}", "si di"),
    ]
)
LIBRARY = (
    *_each(_SOFT_FLOAT, "sf df").split(),
    *_each("__{}di3", "div mod udiv umod ashl ashr lshr").split(),
    *("__extendsfdf2", "__truncdfsf2", "memcpy", "memmove", "memset"),
    *(name + suffix for name in MATH_FUNCTIONS for suffix in ("", "f")),
)
"""The routines of libgcc, libc and libm that a kernel may call."""
