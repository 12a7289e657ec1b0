from importlib.util import find_spec

import pytest

collect_ignore_glob = [f"test_{extra}*" for extra in ("torch", "onnx") if not find_spec(extra)]


@pytest.fixture
def fresh_torch():
    import torch

    torch.manual_seed(0)
    torch.compiler.reset()


@pytest.fixture
def compilations(monkeypatch):
    """The models that have been compiled."""
    from ttc.compiler import pipeline

    made, compile_model = [], pipeline.compile_model

    def counted(*args, **settings):
        made.append(compile_model(*args, **settings))
        return made[-1]

    monkeypatch.setattr(pipeline, "compile_model", counted)
    return made
