"""Proofs about the kernel IR, and about the plans that launch it."""

from inbounds.analysis.proofs.kernel.report import prove_kernel, prove_plan, require_safe

__all__ = ["prove_kernel", "prove_plan", "require_safe"]
