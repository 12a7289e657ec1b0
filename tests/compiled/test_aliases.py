"""An update in place changes no other value, whichever buffers control flow has passed on."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from compiled.support import check, normal
from jax import lax

import ttc


def passed_through_a_branch(x, n):
    y = x + 1
    return y.at[0].set(-1), lax.cond(n == 0, lambda: y, lambda: y * 2)


def updated_after_a_branch(x, n):
    y = x + 1
    return lax.cond(n == 0, lambda: y, lambda: y * 2).at[0].set(-1), y


def returned_twice(x, n):
    a, b = lax.cond(n == 0, lambda y: (y, y), lambda y: (y, -y), x + 1)
    return a.at[0].set(-1), b


def passed_through_a_loop(x, n):
    y = x + 1
    z = lax.fori_loop(0, n, lambda _, c: c * 2, y)
    return y.at[0].set(-1), z


def keeps_the_first_state(x, n):
    def step(i, state):
        now = state[0].at[i].set(9)
        return now, lax.cond(i == 0, lambda: now, lambda: state[1])

    return lax.fori_loop(0, n, step, (x, x * 0))


def rotates(x, n):
    y = x + 1
    return lax.fori_loop(0, n, lambda i, c: (c[1].at[i].set(7), c[2], c[2]), (y, y * 2, y))


def carries_an_outer_value(x, n):
    y = x + 1
    return lax.fori_loop(0, n, lambda i, c: (c[1].at[i].add(1), y), (x, x))[0].at[0].set(5), y


FUNCTIONS = [
    passed_through_a_branch,
    updated_after_a_branch,
    returned_twice,
    passed_through_a_loop,
    keeps_the_first_state,
    rotates,
    carries_an_outer_value,
]


@pytest.mark.parametrize("donated", [(), (0,)])
@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_path_gives_the_results_of_xla(function, donated):
    x = normal(4, 40)
    executable = ttc.compile(jax.jit(function, donate_argnums=donated).lower(x, np.int32(0)))
    for n in np.int32([0, 1, 3]):
        want = function(jnp.asarray(x), jnp.asarray(n))
        np.testing.assert_array_equal(executable.run(x, n), want)


def test_a_branch_still_updates_in_place():
    def function(x, n):
        return lax.fori_loop(
            0, 3, lambda i, c: lax.cond(i < n, lambda: c.at[i].set(1), lambda: c), x + 1
        )

    report = check(function, normal(64, 64), np.int32(2), tolerance=0)
    assert not [program for program in report.programs if "copy" in program.name]


def test_a_value_is_not_stored_by_a_program_that_pads_a_slice_of_it():
    def function(x):
        y = jnp.exp(x)
        z = jnp.pad(y[0], ((0, 32), (0, 0))) + 1
        return z, y.sum(2) @ jnp.tanh(z[:32])

    check(function, normal(2, 32, 256), tolerance=1e-2)
