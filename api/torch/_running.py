"""Compiles a graph that Dynamo captured, once for each set of shapes and parameters."""

import warnings
from collections import OrderedDict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any

import jax
import numpy as np
import torch
from torch._dynamo.symbolic_convert import InstructionTranslator
from torch._dynamo.utils import graph_break_reasons
from torch.export.graph_signature import InputKind, OutputKind

import ttc
from ttc import effects
from ttc.executable import compile_model
from ttc.failures import as_errors
from ttc.options import applied
from ttc.runtime import specs
from ttc.runtime.layout import Array
from ttc.runtime.model import Model, Options
from ttc.torch._aten import Interpreter, dtype_name
from ttc.torch._state import State

_MAX_KEPT = 8
_WIDE = (torch.float64, torch.complex128)


def _to_numpy(tensor: Any) -> Array:
    if tensor.device.type != "cpu" or tensor.layout != torch.strided:
        kind = f"{tensor.layout} on {tensor.device}"
        raise ttc.InvalidInputError(f"tensors must be dense and on the CPU, not {kind}")
    flat = tensor.detach().resolve_conj().resolve_neg().reshape(-1)
    raw = flat.clone(memory_format=torch.contiguous_format) if flat.stride(0) != 1 else flat
    array: Array = raw.view(torch.uint8).numpy().view(dtype_name(tensor.dtype))
    return array.reshape(tuple(tensor.shape))


def _to_torch(array: Array, like: Any) -> Any:
    """With the strides of PyTorch's own result, on which later views may count."""
    result = torch.empty_like(torch.empty_strided(like.shape, like.stride()), dtype=like.dtype)
    if array.size:
        raw = torch.from_numpy(np.array(array, dtype_name(like.dtype)).reshape(-1).view(np.uint8))
        result.copy_(raw.view(like.dtype).reshape(like.shape))
    return result


def _is_wide(array: Array) -> bool:
    return array.dtype == np.int64 and bool((array != array.astype(np.int32)).any())


class _NoGradient(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, result: Any, *inputs: Any) -> Any:
        return result.clone()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise ttc.UnsupportedError("the ttc backend of torch.compile is for inference only")


class _Specialised(torch.nn.Module):  # type: ignore[misc]
    """The graph as a function of its tensors alone. Sizes and other numbers are fixed."""

    def __init__(self, module: Any, args: Sequence[Any]) -> None:
        super().__init__()
        self.module = module
        self._args = [(torch.is_tensor(arg), None if torch.is_tensor(arg) else arg) for arg in args]

    def forward(self, *tensors: Any) -> Any:
        given = iter(tensors)
        args = [next(given) if is_tensor else arg for is_tensor, arg in self._args]
        interpreter = torch.fx.Interpreter(self.module)
        interpreter.extra_traceback = False
        with torch.fx.traceback.preserve_node_meta():
            return interpreter.run(*args)


