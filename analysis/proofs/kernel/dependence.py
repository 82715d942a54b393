"""Which runtime variables have one value for a whole warp, block or grid.

Data is opaque, but it is a function of where it came from: two loads of one address give one value.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from functools import cached_property

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.digits import place_determines_owner
from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.kernel.trace import Trace
from inbounds.analysis.proofs.verdict import Deadline
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, variable

WARP, LANE = "thread's warp", "thread's lane"  # no kernel has such names
# What the threads of each group have in common.
COMMON = {"grid": (), "block": (ir.BLOCK.name,), "warp": (ir.BLOCK.name, WARP)}


class Dependence:
    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self._inputs: dict[str, frozenset[Expr]] = {}

    def shared(self, group: str, counters: Iterable[str], names: Iterable[str]) -> frozenset[str]:
        """The names that have one value for a group of threads, in one turn of each of the given loops.

        Of the runtime variables, only those among `names` are considered.
        """
        fixed = self._trace.sizes.union(COMMON[group], counters)
        runtime = (name for name in names if name in self._trace.runtime)
        return fixed.union(name for name in runtime if self.support(name) <= fixed)

    def support(self, name: str) -> frozenset[str]:
        """The sizes, ids and loop counters that a runtime variable is a function of."""
        used = frozenset().union(*[self._by_lane(expr).variables for expr in self._inputs_of(name)])
        live = self._trace.runtime[name].scope.counters  # a loop that has ended has no turn
        return used & self._trace.sizes.union((ir.BLOCK.name, WARP, LANE), live)

    def is_function_of(self, name: str, key: Iterable[Expr], deadline: Deadline) -> bool:
        """True only if points with equal keys give a runtime variable one value."""
        inputs = [expr for expr in self._inputs_of(name) if expr.variables]
        owner, place = (tuple(map(self._box.simplify, each)) for each in (inputs, key))
        footprint = Footprint(self._box, owner, place, self._trace.sizes)
        return place_determines_owner(footprint, footprint, deadline)

    def by_lane(self, expr: Expr, is_sign: bool) -> frozenset[str]:
        """What an expression, or only its sign, varies with, where the thread is a warp and a lane."""
        return self._by_lane(self._coarsened(expr) if is_sign else expr).variables

    def _inputs_of(self, name: str) -> frozenset[Expr]:
        """Index expressions that together fix the variable's value."""
        if name not in self._inputs:
            found: set[Expr] = set()
            seen: set[ir.Value | str] = {name}
            origins = [self._trace.runtime[name]]
            for origin in origins:
                exprs = [*map(origin.scope.expanded, origin.indices)]
                exprs += [self._coarsened(origin.scope.expanded(expr)) for expr in origin.signs]
                found.update(exprs)
                values = [each.vector if isinstance(each, ir.Lane) else each for each in origin.operands]
                for source in (*values, *[each for expr in exprs for each in expr.variables]):
                    if not isinstance(source, ir.Constant) and source not in seen:
                        seen.add(source)
                        table = self._trace.runtime if isinstance(source, str) else self._trace.origins
                        origins += [table[source]] if source in table else []  # type: ignore[index]
            self._inputs[name] = frozenset(found)
        return self._inputs[name]

    def _coarsened(self, slack: Expr) -> Expr:
        """An expression of the same sign. `256 * block + thread < 512` does not depend on the thread."""
        steps = [k for atom, k in slack.terms if ir.THREAD.name not in atom.variables]
        if len(steps) == len(slack.terms):
            return slack
        coarse = self._box.simplify(slack // max(1, math.gcd(*steps)))
        return coarse if ir.THREAD.name not in coarse.variables else slack // math.gcd(ir.WARP, *steps)

    def _by_lane(self, expr: Expr) -> Expr:
        if ir.THREAD.name not in expr.variables:
            return expr
        thread = variable(WARP) * ir.WARP + variable(LANE)
        return self._box.simplify(expr.substitute({ir.THREAD.name: thread}))

    @cached_property
    def _box(self) -> Domain:
        warps = -(-self._trace.kernel.threads // ir.WARP)
        return Domain({**self._trace.box, WARP: (0, warps - 1), LANE: (0, ir.WARP - 1)})
