"""The last tiers: isl on a question cut down by naming its subterms, then isl on the whole.

isl runs in a worker process that ends at the deadline.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from inbounds.analysis.proofs.domains import extended
from inbounds.analysis.proofs.verdict import Deadline, Holds, Point, Tier, Undecided
from inbounds.indexing import isl_bridge, worker
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.domain import Domain
from inbounds.indexing.expr import Atom, Expr, atoms_of, variable

_KEPT_DEPTH = 2  # isl is quick on this many nested operations, and explodes soon after
_RELAXED_SECONDS = 0.25


def relaxation_is_empty(domain: Domain, deadline: Deadline) -> Holds | None:
    """Keep the outermost operations, and replace what lies under them by variables with the same bounds.

    That only adds points, so "empty" is a proof, and a point means nothing.
    """
    atoms = [atom for atom in atoms_of(domain.inequalities) if atom.operands]
    deepest = max([atom.depth for atom in atoms], default=0)
    ranges, names = {}, dict[Atom, Expr]()
    for atom in atoms:
        low, high = domain.bounds(atom.expr)
        if atom.depth <= deepest - _KEPT_DEPTH and is_finite(low) and is_finite(high):
            name = f"subterm'{len(names)}"
            ranges[name], names[atom] = (low, high), variable(name)
    if names and sample(extended(Domain(ranges), domain, names), deadline, _RELAXED_SECONDS) is None:
        return Holds(Tier.ISL_RELAXED)
    return None


def sample(domain: Domain, deadline: Deadline, patience: float) -> Point | Undecided | None:
    """A point, or None if there is none."""
    return _in_time(lambda seconds: isl_bridge.find_point(domain, seconds=seconds), deadline, patience)


def sample_outside(
    whole: Domain, parts: Sequence[Domain], names: Sequence[str], deadline: Deadline
) -> Point | Undecided | None:
    """Values of `names` that some point of `whole` has, and no point of any part. All must be linear."""
    return _in_time(
        lambda seconds: worker.call(_sample_outside, whole, parts, names, seconds=seconds),
        deadline,
        deadline.seconds,
    )


def _in_time(
    ask: Callable[[float], Point | None], deadline: Deadline, patience: float
) -> Point | Undecided | None:
    try:
        return ask(min(patience, deadline.remaining))
    except worker.OutOfTimeError as error:
        deadline.check()
        return Undecided(error.message)


def _sample_outside(whole: Domain, parts: Sequence[Domain], names: Sequence[str]) -> Point | None:
    import islpy

    from inbounds.indexing.isl_sets import Encoding, integer

    axes = islpy.dim_type.set

    def projected(domain: Domain) -> Any:
        points = Encoding(domain, names).exact_set()
        return points.project_out(axes, len(names), points.dim(axes) - len(names))

    missed = projected(whole)
    for part in parts:
        missed = missed.subtract(projected(part))
    point = missed.sample_point()
    if point.is_void():
        return None
    return {name: integer(point.get_coordinate_val(axes, position)) for position, name in enumerate(names)}
