"""Changes that would make a refuted claim hold. Each is a guess, and is offered only once it is proved."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from inbounds.analysis.proofs.access import Access, Obligation, Sizes
from inbounds.analysis.proofs.domains import NO_LIMITS, Footprint, Limits
from inbounds.analysis.proofs.goals import Goals
from inbounds.analysis.proofs.polynomials import divide, strides
from inbounds.analysis.proofs.search import always_within, covers
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Fix, Holds, Point
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import Span
from inbounds.indexing.expr import ONE, ZERO, Division, Expr, atoms_of, variable

Question = Callable[[Deadline, Limits], Answer]

_WIDE = "s64"
_CAPS = (2**31 - 1, 2**62, 2**48, 2**40, 2**20, 2**15)  # for sizes that would overflow even 64 bits
_MAX_GUESSES = 3
_QUOTED_COLUMNS = 60


class SizeCondition(NamedTuple):
    words: str
    guards: tuple[Guard, ...]


def emptiness(domain: Domain, deadline: Deadline, limits: Limits = NO_LIMITS) -> Answer:
    """`Holds` if the domain is empty: only there is 1 at most 0."""
    return always_within(domain, 1, None, 0, deadline, limits)


def quoted(span: Span) -> str:
    text = " ".join(span.text.split())
    return f"`{text if len(text) <= _QUOTED_COLUMNS else text[: _QUOTED_COLUMNS - 3] + '...'}`"


def safe_sizes(
    ask: Question, sizes: Sizes, caps: Iterable[int], conditions: Iterable[SizeCondition], deadline: Deadline
) -> Iterator[Fix]:
    """The first of `conditions` that is enough, and the first of `caps` that is."""

    def is_safe(guards: Iterable[Guard]) -> bool:
        limits = Limits({}, guards)
        is_enough = isinstance(ask(deadline, limits), Holds)
        return is_enough and isinstance(emptiness(sizes.domain, deadline, limits), Counterexample)

    if not sizes.names:
        return
    condition = next((each for each in conditions if is_safe(each.guards)), None)
    if condition is not None:
        yield Fix("sizes", f"require {condition.words}")
    if condition is not None and len(sizes.names) > 1:
        return
    if cap := next((each for each in caps if each > 1 and is_safe(_capped(sizes, each))), None):
        ranges = [f"{name} in [{low}, {cap}]" for name, low in sizes.floors.items()]
        yield Fix("sizes", f"keep {' and '.join(ranges)}")


def caps(witness: Point, floors: Mapping[str, int], goals: Goals | None) -> Iterator[int]:
    """Limits for all sizes alike: the greatest at which corners pass, and the witness's geometric mean."""
    if goals and len(floors) > 1:
        yield goals.passing_cap(floors, max(witness[name] for name in floors))
    yield _root(math.prod(witness[name] for name in floors) - 1, len(floors))


