"""The claim that no thread writes an element while another reads or writes it, unless both are atomic."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, cast

from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.kernel import promises
from inbounds.analysis.proofs.kernel.dependence import Dependence
from inbounds.analysis.proofs.kernel.findings import HOLDS, Finding
from inbounds.analysis.proofs.kernel.owners import have_one_owner, have_one_owner_by_table
from inbounds.analysis.proofs.kernel.patches import Patch, patch_of, rolled
from inbounds.analysis.proofs.kernel.phases import Meeting, meetings
from inbounds.analysis.proofs.kernel.scope import BLOCK, THREAD, WARP_NUMBER, Region, by_cases
from inbounds.analysis.proofs.kernel.trace import Touch, Trace
from inbounds.analysis.proofs.search import never_collide
from inbounds.analysis.proofs.verdict import Answer, Counterexample, Deadline, Holds, Tier, Undecided
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Expr, delinearize, variable

_WORD = 4  # bytes that a compare-and-swap replaces, at the least


class _Rivals(NamedTuple):
    """Pairs of threads that are in one `group` and differ in `owner`. Only `barriers` order them."""

    group: str
    owner: tuple[Expr, ...]
    barriers: tuple[str, ...]


_ANY_TWO = _Rivals("grid", (BLOCK, THREAD), ())
_IN_TWO_BLOCKS = _Rivals("grid", (BLOCK,), ())
_IN_ONE_BLOCK = _Rivals("block", (THREAD,), ("block",))
_IN_TWO_WARPS = _Rivals("block", (WARP_NUMBER,), ("block",))
_IN_ONE_WARP = _Rivals("warp", (THREAD,), ("block", "warp"))


class _Label(NamedTuple):
    writes: bool
    is_atomic: bool
    promise: promises.Keyed | None


def races(dependence: Dependence, trace: Trace, deadline: Deadline) -> Iterator[Finding]:
    for buffer in dict.fromkeys(touch.buffer for touch in trace.touches if touch.writes):
        if buffer.space is not ir.Space.LOCAL:
            yield from _Judge(trace, dependence, buffer, deadline).findings()


@dataclass
class _Judge:
    trace: Trace
    dependence: Dependence
    buffer: ir.Buffer
    deadline: Deadline

    def findings(self) -> Iterator[Finding]:
        touches = [touch for touch in self.trace.touches if touch.buffer is self.buffer]
        if all(touch.is_atomic for touch in touches):
            yield HOLDS
            return
        has_warp_barrier = any(each.name == "warp barrier" for each in self.trace.collectives)
        levels = [_IN_TWO_WARPS, _IN_ONE_WARP] if has_warp_barrier else [_IN_ONE_BLOCK]
        if self.buffer.space is ir.Space.GLOBAL:
            everything = Meeting(touches, touches)
            if found := self._at_once(self._patches(touches, everything), everything, _ANY_TWO):
                yield found
                return
            levels.insert(0, _IN_TWO_BLOCKS)
        for rivals in levels:
            for meeting in meetings(self.trace.timeline, rivals.barriers, self.buffer):
                for finding in self._meeting(meeting, rivals):
                    yield finding
                    if isinstance(finding.answer, Counterexample):
                        return
        yield HOLDS

    def _meeting(self, meeting: Meeting, rivals: _Rivals) -> Iterator[Finding]:
        firsts = self._patches(meeting.firsts, meeting)
        if meeting.firsts is meeting.seconds and not meeting.crossed:
            pairs = list(itertools.combinations_with_replacement(firsts, 2))
        else:
            pairs = list(itertools.product(firsts, self._patches(meeting.seconds, meeting)))
        pairs = [pair for pair in pairs if _conflict(pair[0].touch, pair[1].touch)]
        involved = list(dict.fromkeys(itertools.chain(*pairs)))
        if len(pairs) > 1 and (found := self._at_once(involved, meeting, rivals)):
            yield found
            return
        for pair in pairs:
            found = self._at_once(pair, meeting, rivals) if pair[0] != pair[1] else None
            yield found or self._pair(pair, meeting, rivals)

    def _patches(self, touches: Sequence[Touch], meeting: Meeting) -> list[Patch]:
        patches = []
        for touch in touches:
            promise = promises.keyed(touch, self.trace, self.dependence, self.deadline)
            kept = [*meeting.counters, *filter(None, [meeting.crossed])]
            if promise:
                kept += [*promise.fixed, *[name for part in promise.key for name in part.variables]]
            patches.append(
                patch_of(touch, self.trace.runtime, kept, _Label(touch.writes, touch.is_atomic, promise))
            )
        return rolled(patches)

    def _places(
        self, patches: Sequence[Patch], rivals: _Rivals
    ) -> tuple[list[tuple[Expr, ...]], tuple[str, ...]]:
        """What must be equal for two of these accesses to meet, and the promise on which that rests."""
        swaps = any(
            isinstance(t.statement, ir.CompareAndSwap) and t.buffer is self.buffer for t in self.trace.touches
        )
        per_unit = max(1, _WORD // self.buffer.type.bytes) if swaps else 1
        group = (WARP_NUMBER,) if rivals.group == "warp" else ()
        places = [(patch.offset // per_unit, *group) for patch in patches]
        keyed = [cast(_Label, patch.label).promise for patch in patches]
        further = promises.further_coordinates(keyed) if per_unit == 1 else None
        if further is None or keyed[0] is None:
            return places, ()
        return [place + more for place, more in zip(places, further, strict=True)], (keyed[0].reason,)

    def _shared(self, patches: Sequence[Patch], meeting: Meeting, rivals: _Rivals) -> frozenset[str]:
        names = {name for patch in patches for name, _ in patch.region.ranges}
        return self.dependence.shared(rivals.group, meeting.counters, names)

    def _at_once(self, patches: Sequence[Patch], meeting: Meeting, rivals: _Rivals) -> Finding | None:
        places, assumptions = self._places(patches, rivals)
        if have_one_owner(patches, places, rivals.owner, self._shared(patches, meeting, rivals)):
            return Finding(Holds(Tier.STRUCTURE), assumptions=assumptions)
        if have_one_owner_by_table(patches, places, rivals.owner, self.deadline):
            return Finding(Holds(Tier.ENUMERATION), assumptions=assumptions)
        return None

    def _pair(self, pair: tuple[Patch, Patch], meeting: Meeting, rivals: _Rivals) -> Finding:
        places, assumptions = self._places(pair, rivals)
        if meeting.crossed:
            turn = variable(meeting.crossed)
            places = [(*places[0], turn + 1), (*places[1], turn)]
        shared = self._shared(pair, meeting, rivals)

        def ask(*domains: Domain) -> Answer:
            one, two = (Footprint(d, rivals.owner, at, shared) for d, at in zip(domains, places, strict=True))
            return never_collide(one, two, self.deadline)

        regions = [patch.bounded for patch in pair]
        answer = by_cases(ask, regions, [(*place, *rivals.owner) for place in places])
        if isinstance(answer, Counterexample):
            answer = self._witness(answer, pair, regions, meeting)
        reason = f"one thread's {pair[0].touch.kind} and another's {pair[1].touch.kind} meet at this element"
        return Finding(answer, self.buffer.name, reason, assumptions=assumptions)

    def _witness(
        self, found: Counterexample, pair: tuple[Patch, Patch], regions: Sequence[Region], meeting: Meeting
    ) -> Answer:
        """A collision is a race only if it can really happen."""
        if not meeting.certain:
            return Undecided("only a barrier that may be skipped lies between two accesses to one element")
        both = {name: value for name, value in found.point.items() if name in meeting.counters}
        point, other = regions[0].completed(found.point), regions[1].completed(both | dict(found.other or {}))
        offset = pair[0].offset.evaluate(point)
        element = tuple(each.evaluate(point) for each in delinearize(offset, self.buffer.shape))
        first, second = pair[0].located(point, self.deadline), pair[1].located(other, self.deadline)
        if first is None or second is None:
            return Undecided("a collision of two sets of accesses was not found again in single accesses")
        if reason := promises.broken_by(*first, *second):
            return Undecided(f"an access is not proved to stay inside what is promised: {reason}")
        return replace(found, point=first[1], other=second[1], element=element)


def _conflict(first: Touch, second: Touch) -> bool:
    return (first.writes or second.writes) and not (first.is_atomic and second.is_atomic)
