"""The records of format version 1, which never change, and what each means in today's."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from ttc.runtime import model, program
from ttc.runtime.program import Pages


@dataclass(frozen=True)
class Tensor:
    dtype: str
    shape: tuple[int, ...]
    layout: str
    block_format: str | None = None
    l1_grid: tuple[int, int] | None = None
    l1_shard: int = 1
    l1_offset: int = 0


@dataclass(frozen=True)
class Port:
    name: str
    dtype: str
    shape: tuple[int, ...]
    donated: bool = False


@dataclass(frozen=True)
class Weight:
    position: int
    port: Port
    data: bytes


@dataclass(frozen=True)
class Kernel:
    role: Literal["reader", "compute", "writer"]
    source: str
    binary: bytes


@dataclass(frozen=True)
class CircularBuffer:
    index: int
    name: str
    format: str
    page_bytes: int
    pages: int
    unpack_to_dest: bool = False


@dataclass(frozen=True)
class Program:
    """It runs on the `grid` that starts at core (0, 0), with a 32-bit DST."""

    name: str
    grid: tuple[int, int]
    kernels: tuple[Kernel, ...]
    circular_buffers: tuple[CircularBuffer, ...]
    semaphores: int = 0
    fidelity: str = "hifi4"
    dst_full_sync: bool = False
    scalar: bool = False
    sources: tuple[str, ...] = ()


@dataclass(frozen=True)
class Launch:
    program: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    in_place: int = 0


@dataclass(frozen=True)
class While:
    initial: tuple[int, ...]
    outputs: tuple[int, ...]
    body: "Block"
    condition: "Block | None" = None
    trips: int = 0


@dataclass(frozen=True)
class Case:
    index: int
    outputs: tuple[int, ...]
    branches: tuple["Block", ...]


@dataclass(frozen=True)
class Block:
    arguments: tuple[int, ...]
    steps: tuple[Launch | While | Case, ...]
    results: tuple[int, ...]


@dataclass(frozen=True)
class Options:
    target: str = "p150"
    opt_level: int = 2
    precision: str = "default"
    fidelity: str | None = None
    weight_dtype: str | None = None


@dataclass(frozen=True)
class Model:
    name: str
    options: Options
    arguments: tuple[Port, ...]
    results: tuple[Port, ...]
    tensors: tuple[Tensor, ...]
    constants: Mapping[int, Pages]
    programs: tuple[Program, ...]
    main: Block
    source: bytes
    weights: tuple[Weight, ...] = ()


def upgrade(old: Model) -> model.Model:
    l1_grid = next((tensor.l1_grid for tensor in old.tensors if tensor.l1_grid), None)
    return model.Model(
        name=old.name,
        options=model.Options(**vars(old.options)),
        arguments=tuple(map(_spec, old.arguments)),
        results=tuple(map(_spec, old.results)),
        tensors=tuple(model.Tensor(**vars(tensor)) for tensor in old.tensors),
        constants=old.constants,
        programs=tuple(_program(each, l1_grid) for each in old.programs),
        main=_block(old.main),
        source=old.source,
        weights=tuple(model.Weight(w.position, _spec(w.port), w.data) for w in old.weights),
    )


def _spec(old: Port) -> model.TensorSpec:
    return model.TensorSpec(old.name, old.dtype, old.shape, old.donated)


def _program(old: Program, l1_grid: tuple[int, int] | None) -> program.Program:
    exact = tuple(cb.index for cb in old.circular_buffers if cb.unpack_to_dest)
    return program.Program.on_grid(
        old.name,
        old.grid,
        [program.Kernel(kernel.role, kernel.source, kernel.binary) for kernel in old.kernels],
        [
            program.CircularBuffer(cb.index, cb.name, cb.format, cb.page_bytes, cb.pages)
            for cb in old.circular_buffers
        ],
        # No card has as many, so a launch still fails.
        semaphores=min(old.semaphores, 64),
        config=program.ComputeConfig(old.fidelity, True, old.dst_full_sync, False, exact),
        l1_grid=l1_grid,
        scalar=old.scalar,
        sources=old.sources,
    )


def _block(old: Block) -> model.Block:
    return model.Block(old.arguments, tuple(map(_step, old.steps)), old.results)


def _step(old: Launch | While | Case) -> model.Step:
    if isinstance(old, Launch):
        return model.Launch(old.program, old.inputs, old.outputs, old.in_place)
    if isinstance(old, Case):
        return model.Case(old.index, old.outputs, tuple(map(_block, old.branches)))
    condition = None if old.condition is None else _block(old.condition)
    return model.While(old.initial, old.outputs, _block(old.body), condition, old.trips)
