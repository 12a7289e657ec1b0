import os

# The CPU is the default and gives the references. The plugin's tests choose the card.
os.environ["JAX_PLATFORMS"] = "cpu,ttc"
