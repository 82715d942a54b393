"""A kernel as the prover sees it, and an interpreter that runs one on concrete values."""
