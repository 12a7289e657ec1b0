"""Runs a model's steps on a device: the simulator, or a card behind TT-NN."""

import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from ttc.runtime import blocks, layout, locks, specs
from ttc.runtime.errors import Error, UnsupportedError
from ttc.runtime.layout import Array
from ttc.runtime.model import (
    Block,
    Case,
    Collective,
    Host,
    Launch,
    Model,
    Origin,
    Step,
    While,
    blocks_of,
    inputs_of,
)
from ttc.runtime.program import Arguments, Buffer, Device, Program

V = TypeVar("V")
C = TypeVar("C")

HostFunction = Callable[[list[Array]], list[Array]]
"""From a host step's inputs to its outputs, in their storage types."""

LaunchFunction = Callable[[Device, Program, Sequence[Buffer], Sequence[int]], object]
"""Takes the place of the device's own `launch`, to measure it."""

origins = ContextVar[tuple[tuple[Origin, int], ...]]("origins", default=())
"""Those of the step that is being launched."""


@dataclass(frozen=True)
class Lifetimes:
    """The tensors of a block to drop as each step starts, and as it ends."""

    unused: tuple[int, ...]
    at_start: tuple[tuple[int, ...], ...]
    at_end: tuple[tuple[int, ...], ...]


def find_lifetimes(main: Block) -> dict[int, Lifetimes]:
    """Those of `main` and of each block in it, by the block's `id`."""
    found = {}

    def visit(block: Block) -> set[int]:
        """Return the outer tensors that the block reads."""
        own = {*block.arguments, *(name for step in block.steps for name in step.outputs)}
        live = set(block.results)
        at_start, at_end = [], []
        for step in reversed(block.steps):
            captured = {name for inner in blocks_of(step) for name in visit(inner)}
            at_end.append(tuple(sorted((captured.union(step.outputs) - live) & own)))
            live |= captured
            at_start.append(tuple(sorted((set(inputs_of(step)) - live) & own)))
            live.update(inputs_of(step))
        unused = tuple(name for name in block.arguments if name not in live)
        found[id(block)] = Lifetimes(unused, tuple(at_start[::-1]), tuple(at_end[::-1]))
        return live - own

    visit(main)
    return found


@dataclass(frozen=True)
class L1Part:
    """A tensor's place in the L1 that a run holds."""

    whole: Buffer
    offset: int

    def buffer_address(self) -> int:
        return self.whole.buffer_address() + self.offset


class Call(NamedTuple):
    """What one device is given for a launch."""

    program: Program
    operands: list[Buffer]
    buffers: list[Buffer]
    """The device's own, in which the operands lie."""
    args: list[int]

    def outputs(self, step: Launch) -> list[Buffer]:
        return self.operands[: step.in_place] + self.operands[len(step.inputs) :]


@contextmanager
def launching(program: Program, own: tuple[tuple[Origin, int], ...] = ()) -> Iterator[None]:
    """An error within it names the program, and a report has those `origins`."""
    token = origins.set(own)
    try:
        yield
    except Error as error:
        sources = "".join(f"\n  from {source}" for source in program.sources[:8])
        error.args = (f"{error}\n  in program {program.name}{sources}",)
        raise
    finally:
        origins.reset(token)


_held_l1: list[Buffer] = []
_HELD_L1_LOCK = locks.AwaitedLock()


def _free_held_l1() -> None:
    """After a fork, the run that holds it never ends, and its frames are never collected."""
    while _held_l1:
        if free := getattr(_held_l1.pop(), "free", None):
            free()


# A program's circular buffers may take all the L1 that its own model's tensors leave, so no other
# may run while a model holds any.
L1_LOCK = locks.Lock(_free_held_l1)


