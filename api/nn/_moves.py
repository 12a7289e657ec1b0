"""Launching programs for ops, and copying one tensor on the device into another."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from ttc import executable, profiling
from ttc.hardware.formats import TILE
from ttc.nn._device import Device
from ttc.nn._formats import Layout
from ttc.nn._tensor import Tensor
from ttc.runtime import lost_nans
from ttc.runtime.errors import UnsupportedError
from ttc.runtime.launcher import LaunchFunction
from ttc.runtime.program import Buffer, Program


def recorder(device: Device) -> LaunchFunction | None:
    return profiling.recorder(*device._reports)


Description = tuple[str, int, int, int, tuple[int, int] | None]


@lru_cache(maxsize=1024)
def _program(name: str, shape: tuple[int, ...], sides: Sequence[Description], card: str) -> Program:
    from ttc.compiler.codegen.moves import Stored, build_move

    with executable._compiling:
        return build_move(name, shape, Stored(*sides[0]), Stored(*sides[1]), card)


def _describe(tensor: Tensor) -> Description:
    storage = tensor._stored
    row_elements = 0 if tensor.layout is Layout.TILE else storage.page_units
    if row_elements % TILE and storage.pages_across > 1:
        raise UnsupportedError(f"a row-major shard must be whole rows, or {TILE} * n columns wide")
    return tensor.dtype.value, storage.stride, row_elements, len(storage.owners), storage.shard


def move(source: Tensor, target: Tensor) -> None:
    """They have one shape. Their types may differ only between bfloat16 and block floats."""
    from ttc.compiler.codegen.moves import COORDINATE

    if target._shards:
        for shards in zip(source._parts, target._parts, strict=True):
            move(*shards)
        return
    device, pair = target._on_device, (source, target)
    simulator, columns = device._open, device._card.grid[0]
    if source.layout is not target.layout:
        name = "tilize" if target.layout is Layout.TILE else "untilize"
    else:
        name = "move" if source.dtype is target.dtype else "typecast"
    program = _program(name, source.shape, tuple(map(_describe, pair)), device._card.name)
    buffers: list[Buffer] = [tensor._stored.buffer for tensor in pair]
    args = [buffer.buffer_address() for buffer in buffers]
    for core in (*source._stored.owners, *target._stored.owners):
        x, y = simulator.noc_coordinates(core % columns, core // columns)
        args.append(x + y * COORDINATE)
    with simulator.reserved(undoable=False):
        (recorder(device) or type(simulator).launch)(simulator, program, buffers, args)
        if any(simulator.losses() or ()) and not device._casts_have_lost_nan:
            _warn_of_lost_nans(source, target)


def _warn_of_lost_nans(source: Tensor, target: Tensor) -> None:
    if (np.isnan(source.to_numpy()) & ~np.isnan(target.to_numpy())).any():
        lost_nans.warn(
            f"a NaN was lost in a cast from {source.dtype.value} to {target.dtype.value}, because "
            "the packer turns it into infinity. Only bfloat16 and float32 tensors keep it"
        )
        target._on_device._casts_have_lost_nan = True
