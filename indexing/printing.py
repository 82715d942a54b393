"""Expressions as XLA's text and as LaTeX."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from inbounds.indexing.errors import LimitError
from inbounds.indexing.values import Sum

# Shared subexpressions are written out at each use, so text can be exponentially longer than its expression.
MAX_TEXT_LENGTH = 10_000_000


@dataclass(frozen=True, slots=True)
class _Notation:
    name: Callable[[str], str]
    operations: Mapping[str, str]  # by each atom's `symbol`
    infix: tuple[str, ...]  # operations whose operands, and which as operands, need parentheses
    group: str
    times: str
    multiple: str


def text(expr: Sum) -> str:
    return _written(expr, _TEXT)


def latex(expr: Sum) -> str:
    return _written(expr, _LATEX)


def latex_operation(symbol: str, left: str, right: str) -> str:
    """One operation on operands that are already LaTeX, and may be sums."""
    is_infix = symbol in _LATEX.infix
    operands = [_LATEX.group.format(each) if is_infix and " " in each else each for each in (left, right)]
    written = _LATEX.operations[symbol].format(*operands)
    return _LATEX.group.format(written) if is_infix else written


def latex_name(name: str) -> str:
    """`d0` with a subscript, and a longer name as one word."""
    if match := re.fullmatch(r"([A-Za-z])([0-9]*)", name):
        return f"{match[1]}_{{{match[2]}}}" if match[2] else name
    return r"\mathit{" + re.sub(r"\W", "?", name).replace("_", r"\_") + "}"


def _written(expr: Sum, notation: _Notation) -> str:
    known: dict[object, str] = {}

    def written(atom: Any) -> str:
        if atom not in known:
            if not atom.operands:
                known[atom] = notation.name(atom.name)
            elif atom.symbol == "*":
                known[atom] = notation.times.join(map(factor, atom.factors))
            else:
                operands = map(operand if atom.symbol in notation.infix else total, atom.operands)
                known[atom] = notation.operations[atom.symbol].format(*operands)
        return known[atom]

    def factor(atom: Any) -> str:
        return notation.group.format(written(atom)) if atom.symbol in notation.infix else written(atom)

    def operand(each: Sum) -> str:
        if not each.terms:
            return total(each)
        atom = each.terms[0][0]
        return (
            factor(atom) if atom.expr is each and atom.symbol != "*" else notation.group.format(total(each))
        )

    def total(each: Sum) -> str:
        pieces: list[str] = []
        for atom, k in sorted(each.terms, key=_reading_order):
            if abs(k) != 1:
                body = notation.multiple.format(factor(atom), abs(k))
            else:
                body = factor(atom) if k < 0 and not pieces else written(atom)
            pieces += [" - " if k < 0 else " + ", body]
        if each.constant or not pieces:
            pieces += [" - " if each.constant < 0 else " + ", str(abs(each.constant))]
        if sum(map(len, pieces)) > MAX_TEXT_LENGTH:
            raise LimitError(f"an expression is more than {MAX_TEXT_LENGTH:,} characters long as text")
        return ("-" if pieces[0] == " - " else "") + "".join(pieces[1:])

    return total(expr)


def _reading_order(term: tuple[Any, int]) -> tuple[int, int, bool]:
    """Largest stride first, as the digits of a number are written."""
    atom, coefficient = term
    return -len(atom.operands) if atom.symbol == "*" else -1, -abs(coefficient), coefficient < 0


_TEXT = _Notation(
    name=str,
    operations={"/": "{} / {}", "mod": "{} mod {}", "min": "min({}, {})", "max": "max({}, {})"},
    infix=("/", "mod"),
    group="({})",
    times=" * ",
    multiple="{} * {}",
)
_LATEX = _Notation(
    name=latex_name,
    operations={
        "/": r"\left\lfloor \frac{{{}}}{{{}}} \right\rfloor",
        "mod": r"{} \bmod {}",
        "min": r"\min\left({}, {}\right)",
        "max": r"\max\left({}, {}\right)",
    },
    infix=("mod",),
    group=r"\left({}\right)",
    times=r" \, ",
    multiple=r"{1} \, {0}",
)
