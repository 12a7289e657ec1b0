"""The index simplifier must keep every value, and bound it."""

import itertools
import math

import numpy as np
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from xdsl.context import Context
from xdsl.parser import Parser

from ttc.compiler.graph.evaluate import index_values
from ttc.dialects import index
from ttc.dialects.graph import Graph
from ttc.dialects.index import Access, Expr, Read, Var
from ttc.dialects.syntax import AccessAttr

EXTENTS = {"i": 12, "j": 5, "k": 32}
GRID = dict(zip(EXTENTS, np.indices(EXTENTS.values()), strict=True))
TABLE = np.array([3, -7, 0, 2**31 - 1, 40, -(2**31), 1])
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)

# An expression is drawn as a function, to apply both to variables and to arrays of their values.
divisors = st.sampled_from([1, 2, 3, 4, 5, 6, 8, 12, 16, 32])
factors = st.integers(-4, 8) | divisors


def clamp(x, low, high):
    return x.clamp(low, high) if isinstance(x, Expr) else np.clip(x, low, high)


def look_up(x):
    return index.of(Read(0, (x % 7,))) if isinstance(x, Expr) else TABLE[x % 7]


def extend(part):
    return st.one_of(
        st.builds(lambda f, g, n: lambda v: f(v) * n + g(v), part, part, factors),
        st.builds(lambda f, n: lambda v: f(v) + n, part, st.integers(-40, 40)),
        st.builds(lambda f, n: lambda v: f(v) // n, part, divisors),
        st.builds(lambda f, n: lambda v: f(v) % n, part, divisors),
        st.builds(lambda f, n, m: lambda v: f(v) // n % m * n + f(v) % n, part, divisors, divisors),
        st.builds(lambda f, n, m: lambda v: clamp(f(v), n, n + m), part, factors, divisors),
        st.builds(lambda f: lambda v: look_up(f(v)), part),
    )


formulas = st.recursive(
    st.sampled_from([lambda v, key=key: v[key] for key in EXTENTS]), extend, max_leaves=8
)
VARIABLES = {key: index.var(key, extent) for key, extent in EXTENTS.items()}


def assert_means(expr, values):
    assert (index_values(expr, GRID, [TABLE]) == values).all(), expr
    assert expr.low <= values.min() and values.max() <= expr.high, expr


@seeded
@given(formulas)
def test_simplifying_keeps_values_within_bounds(formula):
    assert_means(formula(VARIABLES), formula(GRID))
    assert_means(formula(VARIABLES).recombined(), formula(GRID))


@seeded
@given(formulas, formulas)
def test_substitution_composes(outer, inner):
    composed = outer(VARIABLES).substitute({"k": inner(VARIABLES) % 32})
    assert_means(composed, outer(GRID | {"k": inner(GRID) % 32}))


@seeded
@given(formulas, formulas)
def test_text_round_trips(formula, guard):
    context = Context()
    context.load_dialect(Graph)
    domain = tuple(itertools.starmap(Var, EXTENTS.items()))
    attribute = AccessAttr(Access(domain, (formula(VARIABLES),), (guard(VARIABLES),)))
    parsed = Parser(context, str(attribute)).parse_attribute().data
    assert_means(parsed.index[0], formula(GRID))
    assert_means(parsed.guard[0], guard(GRID))


@seeded
@given(st.lists(st.sampled_from([1, 2, 3, 5, 32]), min_size=1, max_size=4), st.randoms())
def test_a_reshape_and_its_inverse_cancel(shape, random):
    other = random.sample(shape, len(shape))
    at = [index.var(dim, size) for dim, size in enumerate(shape)]
    there = index.delinearize(index.linearize(at, shape), other)
    assert index.delinearize(index.linearize(there, other), shape) == at
    assert index.linearize(there, other).high == math.prod(shape) - 1


@seeded
@given(st.lists(st.sampled_from([3, 5, 7, 100, 257, 1030, 70_001]), min_size=2, max_size=3))
def test_simplifying_moves_nothing_too_large_into_a_division(shape):
    assume(math.prod(shape) < 2**31)
    at = [index.var(dim, size) for dim, size in enumerate(shape)]
    for _ in range(3):
        at = index.delinearize(index.linearize(at[::-1], shape[::-1]), shape)
        assert all(part.fits for part in at)
