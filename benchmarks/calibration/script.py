"""Calls the TT-NN op of each measured row: `script.py ROWS.json CALLER`, under `ttc capture`.

The tensors hold no data. A row's launches are those whose place is the row's key.
"""

import json
import re
import sys
from functools import partial
from pathlib import Path

import ttnn

device = ttnn.open_device(device_id=0, l1_small_size=32768 * (sys.argv[2] == "windows"))
DTYPES = {"bf16": "bfloat16", "bfp8_b": "bfloat8_b", "bfp4_b": "bfloat4_b", "f32": "float32"}
BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}


def dtype_of(name):
    return getattr(ttnn, DTYPES.get(name, name))


def numbers(pattern, text):
    return [int(number) for number in re.search(pattern, text).groups()]


def listed(name, text):
    """The numbers of `name: Shape([1; 2])`, `name=(1;2)` and the like."""
    return list(
        map(int, re.findall(r"\d+", re.search(rf"\b{name}[:=][^\d]*(.*?)[\])}}]", text)[1]))
    )


def cores_of(text):
    corners = [ttnn.CoreCoord(int(x), int(y)) for x, y in re.findall(r"x=(\d+);y=(\d+)", text)]
    return ttnn.CoreRangeSet(list(map(ttnn.CoreRange, corners[::2], corners[1::2])))


def sharded(name, cores, shape, order="ROW_MAJOR"):
    shards = ttnn.ShardSpec(cores, shape, getattr(ttnn.ShardOrientation, order))
    layout = getattr(ttnn.TensorMemoryLayout, name.removeprefix("L1_"))
    return ttnn.MemoryConfig(layout, ttnn.BufferType.L1, shards)


def memory_of(name, config=""):
    """A row gives the shards of its result alone. Its sharded operands are taken to match."""
    if "SHARDED" not in name:
        return ttnn.DRAM_MEMORY_CONFIG if "DRAM" in name else ttnn.L1_MEMORY_CONFIG
    grid, height, width, order = re.search(
        r"ShardSpec\(grid=\{(.*?)\};shape=\{(\d+); (\d+)\};orientation=(\w+)", config
    ).groups()
    return sharded(name, cores_of(grid), [int(height), int(width)], order)


def tensor(shape, dtype, layout="TILE", memory=ttnn.DRAM_MEMORY_CONFIG):
    kinds = dtype_of(dtype), getattr(ttnn, f"{layout}_LAYOUT")
    return ttnn.allocate_tensor_on_device(ttnn.Shape(shape), *kinds, device, memory)


def operands(row):
    # A group norm's operand was padded beyond its last tile, so that its rows split evenly.
    shapes = "in_padded" if row["op"] == "GroupNorm" else "in_shapes"
    columns = (row[name].split("|") for name in (shapes, "in_dtypes", "in_memory"))
    layouts = row["in_layouts"].split("|") if row["in_layouts"] else ["TILE"] * 3
    return [
        tensor(list(map(int, shape.split("x"))), dtype, layout, memory_of(memory, row["config"]))
        for shape, dtype, memory, layout in zip(*columns, layouts, strict=False)
    ]


def compute_config(fidelity, **flags):
    fidelity = getattr(ttnn.MathFidelity, fidelity)
    return ttnn.WormholeComputeKernelConfig(math_fidelity=fidelity, **flags)


def profiled_config(row):
    names = ("math_approx_mode", "fp32_dest_acc_en", "packer_l1_acc")
    return compute_config(row["fidelity"], **{name: f"{name}=1" in row["config"] for name in names})


def norm(row):
    config, (x, *rest) = row["config"], operands(row)
    common = {"compute_kernel_config": profiled_config(row)}
    if row["op"] == "Softmax":
        return partial(ttnn.softmax, x, -1, numeric_stable=True, **common)
    common |= dict(zip(("weight", "bias", "input_mask", "negative_mask"), rest, strict=False))
    common["epsilon"] = float(re.search(r"eps: ([\d.e-]+)", config)[1])
    if row["op"] == "LayerNorm":
        return partial(ttnn.rms_norm if "RMSNORM" in config else ttnn.layer_norm, x, **common)
    columns, rows = numbers(r"grid_size=\(x=(\d+);y=(\d+)", config)
    if "num_out_blocks" in config:
        [common["num_out_blocks"]] = numbers(r"num_out_blocks=(\d+)", config)
    return partial(
        ttnn.group_norm,
        x,
        num_groups=numbers(r"num_groups: (\d+)", config)[0],
        core_grid=ttnn.CoreGrid(x=columns, y=rows),
        inplace="inplace=1" in config,
        output_layout=getattr(ttnn, f"{row['out_layout']}_LAYOUT"),
        memory_config=x.memory_config(),
        **common,
    )


