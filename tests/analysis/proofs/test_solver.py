"""The procedures, each alone and all together, against evaluation at every point."""

import itertools
import operator
import random

import pytest

from inbounds.analysis.proofs.model import terms
from inbounds.analysis.proofs.model.machine import IntType, wrap
from inbounds.analysis.proofs.model.terms import (
    Function,
    Op,
    all_of,
    any_of,
    constant,
    equal,
    evaluate,
    variable,
)
from inbounds.analysis.proofs.obligations.questions import Always, Covered, Exclusive, Footprint, Range, Scope
from inbounds.analysis.proofs.solve import smt, solver, table
from inbounds.analysis.proofs.solve.answers import Counterexample, Deadline, Effort, Holds, Undecided
from tests.seeds import seeds

N, M, X, Y, E = map(variable, ("n", "m", "x", "y", "e"))
OPERATIONS = [
    *[operator.add, operator.sub, operator.mul, operator.floordiv, operator.mod] * 2,
    *(operator.and_, operator.or_, operator.xor, terms.minimum, terms.maximum),
    lambda a, b: wrap(a * 5 + b, IntType(4, False)),
    lambda a, b: wrap(a * b, IntType(4)),
    lambda a, b: terms.select(a < b, a + 1, b * 2),
    lambda a, b: terms.power_of_two(a % 4) + b,
]


def number(rng, depth, names=(N, M, X, Y)):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(names) if rng.random() < 0.7 else constant(rng.randint(-2, 7))
    return rng.choice(OPERATIONS)(number(rng, depth - 1, names), number(rng, depth - 1, names))


def condition(rng, names=(N, M, X, Y)):
    one, other = (
        rng.choice((operator.le, operator.lt, equal))(number(rng, 1, names), number(rng, 1, names))
        for _ in "ab"
    )
    return rng.choice((one, one, terms.negation(one), any_of(one, other)))


def sizes(rng):
    few = [any_of(equal(N, 1), equal(N, 2), equal(N, 4))] if rng.random() < 0.3 else []
    return Scope(
        (Range(N, constant(1), constant(5)), Range(M, constant(rng.randint(-2, 1)), constant(3))), tuple(few)
    )


