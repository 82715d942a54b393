"""Domains as isl sets, and the searches on them. This runs in the worker: any line may take for ever.

Each atom is a coordinate of its own, so a set is as large as its expressions and no larger. A division by a
constant is defined by linear constraints. Any other atom is only bounded at first, which relaxes the set:
"empty" can be trusted, and a point is checked, and split on, if it gets an atom's value wrong.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import islpy

from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain, Graph, Point
from inbounds.indexing.errors import UnsupportedError
from inbounds.indexing.expr import (
    Atom,
    Division,
    Expr,
    Extremum,
    Minimum,
    Quotient,
    Variable,
    as_expr,
    atoms_of,
    substitute_all,
)
from inbounds.indexing.probes import probes

_SET = islpy.dim_type.set


class Encoding:
    """A domain as one isl basic set, whose first coordinates are `names`."""

    def __init__(self, domain: Domain, names: Sequence[str], exprs: Iterable[Expr] = ()) -> None:
        slacks = list(domain.inequalities)
        inner = atoms_of([*slacks, *exprs])
        atoms: dict[Atom, None] = dict.fromkeys(map(Variable, names))
        for atom in inner:
            atoms.update(dict.fromkeys([*_helpers(atom), atom]))
        self.domain, self.names = domain, names
        self.positions = {atom: position for position, atom in enumerate(atoms)}
        self.space = islpy.Space.set_alloc(islpy.DEFAULT_CONTEXT, 0, len(atoms))
        self.inexact = [atom for atom in inner if atom.operands and not atom.radix]
        for atom in atoms:
            slacks += self._known_of(atom)
        self.set = self.narrowed(islpy.BasicSet.universe(self.space), slacks)

    def affine(self, expr: Expr) -> Any:
        made = islpy.Aff.zero_on_domain(islpy.LocalSpace.from_space(self.space))
        for atom, k in expr.terms:
            made = made.set_coefficient_val(islpy.dim_type.in_, self.positions[atom], _value(k))
        return made.set_constant_val(_value(expr.constant))

    def narrowed(self, points: Any, nonnegative: Iterable[Expr]) -> Any:
        for expr in nonnegative:
            points = points.add_constraint(islpy.Constraint.inequality_from_aff(self.affine(expr)))
        return points

    def find(self, nonnegative: Iterable[Expr] = ()) -> Point | None:
        """A point of the domain at which these are nonnegative too. Breadth first, so none is missed."""
        queue: deque[tuple[Any, list[Expr]]] = deque([(self.set, list(nonnegative))])
        while queue:
            points = self.narrowed(*queue.popleft())
            sample = points.sample_point()
            if sample.is_void():
                continue
            values = {
                atom: integer(sample.get_coordinate_val(_SET, at)) for atom, at in self.positions.items()
            }
            cases = next(filter(None, (self._cases(atom, values) for atom in self.inexact)), None)
            if cases is None:
                return {atom.name: value for atom, value in values.items() if isinstance(atom, Variable)}
            queue.extend((points, case) for case in cases)
        return None

    def exact_set(self) -> Any:
        """The set with each minimum and maximum split into its cases. Other inexact atoms stay relaxed."""
        points = islpy.Set.from_basic_set(self.set)
        for atom in self.inexact:
            if isinstance(atom, Extremum):
                first, second = (self.narrowed(points, _equal(atom.expr, each)) for each in atom.operands)
                points = first.union(second)
        return points

    def _known_of(self, atom: Atom) -> list[Expr]:
        if isinstance(atom, Variable):
            return [] if atom.name in self.domain.ranges else [atom.expr - 1]
        if isinstance(atom, Division) and (size := atom.radix):
            return _divided(atom, size)
        low, high = self.domain.bounds(atom.expr)
        known = [(atom.expr - end) * sign for end, sign in ((low, 1), (high, -1)) if is_finite(end)]
        if isinstance(atom, Extremum):
            return [(each - atom.expr) * (1 if isinstance(atom, Minimum) else -1) for each in atom.operands]
        return known

    def _cases(self, atom: Atom, values: dict[Atom, int]) -> list[list[Expr]] | None:
        """None if the sample has this atom right. Else cases that hold all true points, not the sample."""
        operands = [each.constant + sum(k * values[a] for a, k in each.terms) for each in atom.operands]
        if isinstance(atom, Division) and not operands[1]:
            return [[atom.divisor - 1], [-atom.divisor - 1]]
        if atom.compute(*operands) == values[atom]:
            return None
        if isinstance(atom, Extremum):
            return [_equal(atom.expr, each) for each in atom.operands]
        if isinstance(atom, Division):
            fixed = [(atom.divisor, operands[1])]
            definition = _divided(atom, operands[1])
        else:  # every factor but the widest is fixed, which leaves the product linear
            *fixed, (widest, _) = sorted(
                zip(atom.operands, operands, strict=True), key=lambda p: self._width(p[0])
            )
            definition = _equal(atom.expr, widest * atom.compute(*[value for _, value in fixed]))
        cases: list[Any] = []
        agreed: list[Any] = []
        for expr, value in fixed:
            cases += [[*agreed, value - 1 - expr], [*agreed, expr - value - 1]]
            agreed += _equal(expr, value)
        return [[*agreed, *definition], *cases]

    def _width(self, expr: Expr) -> Any:
        low, high = self.domain.bounds(expr)
        return high - low


def integer(value: Any) -> int:
    return int(value.to_str())


def _helpers(atom: Atom) -> list[Atom]:
    """A remainder is defined through its quotient."""
    return [Quotient(*atom.operands)] if isinstance(atom, Division) else []


def _divided(atom: Division, size: int) -> list[Expr]:
    left_over = atom.numerator - Quotient(*atom.operands).expr * size
    digit = left_over if size > 0 else -left_over
    return [
        digit,
        abs(size) - 1 - digit,
        *([] if isinstance(atom, Quotient) else _equal(atom.expr, left_over)),
    ]


def _equal(left: Expr, right: Expr | int) -> list[Expr]:
    return [left - right, right - left]


def _value(number: int) -> Any:
    return islpy.Val(str(number))  # an int must fit a C long


def find_point(domain: Domain, alternatives: Sequence[Sequence[Expr]]) -> Point | None:
    exprs = [expr for alternative in alternatives for expr in alternative]
    names = sorted(domain.names.union(*[expr.variables for expr in exprs]))
    for alternative in alternatives:
        if (point := Encoding(domain, names, alternative).find(alternative)) is not None:
            return point
    return None


def greatest(domain: Domain, expr: Expr) -> int | None:
    """None if there is no bound. Bisects between a value that is reached and the relaxed set's maximum."""
    encoding = Encoding(domain, sorted(domain.names | expr.variables), [expr])
    ceiling = domain.bounds(expr).high
    if not is_finite(ceiling):
        relaxed = encoding.exact_set().max_val(encoding.affine(expr))
        if relaxed.is_infty():
            _require_unbounded(encoding, expr)
            return None
        ceiling = integer(relaxed)
    reached = expr.evaluate(encoding.find() or {})
    target = ceiling  # which is usually reached
    while reached < ceiling:
        if point := encoding.find([expr - target]):
            reached = expr.evaluate(point)
        else:
            ceiling = target - 1
        target = (reached + ceiling + 1) // 2
    return reached