def functions(config):
    chain = re.findall(r"op_type=(\w+);param=\{(.*?)\}", config)
    return [
        ttnn.UnaryWithParam(
            getattr(ttnn.UnaryOpType, name), *map(float, re.findall(r"[^; ]+", args))
        )
        for name, args in chain
    ]


def elementwise(row):
    op, config, inputs = row["op"], row["config"], operands(row)
    if row["set"] != "model_profile":
        return partial(getattr(ttnn, op), *inputs)
    result = {"memory_config": memory_of(row["out_memory"], config)}
    if op == "Typecast":
        return partial(ttnn.typecast, inputs[0], dtype_of(row["out_dtype"]), **result)
    # An operand too many is the result, given beforehand.
    if len(inputs) > (1 if op == "Unary" else 2):
        result = {"output_tensor": inputs.pop()}
    if op == "Unary":
        return partial(ttnn.unary_chain, inputs[0], functions(config), **result)
    name = re.search(r"binary_op_type: (\w+)", config)[1]
    if scalar := re.search(r"scalar: ([\d.e-]+)", config):
        inputs.append(float(scalar[1]))
    if name == "WHERE_TST":
        return partial(ttnn.where, *inputs[:2], float(scalar[1]), **result)
    if name in ("MUL", "DIV"):
        result["fast_and_approximate_mode"] = "is_sfpu: true" not in config
    function = getattr(ttnn, BINARY.get(name, name.lower()))
    return partial(function, *inputs, activations=functions(config), **result)


def matmul(row):
    m, k, n = (int(row[name]) for name in "mkn")
    columns, rows = map(int, row["grid"].split("x"))
    memory = ttnn.DRAM_MEMORY_CONFIG
    if "SHARDED" in row["in0_storage"]:
        grid, strategy = ttnn.CoreGrid(x=columns, y=rows), ttnn.ShardStrategy.BLOCK
        memory = ttnn.create_sharded_memory_config((1, 1, m, k), grid, strategy)
    a = tensor([1, 1, m, k], row["in0_dtype"], memory=memory)
    b = tensor([1, 1, k, n], row["in1_dtype"])
    if row["config"].startswith("auto"):
        return partial(ttnn.matmul, a, b)
    names = (
        "in0_block_w per_core_M per_core_N out_block_h out_block_w out_subblock_h out_subblock_w"
    )
    sizes = map(int, re.findall(r"(?<=[=x])\d+", row["config"]))
    program = ttnn.MatmulMultiCoreReuseMultiCastProgramConfig(
        compute_with_storage_grid_size=(columns, rows),
        transpose_mcast=False,
        fused_activation=None,
        **dict(zip(names.split(), sizes, strict=False)),
    )
    in_l1 = "SHARDED" in row["out_storage"]
    return partial(
        ttnn.matmul,
        a,
        b,
        program_config=program,
        memory_config=ttnn.L1_BLOCK_SHARDED_MEMORY_CONFIG if in_l1 else ttnn.DRAM_MEMORY_CONFIG,
        dtype=dtype_of(row["out_dtype"]),
        compute_kernel_config=compute_config(row["fidelity"], packer_l1_acc=True),
    )


def matmul_program(config):
    name, text = re.search(r"(\w+(?:Program|Matmul)Config)\((.*)", config).groups()
    fields = {key: int(value) for key, value in re.findall(r"(\w\w+)=(\d+)", text)}
    flags = ("transpose_mcast", "fuse_batch", "mcast_in0")
    sizes = {key: value for key, value in fields.items() if re.search("block|per_core", key)}
    sizes |= {key: bool(fields[key]) for key in flags if key in fields}
    if "Minimal" not in name:
        sizes["fused_activation"] = next(iter(functions(text)), None)
    grid = ttnn.CoreCoord(*numbers(r"grid_size=\(x=(\d+);y=(\d+)", text))
    return getattr(ttnn, name)(compute_with_storage_grid_size=grid, **sizes)


