"""Proofs about the kernel IR, and about the plans that launch it."""

from inbounds.analysis.proofs.kernel.report import CHECKS, prove_kernel, prove_plan, require_safe

__all__ = ["CHECKS", "prove_kernel", "prove_plan", "require_safe"]
