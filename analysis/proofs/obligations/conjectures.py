"""Every claim about a kernel, with its obligations."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import TypeVar

from inbounds.analysis.proofs.model.buffers import Space
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.machine import Site
from inbounds.analysis.proofs.model.statements import Access, statements
from inbounds.analysis.proofs.model.terms import TRUE, as_condition
from inbounds.analysis.proofs.obligations import launch, races, ranges
from inbounds.analysis.proofs.obligations.convergence import convergence
from inbounds.analysis.proofs.obligations.coverage import coverage
from inbounds.analysis.proofs.obligations.execution import execute
from inbounds.analysis.proofs.obligations.failures import replay_on_host
from inbounds.analysis.proofs.obligations.overflow import overflow
from inbounds.analysis.proofs.obligations.questions import (
    Always,
    Conjecture,
    Exclusive,
    Failure,
    Obligation,
    Oracle,
    Witness,
)
from inbounds.analysis.proofs.obligations.trace import (
    Accessed,
    Arrived,
    Required,
    Skipped,
    Trace,
)
from inbounds.indexing.errors import InboundsError, Span

KINDS = ("launch", "arguments", "overflow", "bounds", "alignment", "convergence", "races", "coverage")

# The claims that each one's proof takes for granted, beside those about the parameters.
PREMISES: Mapping[str, tuple[str, ...]] = {
    "bounds": ("overflow",),
    "alignment": ("overflow",),
    "convergence": ("overflow", "bounds", "races"),
    "races": ("overflow", "bounds", "convergence"),
    "coverage": ("overflow", "convergence"),
}

_ABOUT_HOST = ("launch", "arguments")
_ORDERING = ("convergence", "races")  # what a value rests on that one thread stored, and another loaded

_Item = TypeVar("_Item")


def conjectures(
    kernel: Kernel,
    checks: Collection[str],
    oracle: Oracle,
    settled: Callable[[Always], None] | None = None,
    is_late: Callable[[], bool] = lambda: False,
) -> Iterator[Conjecture]:
    """Those of the kinds in `checks`, in the order of `KINDS`, and then any kinds of a front end's own.

    What intervals settle is left out, and is told to `settled`, so that an audit can cover it too. Once it
    `is_late`, the claims that are left are unknown.
    """
    assumed = (*kernel.assumptions, *[each.description for each in kernel.preconditions if each.description])
    found = list(_about_parameters(kernel, checks))
    if set(checks) - {"launch"}:
        try:
            trace = execute(kernel, oracle, settled, set(checks) >= set(_ORDERING), is_late)
            found += _Claims(trace).of(checks)
        except InboundsError as error:
            found += [_unknown(kind, kernel.span, str(error)) for kind in checks if kind not in _ABOUT_HOST]
    found.sort(key=lambda each: KINDS.index(each.kind) if each.kind in KINDS else len(KINDS))
    return (replace(each, assumptions=tuple(dict.fromkeys((*assumed, *each.assumptions)))) for each in found)


def _about_parameters(kernel: Kernel, checks: Collection[str]) -> Iterator[Conjecture]:
    if "launch" in checks:
        obligations = tuple(each for each in launch.launch(kernel) if each.goal is not TRUE)
        yield Conjecture("launch", "the grid and the block", obligations, replay_on_host, kernel.span)
    scope, premises = launch.launched_scope(kernel), ("launch",) * kernel.assumes_launch
    for each in kernel.requirements:
        if each.kind in checks:
            obligation = Always(scope, as_condition(each.condition), each.span, what=each.failure)
            yield Conjecture(each.kind, each.subject, (obligation,), replay_on_host, each.span, (), premises)


def _replay(trace: Trace, kind: str, obligation: Obligation, witness: Witness) -> Failure | str:
    from inbounds.analysis.proofs.obligations.replay import (
        replay,  # a safe kernel never needs the interpreter
    )

    return replay(trace, kind, obligation, witness)


def _unknown(kind: str, span: Span | None, reason: str) -> Conjecture:
    return Conjecture(kind, "the whole kernel", (), replay_on_host, span, unknown=reason)


def _grouped(items: Iterable[_Item], key: Callable[[_Item], object]) -> Iterable[list[_Item]]:
    groups: defaultdict[object, list[_Item]] = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups.values()


def _on_line(what: str, span: Span | None) -> str:
    return f"{what} on line {span.line}" if span else what


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


class _Claims:
    def __init__(self, trace: Trace) -> None:
        self._trace, kernel = trace, trace.kernel
        self._accesses = trace.all(Accessed)
        self._granted = ("launch",) * kernel.assumes_launch + tuple(
            {each.kind: None for each in kernel.requirements}
        )

    def of(self, checks: Collection[str]) -> Iterator[Conjecture]:
        for kind in filter(_BODY.__contains__, checks):
            yield from _BODY[kind](self)
        yield from self._required(checks)
        # One claim is enough to leave the verdict unknown.
        if kind := next((each for each in ("bounds", *checks) if each in checks and each in _BODY), ""):
            for first, *_ in _grouped(self._trace.all(Skipped), lambda event: event.statement):
                what, span = _on_line(first.what, first.statement.span), first.statement.span
                yield replace(
                    _unknown(kind, span, f"{what} is not modelled, and may touch memory"), subject=what
                )

    def _required(self, checks: Collection[str]) -> Iterator[Conjecture]:
        wanted = [event for event in self._trace.all(Required) if event.statement.kind in checks]
        for events in _grouped(wanted, lambda e: (e.statement.kind, e.statement.subject, e.statement.span)):
            first, obligations = events[0].statement, list[Always]()
            for each in events:
                obligations += ranges.asked(
                    self._trace, each.path, each.condition, each, what=each.statement.failure
                )
            yield self._claim(first.kind, first.subject, obligations, first.span)

    def _claim(
        self,
        kind: str,
        subject: str,
        obligations: Iterable[Obligation],
        span: Span | None,
        reasons: Iterable[str] = (),
    ) -> Conjecture:
        """It lists every promise: intervals may have used one, and left no obligation that shows it."""
        trace, asked = self._trace, list[Obligation]()
        for obligation in obligations:
            trace.check_time()
            asked.append(obligation)
        promises = [each.promise for each in trace.contents.values()]
        assumptions = tuple(filter(None, (*reasons, *trace.assumptions, *promises)))
        ordering = [each for each in _ORDERING if trace.writers and each != kind]
        premises = tuple(dict.fromkeys((*self._granted, *PREMISES.get(kind, ()), *ordering)))
        return Conjecture(
            kind, subject, tuple(asked), partial(_replay, trace, kind), span, assumptions, premises
        )

    def _overflow(self) -> Iterator[Conjecture]:
        trace = self._trace

        def line(site: object) -> object:
            span = site.span if isinstance(site, Site) and trace.kernel.has_overflow_by_line else None
            return span and (span.source, span.line)

        lines = {line(site): site for site in reversed(trace.sites) if isinstance(site, Site) and site.what}
        found: dict[object, list[Always]] = {key: [] for key in reversed(lines)}
        for obligation in overflow(trace):
            found.setdefault(line(obligation.site), []).append(obligation)
        for key, obligations in (found or {None: []}).items():
            site = lines.get(key) if key else None
            span = site.span if site else None
            subject = _on_line("the arithmetic", span) if span else "all index arithmetic"
            yield self._claim("overflow", subject, obligations, span)

    def _by_access(
        self,
        kind: str,
        ask: Callable[[Trace, Accessed], Iterator[Always]],
        is_asked: Callable[[Access], bool],
    ) -> Iterator[Conjecture]:
        """A claim for each access in the source, reached or not. Those that have no place in it share one."""

        def key(access: Access) -> object:
            return access.span and (access.span, access.effect, access.buffer)

        events: defaultdict[object, list[Accessed]] = defaultdict(list)
        for event in self._accesses:
            events[key(event.statement)] += [event] if is_asked(event.statement) else []
        accesses = [each for each in statements(self._trace.kernel.body) if isinstance(each, Access)]
        for first, *others in _grouped(filter(is_asked, accesses), key):
            subject, own = _on_line(f"{first.effect} of {first.buffer.name}", first.span), events[key(first)]
            if first.span is None:
                buffers = {each.buffer for each in (first, *others)}
                subject = f"{_counted(1 + len(others), 'access')} to {_counted(len(buffers), 'buffer')}"
            obligations = [each for event in own for each in ask(self._trace, event)]
            yield self._claim(kind, subject, obligations, first.span)

    def _bounds(self) -> Iterator[Conjecture]:
        return self._by_access("bounds", ranges.bounds, lambda access: True)

    def _alignment(self) -> Iterator[Conjecture]:
        return self._by_access("alignment", ranges.alignment, lambda access: access.alignment > 1)

    def _convergence(self) -> Iterator[Conjecture]:
        for events in _grouped(self._trace.all(Arrived), lambda event: event.statement.span):
            span = events[0].statement.span
            subject = " and ".join(
                dict.fromkeys(event.statement.what + "s" * (span is None) for event in events)
            )
            yield self._claim("convergence", _on_line(subject, span), convergence(self._trace, events), span)

    def _races(self) -> Iterator[Conjecture]:
        for events in _grouped(self._accesses, lambda event: event.buffer.memory):
            writes = [event for event in events if event.statement.effect.writes]
            if writes and events[0].buffer.space is not Space.LOCAL:
                subject = " and ".join(dict.fromkeys(event.buffer.name for event in events))
                found = list(races.races(self._trace, events))
                reasons = races.promises(events) if any(isinstance(each, Exclusive) for each in found) else ()
                yield self._claim("races", subject, found, writes[0].statement.span, reasons)

    def _coverage(self) -> Iterator[Conjecture]:
        for buffer in self._trace.kernel.buffers:
            if buffer.is_filled:
                events = [event for event in self._accesses if event.buffer.memory == buffer.memory]
                found = [coverage(self._trace, buffer, events)]
                yield self._claim("coverage", buffer.name, found, buffer.span, buffer.filled_if)


_BODY: Mapping[str, Callable[[_Claims], Iterator[Conjecture]]] = {
    "overflow": _Claims._overflow,
    "bounds": _Claims._bounds,
    "alignment": _Claims._alignment,
    "convergence": _Claims._convergence,
    "races": _Claims._races,
    "coverage": _Claims._coverage,
}
