"""Adds two matrices with hand-written kernels. With `import ttnn` it runs on TT-NN unchanged."""

import numpy as np

import ttc.nn as ttnn

READER = """
#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    InterleavedAddrGen<true> a{get_common_arg_val<uint32_t>(0), 4096};
    InterleavedAddrGen<true> b{get_common_arg_val<uint32_t>(1), 4096};
    uint32_t tile = get_arg_val<uint32_t>(0);
    cb_reserve_back(0, 2);
    noc_async_read(a.get_noc_addr(tile), get_write_ptr(0), 4096);
    noc_async_read(b.get_noc_addr(tile), get_write_ptr(0) + 4096, 4096);
    noc_async_read_barrier();
    cb_push_back(0, 2);
}
"""
COMPUTE = """
#include "api/compute/common.h"
#include "api/compute/eltwise_binary.h"
void kernel_main() {
    compute_kernel_hw_startup(0, 0, 16);
    add_init(0, 0);
    cb_wait_front(0, 2);
    tile_regs_acquire();
    add_tiles(0, 0, 0, 1, 0);
    tile_regs_commit();
    cb_pop_front(0, 2);
    cb_reserve_back(16, 1);
    tile_regs_wait();
    pack_tile(0, 16);
    tile_regs_release();
    cb_push_back(16, 1);
}
"""
WRITER = """
#include "api/dataflow/dataflow_api.h"
void kernel_main() {
    InterleavedAddrGen<true> out{get_common_arg_val<uint32_t>(2), 4096};
    cb_wait_front(16, 1);
    noc_async_write(get_read_ptr(16), out.get_noc_addr(get_arg_val<uint32_t>(0)), 4096);
    noc_async_write_barrier();
    cb_pop_front(16, 1);
}
"""

device = ttnn.open_device(device_id=0)
x, y = np.random.default_rng(0).integers(0, 100, (2, 64, 64)).astype(np.float32)
tensors = [
    ttnn.Tensor(tensor=array, data_type=ttnn.float32, layout=ttnn.TILE_LAYOUT).to(device)
    for array in (x, y, np.zeros_like(x))
]

# Four cores take a tile each.
cores = ttnn.CoreRangeSet([ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(3, 0))])
kernels = [
    ttnn.KernelDescriptor(
        kernel_source=source,
        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        core_ranges=cores,
        runtime_args=[(ttnn.CoreCoord(tile, 0), [tile]) for tile in range(4)],
        common_runtime_args=[tensor.buffer_address() for tensor in tensors],
        config=config,
    )
    for source, config in (
        (READER, ttnn.ReaderConfigDescriptor()),
        (COMPUTE, ttnn.ComputeConfigDescriptor(fp32_dest_acc_en=True)),
        (WRITER, ttnn.WriterConfigDescriptor()),
    )
]
buffers = [
    ttnn.CBDescriptor(2 * 4096, cores, [ttnn.CBFormatDescriptor(index, ttnn.float32, 4096)])
    for index in (0, 16)
]
result = ttnn.generic_op(tensors, ttnn.ProgramDescriptor(kernels, [], buffers))
print("largest error:", abs(result.cpu().to_numpy() - (x + y)).max())
ttnn.close_device(device)
