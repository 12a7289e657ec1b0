"""A compiled stage on the simulated chips, whose arguments and results can stay there."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from typing import Any

import numpy as np

from ttc import profiling
from ttc.runtime import estimate, layout, loaded
from ttc.runtime.layout import Array
from ttc.runtime.loaded import OnCard
from ttc.runtime.model import Options
from ttc.runtime.parameters import Constants, Store
from ttc.runtime.program import Buffer, Device, Program
from ttc.runtime.recipes import Source
from ttc.runtime.reports import Report
from ttc.runtime.simulator import Simulator
from ttc.zoo.stages import Stage


class Mode(Enum):
    MATH = auto()
    TIMING = auto()
    """The tile math is skipped, and no weight is read."""
    ESTIMATE = auto()
    """Also, between collectives the first chip's time stands for that of all."""


@dataclass(frozen=True)
class _OnFirstChip(profiling.Recorder):
    def __call__(
        self, device: Device, program: Program, buffers: Sequence[Buffer], args: Sequence[int]
    ) -> None:
        assert isinstance(device, Simulator)
        if device.chip == 0:
            super().__call__(device, program, buffers, args)
        else:
            for report in self.reports:
                report._add(replace(report.programs[-1], chip=device.chip), program)


class LoadedStage:
    def __init__(self, stage: Stage, options: Options) -> None:
        start = time.perf_counter()
        self.stage, self.model = stage, stage.compile(options)
        self.compile_seconds = time.perf_counter() - start
        self._loaded = loaded.Loaded(self.model)
        self._parts = self._loaded.parts
        self._timed = estimate.float_programs(self.model)

    @property
    def scalar_programs(self) -> list[str]:
        return [program.name for program in self.model.programs if program.scalar]

    def sources(self, names: Sequence[str] | None = None) -> list[Source]:
        """The stage's own weights, or others of the same shapes."""
        return [self.stage.model.parameters[name] for name in names or self.stage.names]

    def load(
        self, store: Store, names: Sequence[str] | None = None, read: bool = True
    ) -> Constants:
        return store.load(self._parts, self.model, self.sources(names), read)

    def upload(self, arrays: Sequence[Any], first: int = 0) -> list[OnCard]:
        """The arguments from position `first` on."""
        return [self._loaded.upload(n, np.asarray(x)) for n, x in enumerate(arrays, first)]

    def empty(self, position: int, zeros: bool) -> OnCard:
        """Room for an argument."""
        name = self.model.main.arguments[position]
        tensor = self.model.tensors[name]
        sizes = layout.page_count(tensor), layout.page_bytes(tensor)
        return [[p.zeros(name) if zeros else p.device.allocate(*sizes) for p in self._parts]]

    def download(self, position: int, tensor: OnCard) -> Array:
        return self._loaded.download(position, tensor)

    def execute(
        self, constants: Constants, tensors: Sequence[OnCard], report: Report, mode: Mode
    ) -> list[OnCard]:
        skipped = () if mode is Mode.MATH else self._timed
        recorder = profiling.recorder(report, without_math=skipped, model=self.model)
        recorder = _OnFirstChip(**vars(recorder)) if mode is Mode.ESTIMATE else recorder
        return self._loaded.execute(constants, tensors, recorder)

    def run(self, arrays: Sequence[Any], report: Report, math: bool = True) -> list[Array]:
        constants, mode = self.load(Store(), read=math), Mode.MATH if math else Mode.TIMING
        results = self.execute(constants, self.upload(arrays), report, mode)
        return [self.download(*pair) for pair in enumerate(results)]
