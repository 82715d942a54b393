"""Changes that would make a refuted claim hold. Each is a guess, and is offered only once it is proved."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import permutations

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.machine import S32, S64, U32
from inbounds.analysis.proofs.model.terms import FALSE, Op, Term, conjuncts, equal, walk, within
from inbounds.analysis.proofs.obligations.questions import (
    Always,
    Covered,
    Footprint,
    Obligation,
    Range,
    Scope,
)
from inbounds.analysis.proofs.report.claims import Fix
from inbounds.analysis.proofs.report.text import quoted
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Deadline, Effort, Holds, all_hold
from inbounds.analysis.proofs.solve.context import outermost
from inbounds.analysis.proofs.solve.functions import Evaluation
from inbounds.analysis.proofs.solve.polynomials import divide, strides
from inbounds.analysis.proofs.solve.solver import Limits, Solver
from inbounds.indexing.expr import ZERO, Product, Variable, atoms_of, from_terms

_CAPS = (2**31 - 1, 2**62, 2**48, 2**40, 2**20, 2**15)  # for sizes that would overflow even 64 bits
_MOST_GUESSES = 3  # of each kind
_NARROW = (str(S32), str(U32))

_Condition = tuple[str, tuple[Term, ...]]  # in words, and as facts


@dataclass(frozen=True)
class Mender:
    """For a claim whose `obligations` are not proved, and its smallest counterexample."""

    obligations: Sequence[Obligation]
    found: Counterexample
    floors: Mapping[Term, int]  # the parameters, and their least values
    solver: Solver
    deadline: Deadline

    def sizes(self, shapes: Iterable[Sequence[Term]], common_cap: int) -> Iterator[Fix]:
        """A condition in the kernel's own terms, such as a limit on a product. Failing that, a cap."""
        at = Evaluation(self.found.witness)
        conditions = (c for c in self._conditions(shapes) if not all(map(at.of, c[1])))
        words = next((words for words, facts in conditions if self._is_safe(Limits(facts=facts))), None)
        if words is not None:
            yield Fix("sizes", f"require {words}")
            if len(self.floors) > 1 or "<=" in words:
                return
        large = [each for each, floor in self.floors.items() if at.of(each) > max(floor, 2)]
        caps = [
            *[([each], at.of(each) - 1) for each in large],
            (large, common_cap),
            (list(self.floors), common_cap),
        ]
        for capped, cap in dict.fromkeys((tuple(group), cap) for group, cap in caps if group and cap > 1):
            if self._is_safe(Limits(dict.fromkeys(capped, (None, cap)))):
                yield Fix(
                    "sizes", "keep " + " and ".join(f"{v} in [{self.floors[v]}, {cap}]" for v in capped)
                )
                return

    def widening(self) -> Iterator[Fix]:
        """The operations that need 64 bits, if all the others fit as they are."""
        wide = [_widened(each) for each in self.obligations]
        narrow = [old for old, new in zip(self.obligations, wide, strict=True) if new is not old]
        for cap in (None, *_CAPS) if self.floors else (None,):
            solver = self.solver if cap is None else Solver(Limits.capped(self.floors, cap))
            if narrow and self.hold(wide, solver):
                spans = [o.span for o in narrow if isinstance(o, Always) and not self.hold([o], solver)]
                if texts := ", ".join(dict.fromkeys(quoted(span) for span in spans if span)):
                    proviso = f", and keep {' and '.join(map(str, self.floors))} at most {cap}" if cap else ""
                    yield Fix("widen", f"compute {texts} in 64 bits{proviso}")
                    return

    def guards(self) -> Iterator[Fix]:
        """A guard on an access. Best is one that keeps a digit of its index from carrying into the next."""
        loose = [each for each in self.obligations if not self.hold([each], self.solver)]
        ranged = [(o, o.limits, o.span) for o in loose if isinstance(o, Always) and o.limits and o.span]
        if len(ranged) < len(loose) or len({(o.scope.ranges, o.scope.facts) for o, _, _ in ranged}) != 1:
            return
        scope = ranged[0][0].scope
        whole = [(" ".join(span.text.split()), limits) for _, limits, span in ranged]
        for guards in (*self._digit_guards(scope, ranged[0][1]), whole):
            guarded = scope.where(*[within(*limits) for _, limits in guards])
            needed = [replace(each, scope=guarded) for each, _, _ in ranged]
            kept = [] if guards is whole else [_all_reached(guarded, ranged[0][1])]
            if self.hold([*needed, *kept], self.solver) and self._has_point(guarded, self.solver):
                lines = [f"`{text} in [{low}, {high}]`" for text, (_, low, high) in guards]
                yield Fix("guard", f"add the guard{'s' * (len(lines) > 1)} {' and '.join(lines)}")
                return

    def _digit_guards(self, scope: Scope, limits: Range) -> Iterator[list[tuple[str, Range]]]:
        if limits.high is None:
            return
        context, names = self.solver.context(scope), {each.label for each in self.floors}
        index, extent = context.expr(limits.variable), context.expr(limits.high) + 1
        for stride in strides(index, lambda atom: atom.variables <= names)[:_MOST_GUESSES]:
            (high, low), (rows, rest) = divide(index, stride), divide(extent, stride)
            if rest is ZERO and low is not ZERO:
                digits = [
                    Range(*map(context.term, (x, ZERO, n - 1))) for x, n in ((low, stride), (high, rows))
                ]
                if missing := [d for d in digits if not self.hold([Always(scope, within(*d))], self.solver)]:
                    yield [(str(each.variable), each) for each in missing]

    def _conditions(self, shapes: Iterable[Sequence[Term]]) -> Iterator[_Condition]:
        failed, names = self.found.obligation, {each.label for each in self.floors}
        if isinstance(failed, Always):
            own = [goal for goal in conjuncts(failed.goal) if goal.variables and goal.variables <= names]
            yield from ((str(goal), (goal,)) for goal in own if len(goal.variables) > 1)
            if failed.limits and failed.limits.high is not None and (limit := failed.limits.high.value):
                for count in [
                    *self._peak(failed),
                    *[math.prod(s, start=terms.ONE) for s in shapes][:_MOST_GUESSES],
                ]:
                    for most in (limit + 1, limit, limit // 2 + 1) if len(count.variables) > 1 else ():
                        yield f"{count} <= {most}", (count <= most,)
        stated = list(walk(*[term for scope in _scopes(failed) for term in _terms(scope, self.floors)]))
        stated += walk(failed.goal) if isinstance(failed, Always) else ()
        mentioned = [each for each in self.floors if each in stated]
        divisors = {
            (size, part.operands[1]): None
            for part in stated
            if part.op is Op.DIVIDE and part.operands[1].value and part.variables <= names
            for size in mentioned
            if size.variables == part.variables
        }
        multiples = [(f"that {x} is a multiple of {d}", (equal(x % d, 0),)) for x, d in divisors][
            :_MOST_GUESSES
        ]
        yield from multiples
        if len(multiples) > 1:
            yield " and ".join(words for words, _ in multiples), tuple(facts[0] for _, facts in multiples)
        yield from ((f"{each} >= 1", (each >= 1,)) for each in mentioned)
        at = self.found.witness
        ordered = [(f"{a} >= {b}", (a >= b,)) for a, b in permutations(mentioned, 2) if at[a] < at[b]]
        if not (isinstance(failed, Always) and failed.what in _NARROW):
            yield from ordered[: 2 * _MOST_GUESSES]

    def _peak(self, failed: Always) -> Iterator[Term]:
        """The leading term of the value, with each variable at the end of its range."""
        assert failed.limits is not None
        context = self.solver.context(failed.scope)
        peak = context.expr(failed.limits.variable)
        for name, ends in reversed([*context.domain.ranges.items()]):
            if terms.variable(name) not in self.floors:
                peak = peak.substitute({name: ends.high})
        products = [term for term in peak.terms if isinstance(term[0], Product) and term[1] > 0]
        leading = from_terms(0, tuple(products[-1:]))
        names = {each.label for each in self.floors}
        if leading.variables <= names and all(isinstance(a, Variable | Product) for a in atoms_of([leading])):
            yield context.term(leading)

    def _is_safe(self, limits: Limits) -> bool:
        """A condition that leaves the kernel nothing to do is no fix."""
        solver = Solver(limits)
        return self.hold(self.obligations, solver) and self._has_point(self.found.obligation.scope, solver)

    def hold(self, obligations: Iterable[Obligation], solver: Solver) -> bool:
        return isinstance(all_hold(self._ask(each, solver) for each in obligations), Holds)

    def _has_point(self, scope: Scope, solver: Solver) -> bool:
        return isinstance(self._ask(Always(scope, FALSE), solver), Counterexample)

    def _ask(self, obligation: Obligation, solver: Solver) -> Answer:
        return solver.decide(obligation, Effort.BRIEF, self.deadline)


def _widened(obligation: Obligation) -> Obligation:
    if (
        isinstance(obligation, Always)
        and obligation.limits
        and obligation.span
        and obligation.what in _NARROW
    ):
        return replace(obligation, goal=within(obligation.limits.variable, S64.low, S64.high))
    return obligation


def _all_reached(scope: Scope, limits: Range) -> Covered:
    """That a guard loses no element."""
    element = terms.variable("#element")
    whole = outermost(scope).over(limits._replace(variable=element))
    return Covered(whole, (element,), (Footprint(scope, (limits.variable,)),))


def _scopes(obligation: Obligation) -> list[Scope]:
    return [
        obligation.scope,
        *([each.scope for each in obligation.writes] if isinstance(obligation, Covered) else []),
    ]


def _terms(scope: Scope, parameters: Iterable[Term]) -> list[Term]:
    ends = [end for variable, *both in scope.ranges if variable not in parameters for end in both]
    return [term for term in (*ends, *scope.facts) if term is not None]
