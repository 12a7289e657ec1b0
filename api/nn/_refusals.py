"""What TT-NN refuses and ttc could run. tests/vendor/test_strict.py asks TT-NN about each rule."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax

from ttc.hardware.formats import FORMATS, TILE
from ttc.nn import _configs as configs
from ttc.nn import _strict
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._memory import TensorMemoryLayout
from ttc.nn._operands import PLACES, REFUSED
from ttc.nn._signatures import canonical
from ttc.nn._strict import demand
from ttc.nn._tensor import Tensor

_BROADCAST_RANK = 6
_DST_TILES = 8


@dataclass(frozen=True)
class Call:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def get(self, name: str, position: int | None = None) -> Any:
        if position is not None and position < len(self.args):
            return self.args[position]
        return self.kwargs.get(name)

    @property
    def first(self) -> Any:
        return self.args[0]

    @property
    def tensors(self) -> list[Tensor]:
        given = (*self.args, *(v for name, v in self.kwargs.items() if "output" not in name))
        return [value for value in jax.tree.leaves(given) if isinstance(value, Tensor)]


Rule = Callable[[Call], None]
_RULES: dict[str, list[Rule]] = {}


def check(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    for each in _RULES.get(name.rpartition(".")[2], ()) if _strict.is_on() else ():
        # The op itself has the better words for an argument of the wrong kind.
        with suppress(TypeError, AttributeError, IndexError):
            each(Call(*canonical(name, args, kwargs)))


def rule(*names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        for name in " ".join(names).split():
            _RULES.setdefault(name, []).append(function)
        return function

    return register


def _is_tiled(tensor: Tensor) -> bool:
    return tensor.layout is Layout.TILE


_PRODUCTS = "matmul linear"
_NORMS = "layer_norm rms_norm"
_ATTENTION = (
    "scaled_dot_product_attention chunked_scaled_dot_product_attention "
    "scaled_dot_product_attention_decode paged_scaled_dot_product_attention_decode"
)
_IN_PLACE = "add_ sub_ subtract_ mul_ multiply_ div_ divide_"
_SAME_KINDS = "add sub subtract eq ne gt ge lt le maximum minimum"


def _operand(place: int, refused: tuple[DataType | Layout, ...], needed: str, call: Call) -> None:
    x = call.tensors[place]
    for own in (x.layout, x.dtype):
        demand(own not in refused, f"{needed}, not {own.value}")


for _names, _refused, _needed in REFUSED:
    for _name in _names.split():
        rule(_name)(partial(_operand, PLACES.get(_name, 0), _refused, _needed))


@rule("add sub subtract mul multiply div divide")
def _output(call: Call) -> None:
    demand(call.get("output_tensor") is None or _is_tiled(call.first), "tiles for an output_tensor")


@rule("pow")
def _power(call: Call) -> None:
    is_tensor = isinstance(call.args[1], Tensor)
    demand(call.first.dtype.is_float or not is_tensor, "floats for a tensor of exponents")


@rule("gather")
def _gather(call: Call) -> None:
    demand(call.first.layout is call.args[2].layout, "the index in the input's layout")


@rule("scatter scatter_add")
def _scatter(call: Call) -> None:
    demand(call.first.dtype is not DataType.FLOAT32 or not _is_tiled(call.first), "float32 in rows")


@rule("index_fill index_fill_new")
def _index_fill(call: Call) -> None:
    is_float = isinstance(call.args[3], float)
    demand(call.first.dtype.is_float or not is_float, "an integer value for integers")


@rule("tril triu")
def _triangle(call: Call) -> None:
    x = call.first
    demand(_is_tiled(x) or not any(n % TILE for n in x.shape[-2:]), "rows that make whole tiles")


@rule("upsample")
def _upsample(call: Call) -> None:
    demand(call.first.shape == call.first.padded_shape, "rows, or whole tiles")


@rule("layer_norm_pre_all_gather rms_norm_pre_all_gather")
def _statistics(call: Call) -> None:
    is_wide = getattr(call.get("compute_kernel_config"), "fp32_dest_acc_en", False)
    demand(call.first.dtype is not DataType.FLOAT32 or is_wide, "fp32_dest_acc_en for float32")


@rule("batch_norm")
def _batch_norm(call: Call) -> None:
    demand(call.get("training") or _is_tiled(call.first), "its input in TILE_LAYOUT")


@rule("group_norm")
def _group_norm(call: Call) -> None:
    demand(not _is_tiled(call.first) or call.get("inplace") is False, "inplace=False for tiles")


@rule("mac lerp addcmul addcdiv")
def _ternary(call: Call) -> None:
    demand(call.first.is_sharded() or _is_tiled(call.first), "its input in TILE_LAYOUT")


@rule("where")
def _where(call: Call) -> None:
    if all(isinstance(each, Tensor) for each in call.args):
        _ternary(call)


@rule(_SAME_KINDS)
def _kinds(call: Call) -> None:
    a, b = call.first.dtype, call.args[1].dtype
    demand(a is b or (a.is_float and b.is_float), f"one kind of type, not {a.value} and {b.value}")


@rule("add sub subtract")
def _fraction(call: Call) -> None:
    number = call.args[1]
    is_fraction = isinstance(number, float) and not number.is_integer()
    demand(call.first.dtype.is_float or not is_fraction, f"an integer here, not {number}")


@rule(_SAME_KINDS, _IN_PLACE, "mul multiply div divide")
def _broadcast(call: Call) -> None:
    shapes = call.first.shape, call.args[1].shape
    rank = max(map(len, shapes))
    a, b = (((1,) * rank + shape)[-rank:-_BROADCAST_RANK] for shape in shapes)
    demand(a == b, f"a broadcast to stay within the last {_BROADCAST_RANK} dimensions")


@rule(_PRODUCTS)
def _operands(call: Call) -> None:
    a, b = call.first, call.args[1]
    demand(_is_tiled(a) and _is_tiled(b), "both operands in TILE_LAYOUT")
    if math.prod(b.shape[:-2]) > 1:
        fits = a.shape[:-2] == b.shape[:-2] or math.prod(a.shape[:-2]) == 1
        demand(
            fits and len(a.shape) == len(b.shape),
            "equal batch dimensions, or one operand with a batch of 1, "
            f"not {list(a.shape)} and {list(b.shape)}",
        )
    if call.get("program_config") is None:
        demand(not b.is_sharded(), "a program_config for a sharded second operand")
    else:
        demand(call.get("core_grid") is None, "core_grid or program_config, not both")


@rule(_PRODUCTS)
def _blocks(call: Call) -> None:
    config, a, b = call.get("program_config"), call.first, call.args[1]
    m, k = (n // TILE for n in a.padded_shape[-2:][:: -1 if call.get("transpose_a") else 1])
    n = b.padded_shape[-2 if call.get("transpose_b") else -1] // TILE
    (columns, rows), card = config.compute_with_storage_grid_size, a._on_device._card
    demand(columns <= card.grid[0] and rows <= card.grid[1], f"a grid within {card.grid}")
    depth = config.in0_block_w
    demand(depth and k % depth == 0, f"in0_block_w ({depth}) to divide the {k} tiles of K")
    high, wide = config.out_block_h or config.per_core_M, config.out_block_w or config.per_core_N
    sub_high, sub_wide = config.out_subblock_h or 1, config.out_subblock_w or 1
    for core, block, sub in (
        (config.per_core_M, high, sub_high),
        (config.per_core_N, wide, sub_wide),
    ):
        demand(
            core and core % block == block % sub == 0,
            f"a subblock ({sub}) that divides the block ({block}), "
            f"and a block that divides a core's part ({core})",
        )
    is_wide = getattr(call.get("compute_kernel_config"), "fp32_dest_acc_en", False)
    is_whole = getattr(call.get("compute_kernel_config"), "dst_full_sync_en", False)
    most = _DST_TILES * (2 if is_whole else 1) // (2 if is_wide else 1)
    demand(sub_high * sub_wide <= most, f"a subblock of at most {most} tiles")
    is_2d = type(config) is configs.MatmulMultiCoreReuseMultiCastProgramConfig
    fuses = is_2d if config.fuse_batch is None else config.fuse_batch
    m *= math.prod(a.shape[:-2]) if fuses else 1
    down, across = -(-m // config.per_core_M), -(-n // config.per_core_N)
    blocks = f"a core for each of the {down} x {across} blocks"
    if isinstance(config, configs.MatmulMultiCoreReuseMultiCast1DProgramConfig):
        demand(down * across <= columns * rows, blocks)
    elif not isinstance(config, configs.MatmulMultiCoreReuseProgramConfig):
        room = (columns, rows) if config.transpose_mcast else (rows, columns)
        demand(down <= room[0] and across <= room[1], blocks)
    # At the least: TT-NN doubles some of these, and a sharded tensor is its own buffer.
    is_kept = getattr(call.get("memory_config"), "shard_spec", None) or a.is_sharded()
    size = sum(
        tiles * FORMATS[dtype.value].tile_bytes
        for tiles, dtype in (
            (0 if a.is_sharded() else high * depth, a.dtype),
            (0 if b.is_sharded() else wide * depth, b.dtype),
            (0 if is_kept else high * wide, call.get("dtype") or a.dtype),
        )
    )
    free = card.l1_bytes - card.l1_base - a._on_device._l1_taken
    demand(size <= free, f"{size:,} bytes of L1 for these blocks, where {free:,} are free")


@rule("softmax")
def _softmax(call: Call) -> None:
    x, dim = call.first, call.get("dim", 1)
    demand(_is_tiled(x) or (len(x.shape) > 2 and _is_last(x, dim)), "its input in TILE_LAYOUT")


def _is_last(tensor: Tensor, dim: int | None) -> bool:
    return dim in (None, -1, len(tensor.shape) - 1)


@rule("softmax_in_place")
def _softmax_in_place(call: Call) -> None:
    demand(_is_last(call.first, call.get("dim", 1)), "the last dimension")


@rule(_NORMS)
def _norm(call: Call) -> None:
    x, residual = call.first, call.get("residual_input_tensor")
    is_by_height = x.memory_config().memory_layout is TensorMemoryLayout.HEIGHT_SHARDED
    demand(not is_by_height, "an input that is not sharded by height")
    if residual is not None:
        demand(_is_tiled(residual) and residual.shape == x.shape, "a tiled residual of its shape")
    for name in ("weight", "bias"):
        if (vector := call.get(name)) is None:
            continue
        if _is_tiled(vector):
            fits = vector.padded_shape[-2:] == (TILE, x.padded_shape[-1])
            demand(fits or not _is_tiled(x), f"a tiled {name} as one row of the input's width")
        else:
            demand(vector.shape[-1] == TILE, f"a row-major {name} in rows of {TILE}")


@rule("concat")
def _concat(call: Call) -> None:
    tensors = call.first
    demand(len({tensor.dtype for tensor in tensors}) == 1, "tensors of one type")
    demand(len({tensor.is_sharded() for tensor in tensors}) == 1, "all tensors sharded, or none")


@rule("embedding")
def _embedding(call: Call) -> None:
    kinds = DataType.UINT32, DataType.BFLOAT16
    demand(call.first.dtype in kinds, f"uint32 indices, not {call.first.dtype.value}")
    dtype = call.get("weight", 1).dtype
    demand(dtype is DataType.BFLOAT16 or dtype in BLOCK_FLOATS, "a bfloat16 weight")


@rule("argmax")
def _argmax(call: Call) -> None:
    demand(not _is_tiled(call.first) or call.get("dim", 1) is not None, "a dim for tiles")


@rule("pad")
def _pad(call: Call) -> None:
    before = [pair[0] for pair in call.get("padding", 1)]
    demand(not (_is_tiled(call.first) and any(before)), "ROW_MAJOR_LAYOUT to pad at the front")


@rule("slice")
def _slice(call: Call) -> None:
    ends, shape = call.args[2], call.first.shape
    fits = all(end <= size for end, size in zip(ends, call.first.padded_shape, strict=False))
    demand(fits, f"ends within {list(shape)}")


@rule("to_layout")
def _to_layout(call: Call) -> None:
    x, dtype = call.first, call.get("dtype", 2)
    if x.device() and _is_tiled(x) and call.get("layout", 1) is Layout.ROW_MAJOR:
        kept = DataType.BFLOAT16 if x.dtype in BLOCK_FLOATS else x.dtype
        demand(dtype in (None, x.dtype, kept), "a typecast of its own on the way to rows")


@rule("tilize")
def _tilize(call: Call) -> None:
    x = call.first
    is_whole = x.shape[-1] % TILE == math.prod(x.shape[:-1]) % TILE == 0
    demand(not _is_tiled(x) and is_whole, "rows that make whole tiles")


@rule("clone")
def _clone(call: Call) -> None:
    x = call.first
    demand(_is_tiled(x) or call.get("dtype") in (None, x.dtype), "tiles to change the type")


@rule(_ATTENTION)
def _attention_operands(call: Call) -> None:
    for tensor in call.tensors[:3]:
        demand(_is_tiled(tensor) or len(tensor.shape) < 4, "its operands in TILE_LAYOUT")
        demand(tensor.dtype is not DataType.FLOAT32, "a narrower type, not float32")
    for name in ("q_chunk_size", "k_chunk_size"):
        size = getattr(call.get("program_config"), name, None) or 0
        demand(size % TILE == 0, f"a {name} of whole tiles, not {size}")


@rule("scaled_dot_product_attention_decode paged_scaled_dot_product_attention_decode")
def _decode(call: Call) -> None:
    q, k = call.args[:2]
    demand(
        k.shape[1] == 1 or q.dtype is DataType.BFLOAT16, "bfloat16 queries for several key heads"
    )


@rule("scaled_dot_product_attention")
def _attention(call: Call) -> None:
    q, k, mask = call.first, call.get("input_tensor_k", 1), call.get("attn_mask")
    demand(not q.is_sharded(), "interleaved operands")
    demand(q.shape[-1] % TILE == 0, f"a head size of whole tiles, not {q.shape[-1]}")
    demand(q.shape[0] == k.shape[0], "one batch size")
    fits = mask is None or (len(mask.shape) == 4 and mask.shape[2] == q.shape[2])
    demand(fits, "a mask of four dimensions, with a row for each query")


@rule("concatenate_heads")
def _head_size(call: Call) -> None:
    size = call.first.shape[-1]
    demand(size % TILE == 0, f"a head size of whole tiles, not {size}")


@rule("split_query_key_value_and_split_heads")
def _split_heads(call: Call) -> None:
    heads = call.get("num_heads")
    width = sum(tensor.shape[-1] for tensor in call.tensors)
    size = width // max(heads + 2 * (call.get("num_kv_heads") or heads), 1)
    demand(size % TILE == 0, f"a head size of whole tiles, not {size}")


@rule("rotary_embedding")
def _rotary(call: Call) -> None:
    size = call.first.shape[-1]
    demand(size == TILE or size % (2 * TILE) == 0, f"a head size of 32 or 64 * n, not {size}")
