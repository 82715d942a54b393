"""Rolls unrolled accesses up again, so that a question is asked once and not of every lane and copy.

Every change here keeps, for each thread, the set of elements of the buffer that it touches.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial

from inbounds.analysis.proofs.fixes import emptiness
from inbounds.analysis.proofs.kernel.scope import Branch, Region, Scope, Test, by_cases
from inbounds.analysis.proofs.kernel.trace import Touch
from inbounds.analysis.proofs.verdict import Counterexample, Deadline, Point
from inbounds.indexing.domain import Guard, Interval
from inbounds.indexing.expr import ZERO, Expr, Variable, as_expr, variable

Runs = tuple[tuple[int, int], ...]  # strides and counts, finest first


@dataclass(frozen=True)
class Patch:
    """At each point of `region`, the elements at `start` plus one multiple of each of the runs' strides."""

    region: Region
    start: Expr
    runs: Runs
    label: Hashable  # patches are joined only if these are equal
    touches: tuple[Touch, ...] = field(compare=False)  # those that it stands for

    @property
    def touch(self) -> Touch:
        return self.touches[0]

    @cached_property
    def offset(self) -> Expr:
        return sum((variable(_run_name(k)) * stride for k, (stride, _) in enumerate(self.runs)), self.start)

    @cached_property
    def unrolled(self) -> Region:
        """The region, with a variable for each run."""
        turns = [(_run_name(k), Interval(ZERO, as_expr(count - 1))) for k, (_, count) in enumerate(self.runs)]
        return Region((*self.region.ranges, *turns), self.region.tests)

    @cached_property
    def bounded(self) -> Region:
        """The unrolled region, less its points outside the buffer, which a dropped test may have let in."""
        inside = Test((Guard.of(self.offset, 0, self.touch.buffer.size - 1),), True)
        return Region(self.unrolled.ranges, (*self.region.tests, inside))

    def located(self, point: Point, deadline: Deadline) -> tuple[Scope, Point] | None:
        """An access of the kernel, and a point of it, that touches what the patch does at `point`."""
        element = self.offset.evaluate(point)
        for touch in self.touches:
            scope, region = touch.scope, touch.scope.region
            pins = [Guard.of(variable(n), point[n], point[n]) for n, _ in region.ranges if n in point]
            reaches = Guard.of(element - scope.expanded(touch.offset), 0, touch.lanes - 1)
            pinned = Region(region.ranges, (*region.tests, Test((*pins, reaches), True)))
            found = by_cases(partial(emptiness, deadline=deadline), [pinned], [()])
            if isinstance(found, Counterexample):
                return scope, scope.completed(found.point)
        return None


def patch_of(
    touch: Touch, runtime: Container[str], kept: Iterable[str] = (), label: Hashable = None
) -> Patch:
    """An access as a patch. A loop whose counter only moves the offset becomes a run, unless it is `kept`."""
    scope, start = touch.scope, touch.scope.expanded(touch.offset)
    tests = _telling_tests(touch, start)
    needed = set(kept).union(*[test.variables for test in tests])
    needed.update(*[ends.high.variables for _, ends in scope.region.ranges])
    needed.update(*[atom.variables for atom, _ in start.terms if atom.operands])
    for fork in scope.path:  # data may choose another branch in each turn
        if isinstance(fork, Branch) and any(n in runtime for n in scope.expanded_test(fork.test).variables):
            needed.update(fork.outer.counters)
    runs, ranges, counters = [(1, touch.lanes)], [], scope.counters
    for name, ends in scope.region.ranges:
        last, stride = ends.high.as_int, dict(start.terms).get(Variable(name), 0)
        if name in counters and name not in needed and last is not None:
            start += min(0, stride * last) - variable(name) * stride
            runs.append((abs(stride), last + 1))
        elif name not in runtime or name in needed or stride:
            ranges.append((name, ends))
    return Patch(Region(tuple(ranges), tests), start, _joined(runs), label, (touch,))


def rolled(patches: Iterable[Patch]) -> list[Patch]:
    """The same elements in as few patches as can be found."""
    current = _distinct(patches)
    while len(fewer := _distinct(_with_arms_joined(list(_with_copies_joined(current))))) < len(current):
        current = fewer
    return current


def _distinct(patches: Iterable[Patch]) -> list[Patch]:
    touches: defaultdict[Patch, list[Touch]] = defaultdict(list)
    for patch in patches:
        touches[patch] += patch.touches
    return [replace(patch, touches=tuple(found)) for patch, found in touches.items()]


def _telling_tests(touch: Touch, start: Expr) -> tuple[Test, ...]:
    """The tests on the way, less those that fail only where the access would miss the buffer."""
    region = touch.scope.region
    if not any(test.passed for test in region.tests):
        return region.tests
    mentioned = [slack for test in region.tests for slack in test.slacks]
    inside = Region(region.ranges, ()).hull(start, touch.buffer.size, *mentioned)
    inside = inside.with_guard(start, 1 - touch.lanes, touch.buffer.size - 1)
    return tuple(t for t in region.tests if not (t.passed and all(map(inside.is_nonnegative, t.slacks))))


def _with_copies_joined(patches: list[Patch]) -> Iterator[Patch]:
    """Patches that differ only by evenly spaced constants make a run."""
    families: defaultdict[Patch, dict[int, Patch]] = defaultdict(dict)
    for patch in patches:
        families[replace(patch, start=patch.start - patch.start.constant)][patch.start.constant] = patch
    for members in families.values():
        shifts = sorted(members, reverse=True)
        while shifts:
            run = [shifts.pop()]
            stride = shifts[-1] - run[0] if shifts else 0
            while shifts and shifts[-1] == run[-1] + stride:
                run.append(shifts.pop())
            first, touches = members[run[0]], [touch for shift in run for touch in members[shift].touches]
            yield replace(first, runs=_joined([*first.runs, (stride, len(run))]), touches=tuple(touches))


def _with_arms_joined(patches: list[Patch]) -> Iterator[Patch]:
    """A test makes no difference if both of its outcomes lead to the same elements."""

    def with_tests(patch: Patch, tests: tuple[Test, ...]) -> Patch:
        return replace(patch, region=Region(patch.region.ranges, tests))

    present = set(patches)
    for patch in patches:
        tests = patch.region.tests
        has_twin = tests and with_tests(patch, (*tests[:-1], tests[-1].opposite)) in present
        yield with_tests(patch, tests[:-1]) if has_twin else patch


def _joined(runs: Iterable[tuple[int, int]]) -> Runs:
    joined: list[tuple[int, int]] = []
    for stride, count in sorted(run for run in runs if run[0] and run[1] > 1):
        if joined and joined[-1][0] * joined[-1][1] == stride:
            joined[-1] = joined[-1][0], joined[-1][1] * count
        else:
            joined.append((stride, count))
    return tuple(joined)


def _run_name(position: int) -> str:
    return f"run {position}"
