"""`inbounds.prove_call`: the Triton kernels that a Python function launches, proved for all sizes."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import replace

import triton

from inbounds.analysis.proofs.kernels import with_premises
from inbounds.analysis.proofs.model.buffers import Promise
from inbounds.analysis.proofs.model.terms import all_of
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.report.claims import Claim, Verdict
from inbounds.analysis.proofs.solve.answers import Deadline, OutOfTime
from inbounds.capture.deciding import Ledger
from inbounds.capture.examples import Call, Inputs
from inbounds.capture.gathering import Gatherer, Target
from inbounds.capture.gpu import fake_gpu
from inbounds.capture.mending import Mender
from inbounds.capture.notation import parse_promise
from inbounds.capture.paths import Explorer, Scope
from inbounds.capture.reporting import CallReport, Reporter
from inbounds.capture.space import Space
from inbounds.capture.symbols import MAX_BYTES, Symbols
from inbounds.capture.tracing import Trace, Tracer
from inbounds.indexing.errors import ArgumentError, BackendError

CHECKS = ("bounds", "overflow", "launch", "races", "coverage")
DEFAULT_CHECKS = CHECKS[:3]
DEFAULT_TIMEOUT = 60.0

_FAKE_LAYOUTS = "the results of torch's ops have the strides that its fake tensors predict"

_SHARE_FOR_PROVING = 0.95  # of the timeout. The rest is for the step in hand to end, and for the report.
# The part of the time that is left which each stage may take.
_EXPLORING, _COMPILING, _FIRST_TRY, _SECOND_TRY, _EXPLAINING = 0.25, 0.35, 0.7, 0.4, 0.8
_MOST_EXPLAINING_SECONDS = 8.0  # the verdicts are known by then, and the user is waiting for them


def prove(
    call: Call, backward: bool, assume: str | Iterable[str], values: Mapping[str, str],
    check: str | Iterable[str] | None, timeout: float | None,
) -> CallReport:  # fmt: skip
    function = call.function
    checks = DEFAULT_CHECKS if check is None else (check,) if isinstance(check, str) else tuple(check)
    if not checks or not set(checks) <= set(CHECKS):
        raise ArgumentError(f"choose checks among {', '.join(CHECKS)}, not {list(checks)}")
    if not callable(function) or isinstance(function, triton.runtime.KernelInterface):
        raise ArgumentError(
            f"expected a Python function that launches kernels, not {type(function).__name__}"
        )
    if triton.knobs.runtime.interpret:
        raise BackendError(
            "Triton compiles nothing under TRITON_INTERPRET=1; unset it before Triton is imported"
        )
    prover = Prover(DEFAULT_TIMEOUT if timeout is None else timeout)
    prover.deadline = prover.deadline.within(prover.deadline.remaining * _SHARE_FOR_PROVING)
    relations = [assume] if isinstance(assume, str) else list(assume)
    with fake_gpu():
        tracer, first = _tracer(call.unwrapped(), backward, relations, values, checks)
        return _report(tracer, first, values, checks, prover)


def _tracer(
    call: Call, backward: bool, relations: list[str], values: Mapping[str, str], checks: Collection[str]
) -> tuple[Tracer, Trace]:
    """A tracer and its first trace. Sizes that the wrapper also has from elsewhere, such as those of a
    module's weights, show in that run and are then held fixed."""

    def made(fixed: Collection[int]) -> Tracer:
        symbols = Symbols()
        inputs = Inputs(call, symbols, fixed)
        inputs.assume(relations)
        for name in values.keys() & inputs.tensors.keys():
            inputs.promise(name, values[name])
        return Tracer(inputs, symbols, backward)

    tracer = made(())
    first = tracer.trace(tracer.inputs.example, is_concrete=True)
    fixed = tracer.tensors.foreign_sizes | (tracer.inputs.sizes_of_views() if "races" in checks else set())
    return made(fixed) if fixed & set(tracer.inputs.example.values()) else tracer, first


