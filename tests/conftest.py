import gc
import os
import signal

# The CPU is the default and gives the references. The plugin's tests choose the card.
os.environ["JAX_PLATFORMS"] = "cpu,ttc"
gc.set_threshold(100_000)  # Else much of the time goes to scanning what earlier tests cached.
# A background job starts with Ctrl-C ignored, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_itemcollected(item):
    if item.path.parent.name == "extras":
        item.add_marker("extras")
