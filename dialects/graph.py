"""The `graph` dialect: the few primitives that all of StableHLO decomposes into."""

from collections.abc import Hashable, Sequence
from enum import StrEnum, auto
from functools import cache
from string import ascii_letters
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, NoneAttr, StringAttr, TensorType, UnitAttr
from xdsl.ir import Attribute, Block, Dialect, Operation, Region, SSAValue
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    operand_def,
    opt_prop_def,
    prop_def,
    region_def,
    result_def,
    traits_def,
    var_operand_def,
    var_region_def,
    var_result_def,
)
from xdsl.traits import IsolatedFromAbove, IsTerminator, Pure, RecursiveMemoryEffect
from xdsl.utils.exceptions import VerifyException

from ttc.dialects import elements
from ttc.dialects.index import Access, Expr, Var, of, reads, variables, within
from ttc.dialects.layout import DataFormatAttr, Layout, LayoutAttr, NarrowAttr
from ttc.dialects.syntax import AccessAttr, EnumAttr, Op, PureOp, require
from ttc.hardware.formats import TILE

Shape = tuple[int, ...]
REDUCTIONS = ("add", "max", "min")


_DESCRIBED: dict[int, tuple[Shape, str, Attribute]] = {}
"""Types by their `id`, since xDSL takes long to unwrap and to hash one."""


@cache
def tensor_type(shape: Shape, dtype: str, layout: Layout | None = None) -> Attribute:
    type = TensorType(elements.TYPES[dtype], shape, LayoutAttr(layout) if layout else NoneAttr())
    _DESCRIBED[id(type)] = type.get_shape(), dtype, type
    return type


def _tensor(value: SSAValue) -> TensorType[Attribute]:
    assert isinstance(value.type, TensorType)
    return value.type


def shape_of(value: SSAValue) -> Shape:
    known = _DESCRIBED.get(id(value.type))
    return known[0] if known else _tensor(value).get_shape()


def dtype_of(value: SSAValue) -> str:
    if known := _DESCRIBED.get(id(value.type)):
        return known[1]
    element = _tensor(value).element_type
    if (name := elements.NAMES.get(element)) is None:
        raise VerifyException(f"{element} is not an element type of the graph")
    return name


def has_layout(value: SSAValue) -> bool:
    return isinstance(_tensor(value).encoding, LayoutAttr)


def layout_of(value: SSAValue) -> Layout:
    encoding = _tensor(value).encoding
    require(isinstance(encoding, LayoutAttr), "a tensor has no layout: run set-layouts first")
    assert isinstance(encoding, LayoutAttr)
    return encoding.data


def verify_access(access: Access, rank: int, operands: Sequence[SSAValue]) -> None:
    require(len(access.index) == rank, f"the access must give {rank} indices")
    for read in reads(access.exprs):
        assert isinstance(read.key, int)
        require(read.key < len(operands), f"there is no operand {read.key} to read")
        tensor = operands[read.key]
        require(dtype_of(tensor) == "i32", "indices must be i32")
        require(len(read.index) == len(shape_of(tensor)), "an index tensor is read at another rank")


def _verify_domain(access: Access, value: SSAValue) -> None:
    extents = tuple(dim.extent for dim in access.domain)
    require(extents == shape_of(value), f"the domain must be {list(shape_of(value))}")


def distinct(index: Sequence[Expr]) -> set[Hashable]:
    """The variables whose values can be told from the value of `index`."""
    known: set[Hashable] = set()
    for _ in index:
        for part in index:
            unknown = [atom for atom in part.terms if not variables([of(atom)]).keys() <= known]
            if len(unknown) == 1 and isinstance(unknown[0], Var):
                known.add(unknown[0].key)
    return known


def yielded(region: Region | Block) -> Sequence[SSAValue]:
    last = (region.block if isinstance(region, Region) else region).last_op
    assert last is not None
    return last.operands


