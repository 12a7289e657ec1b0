"""The name by which `JAX_PLATFORMS` asks for the backend."""

PLATFORM = "ttc"
