"""Rules out every race among many accesses at once, by finding each element's owner.

That is a table, if the accesses are few, or else a function. The function is a guess: what counts is the
check that it names the accessing thread at every access.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from inbounds.analysis.proofs.domains import Footprint
from inbounds.analysis.proofs.enumeration import Sample, box_of, is_small
from inbounds.analysis.proofs.inverse import guess_inverse
from inbounds.analysis.proofs.kernel.patches import Patch, rolled
from inbounds.analysis.proofs.verdict import Deadline
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import ZERO, Expr, replace_atoms, substitute_all, variable

_GUESSES = 2


def have_one_owner_by_table(
    patches: Sequence[Patch], places: Sequence[tuple[Expr, ...]], owner: tuple[Expr, ...], deadline: Deadline
) -> bool:
    """True only if equal places have equal owners, even without the tests of any other variable."""
    owners: dict[tuple[int, ...], tuple[int, ...]] = {}
    for patch, place in zip(patches, places, strict=True):
        exprs = (*place, *owner)
        hull, names = patch.unrolled.hull(*exprs), frozenset().union(*[each.variables for each in exprs])
        box = {name: values for name, values in (box_of(hull, *exprs) or {}).items() if name in names}
        if box.keys() != names or not is_small(box):
            return False
        guards = [guard for guard in hull.guards if guard.variables <= names]
        sample = Sample(
            Domain({n: (v.start, v.stop - 1) for n, v in box.items()}, guards), box, exprs, deadline
        )
        rows = ((row[: len(place)], row[len(place) :]) for row in sample.rows())
        if not sample.is_whole or any(owners.setdefault(at, who) != who for at, who in rows):
            return False
    return True


def have_one_owner(
    patches: Sequence[Patch],
    places: Sequence[tuple[Expr, ...]],
    owner: tuple[Expr, ...],
    shared: frozenset[str],
) -> bool:
    """True only if equal places have equal owners. Each patch's place starts with its offset."""
    names = [f"place {axis}" for axis in range(len(places[0]))]
    models = sorted(range(len(patches)), key=lambda k: not patches[k].touch.writes)
    for position in models[:_GUESSES]:
        model = _widened(patches[position], patches)
        place = (model.offset, *places[position][1:])
        footprint = Footprint(model.unrolled.hull(*place, *owner), owner, place, shared)
        guess = replace_atoms(owner, guess_inverse(footprint, [*map(variable, names)], clamp=False))
        if all(
            _names_owner(patch, substitute_all(guess, dict(zip(names, at, strict=True))), owner)
            for patch, at in zip(patches, places, strict=True)
        ):
            return True
    return False


def _widened(model: Patch, patches: Sequence[Patch]) -> Patch:
    """The model with the runs of its shifted copies, even those under other tests."""
    copies = [each for each in patches if each.start.terms == model.start.terms]
    return rolled(replace(each, region=model.region, label=None) for each in copies)[0]


def _names_owner(patch: Patch, guess: Sequence[Expr], owner: Sequence[Expr]) -> bool:
    domain = patch.unrolled.hull(*guess, *owner)
    if not all(each.variables <= domain.ranges.keys() for each in guess):
        return False  # the guess mentions a shared name that this access cannot see
    return domain.known_empty or all(
        domain.simplify(a - b) is ZERO for a, b in zip(guess, owner, strict=True)
    )