def _verify_alike(values: Sequence[SSAValue], others: Sequence[SSAValue], what: str) -> None:
    same = [value.type for value in values] == [other.type for other in others]
    require(same, f"{what} must have the types of the results")


@irdl_op_definition
class ConstantOp(PureOp):
    """One value everywhere."""

    name = "graph.constant"
    HEAD: ClassVar = "value"
    value = prop_def(StringAttr)
    result = result_def(TensorType)

    def verify_(self) -> None:
        elements.verify_literal(self.value.data, dtype_of(self.result))


class Fidelity(StrEnum):
    """Those of `hardware.formats`, from the lowest."""

    LOFI = auto()
    HIFI2 = auto()
    HIFI3 = auto()
    HIFI4 = auto()


@irdl_attr_definition
class FidelityAttr(EnumAttr[Fidelity]):
    name = "graph.fidelity"
    ENUM: ClassVar = Fidelity


@irdl_op_definition
class InitializerOp(Op):
    """Yields the data of the weight `key`, from other weights. It runs when the model is built."""

    name = "graph.initializer"
    HEAD: ClassVar = "key"
    key = prop_def(StringAttr)
    body = region_def("single_block")
    traits = traits_def(IsolatedFromAbove())

    def verify_(self) -> None:
        require(not self.body.block.args and len(yielded(self.body)) == 1, "it yields one tensor")


@irdl_op_definition
class WeightOp(PureOp):
    """A constant whose data is kept beside the IR, under `key`.

    It holds the elements of that data that `access` names, and zeros where its guard fails, stored
    in the block `format`.
    """

    name = "graph.weight"
    HEAD: ClassVar = "key"
    key = prop_def(StringAttr)
    access = opt_prop_def(AccessAttr)
    format = opt_prop_def(DataFormatAttr)
    label = opt_prop_def(StringAttr)
    """The name of the bound matrix that it comes from."""
    wanted = opt_prop_def(DataFormatAttr)
    fidelity = opt_prop_def(FidelityAttr)
    """These two are for the products that take it, in place of the model's options."""
    external = opt_prop_def(UnitAttr)
    """Its data comes only when the model loads."""
    pinned = opt_prop_def(UnitAttr)
    """Other models share it, so it is stored as it is given."""
    per_partition = opt_prop_def(UnitAttr)
    """It is not external, and its data differs between the partitions."""
    narrow = opt_prop_def(NarrowAttr)
    """Integers that hold all of its own."""
    bits = opt_prop_def(IntAttr)
    """The significant bits to which its f32 values are rounded."""
    result = result_def(TensorType)

    def inherit(self, source: "WeightOp") -> None:
        """Take what the user has asked for the weight that it is made from."""
        self.set(label=source.label, wanted=source.wanted, fidelity=source.fidelity)


@irdl_op_definition
class IotaOp(PureOp):
    """The one index of `access` at each point."""

    name = "graph.iota"
    access = prop_def(AccessAttr)
    result = result_def(TensorType)

    def verify_(self) -> None:
        _verify_domain(self.access.data, self.result)
        verify_access(self.access.data, 1, ())
        require(dtype_of(self.result) == "i32", "an iota is i32")


@irdl_op_definition
class MapOp(PureOp):
    """One of `elements.FUNCTIONS` on tensors of one shape."""

    name = "graph.map"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    args = var_operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        same = all(shape_of(arg) == shape_of(self.result) for arg in self.args)
        require(same, "the operands must have the result's shape")
        operands = [dtype_of(arg) for arg in self.args]
        elements.verify_function(self.fn.data, operands, dtype_of(self.result))


