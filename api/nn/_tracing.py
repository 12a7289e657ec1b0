"""Records ops as a graph. An eager op is a graph of one step, and `jit` makes longer ones."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp

from ttc.hardware.formats import FIDELITIES
from ttc.nn._device import Device
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._memory import MemoryConfig, completed
from ttc.nn._tensor import TRACING, Tensor
from ttc.runtime.errors import InvalidInputError, UnsupportedError

MESH_AXES = ("rows", "columns")


def computed_as(dtype: DataType) -> DataType:
    return DataType.BFLOAT16 if dtype in BLOCK_FLOATS else dtype


def array_type(dtype: DataType) -> Any:
    return jnp.dtype(computed_as(dtype).value)


@dataclass(frozen=True)
class Spec:
    """All of a tensor but its data."""

    shape: tuple[int, ...]
    dtype: DataType
    layout: Layout
    config: MemoryConfig

    @staticmethod
    def of(tensor: Tensor) -> "Spec":
        return Spec(tuple(tensor.shape), tensor.dtype, tensor.layout, tensor._config)

    def checked(self) -> "Spec":
        if not isinstance(self.config, MemoryConfig):
            raise InvalidInputError(f"expected a MemoryConfig, not {self.config!r}")
        if self.dtype in BLOCK_FLOATS and self.layout is not Layout.TILE:
            raise InvalidInputError(f"{self.dtype.value} needs TILE_LAYOUT")
        if self.dtype is DataType.UINT8:
            raise UnsupportedError("uint8 tensors can be stored, but no op takes or gives them")
        return self

    def allocate(self, device: Device) -> Tensor:
        tensor = Tensor._blank(self.shape, self.dtype, self.layout)
        tensor._allocate(device, self.config)
        return tensor


@dataclass(frozen=True)
class Step:
    jaxpr: Any
    inputs: tuple[int, ...]
    outputs: dict[int, Spec]
    widens: bool
    must_round: bool


class Graph:
    """Values have numbers. A tensor names one, and another after an op has written to it."""

    def __init__(self) -> None:
        self.device: Device | None = None
        self.steps: list[Step] = []
        self.inputs: dict[int, Tensor] = {}
        """By value: a stand-in for an argument, or a tensor that the function found for itself."""
        self.freed: list[Tensor] = []
        self.fidelities: set[str] = set()
        self.grid: tuple[int, int] | None = None
        self.mesh_shape: Sequence[int] | None = None
        """That of the device, if an op has asked which chip it is on, or for what others have."""
        self._values: dict[int, tuple[Tensor, int]] = {}
        self._count = 0

    def use(self, device: Device) -> None:
        device._open  # noqa: B018
        if self.device not in (None, device):
            raise InvalidInputError("the tensors are on different devices")
        self.device = device

    def _new_value(self) -> int:
        self._count += 1
        return self._count - 1

    def stand_in(self, spec: Spec, value: int) -> Tensor:
        assert self.device is not None
        config = completed(spec.checked().config, spec.shape, spec.layout, self.device._card.grid)
        return self._traced(Tensor._blank(spec.shape, spec.dtype, spec.layout), config, value)

    def _traced(self, tensor: Tensor, config: MemoryConfig, value: int) -> Tensor:
        tensor._device, tensor._config, tensor._is_traced = self.device, config, True
        self._values[id(tensor)] = tensor, value
        return tensor

    def start_as(self, tensor: Tensor, original: Tensor) -> None:
        """Make `tensor` a copy of `original`, anew at each call."""
        self._traced(tensor, Spec.of(original).checked().config, self.value_of(original))

    def argument(self, tensor: Tensor) -> Tensor:
        self.use(tensor._on_device)
        value = self._new_value()
        self.inputs[value] = self.stand_in(Spec.of(tensor), value)
        return self.inputs[value]

    def value_of(self, tensor: Tensor) -> int:
        if any(tensor is freed for freed in self.freed):
            raise InvalidInputError("the tensor is deallocated")
        if id(tensor) not in self._values:
            tensor._stored  # noqa: B018
            self.use(tensor._on_device)
            self.inputs[value := self._new_value()] = tensor
            self._values[id(tensor)] = tensor, value
        return self._values[id(tensor)][1]

    def latest(self, tensor: Tensor) -> int:
        return self._values[id(tensor)][1]

    def has_written(self, tensor: Tensor) -> bool:
        """Whether an op has written to a real tensor, whose memory does not show that yet."""
        return any(
            self.latest(whole) != value and any(part is tensor for part in whole._shards or [whole])
            for value, whole in self.inputs.items()
        )

    def overwrite(self, tensor: Tensor, source: Tensor) -> Tensor:
        if tensor.shape != source.shape:
            raise InvalidInputError(
                f"a result of {list(source.shape)} does not fit a tensor of {list(tensor.shape)}"
            )
        self.value_of(tensor)
        self._values[id(tensor)] = tensor, self.value_of(source)
        return tensor

    def record(
        self,
        function: Callable[..., Sequence[jax.Array]],
        tensors: Sequence[Tensor],
        specs: Callable[[Sequence[Any]], Sequence[Spec]],
        widens: bool = False,
        must_round: bool = True,
    ) -> list[Tensor]:
        """Add a JAX function of `tensors`. `specs` says how results of given types are stored.

        With `widens` it gets floats as float32. Without `must_round`, the one op that takes a
        result may get it as it was computed.
        """
        inputs = tuple(map(self.value_of, tensors))
        dtypes = (DataType.FLOAT32 if widens and t.dtype.is_float else t.dtype for t in tensors)
        types = map(
            jax.ShapeDtypeStruct, (tuple(t.shape) for t in tensors), map(array_type, dtypes)
        )
        chosen: list[Spec] = []

        def stored(*arrays: jax.Array) -> list[jax.Array]:
            results = [jnp.asarray(result) for result in function(*arrays)]
            chosen.extend(specs(results))
            return results

        axes = list(zip(MESH_AXES, getattr(self.device, "shape", ()), strict=False))
        jaxpr = jax.make_jaxpr(stored, axis_env=axes)(*types)
        outputs = tuple(self._new_value() for _ in chosen)
        self.steps.append(
            Step(jaxpr, inputs, dict(zip(outputs, chosen, strict=True)), widens, must_round)
        )
        return list(map(self.stand_in, chosen, outputs))

    def converted(self, tensor: Tensor, **changes: Any) -> Tensor:
        """The same values, stored in another way. `None` keeps what the tensor has."""
        spec = replace(Spec.of(tensor), **{k: v for k, v in changes.items() if v is not None})
        if spec.dtype is tensor.dtype:
            return self.stand_in(spec, self.value_of(tensor))
        return self.record(lambda x: [x], [tensor], lambda _: [spec])[0]

    @property
    def fidelity(self) -> str | None:
        """A program has one, so a graph takes the highest that any of its products asks for."""
        return max(self.fidelities, key=FIDELITIES.__getitem__, default=None)

    @property
    def transposes(self) -> bool:
        """Whether an op moves the last dimension, which in rows goes an element at a time."""
        equations = (each for step in self.steps for each in step.jaxpr.eqns)
        orders = (each.params["permutation"] for each in equations if "permutation" in each.params)
        return any(order[-1] != len(order) - 1 for order in orders)

    def evaluate(self, values: dict[int, Any], wanted: Sequence[int]) -> list[jax.Array]:
        """From the arrays of the inputs to those of `wanted`."""
        uses = Counter([*wanted, *(value for step in self.steps for value in set(step.inputs))])
        # These stay in the registers of one program, where rounding them would only take time.
        passing = {v for step in self.steps if step.widens for v in step.inputs if uses[v] == 1}
        for step in self.steps:
            pairs = zip(step.inputs, step.jaxpr.in_avals, strict=True)
            arrays = [values[value].astype(type.dtype) for value, type in pairs]
            results = jax.core.eval_jaxpr(step.jaxpr.jaxpr, step.jaxpr.consts, *arrays)
            for (value, spec), result in zip(step.outputs.items(), results, strict=True):
                stays = value in passing and not step.must_round and spec.dtype.is_float
                values[value] = result if stays else result.astype(array_type(spec.dtype))
        return [values[value] for value in wanted]


def current() -> Graph:
    graph = TRACING.get()
    assert isinstance(graph, Graph)
    return graph
