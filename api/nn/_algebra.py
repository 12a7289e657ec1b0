"""Matrix products, reductions, softmax and the norms."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from ttc.nn._calls import require
from ttc.nn._defining import Array, Function, activated, define, is_float
from ttc.nn._formats import Layout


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


def _normalised(x: Array, axes: tuple[int, ...], epsilon: float, centres: bool = True) -> Array:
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
        return _scaled(_normalised(x, (-1,), epsilon, centres), weight, bias)

    return norm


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
    return _scaled(_normalised(groups, (1, 3), epsilon).reshape(x.shape), weight, bias)


OPS = {
    **{f.__name__: define(f.__name__, f, widens=False, multiplies=True) for f in (matmul, linear)},
    **{n: define(n, _reduction(getattr(jnp, n))) for n in ("sum", "mean", "max", "min", "prod")},
    **{name: define(name, _reduction(getattr(jnp, name), True)) for name in ("std", "var")},
    "argmax": define("argmax", argmax, layout=Layout.ROW_MAJOR, hints=("enable_secondary_dm",)),
    "topk": define("topk", topk),
    "cumsum": define("cumsum", lambda x, dim: jnp.cumsum(x, dim)),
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
