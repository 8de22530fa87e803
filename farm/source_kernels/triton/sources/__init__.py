"""Plain Triton, for the simulator, a GPU and a board. Each file stands alone, so it can be copied.

A launcher takes an op's inputs and then its outputs, each contiguous, and reads only their shapes.
It starts at most `programs` programs, which loop over the blocks, or by default one for each block.
Any further keyword is a launch option. The kernels keep to what Triton-Ascend 3.2 compiles.
"""
