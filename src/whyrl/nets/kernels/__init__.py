"""Numba kernels for networks on which PyTorch's overhead per call would dominate."""
