"""TT-NN's matmul with two-dimensional multicast, at the block sizes of a row of matmul.csv."""

import re

from calibration.bench import buffer, device_of, kernel, rectangle, tile_bytes
from ttc.runtime.program import ComputeConfig, Cores, Program, Semaphore

_SHARE = """
uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y();
uint32_t blocks = ARG(0), steps = ARG(1);
uint32_t ready = get_semaphore(2 * CB), valid = get_semaphore(2 * CB + 1), place = CB ? y : x;
uint32_t tiles = ARG(2), bytes = ARG(3), width = ARG(4), stride = ARG(5), peers = ARG(6);
InterleavedAddrGen<true> in{ARG(7), bytes}, out{ARG(8), bytes};
uint64_t all = get_noc_multicast_addr(ARG(9), ARG(10), ARG(11), ARG(12), 0);
uint32_t subblocks = ARG(13), subblock = ARG(14), first = ARG(15), written = ARG(16);
auto word = [](uint32_t address) { return reinterpret_cast<volatile uint32_t*>(address); };
for (uint32_t block = 0; block < blocks; block++) {
    for (uint32_t step = 0; step < steps; step++) {
        // A sharded operand is sent by the core that holds this step's part.
        uint32_t sender = SHARDED ? step * (peers + 1) / steps : 0;
        cb_reserve_back(CB, tiles);
        uint32_t l1 = get_write_ptr(CB);
        if (place == sender) {
            uint32_t row = first + step * (CB ? tiles / width * stride : width);
            for (uint32_t i = 0; !SHARDED && i < tiles; row += stride)
                for (uint32_t j = 0; j < width; j++, i++)
                    noc_async_read_page(row + j, in, l1 + i * bytes);
            noc_async_read_barrier();
            noc_semaphore_wait(word(ready), peers);
            noc_semaphore_set(word(ready), 0);
            noc_async_write_multicast(l1, all | l1, tiles * bytes, peers, true);
            noc_semaphore_set(word(valid), 1);
            noc_semaphore_set_multicast(valid, all | valid, peers);
            noc_async_writes_flushed();
        } else {
            noc_semaphore_set(word(valid), 0);
            noc_semaphore_inc(get_noc_addr(ARG(17 + 2 * sender), ARG(18 + 2 * sender), ready), 1);
            noc_semaphore_wait(word(valid), 1);
        }
        cb_push_back(CB, tiles);
    }
    for (uint32_t i = 0; i < subblocks; i++) {
        cb_wait_front(3, subblock);
        for (uint32_t j = 0; j < subblock; j++)
            noc_async_write_page(written++, out, get_read_ptr(3) + j * bytes);
        noc_async_write_barrier();
        cb_pop_front(3, subblock);
    }
}"""
# The packer adds up the partial sums in L1. The last step loads them back, and packs the result.
_PRODUCT = """
uint32_t blocks = ARG(0), steps = ARG(1);
uint32_t m = ARG(2), n = ARG(3), k = ARG(4), h = ARG(5), w = ARG(6);
compute_kernel_hw_startup<SrcOrder::Reverse>(0, 1, 2);
matmul_block_init(0, 1, 0, w, h, k);
for (uint32_t block = 0; block < blocks; block++)
    for (uint32_t step = 0; step < steps; step++) {
        uint32_t last = step + 1 == steps, out = last ? 3 : 2;
        cb_wait_front(0, m * k);
        cb_wait_front(1, n * k);
        for (uint32_t row = 0; row < m; row += h)
            for (uint32_t column = 0; column < n; column += w) {
                tile_regs_acquire();
                if (last && step) {
                    copy_tile_to_dst_init_short_with_dt(1, 2);
                    cb_wait_front(2, h * w);
                    copy_block(2, 0, 0, h * w);
                    cb_pop_front(2, h * w);
                    reconfig_data_format_srca(2, 1);
                    matmul_block_init(0, 1, 0, w, h, k);
                }
                for (uint32_t i = 0; i < k; i++)
                    matmul_block(0, 1, row * k + i, i * n + column, 0, 0, w, h, k);
                tile_regs_commit();
                cb_reserve_back(out, h * w);
                tile_regs_wait();
                if (row + column == 0 && (last || !step)) pack_reconfig_data_format(out);
                if (row + column == 0 && (last || step < 2)) pack_reconfig_l1_acc(step && !last);
                pack_block(0, out, h * w);
                tile_regs_release();
                cb_push_back(out, h * w);
            }
        if (step + 2 < steps) {
            cb_wait_front(2, m * n);
            cb_pop_front(2, m * n);
        }
        cb_pop_front(0, m * k);
        cb_pop_front(1, n * k);
    }"""
