"""The numba kernels, and the autograd functions that call them."""
