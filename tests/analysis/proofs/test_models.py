"""The prover against the interpreter: on random models, and on small ones that are right or just wrong."""

import dataclasses
from collections import Counter

import pytest

from inbounds.analysis.proofs.kernels import prove_kernels
from inbounds.analysis.proofs.model import machine
from inbounds.analysis.proofs.model import statements as s
from inbounds.analysis.proofs.model.buffers import Buffer, Promise, Space
from inbounds.analysis.proofs.model.kernel import BLOCK_IDS, THREAD_IDS, Kernel, Parameter, Precondition
from inbounds.analysis.proofs.model.machine import S32, U32
from inbounds.analysis.proofs.model.terms import (
    ONE,
    TRUE,
    ZERO,
    as_number,
    ceil_divide,
    constant,
    equal,
    evaluate,
    negation,
    select,
    variable,
)
from inbounds.analysis.proofs.obligations.conjectures import KINDS, conjectures
from inbounds.analysis.proofs.prover import Prover
from tests.analysis.proofs import models
from tests.seeds import seeds

N, K, J, X = map(variable, "nkjx")
BLOCK, THREAD = BLOCK_IDS[0], THREAD_IDS[0]
OUT, FILLED = Buffer("out", (N,), 4), Buffer("out", (N,), 4, is_filled=True)
TILE = Buffer("tile", (constant(64),), 4, Space.SHARED)
WARP_BARRIER = s.Barrier(s.Group.WARP)
BATCH = 25


@pytest.mark.parametrize("batch", seeds(3, 60))
def test_random_models_get_the_interpreters_verdict(batch):
    tally = Counter()
    for seed in range(batch * BATCH, (batch + 1) * BATCH):
        kernel, prover = models.Generator(seed).kernel(), Prover()
        if (faults := models.faults(kernel, seed)) is None:
            continue
        claims = [each.claim for each in prover.decide(conjectures(kernel, KINDS, prover.proves))]
        doubtful = {claim.kind for claim in claims if claim.verdict != "proved"}
        has_loads = any(
            getattr(each, "parts", ()) and not each.effect.overwrites for each in s.statements(kernel.body)
        )
        assert doubtful or not faults, seed
        for claim in claims:
            place = claim.subject if claim.kind in ("races", "coverage") else claim.span
            if claim.verdict == "proved" and doubtful.isdisjoint(set(claim.premises) - {"overflow"}):
                assert (claim.kind, place) not in faults, (seed, claim)
            if claim.verdict == "refuted" and not has_loads:  # the interpreter tried only some contents
                assert claim.kind in {kind for kind, _ in faults}, (seed, claim)
            tally[str(claim.verdict)] += 1
    assert tally["refuted"] >= BATCH // 2 and tally["unknown"] <= 0.07 * tally.total()


def access(buffer, effect, index, predicate=TRUE, **more):
    return s.Access(buffer, effect, as_number(index) * 4, more.pop("width", 4), predicate, **more)


def read(buffer, index, predicate=TRUE, into=None, **more):
    parts = () if into is None else (s.Part(into, S32),)
    return access(buffer, s.Effect.READ, index, predicate, parts=parts, **more)


def write(buffer, index, predicate=TRUE, **more):
    return access(buffer, s.Effect.WRITE, index, predicate, **more)


def kernel(*body, blocks=1, threads=64, most=10**6, **more):
    buffers = dict.fromkeys(each.buffer for each in s.statements(body) if isinstance(each, s.Access))
    launch = [(as_number(count), ONE, ONE) for count in (blocks, threads)]
    return Kernel("k", (Parameter("n", 1, most),), tuple(buffers), body, *launch, **more)


def repeat(start, test, following, *body):
    leave = s.If(negation(test), (s.Break("loop"),))
    return s.Block("all", (s.Let(K, as_number(start)), s.Loop("loop", (leave, *body, s.Let(K, following)))))


def grid_stride(step, most=10**6):
    return kernel(repeat(THREAD, K < N, machine.wrap(K + step, S32), write(FILLED, K)), most=most)


