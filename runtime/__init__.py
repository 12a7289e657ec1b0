"""The `.ttc` format, tensor layouts, launching, the kernel toolchain and the simulator."""
