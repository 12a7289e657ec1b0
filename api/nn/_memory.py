"""Where a tensor lies on the device."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum
from functools import cached_property
from itertools import takewhile

import numpy as np

from ttc.hardware.formats import TILE
from ttc.hardware.paging import Paging
from ttc.nn._calls import checked
from ttc.nn._cores import CoreCoord, CoreGrid, CoreRangeSet, corerange_to_cores, whole_grid
from ttc.nn._formats import Layout, Units
from ttc.nn._strict import demand
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.program import Buffer
from ttc.runtime.simulator import Simulator

BufferType = Enum("BufferType", "DRAM L1")
TensorMemoryLayout = Enum(
    "TensorMemoryLayout", "INTERLEAVED HEIGHT_SHARDED WIDTH_SHARDED BLOCK_SHARDED ND_SHARDED"
)
ShardOrientation = Enum("ShardOrientation", "ROW_MAJOR COL_MAJOR")
ShardStrategy = Enum("ShardStrategy", "HEIGHT WIDTH BLOCK")
ShardDistributionStrategy = Enum("ShardDistributionStrategy", "ROUND_ROBIN_1D GRID_2D")

_L1_ALIGNMENT = 16


@dataclass(frozen=True)
class ShardSpec:
    grid: CoreRangeSet
    shard_shape: Sequence[int]
    shard_orientation: ShardOrientation = ShardOrientation.ROW_MAJOR

    def __post_init__(self) -> None:
        object.__setattr__(self, "shard_shape", tuple(self.shard_shape))

    @property
    def shape(self) -> list[int]:
        return list(self.shard_shape)

    @property
    def orientation(self) -> ShardOrientation:
        return self.shard_orientation

    def num_cores(self) -> int:
        return self.grid.num_cores()


@dataclass(frozen=True)
class NdShardSpec:
    """Its tensor is stored interleaved."""

    shard_shape: Sequence[int]
    grid: CoreRangeSet
    orientation: ShardOrientation = ShardOrientation.ROW_MAJOR
    shard_distribution_strategy: ShardDistributionStrategy = (
        ShardDistributionStrategy.ROUND_ROBIN_1D
    )

    def __post_init__(self) -> None:
        object.__setattr__(self, "shard_shape", tuple(self.shard_shape))

    def num_cores(self) -> int:
        return self.grid.num_cores()


@dataclass(frozen=True)
class MemoryConfig:
    """Or `MemoryConfig(buffer_type, nd_shard_spec)`."""

    memory_layout: TensorMemoryLayout = TensorMemoryLayout.INTERLEAVED
    buffer_type: BufferType = BufferType.DRAM
    shard_spec: ShardSpec | None = None
    nd_shard_spec: NdShardSpec | None = None

    def __post_init__(self) -> None:
        fields = vars(self)
        if isinstance(fields["memory_layout"], BufferType):
            fields["nd_shard_spec"] = self.nd_shard_spec or self.buffer_type
            fields["buffer_type"] = self.memory_layout
        if self.nd_shard_spec is not None:
            fields["memory_layout"] = TensorMemoryLayout.ND_SHARDED

    def is_sharded(self) -> bool:
        return self.memory_layout is not TensorMemoryLayout.INTERLEAVED

    @property
    def interleaved(self) -> bool:
        return not self.is_sharded()


DRAM_MEMORY_CONFIG = MemoryConfig()
L1_MEMORY_CONFIG = MemoryConfig(buffer_type=BufferType.L1)
L1_HEIGHT_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.HEIGHT_SHARDED, BufferType.L1)
L1_WIDTH_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.WIDTH_SHARDED, BufferType.L1)
L1_BLOCK_SHARDED_MEMORY_CONFIG = MemoryConfig(TensorMemoryLayout.BLOCK_SHARDED, BufferType.L1)


def completed(
    config: MemoryConfig, shape: Sequence[int], layout: Layout, grid: tuple[int, int]
) -> MemoryConfig:
    """An op's result may be sharded without a `ShardSpec`: it then spreads over all cores."""
    if not config.is_sharded() or config.shard_spec or config.nd_shard_spec:
        return config
    (columns, rows), (*batch, height, width) = grid, (1, 1, *shape)
    unit = TILE if layout is Layout.TILE else 1
    splits = {"HEIGHT": (columns * rows, 1), "WIDTH": (1, columns * rows), "BLOCK": (rows, columns)}
    down, across = splits[config.memory_layout.name.removesuffix("_SHARDED")]
    high = -(-math.prod(batch) * -(-height // unit) // down) * unit
    wide = width if across == unit == 1 else -(-width // (across * TILE)) * TILE
    cores = whole_grid(CoreCoord(columns, rows))
    return MemoryConfig(config.memory_layout, config.buffer_type, ShardSpec(cores, (high, wide)))


@checked()
def create_sharded_memory_config(
    shape: Sequence[int],
    core_grid: CoreGrid | CoreRangeSet,
    strategy: ShardStrategy,
    orientation: ShardOrientation | None = None,
    use_height_and_width_as_shard_shape: bool = False,
) -> MemoryConfig:
    core_grid = whole_grid(core_grid)
    orientation = orientation or ShardOrientation.ROW_MAJOR
    by_rows = orientation is ShardOrientation.ROW_MAJOR
    count, (x, y) = core_grid.num_cores(), core_grid.bounding_box().grid_size()
    splits = {"HEIGHT": (count, 1), "WIDTH": (1, count), "BLOCK": (y, x) if by_rows else (x, y)}
    down, across = (1, 1) if use_height_and_width_as_shard_shape else splits[strategy.name]
    height, width = math.prod(shape[:-1]), shape[-1]
    if height % down or width % across:
        raise InvalidInputError(f"{height} x {width} does not split into {down} x {across} shards")
    is_swapped = use_height_and_width_as_shard_shape and not by_rows
    shard = (height // down, width // across)[:: -1 if is_swapped else 1]
    spec = ShardSpec(core_grid, shard, orientation)
    return MemoryConfig(TensorMemoryLayout[f"{strategy.name}_SHARDED"], BufferType.L1, spec)


class Storage:
    """A tensor's pages in a buffer. A page is a tile, or a row of the tensor or of a shard."""

    def __init__(
        self,
        device: Simulator,
        shape: tuple[int, int, int],
        layout: Layout,
        config: MemoryConfig,
        buffer: Buffer | None = None,
    ) -> None:
        """`buffer` has the pages already, or else a new one is allocated."""
        self.device, self.shape = device, shape
        height, width, unit_bytes = shape
        self.in_dram = config.buffer_type is BufferType.DRAM
        has_shards = config.is_sharded() and config.nd_shard_spec is None
        shard = self._shard_shape(config, layout) if has_shards else (height, width)
        if self.in_dram:
            # Which bank has which page matters only to hand-written kernels, which refuse it.
            shard = height, width
        self.page_units = 1 if layout is Layout.TILE else shard[1]
        self.page_bytes = self.page_units * unit_bytes
        alignment = device.card.dram_alignment if self.in_dram else _L1_ALIGNMENT
        self.stride = self.page_bytes + -self.page_bytes % alignment
        self.pages_across = -(-width // self.page_units)
        self.pages = height * self.pages_across
        self.buffer: Buffer
        self.owners: Sequence[int] = ()
        """The core of each bank or shard in L1, numbered row by row."""
        self.shard: tuple[int, int] | None = None
        """The pages down and across a shard."""
        if self.in_dram:
            size = self.page_bytes + -self.page_bytes % 4
            self.buffer = buffer or device.allocate(self.pages, size)
            return
        # For each page, the core that holds it and its place there.
        grid, page = device.card.grid, np.arange(self.pages)
        self.banks = grid[0] * grid[1]
        self.owners = range(self.banks)
        self.slots, self.cores = divmod(page, self.banks)
        pages_per_core = int(self.slots[-1]) + 1
        if config.shard_spec is not None and config.is_sharded():
            shard_pages = shard[1] // self.page_units
            down, row = divmod(page // self.pages_across, shard[0])
            across, column = divmod(page % self.pages_across, shard_pages)
            self.slots, pages_per_core = row * shard_pages + column, shard[0] * shard_pages
            owners = _owners(config, config.shard_spec, int(down[-1]) + 1, int(across[-1]) + 1)
            for x, y in owners:
                device.noc_coordinates(x, y)
            indices = np.array([y * grid[0] + x for x, y in owners])
            self.owners, self.shard = indices.tolist(), (shard[0], shard_pages)
            self.cores = indices[down * (across[-1] + 1) + across]
        self.bytes_per_core = pages_per_core * self.stride
        self.buffer = buffer or device.allocate_l1(grid, self.bytes_per_core)

    @cached_property
    def paging(self) -> Paging | None:
        """Its pages, if a program can address them as it would its own."""
        card = self.device.card
        if self.pages > 1 and self.stride != self.page_bytes:
            return None
        if self.pages_across * self.page_units != self.shape[1]:
            return None
        plain = Paging(self.pages, self.page_bytes, None if self.in_dram else card.grid)
        if self.shard is None:
            return plain
        first = self.owners[0] % card.grid[0], self.owners[0] // card.grid[0]
        for step in ((1, 0), (0, 1)):
            pitch = step[0] + step[1] * card.grid[0]
            ahead = (owner == self.owners[0] + n * pitch for n, owner in enumerate(self.owners))
            room = card.grid[step[1]] - first[step[1]]
            line = min(sum(takewhile(bool, ahead)), room)
            paging = replace(
                plain, shard=self.shard, across=self.pages_across, first=first, line=line, step=step
            )
            cores, _ = paging.places(np.arange(self.pages))
            if np.array_equal(cores, self.cores):
                return paging
        return None

    def _shard_shape(self, config: MemoryConfig, layout: Layout) -> tuple[int, int]:
        if config.shard_spec is None:
            raise InvalidInputError("a sharded MemoryConfig needs a ShardSpec")
        unit, (height, width) = TILE if layout is Layout.TILE else 1, config.shard_spec.shape
        if min(height, width) < 1 or height % unit or width % unit:
            raise InvalidInputError(f"a shard of {height} x {width} is not whole tiles or rows")
        shard = height // unit, width // unit
        if config.memory_layout is TensorMemoryLayout.HEIGHT_SHARDED:
            fits = shard[1] == self.shape[1] or (unit == 1 and shard[1] > self.shape[1])
            demand(
                fits, f"height shards {self.shape[1] * unit} wide, as the tensor is, not {width}"
            )
        if config.memory_layout is TensorMemoryLayout.WIDTH_SHARDED:
            whole = self.shape[0] * unit
            demand(height == whole, f"width shards {whole} high, as the tensor is, not {height}")
        return shard

    def write(self, units: Units) -> None:
        spare = self.pages_across * self.page_units - self.shape[1]
        pages = np.pad(units, [(0, 0), (0, spare), (0, 0)]) if spare else units
        pages = pages.reshape(self.pages, self.page_bytes)
        if self.in_dram:
            whole = np.pad(pages, [(0, 0), (0, -self.page_bytes % 4)])
        else:
            whole = np.zeros((self.banks, self.bytes_per_core), np.uint8)
            self._by_page(whole)[self.cores, self.slots] = pages
        self.device.write(self.buffer, whole.view(np.uint32))

    def read(self) -> Units:
        whole = self.device.download(self.buffer).view(np.uint8)
        pages = whole if self.in_dram else self._by_page(whole)[self.cores, self.slots]
        height, width, unit_bytes = self.shape
        return pages[:, : self.page_bytes].reshape(height, -1, unit_bytes)[:, :width]

    def _by_page(self, whole: Units) -> Units:
        return whole.reshape(self.banks, -1, self.stride)[:, :, : self.page_bytes]


def _owners(config: MemoryConfig, spec: ShardSpec, down: int, across: int) -> list[CoreCoord]:
    """The core of each shard, in reading order."""
    by_rows = spec.orientation is ShardOrientation.ROW_MAJOR
    cores = corerange_to_cores(spec.grid, down * across, by_rows)
    if config.memory_layout is TensorMemoryLayout.BLOCK_SHARDED:
        x, y = spec.grid.bounding_box().start
        steps = [(j, i) if by_rows else (i, j) for i in range(down) for j in range(across)]
        cores = [CoreCoord(x + dx, y + dy) for dx, dy in steps]
    if len(cores) < down * across or not all(map(spec.grid.contains, cores)):
        raise InvalidInputError(f"{down} x {across} shards do not fit on {spec.grid}")
    return cores
