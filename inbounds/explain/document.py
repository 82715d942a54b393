"""What the page shows, as JSON. Integers are strings, since JavaScript's numbers end at 2^53."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from inbounds.analysis.kernel import ir
from inbounds.analysis.kernel.plan import Plan
from inbounds.analysis.progress import tracked
from inbounds.analysis.proofs.report.text import claim_details
from inbounds.analysis.proofs.verdict import Claim, Report
from inbounds.analysis.thread_maps import AccessMap, kernel_maps, thread_of, warp_cost
from inbounds.emitters.source import print_sources
from inbounds.indexing.errors import Source
from inbounds.indexing.expr import Expr, Variable, atoms_of, variable
from inbounds.indexing.map import IndexingMap
from inbounds.indexing.points import probe

if TYPE_CHECKING:
    from inbounds.clang.mapping import MappedKernel

Document = dict[str, Any]
_SHOWN_SIZE = 48
_SPACES = ("global", "shared")


def of_program(plan: Plan, report: Report) -> Document:
    claims: dict[str | None, list[Claim]] = {}
    for claim in report.claims:
        claims.setdefault(claim.kernel, []).append(claim)
    kernels = [
        {
            "name": kernel.name,
            "about": f"{kernel.grid} blocks of {kernel.threads} threads. {kernel.schedule}: {kernel.reason}.",
            "claims": _claims(claims.get(kernel.name, ())),
            "accesses": list(map(_kernel_access, kernel_maps(kernel))),
        }
        for kernel in tracked(plan.kernels, "picturing")
    ]
    return _overview(plan.name, report, claims.get(None, ())) | {
        "fusions": list(map(asdict, plan.fusions)),
        "opaque": list(map(asdict, plan.opaque)),
        "kernels": kernels,
        "sources": print_sources(plan.kernels),
    }


def of_cuda(source: Source, kernels: Sequence[MappedKernel], report: Report) -> Document:
    shown = [
        {
            "name": each.kernel.name,
            "about": f"The claims are for all sizes. The pictures are of {each.launch}.",
            "claims": _claims(claim for claim in report.claims if claim.kernel == each.kernel.name),
            "accesses": list(map(_kernel_access, each.accesses)),
        }
        for each in kernels
    ]
    others = [claim for claim in report.claims if claim.kernel is None]
    return _overview(source.name, report, others) | {"kernels": shown, "sources": {"cuda": source.text}}


def of_map(
    m: IndexingMap,
    shape: Sequence[Expr],
    element_bytes: int,
    sizes: Mapping[str, int],
    report: Report,
    copy: Plan | None,
) -> Document:
    witness = next((claim.witness for claim in report.claims if claim.witness), {})
    values = {
        name: sizes.get(name, witness.get(name, int(min(max(_SHOWN_SIZE, low), high))))
        for name in report.sizes
        for low, high in [m.domain.bounds(variable(name))]
    }
    simplified, rules = m.simplify_with_rules()
    access: Document = {
        "title": "the map",
        "before": str(m),
        "after": str(simplified),
        "rules": rules,
        "costs": [],
    }
    if m.dimensions and m.results:
        thread = thread_of(m, None)
        at_sizes = m.with_sizes(**{name: values[name] for name in m.sizes})
        cost = warp_cost(at_sizes, [extent.evaluate(values) for extent in shape], element_bytes)
        access["costs"] = [f"In {space} memory: {cost.described(space)}" for space in _SPACES] if cost else []
        access["picture"] = _picture(m, shape, thread, values)
    sources = print_sources(copy.kernels) if copy else {}
    return _overview("An indexing map", report, report.claims) | {"accesses": [access], "sources": sources}


def _overview(title: str, report: Report, claims: Iterable[Claim]) -> Document:
    sizes = [f"size {name} {ends}" for name, ends in report.sizes.items()]
    notes = [*sizes, *(f"assumes: {each}" for each in report.assumptions), *report.notes]
    verdict = {"verdict": report.verdict, "summary": report.summary, "notes": notes}
    return {"title": title, "claims": _claims(claims)} | verdict


def _claims(claims: Iterable[Claim]) -> list[Document]:
    return [
        {key: getattr(claim, key) for key in ("verdict", "kind", "subject", "tier")}
        | {"details": "\n".join(label + text for label, text, _ in claim_details(claim))}
        for claim in claims
    ]


def _kernel_access(access: AccessMap) -> Document:
    m = access.map
    start = probe(m.domain, [()]) or {}
    blocks = [name for name in m.dimensions if name.startswith(ir.BLOCK.name)]
    fixed = {name: start.get(name, 0) for name in (*blocks, *m.runtime_variables)}
    place = f", on line {access.span.line}: {access.span.text}" if access.span else ""
    return {
        "title": f"{access.kind} of {access.bytes} bytes, {access.buffer} in {access.space} memory{place}",
        "before": str(access.unsimplified),
        "after": str(m),
        "costs": [access.cost.described(access.space)] if access.cost else [],
        "picture": _picture(m, access.shape, thread_of(m, None), fixed),
    }


def _picture(m: IndexingMap, shape: Sequence[Expr], thread: str, fixed: Mapping[str, int]) -> Document:
    """The page evaluates the map itself, so that the reader can pick any block or size."""
    swept = {name: ends for name, ends in m.domain.ranges.items() if name not in fixed}
    slacks = m.domain.inequalities
    atoms = atoms_of([*m.results, *shape, *slacks, *(end for ends in swept.values() for end in ends)])
    numbers = {atom: number for number, atom in enumerate(atoms)}

    def total(expr: Expr) -> list[object]:
        return [str(expr.constant), *([numbers[atom], str(factor)] for atom, factor in expr.terms)]

    return {
        "atoms": [
            a.name if isinstance(a, Variable) else [type(a).__name__, *map(total, a.operands)] for a in atoms
        ],
        "results": list(map(total, m.results)),
        "shape": list(map(total, shape)),
        "slacks": list(map(total, slacks)),
        "swept": [[name, *map(total, ends)] for name, ends in swept.items()],
        "fixed": [[name, str(value)] for name, value in fixed.items()],
        "thread": thread,
    }
