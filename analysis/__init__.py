"""What is reasoned about, HLO and kernels, and the reasoning: op maps, proofs and tiling."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from inbounds.analysis.op_maps.queries import input_to_output, output_to_input

__all__ = ["input_to_output", "output_to_input"]

# Each name is imported on first use, so that one analysis does not pay for loading the others.
_HOMES = {"input_to_output": "op_maps.queries", "output_to_input": "op_maps.queries"}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
