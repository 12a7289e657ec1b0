"""The settings that ops take. Those that only steer TT-NN's own kernels are kept and not used."""

from enum import Enum
from typing import Any, ClassVar

from ttc.nn._descriptors import MathFidelity
from ttc.runtime.errors import UnsupportedError

LossReductionMode = Enum("LossReductionMode", "NONE MEAN SUM")
EmbeddingsType = Enum("EmbeddingsType", "GENERIC PADDED BINARY")
GeluVariant = Enum("GeluVariant", "Accurate FastLut Tanh")
UnaryOpType = Enum(
    "UnaryOpType",
    "ABS ELU ERF EXP GELU HARDSIGMOID HARDSWISH HARDTANH LEAKY_RELU LOG MISH NEG RECIP RELU RELU6 "
    "RELU_MAX RELU_MIN RSQRT SIGMOID SILU SOFTPLUS SQRT SQUARE TANH ACOS ACOSH ASIN ASINH ATAN "
    "ATANH CBRT CEIL CELU COS COSH ERFC ERFINV EXP2 EXPM1 FLOOR FRAC HARDMISH HARDSHRINK HEAVISIDE "
    "I0 I1 IDENTITY LOG10 LOG1P LOG2 SELU SIGN SIN SINH SOFTSHRINK SOFTSIGN TAN TANHSHRINK "
    "THRESHOLD TRUNC",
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


BlackholeComputeKernelConfig = WormholeComputeKernelConfig


def init_device_compute_kernel_config(
    arch: object, device_kernel_config: Config | None = None, **fields: Any
) -> Config:
    defaults = {"math_fidelity": MathFidelity.LoFi}
    return device_kernel_config or WormholeComputeKernelConfig(**defaults | fields)


class MatmulMultiCoreReuseMultiCastProgramConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None, "fused_activation": None}
    HINTS = (
        "in0_block_w out_subblock_h out_subblock_w out_block_h out_block_w per_core_M per_core_N "
        "transpose_mcast fuse_batch mcast_in0"
    )


class MatmulMultiCoreReuseMultiCast1DProgramConfig(MatmulMultiCoreReuseMultiCastProgramConfig):
    pass


class MatmulMultiCoreReuseProgramConfig(MatmulMultiCoreReuseMultiCastProgramConfig):
    pass


class MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig(Config):
    USED: ClassVar = {"fused_activation": None}
    HINTS = "in0_block_w per_core_M per_core_N"


class SDPAProgramConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None}
    HINTS = "q_chunk_size k_chunk_size exp_approx_mode sub_core_grids max_cores_per_head_batch"


class Conv2dConfig(Config):
    USED: ClassVar = {
        "weights_dtype": None,
        "activation": None,
        "deallocate_activation": False,
        "output_layout": None,
    }
    HINTS = (
        "reallocate_halo_output config_tensors_in_dram act_block_h_override act_block_w_div "
        "reshard_if_not_optimal override_sharding_config shard_layout core_grid transpose_shards "
        "enable_act_double_buffer enable_weights_double_buffer full_inner_dim force_split_reader "
        "enable_kernel_stride_folding enable_activation_reuse override_output_sharding_config"
    )


class MinimalMatmulConfig(Config):
    USED: ClassVar = {"compute_with_storage_grid_size": None}
    HINTS = "M_block_size K_block_size N_block_size subblock_h subblock_w"


class NormProgramConfig(Config):
    """Of softmax and of the norms."""

    USED: ClassVar = {"compute_with_storage_grid_size": None, "inplace": False}
    HINTS = "subblock_w block_h block_w legacy_reduction legacy_rsqrt use_welford"

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "inplace" and value:
            raise UnsupportedError("a norm cannot work in place: give inplace=False")
        super().__setattr__(name, value)
