"""Prints the kernel IR as CUDA C."""

from inbounds.emitters.cuda.printer import print_cuda

__all__ = ["print_cuda"]
