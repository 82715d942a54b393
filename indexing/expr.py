"""Integer expressions in linear form: a constant plus integer multiples of atoms.

Expressions and atoms are interned, so equal forms are one object and are compared by identity.
The operators here apply only identities that need no ranges; `Domain.simplify` does the rest.
Division rounds down, a remainder takes the divisor's sign, and a constant divisor is kept positive.
"""

from __future__ import annotations

import functools
import math
import operator
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar, Self

from inbounds.indexing import printing
from inbounds.indexing.bounds import UNBOUNDED, Bounds
from inbounds.indexing.errors import ArgumentError, LimitError, MapError
from inbounds.indexing.interning import Interned
from inbounds.indexing.values import Values

MAX_DEPTH = 100  # divisions, remainders, minima, maxima and products inside one another
MAX_DEGREE = 32  # factors in one product
MAX_PRODUCT_TERMS = 4096  # terms made by multiplying out two sums

_INTERNED = Interned()
_find, _keep = _INTERNED.find, _INTERNED.keep
_NO_NAMES: frozenset[str] = frozenset()
_ORDER, _DEPTH = operator.attrgetter("order"), operator.attrgetter("depth")


class Expr:
    """An exact integer expression. Build one from `variable` and Python's `+ - * // %`."""

    __slots__ = ("__weakref__", "_variables", "as_int", "constant", "terms")
    __array_ufunc__ = None  # makes `np.int64(2) * expr` call `__rmul__`

    constant: int
    terms: Terms  # in the atoms' order, shallowest first; no coefficient is zero
    as_int: int | None
    _variables: frozenset[str] | None

    @property
    def variables(self) -> frozenset[str]:
        if self._variables is None:
            names = _NO_NAMES
            for atom, _ in self.terms:
                names = names | atom.variables if names else atom.variables
            self._variables = names
        return self._variables

    @property
    def as_atom(self) -> Atom | None:
        """The atom that this expression is, if it is nothing more."""
        return self.terms[0][0] if self.terms and self.terms[0][0].expr is self else None

    def substitute(self, values: Mapping[str, ExprLike]) -> Expr:
        """Replace variables, all at once."""
        return substitute_all((self,), values)[0]

    def evaluate(self, point: Mapping[str, int]) -> int:
        """The exact value at one point."""
        try:
            return Values(point).of(self) if self.terms else self.constant
        except KeyError as missing:
            raise ArgumentError(f"no value is given for {missing.args[0]}") from None
        except ZeroDivisionError:
            raise MapError(f"{self} divides by zero at {dict(point)}") from None

    def __add__(self, other: ExprLike) -> Expr:
        if type(other) is int:
            return from_terms(self.constant + other, self.terms) if other else self
        return plus_multiple(self.constant, self.terms, as_expr(other), 1)

    def __sub__(self, other: ExprLike) -> Expr:
        if type(other) is int:
            return from_terms(self.constant - other, self.terms) if other else self
        return plus_multiple(self.constant, self.terms, as_expr(other), -1)

    def __mul__(self, other: ExprLike) -> Expr:
        factor = other if type(other) is int else as_expr(other).as_int
        if factor is None:
            return _multiply(self, as_expr(other))
        if factor in (0, 1):
            return self if factor else ZERO
        return from_terms(self.constant * factor, tuple([(atom, k * factor) for atom, k in self.terms]))

    def __floordiv__(self, other: ExprLike) -> Expr:
        divisor = _divisor(other)
        size = divisor.as_int
        if size is None:
            return ZERO if self is ZERO else Quotient(self, divisor).expr
        if size < 0:
            return -self // -size
        if any(k % size for _, k in self.terms):
            return Quotient(self, divisor).expr
        return from_terms(self.constant // size, tuple([(atom, k // size) for atom, k in self.terms]))

    def __mod__(self, other: ExprLike) -> Expr:
        divisor = _divisor(other)
        size = divisor.as_int
        if size is None:
            return ZERO if self is ZERO else Remainder(self, divisor).expr
        if size < 0:
            return -(-self % -size)
        if any(k % size for _, k in self.terms):
            return Remainder(self, divisor).expr
        return as_expr(self.constant % size)

    __radd__ = __add__
    __rmul__ = __mul__

    def __neg__(self) -> Expr:
        return self * -1

    def __rsub__(self, other: int) -> Expr:
        return as_expr(other) - self

    def __rfloordiv__(self, other: int) -> Expr:
        return as_expr(other) // self

    def __rmod__(self, other: int) -> Expr:
        return as_expr(other) % self

    def __reduce__(self) -> tuple[Any, ...]:
        return _from_pickle, _flattened(self)

    def __str__(self) -> str:
        return printing.text(self)

    __repr__ = __str__

    def _repr_latex_(self) -> str:
        return f"${printing.latex(self)}$"


class Atom:
    """A variable, or one operation that is not linear. Make these through the operators of `Expr`."""

    __slots__ = (
        "__weakref__",
        "depth",
        "expr",
        "is_nonlinear",
        "operands",
        "order",
        "radix",
        "subtracts",
        "variables",
    )

    rank: ClassVar[int]
    symbol: ClassVar[str] = ""
    compute: ClassVar[staticmethod[..., int]]  # the operation on integers
    build: ClassVar[staticmethod[..., Expr]]  # and on expressions
    expr: Expr
    operands: tuple[Expr, ...]
    variables: frozenset[str]
    depth: int
    order: tuple[Any, ...]  # a structural sort key, the same in every process
    radix: int  # the divisor of a division by a constant, and otherwise 0
    subtracts: bool  # whether it is a quotient with a negative term in its numerator
    is_nonlinear: bool  # whether this one operation is beyond Presburger arithmetic

    @classmethod
    def _operation(cls, *operands: Expr) -> Self:
        """A new atom, which is not yet interned."""
        atom = object.__new__(cls)
        depth, names, keys = 0, _NO_NAMES, []
        for operand in operands:
            keys.append(_sort_key(operand))
            if operand.terms:
                depth = max(depth, operand.terms[-1][0].depth)
                names = names | operand.variables if names else operand.variables
        if depth >= MAX_DEPTH:
            raise LimitError(f"an expression nests more than {MAX_DEPTH} operations deep")
        atom.operands, atom.variables, atom.depth = operands, names, depth + 1
        atom.order = (depth + 1, cls.rank, *keys)
        atom.expr, atom.radix = _new_expr(0, ((atom, 1),)), 0
        atom.is_nonlinear = atom.subtracts = False
        return atom

    def bounds_from(self, operands: Sequence[Bounds]) -> Bounds:
        """For an operation that another package adds: its bounds, given those of its operands."""
        return UNBOUNDED

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.expr, "as_atom")

    def __repr__(self) -> str:
        return str(self.expr)


