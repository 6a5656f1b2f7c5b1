"""The Triton kernels, and the autograd functions that call them.

Each output has one writer and a fixed summation order, so results are deterministic. Passing None for a pointer removes
its branch at compile time. Sizes that vary with the graph are not specialised, so they cause no recompilation.
"""
