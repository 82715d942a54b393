"""A contract says what the host guarantees of a CUDA kernel's launch and arguments."""
