"""Dimensions that depend on named sizes, whose values come with each call.

Such a dimension has arithmetic and equality, but no order. So code must say which question it asks: what
holds for every call (`is_at_most`, `largest`), or what kernels should be tuned for (`expected`).
"""

from __future__ import annotations

import math
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import ArgumentError
from inbounds.indexing.expr import Expr, Product, Quotient, Variable, as_expr, variable

MAX_SIZE = 2**40 - 1

# Kernels and indexing maps name their own variables and buffers in these ways.
_RESERVED = re.compile(r"block|thread|(?:d|s|t|rt)\d+|.*_\d+|.*_buffer\d*")


class NamedSize(NamedTuple):
    """A size's range, both ends included, and the value that kernels are tuned for."""

    name: str
    low: int = 0
    high: int = MAX_SIZE
    expected: int = 1 << 16


@dataclass(frozen=True, slots=True)
class Symbolic:
    """A dimension that is not a constant. Arithmetic gives a plain int wherever the sizes cancel."""

    expr: Expr
    sizes: frozenset[NamedSize]

    def __add__(self, other: Dimension) -> Dimension:
        return _applied(operator.add, self, other)

    def __sub__(self, other: Dimension) -> Dimension:
        return _applied(operator.sub, self, other)

    def __rsub__(self, other: int) -> Dimension:
        return _applied(operator.sub, other, self)

    def __mul__(self, other: Dimension) -> Dimension:
        return _applied(operator.mul, self, other)

    def __floordiv__(self, other: int) -> Dimension:
        return _applied(operator.floordiv, self, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __repr__(self) -> str:
        return str(self.expr).replace(" ", "")


Dimension: TypeAlias = int | Symbolic


def size(name: str) -> Symbolic:
    """The dimension that is the size of this name."""
    if not re.fullmatch(r"[A-Za-z][A-Za-z0-9_]*", name):
        raise ArgumentError(f"a size's name is a letter and then letters, digits or '_', not {name!r}")
    if _RESERVED.fullmatch(name):
        raise ArgumentError(f"kernels use names like {name} themselves, so give that size another")
    return Symbolic(variable(name), frozenset({NamedSize(name)}))


def expr_of(dimension: Dimension) -> Expr:
    return dimension.expr if isinstance(dimension, Symbolic) else as_expr(dimension)


def sizes_of(dimensions: Iterable[Dimension]) -> frozenset[NamedSize]:
    return frozenset().union(*(each.sizes for each in dimensions if isinstance(each, Symbolic)))


def domain_of(dimensions: Iterable[Dimension]) -> Domain:
    """The sizes' ranges, less the calls that leave nothing to index."""
    return Domain({each.name: (max(1, each.low), each.high) for each in sorted(sizes_of(dimensions))})


def product(dimensions: Iterable[Dimension]) -> Dimension:
    total: Dimension = 1
    for each in dimensions:
        total = total * each
    return total


def ceiling(dimension: Dimension, divisor: int) -> Dimension:
    """The quotient, rounded up."""
    return (dimension + (divisor - 1)) // divisor


def expected(dimension: Dimension) -> int:
    """The value to tune for. No result may depend on it."""
    if not isinstance(dimension, Symbolic):
        return dimension
    return max(1, dimension.expr.evaluate({each.name: each.expected for each in dimension.sizes}))


def largest(dimension: Dimension) -> int:
    """Shape rules admit only dimensions that grow with their sizes, so this is at the ranges' high ends."""
    if not isinstance(dimension, Symbolic):
        return dimension
    return dimension.expr.evaluate({each.name: each.high for each in dimension.sizes})


def known_factor(dimension: Dimension) -> int:
    """A number that always divides the dimension."""
    expr = expr_of(dimension)
    return math.gcd(expr.constant, *(factor for _, factor in expr.terms))


def is_at_most(small: Dimension, large: Dimension) -> bool:
    """Whether that holds once the sizes are large enough, and from then on for all larger ones."""
    slack = large - small
    return _grows(slack.expr) if isinstance(slack, Symbolic) else slack >= 0


def in_ranges(dimension: Dimension, ranges: Mapping[str, NamedSize]) -> Dimension:
    """The dimension over other ranges. A size whose range is one value becomes that value."""
    if not isinstance(dimension, Symbolic):
        return dimension
    own = [ranges[each.name] for each in dimension.sizes]
    return _dimension(dimension.expr.substitute({s.name: s.low for s in own if s.low == s.high}), own)


def _grows(expr: Expr) -> bool:
    return all(
        factor > 0 and isinstance(atom, Variable | Product | Quotient) and all(map(_grows, atom.operands))
        for atom, factor in expr.terms
    )


def _applied(operation: Callable[[Expr, Expr], Expr], left: Dimension, right: Dimension) -> Dimension:
    return _dimension(operation(expr_of(left), expr_of(right)), sizes_of((left, right)))


def _dimension(expr: Expr, sizes: Iterable[NamedSize]) -> Dimension:
    if expr.as_int is not None:
        return expr.as_int
    return Symbolic(expr, frozenset(each for each in sizes if each.name in expr.variables))
