"""The proofs of kernels can fail: what checked mode shows to be unsafe is never proved."""

import dataclasses
import random
from collections import Counter
from functools import cache

import pytest

import inbounds
from inbounds.analysis.hlo.types import ElementType
from inbounds.analysis.kernel import ir
from inbounds.analysis.proofs.plans import prove_kernel, prove_plan
from inbounds.emitters.builder import KernelBuilder, below
from inbounds.indexing.expr import as_expr
from inbounds.program import load
from tests import hlo, plans
from tests.analysis.proofs import mutants
from tests.emitters.schedules.test_fusions import CASES
from tests.seeds import IS_THOROUGH, seeds

SCATTER = hlo.scatter("f32[40,4]", "s32[701]", "f32[701,4]", windows="1")
PROGRAMS = [
    *(
        (CASES[name][1], None)
        for name in ("odd loop", "stencil", "ragged", "short rows", "columns", "middle axis")
    ),
    (hlo.entry("x = f32[71,45] parameter(0)", "y = transpose(x), dimensions={1,0}"), None),
    *((SCATTER, schedule) for schedule in ("updates", "indices", "private", "grouped")),
    (SCATTER.replace("add(a, b)", "copy(b)"), "updates"),
]


@cache
def plan_of(text, schedule):
    return hlo.planned(text, schedule=schedule)


def outcome(seed):
    """Whether checked mode finds a fault in a seeded mutant, and the prover's verdict on it."""
    rng, mistake, changed = random.Random(seed), mutants.MISTAKES[seed % len(mutants.MISTAKES)], None
    while changed is None:
        text, schedule = rng.choice(PROGRAMS)
        plan = plan_of(text, schedule)
        number = rng.randrange(len(plan.kernels))
        changed = mutants.mutant(plan.kernels[number], mistake, rng)
    kernels = (*plan.kernels[:number], changed, *plan.kernels[number + 1 :])
    program = load(dataclasses.replace(plan, kernels=kernels), checked=True, prove=False)
    try:
        program(*hlo.whole_inputs(text, low=-2, high=43))
    except inbounds.BackendError as fault:
        assert "checked mode" in str(fault)
        verdict = prove_kernel(changed, timeout=20).verdict
        # A later kernel may be the one that fails, if a pass of the sort no longer keeps its promise.
        is_elsewhere = changed.schedule == "radix sort" and changed.name not in str(fault)
        return "elsewhere" if is_elsewhere else verdict
    return "no fault"


@pytest.mark.parametrize("batch", seeds(2, 8))
def test_mutants(batch):
    count = 120 if IS_THOROUGH else 24
    outcomes = {seed: outcome(seed) for seed in range(batch * count, (batch + 1) * count)}
    tally = Counter(outcomes.values())
    print(dict(tally))
    assert [seed for seed, verdict in outcomes.items() if verdict == "proved"] == []
    assert tally["refuted"] >= count // 3 and tally["refuted"] >= 0.95 * (tally["refuted"] + tally["unknown"])


