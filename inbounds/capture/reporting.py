"""The report on a call: each fault with its shapes and its fix, and lines that fail alike together."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from inbounds.analysis.proofs.model.terms import Term, evaluate
from inbounds.analysis.proofs.report import text
from inbounds.analysis.proofs.report.claims import Claim, Verdict
from inbounds.analysis.proofs.solve.answers import Deadline
from inbounds.analysis.proofs.verdict import Report
from inbounds.capture.deciding import Case, Key, Ledger
from inbounds.capture.launch import Tensor
from inbounds.capture.mending import Mended, Mender, loaded
from inbounds.capture.notation import ELEMENT_TYPES
from inbounds.capture.reproducer import Reproducer
from inbounds.capture.space import Space
from inbounds.capture.tracing import Tracer
from inbounds.indexing.errors import ArgumentError

_POLISH_SECONDS = 1.0  # for one claim's smallest witness and safe sizes
_SHORT_NAMES = {f"torch.{name}": short for short, name in reversed([*ELEMENT_TYPES.items()])}
_UNITS = ("bytes", "KiB", "MiB", "GiB")


@dataclass(frozen=True, slots=True, repr=False)
class CallReport(Report):
    """Its text counts the proved claims, and shows one claim of each group that fails for one reason."""

    shown: tuple[Claim, ...] = ()
    reproducers: tuple[Reproducer, ...] = field(default=(), compare=False)

    def lines(self) -> Iterator[text.Line]:
        summaries = []
        for kernel in dict.fromkeys(claim.kernel for claim in self.claims):
            own = [each for each in self.claims if each.kernel == kernel and each.verdict is Verdict.PROVED]
            for kind, count in Counter(each.kind for each in own).items():
                alike = [each for each in own if each.kind == kind]
                subject = (
                    alike[0].subject if count == 1 else text.counted(count, _SUBJECTS.get(kind, "tensor"))
                )
                assumptions = tuple({words: None for each in alike for words in each.assumptions})
                summaries.append(replace(alike[0], subject=subject, tier=None, assumptions=assumptions))
        brief = Report((*self.shown, *summaries), self.sizes, self.notes, (), self.assumptions, self.audit)
        *lines, _ = brief.lines()
        yield from lines
        yield [(self.verdict, text.STYLES[self.verdict]), (f": {self.summary}", "")]

    def reproducer(self, index: int = 0) -> str:
        """A script that makes the call, on a GPU, at the shapes of a refuted claim that the text shows."""
        if not self.reproducers:
            raise ArgumentError(f"there is no witness to reproduce: the verdict is {self.verdict}")
        return self.reproducers[index].script()


_SUBJECTS = {"bounds": "access", "overflow": "line"}


def _amount(count: int) -> str:
    power = min(max(count.bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.4g} {_UNITS[power]}"


def _described(name: str, tensor: Tensor, values: Mapping[Term, int]) -> str:
    shape = ", ".join(str(evaluate(extent, values)) for extent in tensor.shape)
    element = _SHORT_NAMES.get(str(tensor.dtype), tensor.dtype)
    return f"{name}: {element}[{shape}] ({_amount(evaluate(tensor.bytes, values))})"


class Reporter:
    def __init__(self, ledger: Ledger, mender: Mender, space: Space, tracer: Tracer) -> None:
        self._ledger, self._mender, self._space, self._tracer = ledger, mender, space, tracer
        self.claims = {key: ledger.claim(key) for key in ledger.cases}
        self.hidden: set[Key] = set()  # claims that another's `related` has
        self.reproducers: dict[Key, Reproducer] = {}

    def explain(self, deadline: Deadline) -> None:
        kernels = list({key.kernel: None for key in self._ledger.refuted})
        for place, kernel in enumerate(kernels):
            refuted = {
                key: self._ledger.refuted[key]
                for key in self.claims
                if key in self._ledger.refuted and key.kernel is kernel
            }
            share = deadline.within(deadline.remaining / (len(kernels) - place))
            groups = list(self._groups(refuted, share.within(share.remaining * 2 / 3)))
            for left, (keys, mended) in enumerate(groups):
                self._explain(keys, mended, share.remaining / (len(groups) - left))

    def group_unknowns(self) -> None:
        firsts: dict[object, Key] = {}
        for key, claim in self.claims.items():
            if claim.verdict is Verdict.UNKNOWN and claim.span:
                first = firsts.setdefault((key.kernel, key.kind, claim.reason), key)
                if first != key:
                    self.claims[first] = replace(
                        self.claims[first], related=(*self.claims[first].related, claim.span)
                    )
                    self.hidden.add(key)

    def _groups(
        self, refuted: dict[Key, Case], deadline: Deadline
    ) -> Iterator[tuple[list[Key], Mended | None]]:
        """Claims that one change mends, and then those that fail at the same sizes."""
        overflows = {key: case for key, case in refuted.items() if key.kind == "overflow"}
        if mended := self._mender.casts(overflows, deadline):
            yield mended.keys, mended
            refuted = {key: case for key, case in refuted.items() if key not in mended.keys}
        for key in [each for each in refuted if each.kind == "launch"]:
            yield [key], self._mender.grid(key, refuted.pop(key), deadline)
        hopeless: set[frozenset[str]] = set()
        for key in sorted(refuted, key=lambda each: each.kind != "bounds"):
            if key in refuted and (tensors := frozenset(loaded(refuted[key]))) not in hopeless:
                if mended := self._mender.promise(key, refuted, deadline):
                    yield sorted(mended.keys, key=lambda each: each != key), mended
                    refuted = {each: case for each, case in refuted.items() if each not in mended.keys}
                else:
                    hopeless.add(tensors)
        alike: dict[object, list[Key]] = {}
        for key, case in refuted.items():
            alike.setdefault((key.kind, *self._values(case.finding.claim).values()), []).append(key)
        yield from ((keys, None) for keys in alike.values())

    def _values(self, claim: Claim) -> dict[Term, int]:
        witness, parameters = claim.witness or {}, self._space.symbols.parameters
        return {name: witness.get(name.label, 0) for name in parameters}

    def _explain(self, keys: Sequence[Key], mended: Mended | None, seconds: float) -> None:
        first, *others = keys
        case, inputs = self._ledger.refuted[first], self._space.inputs
        shapes = [
            tensor.shape
            for tensor in (*inputs.tensors.values(), *case.target.variant.launch.tensors().values())
        ]
        guesses = ("sizes",) if not mended or mended.fix.kind == "widen" else ()
        claim = self._space.prover.polish(
            case.finding, dict.fromkeys(shapes), (), guesses, min(seconds, _POLISH_SECONDS)
        )
        own = tuple(
            replace(fix, description=f"{fix.description}, for this line") if others else fix
            for fix in claim.fixes
        )
        shared = (mended.fix,) if mended else ()
        self.claims[first] = self._detailed(first, replace(claim, fixes=(*shared, *own)))
        for key in others:
            self.claims[key] = self._detailed(key, replace(self.claims[key], fixes=shared))
        if self.claims[first].verdict is Verdict.REFUTED:
            others = [key for key in others if self.claims[key].verdict is Verdict.REFUTED]
            related = tuple(span for key in others if (span := self.claims[key].span))
            self.claims[first] = replace(self.claims[first], related=related)
            self.hidden.update(others)

    def _detailed(self, key: Key, claim: Claim) -> Claim:
        """With the shapes of its witness. The wrapper is run on those, and must make this very launch."""
        case, values, inputs = self._ledger.refuted[key], self._values(claim), self._space.inputs
        if not self._tracer.launches(case.target.launch, values):
            reason = (
                "the only witness that was found is of a launch that the wrapper does not make at its sizes"
            )
            return replace(
                claim, verdict=Verdict.UNKNOWN, tier=None, reason=reason, witness=None, other=None, fixes=()
            )
        tensors, contents = case.target.launch.tensors(), loaded(case)
        details = [
            "shapes: " + ", ".join(_described(name, each, values) for name, each in inputs.tensors.items())
        ]
        if constexprs := case.target.variant.constexprs:
            details.append(
                "constexprs: " + ", ".join(f"{name} = {value}" for name, value in constexprs.items())
            )
        for name, cells in contents.items():
            shown = ", ".join(
                f"{tensors[name].input or name}[{at}] = {value}" for at, value in sorted(cells.items())
            )
            source = (
                ""
                if tensors[name].input
                else " (it is no argument of the call, and is taken to hold anything)"
            )
            details.append(f"contents: {shown}{source}")
        given = {
            tensors[name].input: {
                evaluate(tensors[name].start, values) + at: value for at, value in cells.items()
            }
            for name, cells in contents.items()
        }
        self.reproducers[key] = Reproducer(inputs, self._tracer.backward, claim, values, given)
        is_only_variant = len(self._ledger.cases[key]) == 1 and not constexprs
        unused = {name.label for name in values if name not in inputs.example} - _mentioned(case)
        witness = {name: value for name, value in (claim.witness or {}).items() if name not in unused}
        return replace(
            claim,
            details=tuple(details),
            witness=witness or {"block_x": 0},
            minimal=claim.minimal if is_only_variant or not claim.minimal else None,
        )


def _mentioned(case: Case) -> set[str]:
    return {name for each in case.target.kernel.preconditions for name in each.condition.variables}