@irdl_op_definition
class ViewOp(PureOp):
    """The elements of `source` that `access` names, and `fill` where its guard fails.

    An element whose index is outside `source` is unspecified.
    """

    name = "graph.view"
    access = prop_def(AccessAttr)
    fill = opt_prop_def(StringAttr)
    source = operand_def(TensorType)
    indices = var_operand_def(TensorType)
    result = result_def(TensorType)

    @property
    def stays_inside(self) -> bool:
        """Whether none of its elements is unspecified."""
        access = self.access.data
        return set(within(access.index, shape_of(self.source))) <= set(access.guard)

    @property
    def fills_with_zeros(self) -> bool:
        """Or has no guard."""
        return not self.access.data.guard or (
            self.fill is not None and self.fill.data in ("0", "0.0")
        )

    def verify_(self) -> None:
        _verify_domain(self.access.data, self.result)
        verify_access(self.access.data, len(shape_of(self.source)), self.operands)
        require(dtype_of(self.source) == dtype_of(self.result), "a view keeps the element type")
        require(self.fill is not None or not self.access.data.guard, "a guard needs a fill")


@irdl_op_definition
class CopyOp(PureOp):
    """The same elements in a tensor of their own. A view is followed anew wherever it is read."""

    name = "graph.copy"
    row_major = opt_prop_def(UnitAttr)
    """The tensor is stored so, whatever its shape, if only programs read it."""
    source = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        source, result = ((shape_of(v), dtype_of(v)) for v in (self.source, self.result))
        require(source == result, "a copy keeps the shape and the element type")


@irdl_op_definition
class ReduceOp(PureOp):
    name = "graph.reduce"
    HEAD: ClassVar = "fn"
    fn = prop_def(StringAttr)
    over = prop_def(ArrayAttr[IntAttr])
    source = operand_def(TensorType)
    result = result_def(TensorType)

    @property
    def dims(self) -> list[int]:
        return [dim.data for dim in self.over]

    def verify_(self) -> None:
        require(self.fn.data in REDUCTIONS, f"a reduction is one of {', '.join(REDUCTIONS)}")
        kept = tuple(n for dim, n in enumerate(shape_of(self.source)) if dim not in self.dims)
        require(kept == shape_of(self.result), f"the result's shape must be {list(kept)}")


@irdl_op_definition
class ContractOp(PureOp):
    """A sum of products on the matrix unit, as in `einsum`."""

    name = "graph.contract"
    HEAD: ClassVar = "spec"
    spec = prop_def(StringAttr)
    lhs = operand_def(TensorType)
    rhs = operand_def(TensorType)
    result = result_def(TensorType)

    @property
    def letters(self) -> list[str]:
        """The letters of the left operand, the right operand and the result."""
        return self.spec.data.replace("->", ",").split(",")

    @property
    def spare_letter(self) -> str:
        """One for a further dimension."""
        return next(c for c in ascii_letters if c not in self.spec.data)

    @property
    def sizes(self) -> dict[str, int]:
        """The extent of each letter."""
        left, right, _ = self.letters
        return dict(zip(left + right, shape_of(self.lhs) + shape_of(self.rhs), strict=True))

    @property
    def summed(self) -> dict[str, int]:
        """The extent of each letter that is summed over."""
        left, _, out = self.letters
        return {c: n for c, n in zip(left, shape_of(self.lhs), strict=True) if c not in out}

    def verify_(self) -> None:
        require(len(self.letters) == 3, "a spec has the form ik,kj->ij")
        sizes: dict[str, int] = {}
        for letters, value in zip(self.letters, (*self.operands, self.result), strict=True):
            require(len(letters) == len(shape_of(value)), f"{letters} has the wrong rank")
            require(dtype_of(value) in ("bf16", "f32"), "the matrix unit takes bf16 and f32")
            for letter, size in zip(letters, shape_of(value), strict=True):
                require(sizes.setdefault(letter, size) == size, f"{letter} has two sizes")


