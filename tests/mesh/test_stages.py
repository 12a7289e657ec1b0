"""Pipelines whose stages are on several chips."""

import jax
import numpy as np
import pytest
from compiled import graphs
from jax import P, lax

import ttc
from ttc.runtime import estimate
from ttc.runtime.model import Collective


def compiled(function, arrays, specs, target, chips):
    mesh = jax.sharding.AbstractMesh((chips,), ("x",))
    types = [
        jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=jax.NamedSharding(mesh, spec))
        for a, spec in zip(arrays, specs, strict=True)
    ]
    mapped = jax.shard_map(function, mesh=mesh, in_specs=specs, out_specs=P("x"), check_vma=False)
    return ttc.compile(jax.jit(mapped).trace(*types).lower(lowering_platforms=("cpu",)), target)


@pytest.fixture(scope="module")
def layers(tmp_path_factory):
    arrays = graphs.whole(8, 32, 64), graphs.whole(4, 64, 64)
    path = tmp_path_factory.mktemp("stages") / "m.ttc"
    compiled(graphs.around_the_chips, arrays, (P(), P("x")), "quietbox2", 4).save(path)
    return ttc.load(path), arrays


@pytest.mark.parametrize("seed", ["", "1"])
def test_a_batch_streams_through_the_chips_in_one_launch(layers, seed, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", seed)
    executable, arrays = layers
    report = executable.profile(*arrays)
    np.testing.assert_array_equal(report.outputs[0][-1, 3:], graphs.on_the_last_chip(*arrays))
    [row] = [row for row in report.summary()["programs"] if "+links" in row["name"]]
    assert row["launches"] == 1 and row["stages"][-1]["steps"]["permute"] >= 7
    assert "leaves out those that are steps of a pipeline" in str(report)
    if not seed:
        cost = estimate.cost(executable._launcher)
        assert cost.device_ns == pytest.approx(report.device_ns, 0.02)


def test_a_nan_that_is_lost_on_an_earlier_chip_is_reported(layers):
    executable, (xs, weights) = layers
    weights = weights.copy()
    weights[0, 5, 7] = np.nan
    with pytest.warns(RuntimeWarning, match="a NaN was lost"):
        executable.run(xs, weights)


def test_a_collective_in_a_branch_keeps_its_own_launch():
    def function(flag, x, w):
        def taken():
            return graphs.layer(lax.ppermute(graphs.layer(x, w), "x", [(0, 1), (1, 0)]), w)

        return lax.cond(flag, taken, lambda: x)

    arrays = np.True_, graphs.whole(64, 64), graphs.whole(64, 64, seed=1)
    executable = compiled(function, arrays, (P(), P("x"), P()), "p300", 2)
    assert any(isinstance(step, Collective) for step in executable._model.main.walk())
    expected = np.roll(graphs.chain(arrays[1], arrays[2], arrays[2]), 32, 0)
    np.testing.assert_array_equal(executable.run(*arrays)[0], expected)
