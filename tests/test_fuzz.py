import fuzz
import pytest


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_matches_xla(seed):
    assert list(fuzz.failures(seed, ("graph", 0, 1, 2))) == []


def test_the_reference_is_right_for_a_product_with_a_broadcast_operand():
    assert list(fuzz.failures(1622, ["graph"])) == []