@irdl_op_definition
class ScanOp(PureOp):
    """Running sums along `dim`, which is a tile dim of one tile."""

    name = "graph.scan"
    dim = prop_def(IntAttr)
    source = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        shape, dim = shape_of(self.result), self.dim.data
        require(shape_of(self.source) == shape, "a scan keeps the shape")
        require(dtype_of(self.source) == dtype_of(self.result) == "f32", "the sums are f32")
        require(len(shape) > 1 and min(shape[-2:]) > 1, "the last two dimensions must make tiles")
        require(len(shape) - 2 <= dim < len(shape) and shape[dim] <= TILE, "it stays in a tile")


@irdl_op_definition
class ExchangeOp(PureOp):
    """A step of a sorting network, on records whose words lie along the first dimension.

    Along the second, each record in the first half of a run of `2 * distance` is compared with the
    one `distance` later, by its first `keys` words. The lesser goes first, or last where the one
    index of `access` is 1 at the first of the two. Records with equal keys must be equal.
    """

    name = "graph.exchange"
    distance = prop_def(IntAttr)
    keys = prop_def(IntAttr)
    access = prop_def(AccessAttr)
    source = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        shape, access, distance = shape_of(self.result), self.access.data, self.distance.data
        require(shape_of(self.source) == shape, "an exchange keeps the shape")
        require(dtype_of(self.source) == dtype_of(self.result) == "i32", "the words are i32")
        require(len(shape) > 3 and min(shape[-2:]) > 1, "two more dimensions must make tiles")
        require(distance > 0 and shape[1] % (2 * distance) == 0, "each record needs a partner")
        require(0 < self.keys.data <= min(2, shape[0]), "the first one or two words are keys")
        _verify_domain(access, self.result)
        verify_access(access, 1, ())
        outer = {dim.key for dim in access.domain[1:-2]}
        require(variables(access.index).keys() <= outer, "a tile has one direction")
        require(0 <= access.index[0].low <= access.index[0].high <= 1, "a direction is 0 or 1")


@irdl_op_definition
class YieldOp(Op):
    name = "graph.yield"
    values = var_operand_def()
    traits = traits_def(IsTerminator(), Pure())


@irdl_op_definition
class ScatterOp(PureOp):
    """Each target, with its updates put where `access` says, in row-major order.

    The operands are the targets, their updates, then the index tensors. `combine` maps the old
    elements and the updates to the new elements; without it the updates replace. Updates whose
    guard fails are dropped, and all others must lie inside the targets.
    """

    name = "graph.scatter"
    access = prop_def(AccessAttr)
    unique = opt_prop_def(UnitAttr)
    """Updates that meet are equal, though that depends on index tensors. Their maker ensures it."""
    unlikely = opt_prop_def(UnitAttr)
    """Its guard usually fails as a whole, so the time of its updates is of no account."""
    args = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    combine = var_region_def("single_block")

    @property
    def targets(self) -> Sequence[SSAValue]:
        return self.args[: len(self.outputs)]

    @property
    def updates(self) -> Sequence[SSAValue]:
        return self.args[len(self.outputs) : 2 * len(self.outputs)]

    def verify_(self) -> None:
        require(0 < len(self.updates) == len(self.outputs), "each target needs its updates")
        by_data = bool(reads(self.access.data.exprs))
        require(self.unique is None or by_data, "only indices that are read can be called unique")
        for target, update, output in zip(self.targets, self.updates, self.outputs, strict=True):
            require(shape_of(target) == shape_of(output), "a result has its target's shape")
            _verify_domain(self.access.data, update)
            verify_access(self.access.data, len(shape_of(target)), self.operands)


@irdl_op_definition
class WhileOp(Op):
    """Runs its last region while its first yields true, or its only region `trips` times."""

    name = "graph.while"
    trips = opt_prop_def(IntAttr)
    initial = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)
    parts = var_region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    @property
    def body(self) -> Block:
        return self.regions[-1].block

    def verify_(self) -> None:
        needed = 2 if self.trips is None else 1
        require(len(self.regions) == needed, "a loop has either a condition or a trip count")
        _verify_alike(self.initial, self.outputs, "the initial values")
        _verify_alike(yielded(self.body), self.outputs, "the body's values")


