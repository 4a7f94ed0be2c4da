"""One fixed Numba interpreter that runs any plan over blocks of rows. Nothing is compiled per query.

Start with `opcodes`, then `interpreter`. `machine` and `vectors` are the means, and the rest do the work.
"""
