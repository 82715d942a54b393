"""A mistake in a schedule, that checked mode shows to be unsafe, is never proved."""

import dataclasses
import random

import pytest

import inbounds
from inbounds.analysis.proofs.plans import prove_kernel
from inbounds.emitters.fusion import crossing
from inbounds.program import load
from tests import hlo
from tests.analysis.proofs import mutants
from tests.emitters.scatter.test_tiles import windows
from tests.emitters.schedules.test_scans import affine
from tests.emitters.test_crossing import norm_gradient
from tests.seeds import IS_THOROUGH

ROWS = hlo.scatter("f32[41,4]", "s32[301]", "f32[301,4]", windows="1")
WINDOWS = windows((70, 90), (3, 5), 601)
# Each has a schedule to force, and the start of the name of the kernel that is changed.
PROGRAMS = {
    "scan by teams": (affine((3, 301), 1), None, "scan"),
    "scan by threads": (affine((301, 6), 0), None, "scan"),
    "filter": (ROWS, "filter", "scatter_filter"),
    "bisect": (ROWS.replace("to_apply", "indices_are_sorted=true, to_apply"), "bisect", "scatter_bisect"),
    "slices": (hlo.scatter("f32[5,30]", "s32[501]", "f32[5,501]", "add", 0, 1, 1), "private", "scatter"),
    "walk": (hlo.scatter("f32[41,8]", "s32[301]", "f32[301,8]", windows="1"), "grouped", "scatter_walk"),
    "other rows": (ROWS, "grouped", "scatter_rows"),
    "runs": (ROWS, "runs", "scatter_runs"),
    "hot rows": (hlo.scatter("f32[41]", "s32[66001]", "f32[66001]"), "indices", "scatter_indices"),
    "tiles": (WINDOWS, "tiles", "scatter_tile"),
    "crossing": (norm_gradient(131, 20), None, "rows"),
}
SLOW = ("runs", "other rows")  # they clamp nearly every index, so a mutant that faults takes long to find


@pytest.mark.parametrize("name", [name for name in PROGRAMS if IS_THOROUGH or name not in SLOW])
def test_no_faulty_mutant_is_proved(name, monkeypatch):
    monkeypatch.setattr(crossing, "_FEWEST_ELEMENTS", 1)
    text, schedule, start = PROGRAMS[name]
    plan, verdicts = hlo.planned(text, schedule=schedule), []
    *_, kernel = (each for each in plan.kernels if each.name.startswith(start))
    for seed in range(60):
        if "refuted" in verdicts and not IS_THOROUGH:
            break
        mistake = mutants.MISTAKES[seed % len(mutants.MISTAKES)]
        if changed := mutants.mutant(kernel, mistake, random.Random(seed)):
            kernels = tuple(changed if each is kernel else each for each in plan.kernels)
            try:
                program = load(dataclasses.replace(plan, kernels=kernels), checked=True, prove=False)
                program(*hlo.whole_inputs(text, low=-2, high=43))
            except inbounds.BackendError as fault:
                # A wrong value may also break a promise that another kernel rests on.
                if not any(each.name in str(fault) for each in plan.kernels if each is not kernel):
                    verdicts.append(prove_kernel(changed, timeout=20).verdict)
    assert "refuted" in verdicts and "proved" not in verdicts
