"""What `generic_op` is told of a program."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum

from ttc.hardware.formats import FORMATS
from ttc.nn._calls import checked, require
from ttc.nn._cores import CoreCoord, CoreRangeSet, corerange_to_cores
from ttc.nn._formats import DataType, Layout
from ttc.nn._tensor import Tensor
from ttc.runtime.errors import InvalidInputError

MathFidelity = Enum("MathFidelity", "LoFi HiFi2 HiFi3 HiFi4")
UnpackToDestMode = Enum("UnpackToDestMode", "Default UnpackToDestFp32")
DataMovementProcessor = Enum("DataMovementProcessor", "RISCV_0 RISCV_1")
NOC_MODE = Enum("NOC_MODE", "DM_DEDICATED_NOC DM_DYNAMIC_NOC")
CoreType = Enum("CoreType", "WORKER")


class NOC(Enum):
    NOC_0 = RISCV_0_default = 0
    NOC_1 = RISCV_1_default = 1


@dataclass
class DataMovementConfigDescriptor:
    """RISCV_0 is BRISC, and is reported as the writer. RISCV_1 is NCRISC, the reader."""

    processor: DataMovementProcessor = DataMovementProcessor.RISCV_0
    noc: NOC = NOC.NOC_0
    noc_mode: NOC_MODE = NOC_MODE.DM_DEDICATED_NOC


class ReaderConfigDescriptor(DataMovementConfigDescriptor):
    def __init__(self) -> None:
        super().__init__(DataMovementProcessor.RISCV_1, NOC.NOC_0)


class WriterConfigDescriptor(DataMovementConfigDescriptor):
    def __init__(self) -> None:
        super().__init__(DataMovementProcessor.RISCV_0, NOC.NOC_1)


@dataclass
class ComputeConfigDescriptor:
    math_fidelity: MathFidelity = MathFidelity.HiFi4
    math_approx_mode: bool = False
    fp32_dest_acc_en: bool = False
    dst_full_sync_en: bool = False
    bfp8_pack_precise: bool = False
    unpack_to_dest_mode: Sequence[UnpackToDestMode] = field(default_factory=list, init=False)


class RuntimeArgs:
    """`args[x][y] = [...]` sets the arguments of one core."""

    def __init__(self) -> None:
        self._columns: dict[int, dict[int, list[int]]] = defaultdict(lambda: defaultdict(list))

    def __getitem__(self, x: int) -> dict[int, list[int]]:
        return self._columns[x]

    def append(self, core: CoreCoord, args: Sequence[int]) -> None:
        self[core.x][core.y] = list(args)

    def __iter__(self) -> Iterator[tuple[CoreCoord, Sequence[int]]]:
        for x, column in self._columns.items():
            yield from ((CoreCoord(x, y), args) for y, args in column.items())


@dataclass
class KernelDescriptor:
    class SourceType(Enum):
        FILE_PATH = 0
        SOURCE_CODE = 1

    kernel_source: str = ""
    source_type: SourceType = SourceType.FILE_PATH
    core_ranges: CoreRangeSet = field(default_factory=lambda: CoreRangeSet([]))
    compile_time_args: Sequence[int] = field(default_factory=list)
    named_compile_time_args: Sequence[tuple[str, int]] = field(default_factory=list)
    defines: Sequence[tuple[str, str]] = field(default_factory=list)
    runtime_args: RuntimeArgs | Sequence[tuple[CoreCoord, Sequence[int]]] = ()
    common_runtime_args: Sequence[int] = field(default_factory=list)
    config: DataMovementConfigDescriptor | ComputeConfigDescriptor | None = None
    compiler_include_paths: Sequence[str] = field(default_factory=list)


@dataclass
class CBFormatDescriptor:
    buffer_index: int
    data_format: DataType
    page_size: int


@dataclass
class CBDescriptor:
    total_size: int
    core_ranges: CoreRangeSet
    format_descriptors: Sequence[CBFormatDescriptor]
    _tensor: Tensor | None = field(default=None, init=False)
    address_offset: int = field(default=0, init=False)


def cb_descriptor_from_sharded_tensor(
    cb_index: int,
    tensor: Tensor,
    address_offset: int = 0,
    total_size: int = 0,
    core_ranges: CoreRangeSet | None = None,
) -> CBDescriptor:
    """A circular buffer that lies over each core's shard of `tensor`."""
    spec, storage = tensor.memory_config().shard_spec, tensor._stored
    if spec is None or not tensor.is_sharded():
        raise InvalidInputError("cb_descriptor_from_sharded_tensor needs a sharded tensor")
    size = total_size or storage.bytes_per_core
    if address_offset < 0 or address_offset + size > storage.bytes_per_core:
        shard = f"a shard has {storage.bytes_per_core}"
        raise InvalidInputError(f"{size} bytes at offset {address_offset} do not fit: {shard}")
    tiled = tensor.layout is Layout.TILE
    page_bytes = FORMATS[tensor.dtype.value].tile_bytes if tiled else storage.stride
    view = CBFormatDescriptor(cb_index, tensor.dtype, page_bytes)
    descriptor = CBDescriptor(size, core_ranges or spec.grid, [view])
    descriptor._tensor, descriptor.address_offset = tensor, address_offset
    return descriptor


@dataclass
class SemaphoreDescriptor:
    id: int
    core_type: CoreType = CoreType.WORKER
    core_ranges: CoreRangeSet = field(default_factory=lambda: CoreRangeSet([]))
    initial_value: int = 0


@dataclass
class ProgramDescriptor:
    kernels: Sequence[KernelDescriptor] = field(default_factory=list)
    semaphores: Sequence[SemaphoreDescriptor] = field(default_factory=list)
    cbs: Sequence[CBDescriptor] = field(default_factory=list)


@checked()
def merge_program_descriptors(descriptors: Sequence[ProgramDescriptor]) -> ProgramDescriptor:
    """One program that runs them side by side."""
    taken = set[CoreCoord]()
    for each in descriptors:
        require(isinstance(each, ProgramDescriptor), f"{each!r} is no ProgramDescriptor")
        cores = {core for kernel in each.kernels for core in corerange_to_cores(kernel.core_ranges)}
        if shared := cores & taken:
            raise InvalidInputError(f"two of the programs have kernels on {min(shared)}")
        taken |= cores
    return ProgramDescriptor(
        [kernel for each in descriptors for kernel in each.kernels],
        [semaphore for each in descriptors for semaphore in each.semaphores],
        [cb for each in descriptors for cb in each.cbs],
    )
