"""Runs plans: the backends, the arrays that they take, and the disk cache."""