def copy_kernel(count, index_types=ir.INDEX_TYPES, guarded=True):
    source, target = (plans.buffer(name, ElementType.U8, count) for name in ("source", "target"))
    b = KernelBuilder(-(-count // 256), 256, index_types=index_types)
    item = b.step(b.block * 256 + b.thread, "i")
    with b.when(*[below(item, count)] * guarded):
        b.add(ir.Store(b.access(target, [item]), b.load(b.access(source, [item]))))
    return b.finish("copy", fills=(target,))


def refuted(report):
    return next(claim for claim in report.claims if claim.verdict == "refuted")


def test_a_missing_guard_is_refuted_with_a_witness():
    assert prove_kernel(copy_kernel(1000))
    claim = refuted(prove_kernel(copy_kernel(1000, guarded=False)))
    assert (
        claim.kind == "bounds"
        and claim.witness["block"] * 256 + claim.witness["thread"] == claim.value >= 1000
    )


def test_32_bit_indices_are_refuted_one_element_past_their_range():
    assert prove_kernel(copy_kernel(2**31, (ElementType.S32,)))
    claim = refuted(prove_kernel(copy_kernel(2**31 + 1, (ElementType.S32,))))
    assert claim.kind == "overflow" and claim.witness["block"] == 2**23


def test_a_refuted_kernel_is_not_loaded():
    kernel = copy_kernel(1000, guarded=False)
    with pytest.raises(inbounds.ProofError, match="bounds"):
        load(plans.plan_of([kernel], kernel.parameters[:1], kernel.parameters[1:]), "host")


def test_a_promise_is_listed_and_only_races_rest_on_it():
    report = prove_plan(
        hlo.planned(SCATTER.replace("to_apply", "unique_indices=true, to_apply"), schedule="updates")
    )
    assert report and {claim.kind for claim in report.claims if claim.assumptions} == {"races"}


def skipping_kernel(count, stored, *more):
    flags, target = (plans.buffer(name, ElementType.U8, count) for name in ("flags", "target"))
    b = KernelBuilder(1, stored)
    with b.when_set(b.compare("NE", b.load(b.access(flags, [0])), 0), stored_before="the flag is honest"):
        b.add(ir.Store(b.access(target, [b.thread]), ir.Constant(ElementType.U8, 1)))
        for statement in more:
            b.add(statement)
    return b.finish("skipping", fills=(target,))


def test_only_coverage_rests_on_what_an_earlier_kernel_stored():
    report = prove_kernel(skipping_kernel(64, 64))
    assert report and {c.kind: c.assumptions for c in report.claims if c.assumptions} == {
        "coverage": ("the flag is honest",)
    }
    assert refuted(prove_kernel(skipping_kernel(64, 32))).kind == "coverage"
    assert refuted(prove_kernel(skipping_kernel(32, 64))).kind == "bounds"
    # Threads that skip the branch neither wait there, nor give its promises.
    for statement in ir.Barrier("block"), ir.Assume("they are apart", (), (), ()):
        assert prove_kernel(skipping_kernel(64, 64, statement)).verdict == "unknown"


def test_a_branch_that_skips_stores_leaves_nothing_in_shared_memory():
    flags, b = plans.buffer("flags", ElementType.U8, 1), KernelBuilder(1, 32)
    cells = b.shared("cells", ElementType.U8, 32)
    with b.when_set(b.compare("NE", b.load(b.access(flags, [0])), 0), stored_before="the flag is honest"):
        b.add(ir.Store(b.access(cells, [b.thread]), ir.Constant(ElementType.U8, 1)))
    assert prove_kernel(b.finish("skipping")).verdict == "unknown"


def test_doubt_spreads_through_a_chain_of_premises():
    target = plans.buffer("target", ElementType.U8, 1)
    b = KernelBuilder(1, 64)
    b.barrier()
    b.add(ir.Store(b.access(target, [0]), b.from_index(b.thread, ElementType.U8)))
    verdicts = {c.kind: c.verdict for c in prove_kernel(b.finish("racy", fills=(target,))).claims}
    assert [verdicts[kind] for kind in ("races", "convergence", "coverage")] == [
        "refuted",
        "unknown",
        "unknown",
    ]


def verdicts(report):
    return {(claim.kind, str(claim.verdict)) for claim in report.claims if claim.verdict != "proved"}


def test_a_node_that_the_prover_does_not_know_is_unknown():
    @dataclasses.dataclass(frozen=True)
    class Prefetch:
        offset: int

    kernel = copy_kernel(32)
    report = prove_kernel(
        dataclasses.replace(kernel, body=ir.Block((*kernel.body.statements, Prefetch(999))))
    )
    assert report.verdict == "unknown" and "Prefetch" in str(report)


def test_a_block_of_too_many_threads_is_refuted():
    b = KernelBuilder(1, 2048)
    b.load(b.access(plans.buffer("source", ElementType.U8, 1), [0]))
    assert verdicts(prove_kernel(b.finish("wide"))) == {("launch", "refuted")}


@pytest.mark.parametrize(("start", "found"), [(4, set()), (2, {("alignment", "refuted")})])
def test_a_vector_must_be_aligned(start, found):
    source, b = plans.buffer("source", ElementType.F32, 256), KernelBuilder(1, 32)
    b.load(dataclasses.replace(b.access(source, [b.thread * 4 + start]), lanes=4))
    assert verdicts(prove_kernel(b.finish("vectors"))) == found


@pytest.mark.parametrize(("count", "found"), [(32, set()), (33, {("convergence", "refuted")})])
def test_a_whole_warp_must_reach_its_barrier(count, found):
    b = KernelBuilder(1, 64)
    with b.when(below(b.thread, count)):
        b.add(ir.Barrier("warp"))
    assert verdicts(prove_kernel(b.finish("waits"))) == found


def test_a_block_too_few_leaves_an_element_unwritten():
    kernel = copy_kernel(257)
    claim = refuted(prove_kernel(dataclasses.replace(kernel, grid=kernel.grid - 1)))
    assert (claim.kind, claim.element) == ("coverage", (256,))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"kind": "parameter"}, "writes to a parameter"),
        ({"bytes": as_expr(999)}, "ends after its allocation"),
    ],
)
def test_a_kernels_arguments_must_be_its_own_to_write(change, reason):
    kernel = copy_kernel(1000)
    plan = plans.plan_of([kernel], kernel.parameters[:1], kernel.parameters[1:])
    *others, last = plan.allocations
    claim = refuted(
        prove_plan(dataclasses.replace(plan, allocations=(*others, dataclasses.replace(last, **change))))
    )
    assert prove_plan(plan) and claim.kind == "arguments" and reason in claim.reason
