"""Warns when a model's results would be different had the card not lost a NaN.

The engine notes every NaN that a unit loses, but most are in padding. So such a launch is run again
on units that keep NaN, and a tensor whose real elements then differ gets a shadow. Launches that
read it are run on the shadow too. The warning comes if one reaches a result, a branch or the host.
"""

import sys
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from types import FrameType

import numpy as np

from ttc.runtime import _engine, blocks, layout
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.launcher import HostFunction, L1Part, Launcher, LaunchFunction
from ttc.runtime.layout import Array
from ttc.runtime.model import Launch, Model, Tensor
from ttc.runtime.program import Buffer, Pages, Program
from ttc.runtime.simulator import L1Buffer, Losses, Simulator

_PRODUCTS = ("stablehlo.dot", "stablehlo.convolution")
_MOST_NAMED = 4
_LIBRARIES = ("ttc", "jax", "jaxlib", "torch", "contextlib")

_Key = tuple[int, bool, int]


@dataclass(frozen=True)
class _Culprit:
    sources: tuple[str, ...]
    is_product: bool


@dataclass(frozen=True)
class _Shadow:
    """What a buffer would hold if no NaN had been lost."""

    pages: Pages
    culprits: tuple[_Culprit, ...]


@dataclass
class _Run:
    shadows: dict[_Key, _Shadow] = field(default_factory=dict)
    is_watched: bool = True


_run = ContextVar[_Run | None]("run", default=None)


@contextmanager
def watching() -> Iterator[None]:
    """One run, on however many chips."""
    token = _run.set(_Run())
    try:
        yield
    finally:
        _run.reset(token)


def _storage(tensor: Tensor, buffer: Buffer) -> Buffer:
    """As the simulator can read and write it."""
    if not isinstance(buffer, L1Part):
        return buffer
    assert isinstance(buffer.whole, L1Buffer)
    return buffer.whole.part(buffer.offset, layout.l1_bytes(tensor))


def _elements(tensor: Tensor, pages: Pages) -> Array:
    """The bits of the real elements, with all NaNs alike."""
    values = blocks.from_pages(tensor, layout.from_buffer(tensor, pages))
    bits = values.view(f"u{values.itemsize}")
    is_nan = bits & 0x7FFF > 0x7F80 if tensor.dtype == "bf16" else values != values
    return np.where(is_nan, np.iinfo(bits.dtype).max, bits)


def _differ(tensor: Tensor, ours: Pages, theirs: Pages) -> bool:
    if np.array_equal(ours, theirs):
        return False
    return not np.array_equal(_elements(tensor, ours), _elements(tensor, theirs))


def _is_new(patterns: Mapping[int, int], harmless: Mapping[int, int]) -> bool:
    return any(tiles > harmless.get(pattern, 0) for pattern, tiles in patterns.items())


def _culprit(program: Program, in_product: bool) -> _Culprit:
    products = tuple(source for source in program.sources if source.startswith(_PRODUCTS))
    if in_product and products:
        return _Culprit(products, True)
    return _Culprit(program.sources or (program.name,), in_product)


