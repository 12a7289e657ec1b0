"""Writes down how a weight is made from external parameters, for the runtime to follow."""

import string
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from xdsl.ir import Operation, SSAValue

from ttc.compiler.backend.weights import WeightData
from ttc.compiler.frontend import folding
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.graph.evaluate import arranged, execute
from ttc.dialects import graph, index
from ttc.dialects.graph import dtype_of, shape_of
from ttc.dialects.index import Access, Expr
from ttc.runtime import model, recipes
from ttc.runtime.layout import Array
from ttc.runtime.model import Recipe


def _is_plain(expr: Expr) -> bool:
    inner = (atom for atom in expr.terms if not isinstance(atom, index.Var))
    return all(isinstance(a, index.Div | index.Mod) and _is_plain(a.value) for a in inner)


def can_follow(op: Operation) -> bool:
    """Whether a recipe can hold it."""
    if not {dtype_of(value) for value in (*op.operands, *op.results)} <= recipes.TYPES.keys():
        return False
    if isinstance(op, graph.ViewOp):
        return not op.indices and all(map(_is_plain, op.access.data.exprs))
    if isinstance(op, graph.MapOp):
        return op.fn.data in recipes.FUNCTIONS and dtype_of(op.result) != "i1"
    if isinstance(op, graph.ReduceOp):
        return op.fn.data == "add"
    return isinstance(op, graph.WeightOp | graph.ContractOp | graph.CopyOp)


def _text(expr: Expr, names: Mapping[object, str]) -> str:
    def atom_text(atom: object) -> str:
        if isinstance(atom, index.Var):
            return names[atom.key]
        assert isinstance(atom, index.Div | index.Mod)
        sign = "//" if isinstance(atom, index.Div) else "%"
        return f"(({_text(atom.value, names)}){sign}{atom.by})"

    terms = sorted(f"{factor:+}*{atom_text(atom)}" for atom, factor in expr.terms.items())
    return f"0{expr.constant:+}{''.join(terms)}"


class _Writer:
    def __init__(self, data: WeightData, parameters: Mapping[str, model.Operation]) -> None:
        self.data, self.parameters = data, parameters
        self.operations: dict[model.Operation, int] = {}

    def _add(self, operation: model.Operation) -> int:
        return self.operations.setdefault(operation, len(self.operations))

    def _data(self, array: Array, dtype: str) -> int:
        is_splat = array.size and not any(array.strides)
        content = np.asarray(array.flat[0] if is_splat else array, NUMPY[dtype]).tobytes()
        return self._add(model.Operation("data", dtype, array.shape, data=content))

    def _view(self, source: int, access: Access, fill: str, like: model.Operation) -> int:
        names = {dim.key: f"d{number}" for number, dim in enumerate(access.domain)}
        texts = [tuple(_text(e, names) for e in part) for part in (access.index, access.guard)]
        operands = source, self._data(folding.literal(fill, like.dtype), like.dtype)
        return self._add(replace(like, operands=operands, index=texts[0], guard=texts[1]))

    def weight(self, op: graph.WeightOp) -> int:
        if (initializer := self.data.initializers.get(op.key.data)) is None:
            source = self._add(self.parameters[op.key.data])
        else:
            source = self._value(graph.yielded(initializer.body)[0])
        if op.access is None:
            return source
        like = model.Operation("view", dtype_of(op.result), shape_of(op.result))
        return self._view(source, op.access.data, "0", like)

    def _depends(self, value: SSAValue) -> bool:
        op = value.owner
        assert isinstance(op, Operation)
        if isinstance(op, graph.WeightOp):
            return self.data.depends_on(op, self.parameters)
        return any(map(self._depends, op.operands))

    def _known(self, value: SSAValue) -> Array:
        op = value.owner
        assert isinstance(op, Operation)
        if isinstance(op, graph.WeightOp):
            return arranged(op, self.data.of(op))
        return execute(op, [self._known(operand) for operand in op.operands])[0]

    def _value(self, value: SSAValue) -> int:
        op, like = value.owner, model.Operation("view", dtype_of(value), shape_of(value))
        assert isinstance(op, Operation)
        # A mask is a view of one element, and so takes no room.
        if not self._depends(value) and not (isinstance(op, graph.ViewOp) and can_follow(op)):
            return self._data(self._known(value), like.dtype)
        if isinstance(op, graph.WeightOp):
            return self.weight(op)
        operands = tuple(map(self._value, op.operands))
        if isinstance(op, graph.ViewOp):
            return self._view(operands[0], op.access.data, op.fill.data if op.fill else "0", like)
        if isinstance(op, graph.MapOp):
            return self._add(replace(like, kind="map", operands=operands, text=op.fn.data))
        if isinstance(op, graph.ContractOp):
            return self._add(replace(like, kind="einsum", operands=operands, text=op.spec.data))
        if isinstance(op, graph.ReduceOp):
            letters = string.ascii_letters[: len(shape_of(op.source))]
            kept = "".join(c for dim, c in enumerate(letters) if dim not in op.dims)
            text = f"{letters}->{kept}"
            return self._add(replace(like, kind="einsum", operands=operands, text=text))
        return operands[0]


def recipe_of(
    op: graph.WeightOp, tensor: int, data: WeightData, parameters: Mapping[str, model.Operation]
) -> Recipe:
    writer = _Writer(data, parameters)
    result = model.Operation("map", dtype_of(op.result), shape_of(op.result), (writer.weight(op),))
    operations = (*writer.operations, replace(result, text="convert"))
    return Recipe(tensor, operations, op.bits.data if op.bits else 0)
