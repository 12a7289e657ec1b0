"""Calls that TT-NN refuses, and near ones that it takes. This file also runs under real TT-NN.

`T(*shape)` is a bfloat16 tensor of tiles in DRAM, and `R` one of rows.
"""

# Each call, and words of the error that ttc's strict mode gives.
REFUSED = {
    "n.exp(T(64, 64, t=n.int32))": "floats, not int32",
    "n.neg(T(64, 64, t=n.uint32))": "a signed type",
    "n.mean(T(64, 64, t=n.int32), 0)": "floats",
    "n.lgamma(T(64, 64, t=n.bfloat8_b))": "without blocks",
    "n.add_(R(64, 64), R(64, 64))": "TILE_LAYOUT",
    "n.where(R(64, 64), R(64, 64), R(64, 64))": "TILE_LAYOUT",
    "n.add(T(64, 64), T(64, 64, t=n.int32))": "one kind of type",
    "n.add(T(64, 64, t=n.int32), 0.5)": "an integer",
    "n.add(T(2, 1, 1, 1, 1, 32, 32), T(32, 32))": "last 6 dimensions",
    "n.matmul(T(64, 64), R(64, 64))": "both operands in TILE_LAYOUT",
    "n.matmul(T(2, 1, 64, 64), T(2, 3, 64, 64))": "equal batch dimensions",
    "n.matmul(T(2, 3, 64, 64), T(3, 64, 64))": "equal batch dimensions",
    "n.matmul(T(64, 64), T(64, 64, m=shards('WIDTH', 2, 64, 32)))": "a program_config",
    "product(128, core_grid=n.CoreGrid(x=2, y=2))": "not both",
    "product(128, grid=(20, 2))": "a grid within",
    "product(128, depth=3)": "in0_block_w",
    "product(128, each=3, sub=(2, 1))": "that divides the block",
    "product(256, each=4, sub=(4, 4))": "at most 8 tiles",
    "product(256, each=4, sub=(4, 2), compute_kernel_config=FP32)": "at most 4 tiles",
    "product(128, each=1)": "each of the 4 x 4 blocks",
    "n.softmax(R(64, 64), -1)": "TILE_LAYOUT",
    "n.softmax_in_place(T(64, 64), 0)": "the last dimension",
    "n.layer_norm(T(128, 64, m=shards('HEIGHT', 4, 32, 64)))": "not sharded by height",
    "n.layer_norm(T(64, 64), weight=R(1, 64))": "rows of 32",
    "n.layer_norm(T(64, 64), weight=T(64, 64))": "one row",
    "n.layer_norm(T(64, 64), residual_input_tensor=T(1, 64))": "residual",
    "n.concat([T(64, 64), T(64, 64, t=n.float32)], 0)": "one type",
    "n.concat([T(64, 64), T(64, 64, m=shards('HEIGHT', 2, 32, 64))], 1)": "or none",
    "n.embedding(R(2, 32, t=n.int32), R(64, 64))": "uint32 indices",
    "n.embedding(R(2, 32, t=n.uint32), R(64, 64, t=n.float32))": "a bfloat16 weight",
    "n.argmax(T(64, 64))": "a dim",
    "n.pad(T(64, 64), [(32, 0), (0, 0)], 0)": "at the front",
    "n.slice(T(64, 64), [0, 0], [80, 64])": "ends within",
    "n.to_layout(T(64, 64), n.ROW_MAJOR_LAYOUT, dtype=n.float32)": "a typecast",
    "n.tilize(R(40, 64))": "whole tiles",
    "n.untilize(R(64, 64))": "TILE_LAYOUT",
    "n.clone(R(64, 64), dtype=n.float32)": "tiles to change",
    "attend(T(1, 2, 64, 64, t=n.float32))": "not float32",
    "attend(R(1, 2, 64, 64))": "TILE_LAYOUT",
    "attend(T(1, 2, 64, 40))": "head size",
    "attend(T(1, 2, 64, 64), is_causal=False, attn_mask=T(1, 1, 1, 64))": "a row for each query",
    "n.transformer.concatenate_heads(T(1, 2, 32, 16))": "head size",
    "n.transformer.split_query_key_value_and_split_heads(T(1, 32, 96), num_heads=2)": "head size",
    "n.experimental.rotary_embedding(T(1, 2, 32, 96), *[T(1, 1, 32, 96)] * 2)": "64 . n",
    "n.add(R(64, 64), R(64, 64), output_tensor=R(64, 64))": "tiles for an output_tensor",
    "n.group_norm(T(1, 1, 32, 64), num_groups=2)": "inplace=False",
    "n.elu(T(64, 64), 2.0)": "all but the first 1 of",
    "n.exp(T(64, 64), dtype=n.float32)": "no argument dtype",
    "n.leaky_relu(T(64, 64))": "the argument negative_slope",
    "T(64, 64, m=shards('HEIGHT', 4, 32, 32))": "height shards 64 wide",
    "T(64, 64, m=shards('WIDTH', 2, 96, 32))": "width shards 64 high",
}
# TT-NN finds these only when it launches.
TOO_LARGE = {"product(2048, each=32, depth=8)": "bytes of L1"}
TAKEN = [
    "n.relu(T(64, 64, t=n.int32))",
    "n.exp(R(64, 64))",
    "n.exp(input_tensor=T(64, 64), memory_config=None, queue_id=0)",
    "n.gather(R(64, 64), 1, R(64, 32, t=n.uint32))",
    "n.upsample(T(1, 2, 32, 32), 2)",
    "n.add(T(64, 1), T(1, 64, t=n.float32))",
    "n.add(R(64, 64), T(64, 64))",
    "n.mul(T(64, 64, t=n.float32), T(64, 64, t=n.int32))",
    "n.add(T(2, 1, 2, 2, 32, 32), T(1, 3, 2, 2, 32, 32))",
    "n.matmul(T(3, 64, 64), T(1, 1, 64, 64))",
    "n.matmul(T(1, 1, 64, 64), T(2, 3, 64, 64))",
    "n.matmul(T(128, 128), T(128, 128), core_grid=n.CoreGrid(x=14, y=6))",
    "n.linear(T(64, 64), T(64, 64), bias=R(64))",
    "product(256, each=4, sub=(4, 2))",
    "n.softmax(R(2, 2, 64, 64), -1)",
    "n.layer_norm(T(64, 64), weight=R(2, 32), bias=R(2, 32))",
    "n.layer_norm(T(40, 50), weight=T(50))",
    "n.embedding(T(2, 32, t=n.uint32), T(64, 64))",
    "n.pad(R(64, 64), [(1, 0), (1, 0)], 0)",
    "n.to_layout(T(64, 64, t=n.bfloat8_b), n.ROW_MAJOR_LAYOUT, dtype=n.bfloat16)",
    "attend(T(1, 2, 40, 64))",
    "R(64, 6, m=shards('HEIGHT', 2, 32, 8))",
    "T(64, 64, m=shards('WIDTH', 2, 64, 32, n.BufferType.DRAM))",
]


