"""`@ttl.operation`."""

from collections import ChainMap
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import jax

from ttc import nn
from ttc.compiler.lang.buffers import Tensor
from ttc.compiler.lang.interpreter import Function
from ttc.compiler.lang.lower import Lowered
from ttc.compiler.lang.ttl.lower import lower_operation
from ttc.compiler.lang.ttl.tensors import Argument
from ttc.dialects.graph import Fidelity
from ttc.hardware.formats import FIDELITIES
from ttc.lang._calling import Grid, Kernel, checked_grid, storage_of
from ttc.nn._calls import placed
from ttc.nn._device import system_of
from ttc.nn._tracing import Spec
from ttc.runtime.errors import InvalidInputError, UnsupportedError

_HINTS = {"options", "num_outs", "memory_space", "tiled", "indexing_maps", "iterator_types"}
"""These steer TT-Lang's own compiler, or repeat what the tensors say."""


class Operation(Kernel):
    """On `ttnn` tensors it returns nothing. On other arrays it returns those that it writes."""

    def __init__(self, function: Callable[..., None], grid: Any, **properties: Any) -> None:
        super().__init__(function, (1, 1))
        self.grid, self._properties = grid, properties

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        results = super().__call__(*args, **kwargs)
        on_device = any(isinstance(each, nn.Tensor) for each in (*args, *kwargs.values()))
        return None if on_device else results

    def _grid(self, arguments: Mapping[str, Any], target: str | None) -> Grid:
        grid = self.grid(*arguments.values()) if callable(self.grid) else self.grid
        if grid not in ("full", "auto"):
            return checked_grid(
                (*grid, 1) if isinstance(grid, Sequence) and len(grid) == 1 else grid
            )
        devices = (each.device() for each in arguments.values() if isinstance(each, nn.Tensor))
        device = next(filter(None, devices), None)
        return (device._card if device else system_of(target).card).grid

    def _described(self, name: str, value: Any) -> tuple[Tensor, Hashable]:
        storage, shape = storage_of(value), nn.Shape(value.shape)
        if not isinstance(value, nn.Tensor):
            like = jax.ShapeDtypeStruct(shape, value.dtype if storage != "bf16" else "bfloat16")
            return Argument(name, shape, storage, like=like), like
        blank = nn.Tensor._blank(shape, value.dtype, value.layout)
        blank._device, blank._config = value._on_device, value.memory_config()
        tiled = value.layout is nn.TILE_LAYOUT
        return Argument(name, shape, storage, like=blank, tiled=tiled), Spec.of(value)

    def _lower(self, function: Function, grid: Grid, arguments: Mapping[str, Any]) -> Lowered:
        # In TT-Lang's simulator, an operation sees its grid under that name.
        outer = ChainMap[str, Any](function.outer, {"grid": grid})  # type: ignore[arg-type]
        return lower_operation(replace(function, outer=outer), grid, arguments, **self._properties)


def operation(
    grid: Any = "full",
    fp32_dest_acc_en: bool | None = None,
    dst_full_sync_en: bool | None = None,
    math_fidelity: Any = None,
    **others: Any,
) -> Callable[[Callable[..., None]], Operation]:
    """`grid` is (columns, rows), or "full" for the card's. DST always has 32 bits."""
    fidelity = math_fidelity and str(getattr(math_fidelity, "name", math_fidelity)).lower()
    with placed("operation", "ttl"):
        for name in sorted(others.keys() - _HINTS):
            raise UnsupportedError(f"the argument {name} is not supported")
        if hasattr(grid, "__code__") and grid.__name__ != "<lambda>":
            raise InvalidInputError("write @ttl.operation(), with the parentheses")
        if fidelity not in (None, *FIDELITIES):
            raise InvalidInputError(f"{math_fidelity!r} is no math fidelity")
    return lambda function: Operation(
        function,
        grid,
        dst_full_sync=bool(dst_full_sync_en),
        fidelity=fidelity and Fidelity(fidelity),
    )
