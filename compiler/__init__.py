"""From StableHLO to kernels. `pipeline.py` lists the stages."""
