"""When a launcher captures and replays. `tests/vendor/test_export.py` checks the addresses."""

import contextlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import ttc
from ttc.hardware.cards import CARDS
from ttc.runtime.errors import DeviceFaultError
from ttc.runtime.simulator import Simulator
from ttc.runtime.trace import TracedLauncher

X = np.arange(40 * 50, dtype=np.int32).reshape(40, 50)


class Tracing(Simulator):
    def __init__(self):
        super().__init__(CARDS["p150"])
        self.recording, self.events = None, []

    def launch(self, *launch):
        return super().launch(*launch) if self.recording is None else self.recording.append(launch)

    def allocations(self):
        return self.memory_stats().bytes_in_use

    @contextlib.contextmanager
    def capture(self):
        self.events.append("capture")
        self.recording = []
        yield self.recording
        self.recording = None

    def replay(self, trace):
        self.events.append("replay")
        for launch in trace:
            super().launch(*launch)

    def release(self, trace):
        self.events.append("release")
        trace.clear()


def model_of(function, **jit):
    return ttc.compile(jax.jit(function, **jit).lower(X), opt_level=1)._model


def test_a_trace_lasts_until_memory_changes_hands():
    def function(x):
        return jax.lax.fori_loop(0, 3, lambda i, y: y.at[i].add(y[i + 1]), x)

    device = Tracing()
    launcher, kept = TracedLauncher(model_of(function, donate_argnums=0), device), []
    for run in range(5):
        if run == 3:
            kept.append(device.allocate(1, 64))
        np.testing.assert_array_equal(launcher.run([X + run])[0], function(X + run))
    assert device.events == ["capture", "replay", "replay", "release", "capture", "replay"]


def test_a_model_that_cannot_be_captured_still_runs_and_says_so_once():
    class Full(Tracing):
        def capture(self):
            raise DeviceFaultError("no room for the trace")

    launcher = TracedLauncher(model_of(lambda x: x + 1), Full())
    with pytest.warns(UserWarning, match="runs without a trace: no room") as warned:
        for run in range(3):
            np.testing.assert_array_equal(launcher.run([X + run])[0], X + run + 1)
    assert len(warned) == 1


@pytest.mark.parametrize(
    ("function", "is_traceable"),
    [
        (lambda x: jax.lax.fori_loop(0, 3, lambda _, y: y * y, x), True),
        (lambda x: jax.lax.while_loop(lambda y: y[0, 1] < 9, lambda y: y + y, x), False),
        (lambda x: jax.lax.cond(x[0, 0] > 0, jnp.cumsum, jnp.cumprod, x), False),
    ],
)
def test_a_model_is_traceable_unless_its_data_picks_its_launches(function, is_traceable):
    assert model_of(function).is_traceable == is_traceable
