"""From the wrapper's runs to the distinct kernels that they launch, each with all sizes that reach it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

from inbounds.analysis.proofs.model.buffers import Promise
from inbounds.analysis.proofs.model.kernel import Kernel
from inbounds.analysis.proofs.model.statements import Access, Unmodelled, statements
from inbounds.analysis.proofs.model.terms import FALSE, Op, Term, all_of, any_of, conjuncts, negation
from inbounds.analysis.proofs.solve.answers import Deadline
from inbounds.capture.compiling import Rejected
from inbounds.capture.launch import Launch, Step, Tensor
from inbounds.capture.models import model
from inbounds.capture.paths import Scope
from inbounds.capture.space import Space
from inbounds.capture.tracing import Trace
from inbounds.capture.variants import Specialiser, Variant, sized_constexprs
from inbounds.indexing.errors import ArgumentError, Span

_SHARES = 4  # how many launches' time one may take, since most need little
_MOST_REJECTIONS = 24  # of one launch that rule out sizes for later ones; more would slow their proofs


@dataclass(frozen=True, eq=False)
class Target:
    """A model to prove, and where it comes from."""

    kernel: Kernel
    variant: Variant
    launch: Launch  # as it was recorded
    condition: Term  # under which that was

    @property
    def rank(self) -> tuple[bool, int]:
        """Lower for smaller blocks, which usually go with smaller sizes. Empty tensors come last."""
        has_zero = any(part.op is Op.EQUAL for part in conjuncts(self.launch.known))
        return has_zero, sum(value for value in self.variant.constexprs.values() if isinstance(value, int))


@dataclass(frozen=True)
class _Outcome:
    targets: list[Target]
    rejected: Term  # where Triton fails to compile the launch
    written: frozenset[int]  # the launch's storages


class Gatherer:
    def __init__(
        self, space: Space, scope: Scope, promises: Mapping[str, Promise], has_coverage: bool
    ) -> None:
        """`promises` are about the kernels' own parameters, by name or as `kernel.name`."""
        self._space, self._scope, self._promises, self._has_coverage = space, scope, promises, has_coverage
        self.specialiser = Specialiser(space, scope)
        self.unclaimed: dict[Span | None, None] = {}  # allocations that no one launch fills
        self.used_promises: set[str] = set()

    def check_example(self, trace: Trace) -> None:
        """Each kernel must compile as Triton would compile it, in at least one configuration."""
        for step in {step.launches[0].kernel: step for step in reversed(trace.steps)}.values():
            results = (self.specialiser.at(launch, trace.path.values) for launch in step.launches)
            first = next(results)
            if isinstance(first, Rejected) and all(isinstance(each, Rejected) for each in results):
                launch = step.launches[0]
                raise ArgumentError(
                    f"{launch.name} does not compile: {first.reason}", first.span or launch.span
                )

    def gather(self, traces: Sequence[Trace], deadline: Deadline) -> list[Target]:
        """What a launch may assume depends on what earlier ones write, so all are compiled first."""
        merged = self._merged(
            [
                replace(step, launches=tuple(map(self._plain, step.launches)))
                for trace in traces
                for step in trace.steps
            ]
        )
        outcomes: dict[Launch, _Outcome] = {}
        for place, (launch, condition) in enumerate(merged.items()):
            self._space.prover.deadline.check()
            if not deadline.remaining and any(each.kernel is launch.kernel for each in outcomes):
                self._scope.gaps[f"there was no time to compile every variant of {launch.name}"] = launch.span
                storages = frozenset(each.storage for each in launch.tensors().values())
                outcomes[launch] = _Outcome([], FALSE, storages)
                continue
            share = deadline.within(min(_SHARES / (len(merged) - place), 0.5) * deadline.remaining)
            outcomes[launch] = self._outcome(launch, condition, share)
        steps = [
            pair
            for trace in traces
            for pair in zip(self._informed(trace, outcomes), trace.steps, strict=True)
        ]
        plains: defaultdict[Launch, dict[Launch, None]] = defaultdict(dict)
        for new, old in (
            each for pair in steps for each in zip(pair[0].launches, pair[1].launches, strict=True)
        ):
            plains[new][self._plain(old)] = None
        informed = self._merged([step for step, _ in steps])
        return [
            self._narrowed(target, launch, condition)
            for launch, condition in informed.items()
            for plain in plains[launch]
            for target in outcomes[plain].targets
        ]

    def with_fixed_constexprs(
        self, doubted: Sequence[Target], targets: Sequence[Target], deadline: Deadline
    ) -> Iterator[tuple[list[Target], list[Target]]]:
        """For launches that are too hard with symbolic constexprs: their targets, and others with numbers."""
        hard = {each.launch: each.condition for each in doubted if sized_constexprs(each.variant.source)}
        for launch, condition in hard.items():
            if deadline.remaining:
                new = self._outcome(launch, condition, deadline, keeps_sizes=False).targets
                yield [each for each in targets if each.launch == launch], new

    def _plain(self, launch: Launch) -> Launch:
        def plain(_: str, tensor: Tensor) -> Tensor:
            return replace(tensor, promise=None, must_be_filled=tensor.must_be_filled and self._has_coverage)

        return launch.with_tensors(plain)

    def _merged(self, steps: Sequence[Step]) -> dict[Launch, Term]:
        conditions: defaultdict[Launch, list[Term]] = defaultdict(list)
        for step in steps:
            for launch in step.launches:
                conditions[launch].append(self._space.essential(step.condition, launch.known))
        return {launch: self._space.union(each) for launch, each in conditions.items()}

    def _outcome(
        self, launch: Launch, condition: Term, deadline: Deadline, keeps_sizes: bool = True
    ) -> _Outcome:
        variants, rejected = self.specialiser.variants(launch, condition, deadline, keeps_sizes)
        targets = [Target(model(each, self._space), each, launch, condition) for each in variants]
        targets[1:] = sorted(targets[1:], key=lambda each: each.rank)
        storages = {name: tensor.storage for name, tensor in launch.tensors().items()}
        written: set[int] = set()
        for each in (each for target in targets for each in statements(target.kernel.body)):
            if isinstance(each, Access) and each.effect.writes:
                written.add(storages[each.buffer.name])
            elif isinstance(each, Unmodelled):
                written.update(storages.values())
        return _Outcome(targets, any_of(*rejected[:_MOST_REJECTIONS]), frozenset(written))

    def _narrowed(self, target: Target, launch: Launch, condition: Term) -> Target:
        """With the promises and the claims on coverage of `launch`, under its condition."""
        if launch == target.launch and condition is target.condition:
            return target
        tensors, variant = launch.tensors(), target.variant

        def informed(name: str, tensor: Tensor) -> Tensor:
            return replace(tensor, promise=tensors[name].promise, must_be_filled=tensors[name].must_be_filled)

        new = all_of(*[part for part in conjuncts(condition) if part not in conjuncts(target.condition)])
        where = all_of(variant.condition, self._space.essential(new, all_of(launch.known, *variant.choices)))
        variant = replace(variant, launch=variant.launch.with_tensors(informed), condition=where)
        is_same = launch == target.launch and where is target.variant.condition
        return Target(target.kernel if is_same else model(variant, self._space), variant, launch, condition)

    def _informed(self, trace: Trace, outcomes: Mapping[Launch, _Outcome]) -> Iterator[Step]:
        """The steps, with the promises that still hold, at the sizes that the earlier ones compile for."""
        results = [[outcomes[self._plain(each)] for each in step.launches] for step in trace.steps]
        writes = [
            {step.storages[at] for each in found for at in each.written}
            for step, found in zip(trace.steps, results, strict=True)
        ]
        written: set[int] = set()
        survives: list[Term] = []
        for place, step in enumerate(trace.steps):

            def informed(
                launch: Launch, name: str, tensor: Tensor, step: Step = step, place: int = place
            ) -> Tensor:
                promise = None if step.sources[tensor.storage] & written else tensor.promise
                for key in self._promises.keys() & {name, f"{launch.name}.{name}"}:
                    promise = self._promises[key]
                    self.used_promises.add(key)
                number = step.storages[tensor.storage]
                writers = [at for at, each in enumerate(writes) if number in each]
                is_only_writer = writers == [place] or (not writers and number in trace.returned)
                is_claimed = (
                    tensor.must_be_filled and is_only_writer and not trace.storages[number].is_partly_written
                )
                return replace(tensor, promise=promise, must_be_filled=is_claimed and self._has_coverage)

            launches = tuple(each.with_tensors(partial(informed, each)) for each in step.launches)
            yield replace(step, launches=launches, condition=all_of(step.condition, *survives))
            claimed = {each.storage for each in launches[0].tensors().values() if each.must_be_filled}
            for at, number in enumerate(step.storages):
                if at in step.blank and at not in claimed and number in writes[place] and self._has_coverage:
                    self.unclaimed[trace.storages[number].allocated_at] = None
            written.update(writes[place])
            survives.append(negation(all_of(*[each.rejected for each in results[place]])))