def find_unmatched(graph: Graph, others: Sequence[Graph], shared: Sequence[str]) -> list[int] | None:
    unmatched = _graph_set(graph, shared)
    for other in others:
        unmatched = unmatched.subtract(_graph_set(other, shared))
    sample = unmatched.sample_point()
    count = len(shared) + len(graph[1])
    return None if sample.is_void() else [integer(sample.get_coordinate_val(_SET, at)) for at in range(count)]


def map_text(graph: Graph, parameters: Sequence[str], dimensions: Sequence[str]) -> str:
    made = islpy.Map.from_range(_graph_set(graph, [*parameters, *dimensions]))
    for position in range(len(parameters)):
        made = made.set_dim_name(islpy.dim_type.out, position, f"parameter{position}")
    made = made.move_dims(islpy.dim_type.param, 0, islpy.dim_type.out, 0, len(parameters))
    return str(made.move_dims(islpy.dim_type.in_, 0, islpy.dim_type.out, 0, len(dimensions)))


def _graph_set(graph: Graph, names: Sequence[str]) -> Any:
    """The set of `names` followed by the results."""
    domain, results = graph
    outputs = {f"#r{k}": (result, result) for k, result in enumerate(results)}
    encoding = Encoding(Domain({**domain.ranges, **outputs}, domain.guards), [*names, *outputs])
    if beyond := _not_affine(encoding):
        raise UnsupportedError(
            f"isl cannot state {beyond}, which multiplies or divides by a variable or a size"
        )
    count = len(names) + len(outputs)
    return encoding.exact_set().project_out(_SET, count, len(encoding.positions) - count)


def _require_unbounded(encoding: Encoding, expr: Expr) -> None:
    """Confirm that `expr` has no maximum. Where the set is relaxed, that takes a ray on which it is exact."""
    if not _not_affine(encoding):
        return
    domain = encoding.domain
    for point in probes(domain, expr.variables):
        for free in _rays(domain, expr):
            values = {name: as_expr(value) for name, value in point.items() if name not in free}
            guards = [guard.substitute(values) for guard in domain.conditions]
            ranges = {
                name: substitute_all(domain.ranges[name], values) for name in free & domain.ranges.keys()
            }
            ray = Encoding(Domain(ranges, guards), sorted(free), [along := expr.substitute(values)])  # type: ignore[arg-type]
            if not _not_affine(ray) and ray.exact_set().max_val(ray.affine(along)).is_infty():
                return
    raise UnsupportedError(f"cannot tell whether {expr} has a bound over all sizes")


def _rays(domain: Domain, expr: Expr) -> Iterator[frozenset[str]]:
    """Each unbounded size, with the variables whose ranges grow with it."""
    for size in sorted((domain.names | expr.variables) - domain.ranges.keys()):
        free = {size}
        for name, (low, high) in domain.ranges.items():
            if not free.isdisjoint(low.variables | high.variables):
                free.add(name)
        yield from (frozenset(free), frozenset({size}))


def _not_affine(encoding: Encoding) -> Atom | None:
    return next((atom for atom in encoding.inexact if not isinstance(atom, Extremum)), None)
