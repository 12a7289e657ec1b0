import fuzz
import jax.numpy as jnp
import numpy as np
import pytest
from frontend.reference import lower, xla


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_matches_xla(seed):
    assert list(fuzz.failures(seed, ("graph", 0, 1, 2))) == []


def test_the_reference_is_right_for_a_product_with_a_broadcast_operand():
    def function(x, w):
        w = jnp.broadcast_to(w, (17, 5))
        return jnp.einsum("abk,ck->abc", x, w, preferred_element_type=np.float32)

    x, w = np.ones((130, 16, 5), jnp.bfloat16), np.full((1, 1), 3, jnp.bfloat16)
    np.testing.assert_array_equal(xla(lower(function, x, w), x, w)[0], 15)


def test_a_graph_that_xlas_simplifier_gets_wrong():
    assert list(fuzz.failures(147, ["graph"])) == []


def test_parts_of_a_batch_that_read_a_statistic_of_a_stored_value():
    assert list(fuzz.failures(3173, [2])) == []


def test_a_random_pipeline_matches_xla(monkeypatch):
    monkeypatch.setenv("TTC_SHUFFLE", "1")
    assert list(fuzz.failures(2, [2], kind=fuzz.PipelineGenerator)) == []


@pytest.mark.parametrize("seed", [1, 2])
def test_a_sharded_graph_matches_xla(seed):
    assert list(fuzz.failures(seed, ("graph", 2), sharded=True)) == []


def test_a_random_network_with_bound_weights_matches_xla():
    assert list(fuzz.failures(34, [2], kind=fuzz.NetworkGenerator)) == []
