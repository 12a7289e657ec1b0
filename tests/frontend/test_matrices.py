"""Factorizations of hard matrices, on the graph, where many shapes are cheap to try."""

import jax.numpy as jnp
import numpy as np
import pytest
from frontend import oracle
from frontend.reference import lower


def matrices(shape, dtype):
    """A plain one, one of lower rank, zeros, and one whose squares overflow."""
    random = np.random.default_rng(0)
    a = random.standard_normal(shape) + 1j * random.standard_normal(shape)
    a = a if dtype == "complex64" else a.real
    return np.stack([a, np.outer(a[:, 0], a[0]), 0 * a, 1e25 * a]).astype(dtype)


def factor(function, a, **options):
    return oracle.run(lower(lambda a: function(a, **options), a), a)


def adjoint(a):
    return a.conj().swapaxes(-1, -2)


def assert_near(got, wanted):
    scale = np.abs(wanted).max(axis=(-1, -2), keepdims=True)
    assert (np.abs(got - wanted) <= 1e-5 * scale).all()


def assert_orthonormal(columns):
    assert_near(adjoint(columns) @ columns, np.eye(columns.shape[-1]))


@pytest.mark.parametrize(("shape", "dtype"), [((1, 1), "float32"), ((7, 4), "complex64")])
def test_qr(shape, dtype):
    a = matrices(shape, dtype)
    q, r = factor(jnp.linalg.qr, a)
    assert_orthonormal(q)
    assert_near(q @ r, a)


@pytest.mark.parametrize(("size", "dtype"), [(2, "float32"), (9, "complex64")])
def test_eigh_reads_one_triangle(size, dtype):
    a = matrices((size, size), dtype)
    a = a + adjoint(a)
    values, vectors = factor(jnp.linalg.eigh, np.triu(a), UPLO="U", symmetrize_input=False)
    assert (np.diff(values) >= 0).all()
    assert_orthonormal(vectors)
    assert_near(vectors * values[:, None] @ adjoint(vectors), a)


@pytest.mark.parametrize(("shape", "dtype"), [((9, 5), "float32"), ((4, 6), "complex64")])
def test_svd(shape, dtype):
    a, rank = matrices(shape, dtype), min(shape)
    u, s, vh = factor(jnp.linalg.svd, a)
    assert (np.diff(s) <= 0).all()
    assert_orthonormal(u)
    assert_orthonormal(vh)
    assert_near(u[..., :rank] * s[:, None] @ vh[:, :rank], a)
