"""A card, or ttsim, behind TT-NN. Each buffer is a row-major uint32 tensor with a row a page."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import ttnn

from ttc.runtime.errors import DeviceFaultError, UnsupportedError
from ttc.runtime.program import Buffer, Cores, Pages, PlacedBuffer, PlacedKernel, Program


class TtnnDevice:
    def __init__(self, device: Any, arch: str, programs: Sequence[Program]) -> None:
        """Refuse an open TT-NN `device` that cannot run `programs`, compiled for `arch`."""
        found = device.arch().name.lower()
        if not found.startswith(arch):
            raise UnsupportedError(
                f"the kernels were compiled for {arch}, but the card is {found}; "
                "compile again with the card's --target"
            )
        self._device = device
        for program in programs:
            self._require_cores(program.grid, f"{program.name} needs")
        # The cache's key leaves out the number of runtime arguments.
        device.disable_and_clear_program_cache()

    def _require_cores(self, grid: tuple[int, int], who: str) -> None:
        size = self._device.compute_with_storage_grid_size()
        if grid[0] > size.x or grid[1] > size.y:
            raise UnsupportedError(
                f"{who} {grid[0]} x {grid[1]} worker cores, but the card has {size.x} x {size.y}"
            )

    def allocate(self, pages: int, page_bytes: int) -> Buffer:
        shape = ttnn.Shape([pages, page_bytes // 4])
        buffer: Buffer = ttnn.allocate_tensor_on_device(
            shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, self._device, ttnn.DRAM_MEMORY_CONFIG
        )
        return buffer

    def allocate_l1(self, grid: tuple[int, int], bytes_per_core: int) -> Buffer:
        self._require_cores(grid, "the model's L1 tensors need")
        shard = ttnn.ShardSpec(
            _cores(Cores(((0, 0, *grid),))),
            [1, bytes_per_core // 4],
            ttnn.ShardOrientation.ROW_MAJOR,
        )
        memory = ttnn.MemoryConfig(
            ttnn.TensorMemoryLayout.HEIGHT_SHARDED, ttnn.BufferType.L1, shard
        )
        shape = ttnn.Shape([grid[0] * grid[1], bytes_per_core // 4])
        buffer: Buffer = ttnn.allocate_tensor_on_device(
            shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, self._device, memory
        )
        return buffer

    def upload(self, data: Pages) -> Buffer:
        # TT-NN takes no read-only array.
        host = ttnn.Tensor(tensor=np.require(data, requirements=["C", "W"]), data_type=ttnn.uint32)
        buffer: Buffer = host.to(self._device)
        return buffer

    def download(self, buffer: Any) -> Pages:
        return np.array(buffer.cpu().to_numpy(), np.uint32)

    def noc_coordinates(self, x: int, y: int) -> tuple[int, int]:
        core = self._device.worker_core_from_logical_core(ttnn.CoreCoord(x, y))
        return core.x, core.y

    def launch(self, program: Program, buffers: Sequence[Buffer], args: Sequence[int]) -> None:
        descriptor = ttnn.ProgramDescriptor(
            kernels=[_kernel(placed, args) for placed in program.kernels],
            semaphores=[
                ttnn.SemaphoreDescriptor(
                    id=each.id, core_ranges=_cores(each.cores), initial_value=each.value
                )
                for each in program.semaphores
            ],
            cbs=list(map(_buffer, program.buffers)),
        )
        try:
            # It wants an input and an output, and only looks at them to find the device.
            ttnn.generic_op([buffers[0], *buffers], descriptor)
        except RuntimeError as error:
            raise DeviceFaultError(str(error).partition("backtrace:")[0].strip()) from None


def _cores(cores: Cores) -> Any:
    return ttnn.CoreRangeSet(
        [
            ttnn.CoreRange(ttnn.CoreCoord(x, y), ttnn.CoreCoord(x + columns - 1, y + rows - 1))
            for x, y, columns, rows in cores.ranges
        ]
    )


def _buffer(placed: PlacedBuffer) -> Any:
    views = [
        ttnn.CBFormatDescriptor(view.index, getattr(ttnn, view.format), view.page_bytes)
        for view in placed.views
    ]
    size = max(view.pages * view.page_bytes for view in placed.views)
    return ttnn.CBDescriptor(size, _cores(placed.cores), views)


def _kernel(placed: PlacedKernel, args: Sequence[int]) -> Any:
    own = zip(placed.cores, placed.args, strict=False)
    return ttnn.KernelDescriptor(
        kernel_source=placed.kernel.source,
        source_type=ttnn.KernelDescriptor.SourceType.SOURCE_CODE,
        core_ranges=_cores(placed.cores),
        compile_time_args=[],
        runtime_args=[(ttnn.CoreCoord(*core), list(words)) for core, words in own],
        common_runtime_args=list((placed.kernel.role != "compute" and args) or placed.common_args),
        config=_config(placed),
    )


def _config(placed: PlacedKernel) -> Any:
    if placed.kernel.role == "reader":
        return ttnn.ReaderConfigDescriptor()
    if placed.kernel.role == "writer":
        return ttnn.WriterConfigDescriptor()
    given, modes = placed.config, ttnn.UnpackToDestMode
    config = ttnn.ComputeConfigDescriptor(
        math_fidelity=getattr(ttnn.MathFidelity, given.fidelity.capitalize().replace("fi", "Fi")),
        math_approx_mode=False,
        fp32_dest_acc_en=given.dst32,
        dst_full_sync_en=given.dst_full_sync,
        bfp8_pack_precise=given.precise_pack,
    )
    config.unpack_to_dest_mode = [
        modes.UnpackToDestFp32 if index in given.unpack_to_dest else modes.Default
        for index in range(64)
    ]
    return config
