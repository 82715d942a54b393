"""Windows that are totalled in tiles of shared memory, spread out or crowded."""

import numpy as np
import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_plan
from tests import hlo
from tests.plans import TARGETS, settings
from tests.seeds import seeds


def windows(shape, window, count, element="f32", opcode="add"):
    shapes = (",".join(map(str, each)) for each in (shape, (count, len(shape)), (count, *window)))
    types = (f"{kind}[{each}]" for kind, each in zip((element, "s32", element), shapes, strict=True))
    axes = range(len(shape))
    return hlo.scatter(*types, opcode, ",".join(str(k + 1) for k in axes), "", ",".join(map(str, axes)))


@pytest.mark.parametrize("target", TARGETS[1:])
@pytest.mark.parametrize("seed", seeds(6, 120))
def test_spread_and_crowded_windows(seed, target):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    shape = rng.integers(*[(20_000, 40_000), (130, 300), (30, 50)][rank - 1], rank)
    window, count = rng.integers(2, (70, 12, 5)[rank - 1], rank), int(rng.integers(560, 660))
    text = windows(shape, window, count, rng.choice(["f32", "s32"]), rng.choice(["add", "add", "maximum"]))
    operand, _, updates = hlo.whole_inputs(text, seed)
    starts = rng.integers(-3, shape + 3, (count, rank))
    if seed % 2:  # more than a tile takes
        starts[:540] = rng.integers(0, shape - window) + rng.integers(0, 2, (540, rank))
    program = inbounds.compile(text, schedule="tiles", **settings(target))
    hlo.assert_like_reference(program, text, [operand, rng.permutation(starts).astype(np.int32), updates])
    assert prove_plan(program.plan)


@pytest.mark.parametrize(
    ("shape", "window", "count", "is_chosen"),
    [
        ((3000, 5000), (12, 20), 300_000, True),
        ((3000, 5000), (12, 20), 300, False),
        ((90, 90), (8, 8), 900, False),
    ],
)
def test_tiles_are_for_many_windows_in_a_large_output(shape, window, count, is_chosen):
    (fusion,) = hlo.planned(windows(shape, window, count)).fusions
    assert (fusion.schedule == "tiles") == is_chosen
