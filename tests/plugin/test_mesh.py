"""The backend on a system of several chips."""


def test_sharded_programs(script):
    text = """
        import ttc
        from jax.experimental.serialize_executable import deserialize_and_load, serialize

        devices = jax.devices()
        assert [d.coords for d in devices] == [[0, 0], [0, 1], [1, 0], [1, 1]]
        x = np.arange(64 * 8, dtype=np.int32).reshape(64, 8)
        mesh = jax.sharding.Mesh(np.take(devices, [3, 0, 2, 1]), "x")
        rows, columns = (jax.NamedSharding(mesh, p) for p in (jax.P("x"), jax.P(None, "x")))

        given = jax.device_put(x, rows)
        compiled = jax.jit(lambda x: x + 1, out_shardings=columns).lower(given).compile()
        y = deserialize_and_load(*serialize(compiled), execution_devices=list(mesh.devices))(given)
        assert y.addressable_shards[0].device == devices[3] and (np.asarray(y) == x + 1).all()
        assert compiled.cost_analysis()["launches"] == 1  # The collective is a step of it.

        sums = jax.pmap(lambda x: jax.lax.psum(x, "i"), "i", devices=devices[2:])(x[:2])
        assert (np.asarray(sums) == x[:2].sum(0)).all()

        seen, specs = [], {"in_specs": jax.P("x"), "out_specs": None}
        note = lambda x: jax.debug.callback(lambda n: seen.append(int(n[0, 0])), x)
        jax.jit(jax.shard_map(note, mesh=mesh, **specs))(given)
        jax.jit(note)(given)
        assert seen == [0, 128, 256, 384, 0]
        call = lambda x: jax.experimental.io_callback(np.flipud, x, x, ordered=True)
        assert (np.asarray(jax.jit(call)(given)) == x[::-1]).all()

        alone = jax.device_put(jax.device_put(x, devices[1]), devices[2])
        with ttc.profile() as report:
            y = jax.jit(jnp.negative, compiler_options={"ttc_data_parallel": True})(alone)
        assert y.device == devices[2] and (np.asarray(y) == -x).all() and len(report.programs) == 4
    """
    assert script(text, TTC_TARGET="quietbox2").stderr == ""
