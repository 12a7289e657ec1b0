"""Lowers a kernel that is written in Python to `program.kernels`.

interpreter.py runs its syntax tree, in which the objects of indices.py, blocks.py and buffers.py
record the statements of statements.py. plan.py decides which blocks reach L1 and for how long,
check.py plays the result on every core, and dataflow.py and compute.py write the ops.
"""
