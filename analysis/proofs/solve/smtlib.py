"""Obligations in SMT-LIB, from their terms as written. No simplifier rule and no procedure has a part in it.

A script is unsatisfiable only if its obligation holds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from inbounds.analysis.proofs.model.terms import MAX_EXPONENT, Op, Term, all_of, equal, negation, walk, within
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Scope
from inbounds.analysis.proofs.solve import functions
from inbounds.analysis.proofs.solve.bits import masked

_EXACT_BITS = 10  # `x & y` is exact if one of them has no more, and otherwise only bounded
_COMMENT_COLUMNS = 80


def number(value: int) -> str:
    return str(value) if value >= 0 else f"(- {-value})"


def _choices(cases: Iterable[tuple[str, str]], otherwise: str) -> str:
    opened = [f"(ite {condition} {value} " for condition, value in cases]
    return "".join(opened) + otherwise + ")" * len(opened)


_LOW_BITS = " ".join(
    f"(ite (= 1 (mod (div x {1 << k}) 2) (mod (div y {1 << k}) 2)) {1 << k} 0)" for k in range(_EXACT_BITS)
)
# SMT-LIB's own division leaves a remainder that is never negative, and is unspecified at zero.
_HELPERS = {
    Op.DIVIDE: "(define-fun floordiv ((x Int) (y Int)) Int "
    "(ite (> y 0) (div x y) (ite (< y 0) (div (- x) (- y)) 0)))",
    Op.MODULO: "(define-fun floormod ((x Int) (y Int)) Int "
    "(ite (> y 0) (mod x y) (ite (< y 0) (- (mod (- x) (- y))) x)))",
    Op.POWER_OF_TWO: "(define-fun pow2 ((x Int)) Int "
    + _choices([(f"(<= x {k})", str(1 << k)) for k in range(MAX_EXPONENT)], str(1 << MAX_EXPONENT))
    + ")",
    Op.BIT_AND: f"""(declare-fun wideand (Int Int) Int)
(define-fun capped ((v Int) (x Int)) Int (ite (< x 0) v (ite (< v 0) 0 (ite (< x v) x v))))
(define-fun bitand ((x Int) (y Int)) Int (ite (or (<= 0 x {2**_EXACT_BITS - 1}) (<= 0 y {2**_EXACT_BITS - 1}))
  (+ {_LOW_BITS}) (capped (capped (wideand x y) x) y)))""",
}
_FORMS: Mapping[Op, str] = {
    Op.ADD: "(+ {} {})",
    Op.SUBTRACT: "(- {} {})",
    Op.MULTIPLY: "(* {} {})",
    Op.DIVIDE: "(floordiv {} {})",
    Op.MODULO: "(floormod {} {})",
    Op.MIN: "(ite (<= {0} {1}) {0} {1})",
    Op.MAX: "(ite (<= {0} {1}) {1} {0})",
    Op.POWER_OF_TWO: "(pow2 {})",
    Op.BIT_AND: "(bitand {} {})",
    Op.SELECT: "(ite {} {} {})",
    Op.WRAP: "(+ {1} (mod (- {0} {1}) (+ (- {2} {1}) 1)))",
    Op.LESS_EQUAL: "(<= {} {})",
    Op.LESS: "(< {} {})",
    Op.EQUAL: "(= {} {})",
    Op.NOT: "(not {})",
}


class Script:
    """`unknowns` has the script's name for each variable and application that a solution gives a value."""

    def __init__(self, obligation: Always | Covered) -> None:
        self.unknowns: dict[Term, str] = {}
        self._symbols: dict[object, str] = {}
        self._head: dict[str, None] = {}
        scope = obligation.scope
        asserted = [_inside(scope)]
        if isinstance(obligation, Always):
            asserted.append(negation(obligation.goal))
        applications = [each for each in walk(*asserted) if each.op is Op.APPLY]
        promised = [each for each in applications if each.label.is_sorted or each.label.is_distinct]
        for each in (*[declared.variable for declared in scope.ranges], *applications):
            self.unknowns[each] = self._symbol(each)
            self._head[f"(declare-const {self.unknowns[each]} Int) ; {str(each)[:_COMMENT_COLUMNS]!a}"] = None
        body = [f"(assert {self._formula(all_of(*asserted, *functions.relations(promised)), applications)})"]
        if isinstance(obligation, Covered):
            body += [self._unwritten(obligation, write.scope, write.place) for write in obligation.writes]
        self.text = "\n".join([*self._head, *body, ""])
        self.is_exact = "(declare-fun" not in self.text

    def _unwritten(self, covered: Covered, scope: Scope, place: Sequence[Term]) -> str:
        missed = self._formula(negation(all_of(_inside(scope), *map(equal, place, covered.element))))
        own = [f"({self._symbol(v)} Int)" for v, _, _ in scope.ranges if v not in self.unknowns]
        return f"(assert (forall ({' '.join(own)}) {missed}))" if own else f"(assert {missed})"

    def _symbol(self, named: object) -> str:
        """Users' names stay out of the script, but for its comments."""
        return self._symbols.setdefault(named, f"v{len(self._symbols)}")

    def _formula(self, root: Term, observed: Sequence[Term] = ()) -> str:
        names: dict[Term, str] = {}
        lets: list[str] = []

        def name(whole: Term) -> str:
            for term in walk(whole, skip=names):
                if term.op is Op.VARIABLE:
                    names[term] = self._symbol(term)
                elif term.op is Op.CONSTANT or term.op is Op.TRUTH:
                    names[term] = number(term.label).lower()
                elif term not in names:
                    written = self._operation(term, name)
                    names[term] = f"t{len(lets)}"
                    lets.append(f"(let (({names[term]} {written}))")
            return names[whole]

        shown = " ".join([name(root), *[f"(= {self.unknowns[each]} {name(each)})" for each in observed]])
        return "\n ".join([*lets, f"(and true {shown})"]) + ")" * len(lets)

    def _operation(self, term: Term, name: Callable[[Term], str]) -> str:
        op, operands = term.op, [name(each) for each in term.operands]
        if op is Op.APPLY:
            function = self._symbol(term.label)
            self._head[f"(declare-fun {function} ({' '.join(['Int'] * len(operands))}) Int)"] = None
            value = f"({function} {' '.join(operands)})" if operands else function
            ends = zip("<>", functions.ends(term.label), strict=True)
            return _choices([(f"({s} {value} {name(e)})", name(e)) for s, e in ends if e is not None], value)
        if op is Op.AND or op is Op.OR:
            return f"({op.value} {' '.join(operands)})"
        first, last = term.operands[0], term.operands[-1]
        if op is Op.BIT_OR or op is Op.BIT_XOR:
            return name(first + last - (first & last) * (1 if op is Op.BIT_OR else 2))
        if op is Op.BIT_AND and (first.value is not None or last.value is not None):
            return name(masked(first, last.label) if first.value is None else masked(last, first.label))
        if op in _HELPERS:
            self._head[_HELPERS[op]] = None
        return _FORMS[op].format(*operands)


def _inside(scope: Scope) -> Term:
    return all_of(*[within(*each) for each in scope.ranges], *scope.facts)
