"""The load on the NoC's busiest link, when some cores exchange pages evenly with some memories."""

from functools import cache, lru_cache

import numpy as np
import numpy.typing as npt

from ttc.hardware.cards import CARDS

Rectangle = tuple[int, int, int, int]
"""The start and the end of a rectangle's columns, then of its rows."""
Shares = npt.NDArray[np.float64]


@cache
def _passes(size: int) -> Shares:
    """By start, end and node: whether the way round a ring takes the link that leaves that node."""
    start, end, node = np.ogrid[:size, :size, :size]
    return np.asarray((node - start) % size < (end - start) % size, float)


def _workers(target: str, cores: Rectangle) -> Shares:
    floor_plan = CARDS[target].floor_plan
    found = np.zeros(floor_plan.size[::-1])
    found[
        np.ix_(floor_plan.worker_y[slice(*cores[2:])], floor_plan.worker_x[slice(*cores[:2])])
    ] = 1
    return np.asarray(found / found.sum())


def _loads(target: str, noc: int, reads: bool, cores: Rectangle, in_l1: bool) -> Shares:
    """For each memory, the share of its bytes on each link."""
    card = CARDS[target]
    floor_plan, workers = card.floor_plan, _workers(target, cores)
    width, height = floor_plan.size
    nodes = (
        [(x, y) for y in floor_plan.worker_y for x in floor_plan.worker_x]
        if in_l1
        else [bank[noc] for bank in floor_plan.banks[: card.dram_banks]]
    )
    xs, ys = np.array(nodes).T
    own_row, own_column = np.eye(height)[ys], np.eye(width)[xs]
    # NoC 0 goes along the source's row and then down. A route on NoC 1 is one of those, backwards.
    if reads != bool(noc):
        along = own_row[:, :, None] * (workers.sum(0) @ _passes(width))[xs, None]
        down = (workers.T @ _passes(height))[ys]
    else:
        along = (workers @ _passes(width).swapaxes(0, 1))[xs]
        down = own_column[:, :, None] * (workers.sum(1) @ _passes(height).swapaxes(0, 1))[ys, None]
    parts = along, down, np.eye(len(nodes)), np.full(len(nodes), workers.max())
    return np.hstack([part.reshape(len(nodes), -1) for part in parts]).astype(np.float32)


class Busiest(dict[int, float]):
    """The largest share of the bytes on any link, by a mask of the banks or the L1s in use."""

    def __init__(self, loads: Shares) -> None:
        self.loads = loads

    def __missing__(self, mask: int) -> float:
        used = [number for number in range(len(self.loads)) if mask >> number & 1]
        return self.setdefault(mask, float(self.loads[used].sum(0).max()) / len(used))


@lru_cache(maxsize=512)
def between(target: str, noc: int, reads: bool, cores: Rectangle, in_l1: bool) -> Busiest:
    return Busiest(_loads(target, noc, reads, cores, in_l1))
