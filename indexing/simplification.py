"""Simplifies a whole map: its ranges, its results and its guards."""

from __future__ import annotations

from inbounds.indexing import guards, variables
from inbounds.indexing.form import Map
from inbounds.indexing.simplifier import Simplifier

SIMPLIFY_SECONDS = 2.0


def simplified(
    m: Map,
    applied: list[str] | None = None,
    drop: bool = False,
    rescale: bool = False,
    seconds: float = SIMPLIFY_SECONDS,
) -> Map:
    """The names of the rules that it uses go to `applied`."""
    log = [] if applied is None else applied
    made = variables.with_size_ranges(m.rebuilt(guards.simplified(m.domain, log), tuple), log)
    if rescale:
        made = variables.rescaled(made, log)
    # Results go first, while every guard can still inform them.
    if not made.domain.known_empty:
        simplifier = made.domain.simplifier if applied is None else Simplifier(made.domain.facts, applied)
        domain = guards.minimized(made.domain, log, seconds)
        made = made.rebuilt(domain, lambda exprs: map(simplifier.simplify, exprs))
    return variables.without_unused(made, log, seconds) if drop else made
