import pytest
from frontend import oracle

import ttc


def on_card(source, *arrays, **options):
    return ttc.compile(source, **options).run(*arrays)


@pytest.fixture(params=[oracle.run, on_card], ids=["graph", "card"])
def run(request):
    """A failure on the graph is the frontend's. One on the card alone is in a later stage."""
    return request.param
