"""Traces a tile of a dot back to strided reads of its inputs, and on to the value that is stored."""

from inbounds.analysis.tiling.dataflow import Dataflow
from inbounds.analysis.tiling.fusion import Decision, DotFusion, fuse_dot
from inbounds.analysis.tiling.producers import Tile
from inbounds.analysis.tiling.spec import Fragment, IterationSpec

__all__ = ["Dataflow", "Decision", "DotFusion", "Fragment", "IterationSpec", "Tile", "fuse_dot"]
