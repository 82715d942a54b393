"""Triton's IR as a model. A tile is one term over a variable for each of its axes."""