def _attention(query: Any, key: Any, value: Any, *args: Any, **settings: Any) -> Any:
    """PyTorch's kernels round the weights to the type of the values, and its decomposition not."""
    from torch._decomp.decompositions import scaled_dot_product_flash_attention_for_cpu as plain

    _, weights = plain(query, key, value, *args, **settings)
    result = weights @ value.repeat_interleave(query.shape[1] // value.shape[1], 1)
    # Views that follow were traced for a result whose tokens lie outermost.
    return result.permute(2, 0, 1, 3).contiguous().permute(1, 2, 0, 3), weights


def _export(module: Any, args: Sequence[Any]) -> Any:
    """The graph in ATen's core ops, with no mutation."""
    tensors = tuple(arg.detach() for arg in args if torch.is_tensor(arg))
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            exported = torch.export.export(_Specialised(module, args), tensors, strict=False)
            table = torch.export.default_decompositions()
            table[torch.ops.aten._scaled_dot_product_flash_attention_for_cpu.default] = _attention
            return exported.run_decompositions(table)
    except Exception as error:  # PyTorch's errors share no base.
        first = str(error).strip().partition("\n")[0]
        raise ttc.UnsupportedError(f"torch.export cannot trace the graph: {first}") from error


class _Lowered:
    def __init__(
        self,
        module: Any,
        args: Sequence[Any],
        names: Sequence[str | None],
        wide: bool,
    ) -> None:
        """The tensors that have `names` are constants, unless the graph writes to them."""
        exported = _export(module, args)
        signature, graph = exported.graph_signature, exported.graph_module.graph
        state = {**exported.state_dict, **exported.constants}
        given = enumerate(arg for arg in args if torch.is_tensor(arg))
        arrays, weights, self._positions = [], dict[int, Array](), dict[str, int]()
        written = {s.target for s in signature.output_specs if s.kind != OutputKind.USER_OUTPUT}
        self._passed, keys = [], list[str]()
        for spec in signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                position, tensor = next(given)
                self._positions[spec.arg.name] = position
                name = None if spec.arg.name in written else names[position]
                self._passed.append(name is None)
            else:
                name, tensor = spec.target, state[spec.target]
            arrays.append(_to_numpy(tensor))
            keys.append(name if name and name not in keys else f"input{len(keys)}")
            if name is not None:
                weights[len(arrays) - 1] = arrays[-1]
        self._specs = signature.output_specs
        self._results = [getattr(x, "meta", {"val": x})["val"] for x in graph.output_node().args[0]]
        values = torch.utils._pytree.tree_leaves([node.meta.get("val") for node in graph.nodes])
        wide = wide or any(getattr(value, "dtype", None) in _WIDE for value in values)

        def forward(model: Any) -> Any:
            outputs = Interpreter(exported.graph_module).run(*model.values())
            results = zip(outputs, self._results, strict=True)
            return [result for result, like in results if torch.is_tensor(like)]

        with jax.enable_x64(wide), jax.default_device(jax.devices("cpu")[0]):
            types = jax.eval_shape(lambda *x: x, *arrays)
            lowered = jax.jit(forward, keep_unused=True).lower(
                OrderedDict(zip(keys, types, strict=True))
            )
        bound = {n: array.astype(types[n].dtype, copy=False) for n, array in weights.items()}
        self._source, self._weights = lowered, bound or None

    def compile(self, options: Options) -> Model:
        return compile_model(self._source, options, weights=self._weights)

    def inputs(self, model: Model, arrays: Sequence[Array]) -> list[Array]:
        passed = (array for array, needed in zip(arrays, self._passed, strict=True) if needed)
        pairs = zip(passed, specs.passed(model.arguments), strict=True)
        return [array.astype(spec.dtype, copy=False) for array, spec in pairs]

    def results(self, tensors: Sequence[Any], arrays: Sequence[Array]) -> list[Any]:
        outputs = iter(arrays)
        results = []
        for spec, like in zip(self._specs, self._results, strict=True):
            value = _to_torch(next(outputs), like) if torch.is_tensor(like) else like
            if spec.kind == OutputKind.USER_OUTPUT:
                results.append(value)
                continue
            with torch.no_grad():
                tensors[self._positions[spec.target]].copy_(value)
        return results


class _Compiled:
    def __init__(self, lowered: _Lowered, options: Options) -> None:
        self._lowered, self.model = lowered, lowered.compile(options)
        self._executable = ttc.Executable(self.model)

    def run(self, tensors: Sequence[Any], arrays: Sequence[Array]) -> list[Any]:
        outputs = self._executable.run(*self._lowered.inputs(self.model, arrays))
        return self._lowered.results(tensors, outputs)


class Graph:
    def __init__(self, module: Any, options: Mapping[str, Any]) -> None:
        """Dynamo must be at work: only now can it say what it left out of the graph."""
        self._module, self._options = module, dict(options)
        self._compiled: dict[Hashable, _Compiled] = {}
        self._break = _graph_break(module)
        self._state = State(module)

    def __call__(self, *args: Any) -> list[Any]:
        with as_errors():
            tensors = [arg for arg in args if torch.is_tensor(arg)]
            arrays = [_to_numpy(tensor) for tensor in tensors]
            results = self._find(args, tensors, arrays).run(tensors, arrays)
        tracked = [tensor for tensor in tensors if tensor.requires_grad]
        if not tracked or not torch.is_grad_enabled():
            return results
        return [_NoGradient.apply(x, *tracked) if torch.is_tensor(x) else x for x in results]

    def tune(self, args: Sequence[Any], correlation: float) -> "ttc.Tuning":
        from ttc.tuning import search

        with as_errors():
            arrays = [_to_numpy(arg) for arg in args if torch.is_tensor(arg)]
            names, _ = self._state.weights(args, arrays)
            lowered = _Lowered(self._module, args, names, any(map(_is_wide, arrays)))
            options = applied(Options(), self._options)
            return search(
                lowered.compile, options, partial(lowered.inputs, arrays=arrays), correlation
            )

    def _find(self, args: Sequence[Any], tensors: list[Any], arrays: list[Array]) -> _Compiled:
        names, sums = self._state.weights(args, arrays)
        wide = any(map(_is_wide, arrays))
        key = (
            wide,
            *((x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else x for x in args),
            *sums,
        )
        compiled = self._compiled.pop(key, None)
        if compiled is None:
            self._report_break()
            options = applied(Options(), self._options)
            compiled = _Compiled(_Lowered(self._module, args, names, wide), options)
            # The pieces of a broken graph share their options, which need not suit each piece.
            if self._break is None:
                effects.warn(compiled.model)
        if len(self._compiled) >= _MAX_KEPT:
            del self._compiled[next(iter(self._compiled))]
        self._compiled[key] = compiled
        return compiled

    def _report_break(self) -> None:
        if self._break is None:
            return
        if "Dynamic shape operator" in self._break:
            raise ttc.UnsupportedError(f"{self._break}: a result's shape depends on data")
        warnings.warn(
            f"{self._break}: this part runs in Python on the CPU, outside ttc; "
            "torch.compile(fullgraph=True) makes that an error",
            stacklevel=2,
        )


def _graph_break(module: Any) -> str | None:
    """Where and why Dynamo left code to run eagerly, next to this graph."""
    reason = getattr(module, "compile_subgraph_reason", None)
    if reason is None:
        return None
    if not reason.graph_break:
        # A break that no op precedes shows only in the name of the code that follows it.
        if "torch_dynamo_resume_in" not in InstructionTranslator.current_tx().f_code.co_name:
            return None
        if not graph_break_reasons:
            return "graph break"
        reason = graph_break_reasons[-1]
    frames = reason.user_stack
    where = f"{frames[-1].filename}:{frames[-1].lineno}: " if frames else ""
    return f"{where}graph break ({reason.reason.strip().splitlines()[0]})"
