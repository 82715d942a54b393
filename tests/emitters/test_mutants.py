"""A mistake in a scan or in a scatter by slices, that checked mode shows to be unsafe, is never proved."""

import dataclasses
import random

import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_kernel
from inbounds.program import load
from tests import hlo
from tests.analysis.proofs import mutants
from tests.emitters.schedules.test_scans import affine
from tests.seeds import IS_THOROUGH

ROWS = hlo.scatter("f32[41,4]", "s32[301]", "f32[301,4]", windows="1")
PROGRAMS = {
    "scan by teams": (affine((3, 301), 1), None),
    "scan by threads": (affine((301, 6), 0), None),
    "filter": (ROWS, "filter"),
    "runs": (ROWS, "runs"),  # it clamps nearly every index, so a mutant that faults takes long to find
    "slices": (hlo.scatter("f32[5,30]", "s32[501]", "f32[5,501]", "add", 0, 1, 1), "private"),
}


@pytest.mark.parametrize("name", [name for name in PROGRAMS if IS_THOROUGH or name != "runs"])
def test_no_faulty_mutant_is_proved(name):
    text, schedule = PROGRAMS[name]
    plan, verdicts = hlo.planned(text, schedule=schedule), []
    for seed in range(60):
        if "refuted" in verdicts and not IS_THOROUGH:
            break
        mistake = mutants.MISTAKES[seed % len(mutants.MISTAKES)]
        if changed := mutants.mutant(plan.kernels[-1], mistake, random.Random(seed)):
            faulty = dataclasses.replace(plan, kernels=(*plan.kernels[:-1], changed))
            try:
                load(faulty, checked=True, prove=False)(*hlo.whole_inputs(text, low=-2, high=43))
            except inbounds.BackendError:
                verdicts.append(prove_kernel(changed, timeout=20).verdict)
    assert "refuted" in verdicts and "proved" not in verdicts
