"""The settings that ops take. Those that only steer TT-NN's own kernels are kept and not used."""

from enum import Enum
from typing import Any, ClassVar

from ttc.nn._descriptors import MathFidelity
from ttc.runtime.errors import UnsupportedError

LossReductionMode = Enum("LossReductionMode", "NONE MEAN SUM")
EmbeddingsType = Enum("EmbeddingsType", "GENERIC PADDED BINARY")
GeluVariant = Enum("GeluVariant", "Accurate FastLut Tanh")
SigmoidMode = Enum("SigmoidMode", "Accurate FastApproximate AccurateWithFastExp")
PaddingMode = Enum("PaddingMode", "Zeros Replicate")
ThrottleLevel = Enum("ThrottleLevel", "NO_THROTTLE LEVEL_1 LEVEL_2 LEVEL_3 LEVEL_4 LEVEL_5")
TileReshapeMapMode = Enum("TileReshapeMapMode", "CACHE RECREATE")
OPS_OF_ACTIVATIONS = {
    **{f"{name.upper()}_UNARY_SFPU": name for name in ("add", "sub", "mul", "div")},
    **{f"UNARY_{name.upper()}": name for name in ("eq", "ne", "gt", "ge", "lt", "le")},
    "CLAMP_TSS": "clamp",
    "GELU_TANH": "gelu",
    "LOGICAL_NOT_UNARY": "logical_not",
    "LOGSIGMOID": "log_sigmoid",
    "POWER": "pow",
    "RECIP": "reciprocal",
}
"""The others have the name of their op."""
UnaryOpType = Enum(  # type: ignore[misc]
    "UnaryOpType",
    "ABS ELU ERF EXP GELU HARDSIGMOID HARDSWISH HARDTANH LEAKY_RELU LOG MISH NEG RELU RELU6 "
    "RELU_MAX RELU_MIN RSQRT SIGMOID SILU SOFTPLUS SQRT SQUARE TANH ACOS ACOSH ASIN ASINH ATAN "
    "ATANH CBRT CEIL CELU COS COSH ERFC ERFINV EXP2 EXPM1 FLOOR FRAC HARDMISH HARDSHRINK HEAVISIDE "
    "I0 I1 IDENTITY LOG10 LOG1P LOG2 SELU SIGN SIN SINH SOFTSHRINK SOFTSIGN TAN TANHSHRINK "
    "THRESHOLD TRUNC DIGAMMA EQZ FILL FMOD GEZ GTZ ISFINITE ISINF ISNAN ISNEGINF ISPOSINF LEZ "
    "LGAMMA LTZ MAXIMUM MINIMUM NEZ RDIV REMAINDER RPOW RSUB SIGNBIT SOFTCAP "
    + " ".join(OPS_OF_ACTIVATIONS),
)
BcastOpMath = Enum("BcastOpMath", "ADD SUB MUL")
BcastOpDim = Enum("BcastOpDim", "H W HW")


class UnaryWithParam:
    def __init__(self, op_type: UnaryOpType, *params: float) -> None:
        self.op_type, self.params = op_type, params

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UnaryWithParam) and repr(self) == repr(other)

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        return f"UnaryWithParam({self.op_type}, {self.params})"


class Config:
    USED: ClassVar[dict[str, Any]] = {}
    """The fields that ttc follows, with their defaults."""
    HINTS: ClassVar[str] = ""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(dict.fromkeys(self.HINTS.split()) | self.USED)
        for name, value in fields.items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in vars(self):
            raise UnsupportedError(f"{type(self).__name__} has no {name} in ttc.nn")
        vars(self)[name] = value

    def __repr__(self) -> str:
        fields = (f"{name}={value!r}" for name, value in vars(self).items() if value is not None)
        return f"{type(self).__name__}({', '.join(fields)})"


class WormholeComputeKernelConfig(Config):
    """Sums are always kept in float32, and functions are never the coarse ones."""

    USED: ClassVar = {"math_fidelity": None}
    HINTS = "math_approx_mode fp32_dest_acc_en packer_l1_acc dst_full_sync_en throttle_level"


