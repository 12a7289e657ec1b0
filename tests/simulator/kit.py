"""Hand-written kernels for the simulator's tests."""

import ml_dtypes
import numpy as np

from ttc.hardware.cards import CARDS
from ttc.hardware.formats import FORMATS
from ttc.hardware.kernel_api import CALLS
from ttc.runtime.program import CircularBuffer, ComputeConfig, Kernel, Program
from ttc.runtime.simulator import device_for
from ttc.runtime.toolchain import build_kernels

P150 = CARDS["p150"]
DATAFLOW = """
InterleavedAddrGen<true> dram{get_common_arg_val<uint32_t>(0), 4096};
uint32_t l1 = get_write_ptr(0), flag = get_semaphore(0);
auto word = [](uint32_t address) { return reinterpret_cast<volatile uint32_t*>(address); };
"""


def wrap(role, body):
    """A whole kernel, with the headers that `body` needs."""
    if "kernel_main" in body:
        return body
    headers = {call.header for call in CALLS.values() if call.name in body and call.threads}
    headers = [*sorted(h for h in headers if "compute" in h), "api/compute/common.h"]
    includes = "".join(f'#include "{h}"\n' for h in headers) if role == "compute" else ""
    return f"{includes}void kernel_main() {{\n{body}\n}}\n"


class Exact(CircularBuffer):
    """One that unpacks to DST."""


def cb(index, format="float32", pages=2, to_dest=False, page_bytes=None):
    page_bytes = page_bytes or FORMATS[format].tile_bytes
    return (Exact if to_dest else CircularBuffer)(index, f"cb{index}", format, page_bytes, pages)


def program(
    cbs=(), grid=(1, 1), card=P150, reader=None, compute=None, writer=None, semaphores=0, **config
):
    bodies = {"reader": reader, "compute": compute, "writer": writer}
    sources = [(role, wrap(role, body)) for role, body in bodies.items() if body is not None]
    binaries = build_kernels(card, sources)
    kernels = tuple(
        Kernel(*source, binary) for source, binary in zip(sources, binaries, strict=True)
    )
    exact = tuple(each.index for each in cbs if isinstance(each, Exact))
    config = ComputeConfig(unpack_to_dest=exact, **config)
    return Program.on_grid("test", grid, kernels, cbs, semaphores, config)


def launch(program, *buffers, extra=(), card=P150, **options):
    args = [buffer.buffer_address() for buffer in buffers] + list(extra)
    return device_for(card).launch(program, buffers, args, **options)