_MOST_STEPS = 16


def predict(row, timings):
    grid = tuple(map(int, row["grid"].split("x")))
    device = device_of(row["card"][:4], timings[row["arch"]], grid[0])
    k, per_core_m, per_core_n, m, n, h, w, *_ = map(int, re.findall(r"(?<=[=x])\d+", row["config"]))
    blocks, steps = per_core_m // m * (per_core_n // n), int(row["k"]) // 32 // k

    def time(blocks, steps):
        return _run(device, row, grid, blocks, steps, (m, n, k, h, w))

    # Time is linear in both counts, so the longest runs are extrapolated from shorter ones.
    shorter = min(steps, _MOST_STEPS)
    total = one = time(1, shorter)
    if blocks > 1:
        total += (blocks - 1) * (time(2, shorter) - one)
    if steps > shorter:
        total += blocks * (steps - shorter) * (one - time(1, shorter // 2)) / (shorter // 2)
    return total, float(row["time_ns"])


def _run(device, row, grid, blocks, steps, sizes):
    (m, n, k, h, w), dtype, cores = sizes, row["in0_dtype"], rectangle(*grid)
    size, writes = tile_bytes(dtype), row["out_storage"].startswith("DRAM")
    depth, across = steps * k, grid[0] * n
    tensors = [grid[1] * m * depth, depth * across, len(cores) * blocks * m * n]
    tensors = [device.allocate(pages, size) for pages in tensors]

    def sharing(operand):
        def args(core):
            x, y = core
            line = [(x, j) for j in range(grid[1])] if operand else [(i, y) for i in range(grid[0])]
            places = [device.noc_coordinates(*peer) for peer in line]
            low, high = places[0], places[-1]
            return [
                *(blocks, steps, k * (n if operand else m), size),
                *((n, across) if operand else (k, depth)),
                *(len(line) - 1, tensors[operand].buffer_address(), tensors[2].buffer_address()),
                *(low + high if operand else high + low),
                *(m * n // (h * w) if operand and writes else 0, h * w),
                *(x * n if operand else y * m * depth, cores.index(core) * blocks * m * n),
                *(coordinate for place in places for coordinate in place),
            ]

        sharded = not operand and row["in0_storage"].startswith("L1")
        role = "writer" if operand else "reader"
        return kernel(device, role, _SHARE, cores, args, 1 - operand, CB=operand, SHARDED=sharded)

    config = ComputeConfig(row["fidelity"].lower(), dst32=False)
    headers = ("matmul", "tile_move_copy")
    compute = kernel(
        device, "compute", _PRODUCT, cores, lambda _: [blocks, steps, *sizes], None, headers, config
    )
    pages = [(dtype, 2 * m * k), (dtype, 2 * n * k), ("bf16", m * n), (dtype, m * n)]
    launch = Program(
        "matmul",
        (sharing(0), sharing(1), compute),
        tuple(buffer(index, *each, cores) for index, each in enumerate(pages)),
        tuple(Semaphore(id, Cores.of(cores)) for id in range(4)),
    )
    return device.launch(launch, tensors, timing_only=True).device_ns