def tree(*between):
    pair = s.If(THREAD < K, (read(TILE, THREAD + K), write(TILE, THREAD)))
    return kernel(write(TILE, THREAD), s.Barrier(), repeat(32, K > 0, K // 2, pair, *between))


def tiled(*accesses):
    return kernel(*accesses, threads=1, has_tiles=True, preconditions=(Precondition(N >= 16),))


def scatter(**promised):
    table = Buffer("table", (N,), 4, promise=Promise("a promise", ZERO, N - 1, **promised))
    return kernel(read(table, BLOCK, into=X), write(OUT, X), blocks=N, threads=1)


def bisection(last):
    middle, table = (K + J) // 2, Buffer("table", (N,), 4)
    step = s.If(X < 0, (s.Let(K, middle + 1),), (s.Let(J, middle),))
    return kernel(s.Let(J, last), repeat(0, K < J, K, read(table, middle, into=X), step))


def masked_product(predicate):
    return kernel(
        read(OUT, machine.exact(THREAD * 2**26, S32) // 2**26, predicate),
        preconditions=(Precondition(N >= 64),),
    )


def advancing(step):
    body = read(OUT, X % N), s.Let(X, machine.exact(X + step, S32))
    return kernel(s.Let(X, ZERO), s.For(K, ZERO, N, body), most=2**20)


def broadcast(*between):
    stored = write(TILE, 0, equal(THREAD, 0), parts=(s.Part(BLOCK, S32),))
    return kernel(stored, *between, read(TILE, 0, into=X), s.If(X > 0, (s.Barrier(),)))


def staged(count):
    table = Buffer("table", (constant(64),), 4, promise=Promise("a promise", ZERO, N - 1))
    fill = s.For(
        J,
        THREAD,
        constant(count),
        (read(table, J, into=X), write(TILE, J, parts=(s.Part(X + (count < 64), S32),))),
        constant(32),
    )
    return kernel(fill, s.Barrier(), read(TILE, 60 - THREAD, into=X), read(OUT, X), threads=32)


def overwritten(shift):
    """Each thread stores 0, and after a barrier n, in cells that may be the same."""
    stores = [
        write(TILE, THREAD * 2 + at, parts=(s.Part(value, S32),)) for at, value in ((2, ZERO), (shift, N))
    ]
    return kernel(
        stores[0], s.Barrier(), stores[1], s.Barrier(), read(TILE, 2, into=X), read(OUT, X), threads=8
    )


def monotone_exit(test):
    body = s.If(test, (s.Return(),)), write(FILLED, K + THREAD)
    return kernel(
        repeat(0, K < N, K + 64, s.If(K + THREAD >= N, (s.Break("loop"),))), repeat(0, K < N, K + 64, *body)
    )


def loop_end(factor):
    return kernel(
        s.Let(X, ZERO), s.For(K, ZERO, machine.exact(N * factor, S32), (read(OUT, X % N), s.Let(X, X + 1)))
    )


LANES = (s.Lane(K, constant(16)),)
LOAD = read(OUT, 15 - K, lanes=LANES)
GLOBAL = BLOCK * 64 + THREAD
INPUT = Buffer("input", (N,), 4, is_read_only=True)
VIEWS = [
    Buffer(name, (N,), 4, storage="one", start=start)
    for name, start in (("a", ZERO), ("b", N * 4), ("c", constant(4)))
]
ARGUMENT = s.Require("arguments", N * N < 2**31, "k", "k does not fit")

# The kind of claim, a kernel that is proved, and a twin in which that claim is refuted.
TWINS = {
    "a grid too large": ("launch", kernel(read(OUT, 0), blocks=N), kernel(read(OUT, 0), blocks=N * N)),
    "an argument": (
        "arguments",
        *[kernel(read(OUT, 0), most=most, requirements=(ARGUMENT,)) for most in (46340, 46341)],
    ),
    "a guard": (
        "bounds",
        *[kernel(write(OUT, GLOBAL, test), blocks=N) for test in (GLOBAL < N, GLOBAL <= N)],
    ),
    "an early return": (
        "bounds",
        *[kernel(s.If(test, (s.Return(),)), write(OUT, THREAD)) for test in (THREAD >= N, THREAD > N)],
    ),
    "a counter that wraps after millions of iterations": (
        "bounds",
        grid_stride(64, 2**31 - 64),
        grid_stride(64, 2**31 - 1),
    ),
    "indices staged in shared memory": ("bounds", staged(64), staged(63)),
    "the end of a loop": ("overflow", loop_end(2147), loop_end(2148)),
    "a second way out": ("coverage", monotone_exit(K + THREAD >= N), monotone_exit(K + THREAD >= N - 1)),
    "a cell that another thread overwrites": ("bounds", overwritten(32), overwritten(0)),
    "a bisection": ("bounds", bisection(N), bisection(N + 1)),
    "a write to an input": ("bounds", kernel(read(INPUT, 0)), kernel(write(INPUT, 0), threads=1)),
    "an unsigned difference": (
        "bounds",
        *[kernel(read(OUT, THREAD - 1, machine.wrap(THREAD - 1, t) < N)) for t in (U32, S32)],
    ),
    "a product under a mask": ("overflow", masked_product(THREAD < 32), masked_product(THREAD < 33)),
    "a carried offset": ("overflow", advancing(2048), advancing(2049)),
    "a divisor": ("overflow", *[kernel(read(OUT, THREAD // machine.nonzero(d) % N)) for d in (N, N - 1)]),
    "a vector": (
        "alignment",
        *[kernel(read(TILE, THREAD * k, width=8, alignment=8), threads=8) for k in (2, 3)],
    ),
    "a barrier in a branch": (
        "convergence",
        *[kernel(s.If(id < N, (s.Barrier(),)), blocks=4) for id in (BLOCK, THREAD)],
    ),
    "a barrier in a loop": (
        "convergence",
        *[kernel(repeat(first, K < N, K + 64, s.Barrier())) for first in (0, THREAD)],
    ),
    "a warp's barrier": (
        "convergence",
        *[kernel(s.If(count > THREAD, (WARP_BARRIER,))) for count in (32, 31)],
    ),
    "a tree": ("races", tree(s.Barrier()), tree()),
    "a warp's own cells": (
        "races",
        *[kernel(write(TILE, THREAD), WARP_BARRIER, read(TILE, THREAD ^ bit)) for bit in (16, 32)],
    ),
    "the next iteration": (
        "races",
        *[
            kernel(
                s.For(
                    K,
                    ZERO,
                    N,
                    (write(TILE, K % k * 32 + THREAD), s.Barrier(), read(TILE, K % k * 32 + 31 - THREAD)),
                ),
                threads=32,
            )
            for k in (2, 1)
        ],
    ),
    "a broadcast": ("races", broadcast(s.Barrier()), broadcast()),
    "distinct indices": ("races", scatter(is_distinct=True), scatter(is_sorted=True)),
    "views of one storage": (
        "races",
        *[kernel(read(VIEWS[0], BLOCK), write(v, BLOCK), blocks=N, threads=1) for v in VIEWS[1:]],
    ),
    "the lanes of a store": ("races", *[tiled(write(OUT, K // k, lanes=LANES)) for k in (1, 2)]),
    "a dependence of data": (
        "races",
        *[tiled(LOAD, write(OUT, K, lanes=LANES, follows=each)) for each in ((LOAD,), ())],
    ),
    "a stride": ("coverage", grid_stride(64), grid_stride(65)),
    "a grid rounded down": (
        "coverage",
        *[kernel(write(FILLED, GLOBAL, GLOBAL < N), blocks=ceil_divide(n, 64)) for n in (N, N // 2 + 1)],
    ),
}


def claims_of(model):
    return prove_kernels([model], KINDS, Prover(), fixes=()).claims


def test_every_kind_of_claim_has_a_twin():
    assert {kind for kind, *_ in TWINS.values()} == set(KINDS)


@pytest.mark.parametrize("name", TWINS)
def test_a_kernel_is_proved_and_its_twin_refuted(name):
    kind, right, wrong = TWINS[name]
    assert [claim for claim in claims_of(right) if claim.verdict != "proved"] == []
    assert any(
        claim.kind == kind and claim.verdict == "refuted" and claim.witness for claim in claims_of(wrong)
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Novel(s.Statement):
    pass


@pytest.mark.parametrize(("statement", "name"), [(s.Unmodelled("the op `tma`"), "tma"), (Novel(), "Novel")])
def test_what_is_not_modelled_is_unknown_by_name_unless_it_is_dead(statement, name):
    (claim,) = [each for each in claims_of(kernel(s.If(N > 5, (statement,)))) if each.verdict != "proved"]
    assert claim.verdict == "unknown" and name in claim.reason
    assert all(each.verdict == "proved" for each in claims_of(kernel(s.If(N < THREAD - 64, (statement,)))))


@pytest.mark.parametrize(("is_exact", "verdict"), [(True, "refuted"), (False, "unknown")])
def test_a_witness_may_not_rest_on_a_havoc(is_exact, verdict):
    model = kernel(s.Havoc(X, ZERO, N, is_exact=is_exact), read(OUT, X))
    assert [claim.verdict for claim in claims_of(model) if claim.kind == "bounds"] == [verdict]


def stored(index, value, predicate=TRUE):
    return write(TILE, index, predicate, parts=(s.Part(value, S32),))


@pytest.mark.parametrize(
    "body",
    [
        (stored(K % 2, K * N, equal(K % 2, 0)),),
        (
            s.Let(J, ONE),
            s.Loop(
                "l",
                (s.If(J >= 4, (s.Break("l"),)), stored(K + J - 2, (2 - J) * N, K + J >= 2), s.Let(J, J * 2)),
            ),
        ),
    ],
    ids=["after an iteration that skips it", "by another copy of an unrolled loop"],
)
def test_a_cell_that_a_later_iteration_overwrites_is_not_taken_from_the_first(body):
    model = kernel(
        s.For(K, ZERO, constant(3), body), s.Barrier(), read(TILE, 0, into=X), read(OUT, X), threads=1
    )
    assert [claim.kind for claim in claims_of(model) if claim.verdict != "proved"] == ["bounds"]


def test_what_is_not_modelled_may_fill_a_buffer_or_be_a_barrier():
    long = s.For(K, ZERO, constant(10**6), (read(FILLED, 0),))
    model = kernel(long, write(TILE, THREAD), s.Unmodelled("a call"), read(TILE, 63 - THREAD))
    assert "refuted" not in [claim.verdict for claim in claims_of(model)]


def test_an_input_of_a_havoc_counts_for_overflow_only_on_its_own_branch():
    def model(last):
        product = s.If(last >= THREAD, (s.Let(X, machine.exact(THREAD * 2**26, S32)),), (s.Let(X, ZERO),))
        return kernel(product, s.Havoc(J, ZERO, ZERO, (X,), is_exact=True), read(OUT, J))

    assert [[c.verdict for c in claims_of(model(last)) if c.kind == "overflow"] for last in (31, 32)] == [
        ["proved"],
        ["refuted"],
    ]


def test_reading_a_kernel_stops_at_the_timeout():
    found = list(conjectures(kernel(read(OUT, 0)), ["bounds"], lambda lemma: True, None, lambda: True))
    assert [each.unknown for each in found] == ["the timeout passed while k was read"]


def test_a_parameter_that_a_loop_assigns_is_carried():
    model = kernel(s.For(K, ZERO, constant(2), (read(OUT, N - 1), s.Let(N, N + 1))))
    assert [claim.verdict for claim in claims_of(model) if claim.kind == "bounds"] == ["refuted"]


def test_a_promise_rules_out_no_size_at_which_nothing_is_read():
    table = Buffer("table", (N - 1,), 4, promise=Promise("a promise", ZERO, N - 2))
    model = kernel(read(table, 0, N > 1, into=X), read(OUT, select(N > 1, X, 1)))
    assert [claim.witness["n"] for claim in claims_of(model) if claim.verdict == "refuted"] == [1]


@pytest.mark.parametrize("x", [-7, -6, 0, 7])
@pytest.mark.parametrize("y", [-3, 2])
def test_division_as_in_c(x, y):
    terms = machine.truncating_divide(K, J), machine.truncating_remainder(K, J)
    assert [evaluate(each, {K: x, J: y}) for each in terms] == [int(x / y), x - int(x / y) * y]
