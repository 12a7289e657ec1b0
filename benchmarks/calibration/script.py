"""Calls the TT-NN op of each measured row: `script.py ROWS.json`, under `ttc capture`.

The tensors hold no data. A row's launches are those whose place is the row's key.
"""

import json
import math
import re
import sys
from functools import partial
from pathlib import Path

import ttnn

device = ttnn.open_device(device_id=0)
DTYPES = {"bf16": "bfloat16", "bfp8_b": "bfloat8_b", "bfp4_b": "bfloat4_b", "f32": "float32"}
BINARY = {"ADD": "add", "SUB": "subtract", "MUL": "multiply", "DIV": "divide"}
gaps = []


def dtype_of(name):
    return getattr(ttnn, DTYPES.get(name, name))


def numbers(pattern, text):
    return [int(number) for number in re.search(pattern, text).groups()]


def memory_of(name, config=""):
    """A row gives the shards of its result alone. Its sharded operands are taken to match."""
    if "SHARDED" not in name:
        return ttnn.DRAM_MEMORY_CONFIG if "DRAM" in name else ttnn.L1_MEMORY_CONFIG
    grid, height, width, order = re.search(
        r"ShardSpec\(grid=\{(.*?)\};shape=\{(\d+); (\d+)\};orientation=(\w+)", config
    ).groups()
    corners = [ttnn.CoreCoord(int(x), int(y)) for x, y in re.findall(r"x=(\d+);y=(\d+)", grid)]
    cores = ttnn.CoreRangeSet(list(map(ttnn.CoreRange, corners[::2], corners[1::2])))
    shards = ttnn.ShardSpec(cores, [int(height), int(width)], getattr(ttnn.ShardOrientation, order))
    layout = getattr(ttnn.TensorMemoryLayout, name.removeprefix("L1_"))
    return ttnn.MemoryConfig(layout, ttnn.BufferType.L1, shards)


def tensor(shape, dtype, layout="TILE", memory=ttnn.DRAM_MEMORY_CONFIG):
    kinds = dtype_of(dtype), getattr(ttnn, f"{layout}_LAYOUT")
    made = ttnn.allocate_tensor_on_device(ttnn.Shape(shape), *kinds, device, memory)
    # Room for it to grow into, when it is replayed on a card with fewer banks.
    rows = math.prod(made.padded_shape) // 1024 // 4 + 16
    gap = ttnn.Shape([rows, 1024]), ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT
    gaps.append(ttnn.allocate_tensor_on_device(*gap, device, ttnn.DRAM_MEMORY_CONFIG))
    return made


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


def norm(row):
    config, (x, *rest) = row["config"], operands(row)
    names = ("math_approx_mode", "fp32_dest_acc_en", "packer_l1_acc")
    flags = {name: f"{name}=1" in config for name in names}
    common = {"compute_kernel_config": compute_config(row["fidelity"], **flags)}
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
    sharded = "SHARDED" in row["out_storage"]
    return partial(
        ttnn.matmul,
        a,
        b,
        program_config=program,
        memory_config=ttnn.L1_BLOCK_SHARDED_MEMORY_CONFIG if sharded else ttnn.DRAM_MEMORY_CONFIG,
        dtype=dtype_of(row["out_dtype"]),
        compute_kernel_config=compute_config(row["fidelity"], packer_l1_acc=True),
    )


def call(key, row):
    is_norm = row.get("op", "").endswith(("Norm", "Softmax"))
    op = (norm if is_norm else elementwise if "op" in row else matmul)(row)
    exec(compile("op()", key, "exec"), {"op": op})


for key, row in json.loads(Path(sys.argv[1]).read_text()).items():
    try:
        call(key, row)
    except (RuntimeError, TypeError) as error:
        reason = " ".join(str(error).partition("backtrace:")[0].split())
        print(f"TT-NN refuses row {key}: {reason[:400]}", file=sys.stderr)
    gaps.clear()
ttnn.close_device(device)