BlackholeComputeKernelConfig = DeviceComputeKernelConfig = WormholeComputeKernelConfig


def init_device_compute_kernel_config(
    arch: object, device_kernel_config: Config | None = None, **fields: Any
) -> Config:
    defaults = {"math_fidelity": MathFidelity.LoFi}
    return device_kernel_config or WormholeComputeKernelConfig(**defaults | fields)


class MatmulMultiCoreReuseMultiCastProgramConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None, "fused_activation": None}
    HINTS = (
        "in0_block_w out_subblock_h out_subblock_w out_block_h out_block_w per_core_M per_core_N "
        "transpose_mcast fuse_batch mcast_in0 allowed_worker_cores"
    )


class MatmulMultiCoreReuseMultiCast1DProgramConfig(MatmulMultiCoreReuseMultiCastProgramConfig):
    USED: ClassVar = MatmulMultiCoreReuseMultiCastProgramConfig.USED | {"untilize_out": False}
    HINTS = (
        f"{MatmulMultiCoreReuseMultiCastProgramConfig.HINTS} gather_in0 hop_cores stream_in1 "
        "num_global_cb_receivers"
    )


class MatmulMultiCoreReuseProgramConfig(MatmulMultiCoreReuseMultiCastProgramConfig):
    pass


class MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig(Config):
    USED: ClassVar = {"fused_activation": None}
    HINTS = "in0_block_w per_core_M per_core_N num_workers_per_dram_bank"


class SDPAProgramConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None}
    HINTS = (
        "q_chunk_size k_chunk_size exp_approx_mode sub_core_grids max_cores_per_head_batch "
        "max_k_splits matmul_math_fidelity segmented_accumulation"
    )


class Conv2dConfig(Config):
    USED: ClassVar = {
        "weights_dtype": None,
        "activation": None,
        "deallocate_activation": False,
        "output_layout": None,
        "padding_mode": PaddingMode.Zeros,
    }
    HINTS = (
        "reallocate_halo_output config_tensors_in_dram act_block_h_override act_block_w_div "
        "reshard_if_not_optimal override_sharding_config shard_layout core_grid transpose_shards "
        "enable_act_double_buffer enable_weights_double_buffer full_inner_dim force_split_reader "
        "enable_kernel_stride_folding enable_activation_reuse override_output_sharding_config"
    )


Conv1dConfig = Conv2dConfig


class Conv3dConfig(Config):
    USED: ClassVar = {"C_in_block": 0, "dilation": (1, 1, 1)}
    HINTS = (
        "weights_dtype output_layout T_out_block W_out_block H_out_block C_out_block "
        "alignment compute_with_storage_grid_size enable_fp32_operand_split"
    )


class Op2DSliceConfig(Config):
    """ttc's convolutions and pools stream from DRAM, so they need no slices."""

    SliceTypeEnum = Enum("SliceTypeEnum", "L1Full DRAMSliceHeight DRAMSliceWidth")
    HINTS = "slice_type num_slices"


class MinimalMatmulConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None}
    HINTS = "M_block_size K_block_size N_block_size subblock_h subblock_w"


class NormProgramConfig(Config):
    """Of softmax and of the norms."""

    USED: ClassVar = {"compute_with_storage_grid_size": None, "inplace": False}
    HINTS = "subblock_w block_h block_w legacy_reduction legacy_rsqrt use_welford"


SoftmaxDefaultProgramConfig = SoftmaxShardedMultiCoreProgramConfig = NormProgramConfig
LayerNormDefaultProgramConfig = LayerNormShardedMultiCoreProgramConfig = NormProgramConfig
Conv2dSliceConfig = Op2DSliceConfig
Conv2dL1Full, Conv2dDRAMSliceHeight, Conv2dDRAMSliceWidth = Op2DSliceConfig.SliceTypeEnum
Op2DL1Full, Op2DDRAMSliceHeight, Op2DDRAMSliceWidth = Op2DSliceConfig.SliceTypeEnum
Conv2dL1FullSliceConfig = Op2DL1FullSliceConfig = Op2DSliceConfig(slice_type=Op2DL1Full)