@irdl_op_definition
class CaseOp(Op):
    """Runs the branch that `index` names, or the last if there is no such branch."""

    name = "graph.case"
    index = operand_def(TensorType)
    outputs = var_result_def(TensorType)
    first = region_def("single_block")
    others = var_region_def("single_block")
    traits = traits_def(RecursiveMemoryEffect())

    def verify_(self) -> None:
        require((shape_of(self.index), dtype_of(self.index)) == ((), "i32"), "the index is one i32")
        for region in self.regions:
            _verify_alike(yielded(region), self.outputs, "each branch's values")


@irdl_op_definition
class HostOp(Op):
    """Calls the host's function `key`. Such calls are never dropped, and keep their order."""

    name = "graph.host"
    HEAD: ClassVar = "key"
    key = prop_def(StringAttr)
    args = var_operand_def(TensorType)
    outputs = var_result_def(TensorType)


class Collective(StrEnum):
    ALL_GATHER = auto()
    ALL_TO_ALL = auto()
    PERMUTE = auto()
    BROADCAST = auto()


@irdl_attr_definition
class CollectiveAttr(EnumAttr[Collective]):
    name = "graph.collective_kind"
    ENUM: ClassVar = Collective


class AnyCollective(Op):
    """Its first operand is its source."""

    HEAD: ClassVar = "kind"
    kind = prop_def(CollectiveAttr)
    groups = prop_def(ArrayAttr[ArrayAttr[IntAttr]])

    @property
    def members(self) -> tuple[tuple[int, ...], ...]:
        return tuple(tuple(member.data for member in group) for group in self.groups)

    @property
    def pieces(self) -> int:
        """Of its source."""
        return len(self.members[0]) if self.kind.data is Collective.ALL_TO_ALL else 1


@irdl_op_definition
class CollectiveOp(AnyCollective, PureOp):
    """Moves the pages of tensors between the partitions of each group, bit for bit.

    Its source and its result have the default layouts of their shapes. `all_gather` gives the pages
    of all sources, in the group's order. `all_to_all` divides them into a piece for each member,
    and makes piece j of member i piece i of member j. `broadcast` gives all members the source of
    the first. The groups of `permute` are a source and a target. A partition that nothing reaches
    gets an unspecified result.
    """

    name = "graph.collective"
    source = operand_def(TensorType)
    result = result_def(TensorType)

    def verify_(self) -> None:
        kind, groups = self.kind.data, self.members
        require(len({len(group) for group in groups}) == 1, "the groups must have one size")
        size, ends = len(groups[0]), [[member for group in groups for member in group]]
        if kind is Collective.PERMUTE:
            require(size == 2, "a permute has pairs of a source and a target")
            ends = [list(end) for end in zip(*groups, strict=True)]
        require(min(map(min, ends)) >= 0 if size else False, "a group is of partitions")
        require(all(len(set(end)) == len(end) for end in ends), "a partition is named twice")
        require(dtype_of(self.source) == dtype_of(self.result), "it keeps the element type")
        if kind in (Collective.PERMUTE, Collective.BROADCAST):
            require(shape_of(self.source) == shape_of(self.result), "it keeps the shape")


def calls_host(op: Operation) -> bool:
    return any(isinstance(inner, HostOp) for inner in op.walk())


Graph = Dialect(
    "graph",
    [
        ConstantOp,
        InitializerOp,
        WeightOp,
        IotaOp,
        MapOp,
        ViewOp,
        CopyOp,
        ReduceOp,
        ContractOp,
        ScanOp,
        ExchangeOp,
        ScatterOp,
        WhileOp,
        CaseOp,
        HostOp,
        CollectiveOp,
        YieldOp,
    ],
    [AccessAttr, CollectiveAttr, FidelityAttr],
)
