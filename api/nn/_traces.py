"""Capturing launches as a trace, and running that again."""

import copy
import itertools
import weakref
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from ttc.nn._calls import checked, require
from ttc.nn._device import Device
from ttc.nn._tensor import Tensor, require_no_jit
from ttc.nn._tracing import Spec

Work = Callable[[list[Tensor]], object]
DISPATCHES = ContextVar("dispatches", default=True)
"""Without it, ops check their arguments and give tensors, but launch nothing."""
_numbers = itertools.count()


class _Slot:
    """The memory of a tensor, which on a card a trace goes on using after the tensor is freed."""

    def __init__(self, tensor: Tensor, is_made: bool) -> None:
        self.spec, self.address = Spec.of(tensor), tensor.buffer_address()
        self.tensor, self.is_made = weakref.ref(tensor), is_made
        self.kept = None if is_made else tensor
        self.last_use = 0

    def resolve(self, device: Device) -> Tensor:
        for tensor in (self.kept, self.tensor()):
            if tensor is not None and tensor.is_allocated():
                return tensor
        if self.is_made:
            return self.spec.allocate(device)
        live = (tensor for tensor in list(device._tensors) if tensor.is_allocated())
        heirs: list[Tensor] = [
            t for t in live if (Spec.of(t), t.buffer_address()) == (self.spec, self.address)
        ]
        require(
            heirs,
            f"the trace reads a tensor of {list(self.spec.shape)} that has been deallocated, and "
            "none like it has taken its address",
        )
        return heirs[0]


class Trace:
    def __init__(self) -> None:
        self.number = next(_numbers)
        self._steps: list[tuple[Work, list[_Slot]]] = []
        self._slots: dict[int, _Slot] = {}

    def add(self, work: Work, given: Sequence[Tensor], made: Sequence[Tensor]) -> None:
        slots = []
        for number, tensor in enumerate((*given, *made)):
            if id(tensor) not in self._slots or self._slots[id(tensor)].tensor() is not tensor:
                self._slots[id(tensor)] = _Slot(tensor, number >= len(given))
            slots.append(self._slots[id(tensor)])
            slots[-1].last_use = len(self._steps)
        self._steps.append((work, slots))

    def pin(self, tensor: Tensor) -> None:
        """Its address is written into a program, so its memory lasts as long as the trace."""
        twin = self._slots[id(tensor)].kept = copy.copy(tensor)
        twin._shards = list(map(copy.copy, tensor._shards))
        for each in (twin, *twin._shards):
            each._on_device._tensors.add(each)

    def run(self, device: Device) -> None:
        tensors = {s: s.resolve(device) for _, slots in self._steps for s in slots if not s.is_made}
        for position, (work, slots) in enumerate(self._steps):
            tensors |= {slot: slot.resolve(device) for slot in set(slots) - tensors.keys()}
            work([tensors[slot] for slot in slots])
            tensors = {slot: t for slot, t in tensors.items() if slot.last_use > position}


def enqueue(device: Device, work: Work, given: Sequence[Tensor], made: Sequence[Tensor]) -> None:
    """Do `work` on the tensors `given` and the new ones `made`, now or whenever a trace runs."""
    require_no_jit()
    if not DISPATCHES.get():
        return
    if device._capture is None:
        device._require_no_capture("launch on a part of the mesh")
        work([*given, *made])
    else:
        device._capture.add(work, given, made)


@checked()
def begin_trace_capture(mesh_device: Device) -> int:
    """Until its end, ops give tensors and compute nothing."""
    mesh_device._open  # noqa: B018
    mesh_device._require_no_capture("begin another")
    mesh_device._capture = trace = Trace()
    return trace.number


@checked()
def end_trace_capture(mesh_device: Device, trace_id: int) -> None:
    trace = mesh_device._capture
    require(trace and trace.number == trace_id, f"trace {trace_id} is not being captured")
    mesh_device._traces[trace_id], mesh_device._capture = trace, None


def _captured(device: Device, trace_id: int) -> Any:
    require(trace_id in device._traces, f"the device has no trace {trace_id}")
    return device._traces[trace_id]


@checked("blocking")
def execute_trace(mesh_device: Device, trace_id: int) -> None:
    require_no_jit()
    mesh_device._require_no_capture("execute another")
    _captured(mesh_device, trace_id).run(mesh_device)


@checked()
def release_trace(mesh_device: Device, trace_id: int) -> None:
    _captured(mesh_device, trace_id)
    del mesh_device._traces[trace_id]
