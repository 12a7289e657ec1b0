"""Several programs in one launch."""

from functools import partial
from unittest import mock

import jax
import numpy as np
import pytest
from compiled import graphs, support
from compiled.support import on_separate_stages

import ttc
from ttc.compiler.codegen import verify
from ttc.compiler.spatial.channels import ByteRange, Channels, Effect

compiled, explained = (
    partial(each, spatial=True) for each in (support.compiled, support.explained)
)


def exact(executable, function, arrays):
    report = executable.profile(*arrays)
    np.testing.assert_array_equal(report.outputs[0], jax.jit(function)(*arrays))
    return report


@pytest.mark.parametrize(
    ("function", "arrays"),
    [(graphs.chain, graphs.chain_inputs(4)), (graphs.fork_and_join, graphs.fork_inputs())],
    ids=["chain", "fork_and_join"],
)
def test_stages_wait_for_each_other(function, arrays, monkeypatch):
    with on_separate_stages():
        executable = compiled(function, *arrays)
    monkeypatch.setenv("TTC_SHUFFLE", "1")
    [row] = exact(executable, function, arrays).summary()["programs"]
    assert row["stages"][1]["streams"][0][0] == 0


def test_a_loop_runs_in_one_launch_and_reads_its_weights_once(tmp_path):
    arrays = graphs.cell_inputs(12)
    compiled(graphs.two_cells, *arrays).save(tmp_path / "loop.ttc")
    report = exact(ttc.load(tmp_path / "loop.ttc"), graphs.two_cells, arrays)
    assert len(report.programs) == 1
    # The result is cleared and then written.
    assert report.dram_bytes < 4 * sum(array.nbytes for array in arrays)
    [row] = report.summary()["programs"]
    [slowest] = [n for n, stage in enumerate(row["stages"]) if stage["is_slowest"]]
    assert f"Its slowest stage is {slowest}, which runs" in str(report)


def test_equal_layers_of_a_loop_each_hold_their_own_weights():
    xs, *weights = arrays = graphs.whole(8, 32, 256), *graphs.chain_inputs(3, width=256)[1:]
    report = exact(compiled(graphs.stacked_cells, *arrays), graphs.stacked_cells, arrays)
    moved = sum(row["noc_bytes"] for row in report.summary()["programs"])
    assert moved < len(xs) * sum(w.nbytes for w in weights)


@pytest.mark.parametrize("reverse", [False, True])
def test_independent_trips_are_computed_as_one(reverse):
    def function(xs, w):
        def part(_, given):
            x, n = given
            return None, graphs.layer(x - x.max(1, keepdims=True), w, w[n] + n)

        return jax.lax.scan(part, None, (xs, np.arange(5, dtype=np.int32)), reverse=reverse)[1]

    arrays = graphs.cell_inputs(5)[:2]
    model, reasons = explained(function, *arrays, spatial=False)
    assert "its trips do not depend on each other" in reasons
    assert len(model.main.steps) < 5
    exact(compiled(function, *arrays, spatial=False), function, arrays)


def test_spatial_false_gives_each_program_a_launch_and_explain_gives_both_costs():
    arrays = graphs.chain_inputs(3)
    model, reasons = explained(graphs.chain, *arrays)
    assert len(model.main.steps) == 1
    assert "us as a pipeline, and at" in reasons
    model, reasons = explained(graphs.chain, *arrays, spatial=False)
    assert len(model.main.steps) == 3
    assert "as a pipeline" not in reasons


def test_a_stage_that_overflows_falls_back_to_single_launches():
    arrays, size = graphs.chain_inputs(3), verify.code_bytes
    with mock.patch.object(verify, "code_bytes", lambda op: 10**6 if op.cores else size(op)):
        executable = compiled(graphs.chain, *arrays)
    assert len(exact(executable, graphs.chain, arrays).programs) == 3


def test_a_nan_that_a_later_step_loses_is_reported():
    x, *weights = graphs.chain_inputs(3)
    executable = compiled(graphs.chain, x, *weights)
    weights[1][5, 7] = np.nan
    with pytest.warns(RuntimeWarning, match="a NaN was lost"):
        executable.run(x, *weights)


def test_an_update_in_place_waits_for_a_reader_of_its_alias():
    def function(flag, x, w, row):
        x = graphs.layer(x, w)
        same = jax.lax.cond(flag, lambda: x, lambda: -x)
        read = graphs.chain(same, w, w)
        return read, jax.lax.dynamic_update_slice(x, row, (0, 0))

    arrays = np.True_, *graphs.chain_inputs(1), graphs.whole(32, 288, seed=3)
    with on_separate_stages():
        executable = compiled(function, *arrays)
    assert any(len(program.stages) == 3 for program in executable._model.programs)
    exact(executable, lambda *given: function(*given)[0], arrays)


def test_a_write_waits_for_the_readers_of_the_bytes_that_it_replaces():
    channels, first, second = Channels(), ByteRange(None, 0, 4096), ByteRange(None, 2048, 6144)
    assert channels.add(0, [Effect(first, writes=True)]) == ()
    assert channels.add(1, [Effect(first, writes=False)]) == ((0, 0, 1),)
    assert channels.add(0, [Effect(ByteRange(None, 4096, 6144), writes=True)]) == ()
    assert channels.add(2, [Effect(second, writes=True)]) == ((0, 0, 2), (0, 1, 1))


def test_a_wrong_value_of_spatial_is_refused():
    with pytest.raises(ttc.InvalidInputError, match="spatial must be one of True, False"):
        compiled(graphs.chain, *graphs.chain_inputs(1), spatial="maybe")
