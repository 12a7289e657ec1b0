"""Kernels for n150 fit Wormhole's static data and instruction RAM, and still compute the same."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import check, compiled
from vendor.cases import CASES, CASES_64

import ttc
from ttc.hardware.cards import CARDS
from ttc.runtime import limits, toolchain

N150 = CARDS["n150"]


@pytest.mark.filterwarnings("error:.*would not fit")
@pytest.mark.parametrize(
    "name", ["many_views", "scatter_functions", "float64_chain", "float64_constants"]
)
def test_a_large_kernel_is_made_to_fit(name):
    function, *arrays = (CASES | CASES_64)[name]
    with jax.enable_x64(name in CASES_64):
        check(function, *arrays, tolerance=1e-5, target="n150")
        model = compiled(function, *arrays, target="n150")._model
    kernels = [placed.kernel for program in model.programs for placed in program.kernels]
    assert not any(limits.excess(N150, kernel) for kernel in kernels)


def test_the_least_integer_is_divided():
    function, *arrays = CASES["division_limits"]
    results = compiled(function, *arrays, target="n150").run(*arrays)
    np.testing.assert_array_equal(results, jax.tree.leaves(function(*arrays)))


def test_f64_angles_of_any_size():
    x = np.random.default_rng(0).uniform(-1, 1, 300) * np.logspace(-10, 308, 300)
    x = np.concatenate([x, np.arange(1, 20) * np.pi / 2, [0, np.inf, np.nan]])
    with jax.enable_x64(True), np.errstate(invalid="ignore"):
        executable = compiled(lambda x: (jnp.sin(x), jnp.cos(x), jnp.tan(x)), x, target="n150")
        np.testing.assert_allclose(executable.run(x), [np.sin(x), np.cos(x), np.tan(x)], 3e-16)


def test_a_model_from_before_the_limits_runs_with_a_warning():
    x = np.arange(5, dtype=np.int32)
    model = compiled(lambda x: x + 1, x, target="n150")._model
    [program] = model.programs
    placed, *others = program.kernels
    reader = placed.kernel
    source = reader.source + "__attribute__((used, retain)) char table[3000] = {1};"
    [binary] = toolchain.build_kernels(N150, [(reader.role, source)])
    placed = replace(placed, kernel=replace(reader, source=source, binary=binary))
    program = replace(program, kernels=(placed, *others))
    with pytest.warns(UserWarning, match="would not fit a real n150.*the most is 2,032"):
        [got] = ttc.Executable(replace(model, programs=(program,))).run(x)
    np.testing.assert_array_equal(got, x + 1)
