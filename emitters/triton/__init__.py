"""Prints kernels of tiles as Triton."""
