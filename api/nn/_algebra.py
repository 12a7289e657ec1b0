"""Matrix products, reductions, softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.hardware.formats import TILE
from ttc.nn._calls import require
from ttc.nn._defining import Array, Function, activated, define, is_float
from ttc.nn._formats import DataType, Layout
from ttc.nn._jit import eager


def product(subscripts: str, a: Array, b: Array) -> Array:
    return jnp.einsum(subscripts, a, b, preferred_element_type=jnp.float32)


def linear(
    input_tensor_a: Array,
    input_tensor_b: Array,
    bias: Array | None = None,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
) -> Array:
    a = input_tensor_a.mT if transpose_a else input_tensor_a
    b = input_tensor_b.mT if transpose_b else input_tensor_b
    require(is_float(a) and is_float(b), "the matrix unit multiplies floats")
    require(
        a.ndim and b.ndim and a.shape[-1] == b.shape[-min(b.ndim, 2)],
        f"cannot multiply {list(a.shape)} by {list(b.shape)}",
    )
    if 2 < b.ndim <= a.ndim and math.prod(b.shape[:-2]) == 1:
        b = b.reshape(b.shape[-2:])
    result = jnp.matmul(a, b, preferred_element_type=jnp.float32)
    if bias is not None:
        # TT-NN's biases often have more leading ones than the result has dimensions.
        extra = max(bias.ndim - result.ndim, 0)
        result += bias.reshape(bias.shape[extra:]) if math.prod(bias.shape[:extra]) == 1 else bias
    return activated(result, activation)


def matmul(
    input_tensor_a: Array,
    input_tensor_b: Array,
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
) -> Array:
    return linear(input_tensor_a, input_tensor_b, None, transpose_a, transpose_b, activation)


def addmm(
    input_tensor: Array,
    mat1_tensor: Array,
    mat2_tensor: Array,
    alpha: float = 1.0,
    beta: float = 1.0,
) -> Array:
    result = alpha * linear(mat1_tensor, mat2_tensor)
    return result + beta * input_tensor.astype(result.dtype) if beta else result


def matmul_batched_weights(
    input_tensor_a: Array,
    input_tensors_b: Sequence[Array],
    transpose_a: bool = False,
    transpose_b: bool = False,
    activation: Any = None,
) -> list[Array]:
    return [
        matmul(input_tensor_a, b, transpose_a, transpose_b, activation) for b in input_tensors_b
    ]


def _reduction(reduce: Function, spreads: bool = False) -> Function:
    def reduction(
        x: Array,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        scalar: float = 1.0,
        correction: bool | None = None,
    ) -> Array:
        axes = dim if dim is None or isinstance(dim, int) else tuple(dim) or None
        options = {"ddof": int(correction in (None, True))} if spreads else {}
        return reduce(x if scalar == 1 else x * scalar, axes, keepdims=keepdim, **options)

    return reduction


def prod(x: Array, dim: Any = None, keepdim: bool = False, dims: Any = None) -> Array:
    """The form with `dims` keeps them."""
    return _reduction(jnp.prod)(x, dim if dims is None else dims, keepdim or dims is not None)


def argmax(x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return jnp.argmax(x, dim, keepdims=keepdim).astype(jnp.uint32)


def topk(
    x: Array,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    stable: bool = False,
) -> list[Array]:
    def ordered(values: Array) -> Array:
        return values if largest else -values if is_float(values) else ~values

    values, indices = jax.lax.top_k(ordered(jnp.moveaxis(x, dim, -1)), k)
    indices = indices.astype(jnp.uint16 if x.shape[dim] < 2**16 else jnp.uint32)
    return [jnp.moveaxis(result, -1, dim) for result in (ordered(values), indices)]


def sort(x: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> list[Array]:
    return topk(x, x.shape[dim], dim, descending)


def _cumulative(scan: Function) -> Function:
    return lambda x, dim, reverse_order=False: scan(x, range(x.ndim)[dim], reverse_order)


def ema(x: Array, alpha: float) -> Array:
    """A moving average along the last axis. As TT-NN's kernel does, it starts from zero."""
    steps = jnp.full_like(x, alpha), (1 - alpha) * x
    return lax.associative_scan(lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1]), steps, axis=-1)[1]


