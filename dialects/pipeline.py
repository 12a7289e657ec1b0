"""The `pipeline` dialect: several programs in one launch, on ranges of cores that they share out.

A stage is a range of cores with kernels of its own, and runs its steps in order. Its channel is a
count of the steps that it has finished, which the steps of all stages may wait for. The
last stage may run collectives, and so joins the pipelines of several chips.
"""

from collections import Counter
from dataclasses import dataclass
from itertools import combinations
from typing import ClassVar

from xdsl.dialects.builtin import ArrayAttr, IntAttr, ModuleOp, StringAttr, TensorType, i32
from xdsl.ir import Dialect
from xdsl.irdl import (
    irdl_attr_definition,
    irdl_op_definition,
    opt_prop_def,
    prop_def,
    var_operand_def,
)

from ttc.dialects.calls import ExprOp
from ttc.dialects.graph import AnyCollective
from ttc.dialects.program import Definition
from ttc.dialects.syntax import Op, RecordAttr, require

Range = tuple[int, int, int, int]
"""The first x and y of a rectangle of cores, then its columns and rows."""
MOST_STEPS = 256
"""Of a stage. Compute has a byte of static data for each."""


@dataclass(frozen=True)
class Floor:
    stages: tuple[Range, ...]
    streams: tuple[tuple[int, int, int], ...] = ()
    """From which stage to which, and how many bytes in all."""


@irdl_attr_definition
class FloorAttr(RecordAttr[Floor]):
    """`#pipeline.floor<stages = [[0, 0, 8, 1], [0, 5, 11, 2]], streams = [[0, 1, 16384]]>`."""

    name = "pipeline.floor"
    RECORD: ClassVar = Floor

    def verify(self) -> None:
        stages = self.data.stages
        require(stages and min(min(each[2:]) for each in stages) > 0, "a stage needs a core")
        for a, b in combinations(stages, 2):
            is_apart = any(a[n] + a[n + 2] <= b[n] or b[n] + b[n + 2] <= a[n] for n in (0, 1))
            require(is_apart, f"the stages {list(a)} and {list(b)} share a core")


@dataclass(frozen=True)
class Operands:
    waits: tuple[tuple[int, int, int], ...] = ()
    """An operand, a stage, and how many steps that must have finished before it is touched."""
    constants: tuple[tuple[int, int], ...] = ()
    """Those that are known single integers, each with its bits."""


@irdl_attr_definition
class OperandsAttr(RecordAttr[Operands]):
    name = "pipeline.operands"
    RECORD: ClassVar = Operands


class Step(Op):
    stage = prop_def(IntAttr)
    known = prop_def(OperandsAttr)
    tensors = var_operand_def(TensorType)

    @property
    def waits(self) -> tuple[tuple[int, int, int], ...]:
        return self.known.data.waits


@irdl_op_definition
class StepOp(Step):
    """Runs the program `callee` from the first core of its stage."""

    name = "pipeline.step"
    HEAD: ClassVar = "callee"
    callee = prop_def(StringAttr)


@irdl_op_definition
class CollectiveStepOp(AnyCollective, Step):
    """As `graph.collective`, from its first tensor to its second.

    A chip sends once its receivers have got to this step, and may write their second tensors.
    """

    name = "pipeline.collective"

    def verify_(self) -> None:
        require(len(self.tensors) == 2, "it takes a source and an output")


@irdl_op_definition
class PipelineOp(Definition):
    name = "pipeline.func"
    floor = prop_def(FloorAttr)
    kernels = opt_prop_def(ArrayAttr[StringAttr])
    """The `program.kernels` of each stage that runs programs, once its steps are joined."""
    table = opt_prop_def(ArrayAttr[IntAttr])
    """The arguments of those, after the NoC coordinates of the card."""
    relocations = opt_prop_def(ArrayAttr[IntAttr])
    """The words of the table that number one of its tensors, and stand for that one's address."""

    @property
    def stages(self) -> tuple[Range, ...]:
        return self.floor.data.stages

    @property
    def steps(self) -> list[Step]:
        return [op for op in self.body.ops if isinstance(op, Step)]

    @property
    def collectives(self) -> list[CollectiveStepOp]:
        return [op for op in self.steps if isinstance(op, CollectiveStepOp)]

    @property
    def program_stages(self) -> tuple[Range, ...]:
        return self.stages[:-1] if self.collectives else self.stages

    def steps_of(self, stage: int) -> list[StepOp]:
        """Those that run programs."""
        return [op for op in self.steps if isinstance(op, StepOp) and op.stage.data == stage]

    def verify_(self) -> None:
        """It cannot deadlock, if its steps could run one by one in the order that they have here.

        The first unfinished step then waits for nothing, neither on a channel nor for its cores.
        That holds across chips too, since all have the same steps.
        """
        finished, links = Counter[int](), len(self.program_stages)
        for number, step in enumerate(self.steps):
            require(step.stage.data < len(self.stages), f"there is no stage {step.stage.data}")
            for operand, stage, count in step.waits:
                require(operand < len(step.tensors), f"step {number} has no operand {operand}")
                require(
                    count <= finished[stage],
                    f"it could deadlock: step {number} waits for {count} steps of stage {stage}, "
                    f"which has {finished[stage]} before it",
                )
            is_collective, before = isinstance(step, CollectiveStepOp), finished[step.stage.data]
            is_apart = is_collective == (step.stage.data == links)
            require(is_apart, "collectives have the last stage to themselves")
            # Its cores would else count what other chips have sent for the step before.
            is_ordered = not (is_collective and before) or (1, links, before) in step.waits
            require(is_ordered, f"step {number} must wait for the collective before it")
            finished[step.stage.data] += 1
        require(len(finished) == len(self.stages), "a stage needs a step")
        require(max(finished.values()) <= MOST_STEPS, f"a stage has at most {MOST_STEPS} steps")


@irdl_op_definition
class RepeatedOp(ExprOp):
    """In the program of a step: 1 if its stage has run that program before, and else 0."""

    name = "pipeline.repeated"

    def verify_(self) -> None:
        require(not self.args and self.result_types == (i32,), "it gives one i32")


@irdl_op_definition
class TensorOp(ExprOp):
    """`pipeline.tensor(address)` is the tensor that starts there."""

    name = "pipeline.tensor"

    def verify_(self) -> None:
        is_tensor = [isinstance(type, TensorType) for type in self.result_types] == [True]
        require(len(self.args) == 1 and is_tensor, "an address gives a tensor")


def pipelines(module: ModuleOp) -> list[PipelineOp]:
    return [op for op in module.ops if isinstance(op, PipelineOp)]


Pipeline = Dialect(
    "pipeline",
    [PipelineOp, StepOp, CollectiveStepOp, RepeatedOp, TensorOp],
    [FloorAttr, OperandsAttr],
)
