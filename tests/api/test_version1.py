"""A file of format version 1, which every later release must run. It is never compiled again."""

import json
import zipfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from click.testing import CliRunner

import ttc
from ttc import cli
from ttc.runtime import archive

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


def test_a_manifest_that_differs_from_it_has_a_new_version():
    """A new field would make earlier releases call a file damaged, and not newer."""
    with zipfile.ZipFile(FILE) as file:
        then = json.loads(file.read(archive.MANIFEST))
    now = json.loads(archive.to_members(archive.load(FILE))[archive.MANIFEST])
    assert now["version"] > 1 or now["model"] == then["model"]
