"""Scatters and gathers as functions of NumPy, PyTorch, JAX and CuPy arrays.

A function is a small `graph`, which a `recipe` names. Its `derivatives` are graphs too. Any graph is
lowered to HLO with named sizes, and runs as a program.
"""