def moe(x: Array, expert_mask_tensor: Array, topk_mask_tensor: Array, k: int = 32) -> Array:
    """The share of expert 0, among the best `k`."""
    scores, experts = lax.top_k(x + expert_mask_tensor, k)
    return (softmax(scores + topk_mask_tensor) * (experts == 0)).sum(-1, keepdims=True)


def var_hw(x: Array) -> Array:
    """As in TT-NN, the sum is divided by the size of whole tiles."""
    padded = math.prod(size + -size % TILE for size in x.shape[-2:])
    return x.var((-2, -1), keepdims=True) * (math.prod(x.shape[-2:]) / padded)


def _masked_softmax(
    x: Array, scale: float | None = None, mask: Array | None = None, is_causal_mask: bool = False
) -> Array:
    """`is_causal_mask` only says that the mask has a row for each query."""
    scores = x if scale is None else x * scale
    if mask is not None and not is_causal_mask and mask.shape[-2] == TILE != x.shape[-2]:
        mask = mask[..., :1, :]
    return softmax(scores if mask is None else scores + mask)


def softmax(x: Array, dim: int = -1) -> Array:
    return jax.nn.softmax(x, dim)


def _channels(vector: Array, size: int, name: str) -> Array:
    """A weight or a bias in any of the shapes that TT-NN keeps them in."""
    if vector.size != size and vector.shape[-2:] == (32, size) and vector.size == 32 * size:
        return vector.reshape(32, size)[0]
    require(vector.size == size, f"{name} must have {size} values, and is {list(vector.shape)}")
    return vector.reshape(size)


def _scaled(x: Array, weight: Array | None, bias: Array | None) -> Array:
    x = x if weight is None else x * _channels(weight, x.shape[-1], "weight")
    return x if bias is None else x + _channels(bias, x.shape[-1], "bias")


def normalised(x: Array, axes: tuple[int, ...], epsilon: float, centres: bool = True) -> Array:
    x = x - x.mean(axes, keepdims=True) if centres else x
    return x * jax.lax.rsqrt(jnp.square(x).mean(axes, keepdims=True) + epsilon)


def _norm(centres: bool) -> Function:
    def norm(
        x: Array,
        epsilon: float = 1e-12,
        weight: Array | None = None,
        bias: Array | None = None,
        residual_input_tensor: Array | None = None,
    ) -> Array:
        x = x if residual_input_tensor is None else x + residual_input_tensor
        return _scaled(normalised(x, (-1,), epsilon, centres), weight, bias)

    return norm


def _statistics(centres: bool) -> Function:
    def before_gather(x: Array, residual_input_tensor: Array | None = None) -> Array:
        """The sum of squares, then perhaps the sum, each in the first column of a tile."""
        x = x if residual_input_tensor is None else x + residual_input_tensor
        sums = (each.sum(-1, keepdims=True) for each in [jnp.square(x), x][: 1 + centres])
        return jnp.concatenate([jnp.where(jnp.arange(TILE) == 0, each, 0) for each in sums], -1)

    return before_gather


def _gathered_norm(centres: bool) -> Function:
    def after_gather(
        x: Array,
        stats: Array,
        epsilon: float = 1e-12,
        weight: Array | None = None,
        bias: Array | None = None,
    ) -> Array:
        """`stats` has those of every chip, side by side."""
        means = stats[..., ::TILE].reshape(*x.shape[:-1], -1, 1 + centres).mean(-2) / x.shape[-1]
        mean = means[..., 1:] if centres else 0
        return _scaled((x - mean) * lax.rsqrt(means[..., :1] - mean**2 + epsilon), weight, bias)

    return after_gather


