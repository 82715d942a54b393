"""Which elements of its operands each element of an op's output reads, and the other way round."""

from inbounds.analysis.op_maps.table import operand_map

__all__ = ["operand_map"]
