"""Questions about the sizes alone: is there any at which this holds, and what does it then imply?"""

from __future__ import annotations

from collections.abc import Iterable, Mapping

from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    Op,
    Term,
    all_of,
    any_of,
    conjuncts,
    constant,
    evaluate,
    negation,
    rewrite,
    walk,
    within,
)
from inbounds.analysis.proofs.obligations.questions import Range, Scope, Witness
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.solve.answers import Effort, Undecided
from inbounds.capture.examples import Inputs
from inbounds.capture.symbols import Symbols


class Space:
    """All values of the sizes that the inputs allow, and of the data that the wrapper has read so far."""

    def __init__(self, inputs: Inputs, symbols: Symbols, prover: Prover) -> None:
        self.inputs, self.symbols, self.prover = inputs, symbols, prover
        self._points: dict[tuple[Term, bool, Effort], Witness | Undecided | None] = {}
        self._scopes: dict[bool, Scope] = {}

    def find(self, condition: Term, near: Witness | None = None) -> Witness | Undecided | None:
        """A point at which it holds, or None. The limits on bytes are products, so they are asked last."""
        limits = all_of(*[each.condition for each in self.inputs.preconditions])
        if near is not None and (guess := self._nearby(all_of(condition, limits), near)) is not None:
            return guess
        point = self._find(condition, is_limited=False)
        if point is None or (isinstance(point, Mapping) and evaluate(limits, point)):
            return point
        point = self._find(condition, is_limited=True)
        return self._find(condition, True, Effort.FULL) if isinstance(point, Undecided) else point

    def _nearby(self, condition: Term, point: Witness) -> Witness | None:
        """Tries to mend the parts that fail by changing one variable, which is quicker than a solver."""
        if not condition.variables <= {name.label for name in point}:
            return None
        failing = all_of(*[part for part in conjuncts(condition) if not evaluate(part, point)])
        numbers = [part.value for part in walk(failing) if part.value is not None]
        for name in [name for name in point if name.label in failing.variables]:
            _, low, high = self.symbols.parameters[name]
            for value in dict.fromkeys(
                [*[each + step for each in numbers for step in (0, 1, -1)], point[name] + 1]
            ):
                guess = {**point, name: value}
                if (
                    within(value, low, high) is TRUE
                    and evaluate(failing, guess)
                    and evaluate(condition, guess)
                ):
                    return guess
        return point if failing is TRUE else None

    def _find(
        self, condition: Term, is_limited: bool, effort: Effort = Effort.BRIEF
    ) -> Witness | Undecided | None:
        if condition is FALSE:
            return None
        if (key := (condition, is_limited, effort)) not in self._points:
            self._points[key] = self.prover.find(self._scope(is_limited).where(*conjuncts(condition)), effort)
        return self._points[key]

    def _scope(self, is_limited: bool) -> Scope:
        parameters = self.symbols.parameters
        if is_limited not in self._scopes or len(self._scopes[is_limited].ranges) < len(parameters):
            ranges = [
                Range(name, constant(each.low), constant(each.high)) for name, each in parameters.items()
            ]
            facts = [each.condition for each in self.inputs.preconditions if is_limited]
            self._scopes[is_limited] = Scope().over(*ranges).where(*facts)
        return self._scopes[is_limited]

    def implies(self, premise: Term, conclusion: Term) -> bool:
        """By the sizes' ranges alone, which is quick. False says nothing."""
        known = set(conjuncts(premise))
        return (
            set(conjuncts(conclusion)) <= known
            or self._find(all_of(premise, negation(conclusion)), False) is None
        )

    def essential(self, condition: Term, known: Term = TRUE) -> Term:
        """Without the parts that `known` implies."""
        return all_of(*[part for part in conjuncts(condition) if not self.implies(known, part)])

    def union(self, conditions: Iterable[Term]) -> Term:
        """That any of them holds. Paths often differ only in guards that, together, cover everything."""
        parts = [conjuncts(each) for each in dict.fromkeys(conditions)]
        if not parts:
            return FALSE
        common = set.intersection(*map(set, parts))
        shared = all_of(*[part for part in parts[0] if part in common])
        rest = any_of(*[all_of(*[part for part in each if part not in common]) for each in parts])
        return shared if self.implies(shared, rest) else all_of(shared, rest)

    def simplified(self, term: Term, known: Term, replacements: Mapping[Term, Term]) -> Term:
        """With the replacements, and without each `max(1, x)` whose `x` is known to be positive."""

        def rule(part: Term) -> Term:
            if part.op is Op.MAX and ONE in part.operands:
                other = part.operands[part.operands[0] is ONE]
                return other if self.implies(known, other >= 1) else part
            return part

        return rewrite(term, rule, dict(replacements))
