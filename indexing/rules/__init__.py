"""The simplifier's rewrite rules.

A rule is a function that returns an equal expression, or None where it does not apply. Its name is what
the list of rules applied shows, and its docstring gives the identity and the side condition. Operands
are already simplified, and a rule builds its answer through the `Rewriter` so that the answer is too.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

from inbounds.indexing.bounds import Bounds
from inbounds.indexing.expr import Expr, Extremum
from inbounds.indexing.facts import Facts


class Rewriter(Protocol):
    """What a rule may ask of the simplifier."""

    facts: Facts

    @property
    def bounds(self) -> Callable[[Expr], Bounds]: ...

    @property
    def is_nonnegative(self) -> Callable[[Expr], bool]: ...

    def quotient(self, x: Expr, n: int) -> Expr: ...

    def remainder(self, x: Expr, n: int) -> Expr: ...

    def divide(self, x: Expr, d: Expr, wraps: bool) -> Expr: ...

    def extremum(self, kind: type[Extremum], a: Expr, b: Expr) -> Expr: ...

    def sum(self, total: Expr) -> Expr: ...
