"""Writes down how a weight is made from external parameters, for the runtime to follow."""

import string
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from xdsl.ir import Operation, SSAValue

from ttc.compiler.backend.weights import WeightData
from ttc.compiler.frontend import folding
from ttc.compiler.frontend.dtypes import NUMPY
from ttc.compiler.graph.builder import composed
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


def _shape(access: Access) -> tuple[int, ...]:
    return tuple(dim.extent for dim in access.domain)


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

    def _view(self, source: int, access: Access | None, fill: str = "0") -> int:
        given = list(self.operations)[source]
        if access is None or access.is_identity(given.shape):
            return source
        names = {dim.key: f"d{number}" for number, dim in enumerate(access.domain)}
        at, guard = (tuple(_text(e, names) for e in part) for part in (access.index, access.guard))
        operands = source, self._data(folding.literal(fill, given.dtype), given.dtype)
        view = model.Operation("view", given.dtype, _shape(access), operands, index=at, guard=guard)
        return self._add(view)

    def weight(self, op: graph.WeightOp, outer: Access | None = None) -> int:
        def source(access: Access | None) -> int:
            if (initializer := self.data.initializers.get(op.key.data)) is None:
                return self._view(self._add(self.parameters[op.key.data]), access)
            return self._value(graph.yielded(initializer.body)[0], access)

        number = self._through(source, op.access.data, "0", outer) if op.access else source(outer)
        given, dtype = list(self.operations)[number], dtype_of(op.result)
        if given.dtype == dtype:
            return number
        return self._add(model.Operation("map", dtype, given.shape, (number,), text="convert"))

    def _through(
        self, source: Callable[[Access | None], int], inner: Access, fill: str, outer: Access | None
    ) -> int:
        """Views move down to the parameters, so equal weights have equal recipes more often."""
        if outer is not None:
            if (both := composed(outer, inner)) is None:
                return self._view(self._through(source, inner, fill, None), outer)
            inner = both
        return self._view(source(None), inner, fill) if inner.guard else source(inner)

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

    def _value(self, value: SSAValue, access: Access | None = None) -> int:
        """Its elements at `access`, which has no guard."""
        op, dtype = value.owner, dtype_of(value)
        assert isinstance(op, Operation)
        # A mask is a view of one element, and so takes no room.
        if isinstance(op, graph.ViewOp) and can_follow(op):
            fill = op.fill.data if op.fill else "0"
            return self._through(partial(self._value, op.source), op.access.data, fill, access)
        if not self._depends(value):
            return self._view(self._data(self._known(value), dtype), access)
        if isinstance(op, graph.WeightOp):
            return self.weight(op, access)
        if isinstance(op, graph.CopyOp):
            return self._value(op.operands[0], access)
        if isinstance(op, graph.MapOp):
            operands = tuple(self._value(operand, access) for operand in op.operands)
            shape = _shape(access) if access else shape_of(value)
            return self._add(model.Operation("map", dtype, shape, operands, text=op.fn.data))
        if isinstance(op, graph.ContractOp):
            text = op.spec.data
        else:
            assert isinstance(op, graph.ReduceOp)
            letters = string.ascii_letters[: len(shape_of(op.source))]
            text = f"{letters}->" + "".join(c for i, c in enumerate(letters) if i not in op.dims)
        operands = tuple(map(self._value, op.operands))
        summed = model.Operation("einsum", dtype, shape_of(value), operands, text=text)
        return self._view(self._add(summed), access)


def recipe_of(
    op: graph.WeightOp, tensor: int, data: WeightData, parameters: Mapping[str, model.Operation]
) -> Recipe:
    writer = _Writer(data, parameters)
    result = model.Operation("map", dtype_of(op.result), shape_of(op.result), (writer.weight(op),))
    operations = (*writer.operations, replace(result, text="convert"))
    return Recipe(tensor, operations, op.bits.data if op.bits else 0)
