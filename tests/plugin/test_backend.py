"""Memory, compiled objects, options, callbacks and errors."""

import gc
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import io_callback, serialize_executable

import ttc
from ttc.hardware.cards import CARDS
from ttc.runtime.simulator import device_for

X = np.arange(6, dtype=np.float32).reshape(2, 3)
# jaxlib raises the second from a call that it has made before.
FAILURES = (jax.errors.JaxRuntimeError, ValueError)


def in_use(card):
    gc.collect()
    return card.memory_stats()["bytes_in_use"]


def test_freed_arrays_free_the_cards_memory(card):
    before = in_use(card)
    kept, dropped = (jax.device_put(np.ones((512, 512), np.float32), card) for _ in range(2))
    assert in_use(card) - before == pytest.approx(2 << 20, rel=0.05)
    del dropped
    kept.delete()
    stats = card.memory_stats()
    assert in_use(card) == before < stats["peak_bytes_in_use"] < stats["bytes_limit"]


def test_a_donated_array_is_deleted(card):
    given, kept = jax.device_put((X, X), card)
    np.testing.assert_array_equal(jax.jit(jnp.add, donate_argnums=0)(given, kept), 2 * X)
    assert given.is_deleted() and not kept.is_deleted()


def test_donating_an_array_spares_those_that_share_its_memory(card):
    update = jax.jit(lambda x: x.at[0].set(9.0), donate_argnums=0)
    source = jax.jit(lambda x: (x + 1, x + 1, jnp.asarray(X)))
    x = jax.device_put(X, card)
    first, second, constant = source(x)
    for given in (first, constant, jax.device_put(x, may_alias=False), jnp.copy(x)):
        assert np.asarray(update(given))[0, 0] == 9
    np.testing.assert_array_equal([x, second - 1, source(x)[2]], [X] * 3)


def test_a_copy_has_an_address_of_its_own(card):
    x = jax.device_put(X, card)
    assert jnp.copy(x).unsafe_buffer_pointer() != x.unsafe_buffer_pointer()


def test_a_compiled_function_describes_itself_and_survives_serialising(card):
    x = jax.device_put(np.ones((64, 64), np.float32), card)
    compiled = jax.jit(lambda x: x * x, donate_argnums=0).lower(x).compile()
    cost, memory = compiled.cost_analysis(), compiled.memory_analysis()
    assert cost["device_ns"] > 0 and cost["dram_bytes"] == 2 * x.nbytes
    assert memory.argument_size_in_bytes == memory.output_size_in_bytes == x.nbytes
    assert "multiply" in compiled.as_text()
    again = serialize_executable.deserialize_and_load(
        *serialize_executable.serialize(compiled), backend="ttc"
    )
    assert (np.asarray(again(x)) == 1).all() and x.is_deleted()


def test_compiler_options_choose_the_card_and_the_level(card, tmp_path, monkeypatch):
    monkeypatch.setenv("TTC_SAVE_DIR", str(tmp_path / "saved"))
    options = {"ttc_target": "n150", "ttc_opt_level": 0, "ttc_fidelity": "lofi"}
    result = jax.jit(lambda x: x * x + x, compiler_options=options)(X)
    np.testing.assert_array_equal(result, X * X + X)
    (saved,) = map(ttc.load, (tmp_path / "saved").iterdir())
    assert "n150" in repr(saved) and len(saved.profile(X).programs) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [({"ttc_precision": "best"}, "must be one of fast, "), ({"ttc_card": "p150"}, "ttc_target")],
)
def test_a_wrong_option_is_named(card, options, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        jax.jit(jnp.negative, compiler_options=options)(X)


def test_callbacks_run_in_order_between_launches(card, capsys):
    seen = []

    @jax.jit
    def function(x):
        def step(total, row):
            jax.debug.print("total {}", total, ordered=True)
            io_callback(lambda row: seen.append(row.tolist()), None, row, ordered=True)
            return total + row.sum(), None

        total = jax.lax.scan(step, 0.0, x)[0]
        shape = jax.ShapeDtypeStruct(x.shape, jnp.complex64)
        return total + jax.pure_callback(lambda x: 1j * np.float32(x), shape, x.astype("bfloat16"))

    np.testing.assert_array_equal(function(X), 15 + 1j * X)
    jax.effects_barrier()
    assert (capsys.readouterr().out, seen) == ("total 0.0\ntotal 3.0\n", X.tolist())
    with pytest.raises(jax.errors.JaxRuntimeError, match="cannot be saved or exported"):
        function.lower(X).compile().runtime_executable().serialize()


@pytest.mark.parametrize(
    ("callback", "message"),
    [(lambda x: {}["lost"], "KeyError: 'lost'"), (lambda x: x[0], r"must be float32\[2, 3\]")],
)
def test_a_failing_callback_leaves_the_backend_usable(card, callback, message):
    with pytest.raises(FAILURES, match=message):
        jax.pure_callback(callback, X, X)
    np.testing.assert_array_equal(jnp.negative(X), -X)


def test_a_compile_error_names_the_users_line(card):
    def function(x):
        return jax.ffi.ffi_call("no_such_routine", x)(x)

    line = function.__code__.co_firstlineno + 1
    with pytest.raises(jax.errors.JaxRuntimeError, match=rf"test_backend\.py:{line}") as error:
        jax.jit(function)(X)
    assert "no_such_routine" in str(error.value)


def test_running_out_of_dram_names_the_users_line_and_frees_everything(card):
    def function(x):
        return jnp.broadcast_to(x + 1, (4096, 4096))

    before = in_use(card)
    # Pages that are never written cost the host nothing.
    pages = (card.memory_stats()["largest_free_block_bytes"] - (8 << 20)) // 4096
    ballast = device_for(CARDS["p150"]).allocate(pages, 4096)
    with pytest.raises(FAILURES, match=r"(?s)RESOURCE_EXHAUSTED.*DRAM.*test_backend\.py:\d+"):
        jax.jit(function)(np.float32(1))
    del ballast
    assert in_use(card) == before


def test_threads_compile_and_run_at_once(card):
    def work(number):
        function, x = jax.jit(lambda x: x + number % 2), jax.device_put(X * number, card)
        for _ in range(50):
            x = function(x)
        return np.asarray(x)

    with ThreadPoolExecutor(6) as pool:
        for number, result in enumerate(pool.map(work, range(6))):
            np.testing.assert_array_equal(result, X * number + 50 * (number % 2))


def test_an_idle_option_is_reported_for_a_cached_model_too(card):
    for _ in range(2):
        lowered = jax.jit(lambda x: x).lower(jax.device_put(np.ones(4, np.float32), card))
        with pytest.warns(UserWarning, match="ttc_data_parallel had no effect"):
            lowered.compile({"ttc_data_parallel": True})
