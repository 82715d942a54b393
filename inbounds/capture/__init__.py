"""Runs a user's wrapper on fake tensors with symbolic sizes, and proves the Triton kernels that it launches.

examples -> paths (each a `trace` of the wrapper) -> launches -> variants -> TTIR -> models -> report
"""