class Variable(Atom):
    __slots__ = __match_args__ = ("name",)
    rank = 0
    name: str

    def __new__(cls, name: str) -> Self:
        atom: Self | None = _find((cls, name))
        if atom is None:
            atom = cls._operation()
            atom.name, atom.depth, atom.variables = name, 0, frozenset((name,))
            atom.order = (0, cls.rank, _natural(name), name)
            atom = _keep((cls, name), atom)
        return atom


class Product(Atom):
    """Two or more atoms multiplied, none of them a product."""

    __slots__ = __match_args__ = ("factors",)
    rank, symbol = 1, "*"
    factors: tuple[Atom, ...]

    def __new__(cls, factors: tuple[Atom, ...]) -> Self:
        if len(factors) > MAX_DEGREE:
            raise LimitError(f"a product has more than {MAX_DEGREE} factors")
        factors = tuple(sorted(factors, key=_ORDER))
        atom: Self | None = _find((cls, factors))
        if atom is None:
            atom = cls._operation(*[factor.expr for factor in factors])
            atom.factors, atom.is_nonlinear = factors, True
            atom = _keep((cls, factors), atom)
        return atom

    compute = staticmethod(lambda *factors: math.prod(factors))
    build = staticmethod(lambda *factors: functools.reduce(operator.mul, factors))


class Division(Atom):
    """What a quotient and a remainder have in common."""

    __slots__ = __match_args__ = ("numerator", "divisor")
    numerator: Expr
    divisor: Expr

    def __new__(cls, numerator: Expr, divisor: Expr) -> Self:
        atom: Self | None = _find((cls, numerator, divisor))
        if atom is None:
            atom = cls._operation(numerator, divisor)
            atom.numerator, atom.divisor = numerator, divisor
            atom.radix, atom.is_nonlinear = divisor.as_int or 0, bool(divisor.terms)
            for _, k in numerator.terms if cls is Quotient else ():
                atom.subtracts |= k < 0
            atom = _keep((cls, numerator, divisor), atom)
        return atom


class Quotient(Division):
    __slots__ = ()
    rank, symbol = 2, "/"
    compute = build = staticmethod(operator.floordiv)


