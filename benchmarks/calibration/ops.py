"""Elementwise ops, softmax and norms, written the way TT-NN writes them, for rows of ops.csv."""

import math
import re

from calibration.bench import HOST_NS, buffer, device_of, kernel, rectangle, tile_bytes
from ttc.hardware.kernel_api import CALLS
from ttc.runtime.program import ComputeConfig, Program

# A tile at a time, with a barrier for each. Shards are pushed whole, and need no writer.
_READER = """
uint32_t first = ARG(0), count = ARG(1);
{setup}
for (uint32_t i = 0; i < count; i++) {{
    uint32_t page = first + i;
    {reads}
    noc_async_read_barrier();
    {pushes}
}}"""
_WRITER = """
uint32_t first = ARG(0), count = ARG(1);
InterleavedAddrGen<DRAM> out{ARG(2), BYTES};
for (uint32_t i = 0; i < count; i++) {
    cb_wait_front(16, 1);
    noc_async_write_page(first + i, out, get_read_ptr(16));
    noc_async_writes_flushed();
    cb_pop_front(16, 1);
}
noc_async_write_barrier();"""
# TT-NN's reader spreads a broadcast row, column or value over the tile on the RISC-V.
_FILLS = {
    "ROW": """for (uint32_t face = 0; face < 4; face++) {
        uint32_t row[8];
        _Pragma("unroll") for (uint32_t c = 0; c < 8; c++) row[c] = w[face % 2 * 128 + c];
        for (auto to = w + face * 128; to < w + face * 128 + 128; to += 8)
            _Pragma("unroll") for (uint32_t c = 0; c < 8; c++) to[c] = row[c];
    }""",
    "COL": "for (uint32_t r = 0; r < 32; r++) { uint32_t at = r / 16 * 256 + r % 16 * 8, v = w[at];"
    '_Pragma("unroll") for (uint32_t c = 0; c < 8; c++) w[at + c] = w[at + 128 + c] = v; }',
    "SCALAR": 'uint32_t v = w[0]; _Pragma("unroll 8") for (uint32_t c = 0; c < 512; c++) w[c] = v;',
}
_UNARY = {"identity": None, "neg": "negative", "reciprocal": "recip", "where_tss": "abs"}
_UNARY |= {"atan": "tan", "add_unary_sfpu": "abs"}  # stand-ins of about the same length
_BINARY = {"subtract": "sub", "multiply": "mul", "divide": "div", "pow": "power"}
_BINARY |= {"logical_and": "ne", "where_tst": "add"}
_ROW_SUM = "<PoolType::SUM, ReduceDim::REDUCE_ROW>"
_HEADERS = sorted({c.header[12:-2] for c in CALLS.values() if c.dialect == "tile"})

NAMES = """Unary Binary BinaryNg Typecast identity abs neg relu exp log sqrt rsqrt reciprocal
sigmoid silu tanh gelu erf sin cos add subtract multiply divide maximum pow where"""


def _sfpu(name, args="0"):
    template = {"gelu_tile": "<false>", "erf_tile": "<false>"}.get(name, "")
    formats = "<DataFormat::Float16_b>" if name == "where_tile" else template
    return f"{CALLS[name].init}{template}(); {name}{formats}({args});"


def _section(math, out=16):
    return f"""cb_reserve_back({out}, 1); tile_regs_acquire(); {math} tile_regs_commit();
    tile_regs_wait(); pack_tile(0, {out}); tile_regs_release(); cb_push_back({out}, 1);"""


def _math(row, dtypes):
    """What runs once, and what runs for each tile."""
    config, op = row["config"], row["op"]
    names = [name.lower() for name in re.findall(r"op_type[=:] ?(\w+)", config)] or [op.lower()]
    if op == "Typecast":
        pair = "<5, 24>" if row["out_dtype"] == "uint32" else "<24, 5>"
        cast = f"typecast_tile_init{pair}(); typecast_tile{pair}(0);"
        return "copy_init(0);", "copy_tile(0, 0, 0);" + cast * ("fp32_dest_acc_en: true" in config)
    if len(dtypes) == 1:
        chain = [_UNARY.get(name, name) for name in names]
        calls = "".join(_sfpu(f"{name}_tile") for name in chain if name)
        return "copy_init(0);", "copy_tile(0, 0, 0);" + calls
    name = re.search(r"binary_op_type: (\w+)", config)
    name = name[1].lower() if name else "add" if op == "Binary" else op
    name = _BINARY.get(name, name)
    if name in ("add", "sub", "mul") and "is_sfpu: true" not in config and dtypes[0] != "f32":
        return f"{name}_init(0, 1);", f"{name}_tiles(0, 1, 0, 0, 0);"
    copies = "".join(
        f"copy_tile_to_dst_init_short_with_dt({(i - 1) % len(dtypes)}, {i});copy_tile({i}, 0, {i});"
        for i in range(len(dtypes))
    )
    call = {"maximum": "binary_max_tile", "where": "where_tile"}.get(name, f"{name}_binary_tile")
    return "", copies + _sfpu(call, "0, 1, 2, 0" if name == "where" else "0, 1, 0")