def size_conditions(
    sizes: Sizes, obligations: Sequence[Obligation], shapes: Iterable[Sequence[Expr]] = ()
) -> Iterator[SizeCondition]:
    """A limit on the number of elements, and sizes that the question's own divisors divide."""
    limit = min([each.ends.high.constant for each in obligations if each.ends.high], default=0)
    counts = dict.fromkeys(math.prod(shape, start=ONE) for shape in shapes)
    for count in [count for count in counts if len(count.variables) > 1][:_MAX_GUESSES]:
        for most in (limit + 1, limit, limit // 2 + 1):
            yield SizeCondition(f"{count} <= {most}", (Guard.of(count, None, most),))
    exprs = [expr for each in obligations for expr in (*each.domain.inequalities, each.ends.expr)]
    rounded = {
        (atom.numerator - atom.numerator.constant, atom.divisor): None
        for atom in atoms_of(exprs)
        if isinstance(atom, Division) and atom.radix and atom.variables <= set(sizes.names)
    }
    whole = [
        SizeCondition(f"that {number} is a multiple of {divisor}", (Guard.of(number % divisor, 0, 0),))
        for number, divisor in list(rounded)[:_MAX_GUESSES]
    ]
    yield from whole
    if len(whole) > 1:
        yield SizeCondition(
            " and ".join(each.words for each in whole), tuple(each.guards[0] for each in whole)
        )


def widening(obligations: Sequence[Obligation], sizes: Sizes, deadline: Deadline) -> Fix | None:
    """The operations that need 64 bits, if all the others fit as they are."""
    narrow = [each for each in obligations if each.what != _WIDE]
    wide = Goals(Obligation.fits(each.span, each.ends.expr, each.domain, _WIDE) for each in obligations)
    for cap in (None, *_CAPS) if narrow and sizes.names else (None,):
        limits = NO_LIMITS if cap is None else Limits({}, _capped(sizes, cap))
        if not deadline.remaining or not isinstance(wide.hold(deadline, limits), Holds):
            continue
        spilling = [each for each in narrow if not isinstance(Goals([each]).hold(deadline, limits), Holds)]
        if texts := dict.fromkeys(quoted(each.span) for each in spilling):
            proviso = "" if cap is None else f", and keep {' and '.join(sizes.names)} at most {cap}"
            return Fix("widen", f"compute {', '.join(texts)} in 64 bits{proviso}")
    return None


def digit_guard(
    access: Access, sizes: Sizes, mends: Callable[[Domain], Answer], deadline: Deadline
) -> Fix | None:
    """A guard that keeps a digit of the index from carrying into the next, and loses no element by it."""
    footprint = access.footprint
    for guards in list(_digit_guards(access))[: 3 * _MAX_GUESSES]:
        domain = Domain(footprint.domain.ranges, [*footprint.domain.guards, *guards])
        if isinstance(mends(domain), Holds):
            guarded = Footprint(domain, footprint.owner, footprint.place, footprint.shared)
            if isinstance(covers([guarded], access.shape, deadline, given=sizes.domain), Holds):
                return _guard_fix([(str(guard.expr), guard) for guard in guards])
    return None


def index_guard(access: Access, mends: Callable[[Domain], Answer], deadline: Deadline) -> Fix | None:
    """A guard on each coordinate that can leave the shape, unless that would leave nothing to do."""
    loose = [each for each in access.bounds if not isinstance(Goals([each]).hold(deadline), Holds)]
    domain = access.footprint.domain
    for each in loose:
        domain = domain.with_guard(*each.ends)
    if isinstance(mends(domain), Holds) and isinstance(emptiness(domain, deadline), Counterexample):
        return _guard_fix([(" ".join(each.span.text.split()), each.ends) for each in loose])
    return None


def _digit_guards(access: Access) -> Iterator[list[Guard]]:
    private, domain = frozenset(access.footprint.private), access.footprint.domain
    for index, extent in zip(access.footprint.place, access.shape, strict=False):
        for stride in strides(index, lambda atom: private.isdisjoint(atom.variables)):
            (high, low), (rows, rest) = divide(index, stride), divide(extent, stride)
            if rest is ZERO and low is not ZERO:
                guards = [Guard.of(low, 0, stride - 1), Guard.of(high, 0, rows - 1)]
                if missing := [guard for guard in guards if not domain.implies(guard)]:
                    yield missing


def _guard_fix(guards: Sequence[tuple[str, Guard]]) -> Fix:
    lines = [f"`{text} in [{guard.low}, {guard.high}]`" for text, guard in guards]
    return Fix("guard", f"add the guard{'s' * (len(lines) > 1)} {' and '.join(lines)}")


def _capped(sizes: Sizes, cap: int) -> list[Guard]:
    return [Guard.of(variable(name), None, cap) for name in sizes.names]


def _root(number: int, degree: int) -> int:
    """The integer root, rounded down, one bit at a time."""
    root = 0
    for bit in reversed(range(number.bit_length() // degree + 1)):
        if (root | 1 << bit) ** degree <= number:
            root |= 1 << bit
    return root
