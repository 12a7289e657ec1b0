import fuzz
import pytest


@pytest.mark.parametrize("seed", range(8))
def test_a_random_graph_matches_xla(seed):
    assert list(fuzz.failures(seed, ("graph", 0, 1, 2))) == []