class Remainder(Division):
    __slots__ = ()
    rank, symbol = 3, "mod"
    compute = build = staticmethod(operator.mod)


class Extremum(Atom):
    """What a minimum and a maximum have in common. A constant operand is on the right."""

    __slots__ = __match_args__ = ("left", "right")
    left: Expr
    right: Expr

    def __new__(cls, left: Expr, right: Expr) -> Self:
        if not left.terms or (right.terms and _sort_key(right) < _sort_key(left)):
            left, right = right, left
        atom: Self | None = _find((cls, left, right))
        if atom is None:
            atom = cls._operation(left, right)
            atom.left, atom.right = left, right
            atom = _keep((cls, left, right), atom)
        return atom

    @classmethod
    def of(cls, left: Expr, right: Expr) -> Expr:
        if left.terms == right.terms:
            return from_terms(cls.compute(left.constant, right.constant), left.terms)
        return cls(left, right).expr


class Minimum(Extremum):
    __slots__ = ()
    rank, symbol = 4, "min"
    compute = staticmethod(min)
    build = staticmethod(lambda left, right: Minimum.of(left, right))


class Maximum(Extremum):
    __slots__ = ()
    rank, symbol = 5, "max"
    compute = staticmethod(max)
    build = staticmethod(lambda left, right: Maximum.of(left, right))


ExprLike = Expr | int
Terms = tuple[tuple[Atom, int], ...]


def variable(name: str) -> Expr:
    """The variable or size of this name."""
    return Variable(name).expr


def as_expr(value: ExprLike) -> Expr:
    if isinstance(value, Expr):
        return value
    try:
        return from_terms(int(operator.index(value)), ())
    except TypeError:
        raise ArgumentError(f"expected an integer or an index expression, got {value!r}") from None


def minimum(left: ExprLike, right: ExprLike) -> Expr:
    return Minimum.of(as_expr(left), as_expr(right))


def maximum(left: ExprLike, right: ExprLike) -> Expr:
    return Maximum.of(as_expr(left), as_expr(right))


