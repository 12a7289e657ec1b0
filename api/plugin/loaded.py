"""A model on the backend's chips, which takes and gives JAX's arrays."""

from collections import Counter
from collections.abc import Container, Iterator, Sequence

from ttc import profiling
from ttc.hardware.systems import SYSTEMS
from ttc.plugin import abi, callbacks, store
from ttc.plugin.arrays import ArrayType, DeviceArray, array_type
from ttc.plugin.client import Chip
from ttc.runtime import estimate, layout, shards
from ttc.runtime.errors import InvalidInputError
from ttc.runtime.launcher import Launcher
from ttc.runtime.locks import cached_property
from ttc.runtime.lost_nans import WatchfulLauncher
from ttc.runtime.mesh_launcher import MeshLauncher, launcher_for, parts_of
from ttc.runtime.model import Model, Tensor, TensorSpec
from ttc.runtime.program import Buffer, Device

Arrays = Sequence[DeviceArray]
"""The arguments or the results on one device."""


class Loaded:
    """Stands for both of PJRT's kinds of executable."""

    def __init__(self, chips: Sequence[Chip], model: Model) -> None:
        """`chips` are the devices that JAX gave it. One that ttc has split runs on others too."""
        self.chips = chips
        self.model = model
        self.memory = abi.Memory()
        self.replicas = model.mesh.replicas if model.mesh else 1
        is_sharded = len(chips) > 1
        self.program = model.mesh.partitioned if model.mesh and is_sharded else model.source
        self._arguments = [shards.local(s) if is_sharded else s for s in model.arguments]
        self.results = [_type_of(shards.local(s) if is_sharded else s) for s in model.results]
        self._callbacks = callbacks.used_by(model)
        store.save_if_asked(model)

    @cached_property
    def _launcher(self) -> WatchfulLauncher | MeshLauncher:
        # A compiler option may name another target than the backend's.
        chip = self.chips[0].id % SYSTEMS[self.model.options.target].chips
        return launcher_for(self.model, self._callbacks, chip)

    @cached_property
    def cost(self) -> estimate.Cost:
        return estimate.cost(self._launcher)

    def unload(self) -> None:
        vars(self).pop("_launcher", None)

    def run(self, arguments: Sequence[Arrays], kept: Container[int]) -> Sequence[Arrays]:
        """Donated arguments are deleted, except those at the positions in `kept`."""
        self._check(arguments)
        launcher, recorder = self._launcher, profiling.recorder(model=self.model)
        parts = parts_of(launcher)
        if len(parts) > len(arguments):
            given = zip(self._arguments, arguments[0], strict=True)
            whole = [array.read() for spec, array in given if spec.dtype != "token"]
            self._donate(arguments, kept)
            return [list(self._uploaded(iter(launcher.run(whole, recorder))))]
        buffers = [list(self._unwrap(*pair, kept)) for pair in zip(parts, arguments, strict=True)]
        self._donate(arguments, kept)
        if isinstance(launcher, MeshLauncher):
            tensors = [dict(enumerate(each)) for each in zip(*buffers, strict=True)]
            buffers.clear()
            made = launcher.execute(tensors, recorder)
            outputs = [[tensor[n] for tensor in made] for n in range(len(parts))]
        else:
            outputs = [launcher.execute(buffers.pop(), recorder)]
        results = [list(self._wrap(*each)) for each in zip(parts, self.chips, outputs, strict=True)]
        for part, taken, own in zip(parts, arguments, results, strict=True):
            _note_sharing(part, [*taken, *own])
        return results

    def _check(self, arguments: Sequence[Arrays]) -> None:
        name, count = self.model.name, len(self._arguments)
        if len(arguments) != len(self.chips):
            raise InvalidInputError(
                f"{name} runs on {len(self.chips)} devices, not {len(arguments)}"
            )
        for own in arguments:
            if len(own) != count:
                raise InvalidInputError(f"{name} takes {count} arguments, not {len(own)}")
            for spec, kind in zip(self._arguments, (array.type for array in own), strict=True):
                if spec.dtype != "token" and (spec.dtype, spec.shape) != (kind.dtype, kind.shape):
                    found = f"{kind.dtype}{list(kind.shape)}"
                    raise InvalidInputError(f"{name} takes {spec.type}, but got {found}")

    def _donate(self, arguments: Sequence[Arrays], kept: Container[int]) -> None:
        for position, spec in enumerate(self._arguments):
            if spec.donated and position not in kept:
                for own in arguments:
                    own[position].delete()

    def _unwrap(self, part: Launcher, arguments: Arrays, kept: Container[int]) -> Iterator[Buffer]:
        wanted = (self.model.tensors[name] for name in self.model.main.arguments)
        uses = Counter(arguments)
        for position, (spec, array) in enumerate(zip(self._arguments, arguments, strict=True)):
            if spec.dtype == "token":
                continue
            must_copy = spec.donated and (array.shared or uses[array] > 1 or position in kept)
            buffers = array.copies() if must_copy else array.buffers()
            for tensor, buffer in zip(array.type.tensors, buffers, strict=True):
                yield _move(buffer, array.chip.device, tensor, part.device, next(wanted))

    def _wrap(self, part: Launcher, chip: Chip, buffers: list[Buffer]) -> Iterator[DeviceArray]:
        model = self.model
        outputs = zip(model.main.results, buffers, strict=True)
        for spec, kind in zip(model.results, self.results, strict=True):
            if spec.dtype == "token":
                yield _token(chip, kind)
                continue
            parts = [
                _move(buffer, part.device, model.tensors[name], chip.device, tensor)
                for tensor, (name, buffer) in zip(kind.tensors, outputs, strict=False)
            ]
            yield DeviceArray(chip, kind, parts)

    def _uploaded(self, outputs: Iterator[layout.Array]) -> Iterator[DeviceArray]:
        [chip] = self.chips
        for spec, kind in zip(self.model.results, self.results, strict=True):
            yield (
                _token(chip, kind)
                if spec.dtype == "token"
                else DeviceArray.of(chip, kind, next(outputs))
            )


def _type_of(spec: TensorSpec) -> ArrayType:
    """JAX holds a token as an empty array."""
    return array_type(*(("bool", (0,)) if spec.dtype == "token" else (spec.dtype, spec.shape)))


def _token(chip: Chip, kind: ArrayType) -> DeviceArray:
    return DeviceArray(chip, kind, [chip.device.allocate(1, layout.page_bytes(kind.tensors[0]))])


def _note_sharing(launcher: Launcher, arrays: Arrays) -> None:
    owners: dict[int, DeviceArray] = {}
    for array in arrays:
        for part in array.parts or ():
            if launcher.is_constant(part):
                array.shared = True
            elif id(part) in owners:
                array.shared = owners[id(part)].shared = True
            owners[id(part)] = array


def _move(buffer: Buffer, source: Device, held: Tensor, target: Device, wanted: Tensor) -> Buffer:
    """A program for another card than the backend's gets its arrays through the host."""
    if source is target and held.layout == wanted.layout:
        return buffer
    return target.upload(layout.to_pages(wanted, layout.from_pages(held, source.download(buffer))))
