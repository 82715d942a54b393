"""What is reasoned about, HLO and kernels, and the reasoning: op maps, proofs and tiling."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inbounds.analysis.hlo.scatter_expander import expand_scatters
    from inbounds.analysis.op_maps.queries import input_to_output, output_to_input
    from inbounds.analysis.thread_maps import kernel_maps, warp_cost

__all__ = ["expand_scatters", "input_to_output", "kernel_maps", "output_to_input", "warp_cost"]

# Each name is imported on first use, so that one analysis does not pay for loading the others.
_HOMES = {
    "expand_scatters": "hlo.scatter_expander",
    "input_to_output": "op_maps.queries",
    "kernel_maps": "thread_maps",
    "output_to_input": "op_maps.queries",
    "warp_cost": "thread_maps",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
