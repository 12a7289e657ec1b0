"""A compiled model: its programs, and the steps that launch them.

Steps name tensors by their position in `Model.tensors`. Each is defined once, by a step, as an
argument of a block or as a constant, and is visible in nested blocks.
"""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal

from ttc.hardware.paging import Paging
from ttc.runtime.program import MeshProgram, Pages, Program

OF_MESHES = {"of_meshes": True}
"""Marks a field that a file leaves out when it is None, as it is in a model for one chip."""


@dataclass(frozen=True)
class Tensor:
    """The type of a buffer on the card. `layout.py` describes its pages."""

    dtype: str
    """One of i1, i32, ui32, i64, ui64, bf16, f32 and f64."""
    shape: tuple[int, ...]
    layout: str
    """"tiled" or "row_major"."""
    block_format: str | None = None
    """"bfloat8_b" or "bfloat4_b", if its tiles are stored so."""
    l1_grid: tuple[int, int] | None = None
    """The cores whose L1 holds its pages, dealt out in reading order, if it is not in DRAM."""
    l1_shard: int = 1
    """How many pages in a row go to one core."""
    l1_offset: int = 0
    """Where it starts in the part of L1 that the model's tensors share."""
    narrow: str | None = None
    """"uint8", "int8", "uint16" or "int16", if its integers are stored as those."""
    l1_shard_width: int = 0
    """If a shard is a block of tiles, its columns. Blocks lie on the grid as in the tensor."""
    name: str = ""
    """For a constant, that of the bound matrix which it was made from."""
    paging: Paging | None = field(default=None, repr=False, metadata=OF_MESHES)
    """Where its bytes are instead of DRAM's pages, if it is a tensor of `ttc.nn`."""

    @property
    def cores(self) -> tuple[int, int] | None:
        """The grid whose L1 holds it."""
        return self.paging.l1_grid if self.paging else self.l1_grid


@dataclass(frozen=True)
class Sharding:
    """Which part of a whole array each partition holds. What lies beyond the array is padding."""

    shape: tuple[int, ...]
    """Of a shard. It lacks the array's first dimension if each device has a whole row of that."""
    starts: tuple[tuple[int, ...], ...]
    """The index of each partition's first element."""


@dataclass(frozen=True)
class TensorSpec:
    """An argument or a result, as the caller sees it.

    It takes one tensor of the main block, or two if it is complex, or none if it is a token.
    """

    name: str
    dtype: str
    """The name of a NumPy or ml_dtypes type, or "token"."""
    shape: tuple[int, ...]
    donated: bool = False
    """The caller gives the argument up, so launches may overwrite it."""
    sharding: Sharding | None = field(default=None, repr=False, metadata=OF_MESHES)

    @property
    def type(self) -> str:
        return f"{self.dtype}{list(self.shape)}"


@dataclass(frozen=True)
class Weight:
    """An argument of the source module that became a constant. Only `--check` reads it."""

    position: int
    spec: TensorSpec
    data: bytes


@dataclass(frozen=True)
class Parameter:
    """An argument of the source module that is a constant, whose data comes when it loads."""

    position: int
    spec: TensorSpec


@dataclass(frozen=True)
class Operation:
    """A step of a recipe. Its `operands` are earlier ones."""

    kind: Literal["parameter", "data", "view", "map", "einsum"]
    dtype: str
    shape: tuple[int, ...]
    operands: tuple[int, ...] = ()
    """For a view, its source and its fill."""
    text: str = ""
    """A map's function, or an einsum's letters."""
    numbers: tuple[int, ...] = ()
    """Which parameter it is."""
    index: tuple[str, ...] = ()
    guard: tuple[str, ...] = ()
    """A view takes its source at `index` where no guard is negative."""
    data: bytes = b""
    """All of its elements, or one that stands for them all."""


@dataclass(frozen=True)
class Recipe:
    """How a constant is made from parameters: it is the result of the last operation."""

    tensor: int
    operations: tuple[Operation, ...]
    bits: int = 0
    """The significant bits to which it is rounded, if any."""


@dataclass(frozen=True)
class Origin:
    """The op of the user's program that a launch is put down to."""

    source: str
    """Its name and its line."""
    scope: str = ""
    """The modules that it lies in, outermost first, with slashes between."""


@dataclass(frozen=True)
class Launch:
    """The program's buffers are `inputs`, then those `outputs` that are new.

    The first `in_place` inputs are overwritten and become the first outputs. Nothing reads them
    afterwards, and they are never constants, or arguments of the model that were not donated.
    """

    program: int
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]
    in_place: int = 0
    origins: tuple[tuple[Origin, int], ...] = ()
    """Each with its share of the launch, which the compiler estimates if there are several."""
    mesh_program: int | None = None
    """The stage of a pipeline that joins it to other chips. It takes the same buffers, and all
    partitions must reach it together."""
    received: tuple[int, ...] = ()
    """The new outputs that other chips write, and that so have one address on all."""