def _batch_norm(
    input: Array,
    running_mean: Array | None = None,
    running_var: Array | None = None,
    training: bool = False,
    eps: float = 1e-5,
    momentum: float = 0.1,
    weight: Array | None = None,
    bias: Array | None = None,
) -> list[Array]:
    """The result, then the running statistics as training leaves them."""
    x, others = input, (0, *range(2, input.ndim))
    shape = (1, -1, *[1] * (x.ndim - 2))
    if training:
        mean, variance = x.mean(others, keepdims=True), x.var(others, keepdims=True)
    else:
        require(running_mean is not None and running_var is not None, "give the running statistics")
        mean, variance = (jnp.reshape(each, shape) for each in (running_mean, running_var))
    y = (x - mean) * lax.rsqrt(variance + eps)
    y = y if weight is None else y * weight.reshape(shape)
    moved = (
        old + momentum * (new.reshape(old.shape) - old) if training and old is not None else None
        for old, new in ((running_mean, mean), (running_var, variance))
    )
    return [y if bias is None else y + bias.reshape(shape), *moved]


_batch_norm_op = define(
    "batch_norm", _batch_norm, outputs=("output_tensor", "running_mean", "running_var")
)


def batch_norm(input: Any, **options: Any) -> Any:
    return _batch_norm_op(input, **options)[0]


def group_norm(
    x: Array,
    num_groups: int,
    epsilon: float = 1e-12,
    weight: Array | None = None,
    bias: Array | None = None,
) -> Array:
    """`x` is [batch, 1, height * width, channels]."""
    channels = x.shape[-1]
    require(channels % num_groups == 0, f"{channels} channels do not make {num_groups} groups")
    groups = x.reshape(x.shape[0], -1, num_groups, channels // num_groups)
    return _scaled(normalised(groups, (1, 3), epsilon).reshape(x.shape), weight, bias)


_MASKED = (
    "scale_mask_softmax scale_mask_softmax_in_place scale_causal_mask_hw_dims_softmax_in_place"
)
OPS: dict[str, Function] = {
    **{
        f.__name__: define(f.__name__, f, widens=False, multiplies=True)
        for f in (matmul, linear, addmm, matmul_batched_weights)
    },
    **{f.__name__: define(f.__name__, f) for f in (ema, moe, sort, var_hw)},
    **{
        f"{name}_norm_{when}_all_gather": define(
            f"{name}_norm_{when}_all_gather",
            function(centres=name == "layer"),
            hints=("recip_tensor", "use_2d_core_grid"),
            dtype=DataType.BFLOAT16 if when == "pre" else None,
        )
        for name in ("layer", "rms")
        for when, function in (("pre", _statistics), ("post", _gathered_norm))
    },
    **{name: define(name, _masked_softmax, in_place="place" in name) for name in _MASKED.split()},
    "batch_norm": eager(batch_norm),
    "outer": define("outer", lambda a, b: a[..., None] * b[..., None, :]),
    "std_hw": define("std_hw", lambda x: jnp.sqrt(var_hw(x))),
    "normalize_hw": define("normalize_hw", lambda x: normalised(x, (-2, -1), 0)),
    "normalize_global": define("normalize_global", lambda x: normalised(x, (*range(x.ndim),), 0)),
    "cumprod": define("cumprod", _cumulative(lax.cumprod)),
    **{n: define(n, _reduction(getattr(jnp, n))) for n in ("sum", "mean", "max", "min")},
    "prod": define("prod", prod),
    **{name: define(name, _reduction(getattr(jnp, name), True)) for name in ("std", "var")},
    "argmax": define("argmax", argmax, layout=Layout.ROW_MAJOR, hints=("enable_secondary_dm",)),
    "topk": define("topk", topk),
    "cumsum": define("cumsum", _cumulative(lax.cumsum), hints=("disable_compensated_sum",)),
    "softmax": define("softmax", softmax),
    "softmax_in_place": define("softmax_in_place", softmax, in_place=True),
    "layer_norm": define("layer_norm", _norm(centres=True), hints=("recip_tensor",)),
    "rms_norm": define("rms_norm", _norm(centres=False)),
    "group_norm": define(
        "group_norm",
        group_norm,
        hints=("input_mask", "negative_mask", "inplace", "num_out_blocks", "use_welford"),
    ),
}