def _report(
    tracer: Tracer, first: Trace, values: Mapping[str, str], checks: Collection[str], prover: Prover
) -> CallReport:
    inputs, scope = tracer.inputs, Scope()
    space = Space(inputs, tracer.symbols, prover)

    def part(fraction: float) -> Deadline:
        return prover.deadline.within(prover.deadline.remaining * fraction)

    explorer = Explorer(tracer, space, scope, first)
    explorer.explore(part(_EXPLORING))
    promises = {
        name: parse_promise(name, text, inputs.sizes)
        for name, text in values.items()
        if name not in inputs.tensors
    }
    gatherer = Gatherer(space, scope, promises, "coverage" in checks)
    targets = _gathered(gatherer, explorer, scope, promises, part(_COMPILING))

    ledger = Ledger(prover, with_premises(checks))
    ledger.begin(_in_turns(targets), part(_FIRST_TRY))
    ledger.finish(part(_SECOND_TRY))
    for old, new in gatherer.with_fixed_constexprs(ledger.doubted(), targets, part(_SECOND_TRY)):
        targets = [each for each in targets if each not in old] + new
        ledger.forget(old)
        ledger.begin(new, part(_FIRST_TRY))
    ledger.finish(part(_SECOND_TRY))
    reporter = Reporter(ledger, Mender(space, gatherer.specialiser.compiler, targets), space, tracer)
    reporter.explain(part(_EXPLAINING).within(_MOST_EXPLAINING_SECONDS))
    reporter.group_unknowns()

    for target in ledger.unread:
        scope.gaps[f"there was no time to prove every variant of {target.kernel.name}"] = target.launch.span
    claims = {
        key: each
        for key, each in reporter.claims.items()
        if key.kind in checks or each.verdict is not Verdict.PROVED
    }
    others = [
        Claim("paths", "every path of the call", Verdict.UNKNOWN, reason=why, span=span)
        for why, span in scope.gaps.items()
    ]
    why = "no one launch is given all of it and is its only writer"
    others += [
        Claim("coverage", "an allocation", Verdict.UNKNOWN, reason=why, span=span)
        for span in gatherer.unclaimed
    ]
    if "coverage" in checks:
        others += {
            each.span: each for trace in explorer.traces for each in _never_written(trace, space)
        }.values()
    shown = [
        key
        for key, each in claims.items()
        if each.verdict is not Verdict.PROVED and key not in reporter.hidden
    ]
    scripted = sorted(
        (key for key in shown if key in reporter.reproducers),
        key=lambda key: CHECKS.index(key.kind) if key.kind in CHECKS else len(CHECKS),
    )
    described = [each.description for each in inputs.preconditions if each.description]
    layouts = f"each tensor has at most {MAX_BYTES >> 30} GiB, and the layout and overlaps of its example"
    return CallReport(
        (*claims.values(), *others),
        {name.label: ">= 0" for name in inputs.example},
        (*scope.refusals.values(), *_hints(inputs, claims.values())),
        assumptions=(*inputs.assumptions, *described, *scope.assumptions, _FAKE_LAYOUTS, layouts),
        shown=(*[claims[key] for key in shown], *others),
        reproducers=tuple(reporter.reproducers[key] for key in scripted),
    )


def _in_turns(targets: list[Target]) -> list[Target]:
    """A variant of each kernel at a time, and empty tensors last, so that a timeout starves no kernel."""
    turns: defaultdict[object, Iterator[int]] = defaultdict(itertools.count)
    ordered = sorted(targets, key=lambda each: each.rank[0])
    return sorted(ordered, key=lambda each: (each.rank[0], next(turns[each.launch.kernel])))


def _gathered(
    gatherer: Gatherer, explorer: Explorer, scope: Scope, promises: Mapping[str, Promise], deadline: Deadline
) -> list[Target]:
    targets: list[Target] = []
    for trace in explorer.traces[:1]:
        gatherer.check_example(trace)
    try:
        targets += gatherer.gather(explorer.traces, deadline)
    except OutOfTime:
        scope.gaps["the timeout passed before every kernel was compiled"] = None
        return targets
    for name in promises.keys() - gatherer.used_promises if not scope.gaps else ():
        known = ", ".join(explorer.inputs.tensors)
        raise ArgumentError(
            f"there is a promise for {name!r}, which is no kernel's tensor, nor one of {known}"
        )
    if not targets and not scope.gaps:
        raise ArgumentError("the call launches no Triton kernel on a grid that has a program")
    return targets


def _never_written(trace: Trace, space: Space) -> Iterator[Claim]:
    """Results that are returned as they were allocated, without any kernel having had them."""
    for number, size in trace.returned.items():
        storage = trace.storages[number]
        if storage.allocated_at and not (
            storage.is_launched or storage.is_initialised or storage.is_partly_written
        ):
            point = space.find(all_of(trace.path.condition, size > 0), trace.path.values)
            claim = Claim(
                "coverage", "a result", Verdict.UNKNOWN, reason="nothing writes it", span=storage.allocated_at
            )
            if isinstance(point, Mapping):
                yield replace(
                    claim,
                    verdict=Verdict.REFUTED,
                    witness={name.label: value for name, value in point.items()},
                )
            elif point is not None:
                yield claim


def _hints(inputs: Inputs, claims: Iterable[Claim]) -> Iterable[str]:
    """An integer that equals a size in the example may be meant to follow it."""
    if any(each.kind == "bounds" and each.verdict is Verdict.REFUTED for each in claims):
        for name, leaf in inputs.leaves.items():
            for size in [
                size for size, value in inputs.example.items() if type(leaf) is int and leaf == value
            ]:
                yield f"`{name}` stays {leaf} while {size} varies; give them one name if they are one size"
