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
) -> Iterator[Call]:
    """SFPU functions and their inits, which share `template` unless `init_template` is given."""
    init_template = template if init_template is None else init_template
    for call in _tile(header, names, signature, "m"):
        (setup,) = _tile(header, init.format(call.name), "", "m")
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
        template=f"{_POOL}, ReduceDim dim = ReduceDim::REDUCE_COL",
        init_template=_POOL,
    ),
    _sfpu("sfpu_binary_bcast", _each("sfpu_{}_bcast_row", "add sub mul"), "dd", "",
          "sfpu_bcast_row_init"),
    _sfpu("sfpu_binary_bcast", _each("sfpu_{}_bcast_col", "add sub mul"), "dd", "",
          "sfpu_bcast_col_init"),
    _unary(
        "exp",
        "exp_tile",
        template=f"{_ACCURATE}, bool scaled = false, {_CLAMPING}, int fixed_steps = 8, {_WIDE}",
        init_template=f"{_ACCURATE}, uint32_t fixed_scale = 0x3F800000, {_CLAMPING}, {_WIDE}",
        trailing=f"{_FACES}, uint16_t scale = 0x3F80",
    ),
    _unary("log1p", "log1p_tile", template=f"{_ACCURATE}, {_WIDE}"),
    _unary("sqrt", "sqrt_tile", template=f"bool fast = false, {_WIDE}", init_template=""),
    _unary("rsqrt", "rsqrt_tile", template=f"RsqrtMode fast = RsqrtMode::Default, {_WIDE}",
           init_template=""),
    _unary("recip", "recip_tile", trailing=_FACES,
           template="ReciprocalDestAcc wide = ReciprocalDestAcc(DST_ACCUM_MODE)"),
    _unary("cbrt", "cbrt_tile", template=_WIDE, init_template=""),
    _unary("negative", "negative_tile"),
    _unary("relu", "relu_tile"),
    _unary("trigonometry", "sin_tile cos_tile tan_tile", template=_WIDE, init_template=""),
    _unary("rounding", "floor_tile ceil_tile trunc_tile", init="rounding_op_tile_init"),
    _unary("rounding", "round_tile", "di", init="rounding_op_tile_init"),
    _unary("isinf_isnan", "isnan_tile isinf_tile isfinite_tile"),
    _unary("comp", _each("{}z_tile", _RELATIONS)),
    _unary("erf_erfc", "erf_tile", template=_COARSE),
    _unary("gelu", "gelu_tile", template=f"{_COARSE}, {_WIDE}"),
    _unary("gelu", "gelu_tanh_tile", template=_WIDE, init_template=""),
    _unary("typecast", "typecast_tile", template="uint32_t from, uint32_t to"),
    _unary("fill", "fill_tile fill_tile_bitcast", "di", init="fill_tile_init"),
    _unary("fill", "fill_tile_int", "di", template=_FORMAT, init="fill_tile_init",
           init_template=""),
    _unary("where", "where_tile", "dddd", template=_FORMAT, init_template=""),
    _unary("binop_with_scalar", _each("{}_unary_tile", "add sub mul div rsub"), "di",
           init="binop_with_scalar_tile_init"),
    _unary("binop_with_scalar", "add_unary_tile_int32 sub_unary_tile_int32", "di",
           init="binop_with_scalar_tile_init"),
    _unary("bitwise", _each("bitwise_{}_tile", "and or xor"), "di", template=_FORMAT,
           init_template=""),
    _unary("shift", "left_shift_tile right_shift_tile", "di", template=_FORMAT, init_template=""),
    _sfpu("eltwise_binary_sfpu", _each("{}_binary_tile", "add sub rsub"), "ddd",
          "DstRoundingMode rounding = DstRoundingMode::Default", init_template=""),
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

CALLS: dict[str, Call] = {call.name: call for calls in _TABLE for call in calls}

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
