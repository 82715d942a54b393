"""Proofs about a hand-written kernel, from the TOML file that describes it."""
