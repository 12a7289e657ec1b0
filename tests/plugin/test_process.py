"""Starting, interrupting and ending a process that uses the backend."""

import runpy
from pathlib import Path

import jax
import numpy as np
import pytest


def test_the_cpu_stays_the_default_and_nothing_is_loaded(script):
    text = """
        import sys
        print(jax.default_backend(), {"ttc.plugin.abi", "xdsl"} & sys.modules.keys())
    """
    done = script(text, JAX_PLATFORMS="")
    assert (done.stdout, done.stderr) == ("cpu set()\n", "")


def test_a_second_process_compiles_nothing(script, tmp_path):
    text = """
        import sys
        print(jax.jit(lambda x: 2 * x)(np.float32(4)), jax.devices(), "xdsl" in sys.modules)
    """
    variables = {"TTC_CACHE_DIR": str(tmp_path / "cache"), "TTC_TARGET": "p100"}
    for compiles in (True, False):
        done = script(text, **variables)
        assert (done.stdout, done.stderr) == (f"8.0 [TtcDevice(id=0, card=p100)] {compiles}\n", "")


def test_a_wrong_variable_is_named(script):
    done = script("jax.devices()", code=1, TTC_OPT_LEVEL="9")
    assert "TTC_OPT_LEVEL must be one of 0, 1, 2, not '9'" in done.stderr


def test_interrupts_exceptions_and_exit_do_not_end_the_process_early(script):
    text = """
        import signal, sys, threading, time
        x = jax.device_put(np.ones(3, np.float32))
        add = jax.jit(lambda x: x + 1)
        try:
            [add(x).block_until_ready(), {}["key"]]
        except KeyError:
            print("unwound")

        spin = jax.jit(lambda x, end: jax.lax.while_loop(lambda x: x[0] < end, add, x))
        spin(x, np.float32(2))
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for delay in range(1, 100):
            try:
                signal.setitimer(signal.ITIMER_REAL, delay * 2e-5)
                while delay % 2:
                    assert np.asarray(add(jax.device_put(np.ones(3, np.float32))))[0] == 2
                spin(x, np.float32(np.inf))
            except KeyboardInterrupt:
                pass
        print("interrupted", add(x))

        threading.Thread(target=spin, args=(x, np.float32(np.inf)), daemon=True).start()
        time.sleep(0.05)
        cycle = [x, add(x)]
        cycle.append(cycle)
        # The exit lasts until that thread has asked for the GIL.
        sys.modules["slow"] = type("Slow", (), {"__del__": lambda _, s=time.sleep: s(0.3)})()
        raise SystemExit(7)
    """
    assert script(text, code=7).stdout == "unwound\ninterrupted [2. 2. 2.]\n"


@pytest.mark.slow
def test_the_flax_example_follows_the_cpu(card):
    pytest.importorskip("flax")
    pytest.importorskip("optax")
    train = runpy.run_path(Path(__file__).parents[2] / "examples/train_flax.py")["train"]
    losses = train(10)
    with jax.default_device(jax.devices("cpu")[0]):
        np.testing.assert_allclose(losses, train(10), rtol=2e-2)
    assert losses[-1] < losses[0] / 2
