"""Specs of random producers and consumers agree with the composed op maps."""

import math
from random import Random

import pytest

from tests.analysis.op_maps.programs import listed, movement, shape
from tests.analysis.tiling.agreement import fused

BOTH_WAYS = ("reshape", "reshape", "bitcast", "transpose", "transpose", "copy")


def produce(rng, lines, sizes, depth):
    """Write a random tree of ops with a result of these sizes, and return its name."""
    name, axis = f"v{len(lines)}", rng.randrange(len(sizes)) if sizes else None
    lines.append(None)
    opcode = rng.choice([*BOTH_WAYS, "broadcast", "slice", "slice", "dynamic-slice", "concatenate", "add"])
    if not depth or not sizes or math.prod(sizes) > 400:
        lines.append(f"{name} = {shape(rng, sizes)} parameter(#)")
        return name

    def along(size):
        return [*sizes[:axis], size, *sizes[axis + 1 :]]

    extra = []
    if opcode == "transpose":
        order = rng.sample(range(len(sizes)), len(sizes))
        operands, attributes = (
            [[sizes[order.index(a)] for a in range(len(sizes))]],
            f"dimensions={{{listed(order)}}}",
        )
    elif opcode == "broadcast":
        kept = [a for a in range(len(sizes)) if a != axis]
        operands, attributes = [[sizes[a] for a in kept]], f"dimensions={{{listed(kept)}}}"
    elif opcode == "slice":
        stride, start = rng.choice([1, 1, 2]), rng.choice([0, 1, 2, 4, sizes[axis]])
        operands = [along(start + stride * sizes[axis] + rng.choice([0, 2, sizes[axis]]))]
        cuts = [
            f"[{start}:{start + stride * n}:{stride}]" if a == axis else f"[0:{n}]"
            for a, n in enumerate(sizes)
        ]
        attributes = f"slice={{{listed(cuts)}}}"
    elif opcode == "dynamic-slice":
        operands, attributes = [along(sizes[axis] + 2)], f"dynamic_slice_sizes={{{listed(sizes)}}}"
        extra = ["i"] * len(sizes)
    elif opcode == "concatenate" and sizes[axis] > 1:
        first = rng.choice([sizes[axis] // 2, rng.randrange(1, sizes[axis])])
        operands, attributes = [along(first), along(sizes[axis] - first)], f"dimensions={{{axis}}}"
    elif opcode in ("add", "concatenate"):
        opcode, operands, attributes = "add", [sizes, sizes], ""
    else:
        operands, attributes = [movement(rng, sizes, opcode)[0]], ""
    names = [produce(rng, lines, each, depth - 1) for each in operands] + extra
    lines.append(
        f"{name} = {shape(rng, sizes)} {opcode}({listed(names)}){', ' * bool(attributes)}{attributes}"
    )
    return name


def random_program(rng):
    b, m, k, n = rng.choice([1, 2, 4]), *(rng.choice([1, 2, 4, 6, 8]) for _ in range(3))
    lines = ["i = s32[] parameter(#)"]
    lhs, rhs = (
        produce(rng, lines, [b, m, k], rng.randint(1, 5)),
        produce(rng, lines, [b, k, n], rng.randint(0, 2)),
    )
    dimensions = "lhs_batch_dims={0}, rhs_batch_dims={0}, lhs_contracting_dims={2}, rhs_contracting_dims={1}"
    last, sizes = "dot", [b, m, n]
    lines.append(f"dot = {shape(rng, sizes)} dot({lhs}, {rhs}), {dimensions}")
    for step in range(rng.randint(0, 3)):
        opcode = rng.choice([*BOTH_WAYS, "add"])
        sizes, attributes = movement(rng, sizes, opcode)
        side = f", {produce(rng, lines, sizes, 2)}" if opcode == "add" else ""
        lines.append(
            f"c{step} = {shape(rng, sizes)} {opcode}({last}{side}){', ' * bool(attributes)}{attributes}"
        )
        last = f"c{step}"
    first, *others = "\n".join(filter(None, lines)).split("#")
    return first + "".join(f"{number}{rest}" for number, rest in enumerate(others))


@pytest.mark.parametrize("weigh_traffic", [False, True])
def test_random_fusions(weigh_traffic):
    seeds = range(70, 85) if weigh_traffic else range(70)
    decisions = [
        d
        for seed in seeds
        for d in fused(random_program(Random(seed)), weigh_traffic=weigh_traffic).decisions
    ]
    assert sum(decision.refusal is None for decision in decisions) > 0.8 * len(decisions)
