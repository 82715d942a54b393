"""The prover's verdicts on mutated CUDA source, against runs of that source in the host's checked mode."""

from collections import Counter

import pytest

from inbounds.analysis.proofs.obligations.conjectures import KINDS, conjectures
from inbounds.analysis.proofs.prover import Prover
from inbounds.analysis.proofs.verdict import Verdict
from inbounds.clang.file import CudaFile, Request
from inbounds.indexing.errors import Source
from tests.inbounds.clang import mutants
from tests.seeds import seeds

pytestmark = pytest.mark.clang
COUNT = len(seeds(20, 400))


def verdict(kernel):
    """It stops at the first refuted claim, and does without the smallest witness."""
    prover, seen = Prover(), set()
    for conjecture in conjectures(kernel, KINDS, prover.proves):
        seen |= {finding.claim.verdict for finding in prover.decide([conjecture])}
        if Verdict.REFUTED in seen:
            break
    return Verdict.of_all(seen)


def test_no_unsafe_mutant_is_proved_and_nearly_all_are_refuted(tmp_path):
    chosen = mutants.mutants(COUNT, seed=0)
    faults = mutants.faults(chosen, tmp_path)
    file = CudaFile(Request(Source(mutants.cuda_source(chosen))))
    unsafe = Counter()
    for mutant, subject in zip(chosen, file.subjects(), strict=True):
        is_original = mutant.body == mutant.original.body
        if is_original or faults[mutant.name]:
            found = verdict(file.translate(subject).kernel)
            assert found is not (Verdict.REFUTED if is_original else Verdict.PROVED), (
                mutant,
                faults[mutant.name],
            )
            assert not (is_original and faults[mutant.name])
            unsafe[found] += not is_original
    print(f"{COUNT} mutants, of which checked mode shows {unsafe.total()} unsafe: {dict(unsafe)}")
    assert unsafe.total() >= COUNT / 2 and unsafe[Verdict.REFUTED] >= 0.9 * unsafe.total()
