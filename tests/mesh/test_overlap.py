"""A collective that runs beside a matmul."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ttc
from ttc.runtime import estimate
from ttc.runtime.model import Collective

MESH = jax.sharding.AbstractMesh((2,), ("x",))
RANDOM = np.random.default_rng(0)
X, V, W = (RANDOM.integers(-1, 2, (1024, 1024)).astype(jnp.bfloat16) for _ in range(3))


def layers(x, v, w):
    hidden = jnp.sign(x @ v)
    return hidden @ jax.lax.all_gather(w, "x", tiled=True)


@pytest.fixture(scope="module")
def executable(tmp_path_factory):
    specs = (jax.P("x"), jax.P(), jax.P("x"))
    types = [
        jax.ShapeDtypeStruct(X.shape, X.dtype, sharding=jax.NamedSharding(MESH, s)) for s in specs
    ]
    function = jax.shard_map(layers, mesh=MESH, in_specs=specs, out_specs=specs[0])
    lowered = jax.jit(function).trace(*types).lower(lowering_platforms=("cpu",))
    path = tmp_path_factory.mktemp("overlap") / "m.ttc"
    ttc.compile(lowered, "n300").save(path)
    return ttc.load(path)


@pytest.mark.parametrize("seed", ["", "1"])
def test_the_pair_is_one_launch_that_hides_the_shorter(executable, seed, monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", seed)
    steps = [step for step in executable._model.main.steps if isinstance(step, Collective)]
    assert [step.overlaps for step in steps] == [True]
    report = executable.profile(X, V, W)
    expected = np.sign(X.astype("f") @ V.astype("f")) @ W.astype("f")
    np.testing.assert_array_equal(report.outputs[0], expected.astype(X.dtype))
    summary = report.summary()
    [pair] = [row for row in summary["programs"] if "+all_gather" in row["name"]]
    if not seed:
        assert pair["flops"] and summary["collective_ns"] < pair["device_ns"] - 20_000
        assert estimate.cost(executable._launcher).device_ns == pytest.approx(
            report.device_ns, 0.02
        )


def test_a_nan_that_the_matmul_loses_is_still_reported(executable):
    x = X.copy()
    x[-1, 0] = np.nan
    with pytest.warns(RuntimeWarning, match="a NaN was lost"):
        executable.run(x, V, W)
