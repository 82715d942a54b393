"""Triton's IR, as MLIR prints it in the generic form: the data, and a parser."""
