"""Evaluates expressions on NumPy arrays, exactly: in int64 where every step fits, else on Python integers."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from inbounds.indexing.domain import Domain
from inbounds.indexing.errors import ArgumentError, MapError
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
    variable,
)
from inbounds.indexing.form import MapForm

Array = NDArray[Any]

_INT64_MAX = 2**63 - 1
_UFUNCS: dict[type[Atom], np.ufunc] = {
    Product: np.multiply,
    Quotient: np.floor_divide,
    Remainder: np.remainder,
    Minimum: np.minimum,
    Maximum: np.maximum,
}


def evaluate(exprs: Sequence[Expr], point: Mapping[str, ArrayLike], is_total: bool = False) -> list[Array]:
    """Arrays of the broadcast shape: int64, or objects if a value does not fit that.

    With `is_total`, a divisor of 0 is no error and counts as 1, for a caller that will drop those points.
    """
    given, shape = _integers(point, {name for expr in exprs for name in expr.variables})
    atoms = atoms_of(exprs)
    has_ufuncs = all(type(atom) in _UFUNCS for atom in atoms if atom.operands)
    dtype = np.dtype(np.int64 if has_ufuncs and _largest_step(exprs, atoms, given) <= _INT64_MAX else object)
    known: dict[Atom, Array] = {}

    def total(expr: Expr) -> Array:
        # Never of rank 0, where NumPy would turn Python integers back into int64.
        return sum((known[atom] * k for atom, k in expr.terms), np.array([expr.constant], dtype))

    for atom in atoms:
        if isinstance(atom, Variable):
            known[atom] = np.atleast_1d(given[atom.name]).astype(dtype)
            continue
        operands = [total(operand) for operand in atom.operands]
        if isinstance(atom, Division) and not operands[1].all():
            if not is_total:
                raise MapError(f"{atom} divides by zero at a point that is given")
            operands[1] = np.where(operands[1] == 0, 1, operands[1])
        if type(atom) in _UFUNCS:
            known[atom] = reduce(_UFUNCS[type(atom)], operands)
        else:  # an operation that another package adds
            known[atom] = np.frompyfunc(atom.compute, len(operands), 1)(*operands)
    return [_narrowest(np.broadcast_to(total(expr), shape or (1,))).reshape(shape) for expr in exprs]


def contains(domain: Domain, point: Mapping[str, ArrayLike], sizes: Iterable[str] = ()) -> NDArray[np.bool_]:
    """Which of the points are in the domain."""
    sizes = sorted(domain.names.union(sizes) - domain.ranges.keys())
    given, shape = _integers(point, domain.names.union(sizes))
    inside = np.ones(shape, bool)
    conditions = [*[(variable(size) - 1,) for size in sizes], *[guard.slacks for guard in domain.conditions]]
    for slacks in conditions:  # each only where the earlier ones hold, which keep its divisors from zero
        names = {name for slack in slacks for name in slack.variables}
        if inside.any() and slacks:
            values = evaluate(slacks, {name: np.broadcast_to(given[name], shape)[inside] for name in names})
            inside[inside.copy()] = np.logical_and.reduce([value >= 0 for value in values])
    return inside


def evaluate_map(
    m: MapForm, positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> tuple[Any, ...]:
    return tuple(
        each if each.ndim else each.item() for each in evaluate(m.results, _bound(m, positional, named))
    )


def map_contains(m: MapForm, positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]) -> bool | Array:
    inside = contains(m.domain, _bound(m, positional, named), m.sizes)
    return inside if inside.ndim else bool(inside)


def _bound(
    m: MapForm, positional: Sequence[ArrayLike], named: Mapping[str, ArrayLike]
) -> dict[str, ArrayLike]:
    if len(positional) > len(m.dimensions):
        raise ArgumentError(f"{len(positional)} coordinates are given, and the map takes {len(m.dimensions)}")
    point = dict(zip(m.dimensions, positional, strict=False))
    for name in named:
        if name in point:
            raise ArgumentError(f"{name} is given twice")
        if name not in m.variables + m.sizes:
            raise ArgumentError(f"the map has no variable or size named {name!r}")
    return point | dict(named)


def _integers(
    point: Mapping[str, ArrayLike], needed: Iterable[str]
) -> tuple[dict[str, Array], tuple[int, ...]]:
    if missing := sorted(set(needed) - point.keys()):
        raise ArgumentError(f"no value is given for {', '.join(missing)}")
    arrays = {name: _integer_array(name, value) for name, value in point.items()}
    try:
        return arrays, np.broadcast_shapes(*[array.shape for array in arrays.values()])
    except ValueError:
        shapes = ", ".join(f"{name} {list(array.shape)}" for name, array in arrays.items())
        raise ArgumentError(f"these shapes do not broadcast together: {shapes}") from None


def _integer_array(name: str, value: ArrayLike) -> Array:
    # NumPy would read the list [-1, 2**63] as floats.
    array = np.array(value, object) if isinstance(value, list | tuple) else np.asarray(value)
    if array.dtype.kind in "iu":
        return array
    if array.dtype != object or not all(isinstance(each, int | np.integer) for each in array.flat):
        raise ArgumentError(f"{name} must be an integer or an array of integers")
    return np.array([int(each) for each in array.flat], object).reshape(array.shape)


def _largest_step(exprs: Sequence[Expr], atoms: Sequence[Atom], given: Mapping[str, Array]) -> int:
    """A bound on the magnitude of every number that evaluation meets, partial sums included."""
    largest: dict[Atom, int] = {}

    def of_sum(expr: Expr) -> int:
        return abs(expr.constant) + sum(largest[atom] * abs(k) for atom, k in expr.terms)

    steps = [0]
    for atom in atoms:
        operands = [of_sum(operand) for operand in atom.operands]
        if isinstance(atom, Variable):
            largest[atom] = max(_magnitude(given[atom.name]), 1)
        elif isinstance(atom, Division):
            largest[atom] = operands[isinstance(atom, Remainder)]
        else:
            largest[atom] = math.prod(operands) if isinstance(atom, Product) else max(operands)
        steps += [largest[atom], *operands]
    return max(steps + [of_sum(expr) for expr in exprs])


def _magnitude(array: Array) -> int:
    return max(-int(array.min()), int(array.max())) if array.size else 0


def _narrowest(array: Array) -> Array:
    fits = (
        array.dtype != object or not array.size or -_INT64_MAX - 1 <= array.min() <= array.max() <= _INT64_MAX
    )
    return array.astype(np.int64 if fits else object)
