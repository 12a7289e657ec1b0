"""Models for several chips, from compiling to files and the command line."""

import json
import warnings
import zipfile

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner
from jax import lax

import ttc
from ttc import cli

MESH = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Auto,))
RANDOM = np.random.default_rng(0)
X, W = (RANDOM.integers(-3, 4, shape).astype(np.float32) for shape in ((40, 64), (64, 48)))


def lowered(fn, *pairs):
    types = (
        jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=jax.NamedSharding(MESH, jax.P(*spec)))
        for x, *spec in pairs
    )
    return jax.jit(fn).trace(*types).lower(lowering_platforms=("cpu",))


def product(x, w):
    return x @ w


def on_each(fn):
    return jax.shard_map(fn, mesh=MESH, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False)


def test_a_sharded_module_takes_whole_arrays_and_is_saved(tmp_path):
    source, path = lowered(product, (X, None, "x"), (W, "x")), tmp_path / "m.ttc"
    ttc.compile(source, "p300", weights={"w": W}).save(path)
    assert json.loads(zipfile.ZipFile(path).read("manifest.json"))["chips"] == 2
    report = ttc.load(path).profile(X)
    np.testing.assert_array_equal(report.outputs[0], X @ W)
    assert "test_models.py" in str(report)
    for command, shown in (("inspect", "in shards of [40, 32]"), ("run --check", "match XLA")):
        result = CliRunner().invoke(cli.main, [*command.split(), str(path)])
        assert shown in result.output, result.output


def test_collectives_count_for_their_modules_and_layers_share_a_program():
    def layers(x):
        for n in range(2):
            with jax.named_scope(f"layer_{n}"):
                x = x - x.mean(0)
        return x

    x = np.ones((64, 32), np.float32)
    executable = ttc.compile(jax.jit(layers).lower(x), "n300", 1, data_parallel=True)
    summary = executable.profile(x).summary()
    assert all(row["name"].startswith("layer_") for row in summary["modules"])
    [gather] = (row for row in summary["programs"] if "gather" in row["name"])
    assert gather["launches"] == 2 and gather["estimated_share"] > 0.5
    weak = sum(row["estimated_share"] * row["device_ns"] for row in summary["modules"])
    assert weak == pytest.approx(summary["estimated_share"] * summary["device_ns"])


def test_a_lost_nan_is_followed_to_other_chips():
    def masked(x, w, keeps):
        return jnp.where(keeps, x @ w, 0)

    x, keeps = X.copy(), np.ones((40, 48), bool)
    x[3, 40] = np.nan
    executable = ttc.compile(lowered(masked, (X, None, "x"), (W, "x"), (keeps,)), "p300")
    with warnings.catch_warnings(action="error"):
        executable.run(x, W, ~keeps)
    with pytest.warns(RuntimeWarning, match="a NaN was lost in stablehlo.dot"):
        executable.run(x, W, keeps)


def test_data_parallel_finds_the_batch():
    source = jax.jit(product).lower(X, W)
    executable = ttc.compile(source, "p300", data_parallel=True)
    assert [spec.sharding.shape for spec in executable.arguments] == [(20, 64), (64, 48)]
    np.testing.assert_array_equal(executable.run(X, W)[0], X @ W)
    with pytest.raises(ttc.InvalidInputError, match=r"x is .* does not divide among 32 chips"):
        ttc.compile(source, "galaxy", data_parallel=["x"])
    with pytest.raises(ttc.InvalidInputError, match="there is no argument 'y'"):
        ttc.compile(source, "p300", data_parallel="y")


def test_data_parallel_on_one_chip_leaves_the_file_as_it_was(tmp_path):
    source = jax.jit(jnp.negative).lower(X)
    with pytest.warns(UserWarning, match="data_parallel had no effect: p150 has one chip"):
        ttc.compile(source, data_parallel=True).save(tmp_path / "a.ttc")
    ttc.compile(source).save(tmp_path / "b.ttc")
    assert (tmp_path / "a.ttc").read_bytes() == (tmp_path / "b.ttc").read_bytes()


def test_chips_take_their_own_branches_but_must_meet():
    def body(x):
        x = lax.fori_loop(0, lax.axis_index("x") + 1, lambda _, x: x + 1, x)
        return lax.cond(x[0, 0] > 10, lambda x: lax.psum(x, "x"), lambda x: x, x)

    executable, x = ttc.compile(lowered(on_each(body), (X, "x")), "n300"), np.zeros_like(X)
    np.testing.assert_array_equal(executable.run(x)[0][::20, 0], [1, 2])
    np.testing.assert_array_equal(executable.run(x + 10)[0], x + 23)
    with pytest.raises(
        ttc.InvalidInputError, match="partition 1 would wait forever for partition 0"
    ):
        executable.run(x + 9)


@pytest.mark.parametrize(
    ("old", "new", "target", "message"),
    [
        ("", "", "t3k", "sharded over 2 devices, but t3k has 8 chips; these targets have 2: n300"),
        ('"x"=2', '"x"=4', "p300", "has 4 devices, but the module has 2"),
        ('[{}, {"x"}]', '[{}, {"z"}]', "p300", "unknown axis name"),
        ('[{}, {"x"}]', '[{"x"}]', "p300", "doesn't match tensor rank"),
    ],
)
def test_a_module_that_does_not_fit(old, new, target, message):
    text = lowered(jnp.negative, (X, None, "x")).as_text().replace(old, new)
    with pytest.raises((ttc.InvalidInputError, ttc.UnsupportedError), match=message):
        ttc.compile(text, target)
