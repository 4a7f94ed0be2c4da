"""One fixed Numba interpreter that runs any program over blocks of rows. Nothing is compiled per query.

Start with `opcodes`, then `interpreter`. `machine` and `vectors` are tools for compiling. The other modules
implement the instructions.
"""