class Runner(ABC, Generic[V, C]):
    """Follows a model's blocks. A `V` holds a tensor, and each step is handed a `C`."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._lifetimes = find_lifetimes(model.main)

    def run(self, arrays: Sequence[object], launch: LaunchFunction | None = None) -> list[Array]:
        """From the caller's arrays to the results. Tokens are neither passed nor returned."""
        model = self.model
        given = specs.passed(model.arguments)
        wide = (
            part
            for spec, array in zip(given, specs.accept(given, arrays), strict=True)
            for part in specs.widen(spec.dtype, array)
        )
        parts = self._run_stored(wide, launch)
        return [
            specs.narrow(spec.dtype, [next(parts) for _ in specs.storage_types(spec.dtype)])
            for spec in specs.passed(model.results)
        ]

    @abstractmethod
    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        """From the main block's arguments to its results, as arrays of their storage types."""

    def _run_block(
        self,
        block: Block,
        buffers: list[V],
        values: dict[int, V],
        context: C,
    ) -> list[V]:
        lifetimes = self._lifetimes[id(block)]
        values.update(zip(block.arguments, buffers, strict=True))
        buffers.clear()
        for name in lifetimes.unused:
            del values[name]
        for step, at_start, at_end in zip(
            block.steps, lifetimes.at_start, lifetimes.at_end, strict=True
        ):
            buffers = [values[name] for name in inputs_of(step)]
            for name in at_start:
                del values[name]
            buffers = self._run_step(step, buffers, values, context)
            values.update(zip(step.outputs, buffers, strict=True))
            buffers.clear()
            for name in at_end:
                del values[name]
        buffers = [values[name] for name in block.results]
        for names in (block.arguments, *(step.outputs for step in block.steps)):
            for name in names:
                values.pop(name, None)
        return buffers

    @abstractmethod
    def _run_step(
        self, step: Step, buffers: list[V], values: dict[int, V], context: C, /
    ) -> list[V]: ...


