"""The four claims about a map that a user wrote."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

from inbounds.analysis.proofs.access import Access, Obligation, Sizes, guard_operations, operations
from inbounds.analysis.proofs.claims import Prover
from inbounds.analysis.proofs.domains import Footprint, names_in
from inbounds.analysis.proofs.verdict import Claim, Deadline, Report
from inbounds.indexing.checking import check_written_divisors
from inbounds.indexing.domain import Domain, Guard
from inbounds.indexing.errors import ArgumentError, MapError, Source, Span
from inbounds.indexing.expr import ZERO, Expr, variable
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.syntax import Condition, MapSyntax, Node, parse_expressions, parse_map

CHECKS = ("bounds", "races", "coverage", "overflow")
DEFAULT_CHECKS = ("bounds", "overflow")
HOST_ARITHMETIC = "sizes and the ends of ranges are the host's arithmetic, and are not checked for overflow"

_NEED_A_SHAPE = frozenset({"bounds", "coverage"})


def prove_map(
    text: Source, shape: Source | None, checks: Sequence[str], index_type: str, deadline: Deadline
) -> Report:
    if shape is None and (needy := [check for check in checks if check in _NEED_A_SHAPE]):
        raise ArgumentError(f"checking {needy[0]} needs the shape that the map indexes, such as 'm, n'")
    syntax = parse_map(text)
    m = IndexingMap.from_syntax(syntax)
    extents = () if shape is None else extents_of(shape, syntax, m)
    # `KNOWN EMPTY` has no results, and fits a shape of any rank.
    place = m.results or (ZERO,) * len(extents)
    index = tuple(node.span for node in syntax.results) or (syntax.head,) * len(place)

    names = tuple(
        name for name in names_in(m.domain, *place, *extents, *_written(syntax, m)) if name not in m.variables
    )
    promised = [guard for guard in m.domain.guards if guard.variables and guard.variables <= set(names)]
    sizes = Sizes(
        names, Domain({name: m.domain.ranges[name] for name in names if name in m.domain.ranges}, promised)
    )
    footprint = Footprint(m.domain, tuple(map(variable, m.dimensions)), place, frozenset(names))
    access = Access("the map", footprint, index, extents)
    prover = Prover(sizes, deadline)

    def coverage() -> Claim:
        claim = prover.coverage("the shape", [access], extents)
        return replace(claim, assumptions=tuple(f"{expr} in [{low}, {high}]" for expr, low, high in promised))

    provers: dict[str, Callable[[], Claim]] = {
        "bounds": lambda: prover.bounds(access),
        "races": lambda: prover.races(access.subject, access, access, [(footprint, footprint)]),
        "coverage": coverage,
        "overflow": lambda: prover.overflow(
            f"the map in {index_type}", _arithmetic(syntax, m, index_type), [extents]
        ),
    }
    claims = tuple(provers[check]() for check in checks)
    has_point = any(claim.witness is not None and claim.kind in ("bounds", "races") for claim in claims)
    notes = [] if has_point else prover.emptiness(access.subject, m.domain)
    return Report(claims, sizes.described, (*notes, *[HOST_ARITHMETIC] * ("overflow" in checks)))


def extents_of(shape: Source, syntax: MapSyntax, m: IndexingMap) -> tuple[Expr, ...]:
    nodes = parse_expressions(shape)
    if len(nodes) != len(m.results) and not syntax.head.text.startswith("KNOWN"):
        message = f"the shape has rank {len(nodes)}, but the map has {len(m.results)} result(s)"
        raise MapError(message, Span(shape, 0, len(shape.text)))
    for root in nodes:
        for node in root.walk():
            if node.operator == "name" and str(node.value) in m.variables:
                raise MapError(
                    f"{node.value} is a variable of the map, and a shape may use only sizes", node.span
                )
        if root.value.as_int is not None and root.value.as_int < 0:
            raise MapError("an extent cannot be negative", root.span)
    check_written_divisors(nodes, m.domain)
    return tuple(node.value for node in nodes)


def _guard_lines(syntax: MapSyntax, m: IndexingMap) -> list[Condition]:
    """The guards in the domain's order. A size's first line is one too, if it mentions a variable."""
    on_sizes = [line for line in syntax.ranges if str(line.expr.value) not in m.domain.ranges]
    return [*reversed(on_sizes), *syntax.guards]


def _written(syntax: MapSyntax, m: IndexingMap) -> list[Expr]:
    """Every name in the text, even one that cancels out, as in `i + n - n`."""
    roots = [*syntax.results, *[node for line in _guard_lines(syntax, m) for node in line[:3]]]
    return [node.value for root in roots for node in root.walk() if node.operator == "name"]


def _arithmetic(syntax: MapSyntax, m: IndexingMap, index_type: str) -> list[Obligation]:
    """What the device computes: variables and guards on the whole box, and results where the guards hold."""
    guards: dict[tuple[Node, ...], Guard] = {
        line[:3]: Guard(line.expr.value, line.low.value, line.high.value) for line in _guard_lines(syntax, m)
    }
    box = Domain(m.domain.ranges) if guards else m.domain
    declared = (*syntax.dimensions, *syntax.range_variables, *syntax.runtime_variables)
    return [
        *[Obligation.fits(node.span, node.value, box, index_type) for node in declared],
        *guard_operations(box, guards, index_type),
        *operations(syntax.results, m.domain, index_type),
    ]