@dataclass(frozen=True)
class While:
    """Runs `body` either `trips` times or while `condition` gives true."""

    initial: tuple[int, ...]
    outputs: tuple[int, ...]
    body: "Block"
    condition: "Block | None" = None
    trips: int = 0


@dataclass(frozen=True)
class Case:
    """Runs the branch that the i32 at `index` names, or the last if there is no such branch."""

    index: int
    outputs: tuple[int, ...]
    branches: tuple["Block", ...]


@dataclass(frozen=True)
class Host:
    """Calls the Python function that was given to the launcher under `key`."""

    key: str
    inputs: tuple[int, ...]
    outputs: tuple[int, ...]


@dataclass(frozen=True)
class Collective:
    """Launches one of the mesh's programs, from one input to one new output on each partition."""

    program: int
    groups: tuple[tuple[int, ...], ...]
    """The partitions that must reach it together."""
    inputs: tuple[int]
    outputs: tuple[int]
    overlaps: bool = False
    """Whether the next step is a launch on other cores, and the two run as one program."""
    origins: tuple[tuple[Origin, int], ...] = ()


Step = Launch | While | Case | Host | Collective


@dataclass(frozen=True)
class Block:
    arguments: tuple[int, ...]
    steps: tuple[Step, ...]
    results: tuple[int, ...]

    def walk(self) -> Iterator[Step]:
        """Every step, those of nested blocks included."""
        for step in self.steps:
            yield step
            for block in blocks_of(step):
                yield from block.walk()


def blocks_of(step: Step) -> tuple[Block, ...]:
    if isinstance(step, While):
        return (step.body,) if step.condition is None else (step.condition, step.body)
    return step.branches if isinstance(step, Case) else ()


def inputs_of(step: Step) -> tuple[int, ...]:
    """What a step reads itself, apart from what its blocks read."""
    if isinstance(step, While):
        return step.initial
    return (step.index,) if isinstance(step, Case) else step.inputs


@dataclass(frozen=True)
class Options:
    target: str = "p150"
    opt_level: int = 2
    precision: str = "default"
    fidelity: str | None = None
    weight_dtype: str | None = None
    activation_dtype: str | None = None
    patterns: tuple[tuple[str, str, str], ...] = ()
    """An option, a glob on weights' names, and the value that the option has for those."""
    data_parallel: str | None = field(default=None, metadata=OF_MESHES)
    """"auto", or the arguments to split along their batch, with commas between them."""
    spatial: bool = True
    """Whether neighbouring programs may run as one pipeline."""


@dataclass(frozen=True)
class Mesh:
    """What a model for several chips has. Each of them runs one partition, with the same steps."""

    chips: tuple[int, ...]
    """That of each partition."""
    programs: tuple[MeshProgram, ...]
    partitioned: bytes
    """The module that each partition runs, as MLIR bytecode."""
    replicas: int = 1
    """How many runs of the partitions XLA would call replicas."""
    is_data_parallel: bool = False
    """Whether its source is for one device, and ttc chose the shardings."""


@dataclass(frozen=True)
class Model:
    name: str
    options: Options
    arguments: tuple[TensorSpec, ...]
    results: tuple[TensorSpec, ...]
    tensors: tuple[Tensor, ...]
    constants: Mapping[int, Pages]
    programs: tuple[Program, ...]
    main: Block
    source: bytes
    """The StableHLO module that it was compiled from, as MLIR bytecode."""
    weights: tuple[Weight, ...] = ()
    mesh: Mesh | None = field(default=None, metadata=OF_MESHES)
    parameters: tuple[Parameter, ...] = ()
    recipes: tuple[Recipe, ...] = ()
    """Those of the constants that have no pages in `constants`."""

    @property
    def constant_names(self) -> list[int]:
        return [*self.constants, *(recipe.tensor for recipe in self.recipes)]

    @property
    def chips(self) -> int:
        return len(self.mesh.chips) if self.mesh else 1

    @property
    def has_host_steps(self) -> bool:
        return any(isinstance(step, Host) for step in self.main.walk())

    @property
    def is_traceable(self) -> bool:
        """Whether every run makes the same launches, with nothing for the host to read between."""
        return all(
            isinstance(step, Launch | Collective)
            or (isinstance(step, While) and step.condition is None)
            for step in self.main.walk()
        )
