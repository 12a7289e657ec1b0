"""Lowers a kernel that is written in Python to `program.kernels`.

interpreter.py runs its syntax tree, in which the objects of indices.py, scalars.py, blocks.py and
buffers.py record statements. plan.py decides which blocks reach L1 and for how long, and check.py
plays the result on every core. dataflow.py and compute.py write the ops that split-kernels would
leave, and lower-blocks and lower-channels do the rest.
"""
