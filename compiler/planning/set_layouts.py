"""Gives each tensor that has no layout its order and its format, in DRAM.

Expects launches, as insert-copies leaves them. Leaves a layout in the type of every tensor of
`@main`, and of every program's arguments and results.

    tensor<4096x3xf32>  =>   tensor<4096x3xf32, #layout.tensor<order = row_major>>
    tensor<64x64xf32>   =>   tensor<64x64xf32, #layout.tensor<order = tiled>>
"""

import itertools
import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace

from xdsl.context import Context
from xdsl.dialects import func
from xdsl.dialects.builtin import FunctionType, IntAttr, ModuleOp, StringAttr, SymbolRefAttr
from xdsl.ir import Attribute, Operation, OpResult, SSAValue
from xdsl.passes import ModulePass
from xdsl.rewriter import Rewriter

from ttc.compiler.planning import caches, placement
from ttc.dialects import graph, program
from ttc.dialects.dispatch import DispatchOp, variants
from ttc.dialects.index import Var, reads
from ttc.hardware.formats import TILE
from ttc.runtime.model import Tensor


def function_name(program_name: str) -> str:
    """Of the function that a program was made from, for one set of layouts."""
    return re.sub(r"v\d+$", "", program_name)


def _retype(op: Operation, values: Sequence[SSAValue], types: Sequence[Attribute]) -> None:
    for value, type in dict(zip(values, types, strict=True)).items():
        if value.type != type:
            Rewriter.replace_value_with_new_type(value, type)
    if isinstance(op, func.FuncOp):
        results = [value.type for value in graph.yielded(op.body)]
        op.function_type = FunctionType.from_lists(op.body.block.arg_types, results)


def drop_prefetch(dispatch: DispatchOp) -> None:
    """Erase its arguments for the next launch's weight and for the copy, if it has them."""
    if dispatch.prefetch is not None:
        body = dispatch.body.block
        body.erase_arg(body.args[-1])
        body.erase_arg(body.args[dispatch.prefetch.data])
        dispatch.prefetch = None


def _match_prefetch(dispatch: DispatchOp, launch: program.LaunchOp) -> None:
    body, number = dispatch.body.block, len(launch.inputs) - 1
    if launch.prefetches and dispatch.prefetch is None:
        body.insert_arg(launch.inputs[-1].type, number)
        body.insert_arg(launch.outputs[-1].type, len(body.args))
        dispatch.prefetch = IntAttr(number)
    elif not launch.prefetches:
        drop_prefetch(dispatch)


def _specialised(
    callee: func.FuncOp | program.Definition, launch: program.LaunchOp, name: str
) -> None:
    copy = callee.clone()
    if isinstance(copy, DispatchOp):
        _match_prefetch(copy, launch)
    values: list[SSAValue] = list(copy.body.block.args)
    given = placement.tensors_of(launch)
    if isinstance(copy, func.FuncOp):
        values, given = [*values, *graph.yielded(copy.body)], [*launch.inputs, *launch.outputs]
    _retype(copy, values, [value.type for value in given])
    if isinstance(copy, DispatchOp) and copy.variant_of:
        suffix = copy.sym_name.data.removeprefix(copy.variant_of.root_reference.data)
        copy.set(sym_name=name + suffix, variant_of=SymbolRefAttr(name))
    else:
        copy.sym_name = StringAttr(name)
    assert callee.parent is not None
    callee.parent.insert_op_before(copy, callee)


def lay_out(module: ModuleOp, tensors: Mapping[SSAValue, Tensor], kernels: bool = False) -> None:
    """Give values of `@main` these layouts, and each program a copy for each way it is launched.

    With `kernels`, that goes for the programs of a user's own kernels too.
    """
    main = program.main_block(module)
    entry = main.parent_op()
    assert entry is not None
    _retype(entry, list(tensors), [placement.type_of(tensor) for tensor in tensors.values()])
    callees: dict[str, Sequence[func.FuncOp | program.Definition]] = dict(variants(module))
    functions = (op for op in module.ops if isinstance(op, func.FuncOp) and op is not entry)
    callees |= {op.sym_name.data: [op] for op in functions}
    callees |= {op.sym_name.data: [op] for op in program.definitions(module) if kernels}
    taken = {op.sym_name.data for op in module.ops if isinstance(op, program.Definition)}
    taken.update(callees)
    names: dict[Hashable, str] = {}
    used: set[str] = set()
    for op in main.walk():
        if isinstance(op, program.LaunchOp) and (name := op.program_name) in callees:
            key = (name, *op.operand_types, *op.result_types)
            if key not in names:
                others = (f"{function_name(name)}v{n}" for n in itertools.count(2))
                names[key] = next(n for n in others if n not in taken) if name in used else name
                taken.add(names[key])
                used.add(name)
                for callee in callees[name]:
                    _specialised(callee, op, names[key])
            op.callee = SymbolRefAttr(names[key])
    for callee in (callee for name in used for callee in callees[name]):
        Rewriter.erase_op(callee)


def _is_asked_in_rows(value: SSAValue, functions: Mapping[str, func.FuncOp]) -> bool:
    if not isinstance(value, OpResult):
        return False
    if not placement.is_out_of_place(launch := value.op, value.index, functions):
        return False
    made = graph.yielded(functions[launch.program_name].body)[value.index].owner
    asked = isinstance(made, graph.CopyOp) and made.row_major is not None
    return asked and all(
        placement.is_out_of_place(use.operation, use.index, functions) for use in value.uses
    )


def _is_table(value: SSAValue, functions: Mapping[str, func.FuncOp]) -> bool:
    """Whether it is a weight of which programs only gather rows, each then in one request."""
    if not isinstance(op := value.owner, graph.WeightOp) or op.format or op.narrow:
        return False
    for use in value.uses:
        launch = use.operation
        if not (isinstance(launch, program.LaunchOp) and launch.program_name in functions):
            return False
        argument = functions[launch.program_name].body.block.args[use.index]
        if not all(_gathers_rows(inner.operation, argument) for inner in argument.uses):
            return False
    return True


def _gathers_rows(op: Operation, table: SSAValue) -> bool:
    if not isinstance(op, graph.ViewOp) or op.source is not table or not op.access.data.index:
        return False
    *rows, columns = op.access.data.index
    is_aligned = graph.shape_of(table)[-1] % TILE == 0 and isinstance(columns.atom, Var)
    return is_aligned and bool(reads(rows[-1:]))


@dataclass(frozen=True)
class SetLayoutsPass(ModulePass):
    name = "set-layouts"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        main = program.main_block(op)
        values: list[SSAValue] = list(main.args)
        for inner in main.walk():
            values += [*inner.results, *(arg for r in inner.regions for arg in r.block.args)]
        tensors = {value: placement.in_dram(value) for value in values}
        functions = {f.sym_name.data: f for f in op.ops if isinstance(f, func.FuncOp)}
        for value in values:
            if _is_asked_in_rows(value, functions) or _is_table(value, functions):
                tensors[value] = replace(tensors[value], layout="row_major")
        for argument, place in zip(main.args, program.Caller.of(op).places, strict=False):
            is_asked = place is program.Place.BFLOAT8_B
            for value in caches.versions(argument, functions) if is_asked else ():
                tensors[value] = replace(tensors[value], block_format=place.value)
        lay_out(op, tensors)
