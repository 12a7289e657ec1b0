"""Moves ops that are to share a program into a function."""

import math
import re
from collections import Counter
from collections.abc import Hashable, Sequence

from xdsl.dialects import func
from xdsl.dialects.builtin import LocationAttr, ModuleOp, SymbolRefAttr
from xdsl.ir import Block, Operation, Region, SSAValue

from ttc.compiler.graph import indexing
from ttc.compiler.graph.indexing import FREE_OPS, HEAVY_OPS
from ttc.compiler.graph.regroup import space_of
from ttc.compiler.remarks import describe, weighed
from ttc.dialects import graph, program
from ttc.dialects.syntax import attribute, attributes
from ttc.hardware.formats import FIDELITIES


class Outliner:
    """Programs that do the same share a function, and so are planned and built once."""

    def __init__(self, module: ModuleOp) -> None:
        self.module = module
        self.functions: dict[Hashable, str] = {}
        self.names: Counter[str] = Counter()

    def outline(self, members: list[Operation], outputs: list[SSAValue]) -> program.LaunchOp:
        """Return a launch that does what `members`, which are in order, do."""
        ops, inputs = self._contents(members, outputs)
        root = members[-1]
        targets = list(root.targets) if isinstance(root, graph.ScatterOp) else []
        numbers = {value: n for n, value in enumerate(inputs)}
        signature: list[Hashable] = [value.type for value in (*targets, *inputs)]
        for op in ops:
            signature.append(_signature(op, numbers))
        weights = (value.owner for value in inputs if isinstance(value.owner, graph.WeightOp))
        asked = (weight.fidelity.data for weight in weights if weight.fidelity)
        fidelity = max(asked, key=FIDELITIES.__getitem__, default=None)
        key = (*signature, *(numbers[value] for value in outputs), fidelity)
        if key not in self.functions:
            function = self._define(outputs, ops, targets, inputs)
            function.attributes.update(attributes({"fidelity": fidelity}))
            self.functions[key] = function.sym_name.data
        types = [value.type for value in outputs]
        callee, in_place = SymbolRefAttr(self.functions[key]), len(targets) or None
        launch = program.LaunchOp.make([*targets, *inputs], types, callee=callee, in_place=in_place)
        launch.location = _location(members)
        return launch

    def _contents(
        self, members: list[Operation], outputs: list[SSAValue]
    ) -> tuple[list[Operation], list[SSAValue]]:
        """The ops, with the views of their index tensors, and what they read."""
        ops: dict[Operation, None] = {}
        inputs: dict[SSAValue, None] = {}

        def add(op: Operation, indices: Sequence[SSAValue]) -> None:
            for tensor in indices:
                owner = tensor.owner
                if isinstance(owner, Operation) and indexing.is_read_through(owner):
                    add(owner, owner.operands)
            skipped = len(op.outputs) if isinstance(op, graph.ScatterOp) else 0
            inputs.update({v: None for v in op.operands[skipped:] if v.owner not in ops})
            ops[op] = None

        # Layers that share a weight share its views, whose places would otherwise tell them apart.
        waiting: set[object] = set()

        def add_views(op: Operation) -> None:
            for owner in (value.owner for value in op.operands):
                if isinstance(owner, Operation) and owner in waiting and owner not in ops:
                    add_views(owner)
                    add(owner, indexing.index_tensors(owner))

        for op in members:
            owners = [value.owner for value in op.operands]
            is_fixed = all(isinstance(o, graph.WeightOp) or o in waiting for o in owners)
            if is_fixed and owners and op.results[0] not in outputs and op is not members[-1]:
                waiting.add(op)
            else:
                add_views(op)
                add(op, indexing.index_tensors(op))
        return list(ops), list(inputs)

    def _define(
        self,
        outputs: list[SSAValue],
        ops: list[Operation],
        targets: list[SSAValue],
        inputs: list[SSAValue],
    ) -> func.FuncOp:
        body = Block(arg_types=[value.type for value in (*targets, *inputs)])
        values: dict[SSAValue, SSAValue] = dict(zip(inputs, body.args[len(targets) :], strict=True))
        for op in ops:
            clone = op.clone(values)
            body.add_op(clone)
        for position in range(len(targets)):
            clone.operands[position] = body.args[position]
        body.add_op(func.ReturnOp(*(values[value] for value in outputs)))
        working = [op for op in ops if not isinstance(op, FREE_OPS)] or ops
        sources = list(dict.fromkeys(describe(op) for op in working))
        name = self._name(working)
        types = (body.arg_types, [value.type for value in outputs])
        function = func.FuncOp(name, types, Region(body), visibility="private")
        function.attributes["sources"] = attribute(sources)
        self.module.body.block.add_op(function)
        return function

    def _name(self, ops: Sequence[Operation]) -> str:
        """The heavy ops, then the last op."""
        chosen = [*[op for op in ops if isinstance(op, HEAVY_OPS)][:2], ops[-1]]
        words = dict.fromkeys(describe(op).split(" ")[0].split(".")[-1] for op in chosen)
        name = re.sub(r"[^A-Za-z0-9_]", "_", "_".join(words))[:48]
        self.names[name] += 1
        return f"{name}_{self.names[name]}"


def _location(members: Sequence[Operation]) -> LocationAttr:
    """A profile puts a launch's time down to its products, or else to its last heavy op."""
    products = [op for op in members if isinstance(op, graph.ContractOp)]
    if len(products) > 1:
        return weighed([(op, math.prod(space_of(op).shape)) for op in products])
    heavy = [op for op in members if isinstance(op, HEAVY_OPS)]
    return [members[-1], *heavy, *products][-1].location


def _signature(op: Operation, numbers: dict[SSAValue, int]) -> Hashable:
    inner: list[Hashable] = []
    for region in op.regions:
        numbers.update({arg: len(numbers) + n for n, arg in enumerate(region.block.args)})
        inner += [_signature(nested, numbers) for nested in region.ops]
    skipped = len(op.outputs) if isinstance(op, graph.ScatterOp) else 0
    operands = tuple(numbers[operand] for operand in op.operands[skipped:])
    numbers.update({result: len(numbers) + n for n, result in enumerate(op.results)})
    return op.name, tuple(sorted(op.properties.items())), operands, op.result_types, tuple(inner)
