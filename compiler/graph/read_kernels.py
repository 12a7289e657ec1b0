"""Defines the programs that the source brings along: those of `ttc.lang`.

Expects launches that carry their `program.kernels` as text. Leaves each distinct one in the module,
where the passes from assign-dst on finish it, and refuses those that the card is too small for.

    %1 = program.launch @kernel(%0) {definition = "..."}   =>   %1 = program.launch @scale(%0)
                                                                program.kernels @scale() ...
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import dataclass

from xdsl.context import Context
from xdsl.dialects import arith, builtin, scf
from xdsl.dialects.builtin import ModuleOp
from xdsl.parser import Parser
from xdsl.passes import ModulePass
from xdsl.utils.exceptions import DiagnosticException, ParseError

from ttc.compiler.codegen.assign_dst import AssignDstPass
from ttc.compiler.codegen.code import trip_count
from ttc.compiler.codegen.insert_inits import InsertInitsPass
from ttc.compiler.codegen.verify import TooLargeError, VerifyPass
from ttc.dialects import cb, graph, noc, program, tile
from ttc.dialects.calls import CallOp
from ttc.dialects.index import Expr, var
from ttc.dialects.layout import TILED, Layouts, verify_tensors
from ttc.hardware.cards import CARDS
from ttc.runtime.errors import InvalidInputError, UnsupportedError


def _bound_slots(module: ModuleOp) -> None:
    """The text has no extents, and verify needs those of the loops over slots of DST."""
    for loop in module.walk():
        if isinstance(loop, scf.ForOp) and isinstance(loop.ub.owner, arith.ConstantOp):
            counter = loop.body.block.args[0]
            for op in {use.operation for use in counter.uses}:
                if isinstance(op, CallOp) and "dst" in op.CALL.params:
                    bounded: dict[Hashable, Expr] = {counter: var(counter, trip_count(loop))}
                    op.args = [arg.substitute(bounded) for arg in op.args]


def _parse(text: str, target: str) -> program.KernelsOp:
    context = Context()
    own = (Layouts, program.Program, tile.dialect(), noc.dialect(), cb.dialect())
    for dialect in (builtin.Builtin, arith.Arith, scf.Scf, *own):
        context.load_dialect(dialect)
    try:
        module = Parser(context, text).parse_module()
        module.verify()
        verify_tensors(module)
        _bound_slots(module)
        definition = module.ops.first
        if not isinstance(definition, program.KernelsOp):
            raise InvalidInputError("@ttc.kernel must carry a program.kernels op")
        where = next((source.data for source in definition.sources or ()), "@ttc.kernel")
        grid, most = definition.grid_size, CARDS[target].grid
        if grid[0] > most[0] or grid[1] > most[1]:
            raise TooLargeError(
                f"it needs {grid[0]} x {grid[1]} cores, and {target} has {most[0]} x {most[1]}"
            )
        trial = module.clone()
        for finish in (AssignDstPass(target), InsertInitsPass(), VerifyPass(target)):
            finish.apply(context, trial)
    except TooLargeError as error:
        raise UnsupportedError(f"{where}: {str(error).rpartition(': ')[2]}") from None
    except (DiagnosticException, ParseError) as error:
        raise InvalidInputError(f"@ttc.kernel carries invalid IR: {error}") from None
    module.body.block.detach_op(definition)
    return definition


@dataclass(frozen=True)
class ReadKernelsPass(ModulePass):
    name = "read-kernels"
    target: str = "p150"

    def apply(self, ctx: Context, op: ModuleOp) -> None:
        definitions: dict[str, program.KernelsOp] = {}
        counts: Counter[str] = Counter()
        for launch in program.main_block(op).walk():
            if not isinstance(launch, program.LaunchOp) or launch.definition is None:
                continue
            text, launch.definition = launch.definition.data, None
            if text not in definitions:
                definition = definitions[text] = _parse(text, self.target)
                counts[name := definition.sym_name.data] += 1
                definition.set(sym_name=f"{name}_kernel{counts[name] if counts[name] > 1 else ''}")
                op.body.block.add_op(definition)
            given = (*launch.inputs, *launch.outputs[launch.overwritten :])
            types = [graph.tensor_type(graph.shape_of(v), graph.dtype_of(v), TILED) for v in given]
            if types != list(definitions[text].body.block.arg_types):
                raise InvalidInputError("@ttc.kernel is called with other types than its kernel's")
            launch.callee = builtin.SymbolRefAttr(definitions[text].sym_name)