def tilize(matrix):
    rows, columns = matrix.shape
    faces = matrix.reshape(rows // 32, 2, 16, columns // 32, 2, 16).transpose(0, 3, 1, 4, 2, 5)
    return np.ascontiguousarray(faces).reshape(-1, 1024).view(np.uint32)


def untilize(pages, dtype, rows, columns):
    faces = pages.view(dtype).reshape(rows // 32, columns // 32, 2, 2, 16, 16)
    return faces.transpose(0, 2, 4, 1, 3, 5).reshape(rows, columns)


def random_bf16(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape, np.float32).astype(ml_dtypes.bfloat16)


# Every core takes a block of the result. The first of each row or column reads and multicasts.
_SHARE = """
constexpr uint32_t CB = {cb}, OUTER = {outer}, PEERS = {peers}, TILES = OUTER * {kb};
uint32_t x = get_absolute_logical_x(), y = get_absolute_logical_y(), place = {place};
auto noc_x = [](uint32_t i) {{ return get_common_arg_val<uint32_t>(3 + i); }};
auto noc_y = [](uint32_t i) {{ return get_common_arg_val<uint32_t>(3 + {gx} + i); }};
InterleavedAddrGen<true> in{{get_common_arg_val<uint32_t>(CB), 2048}};
uint32_t ready = get_semaphore(2 * CB), valid = get_semaphore(2 * CB + 1);
auto word = [](uint32_t address) {{ return reinterpret_cast<volatile uint32_t*>(address); }};
for (uint32_t k0 = 0; k0 < {kt}; k0 += {kb}) {{
    cb_reserve_back(CB, TILES);
    uint32_t l1 = get_write_ptr(CB);
    if (place == 0) {{
        for (uint32_t i = 0; i < TILES; i++) noc_async_read_page({page}, in, l1 + i * 2048);
        noc_async_read_barrier();
        if (PEERS) {{
            noc_semaphore_wait(word(ready), PEERS);
            noc_semaphore_set(word(ready), 0);
            uint64_t all = get_noc_multicast_addr({corners}, l1);
            noc_async_write_multicast(l1, all, TILES * 2048, PEERS);
            noc_async_writes_flushed();
            noc_semaphore_set(word(valid), 1);
            noc_semaphore_set_multicast(valid, get_noc_multicast_addr({corners}, valid), PEERS);
        }}
    }} else {{
        noc_semaphore_set(word(valid), 0);
        noc_semaphore_inc(get_noc_addr({sender}, ready), 1);
        noc_semaphore_wait(word(valid), 1);
    }}
    cb_push_back(CB, TILES);
}}
"""
_STORE = """
InterleavedAddrGen<true> out{{get_common_arg_val<uint32_t>(2), 4096}};
cb_wait_front(2, {mb} * {nb});
for (uint32_t i = 0; i < {mb} * {nb}; i++)
    noc_async_write_page((y * {mb} + i / {nb}) * {nt} + x * {nb} + i % {nb}, out,
                         get_read_ptr(2) + i * 4096);
noc_async_write_barrier();
cb_pop_front(2, {mb} * {nb});
"""
_PRODUCT = """
compute_kernel_hw_startup<SrcOrder::Reverse>(0, 1, 2);
matmul_block_init(0, 1, 0, 2, 2, {kb});
cb_reserve_back(2, {mb} * {nb});
for (uint32_t k0 = 0; k0 < {kt}; k0 += {kb}) {{
    cb_wait_front(0, {mb} * {kb});
    cb_wait_front(1, {nb} * {kb});
    pack_reconfig_l1_acc(k0 > 0);
    for (uint32_t m = 0; m < {mb}; m += 2)
        for (uint32_t n = 0; n < {nb}; n += 2) {{
            tile_regs_acquire();
            for (uint32_t k = 0; k < {kb}; k++)
                matmul_block(0, 1, m * {kb} + k, k * {nb} + n, 0, 0, 2, 2, {kb});
            tile_regs_commit();
            tile_regs_wait();
            for (uint32_t i = 0; i < 4; i++) pack_tile<true>(i, 2, (m + i / 2) * {nb} + n + i % 2);
            tile_regs_release();
        }}
    cb_pop_front(0, {mb} * {kb});
    cb_pop_front(1, {nb} * {kb});
}}
cb_push_back(2, {mb} * {nb});
"""


def matmul_program(m, k, n, grid, card=P150, kb=2):
    gx, gy = grid
    sizes = {
        "gx": gx,
        "kt": k // 32,
        "nt": n // 32,
        "mb": m // 32 // gy,
        "nb": n // 32 // gx,
        "kb": kb,
    }
    mb, nb, kt, nt = (sizes[name] for name in ("mb", "nb", "kt", "nt"))
    left = _SHARE.format(
        cb=0, outer=mb, peers=gx - 1, place="x", sender="noc_x(0), noc_y(y)", **sizes,
        page=f"(y * {mb} + i / {kb}) * {kt} + k0 + i % {kb}",
        corners=f"noc_x(0), noc_y(y), noc_x({gx - 1}), noc_y(y)",
    )  # fmt: skip
    right = _SHARE.format(
        cb=1, outer=nb, peers=gy - 1, place="y", sender="noc_x(x), noc_y(0)", **sizes,
        page=f"(k0 + i / {nb}) * {nt} + x * {nb} + i % {nb}",
        corners=f"noc_x(x), noc_y({gy - 1}), noc_x(x), noc_y(0)",
    )  # fmt: skip
    cbs = [cb(0, "bfloat16", 2 * mb * kb), cb(1, "bfloat16", 2 * nb * kb), cb(2, pages=mb * nb)]
    writer = right + _STORE.format(**sizes)
    return program(cbs, grid, card, left, _PRODUCT.format(**sizes), writer, semaphores=4)


def run_matmul(program, a, b, card=P150, **options):
    device, (gx, gy) = device_for(card), program.grid
    m, n = a.shape[0], b.shape[1]
    buffers = (
        device.upload(tilize(a)),
        device.upload(tilize(b)),
        device.allocate(m * n // 1024, 4096),
    )
    places = [device.noc_coordinates(x, 0)[0] for x in range(gx)]
    places += [device.noc_coordinates(0, y)[1] for y in range(gy)]
    report = launch(program, *buffers, extra=places, card=card, **options)
    return untilize(device.download(buffers[2]), np.float32, m, n), report
