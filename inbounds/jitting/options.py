"""What the caller of `inbounds.jit` asked for."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Options:
    name: str  # the function's, for the report
    backend: str | None
    deterministic: bool
    strict: bool

    def within(self, outer: Options) -> Options:
        """Those of a call inside another. What either one promises is kept."""
        return Options(
            outer.name,
            self.backend or outer.backend,
            self.deterministic or outer.deterministic,
            self.strict or outer.strict,
        )
