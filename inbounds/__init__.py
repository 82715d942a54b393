"""Indexing maps, proofs and proved CUDA kernels for XLA HLO."""

from inbounds.analysis.hlo.parser import parse_hlo

__all__ = ["parse_hlo"]
