"""A card, or ttsim, behind TT-NN. Each buffer is a row-major uint32 tensor with a row a page."""

import hashlib
import os
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import ttnn

from ttc.runtime.errors import DeviceFaultError, UnsupportedError
from ttc.runtime.program import (
    Buffer,
    ChipProgram,
    Cores,
    Pages,
    PlacedBuffer,
    PlacedKernel,
    Program,
)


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
        self._keys = {id(program): cache_key(program) for program in programs}
        self.can_trace = "TT_METAL_SLOW_DISPATCH_MODE" not in os.environ
        device.enable_program_cache()

    def _require_cores(self, grid: tuple[int, int], who: str) -> None:
        size = self._device.compute_with_storage_grid_size()
        if grid[0] > size.x or grid[1] > size.y:
            raise UnsupportedError(
                f"{who} {grid[0]} x {grid[1]} worker cores, but the card has {size.x} x {size.y}"
            )

    def allocate(self, pages: int, page_bytes: int) -> Buffer:
        return self._allocate(pages, page_bytes, ttnn.DRAM_MEMORY_CONFIG)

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
        return self._allocate(grid[0] * grid[1], bytes_per_core, memory)

    def _allocate(self, pages: int, page_bytes: int, memory: Any) -> Buffer:
        shape = ttnn.Shape([pages, page_bytes // 4])
        with as_fault():
            buffer: Buffer = ttnn.allocate_tensor_on_device(
                shape, ttnn.uint32, ttnn.ROW_MAJOR_LAYOUT, self._device, memory
            )
        return buffer

    def upload(self, data: Pages) -> Buffer:
        buffer: Buffer = on_host(data).to(self._device)
        return buffer

    def write(self, buffer: Buffer, data: Pages) -> None:
        ttnn.copy_host_to_device_tensor(on_host(data), buffer)

    def download(self, buffer: Any) -> Pages:
        return np.array(buffer.cpu().to_numpy(), np.uint32)

    def noc_coordinates(self, x: int, y: int) -> tuple[int, int]:
        core = self._device.worker_core_from_logical_core(ttnn.CoreCoord(x, y))
        return core.x, core.y

    def launch(self, program: Program, buffers: Sequence[Buffer], args: Sequence[int]) -> None:
        self._run(self._descriptor(program, args), buffers)

    def _descriptor(self, program: Program, args: Sequence[int]) -> Any:
        return describe(program, [args] * len(program.kernels), self._keys[id(program)])

    def _run(self, descriptor: Any, buffers: Sequence[Buffer]) -> None:
        with as_fault():
            # It wants an input and an output, and only looks at them to find the device.
            ttnn.generic_op([buffers[0], *buffers], descriptor)

    def allocations(self) -> Hashable:
        memories = (ttnn.BufferType.DRAM, ttnn.BufferType.L1)
        return str([ttnn.get_memory_view(self._device, each).block_table for each in memories])

    @contextmanager
    def capture(self) -> Iterator[object]:
        with as_fault():
            trace = ttnn.begin_trace_capture(self._device, cq_id=0)
            try:
                try:
                    yield trace
                finally:
                    ttnn.end_trace_capture(self._device, trace, cq_id=0)
            except BaseException:
                with suppress(RuntimeError):
                    self.release(trace)
                raise

    def replay(self, trace: object) -> None:
        with as_fault():
            ttnn.execute_trace(self._device, trace, cq_id=0, blocking=True)

    def release(self, trace: object) -> None:
        ttnn.release_trace(self._device, trace)


def describe(program: Program, args: Sequence[Sequence[int]], key: int) -> Any:
    """`args` has the common arguments of each kernel, and `key` is for the program cache."""
    descriptor = ttnn.ProgramDescriptor(
        kernels=[_kernel(*pair) for pair in zip(program.kernels, args, strict=True)],
        semaphores=[
            ttnn.SemaphoreDescriptor(
                id=each.id, core_ranges=_cores(each.cores), initial_value=each.value
            )
            for each in program.semaphores
        ],
        cbs=list(map(_buffer, program.buffers)),
    )
    descriptor.custom_program_hash = key
    return descriptor


@contextmanager
def as_fault() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise DeviceFaultError(str(error).partition("backtrace:")[0].strip()) from None


def cache_key(program: Program | ChipProgram) -> int:
    """TT-NN's own key leaves out the length of each core's arguments, and reuses a shorter list."""
    return int.from_bytes(hashlib.sha256(repr(program).encode()).digest()[:8], "little")


def on_host(data: Pages) -> Any:
    # TT-NN takes no read-only array.
    return ttnn.Tensor(tensor=np.require(data, requirements=["C", "W"]), data_type=ttnn.uint32)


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
