"""The kernels that Triton compiles for one launch, over all sizes."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from triton._utils import canonicalize_dtype

from inbounds.analysis.proofs.model.machine import S32, S64
from inbounds.analysis.proofs.model.terms import (
    FALSE,
    ONE,
    TRUE,
    Op,
    Term,
    all_of,
    any_of,
    as_condition,
    conjuncts,
    constant,
    equal,
    evaluate,
    negation,
    variable,
)
from inbounds.analysis.proofs.solve.answers import Deadline, Undecided
from inbounds.capture.compiling import Compiled, Rejected, compile_kernel
from inbounds.capture.expressions import is_stepwise, same
from inbounds.capture.launch import Argument, Constant, Descriptor, Float, Group, Launch, Tensor
from inbounds.capture.paths import MAX_VALUES, Scope
from inbounds.capture.space import Space
from inbounds.capture.symbols import MAX_BYTES
from inbounds.indexing.errors import LimitError, Span

MAX_VARIANTS = 96  # of one launch
_LATE_REJECTIONS = 4  # past the deadline, in search of one variant that compiles


@dataclass(frozen=True, eq=False)
class Variant:
    """One compiled kernel, and the sizes at which it is launched."""

    source: Launch  # as it was compiled: a constexpr in it is a `Constant`, unless it stays symbolic
    launch: Launch  # the same, with a number for each size that has one value here
    compiled: Compiled
    condition: Term
    choices: tuple[Term, ...]  # the parts of that which fix its constexprs
    constexprs: Mapping[str, object] = field(default_factory=dict)  # those that follow from the sizes


def argument_type(parameter: Any, leaf: Argument) -> str:
    """As Triton specialises it. A size has 32 bits here, and the front end allows for the kernel with 64."""
    if isinstance(leaf, Constant):
        return "constexpr"
    if parameter.annotation_type and not parameter.is_constexpr:
        return str(parameter.annotation_type)
    if isinstance(leaf, Tensor):
        return f"*{'k' * parameter.is_const}{canonicalize_dtype(leaf.dtype)}"
    if isinstance(leaf, Descriptor):
        return f"tensordesc<{canonicalize_dtype(leaf.base.dtype)}{list(leaf.block_shape)}>"
    if not isinstance(leaf, Term):
        return "fp32"
    if leaf.is_condition:
        return "u1"
    if leaf is ONE and not parameter.do_not_specialize:
        return "constexpr"
    if leaf.value is None or S32.low <= leaf.value <= S32.high:
        return "i32"
    return "i64" if leaf.value <= S64.high else "u64"


class Compiler:
    """Compiles each signature once."""

    def __init__(self) -> None:
        self._done: dict[object, Compiled | Rejected] = {}

    def compile(self, launch: Launch, casts: frozenset[Span] = frozenset()) -> Compiled | Rejected:
        """`casts` has expressions to compile as if they were followed by `.to(tl.int64)`."""
        constants: dict[tuple[int, ...], Constant] = {}

        def typed(parameter: Any, argument: Argument, path: tuple[int, ...]) -> Any:
            if isinstance(argument, Group) and not (parameter.is_constexpr and argument.is_constant):
                return argument.build(
                    [typed(parameter, each, (*path, at)) for at, each in enumerate(argument.items)]
                )
            if isinstance(argument, Group):
                argument = Constant(argument.value, tuple)
            if (type := argument_type(parameter, argument)) == "constexpr":
                constants[path] = argument if isinstance(argument, Constant) else Constant(1, int)
            return type

        pairs = enumerate(zip(launch.kernel.params, launch.arguments, strict=True))
        signature = {each.name: typed(each, argument, (at,)) for at, (each, argument) in pairs}
        key = launch.kernel, tuple(signature.values()), tuple(constants.items()), casts
        if key not in self._done:
            values = {path: each.value for path, each in constants.items()}
            self._done[key] = compile_kernel(
                launch.kernel, signature, values, bool(sized_constexprs(launch)), casts
            )
        return self._done[key]


def sized_constexprs(launch: Launch) -> dict[str, Term | Float]:
    """The constexprs that depend on sizes."""
    return {
        name: leaf
        for name, each, leaf in launch.leaves()
        if each.is_constexpr and isinstance(leaf, Term | Float)
    }


def _terms(leaf: Term | Float) -> list[Term]:
    return (
        [leaf]
        if isinstance(leaf, Term)
        else sorted((variable(each.name) for each in leaf.expression.free_symbols), key=str)
    )


def specialised(launch: Launch, names: Collection[str], point: Mapping[Term, int]) -> Launch:
    """With these constexprs as they are at `point`."""

    def fixed(name: str, leaf: Any) -> Argument:
        if name not in names:
            return leaf  # type: ignore[no-any-return]
        if isinstance(leaf, Float):
            symbols = {each: point.get(variable(each.name), 1) for each in leaf.expression.free_symbols}
            return Constant(float(leaf.expression.subs(symbols)), float)
        kind = bool if leaf.is_condition else int
        return Constant(kind(evaluate(leaf, point)), kind)

    return launch.with_leaves(fixed)


class Specialiser:
    def __init__(self, space: Space, scope: Scope) -> None:
        self._space, self._scope = space, scope
        self.compiler = Compiler()
        self._symbolic: dict[Any, set[str]] = {}  # constexprs that compiled as arguments
        self._numeric: dict[Any, set[str]] = {}  # each kernel's constexprs that do not compile as arguments

    def at(self, launch: Launch, point: Mapping[Term, int]) -> Compiled | Rejected:
        """The very kernel that Triton compiles at these sizes, but for the widths of its arguments."""
        return self.compiler.compile(specialised(launch, sized_constexprs(launch), point))

    def variants(
        self, launch: Launch, condition: Term, deadline: Deadline, keeps_sizes: bool = True
    ) -> tuple[list[Variant], list[Term]]:
        """Those that compile, and the condition of each that Triton rejects. One is made however late."""
        found: list[Variant | Term] = []
        try:
            for each in self._variants(launch, condition, keeps_sizes, lambda: _is_late(found, deadline)):
                found.append(each)
        except LimitError as error:
            self._scope.gaps[f"at some sizes, {error.message}"] = launch.span
        return [v for v in found if isinstance(v, Variant)], [t for t in found if isinstance(t, Term)]

    def _variants(
        self, launch: Launch, condition: Term, keeps_sizes: bool, is_late: Callable[[], bool]
    ) -> Iterator[Variant | Term]:
        space, known = self._space, launch.known
        owed = [each.bytes > 0 for each in launch.tensors().values() if each.must_be_filled]
        runs = any_of(all_of(*[negation(equal(extent, 0)) for extent in launch.grid]), *owed)
        if runs is FALSE:
            return
        guards = space.essential(all_of(condition, runs), known)
        fits = all_of(*[each.bytes <= MAX_BYTES for each in launch.tensors().values()])
        for names, point, chosen in self._choices(launch, all_of(known, guards), keeps_sizes):
            if is_late():
                self._scope.gaps[f"there was no time to compile every variant of {launch.name}"] = launch.span
                break
            fixed, exact = specialised(launch, names, point), all_of(*chosen.values())
            result = self.compiler.compile(fixed)
            constexprs = {
                name: leaf.value
                for name, _, leaf in fixed.leaves()
                if name in names and isinstance(leaf, Constant)
            }
            if isinstance(result, Rejected) and isinstance(self.at(launch, point), Compiled):
                self._scope.gaps[f"{launch.name} needs a constexpr as a number: {result.reason}"] = (
                    result.span
                )
                continue
            if isinstance(result, Rejected):
                yield all_of(known, exact)
                self._scope.reject(launch.name, constexprs, result.reason)
                continue
            values = {term: _literal(term, point) for term in chosen} | _equalities(all_of(known, guards))
            simplified = partial(space.simplified, known=known, replacements=values)
            narrowed = space.essential(simplified(guards), all_of(known, exact))
            pinned = [equal(name, value) for name, value in _equalities(guards).items()]
            where = all_of(exact, *pinned, narrowed, simplified(fits))
            yield Variant(
                fixed, fixed.with_terms(simplified), result, where, tuple(chosen.values()), constexprs
            )

    def _choices(
        self, launch: Launch, condition: Term, keeps_sizes: bool
    ) -> Iterator[tuple[set[str], Mapping[Term, int], dict[Term, Term]]]:
        """For each value of the constexprs that must be numbers: their names, a point, and the conditions."""
        point = self._point(launch, condition)
        if point is None:
            return
        sized = sized_constexprs(launch)
        names = self._needed(launch, point) if keeps_sizes else set(sized)
        terms = [*dict.fromkeys(term for name in sized if name in names for term in _terms(sized[name]))]
        terms = [term for term in terms if term.variables]
        for term in terms:
            if not is_stepwise(term):
                name = next(name for name in sized if name in names and term in _terms(sized[name]))
                condition = all_of(condition, self._limited(launch, name, term, condition))
        # What a variant leaves of its region is a smaller region for each constexpr, in which that differs.
        regions, count = deque([(condition, point)]), 0
        while regions:
            region, neighbour = regions.popleft()
            if (point := self._point(launch, region, neighbour)) is None:
                continue
            if (count := count + 1) > MAX_VARIANTS:
                self._scope.gaps[f"{launch.name} is compiled in more than {MAX_VARIANTS} ways"] = launch.span
                return
            chosen = {term: _is_as_at(term, point) for term in terms}
            yield names, point, chosen
            for choice in chosen.values():
                if not set(conjuncts(choice)) <= set(conjuncts(region)):
                    regions.append((all_of(region, negation(choice)), point))
                    region = all_of(region, choice)

    def _point(
        self, launch: Launch, condition: Term, near: Mapping[Term, int] | None = None
    ) -> Mapping[Term, int] | None:
        example = self._space.inputs.example
        if condition.variables <= {each.label for each in example} and evaluate(condition, example):
            return example
        point = self._space.find(condition, near)
        if isinstance(point, Undecided):
            self._scope.gaps[f"not all of the constexprs of {launch.name} were found: {point.reason}"] = (
                launch.span
            )
            return None
        return point

    def _needed(self, launch: Launch, point: Mapping[Term, int]) -> set[str]:
        """The constexprs that cannot stay symbolic. Triton says which, by failing to compile without them."""
        sized = sized_constexprs(launch)
        names = {name for name, leaf in sized.items() if all(map(is_stepwise, _terms(leaf)))}
        names |= self._numeric.get(launch.kernel, set()) & sized.keys()

        def compiles(numbers: set[str]) -> bool:
            return isinstance(self.compiler.compile(specialised(launch, numbers, point)), Compiled)

        needed, symbolic = set(sized), self._symbolic.setdefault(launch.kernel, set())
        if names == needed or compiles(names):
            needed = names
        elif not compiles(needed):  # Triton rejects this point for another reason, such as too small a block
            return needed - (symbolic - names)
        for name in [name for name in sized if name in needed - names]:
            needed -= {name} if compiles(needed - {name}) else set()
        self._numeric.setdefault(launch.kernel, set()).update(needed - names)
        symbolic.update(sized.keys() - needed)
        return needed

    def _limited(self, launch: Launch, name: str, term: Term, condition: Term) -> Term:
        """Which values of a constexpr are compiled: all if they are few, or else the example's."""
        others: list[Term] = []
        while term not in self._scope.held and len(others) <= MAX_VALUES:
            if (point := self._point(launch, all_of(condition, *others))) is None:
                return TRUE
            others.append(negation(_is_as_at(term, point)))
        if self._scope.holds(
            self._space, term, condition, f"where it is the constexpr {name} of {launch.name}"
        ):
            return same(term, constant(self._scope.held[term]))
        self._scope.gaps[f"only some values of the constexpr {name} of {launch.name} were tried"] = (
            launch.span
        )
        return negation(all_of(*others))


def _is_late(found: Sequence[Variant | Term], deadline: Deadline) -> bool:
    has_one = any(isinstance(each, Variant) for each in found)
    return not deadline.remaining and (has_one or len(found) >= _LATE_REJECTIONS)


def _literal(term: Term, point: Mapping[Term, int]) -> Term:
    value = evaluate(term, point)
    return as_condition(value) if term.is_condition else constant(value)


def _is_as_at(term: Term, point: Mapping[Term, int]) -> Term:
    if term.is_condition:
        return term if evaluate(term, point) else negation(term)
    return same(term, _literal(term, point))


def _equalities(condition: Term) -> dict[Term, Term]:
    """The sizes that it fixes."""
    pairs = [part.operands for part in conjuncts(condition) if part.op is Op.EQUAL]
    return {left: right for left, right in pairs if left.op is Op.VARIABLE and right.value is not None}
