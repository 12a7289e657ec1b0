import gc
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ttc

X = np.arange(6, dtype=np.float32).reshape(2, 3)
WEIGHTS = np.arange(12, dtype=np.float32).reshape(3, 4)


def model(x):
    return x @ WEIGHTS + 1, jnp.int8(3)


@pytest.fixture(scope="module")
def executable():
    return ttc.compile(jax.jit(model).lower(X))


def test_a_saved_executable_gives_the_same_results_and_time(executable, tmp_path):
    executable.save(str(tmp_path / "m.ttc"))
    first, second = executable.profile(X), ttc.load(tmp_path / "m.ttc").profile(X)
    gc.collect()
    for outputs in (first.outputs, second.outputs, executable.run(jnp.asarray(X))):
        np.testing.assert_array_equal(outputs[0], X @ WEIGHTS + 1, strict=True)
        np.testing.assert_array_equal(outputs[1], np.int8(3), strict=True)
    assert first.device_ns == second.device_ns == sum(p.device_ns for p in first.programs) > 0
    assert [port.type for port in executable.results] == ["float32[2, 4]", "int8[]"]


@pytest.mark.parametrize(
    "option", [{"target": "p300"}, {"opt_level": True}, {"precision": None}, {"fidelity": "HiFi"}]
)
def test_a_wrong_option_lists_the_right_ones(option):
    with pytest.raises(ttc.InvalidInputError, match=f"{next(iter(option))} must be one of"):
        ttc.compile("module {}", **option)


def version1(x, doublings):
    """What version1.ttc was compiled from, by release 0.1.0 with its default options."""
    y = jax.lax.fori_loop(0, doublings, lambda _, y: 2 * y, x @ WEIGHTS)
    return jnp.tanh(y / 1024)


def test_a_file_of_format_version_1_still_runs():
    (result,) = ttc.load(Path(__file__).with_name("version1.ttc")).run(X, np.int32(3))
    np.testing.assert_allclose(result, version1(X, 3), rtol=1e-4)
