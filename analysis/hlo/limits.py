"""The largest programs that are accepted. Past one of these, the error is a `LimitError`."""

MAX_CHARACTERS = 1 << 26
MAX_INSTRUCTIONS = 250_000
MAX_INLINED_INSTRUCTIONS = 1_000_000  # in a computation, counting a callee once for every call
MAX_CALL_DEPTH = 64
MAX_NESTING = 32  # of tuples, and of operands or computations that are written in place
MAX_TUPLE_MEMBERS = 1 << 16
MAX_RANK = 32
MAX_ELEMENTS = 1 << 56  # of an array, so that its bytes count in 64 bits; also bounds attributes' integers
