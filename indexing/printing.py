"""Expressions as XLA's text and as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from inbounds.indexing.errors import LimitError
from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Maximum,
    Minimum,
    Product,
    Quotient,
    Remainder,
    Variable,
    atoms_of,
    factors_of,
)

# Shared subexpressions are written out at each use, so text can be exponentially longer than its expression.
MAX_TEXT_LENGTH = 10_000_000


@dataclass(frozen=True, slots=True)
class _Notation:
    name: Callable[[str], str]
    operations: Mapping[type[Atom], str]
    infix: tuple[type[Atom], ...]  # operations whose operands, and which as operands, need parentheses
    group: str
    times: str
    multiple: str


def text(expr: Expr) -> str:
    if isinstance(atom := expr.as_atom, Variable):
        return atom.name
    return _written(expr, _TEXT)


def latex(expr: Expr) -> str:
    return _written(expr, _LATEX)


def latex_operation(kind: type[Atom], left: str, right: str) -> str:
    """One operation on operands that are already LaTeX, and may be sums."""
    is_infix = issubclass(kind, _LATEX.infix)
    operands = [_LATEX.group.format(each) if is_infix and " " in each else each for each in (left, right)]
    written = _LATEX.operations[kind].format(*operands)
    return _LATEX.group.format(written) if is_infix else written


def latex_name(name: str) -> str:
    """`d0` with a subscript, and a longer name as one word."""
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else name
    return r"\mathit{" + re.sub(r"\W", "?", name).replace("_", r"\_") + "}"


def _written(expr: Expr, notation: _Notation) -> str:
    known: dict[Atom, str] = {}

    def factor(atom: Atom) -> str:
        return notation.group.format(known[atom]) if isinstance(atom, notation.infix) else known[atom]

    def operand(each: Expr) -> str:
        atom = each.as_atom
        if each.terms and (atom is None or isinstance(atom, Product)):
            return notation.group.format(total(each))
        return factor(atom) if atom else total(each)

    def total(each: Expr) -> str:
        pieces: list[str] = []
        for atom, k in sorted(each.terms, key=_reading_order):
            if abs(k) != 1:
                body = notation.multiple.format(factor(atom), abs(k))
            else:
                body = factor(atom) if k < 0 and not pieces else known[atom]
            pieces += [" - " if k < 0 else " + ", body]
        if each.constant or not pieces:
            pieces += [" - " if each.constant < 0 else " + ", str(abs(each.constant))]
        if sum(map(len, pieces)) > MAX_TEXT_LENGTH:
            raise LimitError(f"an expression is more than {MAX_TEXT_LENGTH:,} characters long as text")
        return ("-" if pieces[0] == " - " else "") + "".join(pieces[1:])

    for atom in atoms_of((expr,)):
        if isinstance(atom, Variable):
            known[atom] = notation.name(atom.name)
        elif isinstance(atom, Product):
            known[atom] = notation.times.join(map(factor, atom.factors))
        else:
            operands = map(operand if isinstance(atom, notation.infix) else total, atom.operands)
            known[atom] = notation.operations[type(atom)].format(*operands)
    return total(expr)


def _reading_order(term: tuple[Atom, int]) -> tuple[int, int, bool]:
    """Largest stride first, as the digits of a number are written."""
    atom, coefficient = term
    return -len(factors_of(atom)), -abs(coefficient), coefficient < 0


_TEXT = _Notation(
    name=str,
    operations={Quotient: "{} / {}", Remainder: "{} mod {}", Minimum: "min({}, {})", Maximum: "max({}, {})"},
    infix=(Division,),
    group="({})",
    times=" * ",
    multiple="{} * {}",
)
_LATEX = _Notation(
    name=latex_name,
    operations={
        Quotient: r"\left\lfloor \frac{{{}}}{{{}}} \right\rfloor",
        Remainder: r"{} \bmod {}",
        Minimum: r"\min\left({}, {}\right)",
        Maximum: r"\max\left({}, {}\right)",
    },
    infix=(Remainder,),
    group=r"\left({}\right)",
    times=r" \, ",
    multiple=r"{1} \, {0}",
)
