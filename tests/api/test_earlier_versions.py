"""Files of earlier format versions, which every release must run. None is compiled again."""

import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from click.testing import CliRunner

import ttc
from ttc import cli
from ttc.runtime.format import archive

FILE = Path(__file__).with_name("version1.ttc")
X = np.sin(np.arange(96 * 64, dtype=np.float32)).reshape(96, 64).astype("bfloat16")
W = (np.arange(64 * 96).reshape(64, 96) % 7 / 8 - 0.375).astype("bfloat16")
COUNT, Z = np.int32(3), np.complex64([1 + 2j, -3j])


def version1(x, w, count, z):
    """Its text was compiled by release 0.1.0, with `weights={1: W}, weight_dtype="bfp8_b"`."""
    y = jax.nn.softmax(jnp.matmul(x, w, preferred_element_type=jnp.float32) / 4)
    y = y - y.T
    y = jax.lax.fori_loop(0, count, lambda _, y: 2 * y, y)
    y = jax.lax.cond(count > 1, jnp.tanh, jnp.negative, y)
    y = jax.lax.scan(lambda y, _: (2 * y, None), y, length=2)[0]
    return y, z * z, jnp.asarray(x)[0].at[count].set(9)


def test_it_still_runs():
    y, square, row = ttc.load(FILE).run(X, COUNT, Z)
    expected = version1(X, W, COUNT, Z)
    np.testing.assert_allclose(y, expected[0], atol=2e-3)
    np.testing.assert_array_equal(square, Z * Z)
    np.testing.assert_array_equal(row, expected[2])


def test_its_module_can_still_be_checked():
    result = CliRunner().invoke(cli.main, ["run", str(FILE), "--check"])
    assert "match XLA" in result.output


def test_it_is_saved_whole_in_the_present_version(tmp_path):
    old = ttc.load(FILE)
    old.save(tmp_path / "new.ttc")
    new = ttc.load(tmp_path / "new.ttc")
    for got, want in zip(new.run(X, COUNT, Z), old.run(X, COUNT, Z), strict=True):
        np.testing.assert_array_equal(got, want)
    with zipfile.ZipFile(FILE) as then, zipfile.ZipFile(tmp_path / "new.ttc") as now:
        assert json.loads(now.read(archive.MANIFEST))["version"] == archive.VERSION
        assert then.namelist() == now.namelist()
        assert all(then.read(n) == now.read(n) for n in then.namelist() if n != archive.MANIFEST)


@pytest.mark.parametrize("version", [2, 3])
def test_later_versions_still_run(version):
    """Both are deflated. 2 holds a matrix of ones, and 3 is for p300 and takes it as it loads."""
    ones = np.ones((32, 32), "bfloat16")
    model = ttc.load(FILE.with_stem(f"version{version}"), {1: ones} if version == 3 else None)
    x, mask = np.round(X[:64, :32]), X[:64, 32:] > 0
    y = np.where(mask, x.astype(np.float32) @ ones.astype(np.float32), 0)
    centred, is_large = model.run(x, mask)
    np.testing.assert_array_equal(centred.astype(np.float32), y - y.max(0))
    np.testing.assert_array_equal(is_large, y > 4)


def version5(xs, w):
    """Compiled for p300, under a `shard_map` that splits the rows of both."""

    def trip(state, x):
        state = jnp.clip((state + x) @ w, -2, 2)
        return jax.lax.ppermute(state, "x", [(0, 1), (1, 0)]), state

    return jax.lax.scan(trip, jnp.zeros_like(xs[0]), xs)[1]


def test_a_pipeline_across_chips_still_runs():
    random = np.random.default_rng(0)
    xs, w = (random.integers(-1, 2, shape).astype("bfloat16") for shape in [(8, 32, 64), (128, 64)])
    model = ttc.load(FILE.with_stem("version5"))
    assert any(getattr(step, "received", ()) for step in model._model.main.steps)
    expected = jax.vmap(version5, axis_name="x")(xs.reshape(2, 4, 32, 64), w.reshape(2, 64, 64))
    np.testing.assert_array_equal(model.run(xs, w)[0], expected.reshape(xs.shape))
