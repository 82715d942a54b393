"""Changes that an author can make to a Triton kernel or its call. Each is a guess until it is proved."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from inbounds.analysis.proofs.model.buffers import Promise
from inbounds.analysis.proofs.model.kernel import Precondition
from inbounds.analysis.proofs.model.terms import ZERO, Op, Term, evaluate
from inbounds.analysis.proofs.obligations.questions import Always
from inbounds.analysis.proofs.report.claims import Fix
from inbounds.analysis.proofs.report.text import quoted
from inbounds.analysis.proofs.solve.answers import Deadline
from inbounds.capture.compiling import Compiled
from inbounds.capture.deciding import Case, Key, Ledger
from inbounds.capture.gathering import Target
from inbounds.capture.launch import Launch, Tensor
from inbounds.capture.models import model
from inbounds.capture.space import Space
from inbounds.capture.variants import Compiler
from inbounds.indexing.errors import Span

_CAST_ROUNDS = 5  # each casts an operand of every operation that still overflows
_MOST_PROMISES = 8  # that are tried for one claim


class Mended(NamedTuple):
    fix: Fix
    keys: list[Key]  # the claims that are proved with it


def loaded(case: Case) -> dict[str, dict[int, int]]:
    """What a witness has in each of the kernel's tensors of integers, by position."""
    found, tensors = case.finding.found, case.target.launch.tensors()
    contents: dict[str, dict[int, int]] = {}
    for term, value in found.witness.items() if found else ():
        if term.op is Op.APPLY and term.label.name in tensors and term.operands and found:
            contents.setdefault(term.label.name, {})[evaluate(term.operands[-1], found.witness)] = value
    return contents


