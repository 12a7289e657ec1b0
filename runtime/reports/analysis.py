"""From a launch's measurements to how well it uses the card, and what limits it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from ttc.hardware.cards import Card
from ttc.hardware.costs import PEAK_PHASE_CYCLES
from ttc.hardware.formats import FIDELITIES, TILE
from ttc.runtime.locks import cached_property
from ttc.runtime.measurements import CAUSES, PROCESSORS, MeshReport, ProgramReport
from ttc.runtime.program import Program, Stage
from ttc.runtime.reports.python import Figures, lines_and_signposts

# A resource that is busy for less of the time than this is not called the limit.
_SATURATED = 0.6


@dataclass(eq=False)
class Group:
    """The launches of one program. Its first stands for all in what is not added up.

    The sums are those of the chip that ran the first.
    """

    first: ProgramReport
    program: Program | None
    collective: MeshReport | None = None
    kept: object = None
    """The programs whose `id`s are its key, so that nothing else gets those."""
    chips: dict[int, ProgramReport] = field(default_factory=dict)
    """The first launch on each."""
    launches: int = 0
    device_ns: float = 0
    dram_bytes: int = 0

    @cached_property
    def estimated_share(self) -> float:
        return (self.collective or self.first).estimated_share


@dataclass(frozen=True)
class StageRow:
    """A stage of a pipeline."""

    cores: tuple[int, int, int, int]
    """The first x and y, then the columns and rows."""
    steps: dict[str, int]
    streams: list[tuple[int, int]]
    """Each stage whose results it reads, and their bytes in one launch."""
    busy: float
    """The share of the launch for which its busiest processor works."""
    is_slowest: bool


@dataclass(frozen=True)
class Row:
    """Times and traffic are sums over the launches. docs/profiling.md defines the shares."""

    name: str
    sources: list[str]
    launches: int
    device_ns: float
    dispatch_ns: float
    cores: int
    scalar: bool
    flops: int
    matrix_use: float
    vector_use: float
    dram_bytes: int
    dram_use: float
    noc_bytes: int
    link_use: float
    l1_bytes: int
    roofline_share: float
    estimated_share: float
    limit: str
    advice: str
    lines: Figures
    signposts: Figures
    stages: list[StageRow]


@dataclass(frozen=True)
class Advice:
    """A change of options, and what the whole run is predicted to take with it."""

    flags: str
    options: dict[str, Any]
    """The same, for `ttc.compile` and `torch.compile`."""
    device_ns: float
    gain: float
    """The share of the time that it saves, for each sample."""
    estimated_share: float
    price: str


def core_count(card: Card) -> int:
    return card.grid[0] * card.grid[1]


def peak_dram_rate(card: Card) -> float:
    """Bytes a nanosecond."""
    return card.dram_bytes_per_cycle * card.clock_ghz


def peak_flop_rate(card: Card, fidelity: str) -> float:
    """Of all matrix units, a nanosecond."""
    cycles = PEAK_PHASE_CYCLES * FIDELITIES[fidelity]
    return core_count(card) * card.clock_ghz * 2 * TILE**3 / cycles


def analyse(group: Group) -> Row:
    launch, card = group.first, group.first.card
    cycles, counters = max(launch.kernel_cycles, 1), launch.counters
    matrix, vector = (float(counters[name].sum()) for name in ("fpu_cycles", "sfpu_cycles"))
    busiest_bank = float(launch.bank_bytes.sum(axis=1).max(initial=0))
    dram_use = busiest_bank / card.dram_bank_bytes_per_cycle / cycles
    busiest_link = max((link.bytes for link in launch.links), default=0)
    link_use = busiest_link / card.noc_bytes_per_cycle / cycles
    floor_ns = max(
        launch.dram_bytes / peak_dram_rate(card),
        max(matrix, vector) / core_count(card) / card.clock_ghz,
    )
    limit = _limit(launch, dram_use, link_use)
    if group.collective and limit != "dispatch":
        limit = _collective_limit(group.collective, launch) or limit
    moved = counters["bytes_read"].sum() + counters["bytes_written"].sum()
    buffers = sum({region.address: region.bytes for region in launch.l1_regions}.values())
    lines, signposts = lines_and_signposts(launch, group.program)
    if group.program and group.program.stages:
        # Each stage has buffers of its own, from the same address on.
        buffers = max(region.address + region.bytes for region in launch.l1_regions) - card.l1_base
    stages = _stages(launch, group.program.stages if group.program else ())
    advice = _advice(group, limit, matrix, vector)
    for number, stage in enumerate(stages):
        if stage.is_slowest and len(stages) > 1:
            names = ", ".join(stage.steps)
            advice = f"Its slowest stage is {number}, which runs {names}. {advice}"
    return Row(
        name=launch.name,
        sources=list(group.program.sources) if group.program else [],
        launches=group.launches,
        device_ns=group.device_ns,
        dispatch_ns=launch.dispatch_ns * group.launches,
        cores=launch.cores,
        scalar=launch.scalar,
        flops=launch.flops * group.launches,
        matrix_use=matrix / max(launch.cores, 1) / cycles,
        vector_use=vector / max(launch.cores, 1) / cycles,
        dram_bytes=group.dram_bytes,
        dram_use=dram_use,
        noc_bytes=int(moved) * group.launches,
        link_use=link_use,
        l1_bytes=buffers + launch.l1_tensor_bytes,
        roofline_share=floor_ns / launch.device_ns,
        estimated_share=group.estimated_share,
        limit=limit,
        lines=lines,
        signposts=signposts,
        advice=advice,
        stages=stages,
    )


def _stages(launch: ProgramReport, stages: Sequence[Stage]) -> list[StageRow]:
    working = launch.cycles[..., CAUSES.index("busy")].max(axis=1, initial=0)
    by_core = dict(zip(launch.core_coordinates, working.tolist(), strict=True))
    busy = [max(by_core.get(core, 0) for core in stage.cores) for stage in stages]
    return [
        StageRow(
            stage.cores.ranges[0],
            dict(stage.steps),
            list(stage.streams),
            busy[number] / max(launch.kernel_cycles, 1),
            number == busy.index(max(busy)),
        )
        for number, stage in enumerate(stages)
    ]


def _share(launch: ProgramReport, processors: tuple[str, ...], causes: tuple[str, ...]) -> float:
    """The most of the launch that one of these processors, on any core, spends on `causes`."""
    spent = launch.cycles[:, [PROCESSORS.index(name) for name in processors]]
    most = spent[..., [CAUSES.index(name) for name in causes]].sum(axis=-1).max(initial=0)
    return float(most) / max(launch.kernel_cycles, 1)


def _limit(launch: ProgramReport, dram_use: float, link_use: float) -> str:
    if launch.dispatch_ns > launch.kernel_ns:
        return "dispatch"
    compute = ("unpack", "math", "pack")
    shares = {
        "DRAM": dram_use,
        "a NoC link": link_use,
        "math": _share(launch, compute, ("busy",)),
        "the reader": _share(launch, ("reader",), ("busy",)),
        "the writer": _share(launch, ("writer",), ("busy",)),
    }
    if max(shares.values()) < _SATURATED:
        # Nothing is full, so the time goes to latencies that nothing hides.
        shares["math"] = _share(launch, ("math",), ("busy", "handover")) - _share(
            launch, ("unpack",), ("input",)
        )
        shares["the reader"] = _share(launch, ("reader",), ("busy", "noc_read", "semaphore"))
        shares["the writer"] = _share(launch, ("writer",), ("busy", "noc_write"))
    limit = max(shares, key=lambda name: shares[name])
    is_local = limit not in ("DRAM", "a NoC link")
    return "idle cores" if is_local and 2 * launch.cores <= core_count(launch.card) else limit


def _collective_limit(whole: MeshReport, launch: ProgramReport) -> str | None:
    if whole.hidden_ns.get(launch.chip, 0) > 0.99 * launch.device_ns:
        return None
    waiting = max(whole.starts.values()) - whole.starts[launch.chip]
    busiest = max((link.busy_ns for link in whole.links), default=0)
    shares = {"a later chip": waiting, "Ethernet": busiest}
    shares["Ethernet's latency"] = launch.kernel_ns - waiting - busiest
    return max(shares, key=lambda name: shares[name])


def _advice(group: Group, limit: str, matrix_cycles: float, vector_cycles: float) -> str:
    launch = group.first
    if limit == "dispatch" and not launch.traced:
        return "Control flow or a callback prevents a trace: use jnp.where, or a fixed trip count."
    if limit == "dispatch":
        return "Launching it takes longer than running it: batch the work, or jit more at once."
    if limit == "a later chip":
        return "It waits for a chip that has more to do before it: divide the work evenly."
    if limit == "Ethernet":
        return "The links are full: use a narrower type, or shard so that less has to move."
    if limit == "Ethernet's latency":
        return "It moves little, and waits for the hops: use fewer collectives, or smaller groups."
    if launch.scalar:
        return "It computes on the RISC-V cores: prefer f32 or bf16, and ops that work on tiles."
    if limit == "DRAM":
        return "Move fewer bytes: use a narrower type, or jit it with what makes or uses its data."
    if limit == "a NoC link":
        link = max(launch.links, key=lambda link: link.bytes)
        return f"A link of NoC {link.noc} at {link.node} is the busiest: use a narrower type."
    if limit == "idle cores":
        return (
            f"Only {launch.cores} of {core_count(launch.card)} cores have work: "
            "a larger batch would cost little more."
        )
    if limit != "math":
        if _share(launch, (limit.removeprefix("the "),), ("busy",)) < _SATURATED:
            return "It waits for transfers that too little work hides: larger tensors do better."
        return "It moves small pieces: keep slices and the last two dimensions multiples of 32."
    if vector_cycles > matrix_cycles:
        return "The vector unit is the busiest: try --precision fast, or bf16 in place of f32."
    if group.program and group.program.fidelity != "lofi":
        return f"The matrix unit runs at {group.program.fidelity}: a lower --fidelity is faster."
    return "The compute units are busy: only less arithmetic helps."