def warn(message: str) -> None:
    """From the line of the user's own code that has led here."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and str(frame.f_globals.get("__name__")).partition(".")[0] in _LIBRARIES:
        level, frame = level + 1, frame.f_back
    warnings.warn(message, RuntimeWarning, stacklevel=level)


def pass_on(
    tensor: Tensor,
    ends: Sequence[tuple["WatchfulLauncher", Buffer, Buffer]],
    move: Callable[[], object],
) -> None:
    """Give a collective's results their shadows. `move` runs it, between each chip's `ends`."""
    run = _run.get() or _Run()
    for part, _, output in ends:
        part._forget(output)
    given = [(part, x, s) for part, x, _ in ends if (s := run.shadows.get(part._key(x)))]
    if not given:
        return
    with ExitStack() as restoring:
        for part, source, shadow in given:
            restoring.callback(part.device.write, source, part.device.download(source))
            part.device.write(source, shadow.pages)
        move()
        kept = [part.device.download(output) for part, _, output in ends]
    move()
    culprits = tuple(dict.fromkeys(each for *_, shadow in given for each in shadow.culprits))
    for (part, _, output), pages in zip(ends, kept, strict=True):
        if _differ(tensor, part.device.download(output), pages):
            run.shadows[part._key(output)] = _Shadow(pages, culprits)


class WatchfulLauncher(Launcher):
    """A model on the simulator. It warns once, and from then on costs nothing."""

    device: Simulator

    def __init__(
        self, model: Model, device: Simulator, host: Mapping[str, HostFunction] | None = None
    ) -> None:
        super().__init__(model, device, host)
        self._has_warned = False
        self._harmless: dict[int, Losses] = {}
        """What each program has been seen to lose, in the shape of padding, to no effect."""

    def advice(self) -> str:
        if self.model.options.precision == "highest":
            return 'Even precision="highest" cannot keep it there'
        return 'Compile with precision="highest" to keep it'

    def execute(self, buffers: list[Buffer], launch: LaunchFunction | None = None) -> list[Buffer]:
        with watching():
            results = super().execute(buffers, launch)
            self.expose(results)
        return results

    def _key(self, buffer: Buffer) -> _Key:
        return id(self.device), isinstance(buffer, L1Part | L1Buffer), buffer.buffer_address()

    def _forget(self, buffer: Buffer) -> None:
        """It is new, and no launch of this chip has written it."""
        if run := _run.get():
            run.shadows.pop(self._key(buffer), None)

    def download(self, name: int, buffer: Buffer) -> Array:
        self.expose([buffer])
        return super().download(name, buffer)

    def scalar(self, buffers: list[Buffer]) -> int:
        self.expose(buffers)
        return super().scalar(buffers)

    def upload(self, name: int, array: Array) -> Buffer:
        buffer = super().upload(name, array)
        self._forget(buffer)
        return buffer

    def _start(
        self,
        step: Launch,
        operands: list[Buffer],
        buffers: list[Buffer],
        args: list[int],
        launch: LaunchFunction | None,
    ) -> None:
        run = _run.get()
        if run is None or not run.is_watched or self._has_warned:
            return super()._start(step, operands, buffers, args, launch)
        overwrites = step.in_place > 0 or len({*map(self._key, operands)}) < len(operands)
        # A later step of a pipeline may reuse any part of the L1 of an operand.
        overwrites |= bool(self.model.programs[step.program].stages)
        with self.device.reserved(undoable=overwrites):
            super()._start(step, operands, buffers, args, launch)
            losses = self.device.losses()
            if losses is None:
                # Without their math, tensors hold garbage from here on.
                run.is_watched = False
                run.shadows.clear()
            elif run.shadows or any(losses):
                self._follow(run, step, operands, buffers, args, losses)
        return None

    def _follow(
        self,
        run: _Run,
        step: Launch,
        operands: list[Buffer],
        buffers: list[Buffer],
        args: list[int],
        losses: Losses,
    ) -> None:
        """Give the outputs of the launch that has just ended their shadows."""
        device, program, count = self.device, self.model.programs[step.program], len(step.inputs)
        tensors = [self.model.tensors[n] for n in (*step.inputs, *step.outputs[step.in_place :])]
        stored = list(map(_storage, tensors, operands))
        shadowed = {n: s for n in range(count) if (s := run.shadows.get(self._key(operands[n])))}
        written = [*range(step.in_place), *range(count, len(operands))]
        for n in written:
            run.shadows.pop(self._key(operands[n]), None)
        harmless = self._harmless.setdefault(step.program, Losses({}, {}))
        in_products, elsewhere = map(_is_new, losses, harmless)
        if not (shadowed or in_products or elsewhere):
            return
        inherited = dict.fromkeys(each for s in shadowed.values() for each in s.culprits)
        culprits = tuple(inherited) or (_culprit(program, in_products),)
        real = {n: device.download(stored[n]) for n in {*written, *shadowed}}
        with ExitStack() as restoring:
            for n, pages in real.items():
                restoring.callback(device.write, stored[n], pages)
            device.undo()
            for n, shadow in shadowed.items():
                device.write(stored[n], shadow.pages)
            try:
                device.launch_keeping_nans(program, buffers, args)
            except DeviceFaultError:
                # A NaN has led a hand-written kernel astray, so it did make a difference.
                self._warn(culprits)
                return
            kept = {n: device.download(stored[n]) for n in written}
        changed = [n for n in written if _differ(tensors[n], real[n], kept[n])]
        run.shadows.update((self._key(operands[n]), _Shadow(kept[n], culprits)) for n in changed)
        if not (changed or shadowed):
            for patterns, known in zip(losses, harmless, strict=True):
                for pattern in patterns.keys() - {_engine.IRREGULAR}:
                    known[pattern] = max(known.get(pattern, 0), patterns[pattern])

    def expose(self, buffers: Sequence[Buffer]) -> None:
        """These leave the card, or decide what it does next."""
        if (run := _run.get()) and run.shadows:
            found = (run.shadows.get(self._key(buffer)) for buffer in buffers)
            if culprits := [each for shadow in found if shadow for each in shadow.culprits]:
                self._warn(culprits)

    def _warn(self, culprits: Sequence[_Culprit]) -> None:
        if self._has_warned:
            return
        sources = list(dict.fromkeys(source for each in culprits for source in each.sources))
        named = ", ".join(sources[:_MOST_NAMED])
        if len(sources) > _MOST_NAMED:
            named += f" and {len(sources) - _MOST_NAMED} more"
        if all(each.is_product for each in culprits):
            why = "the matrix unit has no NaN"
        else:
            why = "the matrix unit and 16-bit arithmetic have no NaN"
        warn(
            f"{self.model.name}: a NaN was lost in {'one of ' * (len(sources) > 1)}{named}, "
            f"because {why}. {self.advice()}"
        )
        self._has_warned = True
