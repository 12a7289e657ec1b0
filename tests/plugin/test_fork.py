"""A process that is forked while another thread uses ttc can use it too."""

import textwrap

import pytest

PRELUDE = """
    import faulthandler, os, threading, warnings
    import ttc
    warnings.filterwarnings("ignore", ".*fork")
    x = np.full((256, 256), 1 / 256, np.float32)

    def power(x, end):
        step = lambda n, y: (n + 1, (y @ x) @ x)
        return jax.lax.while_loop(lambda c: c[0] < end, lambda c: step(*c), (0.0, x))[1]

    def beside(work):
        threading.Thread(target=work, daemon=True).start()

    def in_child(check):
        if not (child := os.fork()):
            faulthandler.dump_traceback_later(120, exit=True)
            os._exit(0 if check() else 3)
        assert os.waitpid(child, 0)[1] == 0
"""

CASES = {
    # The other thread never lets go of its L1, and one fork finds it waiting to upload constants.
    "run": """
        from ttc.runtime import simulator
        lowered = jax.jit(power).lower(x, np.float32(0))
        endless, first_run = ttc.compile(lowered), ttc.compile(lowered)
        assert any(tensor.l1_grid for tensor in endless._model.tensors)
        device = simulator.device_for(ttc.hardware.cards.CARDS["p150"])
        launched = threading.Semaphore(0)
        device.observers.append(lambda _: launched.release())
        beside(lambda: endless.run(x, np.float32(np.inf)))

        def check():
            device.observers.clear()
            results = [each.run(x, np.float32(2))[0] for each in (first_run, endless)]
            return (np.array(results) == x).all() and not device._machine.l1_tensor_bytes()

        for _ in range(4):
            launched.acquire()
            in_child(check)
    """,
    "launch": """
        from ttc.hardware.cards import CARDS
        from ttc.runtime import simulator, toolchain
        from ttc.runtime.program import Kernel, Program
        source = "void kernel_main() { for (;;) noc_async_read_barrier(); }"
        [binary] = toolchain.build_kernels(CARDS["p150"], [("reader", source)])
        spin = Program.on_grid("spin", (8, 8), (Kernel("reader", source, binary),), ())
        model = ttc.compile(jax.jit(power).lower(x, np.float32(0)))
        device, running = simulator.device_for(CARDS["p150"]), threading.Event()
        beside(lambda: device.launch(spin, [], progress=lambda *_: running.set()))
        running.wait()
        beside(lambda: model.run(x, np.float32(1)))
        in_child(lambda: (model.run(x, np.float32(1))[0] == x).all())
    """,
    "compile": """
        from ttc.executable import compile_model
        from ttc.runtime.model import Options
        text, compiling = jax.jit(power).lower(x, np.float32(0)).as_text(), threading.Event()

        def work():
            while True:
                compile_model(text, Options(), explain=lambda _: compiling.set())

        beside(work)
        compiling.wait()
        in_child(lambda: (ttc.compile(text).run(x, np.float32(1))[0] == x).all())
    """,
    "backend": """
        jitted, on_card = jax.jit(power), jax.device_put(x, jax.devices("ttc")[0])
        jitted(on_card, np.float32(1))
        with ttc.profile() as report:
            beside(lambda: jitted(on_card, np.float32(np.inf)))
            while not report.programs:
                os.sched_yield()
            in_child(lambda: (np.asarray(jitted(on_card, np.float32(2))) == x).all())
    """,
}


@pytest.mark.parametrize("name", CASES)
def test_a_child_works_whatever_another_thread_was_doing(script, name):
    ending = "print('done', flush=True)\nos._exit(0)"
    text = textwrap.dedent(PRELUDE) + textwrap.dedent(CASES[name]) + ending
    assert script(text, JAX_PLATFORMS="cpu,ttc").stdout == "done\n"
