"""Map text as z3 formulas, for ranges that cannot be enumerated."""

import re

import z3

from tests.indexing import oracle

STEPS = 300_000  # z3's own count of work, so that a verdict does not depend on the machine


class Integer:
    """A z3 term with Python's division. z3's rounds down only for a positive divisor."""

    def __init__(self, term):
        self.term = z3.IntVal(term) if isinstance(term, int) else getattr(term, "term", term)

    def __add__(self, other):
        return Integer(self.term + Integer(other).term)

    def __mul__(self, other):
        return Integer(self.term * Integer(other).term)

    def __floordiv__(self, other):
        if isinstance(other, int):
            return Integer(self.term / other if other > 0 else -self.term / -other)
        return Integer(z3.If(other.term > 0, self.term / other.term, -self.term / -other.term))

    def __mod__(self, other):
        return self - self // other * other

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __rfloordiv__(self, other):
        return Integer(other) // self

    def __rmod__(self, other):
        return Integer(other) % self

    __radd__, __rmul__ = __add__, __mul__


def _minimum(a, b):
    if isinstance(a, int) and isinstance(b, int):
        return min(a, b)
    a, b = Integer(a).term, Integer(b).term
    return Integer(z3.If(a < b, a, b))


def _formulas(text, point):
    def term(expr):
        return Integer(oracle.value(expr, point, (_minimum, lambda a, b: -_minimum(-a, -b)))).term

    given = oracle.read(text)
    lines = [(term(expr), term(low), term(high)) for expr, low, high in given.conditions]
    return z3.And([z3.And(low <= at, at <= high) for at, low, high in lines]), list(map(term, given.results))


def proves_same(text, simplified, **sizes):
    """Whether z3 proves the same domain and results, at these sizes. A counterexample fails the test."""
    point = {name: Integer(z3.Int(name)) for name in re.findall(r"\w+", text.partition("->")[0])} | sizes
    (inside, expected), (kept, found) = _formulas(text, point), _formulas(simplified, point)
    differs = z3.Or([a != b for a, b in zip(expected, found, strict=False)])
    solver = z3.SimpleSolver()
    solver.set(rlimit=STEPS)
    solver.add(z3.Or(inside != kept, z3.And(inside, differs)))
    verdict = solver.check()
    assert verdict != z3.sat, f"{text} became {simplified}, which differs at {solver.model()}, {sizes}"
    return verdict == z3.unsat
