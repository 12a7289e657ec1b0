"""Matrix products, reductions and softmax."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ttc.hardware.formats import TILE
from ttc.nn._calls import checked, require
from ttc.nn._defining import Array, Function, activated, define, is_float
from ttc.nn._formats import Layout
from ttc.nn._tensor import Tensor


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


def sparse_matmul(
    input_tensor_a: Array,
    input_tensor_b: Array,
    sparsity: Array,
    nnz: int | None = None,
    is_input_a_sparse: bool = False,
    is_input_b_sparse: bool = True,
    indices: Array | None = None,
) -> Array:
    """`b` has a matrix for each expert. Every product is computed, and then masked or chosen."""
    a, b = input_tensor_a, input_tensor_b
    require(is_input_a_sparse or is_input_b_sparse, "one of the inputs must be sparse")
    require(a.ndim == b.ndim == 4 and len(b) == 1, "expected [A, B, M, K] and [1, E, K, N]")
    a = a if is_input_a_sparse else a[:, :, None, None]
    if indices is not None:
        require(not is_input_a_sparse, "indices choose only among the matrices of input_tensor_b")
        return linear(a, b[0].at[indices.ravel().astype(jnp.int32)].get(mode="clip"))
    result = linear(a, b[0])
    return jnp.where(sparsity.reshape(*result.shape[:-2], 1, 1) != 0, result, 0)


def _reduction(reduce: Function, spreads: bool = False) -> Function:
    def reduction(
        x: Array,
        dim: int | Sequence[int] | None = None,
        keepdim: bool = False,
        scalar: float = 1.0,
        correction: bool | None = spreads or None,
    ) -> Array:
        axes = dim if dim is None or isinstance(dim, int) else tuple(dim) or None
        options = {"ddof": int(correction in (None, True))} if spreads else {}
        return reduce(x if scalar == 1 else x * scalar, axes, keepdims=keepdim, **options)

    return reduction


_prod = define("prod", _reduction(jnp.prod))


@checked()
def prod(
    input_tensor: Tensor, dim: Any = None, keepdim: bool = False, dims: Any = None, **options: Any
) -> Any:
    """The form `(input_tensor, output_tensor, dims=...)` keeps its `dims`."""
    if isinstance(dim, Tensor):
        options["output_tensor"], dim = dim, None
    return _prod(input_tensor, dim if dims is None else dims, keepdim or bool(dims), **options)


def argmax(x: Array, dim: int | None = None, keepdim: bool = False) -> Array:
    return jnp.argmax(x, dim, keepdims=keepdim).astype(jnp.uint32)


def topk(
    x: Array,
    k: int = 32,
    dim: int = -1,
    largest: bool = True,
    sorted: bool = True,
    stable: bool = False,
    indices_tensor: Array | None = None,
) -> list[Array]:
    def ordered(values: Array) -> Array:
        return values if largest else -values if is_float(values) else ~values

    values, indices = jax.lax.top_k(ordered(jnp.moveaxis(x, dim, -1)), k)
    if indices_tensor is None:
        indices = indices.astype(jnp.uint16 if x.shape[dim] < 2**16 else jnp.uint32)
    else:
        indices = jnp.take_along_axis(
            jnp.moveaxis(indices_tensor, dim, -1), indices, -1, mode="clip"
        )
    return [jnp.moveaxis(result, -1, dim) for result in (ordered(values), indices)]


def sort(x: Array, dim: int = -1, descending: bool = False, stable: bool = False) -> list[Array]:
    return topk(x, x.shape[dim], dim, descending)


def _cumulative(scan: Function) -> Function:
    return lambda x, dim, reverse_order=False: scan(x, range(x.ndim)[dim], reverse_order)


def ema(x: Array, alpha: float) -> Array:
    """A moving average along the last axis. As TT-NN's kernel does, it starts from zero."""
    y = jnp.moveaxis((1 - alpha) * x, -1, 0)
    for shift in (1 << n for n in range((len(y) - 1).bit_length())):
        y += alpha**shift * jnp.pad(y[:-shift], [(shift, 0)] + [(0, 0)] * (y.ndim - 1))
    return jnp.moveaxis(y, 0, -1)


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
    """`is_causal_mask` only says that the mask has a row for each query, of each fused head."""
    scores = x if scale is None else x * scale
    if mask is not None and mask.shape[-2] not in (1, x.shape[-2]):
        heads = x.shape[-2] // mask.shape[-2]
        mask = jnp.tile(mask, (heads, 1)) if is_causal_mask else mask[..., :1, :]
    return softmax(scores if mask is None else scores + mask)


def softmax(x: Array, dim: int = -1) -> Array:
    return jax.nn.softmax(x, dim)


OPS: dict[str, Function] = {
    **{
        f.__name__: define(f.__name__, f, widens=False, multiplies=True, hints=("output_tile",))
        for f in (matmul, linear, addmm, matmul_batched_weights, sparse_matmul)
    },
    **{f.__name__: define(f.__name__, f) for f in (ema, moe, sort, var_hw)},
    **{
        name: define(name, function, in_place="place" in name)
        for name, function in (
            ("scale_mask_softmax", _masked_softmax),
            ("scale_mask_softmax_in_place", _masked_softmax),
            (
                "scale_causal_mask_hw_dims_softmax_in_place",
                lambda x, scale=None, mask=None: _masked_softmax(x, scale, mask, True),
            ),
        )
    },
    "outer": define("outer", lambda a, b: a[..., None] * b[..., None, :]),
    "std_hw": define("std_hw", lambda x: jnp.sqrt(var_hw(x))),
    "cumprod": define("cumprod", _cumulative(lax.cumprod)),
    **{n: define(n, _reduction(getattr(jnp, n))) for n in ("sum", "mean", "max", "min")},
    "prod": prod,
    **{name: define(name, _reduction(getattr(jnp, name), True)) for name in ("std", "var")},
    "argmax": define("argmax", argmax, layout=Layout.ROW_MAJOR, hints=("enable_secondary_dm",)),
    "topk": define("topk", topk),
    "cumsum": define("cumsum", _cumulative(lax.cumsum), hints=("disable_compensated_sum",)),
    "softmax": define("softmax", softmax),
    "softmax_in_place": define("softmax_in_place", softmax, in_place=True),
}
