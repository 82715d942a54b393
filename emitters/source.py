"""A plan's kernels as text: CUDA C, and Triton for those of tiles."""

from __future__ import annotations

from collections.abc import Sequence

from inbounds.analysis.kernel import ir
from inbounds.emitters.cuda import print_cuda
from inbounds.emitters.triton.printer import print_triton


def print_sources(kernels: Sequence[ir.Kernel]) -> dict[str, str]:
    """By language. One that no kernel needs is left out, unless there are no kernels."""
    tiled, plain = [each for each in kernels if each.tiles], [each for each in kernels if not each.tiles]
    return ({"cuda": print_cuda(plain)} if plain or not tiled else {}) | (
        {"triton": print_triton(tiled)} if tiled else {}
    )
