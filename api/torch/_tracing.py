"""Traces a graph of PyTorch's functions into ATen's ops, with AOTAutograd."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch._functorch.aot_autograd import aot_module_simplified
from torch._functorch.partitioners import min_cut_rematerialization_partition
from torch._subclasses.fake_tensor import (
    DataDependentOutputException,
    DynamicOutputShapeException,
    FakeTensorMode,
    unset_fake_temporarily,
)
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import ShapeEnv

from ttc.runtime.errors import Error, UnsupportedError
from ttc.torch import _rules
from ttc.torch._lines import located
from ttc.torch._recurrent import looped

Compiler = Callable[[Any], Any]
"""From a module of ATen's ops to what runs it."""

_KEPT_META = ("stack_trace", "nn_module_stack")


def _partition(joint: Any, inputs: Any, **settings: Any) -> Any:
    """The rule for attention's gradient finds the weights again, so no logsumexp is saved."""
    gradient = torch.ops.aten._scaled_dot_product_flash_attention_for_cpu_backward.default
    for node in joint.graph.find_nodes(op="call_function", target=gradient):
        node.update_arg(5, None)
    return min_cut_rematerialization_partition(joint, inputs, **settings)


def specialised(module: Any, numbers: Mapping[int, Any]) -> Any:
    """As a function of its tensors alone. `numbers` replace the arguments at their positions."""
    graph = torch.fx.Graph()
    placeholders = module.graph.find_nodes(op="placeholder")
    values: dict[Node, Any] = {placeholders[n]: number for n, number in numbers.items()}
    for node in module.graph.nodes:
        if node in values:
            continue
        own = values[node.args[0]] if node.op == "call_method" else None
        # Dynamo passes a Python float in a tensor.
        if node.target == "item" and isinstance(own, int | float):
            values[node] = own
            continue
        values[node] = graph.node_copy(node, values.__getitem__)
        values[node].target = looped(node)
        values[node].meta = {key: node.meta[key] for key in _KEPT_META if key in node.meta}
    return torch.fx.GraphModule(module, graph)


def traced(
    module: Any, tensors: Sequence[Any], inference: Compiler, forward: Compiler, backward: Compiler
) -> Callable[..., Any]:
    """The graph goes to `inference` unless gradients are needed."""

    def boxed(compiler: Compiler) -> Callable[..., Any]:
        def compile(graph: Any, _: Any) -> Any:
            # Dynamo would trace the runtime if `backward()` is called in a compiled function.
            with unset_fake_temporarily():
                run = torch.compiler.disable(compiler(graph).__call__)
            run._boxed_call = True
            return run

        return compile

    nodes = (
        node for each in module.modules() if hasattr(each, "graph") for node in each.graph.nodes
    )
    if any(node.target is torch.ops.higher_order.while_loop for node in nodes):
        # PyTorch traces it only where sizes could be symbolic.
        mode = FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True)
        tensors = [mode.from_tensor(tensor) for tensor in tensors]
    try:
        # With oneDNN, an LSTM on packed sequences would become its own ops.
        with warnings.catch_warnings(action="ignore"), torch.backends.mkldnn.flags(enabled=False):
            function: Callable[..., Any] = aot_module_simplified(
                module,
                tensors,
                fw_compiler=boxed(forward),
                bw_compiler=boxed(backward),
                inference_compiler=boxed(inference),
                partition_fn=_partition,
                decompositions=_rules.decompositions(),
                keep_inference_input_mutations=True,
            )
    except Error:
        raise
    except Exception as error:  # PyTorch's errors share no base.
        first = str(error).strip().partition("\n")[0]
        if isinstance(error, DataDependentOutputException | DynamicOutputShapeException):
            first += " gives a shape or a Python number that depends on data"
        raise UnsupportedError(located(str(error), f"PyTorch cannot trace it: {first}")) from error
    return function