class Launcher(Runner[Buffer, LaunchFunction | None]):
    """A model on a device. Constants are uploaded here, once."""

    def __init__(
        self, model: Model, device: Device, host: Mapping[str, HostFunction] | None = None
    ) -> None:
        super().__init__(model)
        self.device = device
        self._host = host or {}
        in_l1 = [tensor for tensor in model.tensors if tensor.l1_grid]
        self._l1_grid = in_l1[0].l1_grid if in_l1 else None
        # An argument or a result in L1 outlives the run, so it has a buffer of its own.
        self._kept = {*model.main.arguments, *model.main.results}
        shared = [t for n, t in enumerate(model.tensors) if t.l1_grid and n not in self._kept]
        self._l1_bytes = max((t.l1_offset + layout.l1_bytes(t) for t in shared), default=0)
        self._l1: Buffer | None = None
        self._coordinates: dict[Arguments, list[int]] = {}
        self.constants = {name: self._upload_constant(name) for name in model.constants}

    def _upload_constant(self, name: int) -> Buffer:
        return self.device.upload(self.model.constants[name])

    def is_constant(self, buffer: Buffer) -> bool:
        """A result may be one of the model's constants, which nothing may overwrite."""
        return any(buffer is each for each in self.constants.values())

    def _run_stored(self, parts: Iterable[Array], launch: LaunchFunction | None) -> Iterator[Array]:
        main = self.model.main
        buffers = [self.upload(*pair) for pair in zip(main.arguments, parts, strict=True)]
        results = zip(main.results, self.execute(buffers, launch), strict=True)
        return (self.download(*pair) for pair in results)

    def execute(self, buffers: list[Buffer], launch: LaunchFunction | None = None) -> list[Buffer]:
        """From the main block's arguments to its results, all on the device.

        `buffers` is emptied, so that those with no other owner are freed after their last use.
        """
        values = dict(self.constants)
        try:
            with self.holding_l1():
                return self._run_block(self.model.main, buffers, values, launch)
        except BaseException as error:
            # Its traceback would keep the card's memory in use.
            values.clear()
            traceback.clear_frames(error.__traceback__)
            raise

    def launch_alone(self, step: Launch, launch: LaunchFunction) -> None:
        """Launch one step, with zeros for all inputs but the constants."""
        with self.holding_l1():
            self._launch(step, [self.zeros(name) for name in step.inputs], launch)

    def zeros(self, name: int) -> Buffer:
        if name in self.constants:
            return self.constants[name]
        tensor = self.model.tensors[name]
        if tensor.l1_grid:
            return self._allocate(name)
        shape = (layout.page_count(tensor), layout.page_bytes(tensor) // 4)
        return self.device.upload(np.zeros(shape, np.uint32))

    @contextmanager
    def holding_l1(self) -> Iterator[None]:
        if self._l1_grid is None or not self._l1_bytes:
            yield
            return
        with L1_LOCK:
            depth = len(_held_l1)
            try:
                with _HELD_L1_LOCK:
                    self._l1 = self.device.allocate_l1(self._l1_grid, self._l1_bytes)
                    _held_l1.append(self._l1)
                yield
            finally:
                self._l1 = None
                del _held_l1[depth:]

    def upload(self, name: int, array: Array) -> Buffer:
        return self.device.upload(blocks.to_pages(self.model.tensors[name], array))

    def download(self, name: int, buffer: Buffer) -> Array:
        return blocks.from_pages(self.model.tensors[name], self.device.download(buffer))

    def _run_step(
        self,
        step: Step,
        buffers: list[Buffer],
        values: dict[int, Buffer],
        launch: LaunchFunction | None,
    ) -> list[Buffer]:
        match step:
            case Collective():
                return [self._exchange(step, buffers[0])]
            case While(condition=None):
                for _ in range(step.trips):
                    buffers = self._run_block(step.body, buffers, values, launch)
                return buffers
            case While(condition=Block() as condition):
                while self.scalar(self._run_block(condition, [*buffers], values, launch)):
                    buffers = self._run_block(step.body, buffers, values, launch)
                return buffers
            case Case():
                index = self.scalar(buffers)
                branch = step.branches[index if 0 <= index < len(step.branches) else -1]
                return self._run_block(branch, [], values, launch)
        return self.run_alone(step, buffers, launch)

    def _exchange(self, step: Collective, source: Buffer) -> Buffer:
        raise UnsupportedError(f"{self.model.name} is for {self.model.chips} chips, not for one")

    def run_alone(
        self, step: Step, buffers: list[Buffer], launch: LaunchFunction | None
    ) -> list[Buffer]:
        """A step that has no blocks, and needs no other chip."""
        if isinstance(step, Launch):
            return self._launch(step, buffers, launch)
        assert isinstance(step, Host)
        if step.key not in self._host:
            raise UnsupportedError(
                f"{self.model.name} calls back into Python, so it runs only under jax.jit"
            )
        arrays = [self.download(*pair) for pair in zip(step.inputs, buffers, strict=True)]
        arrays = self._host[step.key](arrays)
        return [self.upload(*pair) for pair in zip(step.outputs, arrays, strict=True)]

    def scalar(self, buffers: list[Buffer]) -> int:
        return int(self.device.download(buffers[0]).view("int32")[0, 0])

    def _launch(
        self, step: Launch, inputs: list[Buffer], launch: LaunchFunction | None
    ) -> list[Buffer]:
        with launching(self.model.programs[step.program], step.origins):
            call = self.call(step, inputs)
            with L1_LOCK:
                self._start(step, call, launch)
        return call.outputs(step)

    def call(self, step: Launch, inputs: list[Buffer], made: Mapping[int, Buffer] = {}) -> Call:
        """With new buffers for the outputs that are not among those `made`."""
        program, new = self.model.programs[step.program], step.outputs[step.in_place :]
        operands = inputs + [made[name] if name in made else self._allocate(name) for name in new]
        args = [word for each in program.arguments for word in self._words(each, operands)]
        buffers = [b.whole if isinstance(b, L1Part) else b for b in operands]
        return Call(program, operands, buffers, args)

    def _words(self, arguments: Arguments, operands: list[Buffer]) -> list[int]:
        if arguments.name in ("addresses", "table"):
            return arguments.of_launch(operands, self.device.noc_coordinates)
        if arguments not in self._coordinates:
            self._coordinates[arguments] = arguments.of_launch((), self.device.noc_coordinates)
        return self._coordinates[arguments]

    def _start(self, step: Launch, call: Call, launch: LaunchFunction | None) -> None:
        (launch or type(self.device).launch)(self.device, call.program, call.buffers, call.args)

    def _allocate(self, name: int) -> Buffer:
        tensor = self.model.tensors[name]
        if tensor.l1_grid and name in self._kept:
            return self.device.allocate_l1(tensor.l1_grid, layout.l1_bytes(tensor))
        if tensor.l1_grid and self._l1 is not None:
            return L1Part(self._l1, tensor.l1_offset)
        return self.device.allocate(layout.page_count(tensor), layout.page_bytes(tensor))
