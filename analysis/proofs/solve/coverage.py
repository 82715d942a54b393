"""The procedures for `Covered`: that some write reaches each element."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice, product

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.terms import FALSE, Term, all_of, any_of, equal, implies, negation, within
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Footprint, Range, Witness
from inbounds.analysis.proofs.solve import enumeration
from inbounds.analysis.proofs.solve.answers import Answer, Counterexample, Holds, Tier, all_hold
from inbounds.analysis.proofs.solve.functions import Evaluation
from inbounds.analysis.proofs.solve.inverse import Inverse, inverses
from inbounds.analysis.proofs.solve.polynomials import shifts
from inbounds.analysis.proofs.solve.problems import Attempt, failure_at
from inbounds.indexing.bounds import is_finite
from inbounds.indexing.corners import last_nonnegative
from inbounds.indexing.expr import ZERO, Variable

_MOST_POINTS = 1 << 12  # that are enumerated for one write
_MOST_REVISIONS = 8  # of the guesses, each after an element that they missed


@dataclass(frozen=True, slots=True)
class _Writer:
    """A guess at who writes the element, which is right where `condition` holds.

    Each of `searches` is a variable and a condition on it. It stands for the last value in its range at which
    the condition holds, and there is such a value if it holds at the first.
    """

    write: Footprint
    condition: Term
    searches: tuple[tuple[Range, Term], ...]

    def is_right_at(self, witness: Witness) -> bool:
        point = dict(witness)
        for (variable, low, high), reaches in self.searches:

            def margin(value: int, variable: Term = variable, reaches: Term = reaches) -> int:
                return Evaluation({**point, variable: value}).of(reaches) - 1

            first, last = (Evaluation(point).of(end) for end in (low, high) if end is not None)
            point[variable] = first if margin(first) < 0 else last_nonnegative(margin, first, last)
        return bool(Evaluation(point).of(self.condition))


def by_enumeration(question: Covered, attempt: Attempt) -> Answer | None:
    """For sizes that are numbers, and few threads."""
    whole = attempt.context(question.scope)
    element = [whole.expr(each) for each in question.element]
    shared = frozenset(
        each.variable.label for each in question.scope.ranges if each.variable not in question.element
    )
    if any(whole.expr(terms.variable(name)).terms for name in shared):
        return None
    written: set[tuple[int, ...]] = set()  # each with a last 0, so that a scalar has a column too
    for write in question.writes:
        attempt.deadline.check()
        context = attempt.context(write.scope)
        place, domain = [context.expr(each) for each in write.place], context.domain
        if domain.known_empty:
            continue
        margins = [line for line in context.lines if len(line.terms) != 1 or line.terms[0][0].operands]
        if (
            context.opaque
            or (rows := enumeration.values(context, [*place, ZERO], margins, _MOST_POINTS)) is None
        ):
            return None
        written.update(zip(*rows, strict=True))
    box = [whole.domain.bounds(each) for each in element]
    if whole.domain.known_empty or not all(is_finite(end) for ends in box for end in ends):
        return Holds(Tier.INTERVALS) if whole.domain.known_empty else None
    # So few elements are written that the first gap lies in this corner.
    corner = product(*[range(low, min(high, low + len(written)) + 1) for low, high in box])
    gap = next((each for each in corner if (*each, 0) not in written), None)
    if gap is None:
        return Holds(Tier.ENUMERATION)
    values = dict(zip(element, gap, strict=True))
    suspect = whole.suggestion(lambda expr: values.get(expr, expr.constant))
    witness = failure_at(Always(whole.scope, FALSE), suspect)
    return None if witness is None else Counterexample(question, witness, Tier.ENUMERATION)


def by_inverse(question: Covered, attempt: Attempt) -> Answer | None:
    """Guess who writes each element, and prove it. An element that the guesses miss is a gap, or picks a
    better guess."""
    untried = [
        _writers(question, write, place, attempt) for place, write in enumerate(_rolled(question, attempt))
    ]
    chosen, others = [writer for each in untried for writer in islice(each, 1)], list[_Writer]()
    missed: list[Witness] = []
    for _ in range(_MOST_REVISIONS):
        check = _check(question, chosen)
        answer = attempt.ask(check)
        if isinstance(answer, Holds):
            return Holds(Tier.dearest([answer.tier, Tier.STRUCTURE]), check)
        if not isinstance(answer, Counterexample):
            return answer
        if gap := confirmed(question, answer.witness, answer.tier, attempt):
            return gap
        missed.append(answer.witness)
        others += chain(*untried)
        better = [writer for writer in others if writer.is_right_at(answer.witness)]
        if not better:
            return None
        # One guess for each write makes the easiest proof.
        swaps = ([*[each for each in chosen if each.write is not new.write], new] for new in better)
        enough = (s for s in swaps if all(any(each.is_right_at(point) for each in s) for point in missed))
        chosen = next(enough, [*chosen, better[0]])
    return None


def confirmed(question: Covered, suspect: Witness, tier: Tier, attempt: Attempt) -> Counterexample | None:
    """A point as a gap, if it is proved that at its sizes no write reaches its element."""
    witness = {each.variable: suspect[each.variable] for each in question.scope.ranges}
    element, pinned = [Evaluation(witness).of(each) for each in question.element], attempt.at(witness)
    misses = (Always(w.scope, negation(all_of(*map(equal, w.place, element)))) for w in question.writes)
    is_gap = isinstance(all_hold(map(pinned.ask, misses)), Holds)
    return Counterexample(question, witness, tier) if is_gap else None


def _rolled(question: Covered, attempt: Attempt) -> Iterator[Footprint]:
    """Writes of one scope that are a symbolic stride apart, each from the next, are one with a variable."""
    groups: dict[object, list[Footprint]] = {}
    for write in question.writes:
        groups.setdefault((write.scope.ranges, write.scope.facts), []).append(write)
    shared = frozenset(each.variable.label for each in question.scope.ranges)
    for first, *others in groups.values():
        context = attempt.context(first.scope)
        found = shifts([[*map(context.expr, each.place)] for each in (first, *others)], shared)
        if found is None or len(set(found[2])) <= max(found[2]) - min(found[2]):
            yield from (first, *others)
            continue
        axis, stride, counts = found
        shift = Range(terms.variable("#shift"), terms.constant(min(counts)), terms.constant(max(counts)))
        moved = first.place[axis] + shift.variable * context.term(stride)
        yield Footprint(first.scope.over(shift), (*first.place[:axis], moved, *first.place[axis + 1 :]))


def _check(question: Covered, writers: Sequence[_Writer]) -> Always:
    scope = question.scope
    for (variable, low, high), reaches in (search for writer in writers for search in writer.searches):
        assert low is not None and high is not None
        first, following = (terms.substitute(reaches, {variable: each}) for each in (low, variable + 1))
        is_last = all_of(reaches, any_of(variable >= high, negation(following)))
        scope = scope.over(Range(variable, low, terms.maximum(low, high))).where(implies(first, is_last))
    return Always(scope, any_of(*[writer.condition for writer in writers]))


def _writers(question: Covered, write: Footprint, number: int, attempt: Attempt) -> Iterator[_Writer]:
    context, whole = attempt.context(write.scope), attempt.context(question.scope)
    shared = frozenset(each.variable.label for each in question.scope.ranges)
    own = [each for each in write.scope.ranges if each.variable.label not in shared]
    place, element = [*map(context.expr, write.place)], [*map(whole.expr, question.element)]
    facts = [fact for fact in write.scope.facts if fact not in question.scope.facts]
    wanted = all_of(
        *facts, *[within(*each) for each in reversed(own)], *map(equal, write.place, question.element)
    )

    def writer(inverse: Inverse, label: str) -> _Writer | None:
        searched = {terms.variable(name): margin for name, margin in inverse.searches}
        values = {each: terms.variable(f"{each.label}#{label}") for each in searched}
        for variable, low, _ in own:
            guess = inverse.values.get(Variable(variable.label))
            start = terms.ZERO if low is None else low
            values.setdefault(
                variable, terms.substitute(start if guess is None else context.term(guess), values)
            )
        searches = [
            (
                Range(values[v], *[terms.substitute(end, values) for end in (low, high)]),
                terms.substitute(context.term(searched[v]) >= 0, values),
            )
            for v, low, high in own
            if v in searched and low is not None and high is not None
        ]
        made = _Writer(write, terms.substitute(wanted, values), tuple(searches))
        # A search is over a range, and for a condition, that the element and the sizes alone decide.
        is_closed = all(
            low.variables | high.variables <= shared and reaches.variables <= shared | v.variables  # type: ignore[union-attr]
            for (v, low, high), reaches in searches
        )
        free = made.condition.variables.difference(shared, *[each.variable.variables for each, _ in searches])
        return made if is_closed and not free else None

    for count, inverse in enumerate(
        () if context.domain.known_empty else inverses(context, shared, place, element)
    ):
        attempt.deadline.check()
        if made := writer(inverse, f"{number}.{count}"):
            yield made
