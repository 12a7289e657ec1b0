"""TT-Lang, on the statements and the interpreter of `ttc.lang`.

values.py, functions.py and shaping.py have its block expressions, buffers.py its dataflow buffers,
copies.py and pipes.py its transfers, and elements.py its access to single elements. check.py and
dataflow.py extend their namesakes above.
"""
