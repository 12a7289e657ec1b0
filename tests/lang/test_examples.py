"""The example kernels, and the ways to call a kernel."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from lang.cases import assert_close, examples, normal
from ml_dtypes import bfloat16

import ttc

CASES = examples()
vector_add = CASES["vector_add"][0]


def run(name):
    kernel, tensors, constants, expected, tolerance = CASES[name]
    with ttc.profile() as report:
        result = kernel(*tensors, np.zeros(expected.shape, bfloat16), *constants)
    assert_close(result, expected, tolerance)
    return report


@pytest.mark.parametrize("target", ["p150", "n150"])
@pytest.mark.parametrize("name", CASES)
def test_example(name, target, monkeypatch):
    monkeypatch.setenv("TTC_TARGET", target)
    monkeypatch.setenv("TTC_SHUFFLE", "3")
    assert len(run(name).programs) == 1


@pytest.mark.parametrize("name", ["matmul", "pipelined"])
def test_what_cores_send_each_other_is_read_from_dram_once(name):
    _, tensors, _, expected, _ = CASES[name]
    assert run(name).dram_bytes == sum(tensor.nbytes for tensor in tensors) + 2 * expected.size


def test_a_kernel_is_saved_and_exported_like_any_model(tmp_path):
    a, b = normal(2, 64, 64)
    executable = vector_add.compile(a, b, a, 4, options={"target": "n150"})
    executable.save(tmp_path / "add.ttc")
    executable.export(tmp_path / "export")
    assert_close(ttc.load(tmp_path / "add.ttc").run(a, b, a)[0], a + b, 0)
    assert any("add_binary_tile" in path.read_text() for path in tmp_path.rglob("*.cpp"))


def test_inside_jax_jit_between_other_ops():
    a, b = normal(2, 40, 50)

    def f(a, b):
        total = vector_add(2 * a, b, jax.ShapeDtypeStruct(a.shape, a.dtype), 4)
        return jax.lax.fori_loop(0, 3, lambda _, t: vector_add(t, b, t, 4), total).T - 1

    result = jax.jit(f)(*jax.device_put((a, b), jax.devices("ttc")[0]))
    assert_close(result, (2 * a + 4 * b).T - 1, 1e-5)


def test_what_a_kernel_does_not_write_is_kept_and_jax_arrays_do_not_change():
    a, b, out = jax.device_put(tuple(normal(3, 64, 32)), jax.devices("ttc")[0])
    before = np.array(out)
    result = vector_add(a, b, out, 1)
    assert_close(result, np.concatenate([np.add(a, b)[:32], before[32:]]), 0)
    assert_close(out, before, 0)


def test_under_vmap():
    a, b = jax.device_put(tuple(normal(2, 3, 32, 32)), jax.devices("ttc")[0])
    assert_close(jax.vmap(lambda a, b: vector_add(a, b, a, 1))(a, b), np.add(a, b), 0)


def test_arrays_on_another_backend_are_refused():
    x = jnp.ones((32, 32))
    with pytest.raises(ttc.InvalidInputError, match="these arrays are on cpu"):
        vector_add(x, x, x, 1)
