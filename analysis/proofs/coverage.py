"""Whether every element of a shape is some footprint's place."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import NamedTuple

from inbounds.analysis.proofs import isl
from inbounds.analysis.proofs.digits import place_determines_owner
from inbounds.analysis.proofs.domains import Footprint, Limits, extended, names_in, where
from inbounds.analysis.proofs.enumeration import Sample, box_of, is_small
from inbounds.analysis.proofs.instances import by_instances
from inbounds.analysis.proofs.inverse import guess_inverse
from inbounds.analysis.proofs.numbers import Numbers
from inbounds.analysis.proofs.points import find_point, first_answer, is_nonnegative
from inbounds.analysis.proofs.polynomials import are_linear, divide, strides
from inbounds.analysis.proofs.radix import in_digits
from inbounds.analysis.proofs.verdict import (
    Answer,
    Counterexample,
    Deadline,
    Holds,
    Point,
    Tier,
    Undecided,
    all_hold,
)
from inbounds.indexing.domain import Domain, Guard, Interval
from inbounds.indexing.errors import LimitError, MapError
from inbounds.indexing.expr import ONE, ZERO, Division, Expr, atoms_of, replace_atoms, variable

_MAX_CASES = 300  # of elements that no guess so far accounts for


def find_gap(
    footprints: Sequence[Footprint],
    shape: Sequence[Expr],
    sizes: Domain,
    deadline: Deadline,
    last: Tier = Tier.ISL,
) -> Answer:
    """`sizes` holds what the claim is about all values of.

    Quick ways to find a gap come between the proofs, as a proof that fails is the dearer.
    """
    cover = _Cover(footprints, shape, sizes, deadline, last)
    return first_answer(
        [
            (Tier.STRUCTURE, cover.span),
            (Tier.INTERVALS, lambda: Holds(Tier.INTERVALS) if cover.elements.known_empty else None),
            (Tier.INTERVALS, cover.fall_short),
            (Tier.ELIMINATION, lambda: cover.instantiate(briefly=True)),
            (Tier.STRUCTURE, cover.count),
            (Tier.ENUMERATION, cover.enumerate),
            (Tier.STRUCTURE, cover.by_rows),
            (Tier.STRUCTURE, cover.by_digits),
            (Tier.STRUCTURE, lambda: cover.invert(clamp=False)),
            (Tier.ELIMINATION, cover.probe),
            (Tier.STRUCTURE, lambda: cover.invert(clamp=True)),
            (Tier.PROBING, cover.instantiate),
            (Tier.ISL, cover.ask_isl),
        ],
        deadline,
        last,
    )


class _Box(NamedTuple):
    ranges: dict[str, Interval]  # of the private variables that matter
    domain: Domain  # those and the sizes
    guards: list[Guard]
    place: tuple[Expr, ...]


class _Cover:
    def __init__(
        self,
        footprints: Sequence[Footprint],
        shape: Sequence[Expr],
        sizes: Domain,
        deadline: Deadline,
        last: Tier,
    ) -> None:
        self._footprints, self._shape, self._sizes = footprints, shape, sizes
        self._deadline, self._last = deadline, last
        self._axes = [f"element'{axis}" for axis in range(len(shape))]
        self._element = tuple(map(variable, self._axes))
        mentioned = [name for footprint in footprints for name in footprint.sizes]
        self._size_names = names_in(sizes, *shape, *map(variable, mentioned))

    @cached_property
    def _exprs(self) -> list[Expr]:
        parts = [expr for each in self._footprints for expr in (*each.domain.inequalities, *each.place)]
        return [*parts, *self.elements.inequalities]

    @cached_property
    def elements(self) -> Domain:
        ranges = {name: (ZERO, extent - 1) for name, extent in zip(self._axes, self._shape, strict=True)}
        return Domain({**self._sizes.ranges, **ranges}, self._sizes.guards)

    @cached_property
    def _boxes(self) -> list[_Box]:
        return [box for footprint in self._footprints if (box := self._box(footprint))]

    def _box(self, footprint: Footprint) -> _Box | None:
        """The footprint on ranges that depend on sizes only and are never empty, if it has such."""
        domain, private = footprint.domain, frozenset(footprint.private)
        ranges = {name: domain.ranges[name] for name in footprint.private}
        if any(not private.isdisjoint(end.variables) for ends in ranges.values() for end in ends):
            return None
        if not all(self._is_nonnegative(high - low) for low, high in ranges.values()):
            return None
        shared = [
            line for name, line in zip(domain.ranges, domain.conditions, strict=False) if name not in private
        ]
        guards = [*shared, *domain.guards]
        used = frozenset().union(
            *[each.variables for each in footprint.place], *[g.variables for g in guards]
        )
        ranges = {name: ends for name, ends in ranges.items() if name in used}
        return _Box(
            ranges, Domain({**self._sizes.ranges, **ranges}, self._sizes.guards), guards, footprint.place
        )

    def span(self) -> Answer | None:
        """Each axis is made of numbers that run over all of it."""
        for box in self._boxes:
            lines = [slack for guard in box.guards for slack in guard.slacks]
            needed = Numbers(box.ranges, lines, self._is_nonnegative).span(box.place, self._shape)
            if needed is not None and all(self._proves(box.domain, line) for line in needed):
                return Holds(Tier.STRUCTURE)
        return None

    def count(self) -> Answer | None:
        """The pigeonhole principle: as many points as elements, all inside, and no two in one place."""
        return Holds(Tier.STRUCTURE) if any(map(self._fills_shape, self._boxes)) else None

    def _fills_shape(self, box: _Box) -> bool:
        domain = Domain(box.domain.ranges, [*box.domain.guards, *box.guards])
        part = Footprint(domain, tuple(map(variable, box.ranges)), box.place, frozenset(self._sizes.ranges))
        if not place_determines_owner(part, part, self._deadline):
            return False
        inside = [
            Guard(index, ZERO, extent - 1) for index, extent in zip(part.place, self._shape, strict=True)
        ]
        cuts = [line for guard in box.guards for line in guard.slacks if not self._proves(box.domain, line)]
        cuts += [line for guard in inside for line in guard.slacks if not self._proves(domain, line)]
        points = Numbers(box.ranges, cuts, self._is_nonnegative).count()
        return points is not None and self._is_nonnegative(points - math.prod(self._shape, start=ONE))

    def _is_nonnegative(self, expr: Expr) -> bool:
        """For all sizes."""
        return self._proves(self._sizes, expr) if expr.terms else expr.constant >= 0

    def _proves(self, domain: Domain, expr: Expr) -> bool:
        return isinstance(is_nonnegative(domain, expr, self._deadline, Tier.ELIMINATION), Holds)

    def enumerate(self) -> Answer | None:
        if self._size_names or self._sizes.guards:
            return None
        written: set[tuple[int, ...]] = set()
        for footprint in self._footprints:
            box = box_of(footprint.domain)
            if box is None or not is_small(box):
                return None
            sample = Sample(footprint.domain, box, footprint.place, self._deadline)
            if not sample.is_whole:
                return None
            written |= sample.rows()
        # So few elements are written that the first gap lies in this corner.
        corner = [range(min(extent.constant, len(written) + 1)) for extent in self._shape]
        gap = next((element for element in itertools.product(*corner) if element not in written), None)
        return Holds(Tier.ENUMERATION) if gap is None else Counterexample({}, Tier.ENUMERATION, element=gap)

    def by_digits(self) -> Answer | None:
        if len(self._footprints) != 1 or not any(
            isinstance(each, Division) for each in atoms_of(self._exprs)
        ):
            return None
        linear = in_digits(self._footprints[0])
        return None if linear is None else self._follows_from(linear, self._shape)

    def by_rows(self) -> Answer | None:
        """`row * n + column` covers `m * n` elements if `(row, column)` covers m by n."""
        if len(self._footprints) != 1:
            return None
        (footprint,), shape = self._footprints, self._shape
        private, place = frozenset(footprint.private), footprint.place
        for axis, (index, extent) in enumerate(zip(place, shape, strict=True)):
            for stride in strides(index, lambda atom: private.isdisjoint(atom.variables)):
                (row, column), (rows, rest) = divide(index, stride), divide(extent, stride)
                if stride.terms and rest is ZERO and column is not ZERO and self._is_nonnegative(stride):
                    split = replace(footprint, place=(*place[:axis], row, column, *place[axis + 1 :]))
                    return self._follows_from(split, (*shape[:axis], rows, stride, *shape[axis + 1 :]))
        return None

    def _follows_from(self, footprint: Footprint, shape: Sequence[Expr]) -> Answer | None:
        """Proves a restated claim by its structure. A gap in that one need not be a gap in this."""
        cover = _Cover([footprint], shape, self._sizes, self._deadline, self._last)
        answer = cover.span() or cover.count() or cover.by_rows() or cover.invert(clamp=False)
        return answer if isinstance(answer, Holds) else None

    def invert(self, clamp: bool) -> Answer | None:
        """Guess each element's writer in each footprint, and seek an element at which every guess fails."""
        try:
            guesses = [self._conditions(footprint, clamp) for footprint in self._footprints]
        except (MapError, LimitError):
            return None
        cases = [(self.elements, 0)]
        for _ in range(_MAX_CASES):
            if not cases:
                return Holds(Tier.STRUCTURE)
            domain, tried = cases.pop()
            if tried == len(guesses):
                suspect = find_point(domain, self._deadline, Tier.ELIMINATION)
                if isinstance(suspect, Holds):
                    continue
                return (
                    self._confirmed(suspect.point, Tier.STRUCTURE)
                    if isinstance(suspect, Counterexample)
                    else None
                )
            for condition in guesses[tried]:
                if not self._proves(domain, condition):
                    cases.append((domain.with_guard(condition, None, -1), tried + 1))
                    domain = domain.with_guard(condition, 0, None)
        return None

    def _conditions(self, footprint: Footprint, clamp: bool) -> list[Expr]:
        """What must be at least 0 for the guess to be right, less what always is."""
        gaps = [index - wanted for index, wanted in zip(footprint.place, self._element, strict=True)]
        wanted = [*gaps, *[-gap for gap in gaps], *footprint.domain.inequalities]
        values = guess_inverse(footprint, self._element, clamp)
        # They stay as they are written: simplifying hides the quotients that proofs with sizes need.
        bounds, simplify = self.elements.bounds, self.elements.simplify
        conditions = dict.fromkeys(c for c in replace_atoms(wanted, values) if bounds(simplify(c)).low < 0)
        return [
            each for each in conditions if len(self._footprints) == 1 or not self._proves(self.elements, each)
        ]

    def fall_short(self) -> Answer | None:
        """An element at an edge that intervals put beyond the reach of every footprint."""
        if self._size_names:
            return None
        reaches = [list(map(each.domain.bounds, each.place)) for each in self._footprints]
        for element in self._edges():
            if not any(
                all(low <= at <= high for at, (low, high) in zip(element, reach, strict=True))
                for reach in reaches
            ):
                return self._confirmed(dict(zip(self._axes, element, strict=True)), Tier.INTERVALS)
        return None

    def probe(self) -> Answer | None:
        if self._size_names:
            return None
        answers = (
            self._confirmed(dict(zip(self._axes, each, strict=True)), Tier.PROBING) for each in self._edges()
        )
        return next(filter(None, answers), None)

    def _edges(self) -> Iterator[tuple[int, ...]]:
        extents = [extent.constant for extent in self._shape]
        choices = [(0, n - 1, 1 % n, (n - 2) % n, n // 2, n // 3) for n in extents]
        pairs = [(0, 0), (1, 1), (0, 1), (1, 0), (2, 2), (3, 3), (4, 4), (4, 5)]
        yield from dict.fromkeys(
            tuple(each[pair[axis % 2]] for axis, each in enumerate(choices)) for pair in pairs
        )

    def instantiate(self, briefly: bool = False) -> Answer | None:
        def ask(limits: Limits, last: Tier) -> Answer:
            footprints = [limits.footprint(footprint) for footprint in self._footprints]
            return find_gap(
                footprints, limits.exprs(self._shape), limits.domain(self._sizes), self._deadline, last
            )

        if not self._size_names or are_linear(self._exprs):
            return None
        return by_instances(ask, self._sizes, self._exprs, self._last, self._size_names, briefly=briefly)

    def ask_isl(self) -> Answer | None:
        if not are_linear(self._exprs):
            return None
        writes = [
            where(extended(self.elements, f.domain, {}), zip(f.place, self._element, strict=True))
            for f in self._footprints
        ]
        point = isl.sample_outside(self.elements, writes, [*self._size_names, *self._axes], self._deadline)
        if isinstance(point, Undecided):
            return point
        return Holds(Tier.ISL) if point is None else self._confirmed(point, Tier.ISL)

    def _confirmed(self, suspect: Point, tier: Tier) -> Counterexample | None:
        """The replay of a gap: at these sizes, no point of any footprint is this element."""
        point = {name: suspect.get(name, 1) for name in self._size_names}
        element = tuple(suspect[name] for name in self._axes)
        limits = Limits({name: (value, value) for name, value in point.items()})
        try:
            if not self.elements.contains({**point, **suspect}):
                return None
            fixed = [limits.footprint(footprint) for footprint in self._footprints]
        except MapError:
            return None
        last = Tier.ISL if tier is Tier.ISL else Tier.ELIMINATION
        writers = (where(each.domain, zip(each.place, element, strict=True)) for each in fixed)
        answer = all_hold(find_point(domain, self._deadline, last) for domain in writers)
        return Counterexample(point, tier, element=element) if isinstance(answer, Holds) else None
