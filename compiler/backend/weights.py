"""Makes a weight's data, and lays it out as its op says."""

import warnings
from collections.abc import Container, Mapping, Sequence

import numpy as np
from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation, SSAValue

from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.graph.evaluate import arranged, execute
from ttc.compiler.planning.placement import tensor_of
from ttc.compiler.remarks import describe
from ttc.dialects import elements, graph
from ttc.runtime import blocks, layout
from ttc.runtime.layout import Array
from ttc.runtime.program import Pages


class WeightData:
    """That of each weight: as it was given, or as its initializer makes it."""

    def __init__(self, module: ModuleOp, given: Mapping[str, Array]) -> None:
        made = (op for op in module.ops if isinstance(op, graph.InitializerOp))
        self.given, self.initializers = given, {op.key.data: op for op in made}

    def depends_on(self, op: graph.WeightOp, keys: Container[str]) -> bool:
        inner = self.initializers[op.key.data].body.ops if op.key.data in self.initializers else ()
        sources = (each for each in inner if isinstance(each, graph.WeightOp))
        return op.key.data in keys or any(self.depends_on(each, keys) for each in sources)

    def of(self, op: graph.WeightOp) -> Array:
        if (initializer := self.initializers.get(op.key.data)) is None:
            return self.given[op.key.data]
        known: dict[SSAValue, Array] = {}
        for inner in list(initializer.body.ops)[:-1]:
            if isinstance(inner, graph.WeightOp):
                data = arranged(inner, self.of(inner))
                results = [data.astype(NUMPY[graph.dtype_of(inner.result)], copy=False)]
            else:
                args = [known[operand] for operand in inner.operands]
                _check_range(inner, args, results := execute(inner, args))
            known.update(zip(inner.results, results, strict=True))
        return known[graph.yielded(initializer.body)[0]]


def _check_range(op: Operation, args: Sequence[Array], results: Sequence[Array]) -> None:
    """Factors that were moved together may overflow, where the source's order would not have."""
    multiplies = isinstance(op, graph.MapOp) and op.fn.data == "mul"
    if multiplies and not np.isfinite(results[0]).all() and all(np.isfinite(x).all() for x in args):
        advice = 'precision="highest" keeps the order of the factors'
        warnings.warn(f"{describe(op)}: a product of constants overflows; {advice}", stacklevel=2)


def pages_of(op: graph.WeightOp, data: Array) -> Pages:
    tensor = tensor_of(op.result)
    if op.access is not None and not op.access.data.is_identity(data.shape):
        data = arranged(op, data)
    return blocks.pack(tensor, data, op.bits.data if op.bits else 0)


def filled_pages(op: graph.ConstantOp) -> Pages:
    tensor = tensor_of(op.result)
    bits = np.array(
        elements.to_bits(op.value.data, tensor.dtype), f"u{elements.BYTES[tensor.dtype]}"
    )
    return layout.to_pages(
        tensor, np.full(tensor.shape, bits.view(layout.HOST_TYPES[tensor.dtype]))
    )
