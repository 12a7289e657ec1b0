"""The JAX backend: a PJRT plugin whose devices are the chips of a simulated system.

JAX finds it through its entry point. No other module here is public.
"""

from ttc.plugin.name import PLATFORM

__all__ = ["initialize"]


def initialize() -> None:
    """JAX calls this in every process, so nothing is loaded unless the platform is asked for."""
    import jax

    platforms = (jax.config.values["jax_platforms"] or "").split(",")
    if PLATFORM not in platforms:
        return
    from ttc.compiler import jax_internals
    from ttc.plugin import abi, arrays, callbacks, client, executables  # noqa: F401

    jax_internals.register_platform(PLATFORM, abi.table(), callbacks.register)
    if "cpu" not in platforms:
        # JAX puts the arguments of callbacks on the CPU. The first platform stays the default.
        jax.config.update("jax_platforms", ",".join([*platforms, "cpu"]))
