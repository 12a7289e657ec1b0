"""Any plan of a collective is right, for any groups, and the cost model's choice is a quick one."""

import json
import random

import numpy as np
import pytest

import ttc
from ttc.compiler.collectives import collective_program, cost_model, kernels, routes
from ttc.dialects.graph import Collective
from ttc.hardware.systems import SYSTEMS
from ttc.profiling import recorder
from ttc.runtime.errors import OutOfMemoryError
from ttc.runtime.mesh_simulator import mesh_for

SEVERAL = [name for name, system in SYSTEMS.items() if system.chips > 1]


def check(system, moves, plan, **options):
    mesh, chips, words = mesh_for(system), sorted(routes.members(moves)), plan.page_bytes // 4
    pieces = 1 + max(move.source.number for move in moves)
    places = 1 + max(move.output.number for move in moves)
    shape = (system.chips, pieces, plan.pages, words)
    data = np.random.default_rng(0).integers(0, 2**32, shape, np.uint32)
    outputs = mesh.allocate(chips, places * plan.pages, plan.page_bytes)
    buffers = {c: (mesh.chips[c].upload(data[c].reshape(-1, words)), outputs[c]) for c in chips}
    report = mesh.launch(kernels.mesh_program(system, moves, plan, "test", **options), buffers)
    got = {c: mesh.chips[c].download(outputs[c]).reshape(places, -1, words) for c in chips}
    for move in moves:
        for chip in move.targets:
            assert np.array_equal(
                got[chip][move.output.number], data[move.chip, move.source.number]
            )
    return report


def drawn(rng, system, kind):
    chips = rng.sample(range(system.chips), system.chips)
    if kind is Collective.PERMUTE:
        return list(zip(chips, rng.sample(chips, rng.randint(1, len(chips))), strict=False))
    size = rng.randint(2, min(len(chips), 6))
    return [chips[n * size :][:size] for n in range(rng.randint(1, len(chips) // size))]


@pytest.mark.parametrize("target", SEVERAL)
@pytest.mark.parametrize("kind", Collective)
def test_any_plan_is_right_for_any_groups(target, kind, monkeypatch):
    system, rng = SYSTEMS[target], random.Random(f"{target} {kind}")
    for seed in ("", "1"):
        monkeypatch.setenv("TTC_SHUFFLE", seed)
        moves = routes.moves(kind, drawn(rng, system, kind))
        plan = rng.choice(cost_model.ranked(system, moves, 27, 1088, overlaps=bool(seed)))
        report = check(system, moves, plan._replace(packet_bytes=1664 + 1600 * plan.scatters))
        rows = {y for program in report.programs.values() for _, y in program.cores}
        assert rows == {system.card.grid[1] - 1} or not plan.overlaps


def test_little_l1_is_enough_and_none_is_an_error():
    system, moves = SYSTEMS["n300"], routes.moves(Collective.ALL_GATHER, [(1, 0)])
    [plan, *_] = cost_model.ranked(system, moves, 3, 8192)
    check(system, moves, plan, l1_bytes=plan.packet_bytes)
    with pytest.raises(OutOfMemoryError, match="but 100 are left"):
        check(system, moves, plan, l1_bytes=100)


@pytest.mark.parametrize(
    ("target", "kind"), [("t3k", Collective.ALL_GATHER), ("quietbox2", Collective.ALL_TO_ALL)]
)
def test_the_cost_model_follows_the_simulator(target, kind):
    system = SYSTEMS[target]
    moves = routes.moves(kind, [range(system.chips)])
    plans = [
        plan for plan in cost_model.ranked(system, moves, 48, 2048) if plan.packet_bytes > 4000
    ]
    times = [max(c.kernel_ns for c in check(system, moves, p).chips.values()) for p in plans]
    assert plans[0].routing.ring and plans[0].links == system.links
    assert times[0] < 1.05 * min(times) and times[0] < 0.7 * max(times)
    assert times == pytest.approx([plan.kernel_ns for plan in plans], rel=0.2)


def test_a_missing_member_is_named():
    system = SYSTEMS["p300"]
    mesh, program = mesh_for(system), collective_program(system, "permute", [(0, 1)], 1, 2048, "p")
    with pytest.raises(ttc.InvalidInputError, match="chip 0 would wait forever for chip 1"):
        mesh.launch(program, {0: [mesh.chips[0].allocate(1, 2048)] * 2})


def test_a_profile_has_each_chip_and_link(tmp_path):
    system = SYSTEMS["quietbox2"]
    mesh, buffers = mesh_for(system), mesh_for(system).allocate(range(4), 96, 2048)
    given = {chip: (mesh.chips[chip].allocate(48, 2048), buffers[chip]) for chip in buffers}
    pair = collective_program(system, "all_gather", [(0, 1)], 48, 2048, "pair")
    across = collective_program(system, "all_gather", [(0, 2), (1, 3)], 48, 2048, "across")
    with ttc.profile() as report:
        for program in (pair, pair, across):
            recorder().mesh(mesh, program, given)
    summary = report.summary()
    early, late = summary["chips"][2], summary["chips"][0]
    assert (early["launches"], late["launches"]) == (1, 3) and late["waiting_ns"] < 100
    assert early["waiting_ns"] == pytest.approx(summary["programs"][0]["device_ns"], rel=0.02)
    assert (
        report.device_ns == summary["collective_ns"] == pytest.approx(late["device_ns"], rel=0.05)
    )
    sent = [
        link["bytes"] for link in summary["links"] if (link["chip"], link["neighbour"]) == (0, 1)
    ]
    assert sent == [48 * 2048] * 2
    assert "on 4 chips" in str(report) and "chip 0 to 1, link 1" in str(report)
    report.save_html(tmp_path / "p.html")
    report.save_trace(tmp_path / "t.json")
    events = json.loads((tmp_path / "t.json").read_text())["traceEvents"]
    assert {e["tid"] for e in events if e["name"] == "across" if e["pid"] == 0} == {0, 1, 2, 3}
