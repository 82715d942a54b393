"""Expressions and maps to and from sympy.

Division, remainder, minimum and maximum become the inert functions below, which evaluate only on integers:
sympy's own `Mod` rewrites `(4 * (t % 8)) % 64` wrongly.
Its `floor`, `ceiling`, `Mod`, `Min` and `Max` are read too, and so are PyTorch's functions on indices.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial, reduce
from typing import Any, ClassVar, NamedTuple

import sympy

from inbounds.indexing import expr as forms
from inbounds.indexing import printing
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ArgumentError, LimitError, MapError
from inbounds.indexing.expr import Atom, Expr, Variable, as_expr, atoms_of, variable
from inbounds.indexing.form import Map, MapForm

__all__ = ["FloorDiv", "Max", "Min", "Mod", "from_sympy", "to_sympy"]

_MAX_NESTING = 4 * forms.MAX_DEPTH  # an operation, a sum, a multiple and a power for each of our levels


class SympyMap(NamedTuple):
    dimensions: Sequence[Any]
    results: Sequence[Any]
    ranges: Mapping[Any, tuple[Any, Any]]
    guards: Sequence[Any]
    range_variables: Sequence[Any]
    runtime_variables: Sequence[Any]


class _Inert(sympy.Function):  # type: ignore[misc]
    kind_of_atom: ClassVar[type[Atom]]
    is_integer = True

    @classmethod
    def eval(cls, left: Any, right: Any) -> Any:
        if left.is_Integer and right.is_Integer:
            return sympy.Integer(cls.kind_of_atom.compute(int(left), int(right)))
        return None

    def _latex(self, printer: Any, exp: str | None = None) -> str:
        operands = [printer._print(operand) for operand in self.args]
        written = printing.latex_operation(self.kind_of_atom.symbol, *operands)
        return written if exp is None else rf"\left({written}\right)^{{{exp}}}"


class FloorDiv(_Inert):
    """Division that rounds down."""

    kind_of_atom = forms.Quotient


class Mod(_Inert):
    """The remainder, with the divisor's sign."""

    kind_of_atom = forms.Remainder


class Min(_Inert):
    kind_of_atom = forms.Minimum


class Max(_Inert):
    kind_of_atom = forms.Maximum


_WRITERS: dict[type[Atom], Any] = {f.kind_of_atom: f for f in (FloorDiv, Mod, Min, Max)} | {
    forms.Product: sympy.Mul
}
_READERS: dict[Any, Callable[[Expr, Expr], Expr]] = {
    sympy.Add: operator.add,
    sympy.Mul: operator.mul,
    sympy.floor: operator.floordiv,
    sympy.ceiling: forms.ceildiv,
    sympy.Mod: operator.mod,
    sympy.Min: forms.minimum,
    sympy.Max: forms.maximum,
    FloorDiv: operator.floordiv,
    Mod: operator.mod,
    Min: forms.minimum,
    Max: forms.maximum,
}
_TORCH_FUNCTIONS = "torch.utils._sympy.functions"
# By name, so that torch is not imported. Each means what its `eval` computes on integers. `CeilDiv`, `LShift`
# and `RShift` have no rows, as they build other functions in their place.
_TORCH_READERS: dict[str, Callable[[Expr, Expr], Expr]] = {
    "FloorDiv": operator.floordiv,
    "CleanDiv": operator.floordiv,
    "FloorToInt": operator.floordiv,
    "CeilToInt": forms.ceildiv,
    "Mod": operator.mod,
    "PythonMod": operator.mod,
    "Min": forms.minimum,
    "Max": forms.maximum,
}
_ROUNDINGS = ("floor", "ceiling", "FloorToInt", "CeilToInt")
# For `left ? right`: what to add to `right` for the low and the high end of `left`.
_RELATIONS = {"<": (None, -1), "<=": (None, 0), "==": (0, 0), ">=": (0, None), ">": (1, None)}


def to_sympy(expr: Expr) -> Any:
    """The expression over `Symbol(name, integer=True)`."""
    known: dict[Atom, Any] = {}

    def total(each: Expr) -> Any:
        return sympy.Add(each.constant, *[known[atom] * k for atom, k in each.terms])

    for atom in atoms_of((expr,)):
        if isinstance(atom, Variable):
            known[atom] = sympy.Symbol(atom.name, integer=True)
        else:
            known[atom] = _WRITERS[type(atom)](*map(total, atom.operands))
    return total(expr)


