"""How much of a device's DRAM and L1 its tensors take."""

import csv
import io
from dataclasses import dataclass
from pathlib import Path

from ttc.nn._calls import checked
from ttc.nn._device import Device
from ttc.nn._memory import BufferType
from ttc.runtime import files
from ttc.runtime.errors import InvalidInputError

_FOLDER = Path("generated/reports")


@dataclass(frozen=True)
class MemoryView:
    num_banks: int
    total_bytes_per_bank: int
    total_bytes_allocated_per_bank: int
    total_bytes_free_per_bank: int
    largest_contiguous_bytes_free_per_bank: int
    block_table: list[dict[str, str]]
    """The `address` and the `size` in a bank of each tensor, and of nothing else."""


@checked()
def get_memory_view(device: Device, buffer_type: BufferType) -> MemoryView:
    """For a mesh, that of its first chip."""
    chip, card, of_l1 = (device._members or [device])[0], device._card, buffer_type is BufferType.L1
    banks = card.grid[0] * card.grid[1] if of_l1 else card.dram_banks
    used, _, limit, largest, _ = (size // banks for size in chip._open.memory_stats(of_l1))
    stored = (tensor._storage for tensor in list(chip._tensors))
    blocks = {
        s.buffer.buffer_address(): s.bytes_per_core if of_l1 else -(-s.pages // banks) * s.stride
        for s in stored
        if s and s.in_dram != of_l1
    }
    table = [
        {"blockID": str(number), "address": str(address), "size": str(size), "allocated": "yes"}
        for number, (address, size) in enumerate(sorted(blocks.items()))
    ]
    return MemoryView(banks, limit, used, limit - used, largest, table)


@checked()
def dump_device_memory_state(device: Device, prefix: str = "") -> None:
    """Three tables, where TT-NN writes its own."""
    views = {kind.name: get_memory_view(device, kind) for kind in BufferType}
    l1 = views["L1"]
    tables = {
        "memory_usage_summary": [
            ("memory", "banks", "bytes per bank", "allocated", "free", "largest free block"),
            *((name, *list(vars(view).values())[:-1]) for name, view in views.items()),
        ],
        "l1_usage_summary": [
            ("largest free block", "free bytes on all cores"),
            (
                l1.largest_contiguous_bytes_free_per_bank,
                l1.total_bytes_free_per_bank * l1.num_banks,
            ),
        ],
        "detailed_memory_usage": [
            ("memory", "address", "bytes per bank"),
            *((name, b["address"], b["size"]) for name, v in views.items() for b in v.block_table),
        ],
    }
    try:
        _FOLDER.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInputError(f"{_FOLDER}: cannot write: {error.strerror}") from None
    for name, rows in tables.items():
        csv.writer(text := io.StringIO()).writerows(rows)
        with files.replacing(_FOLDER / f"{prefix}{name}.csv") as file:
            file.write(text.getvalue().encode())