def evaluate(call, n, device):
    def tensor(layout):
        def allocate(*shape, t=n.bfloat16, m=n.DRAM_MEMORY_CONFIG):
            return n.allocate_tensor_on_device(n.Shape(shape), t, layout, device, m)

        return allocate

    def shards(kind, cores, high, wide, memory=n.BufferType.L1):
        grid = n.num_cores_to_corerangeset(cores, n.CoreCoord(8, 8), True)
        spec = n.ShardSpec(grid, (high, wide), n.ShardOrientation.ROW_MAJOR)
        return n.MemoryConfig(getattr(n.TensorMemoryLayout, f"{kind}_SHARDED"), memory, spec)

    def product(size, grid=(2, 2), depth=1, each=2, sub=(1, 1), **options):
        config = n.MatmulMultiCoreReuseMultiCastProgramConfig(
            compute_with_storage_grid_size=grid,
            in0_block_w=depth,
            out_subblock_h=sub[0],
            out_subblock_w=sub[1],
            per_core_M=each,
            per_core_N=each,
            transpose_mcast=False,
            fused_activation=None,
        )
        x = tensor(n.TILE_LAYOUT)(size, size)
        return n.matmul(x, x, program_config=config, **options)

    def attend(x, **options):
        return n.transformer.scaled_dot_product_attention(x, x, x, **options)

    names = {"n": n, "T": tensor(n.TILE_LAYOUT), "R": tensor(n.ROW_MAJOR_LAYOUT)}
    names["FP32"] = n.WormholeComputeKernelConfig(fp32_dest_acc_en=True)
    return eval(call, names | {each.__name__: each for each in (shards, product, attend)})
