"""`@op`: makes a TT-NN op of a JAX function, with the arguments that all ops share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ttc.nn._calls import HINTS, require
from ttc.nn._configs import OPS_OF_ACTIVATIONS, Config, GeluVariant, UnaryOpType, UnaryWithParam
from ttc.nn._descriptors import MathFidelity
from ttc.nn._formats import BLOCK_FLOATS, DataType, Layout
from ttc.nn._jit import eager
from ttc.nn._memory import DRAM_MEMORY_CONFIG, MemoryConfig
from ttc.nn._tensor import Tensor
from ttc.nn._tracing import Graph, Spec, current
from ttc.runtime.errors import InvalidInputError, UnsupportedError

Function = Callable[..., Any]
Array = Any
"""A traced JAX array, or where TT-NN allows one, a number."""
FUNCTIONS: dict[str, Function] = {}
"""The JAX function behind each op."""

_POSITIONS = {
    **dict.fromkeys(("input_tensor", "input_tensor_a", "input", "input_a", "tensor"), 0),
    **dict.fromkeys(("input_tensor_b", "input_b"), 1),
    **dict.fromkeys(("input_tensor_c", "input_c"), 2),
}
_SYNONYMS = {
    **dict.fromkeys(
        ("optional_output_tensor", "optional_tensor", "out", "output"), "output_tensor"
    ),
    "input_a_grad": "input_grad",
    "input_b_grad": "other_grad",
    "compute_config": "compute_kernel_config",
    "input_tensors": "tensors",
    **dict.fromkeys(("other_tensor", "scalar", "value", "value1", "bias"), "b"),
    "value2": "c",
    **{f"{side}s": f"slice_{side}" for side in ("start", "end", "step")},
}
_SHARED = [
    "memory_config",
    "dtype",
    "output_layout",
    "output_tensor",
    "compute_kernel_config",
    "core_grid",
    "program_config",
    "activations",
    "input_tensor_a_activations",
    "input_tensor_b_activations",
]
# These choose a cheaper and coarser way to the same result.
_HINTS = (*HINTS, "use_multicore", "fast_and_approximate_mode", "numeric_stable")


def is_float(array: Any) -> bool:
    return bool(jnp.issubdtype(array.dtype, jnp.floating))


def activated(x: Array, activations: Any) -> Array:
    """One activation or a list of them.

    Each is a name, a `UnaryOpType`, a `UnaryWithParam`, or the arguments of that as a tuple.
    """
    match activations:
        case [UnaryOpType() as kind, int() | float(), *_]:
            return activated(x, UnaryWithParam(kind, *activations[1:]))
        case [*several]:
            return functools.reduce(activated, several, x)
        case None | "":
            return x
        case UnaryWithParam(op_type=kind, params=params):
            pass
        case _:
            kind, params = activations, ()
    name = str(getattr(kind, "name", kind)).upper().removesuffix("_APPROX")
    if name not in UnaryOpType.__members__:
        raise UnsupportedError(f"there is no activation {activations!r}")
    function = FUNCTIONS[OPS_OF_ACTIVATIONS.get(name, name.lower())]
    if name == "GELU_TANH":
        return function(x, GeluVariant.Tanh)
    # The parameters of these only ask for an approximation.
    if name == "GELU" or len(inspect.signature(function).parameters) == 1:
        return function(x)
    return function(x, *params)


def _whole(value: Any, dtype: DataType) -> Any:
    """Beside integer tensors 2.0 is 2, or they would pass through float32."""
    if not isinstance(value, float | np.floating) or not value.is_integer():
        return value
    limits = np.iinfo(dtype.value)
    return int(value) if limits.min <= int(value) <= min(limits.max, 2**31 - 1) else value


@dataclass(frozen=True)
class Definition:
    function: Function
    widens: bool = True
    """Floats reach it as float32, and its result is rounded once."""
    like: Sequence[str] = ()
    """The parameters whose first tensor the result takes after. By default, all of them."""
    hints: Sequence[str] = ()
    layout: Layout | None = None
    dtype: DataType | None = None
    config: MemoryConfig | None = None
    multiplies: bool = False
    in_place: bool = False
    outputs: Sequence[str] = ()
    """The arguments that may give a tensor for each of its results. A result may be None."""

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        arguments, shared = self._bind(args, kwargs)
        leaves, tree = jax.tree.flatten(list(arguments.values()))
        tensors = [leaf for leaf in leaves if isinstance(leaf, Tensor)]
        require(tensors, "expected a tensor")
        models = jax.tree.leaves([arguments.get(name) for name in self.like])
        model = next(leaf for leaf in (*models, *tensors) if isinstance(leaf, Tensor))
        if not model.dtype.is_float:
            leaves = [_whole(leaf, model.dtype) for leaf in leaves]
        together = None if "output_tensor" in self.outputs else shared.get("output_tensor")
        in_place = self.in_place or getattr(shared.get("program_config"), "inplace", False)
        whole = jax.tree.leaves(tensors[0] if in_place else together)
        targets = whole or [(arguments | shared).get(name) for name in self.outputs]
        require(all(isinstance(t, Tensor | None) for t in targets), "an output must be a tensor")
        graph, trees, places = current(), [], list[int]()
        self._configure(graph, shared)

        def function(*arrays: Array) -> list[Array]:
            given = iter(arrays)
            values = tree.unflatten([next(given) if isinstance(x, Tensor) else x for x in leaves])
            for position, side in enumerate("ab"[: len(values)]):
                if activations := shared.get(f"input_tensor_{side}_activations"):
                    values[position] = activated(values[position], activations)
            made = self.function(**dict(zip(arguments, values, strict=True)))
            results, shape = jax.tree.flatten(made)
            trees.append(shape)
            every = jax.tree.leaves(made, lambda result: result is None)
            places.extend(n for n, result in enumerate(every) if result is not None)
            fused = getattr(shared.get("program_config"), "fused_activation", None)
            return [activated(activated(r, fused), shared.get("activations")) for r in results]

        def specs(results: Sequence[Array]) -> list[Spec]:
            require(len(whole) in (0, len(results)), f"there are {len(results)} results")
            return list(map(spec, results, places))

        def target(place: int) -> Tensor | None:
            return targets[place] if place < len(targets) else None

        def spec(result: Array, place: int) -> Spec:
            if (given := target(place)) is None:
                own = place < len(self.outputs) and shared.get(
                    f"{self.outputs[place]}_memory_config"
                )
                return self._spec(result, model, shared | {"memory_config": own} if own else shared)
            require(shared.get("dtype") in (None, given.dtype), "dtype is not the output's")
            return Spec(result.shape, given.dtype, given.layout, given.memory_config())

        try:
            results = graph.record(function, tensors, specs, self.widens, "dtype" in shared)
        except (TypeError, ValueError, IndexError, AttributeError, ArithmeticError) as error:
            shapes = ", ".join(str(list(tensor.shape)) for tensor in tensors)
            reason = str(error).strip().partition("\n")[0]
            raise InvalidInputError(f"{reason} (the tensors are {shapes})") from None
        pairs = zip(map(target, places), results, strict=True)
        return trees[0].unflatten([r if t is None else graph.overwrite(t, r) for t, r in pairs])

    def _bind(self, args: Any, kwargs: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
        signature, own, shared = inspect.signature(self.function), {}, {}
        operands = [name for name in signature.parameters if name != "grad_tensor"]
        for given, value in kwargs.items():
            name = given if given in signature.parameters else _SYNONYMS.get(given, given)
            if name in signature.parameters:
                own[name] = value
            elif _POSITIONS.get(name, len(operands)) < len(operands):
                own[operands[_POSITIONS[name]]] = value
            elif name in _SHARED or name.removesuffix("_memory_config") in self.outputs:
                shared[name] = value
            elif value is not None and name not in (*_HINTS, *self.hints):
                raise UnsupportedError(f"the argument {given} is not supported")
        try:
            bound = signature.bind(*args, **own)
        except TypeError as error:
            raise InvalidInputError(str(error)) from None
        bound.apply_defaults()
        return dict(bound.arguments), shared

    def _configure(self, graph: Graph, shared: dict[str, Any]) -> None:
        for name in ("compute_kernel_config", "program_config"):
            given = shared.get(name)
            require(isinstance(given, Config | None), f"{name} must be a config, not {given!r}")
        if self.multiplies:
            fidelity = getattr(shared.get("compute_kernel_config"), "math_fidelity", None)
            require(isinstance(fidelity, MathFidelity | None), f"{fidelity!r} is no MathFidelity")
            graph.fidelities.add(fidelity.name.lower() if fidelity else "hifi4")
        grid = getattr(shared.get("program_config"), "compute_with_storage_grid_size", None)
        if (grid := shared.get("core_grid") or grid) is not None:
            sides = (grid.x, grid.y) if hasattr(grid, "x") else grid
            is_pair = isinstance(sides, tuple | list) and len(sides) == 2
            require(is_pair, f"expected a CoreGrid, not {grid!r}")
            graph.grid = tuple(sides)

    def _spec(self, result: Array, model: Tensor, shared: dict[str, Any]) -> Spec:
        if result.dtype == bool or (is_float(result) and model.dtype.is_float):
            dtype = model.dtype
        else:
            name = "float32" if is_float(result) else result.dtype.name.replace("64", "32")
            dtype = DataType(name)
        dtype = shared.get("dtype") or self.dtype or dtype
        layout = shared.get("output_layout") or self.layout or model.layout
        if getattr(shared.get("program_config"), "untilize_out", False):
            layout = Layout.ROW_MAJOR
        if dtype in BLOCK_FLOATS and layout is not Layout.TILE and not shared.get("dtype"):
            dtype = DataType.BFLOAT16
        config = model.memory_config()
        if config.is_sharded() and (result.shape, layout) != (model.shape, model.layout):
            config = DRAM_MEMORY_CONFIG
        return Spec(
            result.shape, dtype, layout, shared.get("memory_config") or self.config or config
        )


def define(name: str, function: Function, **options: Any) -> Function:
    FUNCTIONS[name] = function
    definition = Definition(function, **options)
    return eager(functools.wraps(function)(lambda *a, **k: definition(*a, **k)), name)


def op(**options: Any) -> Callable[[Function], Function]:
    return lambda function: define(function.__name__, function, **options)
