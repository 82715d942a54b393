"""Paths: what is known at one place in a kernel, and how each fact came to be known."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum

from inbounds.analysis.proofs.model.terms import FALSE, TRUE, Term, all_of, conjuncts
from inbounds.analysis.proofs.obligations.questions import Range, Scope


class Role(Enum):
    BRANCH = "branch"  # a thread gets further exactly if this holds
    GIVEN = "given"  # it holds for every thread that gets here: an invariant, or an assumption
    CONTINUED = "continued"  # given: the loop went on after the iteration before this one


@dataclass(eq=False)
class Iteration:
    """Any one iteration of a loop, which `counter` numbers from 0."""

    counter: Term
    name: str  # for witnesses
    value: Term  # what they show under that name
    start: Path | None = None  # where the body starts
    end: Path | None = None  # where it goes on to the next iteration
    is_exact: bool = True  # whether the path's facts suffice for a thread to get to this iteration
    hints: tuple[Term, ...] = ()  # a witness is likelier to be real where these hold


@dataclass(eq=False, slots=True)
class Path:
    """Its parent's path and one more fact or variable. A lane is declared when a term first mentions it."""

    scope: Scope
    lanes: Mapping[str, Range] = field(repr=False)  # all that the kernel has
    parent: Path | None = field(default=None, repr=False)
    fact: Term = TRUE
    role: Role = Role.GIVEN
    iteration: Iteration | None = None  # the loop that starts here
    depth: int = 0
    declared: frozenset[str] = frozenset()  # lanes
    is_dead: bool = False

    def branch(self, condition: Term) -> Path:
        return self.adding(condition, Role.BRANCH)

    def given(self, fact: Term) -> Path:
        return self.adding(fact, Role.GIVEN)

    def adding(self, fact: Term, role: Role) -> Path:
        if fact is TRUE:
            return self
        parent = self.mentioning(fact)
        path = parent._child(parent.scope.where(*conjuncts(fact)))
        path.fact, path.role, path.is_dead = fact, role, self.is_dead or fact is FALSE
        return path

    def over(self, new: Range, iteration: Iteration | None = None) -> Path:
        parent = self.mentioning(*[end for end in new[1:] if end is not None])
        path = parent._child(parent.scope.over(new))
        path.iteration = iteration
        return path

    def mentioning(self, *terms: Term) -> Path:
        """The path with the lanes that these terms have."""
        if not self.lanes:
            return self
        names = {name for term in terms for name in term.variables if name in self.lanes} - self.declared
        if not names:
            return self
        path = self._child(self.scope.over(*[self.lanes[name] for name in sorted(names)]))
        path.declared |= names
        return path

    def since(self, ancestor: Path | None = None) -> list[Path]:
        """The steps after `ancestor`, in order."""
        steps: list[Path] = []
        step: Path | None = self
        while step is not ancestor and step is not None:
            steps.append(step)
            step = step.parent
        return steps[::-1]

    def condition(self, ancestor: Path | None = None) -> Term:
        """What decides whether a thread gets from `ancestor` to here."""
        return all_of(*[step.fact for step in self.since(ancestor) if step.role is Role.BRANCH])

    def extends(self, other: Path) -> bool:
        step = self
        while step.depth > other.depth and step.parent:
            step = step.parent
        return step is other

    def common(self, other: Path) -> Path:
        one = self
        while one is not other:
            one, other = (
                (one.parent or one, other) if one.depth > other.depth else (one, other.parent or other)
            )
        return one

    @property
    def iterations(self) -> list[Iteration]:
        return [step.iteration for step in self.since() if step.iteration]

    def _child(self, scope: Scope) -> Path:
        return Path(
            scope, self.lanes, self, depth=self.depth + 1, declared=self.declared, is_dead=self.is_dead
        )