def from_sympy(expression: Any) -> Expr:
    """Symbols are told apart by name. Text is not accepted: it would have to be evaluated."""
    return _read(expression, {}, 0)


def map_to_sympy(m: MapForm) -> SympyMap:
    def symbols(names: Iterable[str]) -> tuple[Any, ...]:
        return tuple(to_sympy(variable(name)) for name in names)

    ranges = {
        to_sympy(variable(name)): (to_sympy(low), to_sympy(high))
        for name, (low, high) in m.domain.ranges.items()
    }
    guards = []
    for expr, low, high in m.domain.guards:
        sides = [(sympy.Eq, low)] if low is high else [(sympy.Ge, low), (sympy.Le, high)]
        guards += [relation(to_sympy(expr), to_sympy(end), evaluate=False) for relation, end in sides if end]
    inner = symbols(m.range_variables), symbols(m.runtime_variables)
    return SympyMap(symbols(m.dimensions), tuple(map(to_sympy, m.results)), ranges, tuple(guards), *inner)


def map_from_sympy(kind: type[Map], given: SympyMap) -> Map:
    ranges = {
        _name(symbol): (from_sympy(low), from_sympy(high)) for symbol, (low, high) in given.ranges.items()
    }
    relations = [
        part for guard in given.guards for part in (guard.args if isinstance(guard, sympy.And) else [guard])
    ]
    return kind(
        map(_name, given.dimensions),
        map(from_sympy, given.results),
        Domain(ranges, map(_guard, relations)),
        map(_name, given.range_variables),
        map(_name, given.runtime_variables),
    )


def _read(node: Any, known: dict[Any, Expr], depth: int) -> Expr:
    if not isinstance(node, sympy.Basic) or node.is_Integer:
        return as_expr(node)
    if node.is_Symbol:
        return variable(_name(node))
    if depth > _MAX_NESTING:
        raise LimitError(f"a sympy expression nests more than {_MAX_NESTING} deep")
    if node not in known:
        known[node] = _operation(node, partial(_read, known=known, depth=depth + 1))
    return known[node]


def _operation(node: Any, read: Callable[[Any], Expr]) -> Expr:
    if node.is_Pow and node.exp.is_Integer and 0 <= node.exp <= forms.MAX_DEGREE:
        return math.prod([read(node.base)] * int(node.exp), start=forms.ONE)
    if _torch_name(node) == "Identity":
        return read(node.args[0])
    if _torch_name(node) == "ModularIndexing":
        base, divisor, modulus = map(read, node.args)
        return base // divisor % modulus
    if combine := _READERS.get(node.func) or _TORCH_READERS.get(_torch_name(node)):
        operands = _fraction(node.args[0]) if node.func.__name__ in _ROUNDINGS else node.args
        return reduce(combine, map(read, operands))
    hint = "; divide with //" if node.is_Rational or node.is_Pow else ""
    raise MapError(f"{node} is not integer index arithmetic{hint}")


def _fraction(node: Any) -> Any:
    return node.args if _torch_name(node) == "IntTrueDiv" else node.as_numer_denom()


def _torch_name(node: Any) -> str:
    return str(node.func.__name__) if node.func.__module__ == _TORCH_FUNCTIONS else ""


def _name(symbol: Any) -> str:
    if not isinstance(symbol, sympy.Symbol) or isinstance(symbol, sympy.Dummy):
        raise ArgumentError(f"expected a sympy Symbol, and not a Dummy, got {symbol!r}")
    return str(symbol.name)


def _guard(relation: Any) -> Guard:
    if relation is sympy.true or relation is sympy.false:  # sympy decided it from the symbols' assumptions
        return Guard.of(int(bool(relation)), 1, 1)
    if not isinstance(relation, sympy.Rel) or relation.rel_op not in _RELATIONS:
        raise MapError(f"{relation} is not a guard; write one with <, <=, >, >= or sympy.Eq")
    right = from_sympy(relation.rhs)
    low, high = (None if offset is None else right + offset for offset in _RELATIONS[relation.rel_op])
    return Guard(from_sympy(relation.lhs), low, high)
