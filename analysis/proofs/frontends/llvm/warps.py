"""Where a thread is in its launch, and the operations that threads do together."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from inbounds.analysis.proofs.frontends.llvm.draft import Draft
from inbounds.analysis.proofs.frontends.llvm.values import Word
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS
from inbounds.analysis.proofs.model.machine import S32
from inbounds.analysis.proofs.model.statements import WARP_SIZE, Barrier, Group, Shuffle
from inbounds.analysis.proofs.model.terms import (
    ONE,
    TRUE,
    ZERO,
    Term,
    all_of,
    constant,
    equal,
    power_of_two,
    select,
    substitute,
)

_WHOLE_WARP = 2**WARP_SIZE - 1
_LANE_MASKS: Mapping[str, Callable[[Term], Term]] = {
    "eq": lambda bit: bit,
    "lt": lambda bit: bit - 1,
    "le": lambda bit: 2 * bit - 1,
    "gt": lambda bit: -2 * bit,
    "ge": lambda bit: -bit,
}


def special_register(draft: Draft, name: str) -> Word | None:
    """One of PTX's, such as `tid.x`, if it is modelled."""
    base, _, suffix = name.replace("_", ".").partition(".")
    axes = {"tid": _ids(THREAD_IDS, draft.host.block), "ctaid": _ids(BLOCK_IDS, draft.host.grid)}
    axes |= {"ntid": draft.host.block, "nctaid": draft.host.grid}
    if base in axes and suffix in ("x", "y", "z"):
        return Word(axes[base]["xyz".index(suffix)], 32)
    if base == "lanemask" and suffix in _LANE_MASKS:
        return Word(_LANE_MASKS[suffix](power_of_two(lane(draft))), 32)
    if name == "dynamic_smem_size":
        return Word(draft.host.shared_bytes, 32)
    return {"laneid": Word(lane(draft), 32), "warpsize": Word(constant(WARP_SIZE), 32)}.get(name)


def _ids(ids: tuple[Term, ...], extents: tuple[Term, ...]) -> tuple[Term, ...]:
    return tuple(ZERO if extent is ONE else each for each, extent in zip(ids, extents, strict=True))


def _number(draft: Draft) -> Term:
    """Of the thread in its block."""
    (x, y, z), (width, height, _) = _ids(THREAD_IDS, draft.host.block), draft.host.block
    return x + width * (y + height * z)


def lane(draft: Draft) -> Term:
    return _number(draft) % WARP_SIZE


def ballot(draft: Draft, mask: Word, vote: Term) -> Word | None:
    """The lanes in `mask` for which `vote` holds, if that depends only on where a thread is."""
    host, members = draft.host, draft.unsigned(mask).value
    if members is None or not draft.is_static(vote):
        return None
    (width, height, depth), total = host.block, ZERO
    for bit in (each for each in range(WARP_SIZE) if members >> each & 1):
        other = _number(draft) // WARP_SIZE * WARP_SIZE + bit
        ids = (
            (other, ZERO, ZERO)
            if height is depth is ONE
            else (other % width, other // width % height, other // (width * height))
        )
        its_vote = substitute(vote, dict(zip(THREAD_IDS, ids, strict=True)))
        total += select(all_of(other < width * height * depth, its_vote), 1 << bit, 0)
    return Word(total, 32)


def block_barrier(draft: Draft) -> None:
    draft.emit(Barrier(what="__syncthreads()", span=draft.locate()))


def warp_barrier(draft: Draft, mask: Word | None, what: str, orders_memory: bool = False) -> Group:
    """Gives the group whose threads all take part."""
    members = None if mask is None else draft.unsigned(mask)
    if members is not None and members.value == _WHOLE_WARP:
        members = None
    draft.emit(Barrier(Group.WARP, orders_memory, members, what, span=draft.locate()))
    return Group.WARP if members is None else Group.THREAD


def shuffle(
    draft: Draft, mode: str, mask: Word, value: Word, distance: Word, control: Word
) -> tuple[Word, Word]:
    """PTX's `shfl.sync`: the value, and whether the source lane was in range.

    `control` holds the last lane of a segment in its low bits, and the bits that number a segment above them.
    """
    warp_barrier(draft, mask, "shuffle")
    own, step = lane(draft), distance.term % WARP_SIZE
    segment = control.term // 256 % WARP_SIZE
    inside = WARP_SIZE - 1 - segment
    first = ZERO if segment is ZERO else own & segment
    limit = first + (control.term & inside)
    source = {"up": own - step, "down": own + step, "bfly": own ^ step, "idx": first + (step & inside)}[mode]
    is_in_range = source >= limit if mode == "up" else source <= limit
    target = draft.variable("shuffled", S32.low, S32.high)
    source = select(is_in_range, source, own)
    draft.emit(Shuffle(target, draft.signed(value), source, S32, span=draft.locate()))
    absent = draft.havoc(32, "a shuffle from a lane that takes no part").term
    return Word(select(_takes_part(draft, mask, source), target, absent), 32), Word(is_in_range, 1)


def _takes_part(draft: Draft, mask: Word, lane: Term) -> Term:
    members = draft.unsigned(mask)
    return TRUE if members.value == _WHOLE_WARP else equal(members // power_of_two(lane) % 2, 1)
