"""Published experiments on real cards, rebuilt as kernels. See calibrate.py."""