def ceildiv(numerator: ExprLike, divisor: ExprLike) -> Expr:
    """Division that rounds up, for a divisor of either sign."""
    numerator, divisor = as_expr(numerator), _divisor(divisor)
    if divisor.as_int is not None and divisor.as_int < 0:
        return -(numerator // -divisor)
    if divisor.as_int is not None:
        return (numerator + divisor - 1) // divisor
    return -(-numerator // divisor)


def linearize(coordinates: Sequence[ExprLike], shape: Sequence[ExprLike]) -> Expr:
    """The row-major position of an element."""
    if len(coordinates) != len(shape):
        raise MapError(f"{len(coordinates)} coordinates do not index a shape of rank {len(shape)}")
    index = ZERO
    for coordinate, extent in zip(coordinates, shape, strict=True):
        index = index * extent + coordinate
    return index


def delinearize(index: ExprLike, shape: Sequence[ExprLike]) -> tuple[Expr, ...]:
    """The coordinates at a row-major position. The major one does not wrap; an empty shape gives 0s."""
    extents = [as_expr(extent) for extent in shape]
    if not extents or ZERO in extents:
        return (ZERO,) * len(extents)
    index, stride, minor_first = as_expr(index), ONE, []
    for extent in reversed(extents[1:]):
        minor_first.append(index // stride % extent)
        stride *= extent
    return (index // stride, *reversed(minor_first))


def from_terms(constant: int, terms: Terms) -> Expr:
    """The expression with these terms, which are already in order and not zero."""
    if not constant and len(terms) == 1 and terms[0][1] == 1:
        return terms[0][0].expr  # kept out of the table, whose key would hold the atom for ever
    key = (constant, terms)
    return _find(key) or _keep(key, _new_expr(constant, terms))


def from_coefficients(constant: int, coefficients: Mapping[Atom, int]) -> Expr:
    terms = []
    for atom in sorted(coefficients, key=_ORDER):
        if k := coefficients[atom]:
            terms.append((atom, k))
    return from_terms(constant, tuple(terms))


def weighted_sum(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    coefficients: dict[Atom, int] = {}
    for expr, weight in parts:
        constant += expr.constant * weight
        for atom, coefficient in expr.terms:
            coefficients[atom] = coefficients.get(atom, 0) + coefficient * weight
    return from_coefficients(constant, coefficients)


def plus_multiple(constant: int, terms: Terms, expr: Expr, weight: int) -> Expr:
    """`constant + terms + weight * expr`, for a weight that is not zero."""
    constant += expr.constant * weight
    if terms and expr.terms and terms[-1][0].order >= expr.terms[0][0].order:
        coefficients = dict(terms)
        for atom, k in expr.terms:
            coefficients[atom] = coefficients.get(atom, 0) + k * weight
        return from_coefficients(constant, coefficients)
    added = expr.terms if weight == 1 else tuple([(atom, k * weight) for atom, k in expr.terms])
    return from_terms(constant, terms + added)


def factors_of(atom: Atom) -> tuple[Atom, ...]:
    return atom.factors if isinstance(atom, Product) else (atom,)


def product_of(factors: Sequence[Atom]) -> Expr:
    """The product of any number of atoms, none of them a product."""
    return Product(tuple(factors)).expr if len(factors) > 1 else factors[0].expr if factors else ONE


def atoms_of(exprs: Iterable[Expr]) -> list[Atom]:
    """Every atom at any depth, once, each after the atoms of its operands."""
    found = dict.fromkeys([atom for expr in exprs for atom, _ in expr.terms])
    pending = list(found)
    for outer in pending:
        for operand in outer.operands:
            for atom, _ in operand.terms:
                if atom not in found:
                    found[atom] = None
                    pending.append(atom)
    return sorted(found, key=_DEPTH)


def substitute_all(exprs: Iterable[Expr], values: Mapping[str, ExprLike]) -> tuple[Expr, ...]:
    """Replace variables in several expressions, visiting what they share once."""
    return replace_atoms(exprs, {Variable(name): as_expr(value) for name, value in values.items()})


def replace_atoms(exprs: Iterable[Expr], replacements: Mapping[Atom, Expr]) -> tuple[Expr, ...]:
    """Replace atoms wherever they stand, all at once."""
    known = dict(replacements)
    touched = frozenset().union(*[atom.variables for atom in known])

    def replaced(expr: Expr) -> Expr:
        if touched.isdisjoint(expr.variables):
            return expr
        for atom, _ in expr.terms:
            if atom not in known:
                known[atom] = atom.build(*map(replaced, atom.operands)) if atom.operands else atom.expr
        return weighted_sum([(known[atom], k) for atom, k in expr.terms], expr.constant)

    return tuple(map(replaced, exprs))


def _new_expr(constant: int, terms: Terms) -> Expr:
    expr = object.__new__(Expr)
    expr.constant, expr.terms, expr._variables = constant, terms, None
    expr.as_int = None if terms else constant
    return expr


def _multiply(left: Expr, right: Expr) -> Expr:
    if len(left.terms) * len(right.terms) > MAX_PRODUCT_TERMS:
        raise LimitError(f"a product multiplies out to more than {MAX_PRODUCT_TERMS} terms")
    parts = [(left, right.constant), (right, left.constant)]
    for first, a in left.terms:
        parts += [(Product(factors_of(first) + factors_of(second)).expr, a * b) for second, b in right.terms]
    return weighted_sum(parts, -left.constant * right.constant)


def _divisor(value: ExprLike) -> Expr:
    divisor = as_expr(value)
    if divisor is ZERO:
        raise MapError("division by zero")
    return divisor


def _sort_key(expr: Expr) -> tuple[Any, ...]:
    key = []
    for atom, k in expr.terms:
        key.append((atom.order, k))
    return (*key, ((), expr.constant))


def _natural(name: str) -> str:
    """A key that puts d2 before d10."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(12), name)


def _flattened(expr: Expr) -> tuple[list[Any], Any]:
    """A table of atoms and a sum over its rows: pickle's own recursion would overflow on deep nesting."""
    rows = {atom: row for row, atom in enumerate(atoms_of((expr,)))}

    def flat(each: Expr) -> tuple[int, list[tuple[int, int]]]:
        return each.constant, [(rows[atom], coefficient) for atom, coefficient in each.terms]

    table = [a.name if isinstance(a, Variable) else (type(a), *map(flat, a.operands)) for a in rows]
    return table, flat(expr)


def _from_pickle(table: list[Any], total: Any) -> Expr:
    rows: list[Expr] = []

    def summed(flat: tuple[int, list[tuple[int, int]]]) -> Expr:
        return weighted_sum([(rows[row], coefficient) for row, coefficient in flat[1]], flat[0])

    for row in table:
        rows.append(variable(row) if isinstance(row, str) else row[0].build(*map(summed, row[1:])))
    return summed(total)


ZERO, ONE = as_expr(0), as_expr(1)