class Mender:
    def __init__(self, space: Space, compiler: Compiler, targets: Sequence[Target]) -> None:
        self._space, self._compiler, self._targets = space, compiler, targets

    def casts(self, refuted: Mapping[Key, Case], deadline: Deadline) -> Mended | None:
        """Casts to 64 bits that remove as many of one kernel's overflows as they can."""
        casts: dict[Span, None] = {}
        failing, mended = list(refuted.values()), []
        samples = list({case.target: None for case in failing})
        for _ in range(_CAST_ROUNDS):
            if not (new := [span for case in failing if (span := _operand(case)) and span not in casts]):
                break
            ledger = self._proved(samples, self._casting({*casts, *new}), refuted, deadline)
            if ledger is None:
                break
            casts |= dict.fromkeys(new)
            mended = [key for key in refuted if ledger.is_proved(key)]
            failing = list(ledger.refuted.values())
        places = [f"{quoted(span)} (line {span.line})" for span in sorted(casts, key=lambda each: each.start)]
        return self._everywhere(
            Fix("widen", f"cast {_listed(places)} to tl.int64"),
            mended,
            samples,
            self._casting(casts),
            deadline,
        )

    def promise(self, key: Key, refuted: Mapping[Key, Case], deadline: Deadline) -> Mended | None:
        """A promise about the index tensors that the witness of `key` reads."""
        case = refuted[key]
        tensors = case.target.variant.launch.tensors()
        names = [name for name in loaded(case) if tensors[name].promise is None]
        for high, is_sorted in list(_limits(case))[: _MOST_PROMISES * bool(names)]:
            promise = Promise("", ZERO, high, is_sorted)
            change = self._promising(names, promise)
            ledger = self._proved([case.target], change, [key], deadline)
            if (
                ledger
                and ledger.is_proved(key)
                and (ledger := self._proved([case.target], change, refuted, deadline))
            ):
                shown = _listed([f"`{tensors[name].input or name}`" for name in names])
                verb = "lies" if len(names) == 1 else "lie"
                words = f"promise that {shown} {verb} in [0, {high}]{', sorted' * is_sorted}"
                keys = [each for each in refuted if each in ledger.cases and ledger.is_proved(each)]
                return self._everywhere(Fix("promise", words), keys, [case.target], change, deadline)
        return None

    def grid(self, key: Key, case: Case, deadline: Deadline) -> Mended | None:
        """The limits that the grid passes, as conditions on the sizes."""
        doubtful = [
            each
            for each in case.finding.unproved
            if isinstance(each, Always) and not self._space.prover.proves(each)
        ]
        limits = [each.limits for each in doubtful if each.limits and each.limits.high is not None]
        conditions = [extent <= high for extent, _, high in limits if high is not None]

        def change(target: Target) -> Target:
            preconditions = (*target.kernel.preconditions, *map(Precondition, conditions))
            return replace(target, kernel=replace(target.kernel, preconditions=preconditions))

        ledger = self._proved([case.target], change, [key], deadline)
        if not (ledger and ledger.is_proved(key)):
            return None
        words = " and ".join(map(str, conditions)).replace(" / ", " // ").replace(" mod ", " % ")
        return self._everywhere(Fix("sizes", f"require {words}"), [key], [case.target], change, deadline)

    def _casting(self, casts: Collection[Span]) -> Callable[[Target], Target | None]:
        def change(target: Target) -> Target | None:
            compiled = self._compiler.compile(target.variant.source, frozenset(casts))
            if not isinstance(compiled, Compiled):
                return None
            return replace(target, kernel=model(replace(target.variant, compiled=compiled), self._space))

        return change

    def _promising(self, names: Collection[str], promise: Promise) -> Callable[[Target], Target | None]:
        def promised(name: str, tensor: Tensor) -> Tensor:
            return replace(tensor, promise=promise) if name in names else tensor

        def change(target: Target) -> Target:
            variant = replace(target.variant, launch=target.variant.launch.with_tensors(promised))
            return replace(target, kernel=model(variant, self._space))

        return change

    def _proved(
        self,
        targets: Sequence[Target],
        change: Callable[[Target], Target | None],
        keys: Collection[Key],
        deadline: Deadline,
    ) -> Ledger | None:
        """Those claims, once the change is made. None if a kernel no longer compiles, or time runs out."""
        ledger = Ledger(self._space.prover, {key.kind for key in keys})
        for target in targets:
            if not deadline.remaining or (changed := change(target)) is None:
                return None
            ledger.begin([changed], deadline, keys)
        ledger.finish(deadline.within(deadline.remaining / 4))
        return ledger

    def _everywhere(
        self,
        fix: Fix,
        keys: list[Key],
        tried: Sequence[Target],
        change: Callable[[Target], Target | None],
        deadline: Deadline,
    ) -> Mended | None:
        """The fix, checked in the kernel's other variants too. It says so if that could not be done."""
        if not keys:
            return None
        others = [
            each for each in self._targets if each.launch.kernel is keys[0].kernel and each not in tried
        ]
        ledger = self._proved(others, change, keys, deadline)
        if ledger and (kept := [key for key in keys if ledger.is_proved(key)]):
            return Mended(fix, kept)
        return Mended(
            replace(
                fix, description=f"{fix.description}, in the variant of the kernel that this witness runs"
            ),
            keys,
        )


def _operand(case: Case) -> Span | None:
    site = getattr(case.finding.found and case.finding.found.obligation, "site", None)
    return site.note if site and isinstance(site.note, Span) and site.what.endswith("32") else None


def _limits(case: Case) -> Iterator[tuple[Term, bool]]:
    """Greatest values for an index, and whether it is sorted: first those of the tensor that is overrun."""
    launch: Launch = case.target.variant.launch
    tensors = sorted(
        launch.tensors().items(), key=lambda item: f" {item[0]} " not in case.finding.claim.subject
    )
    extents = [extent for _, tensor in tensors for extent in tensor.shape if extent.variables]
    for extent in dict.fromkeys(extents):
        yield extent - 1, False
    for extent in dict.fromkeys(extents):
        yield extent, True


def _listed(items: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