def model_matmul(row):
    config, common = row["config"], {"compute_kernel_config": profiled_config(row)}
    shapes = [list(map(int, text.split("x"))) for text in row["note"].split()[-1].split("|")]
    result = memory_of(row["out_storage"], config)
    if "SHARDED" in row["in0_storage"]:
        shards = result.shard_spec
        memory = sharded(row["in0_storage"], shards.grid, [shards.shape[0], int(row["k"])])
    else:
        memory = memory_of(row["in0_storage"])
    a = tensor(shapes[0], row["in0_dtype"], memory=memory)
    b, *bias = (
        tensor(s, row["in1_dtype"], memory=memory_of(row["in1_storage"])) for s in shapes[1:]
    )
    if config.startswith("Minimal"):
        common |= {"bias_tensor": next(iter(bias), None), "config": matmul_program(config)}
        return partial(ttnn.experimental.minimal_matmul, a, b, **common)
    common |= {"memory_config": result, "dtype": dtype_of(row["out_dtype"])}
    if "program_config" in config:
        common["program_config"] = matmul_program(config)
    return (
        partial(ttnn.linear, a, b, bias=bias[0], **common)
        if bias
        else partial(ttnn.matmul, a, b, **common)
    )


def layout(row):
    op, config, [x] = row["op"], row["config"], operands(row)
    result = {"memory_config": memory_of(row["out_memory"], config)}
    if op == "Untilize":
        return partial(ttnn.untilize, x, **result)
    if op == "UntilizeWithUnpadding":
        last = [0, 0, 0, *listed("output_tensor_end", config)][-4:]
        return partial(ttnn.untilize_with_unpadding, x, last, **result)
    result["dtype"] = dtype_of(row["out_dtype"])
    if op == "Tilize":
        return partial(ttnn.tilize, x, **result)
    padded = [1, 1, 1, *listed("output_padded_shape", config)][-4:]
    return partial(ttnn.tilize_with_val_padding, x, padded, 0.0, **result)


def movement(row):
    op, config, (x, *rest) = row["op"], row["config"], operands(row)
    memory = memory_of(row["out_memory"], config)
    call = partial(partial, memory_config=memory)
    if op == "Transpose":
        axes = ("NCHW".index(letter) for letter in re.search(r"Dim::(\w+)", config)[1])
        return call(ttnn.transpose, x, *axes)
    if op == "Permute":
        return call(ttnn.permute, x, listed("dims", config))
    if op == "Reshape":
        return call(ttnn.reshape, x, listed("logical_output_shape", config))
    if op == "Concat":
        return call(ttnn.concat, [x, *rest], *numbers(r"dim: (\d+)", config))
    if op == "Slice":
        bounds = {"slice_start": 0, "slice_end": 1, "step": 1}.items()
        return call(
            ttnn.slice, x, *(([fill] * 4 + listed(name, config))[-4:] for name, fill in bounds)
        )
    if op == "Embeddings":
        return call(ttnn.embedding, x, *rest)
    if op == "InterleavedToSharded":
        return partial(ttnn.interleaved_to_sharded, x, memory)
    return partial(ttnn.to_memory_config, x, memory)


