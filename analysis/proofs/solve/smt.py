"""The procedures that call z3. It is imported on first use."""

from __future__ import annotations

import re
import threading
from collections.abc import Iterator
from typing import Any

from inbounds.analysis.proofs.obligations.questions import Always, Covered
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Deadline, Holds, Tier
from inbounds.analysis.proofs.solve.bits import BitAnd
from inbounds.analysis.proofs.solve.margins import Assignment, Select, cases
from inbounds.analysis.proofs.solve.problems import Problem, System, failure_at
from inbounds.analysis.proofs.solve.products import Lemmas
from inbounds.analysis.proofs.solve.smtlib import Script, number
from inbounds.indexing.expr import Atom, Expr, Extremum, Minimum

_LONGEST_SECONDS = 10.0  # of one call, which Ctrl-C has to wait for
_LONGEST_REPEATED = 500  # characters. A longer condition gets a name, as it may be shared.
_VALUE = re.compile(r"\(define-fun (\w+) \(\) Int\s+(\(- )?(\d+)")
_THREAD = threading.local()  # a context of z3 serves one thread


class Z3:
    """One of z3's solvers. Each check may take `steps` of its resource count, whatever the machine's load."""

    def __init__(self, steps: int, preprocesses: bool = False) -> None:
        import z3

        if not hasattr(_THREAD, "context"):
            _THREAD.context = z3.Context()
        self._solver: Any = (z3.Solver if preprocesses else z3.SimpleSolver)(ctx=_THREAD.context)
        self._solver.set(rlimit=steps, ctrl_c=False)

    def solve(self, script: str, deadline: Deadline) -> dict[str, int] | bool | None:
        """A solution of this script and the earlier ones, False if there is none, or None if z3 gave up."""
        self._solver.from_string(script)
        deadline.check()
        self._solver.set(timeout=1 + int(min(deadline.remaining, _LONGEST_SECONDS) * 1000))
        outcome = str(self._solver.check())
        if outcome == "sat":
            found = _VALUE.findall(self._solver.model().sexpr())
            return {name: -int(digits) if minus else int(digits) for name, minus, digits in found}
        if outcome == "unsat":
            return False
        deadline.check()
        return None


def by_linearizing(problem: Problem, rounds: int, steps: int, is_local: bool = False) -> Answer | None:
    """Each product is a variable. Lemmas rule out a solution that gets one wrong, round after round."""
    if (system := problem.nearby() if is_local else problem.system) is None:
        return None
    names = [each.variable.label for each in problem.context.scope.ranges]
    solver, writer, lemmas = Z3(steps), _Writer(system), Lemmas(system, names)
    for _ in range(rounds):
        solution = solver.solve(writer.news(), problem.deadline)
        if not isinstance(solution, dict):
            return Holds(Tier.Z3) if solution is False else None
        values = writer.assignment(solution)
        if found := problem.checked(values.of, Tier.Z3):
            return found
        if not (added := [*lemmas.against(values), *_bit_lemmas(system, values)]):
            return None
        system.extend(added)
    return None


def _bit_lemmas(system: System, values: Assignment) -> Iterator[Expr]:
    for atom in list(system.atoms):
        is_wrong = isinstance(atom, BitAnd) and values[atom] != atom.compute(*map(values.of, atom.operands))
        if is_wrong and isinstance(atom, BitAnd) and (value := atom.spelled(system.domain)):
            yield from (atom.expr - value, value - atom.expr)


def by_terms(problem: Problem, steps: int) -> Answer | None:
    return as_written(problem.obligation, steps, problem.deadline)


def as_written(obligation: Always | Covered, steps: int, deadline: Deadline) -> Holds | Counterexample | None:
    """It rests on no rule of ours, so this is also the audit."""
    script = Script(obligation)
    solution = Z3(steps, preprocesses=True).solve(script.text, deadline)
    if not isinstance(solution, dict):
        return Holds(Tier.Z3) if solution is False else None
    suggested = {term: solution.get(name, 0) for term, name in script.unknowns.items()}
    if isinstance(obligation, Always):
        witness = failure_at(obligation, suggested)
    else:  # no evaluation shows that nothing writes an element, so that is z3's word
        witness = suggested if script.is_exact else None
    return None if witness is None else Counterexample(obligation, witness, Tier.Z3)


class _Writer:
    """Writes a system as SMT-LIB, a piece at a time as it grows."""

    def __init__(self, system: System) -> None:
        self._system = system
        self._names: dict[Atom | tuple[Expr], str] = {}
        self._columns: dict[Atom, str] = {}
        self._lines: list[str] = []
        self._written = 0

    def news(self) -> str:
        margins = list(self._system.margins)[self._written :]
        self._written += len(margins)
        for margin in margins:
            self._lines.append(f"(assert {self._condition(margin)})")
        text, self._lines = "\n".join(self._lines), []
        return text

    def assignment(self, solution: dict[str, int]) -> Assignment:
        return Assignment({atom: solution.get(name, 0) for atom, name in self._columns.items()})

    def _condition(self, margin: Expr) -> str:
        if len(margin.terms) != 1 or not isinstance(margin.terms[0][0], Extremum):
            return f"(>= {self._sum(margin)} 0)"
        if (margin,) not in self._names:
            split = cases(margin)
            parts = " ".join([self._condition(part) for case in split for part in case])
            whole = f"({'and' if len(split) == 1 else 'or'} {parts})"
            self._names[margin,] = (
                whole if len(whole) < _LONGEST_REPEATED else self._define((margin,), "Bool", whole)
            )
        return self._names[margin,]

    def _sum(self, expr: Expr) -> str:
        parts = [f"(* {number(k)} {self._names.get(atom) or self._atom(atom)})" for atom, k in expr.terms]
        return f"(+ {number(expr.constant)} {' '.join(parts) or 0})"

    def _atom(self, atom: Atom) -> str:
        if isinstance(atom, Select):
            margin, then, otherwise = atom.operands
            value = f"(ite {self._condition(margin)} {self._sum(then)} {self._sum(otherwise)})"
        elif isinstance(atom, Extremum):
            left, right = map(self._sum, atom.operands)
            value = f"(ite ({'<=' if isinstance(atom, Minimum) else '>='} {left} {right}) {left} {right})"
        else:
            self._columns[atom] = self._names[atom] = f"a{len(self._names)}"
            self._lines.append(f"(declare-const {self._names[atom]} Int)")
            return self._names[atom]
        return self._define(atom, "Int", value)

    def _define(self, key: Atom | tuple[Expr], sort: str, value: str) -> str:
        self._names[key] = f"a{len(self._names)}"
        self._lines.append(
            f"(declare-const {self._names[key]} {sort}) (assert (= {self._names[key]} {value}))"
        )
        return self._names[key]