def threads(rng, host):
    last = rng.choice((N - 1, (N + 1) // 2, constant(3)))
    scope = host.over(Range(X, constant(0), last), Range(Y, constant(rng.choice((0, 0, -2))), constant(2)))
    return scope.where(*[condition(rng) for _ in range(rng.randint(0, 2))])


def points(scope):
    found = [{}]
    for name, low, high in scope.ranges:
        found = [{**at, name: v} for at in found for v in range(evaluate(low, at), evaluate(high, at) + 1)]
    return [at for at in found if all(evaluate(fact, at) for fact in scope.facts)]


def range_question(rng):
    """The goal's end is the value's own, or one less."""
    scope, value = threads(rng, sizes(rng)), number(rng, 3)
    reached = [evaluate(value, at) for at in points(scope)]
    end = max(reached, default=0) - rng.choice((0, 0, 1))
    return Always(scope, value <= end), all(each <= end for each in reached)


def place(rng):
    usual = (
        X * 3 + Y,
        Y * N + X,
        (X + Y) % N + Y * N,
        X * M + Y,
        (X ^ 1) * 3 + Y,
        X * 3 + Y + N * rng.randint(0, 3),
    )
    return rng.choice((*usual, number(rng, 2)))


def race_question(rng):
    host = sizes(rng)
    accesses = tuple(Footprint(threads(rng, host), (place(rng),), (X, Y)) for _ in range(rng.randint(1, 2)))
    if rng.random() < 0.3:
        accesses = tuple(
            Footprint(accesses[0].scope, (accesses[0].place[0] + N * k,), (X, Y)) for k in (0, 3)
        )
    twins = {X: variable("x'"), Y: variable("y'")}

    def pair(first, second):
        def copy(term):
            return terms.substitute(term, twins)

        both = first.scope.over(*[Range(*map(copy, each)) for each in second.scope.ranges[2:]])
        both = both.where(*map(copy, second.scope.facts), equal(first.place[0], copy(second.place[0])))
        return Always(both, all_of(*[equal(a, b) for a, b in twins.items()]))

    touches = {
        (at[N], at[M], evaluate(f.place[0], at), at[X], at[Y]) for f in accesses for at in points(f.scope)
    }
    return Exclusive(host, accesses, accesses, pair), len({each[:3] for each in touches}) == len(touches)


def coverage_question(rng):
    host = sizes(rng)
    writes = tuple(Footprint(threads(rng, host), (place(rng),)) for _ in range(rng.randint(1, 2)))
    whole = host.over(Range(E, constant(0), rng.choice((N * 3 - 1, N - 1, N, constant(2)))))
    written = {(at[N], at[M], evaluate(f.place[0], at)) for f in writes for at in points(f.scope)}
    return Covered(whole, (E,), writes), all((at[N], at[M], at[E]) in written for at in points(whole))


def agrees(answer, is_true):
    """Whether it is decided. It fails if it is decided wrongly."""
    assert not isinstance(answer, Counterexample if is_true else Holds)
    return isinstance(answer, Holds | Counterexample)


@pytest.mark.parametrize("make", [range_question, race_question, coverage_question])
def test_answers_agree_with_evaluation(make):
    outcomes = []
    for seed in seeds(80, 3000):
        question, is_true = make(random.Random(seed))
        print("seed", seed)
        outcomes.append(
            (is_true, agrees(solver.Solver().decide(question, Effort.BRIEF, Deadline()), is_true))
        )
    for side in (True, False):
        decided = [is_decided for is_true, is_decided in outcomes if is_true is side]
        assert len(decided) >= len(outcomes) // 10 and sum(decided) >= 0.8 * len(decided)


@pytest.mark.parametrize(
    "name",
    [
        "linear.by_elimination",
        "smt.by_linearizing",
        "smt.by_terms",
        "isl.by_sampling",
    ],
)
def test_each_later_procedure_is_right_alone(name, monkeypatch):
    """In the table, the first few answer nearly every small question."""
    only = [each for each in table.PROCEDURES[Always] if each.name == name][-1]
    monkeypatch.setitem(table.PROCEDURES, Always, (table.Procedure(Effort.QUICK, name, **only.settings),))
    cases = [range_question(random.Random(-seed)) for seed in seeds(40, 1500)]
    answers = [
        (solver.Solver().decide(case, Effort.QUICK, Deadline(600)), is_true) for case, is_true in cases
    ]
    assert sum(itertools.starmap(agrees, answers)) >= len(cases) // 4


@pytest.mark.parametrize(("threads", "is_true"), [(64, True), (65, False)])
def test_residues_tell_whose_bin_the_data_picks(threads, is_true, monkeypatch):
    monkeypatch.setitem(table.PROCEDURES, Exclusive, (table.Procedure(Effort.QUICK, "races.by_residues"),))
    byte, other = Function("byte", constant(0), constant(255)), variable("x'")
    own, others = (Range(each, constant(0), constant(threads - 1)) for each in (X, other))
    accesses = (Footprint(Scope((own,)), (X + byte(X) * 64,), (X,)),)
    meeting = Scope((own, others)).where(equal(X + byte(X) * 64, other + byte(other) * 64))
    question = Exclusive(Scope(()), accesses, accesses, lambda *_: Always(meeting, equal(X, other)))
    answer = solver.Solver().decide(question, Effort.QUICK, Deadline())
    assert isinstance(answer, Holds) is is_true


def test_isl_decides_linear_coverage_alone(monkeypatch):
    monkeypatch.setitem(table.PROCEDURES, Covered, (table.Procedure(Effort.QUICK, "isl.by_projection"),))
    cases = [coverage_question(random.Random(seed)) for seed in seeds(80, 1500)]
    answers = [
        (solver.Solver().decide(case, Effort.BRIEF, Deadline(600)), is_true) for case, is_true in cases
    ]
    assert {is_true for answer, is_true in answers if agrees(answer, is_true)} == {True, False}


def test_smtlib_gives_each_operation_its_meaning():
    for operation, (a, b) in itertools.product(
        dict.fromkeys(OPERATIONS), [(7, 2), (-7, 2), (7, -2), (-7, 5), (5, 0)]
    ):
        scope = Scope((Range(X, constant(a), constant(a)), Range(Y, constant(b), constant(b))))
        for term in (operation(X, Y), operation(X, constant(b))):
            value = evaluate(term, {X: a, Y: b})
            assert isinstance(smt.as_written(Always(scope, equal(term, value)), 10**7, Deadline()), Holds), (
                term
            )
            assert isinstance(
                smt.as_written(Always(scope, term < value), 10**7, Deadline()), Counterexample
            ), term


@pytest.mark.parametrize("judge", ["table", "as written"])
def test_a_function_keeps_its_promises_and_no_others(judge):
    def answer(goal):
        question = Always(
            Scope((Range(N, constant(0), None), Range(X, constant(0), N - 1), Range(Y, X, N - 1))), goal
        )
        if judge == "table":
            return solver.Solver().decide(question, Effort.BRIEF, Deadline())
        return smt.as_written(question, 10**7, Deadline())

    ends = constant(0), N - 1
    plain, rising = Function("f", *ends), Function("g", *ends, is_sorted=True)
    distinct = Function("h", *ends, is_distinct=True, length=N)
    true = [
        plain(X) < N,
        rising(X) <= rising(Y),
        any_of(X < Y, equal(plain(X), plain(Y))),
        any_of(equal(X, Y), terms.negation(equal(distinct(X), distinct(Y)))),
    ]
    false = [plain(X) <= plain(Y), rising(X) < rising(Y), all_of(N > 1, distinct(X) + distinct(X + 1) >= 0)]
    assert [type(answer(goal)) for goal in true + false] == [Holds] * len(true) + [Counterexample] * len(
        false
    )


def test_a_quotient_by_what_may_be_zero_does_not_make_it_positive():
    host = Scope((Range(N, constant(1), constant(9)), Range(M, constant(1), constant(3))))
    scope = host.over(Range(X, constant(0), (N + 3) // 4 - 1)).where(terms.negation(equal(X + M, 1)))
    assert isinstance(
        solver.Solver().decide(Always(scope, X % X + 2 <= N - 1), Effort.FULL, Deadline()), Counterexample
    )


def test_an_unknown_names_its_hardest_term():
    scope = Scope(tuple(Range(each, constant(1), None) for each in (X, Y, N)))
    goal = terms.negation(equal(X * X * X + Y * Y * Y, N * N * N))
    answer = solver.Solver().decide(Always(scope, goal), Effort.QUICK, Deadline())
    assert isinstance(answer, Undecided) and any(f"`{v} * {v} * {v}`" in answer.reason for v in "xyn")


def test_every_operation_of_an_obligation_has_a_translation():
    from inbounds.analysis.proofs.solve.context import _TRANSLATIONS

    assert set(_TRANSLATIONS) == set(Op) - {Op.CHECKED}


def test_a_name_cannot_add_to_a_script():
    load = Function("x\n(assert false)\n")(X)
    question = Always(Scope((Range(X, constant(0), constant(3)),)), load >= 0)
    assert isinstance(smt.as_written(question, 10**7, Deadline()), Counterexample)


def test_relating_two_loads_may_ask_whether_their_indices_wrap():
    load = Function("load", constant(0), constant(9), is_exact=True)
    indices = [wrap(each, IntType(32)) for each in (X + Y, X * Y)]
    scope = Scope().over(*[Range(name, constant(0), constant(1 << 40)) for name in (X, Y)])
    scope = scope.where(load(indices[0]) < load(indices[1])).where(X * Y > 5)
    context = solver.Solver().context(scope, Effort.BRIEF)
    assert context.expr(indices[0]) is not context.expr(X + Y)
