"""Scatters as functions of NumPy, PyTorch, JAX and CuPy arrays."""
