import pytest
from nn.refusals import REFUSED, TAKEN, TOO_LARGE, evaluate

import ttc.nn as ttnn
from ttc.script import resolved


class Reached(Exception):
    pass


def reaches_the_op(call, device):
    def stop(operation, args, kwargs):
        if "allocate" not in operation.python_fully_qualified_name:
            raise Reached

    try:
        with ttnn.register_pre_operation_hook(stop):
            return isinstance(evaluate(call, ttnn, device), ttnn.Tensor)
    except Reached:
        return True


def test_only_the_strict_mode_refuses(device):
    for call, words in (REFUSED | TOO_LARGE).items():
        assert reaches_the_op(call, device), call
        with resolved(), pytest.raises(RuntimeError, match=rf":\d+: ttnn\.[\w.]+: TT-NN .*{words}"):
            evaluate(call, ttnn, device)


def test_it_takes_what_ttnn_takes(device):
    with resolved():
        for call in TAKEN:
            assert reaches_the_op(call, device), call