def windows(row):
    """The launch comes after those that gather each shard's border."""
    config, memory = row["config"], row["in_memory"].partition("|")[0]
    dtypes, shape = row["in_dtypes"].split("|"), row["in_shapes"].partition("|")[0].split("x")
    height, width = listed("input_hw", config)
    [batch], [bands] = numbers(r"batch_size=(\d+)", config), numbers(r"cores_nhw=(\d+)", config)
    channels, cores = int(shape[-1]), cores_of(re.search(r"core_range_set_=(.*?)}", config)[1])
    rows = batch * height * width
    shard = [-(-rows // bands // 32) * 32, channels * bands // cores.num_cores()]
    order = re.search(r"orientation=(\w+)", config)[1]
    common = {"batch_size": batch, "kernel_size": listed("window_hw", config)}
    common |= {"stride": listed("stride_hw", config), "dilation": listed("dilation_hw", config)}
    common["padding"] = numbers(r"padding=\(\((\d+); (\d+)\); \((\d+); (\d+)", config)
    result = {"output_layout": getattr(ttnn, row["out_layout"].partition("|")[0] + "_LAYOUT")}
    common["dtype"] = dtype_of(row["out_dtype"].partition("|")[0])
    if row["op"] == "Pool2D":
        x = tensor(
            [1, 1, rows, channels], dtypes[0], "ROW_MAJOR", sharded(memory, cores, shard, order)
        )
        pool = partial(ttnn.max_pool2d, return_indices="return_indices_: true" in config)
        if "MAX_POOL2D" not in config:
            pool = ttnn.avg_pool2d
            del common["dilation"]
        sizes = {"input_h": height, "input_w": width, "channels": channels}
        return partial(pool, x, deallocate_input=True, **sizes, **common, **result)
    channels, [outputs] = (
        listed("input_tensor_shape", config)[-1],
        numbers(r"output_channels: (\d+)", config),
    )
    x = tensor([1, 1, rows, channels], dtypes[0], "ROW_MAJOR", sharded(memory, cores, shard, order))
    flags = ("enable_act_double_buffer", "enable_weights_double_buffer", "full_inner_dim")
    flags += ("config_tensors_in_dram", "enable_activation_reuse")
    settings = ttnn.Conv2dConfig(
        weights_dtype=dtype_of(dtypes[1]),
        activation=next(iter(functions(config)), None),
        act_block_h_override=32 * numbers(r"act_block_h_ntiles=(\d+)", config)[0],
        deallocate_activation=True,
        transpose_shards=order == "COL_MAJOR",
        **{flag: f"{flag}: true" in config for flag in flags},
        **result,
    )
    [groups] = numbers(r"groups: (\d+)", config + "groups: 1")
    return partial(
        ttnn.conv2d,
        input_tensor=x,
        weight_tensor=ttnn.zeros([outputs, channels // groups, *common["kernel_size"]]),
        bias_tensor=ttnn.zeros([1, 1, 1, outputs]) if "has_bias: true" in config else None,
        device=device,
        in_channels=channels,
        out_channels=outputs,
        input_height=height,
        input_width=width,
        groups=groups,
        conv_config=settings,
        compute_config=profiled_config(row),
        **common,
    )


def attention(row):
    config = row["config"]
    shapes = zip(row["in_shapes"].split("|"), row["in_dtypes"].split("|"), strict=True)
    inputs = [tensor(list(map(int, shape.split("x"))), dtype) for shape, dtype in shapes]
    settings = {"is_causal": "causal=1" in config}
    if "defaults" not in config:
        queries, keys = numbers(r"q_chunk=(\d+) k_chunk=(\d+)", config)
        settings["program_config"] = ttnn.SDPAProgramConfig(
            compute_with_storage_grid_size=device.compute_with_storage_grid_size(),
            q_chunk_size=queries,
            k_chunk_size=keys,
            exp_approx_mode="exp_approx=1" in config,
        )
        wide = "fp32_dest_acc=1" in config
        settings["compute_kernel_config"] = compute_config(row["fidelity"], fp32_dest_acc_en=wide)
    return partial(ttnn.transformer.scaled_dot_product_attention, *inputs, **settings)


CALLERS = {
    each.__name__: each
    for each in (matmul, model_matmul, elementwise, norm, layout, movement, windows, attention)
}


def call(key, row):
    op = CALLERS[sys.argv[2]](row)
    exec(compile("op()", key, "exec"), {"op": op})


for key, row in json.loads(Path(sys.argv[1]).read_text()).items():
    try:
        call(key, row)
    except (RuntimeError, TypeError) as error:
        reason = " ".join(str(error).partition("backtrace:")[0].split())
        print(f"TT-NN refuses row {key}: {reason[:400]}", file=sys.stderr)
ttnn.close_device(device)
