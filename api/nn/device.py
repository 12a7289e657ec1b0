"""Opening and closing the simulated card."""

import os
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING

from ttc.hardware.cards import CARDS
from ttc.nn.cores import CoreCoord, CoreGrid
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.reports import Report
from ttc.runtime.simulator import Simulator

if TYPE_CHECKING:
    from ttc.nn.tensor import Tensor


class Device:
    def __init__(self, simulator: Simulator) -> None:
        self._simulator: Simulator | None = simulator
        self._card = simulator.card
        self._tensors = weakref.WeakSet["Tensor"]()
        self._profiling = False
        self._profile = Report()

    @property
    def _open(self) -> Simulator:
        if self._simulator is None:
            raise InvalidInputError("the device is closed")
        return self._simulator

    @property
    def core_grid(self) -> CoreGrid:
        return CoreGrid(x=self._card.grid[0], y=self._card.grid[1])

    def compute_with_storage_grid_size(self) -> CoreCoord:
        return CoreCoord(*self._card.grid)

    def dram_grid_size(self) -> CoreCoord:
        return CoreCoord(self._card.dram_banks, 1)

    def worker_core_from_logical_core(self, core: CoreCoord) -> CoreCoord:
        return CoreCoord(*self._open.noc_coordinates(*core))

    def disable_and_clear_program_cache(self) -> None:
        """Nothing to do: binaries are cached by their whole text, so none is ever stale."""

    clear_program_cache = enable_program_cache = disable_and_clear_program_cache


def open_device(
    device_id: int = 0, *, worker_l1_size: int | None = None, target: str | None = None
) -> Device:
    """`target` defaults to TTC_TARGET, or p150. What `worker_l1_size` leaves of L1 is for code."""
    target = target or os.environ.get("TTC_TARGET") or "p150"
    if target not in CARDS:
        raise InvalidInputError(f"unknown target {target!r}: choose from {', '.join(CARDS)}")
    if device_id != 0:
        raise InvalidInputError(f"there is no device {device_id}: the one simulated card is 0")
    card = CARDS[target]
    if worker_l1_size:
        most = card.l1_bytes - card.l1_base
        if not 0 < worker_l1_size <= most:
            raise InvalidInputError(f"worker_l1_size is at most {most:,}, not {worker_l1_size:,}")
        given_up = -(-(most - worker_l1_size) // 64) * 64
        card = replace(card, l1_base=card.l1_base + given_up, code_bytes=card.code_bytes + given_up)
    return Device(Simulator(card))


def close_device(device: Device) -> None:
    for tensor in list(device._tensors):
        tensor.deallocate()
    device._simulator = None


def synchronize_device(device: Device) -> None:
    """Nothing to do: a launch returns when it has ended."""