class _Op:
    """The tensors of a row, and its tiles split over cores in runs of `unit`."""

    def __init__(self, row, timings, inputs, unit=1):
        target = (
            "n150" if row["arch"] == "wormhole" else "p100" if "p100" in row["card"] else "p150"
        )
        self.row, self.device = row, device_of(target, timings[row["arch"]])
        shapes = (row["in_padded"] or row["in_shapes"]).split("|")
        self.shapes = [[int(size) for size in shape.split("x")] for shape in shapes]
        self.tiles = math.prod(self.shapes[0]) // 1024
        self.dtypes = (row["in_dtypes"].split("|") * 2)[:inputs]
        self.out_dtype = row["out_dtype"] or self.dtypes[0]
        self.memories = (row["in_memory"].split("|") * 2)[:inputs]
        self.memories.append(row["out_memory"] or self.memories[0])
        grid = (5, 4) if row["cores"] in ("15", "20") else self.device.card.grid
        grid = (8, 8) if row["cores"] == "64" else grid
        units = self.tiles // unit
        self.cores = rectangle(*grid)[: min(int(row["cores"] or 999), units)]
        share, spare = divmod(units, len(self.cores))
        counts = [unit * (share + (i < spare)) for i in range(len(self.cores))]
        if "SHARDED" in self.memories[0] and row["in_layouts"].startswith("TILE"):
            height, width = map(
                int, re.search(r"shape=\{(\d+); (\d+)", row["config"] + "shape={0; 0").groups()
            )
            counts = [max(counts[0], height * width // 1024)] * len(counts)
            # BinaryNg takes shards as they lie only if all are full.
            if row["op"] == "BinaryNg" and self.tiles % counts[0]:
                self.memories = [m.replace("SHARDED", "") for m in self.memories]
        self.runs = {core: [sum(counts[:i]), counts[i]] for i, core in enumerate(self.cores)}
        self.most, self.tensors = counts[0], []
        for dtype, memory in zip([*self.dtypes, self.out_dtype], self.memories, strict=True):
            size, card = tile_bytes(dtype), self.device.card
            in_l1 = (sum(counts) // math.prod(card.grid) + 1) * size
            self.tensors.append(
                self.device.allocate(sum(counts), size)
                if "DRAM" in memory
                else self.device.allocate_l1(card.grid, 64 if "SHARDED" in memory else in_l1)
            )

    def pages(self, index):
        dram, size = int("DRAM" in self.memories[index]), tile_bytes(self.dtypes[index])
        return f"InterleavedAddrGen<{dram}> in{index}{{ARG({2 + index}), {size}}};"

    def run(self, reader, compute, buffers, config):
        addresses = [tensor.buffer_address() for tensor in self.tensors]

        def place(role, body, addresses=(), **options):
            return kernel(
                self.device,
                role,
                body,
                self.cores,
                lambda c: [*self.runs[c], *addresses],
                **options,
            )

        kernels = [
            place("reader", reader, addresses),
            place("compute", compute, headers=_HEADERS, config=config),
        ]
        sharded = "SHARDED" in self.memories[-1]
        if not sharded:
            constants = {"DRAM": "DRAM" in self.memories[-1], "BYTES": tile_bytes(self.out_dtype)}
            kernels.append(place("writer", _WRITER, addresses[-1:], **constants))
        buffers = buffers | {16: (self.out_dtype, self.most if sharded else 2)}
        placed = tuple(buffer(index, *each, self.cores) for index, each in buffers.items())
        launch = Program(self.row["op"], tuple(kernels), placed)
        report = self.device.launch(launch, self.tensors, timing_only=True)
        on_host = self.row["timed_by"].startswith("host")
        return report.device_ns + HOST_NS if on_host else report.kernel_ns, float(
            self.row["time_ns"]
        )


def elementwise(row, timings):
    operands = len(row["in_dtypes"].split("|"))
    inputs = 2 if "Binary" in row["op"] else 1 if row["op"] == "Unary" else operands
    op = _Op(row, timings, inputs)
    spread = re.search(r"SubtileBroadcastType::(ROW|COL|SCALAR)", row["config"])
    spread = "SCALAR" if operands < inputs else spread and spread[1]
    # How many tiles of the result share one tile of the second operand.
    period = {"SCALAR": op.tiles, "COL": op.shapes[0][-1] // 32}.get(spread, 1)
    setup = reads = pushes = waits = pops = ""
    buffers = {}
    for i, (dtype, memory) in enumerate(zip(op.dtypes, op.memories, strict=False)):
        fresh = f"if (i % {period if i else 1} == 0)"
        waits += f"cb_wait_front({i}, 1);"
        pops += f"if ((i + 1) % {period if i else 1} == 0) cb_pop_front({i}, 1);"
        buffers[i] = dtype, op.most if "SHARDED" in memory else 2
        if "SHARDED" in memory:
            setup += f"cb_reserve_back({i}, count); cb_push_back({i}, count);"
            continue
        # One row or value of the second operand is in a single page, which every core reads.
        page = "page" if not i or not spread else f"page / {period}" if spread == "COL" else "0"
        if i and spread == "ROW":
            page = f"page % {op.shapes[1][-1] // 32}"
        read = f"noc_async_read_page({page}, in{i}, get_write_ptr({i}));" * (i < operands)
        fill = f"auto w = reinterpret_cast<volatile uint32_t*>(get_write_ptr({i}));"
        setup += op.pages(i)
        reads += f"{fresh} {{ cb_reserve_back({i}, 1); {read} }}"
        pushes += (
            f"{fresh} {{ {fill + _FILLS[spread] if i and spread else ''} cb_push_back({i}, 1); }}"
        )
    reader = _READER.format(setup=setup, reads=reads, pushes=pushes)
    once, math = _math(row, op.dtypes)
    compute = f"""uint32_t count = ARG(1); compute_kernel_hw_startup(0, {min(1, inputs - 1)}, 16);
    {once} for (uint32_t i = 0; i < count; i++) {{ {waits} {_section(math)} {pops} }}"""
    wide = op.dtypes[0] in ("f32", "uint32") or row["out_dtype"] == "uint32"
    config = ComputeConfig(dst32=wide, unpack_to_dest=(0, 1) if wide else ())
    return op.run(reader if reads else "uint32_t count = ARG(1);" + setup, compute, buffers, config)


class _Passes:
    """A compute kernel that goes over `width` tiles several times, through buffers in L1."""

    def __init__(self, width):
        self.width, self.text = width, ""

    def _begin(self, a, b, out, init):
        self.text += f"reconfig_data_format({a}, {b}); pack_reconfig_data_format({out}); {init}"

    def map(self, op, a, b, out, spread="", after="", pop=True):
        """`b` has one tile if it is spread, and as many as `a` if not."""
        index = "0" if spread else "t"
        self._begin(a, b, out, f"{op}{spread}_init({a}, {b}); cb_wait_front({b}, 1);")
        call = f"cb_wait_front({a}, t + 1); {op}_tiles{spread}({a}, {b}, t, {index}, 0); {after}"
        self.text += f"for (uint32_t t = 0; t < {self.width}; t++) {{ {_section(call, out)} }}"
        self.text += f"cb_pop_front({a}, {self.width});" * pop

    def reduce(self, a, out, kind=_ROW_SUM, after="", pop=False):
        self._begin(
            *((1, a) if kind == _ROW_SUM else (a, 1)), out, f"reduce_init{kind}({a}, 1, {out});"
        )
        steps = f"""for (uint32_t t = 0; t < {self.width}; t++) {{
            cb_wait_front({a}, t + 1); reduce_tile{kind}({a}, 1, t, 0, 0); }} {after}"""
        self.text += _section(steps, out) + "reduce_uninit();"
        self.text += f"cb_pop_front({a}, {self.width});" * pop


def _normalize(passes, source, out, kind, spread, centre):
    """CB 1 holds the scaler, and stands for epsilon and the weights. 3 and 4 hold one tile each."""
    if centre:
        passes.reduce(source, 3, kind)
        passes.map("sub", source, 3, 5, spread)
        source = 5
    passes.map("mul", source, source, 6, pop=False)
    passes.reduce(6, 4, kind, _sfpu("add_unary_tile", "0, 0") + _sfpu("rsqrt_tile"), pop=True)
    passes.map("mul", source, 4, out, spread)
    passes.text += "cb_pop_front(3, 1);" * centre + "cb_pop_front(4, 1);"


def normalization(row, timings):
    config, name = row["config"], row["op"]
    width = int(row["in_padded"].split("|")[0].split("x")[-1]) // 32
    op = _Op(row, timings, 1, width)
    passes, repeats, weights = _Passes(width), f"ARG(1) / {width}", 0
    if name == "Softmax":
        passes.reduce(0, 3, "<PoolType::MAX, ReduceDim::REDUCE_ROW>")
        passes.map("sub", 0, 3, 5, "_bcast_cols", _sfpu("exp_tile"))
        passes.reduce(5, 4, after=_sfpu("recip_tile"))
        passes.map("mul", 5, 4, 16, "_bcast_cols")
        passes.text += "cb_pop_front(3, 1); cb_pop_front(4, 1);"
    elif name == "LayerNorm":
        weights = row["in_padded"].count("|")
        _normalize(passes, 0, 7, _ROW_SUM, "_bcast_cols", "RMSNORM" not in config)
        if weights > 1:
            passes.map("mul", 7, 1, 6, "_bcast_rows")
        passes.map("add" if weights > 1 else "mul", 6 if weights > 1 else 7, 1, 16, "_bcast_rows")
    else:
        return _group_norm(op, width)
    reader = f"""{op.pages(0)} cb_reserve_back(1, 1); cb_push_back(1, 1);
    for (uint32_t i = 0; i < ARG(1); i++) {{
        cb_reserve_back(0, 1); noc_async_read_page(ARG(0) + i, in0, get_write_ptr(0));
        noc_async_read_barrier(); cb_push_back(0, 1);
    }}"""
    return _run_passes(op, reader, f"for (uint32_t n = {repeats}; n--;) {{ {passes.text} }}", width)


def _group_norm(op, width):
    """Each group is masked out of the tiles that hold it, normalized, and added to the result."""
    groups = int(re.search(r"num_groups: (\d+)", op.row["config"])[1])
    if "BLOCK" in op.memories[0]:
        groups, width = groups // 4, width // 4
    rows = min(op.most // width, 64)
    passes = _Passes(rows * -(-width // groups))
    passes.map("mul", 0, 1, 8, "_bcast_rows", pop=False)
    _normalize(passes, 8, 7, "<PoolType::SUM, ReduceDim::REDUCE_SCALAR>", "_bcast_scalar", True)
    passes.map("mul", 7, 1, 8, "_bcast_rows")
    passes.map("add", 8, 1, 7, "_bcast_rows")
    passes.text += f"cb_wait_front(7, {passes.width}); cb_pop_front(7, {passes.width});"
    repeats = groups * op.most // width // rows
    reader = f"for (uint32_t i = 0; i < 2; i++) {{ cb_reserve_back(i, i ? 1 : {passes.width});"
    reader += f"cb_push_back(i, i ? 1 : {passes.width}); }}"
    op.memories[-1], op.most = "SHARDED", 1
    body = f"for (uint32_t n = {repeats}; n--;) {{ {passes.text} }}"
    return _run_passes(op, reader, body, passes.width)


def _run_passes(op, reader, body, width):
    wide = "fp32_dest_acc_en=1" in op.row["config"]
    scratch = "f32" if wide else "bf16"
    buffers = {0: ("bf16", 2 * width), 1: ("bf16", 1), 3: (scratch, 1), 4: (scratch, 1)}
    buffers |= dict.fromkeys((5, 6, 7, 8), (scratch, width))
    compute = f"compute_kernel_hw_startup(0, 1, 16); cb_wait_front(1, 1); {body}"
    return op.run(reader, compute, buffers, ComputeConfig(dst32=wide))
